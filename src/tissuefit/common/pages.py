"""Rendering HTML pages from templates, with the user's text escaped."""

import base64
import io
from collections.abc import Mapping
from typing import Any

from PIL import Image

from tissuefit.common.colours import hex_code
from tissuefit.common.types import Pixels
from tissuefit.common.wording import counted


def render_page(template: str, model: Mapping[str, Any] | None, /, **values: object) -> str:
    """Render a Jinja template. ``template`` is its path within the package.

    ``model`` is a classifier's description. The template gets it as ``model``, and gets the colour
    of each of its classes in ``colours``.
    """
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tissuefit", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["percent"] = lambda value: "NA" if value is None else f"{value:z.1%}"
    environment.filters["decimal"] = lambda value: "NA" if value is None else f"{value:z.3f}"
    environment.filters["any_known"] = lambda values: any(value is not None for value in values)
    environment.filters["counted"] = counted
    environment.filters["thousands"] = lambda value: f"{value:,}"
    pairs = zip(model["classes"], model["colors"], strict=True) if model else ()
    colours = {name: hex_code(colour) for name, colour in pairs}
    return environment.get_template(template).render({"colours": colours, **values}, model=model)


def data_url(pixels: Pixels) -> str:
    """An RGB image as a JPEG that can go inside a page."""
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"

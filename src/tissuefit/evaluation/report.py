"""The evaluation as one HTML page that needs no other file and runs no script."""

from typing import Any

import jinja2

from tissuefit.common.colours import class_colours


def render(metrics: dict[str, Any]) -> str:
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("tissuefit.evaluation", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters["percent"] = lambda value: "NA" if value is None else f"{value:.1%}"
    pages.filters["decimal"] = lambda value: "NA" if value is None else f"{value:.3f}"
    classes = metrics["classes"]
    colours = dict(
        zip(classes, (f"#{bytes(rgb).hex()}" for rgb in class_colours(len(classes))), strict=True)
    )
    return pages.get_template("report.html.jinja").render(metrics, colours=colours)

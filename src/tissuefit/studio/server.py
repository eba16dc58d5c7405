"""Starting the studio."""

import secrets
import socket
import webbrowser
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import uvicorn

from tissuefit.api import Model, load
from tissuefit.common.arguments import argument
from tissuefit.common.errors import TissuefitError, explain_errors
from tissuefit.common.inputs import as_list
from tissuefit.common.types import PathLike
from tissuefit.data.slide_list import SlideListSource
from tissuefit.features.methods import method_or_fast
from tissuefit.slides.scale import StatedScale
from tissuefit.studio.app import ASSETS, make_app
from tissuefit.studio.config import StudioConfig
from tissuefit.studio.opening import open_workspace

_LOOPBACK = "127.0.0.1"


def run_studio(
    slides: SlideListSource | Iterable[SlideListSource],
    folder: PathLike = "tissuefit-labels",
    *,
    model: Model | PathLike | None = None,
    fast: bool = False,
    encoder: PathLike | None = None,
    levels: Sequence[int] | None = None,
    patch_size: int | None = None,
    target_mpp: float | None = None,
    mpp: float | None = None,
    force_mpp: bool = False,
    keep_ink: bool = False,
    device: str = "auto",
    port: int = 0,
    browser: bool = False,
) -> None:
    """Label slides in the browser while a model learns. This serves the page until Ctrl-C.

    Args:
        slides: Slides, folders of them, a table or DataFrame with ``slide`` and ``patient``, or a
            folder that ``map`` wrote.
        folder: Where labels, saved models and maps are kept. It remembers the starting model and
            the settings, so they need not be given again.
        model: A model or a .tfit file to start from and correct. Its features are used, so leave
            out ``fast``, ``encoder``, ``levels``, ``patch_size`` and ``target_mpp``.
        fast: Whether the patch classifier uses one encoder in place of three. It saves sooner.
        encoder: A short name, a timm name, or a local folder or weights file.
        levels: The sizes in pixels to which each patch is resized.
        patch_size: The side of a patch in pixels. The default is 224.
        target_mpp: The model's microns per pixel. The default is 0.5.
        mpp: The slides' microns per pixel, if their files do not record it.
        force_mpp: Whether to use ``mpp`` even where a file records another scale.
        keep_ink: Whether to count the colours of pen as tissue.
        device: ``"auto"``, ``"cpu"``, ``"cuda"`` or ``"mps"``.
        port: The port on 127.0.0.1 to listen on. By default, any that is free.
        browser: Whether to open the page too.

    Raises:
        TissuefitError: If no slide opens, or the port or the folder is in use.

    Example:
        >>> tissuefit.run_studio("slides", "labels")
        Labels are saved in labels. Press Ctrl-C to stop. Open:
        http://127.0.0.1:...
    """
    if not (ASSETS / "vendor").is_dir():
        raise TissuefitError(f"{ASSETS}: lacks OpenSeadragon. Install tissuefit again with pip.")
    if model is not None and not isinstance(model, Model):
        model = load(model, device=device)
    method, scale = method_or_fast("auto", fast, encoder, levels), StatedScale(mpp, force_mpp)
    base_model = None if model is None else model._classifier
    settings = StudioConfig(
        base_model, method, encoder, levels, patch_size, target_mpp, scale, keep_ink, device
    )
    with explain_errors(
        f"{argument('port', port)}: cannot be used", "Choose another.", OSError, OverflowError
    ):
        listener = socket.create_server((_LOOPBACK, port))
    with listener, open_workspace(as_list(slides), Path(folder), settings) as workspace:
        token = secrets.token_urlsafe(24)
        address = f"http://{_LOOPBACK}:{listener.getsockname()[1]}/?token={token}"
        print(f"Labels are saved in {folder}. Press Ctrl-C to stop. Open:\n{address}", flush=True)
        if browser:
            webbrowser.open(address)
        config = uvicorn.Config(make_app(workspace, token), log_level="warning", ws="none")
        with suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([listener])

"""Starting the studio."""

import secrets
import socket
import warnings
import webbrowser
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import uvicorn

from tissuefit.api import Model, load
from tissuefit.common.errors import TissuefitError, explained
from tissuefit.common.inputs import as_list
from tissuefit.common.types import PathLike
from tissuefit.features.methods import method_or_fast
from tissuefit.labelling.opening import Settings, open_workspace
from tissuefit.slides.scale import StatedScale
from tissuefit.studio.app import ASSETS, make_app

_LOOPBACK = "127.0.0.1"


def run_studio(
    slides: PathLike | Iterable[PathLike],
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
    """Print the studio's address, and serve it until Ctrl-C. Other arguments are as for ``fit``.

    Args:
        folder: Where labels and saved models are kept.
        model: A model to start from and correct.
        port: By default, any that is free.
        browser: Also open the address.
    """
    if not (ASSETS / "vendor").is_dir():
        raise TissuefitError(f"{ASSETS}: lacks OpenSeadragon. Install tissuefit again with pip.")
    if model is not None and not isinstance(model, Model):
        model = load(model, device=device)
    method, scale = method_or_fast("auto", fast, encoder, levels), StatedScale(mpp, force_mpp)
    first = None if model is None else model._classifier
    if first and first.dense:
        warnings.warn(
            "The studio shows and saves this model's patch classifier, whose maps are coarser than "
            "its dense head's. To correct the dense head, draw here and then run: tissuefit update "
            f"MODEL {Path(folder, 'labelled.csv')} -o NEW.tfit",
            stacklevel=2,
        )
    settings = Settings(
        first, method, encoder, levels, patch_size, target_mpp, scale, keep_ink, device
    )
    with explained(f"--port {port}: cannot be used", "Choose another.", OSError, OverflowError):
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

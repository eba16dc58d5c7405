"""Fit a tissue classifier from a few labels, and map whole slides on an ordinary CPU."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from tissuefit.common.errors import SlidesFailedError, TissuefitError
from tissuefit.common.version import VERSION

if TYPE_CHECKING:
    from tissuefit.api import Model, embed, fit, info, load
    from tissuefit.common.cache import cache_info, clear_cache
    from tissuefit.common.cores import limit_cores
    from tissuefit.demo import run_demo
    from tissuefit.features.transformer import PyramidFeatures
    from tissuefit.heads.estimators import PDBLClassifier, TunedRidgeClassifier
    from tissuefit.studies import compare, download, reproduce
    from tissuefit.studio.server import run_studio
    from tissuefit.training.settings import Training

# These libraries send usage data unless told not to before they are imported.
os.environ.update(
    OPENVINO_TELEMETRY_OPTOUT="1", HF_HUB_DISABLE_TELEMETRY="1", ORT_DISABLE_TELEMETRY="1"
)

__version__ = VERSION
__all__ = [
    "Model",
    "PDBLClassifier",
    "PyramidFeatures",
    "SlidesFailedError",
    "TissuefitError",
    "Training",
    "TunedRidgeClassifier",
    "cache_info",
    "clear_cache",
    "compare",
    "download",
    "embed",
    "fit",
    "info",
    "limit_cores",
    "load",
    "reproduce",
    "run_demo",
    "run_studio",
]

# Imported on first use, so that a command pays only for what it needs.
_MODULES = {
    **dict.fromkeys(("Model", "embed", "fit", "info", "load"), "api"),
    **dict.fromkeys(("PDBLClassifier", "TunedRidgeClassifier"), "heads.estimators"),
    "PyramidFeatures": "features.transformer",
    **dict.fromkeys(("compare", "download", "reproduce"), "studies"),
    "Training": "training.settings",
    "run_demo": "demo",
    "run_studio": "studio.server",
    **dict.fromkeys(("cache_info", "clear_cache"), "common.cache"),
    "limit_cores": "common.cores",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'tissuefit' has no attribute {name!r}")
    return getattr(import_module(f"tissuefit.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__

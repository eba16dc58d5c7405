"""Fit a tissue classifier from a few labels, and map whole slides on an ordinary CPU."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from tissuefit.common.errors import SlidesFailedError, TissuefitError
from tissuefit.common.version import VERSION

if TYPE_CHECKING:
    from tissuefit.api import Model, compare, download, embed, fit, info, load, reproduce
    from tissuefit.cohort.result import CohortMaps
    from tissuefit.common.cache import cache_info, clear_cache
    from tissuefit.common.cores import limit_cores
    from tissuefit.demo import run_demo
    from tissuefit.estimators import PDBLClassifier, PyramidFeatures, TunedRidgeClassifier
    from tissuefit.evaluation.comparison import Comparison
    from tissuefit.evaluation.evaluate import Evaluation
    from tissuefit.mapping.result import TissueMap
    from tissuefit.measures.result import Measurements
    from tissuefit.measures.run import measure
    from tissuefit.model.estimates import AccuracyEstimate, MapAccuracyEstimate
    from tissuefit.model.predictions import Predictions
    from tissuefit.model.suspects import SuspectLabel
    from tissuefit.papers.reproduction import Reproduction
    from tissuefit.studio.server import run_studio
    from tissuefit.training.settings import Training

# These libraries send usage data unless told not to before they are imported.
os.environ.update(
    OPENVINO_TELEMETRY_OPTOUT="1", HF_HUB_DISABLE_TELEMETRY="1", ORT_DISABLE_TELEMETRY="1"
)

# By default, the idle threads of PyTorch and NumPy spin, and take the cores that others need.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")

__version__ = VERSION
__all__ = [
    "AccuracyEstimate",
    "CohortMaps",
    "Comparison",
    "Evaluation",
    "MapAccuracyEstimate",
    "Measurements",
    "Model",
    "PDBLClassifier",
    "Predictions",
    "PyramidFeatures",
    "Reproduction",
    "SlidesFailedError",
    "SuspectLabel",
    "TissueMap",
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
    "measure",
    "reproduce",
    "run_demo",
    "run_studio",
]

# The module of each name. It is imported on first use, so that a command loads only what it needs.
_MODULES = {
    "Model": "api",
    "compare": "api",
    "download": "api",
    "embed": "api",
    "fit": "api",
    "info": "api",
    "load": "api",
    "reproduce": "api",
    "CohortMaps": "cohort.result",
    "cache_info": "common.cache",
    "clear_cache": "common.cache",
    "limit_cores": "common.cores",
    "run_demo": "demo",
    "PDBLClassifier": "estimators",
    "PyramidFeatures": "estimators",
    "TunedRidgeClassifier": "estimators",
    "Comparison": "evaluation.comparison",
    "Evaluation": "evaluation.evaluate",
    "TissueMap": "mapping.result",
    "Measurements": "measures.result",
    "measure": "measures.run",
    "AccuracyEstimate": "model.estimates",
    "MapAccuracyEstimate": "model.estimates",
    "Predictions": "model.predictions",
    "SuspectLabel": "model.suspects",
    "Reproduction": "papers.reproduction",
    "run_studio": "studio.server",
    "Training": "training.settings",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'tissuefit' has no attribute {name!r}")
    return getattr(import_module(f"tissuefit.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__

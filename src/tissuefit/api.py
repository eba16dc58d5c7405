"""The verbs of the Python interface. The command line calls these and nothing lower."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tissuefit.common.errors import TissuefitError
from tissuefit.common.types import PathLike
from tissuefit.data.labelled import Data
from tissuefit.data.patches import Images, list_images
from tissuefit.evaluation.evaluate import Evaluation, evaluate
from tissuefit.mapping.cohort import map_slides
from tissuefit.mapping.mapper import MapOptions, map_slide
from tissuefit.mapping.tissue_map import TissueMap
from tissuefit.model import fitting, tfit
from tissuefit.model.classifier import Classifier, Predictions
from tissuefit.runtime.devices import check_device
from tissuefit.slides.readers import open_slide

if TYPE_CHECKING:
    from torch import nn


class Model:
    """A fitted tissue classifier, from ``tissuefit.fit`` or ``tissuefit.load``."""

    def __init__(self, classifier: Classifier) -> None:
        self._classifier = classifier

    @property
    def classes(self) -> tuple[str, ...]:
        return self._classifier.classes

    def info(self) -> dict[str, Any]:
        """The method, classes, scale, patch size and encoder, as plain values."""
        return self._classifier.describe()

    def predict(self, images: Images, *, mpp: float | None = None) -> Predictions:
        """Classify files, folders, Pillow images or uint8 RGB arrays: one, or a list of them.

        Args:
            mpp: The images' microns per pixel. By default they are at the model's scale.
        """
        return self._classifier.classify(list_images(images), mpp)[0]

    def evaluate(self, data: Data, *, mpp: float | None = None) -> Evaluation:
        """Score the model on labelled images, and check them against its training data."""
        return evaluate(self._classifier, data, mpp)

    def map(
        self,
        slide: PathLike,
        *,
        mpp: float | None = None,
        force_mpp: bool = False,
        vote: int | None = None,
    ) -> TissueMap:
        """Classify all the tissue of one slide.

        Args:
            mpp: The slide's microns per pixel, if its file does not say.
            force_mpp: Use ``mpp`` even though the file says otherwise.
            vote: Run windows at this stride and let them vote, as the PDBL paper does.
        """
        return map_slide(self._classifier, slide, MapOptions(mpp, force_mpp, vote))

    def map_all(
        self,
        slides: PathLike | Iterable[PathLike],
        folder: PathLike,
        *,
        mpp: float | None = None,
        force_mpp: bool = False,
        vote: int | None = None,
        overwrite: bool = False,
    ) -> dict[str, dict[str, Any]]:
        """Map slides, or folders of them, into ``folder/<slide>/`` and ``folder/areas.csv``.

        Returns each slide's summary, under the name of its folder.
        """
        sources = [slides] if isinstance(slides, str | os.PathLike) else slides
        options = MapOptions(mpp, force_mpp, vote)
        return map_slides(self._classifier, sources, Path(folder), options, overwrite=overwrite)

    def save(self, path: PathLike, *, bundle: bool = False, overwrite: bool = False) -> None:
        """Write a .tfit file. With ``bundle`` it holds the encoder's weights, for use offline."""
        tfit.save(self._classifier, path, bundle=bundle, overwrite=overwrite)

    def __repr__(self) -> str:
        return f"<tissuefit.Model {self._classifier.method}: {', '.join(self.classes)}>"


def fit(
    data: Data,
    *,
    method: str = "auto",
    encoder: PathLike | nn.Module | None = None,
    levels: Sequence[int] | None = None,
    stages: Sequence[str] | None = None,
    mpp: float | None = None,
    int8: bool = True,
    device: str = "auto",
) -> Model:
    """Fit a classifier to labelled patches.

    Args:
        data: A folder of class folders or a ``path,label[,group]`` table, or a list of them.
        method: ``"auto"``, our best, or ``"pdbl"``, the paper's.
        encoder: A short name, a timm or ``hf-hub:`` name, a local folder or safetensors file,
            or a ``torch.nn.Module``. By default, the method's own.
        levels: The sizes to which each patch is resized. By default, the method's own.
        stages: The names of the submodules whose outputs are pooled. A module needs them.
        mpp: The patches' microns per pixel. Mapping a slide that has a scale needs it.
        int8: Whether to quantise the encoders that are known to lose nothing by it.
        device: ``"auto"``, ``"cpu"``, ``"cuda"`` or ``"mps"``.
    """
    return Model(fitting.fit(data, method, encoder, levels, stages, mpp, int8, device))


def load(path: PathLike, *, encoder: nn.Module | None = None, device: str = "auto") -> Model:
    """Open a .tfit file.

    Args:
        encoder: For a model fitted on your own module, an instance of it. The file has its weights.
    """
    check_device(device)
    classifier = tfit.load(path)
    if encoder is not None and classifier.extractor.recipe.encoder.library != "user":
        raise TissuefitError(f"{path}: was not fitted on a module of your own. Leave out encoder.")
    classifier.extractor.module, classifier.extractor.device = encoder, device
    return Model(classifier)


def info(path: PathLike) -> dict[str, Any]:
    """Describe a model file or a slide."""
    if tfit.is_model_file(Path(path)):
        return load(path).info()
    with open_slide(path) as slide:
        return slide.describe()

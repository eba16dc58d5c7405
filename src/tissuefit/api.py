"""The verbs that make and use a model."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import msgspec

from tissuefit.common.errors import TissuefitError
from tissuefit.common.inputs import as_list, existing
from tissuefit.common.types import PathLike
from tissuefit.data.labelled import (
    SLIDE_MPP,
    SLIDE_PATCH_SIDE,
    Geometry,
    Selection,
    SelectionOptions,
    read_labelled,
)
from tissuefit.data.patches import Images, check_patch_side, list_images
from tissuefit.data.slide_list import Listed
from tissuefit.data.sources import Data
from tissuefit.evaluation.evaluate import Evaluation, evaluate
from tissuefit.features.compiled import Compiled
from tissuefit.features.extractor import Extractor
from tissuefit.features.methods import METHODS, extractor_for, method_or_fast
from tissuefit.mapping.cohort import Request, map_slides
from tissuefit.mapping.mapper import map_slide
from tissuefit.mapping.options import MapOptions
from tissuefit.mapping.scopes import pair_regions
from tissuefit.mapping.tissue_map import TissueMap
from tissuefit.model import fitting, tfit
from tissuefit.model.classifier import Classifier, Predictions
from tissuefit.model.expectation import Expectation
from tissuefit.model.plan import Plan
from tissuefit.model.suspects import Suspect
from tissuefit.model.updating import Change, update
from tissuefit.runtime.devices import check_device
from tissuefit.runtime.workers import Scheduler, workers_of
from tissuefit.slides.annotations import files as drawn
from tissuefit.slides.readers import open_slide
from tissuefit.slides.scale import StatedScale, check_stated
from tissuefit.slides.stain import check_method
from tissuefit.training.settings import Training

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

    def predict(
        self, images: Images, *, mpp: float | None = None, one_slide: bool = False
    ) -> Predictions:
        """Classify files, folders, Pillow images or uint8 RGB arrays: one, or a list of them.

        Args:
            mpp: The images' microns per pixel. By default they are at the model's scale.
            one_slide: They all come from one slide, so its stain can be measured from them.
        """
        return self._classifier.predict(list_images(images), mpp, one_slide)

    def evaluate(self, data: Data, **selection: Unpack[SelectionOptions]) -> Evaluation:
        """Score the model on labelled data, and check it against the training data.

        Given masks or outlines, it also maps their slides and scores those maps.
        """
        return evaluate(self._classifier, data, Selection.of(**selection))

    def update(
        self,
        data: Data,
        *,
        replace: bool = False,
        new_classes: bool = False,
        classifier: str | None = None,
        levels: Sequence[int] | None = None,
        training: Training | None = None,
        balance: bool = False,
        augment: bool = False,
        seed: int = 0,
        **selection: Unpack[SelectionOptions],
    ) -> Model:
        """A new model that also knows this data, which may hold new classes.

        Its patch classifier equals a fit on the old and new data together. A dense head is
        corrected to fit the new labels. Other arguments are as for ``fit``.

        Args:
            replace: Learn the head from the new data alone.
            new_classes: Go on even if the data has none of the model's classes.
            training: With ``replace``, fine-tune the encoder on the new data first.
        """
        change = Change(replace, classifier, levels, training, balance, augment, seed, new_classes)
        change.check(self._classifier)
        chosen = Selection.of(seed=seed, **selection)
        labelled = read_labelled(data, chosen, self._classifier.geometry)
        return Model(update(self._classifier, labelled, change))

    @property
    def history(self) -> list[dict[str, Any]]:
        """If the encoder was trained, each epoch's training and validation figures."""
        history = self._classifier.history
        return list(msgspec.to_builtins(history.epochs)) if history else []

    @property
    def expected(self) -> Expectation | None:
        """The accuracy to expect, from training images that were held out. Print it."""
        return self._classifier.expected

    @property
    def suspects(self) -> list[Suspect]:
        """The images that were just learnt, with the most doubtful label first."""
        return list(self._classifier.suspects)

    def save_report(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write ``expected`` and pictures of the first ``suspects`` as an HTML page."""
        from tissuefit.evaluation.fit_report import write_fit_report

        write_fit_report(self._classifier, Path(path), overwrite=overwrite)

    def save_curves(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the learning curves of a trained encoder as an HTML page."""
        from tissuefit.evaluation.curves import write_curves

        write_curves(self._classifier, Path(path), overwrite=overwrite)

    def map(
        self,
        slide: PathLike,
        *,
        mpp: float | None = None,
        force_mpp: bool = False,
        vote: int | None = None,
        regions: PathLike | None = None,
        within: str | None = None,
        margin: float | None = None,
        probabilities: bool = False,
        keep_ink: bool = False,
        keep_unfamiliar: bool = False,
    ) -> TissueMap:
        """Classify the tissue of one slide.

        Args:
            mpp: The slide's microns per pixel, if its file does not say.
            force_mpp: Use ``mpp`` even though the file says otherwise.
            vote: Run windows at this stride and let them vote, as the PDBL paper does.
            regions: An annotation file or a mask. Only the tissue inside it is mapped.
            within: Measure areas only around this class, as in a tumour bed.
            margin: How far around, in microns. The default is 250.
            probabilities: Keep each class's probability at each point.
            keep_ink: Count what has the colour of pen as tissue.
            keep_unfamiliar: Count unfamiliar tissue as the model's best guess.
        """
        scale = StatedScale(mpp, force_mpp)
        options = MapOptions(scale, vote, within, margin, probabilities, keep_ink, keep_unfamiliar)
        options.check(self._classifier)
        [listed] = pair_regions([Listed(Path(slide))], None if regions is None else Path(regions))
        return map_slide(self._classifier, slide, options, listed.regions)

    def map_all(
        self,
        slides: PathLike | Iterable[PathLike],
        folder: PathLike,
        *,
        mpp: float | None = None,
        force_mpp: bool = False,
        vote: int | None = None,
        regions: PathLike | None = None,
        within: str | None = None,
        margin: float | None = None,
        probabilities: bool = False,
        keep_ink: bool = False,
        keep_unfamiliar: bool = False,
        ratios: str | Iterable[str] = (),
        scheduler: Scheduler = None,
        overwrite: bool = False,
    ) -> dict[str, dict[str, Any]]:
        """Map slides, folders of them or a table of them into ``folder``, with the cohort's tables.

        Returns each slide's summary, under the name of its folder. Slides that are already mapped
        there are not mapped again. If any slide fails, the others are finished and then
        ``SlidesFailedError`` is raised. Other arguments are as for ``map``.

        Args:
            regions: A folder of annotation files or masks, named after their slides.
            ratios: For the tables, such as ``"TSR=Stroma/(Tumor+Stroma)"``.
            scheduler: A Dask scheduler's address, or a ``Client``, whose workers map the slides.
        """
        scale = StatedScale(mpp, force_mpp)
        options = MapOptions(scale, vote, within, margin, probabilities, keep_ink, keep_unfamiliar)
        with workers_of(scheduler) as workers:
            return map_slides(
                Request(self._classifier, options),
                as_list(slides),
                Path(folder),
                None if regions is None else Path(regions),
                [ratios] if isinstance(ratios, str) else ratios,
                workers,
                overwrite=overwrite,
            )

    def export(self, path: PathLike, *, to: str, overwrite: bool = False) -> None:
        """Write the folder that WSInfer loads (``to="wsinfer"``), or an ONNX file (``"onnx"``)."""
        from tissuefit.model.export import export

        export(self._classifier, to, Path(path), overwrite=overwrite)

    def save(
        self, path: PathLike, *, bundle: bool = False, summary: bool = True, overwrite: bool = False
    ) -> None:
        """Write a .tfit file.

        Args:
            bundle: Include the encoder's weights, for use offline.
            summary: Include the summary of the training data that ``update`` merges with.
        """
        tfit.save(self._classifier, path, bundle=bundle, summary=summary, overwrite=overwrite)

    def __repr__(self) -> str:
        return f"<tissuefit.Model {self._classifier.method}: {', '.join(self.classes)}>"


def fit(
    data: Data,
    *,
    method: str = "auto",
    fast: bool = False,
    encoder: PathLike | nn.Module | None = None,
    classifier: str | None = None,
    levels: Sequence[int] | None = None,
    stages: Sequence[str] | None = None,
    patch_size: int | None = None,
    target_mpp: float | None = None,
    stain: str | None = None,
    balance: bool = False,
    augment: bool = False,
    training: Training | None = None,
    seed: int = 0,
    int8: bool = True,
    device: str = "auto",
    scheduler: Scheduler = None,
    **selection: Unpack[SelectionOptions],
) -> Model:
    """Fit a classifier to labelled patches or annotated slides.

    Args:
        data: Slides with annotation files or masks beside them, a folder with ``images``,
            ``masks`` and ``classes.csv``, a ``path,patient`` table of such slides, a folder of
            class folders, or a ``path,label[,group]`` table. Or a list of those.
        method: ``"auto"``, our best, or ``"pdbl"``, ``"handcrafted"``, ``"transfer"``,
            ``"finetune"`` or ``"scratch"``.
        fast: Short for ``method="fast"``, which fits in about half the time.
        encoder: A short name, a timm or ``hf-hub:`` name, a local folder or weights file,
            or a ``torch.nn.Module``. By default, the method's own.
        classifier: A name with any settings, such as ``"svm:kernel=rbf,C=5"``.
        levels: The sizes to which each patch is resized. By default, the method's own.
        stages: The names of the submodules whose outputs are pooled. A module needs them.
        patch_size: The model's, in pixels. By default, that of the patches, or 224 for slides.
        target_mpp: The model's scale. By default, that of the patches, or 0.5 for slides.
        stain: ``"macenko"`` or ``"reinhard"``, to normalise each slide's colours.
        balance: Undersample every class to the size of the smallest.
        augment: Add ten turned, flipped, shifted and scaled copies of each training image.
        training: How ``finetune`` and ``scratch`` train. By default, as the PDBL paper did.
        seed: For all that is random.
        int8: Whether to quantise the encoders that are known to lose nothing by it.
        device: ``"auto"``, ``"cpu"``, ``"cuda"`` or ``"mps"``.
        scheduler: A Dask scheduler's address, or a ``Client``, whose workers encode the images.
        selection: ``mpp``, the input's microns per pixel, and the rest of ``SelectionOptions``.
    """
    method = method_or_fast(method, fast, encoder, levels, stages)
    plan = Plan(
        method, encoder, levels, stages, classifier, balance, augment, training, seed, int8, device
    )
    normalisation = check_method(stain) if stain else None
    chosen = Selection.of(seed=seed, **selection)
    labelled = read_labelled(data, chosen, None, patch_size, target_mpp)
    if chosen.magnification is None:
        fitting.warn_of_pooling(labelled)
    with workers_of(scheduler) as workers:
        return Model(fitting.fit(labelled, plan, normalisation, workers))


def load(path: PathLike, *, encoder: nn.Module | None = None, device: str = "auto") -> Model:
    """Open a .tfit file.

    Args:
        encoder: For a model fitted on your own module, an instance of it. The file has its weights.
    """
    check_device(device)
    classifier = tfit.load(path)
    extractor = classifier.extractor
    is_users = isinstance(extractor, Extractor) and extractor.recipe.encoder.library == "user"
    if encoder is not None and not is_users:
        raise TissuefitError(f"{path}: was not fitted on a module of your own. Leave out encoder.")
    if isinstance(extractor, Compiled):
        extractor.module = encoder
        extractor.run_on(device)
    if classifier.dense:
        classifier.dense.extractor.run_on(device)
    return Model(classifier)


def embed(
    slides: PathLike | Iterable[PathLike],
    folder: PathLike,
    *,
    encoder: PathLike | nn.Module | None = None,
    levels: Sequence[int] | None = None,
    stages: Sequence[str] | None = None,
    mpp: float | None = None,
    force_mpp: bool = False,
    patch_size: int = SLIDE_PATCH_SIDE,
    target_mpp: float = SLIDE_MPP,
    keep_ink: bool = False,
    int8: bool = True,
    device: str = "auto",
    scheduler: Scheduler = None,
    overwrite: bool = False,
) -> dict[str, Path]:
    """Write the features of each slide's tissue patches to ``folder/<slide>.h5``.

    Returns the files by slide name. The arguments are those of ``fit`` and ``Model.map_all``.
    """
    from tissuefit.mapping.embedding import embed_slides

    check_stated(target_mpp, "--target-mpp")
    check_patch_side(patch_size)
    size = int(patch_size), int(patch_size)
    network = METHODS["auto"].encoder if encoder is None else encoder
    with workers_of(scheduler) as workers:
        return embed_slides(
            lambda: extractor_for(size, "auto", network, levels, stages, int8, device),
            as_list(slides),
            Path(folder),
            Geometry(size, float(target_mpp)),
            StatedScale(mpp, force_mpp),
            workers,
            keep_ink=keep_ink,
            overwrite=overwrite,
        )


def info(path: PathLike) -> dict[str, Any]:
    """Describe a model file, a slide or an annotation file."""
    file = existing(path)
    if drawn.is_annotation_file(file):
        return drawn.describe(drawn.read_annotations(file))
    if tfit.is_model_file(file):
        return load(path).info()
    with open_slide(path) as slide:
        return slide.describe()

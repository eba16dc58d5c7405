"""The public functions and the model. Each checks its options and calls the core.

The code that fits and compares is imported only when it is called, so that mapping starts sooner.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from tissuefit.cohort.result import CohortMaps
from tissuefit.cohort.run import MapRequest, map_slides
from tissuefit.common.arguments import argument
from tissuefit.common.errors import TissuefitError
from tissuefit.common.frames import TabularResult
from tissuefit.common.inputs import as_list, existing_path
from tissuefit.common.types import PathLike
from tissuefit.data.classes import Merges
from tissuefit.data.labelled import (
    MAX_PER_CLASS,
    SLIDE_MPP,
    SLIDE_PATCH_SIDE,
    LabelSelection,
    PatchGeometry,
    read_labelled,
)
from tissuefit.data.labelled_images import LabelledData, MaskClasses, MaskLike, attach_labels
from tissuefit.data.patches import Images, check_patch_side, list_images
from tissuefit.data.slide_list import SlideListSource
from tissuefit.evaluation.evaluate import Evaluation, evaluate
from tissuefit.features.methods import METHODS, extractor_for, method_or_fast
from tissuefit.mapping.mapper import map_slide
from tissuefit.mapping.options import MapOptions
from tissuefit.mapping.result import TissueMap
from tissuefit.mapping.roi import region_files_for
from tissuefit.model import io as model_io
from tissuefit.model.classifier import Classifier
from tissuefit.model.config import FitConfig, UpdateConfig
from tissuefit.model.estimates import AccuracyEstimate
from tissuefit.model.predictions import Predictions
from tissuefit.model.suspects import SuspectLabel
from tissuefit.runtime.devices import check_device
from tissuefit.runtime.scheduler import Scheduler, connect_workers
from tissuefit.slides.annotations import files as annotation_files
from tissuefit.slides.readers import open_slide
from tissuefit.slides.scale import StatedScale, check_mpp
from tissuefit.slides.source import SlideLike, as_slide_source
from tissuefit.slides.stain import check_stain_method
from tissuefit.training.settings import Training

if TYPE_CHECKING:
    import pandas as pd
    from torch import nn

    from tissuefit.evaluation.comparison import Comparison
    from tissuefit.papers.reproduction import Reproduction


def fit(
    data: LabelledData | Images,
    labels: Iterable[object] | None = None,
    *,
    masks: Iterable[MaskLike] | None = None,
    classes: MaskClasses | None = None,
    groups: Iterable[object] | None = None,
    mpp: float | None = None,
    force_mpp: bool = False,
    merge: Merges | None = None,
    ignore: str | Iterable[str] | None = None,
    max_per_class: int = MAX_PER_CLASS,
    magnification: int | str | None = None,
    binary: bool = False,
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
) -> Model:
    """Fit a tissue classifier to labelled patches, annotated slides or images with masks.

    Args:
        data: Slides with annotation files beside them; a folder with ``images``, ``masks`` and
            ``classes.csv``; a folder of class folders; a table or DataFrame of slides, with
            ``path`` and ``patient``; one of patches, with ``path``, ``label`` and ``group``; or a
            list of those. With ``labels`` or ``masks``, it is the images: arrays, Pillow images
            or files.
        labels: One class name for each image in ``data``.
        masks: One mask for each image: an array of class numbers, a Pillow image or a file.
        classes: The class of each mask value, as in ``{1: "Tumor", 2: "Stroma"}``. Other values are
            unlabelled.
        groups: The patient or slide of each image in ``data``.
        mpp: The microns per pixel of the data, where its files do not record that.
        force_mpp: Whether to use ``mpp`` even where a file records another scale.
        merge: Classes to join or rename, as in ``{"Tumor": ["Tumour", "Carcinoma"]}``.
        ignore: Classes to leave out.
        max_per_class: The most patches to cut from one class's annotations.
        magnification: For BreakHis: 40, 100, 200, 400, or ``"all"`` to pool them.
        binary: For BreakHis: whether to use benign and malignant as the only classes.
        method: ``"auto"``, which is the most accurate, or ``"pdbl"``, ``"handcrafted"``,
            ``"transfer"``, ``"finetune"`` or ``"scratch"``.
        fast: Whether to fit in about half the time of ``"auto"``, for a little less accuracy.
        encoder: A short name, a timm or ``hf-hub:`` name, a local folder or weights file, or a
            ``torch.nn.Module``. The default is the method's own.
        classifier: A name with any settings, such as ``"svm:kernel=rbf,C=5"``.
        levels: The sizes in pixels to which each patch is resized.
        stages: The names of the encoder's submodules whose outputs are pooled. A module of your
            own needs them.
        patch_size: The side of the model's patches. The default is the size of the given patches,
            or 224 pixels for slides.
        target_mpp: The model's microns per pixel. The default is ``mpp`` for patches, and 0.5 for
            slides.
        stain: ``"macenko"`` or ``"reinhard"``, to normalise each slide's colours.
        balance: Whether to undersample every class to the size of the smallest.
        augment: Whether to add ten turned, flipped, shifted and scaled copies of each patch.
        training: How ``finetune`` and ``scratch`` train.
        seed: The seed of everything that is random.
        int8: Whether to quantise the encoders that are known to lose nothing by it.
        device: ``"auto"``, ``"cpu"``, ``"cuda"`` or ``"mps"``.
        scheduler: A Dask scheduler's address, or a ``Client``, whose workers encode the patches.

    Returns:
        The fitted model. Its ``expected`` attribute says how accurate it should be.

    Raises:
        TissuefitError: If the data or an option cannot be used, or the encoder cannot be fetched.

    Example:
        >>> tissuefit.fit(patches, labels, mpp=0.5).classes
        ('Stroma', 'Tumor')
        >>> tissuefit.fit([image], masks=[mask], classes={1: "Tumor", 2: "Stroma"}, mpp=0.5).classes
        ('Stroma', 'Tumor')
    """
    from tissuefit.model import fit as fitting

    config = FitConfig(
        method=method_or_fast(method, fast, encoder, levels, stages),
        encoder=encoder,
        levels=levels,
        stages=stages,
        classifier=classifier,
        stain=check_stain_method(stain) if stain else None,
        balance=balance,
        augment=augment,
        training=training,
        seed=seed,
        int8=int8,
        device=device,
    )
    scale = StatedScale(mpp, force_mpp)
    selection = LabelSelection(scale, merge, ignore, max_per_class, magnification, binary, seed)
    given = attach_labels(data, labels, masks, classes, groups)
    labelled = read_labelled(given, selection, None, patch_size, target_mpp)
    if magnification is None:
        fitting.warn_of_mixed_magnifications(labelled)
    with connect_workers(scheduler) as workers:
        return Model(fitting.fit(labelled, config, workers))


def load(path: PathLike, *, encoder: nn.Module | None = None, device: str = "auto") -> Model:
    """Open a model that was saved by this or any earlier release.

    Args:
        path: A .tfit file.
        encoder: For a model that was fitted on your own torch module, an instance of that module.
            The file holds its weights, but not its code.
        device: ``"auto"``, ``"cpu"``, ``"cuda"`` or ``"mps"``.

    Returns:
        The model.

    Raises:
        TissuefitError: If the file is missing, damaged, or from a newer release.

    Example:
        >>> model.save("saved.tfit")
        >>> tissuefit.load("saved.tfit").classes
        ('Stroma', 'Tumor')
    """
    check_device(device)
    classifier = model_io.load(path)
    if encoder is not None:
        own = [e for e in classifier.extractor.encoders if e.recipe.encoder.library == "user"]
        if not own:
            raise TissuefitError(
                f"{path}: was not fitted on a module of your own. Leave out `encoder`."
            )
        own[0].module = encoder
    classifier.extractor.run_on(device)
    if classifier.dense:
        classifier.dense.extractor.run_on(device)
    return Model(classifier)


class Model(TabularResult):
    """A fitted tissue classifier. Get one from ``tissuefit.fit`` or ``tissuefit.load``."""

    def __init__(self, classifier: Classifier) -> None:
        self._classifier = classifier

    @property
    def classes(self) -> tuple[str, ...]:
        """The names of its classes, in the order of probabilities and mask values."""
        return self._classifier.classes

    @property
    def expected(self) -> AccuracyEstimate | None:
        """Its cross-validated accuracy, or None if nothing could be held out. Print it."""
        return self._classifier.expected

    @property
    def suspects(self) -> list[SuspectLabel]:
        """Its training labels, with the most doubtful first. A loaded model has none."""
        return list(self._classifier.suspects)

    @property
    def history(self) -> list[dict[str, Any]]:
        """Each epoch's loss and accuracy, if the encoder was trained."""
        history = self._classifier.history
        return list(msgspec.to_builtins(history.epochs)) if history else []

    def predict(
        self, images: Images, *, mpp: float | None = None, one_slide: bool = False
    ) -> Predictions:
        """Give each image one class.

        Args:
            images: A file, a folder, a Pillow image or a uint8 RGB array; a list of those; one
                array of shape (images, height, width, 3); or a DataFrame with a ``path`` column.
            mpp: The images' microns per pixel. By default they are at the model's scale.
            one_slide: Whether they all come from one slide, so that its stain can be measured.

        Returns:
            Each image's label, probabilities and unfamiliarity.

        Raises:
            TissuefitError: If an image cannot be read, or is far too small or large for a patch.

        Example:
            >>> model.predict(patches[0]).labels
            ['Tumor']
        """
        return self._classifier.predict(list_images(images), mpp, one_slide)

    def map(
        self,
        slide: SlideLike,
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
        """Classify all the tissue of one slide, and measure its areas.

        Args:
            slide: A slide's file, an ``OpenSlide`` object, a Pillow image or a uint8 RGB array.
                An array or a Pillow image has no scale of its own, so it needs ``mpp``.
            mpp: The slide's microns per pixel, if its file does not record that.
            force_mpp: Whether to use ``mpp`` even if the file records another scale.
            vote: Map with the patch classifier, by a vote of windows at this stride in pixels.
            regions: An annotation file or a mask. Only the tissue inside it is mapped.
            within: Measure areas only around this class, as in a tumour bed.
            margin: How far around ``within`` to measure, in microns. The default is 250.
            probabilities: Whether to keep each class's probability at each pixel.
            keep_ink: Whether to count the colours of pen as tissue.
            keep_unfamiliar: Whether to count unfamiliar tissue as the model's best guess.

        Returns:
            The map, with its mask and areas.

        Raises:
            TissuefitError: If the slide cannot be read, or its scale is unknown or too coarse.

        Example:
            >>> tissue = model.map(image, mpp=0.5)
            >>> tissue.to_frame()["class"].tolist()
            ['Stroma', 'Tumor']
            >>> round(model.map(image, mpp=0.5, keep_unfamiliar=True).areas["Tumor"]["share"], 1)
            0.6
        """
        scale = StatedScale(mpp, force_mpp)
        options = MapOptions(scale, vote, within, margin, probabilities, keep_ink, keep_unfamiliar)
        options.check(self._classifier)
        source = as_slide_source(slide)
        return map_slide(self._classifier, source, options, region_files_for(source, regions))

    def map_all(
        self,
        slides: SlideListSource | Iterable[SlideListSource],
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
    ) -> CohortMaps:
        """Map a cohort into a folder, with tables of its slides and patients.

        A slide that is already mapped there in the same way is not mapped again.

        Args:
            slides: Slides, folders of them, or a table or DataFrame with ``slide`` and ``patient``
                columns. Its other columns are copied to the results.
            folder: Where to write.
            mpp: The slides' microns per pixel, if their files do not record that.
            force_mpp: Whether to use ``mpp`` even where a file records another scale.
            vote: Map with the patch classifier, by a vote of windows at this stride in pixels.
            regions: A folder of annotation files or masks, named after their slides. Only the
                tissue inside them is mapped.
            within: Measure areas only around this class, as in a tumour bed.
            margin: How far around ``within`` to measure, in microns. The default is 250.
            probabilities: Whether to keep each class's probability at each pixel.
            keep_ink: Whether to count the colours of pen as tissue.
            keep_unfamiliar: Whether to count unfamiliar tissue as the model's best guess.
            ratios: Ratios for the tables, such as ``"TSR=Stroma/(Tumor+Stroma)"``.
            scheduler: A Dask scheduler's address, or a ``Client``, whose workers map the slides.
            overwrite: Whether to map every slide again, and replace tables that were edited.

        Returns:
            A dict of each slide's summary, whose ``to_frame`` method gives the tables.

        Raises:
            SlidesFailedError: If some slides failed. The others are finished first.
            TissuefitError: If the table or an option cannot be used, or the folder holds maps
                that were made in another way.

        Example:
            >>> ratio = "TSR=Stroma/(Tumor+Stroma)"
            >>> maps = model.map_all(cohort, "maps", ratios=ratio, keep_unfamiliar=True)
            >>> maps.to_frame("patients")["TSR"].round(1).tolist()
            [0.4, 0.4]
        """
        scale = StatedScale(mpp, force_mpp)
        options = MapOptions(scale, vote, within, margin, probabilities, keep_ink, keep_unfamiliar)
        with connect_workers(scheduler) as workers:
            return map_slides(
                MapRequest(self._classifier, options),
                as_list(slides),
                Path(folder),
                None if regions is None else Path(regions),
                as_list(ratios),
                workers,
                overwrite=overwrite,
            )

    def evaluate(
        self,
        data: LabelledData | Images,
        labels: Iterable[object] | None = None,
        *,
        masks: Iterable[MaskLike] | None = None,
        classes: MaskClasses | None = None,
        groups: Iterable[object] | None = None,
        mpp: float | None = None,
        force_mpp: bool = False,
        merge: Merges | None = None,
        ignore: str | Iterable[str] | None = None,
        max_per_class: int = MAX_PER_CLASS,
        magnification: int | str | None = None,
        binary: bool = False,
    ) -> Evaluation:
        """Score the model on labelled data. Given masks or outlines, it scores its maps too.

        The result says whether any of the patches, slides or patients were trained on.

        Args:
            data: Class folders, annotated slides, images with masks, or a table or DataFrame of
                them. With ``labels`` or ``masks``, it is the images.
            labels: One class name for each image in ``data``.
            masks: One mask for each image: an array of class numbers, a Pillow image or a file.
            classes: The class of each mask value, as in ``{1: "Tumor", 2: "Stroma"}``. Other
                values are unlabelled.
            groups: The patient or slide of each image in ``data``.
            mpp: The microns per pixel of the data, where its files do not record that.
            force_mpp: Whether to use ``mpp`` even where a file records another scale.
            merge: Classes to join or rename, as in ``{"Tumor": ["Tumour", "Carcinoma"]}``.
            ignore: Classes to leave out.
            max_per_class: The most patches to cut from one class's annotations.
            magnification: For BreakHis: 40, 100, 200, 400, or ``"all"`` to pool them.
            binary: For BreakHis: whether to use benign and malignant as the only classes.

        Returns:
            The metrics, and the prediction for each patch.

        Raises:
            TissuefitError: If the data cannot be read, or has a class that the model lacks.

        Example:
            >>> model.evaluate(patches, labels).metrics["split"]["kind"]
            'overlapping'
        """
        scale = StatedScale(mpp, force_mpp)
        selection = LabelSelection(scale, merge, ignore, max_per_class, magnification, binary)
        given = attach_labels(data, labels, masks, classes, groups)
        return evaluate(self._classifier, given, selection)

    def update(
        self,
        data: LabelledData | Images,
        labels: Iterable[object] | None = None,
        *,
        masks: Iterable[MaskLike] | None = None,
        classes: MaskClasses | None = None,
        groups: Iterable[object] | None = None,
        mpp: float | None = None,
        force_mpp: bool = False,
        merge: Merges | None = None,
        ignore: str | Iterable[str] | None = None,
        max_per_class: int = MAX_PER_CLASS,
        magnification: int | str | None = None,
        binary: bool = False,
        replace: bool = False,
        new_classes: bool = False,
        classifier: str | None = None,
        levels: Sequence[int] | None = None,
        training: Training | None = None,
        balance: bool = False,
        augment: bool = False,
        seed: int = 0,
    ) -> Model:
        """Teach the model new data, which may hold new classes. The old images are not needed.

        The new patch classifier equals one fitted to the old and new data together. A dense head
        has its last layer corrected to fit the new labels.

        Args:
            data: Class folders, annotated slides, images with masks, or a table or DataFrame of
                them. With ``labels`` or ``masks``, it is the images.
            labels: One class name for each image in ``data``.
            masks: One mask for each image: an array of class numbers, a Pillow image or a file.
            classes: The class of each mask value, as in ``{1: "Tumor", 2: "Stroma"}``. Other
                values are unlabelled.
            groups: The patient or slide of each image in ``data``.
            mpp: The microns per pixel of the data, where its files do not record that.
            force_mpp: Whether to use ``mpp`` even where a file records another scale.
            merge: Classes to join or rename, as in ``{"Tumor": ["Tumour", "Carcinoma"]}``.
            ignore: Classes to leave out.
            max_per_class: The most patches to cut from one class's annotations.
            magnification: For BreakHis: 40, 100, 200, 400, or ``"all"`` to pool them.
            binary: For BreakHis: whether to use benign and malignant as the only classes.
            replace: Whether to fit the head to the new data alone.
            new_classes: Whether to go on even if the data has none of the model's classes.
            classifier: Another kind of head, such as ``"pdbl"``.
            levels: With ``replace``, other sizes to which each patch is resized.
            training: With ``replace``, how to fine-tune the encoder on the new data first.
            balance: With ``replace``, whether to undersample every class to the smallest.
            augment: With ``replace``, whether to add ten altered copies of each patch.
            seed: The seed of everything that is random.

        Returns:
            A new model. This one is not changed.

        Raises:
            TissuefitError: If the data cannot be used, or this kind of model cannot merge it.

        Example:
            >>> model.update(fat_patches, ["Fat"] * len(fat_patches), new_classes=True).classes
            ('Fat', 'Stroma', 'Tumor')
        """
        from tissuefit.model.update import check_update, update

        options = UpdateConfig(
            replace, new_classes, classifier, levels, training, balance, augment, seed
        )
        check_update(self._classifier, options)
        scale = StatedScale(mpp, force_mpp)
        selection = LabelSelection(scale, merge, ignore, max_per_class, magnification, binary, seed)
        given = attach_labels(data, labels, masks, classes, groups)
        selection = dataclasses.replace(selection, spellings=self.classes)
        labelled = read_labelled(given, selection, self._classifier.geometry)
        return Model(update(self._classifier, labelled, options))

    def info(self) -> dict[str, Any]:
        """Describe the model.

        Returns:
            Its method, classes, scale, patch size, encoder and accuracy, as JSON values.

        Example:
            >>> model.info()["mpp"]
            0.5
        """
        return self._classifier.describe()

    def to_frame(self) -> pd.DataFrame:
        """The model's classes as a table.

        Returns:
            A row for each class, with its ``mask_value``, its ``color``, its number of
            ``training_patches``, and its cross-validated ``recall`` on patches and ``iou`` in maps.

        Example:
            >>> model.to_frame()["mask_value"].tolist()
            [1, 2]
        """
        return self._classifier.class_table()

    def save(
        self, path: PathLike, *, bundle: bool = False, summary: bool = True, overwrite: bool = False
    ) -> None:
        """Write the model as a .tfit file.

        Args:
            path: The file to write.
            bundle: Whether to include the encoder's weights, so that the file works offline.
            summary: Whether to include the statistics of the training data that ``update`` needs.
            overwrite: Whether to replace a file that is already there.

        Raises:
            TissuefitError: If the file exists or cannot be written.

        Example:
            >>> model.save("offline.tfit", bundle=True)
        """
        model_io.save(self._classifier, path, bundle=bundle, summary=summary, overwrite=overwrite)

    def save_report(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write an HTML page with the expected accuracy and pictures of the doubtful labels.

        Args:
            path: The file to write.
            overwrite: Whether to replace a file that is already there.

        Raises:
            TissuefitError: If the file exists or cannot be written.

        Example:
            >>> model.save_report("report.html")
        """
        from tissuefit.evaluation.fit_report import write_fit_report

        write_fit_report(self._classifier, Path(path), overwrite=overwrite)

    def save_curves(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write an HTML page with the learning curves of a trained encoder.

        Args:
            path: The file to write.
            overwrite: Whether to replace a file that is already there.

        Raises:
            TissuefitError: If the encoder was not trained, or the file cannot be written.

        Example:
            >>> training = tissuefit.Training(epochs=1)
            >>> tuned = tissuefit.fit(patches, labels, method="finetune", training=training)
            >>> tuned.save_curves("curves.html")
        """
        from tissuefit.evaluation.fit_report import write_curves

        write_curves(self._classifier, Path(path), overwrite=overwrite)

    def export(self, path: PathLike, *, to: str, overwrite: bool = False) -> None:
        """Write the patch classifier in a form that another program runs.

        Args:
            path: The folder or file to write.
            to: ``"wsinfer"`` for the folder that WSInfer loads, or ``"onnx"`` for an ONNX file.
            overwrite: Whether to replace an earlier export.

        Raises:
            TissuefitError: If the model is not one network, or the format's extra is missing.

        Example:
            >>> model.export("model.onnx", to="onnx")
        """
        from tissuefit.model.export import export

        export(self._classifier, to, Path(path), overwrite=overwrite)

    def __repr__(self) -> str:
        return f"<tissuefit.Model {self._classifier.method}: {', '.join(self.classes)}>"

    def _caption(self) -> str:
        return f"A model of the method {self._classifier.method}.\n{self.expected or ''}"


def compare(
    data: LabelledData | Images,
    labels: Iterable[object] | None = None,
    *,
    masks: Iterable[MaskLike] | None = None,
    classes: MaskClasses | None = None,
    groups: Iterable[object] | None = None,
    mpp: float | None = None,
    force_mpp: bool = False,
    merge: Merges | None = None,
    ignore: str | Iterable[str] | None = None,
    max_per_class: int = MAX_PER_CLASS,
    magnification: int | str | None = None,
    binary: bool = False,
    methods: str | Sequence[str] = (),
    encoders: PathLike | Sequence[PathLike | nn.Module] = (),
    classifiers: str | Sequence[str] = (),
    test: LabelledData | None = None,
    folds: int = 5,
    fold_column: str | None = None,
    hold_out: str | None = None,
    by: str | Sequence[str] = (),
    levels: Sequence[int] | None = None,
    patch_size: int | None = None,
    target_mpp: float | None = None,
    balance: bool = False,
    augment: bool = False,
    training: Training | None = None,
    seed: int = 0,
    int8: bool = True,
    device: str = "auto",
) -> Comparison:
    """Rank methods by cross-validation, with whole patients held out if they are known.

    Each method is run with each encoder and classifier, on the same folds. Given annotated
    slides, methods are ranked by the mean IoU of their maps.

    Args:
        data: Class folders, annotated slides, images with masks, or a table or DataFrame of them.
            With ``labels`` or ``masks``, it is the images.
        labels: One class name for each image in ``data``.
        masks: One mask for each image: an array of class numbers, a Pillow image or a file.
        classes: The class of each mask value, as in ``{1: "Tumor", 2: "Stroma"}``. Other values are
            unlabelled.
        groups: The patient or slide of each image in ``data``.
        mpp: The microns per pixel of the data, where its files do not record that.
        force_mpp: Whether to use ``mpp`` even where a file records another scale.
        merge: Classes to join or rename, as in ``{"Tumor": ["Tumour", "Carcinoma"]}``.
        ignore: Classes to leave out.
        max_per_class: The most patches to cut from one class's annotations.
        magnification: For BreakHis: 40, 100, 200, 400, or ``"all"`` to pool them.
        binary: For BreakHis: whether to use benign and malignant as the only classes.
        methods: The default is auto, pdbl, handcrafted and transfer.
        encoders: The encoders to try. Without ``methods``, all get the same head and precision.
        classifiers: The heads to try, such as ``"ridge"`` and ``"svm:C=5"``.
        test: A published test set. All of ``data`` then trains.
        folds: The number of folds.
        fold_column: A column of the table that gives each patch's fold, or says train or test.
        hold_out: A column, such as the scanner, each of whose values is tested in turn.
        by: Columns by which accuracy is also reported.
        levels: The sizes in pixels to which each patch is resized.
        patch_size: The side of a patch. The default is that of the given patches, or 224 pixels.
        target_mpp: The scale of the patches. The default is ``mpp``, or 0.5 for slides.
        balance: Whether to undersample every class of each training set to the smallest.
        augment: Whether to add ten altered copies of each training patch.
        training: How ``finetune`` and ``scratch`` train.
        seed: The seed of everything that is random.
        int8: Whether to quantise the encoders that are known to lose nothing by it.
        device: ``"auto"``, ``"cpu"``, ``"cuda"`` or ``"mps"``.

    Returns:
        The ranking, with its intervals and every prediction.

    Raises:
        TissuefitError: If the data cannot be read or split, or an option cannot be used.

    Example:
        >>> methods = ["auto", "handcrafted"]
        >>> comparison = tissuefit.compare(patches, labels, methods=methods, folds=2)
        >>> len(comparison.to_frame())
        2
    """
    from tissuefit.evaluation.compare import (
        SplitConfig,
        compare_at_each_magnification,
        compare_methods,
        configs_to_compare,
        with_test_set,
    )
    from tissuefit.evaluation.comparison import Comparison

    shared = FitConfig(
        levels=levels, balance=balance, augment=augment, seed=seed, int8=int8, device=device
    )
    configs = configs_to_compare(
        shared, as_list(methods), as_list(encoders), as_list(classifiers), training
    )
    splitting = SplitConfig(folds, hold_out, fold_column, as_list(by), seed)
    scale = StatedScale(mpp, force_mpp)
    selection = LabelSelection(scale, merge, ignore, max_per_class, magnification, binary, seed)
    given = attach_labels(data, labels, masks, classes, groups)
    labelled, sides = read_labelled(given, selection, None, patch_size, target_mpp), None
    if test is not None:
        selection = dataclasses.replace(selection, has_every_name=False)
        labelled, sides = with_test_set(labelled, read_labelled(test, selection, labelled.geometry))
    if magnification is not None:
        return Comparison(
            [compare_methods(labelled, configs, splitting, sides, None)], splitting.by, []
        )
    results, skipped = compare_at_each_magnification(labelled, configs, splitting, sides)
    return Comparison(results, splitting.by, skipped)


def embed(
    slides: SlideListSource | Iterable[SlideListSource],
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
    """Write the features of each slide's tissue patches, in the layout of CLAM and TRIDENT.

    Args:
        slides: Slides, folders of them, or a table or DataFrame with a ``slide`` column.
        folder: Where to write ``<slide>.h5``. A slide that is already there is skipped.
        encoder: A short name, a timm name, a local folder or weights file, or a torch module.
            The default is ``dino_small``.
        levels: The sizes in pixels to which each patch is resized.
        stages: The names of the encoder's submodules whose outputs are pooled.
        mpp: The slides' microns per pixel, if their files do not record it.
        force_mpp: Whether to use ``mpp`` even where a file records another scale.
        patch_size: The side of a patch in pixels.
        target_mpp: The microns per pixel of the patches.
        keep_ink: Whether to count the colours of pen as tissue.
        int8: Whether to quantise the encoders that are known to lose nothing by it.
        device: ``"auto"``, ``"cpu"``, ``"cuda"`` or ``"mps"``.
        scheduler: A Dask scheduler's address, or a ``Client``, whose workers encode the slides.
        overwrite: Whether to encode every slide again.

    Returns:
        Each slide's file, by the slide's name.

    Raises:
        SlidesFailedError: If some slides failed. The others are finished first.
        TissuefitError: If an option cannot be used, or the folder holds other features.

    Example:
        >>> sorted(tissuefit.embed("slides", "features"))
        ['case1', 'case2']
    """
    from tissuefit.cohort.embed import embed_slides

    check_mpp(target_mpp, "target_mpp")
    check_patch_side(patch_size)
    size = int(patch_size), int(patch_size)
    network = METHODS["auto"].encoder if encoder is None else encoder
    with connect_workers(scheduler) as workers:
        return embed_slides(
            lambda: extractor_for(size, "auto", network, levels, stages, int8, device),
            as_list(slides),
            Path(folder),
            PatchGeometry(size, float(target_mpp)),
            StatedScale(mpp, force_mpp),
            workers,
            keep_ink=keep_ink,
            overwrite=overwrite,
        )


def info(path: PathLike) -> dict[str, Any]:
    """Describe a model file, a slide or an annotation file.

    Args:
        path: The file.

    Returns:
        A model's method and classes, a slide's size and scale, or an annotation file's classes
        and areas, as JSON values.

    Raises:
        TissuefitError: If the file is missing, damaged, or none of those.

    Example:
        >>> tissuefit.info("slides/case1.tif")["mpp"]
        0.5
    """
    file = existing_path(path)
    if annotation_files.is_annotation_file(file):
        return annotation_files.describe(annotation_files.read_annotations(file))
    if model_io.is_model_file(file):
        return load(path).info()
    with open_slide(path) as slide:
        return slide.describe()


def reproduce(
    paper: str,
    tables: str | Sequence[str] = (),
    *,
    data: PathLike,
    encoders: Iterable[str] | Mapping[str, PathLike] | None = None,
    epochs: int | None = None,
    folds: int | None = None,
    balance: bool = True,
    source: PathLike | None = None,
    target: PathLike | None = None,
    slide: PathLike | None = None,
    mpp: float | None = None,
    device: str = "auto",
) -> Reproduction:
    """Run a paper's experiments, and set our figures beside the published ones.

    Args:
        paper: ``"pdbl"`` or ``"breakhis"``.
        tables: The tables to run, such as ``"III"``. The default is all of them.
        data: A data set's folder, or a folder of such folders.
        encoders: Run only these of the paper's networks. A dict gives other weights for them.
        epochs: The experiments that train a network run only with this. The PDBL paper's is 50.
        folds: Run only this many of each experiment's folds or draws.
        balance: Whether BreakHis's training images are undersampled, as in its main tables.
        source: Labelled data for Tables VI and VII and the figure, in place of Kather's.
        target: The second lab's labelled data, for Table VI.
        slide: The slide for the figure.
        mpp: The microns per pixel of ``source`` and ``target``.
        device: ``"auto"``, ``"cpu"``, ``"cuda"`` or ``"mps"``.

    Returns:
        Each published figure, with ours or the reason that it could not be run.

    Raises:
        TissuefitError: If the paper, a table or an encoder is unknown, or a path is missing.

    Example:
        >>> tissuefit.reproduce("pdbl", "III", data=".").results[0]["status"]
        'not run: ... is not in the data folder'
    """
    from tissuefit.papers import reproduction
    from tissuefit.papers.study import Study

    check_device(device)
    check_mpp(mpp)
    for name, count in {"epochs": epochs, "folds": folds}.items():
        if count is not None and count < 1:
            raise TissuefitError(f"{argument(name, count)}: give a number from 1.")
    cells = reproduction.cells_of(paper.lower(), as_list(tables))
    if not isinstance(encoders, Mapping):
        encoders = {name: name for name in as_list(encoders or ())}
    study = Study(
        data=existing_path(data),
        encoders={name: str(weights) for name, weights in encoders.items()} or None,
        epochs=epochs,
        folds=folds,
        balance=balance,
        source=None if source is None else existing_path(source),
        target=None if target is None else existing_path(target),
        slide=None if slide is None else existing_path(slide),
        mpp=mpp,
        device=device,
    )
    return reproduction.reproduce(paper.lower(), cells, study)


def download(name: str, folder: PathLike) -> list[Path]:
    """Fetch a public data set from its publisher, unless it is already there.

    Args:
        name: ``"kather2016"``, ``"kather2019"``, ``"kather2019-val"`` or ``"breakhis"``.
        folder: Where to unpack it.

    Returns:
        The data set's folders.

    Raises:
        TissuefitError: If the download fails or is damaged. Calling again resumes it.

    Example:
        >>> tissuefit.download("kather2016", "data")[0].name
        'Kather_texture_2016_image_tiles_5000'
    """
    from tissuefit.data import downloading

    return downloading.download(name, Path(folder))

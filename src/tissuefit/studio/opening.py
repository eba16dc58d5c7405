"""Checking what the studio was given, and opening its labels."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from threadpoolctl import threadpool_limits

from tissuefit.cohort.batch import check_slides, report_unreadable
from tissuefit.common.arguments import argument
from tissuefit.common.errors import TissuefitError
from tissuefit.common.locks import lock_folder
from tissuefit.common.types import PathLike
from tissuefit.data.example import Scan
from tissuefit.data.labelled import SLIDE_MPP, SLIDE_PATCH_SIDE, PatchGeometry
from tissuefit.data.patches import check_patch_side
from tissuefit.data.slide_list import ListedSlide, SlideListSource, list_slides
from tissuefit.data.sources import annotations_near
from tissuefit.features.methods import extractor_for
from tissuefit.heads.linear import LinearHead
from tissuefit.mapping.mapper import open_view
from tissuefit.model.classifier import Classifier
from tissuefit.model.colour_policy import ColourPolicy
from tissuefit.runtime.devices import check_device
from tissuefit.slides.ink import INK_COLOURS
from tissuefit.slides.readers import open_slide
from tissuefit.slides.scale import StatedScale, check_mpp
from tissuefit.studio.drawings import Drawings
from tissuefit.studio.label_folder import LabelFolder, SlideRecord
from tissuefit.studio.live_model import LiveModel
from tissuefit.studio.slide_state import SlideState
from tissuefit.studio.workspace import Workspace


@dataclass(frozen=True)
class StudioConfig:
    """The studio's options. ``tissuefit.run_studio`` describes each."""

    base_model: Classifier | None = None
    method: str = "auto"
    encoder: PathLike | None = None
    levels: Sequence[int] | None = None
    patch_size: int | None = None
    target_mpp: float | None = None
    scale: StatedScale = field(default_factory=StatedScale)
    keep_ink: bool = False
    device: str = "auto"

    def __post_init__(self) -> None:
        check_device(self.device)
        check_patch_side(self.patch_size)
        check_mpp(self.target_mpp, "target_mpp")
        if not (base_model := self.base_model):
            return
        if self.method != "auto" or any(
            (self.encoder, self.levels, self.patch_size, self.target_mpp)
        ):
            raise TissuefitError(
                f"{argument('model')} fixes the features. Leave out {argument('fast', True)}, "
                f"{argument('encoder')}, {argument('levels')}, {argument('patch_size')} and "
                f"{argument('target_mpp')}."
            )
        if not isinstance(base_model.head, LinearHead) or base_model.extractor.is_flat:
            raise TissuefitError(
                f"{argument('model')}: {base_model.method} with {base_model.classifier_spec} "
                "cannot be corrected here. Give a model with pooled features and a linear "
                "classifier, or start without one."
            )

    def geometry(self, slides: Sequence[ListedSlide]) -> PatchGeometry:
        """The patch size and scale. If no slide has a scale, the slides are not rescaled."""
        if self.base_model:
            return self.base_model.geometry
        has_scale = self.scale.mpp or any(_has_scale(slide.path) for slide in slides)
        side = int(self.patch_size or SLIDE_PATCH_SIDE)
        return PatchGeometry((side, side), self.target_mpp or (SLIDE_MPP if has_scale else None))

    def live_model(self, drawings: Drawings, geometry: PatchGeometry) -> LiveModel:
        base_model, size = self.base_model, geometry.patch_size
        colours = base_model.colours if base_model else ColourPolicy()
        if self.keep_ink:
            colours = ColourPolicy(stain=colours.stain, not_ink=INK_COLOURS)
        if base_model:
            base_model.runner()
            return LiveModel(drawings, base_model.extractor, colours, base_model)
        extractor = extractor_for(
            size, self.method, self.encoder, self.levels, None, True, self.device
        )
        return LiveModel(drawings, extractor, colours, None)


@contextmanager
def open_workspace(
    sources: Sequence[SlideListSource], folder: Path, settings: StudioConfig
) -> Iterator[Workspace]:
    listed = list_slides(sources)
    geometry = settings.geometry(listed)
    checked = check_slides(listed, lambda path: open_view(path, geometry, settings.scale))
    report_unreadable(checked)
    slides = {c.slide: c.fingerprint for c in checked if c.fingerprint}
    # The studio's matrices are small, and idle BLAS threads would spin on the cores that it needs.
    with lock_folder(folder, wait=False), threadpool_limits(1, "blas"):
        labels = LabelFolder(folder)
        entries = {
            s.path: SlideRecord(os.path.abspath(s.path), f, s.patient) for s, f in slides.items()
        }
        names, near = labels.enter(entries), annotations_near(list(entries), sources)
        drawings = Drawings(labels, settings.base_model)
        for slide, fingerprint in slides.items():
            with open_view(slide.path, geometry, settings.scale) as view:
                name = names[slide.path]
                scan = Scan(slide.path, view.mpp, geometry.mpp, fingerprint)
                slide_state = SlideState(
                    name, scan, view.slide.size, labels.patient_of(name) or name
                )
            files = slide.annotations or near.get(slide.path, [])
            drawings.load(slide_state, [file for file in files if not labels.owns(file)])
        workspace = Workspace(
            drawings, labels.path, settings.method, lambda: settings.live_model(drawings, geometry)
        )
        try:
            yield workspace
        finally:
            workspace.close()


def _has_scale(path: Path) -> bool:
    with suppress(TissuefitError), open_slide(path) as slide:
        return slide.mpp is not None
    return False

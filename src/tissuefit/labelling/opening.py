"""Checking what the studio was given, and opening its labels."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from threadpoolctl import threadpool_limits

from tissuefit.common.claims import claimed
from tissuefit.common.errors import TissuefitError
from tissuefit.common.types import PathLike
from tissuefit.data.example import Scan
from tissuefit.data.labelled import SLIDE_MPP, SLIDE_PATCH_SIDE, Geometry
from tissuefit.data.patches import check_patch_side
from tissuefit.data.slide_list import Listed, list_slides
from tissuefit.data.sources import annotations_near
from tissuefit.features.methods import extractor_for
from tissuefit.heads.linear import LinearHead
from tissuefit.labelling.drawings import Drawings
from tissuefit.labelling.label_folder import Entry, LabelFolder
from tissuefit.labelling.learner import Learner
from tissuefit.labelling.sheet import Sheet
from tissuefit.labelling.workspace import Workspace
from tissuefit.mapping.batch import check_slides, report_faults
from tissuefit.mapping.mapper import open_view
from tissuefit.model.classifier import Classifier
from tissuefit.model.colours import ColourPolicy
from tissuefit.runtime.devices import check_device
from tissuefit.slides.ink import INK_COLOURS
from tissuefit.slides.readers import open_slide
from tissuefit.slides.scale import StatedScale, check_stated


@dataclass(frozen=True)
class Settings:
    """The arguments are those of ``tissuefit.run_studio``."""

    first: Classifier | None = None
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
        check_stated(self.target_mpp, "--target-mpp")
        if not (first := self.first):
            return
        if self.method != "auto" or any(
            (self.encoder, self.levels, self.patch_size, self.target_mpp)
        ):
            raise TissuefitError(
                "--model fixes the features. Leave out --fast, --encoder, --levels, --patch-size "
                "and --target-mpp."
            )
        if not isinstance(first.head, LinearHead) or first.extractor.is_flat:
            raise TissuefitError(
                f"--model: {first.method} with {first.choice} cannot be corrected here. Give a "
                "model with pooled features and a linear classifier, or start without one."
            )

    def geometry(self, slides: Sequence[Listed]) -> Geometry:
        """Slides of which none has a scale are taken pixel for pixel."""
        if self.first:
            return self.first.geometry
        has_scale = self.scale.mpp or any(_has_scale(slide.path) for slide in slides)
        side = int(self.patch_size or SLIDE_PATCH_SIDE)
        return Geometry((side, side), self.target_mpp or (SLIDE_MPP if has_scale else None))

    def learner(self, drawings: Drawings, geometry: Geometry) -> Learner:
        first, size = self.first, geometry.patch_size
        colours = first.colours if first else ColourPolicy()
        if self.keep_ink:
            colours = ColourPolicy(stain=colours.stain, not_ink=INK_COLOURS)
        if first:
            first.runner()
            return Learner(drawings, first.extractor, colours, first)
        made = extractor_for(size, self.method, self.encoder, self.levels, None, True, self.device)
        return Learner(drawings, made, colours, None)


@contextmanager
def open_workspace(
    sources: Sequence[PathLike], folder: Path, settings: Settings
) -> Iterator[Workspace]:
    listed = list_slides(sources)
    geometry = settings.geometry(listed)
    checked = check_slides(listed, lambda path: open_view(path, geometry, settings.scale))
    report_faults(checked)
    slides = {c.slide: c.fingerprint for c in checked if c.fingerprint}
    # The studio's matrices are small, and idle BLAS threads would spin on the cores that it needs.
    with claimed(folder, wait=False), threadpool_limits(1, "blas"):
        labels = LabelFolder(folder)
        entries = {s.path: Entry(os.path.abspath(s.path), f, s.patient) for s, f in slides.items()}
        names, near = labels.enter(entries), annotations_near(list(entries), sources)
        drawings = Drawings(labels, settings.first)
        for slide, fingerprint in slides.items():
            with open_view(slide.path, geometry, settings.scale) as view:
                name = names[slide.path]
                scan = Scan(slide.path, view.mpp, geometry.mpp, fingerprint)
                sheet = Sheet(name, scan, view.slide.size, labels.patient_of(name) or name)
            files = slide.annotations or near.get(slide.path, [])
            drawings.load(sheet, [file for file in files if not labels.owns(file)])
        workspace = Workspace(
            drawings, labels.path, settings.method, lambda: settings.learner(drawings, geometry)
        )
        try:
            yield workspace
        finally:
            workspace.close()


def _has_scale(path: Path) -> bool:
    with suppress(TissuefitError), open_slide(path) as slide:
        return slide.mpp is not None
    return False

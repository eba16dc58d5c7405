"""The studio's options, and how they combine with those that a label folder remembers."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from tissuefit.api import load
from tissuefit.common.arguments import argument
from tissuefit.common.errors import TissuefitError
from tissuefit.common.types import PathLike
from tissuefit.data.labelled import SLIDE_MPP, SLIDE_PATCH_SIDE, PatchGeometry
from tissuefit.data.patches import check_patch_side
from tissuefit.heads.linear import LinearHead
from tissuefit.model.classifier import Classifier
from tissuefit.model.colour_policy import ColourPolicy
from tissuefit.model.config import FitConfig
from tissuefit.runtime.devices import check_device
from tissuefit.slides.ink import INK_COLOURS
from tissuefit.slides.readers import open_slide
from tissuefit.slides.scale import StatedScale, check_mpp
from tissuefit.studio.labels.label_folder import LabelFolder, RememberedSettings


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
        if self.chooses_features:
            raise TissuefitError(
                f"{argument('model')} fixes the features. Leave out {argument('fast', True)}, "
                f"{argument('encoder')}, {argument('levels')}, {argument('patch_size')} and "
                f"{argument('target_mpp')}."
            )
        if not can_be_corrected(base_model):
            raise TissuefitError(
                f"{argument('model')}: {base_model.method} with {base_model.classifier_spec} "
                "cannot be corrected here. Give a model with pooled features and a linear "
                "classifier, or start without one."
            )

    @property
    def chooses_features(self) -> bool:
        return self.method != "auto" or any(
            (self.encoder, self.levels, self.patch_size, self.target_mpp)
        )

    @property
    def colours(self) -> ColourPolicy:
        colours = self.base_model.colours if self.base_model else ColourPolicy()
        return ColourPolicy(stain=colours.stain, not_ink=INK_COLOURS) if self.keep_ink else colours

    @property
    def fit_config(self) -> FitConfig:
        """The options with which ``fit`` or ``update`` would learn the same labels."""
        if model := self.base_model:
            method = model.method if model.dense else "auto"
            return FitConfig(method, augment=model.augmented, device=self.device)
        return FitConfig(self.method, self.encoder, self.levels, device=self.device)

    def geometry(self, slides: Sequence[Path]) -> PatchGeometry:
        """The patch size and scale. If no slide has a scale, the slides are not rescaled."""
        if self.base_model:
            return self.base_model.geometry
        has_scale = self.scale.mpp or any(map(_has_scale, slides))
        side = int(self.patch_size or SLIDE_PATCH_SIDE)
        return PatchGeometry((side, side), self.target_mpp or (SLIDE_MPP if has_scale else None))

    def with_remembered(self, folder: LabelFolder) -> StudioConfig:
        """Fill in what was not stated from the folder's last start.

        The starting model and the choice of features go together: stating either replaces both.
        """
        last = folder.settings
        scale = self.scale if self.scale.mpp else last.scale
        config = replace(self, scale=scale, keep_ink=self.keep_ink or last.keep_ink)
        if self.base_model or self.chooses_features:
            return config
        if last.starting_model:
            if not (file := folder.path / last.starting_model).exists():
                raise TissuefitError(
                    f"{file}: is missing, and these labels correct that model. Put it back, or "
                    f"give it with {argument('model')}."
                )
            return replace(config, base_model=load(file, device=self.device)._classifier)
        return replace(
            config,
            method=last.method,
            encoder=last.encoder,
            levels=last.levels,
            patch_size=last.patch_size,
            target_mpp=last.target_mpp,
        )

    def describe(self) -> str:
        """The starting model and the options that are not the defaults, as a user gives them."""
        options = {
            "fast": self.method == "fast",
            "encoder": self.encoder and str(self.encoder),
            "levels": self.levels and ",".join(map(str, self.levels)),
            "patch_size": self.patch_size,
            "target_mpp": self.target_mpp,
            "mpp": self.scale.mpp,
            "force_mpp": self.scale.force,
            "keep_ink": self.keep_ink,
        }
        parts = [f"Correcting the model {self.base_model.id}"] if self.base_model else []
        return ", ".join(parts + [argument(*option) for option in options.items() if option[1]])

    def to_remember(self) -> RememberedSettings:
        encoder = None if self.encoder is None else str(self.encoder)
        return RememberedSettings(
            method=self.method,
            encoder=os.path.abspath(encoder) if encoder and os.path.exists(encoder) else encoder,
            levels=None if self.levels is None else [int(level) for level in self.levels],
            patch_size=self.patch_size and int(self.patch_size),
            target_mpp=self.target_mpp and float(self.target_mpp),
            scale=replace(self.scale, mpp=self.scale.mpp and float(self.scale.mpp)),
            keep_ink=bool(self.keep_ink),
        )


def can_be_corrected(model: Classifier) -> bool:
    return isinstance(model.head, LinearHead) and not model.extractor.is_flat


def _has_scale(path: Path) -> bool:
    with suppress(TissuefitError), open_slide(path) as slide:
        return slide.mpp is not None
    return False

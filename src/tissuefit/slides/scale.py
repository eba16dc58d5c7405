"""Scale, in microns per pixel (mpp). It is stated or read from the file, and never guessed."""

import math
from dataclasses import dataclass
from numbers import Real

from tissuefit.common.arguments import argument
from tissuefit.common.errors import TissuefitError

#: From a 250x objective to a slide's smallest overview. 300 dpi is 85 mpp, and 72 dpi is 353.
PLAUSIBLE_MPP = (0.02, 40.0)
MAX_UPSAMPLING = 4
#: Scales within this relative difference count as equal, as resampling would only blur the image.
SAME_SCALE = 0.02
#: A stated scale this close to the file's is taken as a rounded form of it.
AGREEMENT = 0.1

Mpp = tuple[float, float]


def is_plausible(mpp: float) -> bool:
    return PLAUSIBLE_MPP[0] <= mpp <= PLAUSIBLE_MPP[1]


def check_mpp(mpp: float | None, name: str = "mpp") -> None:
    """Refuse a stated scale that no microscope has. ``name`` is the argument that gave it."""
    if mpp is not None and not (isinstance(mpp, Real) and is_plausible(mpp)):
        raise TissuefitError(
            f"{argument(name, mpp)} is not a microscope's scale. Give microns per pixel, from "
            f"{PLAUSIBLE_MPP[0]:g} to {PLAUSIBLE_MPP[1]:g}: 20x is about 0.5 and 40x about 0.25."
        )


@dataclass(frozen=True)
class StatedScale:
    """What the user says of the input's scale, and whether it overrides what files record."""

    mpp: float | None = None
    force: bool = False

    def __post_init__(self) -> None:
        check_mpp(self.mpp)
        if self.force and self.mpp is None:
            raise TissuefitError(
                f"{argument('force_mpp', True)} needs a scale to force. Pass {argument('mpp')} "
                "with it."
            )

    def of(self, name: object, recorded: Mpp | None) -> Mpp | None:
        """The scale to use for a slide, given the one that its file records."""
        if self.mpp is None:
            return recorded
        if recorded is None or self.force:
            return float(self.mpp), float(self.mpp)
        if not all(math.isclose(axis, self.mpp, rel_tol=AGREEMENT) for axis in recorded):
            raise TissuefitError(
                f"{name}: records {recorded[0]:.4g} microns per pixel, but {argument('mpp')} says "
                f"{self.mpp:g}. Leave out {argument('mpp')}, or add {argument('force_mpp', True)} "
                "if the file is wrong."
            )
        return recorded


def downsample_for(name: object, source_mpp: float | None, model_mpp: float | None) -> float:
    """How many of the source's pixels span one of the model's."""
    if source_mpp is None and model_mpp is None:
        return 1.0
    if source_mpp is None:
        raise TissuefitError(
            f"{name}: has no usable scale, and the model works at {model_mpp:g} microns per "
            f"pixel. Pass the slide's scale with {argument('mpp')}."
        )
    if model_mpp is None:
        raise TissuefitError(
            f"{name}: is at {source_mpp:.4g} microns per pixel, but the model has no scale. "
            f"Fit the model again with {argument('mpp')}, the scale of its training patches."
        )
    if source_mpp > model_mpp * MAX_UPSAMPLING:
        raise TissuefitError(
            f"{name}: at {source_mpp:.4g} microns per pixel, it is over {MAX_UPSAMPLING} times "
            f"coarser than the model's {model_mpp:g}. Use a scan at a higher magnification."
        )
    downsample = model_mpp / source_mpp
    return 1.0 if math.isclose(downsample, 1, rel_tol=SAME_SCALE) else downsample

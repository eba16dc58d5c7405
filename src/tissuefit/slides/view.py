"""A slide as a model sees it: resampled to the model's scale."""

import copy
import math
from itertools import product

import numpy as np

from tissuefit.common.arguments import argument
from tissuefit.common.errors import TissuefitError
from tissuefit.common.progress import progress
from tissuefit.common.threads import prefetch
from tissuefit.common.types import Pixels, Size
from tissuefit.slides.pixels import GLASS_GREY, mirror_to, pad_to
from tissuefit.slides.scale import Mpp, downsample_for
from tissuefit.slides.slide import Box, Slide
from tissuefit.slides.stain import Recolour

_OVERVIEW_BLOCK = 2048


def check_fills_patch(name: object, size: Size, patch_size: Size) -> None:
    """Refuse an image so small that a patch of it would be nearly all reflection."""
    if 4 * size[0] < patch_size[0] or 4 * size[1] < patch_size[1]:
        raise TissuefitError(
            f"{name}: is {size[0]} x {size[1]} pixels at the model's scale, too small for its "
            f"patches of {patch_size[0]} x {patch_size[1]}. Check {argument('mpp')}, or use a "
            "larger image."
        )


class View:
    """Reads a slide in the model's pixels, which start at the slide's top left corner.

    Attributes:
        mpp: The slide's scale, or None if the model has none either.
        size: The slide's width and height in the model's pixels.
        recolour: Normalises the stain of all that is read, once it is set.
        reduced: Whether JPEG tiles may be decoded at a reduced size. Patches never are, because a
            model recognises the patches that it has learnt by their exact pixels.
    """

    recolour: Recolour | None = None
    reduced = False

    def __init__(self, slide: Slide, mpp: Mpp | None, model_mpp: float | None) -> None:
        self.slide = slide
        self.mpp = mpp
        self.model_mpp = model_mpp
        name = f"{slide.source} ({slide.scale_note})" if slide.scale_note else slide.source
        step_x, step_y = (downsample_for(name, axis, model_mpp) for axis in mpp or (None, None))
        self.size = round(slide.size[0] / step_x), round(slide.size[1] / step_y)

    @property
    def pixel_size(self) -> tuple[float, float]:
        """The width and height of one of the model's pixels, in the slide's."""
        return self.slide.size[0] / self.size[0], self.slide.size[1] / self.size[1]

    def resized(self, size: Size) -> View:
        """A view of the same slide, resampled so that the whole slide has this size."""
        other = copy.copy(self)
        other.size, other.reduced = size, True
        other.model_mpp = self.model_mpp and self.model_mpp * self.size[0] / size[0]
        return other

    def is_damaged(self, left: int, top: int, size: Size) -> bool:
        """Whether reading this box met a tile that cannot be decoded."""
        x, y = self.pixel_size
        return any(
            x0 < (left + size[0]) * x
            and x1 > left * x
            and y0 < (top + size[1]) * y
            and y1 > top * y
            for x0, y0, x1, y1 in self.slide.damaged.copy()
        )

    def read(self, left: int, top: int, size: Size) -> Pixels:
        """RGB pixels. Past the right and bottom edges, the slide continues as its reflection."""
        right, bottom = min(left + size[0], self.size[0]), min(top + size[1], self.size[1])
        # Start early enough to hold all that is to be reflected.
        x, y = (
            max(min(left, 2 * right - left - size[0]), 0),
            max(min(top, 2 * bottom - top - size[1]), 0),
        )
        on_slide = _box_on_slide((0, 0, *self.slide.size), self.size, (x, y, right, bottom))
        pixels = self.slide.read(on_slide, (right - x, bottom - y), reduced=self.reduced)
        if self.recolour:
            pixels = self.recolour(pixels)
        return mirror_to(pixels, (left - x + size[0], top - y + size[1]))[top - y :, left - x :]

    def read_on_glass(self, left: int, top: int, size: Size) -> Pixels:
        """RGB pixels. Past the right and bottom edges there is blank glass."""
        width, height = min(size[0], self.size[0] - left), min(size[1], self.size[1] - top)
        return pad_to(self.read(left, top, (width, height)), size, GLASS_GREY)


def overview(slide: Slide, size: Size, box: Box | None = None) -> Pixels:
    """The slide, or a box of it, at this size.

    It is read in blocks, so that even a slide without a pyramid fits in memory.
    """
    box = box or (0, 0, *slide.size)
    # A block is at most _OVERVIEW_BLOCK pixels a side in the level that it is read from.
    shrink = (box[2] - box[0]) / size[0]
    level_downsample = max(
        downsample for downsample in slide.downsamples if downsample <= max(shrink, 1)
    )
    side = math.ceil(_OVERVIEW_BLOCK * min(level_downsample / shrink, 1))
    corners = list(product(range(0, size[1], side), range(0, size[0], side)))
    picture = np.empty((size[1], size[0], 3), np.uint8)

    def fill(corner: tuple[int, int]) -> None:
        top, left = corner
        right, bottom = min(left + side, size[0]), min(top + side, size[1])
        on_slide = _box_on_slide(box, size, (left, top, right, bottom))
        picture[top:bottom, left:right] = slide.read(
            on_slide, (right - left, bottom - top), reduced=True
        )

    with progress("Finding tissue", len(corners)) as advance:
        for _ in prefetch(fill, corners):
            advance(1)
    return picture


def _box_on_slide(box: Box, whole: Size, part: Box) -> Box:
    """Where a part of a picture lies on the slide. The picture is ``box``, resized to ``whole``."""
    x, y = (box[2] - box[0]) / whole[0], (box[3] - box[1]) / whole[1]
    left, top, right, bottom = part
    return box[0] + left * x, box[1] + top * y, box[0] + right * x, box[1] + bottom * y

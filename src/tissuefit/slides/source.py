"""Where a slide's pixels come from: a file, or an image that is already in memory."""

import hashlib
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import openslide
from PIL import Image

from tissuefit.common.errors import TissuefitError
from tissuefit.common.types import PathLike, Pixels, Size
from tissuefit.slides.pixels import to_rgb

#: An RGB image in memory: a uint8 array of shape (height, width, 3), or a Pillow image.
type ImageLike = Pixels | Image.Image
#: A slide as a user may give it.
type SlideLike = PathLike | ImageLike | openslide.AbstractSlide


@dataclass(frozen=True, eq=False, repr=False)
class InMemoryImage:
    """RGB pixels, with a name that stands for a file's name in messages and results."""

    pixels: Pixels
    name: str

    @classmethod
    def of(cls, image: object, name: str) -> InMemoryImage:
        """Check and wrap an array or a Pillow image. An RGB array is not copied."""
        if isinstance(image, Image.Image):
            return cls(to_rgb(image), name)
        array = np.asarray(image)
        if array.dtype != np.uint8 or array.ndim != 3 or array.shape[2] not in {3, 4}:
            raise TissuefitError(
                f"{name}: expected an image as uint8 of shape (height, width, 3), but got "
                f"{array.dtype} of shape {array.shape}. Give RGB values from 0 to 255."
            )
        if not array.size:
            raise TissuefitError(f"{name}: has no pixels. Give an image that is not empty.")
        return cls(array if array.shape[2] == 3 else to_rgb(Image.fromarray(array)), name)

    @property
    def size(self) -> Size:
        return self.pixels.shape[1], self.pixels.shape[0]

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the pixels."""
        digest = hashlib.sha256(repr(self.size).encode())
        digest.update(np.ascontiguousarray(self.pixels).data)
        return digest.hexdigest()[:16]

    def __repr__(self) -> str:
        return self.name


type SlideSource = Path | InMemoryImage


def as_slide_source(slide: SlideLike, name: str = "image") -> SlideSource:
    """A user's slide in the form that ``open_slide`` takes.

    An OpenSlide object is replaced by its file, so that both give the same result. The user's own
    handle is never read or closed.
    """
    if isinstance(slide, str | os.PathLike):
        return Path(slide)
    if isinstance(slide, openslide.OpenSlide):
        return Path(os.fsdecode(slide._filename))
    if isinstance(slide, openslide.AbstractSlide):
        return InMemoryImage.of(slide.read_region((0, 0), 0, slide.dimensions), name)
    return InMemoryImage.of(slide, name)

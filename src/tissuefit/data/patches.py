"""From an image of any size, or a box on a slide, to the patches that a model sees of it."""

import hashlib
import math
import os
import statistics
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from itertools import groupby
from numbers import Integral
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from tissuefit.common.errors import TissuefitError
from tissuefit.common.inputs import gather
from tissuefit.common.progress import progress
from tissuefit.common.threads import prefetch
from tissuefit.common.types import PathLike, Pixels, Size
from tissuefit.data.augmenting import varied
from tissuefit.data.example import Scan, SlidePatch, Source, name_of
from tissuefit.slides.pixels import IMAGE_SUFFIXES, mirror_to, open_image, resample, to_rgb
from tissuefit.slides.readers import open_slide
from tissuefit.slides.scale import AGREEMENT
from tissuefit.slides.stain import Recolour
from tissuefit.slides.view import View, check_fills_patch

MIN_SIDE, MAX_PATCH_SIDE, MAX_IMAGE_SIDE = 16, 4096, 8192
_SCALES_CHECKED = 20

type Images = PathLike | Pixels | Image.Image | Iterable[PathLike | Pixels | Image.Image]


class Item(NamedTuple):
    """An image, and how it is to be read."""

    source: Source
    #: How many of a loose image's pixels span one of the model's, or None if that is not known.
    step: float | None = None
    recolour: Recolour | None = None
    #: Which augmentation to apply. 0 is none.
    variant: int = 0


class Cut(NamedTuple):
    """An image's patches, its size as stored, and a hash of its pixels unless they are damaged."""

    patches: list[Pixels]
    size: Size
    digest: bytes | None


def list_images(images: Images) -> list[Source]:
    """One entry for each image, with folders searched."""
    single = isinstance(images, np.ndarray) and images.ndim < 4
    items = [images] if single or isinstance(images, str | os.PathLike | Image.Image) else images
    sources: list[Source] = []
    for item in items:
        if isinstance(item, str | os.PathLike):
            sources += gather([item], IMAGE_SUFFIXES, "images")
        else:
            sources.append(item)  # type: ignore[arg-type]
    if not sources:
        raise TissuefitError("No images were given. Pass files, folders or RGB arrays.")
    return sources


def check_patch_side(side: int | None) -> None:
    if side is not None and not (isinstance(side, Integral) and MIN_SIDE <= side <= MAX_PATCH_SIDE):
        raise TissuefitError(
            f"--patch-size {side}: give a whole number from {MIN_SIDE} to {MAX_PATCH_SIDE}."
        )


def check_recorded_scale(sources: Sequence[Source], model_mpp: float | None) -> None:
    """Refuse TIFF patches that record another scale than the model's. A spread of them is read."""
    tiffs = [s for s in sources if isinstance(s, Path) and s.suffix.lower() in {".tif", ".tiff"}]
    for file in tiffs[:: len(tiffs) // _SCALES_CHECKED + 1]:
        recorded = None
        with suppress(TissuefitError), open_slide(file) as image:
            recorded = image.mpp
        if recorded and model_mpp and not math.isclose(recorded[0], model_mpp, rel_tol=AGREEMENT):
            raise TissuefitError(
                f"{file}: records {recorded[0]:.4g} microns per pixel, and the model works at "
                f"{model_mpp:g}. Pass the images' true scale with --mpp."
            )


def typical_size(sources: Sequence[Source], step: float = 1) -> Size:
    """The median width and height at the model's scale, read from the files' headers."""
    sizes = []
    with progress("Checking images", len(sources)) as advance:
        for source in sources:
            if isinstance(source, Path):
                with open_image(source) as image:
                    sizes.append(image.size)
            else:
                sizes.append(_as_image(source).size)
            advance(1)
    width, height = (round(statistics.median_low(side) / step) for side in zip(*sizes, strict=True))
    if min(width, height) < MIN_SIDE or max(width, height) > MAX_PATCH_SIDE:
        raise TissuefitError(
            f"{name_of(sources[0])}: this and the other images are typically {width} x {height} "
            f"pixels. Cut patches of {MIN_SIDE} to {MAX_PATCH_SIDE} pixels a side."
        )
    return width, height


@contextmanager
def open_scan(scan: Scan) -> Iterator[View]:
    with open_slide(scan.path) as slide:
        yield View(slide, scan.mpp, scan.model_mpp)


def cuts(items: Iterable[Item], patch_size: Size) -> Generator[Cut]:
    """Each item's patches, decoded ahead by threads. A slide is opened once for a run of items."""
    for scan, run in groupby(items, lambda item: getattr(item.source, "scan", None)):
        with open_scan(scan) if scan else nullcontext() as view:
            yield from prefetch(partial(_cut, view=view, patch_size=patch_size), run)


def _cut(item: Item, view: View | None, patch_size: Size) -> Cut:
    """Bring an image to the model's scale, and cover it with patches.

    An image is never stretched to fit, which would change its scale. A smaller one is extended
    with its reflection, and a larger one is covered by as many patches as fit best. A box on a
    slide gives the patch around it.
    """
    source, step = item.source, item.step or 1
    if view and isinstance(source, SlidePatch):
        corner = source.corner_of_patch(patch_size, view.size)
        pixels = view.read_on_glass(*corner, patch_size)
        size, digest = patch_size, None if view.is_damaged(*corner, patch_size) else _digest(pixels)
    else:
        pixels = decode(source, step)
        size, digest = (pixels.shape[1], pixels.shape[0]), _digest(pixels)
        scaled = round(size[0] / step), round(size[1] / step)
        check_fills_patch(name_of(source), scaled, patch_size)
        pixels = resample(pixels, scaled)
    pixels = mirror_to(item.recolour(pixels) if item.recolour else pixels, patch_size)
    width, height = patch_size
    patches = [
        varied(pixels[top : top + height, left : left + width], item.variant)
        for top in _starts(pixels.shape[0], height)
        for left in _starts(pixels.shape[1], width)
    ]
    return Cut(patches, size, digest)


def decode(source: Source, step: float) -> Pixels:
    """A loose image as it is stored. ``step`` of its pixels span one of the model's."""
    if not isinstance(source, Path):
        return to_rgb(_as_image(source))
    with open_image(source) as image:
        _check_size(str(source), image.size, step)
        return to_rgb(image)


def _digest(pixels: Pixels) -> bytes:
    return hashlib.sha256(pixels.tobytes()).digest()


def _starts(length: int, side: int) -> list[int]:
    count = round(length / side)
    if count == 1:
        return [(length - side) // 2]
    return [index * (length - side) // (count - 1) for index in range(count)]


def _check_size(name: str, size: Size, step: float) -> None:
    if max(size) / min(step, 1) > MAX_IMAGE_SIDE:
        raise TissuefitError(
            f"{name}: at {size[0]} x {size[1]} pixels it is too large for one label (the limit is "
            f"{MAX_IMAGE_SIDE} a side at the model's scale). Use map for it."
        )


def _as_image(source: Source) -> Image.Image:
    if isinstance(source, Image.Image):
        return source
    array = np.asarray(source)
    if array.dtype != np.uint8 or array.ndim != 3 or array.shape[2] not in {3, 4}:
        raise TissuefitError(
            f"Expected an image as uint8 of shape (height, width, 3), but got {array.dtype} of "
            f"shape {array.shape}."
        )
    return Image.fromarray(array)

"""Reading the patches that a model sees of an image of any size, or of a box on a slide."""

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
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tissuefit.common.arguments import argument
from tissuefit.common.errors import TissuefitError
from tissuefit.common.frames import is_dataframe
from tissuefit.common.inputs import as_list, find_files
from tissuefit.common.progress import progress
from tissuefit.common.threads import prefetch
from tissuefit.common.types import PathLike, Pixels, Size
from tissuefit.data.augmentation import augment_patch
from tissuefit.data.example import ImageSource, Scan, SlidePatch, name_of
from tissuefit.data.table import read_table
from tissuefit.slides.pixels import IMAGE_SUFFIXES, mirror_to, open_image, resample, to_rgb
from tissuefit.slides.readers import open_slide
from tissuefit.slides.scale import AGREEMENT
from tissuefit.slides.source import ImageLike, InMemoryImage
from tissuefit.slides.stain import Recolour
from tissuefit.slides.view import View, check_fills_patch

if TYPE_CHECKING:
    import pandas as pd

MIN_SIDE, MAX_PATCH_SIDE, MAX_IMAGE_SIDE = 16, 4096, 8192
_SCALES_CHECKED = 20

#: One image or several: files, folders, arrays, Pillow images, or a DataFrame of paths.
type Images = PathLike | ImageLike | Iterable[PathLike | ImageLike] | pd.DataFrame


class ImageRequest(NamedTuple):
    """An image, and how it is to be read."""

    source: ImageSource
    #: How many of the image's pixels span one of the model's, or None if that is not known.
    downsample: float | None = None
    recolour: Recolour | None = None
    #: An index into ``AUGMENTATIONS``. 0 leaves the image as it is.
    augmentation: int = 0


class ImagePatches(NamedTuple):
    """The patches that cover one image.

    Attributes:
        size: The image's width and height as it is stored.
        digest: A hash of its pixels, or None if some of them are damaged.
    """

    patches: list[Pixels]
    size: Size
    digest: bytes | None


def list_images(images: Images) -> list[Path | InMemoryImage]:
    """One source for each image. Folders are searched, and arrays are checked."""
    is_one_array = (
        isinstance(images, np.ndarray) and images.dtype.kind in "buif" and images.ndim < 4
    )
    sources: list[Path | InMemoryImage] = []
    for image in [images] if is_one_array else _unpacked(images):
        if isinstance(image, str | os.PathLike):
            sources += find_files([image], IMAGE_SUFFIXES, "images")
        else:
            sources.append(InMemoryImage.of(image, f"image {len(sources)}"))
    if not sources:
        raise TissuefitError("No images were given. Pass files, folders or RGB arrays.")
    return sources


def _unpacked(images: Images) -> list[Any]:
    if not is_dataframe(images):
        return as_list(images)
    table = read_table(images)
    column = table.file_column(IMAGE_SUFFIXES) or ""
    for row in table.rows:
        if not row.value(column):
            raise TissuefitError(f"{row.where}: has no path. Fill it in, or remove the row.")
    return [table.file(row.cells[column]) for row in table.rows]


def check_patch_side(side: int | None) -> None:
    if side is not None and not (isinstance(side, Integral) and MIN_SIDE <= side <= MAX_PATCH_SIDE):
        raise TissuefitError(
            f"{argument('patch_size', side)}: give a whole number from {MIN_SIDE} to "
            f"{MAX_PATCH_SIDE}."
        )


def check_recorded_scale(sources: Sequence[ImageSource], model_mpp: float | None) -> None:
    """Refuse TIFF patches whose recorded scale is not the model's. Only a sample is checked."""
    tiffs = [s for s in sources if isinstance(s, Path) and s.suffix.lower() in {".tif", ".tiff"}]
    for file in tiffs[:: len(tiffs) // _SCALES_CHECKED + 1]:
        recorded = None
        with suppress(TissuefitError), open_slide(file) as image:
            recorded = image.mpp
        if recorded and model_mpp and not math.isclose(recorded[0], model_mpp, rel_tol=AGREEMENT):
            raise TissuefitError(
                f"{file}: records {recorded[0]:.4g} microns per pixel, and the model works at "
                f"{model_mpp:g}. Pass the images' true scale with {argument('mpp')}."
            )


def typical_size(sources: Sequence[Path | InMemoryImage], downsample: float = 1) -> Size:
    """The median width and height at the model's scale, read from the files' headers."""
    sizes = []
    with progress("Checking images", len(sources)) as advance:
        for source in sources:
            if isinstance(source, Path):
                with open_image(source) as image:
                    sizes.append(image.size)
            else:
                sizes.append(source.size)
            advance(1)
    width, height = (
        round(statistics.median_low(side) / downsample) for side in zip(*sizes, strict=True)
    )
    if min(width, height) < MIN_SIDE or max(width, height) > MAX_PATCH_SIDE:
        raise TissuefitError(
            f"{name_of(sources[0])}: this and the other images are typically {width} x {height} "
            f"pixels. Cut patches of {MIN_SIDE} to {MAX_PATCH_SIDE} pixels a side."
        )
    return width, height


@contextmanager
def open_scan(scan: Scan) -> Iterator[View]:
    with open_slide(scan.source) as slide:
        yield View(slide, scan.mpp, scan.model_mpp)


def read_patches(requests: Iterable[ImageRequest], patch_size: Size) -> Generator[ImagePatches]:
    """Each image's patches, decoded ahead by threads. Consecutive boxes share one open slide."""
    for scan, run in groupby(requests, lambda request: getattr(request.source, "scan", None)):
        with open_scan(scan) if scan else nullcontext() as view:
            yield from prefetch(partial(_read_image_patches, view=view, patch_size=patch_size), run)


def _read_image_patches(request: ImageRequest, view: View | None, patch_size: Size) -> ImagePatches:
    """Bring an image to the model's scale, and cover it with patches.

    An image is never stretched to fit, which would change its scale. A smaller one is extended
    with its reflection, and a larger one is covered by as many patches as fit best. A box on a
    slide gives the patch around it.
    """
    source, downsample = request.source, request.downsample or 1
    if view and isinstance(source, SlidePatch):
        corner = source.corner_of_patch(patch_size, view.size)
        pixels = view.read_on_glass(*corner, patch_size)
        size, digest = patch_size, None if view.is_damaged(*corner, patch_size) else _digest(pixels)
    else:
        pixels = decode_image(source, downsample)
        size, digest = (pixels.shape[1], pixels.shape[0]), _digest(pixels)
        scaled = round(size[0] / downsample), round(size[1] / downsample)
        check_fills_patch(name_of(source), scaled, patch_size)
        pixels = resample(pixels, scaled)
    pixels = mirror_to(request.recolour(pixels) if request.recolour else pixels, patch_size)
    width, height = patch_size
    patches = [
        augment_patch(pixels[top : top + height, left : left + width], request.augmentation)
        for top in _patch_starts(pixels.shape[0], height)
        for left in _patch_starts(pixels.shape[1], width)
    ]
    return ImagePatches(patches, size, digest)


def decode_image(source: ImageSource, downsample: float) -> Pixels:
    """The pixels of an image that is not part of a slide, at their own scale."""
    if isinstance(source, InMemoryImage):
        return source.pixels
    assert isinstance(source, Path)
    with open_image(source) as image:
        _check_size(str(source), image.size, downsample)
        return to_rgb(image)


def _digest(pixels: Pixels) -> bytes:
    return hashlib.sha256(pixels.tobytes()).digest()


def _patch_starts(length: int, side: int) -> list[int]:
    """Where patches of this side start, when they are spread evenly along this length."""
    count = round(length / side)
    if count == 1:
        return [(length - side) // 2]
    return [index * (length - side) // (count - 1) for index in range(count)]


def _check_size(name: str, size: Size, downsample: float) -> None:
    if max(size) / min(downsample, 1) > MAX_IMAGE_SIDE:
        raise TissuefitError(
            f"{name}: at {size[0]} x {size[1]} pixels it is too large for one label (the limit is "
            f"{MAX_IMAGE_SIDE} a side, both as it is and at the model's scale). Use map for it."
        )

"""From a loose image of any size to the patches that a model sees of it."""

import hashlib
import os
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
from PIL import Image

from tissuefit.common.errors import TissuefitError
from tissuefit.common.inputs import gather
from tissuefit.common.progress import progress
from tissuefit.common.types import PathLike, Pixels, Size
from tissuefit.slides.pixels import IMAGE_SUFFIXES, mirror_to, open_image, resample, to_rgb
from tissuefit.slides.view import check_fills_patch

MAX_IMAGE_SIDE = 8192

Source: TypeAlias = Path | Pixels | Image.Image
Images: TypeAlias = PathLike | Pixels | Image.Image | Iterable[PathLike | Pixels | Image.Image]


class Cut(NamedTuple):
    """An image's patches, its size as stored, and a hash of its decoded pixels."""

    patches: list[Pixels]
    size: Size
    digest: bytes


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


def typical_size(sources: Sequence[Source]) -> Size:
    """The median width and height, read from the files' headers."""
    sizes = []
    with progress("Checking images", len(sources)) as advance:
        for source in sources:
            if isinstance(source, Path):
                with open_image(source) as image:
                    sizes.append(image.size)
            else:
                sizes.append(_as_image(source).size)
            advance(1)
    widths, heights = zip(*sizes, strict=True)
    return statistics.median_low(widths), statistics.median_low(heights)


def cut(source: Source, patch_size: Size, step: float) -> Cut:
    """Bring an image to the model's scale, and cover it with patches.

    An image is never stretched to fit, which would change its scale. A smaller one is extended
    with its reflection, and a larger one is covered by as many patches as fit best.
    """
    name = name_of(source)
    if isinstance(source, Path):
        with open_image(source) as image:
            _check_size(name, image.size, step)
            pixels = to_rgb(image)
    else:
        pixels = to_rgb(_as_image(source))
    size = pixels.shape[1], pixels.shape[0]
    digest = hashlib.sha256(pixels.tobytes()).digest()
    scaled = round(size[0] / step), round(size[1] / step)
    check_fills_patch(name, scaled, patch_size)
    pixels = mirror_to(resample(pixels, scaled), patch_size)
    width, height = patch_size
    patches = [
        pixels[top : top + height, left : left + width]
        for top in _starts(pixels.shape[0], height)
        for left in _starts(pixels.shape[1], width)
    ]
    return Cut(patches, size, digest)


def name_of(source: Source) -> str:
    return str(source) if isinstance(source, Path) else "An image in memory"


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


def _as_image(source: Pixels | Image.Image) -> Image.Image:
    if isinstance(source, Image.Image):
        return source
    array = np.asarray(source)
    if array.dtype != np.uint8 or array.ndim != 3 or array.shape[2] not in {3, 4}:
        raise TissuefitError(
            f"Expected an image as uint8 of shape (height, width, 3), but got {array.dtype} of "
            f"shape {array.shape}."
        )
    return Image.fromarray(array)

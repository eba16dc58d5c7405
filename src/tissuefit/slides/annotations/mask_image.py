"""The pixels of a label mask: grey, palette or RGB, as an ordinary image or a pyramidal TIFF."""

import math
import os
import struct
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from tissuefit.common.colours import Colour, unpack_colour
from tissuefit.common.errors import TissuefitError, explain_errors
from tissuefit.common.inputs import existing_path
from tissuefit.common.types import Ints, Size
from tissuefit.slides.pixels import MAX_DECODED_PIXELS, open_image
from tissuefit.slides.slide import MAX_SIDE

#: A larger mask is read at every second, third or later pixel.
MAX_PIXELS = 64_000_000
#: The code of a transparent pixel.
TRANSPARENT = -1
_TIFF_DAMAGE = (OSError, ValueError, LookupError, RuntimeError, TypeError, struct.error)


class MaskImage(NamedTuple):
    """A mask with one integer code for each pixel.

    Attributes:
        codes: The pixel's number, or for an RGB mask its colour as 0xRRGGBB.
        size: The width and height in the file, which can exceed those of ``codes``.
        palette: The colour (numbers, 3) of each number, if the file gives one.
    """

    codes: Ints
    size: Size
    is_rgb: bool
    palette: Ints | None

    def meaning(self, code: int) -> tuple[int | None, Colour | None]:
        """The number and the colour that a code stands for. A grey colour is a number too."""
        if code < 0:
            return None, None
        if self.is_rgb:
            red, green, blue = unpack_colour(code)
            return red if red == green == blue else None, (red, green, blue)
        if self.palette is not None and code < len(self.palette):
            red, green, blue = self.palette[code].tolist()
            return code, (red, green, blue)
        return code, (code, code, code)


def read_mask_image(path: Path) -> MaskImage:
    is_tiff = path.suffix.lower() in {".tif", ".tiff"}
    return _mask_image(path, *(_read_tiff(path) if is_tiff else _read_ordinary(path)))


def as_mask_image(mask: object, name: str) -> MaskImage:
    """A mask from a file, a Pillow image or an array. ``name`` stands for it in messages."""
    if isinstance(mask, str | os.PathLike):
        return read_mask_image(existing_path(mask))
    if isinstance(mask, Image.Image):
        return _mask_image(name, *_pixels_of(mask, name))
    array = np.asarray(mask)
    if array.ndim not in {2, 3} or array.dtype.kind not in "buif" or not array.size:
        raise TissuefitError(
            f"{name}: expected class numbers of shape (height, width), but got {array.dtype} of "
            f"shape {array.shape}."
        )
    size = array.shape[1], array.shape[0]
    step = _step_for(size)
    return _mask_image(name, np.atleast_3d(array[::step, ::step]), size, None)


def _mask_image(path: object, pixels: Any, size: Size, palette: Ints | None) -> MaskImage:
    channels = pixels.shape[2]
    is_whole = pixels.dtype.kind != "f" or np.array_equal(pixels, pixels.round())
    if channels > 4 or not is_whole or (channels > 2 and pixels.dtype != np.uint8):
        raise TissuefitError(
            f"{path}: its pixels are not class numbers or colours. Save it with one channel of "
            "whole numbers, or as 8-bit RGB."
        )
    codes = pixels[..., 0].astype(np.int32)
    if channels > 2:
        codes = codes << 16 | pixels[..., 1].astype(np.int32) << 8 | pixels[..., 2]
    if channels in {2, 4}:
        codes[pixels[..., -1] == 0] = TRANSPARENT
    return MaskImage(codes, size, channels > 2, palette)


def _read_ordinary(path: Path) -> tuple[Any, Size, Ints | None]:
    with open_image(path) as image:
        return _pixels_of(image, path)


def _pixels_of(image: Image.Image, name: object) -> tuple[Any, Size, Ints | None]:
    """The pixels (height, width, channels), the full size, and the palette if there is one."""
    if image.format == "JPEG":
        raise _lossy(name)
    palette = np.reshape(image.getpalette() or [], (-1, 3)) if image.mode == "P" else None
    step = _step_for(image.size)
    size = math.ceil(image.width / step), math.ceil(image.height / step)
    pixels = np.asarray(image.resize(size, Image.Resampling.NEAREST))
    return np.atleast_3d(pixels), image.size, palette


def _read_tiff(path: Path) -> tuple[Any, Size, Ints | None]:
    """Read one tile at a time, from the smallest level that is no coarser than needed."""
    import tifffile

    remedy = "Copy it again, or save it as PNG."
    with (
        explain_errors(f"{path}: cannot be read as a mask", remedy, *_TIFF_DAMAGE),
        tifffile.TiffFile(path) as file,
    ):
        levels = file.series[0].levels
        if len(levels[0].pages) > 1:
            raise TissuefitError(
                f"{path}: is a stack of images. Save it as one image, with a value for each class."
            )
        pages = [level.keyframe for level in levels]
        size = pages[0].imagewidth, pages[0].imagelength
        page = [p for p in pages if p.imagewidth * _step_for(size) >= size[0]][-1]
        if page.compression == tifffile.COMPRESSION.JPEG:
            raise _lossy(path)
        if max(size) > MAX_SIDE or math.prod(page.chunks[:2]) > MAX_DECODED_PIXELS:
            raise TissuefitError(f"{path}: is too large to read. Save it as a tiled TIFF.")
        step = _step_for((page.imagewidth, page.imagelength))
        rows = np.arange(step // 2, page.imagelength, step)
        columns = np.arange(step // 2, page.imagewidth, step)
        pixels = np.zeros((len(rows), len(columns), page.samplesperpixel), page.dtype)
        for tile, (plane, _, top, left, _), (_, height, width, samples) in page.segments():
            if tile is not None:
                down = slice(*np.searchsorted(rows, (top, top + height)))
                across = slice(*np.searchsorted(columns, (left, left + width)))
                chosen = tile[0][rows[down] - top][:, columns[across] - left]
                pixels[down, across, plane : plane + samples] = chosen
        return pixels, size, None if page.colormap is None else page.colormap.T >> 8


def _step_for(size: Size) -> int:
    return math.ceil(math.sqrt(math.prod(size) / MAX_PIXELS))


def _lossy(path: object) -> TissuefitError:
    return TissuefitError(
        f"{path}: is compressed as JPEG, which changes a mask's values. Export it again as PNG, or "
        "as a TIFF with lossless compression."
    )

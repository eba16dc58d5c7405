"""Decoding and resampling, the same for training patches as for slides."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
from PIL import Image
from PIL.TiffImagePlugin import BITSPERSAMPLE

from tissuefit.common.errors import TissuefitError, explain_errors
from tissuefit.common.types import Pixels, Size

IMAGE_SUFFIXES = frozenset({".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"})
#: The most that is decoded in one piece, which is Pillow's own limit.
MAX_DECODED_PIXELS = 178_956_970
#: The grey level of the blank glass that pads an image.
GLASS_GREY = 242
_FORMATS = ("BMP", "JPEG", "PNG", "TIFF", "WEBP")
#: Slide files that Pillow would open, only to show a preview or one channel.
_CONTAINERS = frozenset({".bif", ".mrxs", ".ndpi", ".qptiff", ".scn", ".svs", ".vsi"})
#: On a scale to 255. A 16-bit file whose maximum is below this really holds 8 to 14 bits, and would
#: be read as dark.
_LEAST_16_BIT_PEAK = 64


@contextmanager
def open_image(path: Path) -> Iterator[Image.Image]:
    """Open an ordinary image. Failures while it is decoded inside the block name the file."""
    if path.suffix.lower() in _CONTAINERS:
        raise TissuefitError(f"{path}: is a whole slide, and not a patch. Use map for it.")
    problem = f"{path}: cannot be read as an image"
    with (
        explain_errors(
            problem, "Give a whole PNG, JPEG or TIFF.", OSError, ValueError, SyntaxError
        ),
        explain_errors(problem, "Export it as a tiled TIFF.", Image.DecompressionBombError),
        Image.open(path, formats=_FORMATS) as image,
    ):
        yield image


def to_rgb(image: Image.Image) -> Pixels:
    """8-bit RGB from any of Pillow's integer modes. What is transparent becomes white."""
    name = getattr(image, "filename", "") or "The image"
    if getattr(image, "is_animated", False) and len(image.getbands()) == 1:
        raise TissuefitError(f"{name}: is a stack of grey images. Save it as one 8-bit RGB image.")
    is_16_bit = 16 in getattr(image, "tag_v2", {}).get(BITSPERSAMPLE, ())
    if image.mode.startswith("I;16"):
        is_16_bit, image = True, Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.mode in {"I", "F"} or (is_16_bit and np.asarray(image).max() < _LEAST_16_BIT_PEAK):
        raise TissuefitError(f"{name}: its pixel values' range is unclear. Save it as 8-bit RGB.")
    if image.mode == "RGBA" and (rgba := np.asarray(image))[..., 3].min() == 255:
        return np.asarray(cv2.cvtColor(rgba, cv2.COLOR_RGBA2RGB))
    if image.has_transparency_data:
        foreground = image if image.mode == "RGBA" else image.convert("RGBA")
        image = Image.new("RGB", foreground.size, "white")
        image.paste(foreground, mask=foreground)
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def resample(pixels: Pixels, size: Size) -> Pixels:
    """Resize without aliasing, and without the blur that averaging adds to a slight change."""
    height, width = pixels.shape[:2]
    if (width, height) == size:
        return pixels
    method = cv2.INTER_AREA if width >= 1.4 * size[0] else cv2.INTER_CUBIC
    return np.asarray(cv2.resize(pixels, size, interpolation=method))


def pad_to(pixels: Pixels, size: Size, value: int) -> Pixels:
    """Extend an image to the right and down with one value, to at least this size."""
    right, down = max(size[0] - pixels.shape[1], 0), max(size[1] - pixels.shape[0], 0)
    widths = [(0, down), (0, right), (0, 0)][: pixels.ndim]
    return np.pad(pixels, widths, constant_values=value) if right or down else pixels


def mirror_to(pixels: Pixels, size: Size) -> Pixels:
    """Extend an image to the right and down with its reflection, to at least this size."""
    right, down = max(size[0] - pixels.shape[1], 0), max(size[1] - pixels.shape[0], 0)
    return np.pad(pixels, ((0, down), (0, right), (0, 0)), "symmetric") if right or down else pixels

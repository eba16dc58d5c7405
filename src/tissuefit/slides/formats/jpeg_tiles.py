"""The full-resolution JPEG tiles of an SVS or tiled TIFF, three times faster than OpenSlide."""

import math
from functools import lru_cache
from pathlib import Path

import simplejpeg
from tifffile import COMPRESSION, PHOTOMETRIC, TiffFile, TiffPage

from tissuefit.common.types import Pixels, Size
from tissuefit.slides.formats.tiles import assemble
from tissuefit.slides.pixels import MAX_DECODED_PIXELS

_CACHE_BYTES = 128 << 20
#: Adobe's marker, which tells a decoder that the channels are RGB and not YCbCr.
_IS_RGB = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x00"


class JpegTiles:
    """Reads the JPEG tiles of a TIFF's first page directly.

    Anything unusual, even a decoder's warning, raises ``ValueError``, ``LookupError`` or
    ``OSError``.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        with TiffFile(path) as file:
            page = file.pages.first
            if page.compression != COMPRESSION.JPEG or not page.is_tiled or page.shaped[0] != 1:
                raise ValueError("it has no JPEG tiles")
            self._places = list(zip(page.dataoffsets, page.databytecounts, strict=True))
            self._tile, self._whole = (page.tilewidth, page.tilelength), page.shape[1::-1]
            self._start = stream_start(page)
        count = max(_CACHE_BYTES // (3 * page.tilewidth * page.tilelength), 1)
        self._tile_at = lru_cache(count)(self._decode)

    def read(self, left: int, top: int, size: Size) -> Pixels:
        width, height = self._whole
        return assemble(self._tile_at, self._tile, (width, height), (left, top), size)

    def close(self) -> None:
        self._tile_at.cache_clear()

    def _decode(self, row: int, column: int) -> Pixels:
        offset, count = self._places[row * -(-self._whole[0] // self._tile[0]) + column]
        with self._path.open("rb", buffering=0) as file:
            file.seek(offset)
            stream = file.read(count)
        pixels = decode_strictly(self._start, stream)
        if pixels.shape[1::-1] != self._tile:
            raise ValueError("a tile has another size")
        return pixels


def stream_start(page: TiffPage) -> bytes:
    """What comes before each tile's stream: its colour space, and the page's shared tables."""
    tables = (page.jpegtables or b"")[2:-2]
    is_rgb = page.photometric == PHOTOMETRIC.RGB and page.shaped[-1] == 3
    return b"\xff\xd8" + _IS_RGB * is_rgb + tables


def decode_strictly(start: bytes, stream: bytes) -> Pixels:
    """Decode a JPEG tile. Raises ``ValueError`` even for damage that a decoder would conceal."""
    if not stream.startswith(b"\xff\xd8"):
        raise ValueError("a tile is missing")
    stream = start + stream[2:]
    if math.prod(simplejpeg.decode_jpeg_header(stream)[:2]) > MAX_DECODED_PIXELS:
        raise ValueError("a tile is too large")
    pixels: Pixels = simplejpeg.decode_jpeg(stream, strict=True)
    return pixels

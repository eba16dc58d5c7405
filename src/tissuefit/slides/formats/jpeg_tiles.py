"""The JPEG tiles of an SVS or tiled TIFF, three times faster than OpenSlide."""

import math
from functools import lru_cache, partial
from pathlib import Path

import simplejpeg
from tifffile import COMPRESSION, PHOTOMETRIC, TiffFile, TiffPage

from tissuefit.common.types import Pixels, Size
from tissuefit.slides.formats.tiles import assemble
from tissuefit.slides.pixels import MAX_DECODED_PIXELS, mirror_to

_CACHE_BYTES, _CACHED_ROWS = 128 << 20, 8
#: Adobe's marker, which tells a decoder that the channels are RGB and not YCbCr.
_IS_RGB = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x00"


class JpegTiles:
    """Reads the JPEG tiles of one level of a TIFF directly. ``size`` says which level.

    Anything unusual, even a decoder's warning, raises ``ValueError``, ``LookupError`` or
    ``OSError``.
    """

    def __init__(self, path: Path, size: Size) -> None:
        self._path, self._whole = path, size
        with TiffFile(path) as file:
            pages = (page.aspage() for page in file.pages)
            page = next((page for page in pages if page.shape[1::-1] == size), None)
            if not page or page.compression != COMPRESSION.JPEG:
                raise ValueError("it has no JPEG page of this size")
            if not page.is_tiled or page.shaped[0] != 1:
                raise ValueError("it has no JPEG tiles")
            self._places = list(zip(page.dataoffsets, page.databytecounts, strict=True))
            self._tile = page.tilewidth, page.tilelength
            self._start = stream_start(page)
        self._tile_at = lru_cache(_cached_tiles(size, self._tile))(self._decode)

    def read(self, left: int, top: int, size: Size, reduction: int = 1) -> Pixels:
        """A box of the level, as it is when it is decoded this many times smaller."""
        tile_at, tile = partial(self._tile_at, reduction), _reduced(self._tile, reduction)
        # A pixel that the level's edge cuts would be blended with the tile's padding, so the last
        # whole pixel is repeated in its place.
        width, height = (side // reduction for side in self._whole)
        left, top = min(left, width - 1), min(top, height - 1)
        inside = min(size[0], width - left), min(size[1], height - top)
        return mirror_to(assemble(tile_at, tile, (width, height), (left, top), inside), size)

    def close(self) -> None:
        self._tile_at.cache_clear()

    def _decode(self, reduction: int, row: int, column: int) -> Pixels:
        offset, count = self._places[row * -(-self._whole[0] // self._tile[0]) + column]
        with self._path.open("rb", buffering=0) as file:
            file.seek(offset)
            stream = file.read(count)
        pixels = decode_strictly(self._start, stream, reduction)
        if (pixels.shape[1] * reduction, len(pixels) * reduction) != self._tile:
            raise ValueError("a tile has another size")
        return pixels


def _cached_tiles(whole: Size, tile: Size) -> int:
    """Enough for a few rows of tiles, since reading goes down a slide in strips."""
    tiles_across = math.ceil(whole[0] / tile[0])
    return max(min(_CACHED_ROWS * tiles_across, _CACHE_BYTES // (3 * math.prod(tile))), 1)


def _reduced(size: Size, reduction: int) -> Size:
    return math.ceil(size[0] / reduction), math.ceil(size[1] / reduction)


def stream_start(page: TiffPage) -> bytes:
    """What comes before each tile's stream: its colour space, and the page's shared tables."""
    tables = (page.jpegtables or b"")[2:-2]
    is_rgb = page.photometric == PHOTOMETRIC.RGB and page.shaped[-1] == 3
    return b"\xff\xd8" + _IS_RGB * is_rgb + tables


def decode_strictly(start: bytes, stream: bytes, reduction: int = 1) -> Pixels:
    """Decode a JPEG tile. Raises ``ValueError`` even for damage that a decoder would conceal."""
    if not stream.startswith(b"\xff\xd8"):
        raise ValueError("a tile is missing")
    stream = start + stream[2:]
    height, width, *_ = simplejpeg.decode_jpeg_header(stream)
    if width * height > MAX_DECODED_PIXELS:
        raise ValueError("a tile is too large")
    width, height = _reduced((width, height), reduction)
    pixels: Pixels = simplejpeg.decode_jpeg(stream, min_width=width, min_height=height, strict=True)
    return pixels

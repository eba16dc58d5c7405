"""OME-TIFF, and the other RGB TIFFs whose pyramid OpenSlide cannot see."""

import logging
import math
import struct
from contextlib import ExitStack
from functools import lru_cache, partial
from itertools import product
from pathlib import Path
from xml.etree.ElementTree import ParseError

import numpy as np
from PIL import Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffFile, TiffPage

from tissuefit.common.errors import TissuefitError, explain_errors, short_reason
from tissuefit.common.types import Pixels, Size
from tissuefit.slides.formats.jpeg_tiles import decode_strictly, stream_start
from tissuefit.slides.formats.tiff_layout import TiffLayout, is_rgb, read_layout
from tissuefit.slides.formats.tiles import assemble
from tissuefit.slides.pixels import MAX_DECODED_PIXELS, pad_to, to_rgb
from tissuefit.slides.slide import Slide, UnreadableError

_TILE_CACHE_BYTES = 256 << 20
_DAMAGE = (OSError, ValueError, LookupError, RuntimeError, TypeError, ArithmeticError, struct.error)

# Without a handler, tifffile's log about a damaged file would be printed beside our message.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


class TiffSlide(Slide):
    """A slide read by tifffile. If its pixels are not 8-bit RGB, ``readable`` is False."""

    def __init__(self, path: Path) -> None:
        remedy = "Copy it again, or export it as a tiled pyramidal TIFF."
        with (
            explain_errors(f"{path}: cannot be read as a TIFF", remedy, *_DAMAGE, ParseError),
            ExitStack() as on_failure,
        ):
            self._file = on_failure.enter_context(TiffFile(path))
            self.is_ome = self._file.is_ome
            self.layout: TiffLayout = read_layout(path, self._file)
            base = self.layout.levels[0]
            downsamples = tuple(level.downsample for level in self.layout.levels)
            super().__init__(path, base.size, downsamples, self.layout.mpp)
            tile_pixels = max(math.prod(self._tile_size(n)) for n in range(len(downsamples)))
            if tile_pixels > MAX_DECODED_PIXELS:
                raise TissuefitError(
                    f"{path}: stores {tile_pixels:,} pixels in one piece, and the limit is "
                    f"{MAX_DECODED_PIXELS:,}. Export it as a tiled pyramidal TIFF."
                )
            self._tile = lru_cache(max(_TILE_CACHE_BYTES // (3 * tile_pixels), 1))(self._decode)
            on_failure.pop_all()
        self._file.filehandle.set_lock(True)
        self.scanner = self.layout.scanner
        first, *other_colours = base.pages
        has_colours = bool(other_colours) or (is_rgb(first) and _decodes_to_rgb(first))
        self.readable = has_colours and first.dtype == np.uint8

    def _read_level(self, level: int, left: int, top: int, size: Size) -> Pixels:
        whole = self.layout.levels[level].size
        return assemble(
            partial(self._tile, level), self._tile_size(level), whole, (left, top), size
        )

    def _decode(self, level: int, row: int, column: int) -> Pixels | None:
        """A tile or strip as RGB, or None where nothing was scanned."""
        (pages, _), (width, height) = self.layout.levels[level], self._tile_size(level)
        across, down = -(-pages[0].imagewidth // width), -(-pages[0].imagelength // height)
        planes = []
        for page, plane in product(pages, range(pages[0].shaped[0])):
            index = (plane * down + row) * across + column
            try:
                if not page.databytecounts[index]:
                    return None
                planes.append(self._decode_segment(page, index))
            except _DAMAGE as error:
                raise UnreadableError(short_reason(error)) from error
        tile = planes[0] if len(planes) == 1 else np.dstack(planes)
        if tile.shape[2] == 4 and EXTRASAMPLE.UNSPECIFIED not in pages[0].extrasamples:
            return to_rgb(Image.fromarray(tile))
        return np.asarray(tile[..., :3])

    def _decode_segment(self, page: TiffPage, index: int) -> Pixels:
        with self._file.filehandle.lock:
            self._file.filehandle.seek(page.dataoffsets[index])
            data = self._file.filehandle.read(page.databytecounts[index])
            decode = page.decode
        if page.compression == COMPRESSION.JPEG and page.shaped[-1] in {1, 3}:
            # tifffile's decoder paints over damage in the middle of a tile.
            pixels = decode_strictly(stream_start(page), data)[..., : page.shaped[-1]]
            return pad_to(pixels, (page.tilewidth, page.tilelength), 255)
        decoded, _, _ = decode(data, index, jpegtables=page.jpegtables)
        assert decoded is not None
        return np.asarray(decoded[0])

    def _tile_size(self, level: int) -> Size:
        page = self.layout.levels[level].pages[0]
        if page.is_tiled:
            return page.tilewidth, page.tilelength
        return page.imagewidth, min(page.rowsperstrip, page.imagelength)

    def close(self) -> None:
        self._tile.cache_clear()
        self._file.close()


def _decodes_to_rgb(page: TiffPage) -> bool:
    """Whether tifffile returns this page as RGB.

    Only its JPEG decoder converts YCbCr. Aperio's JPEG 2000 can hold YCbCr although the photometric
    tag does not say so.
    """
    if page.compression == COMPRESSION.APERIO_JP2000_YCBC:
        return False
    return page.photometric == PHOTOMETRIC.RGB or page.compression == COMPRESSION.JPEG

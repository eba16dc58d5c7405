"""The reader for the scanner formats that OpenSlide supports."""

import math
import struct
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
import openslide
from tifffile import TiffFile

from tissuefit.common.errors import TissuefitError, short_reason
from tissuefit.common.types import Pixels, Size
from tissuefit.slides import dicom
from tissuefit.slides.formats.jpeg_tiles import JpegTiles
from tissuefit.slides.formats.levels import downsample_of
from tissuefit.slides.pixels import to_rgb
from tissuefit.slides.slide import Slide, UnreadableError

_TILE_CACHE_BYTES = 128 << 20
_UNUSUAL = ValueError, LookupError, OSError
_MAKERS = ("dicom.Manufacturer", "philips.DICOM_MANUFACTURER", "tiff.Make")
_MODELS_AND_SERIALS = (
    *("aperio.ScannerType", "aperio.ScanScope ID"),
    *("dicom.ManufacturerModelName", "dicom.DeviceSerialNumber"),
    *("tiff.Model", "hamamatsu.NDP.S/N", "leica.device-model", "ventana.ScannerModel"),
    "mirax.NONHIERLAYER_0_SECTION.SCANNER_HARDWARE_ID",
    "philips.DICOM_DEVICE_SERIAL_NUMBER",
)


class ScannerSlide(Slide):
    """A slide read by OpenSlide, cropped to its scanned area where QuPath crops it.

    Args:
        downsamples: For a plain TIFF, the downsample of each level to use, by the level's size.
    """

    def __init__(self, path: Path, downsamples: Mapping[Size, float] | None = None) -> None:
        self.path = path
        self._handle = self._open()
        self._tiles: dict[int, JpegTiles | None] = {}
        self._tags = tags = dict(self._handle.properties)
        width, height = self._handle.dimensions
        self._openslide_downsamples = self._handle.level_downsamples
        # QuPath's OpenSlide gives a plain TIFF no bounds, though later releases do.
        bounds = {} if tags["openslide.vendor"] == "generic-tiff" else tags
        left, top, width, height = (
            int(bounds.get(f"openslide.bounds-{name}", whole))
            for name, whole in {"x": 0, "y": 0, "width": width, "height": height}.items()
        )
        self.origin = left, top
        self.scanner = _scanner(tags)
        mpp_x, mpp_y = tags.get("openslide.mpp-x"), tags.get("openslide.mpp-y")
        mpp = (float(mpp_x), float(mpp_y)) if mpp_x and mpp_y else None
        usable = self._usable_levels(downsamples)
        self._levels = sorted(usable, key=lambda level: usable[level])
        super().__init__(path, (width, height), tuple(sorted(usable.values())), mpp)

    def _usable_levels(self, known: Mapping[Size, float] | None) -> dict[int, float]:
        """The downsample of each OpenSlide level, without the levels for which it is uncertain."""
        sizes = self._handle.level_dimensions
        if known is not None:
            return {level: known[size] for level, size in enumerate(sizes) if size in known}
        if self._tags["openslide.vendor"] != "dicom":
            return dict(enumerate(self._openslide_downsamples))
        spacings, usable = dicom.level_spacings(self.path), {0: 1.0}
        for level, size in enumerate(sizes[1:], 1):
            recorded = spacings.get(size, 0) / spacings.get(sizes[0], math.inf)
            if downsample := downsample_of(size, sizes[0], self._tile_size_of(level), recorded):
                usable[level] = float(downsample)
        return usable

    def _open(self) -> openslide.OpenSlide:
        try:
            handle = openslide.OpenSlide(self.path)
        except openslide.OpenSlideError as error:
            if _is_whole_tiff(self.path):
                raise unsupported(self.path, short_reason(error)) from error
            raise TissuefitError(
                f"{self.path}: the slide is damaged ({short_reason(error)}). Copy or scan it again."
            ) from error
        # One row of patches ends inside a row of tiles, which the next row needs again.
        handle.set_cache(openslide.OpenSlideCache(_TILE_CACHE_BYTES))
        return handle

    def _jpeg_tiles(self, level: int) -> JpegTiles | None:
        """A faster reader of one level, if a test read matches OpenSlide's exactly."""
        if self._tags["openslide.vendor"] in {"aperio", "generic-tiff"} and not any(self.origin):
            whole = self._handle.level_dimensions[self._levels[level]]
            # OpenSlide interpolates a level, unless the corner lies exactly on one of its pixels.
            is_exact = self._openslide_downsamples[self._levels[level]].is_integer()
            probe = whole[0] // 2 * is_exact, whole[1] // 2 * is_exact, (64, 64)
            with suppress(*_UNUSUAL, UnreadableError):
                tiles = JpegTiles(self.path, whole)
                if np.array_equal(tiles.read(*probe), self._through_openslide(level, *probe)):
                    return tiles
        return None

    def _read_level(self, level: int, left: int, top: int, size: Size) -> Pixels:
        if level == 0 and (pixels := self._read_reduced(0, 1, left, top, size)) is not None:
            return pixels
        return self._through_openslide(level, left, top, size)

    def _read_reduced(
        self, level: int, reduction: int, left: int, top: int, size: Size
    ) -> Pixels | None:
        if level not in self._tiles:
            self._tiles[level] = self._jpeg_tiles(level)
        if tiles := self._tiles[level]:
            with suppress(*_UNUSUAL):  # OpenSlide then judges whether it is damage.
                return tiles.read(left, top, size, reduction)
        return None

    def _through_openslide(self, level: int, left: int, top: int, size: Size) -> Pixels:
        level = self._levels[level]
        # OpenSlide divides the corner by its own downsample, even where that is wrong.
        downsample = self._openslide_downsamples[level]
        corner = self.origin[0] + round(left * downsample), self.origin[1] + round(top * downsample)
        try:
            return to_rgb(self._handle.read_region(corner, level, size))
        except openslide.OpenSlideError:
            # After one failure a handle fails every read, so the fault may be another thread's.
            handle = self._open()
        try:
            return to_rgb(handle.read_region(corner, level, size))
        except openslide.OpenSlideError as error:
            handle = self._open()
            raise UnreadableError(short_reason(error)) from error
        finally:
            self._handle = handle

    def _tile_size(self, level: int) -> Size:
        return self._tile_size_of(self._levels[level])

    def _tile_size_of(self, level: int) -> Size:
        width, height = (
            int(self._tags.get(f"openslide.level[{level}].tile-{side}", 256))
            for side in ("width", "height")
        )
        return width, height

    def close(self) -> None:
        self._handle.close()
        for tiles in filter(None, self._tiles.values()):
            tiles.close()


def unsupported(path: Path, cause: str) -> TissuefitError:
    return TissuefitError(
        f"{path}: this kind of file is unsupported by OpenSlide ({cause}). Export it from the "
        "scanner's software as OME-TIFF or a tiled TIFF."
    )


def _is_whole_tiff(path: Path) -> bool:
    """Whether it has a TIFF's structure, and was not cut short."""
    with suppress(*_UNUSUAL, struct.error), TiffFile(path) as file:
        pages = [page.aspage() for page in file.pages]
        ends = (np.add(page.dataoffsets, page.databytecounts).max() for page in pages)
        file.filehandle.seek(file.pages.next_page_offset or 0)
        has_last_page = not any(file.filehandle.read(file.tiff.offsetsize))
        return has_last_page and max(ends) <= file.filehandle.size
    return False


def _scanner(tags: Mapping[str, str]) -> str | None:
    vendor = tags["openslide.vendor"]
    brand = "" if vendor in {"dicom", "generic-tiff", "leica"} else vendor.capitalize()
    maker = next((tags[key] for key in _MAKERS if key in tags), brand)
    return (
        " ".join([maker, *(tags[key] for key in _MODELS_AND_SERIALS if key in tags)]).strip()
        or None
    )

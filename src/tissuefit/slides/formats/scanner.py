"""Whatever OpenSlide reads."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numpy as np
import openslide

from tissuefit.common.errors import explained, reason
from tissuefit.common.types import Pixels, Size
from tissuefit.slides.formats.jpeg_tiles import JpegTiles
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
    """A slide read by OpenSlide, cropped to its scanned area."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._handle = self._open()
        self._tags = tags = dict(self._handle.properties)
        width, height = self._handle.dimensions
        left, top, width, height = (
            int(tags.get(f"openslide.bounds-{name}", whole))
            for name, whole in {"x": 0, "y": 0, "width": width, "height": height}.items()
        )
        self.origin = left, top
        self.scanner = _scanner(tags)
        self.series = tags.get("dicom.SeriesInstanceUID")
        mpp_x, mpp_y = tags.get("openslide.mpp-x"), tags.get("openslide.mpp-y")
        mpp = (float(mpp_x), float(mpp_y)) if mpp_x and mpp_y else None
        super().__init__(path, (width, height), self._handle.level_downsamples, mpp)

    def _open(self) -> openslide.OpenSlide:
        problem, remedy = f"{self.path}: the slide is damaged", "Copy or scan it again."
        with explained(problem, remedy, openslide.OpenSlideError):
            handle = openslide.OpenSlide(self.path)
        # One row of patches ends inside a row of tiles, which the next row needs again.
        handle.set_cache(openslide.OpenSlideCache(_TILE_CACHE_BYTES))
        return handle

    @cached_property
    def _tiles(self) -> JpegTiles | None:
        """A quicker way to the full resolution, if it gives the very pixels that OpenSlide does."""
        if self._tags["openslide.vendor"] in {"aperio", "generic-tiff"}:
            probe = self.size[0] // 2, self.size[1] // 2, (64, 64)
            with suppress(*_UNUSUAL, UnreadableError):
                tiles = JpegTiles(self.path)
                if np.array_equal(tiles.read(*probe), self._through_openslide(0, *probe)):
                    return tiles
        return None

    def _read_level(self, level: int, left: int, top: int, size: Size) -> Pixels:
        if level == 0 and self._tiles:
            with suppress(*_UNUSUAL):  # OpenSlide then judges whether it is damage.
                return self._tiles.read(left, top, size)
        return self._through_openslide(level, left, top, size)

    def _through_openslide(self, level: int, left: int, top: int, size: Size) -> Pixels:
        downsample = self.downsamples[level]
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
            raise UnreadableError(reason(error)) from error
        finally:
            self._handle = handle

    def _tile_size(self, level: int) -> Size:
        width, height = (
            int(self._tags.get(f"openslide.level[{level}].tile-{side}", 256))
            for side in ("width", "height")
        )
        return width, height

    def close(self) -> None:
        self._handle.close()
        if tiles := vars(self).get("_tiles"):
            tiles.close()


def _scanner(tags: Mapping[str, str]) -> str | None:
    vendor = tags["openslide.vendor"]
    brand = "" if vendor in {"dicom", "generic-tiff", "leica"} else vendor.capitalize()
    maker = next((tags[key] for key in _MAKERS if key in tags), brand)
    return (
        " ".join([maker, *(tags[key] for key in _MODELS_AND_SERIALS if key in tags)]).strip()
        or None
    )

"""Zeiss CZI, through the ``czi`` extra."""

from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from pylibCZIrw import czi

from tissuefit.common.errors import TissuefitError, explain_errors, short_reason
from tissuefit.common.types import Pixels, Size
from tissuefit.slides.pixels import resample
from tissuefit.slides.scale import Mpp
from tissuefit.slides.slide import Scene, Slide, UnreadableError, not_brightfield

_TILE_CACHE_BYTES = 256 << 20
_WHITE = (1.0, 1.0, 1.0)


class CziSlide(Slide):
    """All the scenes of a file, where they lie on the glass."""

    def __init__(self, path: Path) -> None:
        remedy = "Copy it again, or export it as a tiled pyramidal TIFF."
        kinds = RuntimeError, ValueError, ElementTree.ParseError
        with explain_errors(f"{path}: cannot be read as CZI", remedy, *kinds):
            cache = czi.CacheOptions(czi.CacheType.Standard, _TILE_CACHE_BYTES)
            # Without its mask, a tile of the pyramid paints its blank part over the next scene.
            options = czi.ReaderOptions(enable_mask_awareness=True)
            self._file = czi.CziReader(str(path), cache_options=cache, reader_options=options)
            kinds_of_pixel = list(self._file.pixel_types.values())
            if not all(kind.startswith("Bgr") for kind in kinds_of_pixel):
                raise not_brightfield(path, "holds grey-level channels")
            extents = self._file.total_bounding_box
            planes = [stop - start for axis, (start, stop) in extents.items() if axis in "CTZ"]
            if kinds_of_pixel != ["Bgr24"] or max(planes) > 1:
                raise TissuefitError(
                    f"{path}: holds several planes, or 16-bit colour. Export one as 8-bit RGB."
                )
            self._bounds = self._file.total_bounding_rectangle_no_pyramid
            metadata = ElementTree.fromstring(self._file.raw_metadata)
            names = {s.get("Index"): s.get("Name") for s in metadata.iterfind(".//Scenes/Scene")}
            self.scenes = {
                index + 1: Scene(
                    names.get(str(index)) or "", x - self._bounds.x, y - self._bounds.y, *size
                )
                for index, (x, y, *size) in sorted(
                    self._file.scenes_bounding_rectangle_no_pyramid.items()
                )
            }
            size = self._bounds.w, self._bounds.h
            super().__init__(path, size, self._stored_downsamples(), _mpp(metadata))
        microscope = metadata.find(".//Instrument/Microscopes/Microscope")
        self.scanner = f"Zeiss {'' if microscope is None else microscope.get('Name', '')}".strip()

    def _stored_downsamples(self) -> tuple[float, ...]:
        """The downsamples that the file stores. libCZI reads at others too, but with aliasing."""
        factors = {1}

        def note(index: int, block: Any) -> bool:
            stored, spanned = block.physicalSize, block.logicalRect
            if min(stored.w, stored.h) >= 128:  # Rounding spoils the ratio of a small block.
                factors.add(round(spanned.w / stored.w))
            return True

        self._file.enumerate_subblocks(note)
        return tuple(map(float, sorted(factors)))

    def _read_level(self, level: int, left: int, top: int, size: Size) -> Pixels:
        factor = round(self.downsamples[level])
        corner = self._bounds.x + left * factor, self._bounds.y + top * factor
        area = (*corner, size[0] * factor, size[1] * factor)
        try:
            bgr = self._file.read(area, zoom=1 / factor, background_pixel=_WHITE)
        except RuntimeError as error:
            raise UnreadableError(short_reason(error)) from error
        return resample(np.ascontiguousarray(bgr[..., ::-1]), size)

    def close(self) -> None:
        self._file.close()


def _mpp(metadata: ElementTree.Element) -> Mpp | None:
    x, y = (
        1e6 * float(metadata.findtext(f".//Scaling/Items/Distance[@Id='{axis}']/Value") or 0)
        for axis in "XY"
    )
    return (x, y) if x and y else None

"""Readers for scanner formats and ordinary images, and the choice between them."""

import threading
from contextlib import AbstractContextManager
from pathlib import Path

import openslide

from tissuefit.common.errors import TissuefitError, explained
from tissuefit.common.inputs import existing
from tissuefit.common.types import PathLike, Pixels, Size
from tissuefit.slides.pixels import IMAGE_SUFFIXES, open_image, to_rgb
from tissuefit.slides.slide import Slide

SLIDE_SUFFIXES = IMAGE_SUFFIXES | {
    *(".avs", ".bif", ".czi", ".dcm", ".mrxs", ".ndpi", ".scn", ".svs", ".svslide", ".vms", ".vmu")
}
_TILE_CACHE_BYTES = 128 << 20


def open_slide(path: PathLike) -> Slide:
    """Open anything that OpenSlide reads, or an ordinary image."""
    path = existing(path)
    if path.is_dir():
        raise TissuefitError(f"{path}: is a folder. Give one slide.")
    if openslide.OpenSlide.detect_format(path):
        return ScannerSlide(path)
    if path.suffix.lower() in IMAGE_SUFFIXES:
        return ImageSlide(path)
    raise TissuefitError(
        f"{path}: is damaged, or not in a slide format that OpenSlide reads. "
        "Copy it again, or export it as a tiled pyramidal TIFF."
    )


class ScannerSlide(Slide):
    """A slide read by OpenSlide, cropped to its scanned area."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._explained():
            self._slide = openslide.OpenSlide(path)
        # One row of patches ends inside a row of tiles, which the next row needs again.
        self._slide.set_cache(openslide.OpenSlideCache(_TILE_CACHE_BYTES))
        tags = self._slide.properties
        width, height = self._slide.dimensions
        left, top, width, height = (
            int(tags.get(f"openslide.bounds-{name}", whole))
            for name, whole in {"x": 0, "y": 0, "width": width, "height": height}.items()
        )
        self._origin = left, top
        self.series = tags.get("dicom.SeriesInstanceUID")
        mpp_x, mpp_y = tags.get("openslide.mpp-x"), tags.get("openslide.mpp-y")
        mpp = (float(mpp_x), float(mpp_y)) if mpp_x and mpp_y else None
        super().__init__(path, (width, height), self._slide.level_downsamples, mpp)

    def _read_level(self, level: int, left: int, top: int, size: Size) -> Pixels:
        downsample = self.downsamples[level]
        x, y = self._origin[0] + round(left * downsample), self._origin[1] + round(top * downsample)
        with self._explained():
            return to_rgb(self._slide.read_region((x, y), level, size))

    def _explained(self) -> AbstractContextManager[None]:
        return explained(
            f"{self.path}: the slide is damaged", "Copy or scan it again.", openslide.OpenSlideError
        )

    def close(self) -> None:
        self._slide.close()


class ImageSlide(Slide):
    """An ordinary image, decoded whole on first use. Its dpi is not a scale, and is ignored."""

    def __init__(self, path: Path) -> None:
        with open_image(path) as image:
            # Pillow would show such a file's first page, which may be a preview or one channel.
            if image.format == "TIFF" and getattr(image, "is_animated", False):
                raise TissuefitError(
                    f"{path}: holds several images, in a layout that OpenSlide does not read. "
                    "Export the slide as a tiled pyramidal RGB TIFF."
                )
            super().__init__(path, image.size, (1.0,), None)
        self._pixels: Pixels | None = None
        self._decoding = threading.Lock()

    def _read_level(self, level: int, left: int, top: int, size: Size) -> Pixels:
        with self._decoding:
            if self._pixels is None:
                with open_image(self.path) as image:
                    self._pixels = to_rgb(image)
        return self._pixels[top : top + size[1], left : left + size[0]]

    def close(self) -> None:
        self._pixels = None

"""Ordinary images as slides: files that Pillow reads, and arrays."""

import threading
from pathlib import Path

from tissuefit.common.types import Pixels, Size
from tissuefit.slides.pixels import open_image, to_rgb
from tissuefit.slides.scale import Mpp
from tissuefit.slides.slide import Slide
from tissuefit.slides.source import InMemoryImage


class ImageSlide(Slide):
    """An ordinary image, decoded whole on first use. Its dpi is not a scale, and is ignored."""

    def __init__(self, path: Path, mpp: Mpp | None = None) -> None:
        with open_image(path) as image:
            super().__init__(path, image.size, (1.0,), mpp)
        self.path = path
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


class InMemorySlide(Slide):
    """An array as a slide. It has one level and no scale."""

    def __init__(self, image: InMemoryImage) -> None:
        super().__init__(image, image.size, (1.0,), None)
        self._pixels = image.pixels

    def _read_level(self, level: int, left: int, top: int, size: Size) -> Pixels:
        return self._pixels[top : top + size[1], left : left + size[0]].copy()

    def close(self) -> None:
        """The array belongs to the caller, so there is nothing to close."""

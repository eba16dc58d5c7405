"""Ordinary images, which Pillow reads."""

import threading
from pathlib import Path

from tissuefit.common.types import Pixels, Size
from tissuefit.slides.pixels import open_image, to_rgb
from tissuefit.slides.scale import Mpp
from tissuefit.slides.slide import Slide


class ImageSlide(Slide):
    """An ordinary image, decoded whole on first use. Its dpi is not a scale, and is ignored."""

    def __init__(self, path: Path, mpp: Mpp | None = None) -> None:
        with open_image(path) as image:
            super().__init__(path, image.size, (1.0,), mpp)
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

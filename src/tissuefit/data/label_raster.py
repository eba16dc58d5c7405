"""The labels of any box of an annotated slide, as an image of class numbers."""

from collections.abc import Mapping, Sequence

import numpy as np

from tissuefit.common.types import Pixels, Size
from tissuefit.slides.annotations.shapes import Area
from tissuefit.slides.raster import edges_of, fill
from tissuefit.slides.slide import Box

UNLABELLED = 255


class LabelRaster:
    """Draws a slide's labels. A class's number is its index in ``classes``."""

    def __init__(self, areas: Mapping[str, Area], classes: Sequence[str]) -> None:
        self._outlines = []
        for name, area in areas.items():
            edges = edges_of(area)
            tops, bottoms = np.minimum(*edges[..., 1].T), np.maximum(*edges[..., 1].T)
            self._outlines.append((classes.index(name), edges, tops, bottoms))

    def draw(self, box: Box, size: Size) -> Pixels:
        """Each pixel's class, or ``UNLABELLED``, in an image of this size that spans the box."""
        image = np.full(size[::-1], UNLABELLED, np.uint8)
        pixel = (box[2] - box[0]) / size[0], (box[3] - box[1]) / size[1]
        for label, edges, tops, bottoms in self._outlines:
            crossing = edges[(bottoms >= box[1]) & (tops <= box[3])]
            window, inside = fill((crossing - box[:2]) / pixel, image.shape)
            image[window][inside] = label
        return image

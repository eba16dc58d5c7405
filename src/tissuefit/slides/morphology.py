"""Small operations on binary masks."""

import cv2
import numpy as np

from tissuefit.common.types import Bools, Pixels

#: In pixels. It bounds the time taken on a very fine overview, and how far an operation reaches.
MAX_RADIUS = 32
NEIGHBOURS = np.ones((3, 3), np.uint8)


def disc(diameter: float) -> Pixels:
    side = min(round(diameter / 2), MAX_RADIUS) * 2 + 1
    return np.asarray(cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (side, side)))


def spread(seeds: Bools, allowed: Bools, distance: float) -> Bools:
    """Grow the seeds by ``distance`` pixels, through ``allowed`` pixels only."""
    grown = seeds.view(np.uint8)
    for _ in range(min(round(distance), MAX_RADIUS)):
        grown = np.asarray(cv2.dilate(grown, NEIGHBOURS), np.uint8) & allowed.view(np.uint8)
    return np.asarray(seeds | grown.view(bool))

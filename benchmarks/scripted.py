"""A scripted user of the studio, who waits for the map, looks at it and draws where it is wrong."""

import time

import cv2
import numpy as np
import shapely
from scipy.ndimage import distance_transform_edt

from tissuefit.studio.labels.strokes import Stroke


def wait_until(workspace, slide, is_done, seconds=900):
    """Look at a whole slide until its status satisfies ``is_done``. Returns that status."""
    deadline = time.monotonic() + seconds
    while not is_done(status := workspace.look_at(slide, slide.whole)):
        assert not status["error"], status["error"]
        assert time.monotonic() < deadline, status
        time.sleep(0.05)
    return status


def wait_until_read(workspace, slide):
    return wait_until(
        workspace, slide, lambda status: status["done"] == status["tiles"] is not None
    )


def settle(workspace, slide):
    return wait_until(workspace, slide, lambda s: s["settled"] and s["done"] == s["tiles"])


def shown(workspace, slide, size=None):
    """The class number at each pixel of the slide, as the overlay has it, or else -1."""
    _, pixels = workspace.overlay(slide, slide.whole, "classes")
    numbers = np.full(pixels.shape[:2], -1, np.int16)
    for number, known in workspace.drawings.classes.items():
        numbers[(pixels == (*known.colour, 255)).all(-1)] = number
    return cv2.resize(numbers, size or slide.size, interpolation=cv2.INTER_NEAREST_EXACT)


def stroke_over(wrong, own, number, radius, length):
    """A straight stroke through the deepest point of the ``wrong`` mask, as long as will fit.

    It is made narrower and shorter where it must be, to stay inside its ``own`` class's mask.
    """
    depth, room = (distance_transform_edt(np.pad(mask, 1))[1:-1, 1:-1] for mask in (own, wrong))
    centre = np.array(np.unravel_index(room.argmax(), room.shape))
    radius = min(radius, depth[*centre] - 0.5)
    steps, best = np.arange(int(length)), shapely.LineString([centre[::-1] + 0.5] * 2)
    for angle in np.linspace(0, np.pi, 12, endpoint=False):
        direction = np.array([np.sin(angle), np.cos(angle)])
        reaches = []
        for sign in (-1, 1):
            path = (centre + sign * steps[: len(steps) // 2, None] * direction).round().astype(int)
            is_on = ((path >= 0) & (path < depth.shape)).all(1)
            is_on[is_on] = depth[*path[is_on].T] > radius
            reaches.append(sign * (np.append(is_on, False).argmin() - 1))
        line = shapely.LineString([(centre + reach * direction)[::-1] + 0.5 for reach in reaches])
        best = max(best, line, key=lambda found: found.length)
    return Stroke(list(best.coords), radius, number)

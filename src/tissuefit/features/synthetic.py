"""Synthetic stained tissue, to measure int8 ranges and check runtimes without real images.

Ellipses of many sizes overlap, each holding its own amounts of three stains. This gives the
colours, edges and range of contrast of real sections, which is all that those need.
"""

import cv2
import numpy as np

from tissuefit.common.types import Pixels, Size

#: Absorption of red, green and blue by haematoxylin, eosin and DAB.
_STAINS = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [0.27, 0.57, 0.78]])
_SIDE = 224


def synthetic_patches(count: int, size: Size) -> Pixels:
    """The same ``count`` patches on every call."""
    rng = np.random.default_rng(0)
    return np.stack([cv2.resize(_synthetic_patch(rng), size) for _ in range(count)])


def _synthetic_patch(rng: np.random.Generator) -> Pixels:
    stains = np.full((_SIDE, _SIDE, 3), rng.random() * np.array([0.15, 0.4, 0]), np.float32)
    count = int(10 ** rng.uniform(1.5, 3.5))
    strength = rng.uniform(0.6, 3.2) * np.array([1, 0.6, rng.choice([0, 0, 0, 0.7])])
    angles = rng.normal(rng.uniform(0, 180), rng.uniform(10, 180), count)
    radii = np.minimum(rng.uniform(1.5, 4.5) / np.sqrt(np.sort(rng.random(count))), 60)
    for radius, angle in zip(radii, angles, strict=True):
        centre = rng.integers(_SIDE, size=2).tolist()
        axes = int(radius), max(int(radius * rng.uniform(0.1, 1)), 1)
        amounts = rng.random(3) ** 2 * strength * (rng.random() > 0.25)
        cv2.ellipse(stains, centre, axes, angle, 0, 360, amounts.tolist(), cv2.FILLED)
    grain = rng.lognormal(0, 0.3, stains.shape)
    density = cv2.GaussianBlur(stains * grain, (0, 0), rng.uniform(0.5, 1.3)) @ _STAINS
    light = 245 * np.exp(-density) + rng.normal(0, 2, stains.shape)
    return np.asarray(light.clip(0, 255), np.uint8)

"""Stain normalisation: measuring a slide's colours, and matching them to a model's."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Annotated, Literal, get_args

import cv2
import numpy as np
from msgspec import Meta, Struct

from tissuefit.common.arguments import argument
from tissuefit.common.errors import TissuefitError
from tissuefit.common.types import Floats, Pixels

StainMethod = Literal["macenko", "reinhard"]
Recolour = Callable[[Pixels], Pixels]
_Number = Annotated[float, Meta(ge=-1000, le=1000)]
_Triple = tuple[_Number, _Number, _Number]

#: How many patches of a slide are enough to measure it.
SAMPLE_PATCHES = 48
_PIXELS_PER_PATCH = 4096
_LEAST_PIXELS = 1000
#: Macenko et al. 2009: the optical density below which a pixel is glass, and the percentile.
_BETA, _ALPHA = 0.15, 1
#: In radians. Two stain vectors that are closer than this count as one stain.
_LEAST_ANGLE = 0.05
_DENSITY = -np.log((np.arange(256, dtype=np.float32) + 1) / 256)


class Stain(Struct, frozen=True):
    """A slide's colours, as two rows of three numbers.

    For Macenko they are the optical densities of strong haematoxylin and strong eosin. For
    Reinhard they are the mean and standard deviation of the tissue in 8-bit CIELAB.
    """

    method: StainMethod
    rows: tuple[_Triple, _Triple]


def check_stain_method(name: str) -> StainMethod:
    for method in get_args(StainMethod):
        if name.lower() == method:
            return method  # type: ignore[no-any-return]
    raise TissuefitError(f"{argument('stain', name)} is not a method. Choose macenko or reinhard.")


def measure(method: StainMethod, patches: Iterable[Pixels]) -> Stain | None:
    """One slide's stain, or None if its patches are blank or show only one stain."""
    samples = [
        flat[:: len(flat) // _PIXELS_PER_PATCH | 1] for p in patches for flat in [p.reshape(-1, 3)]
    ]
    pixels = np.concatenate([np.empty((0, 3), np.uint8), *samples])
    pixels = pixels[(_DENSITY[pixels].mean(1) > _BETA) & pixels.any(1)]
    if len(pixels) < _LEAST_PIXELS:
        return None
    if method == "reinhard":
        lab = cv2.cvtColor(pixels[None], cv2.COLOR_RGB2Lab)[0]
        return _stain(method, np.array([lab.mean(0), np.maximum(lab.std(0), 1)]))
    densities = _DENSITY[pixels].astype(float)
    second, first = np.linalg.eigh(densities.T @ densities)[1].T[1:]
    plane = np.array([first * np.sign(first.sum()), second])
    along, across = plane @ densities.T
    extreme_angles = np.percentile(np.arctan2(across, along), [_ALPHA, 100 - _ALPHA])
    if np.ptp(extreme_angles) < _LEAST_ANGLE:
        return None
    vectors = np.column_stack([np.cos(extreme_angles), np.sin(extreme_angles)]) @ plane
    vectors = vectors[np.argsort(-vectors[:, 0])]  # Haematoxylin absorbs more red.
    concentrations = np.percentile(densities @ np.linalg.pinv(vectors), 100 - _ALPHA, 0)
    return (
        _stain(method, vectors * concentrations[:, None])
        if concentrations.min() > _BETA / 10
        else None
    )


def median_stain(stains: Sequence[Stain]) -> Stain:
    return _stain(stains[0].method, np.median([stain.rows for stain in stains], 0))


def recolouring(source: Stain, target: Stain) -> Recolour:
    if target.method == "reinhard":
        (mean, deviation), (new_mean, new_deviation) = np.array([source.rows, target.rows])
        table = (np.arange(256)[:, None] - mean) * new_deviation / deviation + new_mean
        return partial(_in_lab, table.round().clip(0, 255).astype(np.uint8)[None])
    return partial(transform_optical_density, (np.linalg.inv(_basis(source)) @ _basis(target)).T)


def _basis(stain: Stain) -> Floats:
    """The two stain vectors, and a third for the residual, such as blood or pigment."""
    other = np.cross(*stain.rows)
    return np.array([*stain.rows, other / np.maximum(np.linalg.norm(other), 1e-9)])


def _in_lab(table: Pixels, pixels: Pixels) -> Pixels:
    moved = cv2.LUT(cv2.cvtColor(pixels, cv2.COLOR_RGB2Lab), table)
    return np.asarray(cv2.cvtColor(moved, cv2.COLOR_Lab2RGB))


def transform_optical_density(matrix: Floats, pixels: Pixels) -> Pixels:
    """Apply a 3 x 3 matrix to the pixels' optical densities, and convert back to RGB."""
    light = cv2.exp(cv2.transform(cv2.LUT(pixels, -_DENSITY), matrix))
    return np.asarray(cv2.addWeighted(light, 256, light, 0, -1, dtype=cv2.CV_8U))


def _stain(method: StainMethod, rows: Floats) -> Stain:
    first, second = (tuple(row) for row in rows.round(5).tolist())
    return Stain(method, (first, second))

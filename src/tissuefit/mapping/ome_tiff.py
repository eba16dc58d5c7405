"""The mask and the probabilities as tiled, pyramidal OME-TIFF."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from tissuefit.common.types import Pixels
from tissuefit.slides.scale import Mpp

_TILE = 256


def write_mask(path: Path, mask: Pixels, mpp: Mpp | None) -> None:
    """Write the mask of classes. ``mpp`` is the size of the mask's pixels, not the slide's."""
    _write_pyramid(path, mask.shape, lambda step: mask[::step, ::step], mpp, {"axes": "YX"})


def write_probabilities(
    path: Path, mask: Pixels, probabilities: Pixels, classes: Sequence[str], mpp: Mpp | None
) -> None:
    """Write a channel for each class, from probabilities of shape (tissue pixels, C).

    Only one channel at a time is expanded to a whole image.
    """
    tissue = mask > 0

    def tiles(step: int) -> Any:
        for values in probabilities.T:
            plane = np.zeros_like(mask)
            plane[tissue] = values
            plane = plane[::step, ::step]
            for top in range(0, plane.shape[0], _TILE):
                for left in range(0, plane.shape[1], _TILE):
                    yield plane[top : top + _TILE, left : left + _TILE]

    metadata = {"axes": "CYX", "Channel": {"Name": list(classes)}}
    _write_pyramid(path, (len(classes), *mask.shape), tiles, mpp, metadata)


def _write_pyramid(
    path: Path,
    shape: tuple[int, ...],
    level: Callable[[int], Any],
    mpp: Mpp | None,
    metadata: dict[str, Any],
) -> None:
    steps = [1, 2]
    while max(shape[-2:]) > _TILE * steps[-1]:
        steps.append(2 * steps[-1])
    if mpp:
        metadata |= {"PhysicalSizeX": mpp[0], "PhysicalSizeY": mpp[1]}  # OME's unit is the micron.
    with tifffile.TiffWriter(path, ome=True) as file:
        for step in steps:
            file.write(
                level(step),
                shape=(*shape[:-2], *(-(-side // step) for side in shape[-2:])),
                dtype=np.uint8,
                photometric="minisblack",
                tile=(_TILE, _TILE),
                compression="zlib",
                compressionargs={"level": 1},
                subifds=len(steps) - 1 if step == 1 else None,
                subfiletype=int(step > 1),
                metadata=metadata if step == 1 else None,
            )

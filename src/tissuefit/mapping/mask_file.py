"""The mask as a tiled, pyramidal OME-TIFF."""

from pathlib import Path
from typing import Any

import tifffile

from tissuefit.common.types import Pixels
from tissuefit.slides.scale import Mpp

_TILE = 256


def write_mask(path: Path, mask: Pixels, mpp: Mpp | None) -> None:
    """``mpp`` is the size of the mask's own pixels."""
    levels = [mask, mask[::2, ::2]]
    while max(levels[-1].shape) > _TILE:
        levels.append(levels[-1][::2, ::2])
    metadata: dict[str, Any] = {"axes": "YX"}
    if mpp:
        metadata |= {"PhysicalSizeX": mpp[0], "PhysicalSizeY": mpp[1]}  # OME's unit is the micron.
    options: dict[str, Any] = {"tile": (_TILE, _TILE), "compression": "zlib"}
    with tifffile.TiffWriter(path, ome=True) as file:
        file.write(mask, subifds=len(levels) - 1, metadata=metadata, **options)
        for level in levels[1:]:
            file.write(level, subfiletype=1, metadata=None, **options)

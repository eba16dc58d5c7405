"""Type aliases. Sizes and points are (x, y); array axes are (y, x, channel)."""

import os
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Pixels: TypeAlias = NDArray[np.uint8]
Floats: TypeAlias = NDArray[np.floating[Any]]
Ints: TypeAlias = NDArray[np.integer[Any]]
Bools: TypeAlias = NDArray[np.bool_]
Size: TypeAlias = tuple[int, int]
PathLike: TypeAlias = str | os.PathLike[str]

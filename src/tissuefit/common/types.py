"""Type aliases. Sizes and points are (x, y); array axes are (y, x, channel)."""

import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Pixels = NDArray[np.uint8]
type Floats = NDArray[np.floating[Any]]
type Ints = NDArray[np.integer[Any]]
type Bools = NDArray[np.bool_]
type Size = tuple[int, int]
type PathLike = str | os.PathLike[str]

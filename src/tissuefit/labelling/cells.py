"""The codes of a slide's patches, kept in the cache as they are computed."""

import os
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np

from tissuefit.common import cache
from tissuefit.common.outputs import writing
from tissuefit.common.threads import prefetch
from tissuefit.common.types import Bools, Floats, Ints
from tissuefit.heads.linear import LinearHead
from tissuefit.labelling.coding import Coding
from tissuefit.runtime.program import Encoded

#: Codes are kept as 16-bit multiples of this.
_STEP = 1 / 128
_CELLS_AT_ONCE = 300


class CellStore:
    """A record for each patch that holds tissue. Patches are given as (rows, columns).

    Attributes:
        ready: Which of the slide's patches have been encoded.
    """

    def __init__(self, identity: object, wanted: Bools, grid: int, coding: Coding) -> None:
        self.grid, self._coding = grid, coding
        width, length = coding.weights.shape
        # ``done`` comes last, so a record that was cut short does not count.
        fields = [("cells", "i2", (grid, grid, length)), ("code", "i2", length)]
        self._record = np.dtype([*fields, ("features", "f2", width), ("done", "i2")])
        self._numbers = wanted.cumsum().reshape(wanted.shape) - 1
        self._path = cache.entry(".cells", identity, coding.identity, wanted.tobytes())
        size = max(int(wanted.sum()), 1) * self._record.itemsize
        cache.make_room(size * (not self._path.exists()))
        with writing(self._path):
            self._file = _opened(self._path)
            if os.fstat(self._file.fileno()).st_size != size:
                self._file.truncate(size)
            self._records = np.memmap(self._file, self._record, "r").view(np.ndarray)
        self._last: tuple[object, Floats] = None, np.zeros(0)
        self.ready = wanted.copy()
        self.ready[wanted] = self._records["done"][: wanted.sum()] > 0

    def add(self, patches: Iterable[tuple[int, int]], encoded: Iterable[Encoded]) -> None:
        """``encoded`` holds the cells times the coding's weights. Only one thread may add."""
        for patch, (features, scores) in zip(patches, encoded, strict=True):
            steps = ((scores + self._coding.bias) / _STEP).clip(-32767, 32767)
            record = steps.round(), steps.mean((0, 1)).round(), features.clip(-6e4, 6e4), 1
            with writing(self._path):
                self._file.seek(int(self._numbers[patch]) * self._record.itemsize)
                self._file.write(np.array(record, self._record).tobytes())
                self._file.flush()
            self.ready[patch] = True

    def features(self, rows: Ints | int, columns: Ints | int) -> Floats:
        return np.asarray(self._records["features"][self._numbers[rows, columns]], np.float32)

    def codes(self, rows: Ints, columns: Ints) -> Floats:
        return np.asarray(self._records["code"][self._numbers[rows, columns]] * np.float32(_STEP))

    def window(self, top: int, left: int) -> Floats:
        """The mean code of the patch-sized window that starts at this cell."""
        rows, down = np.divmod(top + np.arange(self.grid)[:, None], self.grid)
        columns, across = np.divmod(left + np.arange(self.grid), self.grid)
        cells = self._records["cells"][self._numbers[rows, columns], down, across]
        return np.asarray(cells.mean((0, 1), np.float32) * _STEP)

    def scores(self, rows: Ints, columns: Ints, head: LinearHead, *, by_cell: bool) -> Floats:
        """(patches, G, G, C), where G is 1 unless ``by_cell``. The last result is remembered."""
        numbers = self._numbers[rows, columns]
        asked = numbers.tobytes(), head.content(), by_cell
        if (last := self._last)[0] != asked:
            codes = self._records["cells"] if by_cell else self._records["code"][:, None, None]
            self._last = last = asked, _times(codes, numbers, np.float32(_STEP) * head.weights)
        return last[1] + head.bias


def _times(codes: Ints, numbers: Ints, weights: Floats) -> Floats:
    """``codes[numbers] @ weights``, a few at a time, so that they stay in the processor's cache."""
    found = np.empty((len(numbers), *codes.shape[1:3], weights.shape[1]), np.float32)
    step = _CELLS_AT_ONCE // codes.shape[1] ** 2

    def score(starts: range) -> None:
        for start in starts:
            some = numbers[start : start + step]
            is_run = some[-1] - some[0] == len(some) - 1  # Which needs no copy.
            cells = (codes[some[0] : some[-1] + 1] if is_run else codes[some]).astype(np.float32)
            results = found[start : start + step].reshape(-1, weights.shape[1])
            np.matmul(cells.reshape(-1, len(weights)), weights, out=results)

    starts = range(0, len(numbers), step)
    list(prefetch(score, (starts[n : n + 64] for n in range(0, len(starts), 64))))
    return found


def _opened(path: Path) -> BinaryIO:
    """A cache that cannot be written is done without."""
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        return path.open("r+b")
    return tempfile.TemporaryFile()

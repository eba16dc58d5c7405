"""The projections of a slide's patches, which are written to the cache as they are computed."""

import os
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np

from tissuefit.common import cache
from tissuefit.common.outputs import explain_write_errors
from tissuefit.common.threads import prefetch
from tissuefit.common.types import Bools, Floats, Ints
from tissuefit.heads.linear import LinearHead
from tissuefit.runtime.program import EncodedPatch
from tissuefit.studio.projection import RandomProjection

#: Projections are kept as 16-bit multiples of this.
_STEP = 1 / 128
_POSITIONS_AT_ONCE = 300


class ProjectionStore:
    """A record for each patch that holds tissue. Patches are given as (rows, columns).

    Attributes:
        ready: Which of the slide's patches have been encoded.
    """

    def __init__(
        self, identity: object, wanted: Bools, grid: int, projection: RandomProjection
    ) -> None:
        self.grid, self._projection = grid, projection
        width, length = projection.weights.shape
        # ``done`` comes last, so a record that was cut short does not count.
        fields = [("positions", "i2", (grid, grid, length)), ("mean", "i2", length)]
        self._record = np.dtype([*fields, ("features", "f2", width), ("done", "i2")])
        self._numbers = wanted.cumsum().reshape(wanted.shape) - 1
        self._path = cache.entry_path(".cells", identity, projection.identity, wanted.tobytes())
        size = max(int(wanted.sum()), 1) * self._record.itemsize
        cache.make_room(size * (not self._path.exists()))
        with explain_write_errors(self._path):
            self._file = _opened(self._path)
            if os.fstat(self._file.fileno()).st_size != size:
                self._file.truncate(size)
            self._records = np.memmap(self._file, self._record, "r").view(np.ndarray)
        self._last: tuple[object, Floats] = None, np.zeros(0)
        self.ready = wanted.copy()
        self.ready[wanted] = self._records["done"][: wanted.sum()] > 0

    def add(self, patches: Iterable[tuple[int, int]], encoded: Iterable[EncodedPatch]) -> None:
        """Store patches encoded with the projection's weights. Only one thread may do this."""
        for patch, (features, scores) in zip(patches, encoded, strict=True):
            steps = ((scores + self._projection.bias) / _STEP).clip(-32767, 32767)
            record = steps.round(), steps.mean((0, 1)).round(), features.clip(-6e4, 6e4), 1
            with explain_write_errors(self._path):
                self._file.seek(int(self._numbers[patch]) * self._record.itemsize)
                self._file.write(np.array(record, self._record).tobytes())
                self._file.flush()
            self.ready[patch] = True

    def features(self, rows: Ints | int, columns: Ints | int) -> Floats:
        return np.asarray(self._records["features"][self._numbers[rows, columns]], np.float32)

    def projections(self, rows: Ints, columns: Ints) -> Floats:
        return np.asarray(self._records["mean"][self._numbers[rows, columns]] * np.float32(_STEP))

    def window(self, top: int, left: int) -> Floats:
        """The mean projection of the patch-sized window that starts at this grid position."""
        rows, down = np.divmod(top + np.arange(self.grid)[:, None], self.grid)
        columns, across = np.divmod(left + np.arange(self.grid), self.grid)
        positions = self._records["positions"][self._numbers[rows, columns], down, across]
        return np.asarray(positions.mean((0, 1), np.float32) * _STEP)

    def scores(self, rows: Ints, columns: Ints, head: LinearHead, *, by_position: bool) -> Floats:
        """A head's scores (patches, G, G, C). G is 1 unless ``by_position``.

        The latest result is cached.
        """
        numbers = self._numbers[rows, columns]
        key = numbers.tobytes(), head.content(), by_position
        if (last := self._last)[0] != key:
            projections = (
                self._records["positions"] if by_position else self._records["mean"][:, None, None]
            )
            self._last = last = (
                key,
                _times(projections, numbers, np.float32(_STEP) * head.weights),
            )
        return last[1] + head.bias


def _times(projections: Ints, numbers: Ints, weights: Floats) -> Floats:
    """``projections[numbers] @ weights``, in parts that fit in the processor's cache."""
    products = np.empty((len(numbers), *projections.shape[1:3], weights.shape[1]), np.float32)
    step = _POSITIONS_AT_ONCE // projections.shape[1] ** 2

    def score(starts: range) -> None:
        for start in starts:
            chunk = numbers[start : start + step]
            is_contiguous = chunk[-1] - chunk[0] == len(chunk) - 1  # A slice needs no copy.
            positions = (
                projections[chunk[0] : chunk[-1] + 1] if is_contiguous else projections[chunk]
            ).astype(np.float32)
            results = products[start : start + step].reshape(-1, weights.shape[1])
            np.matmul(positions.reshape(-1, len(weights)), weights, out=results)

    starts = range(0, len(numbers), step)
    list(prefetch(score, (starts[n : n + 64] for n in range(0, len(starts), 64))))
    return products


def _opened(path: Path) -> BinaryIO:
    """Open the cache file, or a temporary file if the cache cannot be written."""
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        return path.open("r+b")
    return tempfile.TemporaryFile()

"""A slide's encoded tiles, which are appended to a file in the cache as they are computed."""

import os
import tempfile
import threading
from collections.abc import Iterable
from contextlib import suppress
from functools import cache as once
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from tissuefit.common import cache
from tissuefit.common.outputs import explain_write_errors
from tissuefit.common.types import Bools, Floats, Ints

#: Tokens are kept as 16-bit multiples of this, which NumPy widens much faster than 16-bit floats.
TOKEN_STEP = np.float32(1 / 128)


class TileStore:
    """A record for each encoded tile, with its ``tokens`` and one ``extra`` array.

    The file holds only the tiles that were read, so a glance at a large slide takes little room.
    """

    _index: Ints
    _count: int
    _inode: int

    def __init__(
        self, identity: object, shape: tuple[int, ...], tokens: tuple[int, ...], extra: Any
    ) -> None:
        self._record = np.dtype([("tile", "i4", 2), ("tokens", "i2", tokens), ("extra", *extra)])
        self._path = _writable(cache.entry_path(".cells", identity, self._record.descr))
        self._shape, self._lock = shape, threading.RLock()
        self._forget()
        cache.make_room()

    @property
    def ready(self) -> Bools:
        """Which tiles (rows, columns) have been encoded."""
        return self.read()[0] >= 0

    def read(self) -> tuple[Ints, Any]:
        """The index of each tile's record, or -1 if it has none, and the records."""
        with self._lock:
            try:
                status = self._path.stat()
            except FileNotFoundError:  # The cache was cleared, so the tiles will be read again.
                self._forget()
                return self._index, np.zeros(0, self._record)
            count = status.st_size // self._record.itemsize
            if status.st_ino != self._inode or count < self._count:
                self._forget()
            records = _mapped(self._path, status.st_ino, self._record, count)
            if count > self._count:
                self._index = self._index.copy()
                self._index[*records["tile"][self._count :].T] = np.arange(self._count, count)
            self._count, self._inode = count, status.st_ino
            return self._index, records

    def add(self, tiles: Iterable[tuple[Ints, Floats, Any]]) -> None:
        """Store tiles, each given as its row and column, its tokens and its extra array."""
        content = b"".join(
            np.array(
                (at, (tokens / TOKEN_STEP).clip(-32767, 32767).round(), extra), self._record
            ).tobytes()
            for at, tokens, extra in tiles
        )
        with self._lock, explain_write_errors(self._path):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("ab", buffering=0) as file:
                size = os.fstat(file.fileno()).st_size
                if cut_short := size % self._record.itemsize:
                    file.truncate(size - cut_short)
                file.write(content)

    def _forget(self) -> None:
        self._index, self._count, self._inode = np.full(self._shape, -1, np.int32), 0, 0


@lru_cache(16)
def _mapped(path: Path, inode: int, record: Any, count: int) -> Any:
    """A file's records. Only a few files are held open, as a cohort may have thousands."""
    if not count:
        return np.zeros(0, record)
    return np.memmap(path, record, "r", shape=count).view(np.ndarray)


def _writable(path: Path) -> Path:
    """The cache file, or a temporary one if the cache cannot be written."""
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        return path
    return Path(_scratch().name, path.name)


@once
def _scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(ignore_cleanup_errors=True)

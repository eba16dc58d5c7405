"""One run at a time in an output folder, and clearing up after one that was killed."""

import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tissuefit.common.errors import TissuefitError
from tissuefit.common.outputs import SLIDE_SCRATCH, destination, made, writing

_LOCK, _UNFINISHED = ".tissuefit.lock", ".tissuefit.unfinished"
_log = logging.getLogger(__name__)


@contextmanager
def claimed(folder: Path, *, wait: bool = True) -> Iterator[None]:
    """Wait until no other run has the folder. The system frees the claim of one that dies."""
    import filelock

    path, held = destination(folder) / _LOCK, []
    lock = filelock.FileLock(path, on_acquired=lambda file: held.append(os.fstat(file)))
    with made(folder):
        with writing(folder):
            while not lock.is_locked:
                try:
                    lock.acquire(blocking=False)
                except filelock.Timeout:
                    if not wait:
                        raise TissuefitError(
                            f"{folder}: another run is using it. Stop that, or choose another -o."
                        ) from None
                    _log.info("Waiting for another run to finish with %s", folder)
                    lock.acquire()
                if not _is_at(path, held[-1]):  # The last run removed it as we opened it.
                    lock.release()
        try:
            for scratch in path.parent.glob(f"{SLIDE_SCRATCH}*"):
                shutil.rmtree(scratch, ignore_errors=True)
            yield
        finally:
            with suppress(OSError):
                path.unlink()
            lock.release()


def may_stand(folder: Path, result: Path, overwrite: bool) -> bool:
    """With ``overwrite``, only a result that was made since the replacing began may be kept."""
    try:
        began = (destination(folder) / _UNFINISHED).stat().st_mtime_ns if overwrite else 0
        return destination(result).stat().st_mtime_ns >= began
    except FileNotFoundError:
        return False


@contextmanager
def replacing(folder: Path, overwrite: bool) -> Iterator[None]:
    """Leave a mark if the block does not end, so that the same command resumes."""
    mark = destination(folder) / _UNFINISHED
    if overwrite and not mark.exists():
        with writing(folder):
            mark.touch()
    yield
    mark.unlink(missing_ok=True)


def _is_at(path: Path, file: os.stat_result) -> bool:
    try:
        return os.path.samestat(path.stat(), file)
    except FileNotFoundError:
        return False

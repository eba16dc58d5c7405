"""One run at a time in an output folder, and clearing up after one that was killed."""

import errno
import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from tissuefit.common.errors import TissuefitError
from tissuefit.common.outputs import SLIDE_SCRATCH, destination, made, writing

_LOCK, _UNFINISHED = ".tissuefit.lock", ".tissuefit.unfinished"
_LEASE, _LEASE_SECONDS = ".tissuefit.lease", 120
_CANNOT_LOCK = {errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.EINVAL}
_log = logging.getLogger(__name__)


@contextmanager
def claimed(folder: Path, *, wait: bool = True) -> Iterator[None]:
    """Wait until no other run has the folder. The claim of a run that dies is freed."""
    with made(folder) as place, ExitStack() as claim:
        with writing(folder):
            try:
                claim.enter_context(_system_lock(place / _LOCK, folder, wait))
            except OSError as error:
                if error.errno not in _CANNOT_LOCK:
                    raise
                (place / _LOCK).unlink(missing_ok=True)
                claim.enter_context(_lease(place / _LEASE, folder, wait))
        for scratch in place.glob(f"{SLIDE_SCRATCH}*"):
            shutil.rmtree(scratch, ignore_errors=True)
        yield


@contextmanager
def _system_lock(path: Path, folder: Path, wait: bool) -> Iterator[None]:
    import filelock

    held = []
    lock = filelock.FileLock(path, on_acquired=lambda file: held.append(os.fstat(file)))
    while not lock.is_locked:
        _acquire(lock, folder, wait)
        if not _is_at(path, held[-1]):  # The last run removed it as we opened it.
            lock.release()
    try:
        yield
    finally:
        with suppress(OSError):
            path.unlink()
        lock.release()


@contextmanager
def _lease(path: Path, folder: Path, wait: bool) -> Iterator[None]:
    """For a file system without locks, as some Lustre mounts are: a file that is kept fresh."""
    import filelock

    lease = filelock.SoftFileLease(path, lease_duration=_LEASE_SECONDS)
    _acquire(lease, folder, wait)
    try:
        yield
    finally:
        lease.release()


def _acquire(lock: Any, folder: Path, wait: bool) -> None:
    try:
        lock.acquire(blocking=False)
    except TimeoutError:
        if not wait:
            raise TissuefitError(
                f"{folder}: another run is using it. Stop that, or choose another -o."
            ) from None
        _log.info("Waiting for another run to finish with %s", folder)
        lock.acquire()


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

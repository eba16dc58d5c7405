"""Locks that let one run at a time use an output folder, and resuming after a killed run."""

import errno
import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from tissuefit.common.errors import TissuefitError
from tissuefit.common.outputs import (
    SLIDE_SCRATCH,
    created_folder,
    explain_write_errors,
    resolve_path,
)

_LOCK, _UNFINISHED = ".tissuefit.lock", ".tissuefit.unfinished"
_LEASE, _LEASE_SECONDS = ".tissuefit.lease", 120
_CANNOT_LOCK = {errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.EINVAL}
_log = logging.getLogger(__name__)


@contextmanager
def lock_folder(folder: Path, *, wait: bool = True) -> Iterator[None]:
    """Hold a folder's lock for the block. The lock of a run that dies is released.

    If another run holds it, this waits, or with ``wait=False`` raises ``TissuefitError``.
    """
    with created_folder(folder) as place, ExitStack() as locks:
        with explain_write_errors(folder):
            try:
                locks.enter_context(_system_lock(place / _LOCK, folder, wait))
            except OSError as error:
                if error.errno not in _CANNOT_LOCK:
                    raise
                (place / _LOCK).unlink(missing_ok=True)
                locks.enter_context(_lease(place / _LEASE, folder, wait))
        for scratch in place.glob(f"{SLIDE_SCRATCH}*"):
            shutil.rmtree(scratch, ignore_errors=True)
        yield


@contextmanager
def _system_lock(path: Path, folder: Path, wait: bool) -> Iterator[None]:
    import filelock

    locked_files = []
    lock = filelock.FileLock(path, on_acquired=lambda file: locked_files.append(os.fstat(file)))
    while not lock.is_locked:
        _acquire(lock, folder, wait)
        if not _is_at(path, locked_files[-1]):  # Its last holder has just deleted it.
            lock.release()
    try:
        yield
    finally:
        with suppress(OSError):
            path.unlink()
        lock.release()


@contextmanager
def _lease(path: Path, folder: Path, wait: bool) -> Iterator[None]:
    """A lock file that is renewed while it is held, for file systems without locks (Lustre)."""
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
                f"{folder}: another run is using it. Stop that run, or choose another folder."
            ) from None
        _log.info("Waiting for another run to finish with %s", folder)
        lock.acquire()


def can_keep_result(folder: Path, result: Path, overwrite: bool) -> bool:
    """Whether an existing result may be kept.

    With ``overwrite``, it is kept only if an interrupted run of this overwrite already made it.
    """
    try:
        overwrite_began = (
            (resolve_path(folder) / _UNFINISHED).stat().st_mtime_ns if overwrite else 0
        )
        return resolve_path(result).stat().st_mtime_ns >= overwrite_began
    except FileNotFoundError:
        return False


@contextmanager
def resumable_overwrite(folder: Path, overwrite: bool) -> Iterator[None]:
    """Leave a marker file if the block is interrupted, so that the same command can resume."""
    marker = resolve_path(folder) / _UNFINISHED
    if overwrite and not marker.exists():
        with explain_write_errors(folder):
            marker.touch()
    yield
    marker.unlink(missing_ok=True)


def _is_at(path: Path, file: os.stat_result) -> bool:
    try:
        return os.path.samestat(path.stat(), file)
    except FileNotFoundError:
        return False

"""Writing results: whole or not at all, and never over a file by accident."""

import csv
import hashlib
import json
import os
import platform
import re
import secrets
import shutil
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

import psutil

from tissuefit.common.errors import OutputError, TissuefitError, explained

#: How the names of our scratch folders start. Those of slides are cleared by the next run.
SCRATCH, SLIDE_SCRATCH = ".tissuefit-", ".tissuefit-slide-"
#: It names the computer and the process that made it.
_SCRATCH_NAME = re.compile(rf"{re.escape(SCRATCH)}(?:([0-9a-f]{{8}})-(\d{{1,9}})-)?[0-9a-f]{{8}}")
_ABANDONED_SECONDS = 24 * 3600
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|\.\d+)([eE][-+]?\d+)?|[-+]")


def destination(path: Path) -> Path:
    """Where a path leads. Left as typed, ``absent/../file`` would seem not to exist."""
    return Path(os.path.realpath(os.path.expanduser(path)))


def check_writable(path: Path, *, overwrite: bool) -> None:
    """Refuse, before any work is done, a file that cannot be written or would be lost."""
    with explained(f"{path}: cannot be written", "Choose another place.", OSError):
        target = destination(path)
        if target.is_dir():
            raise TissuefitError(f"{path}: is a folder. Give the name of a file to write.")
        if target.exists() and not overwrite:
            raise TissuefitError(
                f"{path}: already exists. Choose another name, or pass --overwrite to replace it."
            )
        folder = next((parent for parent in target.parents if parent.exists()), target.parent)
        probe = _unused_name(folder)
        probe.touch()
        probe.unlink()


def writing(path: Path) -> AbstractContextManager[None]:
    remedy = "Free some space or go elsewhere."
    return explained(f"{path}: cannot be written", remedy, OSError, as_a=OutputError)


@contextmanager
def made(folder: Path) -> Iterator[Path]:
    """Make a folder, and remove again whatever of it is new and is left empty."""
    created: list[Path] = []
    try:
        with writing(folder):
            folder = destination(folder)
            created = [path for path in (folder, *folder.parents) if not path.exists()]
            folder.mkdir(parents=True, exist_ok=True)
        yield folder
    finally:
        with suppress(OSError):
            for path in created:
                path.rmdir()


@contextmanager
def staged(folder: Path, prefix: str = SCRATCH) -> Iterator[Path]:
    """Yield a scratch folder whose files move into ``folder`` if the block succeeds.

    Each file appears whole, and other files in ``folder`` are left alone. After a failure
    nothing new remains, not even ``folder``.
    """
    with _scratch(folder, prefix) as scratch:
        yield scratch
        for file in _flushed(scratch):
            os.replace(file, scratch.parent / file.name)


@contextmanager
def staged_set(folder: Path, seal: str) -> Iterator[Path]:
    """As ``staged``, for files that belong together. The ``seal`` is there only if all are."""
    folder = destination(folder)
    with _scratch(folder.parent, SLIDE_SCRATCH) as scratch:
        yield scratch
        files = _flushed(scratch)
        if not folder.exists():
            scratch.rename(folder)
            return
        (folder / seal).unlink(missing_ok=True)
        for file in sorted(files, key=lambda file: file.name == seal):
            os.replace(file, folder / file.name)


@contextmanager
def _scratch(folder: Path, prefix: str) -> Iterator[Path]:
    with made(folder) as place, writing(folder):
        if prefix == SCRATCH:
            remove_abandoned_scratch(place)
        scratch = _unused_name(place, prefix)
        try:
            scratch.mkdir(parents=True)
            yield scratch
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def _flushed(folder: Path) -> list[Path]:
    """Its files, once they would outlast a power cut."""
    files = sorted(folder.iterdir())
    for file in filter(Path.is_file, files):
        with file.open("r+b") as opened:
            os.fsync(opened.fileno())
    return files


@contextmanager
def staged_file(path: Path, *, overwrite: bool) -> Iterator[Path]:
    """Yield a scratch path that becomes ``path`` if the block succeeds."""
    check_writable(path, overwrite=overwrite)
    with staged(path.parent) as scratch:
        yield scratch / path.name


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a table in which text that a spreadsheet would run as a formula stays text.

    None is written as NA.
    """
    with path.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
        writer = csv.writer(file)
        writer.writerow(map(_inert, header))
        writer.writerows([_inert(cell) for cell in row] for row in rows)


def write_rows(path: Path, rows: Sequence[Mapping[str, object]]) -> None:
    """Write a table with every column that any row has, and fractions to six places."""
    header = list(dict.fromkeys(key for row in rows for key in row))
    cells = (map(row.get, header) for row in rows)
    write_csv(
        path, header, ([round(c, 6) if isinstance(c, float) else c for c in row] for row in cells)
    )


def write_json(path: Path, content: object, *, indent: int | None = 2) -> None:
    path.write_text(json.dumps(content, indent=indent, allow_nan=False) + "\n", encoding="utf-8")


def _inert(cell: object) -> object:
    if cell is None:
        return "NA"
    runs = (
        isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) and not _NUMBER.fullmatch(cell)
    )
    return f"'{cell}" if runs else cell


def _unused_name(folder: Path, prefix: str = SCRATCH) -> Path:
    return folder / f"{prefix}{_this_computer()}-{os.getpid()}-{secrets.token_hex(4)}"


def _this_computer() -> str:
    return hashlib.sha256(os.fsencode(platform.node())).hexdigest()[:8]


def remove_abandoned_scratch(folder: Path) -> None:
    """Remove the scratch folders of runs that were killed."""
    for scratch in folder.glob(f"{SCRATCH}*"):
        with suppress(OSError):
            if (owner := _SCRATCH_NAME.fullmatch(scratch.name)) and (
                time.time() - scratch.stat().st_mtime > _ABANDONED_SECONDS
                or (owner[1] == _this_computer() and not psutil.pid_exists(int(owner[2])))
            ):
                shutil.rmtree(scratch)

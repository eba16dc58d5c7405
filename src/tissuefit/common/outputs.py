"""Writing results atomically, and never overwriting a file by accident."""

import hashlib
import json
import os
import platform
import re
import secrets
import shutil
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from itertools import batched, chain
from pathlib import Path

import psutil

from tissuefit.common.arguments import argument
from tissuefit.common.errors import OutputError, TissuefitError, explain_errors

#: The prefixes of our scratch folders. A slide's is removed when its folder is next locked.
SCRATCH, SLIDE_SCRATCH = ".tissuefit-", ".tissuefit-slide-"
#: The name of a scratch folder identifies the computer and the process that made it.
_SCRATCH_NAME = re.compile(rf"{re.escape(SCRATCH)}(?:([0-9a-f]{{8}})-(\d{{1,9}})-)?[0-9a-f]{{8}}")
_ABANDONED_SECONDS = 24 * 3600
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_NEEDS_QUOTES = re.compile(r'[",\r\n]')
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|\.\d+)([eE][-+]?\d+)?|[-+]")


def resolve_path(path: Path) -> Path:
    """The absolute path, with links followed.

    Without this, ``missing/../file`` would seem not to exist even if ``file`` does.
    """
    return Path(os.path.realpath(os.path.expanduser(path)))


def check_writable(path: Path, *, overwrite: bool) -> None:
    """Refuse, before any work is done, a path that is unwritable or must not be overwritten."""
    with explain_errors(f"{path}: cannot be written", "Choose another place.", OSError):
        target = resolve_path(path)
        if target.is_dir():
            raise TissuefitError(f"{path}: is a folder. Give the name of a file to write.")
        if target.exists() and not overwrite:
            raise TissuefitError(
                f"{path}: already exists. Choose another name, or pass "
                f"{argument('overwrite', True)} to replace it."
            )
        folder = next((parent for parent in target.parents if parent.exists()), target.parent)
        probe = _unused_name(folder)
        probe.touch()
        probe.unlink()


def explain_write_errors(path: Path) -> AbstractContextManager[None]:
    """Turn an ``OSError`` in the block into a message that names this path."""
    remedy = "Free some space, or write to another disk."
    return explain_errors(f"{path}: cannot be written", remedy, OSError, as_a=OutputError)


@contextmanager
def created_folder(folder: Path) -> Iterator[Path]:
    """Create a folder for the block. Afterwards, remove any new folder that is still empty."""
    created: list[Path] = []
    try:
        with explain_write_errors(folder):
            folder = resolve_path(folder)
            created = [path for path in (folder, *folder.parents) if not path.exists()]
            folder.mkdir(parents=True, exist_ok=True)
        yield folder
    finally:
        with suppress(OSError):
            for path in created:
                path.rmdir()


@contextmanager
def staged_folder(folder: Path, prefix: str = SCRATCH) -> Iterator[Path]:
    """Yield a scratch folder whose files move into ``folder`` if the block succeeds.

    Each file appears whole, and other files in ``folder`` are left alone. After a failure
    nothing new remains, not even ``folder``.
    """
    with _scratch(folder, prefix) as scratch:
        yield scratch
        for file in _flush_files(scratch):
            os.replace(file, scratch.parent / file.name)


@contextmanager
def staged_tree(folder: Path, check: Callable[[list[Path]], None]) -> Iterator[Path]:
    """Like ``staged_folder``, for files in subfolders too.

    ``check`` gets their paths within the folder before any is moved, and may refuse them.
    """
    with _scratch(folder, SCRATCH) as scratch:
        yield scratch
        folders = [scratch, *filter(Path.is_dir, scratch.rglob("*"))]
        files = [
            f.relative_to(scratch) for own in folders for f in _flush_files(own) if f.is_file()
        ]
        check(files)
        for file in files:
            (scratch.parent / file).parent.mkdir(exist_ok=True)
            os.replace(scratch / file, scratch.parent / file)


@contextmanager
def staged_together(folder: Path, marker: str) -> Iterator[Path]:
    """Yield a scratch folder for files that belong together, and then move them into ``folder``.

    The file named ``marker`` is moved last, so it is present only if all the others are.
    """
    folder = resolve_path(folder)
    with _scratch(folder.parent, SLIDE_SCRATCH) as scratch:
        yield scratch
        files = _flush_files(scratch)
        if not folder.exists():
            scratch.rename(folder)
            return
        (folder / marker).unlink(missing_ok=True)
        for file in sorted(files, key=lambda file: file.name == marker):
            os.replace(file, folder / file.name)


@contextmanager
def _scratch(folder: Path, prefix: str) -> Iterator[Path]:
    with created_folder(folder) as place, explain_write_errors(folder):
        if prefix == SCRATCH:
            remove_abandoned_scratch(place)
        scratch = _unused_name(place, prefix)
        try:
            scratch.mkdir(parents=True)
            yield scratch
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def _flush_files(folder: Path) -> list[Path]:
    """Force a folder's files onto the disk, so that they outlast a power cut, and list them."""
    files = sorted(folder.iterdir())
    for file in filter(Path.is_file, files):
        with file.open("r+b") as opened:
            os.fsync(opened.fileno())
    return files


@contextmanager
def staged_file(path: Path, *, overwrite: bool) -> Iterator[Path]:
    """Yield a scratch path that becomes ``path`` if the block succeeds."""
    check_writable(path, overwrite=overwrite)
    with staged_folder(path.parent) as scratch:
        yield scratch / path.name


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a table in which text that a spreadsheet would run as a formula stays text.

    None is written as NA.
    """
    write_csv_columns(path, header, [csv_cells(column) for column in zip(*rows, strict=True)])


def write_csv_columns(path: Path, header: Sequence[str], columns: Iterable[list[str]]) -> None:
    """Write a table whose columns come from ``csv_cells``."""
    lines = chain([csv_cells(header)], zip(*columns, strict=True))
    with path.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
        for batch in batched(map(",".join, lines), 10_000, strict=False):
            file.write("\r\n".join(batch) + "\r\n")


def csv_cells(values: Iterable[object]) -> list[str]:
    """A column as it is written. For a million rows, the csv module would take twice as long."""
    cells = [
        value if type(value) is str and value[:1] not in _FORMULA_STARTS else str(_inert(value))
        for value in values
    ]
    if not _NEEDS_QUOTES.search("".join(cells)):
        return cells
    return [f'"{c.replace('"', '""')}"' if _NEEDS_QUOTES.search(c) else c for c in cells]


def write_json(path: Path, content: object, *, indent: int | None = 2) -> None:
    path.write_text(json.dumps(content, indent=indent, allow_nan=False) + "\n", encoding="utf-8")


def _inert(cell: object) -> object:
    """A cell as it is written: NA for None, and a quote before text that looks like a formula."""
    if cell is None:
        return "NA"
    is_formula = (
        isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) and not _NUMBER.fullmatch(cell)
    )
    return f"'{cell}" if is_formula else cell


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

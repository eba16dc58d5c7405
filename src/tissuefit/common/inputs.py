"""Finding the user's files."""

import os
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

from tissuefit.common.errors import TissuefitError, short_reason
from tissuefit.common.frames import is_dataframe
from tissuefit.common.types import PathLike
from tissuefit.common.wording import short_list

MAX_DEPTH = 50
#: Files that lie beside images and slides, and that nobody expects to be read as one.
_COMPANIONS = (
    *(".csv", ".dat", ".geojson", ".gz", ".h5", ".html", ".ini", ".json", ".md", ".ndpa", ".opt"),
    *(".qpdata", ".qpproj", ".tfit", ".tsv", ".txt", ".xlsx", ".xml"),
    *(".annotations", ".log", ".md5", ".parcel"),
)
_ZARR_MARKS = (".zgroup", "zarr.json")


def as_list(values: Any) -> list[Any]:
    """Several values as a list. One path, name, table or other object becomes a list of one."""
    is_several = isinstance(values, Iterable) and not isinstance(values, str)
    return list(values) if is_several and not is_dataframe(values) else [values]


def existing_path(path: PathLike) -> Path:
    """The path, with ``~`` expanded. Raises ``TissuefitError`` if nothing is there."""
    if not isinstance(path, str | os.PathLike):
        raise TissuefitError(f"Expected the path of a file or folder, but got {type(path)}.")
    path = os.path.expanduser(path)
    if not os.path.exists(path):
        raise TissuefitError(f"{path}: no such file or folder. Check the path.")
    return Path(path)


def is_clutter(name: str) -> bool:
    """Whether a file or folder was left by an operating system or an editor."""
    return name.startswith((".", "~$")) or name.casefold() in {
        "__macosx",
        "thumbs.db",
        "desktop.ini",
    }


def is_zarr(path: Path) -> bool:
    return path.is_dir() and (
        path.suffix.lower() == ".zarr" or any((path / name).exists() for name in _ZARR_MARKS)
    )


def is_folder(path: Path) -> bool:
    """Whether a path is a folder to search. A Zarr store is not, because it is one image."""
    return path.is_dir() and not is_zarr(path)


def list_folder(folder: Path) -> list[Path]:
    """The contents of a folder in name order, without hidden and system files."""
    try:
        return [folder / name for name in sorted(os.listdir(folder)) if not is_clutter(name)]
    except OSError as error:
        raise TissuefitError(
            f"{folder}: cannot be listed ({short_reason(error)}). Check its permissions."
        ) from error


def files_under(folder: Path, _above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Every file below a folder. Links are followed, except back to a folder above."""
    if (real := folder.resolve()) in _above:
        return
    if len(_above) > MAX_DEPTH:
        raise TissuefitError(f"{folder}: is over {MAX_DEPTH} folders deep. Move the files up.")
    for child in list_folder(folder):
        if is_folder(child):
            yield from files_under(child, (*_above, real))
        else:
            yield child


def search_folder(
    folder: Path,
    suffixes: Collection[str],
    kind: str,
    is_wanted: Callable[[Path], bool] = lambda file: False,
) -> list[Path]:
    """The files below a folder that have these suffixes, or that ``is_wanted`` accepts.

    A warning names the files that were left out, except companion files such as tables.
    """
    files = list(files_under(folder))
    found = [file for file in files if file.suffix.lower() in suffixes or is_wanted(file)]
    if not found:
        raise TissuefitError(
            f"{folder}: holds no {kind}. Add {', '.join(sorted(suffixes))} files, or leave it out."
        )
    left_out = sorted(set(files) - set(found))
    if others := [file.name for file in left_out if not is_companion(file)]:
        warnings.warn(
            f"{folder}: left out {short_list(others)}, as not a known kind of {kind}.", stacklevel=2
        )
    return found


def is_companion(file: Path) -> bool:
    return file.suffix.lower() in _COMPANIONS or file.name.upper() == "DICOMDIR"


def find_files(
    sources: Iterable[PathLike],
    suffixes: Collection[str],
    kind: str,
    is_wanted: Callable[[Path], bool] = lambda file: False,
) -> list[Path]:
    """The files that were named, and the matching files inside the folders that were named."""
    return [
        file
        for path in map(existing_path, sources)
        for file in (search_folder(path, suffixes, kind, is_wanted) if is_folder(path) else [path])
    ]

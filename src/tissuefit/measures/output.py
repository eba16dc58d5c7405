"""The folder that measurements are written to."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tissuefit.cohort.resume import RECORD as COHORT_RECORD
from tissuefit.common.errors import TissuefitError
from tissuefit.common.outputs import check_writable, resolve_path, staged_tree, write_json
from tissuefit.data.slide_list import is_map_folder

#: It holds the hash of each file, so that a later run can tell which ones are its to remove.
RECORD = "measure.json"


@contextmanager
def staged_measurements(folder: Path, inputs: list[Path], *, overwrite: bool) -> Iterator[Path]:
    """Yield a scratch folder whose files all move into ``folder`` if the block succeeds.

    An earlier run's other files would not belong with them, so they go, unless they were edited.
    """
    place = resolve_path(folder)
    if any(is_map_folder(path) for path in (place, *place.glob("*/"))) or (
        (place / COHORT_RECORD).exists()
    ):
        raise TissuefitError(f"{folder}: holds maps. Choose another output folder.")
    check_writable(folder / RECORD, overwrite=overwrite)
    earlier, given = _unedited_files(place), set(map(resolve_path, inputs))

    def check(files: list[Path]) -> None:
        for file in files:
            if resolve_path(folder / file) in given:
                raise TissuefitError(f"{folder / file}: is also an input. Choose another folder.")
            check_writable(folder / file, overwrite=overwrite)

    with staged_tree(folder, check) as scratch:
        yield scratch
        written = _hashes(scratch)
        write_json(scratch / RECORD, written)
    for name in earlier - written.keys():
        if place / name not in given:
            (place / name).unlink()


def _unedited_files(folder: Path) -> set[str]:
    """The files that an earlier run wrote here, and that are still as it wrote them."""
    with suppress(OSError, ValueError, TypeError):
        recorded = dict(json.loads((folder / RECORD).read_bytes()))
        return {
            name
            for name, file in _files(folder)
            if name in recorded and recorded[name] == _hash(file)
        }
    return set()


def _hashes(folder: Path) -> dict[str, str]:
    return {name: _hash(file) for name, file in _files(folder)}


def _files(folder: Path) -> list[tuple[str, Path]]:
    found = sorted([*folder.glob("*"), *folder.glob("*/*")])
    return [(file.relative_to(folder).as_posix(), file) for file in found if file.is_file()]


def _hash(file: Path) -> str:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()

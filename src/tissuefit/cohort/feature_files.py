"""The HDF5 files that ``embed`` writes, and what each records of its slide."""

import io
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import h5py

from tissuefit.common.outputs import check_writable, explain_write_errors, resolve_path
from tissuefit.slides.identity import SlideIdentity


class _DeferringFile(io.FileIO):
    """A file that stores its first write error, because HDF5 cannot close a file after one."""

    error: OSError | None = None

    def write(self, data: Any) -> int:
        rest = memoryview(data).cast("B")
        size = len(rest)
        try:
            while rest and not self.error:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.error = error
        return size

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.error = self.error or error
            return size or 0


@contextmanager
def created(path: Path) -> Iterator[h5py.File]:
    """A new HDF5 file. If the disk fills up, one OSError is raised as it closes."""
    with _DeferringFile(path, "w+") as file:
        try:
            with h5py.File(file, "w") as store:
                yield store
        finally:
            if file.error:
                raise file.error


def record_slide(store: h5py.File, name: str, slide: Path) -> None:
    identity = SlideIdentity.of(slide, None)
    store.attrs.update(slide=_text(slide.name), place=identity.place)
    store.attrs["folders"] = " ".join(identity.folders)
    for dataset in store.values():
        dataset.attrs["name"] = _text(name)


def slide_of(record: Mapping[str, Any]) -> SlideIdentity:
    folders = tuple(record.get("folders", "").split())
    return SlideIdentity(record["slide"], record["slide_id"], record.get("place"), folders)


def read_records(folder: Path) -> dict[str, dict[str, Any]]:
    """The attributes of each of our files in a folder, by the file's name without its suffix."""
    records = {}
    for file in sorted(resolve_path(folder).glob("*.h5")):
        # The caller already holds the folder's lock, and some file systems cannot lock files.
        with suppress(OSError), h5py.File(file, locking=False) as store:
            if "slide_id" in store.attrs:
                records[file.stem] = dict(store.attrs)
    return records


def rename(file: Path, name: str, slide: Path) -> None:
    """Give a file the new name of its slide."""
    renamed = file.with_name(f"{name}.h5")
    check_writable(renamed, overwrite=False)
    with explain_write_errors(renamed):
        os.rename(resolve_path(file), resolve_path(renamed))
        with h5py.File(resolve_path(renamed), "r+", locking=False) as store:
            record_slide(store, name, slide)


def _text(name: str) -> str:
    """HDF5 takes only valid UTF-8, which a file's name need not be."""
    return name.encode(errors="backslashreplace").decode()

"""Recognising a slide again, by its content and by its location."""

import hashlib
import os
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tissuefit.common.inputs import list_folder
from tissuefit.slides import dicom
from tissuefit.slides.source import SlideSource

_SAMPLES, _SAMPLE_BYTES = 32, 1 << 17


class SlideIdentity(NamedTuple):
    """What a result records of its slide. Locations are hashed, so that it reveals no path.

    Attributes:
        file: The file's name.
        fingerprint: A hash of its content, or None if it could not be opened.
        place: A hash of the file's path.
        folders: Hashes of the folder that held it, and then of each folder above that.
    """

    file: str
    fingerprint: str | None
    place: str | None = None
    folders: tuple[str, ...] = ()

    @classmethod
    def of(cls, path: Path, fingerprint: str | None) -> SlideIdentity:
        folders = map(_hash, Path(os.path.abspath(path)).parents)
        return cls(path.name, fingerprint, place_of(path), tuple(folders))


def files_of(path: Path) -> list[Path]:
    """All the files that hold a slide. The first is the same, whichever of them is given."""
    if path.suffix.lower() == ".mrxs" and (folder := path.with_suffix("")).is_dir():
        return [path, *list_folder(folder)]
    return dicom.series_of(path) if dicom.is_dicom(path) else [path]


def fingerprint(source: SlideSource) -> str:
    """A hash that tells one slide's content from another's."""
    return sample_hash(files_of(source)[0]) if isinstance(source, Path) else source.fingerprint


def sample_hash(file: Path) -> str:
    """A hash of a file's length, and of samples that are spread through it."""
    size = file.stat().st_size
    digest = hashlib.sha256(b"%d" % size)
    with file.open("rb") as opened:
        for offset in np.linspace(0, max(size - _SAMPLE_BYTES, 0), _SAMPLES).astype(int).tolist():
            opened.seek(offset)
            digest.update(opened.read(_SAMPLE_BYTES))
    return digest.hexdigest()[:16]


def last_modified(source: SlideSource) -> str:
    """A value that changes when any of a slide's files is written to, added or removed."""
    files = files_of(source.expanduser()) if isinstance(source, Path) else []
    return str(sum(file.stat().st_mtime_ns for file in files))


def place_of(path: Path) -> str:
    return _hash(os.path.realpath(path))


def find_gone(
    earlier: Mapping[str, SlideIdentity], slides: Collection[Path], searched: Iterable[Path]
) -> set[str]:
    """The names of the earlier slides whose files are no longer there.

    Only the folders that hold ``slides``, and the ``searched`` folders, are checked.
    """
    places = set(map(place_of, slides))
    roots = {_hash(os.path.abspath(folder)) for folder in searched}
    beside = {_hash(os.path.abspath(path.parent)): path.parent for path in slides}

    def is_gone(old: SlideIdentity) -> bool:
        if not old.folders or old.place in places:
            return False
        if folder := beside.get(old.folders[0]):
            return not (folder / old.file).exists()
        return not roots.isdisjoint(old.folders)

    return {name for name, old in earlier.items() if is_gone(old)}


def is_deleted(old: SlideIdentity, slides: Iterable[Path]) -> bool:
    """Whether an earlier slide's file is gone, whichever folder it was in.

    Its folders are known only by their hashes. They are found by going down from the nearest one
    that also holds any of ``slides``.
    """
    known = {
        _hash(above): above for path in slides for above in Path(os.path.abspath(path)).parents
    }
    depth = next((depth for depth, above in enumerate(old.folders) if above in known), None)
    if depth is None:
        return False
    folder = known[old.folders[depth]]
    for wanted in reversed(old.folders[:depth]):
        try:
            folder = next(inner for inner in folder.iterdir() if _hash(inner) == wanted)
        except StopIteration:
            return True
        except OSError:  # A folder that cannot be listed may still hold it.
            return False
    return not os.path.exists(folder / old.file)


def recognise(
    slides: Mapping[Path, SlideIdentity],
    earlier: Mapping[str, SlideIdentity],
    gone: Collection[str],
    *,
    rescans: bool,
) -> dict[Path, str]:
    """Match slides to the names of the ``earlier`` ones. No name is used twice.

    A slide is known by its place and content together, or else by its content, if it has kept its
    file name or its earlier file is ``gone``.

    Args:
        rescans: Whether another scan in a slide's place counts as that slide.
    """
    rules: list[Callable[[SlideIdentity, bool], object]] = [
        lambda identity, is_gone: (
            identity.place and (identity.place, None if rescans else identity.fingerprint)
        ),
        lambda identity, is_gone: identity.fingerprint and (identity.fingerprint, identity.file),
        lambda identity, is_gone: is_gone and identity.fingerprint,
    ]
    names: dict[Path, str] = {}
    unclaimed = dict(earlier)
    for key_of in rules:
        by_key = {key_of(old, name in gone): name for name, old in unclaimed.items()}
        for path, identity in slides.items():
            if path not in names and (key := key_of(identity, True)) and key in by_key:
                names[path] = by_key.pop(key)
                del unclaimed[names[path]]
    return names


def _hash(path: str | Path) -> str:
    return hashlib.sha256(os.fsencode(path)).hexdigest()[:16]

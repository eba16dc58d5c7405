"""A distinct, safe name for each slide's results."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from tissuefit.slides.identity import SlideIdentity, find_gone, is_deleted, recognise
from tissuefit.slides.readers import stem_of

_RESERVED_ON_WINDOWS = re.compile(r"^(con|prn|aux|nul|com\d|lpt\d)(?= *(\.|$))", re.IGNORECASE)


class ResultNames(NamedTuple):
    """The name of each slide's result, matched against the results that a folder already holds.

    Attributes:
        renamed: The new name of each result whose slide's file was renamed, by its old name.
        gone: The results whose slides are no longer at their recorded paths.
    """

    names: dict[Path, str]
    renamed: dict[str, str]
    gone: set[str]


def name_results(
    slides: Mapping[Path, SlideIdentity],
    earlier: Mapping[str, SlideIdentity],
    searched: Iterable[Path],
    reserved: Collection[str],
    listed_before: Collection[str] = (),
) -> ResultNames:
    """Name each slide's result. An existing result keeps its name unless its slide was renamed.

    ``listed_before`` names the results whose slides were listed, in an earlier run, by the input
    tables that this run was given.
    """
    places = {identity.place for identity in slides.values()}
    unlisted = {name for name in listed_before if earlier[name].place not in places}
    gone = find_gone(earlier, slides, searched)
    gone |= {name for name in unlisted if is_deleted(earlier[name], slides)}
    moved = gone | unlisted
    known = recognise(slides, earlier, moved, rescans=True)
    kept = {
        path: name
        for path, name in known.items()
        if name not in moved
        or earlier[name].file == path.name
        or _stem(path).lower() == name.lower()
    }
    # A missing file that never opened, such as an unfinished download, frees its name for reuse.
    taken = [name for name, old in earlier.items() if old.fingerprint or name not in gone]
    names = kept | new_names([path for path in slides if path not in kept], [*reserved, *taken])
    renamed = {name: names[path] for path, name in known.items() if path not in kept}
    return ResultNames(names, renamed, gone - {*known.values(), *names.values()})


def new_names(slides: Collection[Path], reserved: Iterable[str]) -> dict[Path, str]:
    """For each slide, a name that no other has, even where letter case is ignored."""
    taken = {name.casefold() for name in reserved}
    uses = Counter(_stem(path).casefold() for path in slides)
    named = {}
    for path in slides:
        stem = _stem(path)
        if uses[stem.casefold()] > 1 or stem.casefold() in taken:
            stem = _safe(f"{path.absolute().parent.name}_{stem}_{path.suffix[1:]}")
        name, copies = stem, 1
        while name.casefold() in taken:
            copies += 1
            name = f"{stem}_{copies}"
        taken.add(name.casefold())
        named[path] = name
    return named


def _stem(path: Path) -> str:
    return _safe(stem_of(path))


def _safe(name: str) -> str:
    """A name that is valid on Windows too, and that cannot be ``..``."""
    return _RESERVED_ON_WINDOWS.sub(r"\1_", name.strip(". ") or "slide")

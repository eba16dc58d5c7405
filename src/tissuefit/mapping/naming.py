"""A distinct, safe name for each slide's results."""

import hashlib
import os
from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path

from tissuefit.slides.readers import stem_of

#: A slide's file name and fingerprint. One that cannot be opened has no fingerprint.
Identity = tuple[str, str | None]


def name_slides(
    slides: Mapping[Path, str | None],
    earlier: Mapping[str, Identity],
    reserved: Collection[str] = (),
) -> dict[Path, str]:
    """For each slide, given with its fingerprint, a name.

    A slide that has results already keeps its name, and no slide takes the name of another, even
    where letter case is ignored.
    """
    known: dict[Identity, list[str]] = {}
    for name, identity in earlier.items():
        known.setdefault(identity, []).append(name)
    taken = {name.casefold() for name in (*reserved, *earlier)}
    uses = Counter(_stem(path).casefold() for path in slides)
    named = {}
    for path, fingerprint in slides.items():
        if names := known.get((path.name, fingerprint)):
            named[path] = names.pop(0)
            continue
        stem = _stem(path)
        if uses[stem.casefold()] > 1 or stem.casefold() in taken:
            stem = f"{path.absolute().parent.name}_{stem}_{path.suffix[1:]}".lstrip(".")
        name, copies = stem, 1
        while name.casefold() in taken:
            copies += 1
            name = f"{stem}_{copies}"
        taken.add(name.casefold())
        named[path] = name
    return named


def place_of(path: Path) -> str:
    """Where a file lies, as a hash: a slide that is replaced there keeps its name."""
    return hashlib.sha256(os.fsencode(os.path.realpath(path))).hexdigest()[:16]


def _stem(path: Path) -> str:
    # Windows drops trailing dots and spaces, and two dots would leave the folder.
    return stem_of(path).strip(". ") or "slide"

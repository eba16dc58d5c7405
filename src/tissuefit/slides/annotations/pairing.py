"""Which slide each annotation file belongs to, by name."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from pathlib import Path

from tissuefit.common.errors import TissuefitError
from tissuefit.slides.readers import stem_of

#: What QuPath adds to a file's name for one of its images, and people to the name of a drawing.
_ADDITIONS = re.compile(
    r"(?<=\.\w{3}) - .*|(?<=\.\w{4}) - .*|[-_. ](annotations?|mask|regions|rois?)$", re.IGNORECASE
)
#: A patient's TCGA barcode, and then each further part of a sample's and a slide's.
_BARCODE = re.compile(r"(tcga-\w\w-\w{4})((?:-[^\W_]+)*)(?=[._]|$)")


def barcodes_of(slide: Path) -> list[str]:
    """The TCGA barcodes that begin a slide's name, in lower case: its patient's to its own."""
    found = _BARCODE.match(slide.name.casefold())
    return list(accumulate([found[1], *re.findall(r"-\w+", found[2])])) if found else []


def pair(slides: Iterable[Path], names: Mapping[Path, str]) -> dict[Path, list[Path]]:
    """The files of each slide that has any. ``names`` gives each file's name without its suffix.

    ``a`` and ``a.svs`` both name the slide ``a.svs``. Of several such, the nearest is meant.
    A TCGA barcode names the one slide that has it.
    """
    by_name, by_barcode, with_slides = defaultdict(list), defaultdict(list), set()
    for slide in slides:
        with_slides.add(_folder(slide))
        for name in {_key(slide.name), _key(slide.stem), _key(stem_of(slide))}:
            by_name[name].append(slide)
        for barcode in barcodes_of(slide):
            by_barcode[barcode].append(slide)
    folders = defaultdict(set)
    for file, name in names.items():
        folders[_key(name)].add(_folder(file))

    paired = defaultdict(list)
    for file, name in names.items():
        bare = _key(_ADDITIONS.sub("", name))
        candidates = by_name.get(_key(name)) or by_name.get(bare, [])
        if not candidates and bare in by_barcode:
            paired[_only(by_barcode[bare], file)].append(file)
            continue
        # Labs call every patient's slide HE.svs, so a name alone may lead to another patient.
        if _folder(file) in with_slides:
            candidates = [slide for slide in candidates if _folder(slide) == _folder(file)]
        elif len(folders[_key(name)]) > 1:
            own = set(_folder(file)).difference(*(folders[_key(name)] - {_folder(file)}))
            candidates = [slide for slide in candidates if own.intersection(_folder(slide))]
        nearness = {slide: _nearness(slide, file) for slide in candidates}
        nearest = [slide for slide in candidates if nearness[slide] == max(nearness.values())]
        if nearest:
            paired[_only(nearest, file)].append(file)
    return dict(paired)


def _only(slides: Sequence[Path], file: Path) -> Path:
    if len(slides) > 1:
        raise TissuefitError(
            f"{file}: could belong to {slides[0]} or to {slides[1]}. Put it beside its "
            f"slide, with the slide's whole name, as in {slides[0].name}{file.suffix}."
        )
    return slides[0]


def _key(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _folder(path: Path) -> tuple[str, ...]:
    return Path(os.path.abspath(path)).parent.parts


def _nearness(slide: Path, file: Path) -> tuple[int, bool]:
    """How many folder names they share. A scan wins over a picture of it."""
    is_picture = slide.suffix.lower() in {".jpeg", ".jpg", ".png"}
    return len(set(_folder(slide)) & set(_folder(file))), not is_picture

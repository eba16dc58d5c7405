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

#: Endings that are not part of a slide's name: the image name that QuPath appends, and words such
#: as "_annotations" that people append.
_ADDITIONS = re.compile(
    r"(?<=\.\w{3}) - .*|(?<=\.\w{4}) - .*|[-_. ](annotations?|mask|regions|rois?)$", re.IGNORECASE
)
#: A TCGA barcode: the patient's part, and then the parts that identify the sample and the slide.
_BARCODE = re.compile(r"(tcga-\w\w-\w{4})((?:-[^\W_]+)*)(?=[._]|$)")


def barcodes_of(slide: Path) -> list[str]:
    """The TCGA barcodes that begin a slide's name, in lower case, from the patient's onwards."""
    found = _BARCODE.match(slide.name.casefold())
    return list(accumulate([found[1], *re.findall(r"-\w+", found[2])])) if found else []


def pair(slides: Iterable[Path], names: Mapping[Path, str]) -> dict[Path, list[Path]]:
    """The files of each slide that has any. ``names`` gives each file's name without its suffix.

    ``a`` and ``a.svs`` both name the slide ``a.svs``. If several slides match, the one in the
    nearest folder is chosen. A TCGA barcode names the one slide that has it.
    """
    by_name, by_barcode, slide_folders = defaultdict(list), defaultdict(list), set()
    for slide in slides:
        slide_folders.add(_folder(slide))
        for name in {_key(slide.name), _key(slide.stem), _key(stem_of(slide))}:
            by_name[name].append(slide)
        for barcode in barcodes_of(slide):
            by_barcode[barcode].append(slide)
    folders = defaultdict(set)
    for file, name in names.items():
        folders[_key(name)].add(_folder(file))

    paired = defaultdict(list)
    for file, name in names.items():
        bare_name = _key(_ADDITIONS.sub("", name))
        candidates = by_name.get(_key(name)) or by_name.get(bare_name, [])
        if not candidates and bare_name in by_barcode:
            paired[_only(by_barcode[bare_name], file)].append(file)
            continue
        # Labs call every patient's slide HE.svs, so a name alone may lead to another patient.
        if _folder(file) in slide_folders:
            candidates = [slide for slide in candidates if _folder(slide) == _folder(file)]
        elif len(folders[_key(name)]) > 1:
            unique_parts = set(_folder(file)).difference(*(folders[_key(name)] - {_folder(file)}))
            candidates = [
                slide for slide in candidates if unique_parts.intersection(_folder(slide))
            ]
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
    """How many folder names a slide and a file share. In a tie, a scan beats a JPEG or PNG."""
    is_picture = slide.suffix.lower() in {".jpeg", ".jpg", ".png"}
    return len(set(_folder(slide)) & set(_folder(file))), not is_picture

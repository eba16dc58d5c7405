"""Opening a folder that ``map`` wrote: finding the slides and the model that it was made from.

Such a folder records their names and identities but not their paths, so they are sought near it.
"""

import math
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from tissuefit.api import load
from tissuefit.cohort.resume import RECORD, ResultsFolder
from tissuefit.cohort.slides import CohortSlide
from tissuefit.common.errors import TissuefitError
from tissuefit.common.inputs import is_folder, list_folder
from tissuefit.data.slide_list import ListedSlide, is_map_folder
from tissuefit.model.classifier import Classifier
from tissuefit.slides.identity import place_of
from tissuefit.slides.readers import open_slide
from tissuefit.slides.scale import AGREEMENT, StatedScale
from tissuefit.studio.config import can_be_corrected

#: How many levels of folders are searched, below the one that holds the maps' folder.
_DEPTH = 3
_MAX_FILES = 200_000


class ReviewedMaps:
    """A folder of maps that is opened to be reviewed."""

    def __init__(self, path: Path) -> None:
        self.path, self._slides = path, ResultsFolder(path).slides()
        self._nearby: dict[str, list[Path]] = defaultdict(list)
        for file in _files_near(Path(os.path.abspath(path)).parent):
            self._nearby[file.name].append(file)

    @staticmethod
    def is_one(path: Path) -> bool:
        return (path / RECORD).is_file()

    def find_slides(self, given: Sequence[ListedSlide]) -> tuple[list[ListedSlide], list[str]]:
        """The given slides and the other mapped ones, and the file names of any not found.

        A slide with no patient gets the one that the maps record.
        """
        slides, missing = {slide.path: slide for slide in given}, []
        by_name = defaultdict(list)
        for slide in given:
            by_name[slide.path.name].append(slide.path)
        for mapped in self._slides:
            entry = mapped.entry
            candidates = [*by_name[entry.file], *self._nearby[entry.file]]
            if path := next((file for file in candidates if _is_slide_of(mapped, file)), None):
                slide = slides.get(path, ListedSlide(path))
                slides[path] = slide._replace(
                    patient=slide.patient or entry.patient,
                    columns=slide.columns or tuple(entry.columns.items()),
                )
            else:
                missing.append(entry.file)
        return list(slides.values()), missing

    def find_model(self, device: str) -> Classifier | None:
        """The model that made the maps, if it lies near them and can be corrected."""
        wanted = {s.summary.model_run.model.get("identity") for s in self._slides if s.summary}
        for name, files in self._nearby.items():
            for file in files if name.lower().endswith(".tfit") else ():
                with suppress(TissuefitError):
                    model = load(file, device=device)._classifier
                    if model.identity in wanted and can_be_corrected(model):
                        return model
        return None

    def stated_scale(self, slides: Sequence[ListedSlide]) -> StatedScale:
        """The scale that ``map`` must have been told, because a slide's file does not record it."""
        used = {s.summary.slide.slide_id: s.summary.slide.mpp_x for s in self._slides if s.summary}
        stated = StatedScale()
        for listed in slides:
            with suppress(TissuefitError), open_slide(listed.path) as slide:
                mpp = used.get(slide.fingerprint())
                if mpp and slide.mpp is None:
                    stated = StatedScale(mpp)
                elif mpp and slide.mpp and not math.isclose(slide.mpp[0], mpp, rel_tol=AGREEMENT):
                    return StatedScale(mpp, force=True)
        return stated


def _is_slide_of(mapped: CohortSlide, file: Path) -> bool:
    if not mapped.summary:
        return place_of(file) == mapped.entry.source
    with suppress(TissuefitError), open_slide(file) as slide:
        return slide.fingerprint() == mapped.summary.slide.slide_id
    return False


def _files_near(root: Path) -> Iterator[Path]:
    """The files in a folder and a few levels below it, nearest first."""
    folders, seen = [root], 0
    for _ in range(_DEPTH + 1):
        children = []
        for folder in folders:
            with suppress(TissuefitError):
                if seen < _MAX_FILES and not is_map_folder(folder):
                    children += (listing := list_folder(folder))
                    seen += len(listing)
        folders = [child for child in children if is_folder(child)]
        yield from (child for child in children if not is_folder(child))

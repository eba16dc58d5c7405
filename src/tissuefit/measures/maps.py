"""The folder of maps that is measured. Nothing in it is ever written to."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tissuefit.cohort.resume import ResultsFolder, read_summary
from tissuefit.cohort.slides import CohortEntry, CohortSlide
from tissuefit.common.errors import TissuefitError
from tissuefit.common.inputs import existing_path
from tissuefit.common.outputs import resolve_path
from tissuefit.common.types import PathLike
from tissuefit.data.slide_list import SUMMARY, ListedSlide, is_map_folder
from tissuefit.mapping.layers import LAYERS
from tissuefit.mapping.ratios import Ratio
from tissuefit.mapping.roi import pair_regions
from tissuefit.mapping.summary import AreaUnit, MapSettings


class FinishedMaps(NamedTuple):
    """Maps of one model and one set of options, with the slides that failed.

    Attributes:
        folders: The folder of each slide's map, by the slide's name.
        model: The model's description.
        ratios: Those that ``map`` was last asked for.
    """

    path: Path
    slides: list[CohortSlide]
    folders: Mapping[str, Path]
    model: Mapping[str, Any]
    settings: MapSettings
    ratios: list[Ratio]

    @classmethod
    def read(cls, source: PathLike) -> FinishedMaps:
        """Read the summaries in a cohort's folder, or in the folder of one map."""
        path = existing_path(source)
        if is_map_folder(path) and (summary := read_summary(path / SUMMARY)):
            slide = CohortSlide(resolve_path(path).name, CohortEntry(summary.slide.slide), summary)
            slides, folders, ratios = [slide], {slide.name: path}, []
        else:
            results = ResultsFolder(path)
            slides, ratios = results.slides(), results.ratios
            folders = {slide.name: path / slide.name for slide in slides}
        summaries = {slide.name: slide.summary for slide in slides if slide.summary}
        if not summaries:
            raise TissuefitError(f"{path}: holds no finished map. Give a folder that map wrote.")
        first = next(iter(summaries.values()))
        for name, summary in summaries.items():
            if not (folders[name] / LAYERS).is_file():
                raise TissuefitError(
                    f"{folders[name]}: has no {LAYERS}, which measuring needs. Run map again."
                )
            if not summary.is_like(first.model_run.model["identity"], first.settings):
                raise TissuefitError(
                    f"{folders[name]}: was mapped with another model or other options than the "
                    "maps beside it, and the tables would mix them. Measure it on its own."
                )
        return cls(path, slides, folders, first.model_run.model, first.settings, ratios)

    @property
    def classes(self) -> list[str]:
        return list(self.model["classes"])

    @property
    def unit(self) -> AreaUnit:
        return "mm2" if self.model["mpp"] else "px"

    def stand_in_paths(self) -> dict[str, Path]:
        """A path for each slide, to pair other files with by name. The maps record no true one.

        Slides whose files share a name go by the names of their maps.
        """
        uses = Counter(slide.entry.file.casefold() for slide in self.slides)
        paths = {}
        for slide in self.slides:
            file = slide.entry.file
            name = file if uses[file.casefold()] == 1 else slide.name + Path(file).suffix
            paths[slide.name] = self.folders[slide.name] / name
        return paths

    def region_files(self, source: Path) -> dict[str, tuple[Path, ...]]:
        """Each slide's region files, from a file or a folder."""
        paths = self.stand_in_paths()
        fingerprints = {paths[s.name]: s.summary.slide.slide_id for s in self.slides if s.summary}
        paired = pair_regions(list(map(ListedSlide, paths.values())), source, fingerprints)
        return {name: slide.regions or () for name, slide in zip(paths, paired, strict=True)}

    def slide_named(self) -> dict[str, str]:
        """Each slide's name, under every way in which a table may write it, in lower case."""
        spellings = {
            spelling.casefold(): name
            for name, path in self.stand_in_paths().items()
            for spelling in (path.stem, path.name)
        }
        return spellings | {slide.name.casefold(): slide.name for slide in self.slides}

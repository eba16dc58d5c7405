"""Opening the slides and their labels. Whatever is left out is listed for the page to show."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from threadpoolctl import threadpool_limits

from tissuefit.cohort.batch import check_slides, report_unreadable
from tissuefit.common.arguments import argument
from tissuefit.common.errors import TissuefitError
from tissuefit.common.locks import lock_folder
from tissuefit.common.wording import short_list
from tissuefit.data.example import Scan
from tissuefit.data.slide_list import ListedSlide, SlideListSource, list_slides
from tissuefit.data.sources import annotations_near
from tissuefit.mapping.mapper import open_view
from tissuefit.slides.annotations.files import read_annotations
from tissuefit.studio.config import StudioConfig
from tissuefit.studio.labels.drawings import Drawings
from tissuefit.studio.labels.label_folder import RECORD, LabelFolder, SlideRecord
from tissuefit.studio.review import ReviewedMaps
from tissuefit.studio.slide_state import SlideState
from tissuefit.studio.study import Study
from tissuefit.studio.workspace import Workspace


@contextmanager
def open_workspace(
    sources: Sequence[SlideListSource], folder: Path, config: StudioConfig
) -> Iterator[Workspace]:
    """Lock a label folder, and work on these slides, folders, tables or folders of maps."""
    # The studio's matrices are small, and idle BLAS threads would spin on the cores that it needs.
    with lock_folder(folder, wait=False), threadpool_limits(1, "blas"):
        workspace = Workspace(_open_study(sources, LabelFolder(folder), config))
        try:
            yield workspace
        finally:
            workspace.close()


def _open_study(
    sources: Sequence[SlideListSource], folder: LabelFolder, stated: StudioConfig
) -> Study:
    paths = [Path(s).expanduser() for s in sources if isinstance(s, str | os.PathLike)]
    maps = [path for path in paths if ReviewedMaps.is_one(path)]
    if len(maps) > 1:
        raise TissuefitError(f"{maps[1]}: is a second folder of maps. Review one at a time.")
    sources = [
        source
        for source in sources
        if not (isinstance(source, str | os.PathLike) and Path(source).expanduser() in maps)
    ]
    listed = list_slides(sources) if sources or not maps else []
    config, notices = stated.with_remembered(folder), list[str]()
    if maps:
        listed, config = _with_reviewed_maps(ReviewedMaps(maps[0]), listed, config, notices)
    if folder.corrected_model_id and not config.base_model:
        notices.append(
            f"These labels corrected the model {folder.corrected_model_id}, which is not in use "
            f"now. To build on it, start again with {argument('model')}."
        )
    if (base := config.base_model) and base.dense and not base.statistics:
        notices.append(
            f"The starting model was saved with {argument('summary', False)}. You can correct its "
            "classes, but it cannot be saved with a new one."
        )
    geometry = config.geometry(listed)
    checked = check_slides(listed, lambda path: open_view(path, geometry, config.scale))
    report_unreadable(checked)

    folder.remember(config.to_remember(), config.base_model)
    readable = {c.slide: c.fingerprint for c in checked if c.fingerprint}
    scale = folder.settings.scale
    names = folder.enter(
        {
            slide.path: SlideRecord(os.path.abspath(slide.path), id_, slide.patient, scale=scale)
            for slide, id_ in readable.items()
        }
    )
    study = Study(config, geometry, folder, Drawings(folder, config.base_model), notices)
    study.reviewed = maps[0] if maps else None
    study.unreadable = [(c.slide.path.name, c.error) for c in checked if c.error]
    study.cohort = [
        s._replace(patient=folder.slides[names[s.path]].patient) if s in readable else s
        for s in (c.slide for c in checked)
    ]
    _open_slides(study, {names[slide.path]: slide for slide in readable}, sources)
    if (folder.path / RECORD).exists() or config.base_model or study.labels():
        folder.save(study.drawings.classes, {})
    return study


def _with_reviewed_maps(
    maps: ReviewedMaps, given: Sequence[ListedSlide], config: StudioConfig, notices: list[str]
) -> tuple[list[ListedSlide], StudioConfig]:
    """Add the slides of these maps, and take their model and scale unless others were chosen."""
    listed, missing = maps.find_slides(given)
    remedy = "Give the slides' folder too, after the folder of maps."
    if not listed:
        raise TissuefitError(f"{maps.path}: none of its slides lies near it. {remedy}")
    if missing:
        notices.append(f"{short_list(missing)} could not be found. {remedy}")
    if not (config.base_model or config.chooses_features):
        config = replace(config, base_model=maps.find_model(config.device))
        if not config.base_model:
            notices.append(
                "The model of these maps was not found, or cannot be corrected. Strokes will "
                f"train a new one, unless you start again with {argument('model')}."
            )
    return listed, config if config.scale.mpp else replace(config, scale=maps.stated_scale(listed))


def _open_slides(
    study: Study, given: dict[str, ListedSlide], sources: Sequence[SlideListSource]
) -> None:
    """Open the given slides, and the others that were labelled here, which the model needs too."""
    folder = study.folder
    slides = given | {
        name: ListedSlide(Path(e.path), annotations=(Path(e.annotations),) if e.annotations else ())
        for name, e in folder.slides.items()
        if e.labelled and name not in given
    }
    near = annotations_near([s.path for s in slides.values() if s.path.exists()], sources)
    named = {file.resolve() for slide in slides.values() for file in slide.annotations or ()}
    study.notices += [
        message
        for file, message in near.unpaired.items()
        if not folder.owns(file) and file.resolve() not in named
    ]
    for name, listed in slides.items():
        files = listed.annotations or near.by_slide.get(listed.path, [])
        try:
            _open_slide(study, name, [file for file in files if not folder.owns(file)])
        except TissuefitError as error:
            if listed.path.name not in dict(study.unreadable):
                study.unreadable.append((name, str(error)))
            study.left_out.append(name)
    for name in folder.slides.keys() - study.drawings.drawn.keys():
        if name not in given and (file := folder.file_of(name)):
            try:
                study.drawings.load(name, read_annotations(file).shapes)
            except TissuefitError as error:
                study.notices.append(str(error))


def _open_slide(study: Study, name: str, sources: Sequence[Path]) -> None:
    """Open a slide with its labels: the studio's own file, or else the user's ``sources``."""
    entry, drawings = study.folder.slides[name], study.drawings
    with open_view(Path(entry.path), study.geometry, entry.scale) as view:
        if view.slide.fingerprint() != entry.slide_id:
            raise TissuefitError(f"{entry.path}: is not the scan that was labelled. Put that back.")
        if own := study.folder.file_of(name):
            drawings.load(name, read_annotations(own).on(view.slide))
        else:
            try:
                drawings.load(
                    name, [s for f in sources for s in read_annotations(f).on(view.slide)]
                )
            except TissuefitError as error:
                study.notices.append(f"{name} is open without its annotations. {error}")
                drawings.load(name, [])
        scan = Scan(Path(entry.path), view.mpp, study.geometry.mpp, entry.slide_id)
        study.slides.append(SlideState(name, scan, view.slide.size, entry.patient))
    study.folder.note_opened(name, sources, labelled=bool(drawings.drawn[name]))

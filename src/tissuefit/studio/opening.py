"""Opening the slides and their labels. Whatever is left out is listed for the page to show."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from threadpoolctl import threadpool_limits

from tissuefit.cohort.batch import check_slides, raise_failures, report_unreadable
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
from tissuefit.studio.study import OpenStudy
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
) -> OpenStudy:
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
    notices = list[str]()
    if maps:
        listed, stated = _with_reviewed_maps(ReviewedMaps(maps[0]), listed, stated, notices)
    config = stated.with_remembered(folder)
    # The labelled slides decide the model's scale, so that it is the same at every start.
    labelled = [
        Path(e.path) for e in folder.slides.values() if e.labelled and os.path.exists(e.path)
    ]
    geometry = config.geometry(labelled or [slide.path for slide in listed])
    notices += _notices_of_starting_model(config, folder)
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
    study = OpenStudy(config, geometry, folder, Drawings(folder, config.base_model), notices)
    study.reviewed = maps[0] if maps else None
    study.unreadable = [(c.slide.path.name, c.error) for c in checked if c.error]
    study.cohort = [
        s._replace(patient=folder.slides[names[s.path]].patient) if s in readable else s
        for s in (c.slide for c in checked)
    ]
    _open_slides(study, {names[slide.path]: slide for slide in readable}, sources)
    if not study.slides:
        raise_failures([error for _, error in study.unreadable], {})
    if (folder.path / RECORD).exists() or config.base_model or study.labels():
        folder.save(study.drawings.classes, {})
    return study


def _notices_of_starting_model(config: StudioConfig, folder: LabelFolder) -> Iterator[str]:
    base, earlier = config.base_model, folder.corrected_model_id
    if earlier and earlier != (base and base.id):
        yield (
            f"These labels corrected the model {earlier}, which is not in use now. To build on "
            f"it, start again with {argument('model')}."
        )
    if base and base.dense and not base.statistics:
        yield (
            f"The starting model was saved with {argument('summary', False)}. You can correct its "
            "classes, but it cannot be saved with a new one."
        )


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
                "The model of these maps was not found, or cannot be corrected. Strokes will not "
                f"correct it, unless you start again with {argument('model')}."
            )
    return listed, config if config.scale.mpp else replace(config, scale=maps.stated_scale(listed))


def _open_slides(
    study: OpenStudy, given: dict[str, ListedSlide], sources: Sequence[SlideListSource]
) -> None:
    """Open the given slides, and the others that were labelled here, which the model needs too."""
    folder = study.folder
    slides = given | {
        name: ListedSlide(Path(e.path))
        for name, e in folder.slides.items()
        if e.labelled and name not in given
    }
    near = annotations_near([s.path for s in slides.values() if s.path.exists()], sources)
    named = {file.resolve() for slide in slides.values() for file in slide.annotations or ()}
    named |= {file.resolve() for name in slides for file in folder.earlier_sources(name)}
    study.notices += [
        message
        for file, message in near.unpaired.items()
        if not folder.owns(file) and file.resolve() not in named
    ]
    for name, listed in slides.items():
        nearby = [file for file in near.by_slide.get(listed.path, []) if not folder.owns(file)]
        files = listed.annotations or nearby or folder.earlier_sources(name)
        try:
            _open_slide(study, name, [file for file in files if not folder.owns(file)])
        except TissuefitError as error:
            if listed.path.name not in dict(study.unreadable):
                study.unreadable.append((name, str(error)))
            study.left_out.append(name)
    for name in sorted(folder.slides.keys() - study.drawings.drawn.keys() - given.keys()):
        _load_closed_slide(study, name)


def _load_closed_slide(study: OpenStudy, name: str) -> None:
    """Load the labels of a slide that is not open, so that a change to a class reaches them."""
    if not (file := study.folder.file_of(name)):
        return
    with suppress(TissuefitError):  # The slide is already listed as failed.
        study.drawings.load(name, read_annotations(file).shapes)
    if study.drawings.drawn.get(name) and name not in study.left_out:
        study.left_out.append(name)
        study.notices.append(
            f"{file}: was drawn on another scan than the one that is now at "
            f"{study.folder.slides[name].path}. Put that scan back, or delete these labels."
        )


def _open_slide(study: OpenStudy, name: str, sources: Sequence[Path]) -> None:
    """Open a slide with its labels: the studio's own file, or else the user's ``sources``."""
    entry, drawings = study.folder.slides[name], study.drawings
    with open_view(Path(entry.path), study.geometry, entry.scale) as view:
        if view.slide.fingerprint() != entry.slide_id:
            raise TissuefitError(f"{entry.path}: is not the scan that was labelled. Put that back.")
        own = study.folder.file_of(name)
        shapes = read_annotations(own).on(view.slide) if own else []
        for file in () if own else sources:
            try:
                shapes += read_annotations(file).on(view.slide)
            except TissuefitError as error:
                study.notices.append(f"{name} is open without these annotations. {error}")
                study.unread_files.add(os.path.abspath(file))
        drawings.load(name, shapes)
        scan = Scan(Path(entry.path), view.mpp, study.geometry.mpp, entry.slide_id)
        study.slides.append(SlideState(name, scan, view.slide.size, entry.patient))
    unread = study.unread_files.intersection(map(os.path.abspath, sources))
    if unread or (entry.labelled and not (own or sources)):
        study.left_out.append(name)
    study.folder.note_opened(name, sources, unread, labelled=bool(drawings.drawn[name]))

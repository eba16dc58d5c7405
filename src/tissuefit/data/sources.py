"""Sorting labelled data into class folders, tables of patches and annotated slides."""

import os
import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from tissuefit.common.errors import TissuefitError
from tissuefit.common.frames import is_dataframe
from tissuefit.common.inputs import as_list, existing_path, files_under, is_folder, list_folder
from tissuefit.common.wording import short_list
from tissuefit.data.labelled_images import AnyLabelledData, LabelledPatches, MaskedImages
from tissuefit.data.mask_files import pair_masks
from tissuefit.data.patch_folders import check_not_splits, is_label_table
from tissuefit.data.slide_list import (
    ListedSlide,
    SlideListSource,
    is_map_folder,
    join_with_tables,
    paths_among,
    slides_among,
)
from tissuefit.data.table import TABLE_SUFFIXES, Table, read_table
from tissuefit.slides.annotations import files, pairing
from tissuefit.slides.readers import is_slide


class SortedSources(NamedTuple):
    """Labelled data, sorted by kind.

    Attributes:
        where: All that was given, for messages.
        patch_sources: Folders of class folders, tables of patches, and patches with their labels.
        slides: Slides that have at least one annotation file or mask file.
        masked_images: Images whose masks were given in Python.
    """

    where: str
    patch_sources: list[Path | Table | LabelledPatches]
    slides: list[ListedSlide]
    masked_images: MaskedImages | None = None


def sort_sources(data: AnyLabelledData) -> SortedSources:
    """Work out which inputs are patches and which are slides, and find the slides' labels."""
    if isinstance(data, LabelledPatches):
        return SortedSources("The images", [data], [])
    if isinstance(data, MaskedImages):
        return SortedSources("The images", [], [], data)
    inputs = [_read_if_table(source) for source in as_list(data)]
    if not inputs:
        raise TissuefitError("No data was given. Pass class folders, a table or annotated slides.")
    where = ", ".join(
        source.name if isinstance(source, Table) else str(source) for source in inputs
    )
    paths = [source for source in inputs if isinstance(source, Path)]
    folders = {path: list(files_under(path)) for path in paths if is_folder(path)}
    named_files = [path for path in paths if path not in folders]
    for path in named_files:
        _check_kind(path)
    slide_tables = [
        source for source in inputs if isinstance(source, Table) and not is_label_table(source)
    ]

    slides, annotation_files = _find_labelled_slides(named_files, folders, slide_tables)
    used = {file for s in slides if s.annotations for file in (s.path, *s.annotations)}
    class_roots = [folder for folder, contents in folders.items() if used.isdisjoint(contents)]
    for folder in class_roots:
        _check_no_lost_labels(folder, folders[folder])
    used.update(file for folder in class_roots for file in folders[folder])

    annotated = [slide for slide in slides if slide.annotations]
    if unannotated := [slide.path for slide in slides if slide.path not in used]:
        nearby = [file for contents in folders.values() for file in contents]
        nearby += [file for f in sorted({p.parent for p in unannotated}) for file in list_folder(f)]
        names = [path.name for path in unannotated]
        if not annotated:
            raise _no_annotations_error(where, names, slide_tables, nearby)
        _warn_of_unannotated(names, nearby)
    if unpaired := [str(file) for file in annotation_files if file not in used]:
        if not annotated:
            raise _no_slide_error(unpaired[0])
        warnings.warn(f"No slide has the name of {short_list(unpaired)}.", stacklevel=2)

    patch_sources: list[Path | Table | LabelledPatches] = [
        source
        for source in inputs
        if source in class_roots or (isinstance(source, Table) and source not in slide_tables)
    ]
    return SortedSources(where, patch_sources, annotated)


def _read_if_table(source: object) -> Path | Table:
    if is_dataframe(source):
        return read_table(source)
    if not isinstance(source, str | os.PathLike):
        raise TissuefitError(
            f"`data` holds {type(source).__name__}, which is not a path or a DataFrame. For "
            "images in memory, pass `labels` or `masks` too."
        )
    path = existing_path(source)
    is_table = path.suffix.lower() in TABLE_SUFFIXES and not is_folder(path)
    return read_table(path) if is_table else path


def _find_labelled_slides(
    named_files: Sequence[Path], folders: Mapping[Path, list[Path]], tables: Sequence[Table]
) -> tuple[list[ListedSlide], list[Path]]:
    """The slides, each with any annotation files and masks, and all the annotation files seen."""
    contents = [file for listing in folders.values() for file in listing]
    annotation_files = [path for path in named_files if files.SUFFIX.search(path.name)]
    annotation_files += _annotation_files(contents)
    named = [path for path in named_files if path not in annotation_files]
    found = _slide_files(contents)

    masks = pair_masks([*named, *found], list(folders))
    mask_files = {mask for of_slide in masks.values() for mask in of_slide}
    for folder, listing in folders.items():
        _check_one_split(folder, mask_files.intersection(listing))
    named = [file for file in named if file not in mask_files]
    found = [file for file in found if file not in mask_files]

    if not (annotation_files or named_files or tables or masks):
        return [], []
    slides = _pair_with_annotations(named, found, annotation_files, tables)
    return _with_masks(slides, masks, set(found)), annotation_files


def _warn_of_unannotated(names: Sequence[str], nearby: Iterable[Path]) -> None:
    if file := next(filter(files.unread_format, nearby), None):
        warnings.warn(
            f"{file}: holds {files.unread_format(file)} annotations, which are not read.",
            stacklevel=2,
        )
    warnings.warn(f"No annotation file was found for {short_list(names)}.", stacklevel=2)


def _pair_with_annotations(
    named: Sequence[Path], found: Sequence[Path], drawn: Sequence[Path], tables: Sequence[Table]
) -> list[ListedSlide]:
    """Slides with their annotation files. A file named alone is paired within its own folder."""
    if len(named) == len(drawn) == 1 and not found and not tables:
        return [ListedSlide(named[0], annotations=(drawn[0],))]
    slides = join_with_tables([*named, *found], tables)
    if absent := [slide for slide in slides if not slide.path.exists()]:
        raise TissuefitError(
            f"{absent[0].table or 'The DataFrame'}: lists {absent[0].path}, which is not a file. "
            "Give paths relative to the table, or give the slides' folder with it."
        )
    given = set(found)
    beside_slides = {slide.path.parent for slide in slides if slide.path not in given}
    nearby = _annotation_files([file for f in sorted(beside_slides) for file in list_folder(f)])
    pairs, others = _pair_by_name([slide.path for slide in slides], [*drawn, *nearby])
    slides += [
        ListedSlide(path) for path in others if not set(pairs.get(path, ())).isdisjoint(drawn)
    ]
    return [
        slide._replace(annotations=slide.annotations or tuple(pairs.get(slide.path, ())))
        for slide in slides
    ]


def _with_masks(
    slides: Sequence[ListedSlide], masks: Mapping[Path, list[Path]], searched: Collection[Path]
) -> list[ListedSlide]:
    """Add each slide's masks. For a slide that is not in ``searched``, look in its folder too."""
    beside = {s.path.parent for s in slides if not s.annotations and s.path not in searched}
    nearby = pair_masks(
        _slide_files(f for folder in sorted(beside) for f in list_folder(folder)), []
    )
    by_place = {
        os.path.realpath(slide): of_slide for slide, of_slide in {**nearby, **masks}.items()
    }
    return [
        slide
        if slide.is_in_table and slide.annotations
        else slide._replace(
            annotations=(
                *(slide.annotations or ()),
                *by_place.get(os.path.realpath(slide.path), ()),
            )
        )
        for slide in slides
    ]


def _check_one_split(root: Path, masks: Iterable[Path]) -> None:
    """Refuse a data set's train and test folders together, as fitting on both spoils the test."""
    folders = sorted({root / mask.relative_to(root).parts[0] for mask in masks})
    if len(folders) > 1:
        check_not_splits(root, folders)


class NearbyAnnotations(NamedTuple):
    """Each slide's annotation files, and a message for each file that found no slide."""

    by_slide: dict[Path, list[Path]]
    unpaired: dict[Path, str]


def annotations_near(
    slides: Sequence[Path], sources: Iterable[SlideListSource]
) -> NearbyAnnotations:
    """Find annotation files beside the slides, and in the folders that were given."""
    inside = [file for path in paths_among(sources) if path.is_dir() for file in files_under(path)]
    beside = [file for folder in sorted({s.parent for s in slides}) for file in list_folder(folder)]
    drawn, unpaired = [], {}
    for file in _distinct([*inside, *beside]):
        try:
            drawn += _annotation_files([file])
        except TissuefitError as error:
            unpaired[file] = str(error)
    by_slide = _pair_by_name(slides, drawn)[0]
    paired = {file for of_slide in by_slide.values() for file in of_slide}
    unpaired |= {file: str(_no_slide_error(file)) for file in drawn if file not in paired}
    return NearbyAnnotations(by_slide, unpaired)


def _pair_by_name(
    slides: Sequence[Path], drawn: Sequence[Path]
) -> tuple[dict[Path, list[Path]], list[Path]]:
    """Each slide's annotation files, and the other slides beside those files that may own them."""
    known = set(map(os.path.realpath, slides))
    names = {file: files.SUFFIX.sub("", file.name) for file in _distinct(drawn)}
    siblings = [file for f in sorted({file.parent for file in names}) for file in list_folder(f)]
    others = [path for path in _slide_files(siblings) if os.path.realpath(path) not in known]
    return pairing.pair([*slides, *others], names), others


def _distinct(paths: Iterable[Path]) -> list[Path]:
    first: dict[str, Path] = {}
    for path in paths:
        first.setdefault(os.path.realpath(path), path)
    return list(first.values())


def _slide_files(paths: Iterable[Path]) -> list[Path]:
    return slides_among(filter(is_slide, paths))


def _annotation_files(paths: Iterable[Path]) -> list[Path]:
    """The files that hold annotations. A map's regions are predictions, so they are left out."""
    return [
        path
        for path in paths
        if files.SUFFIX.search(path.name)
        and path.is_file()
        and not is_map_folder(path.parent)
        and files.holds_annotations(path)
    ]


def _check_kind(path: Path) -> None:
    files.check_readable(path)
    if not (is_slide(path) or files.SUFFIX.search(path.name)):
        raise TissuefitError(
            f"{path}: is not labelled data. Give a folder of class folders, a .csv or .xlsx table "
            "with path and label columns, or slides with annotation files beside them."
        )


def _check_no_lost_labels(folder: Path, contents: Sequence[Path]) -> None:
    """Refuse to read a folder as class folders if it holds annotations that found no slide."""
    _check_no_unread_labels(contents)
    drawn = _annotation_files(contents)
    with_images = {slide.relative_to(folder).parts[:-1][:1] for slide in _slide_files(contents)}
    if drawn and len(with_images - {()}) < 2:
        raise _no_slide_error(drawn[0])


def _check_no_unread_labels(contents: Iterable[Path]) -> None:
    """Refuse a QuPath project, or annotations in a format that is not read."""
    for file in sorted(filter(files.is_annotation_file, contents), key=lambda f: len(f.parts)):
        files.check_readable(file)


def _no_slide_error(file: object) -> TissuefitError:
    return TissuefitError(
        f"{file}: no slide has its name. Name it after its slide, as in case1.geojson for "
        "case1.svs, and give both."
    )


def _no_annotations_error(
    where: str, slides: Sequence[str], tables: Sequence[Table], contents: Sequence[Path]
) -> TissuefitError:
    _check_no_unread_labels(contents)
    if_patches = " If they are patches, the table needs path and label columns." * bool(tables)
    return TissuefitError(
        f"{where}: no annotation file was found for {short_list(slides)}. Put a .geojson or .xml "
        f"file of the same name beside each slide, or a mask named as in x_mask.png.{if_patches}"
    )

"""Sorting what was given as DATA into class folders, label tables and annotated slides."""

import os
import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from tissuefit.common.errors import TissuefitError
from tissuefit.common.inputs import as_list, children, existing, files_under, is_folder, some
from tissuefit.common.types import PathLike
from tissuefit.data.loose import check_not_splits, is_label_table
from tissuefit.data.mask_files import pair_masks
from tissuefit.data.slide_list import Listed, is_map_folder, slides_among, with_tables
from tissuefit.data.table import TABLE_SUFFIXES, Table, read_table
from tissuefit.slides.annotations import files, pairing
from tissuefit.slides.readers import is_slide

Data = PathLike | Iterable[PathLike]


class Sources(NamedTuple):
    #: All that was given, for messages.
    where: str
    #: Folders of class folders, and label tables.
    loose: list[Path | Table]
    #: Each with at least one annotation file or mask.
    slides: list[Listed]


def sort_sources(data: Data) -> Sources:
    paths = [existing(path) for path in (as_list(data))]
    if not paths:
        raise TissuefitError("No data was given. Pass class folders, a table or annotated slides.")
    where = ", ".join(map(str, paths))
    folders = {path: list(files_under(path)) for path in paths if is_folder(path)}
    named = [path for path in paths if path not in folders]
    tables = {p: read_table(p) for p in named if p.suffix.lower() in TABLE_SUFFIXES}
    named = [path for path in named if path not in tables]
    for path in named:
        _check_kind(path)
    slide_tables = [table for table in tables.values() if not is_label_table(table)]
    inside = [file for its in folders.values() for file in its]
    drawn = [path for path in named if files.SUFFIX.search(path.name)] + _annotation_files(inside)

    scans, found = [path for path in named if path not in drawn], _slide_files(inside)
    masks = pair_masks([*scans, *found], list(folders))
    mask_files = {mask for its in masks.values() for mask in its}
    for folder, its in folders.items():
        _check_one_split(folder, mask_files.intersection(its))
    scans, found = ([file for file in its if file not in mask_files] for its in (scans, found))

    slides: list[Listed] = []
    if drawn or named or slide_tables or masks:
        slides = _with_masks(_paired(scans, found, drawn, slide_tables), masks, set(found))
    used = {
        file for slide in slides if slide.annotations for file in (slide.path, *slide.annotations)
    }
    plain = [folder for folder, its in folders.items() if used.isdisjoint(its)]
    for folder in plain:
        _check_no_lost_labels(folder, folders[folder])
    patches = {file for folder in plain for file in folders[folder]}
    if bare := [s.path.name for s in slides if not s.annotations and s.path not in patches]:
        beside = {s.path.parent for s in slides if not s.annotations and s.path not in patches}
        nearby = [file for folder in sorted(beside) for file in children(folder)]
        if not any(slide.annotations for slide in slides):
            raise _unannotated(where, bare, slide_tables, [*inside, *nearby])
        for file in islice(filter(files.unread_format, [*inside, *nearby]), 1):
            warnings.warn(
                f"{file}: holds {files.unread_format(file)} annotations, which are not read.",
                stacklevel=2,
            )
        warnings.warn(f"No annotation file was found for {some(bare)}.", stacklevel=2)
    slides = [slide for slide in slides if slide.annotations]
    if unpaired := [str(file) for file in drawn if file not in used and file not in patches]:
        if not slides:
            raise _no_slide(unpaired[0])
        warnings.warn(f"No slide has the name of {some(unpaired)}.", stacklevel=2)
    loose = [
        tables.get(p, p) for p in paths if p in plain or (p in tables and is_label_table(tables[p]))
    ]
    return Sources(where, loose, slides)


def _paired(
    named: Sequence[Path], found: Sequence[Path], drawn: Sequence[Path], tables: Sequence[Table]
) -> list[Listed]:
    """Slides with their annotation files. What was named on its own is also sought beside it."""
    if len(named) == len(drawn) == 1 and not found and not tables:
        return [Listed(named[0], annotations=(drawn[0],))]
    slides = with_tables([*named, *found], tables)
    if absent := [slide for slide in slides if not slide.path.exists()]:
        raise TissuefitError(
            f"{absent[0].table}: lists {absent[0].path}, which is not a file. Give paths relative "
            "to the table, or give the slides' folder with it."
        )
    given = set(found)
    beside_slides = {slide.path.parent for slide in slides if slide.path not in given}
    nearby = _annotation_files([file for f in sorted(beside_slides) for file in children(f)])
    pairs, others = _pairs([slide.path for slide in slides], [*drawn, *nearby])
    slides += [Listed(path) for path in others if not set(pairs.get(path, ())).isdisjoint(drawn)]
    return [
        slide._replace(annotations=slide.annotations or tuple(pairs.get(slide.path, ())))
        for slide in slides
    ]


def _with_masks(
    slides: Sequence[Listed], masks: Mapping[Path, list[Path]], searched: Collection[Path]
) -> list[Listed]:
    """Add each slide's masks. Those of a slide that was not ``searched`` for lie beside it."""
    beside = {s.path.parent for s in slides if not s.annotations and s.path not in searched}
    nearby = pair_masks(_slide_files(f for folder in sorted(beside) for f in children(folder)), [])
    by_place = {os.path.realpath(slide): its for slide, its in {**nearby, **masks}.items()}
    return [
        slide
        if slide.table and slide.annotations
        else slide._replace(
            annotations=(
                *(slide.annotations or ()),
                *by_place.get(os.path.realpath(slide.path), ()),
            )
        )
        for slide in slides
    ]


def _check_one_split(root: Path, masks: Iterable[Path]) -> None:
    """Fitting on a data set's train and test folders together would spoil its test."""
    folders = sorted({root / mask.relative_to(root).parts[0] for mask in masks})
    if len(folders) > 1:
        check_not_splits(root, folders)


def annotations_near(slides: Sequence[Path], sources: Iterable[PathLike]) -> dict[Path, list[Path]]:
    """Each slide's annotation files, from beside it or from the folders that were given."""
    inside = [
        file for path in map(existing, sources) if path.is_dir() for file in files_under(path)
    ]
    beside = [file for folder in sorted({s.parent for s in slides}) for file in children(folder)]
    return _pairs(slides, _annotation_files([*inside, *beside]))[0]


def _pairs(
    slides: Sequence[Path], drawn: Sequence[Path]
) -> tuple[dict[Path, list[Path]], list[Path]]:
    """Also returns the other slides that lie beside the files, and to which they may belong."""
    known = set(map(os.path.realpath, slides))
    names = {file: files.SUFFIX.sub("", file.name) for file in _distinct(drawn)}
    siblings = [file for f in sorted({file.parent for file in names}) for file in children(f)]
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
    """A map's own regions are a model's guesses, and train only if they are named."""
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
    """A folder in which nothing paired is read as class folders, unless it is plainly not."""
    _check_no_unread_labels(contents)
    drawn = _annotation_files(contents)
    with_images = {slide.relative_to(folder).parts[:-1][:1] for slide in _slide_files(contents)}
    if drawn and len(with_images - {()}) < 2:
        raise _no_slide(drawn[0])


def _check_no_unread_labels(contents: Iterable[Path]) -> None:
    """Refuse a QuPath project, or annotations in a format that is not read."""
    for file in sorted(filter(files.is_annotation_file, contents), key=lambda f: len(f.parts)):
        files.check_readable(file)


def _no_slide(file: object) -> TissuefitError:
    return TissuefitError(
        f"{file}: no slide has its name. Name it after its slide, as in case1.geojson for "
        "case1.svs, and give both."
    )


def _unannotated(
    where: str, slides: Sequence[str], tables: Sequence[Table], contents: Sequence[Path]
) -> TissuefitError:
    _check_no_unread_labels(contents)
    if_patches = " If they are patches, the table needs path and label columns." * bool(tables)
    return TissuefitError(
        f"{where}: no annotation file was found for {some(slides)}. Put a .geojson or .xml file "
        f"of the same name beside each slide, or a mask named as in x_mask.png.{if_patches}"
    )

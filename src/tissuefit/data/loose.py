"""Labelled patch files, from class folders and from tables."""

import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from tissuefit.common.errors import TissuefitError
from tissuefit.common.inputs import children, search
from tissuefit.data import layouts
from tissuefit.data.classes import Renaming
from tissuefit.data.example import Example, name_of
from tissuefit.data.mask_files import check_not_masks
from tissuefit.data.table import PATIENT_COLUMNS, Table
from tissuefit.slides.annotations.files import holds_annotations
from tissuefit.slides.pixels import IMAGE_SUFFIXES

_SPLIT_NAMES = {"train", "training", "test", "testing", "val", "valid", "validation"}
_SPLIT_NAMES |= {"nct-crc-he-100k", "nct-crc-he-100k-nonorm", "crc-val-he-7k"}


def is_label_table(table: Table) -> bool:
    """Whether it labels patches. A table of slides may have a label for each whole slide."""
    column = table.file_column(IMAGE_SUFFIXES) or ""
    first = table.file(table.rows[0].cells.get(column, ""))
    if "label" not in table.titles or not (
        column == "path" or first.suffix.lower() in IMAGE_SUFFIXES
    ):
        return False
    if "annotations" in table.titles and table.rows[0].value("annotations"):
        return False
    beside = (
        Path(f"{name}.{kind}")
        for name in (first, first.parent / first.stem)
        for kind in ("geojson", "xml")
    )
    if any(os.path.isfile(file) and holds_annotations(file) for file in beside):
        raise TissuefitError(
            f"{table.path}: labels each file as a whole, but {first.name} also has annotations. "
            "To fit from those, rename the label column. To fit from the labels, move them away."
        )
    return True


def check_not_splits(root: Path, folders: Sequence[Path]) -> None:
    if all(folder.name.lower() in _SPLIT_NAMES for folder in folders):
        raise TissuefitError(
            f"{root}: its folders are splits, not classes. Give one of them, such as {folders[-1]}."
        )


def read_loose(sources: Iterable[Path | Table], rename: Renaming, binary: bool) -> list[Example]:
    """Every labelled image, once each, however often it is listed."""
    examples: dict[str, Example] = {}
    for source in sources:
        where = source.path if isinstance(source, Table) else source
        for found in _rows(source) if isinstance(source, Table) else _class_folders(source):
            found = _with_what_its_name_says(found, binary)
            if (label := rename(found.label, where)) is None:
                continue
            key = os.path.realpath(str(found.source))
            earlier = examples.get(key, found._replace(label=label))
            if earlier.label != label:
                raise TissuefitError(
                    f"{where}: {found.source} is labelled both {earlier.label!r} and {label!r}. "
                    "Keep one label."
                )
            examples[key] = found._replace(label=label, group=earlier.group or found.group)
    return list(examples.values())


def _with_what_its_name_says(example: Example, binary: bool) -> Example:
    file = Path(name_of(example.source))
    example = example._replace(group=example.group or layouts.group_in_name(file))
    if name := layouts.breakhis_name(file):
        columns = {layouts.MAGNIFICATION: name.magnification, **dict(example.columns)}
        label = name.malignancy if binary else example.label
        return example._replace(label=label, columns=tuple(columns.items()))
    if binary:
        raise TissuefitError(
            f"{file}: does not have a BreakHis name, which --binary needs. Use --merge instead."
        )
    return example


def _rows(table: Table) -> Iterator[Example]:
    group = table.column(("group", *PATIENT_COLUMNS))
    column = "path" if "path" in table.titles else table.file_column(IMAGE_SUFFIXES) or ""
    for row in table.rows:
        path, label = row.cells.get(column), row.cells.get("label")
        if not (path and label):
            missing = "label" if path else "path"
            raise TissuefitError(f"{row.where}: has no {missing}. Fill it in, or remove the row.")
        if not os.path.isfile(image := table.file(path)):
            raise TissuefitError(
                f"{row.where}: {image} is not a file. Give paths relative to the table."
            )
        others = (
            (name, cell)
            for name, cell in row.cells.items()
            if name not in {"", column, "label", group}
        )
        yield Example(image, label, row.group(group), tuple(others))


def _class_folders(root: Path) -> Iterator[Example]:
    if layouts.is_breakhis_tree(root):
        for image in search(root, IMAGE_SUFFIXES, "images"):
            if not (name := layouts.breakhis_name(image)):
                raise TissuefitError(f"{image}: is not named as BreakHis images are. Move it out.")
            yield Example(image, name.subtype, None)
        return
    contents = children(root)
    folders = layouts.unwrapped([path for path in contents if path.is_dir()])
    if not folders:
        raise TissuefitError(
            f"{root}: has no class folders, and no annotation files. Put each class's images in a "
            "folder named after it, or put a .geojson or .xml file of the same name by each slide."
        )
    check_not_splits(root, folders)
    classes = {folder: search(folder, IMAGE_SUFFIXES, "images") for folder in folders}
    check_not_masks(classes)
    for folder, images in classes.items():
        yield from (Example(image, folder.name, None) for image in images)
    if strays := [
        path for path in contents if path.is_file() and path.suffix.lower() in IMAGE_SUFFIXES
    ]:
        warnings.warn(
            f"{root}: left out {len(strays)} in no class folder, such as {min(strays).name}.",
            stacklevel=2,
        )

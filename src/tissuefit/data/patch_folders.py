"""Labelled patches from class folders and from tables."""

import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from tissuefit.common.arguments import argument
from tissuefit.common.errors import TissuefitError
from tissuefit.common.inputs import list_folder, search_folder
from tissuefit.data import public_sets
from tissuefit.data.classes import ClassRenaming
from tissuefit.data.example import Example, file_of, name_of
from tissuefit.data.labelled_images import LabelledPatches
from tissuefit.data.mask_files import check_not_masks
from tissuefit.data.table import PATIENT_COLUMNS, Table
from tissuefit.slides.annotations.files import holds_annotations
from tissuefit.slides.pixels import IMAGE_SUFFIXES

_SPLIT_NAMES = {"train", "training", "test", "testing", "val", "valid", "validation"}
_SPLIT_NAMES |= {"nct-crc-he-100k", "nct-crc-he-100k-nonorm", "crc-val-he-7k"}


def is_label_table(table: Table) -> bool:
    """Whether a table labels patches. A table of slides may also have a label column."""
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
            f"{table.name}: labels each file as a whole, but {first.name} also has annotations. "
            "To fit from those, rename the label column. To fit from the labels, move them away."
        )
    return True


def check_not_splits(root: Path, folders: Sequence[Path]) -> None:
    """Refuse a folder whose subfolders are train and test sets, and not classes."""
    if all(folder.name.lower() in _SPLIT_NAMES for folder in folders):
        raise TissuefitError(
            f"{root}: its folders are splits, not classes. Give one of them, such as {folders[-1]}."
        )


def read_patch_examples(
    sources: Iterable[Path | Table | LabelledPatches], rename: ClassRenaming, binary: bool
) -> list[Example]:
    """Every labelled patch once, however often its file is listed."""
    examples: dict[object, Example] = {}
    for source in sources:
        where, found = _examples_in(source)
        for example in found:
            example = _with_facts_from_file_name(example, binary)
            if (label := rename(example.label, where)) is None:
                continue
            file = file_of(example.source)
            key = os.path.realpath(file) if file else example.source
            earlier = examples.get(key, example._replace(label=label))
            if earlier.label != label:
                raise TissuefitError(
                    f"{where}: {example.source} is labelled both {earlier.label!r} and {label!r}. "
                    "Keep one label."
                )
            examples[key] = example._replace(label=label, group=earlier.group or example.group)
    return list(examples.values())


def _examples_in(source: Path | Table | LabelledPatches) -> tuple[str, Iterable[Example]]:
    """A source's name for messages, and its examples."""
    if isinstance(source, Table):
        return source.name, _table_examples(source)
    if isinstance(source, LabelledPatches):
        return "`labels`", source.examples
    return str(source), _class_folders(source)


def _with_facts_from_file_name(example: Example, binary: bool) -> Example:
    file = Path(name_of(example.source))
    example = example._replace(group=example.group or public_sets.group_in_name(file))
    if name := public_sets.breakhis_name(file):
        columns = {public_sets.MAGNIFICATION: name.magnification, **dict(example.columns)}
        label = name.malignancy if binary else example.label
        return example._replace(label=label, columns=tuple(columns.items()))
    if binary:
        raise TissuefitError(
            f"{file}: does not have a BreakHis name, which {argument('binary', True)} needs. Join "
            f"its classes with {argument('merge')} instead."
        )
    return example


def _table_examples(table: Table) -> Iterator[Example]:
    group = table.column(("group", *PATIENT_COLUMNS))
    column = "path" if "path" in table.titles else table.file_column(IMAGE_SUFFIXES) or ""
    for row in table.rows:
        path, label = row.cells.get(column), row.cells.get("label")
        if not (path and label):
            missing = "label" if path else "path"
            raise TissuefitError(f"{row.where}: has no {missing}. Fill it in, or remove the row.")
        if not os.path.isfile(image := table.file(path)):
            raise TissuefitError(
                f"{row.where}: {image} is not a file. Give paths relative to "
                f"{'the table' if table.path else 'the working directory'}."
            )
        others = (
            (name, cell)
            for name, cell in row.cells.items()
            if name not in {"", column, "label", group}
        )
        yield Example(image, label, row.group(group), tuple(others))


def _class_folders(root: Path) -> Iterator[Example]:
    if public_sets.is_breakhis_tree(root):
        for image in search_folder(root, IMAGE_SUFFIXES, "images"):
            if not (name := public_sets.breakhis_name(image)):
                raise TissuefitError(f"{image}: is not named as BreakHis images are. Move it out.")
            yield Example(image, name.subtype, None)
        return
    contents = list_folder(root)
    folders = public_sets.unwrapped([path for path in contents if path.is_dir()])
    if not folders:
        raise TissuefitError(
            f"{root}: has no class folders, and no annotation files. Put each class's images in a "
            "folder named after it, or put a .geojson or .xml file of the same name by each slide."
        )
    check_not_splits(root, folders)
    classes = {folder: search_folder(folder, IMAGE_SUFFIXES, "images") for folder in folders}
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

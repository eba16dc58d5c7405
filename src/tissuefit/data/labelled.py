"""A set of labelled images, gathered from class folders and tables."""

import os
import unicodedata
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

from tissuefit.common.errors import TissuefitError
from tissuefit.common.inputs import children, existing, search
from tissuefit.common.types import PathLike
from tissuefit.data.example import Example
from tissuefit.data.table import TABLE_SUFFIXES, read_table
from tissuefit.slides.pixels import IMAGE_SUFFIXES

_SPLIT_NAMES = {"train", "training", "test", "testing", "val", "valid", "validation"}

Data = PathLike | Iterable[PathLike]


def sources_of(data: Data) -> list[Path]:
    sources = [existing(path) for path in ([data] if isinstance(data, str | os.PathLike) else data)]
    if not sources:
        raise TissuefitError("No data was given. Pass a folder of class folders, or a table.")
    return sources


def read_examples(sources: Iterable[Path]) -> list[Example]:
    """Every labelled image, once each, however often it is listed."""
    examples: dict[str, Example] = {}
    spellings: dict[str, str] = {}
    for source in sources:
        for found in _read(source):
            label = unicodedata.normalize("NFC", found.label.strip())
            if not label or any(unicodedata.category(letter) in {"Cc", "Cs"} for letter in label):
                raise TissuefitError(
                    f"{source}: the class name {label!r} is blank, or not plain text. Rename it."
                )
            if (other := spellings.setdefault(label.casefold(), label)) != label:
                raise TissuefitError(
                    f"{source}: the classes {other!r} and {label!r} differ only in letter case. "
                    "Spell one class one way, or give two classes distinct names."
                )
            key = os.path.realpath(found.path)
            earlier = examples.get(key, found._replace(label=label))
            if earlier.label != label:
                raise TissuefitError(
                    f"{source}: {found.path} is labelled both {earlier.label!r} and {label!r}. "
                    "Keep one label."
                )
            examples[key] = Example(found.path, label, earlier.group or found.group)
    return list(examples.values())


def _read(source: Path) -> Iterable[Example]:
    if source.is_dir():
        return _read_class_folders(source)
    if source.suffix.lower() in TABLE_SUFFIXES:
        return read_table(source)
    raise TissuefitError(
        f"{source}: is not labelled data. Give a folder of class folders, or a .csv table "
        "with path and label columns."
    )


def _read_class_folders(root: Path) -> Iterator[Example]:
    contents = children(root)
    folders = [path for path in contents if path.is_dir()]
    if not folders:
        raise TissuefitError(
            f"{root}: has no class folders. Put each class's images in a folder named after it."
        )
    if all(folder.name.lower() in _SPLIT_NAMES for folder in folders):
        raise TissuefitError(
            f"{root}: its folders are splits, not classes. Give one of them, such as {folders[-1]}."
        )
    for folder in folders:
        images = search(folder, IMAGE_SUFFIXES, "images")
        yield from (Example(image, folder.name, None) for image in images)
    if strays := [
        path for path in contents if path.is_file() and path.suffix.lower() in IMAGE_SUFFIXES
    ]:
        warnings.warn(
            f"{root}: left out {len(strays)} in no class folder, such as {min(strays).name}.",
            stacklevel=2,
        )

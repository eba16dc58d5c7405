"""The public data sets, as their publishers lay them out and name their files."""

import re
from pathlib import Path
from typing import NamedTuple

from tissuefit.common.inputs import list_folder

MAGNIFICATION = "magnification"
#: Folders that only hold the class folders, or more such folders.
_WRAPPERS = {
    "colon_image_sets",
    "kather_texture_2016_image_tiles_5000",
    "lung_colon_image_set",
    "lung_image_sets",
}
_BREAKHIS = re.compile(r"SOB_([BM])_([A-Z]+)[-_](\d+-\d+)[A-Z]*-(\d+)-\d+", re.IGNORECASE)
_BREAKHIS_FOLDERS = {"breakhis_v1", "histology_slides", "breast"}
_KATHER_2016_SLIDE = re.compile(r"_(CRC-Prim-HE-\d+)[^/]*_Row_\d+_Col_\d+")


class BreakHis(NamedTuple):
    malignancy: str
    subtype: str
    #: The case number without its trailing letters, because a case can have several slides, and
    #: some cases appear under two classes.
    case: str
    magnification: str


def breakhis_name(file: Path) -> BreakHis | None:
    if not (found := _BREAKHIS.match(file.name)):
        return None
    malignancy = "benign" if found[1].upper() == "B" else "malignant"
    return BreakHis(malignancy, found[2].upper(), found[3], found[4])


def group_in_name(file: Path) -> str | None:
    if name := breakhis_name(file):
        return name.case
    return found[1] if (found := _KATHER_2016_SLIDE.search(file.name)) else None


def is_breakhis_tree(root: Path) -> bool:
    """Whether a folder has BreakHis's own layout, or its files alone, and not class folders."""
    contents = list_folder(root)
    folders = [path for path in contents if path.is_dir()]
    if not folders:
        return any(map(breakhis_name, contents))
    inner = [path for path in folders if path.name.lower() in _BREAKHIS_FOLDERS]
    if len(folders) == len(inner) == 1:
        return is_breakhis_tree(inner[0])
    return all((folder / "SOB").is_dir() for folder in folders)


def unwrapped(folders: list[Path]) -> list[Path]:
    """The class folders among these folders, or inside the publisher's wrapper folders."""
    return [
        found
        for folder in folders
        for found in (
            unwrapped([path for path in list_folder(folder) if path.is_dir()])
            if folder.name.lower() in _WRAPPERS
            else [folder]
        )
    ]

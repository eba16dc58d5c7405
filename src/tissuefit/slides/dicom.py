"""The files of a DICOM series, and what their headers say that OpenSlide does not."""

import warnings
from collections import defaultdict
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from tissuefit.common.inputs import is_companion, list_folder
from tissuefit.common.types import Size

_PREAMBLE_BYTES = 128
_TAGS = [
    *("SeriesInstanceUID", "TotalPixelMatrixColumns", "TotalPixelMatrixRows"),
    "SharedFunctionalGroupsSequence",
]


class _Header(NamedTuple):
    series: str | None = None
    size: Size | None = None
    #: Millimetres per pixel, along x.
    spacing: float | None = None


def is_dicom(path: Path) -> bool:
    """Whether a file is DICOM, by its suffix or its first bytes. Many have no suffix."""
    if path.suffix.lower() == ".dcm":
        return True
    with suppress(OSError):
        if path.is_file() and not is_companion(path):
            with path.open("rb") as file:
                return file.read(_PREAMBLE_BYTES + 4)[_PREAMBLE_BYTES:] == b"DICM"
    return False


def series_in(folder: Path) -> list[list[Path]]:
    """The DICOM files of a folder, by series and in name order.

    If the folder has just one series, any file too damaged to name its series is added to it.
    """
    series = defaultdict(list)
    for file in filter(is_dicom, list_folder(folder)):
        series[_header(file).series].append(file)
    unnamed = series.pop(None, [])
    if len(series) == 1:
        return [sorted([*series.popitem()[1], *unnamed])]
    return [*series.values(), *([unnamed] if unnamed else [])]


def series_of(path: Path) -> list[Path]:
    series = series_in(path.parent) if path.exists() else []
    return next((files for files in series if path in files), [path])


def level_spacings(path: Path) -> dict[Size, float]:
    """The recorded pixel spacing of each image in a file's series, by its size."""
    headers = map(_header, series_of(path))
    return {header.size: header.spacing for header in headers if header.size and header.spacing}


def _header(path: Path) -> _Header:
    try:
        status = path.stat()
    except OSError:
        return _Header()
    return _read_header(path.absolute(), status.st_mtime_ns, status.st_size)


@lru_cache(100_000)
def _read_header(path: Path, modified: int, length: int) -> _Header:
    """Read a header. ``modified`` and ``length`` invalidate the cache when the file changes."""
    import pydicom

    header = _Header()
    # pydicom raises many unrelated types for a damaged file. OpenSlide reports the damage.
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        tags = pydicom.dcmread(path, stop_before_pixels=True, specific_tags=[*_TAGS])
        header = _Header(str(tags.SeriesInstanceUID))
        size = int(tags.TotalPixelMatrixColumns), int(tags.TotalPixelMatrixRows)
        measures = tags.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0]
        header = _Header(header.series, size, float(measures.PixelSpacing[1]))
    return header

"""Recognising annotation files, reading them, and saying what they hold."""

import gzip
import re
import zlib
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from xml.parsers.expat import ExpatError

from shapely.errors import ShapelyError

from tissuefit.common.errors import TissuefitError, explain_errors
from tissuefit.slides.annotations.layers import as_drawn
from tissuefit.slides.annotations.qupath import EXPORT_SCRIPT, read_geojson
from tissuefit.slides.annotations.shapes import Annotations, Shape, is_ignored
from tissuefit.slides.annotations.xml_formats import read_xml

MAX_BYTES, MAX_SHAPES = 1 << 30, 2_000_000
SUFFIX = re.compile(r"\.(geojson|json|xml|annotations)(\.gz)?$", re.IGNORECASE)
PROJECT_SUFFIXES = frozenset({".qpdata", ".qpproj"})
_SIGNS = re.compile(rb'"(Feature(Collection)?|(Multi)?Polygon|geometry)"|<(ASAP_)?Annotations\b')
_SIGNS_WITHIN = 1 << 16
#: Annotation formats that are not read, by a suffix of their own or by a sign in their content.
_UNREAD_SUFFIXES = {".ndpa": "NDP.view", ".gpkg": "GeoPackage", ".shp": "Shapefile"}
_UNREAD_SIGNS = {
    "NDP.view": re.compile(rb"<ndpviewstate\b"),
    "HistomicsUI": re.compile(rb'"elements"\s*:\s*\[.*?"(points|center)"\s*:', re.DOTALL),
    "Sedeen": re.compile(rb"<graphic\b"),
}


def holds_annotations(path: Path) -> bool:
    """Whether a file in a folder is meant as annotations. Plenty of other JSON and XML is not."""
    if not (suffix := SUFFIX.search(path.name)):
        return False
    return suffix[1].lower() == "geojson" or bool(_SIGNS.search(_content(path, _SIGNS_WITHIN)))


def unread_format(path: Path) -> str | None:
    """The name of a file's annotation format, if that is one that tissuefit does not read."""
    if not (SUFFIX.search(path.name) and path.is_file()):
        return _UNREAD_SUFFIXES.get(path.suffix.lower())
    start = _content(path, _SIGNS_WITHIN)
    found = (name for name, sign in _UNREAD_SIGNS.items() if sign.search(start))
    return None if _SIGNS.search(start) else next(found, None)


def is_annotation_file(path: Path) -> bool:
    """Whether a file's name is that of an annotation format, even one that cannot be read."""
    return bool(SUFFIX.search(path.name)) or path.suffix.lower() in {
        *PROJECT_SUFFIXES,
        *_UNREAD_SUFFIXES,
    }


def check_readable(path: Path) -> None:
    """Refuse a file of annotations that only its own program can read."""
    if path.suffix.lower() in PROJECT_SUFFIXES:
        raise project_error(path)
    if name := unread_format(path):
        raise TissuefitError(
            f"{path}: holds {name} annotations, a format that tissuefit does not read. Convert "
            "them to QuPath GeoJSON, ASAP XML or Aperio XML."
        )


def project_error(path: Path) -> TissuefitError:
    return TissuefitError(
        f"{path}: only QuPath can read its own project files. To write each slide's annotations "
        "beside it, open Automate > Script editor and choose Run > Run for project on: "
        + EXPORT_SCRIPT
    )


def read_annotations(path: Path) -> Annotations:
    check_readable(path)
    content = _content(path, MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise TissuefitError(f"{path}: holds over 1 GiB. Export annotations without cells.")
    if _count_shapes(content) > MAX_SHAPES:
        raise TissuefitError(
            f"{path}: has over {MAX_SHAPES:,} shapes. Export annotations without cells."
        )
    suffix = SUFFIX.search(path.name)
    read = read_geojson if suffix and "json" in suffix[1].lower() else read_xml
    problem = f"{path}: cannot be read as annotations"
    remedy = "Export it again from QuPath, ASAP or ImageScope."
    with explain_errors(problem, remedy, ValueError, ExpatError, ShapelyError, OverflowError):
        try:
            return read(path, content).repaired()
        except RecursionError as error:
            raise ValueError("it is nested too deeply") from error
        except (AttributeError, LookupError, TypeError) as error:
            raise ValueError("it is not laid out as annotations are") from error


def describe(annotations: Annotations) -> dict[str, Any]:
    """Each class's area as drawn, in pixels, less its holes and exclusions."""
    shapes = annotations.shapes
    labels = [None if not s.label or is_ignored(s.label) else s.label for s in shapes]
    return {
        "format": annotations.format,
        "classes": {name: round(area.area, 2) for name, area in as_drawn(shapes, labels).items()},
        "shapes": dict(sorted(Counter(filter(None, labels)).items())),
        "unused": dict(annotations.unused + count_unused_shapes(shapes)),
    }


def count_unused_shapes(shapes: Sequence[Shape]) -> Counter[str]:
    """How many shapes are not used for training, by the reason."""
    return Counter(
        f"shapes of {shape.label}" if shape.label else "unclassified shapes"
        for shape in shapes
        if not shape.label or is_ignored(shape.label)
    )


def _count_shapes(content: bytes) -> int:
    """Estimate the number of shapes without parsing, which takes half a minute at the limit."""
    polygons = content.count(b'Polygon"') - content.count(b'"nucleusGeometry"')
    return max(polygons, *map(content.count, (b'"Feature"', b"<Annotation ", b"<Region ")))


def _content(path: Path, limit: int) -> bytes:
    opened = gzip.open if path.suffix.lower() == ".gz" else open
    with (
        explain_errors(f"{path}: cannot be read", "Copy it again.", OSError, EOFError, zlib.error),
        opened(path, "rb") as file,
    ):
        return bytes(file.read(limit))

"""GeoJSON, as each version of QuPath writes it."""

import ast
import json
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

import shapely

from tissuefit.common.colours import Colour, unpack_colour
from tissuefit.slides.annotations import shapes
from tissuefit.slides.annotations.shapes import MAX_NESTING, Annotations, Area, Shape

#: Run for a whole project, it writes ``<slide>.geojson`` beside each slide. Where a file holds
#: several images, each keeps what QuPath adds to its name: ``<slide> - Scene #2.geojson``.
EXPORT_SCRIPT = (
    "exportObjectsToGeoJson(getAnnotationObjects(), "
    "GeneralTools.toPath(getCurrentServer().getURIs()[0]).toString() + "
    '(getCurrentImageName().find(/(?<=\\.czi) - [\\w #]+/) ?: "") + ".geojson", '
    '"FEATURE_COLLECTION")'
)
_NOT_AREAS = {
    **dict.fromkeys(("Point", "MultiPoint"), shapes.POINTS),
    **dict.fromkeys(("LineString", "MultiLineString"), shapes.LINES),
}
#: Before version 0.3, an object's kind was in its id.
_DETECTIONS = (
    "cell",
    "detection",
    "tile",
    "PathCellObject",
    "PathDetectionObject",
    "PathTileObject",
)
_ROOTS = ("root", "PathRootObject")


def read_geojson(path: Path, content: bytes) -> Annotations:
    """Read a feature collection, a list of features, one feature or a bare geometry."""
    planes = set()

    def compact(node: dict[str, Any]) -> dict[str, Any]:
        """Build each polygon as it is parsed, so that its points are never all held as lists."""
        node.pop("measurements", None)
        if node.get("type") not in ("Polygon", "MultiPolygon") or "coordinates" not in node:
            return node
        plane = node.get("plane") or {}
        planes.add((plane.get("z", 0), plane.get("t", 0)))
        parts = [node["coordinates"]] if node["type"] == "Polygon" else node["coordinates"]
        return {"areas": [shapes.polygon(rings[0], rings[1:]) for rings in parts if rings]}

    found = Annotations(path, "QuPath GeoJSON", [], Counter())
    # Python's parser, unlike the faster ones, takes the NaN that QuPath writes in measurements.
    _collect(json.loads(content, object_hook=compact), found, 0)
    shapes.check_one_plane(path, planes)
    return found


def _collect(node: Any, found: Annotations, depth: int) -> None:
    if depth > MAX_NESTING:
        raise ValueError(f"its objects are nested over {MAX_NESTING} deep")
    if isinstance(node, list) or "features" in node:
        for feature in node if isinstance(node, list) else node["features"]:
            _collect(feature, found, depth + 1)
        return
    properties = node.get("properties") or {}
    kind = properties.get("objectType") or properties.get("object_type") or node.get("id")
    if kind in _DETECTIONS:
        found.unused[shapes.DETECTIONS] += 1
        return
    geometry = node.get("geometry") if "geometry" in node or "properties" in node else node
    is_missing = properties.get("isMissing") in (True, "true", "True")
    if geometry and kind not in _ROOTS and (areas := _areas(geometry, found.unused, depth)):
        area = areas[0] if len(areas) == 1 else shapely.multipolygons(areas)
        classification = _classification(properties)
        label = None if is_missing else _label(classification)
        name = _text(properties.get("name"))
        found.shapes.append(Shape(area, label, name, _colour(classification), is_missing))
    for child in [] if is_missing else properties.get("childObjects") or []:
        _collect(child, found, depth + 1)


def _areas(geometry: Any, unused: Counter[str], depth: int) -> list[Area]:
    if depth > MAX_NESTING:
        raise ValueError(f"its shapes are nested over {MAX_NESTING} deep")
    if "areas" in geometry:
        return list(geometry["areas"]) or [shapely.Polygon()]
    if "geometries" in geometry:
        return [a for part in geometry["geometries"] for a in _areas(part, unused, depth + 1)]
    if geometry.get("type") not in _NOT_AREAS:
        raise ValueError("it holds something that is not a GeoJSON shape")
    unused[_NOT_AREAS[geometry["type"]]] += 1
    return []


def _classification(properties: dict[str, Any]) -> Any:
    """An object's classification. geopandas and the like save it as the text of a dictionary."""
    value = properties.get("classification")
    if not (isinstance(value, str) and value.lstrip().startswith("{")):
        return value
    with suppress(ValueError):
        return json.loads(value)
    try:
        return ast.literal_eval(value.strip())
    except SyntaxError as error:
        raise ValueError("a classification is neither a name nor a dictionary") from error


def _label(classification: Any) -> str | None:
    """A derived class is named as QuPath shows it: ``Tumor: Positive``."""
    if isinstance(classification, list):
        return _text(": ".join(classification))
    if not isinstance(classification, dict):
        return _text(classification)
    name = _label(classification.get("name") or classification.get("names"))
    parent = _label(classification.get("parentClass"))
    return f"{parent}: {name}" if parent and name and not name.startswith(f"{parent}:") else name


def _colour(classification: Any) -> Colour | None:
    """QuPath writes a class's colour as three numbers, and before version 0.4 as one."""
    match classification:
        case {"color": [int(red), int(green), int(blue), *_]}:
            return red & 255, green & 255, blue & 255
        case {"colorRGB": int(packed)} | {"color": int(packed)}:
            return unpack_colour(packed)
    return None


def _text(value: object) -> str | None:
    return None if value is None else str(value).strip() or None

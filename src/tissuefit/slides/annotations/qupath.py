"""GeoJSON, as each version of QuPath writes it."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

import shapely

from tissuefit.common.colours import Colour, unpack_colour
from tissuefit.slides.annotations import shapes
from tissuefit.slides.annotations.shapes import MAX_NESTING, Annotations, Area, Shape

#: Run for a whole project, it writes ``<slide>.geojson`` beside each slide.
EXPORT_SCRIPT = (
    "exportObjectsToGeoJson(getAnnotationObjects(), "
    'GeneralTools.toPath(getCurrentServer().getURIs()[0]).toString() + ".geojson", '
    '"FEATURE_COLLECTION")'
)
_NOT_AREAS = {
    **dict.fromkeys(("Point", "MultiPoint"), shapes.POINTS),
    **dict.fromkeys(("LineString", "MultiLineString"), shapes.LINES),
}
#: Before version 0.3, an object's kind was in its id.
_OLD_DETECTIONS = ("PathCellObject", "PathDetectionObject", "PathTileObject")


def read_geojson(path: Path, content: bytes) -> Annotations:
    """A collection, a list, one feature or a bare geometry."""
    found = Annotations(path, "QuPath GeoJSON", [], Counter())
    # Python's parser, unlike the faster ones, takes the NaN that QuPath writes in measurements.
    _collect(json.loads(content, object_hook=_compact), found, 0)
    return found


def _compact(node: dict[str, Any]) -> dict[str, Any]:
    """Build each polygon as it is parsed, so that a file's points are never all held as lists."""
    node.pop("measurements", None)
    if node.get("type") in ("Polygon", "MultiPolygon") and "coordinates" in node:
        parts = [node["coordinates"]] if node["type"] == "Polygon" else node["coordinates"]
        return {"areas": [shapes.polygon(rings[0], rings[1:]) for rings in parts if rings]}
    return node


def _collect(node: Any, found: Annotations, depth: int) -> None:
    if depth > MAX_NESTING:
        raise ValueError(f"its objects are nested over {MAX_NESTING} deep")
    if isinstance(node, list) or "features" in node:
        for feature in node if isinstance(node, list) else node["features"]:
            _collect(feature, found, depth + 1)
        return
    properties = node.get("properties") or {}
    kind = properties.get("objectType") or properties.get("object_type")
    geometry = node.get("geometry", node)
    if kind in ("cell", "detection", "tile") or node.get("id") in _OLD_DETECTIONS:
        found.unused[shapes.DETECTIONS] += 1
        return
    if geometry is not None and (areas := _areas(geometry, found.unused, depth)):
        area = areas[0] if len(areas) == 1 else shapely.multipolygons(areas)
        name = _text(properties.get("name"))
        found.shapes.append(Shape(area, _label(properties), name, _colour(properties)))
    for child in properties.get("childObjects") or []:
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


def _label(properties: dict[str, Any]) -> str | None:
    label = properties.get("classification")
    if isinstance(label, dict):
        label = label.get("name") or label.get("names")
    return _text(": ".join(label) if isinstance(label, list) else label)


def _colour(properties: dict[str, Any]) -> Colour | None:
    """QuPath writes a class's colour as three numbers, and before version 0.4 as one."""
    match properties.get("classification"):
        case {"color": [int(red), int(green), int(blue), *_]}:
            return red & 255, green & 255, blue & 255
        case {"colorRGB": int(packed)} | {"color": int(packed)}:
            return unpack_colour(packed)
    return None


def _text(value: object) -> str | None:
    return None if value is None else str(value).strip() or None

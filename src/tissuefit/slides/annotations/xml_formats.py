"""The XML of ASAP, Aperio ImageScope and HALO."""

import math
import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from xml.parsers import expat

import numpy as np
import shapely

from tissuefit.common.colours import Colour, unpack_colour
from tissuefit.slides.annotations import shapes
from tissuefit.slides.annotations.shapes import MAX_NESTING, Annotations, Area, Shape

#: ASAP has no holes, so people draw them in a group. CAMELYON16 calls that group ``_2``.
_EXCLUSION_GROUPS = {"_2", "exclude", "excluded", "exclusion", "exclusions"}
#: CAMELYON16 has two groups that both mean tumour.
_TUMOUR_GROUPS = {"_0": "Tumor", "_1": "Tumor"}
_ASAP_NOT_AREAS = {"Dot": shapes.POINTS, "PointSet": shapes.POINTS, "Measurement": shapes.LINES}
_APERIO_NOT_AREAS = {"3": shapes.LINES, "4": shapes.LINES, "5": shapes.POINTS}
#: HALO writes Aperio's layout, with words for its kinds of shape.
_APERIO_NOT_AREAS |= {"Ruler": shapes.LINES, "Pin": shapes.POINTS}
_APERIO_ELLIPSE, _APERIO_ANALYSIS_LAYER = "2", "3"
_ELLIPSE_POINTS = 128
#: In pixels: how near each other the ends of a closed HALO outline are.
_CLOSED_WITHIN = 1.5
_KEPT = {"Annotation", "Attribute", "Group", "Region"}


@dataclass
class _Element:
    """An XML element that is kept, with its nearest kept descendants and the points below it."""

    tag: str
    attributes: dict[str, str]
    children: list[_Element] = field(default_factory=list)
    #: Order, x and y.
    points: list[tuple[float, float, float]] = field(default_factory=list)

    def text(self, name: str) -> str:
        return self.attributes.get(name, "").strip()

    def below(self, tag: str) -> list[_Element]:
        return [child for child in self.children if child.tag == tag]


def read_xml(path: Path, content: bytes) -> Annotations:
    root = _parse(path, content)
    if root.tag == "ASAP_Annotations":
        return _asap(path, root)
    if root.tag == "Annotations":
        return _aperio(path, root)
    raise ValueError(f"it starts with <{root.tag}>, which is neither ASAP's nor Aperio's")


def _parse(path: Path, content: bytes) -> _Element:
    """Parse into a compact tree. An element for every point would take ten times the memory."""
    stack, planes = [_Element("", {})], set()

    def start(tag: str, attributes: dict[str, str]) -> None:
        owner = stack[-1]
        if tag in {"Coordinate", "Vertex", "V"}:
            planes.add(attributes.get("Z", "0"))
            order = float(attributes.get("Order", 0))
            owner.points.append((order, _number(attributes["X"]), _number(attributes["Y"])))
        elif tag in _KEPT or len(stack) == 1:
            owner.children.append(owner := _Element(tag, attributes))
        stack.append(owner)
        if len(stack) > MAX_NESTING:
            raise ValueError(f"its elements are nested over {MAX_NESTING} deep")

    def refuse_entity(*declaration: object) -> None:
        raise ValueError("it declares XML entities")

    parser = expat.ParserCreate()
    parser.StartElementHandler = start
    parser.EndElementHandler = lambda tag: stack.pop()
    parser.EntityDeclHandler = refuse_entity
    parser.Parse(content, True)
    shapes.check_one_plane(path, set(map(_number, planes)))
    return stack[0].children[0]


def _number(text: str) -> float:
    """Parse a number. ASAP and ImageScope write the decimal mark of the computer's locale."""
    return float(text.replace(",", "."))


def _asap(path: Path, root: _Element) -> Annotations:
    found = Annotations(path, "ASAP XML", [], Counter(), cropped=False)
    colours = {group.text("Name"): _asap_colour(group) for group in root.below("Group")}
    for drawn in root.below("Annotation"):
        kind, group = drawn.text("Type"), drawn.text("PartOfGroup")
        if kind in _ASAP_NOT_AREAS:
            found.unused[_ASAP_NOT_AREAS[kind]] += 1
            continue
        label = (
            f"{group}*" if group.lower() in _EXCLUSION_GROUPS else _TUMOUR_GROUPS.get(group, group)
        )
        area = _outline(drawn, box=kind == "Rectangle")
        found.shapes.append(
            Shape(area, None if label in {"", "None"} else label, colour=colours.get(group))
        )
    return found


def _asap_colour(group: _Element) -> Colour | None:
    code = re.fullmatch("#([0-9a-fA-F]{6})", group.text("Color"))
    return unpack_colour(int(code[1], 16)) if code else None


def _aperio_colour(layer: _Element) -> Colour | None:
    """ImageScope writes a colour as a decimal number, with red in its lowest byte."""
    number = layer.text("LineColor")
    return unpack_colour(int(number))[::-1] if number.isdecimal() else None


def _aperio(path: Path, root: _Element) -> Annotations:
    mpp = _number(root.text("MicronsPerPixel") or "0") or None
    found = Annotations(path, "Aperio XML", [], Counter(), cropped=False, mpp=mpp)
    for number, layer in enumerate(root.below("Annotation"), 1):
        drawn: list[Shape] = []
        holes: list[Shape] = []
        for region in layer.below("Region"):
            kind = region.text("Type")
            if layer.text("Type") == _APERIO_ANALYSIS_LAYER:
                found.unused[shapes.DETECTIONS] += 1
            elif kind in _APERIO_NOT_AREAS:
                found.unused[_APERIO_NOT_AREAS[kind]] += 1
            elif kind == "Polygon" and _is_open(region):
                found.unused[shapes.LINES] += 1
            else:
                area = _outline(region, box=kind in {"1", _APERIO_ELLIPSE, "Rectangle", "Ellipse"})
                if kind in {_APERIO_ELLIPSE, "Ellipse"} and len(region.points) == 2:
                    area = _ellipse(area)
                label = _aperio_label(layer, region) or f"Layer {layer.text('Id') or number}"
                negative = region.text("NegativeROA") in {"1", "true", "True"}
                (holes if negative else drawn).append(
                    Shape(area, label, region.text("Text") or None, _aperio_colour(layer))
                )
        found.shapes.extend(_without(drawn, holes))
    return found


def _is_open(region: _Element) -> bool:
    """Whether a HALO polygon is really a line. A closed one repeats its first point."""
    points = region.points
    return bool(points) and math.dist(points[0][1:], points[-1][1:]) > _CLOSED_WITHIN


def _aperio_label(layer: _Element, region: _Element) -> str:
    """A region's class: its layer's name, or else its own text, or else an attribute."""
    notes = [
        attribute.text("Value") or attribute.text("Name").replace("Description", "")
        for attribute in (*region.below("Attribute"), *layer.below("Attribute"))
    ]
    return next(filter(None, (layer.text("Name"), region.text("Text"), *notes)), "")


def _outline(element: _Element, *, box: bool) -> Area:
    points = [point[1:] for point in sorted(element.points, key=lambda point: point[0])]
    if box and len(points) == 2:
        (left, top), (right, bottom) = points
        points = [(left, top), (right, top), (right, bottom), (left, bottom)]
    return shapes.polygon(points)


def _ellipse(box: Area) -> Area:
    corner, opposite = np.reshape(box.bounds, (2, 2))
    angles = np.linspace(0, 2 * np.pi, _ELLIPSE_POINTS, endpoint=False)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    return shapes.polygon((corner + opposite + (opposite - corner) * circle) / 2)


def _without(drawn: list[Shape], holes: list[Shape]) -> list[Shape]:
    """Subtract a layer's negative regions from its shapes, but keep islands drawn inside them."""
    if not holes:
        return drawn
    tree, cut = shapely.STRtree(shapes.repair(shapes.areas_of(holes))), []
    for shape, area in zip(drawn, shapes.repair(shapes.areas_of(drawn)), strict=True):
        near = tree.geometries[tree.query(area, "intersects")]
        cutting = shapes.merged(near[~shapely.contains(near, area)])
        cut.append(shape._replace(area=area.difference(cutting)))
    return cut

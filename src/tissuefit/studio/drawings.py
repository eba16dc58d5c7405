"""The classes, and the areas drawn on each slide. Each change is saved before it takes effect."""

import threading
from collections import deque
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely
from msgspec.structs import replace

from tissuefit.common.colours import Colour, class_colours
from tissuefit.common.errors import TissuefitError
from tissuefit.data.classes import MAX_CLASSES, UNFAMILIAR, plain_name
from tissuefit.model.classifier import Classifier
from tissuefit.slides.annotations import shapes
from tissuefit.slides.annotations.files import read_annotations
from tissuefit.slides.annotations.layers import resolve_overlaps
from tissuefit.slides.annotations.shapes import Area
from tissuefit.studio.label_folder import LabelClass, LabelFolder
from tissuefit.studio.slide_state import SlideState

#: One slide's areas, by class number. They never overlap, and a drawing is never changed in place.
type Drawing = dict[int, Area]
MAX_POINTS, MAX_NAME = 50_000, 100
_UNDO_STEPS = 200


class Stroke(NamedTuple):
    """A brush's path or, with no radius, a polygon's corners.

    ``number`` is the class to draw. If it is None, the stroke erases.
    """

    points: Sequence[tuple[float, float]]
    radius: float | None
    number: int | None

    def area(self, size: tuple[int, int]) -> Area:
        points = np.array(self.points, float).reshape(-1, 2)
        numbers = np.append(points, self.radius or 0)
        if not 0 < len(points) <= MAX_POINTS or not np.abs(numbers).max() < 1e8:
            raise TissuefitError(f"A stroke takes 1 to {MAX_POINTS:,} points on the slide.")
        if self.radius is None:
            area = shapes.repair(shapes.polygon(points))
        else:
            path = shapely.linestrings([*points, points[-1]]).simplify(abs(self.radius) / 10)
            area = path.buffer(self.radius, quad_segs=4)
        return _polygonal(area.intersection(shapely.box(0, 0, *size)))


class Drawings:
    """The classes and drawings of all open slides, with undo and redo.

    Attributes:
        revision: Rises with every change.
    """

    def __init__(self, folder: LabelFolder, base_model: Classifier | None) -> None:
        self.classes = folder.classes_for(base_model.id if base_model else None)
        self.drawn: dict[SlideState, Drawing] = {}
        self.revision = 0
        self._folder, self._lock = folder, threading.RLock()
        self._done: deque[tuple[SlideState, Drawing]] = deque(maxlen=_UNDO_STEPS)
        self._undone: deque[tuple[SlideState, Drawing]] = deque()
        for name, colour in base_model.class_colours.items() if base_model else ():
            if name not in (known.origin for known in self.classes):
                next_number, number = len(self.classes), self._number(name)
                own = colour if number == next_number else self.classes[number].colour
                self.classes[number] = replace(self.classes[number], origin=name, colour=own)

    @property
    def steps(self) -> tuple[int, int]:
        """How many steps can be undone, and how many can be redone."""
        return len(self._done), len(self._undone)

    def load(self, slide_state: SlideState, others: Sequence[Path]) -> None:
        """Load a slide's labels: from the studio's own file, or else from ``others``."""
        studio_file = self._folder.file_of(slide_state.name)
        annotations = [
            s
            for f in ([studio_file] if studio_file else others)
            for s in read_annotations(f).on(slide_state.slide)
        ]
        areas = (
            resolve_overlaps([s for s in annotations if not s.area.is_empty]).classes
            if annotations
            else {}
        )
        self.drawn[slide_state] = self._numbered(areas, slide_state.path)
        self._folder.mark(slide_state.name, labelled=bool(self.drawn[slide_state]))
        self._folder.note_source(slide_state.name, others)

    def set_class(self, number: int | None, name: str, colour: Colour | None = None) -> int:
        """Rename or recolour a class, or add one if ``number`` is None. Returns its number."""
        with self._lock:
            # A slide that is not open now must take the new name too, or the class would split.
            closed = self._folder.unopened({slide_state.name for slide_state in self.drawn})
            changed = {slide: self._numbered(areas, slide) for slide, areas in closed.items()}
            name, classes = plain_name(name, "A class"), list(self.classes)
            others = [c.name.casefold() for n, c in enumerate(classes) if n != number]
            if name.casefold() in others:
                raise TissuefitError(f"There is already a class {name!r}. Choose another name.")
            if name == UNFAMILIAR or shapes.is_ignored(name) or len(name) > MAX_NAME:
                raise TissuefitError(
                    f"A class cannot be called {UNFAMILIAR}, end in * or have over {MAX_NAME} "
                    "letters. Choose another name."
                )
            if number is None:
                number, classes = len(classes), [*classes, _new_class(name, len(classes))]
            old = classes[self._checked(number, classes)]
            classes[number] = replace(old, name=name, colour=colour or old.colour)
            # A change of colour alone does not copy the user's annotations into a studio file.
            changed = {slide: areas for slide, areas in changed.items() if number in areas} | {
                slide_state.name: areas
                for slide_state, areas in self.drawn.items()
                if number in areas and (name != old.name or self._folder.file_of(slide_state.name))
            }
            self._folder.save(classes, changed)
            self.classes, self.revision = classes, self.revision + 1
            return number

    def draw(self, slide_state: SlideState, stroke: Stroke) -> None:
        with self._lock:
            area, before = stroke.area(slide_state.size), self.drawn[slide_state]
            after = {
                number: _polygonal(old.difference(area)) if old.intersects(area) else old
                for number, old in before.items()
                if number != stroke.number
            }
            if stroke.number is not None:
                number = self._checked(stroke.number, self.classes)
                after[number] = _polygonal(area.union(before.get(number, area)))
            self._change(
                slide_state,
                {n: kept for n, kept in sorted(after.items()) if not kept.is_empty},
            )
            self._done.append((slide_state, before))
            self._undone.clear()

    def step(self, *, back: bool) -> SlideState | None:
        """Undo or redo. Returns the slide that changed."""
        with self._lock:
            source, target = (self._done, self._undone) if back else (self._undone, self._done)
            if not source:
                return None
            (slide_state, drawing), now = source[-1], self.drawn[source[-1][0]]
            self._change(slide_state, drawing)
            source.pop()
            target.append((slide_state, now))
            return slide_state

    def _change(self, slide_state: SlideState, drawing: Drawing) -> None:
        self._folder.mark(slide_state.name, labelled=bool(drawing))
        self._folder.save(self.classes, {slide_state.name: drawing})
        self.drawn = self.drawn | {slide_state: drawing}
        self.revision += 1

    def _numbered(self, areas: Mapping[str, Area], where: object) -> Drawing:
        """Key the areas by class number. Names that differ only in letter case are one class."""
        drawing: Drawing = {}
        for name, area in areas.items():
            if name != UNFAMILIAR and not area.is_empty:
                number = self._number(plain_name(name, where))
                drawing[number] = _polygonal(
                    area.union(drawing[number]) if number in drawing else area
                )
        return drawing

    def _number(self, name: str) -> int:
        names = [known.name.casefold() for known in self.classes]
        if name.casefold() not in names:
            self.classes.append(_new_class(name, len(names)))
        return [*names, name.casefold()].index(name.casefold())

    @staticmethod
    def _checked(number: int, classes: Sequence[LabelClass]) -> int:
        if not 0 <= number < len(classes):
            raise TissuefitError("That class is not here. Reload the page.")
        return number


def _new_class(name: str, number: int) -> LabelClass:
    if number >= MAX_CLASSES:
        raise TissuefitError(f"{name}: the limit is {MAX_CLASSES} classes. Use one of those.")
    return LabelClass(name, class_colours(number + 1)[-1])


def _polygonal(area: Area) -> Area:
    return shapes.polygonal(np.array([area]))[0]

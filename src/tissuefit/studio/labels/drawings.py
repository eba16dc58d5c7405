"""The classes, and the areas drawn on each slide. Each change is saved before it takes effect."""

import threading
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from itertools import count
from typing import NamedTuple

from msgspec.structs import replace

from tissuefit.common.colours import Colour, assign_colours
from tissuefit.common.errors import TissuefitError
from tissuefit.data.classes import MAX_CLASSES, UNFAMILIAR, plain_name, with_ordinary_spaces
from tissuefit.model.classifier import Classifier
from tissuefit.slides.annotations.layers import resolve_overlaps
from tissuefit.slides.annotations.shapes import Shape, is_ignored
from tissuefit.studio.labels.label_folder import LabelClass, LabelFolder
from tissuefit.studio.labels.strokes import Drawing, Stroke, painted, relabelled, reverted
from tissuefit.studio.slide_state import SlideState

#: The classes by number. A number is never used again, so a page that is behind cannot mistake it.
type Classes = dict[int, LabelClass]
MAX_NAME = 100
_UNDO_STEPS = 200


class _Step(NamedTuple):
    """A change that can be undone: some slides' drawings, and the classes that came and went."""

    before: dict[str, Drawing]
    after: dict[str, Drawing]
    removed: Classes
    added: Classes


class _History(NamedTuple):
    done: deque[_Step]
    undone: deque[_Step]


class Drawings:
    """The classes and drawings of a label folder. Each browser tab has its own undo and redo.

    Attributes:
        drawn: The drawings by slide name. Slides that cannot be opened are here too, so that a
            change to a class reaches them.
        revision: Rises with every change.
        base_numbers: The number of each of the starting model's classes, in the model's order.
    """

    def __init__(self, folder: LabelFolder, base_model: Classifier | None) -> None:
        self.classes: Classes = dict(enumerate(folder.classes_for(base_model)))
        self.drawn: dict[str, Drawing] = {}
        self.revision = 0
        self._folder, self._lock = folder, threading.RLock()
        self._new_numbers = count(len(self.classes))
        self._merged_into: dict[int, int | None] = {}
        self._histories = defaultdict[str, _History](
            lambda: _History(deque(maxlen=_UNDO_STEPS), deque())
        )
        colours = base_model.class_colours if base_model else {}
        self.base_numbers = [self._number_of_origin(*item) for item in colours.items()]

    def steps(self, tab: str) -> tuple[int, int]:
        """How many steps a tab can undo, and how many it can redo."""
        done, undone = self._histories[tab]
        return len(done), len(undone)

    def load(self, name: str, shapes: Sequence[Shape]) -> None:
        """Take a slide's labels from a file. A class that is new keeps the file's colour."""
        shapes = [shape for shape in shapes if not shape.area.is_empty]
        colours = {shape.label: shape.colour for shape in reversed(shapes) if shape.colour}
        drawing: Drawing = {}
        for label, area in resolve_overlaps(shapes).classes.items() if shapes else ():
            if label != UNFAMILIAR and not area.is_empty:
                is_known = any(known.name == label for known in self.classes.values())
                class_name = label if is_known else plain_name(label, name)
                number = self._number(class_name, colours.get(label))
                drawing[number] = area.union(drawing[number]) if number in drawing else area
        self.drawn[name] = drawing

    def set_class(self, number: int | None, name: str, colour: Colour | None = None) -> int:
        """Rename or recolour a class, or add one if ``number`` is None. Returns its number."""
        with self._lock:
            name = plain_name(name, "A class")
            self._check_name(name, number)
            if number is None:
                number, old = next(self._new_numbers), self._new_class(name, colour)
            else:
                old = self._class(number)
            classes = self.classes | {number: replace(old, name=name, colour=colour or old.colour)}
            # A change of colour alone does not copy the user's annotations into a studio file.
            rewritten = {
                slide: drawing
                for slide, drawing in self.drawn.items()
                if number in drawing and (name != old.name or self._folder.file_of(slide))
            }
            self._commit(classes, rewritten)
            return number

    def remove_class(self, number: int, into: int | None, tab: str = "") -> None:
        """Merge a class into another, or delete it and its labels if ``into`` is None."""
        with self._lock:
            removed = self._class(number)
            if number in self.base_numbers:
                raise TissuefitError(
                    f"{removed.name} is a class of the starting model, which cannot unlearn it. "
                    "Add it to another class in a ratio, or fit that model again without it."
                )
            if into is not None and self._class(into) is removed:
                raise TissuefitError("A class cannot be merged into itself. Choose another.")
            changed = {s: relabelled(d, number, into) for s, d in self.drawn.items() if number in d}
            self._record(tab, self._apply(changed, {number: removed}, {}))
            self._merged_into[number] = into

    def draw(self, slide: SlideState, stroke: Stroke, tab: str = "") -> None:
        """Add a stroke. One that changes nothing makes no step to undo."""
        with self._lock:
            if stroke.number is not None:
                self._class(stroke.number)
            before = self.drawn[slide.name]
            if (after := painted(before, stroke.area(slide.size), stroke.number)) is not before:
                self._record(tab, self._apply({slide.name: after}, {}, {}))

    def step(self, tab: str = "", *, back: bool) -> list[str]:
        """Undo or redo a tab's own last step. Returns the names of the slides that changed."""
        with self._lock:
            done, undone = self._histories[tab]
            source, target = (done, undone) if back else (undone, done)
            if not source:
                return []
            step = source[-1]
            for returning in step.removed.values():
                self._check_name(returning.name, None)
            changed = {
                slide: self._following_merges(
                    reverted(self.drawn[slide], before, step.after[slide]), step.removed
                )
                for slide, before in step.before.items()
            }
            leaving = {n: self.classes[n] for n in step.added if n in self.classes}
            target.append(self._apply(changed, leaving, step.removed))
            source.pop()
            return list(changed)

    def _following_merges(self, drawing: Drawing, returning: Classes) -> Drawing:
        """Give areas of a class that another tab has since removed to the class that took it in."""
        for _ in self._merged_into:  # One pass for each merge, as merges can form a chain.
            for gone in drawing.keys() - self.classes.keys() - returning.keys():
                drawing = relabelled(drawing, gone, self._merged_into[gone])
        return drawing

    def _record(self, tab: str, step: _Step) -> None:
        done, undone = self._histories[tab]
        done.append(step)
        undone.clear()

    def _apply(self, changed: Mapping[str, Drawing], removed: Classes, added: Classes) -> _Step:
        """Make a change. The labels of a class that is gone are dropped from every slide."""
        classes = {n: c for n, c in sorted((self.classes | added).items()) if n not in removed}
        after = {
            slide: {number: area for number, area in drawing.items() if number in classes}
            for slide, drawing in {**self.drawn, **changed}.items()
            if slide in changed or not removed.keys().isdisjoint(drawing)
        }
        before = {slide: self.drawn[slide] for slide in after}
        self._commit(classes, after)
        return _Step(before, after, removed, added)

    def _commit(self, classes: Classes, changed: dict[str, Drawing]) -> None:
        self._folder.save(classes, changed)
        self.classes, self.drawn = classes, self.drawn | changed
        self.revision += 1

    def _class(self, number: int) -> LabelClass:
        if number not in self.classes:
            raise TissuefitError("That class was deleted. Choose another.")
        return self.classes[number]

    def _check_name(self, name: str, number: int | None) -> None:
        others = [known.name for n, known in self.classes.items() if n != number]
        if name.casefold() in (with_ordinary_spaces(other).casefold() for other in others):
            raise TissuefitError(f"There is already a class {name!r}. Rename or merge one of them.")
        if name == UNFAMILIAR or is_ignored(name) or len(name) > MAX_NAME:
            raise TissuefitError(
                f"A class cannot be called {UNFAMILIAR}, end in * or have over {MAX_NAME} "
                "letters. Choose another name."
            )

    def _number(self, name: str, colour: Colour | None) -> int:
        """The number of the class of this name, which is added if there is none."""
        for spelling in (str, with_ordinary_spaces):  # A stored name may have special spaces.
            for number, known in self.classes.items():
                if spelling(known.name).casefold() == name.casefold():
                    return number
        self.classes[number := next(self._new_numbers)] = self._new_class(name, colour)
        return number

    def _number_of_origin(self, name: str, colour: Colour) -> int:
        """The number of a class of the starting model, which may have been renamed since."""
        for number, known in self.classes.items():
            if known.origin == name:
                return number
        number = self._number(name, colour)
        self.classes[number] = replace(self.classes[number], origin=name)
        return number

    def _new_class(self, name: str, colour: Colour | None) -> LabelClass:
        if len(self.classes) >= MAX_CLASSES:
            raise TissuefitError(f"{name}: the limit is {MAX_CLASSES} classes. Use one of those.")
        stated = {known.name: known.colour for known in self.classes.values()}
        colours = assign_colours([*stated, name], stated | ({name: colour} if colour else {}))
        return LabelClass(name, colours[name])

"""The model that follows the drawings: a head at once, and how far to trust it a moment later."""

import threading
from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from tissuefit.common.types import Floats, Ints
from tissuefit.data.augmenting import undersample
from tissuefit.data.example import Example, SlidePatch
from tissuefit.data.patches import cuts
from tissuefit.data.splitting import number
from tissuefit.data.variations import variations
from tissuefit.features.methods import AnyExtractor
from tissuefit.heads.familiarity import Familiarity
from tissuefit.heads.linear import LinearHead
from tissuefit.labelling import learning
from tissuefit.labelling.coding import WIDTH, Coding
from tissuefit.labelling.drawings import Drawings
from tissuefit.labelling.examples import Examples, Window, code_of
from tissuefit.labelling.sheet import Sheet, Surveyed
from tissuefit.model import familiar
from tissuefit.model.assessment import Samples, assess
from tissuefit.model.classifier import Classifier
from tissuefit.model.colours import ColourPolicy
from tissuefit.model.expectation import Expectation

#: For each class: the windows that say what is familiar, and how many of them are varied.
_FAMILIAR, _VARIED = 40, 6
#: For each of a first model's classes, the samples that hold it in place.
_ANCHORS = 30


class Lesson(NamedTuple):
    """The windows that were ready, and the head that they gave."""

    windows: list[Window]
    #: The studio's number for each of the head's classes.
    numbers: list[int]
    #: Any anchors come before the windows' own.
    codes: Floats
    labels: Ints
    head: LinearHead


class Trust(NamedTuple):
    lesson: Lesson | None = None
    sharpness: float | None = None
    familiarity: Familiarity | None = None
    expected: Expectation | None = None
    #: The classes' names when it was checked.
    names: tuple[str, ...] = ()


def _by_turns(windows: Sequence[Window]) -> Ints:
    """A window for each patch that has any, with every region's first before any one's second."""
    taken: Counter[object] = Counter()
    turns = {}
    for row, window in enumerate(windows):
        if (patch := (window.sheet, window.nearest_patch)) not in turns:
            taken[region := (window.sheet, window.number, window.region)] += 1
            turns[patch] = taken[region], window.region, row
    return np.array([row for *_, row in sorted(turns.values())])


class Learner:
    """Attributes:
    first: The model that is being corrected.
    trust: Of the last lesson that was checked.
    """

    def __init__(
        self,
        drawings: Drawings,
        extractor: AnyExtractor,
        colours: ColourPolicy,
        first: Classifier | None,
    ) -> None:
        self.drawings, self.extractor, self.colours, self.first = (
            drawings,
            extractor,
            colours,
            first,
        )
        self.coding = Coding.of(extractor, first)
        self.trust = Trust(familiarity=first.familiarity if first else None)
        origins = [known.origin for known in drawings.classes]
        self._kept = [origins.index(name) for name in (first.classes if first else ())]
        self._remembered = self._recall()
        self._examples: tuple[object, Examples] = None, Examples({})
        self._lesson: Lesson | None = None
        self._learning, self._checking = threading.Lock(), threading.Lock()
        self._varied = cache(self._vary)

    def survey(self, sheet: Sheet) -> Surveyed:
        return Surveyed(sheet, self.extractor, self.coding, self.colours)

    def examples(self) -> Examples:
        revision, drawn = self.drawings.revision, self.drawings.drawn
        state = revision, sum(sheet.surveyed is not None for sheet in drawn)
        if (known := self._examples)[0] != state:
            self._examples = known = state, Examples(drawn)
        return known[1]

    def lesson(self) -> Lesson | None:
        """None until two classes have a window."""
        with self._learning:
            windows = self.examples().ready()
            if self._lesson is None or windows != self._lesson.windows:
                self._lesson = self._learn(windows)
            return self._lesson

    def check(self) -> Trust:
        """Hold out windows of the latest lesson. This takes about a second."""
        with self._checking:
            lesson = self.lesson()
            if lesson is None or not lesson.windows:
                self.trust = Trust(lesson, None, self.first.familiarity if self.first else None)
            elif lesson is not self.trust.lesson or self.trust.names != self.names_in(lesson):
                self.trust = self._check(lesson)
            return self.trust

    def names_in(self, lesson: Lesson) -> tuple[str, ...]:
        return tuple(self.drawings.classes[n].name for n in lesson.numbers)

    def examples_of(self, windows: Sequence[Window]) -> list[Example]:
        sources = [window.surveyed.item(window.top, window.left).source for window in windows]
        return [
            Example(
                source,
                self.drawings.classes[window.number].name,
                window.sheet.group,
                group_is_file_name=window.sheet.group == window.sheet.name,
            )
            for window, source in zip(windows, sources, strict=True)
            if isinstance(source, SlidePatch)
        ]

    def _learn(self, windows: list[Window]) -> Lesson | None:
        numbers = self._kept + sorted({window.number for window in windows} - set(self._kept))
        if len(numbers) < 2:
            return None
        codes: Any = np.array([code_of(w.surveyed, w.top, w.left) for w in windows], np.float32)
        labels = np.array([numbers.index(window.number) for window in windows], int)
        if not self.first:
            return Lesson(windows, numbers, codes, labels, learning.fit_afresh(codes, labels))
        if not windows:
            return Lesson(windows, numbers, codes, labels, learning.uncorrected(len(numbers)))
        anchors = self._remembered or self._surest({window.surveyed for window in windows})
        parts = learning.stand_ins(anchors[0].mean(0), len(self._kept)), anchors, (codes, labels)
        codes, labels = (np.concatenate(its) for its in zip(*parts, strict=True))
        return Lesson(windows, numbers, codes, labels, learning.correct(codes, labels))

    def _recall(self) -> tuple[Floats, Ints] | None:
        """Samples like those that the first model learnt, if it keeps a summary of them."""
        if not (self.first and self.first.memory):
            return None
        features, labels = self.first.memory.images.stand_ins()
        rows = undersample(labels, 0, _ANCHORS)
        return self.coding.scores(features[rows]), labels[rows]

    def _surest(self, slides: set[Surveyed]) -> tuple[Floats, Ints]:
        """Otherwise, the patches of these slides of which it is surest."""
        codes = np.vstack([its.store.codes(*np.nonzero(its.store.ready)) for its in slides])
        logits = codes[:, WIDTH : WIDTH + len(self._kept)]
        order, labels = np.argsort(logits.mean(1) - logits.max(1)), logits.argmax(1)
        rows = np.concatenate([order[labels[order] == n][: _ANCHORS // 3] for n in set(labels)])
        return codes[rows], labels[rows]

    def _check(self, lesson: Lesson) -> Trust:
        windows, _, codes, labels, _ = lesson
        given, size = np.ones(len(windows), bool), self.extractor.patch_size
        # A region's windows overlap, so it is held out whole.
        regions = number([(window.sheet, window.number, window.region) for window in windows])
        samples = Samples(codes, labels, self.examples_of(windows), given, size, regions)
        names = self.names_in(lesson)
        fit = learning.correct if self.first else learning.fit_afresh
        found = assess(samples, names, fit, None, None)
        # Corrections are drawn where a model is wrong, so they say little of its confidence.
        sharpness = None if self.first else found.sharpness
        return Trust(lesson, sharpness, self._familiarity(lesson, samples), found.expected, names)

    def _familiarity(self, lesson: Lesson, samples: Samples) -> Familiarity | None:
        if self.first and not self.first.familiarity:
            return None
        labels = lesson.labels[-len(lesson.windows) :]
        rows = _by_turns(lesson.windows)
        rows = np.concatenate([rows[labels[rows] == n][:_FAMILIAR] for n in np.unique(labels)])
        patches = [(lesson.windows[n].surveyed, *lesson.windows[n].nearest_patch) for n in rows]
        features = np.array([its.store.features(row, column) for its, row, column in patches])
        chosen = np.concatenate([np.flatnonzero(labels[rows] == n)[:_VARIED] for n in set(labels)])
        varied = np.vstack([self._varied(*patches[n]) for n in chosen])
        if self.first and self.first.familiarity:
            return familiar.widen(self.first.familiarity, np.vstack([features, varied]))
        groups = samples.groups()
        assert groups is not None
        return familiar.fit_familiarity(
            features,
            labels[rows],
            samples.units()[rows],
            groups[rows],
            familiar.Varied(varied, chosen.repeat(2)),
            features[:0],
        )

    def _vary(self, surveyed: Surveyed, row: int, column: int) -> Floats:
        item = surveyed.item(row * surveyed.store.grid, column * surveyed.store.grid)
        [cut] = cuts([item], self.extractor.patch_size)
        both = variations(cut.patches * 2, seed=row << 16 | column)
        return np.array(list(self.extractor.features(both)))

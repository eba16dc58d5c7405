"""The live model, which is refitted at once when the drawings change, and validated afterwards."""

import threading
from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from tissuefit.common.types import Floats, Ints
from tissuefit.data.augmentation import vary_patches
from tissuefit.data.balancing import undersample
from tissuefit.data.example import Example
from tissuefit.data.groups import factorize
from tissuefit.data.patches import read_patches
from tissuefit.features.extractor import Extractor
from tissuefit.heads.linear import LinearHead
from tissuefit.heads.ood import OODDetector
from tissuefit.model.classifier import Classifier
from tissuefit.model.colour_policy import ColourPolicy
from tissuefit.model.head_fit import CalibratedHead, fit_calibrated_head
from tissuefit.model.ood import InDistribution
from tissuefit.model.synthetic import Variations
from tissuefit.model.training_set import TrainingSet
from tissuefit.model.validation import HeadSolver, Samples
from tissuefit.studio import live_head
from tissuefit.studio.drawings import Drawings
from tissuefit.studio.projection import PROJECTION_WIDTH, RandomProjection
from tissuefit.studio.slide_state import EncodedSlide, SlideState
from tissuefit.studio.training_windows import LabelledWindow, TrainingWindows, projection_of

#: The most patches per class that the OOD detector is fitted to, and how many get variations.
_OOD_PATCHES, _VARIED_PATCHES = 40, 6
#: The most anchors per class. Anchors are samples that keep a base model's predictions in place
#: while it is corrected.
_ANCHORS = 30


class LiveFit(NamedTuple):
    """The labelled windows that have been encoded, and the head that they give.

    Attributes:
        numbers: The studio's number for each of the head's classes.
        projections: The samples that the head was fitted to. Any anchors come before the windows.
    """

    windows: list[LabelledWindow]
    numbers: list[int]
    projections: Floats
    labels: Ints
    head: LinearHead

    @property
    def window_labels(self) -> Ints:
        return self.labels[len(self.labels) - len(self.windows) :]


class ValidatedFit(NamedTuple):
    """A live fit after cross-validation, and its classes' names at that time."""

    live_fit: LiveFit
    names: tuple[str, ...]
    calibrated: CalibratedHead


class LiveModel:
    """Fits a head to the drawings, from scratch or as a correction of a base model.

    Attributes:
        base_model: The model that is being corrected, if any.
        validated: The last fit that was validated.
    """

    def __init__(
        self,
        drawings: Drawings,
        extractor: Extractor,
        colours: ColourPolicy,
        base_model: Classifier | None,
    ) -> None:
        self.drawings, self.extractor = drawings, extractor
        self.colours, self.base_model = colours, base_model
        self.projection = RandomProjection.of(extractor, base_model)
        self.validated: ValidatedFit | None = None
        origins = [label_class.origin for label_class in drawings.classes]
        self._base_numbers = [
            origins.index(name) for name in (base_model.classes if base_model else ())
        ]
        self._base_detector = base_model.ood_detector if base_model else None
        self._anchors = self._anchors_from_statistics()
        self._windows: tuple[object, TrainingWindows] = None, TrainingWindows({})
        self._live_fit: LiveFit | None = None
        self._fitting, self._validating = threading.Lock(), threading.Lock()
        self._variations_of = cache(self._encode_variations)

    @property
    def ood_detector(self) -> OODDetector | None:
        return self.validated.calibrated.ood_detector if self.validated else self._base_detector

    def calibrated(self, head: LinearHead) -> LinearHead:
        """A head with the inverse temperature of the last validation."""
        last = self.validated and self.validated.calibrated.head.inverse_temperature
        return head.with_inverse_temperature(last)

    def survey(self, slide_state: SlideState) -> EncodedSlide:
        """Find a slide's tissue, and open its store of projections."""
        return EncodedSlide(slide_state, self.extractor, self.projection, self.colours)

    def training_windows(self) -> TrainingWindows:
        revision, drawn = self.drawings.revision, self.drawings.drawn
        state = revision, sum(slide_state.encoded_slide is not None for slide_state in drawn)
        if (latest := self._windows)[0] != state:
            self._windows = latest = state, TrainingWindows(drawn)
        return latest[1]

    def live_fit(self) -> LiveFit | None:
        """The head for the windows that are ready. There is none until there are two classes."""
        with self._fitting:
            windows = self.training_windows().ready()
            if self._live_fit is None or windows != self._live_fit.windows:
                self._live_fit = self._fit(windows)
            return self._live_fit

    def validate(self) -> ValidatedFit | None:
        """Cross-validate the latest fit, which takes about a second. None if nothing is drawn."""
        with self._validating:
            live_fit, last = self.live_fit(), self.validated
            if live_fit is None or not live_fit.windows:
                self.validated = None
            elif not last or last.live_fit is not live_fit or last.names != self.names_in(live_fit):
                self.validated = self._validate(live_fit)
            return self.validated

    def names_in(self, live_fit: LiveFit) -> tuple[str, ...]:
        return tuple(self.drawings.classes[number].name for number in live_fit.numbers)

    def training_set_of(self, windows: Sequence[LabelledWindow]) -> TrainingSet:
        requests = [window.encoded_slide.request(window.top, window.left) for window in windows]
        examples = [
            Example(
                request.source,
                self.drawings.classes[window.number].name,
                window.slide_state.group,
                group_is_file_name=window.slide_state.group == window.slide_state.name,
            )
            for window, request in zip(windows, requests, strict=True)
        ]
        return TrainingSet(examples, requests, [True] * len(windows))

    def _fit(self, windows: list[LabelledWindow]) -> LiveFit | None:
        new_numbers = {window.number for window in windows} - set(self._base_numbers)
        numbers = self._base_numbers + sorted(new_numbers)
        if len(numbers) < 2:
            return None
        projections: Floats = np.array(
            [projection_of(w.encoded_slide, w.top, w.left) for w in windows], np.float32
        )
        labels: Ints = np.array([numbers.index(window.number) for window in windows], int)
        if not self.base_model:
            head = live_head.fit_afresh(projections, labels)
        elif not windows:
            head = live_head.uncorrected(len(numbers))
        else:
            anchors = self._anchors or self._anchors_from_slides({w.encoded_slide for w in windows})
            confident = live_head.synthetic_samples(anchors[0].mean(0), len(self._base_numbers))
            projections = np.concatenate([confident[0], anchors[0], projections])
            labels = np.concatenate([confident[1], anchors[1], labels])
            head = live_head.correct(projections, labels)
        return LiveFit(windows, numbers, projections, labels, head)

    def _anchors_from_statistics(self) -> tuple[Floats, Ints] | None:
        """Synthetic samples of the base model's training data, if it keeps statistics of that."""
        if not (self.base_model and self.base_model.statistics):
            return None
        features, labels = self.base_model.statistics.images.synthetic_samples()
        rows = undersample(labels, 0, _ANCHORS)
        return self.projection.scores(features[rows]), labels[rows]

    def _anchors_from_slides(self, slides: set[EncodedSlide]) -> tuple[Floats, Ints]:
        """The patches of these slides of which the base model is surest."""
        projections = np.vstack([s.store.projections(*np.nonzero(s.store.ready)) for s in slides])
        logits = projections[:, PROJECTION_WIDTH : PROJECTION_WIDTH + len(self._base_numbers)]
        order, labels = np.argsort(logits.mean(1) - logits.max(1)), logits.argmax(1)
        rows = np.concatenate([order[labels[order] == n][: _ANCHORS // 3] for n in set(labels)])
        return projections[rows], labels[rows]

    def _validate(self, live_fit: LiveFit) -> ValidatedFit:
        windows, names = live_fit.windows, self.names_in(live_fit)
        # A region's windows overlap, so it is held out whole.
        regions = factorize([(w.slide_state, w.number, w.region) for w in windows])
        samples = Samples(
            live_fit.projections, live_fit.labels, names, self.training_set_of(windows), regions
        )
        solver = HeadSolver(live_head.fit_afresh)
        if self.base_model:  # Corrections mark only its errors, so they cannot calibrate it.
            solver = HeadSolver(live_head.correct, is_calibrated=False)
        has_detector = self._base_detector or not self.base_model
        in_distribution = self._in_distribution(live_fit, samples) if has_detector else None
        calibrated = fit_calibrated_head(
            samples, solver, in_distribution, self._base_detector, ranks_labels=False
        )
        return ValidatedFit(live_fit, names, calibrated)

    def _in_distribution(self, live_fit: LiveFit, samples: Samples) -> InDistribution:
        """The features that the out-of-distribution detector must accept.

        They are those of the patches nearest to a sample of the windows, because features are
        stored only for patches.
        """
        rows = _one_window_for_each_patch(live_fit.windows)
        rows = rows[_first_of_each_class(live_fit.window_labels[rows], _OOD_PATCHES)]
        labels, groups = live_fit.window_labels[rows], samples.groups()
        windows = [live_fit.windows[row] for row in rows]
        features = np.array([w.encoded_slide.store.features(*w.nearest_patch) for w in windows])
        varied = _first_of_each_class(labels, _VARIED_PATCHES)
        copies = [
            self._variations_of(windows[n].encoded_slide, *windows[n].nearest_patch) for n in varied
        ]
        return InDistribution(
            features,
            labels,
            samples.neighbourhoods[rows],
            None if groups is None else groups[rows],
            Variations(np.vstack(copies), varied.repeat(2)),
            mixtures=features[:0],
        )

    def _encode_variations(self, encoded_slide: EncodedSlide, row: int, column: int) -> Floats:
        """The features of both kinds of variation of one patch."""
        grid = encoded_slide.store.grid
        [image] = read_patches(
            [encoded_slide.request(row * grid, column * grid)], self.extractor.patch_size
        )
        both = vary_patches(image.patches * 2, seed=row << 16 | column)
        return np.array(list(self.extractor.features(both)))


def _one_window_for_each_patch(windows: Sequence[LabelledWindow]) -> Ints:
    """The indices of one window per patch. Each region's first precedes any region's second."""
    taken: Counter[object] = Counter()
    turns = {}
    for row, window in enumerate(windows):
        if (patch := (window.slide_state, window.nearest_patch)) not in turns:
            region = window.slide_state, window.number, window.region
            taken[region] += 1
            turns[patch] = taken[region], window.region, row
    return np.array([row for *_, row in sorted(turns.values())])


def _first_of_each_class(labels: Ints, count: int) -> Ints:
    return np.concatenate([np.flatnonzero(labels == label)[:count] for label in np.unique(labels)])

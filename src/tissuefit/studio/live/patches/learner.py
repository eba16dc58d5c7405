"""Fitting a patch classifier to the windows under the labels, or correcting the starting model."""

from functools import cache, partial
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
from tissuefit.model.classifier import Classifier
from tissuefit.model.head_fit import fit_calibrated_head
from tissuefit.model.ood import InDistribution, fit_ood_detector
from tissuefit.model.synthetic import Variations
from tissuefit.model.training_set import TrainingSet
from tissuefit.model.validation import HeadSolver, Samples
from tissuefit.studio.live.correction import Anchors, fit_correction, with_ones
from tissuefit.studio.live.labelled_tokens import LabelledTokens, UnlabelledTokens
from tissuefit.studio.live.learner import Learner, starting_estimate
from tissuefit.studio.live.patches.model import PatchModel
from tissuefit.studio.live.patches.projection import PROJECTION_WIDTH, RandomProjection
from tissuefit.studio.live.patches.slide import PatchSlide
from tissuefit.studio.live.preview import class_mixing
from tissuefit.studio.slide_state import SlideState
from tissuefit.studio.study import Labels, OpenStudy

#: The most windows of each class, over all the slides.
_MAX_WINDOWS = 1000
#: The ridge penalty, as a multiple of the samples' mean squared length. It is fixed, because
#: overlapping windows would mislead a cross-validated choice.
_RIDGE = 0.15
#: The inverse temperature that is used if cross-validation gives none.
_FIRST_INVERSE_TEMPERATURE = 8.0
#: The most patches of each class that the OOD detector is fitted to, and how many get variations.
_OOD_PATCHES, _VARIED_PATCHES = 40, 6
#: How many samples of each class stand for the starting model's training data.
_EARLIER_SAMPLES = 100


class _Windows(NamedTuple):
    """Labelled windows, and for each its slide and the row and column of its nearest patch."""

    samples: Samples
    patches: list[tuple[PatchSlide, int, int]]


class PatchLearner(Learner[PatchSlide]):
    def __init__(self, study: OpenStudy, extractor: Extractor) -> None:
        super().__init__(study)
        self._extractor = extractor
        self._projection = RandomProjection.of(extractor, self.base_model)
        self._variations_of = cache(self._encode_variations)
        self._moments = None
        if self.base_model and (statistics := self.base_model.statistics):
            features, _ = statistics.images.random_samples(_EARLIER_SAMPLES)
            earlier = with_ones(self._projection.scores(features))
            self._moments = earlier.T @ earlier / len(earlier)

    def _open(self, slide: SlideState) -> PatchSlide:
        return PatchSlide(slide, self._extractor, self._projection, self.study.config.colours)

    def train(self, labels: Labels) -> PatchModel:
        numbers, base = self.numbers_of(labels), self.base_model
        windows = self._windows(labels, numbers)
        samples = windows.samples
        model = partial(
            PatchModel,
            self.study,
            self._extractor,
            self._projection,
            labels,
            numbers,
            samples.training_set,
        )
        if not base:
            fitted = fit_calibrated_head(
                samples, HeadSolver(_ridge), self._in_distribution(windows), ranks_labels=False
            )
            assert isinstance(fitted.head, LinearHead)
            return model(fitted.head, None, fitted.ood_detector, fitted.expected, None)
        detector = base.ood_detector
        if detector and labels:
            detector = fit_ood_detector(self._in_distribution(windows), detector)
        heads = self._corrected_heads(base, labels, samples)
        return model(*heads, detector, starting_estimate(self, labels), self._moments)

    def _corrected_heads(
        self, base: Classifier, labels: Labels, samples: Samples
    ) -> tuple[LinearHead, LinearHead]:
        """The starting model's two heads, which the end of a projection holds, with corrections."""
        old, new = len(base.classes), len(samples.classes)
        weights = np.zeros((2, len(self._projection.bias), new), np.float32)
        weights[0, PROJECTION_WIDTH:][:old] = class_mixing([*range(old)], [*range(new)])
        weights[1, PROJECTION_WIDTH:][old:] = np.eye(old, new)
        head, area_head = (LinearHead(part, np.zeros(new, np.float32)) for part in weights)
        if not labels:
            return head, area_head
        for slide in map(self.open, labels):
            slide.encode(slide.chosen(slide.sample_blocks))
        unlabelled = [UnlabelledTokens.of(self.open(slide)).features for slide in labels]

        def corrected(start: LinearHead, **lead: float) -> LinearHead:
            anchors = Anchors.of([(f, start.scores(f)) for f in unlabelled], self._moments)
            features, added = samples.features, range(old, new)
            logits = start.scores(features)
            change = fit_correction(features, logits, samples.labels, anchors, added, **lead)
            return LinearHead(start.weights + change.weights, change.bias)

        return corrected(head), corrected(area_head, lead=1)

    def _windows(self, labels: Labels, numbers: list[int]) -> _Windows:
        features = [np.zeros((0, len(self._projection.bias)), np.float32)]
        examples, requests, regions, patches = [], [], [], []
        for state, drawing in labels.items():
            slide, group = self.open(state), state.patient or state.scan.fingerprint
            tokens = LabelledTokens.of(slide, drawing, _MAX_WINDOWS // len(labels) + 1)
            slide.encode(slide.tiles_under(tokens.points))
            features.append(slide.features(tokens.points)[0])
            for point, number, region in zip(*tokens, strict=True):
                requests.append(slide.request(point))
                examples.append(
                    Example(requests[-1].source, str(number), group, (), not state.patient)
                )
                # A region's windows overlap, so it is held out whole.
                regions.append((state, number, region))
                row, column = np.minimum(point // slide.window, np.subtract(slide.layout.tiles, 1))
                patches.append((slide, int(row), int(column)))
        windows, codes = (
            TrainingSet(examples, requests, [True] * len(examples)),
            [*map(str, numbers)],
        )
        samples = Samples(
            np.vstack(features), windows.labels(codes), codes, windows, factorize(regions)
        )
        return _Windows(samples, patches)

    def _in_distribution(self, windows: _Windows) -> InDistribution:
        """The features that the out-of-distribution detector must accept.

        They are those of the patches nearest to a sample of the windows, because features are
        stored only for patches.
        """
        samples, patches = windows
        rows = np.unique(factorize(patches), return_index=True)[1]
        rows = np.union1d(rows, np.unique(samples.neighbourhoods, return_index=True)[1])
        rows = rows[undersample(samples.labels[rows], 0, _OOD_PATCHES)]
        labels, groups = samples.labels[rows], samples.groups()
        chosen = [patches[row] for row in rows]
        features = np.vstack([slide.pooled_features(np.array([at])) for slide, *at in chosen])
        varied = undersample(labels, 0, _VARIED_PATCHES)
        copies = np.vstack([self._variations_of(*chosen[row]) for row in varied])
        return InDistribution(
            features,
            labels,
            factorize([(slide, row // 2, column // 2) for slide, row, column in chosen]),
            None if groups is None else groups[rows],
            Variations(copies, varied.repeat(2)),
            mixtures=features[:0],
            is_annotated=True,
        )

    def _encode_variations(self, slide: PatchSlide, row: int, column: int) -> Floats:
        """The features of both kinds of variation of one patch."""
        request = slide.request(np.multiply((row, column), slide.window) + slide.window // 2)
        [image] = read_patches([request], self._extractor.patch_size)
        both = vary_patches(image.patches * 2, seed=row << 16 | column)
        return np.array(list(self._extractor.features(both)))


def _ridge(projections: Floats, labels: Ints) -> LinearHead:
    """A ridge that weights all classes equally, so a short stroke counts as much as an outline."""
    counts = np.bincount(labels)
    targets, shares = np.eye(len(counts))[labels], 1 / counts[labels] / len(counts)
    mean, offset = shares @ projections, shares @ targets
    centred = np.sqrt(shares)[:, None] * (projections - mean)
    scatter = centred.T @ centred
    scatter += np.eye(len(scatter)) * (_RIDGE * np.trace(scatter) / len(labels) + 1e-9)
    weights = np.linalg.solve(scatter, centred.T @ (np.sqrt(shares)[:, None] * (targets - offset)))
    return LinearHead(weights, offset - mean @ weights, _FIRST_INVERSE_TEMPERATURE).as_float32()

"""Fitting the out-of-distribution detector, and setting its threshold from held-out samples."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tissuefit.common.types import Floats, Ints
from tissuefit.data.balancing import undersample
from tissuefit.data.splits import stratified_group_folds
from tissuefit.heads.ood import OODDetector
from tissuefit.heads.pca import PCA, CentredMatrix
from tissuefit.model.synthetic import Variations

_MAX_PATCHES, _LEAST_PATCHES_A_CLASS = 400, 10
_AXES, _AXES_A_CLASS, _MOST_AXES = 64, 4, 1024
_FOLDS = 4
_AXES_A_STEP, _WITH_EASE = 4, 0.7
#: The threshold is ``p90 * (p90 / median) ** margin``, where p90 is the 90th percentile of the
#: held-out scores. A margin is needed because new slides score higher than new patches of known
#: slides do, especially if only one slide is known.
_MARGIN_BY_IMAGE, _MARGIN_AFTER_ONE_SLIDE, _MARGIN_BY_GROUP = 0.5, 1.4, 0.1
#: With fewer annotated groups than this, a threshold by group is not used if it is over the second
#: figure times that by place. It then shows that the slides differ too much to stand in for one
#: another, and it would accept any tissue at all, even another stain.
_FEW_GROUPS, _MOST_BY_GROUP = 5, 1.4


class InDistribution(NamedTuple):
    """The features that a detector must accept as in distribution.

    Attributes:
        neighbourhoods: A code for each row. Rows that share one are held out together.
        groups: A code for each row's patient or slide, or None if any is unknown.
        mixtures: The features of mixtures. They shape the axes, but not the threshold.
        is_annotated: Whether the rows are from drawn labels, of which a slide may have very few.
    """

    features: Floats
    labels: Ints
    neighbourhoods: Ints
    groups: Ints | None
    variations: Variations
    mixtures: Floats
    is_annotated: bool = False


def fit_ood_detector(known: InDistribution, earlier: OODDetector | None) -> OODDetector | None:
    """Fit a new detector, or extend the ``earlier`` one. None if too little can be held out."""
    if earlier:
        features = np.vstack([known.features, known.variations.features, known.mixtures])
        return extend_ood_detector(earlier, features)
    classes = len(np.unique(known.labels))
    rows = undersample(known.labels, 0, max(_MAX_PATCHES // classes, _LEAST_PATCHES_A_CLASS))
    return _fit(known, rows, classes)


def fit_tile_ood_detector(
    tiles: Floats, sources: Ints, groups: Ints | None, classes: int, *, is_annotated: bool
) -> OODDetector | None:
    """Fit a detector to the mean tokens of a dense head's training tiles.

    The tiles are already augmented and mixed, so no variations or mixtures are added.
    """
    rows, no_variations = np.arange(len(tiles)), Variations(tiles[:0], sources[:0])
    known = InDistribution(
        tiles, np.zeros_like(rows), sources, groups, no_variations, tiles[:0], is_annotated
    )
    return _fit(known, rows, classes)


def extend_ood_detector(old: OODDetector, features: Floats) -> OODDetector:
    """Add axes for these features. No score can rise, so what was accepted still is."""
    room = min(_MOST_AXES, len(old.mean) // 2) - old.axes.shape[1]
    if room <= 0:
        return old
    rows = np.random.default_rng(0).permutation(len(features))[: 2 * _MAX_PATCHES]
    residuals = old.off_axes((features[rows] - old.mean) / old.scale)
    uncentred = CentredMatrix(residuals, np.zeros_like(old.mean), np.ones_like(old.mean))
    new_axes = _principal_axes(uncentred, min(_AXES, room))
    return OODDetector(old.mean, old.scale, np.hstack([old.axes, new_axes], dtype=np.float32))


def with_fewest_new_axes(extended: OODDetector, old: OODDetector, features: Floats) -> OODDetector:
    """Keep only as many of a detector's new axes as it needs to accept these features with ease.

    Every axis makes all tissue more familiar, which a few strokes give no ground for.
    """
    new_axes = extended.axes[:, old.axes.shape[1] :][:, ::-1]  # The largest variance comes first.
    for count in range(0, new_axes.shape[1], _AXES_A_STEP):
        fewer = OODDetector(old.mean, old.scale, np.hstack([old.axes, new_axes[:, :count]]))
        if np.quantile(fewer.scores(features), 0.9) < _WITH_EASE:
            return fewer
    return extended


def _fit(known: InDistribution, rows: Ints, classes: int) -> OODDetector | None:
    """Fit to these rows of the features, and to all the variations and mixtures."""
    axes = max(_AXES, _AXES_A_CLASS * classes)
    is_one_slide = known.groups is not None and not known.groups.any()
    margin = _MARGIN_AFTER_ONE_SLIDE if is_one_slide else _MARGIN_BY_IMAGE
    threshold = _threshold(_held_out_scores(known, rows, known.neighbourhoods, axes), margin)
    if known.groups is not None:
        by_group = _threshold(_held_out_scores(known, rows, known.groups, axes), _MARGIN_BY_GROUP)
        # The inverse Simpson index, in which a group with few rows counts for little.
        groups = 1 / np.square(np.bincount(known.groups) / len(known.groups)).sum()
        is_too_wide = groups < _FEW_GROUPS and by_group > _MOST_BY_GROUP * threshold > 0
        threshold = threshold if known.is_annotated and is_too_wide else max(threshold, by_group)
    if not threshold:
        return None
    features = np.vstack([known.features[rows], known.variations.features])
    detector = _without_threshold(features, known.mixtures, axes)
    arrays = detector.mean, detector.scale * threshold, detector.axes
    return OODDetector(*(np.asarray(array, np.float32) for array in arrays))


def _held_out_scores(known: InDistribution, rows: Ints, groups: Ints, axes: int) -> list[float]:
    folds = stratified_group_folds(known.labels, groups, _FOLDS, 0)
    if not folds.any():
        return []
    scores = []
    for fold in range(folds.max() + 1):
        patches = known.features[rows[folds[rows] != fold]]
        variations = known.variations.features[folds[known.variations.rows] != fold]
        detector = _without_threshold(np.vstack([patches, variations]), patches[:0], axes)
        scores += detector.scores(known.features[rows[folds[rows] == fold]]).tolist()
    return scores


def _threshold(scores: Sequence[float], margin: float) -> float:
    """The score above which a sample is out of distribution, or 0 if there are no scores."""
    median, p90 = np.quantile(scores or [0], [0.5, 0.9])
    return float(p90 * (p90 / median) ** margin) if median else 0


def _without_threshold(features: Floats, mixtures: Floats, axes: int) -> OODDetector:
    standardised = CentredMatrix.of(features, standardise=True)
    both = CentredMatrix(np.vstack([features, mixtures]), standardised.mean, standardised.scale)
    return OODDetector(standardised.mean, standardised.scale, _principal_axes(both, axes))


def _principal_axes(matrix: CentredMatrix, count: int) -> Floats:
    pca = PCA(matrix, max(min(count, min(matrix.X.shape) // 3), 1))
    return pca.weights(np.eye(len(pca.values)))

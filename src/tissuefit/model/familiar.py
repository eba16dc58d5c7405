"""Learning what is familiar, and how far from it new slides of the same tissue may lie."""

from typing import NamedTuple

import numpy as np

from tissuefit.common.types import Floats, Ints
from tissuefit.data.augmenting import undersample
from tissuefit.data.patches import Item, cuts
from tissuefit.data.splitting import deal
from tissuefit.data.variations import variations
from tissuefit.features.methods import AnyExtractor
from tissuefit.heads.familiarity import Familiarity
from tissuefit.heads.spectrum import Centred, Spectrum

VARIATIONS = 100
_IMAGES, _LEAST_A_CLASS = 400, 10
_AXES, _AXES_A_CLASS, _MOST_AXES = 64, 4, 1024
_FOLDS = 4
#: The limit lies beyond nine in ten held-out images, by this part of the way from their median to
#: there. New slides lie further out than new images of old ones, most of all after only one slide.
_BEYOND_IMAGES, _BEYOND_ONE_SLIDE, _BEYOND_GROUPS = 0.5, 1.4, 0.1


class Varied(NamedTuple):
    """The features of altered training images, and the row that each was made from."""

    features: Floats
    rows: Ints


def vary(extractor: AnyExtractor, items: list[Item], labels: Ints) -> Varied:
    drawn = undersample(labels, 1, -(-VARIATIONS // len(np.unique(labels))))
    rows = np.sort(np.resize(drawn, VARIATIONS))
    patches = (cut.patches[0] for cut in cuts([items[row] for row in rows], extractor.patch_size))
    return Varied(np.array(list(extractor.features(variations(patches)))), rows)


def fit_familiarity(
    features: Floats, labels: Ints, units: Ints, groups: Ints | None, varied: Varied, mixed: Floats
) -> Familiarity | None:
    """Images that share a unit are held out together. None if there are too few to hold out."""
    classes = len(np.unique(labels))
    rows = undersample(labels, 0, max(_IMAGES // classes, _LEAST_A_CLASS))
    return _fit(features, labels, rows, classes, units, groups, varied, mixed)


def fit_to_tiles(
    tiles: Floats, units: Ints, groups: Ints | None, classes: int
) -> Familiarity | None:
    """From the mean tokens of a dense head's training tiles, which are already varied and mixed."""
    rows, nothing = np.arange(len(tiles)), Varied(tiles[:0], units[:0])
    return _fit(tiles, np.zeros_like(rows), rows, classes, units, groups, nothing, tiles[:0])


def _fit(
    features: Floats,
    labels: Ints,
    rows: Ints,
    classes: int,
    units: Ints,
    groups: Ints | None,
    varied: Varied,
    mixed: Floats,
) -> Familiarity | None:
    count = max(_AXES, _AXES_A_CLASS * classes)

    def learn(images: Floats, more: Floats) -> Familiarity:
        spread = Centred.of(images, standardise=True)
        axes = _axes(Centred(np.vstack([images, more]), spread.mean, spread.scale), count)
        return Familiarity(spread.mean, spread.scale, axes)

    def held_out(together: Ints, beyond: float) -> float:
        folds, scores = deal(labels, together, _FOLDS, 0), []
        for fold in range(folds.max() + 1 if folds.any() else 0):
            kept = [
                features[rows[folds[rows] != fold]],
                varied.features[folds[varied.rows] != fold],
            ]
            known = learn(np.vstack(kept), features[:0])
            scores += known.scores(features[rows[folds[rows] == fold]]).tolist()
        median, most = np.quantile(scores or [0], [0.5, 0.9])
        return float(most * (most / median) ** beyond) if median else 0

    one_slide = groups is not None and not groups.any()
    limit = held_out(units, _BEYOND_ONE_SLIDE if one_slide else _BEYOND_IMAGES)
    if groups is not None:
        limit = max(limit, held_out(groups, _BEYOND_GROUPS))
    if not limit:
        return None
    whole = learn(np.vstack([features[rows], varied.features]), mixed)
    parts = whole.mean, whole.scale * limit, whole.axes
    return Familiarity(*(np.asarray(part, np.float32) for part in parts))


def widen(old: Familiarity, features: Floats) -> Familiarity:
    """Also familiar with these. What was familiar stays so, as axes are only added."""
    rows = np.random.default_rng(0).permutation(len(features))[: 2 * _IMAGES]
    left = old.off_axes((features[rows] - old.mean) / old.scale)
    room = min(_MOST_AXES, len(old.mean) // 2) - old.axes.shape[1]
    if room <= 0:
        return old
    new = _axes(Centred(left, np.zeros_like(old.mean), np.ones_like(old.mean)), min(_AXES, room))
    return Familiarity(old.mean, old.scale, np.hstack([old.axes, new], dtype=np.float32))


def _axes(matrix: Centred, count: int) -> Floats:
    spectrum = Spectrum(matrix, max(min(count, min(matrix.X.shape) // 3), 1))
    return spectrum.weights(np.eye(len(spectrum.values)))

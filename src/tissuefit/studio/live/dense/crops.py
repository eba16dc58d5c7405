"""The decoder's training set, chosen so that a new stroke leaves most of it as it was.

``fit`` draws its crops from one random stream, so any change to the labels changes them all. Here
each square's crops depend on that square alone, and only the new ones are encoded.
"""

import hashlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import shapely

from tissuefit.common.errors import TissuefitError
from tissuefit.common.progress import progress
from tissuefit.common.threads import prefetch
from tissuefit.common.types import Floats, Pixels
from tissuefit.data.annotated import AnnotatedSlide
from tissuefit.data.crops import Crop, augmented_crop, crop_chances, plain_crop
from tissuefit.data.example import Scan
from tissuefit.data.groups import factorize, group_key
from tissuefit.data.label_raster import UNLABELLED
from tissuefit.data.training_regions import (
    MAX_REGIONS,
    GridSquare,
    TrainingRegion,
    grid_over,
    read_regions,
)
from tissuefit.features.tokens import EncodedCrops, encode_crops
from tissuefit.heads.empty_space import SpaceCounts
from tissuefit.model.dense_data import DenseTrainingSet, sometimes_with_glass
from tissuefit.runtime.program import Runner
from tissuefit.slides.stain import Recolour

#: Each connected region of labels earns this many crops, and as many again for each
#: ``_LARGE_REGION`` grid squares that it touches. The decoder trains for a step for each crop.
_CROPS_A_STROKE, _LARGE_REGION = 8, 40
_LEAST_CROPS, _MOST_CROPS = 120, 2000
#: At least this many crops are made for each square that is read.
_CROPS_A_SQUARE = 3
_CROPS_AT_ONCE = 16


class _CropRecipe(NamedTuple):
    """The ``turn``-th augmented crop of a class in a region. The lowest ``rank`` comes first."""

    rank: float
    region: int
    label: int
    turn: int


class CropCache:
    """Builds training sets, and keeps the tokens of the last one's crops."""

    def __init__(self, encoder: Runner, downsample: float, mpp: float) -> None:
        self._encoder, self._downsample, self._mpp = encoder, downsample, mpp
        self._encoded: dict[bytes, tuple[Floats, Pixels, Pixels]] = {}

    def training_set(
        self,
        slides: Sequence[AnnotatedSlide],
        classes: Sequence[str],
        recolourings: Mapping[Scan, Recolour | None],
    ) -> DenseTrainingSet:
        squares, count = _choose_squares(slides, self._downsample)
        regions = read_regions(slides, squares, classes, self._downsample, recolourings)
        regions = [r for r in regions if (r.labels[r.square] != UNLABELLED).any()]
        if not regions:
            raise TissuefitError("All the labels lie on damaged tiles. Draw elsewhere.")
        images = ((r.pixels[r.square], r.labels[r.square]) for r in regions)
        spaces = SpaceCounts.of(images, len(classes), self._mpp)
        seeds = [_seed(slides[r.slide].scan.fingerprint, r.corner, r.square) for r in regions]
        recipes = _choose_crops(regions, seeds, count - len(regions))

        def make(recipe: _CropRecipe) -> Crop:
            rng = np.random.default_rng([seeds[recipe.region], recipe.turn])
            crop = augmented_crop(regions[recipe.region], recipe.label, rng)
            return sometimes_with_glass(crop, spaces, rng)

        made = list(map(plain_crop, regions))
        with progress("Making crops", len(recipes)) as advance:
            for crop in prefetch(make, recipes):
                made.append(crop)
                advance(1)
        crops = self._encode(made)
        sources = np.array([*range(len(regions)), *(recipe.region for recipe in recipes)])
        groups = factorize([group_key(slides[region.slide].group) for region in regions])
        return DenseTrainingSet(crops, sources, groups, regions, slides, spaces)

    def _encode(self, crops: Sequence[Crop]) -> EncodedCrops:
        keys = [hashlib.sha1(c.pixels.tobytes() + c.labels.tobytes()).digest() for c in crops]
        self._encoded = known = {key: self._encoded[key] for key in keys if key in self._encoded}
        missing = [(key, crop) for key, crop in zip(keys, crops, strict=True) if key not in known]
        # In batches, so that the work is kept if another stroke interrupts it.
        for start in range(0, len(missing), _CROPS_AT_ONCE):
            new_keys, batch = zip(*missing[start : start + _CROPS_AT_ONCE], strict=True)
            encoded = encode_crops(self._encoder, batch, len(batch))
            known.update(zip(new_keys, zip(*encoded, strict=True), strict=True))
        encoded = EncodedCrops(*map(np.stack, zip(*(known[key] for key in keys), strict=True)))
        self._encoded = dict(zip(keys, zip(*encoded, strict=True), strict=True))
        return encoded


def _choose_squares(
    slides: Sequence[AnnotatedSlide], downsample: float
) -> tuple[list[GridSquare], int]:
    """The squares to read, taken from each connected region in turn, and the number of crops."""
    ranks: dict[tuple[int, tuple[int, ...]], tuple[int, int]] = {}
    strokes, squares_touched = 0, 0
    for index, slide in enumerate(slides):
        boxes, tree = grid_over(slide, downsample)
        for area in slide.areas.values():
            parts, rows = tree.query(shapely.get_parts(area), "intersects")
            seeds = {r: _seed(slide.scan.fingerprint, r) for r in set(rows.tolist())}
            by_part = np.split(rows, np.flatnonzero(np.diff(parts)) + 1)
            # Specks that share their squares, as a traced mask has, count as one stroke.
            strokes += len({frozenset(of_part.tolist()) for of_part in by_part})
            squares_touched += len(seeds)
            for of_part in by_part:
                for turn, row in enumerate(sorted(of_part.tolist(), key=seeds.__getitem__)):
                    square, rank = (index, tuple(boxes[row].tolist())), (turn, seeds[row])
                    ranks[square] = min(ranks.get(square, rank), rank)
    count = round(_CROPS_A_STROKE * (strokes + squares_touched / _LARGE_REGION))
    count = min(max(count, _LEAST_CROPS), _MOST_CROPS)
    chosen = sorted(ranks, key=ranks.__getitem__)[: min(count // _CROPS_A_SQUARE, MAX_REGIONS)]
    return [GridSquare(index, box, 1) for index, box in chosen], count  # type: ignore[arg-type]


def _choose_crops(
    regions: Sequence[TrainingRegion], seeds: Sequence[int], count: int
) -> list[_CropRecipe]:
    """Share out the crops in proportion to their chances. A small change moves few of them."""
    chances = crop_chances(regions)
    chances /= chances.sum()
    recipes = [
        _CropRecipe((turn + seeds[region] % 97 / 97) / chances[region, label], region, label, turn)
        for region, label in np.argwhere(chances).tolist()
        for turn in range(int(chances[region, label] * count) + 2)
    ]
    return sorted(recipes)[:count]


def _seed(*identity: object) -> int:
    return int.from_bytes(hashlib.sha1(repr(identity).encode()).digest()[:4])

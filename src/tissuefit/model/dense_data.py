"""The training set of a dense head: encoded crops of annotated slides, and collages of patches."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from tissuefit.common.threads import prefetch
from tissuefit.common.types import Ints, Pixels, Size
from tissuefit.data.annotated import AnnotatedSlide
from tissuefit.data.augmenting import undersample
from tissuefit.data.collages import collage, repeated_patches, with_glass
from tissuefit.data.crops import Crop, augmented_crop, draw_regions, plain_crop
from tissuefit.data.example import SlidePatch
from tissuefit.data.groups import group_key, number_groups
from tissuefit.data.label_raster import UNLABELLED
from tissuefit.data.labelled import Geometry
from tissuefit.data.patches import cuts
from tissuefit.data.regions import CROP_SIDE, Region, sample_regions
from tissuefit.data.splitting import deal, number
from tissuefit.features.tokens import EncodedCrops, encode_crops
from tissuefit.heads.empty_space import SpaceCounts
from tissuefit.model.course import Course
from tissuefit.runtime.program import Runner
from tissuefit.slides.pixels import resample

#: The least and most crops of annotated slides, and how many there are for each region.
_CROPS, _CROPS_A_REGION = (120, 1400), 7
#: The least and most collages, and how often they show each patch on average.
_COLLAGES, _SHOWINGS = (120, 600), 25
_MAX_PATCH_PIXELS = 40_000_000
#: Patches are dealt into this many pools that no collage mixes, so that a pool can be held out.
_POOLS = 4
#: One in this many of the crops that are made from patches has repeated ones.
_REPEATED_EVERY = 5
_SHARE_WITH_GLASS = 0.1

#: Makes one crop.
_Job = Callable[[np.random.Generator], Crop]


class DenseTrainingSet(NamedTuple):
    """Encoded crops: a plain one for each region in order, then augmented ones, then collages.

    Attributes:
        sources: For each crop, its region's index. Those of collages count on past the regions.
        groups: For each source, a number for its patient or slide. None if any is not known.
    """

    crops: EncodedCrops
    sources: Ints
    groups: Ints | None
    regions: Sequence[Region]
    slides: Sequence[AnnotatedSlide]
    spaces: SpaceCounts


def build_training_set(
    encoder: Runner,
    slides: Sequence[AnnotatedSlide],
    course: Course,
    classes: Sequence[str],
    geometry: Geometry,
    step: float,
    effort: float,
    seed: int,
) -> DenseTrainingSet:
    """``course`` gives the loose patches, and the stain normalisation of each slide."""
    rng = np.random.default_rng(seed)
    recolourings = {
        item.source.scan: item.recolour
        for item in course.items
        if isinstance(item.source, SlidePatch)
    }
    regions = sample_regions(slides, classes, step, recolourings, rng) if slides else []
    regions = [region for region in regions if (region.labels[region.square] != UNLABELLED).any()]
    pools, pool_groups = _pool_patches(course, classes, geometry.patch_size, step, seed)
    spaces = _count_spaces(regions, pools, len(classes), geometry.mpp * step if geometry.mpp else 1)

    jobs: list[tuple[int, _Job]] = []
    if regions:
        count = round(effort * np.clip(_CROPS_A_REGION * len(regions), *_CROPS))
        for index, label in zip(*draw_regions(regions, count, rng), strict=True):
            jobs.append((index, partial(augmented_crop, regions[index], label)))
    if pools:
        pixels = sum(p[..., 0].size for pool in pools for its in pool.values() for p in its)
        count = round(effort * np.clip(_SHOWINGS * pixels / CROP_SIDE**2, *_COLLAGES))
        for turn, index in zip(*np.divmod(np.arange(count), len(pools)), strict=True):
            piece_together = collage if turn % _REPEATED_EVERY else repeated_patches
            jobs.append((len(regions) + index, partial(piece_together, pools[index])))
    # Labels that include bare glass already say what it is.
    share_with_glass = 0 if spaces.includes_wide_space else _SHARE_WITH_GLASS

    def make(row: int) -> Crop:
        if row < len(regions):
            return plain_crop(regions[row])
        own_rng = np.random.default_rng([seed, row])
        crop = jobs[row - len(regions)][1](own_rng)
        return with_glass(crop, own_rng) if own_rng.random() < share_with_glass else crop

    sources = np.array([*range(len(regions)), *(source for source, _ in jobs)], int)
    crops = encode_crops(encoder, prefetch(make, range(len(sources))), len(sources))
    names = [*(group_key(slides[region.slide].group) for region in regions), *pool_groups]
    groups = None if None in names else number(names)
    return DenseTrainingSet(crops, sources, groups, regions, slides, spaces)


def _pool_patches(
    course: Course, classes: Sequence[str], patch: Size, step: float, seed: int
) -> tuple[list[dict[int, list[Pixels]]], list[int | None]]:
    """The loose patches at the dense head's scale, by pool and class, and each pool's group."""
    rows = [
        row
        for row, item in enumerate(course.items)
        if not (isinstance(item.source, SlidePatch) or item.variant)
    ]
    if not rows:
        return [], []
    size = max(round(patch[0] / step), 1), max(round(patch[1] / step), 1)
    loose = course.subset(rows)
    most = max(_MAX_PATCH_PIXELS // math.prod(size) // len(loose.classes), 1)
    loose = loose.subset(undersample(loose.labels(), seed, min(most, 1000)))
    labels, names = loose.labels(classes), [example.group for example in loose.examples]
    groups = number_groups(names)
    by_group = all(names) and groups.any()
    dealt = deal(labels, groups if by_group else None, _POOLS, seed)
    pools: list[dict[int, list[Pixels]]] = [defaultdict(list) for _ in range(dealt.max() + 1)]
    for pool, label, cut in zip(dealt, labels.tolist(), cuts(loose.items, patch), strict=True):
        pools[pool][label].append(np.array(resample(cut.patches[0], size)))
    return pools, [(n if by_group else 0) if all(names) else None for n in range(len(pools))]


def _count_spaces(
    regions: Sequence[Region], pools: Sequence[dict[int, list[Pixels]]], classes: int, mpp: float
) -> SpaceCounts:
    drawn = SpaceCounts.of(
        ((r.pixels[r.square], r.labels[r.square]) for r in regions), classes, mpp
    )
    patches = (
        (patch, np.full(patch.shape[:2], label, np.uint8))
        for pool in pools
        for label, its in pool.items()
        for patch in its
    )
    return drawn + SpaceCounts.of(patches, classes, mpp).without_wide_spaces()

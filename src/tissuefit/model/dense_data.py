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
from tissuefit.data.balancing import undersample
from tissuefit.data.collages import collage, repeated_patches, with_glass
from tissuefit.data.crops import Crop, augmented_crop, choose_crop_regions, plain_crop
from tissuefit.data.example import SlidePatch
from tissuefit.data.groups import factorize, factorize_groups, group_key
from tissuefit.data.label_raster import UNLABELLED
from tissuefit.data.labelled import PatchGeometry
from tissuefit.data.patches import read_patches
from tissuefit.data.splits import stratified_group_folds
from tissuefit.data.training_regions import CROP_SIDE, TrainingRegion, sample_regions
from tissuefit.features.tokens import EncodedCrops, encode_crops
from tissuefit.heads.empty_space import SpaceCounts
from tissuefit.model.training_set import TrainingSet
from tissuefit.runtime.program import Runner
from tissuefit.slides.pixels import resample

#: The minimum and maximum number of augmented crops of slides, and the number per region.
_CROPS, _CROPS_A_REGION = (120, 1400), 7
#: The minimum and maximum number of collages, and how often a patch appears in them on average.
_COLLAGES, _SHOWINGS = (120, 600), 25
_MAX_PATCH_PIXELS = 40_000_000
#: Patches are split into this many folds. A collage draws on one fold, so a fold can be held out.
_PATCH_FOLDS = 4
#: Of the crops that are made from patches, one in this many uses ``repeated_patches``.
_REPEATED_EVERY = 5
_SHARE_WITH_GLASS = 0.1

#: Makes one crop.
_CropMaker = Callable[[np.random.Generator], Crop]


class DenseTrainingSet(NamedTuple):
    """Encoded crops: a plain one for each region in order, then augmented ones, then collages.

    Attributes:
        sources: For each crop, its region's index. For a collage, it is the number of regions plus
            the index of the collage's fold.
        groups: For each source, a code for its patient or slide. None if any is unknown.
    """

    crops: EncodedCrops
    sources: Ints
    groups: Ints | None
    regions: Sequence[TrainingRegion]
    slides: Sequence[AnnotatedSlide]
    spaces: SpaceCounts


def build_training_set(
    encoder: Runner,
    slides: Sequence[AnnotatedSlide],
    training_set: TrainingSet,
    classes: Sequence[str],
    geometry: PatchGeometry,
    downsample: float,
    effort: float,
    seed: int,
) -> DenseTrainingSet:
    """Make the crops and encode them.

    ``training_set`` gives the patches, and each slide's stain normalisation.
    """
    rng = np.random.default_rng(seed)
    recolourings = {
        request.source.scan: request.recolour
        for request in training_set.requests
        if isinstance(request.source, SlidePatch)
    }
    regions = sample_regions(slides, classes, downsample, recolourings, rng) if slides else []
    regions = [region for region in regions if (region.labels[region.square] != UNLABELLED).any()]
    folds, fold_groups = _split_patches_into_folds(
        training_set, classes, geometry.patch_size, downsample, seed
    )
    spaces = _count_spaces(
        regions, folds, len(classes), geometry.mpp * downsample if geometry.mpp else 1
    )

    jobs: list[tuple[int, _CropMaker]] = []
    if regions:
        count = round(effort * np.clip(_CROPS_A_REGION * len(regions), *_CROPS))
        for index, label in zip(*choose_crop_regions(regions, count, rng), strict=True):
            jobs.append((index, partial(augmented_crop, regions[index], label)))
    if folds:
        pixels = sum(
            p[..., 0].size for fold in folds for of_class in fold.values() for p in of_class
        )
        count = round(effort * np.clip(_SHOWINGS * pixels / CROP_SIDE**2, *_COLLAGES))
        for turn, index in zip(*np.divmod(np.arange(count), len(folds)), strict=True):
            make_from_patches = collage if turn % _REPEATED_EVERY else repeated_patches
            jobs.append((len(regions) + index, partial(make_from_patches, folds[index])))

    def make(row: int) -> Crop:
        if row < len(regions):
            return plain_crop(regions[row])
        crop_rng = np.random.default_rng([seed, row])
        return sometimes_with_glass(jobs[row - len(regions)][1](crop_rng), spaces, crop_rng)

    sources = np.array([*range(len(regions)), *(source for source, _ in jobs)], int)
    crops = encode_crops(encoder, prefetch(make, range(len(sources))), len(sources))
    group_keys = [*(group_key(slides[region.slide].group) for region in regions), *fold_groups]
    groups = None if None in group_keys else factorize(group_keys)
    return DenseTrainingSet(crops, sources, groups, regions, slides, spaces)


def sometimes_with_glass(crop: Crop, spaces: SpaceCounts, rng: np.random.Generator) -> Crop:
    """Lay glass over a part of some crops, unless the labels already give bare glass a class."""
    share_with_glass = 0 if spaces.includes_wide_space else _SHARE_WITH_GLASS
    return with_glass(crop, rng) if rng.random() < share_with_glass else crop


def _split_patches_into_folds(
    training_set: TrainingSet, classes: Sequence[str], patch: Size, downsample: float, seed: int
) -> tuple[list[dict[int, list[Pixels]]], list[int | None]]:
    """Resize the user's patches to the dense head's scale, and split them into folds.

    Returns the patches by fold and class, and a group code for each fold. Patches that were cut
    from slides, and augmented copies, are left out.
    """
    rows = [
        row
        for row, request in enumerate(training_set.requests)
        if not (isinstance(request.source, SlidePatch) or request.augmentation)
    ]
    if not rows:
        return [], []
    size = max(round(patch[0] / downsample), 1), max(round(patch[1] / downsample), 1)
    patch_files = training_set.subset(rows)
    max_per_class = max(_MAX_PATCH_PIXELS // math.prod(size) // len(patch_files.classes), 1)
    patch_files = patch_files.subset(
        undersample(patch_files.labels(), seed, min(max_per_class, 1000))
    )
    labels, group_names = (
        patch_files.labels(classes),
        [example.group for example in patch_files.examples],
    )
    groups = factorize_groups(group_names)
    by_group = all(group_names) and groups.any()
    fold_of_patch = stratified_group_folds(labels, groups if by_group else None, _PATCH_FOLDS, seed)
    folds: list[dict[int, list[Pixels]]] = [
        defaultdict(list) for _ in range(fold_of_patch.max() + 1)
    ]
    for fold, label, image in zip(
        fold_of_patch, labels.tolist(), read_patches(patch_files.requests, patch), strict=True
    ):
        folds[fold][label].append(np.array(resample(image.patches[0], size)))
    return folds, [(n if by_group else 0) if all(group_names) else None for n in range(len(folds))]


def _count_spaces(
    regions: Sequence[TrainingRegion],
    folds: Sequence[dict[int, list[Pixels]]],
    classes: int,
    mpp: float,
) -> SpaceCounts:
    in_regions = SpaceCounts.of(
        ((r.pixels[r.square], r.labels[r.square]) for r in regions), classes, mpp
    )
    patches = (
        (patch, np.full(patch.shape[:2], label, np.uint8))
        for fold in folds
        for label, of_class in fold.items()
        for patch in of_class
    )
    return in_regions + SpaceCounts.of(patches, classes, mpp).without_wide_spaces()

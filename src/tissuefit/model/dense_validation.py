"""Cross-validating a dense head, to estimate its maps' accuracy and to find suspect labels."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch

from tissuefit.common.types import Bools, Floats, Ints, Pixels
from tissuefit.data.crops import plain_corner
from tissuefit.data.groups import count_groups, factorize, factorize_groups
from tissuefit.data.label_raster import UNLABELLED
from tissuefit.data.patches import ImageRequest
from tissuefit.data.splits import stratified_group_folds
from tissuefit.data.training_regions import CROP_SIDE, TrainingRegion
from tissuefit.features.tiles import TOKEN
from tissuefit.heads.decoder import Decoder
from tissuefit.heads.empty_space import SpaceCounts
from tissuefit.model import map_accuracy
from tissuefit.model.dense_data import DenseTrainingSet
from tissuefit.model.estimates import MapAccuracyEstimate
from tissuefit.model.intervals import jackknife
from tissuefit.model.suspects import SuspectLabel

MAP_FOLDS = 3
#: A split by place holds out whole squares of a slide. This is their side, in pixels.
_NEIGHBOURHOOD = 2 * CROP_SIDE
#: Borders can be tested only if over this share of the labelled pixels lies beside another class.
_LEAST_BORDER_SHARE = 0.01


class RegionFolds(NamedTuple):
    """Each region's fold, and the code of the group or square that is held out with it."""

    folds: Ints
    held_out_groups: Ints
    is_by_group: bool

    def training_rows(self, data: DenseTrainingSet) -> list[Ints]:
        """For each fold, the crops that come from the other folds or are collages."""
        fold_of_crop = np.append(self.folds, -1)[np.minimum(data.sources, len(data.regions))]
        return [np.flatnonzero(fold_of_crop != fold) for fold in np.unique(self.folds)]


def split_regions(data: DenseTrainingSet, seed: int) -> RegionFolds | None:
    """Split the regions into folds: by group if that tests most of the labels, or else by place.

    Returns None if neither split does. Collages have no real borders, so only annotated slides can
    test a map.
    """
    if not data.regions:
        return None
    areas = np.array([np.bincount(r.labels[r.square].ravel(), minlength=256) for r in data.regions])
    areas = areas[:, :UNLABELLED]
    strata = np.argmax(areas / areas.sum(0).clip(1), 1)
    groups = factorize_groups(data.slides[region.slide].group for region in data.regions)
    places = factorize(
        [(r.slide, *np.floor_divide(r.corner, _NEIGHBOURHOOD)) for r in data.regions]
    )
    for held_out_groups, is_by_group in ((groups, True), (places, False)):
        folds = stratified_group_folds(strata, held_out_groups, MAP_FOLDS, seed)
        tested_area = sum(
            areas[folds == fold][:, areas[folds != fold].any(0)].sum() for fold in np.unique(folds)
        )
        if 2 * tested_area > areas.sum():
            return RegionFolds(folds, held_out_groups, is_by_group)
    return None


def cross_validate_maps(
    data: DenseTrainingSet,
    split: RegionFolds,
    decoders: Sequence[Decoder],
    classes: Sequence[str],
    spaces: SpaceCounts,
    downsample: float,
) -> tuple[MapAccuracyEstimate, list[SuspectLabel]]:
    """Map each region with its fold's decoder, which learnt from ``split.training_rows``."""
    regions, class_count = data.regions, len(classes)
    confusions, suspects = np.zeros((len(regions), class_count, class_count + 1)), []
    folds = zip(np.unique(split.folds), split.training_rows(data), decoders, strict=True)
    for fold, rows, decoder in folds:
        # A class that the other folds lack cannot be tested in this one.
        learnt_classes = np.flatnonzero(
            np.bincount(data.crops.labels[rows, ::2, ::2].ravel())[:class_count]
        )
        for index in np.flatnonzero(split.folds == fold).tolist():
            region = regions[index]
            probabilities, predicted = _map_square(decoder, data, index, spaces)
            truth = region.labels[region.square]
            tested = np.isin(truth, learnt_classes)
            pairs = truth[tested].astype(int) * (class_count + 1) + predicted[tested]
            confusions[index].flat = region.weight * np.bincount(
                pairs, None, class_count * (class_count + 1)
            )
            if doubted := _most_doubted(truth, tested & (predicted < class_count), probabilities):
                suspects.append(_suspect(data, region, doubted, classes, downsample))
    suspects.sort(key=lambda suspect: -suspect.doubt)
    return _estimate_accuracy(data, split, confusions, classes), suspects


def _map_square(
    decoder: Decoder, data: DenseTrainingSet, index: int, spaces: SpaceCounts
) -> tuple[Floats, Pixels]:
    """The probabilities (C, H, W) and the predicted class of each pixel in a region's own square.

    Empty space is numbered C, after the last class.
    """
    tokens, pixels, _ = (torch.from_numpy(part[index : index + 1]) for part in data.crops)
    logits = decoder(decoder.project(tokens.float()), pixels)[0]
    probabilities = logits[:-1].softmax(0).numpy()
    predicted = probabilities.argmax(0).astype(np.uint8)
    predicted[spaces.is_empty(predicted, logits[-1].numpy())] = len(probabilities)
    region = data.regions[index]
    rows, columns = (
        (np.arange(part.start, part.stop) - start) * len(predicted) // CROP_SIDE
        for part, start in zip(region.square, plain_corner(region)[::-1], strict=True)
    )
    return probabilities[:, rows][:, :, columns], predicted[rows][:, columns]


class _Doubted(NamedTuple):
    label: int
    rival: int
    doubt: float
    #: Left, top, width and height within the region's own square.
    box: Ints


def _most_doubted(truth: Pixels, tested: Bools, probabilities: Floats) -> _Doubted | None:
    """Find the connected area of one label in which the predictions disagree with it most.

    A pixel's lead is how far its top probability exceeds that of its label. This takes the label
    with the largest total lead, and then that label's connected area with the largest total.
    """
    label_probability = np.take_along_axis(probabilities, np.where(tested, truth, 0)[None], 0)[0]
    lead = np.where(tested, probabilities.max(0) - label_probability, 0)
    if not lead.any():
        return None
    label = int(np.bincount(truth.ravel(), lead.ravel()).argmax())
    is_wrong = ((lead > 0) & (truth == label)).view(np.uint8)
    _, components, boxes, _ = cv2.connectedComponentsWithStats(is_wrong)
    totals = np.bincount(np.ravel(components), (lead * is_wrong).ravel())
    worst = int(totals.argmax())
    rival = int(probabilities[:, components == worst].sum(1).argmax())
    return _Doubted(label, rival, float(totals[worst]) / CROP_SIDE**2, np.asarray(boxes)[worst, :4])


def _suspect(
    data: DenseTrainingSet,
    region: TrainingRegion,
    doubted: _Doubted,
    classes: Sequence[str],
    downsample: float,
) -> SuspectLabel:
    corner = np.add(region.corner, (region.square[1].start, region.square[0].start))
    box = np.append(corner + doubted.box[:2], doubted.box[2:]) * downsample
    left, top, width, height = box.astype(int).tolist()
    label = classes[doubted.label]
    example = data.slides[region.slide].example(label, left, top, (width, height))
    return SuspectLabel(ImageRequest(example.source), label, classes[doubted.rival], doubted.doubt)


def _estimate_accuracy(
    data: DenseTrainingSet, split: RegionFolds, confusions: Floats, classes: Sequence[str]
) -> MapAccuracyEstimate:
    tested = np.flatnonzero(confusions.any((1, 2)))
    if not len(tested):
        return MapAccuracyEstimate()
    slides = np.array([data.regions[row].slide for row in tested.tolist()])
    images = factorize(
        list(zip(slides.tolist(), split.held_out_groups[tested].tolist(), strict=True))
    )
    by_image, held_out_groups = (
        np.zeros((images.max() + 1, *confusions.shape[1:])),
        np.zeros_like(images),
    )
    np.add.at(by_image, images, confusions[tested])
    held_out_groups[images] = split.held_out_groups[tested]
    tests_borders = _tests_borders(data)
    names = list(map_accuracy.MAP_METRICS) if tests_borders else ["pixel_accuracy"]
    estimates = {
        name: jackknife(map_accuracy.MAP_METRICS[name], by_image, held_out_groups[: len(by_image)])
        for name in names
    }
    values = {name: estimate.value for name, estimate in estimates.items()}
    return MapAccuracyEstimate(
        values["pixel_accuracy"],
        values.get("mean_iou"),
        values.get("share_error"),
        intervals={
            name: estimate.interval for name, estimate in estimates.items() if estimate.interval
        },
        iou=map_accuracy.by_class(map_accuracy.class_ious(by_image), classes)
        if tests_borders
        else {},
        borders_tested=tests_borders,
        split="by group" if split.is_by_group else "by place",
        slides=len(np.unique(slides)),
        groups=count_groups(data.slides[slide].group for slide in slides),
    )


def _tests_borders(data: DenseTrainingSet) -> bool:
    """Whether the labels cover most of the tissue around them, and their classes meet."""
    if data.spaces.are_sparse:
        return False
    kernel, border_pixels, labelled_pixels = np.ones((TOKEN + 1, TOKEN + 1), np.uint8), 0, 0
    for region in data.regions:
        is_labelled = region.labels != UNLABELLED
        border_pixels += int(
            np.sum(is_labelled & (cv2.erode(region.labels, kernel) < region.labels))
        )
        labelled_pixels += int(is_labelled.sum())
    return border_pixels > _LEAST_BORDER_SHARE * labelled_pixels

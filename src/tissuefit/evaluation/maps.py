"""Scoring a model's maps against masks or outlines."""

import math
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
import shapely

from tissuefit.common.errors import TissuefitError
from tissuefit.common.progress import progress
from tissuefit.common.types import Floats, Ints, Pixels, Size
from tissuefit.data.annotated import AnnotatedSlide
from tissuefit.data.groups import factorize_groups
from tissuefit.data.label_raster import UNLABELLED, LabelRaster
from tissuefit.mapping.mapper import map_slide
from tissuefit.mapping.options import MapOptions
from tissuefit.model import map_accuracy
from tissuefit.model.classifier import Classifier
from tissuefit.model.intervals import jackknife
from tissuefit.slides.scale import StatedScale
from tissuefit.slides.slide import Box

#: Labels that span more of a slide's pixels than this are scored at a lower resolution.
_MAX_POINTS = 32_000_000
_ROWS_AT_ONCE = 256
_PREVIEW_SIDE = 512


class ScoredMap(NamedTuple):
    """One slide's map against its labels.

    Attributes:
        confusion: A confusion matrix of areas in slide pixels. It has a row for each true class. It
            has a column for each mapped class, then one for unfamiliar tissue, and then one for
            glass or empty space.
        box: The part of the slide that holds its labels, in the model's pixels.
        preview: That part of the map at a small size. Its values are column indices of
            ``confusion``.
    """

    slide: AnnotatedSlide
    confusion: Floats
    box: Box
    preview: Pixels


def score_maps(
    classifier: Classifier,
    slides: Sequence[AnnotatedSlide],
    classes: Sequence[str],
    renamed: Sequence[str] = (),
) -> list[ScoredMap]:
    """Map the labelled part of each slide.

    Args:
        classes: The classes to score, which must include those of the model and of the slides.
        renamed: The name that each of the model's classes is scored under, if not its own.
    """
    columns = np.zeros(256, np.uint8)
    columns[: len(classifier.classes) + 2] = [
        len(classes) + 1,
        *map(classes.index, renamed or classifier.classes),
        len(classes),
    ]
    scored = []
    with progress("Scoring maps", len(slides)) as advance:
        for slide in slides:
            scored.append(_score_slide(classifier, slide, classes, columns))
            advance(1)
    if not any(one_map.confusion.any() for one_map in scored):
        raise TissuefitError(
            f"{slides[0].scan.source}: its labels are under a pixel wide, so no map can be scored. "
            "Draw them wider."
        )
    return [one_map for one_map in scored if one_map.confusion.any()]


def _score_slide(
    classifier: Classifier, slide: AnnotatedSlide, classes: Sequence[str], columns: Pixels
) -> ScoredMap:
    bounds = shapely.bounds(shapely.get_parts(list(slide.areas.values())))
    # Use the scale at which the labels were read. Unequal x and y scales can come only from the
    # file itself, so they need not be stated.
    mpp = slide.scan.mpp
    scale = StatedScale(mpp[0], force=True) if mpp and mpp[0] == mpp[1] else StatedScale()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*(mostly unfamiliar|its areas are NA)")
        result = map_slide(classifier, slide.scan.source, MapOptions(scale), None, bounds)
    to_slide = np.divide(result.slide_size, slide.size)
    start = np.floor(bounds[:, :2].min(0) * to_slide + 1e-6).clip(0)
    end = np.minimum(np.ceil(bounds[:, 2:].max(0) * to_slide - 1e-6), result.slide_size)
    extent = np.maximum(end - start, 1)
    left, top, right, bottom = np.append(start / to_slide, (start + extent) / to_slide).tolist()
    box = left, top, right, bottom

    def mask_indices(size: Size) -> tuple[Ints, Ints]:
        """The rows and columns of the mask under an image of this size that spans the box."""
        across, down = (
            ((first + (np.arange(count) + 0.5) * length / count) / pixel)
            .astype(int)
            .clip(0, last - 1)
            for first, length, count, pixel, last in zip(
                start, extent, size, result.pixel_size, result.mask.shape[::-1], strict=True
            )
        )
        return down, across

    size = _shrunk(extent, math.ceil(math.sqrt(extent.prod() / _MAX_POINTS)))
    truth, (down, across) = LabelRaster(slide.areas, classes).draw(box, size), mask_indices(size)
    counts = np.zeros((UNLABELLED + 1, len(classes) + 2))
    for row in range(0, len(truth), _ROWS_AT_ONCE):
        rows = slice(row, row + _ROWS_AT_ONCE)
        predicted = cv2.LUT(result.mask[down[rows]].take(across, 1), columns)
        pairs = truth[rows].astype(int) * counts.shape[1] + predicted
        counts += np.bincount(pairs.ravel(), minlength=counts.size).reshape(counts.shape)
    preview = result.mask[
        np.ix_(*mask_indices(_shrunk(extent, max(extent.max() / _PREVIEW_SIDE, 1))))
    ]
    confusion = counts[: len(classes)] * extent.prod() / truth.size
    return ScoredMap(slide, confusion, box, columns[preview])


def _shrunk(extent: Floats, factor: float) -> Size:
    width, height = np.ceil(extent / factor).astype(int).tolist()
    return width, height


def groups_of(scored: Sequence[ScoredMap]) -> Ints:
    return factorize_groups(one_map.slide.group for one_map in scored)


def map_metrics(scored: Sequence[ScoredMap], classes: Sequence[str]) -> dict[str, Any]:
    """The content of ``map`` in metrics.json."""
    confusions, groups = (
        np.array([one_map.confusion for one_map in scored]),
        groups_of(scored),
    )
    total, (true, predicted) = confusions.sum(0), map_accuracy.shares(confusions)
    estimates = {
        name: jackknife(figure, confusions, groups)
        for name, figure in map_accuracy.MAP_METRICS.items()
    }
    ious = map_accuracy.class_ious(confusions)
    with np.errstate(invalid="ignore"):
        figures = {
            "iou": ious,
            "dice": 2 * ious / (1 + ious),
            "precision": np.diagonal(total) / total.sum(0)[: len(classes)],
            "recall": np.diagonal(total) / total.sum(1),
            "share_error": np.abs(predicted - true).mean(0),
        }
    by_class = {key: map_accuracy.by_class(values, classes) for key, values in figures.items()}
    return {
        **{name: estimate.value for name, estimate in estimates.items()},
        "mean_dice": round(float(np.nanmean(figures["dice"])), 4),
        "intervals": {
            name: list(estimate.interval)
            for name, estimate in estimates.items()
            if estimate.interval
        },
        "unfamiliar_share": round(float(total[:, -2].sum() / total.sum()), 4),
        "unmapped_share": round(float(total[:, -1].sum() / total.sum()), 4),
        "per_class": {
            name: {key: values[name] for key, values in by_class.items()}
            | {"labelled_px": round(area)}
            for name, area in zip(classes, total.sum(1).tolist(), strict=True)
        },
        "confusion_matrix": total.round().astype(int).tolist(),
        "images": [
            {
                "image": one_map.slide.scan.source.name,
                "group": one_map.slide.group,
                "labelled_px": round(float(one_map.confusion.sum())),
                "pixel_accuracy": round(map_accuracy.pixel_accuracy(one_map.confusion[None]), 4),
                "true_shares": map_accuracy.by_class(true[row], classes),
                "found_shares": map_accuracy.by_class(predicted[row], classes),
            }
            for row, one_map in enumerate(scored)
        ],
    }

"""Pictures of tissue that go inside a report's page."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from tissuefit.common.colours import Colour
from tissuefit.common.pages import data_url
from tissuefit.common.types import Pixels, Size
from tissuefit.data.example import SlidePatch
from tissuefit.data.label_raster import UNLABELLED, LabelRaster
from tissuefit.data.patches import ImageRequest, decode_image, open_scan
from tissuefit.evaluation.maps import ScoredMap
from tissuefit.mapping.overlay import tint
from tissuefit.model import map_accuracy
from tissuefit.slides.pixels import resample
from tissuefit.slides.view import overview

_THUMBNAIL_SIDE = 224
#: The picture of a suspect region is this many times as wide as the region, to show its context.
_SURROUNDINGS = 1.5


class MapBesideLabels(NamedTuple):
    """A slide beside its labels and its map. The pictures are data URLs."""

    title: str
    name: str
    pixel_accuracy: float
    tissue: str
    truth: str
    found: str


def best_median_and_worst(
    scored: Sequence[ScoredMap], colours: Mapping[str, Colour]
) -> list[MapBesideLabels]:
    accuracies = [map_accuracy.pixel_accuracy(one_map.confusion[None]) for one_map in scored]
    order = np.argsort(accuracies)[::-1].tolist()
    titles = {order[len(order) // 2]: "Median", order[-1]: "Worst", order[0]: "Best"}
    compared = []
    for row in sorted(titles, key=order.index):
        slide, _, box, preview = scored[row]
        size = preview.shape[1], len(preview)
        with open_scan(slide.scan) as view:
            left, top, right, bottom = np.multiply(box, np.tile(view.pixel_size, 2)).tolist()
            tissue = overview(view.slide, size, (left, top, right, bottom))
        labels = LabelRaster(slide.areas, list(colours)).draw(box, size)
        masks = (
            np.where(labels == UNLABELLED, 0, labels + 1),
            np.where(preview > len(colours), 0, preview + 1),
        )
        truth, found = (data_url(tint(tissue, mask, list(colours.values()))) for mask in masks)
        title = titles[row] if len(order) > 1 else "The only image"
        name = slide.scan.source.name
        compared.append(
            MapBesideLabels(title, name, accuracies[row], data_url(tissue), truth, found)
        )
    return compared


def picture_of_suspect(request: ImageRequest, patch: Size) -> str:
    """A patch as it is stored, or a box on a slide, outlined in the tissue around it."""
    box = request.source
    if not isinstance(box, SlidePatch):
        return data_url(_thumbnail(decode_image(box, request.downsample or 1)))
    with open_scan(box.scan) as view:
        side = round(_SURROUNDINGS * max(*box.size, min(patch)))
        size = min(side, view.size[0]), min(side, view.size[1])
        corner = box.corner_of_patch(size, view.size)
        picture = _thumbnail(view.read(*corner, size)).copy()
    start = np.subtract((box.left, box.top), corner)
    ends = (np.array([start, start + box.size]) * picture.shape[1] / size[0]).astype(int).tolist()
    cv2.rectangle(picture, ends[0], ends[1], (0, 0, 0), 3)
    cv2.rectangle(picture, ends[0], ends[1], (255, 235, 0), 1)
    return data_url(picture)


def _thumbnail(pixels: Pixels) -> Pixels:
    scale = min(_THUMBNAIL_SIDE / max(pixels.shape[:2]), 1)
    height, width = (max(round(side * scale), 1) for side in pixels.shape[:2])
    return resample(pixels, (width, height))

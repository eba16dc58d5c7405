"""The closed-form layer that answers a stroke at once, until a new model has been trained."""

import math
from typing import NamedTuple

import numpy as np

from tissuefit.common.types import Floats
from tissuefit.heads.linear import LinearHead
from tissuefit.studio.live.correction import Anchors, fit_correction
from tissuefit.studio.live.encoded_slide import EncodedSlide
from tissuefit.studio.live.labelled_tokens import LabelledTokens, UnlabelledTokens
from tissuefit.studio.live.learner import Learner
from tissuefit.studio.live.slide_map import SlideMap
from tissuefit.studio.study import Labels

#: How many labelled tokens the layer is fitted to, and how many unlabelled ones anchor it.
_TOKENS, _ANCHORS = 1200, 1000


class Preview(NamedTuple):
    """A layer to add to the logits of a map, or to stand alone if there is no map yet.

    Attributes:
        numbers: The studio's number for each class.
        mixing: Takes the map's logits to these classes (map's classes, classes).
    """

    numbers: list[int]
    layer: LinearHead
    mixing: Floats


def preview_of_map(shown: SlideMap, labels: Labels, numbers: list[int]) -> Preview | None:
    """Correct a map by its own slide's labels. None if the map already stands for them."""
    slide, model = shown.slide, shown.model
    drawing = labels.get(slide.slide, {})
    if numbers == model.numbers and drawing == model.labels.get(slide.slide, {}):
        return None
    mixing = class_mixing(model.numbers, numbers)
    tokens = LabelledTokens.of(slide, drawing, _per_class(slide, numbers))
    features, is_read = slide.features(tokens.points)
    layer = LinearHead(np.zeros((features.shape[1], len(numbers)), np.float32), 0 * mixing[0])
    if len(features):
        points = tokens.points[is_read].clip(0, np.subtract(shown.logits.shape[:2], 1))
        codes = np.array([numbers.index(number) for number in tokens.numbers[is_read]])
        others = UnlabelledTokens.of(slide, _ANCHORS)
        is_mapped = (logits := shown.logits[*others.points.T]).any(1)
        anchors = Anchors(others.features[is_mapped], logits[is_mapped] @ mixing, model.moments)
        new = [code for code, number in enumerate(numbers) if number not in model.numbers]
        layer = fit_correction(features, shown.logits[*points.T] @ mixing, codes, anchors, new)
    return Preview(numbers, layer, mixing)


def first_preview(learner: Learner[EncodedSlide], labels: Labels) -> Preview | None:
    """A ridge on the labels that have been read. None until they hold two classes."""
    slides = {learner.opened[s]: drawing for s, drawing in labels.items() if s in learner.opened}
    all_features, all_numbers = [], [np.zeros(0, int)]
    for slide, drawing in slides.items():
        per_class = _per_class(slide, learner.numbers_of(labels)) // len(slides) + 1
        tokens = LabelledTokens.of(slide, drawing, per_class)
        features, is_read = slide.features(tokens.points)
        all_features.append(features)
        all_numbers.append(tokens.numbers[is_read])
    numbers, codes = np.unique(np.concatenate(all_numbers), return_inverse=True)
    if len(numbers) < 2:
        return None
    features, logits = np.vstack(all_features), np.zeros((len(codes), len(numbers)), np.float32)
    layer = fit_correction(features, logits, codes, Anchors(features[:0], logits[:0]))
    return Preview(numbers.tolist(), layer, logits[:0])


def tokens_to_read(slide: EncodedSlide, labels: Labels, numbers: list[int]) -> LabelledTokens:
    """The labelled tokens of a slide that a preview may use."""
    return LabelledTokens.of(slide, labels.get(slide.slide, {}), _per_class(slide, numbers))


def class_mixing(old: list[int], new: list[int]) -> Floats:
    """The matrix that takes logits of the old classes to the new. A new class gets their mean."""
    mixing = np.equal.outer(old, new).astype(np.float32)
    mixing[:, ~mixing.any(0)] = 1 / len(old)
    return mixing


def _per_class(slide: EncodedSlide, numbers: list[int]) -> int:
    return _TOKENS // math.isqrt(slide.window) // max(len(numbers), 1) + 1

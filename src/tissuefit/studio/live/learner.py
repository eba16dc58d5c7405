"""What the studio needs of a model, whether it is a dense head or a patch classifier."""

import dataclasses
import threading
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple

from msgspec import UNSET
from msgspec.structs import replace

from tissuefit.common.types import Floats
from tissuefit.mapping.damage import ReadableTissue
from tissuefit.mapping.pixel_predictions import PixelPredictions
from tissuefit.model.classifier import Classifier
from tissuefit.model.estimates import AccuracyEstimate, MapAccuracyEstimate
from tissuefit.studio.labels.drawings import Classes
from tissuefit.studio.live.encoded_slide import EncodedSlide
from tissuefit.studio.slide_state import SlideState
from tissuefit.studio.study import Labels, OpenStudy


class TokenScores(NamedTuple):
    """A logit for each token (..., rows, columns, C), and each tile's out-of-distribution score."""

    logits: Floats
    ood_scores: Floats


class TrainedModel[Slide: EncodedSlide](ABC):
    """A model of some labels. It knows its classes by number, so a new name needs no new model.

    Attributes:
        numbers: The studio's number for each of its classes.
        lumens: Whether it maps the wide spaces in and beside the tissue.
        moments: The second moments of its training tokens, if they are known.
        estimate: Its cross-validated accuracy, with each class named by its number.
    """

    labels: Labels
    numbers: list[int]
    lumens: bool = False
    moments: Floats | None = None
    estimate: AccuracyEstimate | MapAccuracyEstimate | None = None

    @abstractmethod
    def map_tissue(
        self, slide: Slide, tissue: ReadableTissue
    ) -> tuple[PixelPredictions, TokenScores]:
        """Map tissue whose tiles are in the store, with the code that ``tissuefit map`` runs."""

    @abstractmethod
    def score_sample(self, slide: Slide) -> TokenScores:
        """Score each of a slide's sample blocks, which must be in the store."""

    @abstractmethod
    def validate(self) -> None:
        """Set ``estimate``, if that was not done in training."""

    @abstractmethod
    def classifier(self, classes: Classes) -> Classifier:
        """The whole model, to be saved."""


class Learner[Slide: EncodedSlide](ABC):
    """Encodes slides, and trains a model on their labels."""

    def __init__(self, study: OpenStudy) -> None:
        self.study, self.base_model = study, study.config.base_model
        self.opened: dict[SlideState, Slide] = {}
        self._opening = {slide: threading.Lock() for slide in study.slides}

    def open(self, slide: SlideState) -> Slide:
        """A slide's tiles. The first call finds its tissue, which may take seconds."""
        with self._opening[slide], slide.noting_failure():
            if slide not in self.opened:
                self.opened[slide] = self._open(slide)
            return self.opened[slide]

    def numbers_of(self, labels: Labels) -> list[int]:
        """The classes of a model of these labels. Those of the starting model come first."""
        base = self.study.drawings.base_numbers
        return base + sorted({n for drawing in labels.values() for n in drawing} - set(base))

    @abstractmethod
    def _open(self, slide: SlideState) -> Slide: ...

    @abstractmethod
    def train(self, labels: Labels) -> TrainedModel[Slide]:
        """Train on labels of two classes or more. With none, this gives the starting model."""


def renamed[Estimate: AccuracyEstimate | MapAccuracyEstimate](
    estimate: Estimate, names: Mapping[str, str]
) -> Estimate:
    """An estimate with new names for its classes. A class that it lacks counts as untested."""
    if isinstance(estimate, MapAccuracyEstimate):
        ious = {new: estimate.iou.get(old) for old, new in names.items()}
        return replace(estimate, iou=ious if estimate.iou else {})
    single = [names[old] for old in estimate.single_group_classes or ()]
    return replace(
        estimate,
        recalls={new: estimate.recalls.get(old) for old, new in names.items()},
        map=estimate.map and renamed(estimate.map, names),
        single_group_classes=single or UNSET,
    )


def starting_estimate(learner: Learner[Any], labels: Labels) -> AccuracyEstimate | None:
    """The starting model's own estimate, by class number.

    Corrections are drawn where the model is wrong, and often in one class, so they cannot test it.
    """
    if not (learner.base_model and (estimate := learner.base_model.expected)):
        return None
    numbers = map(str, learner.study.drawings.base_numbers)
    estimate = renamed(estimate, dict(zip(learner.base_model.classes, numbers, strict=True)))
    return replace(estimate, before_corrections=True) if labels else estimate


def named_estimate(
    model: TrainedModel[Any], classes: Classes
) -> AccuracyEstimate | MapAccuracyEstimate | None:
    """A model's estimate with its classes' present names. None if one has been deleted."""
    if not model.estimate or not classes.keys() >= set(model.numbers):
        return None
    names = {str(number): classes[number].name for number in model.numbers}
    return renamed(model.estimate, names)


def renamed_base_model(
    study: OpenStudy, model: TrainedModel[Any], classes: Classes
) -> Classifier | None:
    """The starting model, if any, with its classes' present names and colours."""
    if not (base := study.config.base_model):
        return None
    own, expected = (
        [classes[n] for n in study.drawings.base_numbers],
        named_estimate(model, classes),
    )
    assert not isinstance(expected, MapAccuracyEstimate)
    return dataclasses.replace(
        base,
        counts={known.name: n for known, n in zip(own, base.counts.values(), strict=True)},
        stated_colours={known.name: known.colour for known in own},
        colours=study.config.colours,
        expected=expected,
    )

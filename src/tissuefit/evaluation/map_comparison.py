"""Ranking methods by their maps of the annotated slides that each fold holds out."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tissuefit.common.types import Floats, Ints
from tissuefit.data.labelled import LabelledSet
from tissuefit.evaluation.folds import Protocol
from tissuefit.evaluation.maps import groups_of, score_maps
from tissuefit.model import map_accuracy
from tissuefit.model.fitting import fit
from tissuefit.model.plan import Plan

_log = logging.getLogger(__name__)


class MapOutcome(NamedTuple):
    """One method's confusion matrix for each held-out slide, and each slide's group."""

    confusions: Floats
    groups: Ints

    def estimate(self, figure: str) -> map_accuracy.Estimate:
        return map_accuracy.estimate(map_accuracy.FIGURES[figure], self.confusions, self.groups)

    def lead_over(self, other: MapOutcome) -> map_accuracy.Estimate:
        """The difference in mean IoU, with both methods resampled on the same groups."""

        def difference(paired: Floats) -> float:
            return map_accuracy.mean_iou(paired[:, 0]) - map_accuracy.mean_iou(paired[:, 1])

        paired = np.stack([self.confusions, other.confusions], 1)
        return map_accuracy.estimate(difference, paired, self.groups, least=-1)


def holds_out_slides(labelled: LabelledSet, protocol: Protocol) -> bool:
    """Whether the folds test annotated slides, none of which trains in its own fold."""
    pairs = [
        [{slide.scan for slide in labelled.subset(rows).slides} for rows in (fold.train, fold.test)]
        for fold in protocol.folds
    ]
    return any(test for _, test in pairs) and not any(train & test for train, test in pairs)


def map_outcome(
    labelled: LabelledSet, protocol: Protocol, plan: Plan, classes: Sequence[str]
) -> MapOutcome:
    """Fit the plan on each fold as ``fit`` would, and score its maps as ``evaluate`` would."""
    scored = []
    for fold in protocol.folds:
        if slides := labelled.subset(fold.test).slides:
            _log.info("Mapping fold %s with %s", fold.name, plan.name)
            classifier = fit(labelled.subset(fold.train), plan, validates_map=False)
            # As with patches, a class that the fold could not learn is not scored in it.
            known = [
                slide._replace(areas=areas)
                for slide in slides
                if (areas := {n: a for n, a in slide.areas.items() if n in classifier.classes})
            ]
            scored += score_maps(classifier, known, classes)
    return MapOutcome(np.array([its.confusion for its in scored]), groups_of(scored))

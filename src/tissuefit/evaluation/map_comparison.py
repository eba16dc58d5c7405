"""Ranking methods by their maps of the annotated slides that each fold holds out."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tissuefit.common.types import Floats, Ints
from tissuefit.data.labelled import LabelledSet
from tissuefit.data.splits import Split
from tissuefit.evaluation.maps import groups_of, score_maps
from tissuefit.model import map_accuracy
from tissuefit.model.config import FitConfig
from tissuefit.model.fit import fit
from tissuefit.model.intervals import Estimate, jackknife

_log = logging.getLogger(__name__)


class HeldOutMaps(NamedTuple):
    """One method's confusion matrix for each held-out slide, and each slide's group."""

    confusions: Floats
    groups: Ints

    def estimate(self, metric: str) -> Estimate:
        return jackknife(map_accuracy.MAP_METRICS[metric], self.confusions, self.groups)

    def lead_over(self, other: HeldOutMaps) -> Estimate:
        """The difference in mean IoU, with both methods resampled on the same groups."""

        def difference(paired: Floats) -> float:
            return map_accuracy.mean_iou(paired[:, 0]) - map_accuracy.mean_iou(paired[:, 1])

        paired = np.stack([self.confusions, other.confusions], 1)
        return jackknife(difference, paired, self.groups, least=-1)


def holds_out_slides(labelled: LabelledSet, split: Split) -> bool:
    """Whether the folds test annotated slides, and no fold trains on a slide that it tests."""
    pairs = [
        [{slide.scan for slide in labelled.subset(rows).slides} for rows in (fold.train, fold.test)]
        for fold in split.folds
    ]
    return any(test for _, test in pairs) and not any(train & test for train, test in pairs)


def cross_validate_method_maps(
    labelled: LabelledSet, split: Split, config: FitConfig, classes: Sequence[str]
) -> HeldOutMaps:
    """Fit on each fold as ``fit`` would, and score its maps as ``evaluate`` would."""
    scored = []
    for fold in split.folds:
        if slides := labelled.subset(fold.test).slides:
            _log.info("Mapping fold %s with %s", fold.name, config.name)
            classifier = fit(labelled.subset(fold.train), config, validates_map=False)
            # As with patches, a class that the fold could not learn is not scored in it.
            known = [
                slide._replace(areas=areas)
                for slide in slides
                if (areas := {n: a for n, a in slide.areas.items() if n in classifier.classes})
            ]
            scored += score_maps(classifier, known, classes)
    return HeldOutMaps(np.array([one_map.confusion for one_map in scored]), groups_of(scored))

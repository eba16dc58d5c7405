"""A fitted model: its features, its heads, and what it knows of its training data."""

from __future__ import annotations

import hashlib
import warnings
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from tissuefit.common.arguments import argument
from tissuefit.common.colours import Colour, assign_colours, hex_code
from tissuefit.common.errors import TissuefitError
from tissuefit.common.frames import frame_from_rows
from tissuefit.common.types import Floats
from tissuefit.data.example import ImageSource, file_of, name_of
from tissuefit.data.labelled import PatchGeometry
from tissuefit.data.patches import ImageRequest, check_recorded_scale
from tissuefit.data.stain_normalisation import normalise_stains
from tissuefit.features.encoding import encode_images
from tissuefit.features.extractor import Extractor
from tissuefit.heads.linear import Head, LinearHead
from tissuefit.heads.ood import OODDetector
from tissuefit.model.colour_policy import ColourPolicy
from tissuefit.model.dense_head import DenseHead
from tissuefit.model.estimates import AccuracyEstimate
from tissuefit.model.predictions import Predictions
from tissuefit.model.provenance import TrainingProvenance
from tissuefit.model.statistics import TrainingStatistics
from tissuefit.model.suspects import SuspectLabel
from tissuefit.runtime.program import Runner
from tissuefit.slides.scale import check_mpp, downsample_for
from tissuefit.training.settings import History

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Classifier:
    """Everything that a .tfit file holds. ``tissuefit.Model`` is its public wrapper.

    Attributes:
        classifier_spec: The kind of head with any settings, as in ``svm:c=5``.
        counts: The number of training patches in each class, in the head's order.
        mpp: The scale that the model works at, if it has one.
        head: Says which class a patch is.
        area_head: Says how much of a patch each class fills.
        augmented: Whether the head was fitted to augmented copies too.
        statistics: What ``update`` needs to merge in more data, if it was kept.
        history: The learning curves, if the encoder was trained.
        expected: The cross-validated accuracy.
        suspects: The training labels, with the most doubtful first. They are not saved.
        stated_colours: The class colours that the labelled data specified.
        dense: Draws the maps, if there is one. Otherwise ``head`` does, a window at a time.
        has_full_id: False for an older file, whose ``id`` covers only its features and heads.
    """

    method: str
    classifier_spec: str
    counts: dict[str, int]
    mpp: float | None
    extractor: Extractor
    head: Head
    area_head: LinearHead
    trained_on: TrainingProvenance
    colours: ColourPolicy
    augmented: bool = False
    statistics: TrainingStatistics | None = None
    history: History | None = None
    ood_detector: OODDetector | None = None
    expected: AccuracyEstimate | None = None
    suspects: Sequence[SuspectLabel] = ()
    stated_colours: Mapping[str, Colour] = field(default_factory=dict)
    dense: DenseHead | None = None
    has_full_id: bool = True

    @property
    def geometry(self) -> PatchGeometry:
        return PatchGeometry(self.extractor.patch_size, self.mpp)

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(self.counts)

    @property
    def class_colours(self) -> dict[str, Colour]:
        """Each class's colour in maps and reports, in the order of ``classes``."""
        stated = self.stated_colours
        return assign_colours(self.classes, {n: stated[n] for n in self.classes if n in stated})

    @property
    def grid(self) -> int:
        """The number of scored grid positions along a patch's side: 1 unless the head is linear."""
        return self.runner().grid if isinstance(self.head, LinearHead) else 1

    @cached_property
    def id(self) -> str:
        """A short name by which results can be traced to the model. It never changes."""
        return (self.identity if self.has_full_id else self._hash_of_heads())[:12]

    @cached_property
    def identity(self) -> str:
        """A hash of all that shapes the model's output. Only maps that share it can be pooled."""
        settings = float(self.head.inverse_temperature), self.colours, self.class_colours
        digest = hashlib.sha256(msgspec.json.encode((self._hash_of_heads(), settings)))
        digest.update(self.area_head.content())
        int8_ranges = [encoder.int8_ranges for encoder in self.extractor.encoders]
        for arrays in (vars(self.ood_detector) if self.ood_detector else {}, *int8_ranges):
            for name in sorted(arrays):
                digest.update(np.asarray(arrays[name], np.float32).tobytes())
        return digest.hexdigest()[:16]

    def _hash_of_heads(self) -> str:
        description = msgspec.json.encode((self.extractor.recipe, self.classes, self.mpp))
        dense = self.dense.identity.encode() if self.dense else b""
        return hashlib.sha256(description + self.head.content() + dense).hexdigest()

    def for_workers(self) -> Classifier:
        """A copy without the parts that mapping never reads, which would be slow to send."""
        return replace(self, statistics=None, suspects=())

    def runner(self) -> Runner:
        """The compiled graph, after checking that it gives as many features as the head takes."""
        runner: Runner = self.extractor.runner
        if runner.width != self.head.width:
            raise TissuefitError(
                f"The model's head takes {self.head.width} features, but its encoder gives "
                f"{runner.width}. The file was altered: fit the model again."
            )
        return runner

    def predict(
        self, sources: Sequence[ImageSource], mpp: float | None, one_slide: bool
    ) -> Predictions:
        """Classify images. Their stain is measured only if they all come from ``one_slide``."""
        check_mpp(mpp)
        if mpp is None:
            check_recorded_scale(sources, self.mpp)
        downsample = None if mpp is None else downsample_for(name_of(sources[0]), mpp, self.mpp)
        requests = [ImageRequest(source, downsample) for source in sources]
        return self.classify(requests, [one_slide or None] * len(requests))[0]

    def classify(
        self, requests: Sequence[ImageRequest], slides: Sequence[Hashable]
    ) -> tuple[Predictions, list[bytes | None]]:
        """Predictions, and the hash of each image's pixels.

        Images with the same key in ``slides`` share a stain. A key of None is an unknown slide.
        """
        self.runner()
        if self.colours.stain:
            if unknown := sum(slide is None for slide in slides):
                warnings.warn(
                    f"The stain of {unknown} images was not normalised, as their slide is not "
                    f"known. Give groups to evaluate, or {argument('one_slide', True)} to predict.",
                    stacklevel=2,
                )
            size, colours = self.geometry.patch_size, self.colours
            requests, _ = normalise_stains(
                requests, slides, size, self.colours.stain, colours.not_ink
            )
        scores, ood_scores, digests = [], [], []
        for features, digest in encode_images(self.extractor, requests):
            scores.append(self.head.scores(features))
            ood_scores.append(self.ood_scores(features))
            digests.append(digest)
        unfamiliarity = np.array(ood_scores, float)
        predictions = Predictions(
            [file_of(request.source) for request in requests],
            self.classes,
            self.head.probabilities(np.array(scores), unfamiliarity),
            unfamiliarity if self.ood_detector else None,
        )
        return predictions, digests

    def ood_scores(self, features: Floats) -> Floats:
        """The out-of-distribution scores of features (..., D). They are 0 with no detector."""
        if self.ood_detector is None:
            return np.zeros(features.shape[:-1], np.float32)
        return self.ood_detector.scores(features)

    def class_table(self) -> pd.DataFrame:
        """A row for each class, with its colour, its training patches and its accuracy."""
        expected, colours = self.expected, self.class_colours
        recalls = expected.recalls if expected else {}
        ious = expected.map.iou if expected and expected.map else {}
        return frame_from_rows(
            {
                "class": name,
                "mask_value": value,
                "color": hex_code(colours[name]),
                "training_patches": count,
                "recall": recalls.get(name),
                "iou": ious.get(name),
            }
            for value, (name, count) in enumerate(self.counts.items(), 1)
        )

    def describe(self) -> dict[str, Any]:
        """The model's facts as JSON values, for ``tissuefit info`` and reports."""
        return {
            "id": self.id,
            "identity": self.identity,
            "method": self.method,
            "classifier": self.classifier_spec,
            "classes": list(self.classes),
            "colors": [list(colour) for colour in self.class_colours.values()],
            "training_images": list(self.counts.values()),
            "training_groups": len(self.trained_on.groups),
            "training_slides": len(self.trained_on.slides),
            "mpp": self.mpp,
            "patch_size": list(self.extractor.patch_size),
            **{k: v for k, v in self.extractor.describe()._asdict().items() if v is not None},
            "features": self.head.width,
            "dense_head": self.dense and self.dense.extractor.describe().encoder,
            "icc_profiles": self.colours.icc,
            "stain": self.colours.stain and self.colours.stain.method,
            "not_ink": list(self.colours.not_ink),
            "can_merge": self.statistics is not None,
            "epochs": self.history and len(self.history.epochs),
            "marks_unfamiliar": self.ood_detector is not None,
            "expected": self.expected and msgspec.to_builtins(self.expected),
        }

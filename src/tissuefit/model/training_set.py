"""The patches that a model is fitted to, before and after they are encoded."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from tissuefit.common.types import Floats, Ints
from tissuefit.data.augmentation import AUGMENTATIONS
from tissuefit.data.balancing import oversample, undersample
from tissuefit.data.example import Example
from tissuefit.data.labelled import LabelledSet, undamaged_rows
from tissuefit.data.patches import ImageRequest
from tissuefit.data.stain_normalisation import normalise_stains, slide_keys
from tissuefit.features.extractor import Extractor
from tissuefit.model.config import FitConfig
from tissuefit.slides.stain import Stain, StainMethod


class TrainingSet(NamedTuple):
    """Training patches with their labels and groups.

    Attributes:
        requests: How to read each example.
        is_original: Which examples the user gave. The others are oversampled or augmented copies.
        stain: The target stain to which they are normalised, if any.
    """

    examples: list[Example]
    requests: list[ImageRequest]
    is_original: list[bool]
    stain: Stain | None = None

    @classmethod
    def of(
        cls,
        labelled: LabelledSet,
        stain: Stain | StainMethod | None = None,
        not_ink: Collection[str] = (),
        seed: int = 0,
    ) -> TrainingSet:
        """The labelled patches, with small classes oversampled and any stain normalised."""
        examples = [*labelled.examples, *oversample(labelled.examples, seed)]
        is_original = [row < len(labelled.examples) for row in range(len(examples))]
        requests = labelled._replace(examples=examples).requests()
        if not stain:
            return cls(examples, requests, is_original)
        size = labelled.geometry.patch_size
        requests, target = normalise_stains(requests, slide_keys(examples), size, stain, not_ink)
        return cls(examples, requests, is_original, target)

    @property
    def classes(self) -> list[str]:
        return sorted({example.label for example in self.examples})

    def labels(self, classes: Sequence[str] | None = None) -> Ints:
        """Each example's index in ``classes``, which by default are the set's own."""
        codes = {name: code for code, name in enumerate(classes or self.classes)}
        return np.array([codes[example.label] for example in self.examples], int)

    def subset(self, rows: Sequence[int] | Ints) -> TrainingSet:
        return TrainingSet(
            [self.examples[row] for row in rows],
            [self.requests[row] for row in rows],
            [self.is_original[row] for row in rows],
            self.stain,
        )

    def for_head(self, config: FitConfig) -> TrainingSet:
        """The set that the head is fitted to: balanced and then augmented, if ``config`` says so.

        If the head is the network's own last layer, the set is unchanged. That layer is fitted in
        training, which does its own balancing and augmentation.
        """
        if config.keeps_last_layer:
            return self
        kept = self.subset(undersample(self.labels(), config.seed)) if config.balance else self
        if not config.augment:
            return kept
        count = len(AUGMENTATIONS)
        return TrainingSet(
            kept.examples * count,
            [request._replace(augmentation=n) for n in range(count) for request in kept.requests],
            kept.is_original + [False] * (len(kept.examples) * (count - 1)),
            self.stain,
        )


class EncodedSet(NamedTuple):
    """A training set with each patch's features, and the hash of its pixels."""

    training_set: TrainingSet
    extractor: Extractor
    features: Floats
    digests: list[bytes]

    @classmethod
    def of(
        cls,
        training_set: TrainingSet,
        extractor: Extractor,
        features: Floats,
        digests: Sequence[bytes | None],
    ) -> EncodedSet:
        """Build the set without its damaged patches, which have no digest, and warn of any."""
        rows = undamaged_rows(training_set.examples, digests)
        return cls(training_set, extractor, features, [digest or b"" for digest in digests]).subset(
            rows
        )

    def subset(self, rows: Sequence[int]) -> EncodedSet:
        """Keep these rows, which must ascend. If they are all the rows, nothing is copied."""
        if len(rows) == len(self.features):
            return self
        digests = [self.digests[row] for row in rows]
        return EncodedSet(
            self.training_set.subset(rows), self.extractor, self.features[rows], digests
        )

"""Fitting a plan on some images and testing it on others. Nothing is computed twice."""

import hashlib
import time
from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors.numpy

from tissuefit.common import cache
from tissuefit.common.errors import explained
from tissuefit.common.types import Floats, Ints
from tissuefit.common.version import VERSION
from tissuefit.data.example import SlidePatch
from tissuefit.data.labelled import LabelledSet
from tissuefit.data.patches import Item
from tissuefit.features.images import feature_matrix
from tissuefit.features.methods import AnyExtractor
from tissuefit.features.store import Stored, stored_features
from tissuefit.heads.calibration import folds_of, hold_out
from tissuefit.heads.choices import PDBL, SVM, Ridge
from tissuefit.heads.linear import Head
from tissuefit.model.course import Course, Taught, head_for, teach
from tissuefit.model.plan import Plan


class Trial(NamedTuple):
    #: (test images, all classes).
    probabilities: Floats
    #: To read, encode and classify one image.
    seconds: float


def _calibrated(plan: Plan, extractor: AnyExtractor, features: Floats, course: Course) -> Head:
    """Only where the classifier gives no probabilities of its own, as it takes five more fits."""
    labels = course.labels()
    fit = partial(head_for, plan, extractor, whole=len(labels))
    head = fit(features, labels)
    if isinstance(plan.choice, PDBL | SVM) or (isinstance(plan.choice, Ridge) and plan.augment):
        held_out = hold_out(fit, features, labels, folds_of(labels, course.originals()))
        return head.sharpened(held_out.sharpness(labels))
    return head


class Bench:
    """Labelled images, with their features and each trial's result cached by content."""

    def __init__(self, labelled: LabelledSet) -> None:
        self.labelled = labelled
        self.classes = sorted({example.label for example in labelled.examples})
        self.truth = self._course(range(len(labelled.examples))).labels(self.classes)
        self._contents: dict[object, bytes] = {}
        self._extractors: dict[object, AnyExtractor] = {}
        self._taught: tuple[object, Taught] | None = None

    @cached_property
    def identity(self) -> str:
        keys = b"".join(map(self._key, self.labelled.items()))
        return hashlib.sha256(keys + self.truth.tobytes() + repr(self.classes).encode()).hexdigest()

    def features(self, extractor: AnyExtractor, items: Sequence[Item]) -> Stored:
        return stored_features(extractor, items, [self._key(item) for item in items])

    def run(self, plan: Plan, train: Ints, test: Ints) -> Trial:
        course, tested = Course.of(self.labelled.subset(train), seed=plan.seed), self._course(test)
        extractor = self._extractor(plan)
        data = hashlib.sha256(b"".join(map(self._key, [*course.items, *tested.items]))).hexdigest()
        network = (
            data,
            course.labels(self.classes).tobytes(),
            extractor.identity,
            extractor.patch_size,
        )
        groups = [example.group for example in course.examples] * plan.trains
        settings = groups, plan.balance, plan.augment, plan.training, plan.seed, plan.device
        head = str(plan.choice), plan.levels and tuple(plan.levels), plan.int8, self.classes
        file = cache.entry(".trial.safetensors", VERSION, plan.method, network, settings, head)
        try:
            saved = safetensors.numpy.load_file(file)
        except OSError, safetensors.SafetensorError:
            trial = self._compute(plan, extractor, course, tested, (network, settings))
            saved = {"probabilities": trial.probabilities, "seconds": np.array([trial.seconds])}
            if getattr(extractor, "module", None) is None:
                cache.store(file, safetensors.numpy.save(saved))
        return Trial(saved["probabilities"], float(saved["seconds"][0]))

    def _compute(
        self, plan: Plan, extractor: AnyExtractor, course: Course, tested: Course, training: object
    ) -> Trial:
        if plan.trains:
            # A network's own classifier and a head on its encoder share one training.
            if not self._taught or self._taught[0] != training:
                self._taught = training, teach(course, extractor, plan)
            extractor = self._taught[1].extractor_for(plan)
        if self._taught and plan.keeps_last_layer:
            head: Head = self._taught[1].last_layer
        else:
            course = course.for_head(plan)
            head = _calibrated(
                plan, extractor, self._read(plan, extractor, course).features, course
            )
        features, seconds = self._read(plan, extractor, tested)
        began = time.perf_counter()
        probabilities = np.zeros((len(features), len(self.classes)))
        columns = [self.classes.index(name) for name in course.classes]
        probabilities[:, columns] = head.probabilities(head.scores(features).astype(float))
        return Trial(probabilities, seconds + (time.perf_counter() - began) / len(features))

    def _read(self, plan: Plan, extractor: AnyExtractor, course: Course) -> Stored:
        if not plan.trains:
            return self.features(extractor, course.items)
        extractor.runner  # noqa: B018  (Compiling is not part of an image's time.)
        began = time.perf_counter()
        features = feature_matrix(extractor, course.items)[0]
        return Stored(features, (time.perf_counter() - began) / len(features))

    def _extractor(self, plan: Plan) -> AnyExtractor:
        key = (
            plan.encoder,
            repr((plan.method, plan.levels, plan.stages, plan.int8, plan.device, plan.seed)),
        )
        if key not in self._extractors:
            self._extractors[key] = plan.extractor(self.labelled.geometry.patch_size)
        return self._extractors[key]

    def _course(self, rows: Ints | range) -> Course:
        """Just these images, with no copies."""
        subset = self.labelled.subset(rows)
        return Course(subset.examples, subset.items(), [True] * len(rows))

    def _key(self, item: Item) -> bytes:
        source = item.source
        if source not in self._contents:
            if isinstance(source, SlidePatch):
                # A slide is too large to hash whole, and could be edited where it is not sampled.
                edited = source.scan.path.stat().st_mtime_ns
                content = repr((source.scan[1:], edited, source[1:])).encode()
            else:
                assert isinstance(source, Path)
                with explained(f"{source}: cannot be read", "Check its permissions.", OSError):
                    content = source.read_bytes()
            self._contents[source] = hashlib.sha256(content).digest()
        return self._contents[source] + repr((item.step or 1, item.variant)).encode()

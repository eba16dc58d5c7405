"""Fitting a configuration on some patches and testing it on others, with the results cached."""

import hashlib
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import safetensors.numpy

from tissuefit.common import cache
from tissuefit.common.errors import explain_errors
from tissuefit.common.types import Floats, Ints
from tissuefit.common.version import VERSION
from tissuefit.data.example import ImageSource, SlidePatch
from tissuefit.data.labelled import LabelledSet
from tissuefit.data.patches import ImageRequest
from tissuefit.features.cache import CachedFeatures, cached_features
from tissuefit.features.encoding import feature_matrix
from tissuefit.features.extractor import Extractor
from tissuefit.heads.linear import Head
from tissuefit.heads.ood import OODDetector
from tissuefit.model.config import FitConfig
from tissuefit.model.fine_tuning import FineTuned, fine_tune
from tissuefit.model.head_fit import fit_calibrated_head, in_distribution_for, solver_for
from tissuefit.model.synthetic import Mixtures, Variations, encode_mixtures, encode_variations
from tissuefit.model.training_set import EncodedSet, TrainingSet
from tissuefit.model.validation import Samples
from tissuefit.slides.identity import last_modified
from tissuefit.slides.source import InMemoryImage


class FoldPredictions(NamedTuple):
    """One method's result on one fold.

    Attributes:
        probabilities: (test patches, all classes).
        seconds: The time to read, encode and classify one patch.
    """

    probabilities: Floats
    seconds: float


class CachedCrossValidation:
    """A labelled set whose features and per-fold predictions are cached by their content.

    Attributes:
        truth: Each example's index in ``classes``.
    """

    def __init__(self, labelled: LabelledSet) -> None:
        self.labelled = labelled
        self.classes = sorted({example.label for example in labelled.examples})
        self.truth = np.array([self.classes.index(e.label) for e in labelled.examples], int)
        self._content_hashes: dict[ImageSource, bytes] = {}
        self._extractors: dict[object, Extractor] = {}
        self._last_training: tuple[object, FineTuned] | None = None
        self._synthetic: dict[object, tuple[Variations, Mixtures]] = {}

    @cached_property
    def identity(self) -> str:
        """A hash of the patches and their labels."""
        examples = [(example.label, example.group) for example in self.labelled.examples]
        return hashlib.sha256(self._keys(self.labelled.requests(), examples)).hexdigest()

    def features(self, extractor: Extractor, requests: Sequence[ImageRequest]) -> CachedFeatures:
        return cached_features(extractor, requests, [self._key(request) for request in requests])

    def run(
        self, config: FitConfig, train: Ints, test: Ints, *, calibrated: bool = True
    ) -> FoldPredictions:
        """Fit on the ``train`` rows, and predict the ``test`` rows.

        The probabilities are those of the model that ``fit`` would make. Without ``calibrated``,
        only the most probable class matches that model's, and the run takes far less time.
        """
        training_set = TrainingSet.of(self.labelled.subset(train), seed=config.seed)
        tested, extractor = self.labelled.subset(test).requests(), self._extractor(config)
        examples = [(example.label, example.group) for example in training_set.examples]
        digest = hashlib.sha256(self._keys([*training_set.requests, *tested], examples)).hexdigest()
        # The extractor's identity stands for the encoder, whose name does not fix its weights.
        inputs = VERSION, digest, self.classes, extractor.identity, extractor.patch_size
        options = config.cache_key(without=["encoder"])
        file = cache.entry_path(".trial.safetensors", inputs, options, calibrated)
        with suppress(OSError, safetensors.SafetensorError):
            saved = safetensors.numpy.load_file(file)
            return FoldPredictions(saved["probabilities"], float(saved["seconds"][0]))

        fine_tuned = self._fine_tune(config, training_set, inputs) if config.trains else None
        result = self._fit_and_predict(config, training_set, tested, fine_tuned, calibrated)
        if extractor.is_cacheable:
            saved = {"probabilities": result.probabilities, "seconds": np.array([result.seconds])}
            cache.store(file, safetensors.numpy.save(saved))
        return result

    def _fit_and_predict(
        self,
        config: FitConfig,
        training_set: TrainingSet,
        tested: Sequence[ImageRequest],
        fine_tuned: FineTuned | None,
        calibrated: bool,
    ) -> FoldPredictions:
        extractor = fine_tuned.extractor_for(config) if fine_tuned else self._extractor(config)
        encode = partial(_timed_features if fine_tuned else self.features, extractor)
        head: Head
        if fine_tuned and config.keeps_last_layer and not calibrated:
            head, detector = fine_tuned.last_layer, None
        else:
            training_set = training_set.for_head(config)
            features, digests, _ = encode(training_set.requests)
            encoded = EncodedSet.of(training_set, extractor, features, digests)
            training_set = encoded.training_set
            head, detector = self._fit_head(config, encoded, fine_tuned, calibrated)

        features, _, seconds = encode(tested)
        began = time.perf_counter()
        scores = head.scores(features).astype(float)
        probabilities = np.zeros((len(features), len(self.classes)))
        columns = [self.classes.index(name) for name in training_set.classes]
        probabilities[:, columns] = head.probabilities(
            scores, detector.scores(features) if detector else None
        )
        return FoldPredictions(
            probabilities, seconds + (time.perf_counter() - began) / len(features)
        )

    def _fit_head(
        self, config: FitConfig, encoded: EncodedSet, fine_tuned: FineTuned | None, calibrated: bool
    ) -> tuple[Head, OODDetector | None]:
        samples = Samples.of(encoded, encoded.training_set.classes)
        solver = solver_for(config, encoded, fine_tuned, len(samples.labels))
        if not calibrated:
            return solver.fit(samples.features, samples.labels), None
        in_distribution = None
        if not encoded.extractor.is_flat:
            synthetic = self._synthetic_patches(encoded, config.seed)
            in_distribution = in_distribution_for(encoded, samples, *synthetic)
        fitted = fit_calibrated_head(
            samples, solver, in_distribution, seed=config.seed, ranks_labels=False
        )
        return fitted.head, fitted.ood_detector

    def _synthetic_patches(self, encoded: EncodedSet, seed: int) -> tuple[Variations, Mixtures]:
        """These take most of a fold's time, so all the classifiers on one extractor share them."""
        training_set = encoded.training_set
        patches = self._keys(training_set.requests, training_set.labels().tolist())
        key = encoded.extractor.identity, hashlib.sha256(patches).digest(), seed
        if key not in self._synthetic:
            mixtures = encode_mixtures(encoded, training_set.classes, seed)
            self._synthetic[key] = encode_variations(encoded), mixtures
        return self._synthetic[key]

    def _fine_tune(self, config: FitConfig, training_set: TrainingSet, inputs: object) -> FineTuned:
        """Configurations that differ only in the head on the network share one training."""
        key = inputs, config.cache_key(without=["encoder", "classifier"])
        if self._last_training is None or self._last_training[0] != key:
            self._last_training = key, fine_tune(training_set, self._extractor(config), config)
        return self._last_training[1]

    def _extractor(self, config: FitConfig) -> Extractor:
        key = config.encoder, config.cache_key(without=["encoder", "classifier"])
        if key not in self._extractors:
            self._extractors[key] = config.extractor(self.labelled.geometry.patch_size)
        return self._extractors[key]

    def _keys(self, requests: Sequence[ImageRequest], more: object) -> bytes:
        return b"".join(map(self._key, requests)) + repr(more).encode()

    def _key(self, request: ImageRequest) -> bytes:
        """Identifies the patches that a request gives."""
        source = request.source
        if source not in self._content_hashes:
            self._content_hashes[source] = hashlib.sha256(_content_of(source)).digest()
        reading = request.downsample or 1, request.augmentation
        return self._content_hashes[source] + repr(reading).encode()


def _timed_features(extractor: Extractor, requests: Sequence[ImageRequest]) -> CachedFeatures:
    """Encode without the cache, as a network that was trained for one fold is never used again."""
    _ = extractor.runner  # Compiling is not part of a patch's time.
    began = time.perf_counter()
    features, digests = feature_matrix(extractor, requests)
    return CachedFeatures(features, digests, (time.perf_counter() - began) / len(features))


def _content_of(source: ImageSource) -> bytes:
    if isinstance(source, InMemoryImage):
        return source.fingerprint.encode()
    if isinstance(source, SlidePatch):
        # A fingerprint only samples a slide and could miss an edit, so its date is included too.
        scan, box = source.scan, (source.left, source.top, source.size)
        slide = scan.fingerprint, last_modified(scan.source), scan.mpp, scan.model_mpp
        return repr((slide, box)).encode()
    with explain_errors(f"{source}: cannot be read", "Check its permissions.", OSError):
        return source.read_bytes()

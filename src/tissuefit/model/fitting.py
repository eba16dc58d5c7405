"""Fitting a classifier to labelled images."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from tissuefit.common.errors import TissuefitError
from tissuefit.common.types import PathLike
from tissuefit.data.labelled import Data, read_examples, sources_of
from tissuefit.features import methods
from tissuefit.features.images import feature_matrix
from tissuefit.model.classifier import MAX_CLASSES, Classifier
from tissuefit.model.fingerprints import Fingerprints
from tissuefit.slides.scale import check_stated

if TYPE_CHECKING:
    from torch import nn


def fit(
    data: Data,
    method: str,
    encoder: PathLike | nn.Module | None,
    levels: Sequence[int] | None,
    stages: Sequence[str] | None,
    mpp: float | None,
    int8: bool,
    device: str,
) -> Classifier:
    check_stated(mpp)
    sources = sources_of(data)
    examples = read_examples(sources)
    counts = dict(sorted(Counter(example.label for example in examples).items()))
    where = ", ".join(map(str, sources))
    if len(counts) < 2:
        raise TissuefitError(
            f"{where}: has only the class {''.join(counts)!r}. Give at least two classes, "
            "each in a folder of its own or labelled in a table."
        )
    if len(counts) > MAX_CLASSES:
        raise TissuefitError(
            f"{where}: has {len(counts)} classes, and the limit is {MAX_CLASSES}. "
            "Check that the labels name kinds of tissue, and not images or patients."
        )

    images = [example.path for example in examples]
    extractor = methods.extractor_for(images, method, encoder, levels, stages, int8, device)
    features, digests = feature_matrix(extractor, images)
    if not np.isfinite(features.sum()):
        raise TissuefitError(
            f"The encoder {encoder} gives features that are not finite. Check its weights."
        )

    # SciPy and scikit-learn take a second to import, and only fitting needs them.
    from tissuefit.heads.estimators import PDBLClassifier, TunedRidgeClassifier
    from tissuefit.model.area_head import fit_area_head

    codes = {label: code for code, label in enumerate(counts)}
    labels = np.array([codes[example.label] for example in examples])
    area_head = fit_area_head(extractor, images, features, labels).as_float32()
    estimator = PDBLClassifier() if method == "pdbl" else TunedRidgeClassifier()
    head = estimator.fit(features, labels).head_.as_float32()
    trained_on = Fingerprints.of(digests, [example.group for example in examples])
    return Classifier(method, counts, mpp and float(mpp), extractor, head, area_head, trained_on)

"""Fitting scikit-learn's classifiers, and keeping only the arrays that they predict with."""

import warnings
from itertools import combinations
from typing import Any

import numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from tissuefit.common.arguments import argument
from tissuefit.common.cores import limit_library_threads, usable_cores
from tissuefit.common.errors import TissuefitError
from tissuefit.common.progress import progress
from tissuefit.common.types import Floats, Ints
from tissuefit.features.recipe import Scaling
from tissuefit.heads import choices
from tissuefit.heads.choices import ClassifierSpec
from tissuefit.heads.linear import Head, LinearHead
from tissuefit.heads.nonlinear import ArrayHead, HeadKind, kernel
from tissuefit.heads.pca import PCA, CentredMatrix

#: At this size, the SVM's kernel matrix takes 7 GB.
MAX_SVM_IMAGES = 30_000


def fit_conventional_head(
    spec: ClassifierSpec, features: Floats, labels: Ints, scaling: Scaling, seed: int
) -> Head:
    """Fit with scikit-learn. ``labels`` numbers the classes from 0, and each one occurs."""
    limit_library_threads()
    if not isinstance(spec, choices.SVM | choices.LR | choices.KNN):
        scaling = "none"
    offset, scale = _scales(features, scaling)
    scaled = features if scaling == "none" else (features - offset) / scale
    # The user cannot act on scikit-learn's warnings about small classes and convergence.
    with progress(f"Fitting {spec}"), warnings.catch_warnings(action="ignore"):
        if isinstance(spec, choices.LR | choices.LDA):
            weights, bias = _linear(spec, scaled, labels)
            weights = weights / scale[:, None]
            return LinearHead(weights, bias - offset @ weights).as_float32()
        kind, arrays = _nonlinear(spec, scaled, labels, seed)
    arrays = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    return ArrayHead(kind, arrays | {"offset": offset, "scale": scale}, int(labels.max()) + 1)


def _scales(features: Floats, scaling: Scaling) -> tuple[Floats, Floats]:
    offset: Floats = np.zeros(features.shape[1])
    scale: Floats = np.ones(features.shape[1])
    if scaling == "standard":
        centred = CentredMatrix.of(features, standardise=True)
        offset, scale = centred.mean, centred.scale
    elif scaling == "range":
        offset, scale = features.min(0), np.ptp(features, axis=0)
    # The highest Hu moments are so small that dividing by their range could overflow.
    return offset.astype(np.float32), np.where(scale > 1e-30, scale, 1).astype(np.float32)


def _linear(
    spec: choices.LR | choices.LDA, features: Floats, labels: Ints
) -> tuple[Floats, Floats]:
    if isinstance(spec, choices.LDA):
        if len(labels) <= labels.max() + 1:
            raise TissuefitError(
                f"{argument('classifier', 'lda')} needs a class with two images. Label more."
            )
        fitted = LinearDiscriminantAnalysis().fit(features.astype(float), labels)
        weights, bias = fitted.coef_.T, fitted.intercept_
    else:
        # The solution lies in the span of the samples, which is far smaller than flat features.
        centred = CentredMatrix.of(features, standardise=False)
        pca = PCA(centred, len(features))
        projected = np.vstack([block for _, block in pca.projections()])
        fitted = LogisticRegression(C=spec.c, max_iter=2000).fit(projected, labels)
        weights = pca.weights(fitted.coef_.T)
        bias = fitted.intercept_ - centred.mean @ weights
    if len(bias) == 1:  # For two classes, scikit-learn gives only the difference of the scores.
        return np.hstack([-weights, weights]) / 2, np.append(-bias, bias) / 2
    return weights, bias


def _nonlinear(
    spec: ClassifierSpec, features: Floats, labels: Ints, seed: int
) -> tuple[HeadKind, dict[str, Any]]:
    match spec:
        case choices.RF(trees=trees, depth=depth):
            options = {"max_depth": depth, "random_state": seed, "n_jobs": usable_cores()}
            forest = RandomForestClassifier(trees, **options)
            return "forest", _trees(forest.fit(features, labels).estimators_)
        case choices.CART(depth=depth):
            tree = DecisionTreeClassifier(max_depth=depth, random_state=seed)
            return "forest", _trees([tree.fit(features, labels)])
        case choices.KNN(k=k):
            # Sort the samples, so that their order reveals nothing about the files' names.
            order = np.lexsort(features.T[:8])
            count = [min(k, len(labels))]
            return "neighbours", {"points": features[order], "labels": labels[order], "k": count}
        case choices.NB():
            bayes = GaussianNB().fit(features.astype(float), labels)
            variances, priors = bayes.var_.clip(1e-300), bayes.class_prior_
            return "bayes", {"means": bayes.theta_, "variances": variances, "priors": priors}
        case choices.SVM():
            return _svm(spec, features, labels)
    raise TissuefitError(
        f"{argument('classifier', str(spec))} needs the method finetune or scratch."
    )


def _trees(estimators: list[Any]) -> dict[str, Any]:
    """The nodes of all the trees, in the flat arrays that ``ArrayHead`` reads."""
    parts, splits, leaves = [], 0, 0
    for tree in (estimator.tree_ for estimator in estimators):
        inner = tree.children_left >= 0
        codes = np.where(inner, splits + inner.cumsum() - 1, ~(leaves + (~inner).cumsum() - 1))
        children = codes[np.column_stack([tree.children_left, tree.children_right])[inner]]
        parts.append(
            (codes[:1], children, tree.feature[inner], tree.threshold[inner], tree.value[~inner, 0])
        )
        splits, leaves = splits + inner.sum(), leaves + (~inner).sum()
    types = {"roots": "i4", "children": "i4", "feature": "i4", "threshold": "f8", "leaves": "f4"}
    columns = zip(types.items(), zip(*parts, strict=True), strict=True)
    return {name: np.concatenate(column).astype(dtype) for (name, dtype), column in columns}


def _svm(spec: choices.SVM, features: Floats, labels: Ints) -> tuple[HeadKind, dict[str, Any]]:
    """Fit libsvm on a kernel matrix from BLAS, which is many times faster than libsvm's own."""
    if len(labels) > MAX_SVM_IMAGES:
        raise TissuefitError(
            f"{argument('classifier', 'svm')} takes up to {MAX_SVM_IMAGES:,} images, and there are "
            f"{len(labels):,}. Use lr or ridge."
        )
    kinds: dict[str, HeadKind] = {
        "linear": "svm-linear",
        "rbf": "svm-rbf",
        "sigmoid": "svm-sigmoid",
    }
    kind, classes = kinds[spec.kernel], labels.max() + 1
    gamma = spec.gamma or 1 / (features.shape[1] * (float(features.var()) or 1))
    matrix = kernel(kind, gamma, features, features).astype(float)
    machine = SVC(C=spec.c, kernel="precomputed").fit(matrix, labels)
    points, sign = features[machine.support_], -1 if classes == 2 else 1
    support_labels, dual = labels[machine.support_], machine.dual_coef_
    pairs = combinations(range(classes), 2)
    columns = [
        (support_labels == a) * dual[b - 1] + (support_labels == b) * dual[a] for a, b in pairs
    ]
    weights, bias = sign * np.column_stack(columns).astype(np.float32), sign * machine.intercept_
    if kind == "svm-linear":
        return kind, {"weights": points.T @ weights, "bias": bias}
    return kind, {"points": points, "gamma": [gamma], "weights": weights, "bias": bias}

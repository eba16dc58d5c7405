"""The closed-form heads, as scikit-learn classifiers."""

from functools import partial
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_scalar
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from tissuefit.common.types import Floats, Ints
from tissuefit.heads.calibration import fit_sharpness, folds_of, hold_out
from tissuefit.heads.linear import LinearHead
from tissuefit.heads.ridge import default_ridges, paper_components, solve
from tissuefit.heads.spectrum import Centred

_DTYPES = (np.float64, np.float32)


class _ClosedFormClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Input checks and prediction, around a subclass's ``_fit_head``.

    Attributes:
        classes_: The labels, sorted.
        head_: The fitted ``LinearHead``.
    """

    def _fit_head(self, X: Floats, onehot: Floats) -> LinearHead:
        raise NotImplementedError

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit to features (n, p) and labels (n,). ``X`` is left as it is."""
        features, labels = validate_data(self, X, y, dtype=_DTYPES, ensure_min_samples=2)
        check_classification_targets(labels)
        self.classes_, codes = np.unique(labels, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError(f"Expected at least 2 classes, but y has 1 class: {labels[0]!r}.")
        self.head_ = self._fit_head(features, np.eye(len(self.classes_))[codes])
        return self

    def decision_function(self, X: ArrayLike) -> Floats:
        """Scores (n, classes), or for two classes the second's lead (n,)."""
        scores = self._scores(X)
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        best = self._scores(X).argmax(1)
        return np.asarray(self.classes_[best])

    def predict_proba(self, X: ArrayLike) -> Floats:
        scores = self._scores(X)
        return self.head_.probabilities(scores)

    def _scores(self, X: ArrayLike) -> Floats:
        check_is_fitted(self)
        return self.head_.scores(validate_data(self, X, dtype=_DTYPES, reset=False))


class PDBLClassifier(_ClosedFormClassifier):
    """The head of Pyramidal Deep-Broad Learning: centring, PCA and a pseudo-inverse (Eq. 9-17).

    Args:
        n_components: Axes to keep. By default 0.9 n for n up to 2,000 samples, and 2,000 beyond.
        alpha: The small ridge of Eq. 15.
    """

    def __init__(self, n_components: int | None = None, alpha: float = 0.001) -> None:
        self.n_components = n_components
        self.alpha = alpha

    def _fit_head(self, X: Floats, onehot: Floats) -> LinearHead:
        labels = onehot.argmax(1)
        if self.n_components is not None:
            check_scalar(self.n_components, "n_components", Integral, min_val=1)
        check_scalar(self.alpha, "alpha", Real, min_val=0)
        fit = partial(pdbl_head, components=self.n_components, alpha=self.alpha, whole=len(X))
        # Leaving one out says little while there are nearly as many axes as samples.
        sharpness = hold_out(fit, X, labels, folds_of(labels)).sharpness(labels)
        return fit(X, labels).sharpened(sharpness)


class TunedRidgeClassifier(_ClosedFormClassifier):
    """Ridge on standardised features, with the ridge chosen by generalised cross-validation.

    Args:
        alphas: Ridges to choose from. By default, 0.001 to 10 times the number of features.

    Attributes:
        alpha_: The ridge that was chosen.
    """

    def __init__(self, alphas: ArrayLike | None = None) -> None:
        self.alphas = alphas

    def _fit_head(self, X: Floats, onehot: Floats) -> LinearHead:
        default = default_ridges(X.shape[1])
        ridges = np.asarray(default if self.alphas is None else self.alphas, float).reshape(-1)
        if not len(ridges) or ridges.min() <= 0:
            raise ValueError(f"Expected positive alphas, but got {self.alphas!r}.")
        solution = solve(Centred.of(X, standardise=True), onehot, X.shape[1], ridges)
        self.alpha_ = solution.ridge
        prior = onehot.mean(0)
        sharpness = fit_sharpness(solution.left_out + prior, onehot)
        return LinearHead(solution.weights, solution.bias + prior, sharpness)


def pdbl_head(
    X: Floats, labels: Ints, components: int | None, alpha: float, whole: int
) -> LinearHead:
    """If ``X`` is a part of ``whole`` samples, it keeps as many axes for each as they would."""
    count = components or paper_components(whole)
    count = count if whole == len(X) else min(count, X.shape[1]) * len(X) // whole
    onehot = np.eye(labels.max() + 1)[labels]
    solution = solve(Centred.of(X, standardise=False), onehot, max(count, 1), np.array([alpha]))
    return LinearHead(solution.weights, solution.bias)

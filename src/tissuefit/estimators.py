"""tissuefit's features and closed-form heads as scikit-learn estimators."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.utils import check_scalar
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from tissuefit.common.types import Floats, Ints, PathLike
from tissuefit.data.patches import ImageRequest, Images, list_images, typical_size
from tissuefit.data.splits import stratified_group_folds
from tissuefit.features.encoding import feature_matrix
from tissuefit.features.methods import extractor_for
from tissuefit.heads.calibration import CALIBRATION_FOLDS, cross_validate_head
from tissuefit.heads.linear import LinearHead
from tissuefit.heads.ridge import fit_pdbl_head, fit_ridge_head

if TYPE_CHECKING:
    from torch import nn

_DTYPES = (np.float64, np.float32)


class PyramidFeatures(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """A transformer from images to the features that ``tissuefit.fit`` uses.

    Args:
        method: The method whose features to compute, such as ``"auto"`` or ``"pdbl"``.
        encoder: A short name, a timm name, a local folder or weights file, or a torch module.
        levels: The sizes in pixels to which each image is resized.
        stages: The names of the encoder's submodules whose outputs are pooled.
        int8: Whether to quantise the encoders that are known to lose nothing by it.
        device: ``"auto"``, ``"cpu"``, ``"cuda"`` or ``"mps"``.

    Raises:
        TissuefitError: From ``fit`` and ``transform``, if an image or the encoder cannot be used.

    Example:
        >>> tissuefit.PyramidFeatures("handcrafted").fit_transform(patches[:3]).shape
        (3, 532)
    """

    def __init__(
        self,
        method: str = "auto",
        *,
        encoder: PathLike | nn.Module | None = None,
        levels: Sequence[int] | None = None,
        stages: Sequence[str] | None = None,
        int8: bool = True,
        device: str = "auto",
    ) -> None:
        self.method = method
        self.encoder = encoder
        self.levels = levels
        self.stages = stages
        self.int8 = int8
        self.device = device

    def fit(self, X: Images, y: object = None) -> Self:
        """Learn the typical size of these files or RGB arrays, and nothing else."""
        self.extractor_ = extractor_for(typical_size(list_images(X)), **self.get_params(deep=False))
        return self

    def transform(self, X: Images) -> Floats:
        """The features of these files or RGB arrays, as float32 of shape (images, features)."""
        check_is_fitted(self)
        return feature_matrix(self.extractor_, [*map(ImageRequest, list_images(X))])[0]


class _ClosedFormClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Input checks and prediction, around a subclass's ``_fit_head``.

    Attributes:
        classes_: The labels, sorted.
        head_: The fitted ``LinearHead``.
    """

    def _fit_head(self, X: Floats, labels: Ints) -> LinearHead:
        raise NotImplementedError

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit to features (n, p) and labels (n,). ``X`` is left as it is."""
        features, labels = validate_data(self, X, y, dtype=_DTYPES, ensure_min_samples=2)
        check_classification_targets(labels)
        self.classes_, codes = np.unique(labels, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError(f"Expected at least 2 classes, but y has 1 class: {labels[0]!r}.")
        self.head_ = self._fit_head(features, codes)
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
        n_components: The principal components to keep. The default is 0.9 n for n up to 2,000
            samples, and 2,000 beyond that.
        alpha: The small ridge penalty of Eq. 15.

    Raises:
        ValueError: From ``fit``, if there are fewer than two classes or a setting is invalid.

    Example:
        >>> features = [[0, 1], [0, 2], [5, 1], [5, 2]]
        >>> head = tissuefit.PDBLClassifier().fit(features, ["fat", "fat", "tumour", "tumour"])
        >>> head.predict([[4, 1]]).tolist()
        ['tumour']
    """

    def __init__(self, n_components: int | None = None, alpha: float = 0.001) -> None:
        self.n_components = n_components
        self.alpha = alpha

    def _fit_head(self, X: Floats, labels: Ints) -> LinearHead:
        if self.n_components is not None:
            check_scalar(self.n_components, "n_components", Integral, min_val=1)
        check_scalar(self.alpha, "alpha", Real, min_val=0)
        fit = partial(
            fit_pdbl_head, components=self.n_components, alpha=self.alpha, full_size=len(X)
        )
        # Leave-one-out scores say little when there are nearly as many components as samples.
        folds = stratified_group_folds(labels, None, CALIBRATION_FOLDS, seed=0)
        out_of_fold = cross_validate_head(fit, X, labels, folds)
        return fit(X, labels).with_inverse_temperature(out_of_fold.inverse_temperature(labels))


class TunedRidgeClassifier(_ClosedFormClassifier):
    """A ridge on standardised features, whose penalty is chosen by generalised cross-validation.

    Args:
        alphas: The penalties to choose from. The default is 0.001 to 10 times the features' count.

    Attributes:
        alpha_: The penalty that was chosen.

    Raises:
        ValueError: From ``fit``, if there are fewer than two classes or a penalty is not positive.

    Example:
        >>> features = [[0, 1], [0, 2], [5, 1], [5, 2]]
        >>> head = tissuefit.TunedRidgeClassifier().fit(features, [0, 0, 1, 1])
        >>> head.predict([[4, 1]]).tolist()
        [1]
    """

    def __init__(self, alphas: ArrayLike | None = None) -> None:
        self.alphas = alphas

    def _fit_head(self, X: Floats, labels: Ints) -> LinearHead:
        ridges = None if self.alphas is None else np.asarray(self.alphas, float).reshape(-1)
        if ridges is not None and (not len(ridges) or ridges.min() <= 0):
            raise ValueError(f"Expected positive alphas, but got {self.alphas!r}.")
        head, self.alpha_ = fit_ridge_head(X, labels, ridges)
        return head

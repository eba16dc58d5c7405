"""The feature extractor on its own, as a scikit-learn transformer."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from tissuefit.common.types import Floats, PathLike
from tissuefit.data.patches import Images, Item, list_images, typical_size
from tissuefit.features.images import feature_matrix
from tissuefit.features.methods import extractor_for

if TYPE_CHECKING:
    from torch import nn


class PyramidFeatures(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Turns image files or RGB arrays into the pooled features of each stage at each level.

    The arguments are those of ``tissuefit.fit``. Fitting learns only the images' size.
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
        self.extractor_ = extractor_for(typical_size(list_images(X)), **self.get_params(deep=False))
        return self

    def transform(self, X: Images) -> Floats:
        """Float32 features (images, D)."""
        check_is_fitted(self)
        return feature_matrix(self.extractor_, [*map(Item, list_images(X))])[0]

"""The BreakHis paper's handcrafted features: Hu moments, a colour histogram and Haralick's."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, NoReturn

import cv2
import numpy as np

from tissuefit.common.errors import TissuefitError
from tissuefit.common.threads import prefetch
from tissuefit.common.types import Floats, Pixels, Size
from tissuefit.features.recipe import ExtractorInfo, Scaling
from tissuefit.runtime.program import EncodedPatch, Runner
from tissuefit.slides.pixels import resample

SIDE = 224
_GREYS = np.arange(256.0)
_SUMS = np.arange(511.0)
_ONES = np.ones((256, 256), np.float32)
#: Each pixel and its neighbour: to the right, below, and along both diagonals.
_NEIGHBOURS = (
    (np.s_[:, :-1], np.s_[:, 1:]),
    (np.s_[:-1], np.s_[1:]),
    (np.s_[:-1, :-1], np.s_[1:, 1:]),
    (np.s_[:-1, 1:], np.s_[1:, :-1]),
)


@dataclass(frozen=True)
class HandcraftedExtractor:
    """The handcrafted features. There is nothing to compile, so it is its own runner."""

    patch_size: Size

    identity: ClassVar[str] = "handcrafted-1"
    is_cacheable: ClassVar[bool] = True
    is_flat: ClassVar[bool] = False
    scaling: ClassVar[Scaling] = "range"
    encoders: ClassVar[tuple[()]] = ()
    poolings: ClassVar[tuple[()]] = ()
    name: ClassVar[str] = "opencv"
    grid: ClassVar[int] = 1
    width: ClassVar[int] = 7 + 512 + 13

    @property
    def recipe(self) -> object:
        return {"patch_size": self.patch_size}

    @property
    def runner(self) -> Runner:
        return self

    def features(self, patches: Iterable[Pixels]) -> Iterator[Floats]:
        return prefetch(handcrafted_features, patches)

    def feature_maps(self, patches: Iterable[Pixels]) -> Iterator[Floats]:
        return (vector[None, None] for vector in self.features(patches))

    def run(
        self, patches: Iterable[Pixels], weights: Floats | None = None
    ) -> Iterator[EncodedPatch]:
        return (EncodedPatch.of(found, weights) for found in self.feature_maps(patches))

    def describe(self) -> ExtractorInfo:
        return ExtractorInfo("handcrafted", stages=[], levels=[SIDE], int8=False, bundled=False)

    def build(self) -> NoReturn:
        raise TissuefitError("Handcrafted features are not a network. Choose another method.")

    def run_on(self, device: str) -> None:
        """They are always computed on the CPU."""


def handcrafted_features(patch: Pixels) -> Floats:
    """7 Hu moments of the grey image, the shares of 8 x 8 x 8 RGB bins, and 13 of Haralick's."""
    rgb = np.ascontiguousarray(resample(patch, (SIDE, SIDE)))
    grey = np.asarray(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), np.uint8)
    colours = cv2.calcHist([rgb], [0, 1, 2], None, [8, 8, 8], [0, 256] * 3).ravel() / SIDE**2
    parts = cv2.HuMoments(cv2.moments(grey)).ravel(), colours, haralick(grey)
    return np.concatenate(parts, dtype=np.float32)


def haralick(grey: Pixels) -> Floats:
    """Haralick et al. 1973, features 1 to 13, over 256 levels, averaged over four directions.

    All but two depend only on the distributions of grey levels, of sums and of differences, which
    come straight from the image. That spares nearly all the work on the 256 x 256 matrix.
    """
    counted = [_count(grey[first], grey[second]) for first, second in _NEIGHBOURS]
    levels, sums, differences, energy, joint_entropy = map(np.array, zip(*counted, strict=True))
    variance = levels @ _GREYS**2 - (levels @ _GREYS) ** 2
    contrast, sum_mean = differences @ _GREYS**2, sums @ _SUMS
    marginal_entropy = _entropy(levels)
    mutual_information = (2 * marginal_entropy - joint_entropy).clip(0)
    features = [
        energy,
        contrast,
        1 - contrast / np.maximum(2 * variance, 1e-9),
        variance,
        differences @ (1 / (1 + _GREYS**2)),
        sum_mean,
        sums @ _SUMS**2 - sum_mean**2,
        _entropy(sums),
        joint_entropy,
        differences.var(1),
        _entropy(differences),
        -mutual_information / np.maximum(marginal_entropy, 1e-9),
        np.sqrt(1 - np.exp(-2 * mutual_information)),
    ]
    return np.asarray(np.mean(features, 1))


def _count(first: Any, second: Any) -> tuple[Floats, Floats, Floats, float, float]:
    """The three distributions, and the energy and entropy of the symmetric co-occurrence matrix."""

    def histogram(image: Any, bins: int) -> Floats:
        counts = cv2.calcHist([image], [0], None, [bins], [0, bins])
        return np.asarray(counts.ravel().astype(float) / image.size)

    # Counting the pairs again the other way round is quicker than transposing.
    both = [cv2.vconcat([first, second]), cv2.vconcat([second, first])]
    pairs, total = cv2.calcHist(both, [0, 1], None, [256, 256], [0, 256, 0, 256]), both[0].size
    logs = cv2.sumElems(cv2.multiply(pairs, cv2.log(cv2.max(pairs, _ONES))))[0]
    return (
        histogram(both[0], 256),
        histogram(cv2.add(first, second, dtype=cv2.CV_16U), 511),
        histogram(cv2.absdiff(first, second), 256),
        cv2.norm(pairs, cv2.NORM_L2SQR) / total**2,
        np.log2(total) - logs / total / np.log(2),
    )


def _entropy(shares: Floats) -> Floats:
    return np.asarray(-(shares * np.log2(np.maximum(shares, 1e-300))).sum(1))

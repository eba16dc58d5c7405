"""Principal component analysis (PCA) of a feature matrix that is too large to copy."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import scipy.linalg

from tissuefit.common.progress import progress
from tissuefit.common.types import Floats

_BLOCK_ROWS = 2048
#: With at least this many samples and features, subspace iteration in float32 is used, provided
#: that fewer than half of the axes are wanted.
ITERATE_FROM = 6000
_SPARE_AXES = 0.2


@dataclass(frozen=True)
class CentredMatrix:
    """The matrix B = ``(X - mean) / scale``, produced a block of rows at a time."""

    X: Floats
    mean: Floats
    scale: Floats
    dtype: Any = np.float64

    @classmethod
    def of(cls, X: Floats, *, standardise: bool) -> CentredMatrix:
        centred = cls(X, X.mean(0, dtype=np.float64), np.ones(X.shape[1]))
        if not standardise:
            return centred
        squares = sum(np.einsum("ij,ij->j", block, block) for _, block in centred.blocks())
        spread = np.sqrt(squares / len(X))
        # A feature that is all but constant in training would otherwise dominate later.
        floor = 0.01 * np.median(spread[spread > 0]) if spread.any() else 1.0
        return cls(X, centred.mean, np.maximum(spread, floor))

    def rows(self, which: slice = slice(None)) -> Floats:
        block = np.subtract(self.X[which], self.mean, dtype=self.dtype)
        block /= self.scale.astype(self.dtype)
        return np.asarray(block)

    def blocks(self) -> Iterator[tuple[slice, Floats]]:
        for start in range(0, len(self.X), _BLOCK_ROWS):
            rows = slice(start, start + _BLOCK_ROWS)
            yield rows, self.rows(rows)


class PCA:
    """The largest eigenvalues of BᵀB (Eq. 10 and 11), and ways to use their eigenvectors V.

    Directions in which B does not vary are left out, so there may be fewer than ``count``. With
    fewer samples than features, BBᵀ is the smaller matrix, and V is never formed.
    """

    def __init__(self, matrix: CentredMatrix, count: int) -> None:
        size = min(matrix.X.shape)
        iterate = size >= ITERATE_FROM and count < size / 2
        self._matrix = matrix = replace(matrix, dtype=np.float32) if iterate else matrix
        self._is_wide = size < matrix.X.shape[1]
        if self._is_wide:
            whole = matrix.rows()
            symmetric: Floats = (whole @ whole.T).T
            del whole
        else:
            symmetric = _scatter(matrix)
        with progress("Finding the principal axes"):
            values, vectors = (_iterated if iterate else _exact)(symmetric, count)
        tolerance = np.finfo(values.dtype).eps * (1 if iterate else size)
        first = len(values) - min(count, int(np.count_nonzero(values > values[-1] * tolerance)))
        self.values: Floats = values[first:].astype(float)
        self._vectors = np.ascontiguousarray(vectors[:, first:])

    def projections(self) -> Iterator[tuple[slice, Floats]]:
        """BV, in blocks of rows."""
        if self._is_wide:
            return iter([(slice(None), self._vectors * np.sqrt(self.values))])
        return ((rows, block @ self._vectors) for rows, block in self._matrix.blocks())

    def moments(self, targets: Floats) -> Floats:
        """VᵀBᵀ times targets (samples, C)."""
        if self._is_wide:
            return np.asarray(np.sqrt(self.values)[:, None] * (self._vectors.T @ targets))
        return np.asarray(self._vectors.T @ self._across(targets))

    def weights(self, along_axes: Floats) -> Floats:
        """V times a matrix (axes, C)."""
        if self._is_wide:
            return self._across(self._vectors @ (along_axes / np.sqrt(self.values)[:, None]))
        return np.asarray(self._vectors @ along_axes)

    def _across(self, columns: Floats) -> Floats:
        columns = columns.astype(self._matrix.dtype)
        return np.asarray(sum(block.T @ columns[rows] for rows, block in self._matrix.blocks()))


def _scatter(matrix: CentredMatrix) -> Floats:
    samples, features = matrix.X.shape
    scatter = np.zeros((features, features), matrix.dtype, order="F")
    update = scipy.linalg.get_blas_funcs("syrk", [scatter])
    with progress("Fitting the head", samples) as advance:
        for _, block in matrix.blocks():
            update(1.0, block.T, 1.0, scatter, lower=True, overwrite_c=True)
            advance(len(block))
    return scatter


def _exact(lower: Floats, count: int) -> tuple[Floats, Floats]:
    size = len(lower)
    # Finding a subset is slower than finding all, unless the subset is small.
    options = (
        {"subset_by_index": (size - count, size - 1)} if count < size / 4 else {"driver": "evd"}
    )
    values, vectors = scipy.linalg.eigh(lower, overwrite_a=True, check_finite=False, **options)
    return values, vectors


def _iterated(lower: Floats, count: int) -> tuple[Floats, Floats]:
    """Subspace iteration (Halko et al. 2011). Only the axes of least variance are approximate."""
    # ``times(basis)`` multiplies the symmetric matrix by the basis.
    times = partial(scipy.linalg.blas.ssymm, 1.0, lower, lower=True)
    shape = round(count * (1 + _SPARE_AXES)), len(lower)
    basis = np.random.default_rng(0).standard_normal(shape, np.float32).T
    # Between the two rounds, LU keeps the columns apart at a third of QR's cost.
    basis = scipy.linalg.lu(times(basis), permute_l=True, overwrite_a=True, check_finite=False)[0]
    basis = scipy.linalg.qr(times(basis), overwrite_a=True, mode="economic", check_finite=False)[0]
    projected = basis.T @ times(basis)
    values, vectors = _exact(projected, len(projected))
    return values, basis @ vectors

"""Encoding images as a stream, so that only their features are held in memory together."""

import math
import warnings
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import closing

import numpy as np

from tissuefit.common.errors import TissuefitError
from tissuefit.common.progress import progress
from tissuefit.common.types import Floats, Pixels
from tissuefit.data.example import name_of, with_path
from tissuefit.data.patches import ImageRequest, read_patches
from tissuefit.features.extractor import Extractor
from tissuefit.runtime.workers import THIS_PROCESS, Workers

_JOB_IMAGES = 256


def encode_images(
    extractor: Extractor, requests: Sequence[ImageRequest]
) -> Iterator[tuple[Floats, bytes | None]]:
    """Each image's features, averaged over its patches, and the hash of its pixels."""
    size = extractor.patch_size
    waiting: deque[tuple[int, bytes | None]] = deque()
    other_sizes: list[str] = []

    def patches() -> Iterator[Pixels]:
        for (source, downsample, *_), image in zip(
            requests, read_patches(requests, size), strict=True
        ):
            if downsample is None and not all(
                math.isclose(*pair, rel_tol=0.1) for pair in zip(image.size, size, strict=True)
            ):
                other_sizes.append(f"{name_of(source)}, at {image.size[0]} x {image.size[1]}")
            waiting.append((len(image.patches), image.digest))
            yield from image.patches

    vectors = extractor.features(patches())
    with progress("Encoding images", len(requests)) as advance:
        for first in vectors:
            count, digest = waiting.popleft()
            yield sum((next(vectors) for _ in range(count - 1)), first) / count, digest
            advance(1)
    if other_sizes:
        warnings.warn(
            f"{len(other_sizes)} of {len(requests)} images are not {size[0]} x {size[1]} pixels "
            f"({other_sizes[0]}). They were taken to be at the model's scale, and not resized.",
            stacklevel=2,
        )


def feature_matrix(
    extractor: Extractor, requests: Sequence[ImageRequest], workers: Workers = THIS_PROCESS
) -> tuple[Floats, list[bytes | None]]:
    """Float32 features (images, D), filled in place, and each image's hash."""
    matrix = np.empty((0, 0), np.float32)
    digests: list[bytes | None] = [None] * len(requests)
    rows = _remote(extractor, requests, workers) if workers.is_remote else None
    for row, (vector, digests[row]) in rows or enumerate(encode_images(extractor, requests)):
        if not matrix.size:
            matrix = np.empty((len(requests), len(vector)), np.float32)
        matrix[row] = vector
    return matrix, digests


def _remote(
    extractor: Extractor, requests: Sequence[ImageRequest], workers: Workers
) -> Iterator[tuple[int, tuple[Floats, bytes | None]]]:
    placed = [
        request._replace(source=with_path(request.source, workers.shared_path))
        for request in requests
    ]
    jobs = [placed[start : start + _JOB_IMAGES] for start in range(0, len(requests), _JOB_IMAGES)]
    with (
        closing(workers.each(feature_matrix, extractor, jobs)) as outcomes,
        progress("Encoding images", len(requests)) as advance,
    ):
        for index, outcome in outcomes:
            if isinstance(outcome, TissuefitError):
                raise outcome
            yield from enumerate(zip(*outcome, strict=True), index * _JOB_IMAGES)
            advance(len(jobs[index]))

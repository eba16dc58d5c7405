"""Features of loose images, streamed: only the features are ever held together."""

import math
import warnings
from collections import deque
from collections.abc import Iterator, Sequence

import numpy as np

from tissuefit.common.progress import progress
from tissuefit.common.threads import prefetch
from tissuefit.common.types import Floats, Pixels
from tissuefit.data.patches import Source, cut, name_of
from tissuefit.features.extractor import Extractor


def encode(
    extractor: Extractor, sources: Sequence[Source], step: float | None = None
) -> Iterator[tuple[Floats, bytes]]:
    """Each image's features, averaged over its patches, and the hash of its pixels.

    ``step`` is the images' pixels per model pixel, or None if their scale was not stated.
    """
    size = extractor.recipe.patch_size
    waiting: deque[tuple[int, bytes]] = deque()
    other_sizes: list[str] = []

    def patches() -> Iterator[Pixels]:
        cuts = prefetch(lambda source: cut(source, size, step or 1.0), sources)
        for source, image in zip(sources, cuts, strict=True):
            if not all(
                math.isclose(*pair, rel_tol=0.1) for pair in zip(image.size, size, strict=True)
            ):
                other_sizes.append(f"{name_of(source)}, at {image.size[0]} x {image.size[1]}")
            waiting.append((len(image.patches), image.digest))
            yield from image.patches

    vectors = extractor.features(patches())
    with progress("Encoding images", len(sources)) as advance:
        for first in vectors:
            count, digest = waiting.popleft()
            yield sum((next(vectors) for _ in range(count - 1)), first) / count, digest
            advance(1)
    if other_sizes and step is None:
        warnings.warn(
            f"{len(other_sizes)} of {len(sources)} images are not {size[0]} x {size[1]} pixels "
            f"({other_sizes[0]}). They were taken to be at the model's scale, and not resized.",
            stacklevel=2,
        )


def feature_matrix(extractor: Extractor, sources: Sequence[Source]) -> tuple[Floats, list[bytes]]:
    """Float32 features (images, D), filled in place, and each image's hash."""
    matrix = np.empty((0, 0), np.float32)
    digests = []
    for row, (vector, digest) in enumerate(encode(extractor, sources)):
        if row == 0:
            matrix = np.empty((len(sources), len(vector)), np.float32)
        matrix[row] = vector
        digests.append(digest)
    return matrix, digests

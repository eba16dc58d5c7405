"""Features kept on disk by the content of their images, so that ``compare`` computes each once."""

import sqlite3
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from typing import Any, NamedTuple

import numpy as np

from tissuefit.common import cache
from tissuefit.common.types import Floats
from tissuefit.data.patches import ImageRequest
from tissuefit.features.encoding import encode_images
from tissuefit.features.extractor import Extractor

_COMMIT_EVERY = 256
_SCHEMA = """CREATE TABLE IF NOT EXISTS images
    (key BLOB PRIMARY KEY, vector BLOB, digest BLOB, seconds REAL)"""


class CachedFeatures(NamedTuple):
    """The features of some images.

    Attributes:
        digests: The hash of each image's pixels, or None if it is damaged.
        seconds: The mean time that reading and encoding an image took when it was computed.
    """

    features: Floats
    digests: list[bytes | None]
    seconds: float


def cached_features(
    extractor: Extractor, requests: Sequence[ImageRequest], keys: Sequence[bytes]
) -> CachedFeatures:
    """Read features from the cache, and compute and store the missing ones.

    ``keys`` identify the images' content. If the cache cannot be used, everything is computed.
    """
    features = np.empty((len(requests), extractor.runner.width), np.float32)
    digests: list[bytes | None] = [None] * len(requests)
    seconds = np.zeros(len(requests))
    with closing(_open_database(extractor)) as database:
        missing = []
        for row, key in enumerate(keys):
            if found := _look_up(database, key):
                vector, digests[row], seconds[row] = found
                features[row] = np.frombuffer(vector, np.float32)
            else:
                missing.append(row)

        encoded = encode_images(extractor, [requests[row] for row in missing])
        for start in range(0, len(missing), _COMMIT_EVERY):
            rows, began = missing[start : start + _COMMIT_EVERY], time.perf_counter()
            for row in rows:
                features[row], digests[row] = next(encoded)
            seconds[rows] = (time.perf_counter() - began) / len(rows)
            records = ((keys[n], features[n].tobytes(), digests[n], seconds[n]) for n in rows)
            with suppress(sqlite3.Error), database:
                database.executemany("INSERT OR REPLACE INTO images VALUES (?, ?, ?, ?)", records)
        next(encoded, None)  # Lets it finish, and give its warnings.
    cache.make_room()
    return CachedFeatures(features, digests, float(seconds.mean()))


def _look_up(database: sqlite3.Connection, key: bytes) -> Any:
    with suppress(sqlite3.Error):
        query = "SELECT vector, digest, seconds FROM images WHERE key = ?"
        return database.execute(query, [key]).fetchone()
    return None


def _open_database(extractor: Extractor) -> sqlite3.Connection:
    identity = extractor.identity, extractor.patch_size, extractor.runner.name
    file = cache.entry_path(".features.sqlite", *identity)
    if extractor.is_cacheable:
        with suppress(OSError, sqlite3.Error):
            file.parent.mkdir(parents=True, exist_ok=True)
            database = sqlite3.connect(file, timeout=30)
            database.execute(_SCHEMA)
            return database
    return sqlite3.connect(":memory:")

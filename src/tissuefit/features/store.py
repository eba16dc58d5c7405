"""Features kept on disk by the content of their images, so that each is computed once."""

import sqlite3
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from typing import NamedTuple

import numpy as np

from tissuefit.common import cache
from tissuefit.common.types import Floats
from tissuefit.data.patches import Item
from tissuefit.features.images import encode
from tissuefit.features.methods import AnyExtractor

_COMMIT_EVERY = 256
_SCHEMA = "CREATE TABLE IF NOT EXISTS features (key BLOB PRIMARY KEY, vector BLOB, seconds REAL)"


class Stored(NamedTuple):
    features: Floats
    #: What an image took when it was computed, reading included.
    seconds: float


def stored_features(
    extractor: AnyExtractor, items: Sequence[Item], keys: Sequence[bytes]
) -> Stored:
    """``keys`` name the items' content. A store that cannot be used is done without."""
    runner = extractor.runner
    features, seconds = np.empty((len(items), runner.width), np.float32), np.zeros(len(items))
    with closing(_open(extractor)) as store:
        missing = []
        for row, key in enumerate(keys):
            found = None
            with suppress(sqlite3.Error):
                query = "SELECT vector, seconds FROM features WHERE key = ?"
                found = store.execute(query, [key]).fetchone()
            if found:
                features[row], seconds[row] = np.frombuffer(found[0], np.float32), found[1]
            else:
                missing.append(row)
        vectors = encode(extractor, [items[row] for row in missing])
        for start in range(0, len(missing), _COMMIT_EVERY):
            rows, began = missing[start : start + _COMMIT_EVERY], time.perf_counter()
            for row in rows:
                features[row] = next(vectors)[0]
            seconds[rows] = (time.perf_counter() - began) / len(rows)
            with suppress(sqlite3.Error), store:
                records = ((keys[row], features[row].tobytes(), seconds[row]) for row in rows)
                store.executemany("INSERT OR REPLACE INTO features VALUES (?, ?, ?)", records)
        next(vectors, None)  # Lets it finish, and say what it noticed.
    cache.make_room()
    return Stored(features, float(seconds.mean()))


def _open(extractor: AnyExtractor) -> sqlite3.Connection:
    file = cache.entry(
        ".features.sqlite", extractor.identity, extractor.patch_size, extractor.runner.name
    )
    # A user's module has code that no hash of ours covers.
    if getattr(extractor, "module", None) is None:
        with suppress(OSError, sqlite3.Error):
            file.parent.mkdir(parents=True, exist_ok=True)
            store = sqlite3.connect(file, timeout=30)
            store.execute(_SCHEMA)
            return store
    return sqlite3.connect(":memory:")

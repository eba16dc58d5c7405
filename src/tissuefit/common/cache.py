"""The on-disk cache. Everything in it can be made again, so failing to write is no error."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

import platformdirs

from tissuefit.common.errors import TissuefitError
from tissuefit.common.outputs import staged_file


def entry(suffix: str, *identity: object) -> Path:
    """Where the thing with this identity is kept."""
    folder = os.environ.get("TISSUEFIT_CACHE") or platformdirs.user_cache_dir("tissuefit", False)
    return Path(folder) / (hashlib.sha256(repr(identity).encode()).hexdigest()[:32] + suffix)


def store(path: Path, content: bytes) -> None:
    with suppress(TissuefitError), staged_file(path, overwrite=True) as scratch:
        scratch.write_bytes(content)

"""The on-disk cache. Everything in it can be made again, so failing to write is no error."""

import hashlib
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import platformdirs

from tissuefit.common.errors import TissuefitError, explain_errors
from tissuefit.common.outputs import remove_abandoned_scratch, staged_file

_GIGABYTES = 20
_ENTRY = re.compile(r"[0-9a-f]{32}\.(.*\.)?(blob|cells|safetensors|sqlite|tfit|cell\.json)$")


def folder() -> Path:
    chosen = os.environ.get("TISSUEFIT_CACHE") or platformdirs.user_cache_dir("tissuefit", False)
    return Path(chosen).expanduser()


def limit() -> int:
    text = os.environ.get("TISSUEFIT_CACHE_GB") or _GIGABYTES
    remedy = "Give a number of gigabytes, or unset it."
    with explain_errors(f"TISSUEFIT_CACHE_GB={text} is no size", remedy, ValueError, OverflowError):
        return max(int(float(text) * 1e9), 0)


def entry_path(suffix: str, *identity: object) -> Path:
    """The cache file for the thing with this identity. It is marked as recently used."""
    path = folder() / (hashlib.sha256(repr(identity).encode()).hexdigest()[:32] + suffix)
    with suppress(OSError):
        os.utime(path)
    return path


def store(path: Path, content: bytes) -> None:
    with suppress(TissuefitError), staged_file(path, overwrite=True) as scratch:
        scratch.write_bytes(content)
    make_room()


def make_room(coming: int = 0) -> None:
    """Remove the least recently used entries until ``coming`` more bytes fit within the limit."""
    _evict_down_to(limit() - coming)


def cache_info() -> dict[str, Any]:
    """Describe the cache of compiled encoders and features.

    Returns:
        A dict with the cache's ``folder``, its number of ``entries``, their size in ``bytes``,
        and its ``limit_bytes``.

    Raises:
        TissuefitError: If the environment variable ``TISSUEFIT_CACHE_GB`` is not a number.

    Example:
        >>> sorted(tissuefit.cache_info())
        ['bytes', 'entries', 'folder', 'limit_bytes']
    """
    sizes = [status.st_size for status in _entries().values()]
    facts = str(folder()), len(sizes), sum(sizes), limit()
    return dict(zip(("folder", "entries", "bytes", "limit_bytes"), facts, strict=True))


def clear_cache() -> None:
    """Remove everything that tissuefit put in its cache folder, and nothing else.

    Models and results are not affected. The next run compiles its encoders again.

    Example:
        >>> tissuefit.clear_cache()
        >>> tissuefit.cache_info()["entries"]
        0
    """
    _evict_down_to(-1)


def _entries() -> dict[Path, os.stat_result]:
    found = {}
    for file in folder().glob("*.*"):
        if _ENTRY.match(file.name):
            with suppress(OSError):  # Another run may have just removed it.
                found[file] = file.stat()
    return found


def _evict_down_to(most: int) -> None:
    total_bytes = 0
    for file, status in sorted(_entries().items(), key=lambda item: -item[1].st_mtime):
        total_bytes += status.st_size
        if total_bytes > most:
            with suppress(OSError):
                file.unlink()
    remove_abandoned_scratch(folder())

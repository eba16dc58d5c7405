"""Salted hashes of the training data: enough to recognise it in a test set, not to list it."""

import hashlib
import secrets
from collections.abc import Iterable
from dataclasses import dataclass

HASH_BYTES = 8


@dataclass(frozen=True)
class Fingerprints:
    """Attributes:
    all_grouped: Whether every training image had a group.
    """

    salt: bytes
    images: frozenset[bytes]
    groups: frozenset[bytes]
    all_grouped: bool

    @classmethod
    def of(cls, digests: Iterable[bytes], groups: list[str | None]) -> "Fingerprints":
        salt = secrets.token_bytes(16)
        return cls(
            salt,
            frozenset(_salted(salt, digest) for digest in digests),
            frozenset(_salted(salt, _spelling(group)) for group in groups if group),
            all(groups),
        )

    def has_image(self, digest: bytes) -> bool:
        return _salted(self.salt, digest) in self.images

    def has_group(self, group: str) -> bool:
        return _salted(self.salt, _spelling(group)) in self.groups


def _spelling(group: str) -> bytes:
    """One spelling for a group, whatever a spreadsheet did to its case or leading zeros."""
    return (group.casefold().lstrip("0") or "0").encode()


def _salted(salt: bytes, content: bytes) -> bytes:
    return hashlib.blake2b(content, key=salt, digest_size=HASH_BYTES).digest()

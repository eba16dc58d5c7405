"""Provenance: salted hashes that recognise the training data in a test set, but cannot list it."""

import hashlib
import secrets
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tissuefit.data.example import Example, SlidePatch
from tissuefit.data.groups import group_key

HASH_BYTES = 8


@dataclass(frozen=True)
class TrainingProvenance:
    """The hashes of a model's training patches, groups and slides.

    Attributes:
        all_grouped: Whether every training patch had a group.
    """

    salt: bytes
    images: frozenset[bytes]
    groups: frozenset[bytes]
    slides: frozenset[bytes]
    all_grouped: bool

    @classmethod
    def of(
        cls,
        digests: Iterable[bytes],
        examples: Sequence[Example],
        earlier: TrainingProvenance | None,
    ) -> TrainingProvenance:
        """The provenance of these patches, added to any ``earlier`` one."""
        old = earlier or cls(secrets.token_bytes(16), frozenset(), frozenset(), frozenset(), True)
        groups = {_identity(example) for example in examples}
        scans = {e.source.scan for e in examples if isinstance(e.source, SlidePatch)}
        return cls(
            old.salt,
            old.images | {_salted(old.salt, digest) for digest in digests},
            old.groups
            | {_salted(old.salt, _encoded(group_key(group))) for group in groups if group},
            old.slides | {_salted(old.salt, scan.fingerprint.encode()) for scan in scans},
            old.all_grouped and all(groups),
        )

    def has_image(self, digest: bytes) -> bool:
        return _salted(self.salt, digest) in self.images

    def has_group(self, group: str) -> bool:
        # Model files of versions 1 to 3 hashed the name in the second of these forms.
        forms = group_key(group), group.casefold().lstrip("0") or "0"
        return any(_salted(self.salt, _encoded(name)) in self.groups for name in forms)

    def has_slide(self, fingerprint: str) -> bool:
        return _salted(self.salt, fingerprint.encode()) in self.slides


def _identity(example: Example) -> str | None:
    """An example's group. A slide with no stated patient is known by its content, not its name."""
    if example.group_is_file_name and isinstance(example.source, SlidePatch):
        return example.source.scan.fingerprint
    return example.group


def _encoded(name: str) -> bytes:
    return name.encode(errors="surrogateescape")


def _salted(salt: bytes, content: bytes) -> bytes:
    return hashlib.blake2b(content, key=salt, digest_size=HASH_BYTES).digest()

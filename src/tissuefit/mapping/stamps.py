"""What a slide's result records of its making, so that a later run knows whether it is done."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple


class Stamp(NamedTuple):
    #: A hash of the model, the settings and the slide's fingerprint.
    inputs_id: str
    #: A fingerprint only samples a slide, so one that was written to since is done again.
    slide_modified: str

    @classmethod
    def of(cls, slide: Path, *inputs: object) -> "Stamp":
        digest = hashlib.sha256(json.dumps(inputs, sort_keys=True, default=repr).encode())
        return cls(digest.hexdigest()[:16], str(slide.expanduser().stat().st_mtime_ns))

    def is_like(self, record: Mapping[str, Any]) -> bool:
        """Whether that result was asked for as this one is, so that replacing it loses nothing."""
        return bool(record.get("inputs_id") == self.inputs_id)

    def is_of(self, record: Mapping[str, Any]) -> bool:
        return self.is_like(record) and record.get("slide_modified") == self.slide_modified

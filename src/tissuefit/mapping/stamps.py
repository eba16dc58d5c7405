"""What a slide's result records of its making, so that a later run knows whether it is done."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tissuefit.slides.identity import last_modified


class Stamp(NamedTuple):
    #: A hash of the model and the settings.
    settings_id: str
    #: A hash of those and of the slide's fingerprint.
    inputs_id: str
    #: A fingerprint only samples a slide, so one that was written to since is done again.
    slide_modified: str

    @classmethod
    def of(cls, slide: Path, fingerprint: str, *settings: object) -> Stamp:
        settings_id = hash_of(settings)
        return cls(settings_id, hash_of((settings_id, fingerprint)), last_modified(slide))

    def has_settings_of(self, record: Mapping[str, Any]) -> bool:
        """Whether that result was asked for as this one is, so that this one may replace it."""
        return bool(record.get("settings_id") == self.settings_id)

    def is_of(self, record: Mapping[str, Any]) -> bool:
        return all(record.get(name) == value for name, value in self._asdict().items())


def hash_of(values: object) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=repr).encode()).hexdigest()[
        :16
    ]

"""What a slide's result records of its inputs, so that a later run knows whether it is done."""

import hashlib
import json

from msgspec import Struct

from tissuefit.slides.identity import last_modified
from tissuefit.slides.source import SlideSource


class ResultProvenance(Struct, frozen=True):
    """A result is up to date if its provenance equals the one that a new run would give it.

    Attributes:
        settings_id: A hash of the model and the settings.
        inputs_id: A hash of ``settings_id`` and the slide's fingerprint.
        slide_modified: When the slide was last written to. The fingerprint only samples a slide,
            and could miss an edit.
    """

    settings_id: str = ""
    inputs_id: str = ""
    slide_modified: str = ""

    @classmethod
    def of(cls, slide: SlideSource, fingerprint: str, *settings: object) -> ResultProvenance:
        settings_id = hash_of(settings)
        return cls(settings_id, hash_of((settings_id, fingerprint)), last_modified(slide))


def hash_of(values: object) -> str:
    text = json.dumps(values, sort_keys=True, default=repr)
    return hashlib.sha256(text.encode()).hexdigest()[:16]

"""What a fit found, as a page: the accuracy to expect, and the labels most worth checking."""

import base64
import io
import math
from pathlib import Path

from PIL import Image

from tissuefit.common.outputs import destination, staged_file
from tissuefit.common.pages import render_page
from tissuefit.common.types import Pixels
from tissuefit.common.version import VERSION
from tissuefit.data.patches import cuts
from tissuefit.model.classifier import Classifier

_SHARE_SHOWN, _LEAST_SHOWN, _MOST_SHOWN = 0.1, 12, 240
_PICTURE_SIDE = 224
_TITLE = b"<title>tissuefit fit report</title>"


def is_fit_report(path: Path) -> bool:
    if not (file := destination(path)).is_file():
        return False
    with file.open("rb") as page:
        return _TITLE in page.read(1000)


def write_fit_report(classifier: Classifier, path: Path, *, overwrite: bool) -> None:
    suspects = classifier.suspects
    shown = suspects[: min(max(math.ceil(_SHARE_SHOWN * len(suspects)), _LEAST_SHOWN), _MOST_SHOWN)]
    # In this order each slide is opened once.
    order = sorted(range(len(shown)), key=lambda rank: shown[rank].path)
    read = cuts([shown[rank].item for rank in order], classifier.extractor.patch_size)
    pictures = {rank: _picture(cut.patches[0]) for rank, cut in zip(order, read, strict=True)}
    page = render_page(
        "evaluation/fit_report.html.jinja",
        classifier.classes,
        tissuefit=VERSION,
        model=classifier.describe(),
        expected=classifier.expected,
        counts=classifier.counts,
        shown=shown,
        pictures=pictures,
        checked=len(suspects),
        disputed=sum(suspect.doubt > 0 for suspect in suspects),
    )
    with staged_file(path, overwrite=overwrite) as scratch:
        scratch.write_text(page, encoding="utf-8", errors="backslashreplace")


def _picture(patch: Pixels) -> str:
    image, file = Image.fromarray(patch), io.BytesIO()
    image.thumbnail((_PICTURE_SIDE, _PICTURE_SIDE))
    image.save(file, "JPEG", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"

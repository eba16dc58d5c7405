"""The pages about a fit: its accuracy and doubtful labels, and any learning curves."""

import math
from pathlib import Path

from tissuefit.common.errors import TissuefitError
from tissuefit.common.outputs import resolve_path, staged_file
from tissuefit.common.pages import render_page
from tissuefit.common.version import VERSION
from tissuefit.evaluation import plots
from tissuefit.evaluation.pictures import picture_of_suspect
from tissuefit.model.classifier import Classifier

_SHARE_SHOWN, _LEAST_SHOWN, _MOST_SHOWN = 0.1, 12, 240
_TITLE = b"<title>tissuefit fit report</title>"


def is_fit_report(path: Path) -> bool:
    if not (file := resolve_path(path)).is_file():
        return False
    with file.open("rb") as page:
        return _TITLE in page.read(1000)


def write_fit_report(classifier: Classifier, path: Path, *, overwrite: bool) -> None:
    suspects, expected = classifier.suspects, classifier.expected
    shown = suspects[: min(max(math.ceil(_SHARE_SHOWN * len(suspects)), _LEAST_SHOWN), _MOST_SHOWN)]
    pictures = [
        picture_of_suspect(suspect.request, classifier.geometry.patch_size) for suspect in shown
    ]
    page = render_page(
        "evaluation/fit_report.html.jinja",
        classifier.describe(),
        tissuefit=VERSION,
        expected=expected,
        tested_map=expected and expected.map and expected.map.split and expected.map,
        counts=classifier.counts,
        shown=shown,
        pictures=pictures,
        checked=len(suspects),
        disputed=sum(suspect.doubt > 0 for suspect in suspects),
    )
    with staged_file(path, overwrite=overwrite) as scratch:
        scratch.write_text(page, encoding="utf-8", errors="backslashreplace")


def write_curves(classifier: Classifier, path: Path, *, overwrite: bool) -> None:
    if classifier.history is None:
        raise TissuefitError(f"{path}: only a finetune or scratch model has learning curves.")
    values = {"history": classifier.history, "plots": plots}
    page = render_page(
        "evaluation/curves.html.jinja", classifier.describe(), tissuefit=VERSION, **values
    )
    with staged_file(path, overwrite=overwrite) as scratch:
        scratch.write_text(page, encoding="utf-8")

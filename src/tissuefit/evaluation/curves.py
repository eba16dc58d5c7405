"""A trained model's learning curves, as a page."""

from pathlib import Path

from tissuefit.common.errors import TissuefitError
from tissuefit.common.outputs import staged_file
from tissuefit.common.pages import render_page
from tissuefit.common.version import VERSION
from tissuefit.evaluation import plots
from tissuefit.model.classifier import Classifier


def write_curves(classifier: Classifier, path: Path, *, overwrite: bool) -> None:
    if classifier.history is None:
        raise TissuefitError(f"{path}: only a finetune or scratch model has learning curves.")
    values = {"history": classifier.history, "plots": plots}
    page = render_page(
        "evaluation/curves.html.jinja", classifier.describe(), tissuefit=VERSION, **values
    )
    with staged_file(path, overwrite=overwrite) as scratch:
        scratch.write_text(page, encoding="utf-8")

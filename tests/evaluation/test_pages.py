"""How the reports print their numbers, tables and axes."""

import re

import numpy as np
import pytest
from matplotlib.figure import Figure

import tissuefit
from tests.helpers import write_classes
from tissuefit.common.pages import render_page
from tissuefit.evaluation import plots
from tissuefit.evaluation.comparison_tables import ComparisonTables
from tissuefit.training.settings import Epoch, History


def assert_every_column_has_a_value(page):
    tables = re.findall("<table>(.*?)</table>", page, re.DOTALL)
    assert tables
    for table in tables:
        rows = re.findall("<tr>(.*?)</tr>", table, re.DOTALL)
        cells = [re.findall("<t[hd]>(.*?)</t[hd]>", row, re.DOTALL) for row in rows]
        for title, *values in zip(*cells, strict=True):
            assert set(values) - {"NA", ""}, title


def comparison_page(train, folder, classifiers):
    tissuefit.compare(train, methods="handcrafted", classifiers=classifiers, folds=2).save(folder)
    return (folder / "report.html").read_text(encoding="utf-8")


def test_a_difference_that_rounds_to_zero_has_no_sign(train, tmp_path, monkeypatch):
    gap = {"difference": -0.0003, "low": -0.012, "high": -0.0}
    monkeypatch.setattr(ComparisonTables, "differences", lambda _: iter([gap]))
    page = comparison_page(train, tmp_path, ["nb", "knn:k=1"])
    assert "-0.0%" not in page
    assert "-1.2% to 0.0%" in page


def test_a_comparison_of_one_method_without_patients_has_no_empty_column(train, tmp_path):
    assert_every_column_has_a_value(comparison_page(train, tmp_path, ["nb"]))


def test_a_fit_with_nothing_held_out_has_no_empty_column(tmp_path):
    model = tissuefit.fit(
        write_classes(tmp_path / "data", 1), method="handcrafted", classifier="nb"
    )
    model.save_report(tmp_path / "fit.html")
    assert_every_column_has_a_value((tmp_path / "fit.html").read_text(encoding="utf-8"))


def test_an_evaluation_of_one_class_has_no_empty_column(model, tmp_path):
    model.evaluate(write_classes(tmp_path / "data", 1, 100, ["blue"])).save(tmp_path / "out")
    page = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert_every_column_has_a_value(page)
    assert "Evaluation on 1 patch<" in page


def test_curves_without_validation_have_no_empty_column(model):
    history = History([Epoch(0.5, 0.9, None, None, 1)], 1, "none", "f32")
    values = {"history": history, "plots": plots, "tissuefit": ""}
    page = render_page("evaluation/curves.html.jinja", model._classifier.describe(), **values)
    assert_every_column_has_a_value(page)


@pytest.mark.parametrize(
    "accuracies", [(0.8, 0.99), (0.98, 1), (0.9991, 0.9995), (1, 1), (0, 0), (0, 1), (0.5, 0.5)]
)
def test_each_percent_tick_is_labelled_with_its_exact_value(accuracies):
    axes = Figure().subplots()
    axes.plot(accuracies)
    plots._mark_percentages(axes.yaxis)
    labels = [float(label.get_text().removesuffix("%")) for label in axes.get_yticklabels()]
    assert labels == pytest.approx(100 * axes.get_yticks())
    assert len(labels) >= 2
    assert 0 <= min(labels) <= max(labels) <= 100


def test_the_charts_of_accuracy_have_evenly_spaced_labels():
    epochs = [Epoch(1, accuracy, None, None, 1) for accuracy in (0.8, 0.99)]
    for chart in (
        plots.boxes({"by image": {"a": [0.8, 0.99]}}),
        plots.budgets({"a": {5: 0.8, 10: 0.99}}),
        plots.learning_curves(History(epochs, 2, "none", "f32")),
    ):
        labels = [float(label) for label in re.findall(r">([\d.]+)%<", chart)]
        assert len(set(np.diff(labels))) == 1


def luminance(rgb):
    values = np.array(rgb) / 255
    linear = np.where(values <= 0.04045, values / 12.92, ((values + 0.055) / 1.055) ** 2.4)
    return linear @ [0.2126, 0.7152, 0.0722]


def test_every_count_in_a_confusion_matrix_meets_the_wcag_contrast(model, unseen, tmp_path):
    model.evaluate(unseen).save(tmp_path)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    cells = re.findall(r'<td (class="zero" )?style="background: rgba\(([^)]*)\)">', page)
    assert len(cells) == 9
    for is_zero, background in cells:
        *colour, opacity = map(float, background.split(","))
        ink = re.search(rf"{'td.zero' if is_zero else 'body'} {{[^#]*#(\w+)", page)[1]
        paper = luminance(255 + opacity * (np.array(colour) - 255))
        assert (paper + 0.05) / (luminance(list(bytes.fromhex(ink))) + 0.05) >= 4.5

import json
import re
import shutil

import numpy as np
import pytest
from PIL import Image

import tissuefit
from tissuefit.evaluation.metrics import classification_metrics


def test_metrics_of_a_case_worked_by_hand():
    probabilities = np.array(
        [[0.9, 0.1, 0], [0.7, 0.3, 0], [0.3, 0.7, 0], [0.45, 0.55, 0], [0.1, 0.9, 0]]
    )
    found = classification_metrics(np.array([0, 0, 0, 1, 1]), probabilities, ["a", "b", "absent"])
    assert found["confusion_matrix"] == [[2, 1, 0], [0, 2, 0], [0, 0, 0]]
    assert (found["accuracy"], found["macro_f1"]) == pytest.approx((0.8, 0.8))
    assert found["balanced_accuracy"] == pytest.approx(5 / 6)
    assert found["ece"] == pytest.approx((2 * 0.1 + 2 * 0.2 + 0.45) / 5)
    expected = {"precision": 2 / 3, "recall": 1, "f1": 0.8, "auc": 5 / 6, "support": 2}
    assert found["per_class"]["b"] == pytest.approx(expected)
    assert found["per_class"]["absent"] == dict.fromkeys(expected) | {"support": 0}
    assert np.trapezoid(found["roc"]["b"]["tpr"], found["roc"]["b"]["fpr"]) == pytest.approx(
        5 / 6, 1e-4
    )


def table(path, folder, group):
    rows = [f"{image},{image.parent.name},{group(image)}" for image in sorted(folder.glob("*/*"))]
    path.write_text("\n".join(["path,label,group", *rows]))
    return path


@pytest.fixture(scope="module")
def grouped(tiny_resnet, train, tmp_path_factory):
    folder = tmp_path_factory.mktemp("grouped")
    data = table(folder / "train.csv", train, lambda image: f"p{image.stem}")
    tissuefit.fit(data, encoder=tiny_resnet, levels=[56]).save(folder / "m.tfit")
    return tissuefit.load(folder / "m.tfit")


def test_new_groups_are_a_split_by_group(grouped, unseen, tmp_path):
    split = grouped.evaluate(table(tmp_path / "t.csv", unseen, lambda image: "q")).metrics["split"]
    assert (split["kind"], split["groups_in_training"]) == ("by group", 0)


def test_unknown_groups_are_not_called_new(grouped, model, unseen, tmp_path):
    assert grouped.evaluate(unseen).metrics["split"]["kind"] == "by image"
    data = table(tmp_path / "t.csv", unseen, lambda image: "q")
    assert model.evaluate(data).metrics["split"]["kind"] == "by image"


def test_trained_groups_are_reported(grouped, unseen, tmp_path):
    data = table(tmp_path / "t.csv", unseen, lambda image: "P3" if image.stem == "0" else "q")
    evaluation = grouped.evaluate(data)
    evaluation.save(tmp_path)
    said = "1 of 2 test groups (3 patches) were also in the training data"
    assert said in str(evaluation)
    assert said in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert json.loads((tmp_path / "metrics.json").read_text())["split"]["other_images"] == 12


def test_a_trained_image_is_noticed_under_another_name_and_format(model, train, unseen, tmp_path):
    shutil.copytree(unseen, tmp_path / "test")
    Image.open(train / "pink" / "3.png").save(tmp_path / "test" / "pink" / "fresh.tif")
    split = model.evaluate(tmp_path / "test").metrics["split"]
    assert (split["kind"], split["images_in_training"]) == ("overlapping", 1)


def test_classes_are_matched_by_name(model, unseen, tmp_path):
    shutil.copytree(unseen / "purple", tmp_path / "test" / "purple")
    evaluation = model.evaluate(tmp_path / "test")
    evaluation.save(tmp_path)
    assert evaluation.metrics["confusion_matrix"][2] == [0, 0, 5]
    assert evaluation.metrics["macro_f1"] == 1


def test_the_report_is_self_contained_and_names_stay_text(tiny_resnet, train, tmp_path):
    data = table(tmp_path / "t.csv", train, lambda image: "")
    data.write_text(data.read_text().replace(",pink,", ",<script>{{ 1 }},"))
    tissuefit.fit(data, encoder=tiny_resnet, levels=[56]).evaluate(data).save(tmp_path)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "&lt;script&gt;{{ 1 }}" in page
    assert page.count("<polyline") == 3
    assert not re.search(r"<script|src=|href=|url\(", page)

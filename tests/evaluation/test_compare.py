import shutil

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.stats import bootstrap

import tissuefit
from tests.cohort.test_cohort import Page
from tests.helpers import COLOURS, read_csv, save, tissue, write_classes
from tissuefit import TissuefitError
from tissuefit.data.splits import stratified_group_folds
from tissuefit.evaluation import cross_validation
from tissuefit.evaluation.metrics import patient_accuracy
from tissuefit.features import cache
from tissuefit.model import intervals

QUICK = {"methods": "handcrafted", "classifiers": ["knn:k=1", "nb"], "folds": 3}


def write_table(folder, rows, header="path,label,group,scanner"):
    (folder / "labels.csv").write_text(
        "\n".join([header, *(",".join(map(str, row)) for row in rows)])
    )
    return folder / "labels.csv"


@pytest.fixture
def rows(tmp_path):
    """Each patient has a colour of their own, which says nothing of their class."""
    rows, rng = [], np.random.default_rng(0)
    for patient in range(12):
        colour = rng.integers(40, 215, 3)
        for image in range(12):
            pixels = (colour + rng.normal(0, 15, (32, 32, 1))).clip(0, 255).astype(np.uint8)
            path = save(tmp_path / f"{patient}-{image}.png", pixels)
            rows.append(
                [path.name, ["a", "<b>$x$"][patient % 2], f"p{patient}", "XY"[patient // 6]]
            )
    return rows


def test_a_random_split_flatters_and_everything_is_on_record(rows, tmp_path):
    comparison = tissuefit.compare(write_table(tmp_path, rows), by=["Scanner"], **QUICK)
    comparison.save(out := tmp_path / "out")
    results = {row["method"]: row for row in comparison.results}
    nearest = results["handcrafted + knn:k=1"]
    assert (
        nearest["accuracy_low"]
        <= nearest["accuracy"]
        < 0.75
        < 0.99
        < nearest["image_split_accuracy"]
    )
    assert [row["accuracy"] for row in comparison.results] == sorted(
        (row["accuracy"] for row in results.values()), reverse=True
    )

    folds = [row for row in read_csv(out / "folds.csv") if row["split"] == "by group"]
    assert len({(row["group"], row["fold"]) for row in folds}) == 12
    assert not any(row["fold"] in row["trains"].split() for row in folds)
    mine = [
        r
        for r in read_csv(out / "predictions.csv")
        if "knn" in r["method"] and r["split"] == "by group"
    ]
    assert np.mean([row["label"] == row["predicted"] for row in mine]) == nearest["accuracy"]
    [gap] = read_csv(out / "differences.csv")
    expected = results[gap["method"]]["accuracy"] - results[gap["other"]]["accuracy"]
    assert float(gap["difference"]) == pytest.approx(expected, abs=1e-6)
    assert {row["value"] for row in read_csv(out / "breakdown.csv")} == {"X", "Y"}
    assert {row["labels_per_class"] for row in read_csv(out / "budgets.csv")} == {"5", "10", "20"}
    page = Page(out / "report.html")
    assert [tag for tag, _ in page.tags].count("svg") == 4
    assert page.text.count("<b>$x$") >= 6


def test_a_repeat_computes_nothing_unless_an_image_changed(rows, tmp_path, monkeypatch):
    first = tissuefit.compare(write_table(tmp_path, rows), **QUICK).results
    moved = shutil.copytree(tmp_path, tmp_path / "moved")
    encoded, encode = [], cache.encode_images
    monkeypatch.setattr(
        cache,
        "encode_images",
        lambda how, requests: encoded.extend(requests) or encode(how, requests),
    )
    with monkeypatch.context() as patch:
        patch.setattr(cross_validation, "solver_for", None)
        assert tissuefit.compare(moved / "labels.csv", **QUICK).results == first
    save(moved / "0-0.png", tissue("pink", 32, 32))
    tissuefit.compare(moved / "labels.csv", **QUICK)
    assert {request.source.name for request in encoded} == {"0-0.png"}


def test_a_class_with_one_group_trains_but_is_not_scored(rows, tmp_path):
    for row in rows[:12]:
        row[1] = "rare"
    comparison = tissuefit.compare(write_table(tmp_path, rows), **QUICK)
    assert comparison.results[0]["images"] == 132
    assert "too few groups to be both trained on and tested: rare (12)" in " ".join(
        comparison.notes
    )


def test_a_turned_and_recompressed_copy_is_found_and_kept_out_of_training(rows, tmp_path):
    original = cv2.resize(tissue("pink", 12, 12), (32, 32))
    save(tmp_path / "0-0.png", original)
    Image.fromarray(np.rot90(original)).save(tmp_path / "copy.jpg", quality=95)
    table = write_table(tmp_path, [*rows, ["copy.jpg", "a", "p99", "Y"]])
    comparison = tissuefit.compare(table, hold_out="scanner", **QUICK)
    comparison.save(tmp_path / "out")
    pairs = {
        (row["group"], row["copy_group"]) for row in read_csv(tmp_path / "out" / "duplicates.csv")
    }
    assert pairs == {("p0", "p99"), ("p99", "p0")}
    [copy] = [
        r
        for r in read_csv(tmp_path / "out" / "folds.csv")
        if r["group"] == "p99" and r["fold"] == "Y"
    ]
    assert (copy["split"], copy["trains"]) == ("by scanner", "NA")


def test_a_published_split_is_kept_and_its_leak_is_named(rows, tmp_path):
    for index, row in enumerate(rows):
        row[3] = ["train", "Test", "val", "train", "test", "exclude"][index % 6]
    comparison = tissuefit.compare(write_table(tmp_path, rows, "path,label,group,split"), **QUICK)
    assert (comparison.results[0]["split"], comparison.results[0]["images"]) == ("published", 48)
    assert "48 test patches share a group" in " ".join(comparison.notes)


def test_a_test_class_that_was_never_trained_is_refused(train, tmp_path):
    with pytest.raises(TissuefitError, match="'pink' is not in the training data"):
        tissuefit.compare(write_classes(tmp_path, 3, names=["blue", "purple"]), test=train, **QUICK)


def test_encoders_are_scored_as_fit_and_evaluate_would_at_full_precision(
    train, tiny_resnet, tiny_vit, tmp_path
):
    for name in COLOURS:
        for n in range(4):
            save(
                tmp_path / "test" / name / f"{n}.png",
                tissue(name, seed=n) // 2 + tissue("pink") // 2,
            )
    comparison = tissuefit.compare(
        train, encoders=[tiny_resnet, tiny_vit], levels=[64], test=tmp_path / "test"
    )
    comparison.save(tmp_path / "out")
    found = [
        float(r["prob_pink"])
        for r in read_csv(tmp_path / "out" / "predictions.csv")
        if "vit" in r["method"]
    ]
    model = tissuefit.fit(train, encoder=tiny_vit, levels=[64], int8=False, device="cpu-f32")
    np.testing.assert_allclose(
        found, model.predict(tmp_path / "test").probabilities[:, 1], atol=3e-3
    )


def test_magnifications_are_compared_apart_unless_pooled(tmp_path):
    for case in range(6):
        for times, count in {40: 3, 400: 2, 100: int(case == 0)}.items():
            for n in range(count):
                name = f"SOB_{['B_A', 'M_DC'][case % 2]}-14-{case}-{times}-{n}.png"
                save(
                    tmp_path / name, tissue(["pink", "blue"][case % 2], seed=100 * case + times + n)
                )
    apart = tissuefit.compare(tmp_path, **QUICK)
    assert {(row["magnification"], row["images"]) for row in apart.results} == {
        ("40", 18),
        ("400", 12),
    }
    assert apart.notes[0].startswith("100x was left out")
    assert tissuefit.compare(tmp_path, magnification="all", **QUICK).results[0]["images"] == 31


def test_a_network_and_a_head_on_it_share_one_training(train, tiny_resnet, monkeypatch):
    runs, fine_tune = [], cross_validation.fine_tune
    monkeypatch.setattr(
        cross_validation, "fine_tune", lambda *arguments: runs.append(1) or fine_tune(*arguments)
    )
    comparison = tissuefit.compare(
        train,
        methods="finetune",
        encoders=tiny_resnet,
        classifiers=["network", "pdbl"],
        levels=[56],
        folds=2,
        training=tissuefit.Training(12, 0.01, 6),
        device="torch-cpu",
    )
    assert len(runs) == 2
    assert min(row["accuracy"] for row in comparison.results) > 0.9


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"hold_out": "site"}, "no column 'site'.*scanner"), ({"folds": 1}, "folds=1")],
)
def test_an_impossible_design_is_refused(rows, tmp_path, options, cause):
    with pytest.raises(TissuefitError, match=cause):
        tissuefit.compare(write_table(tmp_path, rows), **QUICK | options)


@given(
    st.lists(st.tuples(st.integers(0, 3), st.integers(1, 9)), min_size=2, max_size=25),
    st.integers(2, 6),
)
def test_folds_keep_groups_whole_and_spread_each_class(groups, count):
    owners = np.repeat(np.arange(len(groups)), [size for _, size in groups])
    labels = np.array([label for label, _ in groups])[owners]
    folds = stratified_group_folds(labels, owners, count, 0)
    assert len(set(zip(owners, folds, strict=True))) == len(groups)
    assert len(set(folds)) == min(count, len(groups))
    for label in set(labels):
        assert len(set(folds[labels == label])) == min(count, len(set(owners[labels == label])))


def test_intervals_resample_groups_as_scipy_does():
    rng = np.random.default_rng(0)
    correct = rng.random((40, 25)) < rng.beta(2, 1, (40, 1))
    [resampled] = intervals.bootstrap_accuracies(correct.reshape(1, -1), np.arange(1000) // 25)
    expected = bootstrap(
        [correct.mean(1)], np.mean, method="percentile", rng=rng
    ).confidence_interval
    assert intervals.percentile_interval(correct.mean(), resampled) == pytest.approx(
        (correct.mean(), *expected), abs=0.01
    )
    assert patient_accuracy(np.array([1, 1, 1, 0]), np.array([7, 7, 7, 9])) == 0.5

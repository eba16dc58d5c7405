"""What makes two models, or two data sets, the same or different."""

import numpy as np
import pytest

import tissuefit
from benchmarks.mosaic import write_slide
from tests.helpers import COLOURS, DRAWN, read_csv, write_classes, write_geojson
from tissuefit import TissuefitError, Training


@pytest.fixture
def fit(tiny_resnet):
    options = {"encoder": tiny_resnet, "levels": [56], "patch_size": 56, "mpp": 0.5}
    return lambda data, **more: tissuefit.fit(data, **options, **more)


def test_models_that_differ_only_in_calibration_are_not_mixed(fit, train, slide, picture, tmp_path):
    def fit_with(group_of):
        """The last patient's labels are wrong, which matters more when held out whole."""
        rows = [
            f"{file},{'pink' if int(file.stem) > 8 else file.parent.name},{group_of(file)}"
            for file in sorted(train.glob("*/*"))
        ]
        (tmp_path / "t.csv").write_text("\n".join(["path,label,group", *rows]))
        return fit(tmp_path / "t.csv")

    grouped, ungrouped = fit_with(lambda file: int(file.stem) // 3), fit_with(lambda file: "")
    assert np.array_equal(grouped._classifier.head.weights, ungrouped._classifier.head.weights)
    assert grouped.info()["id"] != ungrouped.info()["id"]
    grouped.map_all(slide, tmp_path / "maps")
    with pytest.raises(TissuefitError, match="another model"):
        ungrouped.map_all(write_slide(tmp_path / "b.tif", picture[::-1], 0.5), tmp_path / "maps")


def test_a_seed_changes_a_fit_and_repeats_it(fit, slide, tmp_path):
    data = [slide, write_geojson(tmp_path / "two.geojson", *DRAWN)]
    first, again, other = (fit(data, seed=seed, max_per_class=20)._classifier for seed in (1, 1, 2))
    assert first.id == again.id
    assert not np.allclose(first.head.weights, other.head.weights)


def test_a_shared_file_name_is_not_being_trained_on(fit, picture, tmp_path):
    for folder, pixels in {"train": picture, "test": np.roll(picture, 3, 0)}.items():
        write_geojson(tmp_path / folder / "00.geojson", *DRAWN)
        write_slide(tmp_path / folder / "00.tif", pixels, 0.5)
    (tmp_path / "train/t.csv").write_text("slide,patient\n00.tif,00")
    model = fit(tmp_path / "train/t.csv", max_per_class=20)
    model.map_all([tmp_path / "train", tmp_path / "test"], tmp_path / "maps")
    trained_on = {row["slide"]: row["trained_on"] for row in read_csv(tmp_path / "maps/slides.csv")}
    assert trained_on == {"train_00_tif": "1", "test_00_tif": "0"}
    split = model.evaluate(tmp_path / "test", max_per_class=20).metrics["split"]
    assert split["kind"] == "by group"


def test_every_image_that_a_network_learnt_is_known_after_balancing(fit, tmp_path):
    write_classes(tmp_path, 20, names=["blue"])
    write_classes(tmp_path, 6, names=["pink"])
    options = {"classifier": "pdbl", "balance": True, "training": Training(epochs=1)}
    model = fit(tmp_path, method="finetune", **options)
    assert model.evaluate(tmp_path).metrics["split"]["images_in_training"] == 26


def test_an_update_with_no_class_in_common_stops_unless_they_are_new(model, unseen):
    names = {name.title() + " tissue": name for name in COLOURS}
    with pytest.raises(
        TissuefitError, match=r"blue, pink, purple.*Blue tissue, Pink.*new_classes=True"
    ):
        model.update(unseen, merge=names)
    assert len(model.update(unseen, merge=names, new_classes=True).classes) == 6
    assert (
        "mauve" in model.update(unseen, merge={"mauve": "purple"}, ignore=["blue", "pink"]).classes
    )


def test_evaluate_names_every_unknown_class_and_can_join_the_models(model, slide, tmp_path):
    data = [slide, write_geojson(tmp_path / "two.geojson", ("A", DRAWN[0][1]), ("B", DRAWN[1][1]))]
    with pytest.raises(TissuefitError, match="lacks: 'A', 'B'"):
        model.evaluate(data)
    result = model.evaluate(data, merge={"A": ["blue", "purple"], "pink": "B"})
    assert result.metrics["classes"] == ["A", "pink"]
    assert result.metrics["accuracy"] > 0.98
    assert result.metrics["map"]["mean_iou"] > 0.85
    blue, pink, purple = model.evaluate(
        data, merge={"blue": "A", "pink": "B"}
    ).predictions.probabilities.T
    joined = np.column_stack([blue + purple, pink])
    assert np.sort(result.predictions.probabilities, 0) == pytest.approx(
        np.sort(joined, 0), abs=1e-5
    )
    result.save(tmp_path / "report")
    assert "purple" not in (tmp_path / "report/report.html").read_text()

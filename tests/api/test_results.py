"""Results as DataFrames, pictures and Jupyter displays."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from PIL import Image

import tissuefit
from tests.helpers import save
from tissuefit import TissuefitError
from tissuefit.mapping import result

HOSTILE = "<b>$x_"


@pytest.fixture(scope="module")
def hostile(train, tiny_resnet):
    return tissuefit.fit(train, encoder=tiny_resnet, levels=[56], mpp=0.5, merge={HOSTILE: "blue"})


def assert_same_as_file(frame, file):
    saved = pd.read_csv(file).dropna(axis=1, how="all")
    found = frame.dropna(axis=1, how="all")
    pd.testing.assert_frame_equal(found, saved, check_dtype=False, atol=1e-4)


def test_each_frame_is_the_table_that_is_saved(model, unseen, slide, tmp_path):
    predictions = model.predict(unseen)
    predictions.save(tmp_path / "p.csv")
    assert_same_as_file(predictions.to_frame(), tmp_path / "p.csv")

    cohort = pd.DataFrame({"slide": [slide], "patient": ["P1"], "months": [41.5]})
    maps = model.map_all(cohort, tmp_path / "maps", ratios="R=pink/(pink+blue)")
    for table in ("slides", "areas", "patients"):
        assert_same_as_file(maps.to_frame(table), tmp_path / "maps" / f"{table}.csv")
    model.map_all(slide, tmp_path / "alone")
    assert_same_as_file(model.map(slide).to_frame(), tmp_path / "alone/areas.csv")
    measured = tissuefit.measure(tmp_path / "maps", tmp_path / "measured", bands="blue:-50,0,50")
    for table in measured.tables:
        assert_same_as_file(measured.to_frame(table), tmp_path / "measured" / f"{table}.csv")
    with pytest.raises(TissuefitError, match="choose from 'slides', 'areas', 'patients'"):
        maps.to_frame("region_areas")

    comparison = tissuefit.compare(unseen, methods="handcrafted", classifiers="ridge", folds=2)
    comparison.save(tmp_path / "comparison")
    assert_same_as_file(comparison.to_frame(), tmp_path / "comparison/results.csv")


def test_a_cohorts_own_columns_are_numbers_unless_they_are_ids(model, picture, tmp_path):
    files = [save(tmp_path / "a.png", picture), tmp_path / "missing.png"]
    cohort = pd.DataFrame(
        {"slide": files, "patient": [1, 2], "months": [7, None], "block": ["007", "12"]}
    )
    with pytest.raises(tissuefit.SlidesFailedError) as failed, pytest.warns(match="1 of 2 slides"):
        model.map_all(cohort, tmp_path / "maps", mpp=0.5)
    patients = failed.value.finished.to_frame("patients")
    np.testing.assert_array_equal(patients.months, [7, np.nan])
    assert patients.block.tolist() == ["007", "12"]
    assert patients.share_blue.isna().tolist() == [False, True]


def test_the_full_mask_lines_up_with_the_slide(model, picture, monkeypatch):
    tissue = model.map(picture, mpp=0.5)
    nearest = Image.fromarray(tissue.mask).resize((1300, 1100), Image.Resampling.NEAREST)
    assert np.array_equal(tissue.full_mask(), nearest)
    assert np.mean(tissue.full_mask()[270:870, 250:750] == 1) > 0.95
    assert tissue.full_mask(downsample=10).shape == (110, 130)
    monkeypatch.setattr(result, "MAX_FULL_MASK_PIXELS", 200_000)
    with pytest.raises(TissuefitError, match="downsample=3"):
        tissue.full_mask()
    assert tissue.full_mask(downsample=3).size <= 200_000


def test_a_plot_is_in_the_slides_pixels_with_a_legend_of_plain_text(hostile, picture, tmp_path):
    axes = Figure().subplots()
    assert hostile.map(picture, mpp=0.5).plot(ax=axes) is axes
    assert (axes.get_xlim(), axes.get_ylim()) == ((0, 1300), (1100, 0))
    assert [text.get_text() for text in axes.get_legend().texts][:3] == list(hostile.classes)
    axes.figure.savefig(tmp_path / "map.png")


def test_every_result_has_an_exported_type_a_frame_and_an_escaped_display(
    hostile, unseen, slide, tmp_path
):
    merge = {HOSTILE: "blue"}
    results = [
        hostile,
        hostile.expected,
        hostile.predict(unseen),
        hostile.evaluate(unseen, merge=merge),
        hostile.map(slide),
        hostile.map_all(slide, tmp_path / "maps"),
        tissuefit.measure(tmp_path / "maps"),
        tissuefit.compare(unseen, methods="handcrafted", classifiers="ridge", merge=merge, folds=2),
        tissuefit.reproduce("pdbl", "III", data=tmp_path),
        tissuefit.MapAccuracyEstimate(pixel_accuracy=0.9),
    ]
    for found in results:
        assert getattr(tissuefit, type(found).__name__) is type(found)
        assert len(found.to_frame())
        assert "<table" in found._repr_html_()
        assert HOSTILE not in found._repr_html_()
    assert "&lt;b&gt;" in hostile.map(slide)._repr_html_()

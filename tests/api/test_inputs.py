"""Arrays, Pillow images and DataFrames give what the same data gives from files."""

import numpy as np
import openslide
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import tissuefit
from tests.helpers import DRAWN, save, tissue, write_geojson
from tissuefit import TissuefitError
from tissuefit.data.table import read_table

CLASSES = {1: "blue", 2: "pink"}


@pytest.fixture
def fit(tiny_resnet):
    def fit(*data, **options):
        return tissuefit.fit(
            *data, encoder=tiny_resnet, levels=[56], mpp=0.5, device="cpu", **options
        )

    return fit


@pytest.fixture
def patches(train):
    files = sorted(train.glob("*/*"))
    return pd.DataFrame(
        {
            "path": files,
            "label": [file.parent.name for file in files],
            "patient": [int(file.stem) % 3 for file in files],
        }
    )


@pytest.fixture(scope="module")
def mask(picture):
    mask = np.zeros(picture.shape[:2], np.uint8)
    mask[270:870, 250:750], mask[270:870, 750:1050] = 1, 2
    return mask


def read(files):
    return [np.asarray(Image.open(file)) for file in files]


def test_patches_fit_the_same_model_in_every_form(fit, patches, tmp_path):
    patches.to_csv(tmp_path / "patches.csv", index=False)
    arrays, labels, groups = read(patches.path), patches.label, patches.patient
    models = [
        fit(tmp_path / "patches.csv"),
        fit(patches),
        fit([patches[:20], patches[20:]]),
        fit(patches.set_index("path")),
        fit(patches.path, labels, groups=groups),
        fit(arrays, list(labels), groups=groups.to_numpy(float)),
        fit(np.stack(arrays), labels.to_numpy(), groups=groups),
        fit(map(Image.fromarray, arrays), labels, groups=groups),
    ]
    assert all(model.info() == models[0].info() for model in models)
    assert models[0].expected.split == "by group"


def test_patches_in_memory_are_evaluated_as_their_files_are(model, patches):
    from_arrays = model.evaluate(read(patches.path), patches.label, groups=patches.patient)
    assert from_arrays.metrics == model.evaluate(patches).metrics
    assert from_arrays.metrics["split"]["images_in_training"] == 36
    assert model.predict(patches).paths == list(patches.path)


def test_a_mask_in_memory_fits_and_scores_as_its_file_does(fit, picture, mask, tmp_path):
    save(tmp_path / "data/images/a.png", picture)
    save(tmp_path / "data/masks/a.png", mask)
    legend = pd.DataFrame({"value": [1, 2], "name": ["blue", "pink"]})
    legend.to_csv(tmp_path / "data/classes.csv", index=False)
    expected = fit(tmp_path / "data", patch_size=56)
    for images, masks, classes in [
        ([picture], [mask], CLASSES),
        (picture, mask.astype(int), legend),
        (picture[None], mask[None], CLASSES),
        ([Image.fromarray(picture)], [Image.fromarray(mask)], CLASSES),
        (tmp_path / "data/images/a.png", tmp_path / "data/masks/a.png", CLASSES),
    ]:
        found = fit(images, masks=masks, classes=classes, patch_size=56)
        assert found.info() == expected.info()

    in_memory = expected.evaluate([picture], masks=[mask], classes=CLASSES, mpp=0.5)
    from_files = expected.evaluate(tmp_path / "data", mpp=0.5)
    assert in_memory.to_frame().equals(from_files.to_frame())
    assert in_memory.metrics["map"]["mean_iou"] > 0.9
    assert in_memory.metrics["split"]["kind"] == "overlapping"
    in_memory.save(tmp_path / "report")
    assert "image 0" in (tmp_path / "report/report.html").read_text()


def test_a_slide_maps_the_same_in_every_form(model, slide, picture, tmp_path):
    expected, before = model.map(slide), picture.copy()
    with openslide.OpenSlide(slide) as handle:
        from_handle = model.map(handle)
        assert handle.read_region((0, 0), 0, (4, 4)).size == (4, 4)
    assert from_handle.summary() == expected.summary()

    expected = model.map(save(tmp_path / "a.png", picture), mpp=0.5)
    opaque = np.dstack([picture, np.full(picture.shape[:2], 255, np.uint8)])
    for image in (
        picture,
        opaque,
        Image.fromarray(picture),
        openslide.open_slide(tmp_path / "a.png"),
    ):
        found = model.map(image, mpp=0.5)
        assert np.array_equal(found.mask, expected.mask)
        assert found.areas == expected.areas
    assert np.array_equal(picture, before)


def test_an_array_takes_regions_and_is_saved(model, picture, tmp_path):
    regions = write_geojson(tmp_path / "drawn.geojson", DRAWN[1])
    found = model.map(picture, mpp=0.5, regions=regions)
    assert found.areas["pink"]["share"] > 0.95
    found.save(tmp_path / "map")
    assert (tmp_path / "map/regions.geojson").is_file()


def test_update_and_compare_take_arrays(model, patches):
    arrays = [tissue("pink", seed=seed)[..., ::-1] for seed in range(8)]
    assert "mauve" in model.update(arrays, ["mauve"] * 8, new_classes=True).classes
    options = {"methods": "handcrafted", "classifiers": "ridge", "folds": 3}
    from_arrays = tissuefit.compare(
        read(patches.path), patches.label, groups=patches.patient, **options
    )
    columns = ["split", "predicted", "prob_blue"]
    expected = tissuefit.compare(patches, **options).to_frame("predictions")
    assert from_arrays.to_frame("predictions")[columns].equals(expected[columns])


def test_a_second_dataframe_adds_to_a_cohort_and_keeps_its_patients(model, picture, tmp_path):
    for name, pixels in {"a": picture, "b": picture[::-1]}.items():
        frame = pd.DataFrame(
            {"slide": [save(tmp_path / f"{name}.png", pixels)], "patient": [name.upper()]}
        )
        maps = model.map_all(frame, tmp_path / "maps", mpp=0.5)
    assert list(maps) == ["b"]
    assert maps.to_frame("patients").patient.tolist() == ["A", "B"]


CELLS = st.none() | st.integers(-999, 999) | st.sampled_from(["a", "b c", "007", "x,y", "é"])


@given(st.lists(st.tuples(st.sampled_from(["a.png", "b/c.png"]), CELLS), min_size=1, max_size=5))
def test_a_dataframe_reads_as_the_file_that_pandas_writes(tmp_path_factory, rows):
    frame = pd.DataFrame(rows, columns=["Path", "Patient ID"]).convert_dtypes()
    frame.to_csv(file := tmp_path_factory.mktemp("table") / "t.csv", index=False)
    tables = read_table(frame), read_table(file)
    assert tables[0].titles == tables[1].titles
    assert [row.cells for row in tables[0].rows] == [row.cells for row in tables[1].rows]


IMAGE, MASK = tissue("blue"), np.ones((56, 56), int)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"data": [IMAGE]}, "pass `labels` or `masks`"),
        ({"data": [IMAGE] * 3, "labels": ["a", "b"]}, "`labels` has 2 values for 3 images"),
        ({"data": [IMAGE] * 2, "labels": ["a", np.nan]}, "image 1: has no label"),
        ({"data": [IMAGE] * 2, "labels": ["a", pd.NA]}, "image 1: has no label"),
        ({"data": [IMAGE] * 2, "labels": "ab", "groups": [1]}, "`labels` has 1 value"),
        ({"data": [IMAGE] * 2, "labels": ["a", "b"], "groups": [1]}, "`groups` has 1 value"),
        ({"data": [IMAGE / 255], "labels": ["a"]}, "image 0: .* got float64"),
        ({"data": [IMAGE.T], "labels": ["a"]}, r"shape \(3, 56, 56\)"),
        ({"data": [IMAGE], "labels": [MASK]}, "as `masks`"),
        ({"data": [IMAGE], "masks": [MASK]}, "needs `classes`.*the values 1"),
        ({"data": [IMAGE], "masks": [MASK], "classes": {7: "a"}}, "lists no value of any mask"),
        ({"data": [IMAGE], "masks": [MASK[:20]], "classes": CLASSES}, "does not match image 0"),
        ({"data": [IMAGE], "masks": [MASK / 2], "classes": CLASSES}, "not class numbers"),
        ({"data": [IMAGE], "masks": [MASK], "labels": ["a"]}, "either `labels`"),
        ({"data": ".", "groups": [1]}, "`groups` goes with"),
        ({"data": pd.DataFrame({"name": ["a"]})}, "DataFrame: has no path column.*name"),
        ({"data": pd.DataFrame({"path": ["x.png"], "label": ["a"]})}, "row 0: x.png is not a file"),
        ({"data": pd.DataFrame({"path": [], "label": []})}, "no rows"),
    ],
)
def test_unusable_data_is_refused_by_its_argument(fit, arguments, cause):
    with pytest.raises(TissuefitError, match=cause):
        fit(**arguments)


def test_an_array_with_no_scale_asks_for_the_python_argument(model, picture):
    with pytest.raises(TissuefitError, match=r"image: has no usable scale.* with `mpp`\."):
        model.map(picture)

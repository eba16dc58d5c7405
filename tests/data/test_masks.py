import shutil

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import tissuefit
from tests.helpers import save, tissue
from tissuefit import TissuefitError
from tissuefit.data.label_raster import UNLABELLED, LabelRaster
from tissuefit.data.labelled import LabelSelection, read_labelled
from tissuefit.slides.scale import StatedScale

CLASSES = "blue", "pink"
NUMBERED = "value,name\n1,blue\n2,pink"
#: 1 is blue, 2 is pink with an unlabelled hole, and 0 and 7 are not in the legend.
MASK = np.zeros((240, 320), np.uint8)
MASK[20:220, 12:160], MASK[20:220, 160:300], MASK[100:140, 200:240] = 1, 2, 7
TRUTH = np.select([MASK == 1, MASK == 2], [0, 1], UNLABELLED)
PALETTE = np.array([[0, 0, 0], [0, 0, 200], [200, 0, 0], *[[9, 9, 9]] * 5], np.uint8)


def write_set(folder, mask=MASK, legend=NUMBERED):
    save(folder / "images" / "x.png", tissue("blue", *MASK.shape))
    save(folder / "masks" / "x.png", mask)
    if legend:
        (folder / "classes.csv").write_text(legend)
    return folder


def slides_of(data, **selection):
    return read_labelled(data, LabelSelection(StatedScale(0.5), **selection), patch_side=56).slides


def labels_of(data, classes=CLASSES, **selection):
    [slide] = slides_of(data, **selection)
    return LabelRaster(slide.areas, classes).draw((0, 0, *slide.size), slide.size)


@given(st.integers(0, 10**6))
def test_any_mask_is_read_back_pixel_for_pixel(tmp_path_factory, seed):
    coarse = np.random.default_rng(seed).integers(3, size=(12, 16), dtype=np.uint8)
    mask = coarse.repeat(20, 0).repeat(20, 1)
    found = labels_of(write_set(tmp_path_factory.mktemp("set"), mask))
    assert np.array_equal(found, np.where(mask, mask - 1, UNLABELLED))


@pytest.mark.parametrize(
    ("mask", "legend"),
    [
        (MASK, "Our classes\n\nName;VALUE\nblue;1\n;\npink;2\n"),
        (MASK[::4, ::4], NUMBERED),
        (np.dstack([MASK] * 3), NUMBERED),
        (PALETTE[MASK], 'value,name\n#0000C8,blue\n"200,0,0",pink'),
        (
            np.where(MASK == 2, 300 + np.arange(320), MASK).astype("u2"),
            "value,name\n1,blue\n300-,pink",
        ),
    ],
    ids=["untidy legend", "pyramid level", "grey as RGB", "colours", "instances"],
)
def test_each_kind_of_mask_gives_the_same_labels(tmp_path, mask, legend):
    assert np.array_equal(labels_of(write_set(tmp_path, mask, legend)), TRUTH)


@pytest.mark.parametrize("legend", [NUMBERED, "value,name\n#0000c8,blue\n#c80000,pink"])
def test_a_palette_is_read_by_number_or_by_colour(tmp_path, legend):
    image = Image.fromarray(MASK)
    image.putpalette(PALETTE.tobytes())
    image.save(write_set(tmp_path, legend=legend) / "masks" / "x.png")
    assert np.array_equal(labels_of(tmp_path), TRUTH)


def test_a_mask_may_lie_beside_its_slide_or_be_named_in_a_table(tmp_path):
    save(tmp_path / "x.tif", tissue("blue", *MASK.shape))
    tifffile.imwrite(tmp_path / "x_mask.tif", MASK, tile=(64, 64), compression="zlib")
    (tmp_path / "classes.csv").write_text(NUMBERED)
    assert np.array_equal(labels_of(tmp_path), TRUTH)
    shutil.move(tmp_path / "x_mask.tif", tmp_path / "drawn.tif")
    (tmp_path / "table.csv").write_text("path,annotations,patient\nx.tif,drawn.tif,P1")
    assert np.array_equal(labels_of(tmp_path / "table.csv"), TRUTH)
    assert slides_of(tmp_path / "table.csv")[0].group == "P1"


def test_the_classes_of_a_mask_can_be_merged_and_ignored(tmp_path):
    write_set(tmp_path, legend=NUMBERED + "\n7,fold\n0,Pink2")
    found = labels_of(tmp_path, ignore="fold", merge={"pink": ["Pink2"]})
    assert np.array_equal(found, np.where(MASK == 0, 1, TRUTH))


def test_the_legend_gives_colours(tmp_path):
    write_set(tmp_path, legend="value,name,color\n1,blue,#102030\n2,pink,")
    assert slides_of(tmp_path)[0].colours == {"blue": (16, 32, 48)}


@pytest.mark.parametrize(
    ("mask", "legend", "cause"),
    [
        (MASK, None, r"x\.png.*no classes\.csv.*values 0, 1, 2, 7\."),
        (MASK, "value,name\n3,blue\n4,pink", "lists no value.*0, 1, 2, 7"),
        (MASK, "value,name\n1-2,blue\n2,pink", "both 'blue' and 'pink'"),
        (MASK, "value,name\none,blue", "'one' is not a mask value"),
        (MASK, "value,name,color\n1,blue,#12", "'#12' is not a colour"),
        (MASK[:200], NUMBERED, "320 x 200.*320 x 240"),
    ],
)
def test_a_mask_that_cannot_be_understood_is_refused(tmp_path, mask, legend, cause):
    with pytest.raises(TissuefitError, match=cause):
        slides_of(write_set(tmp_path, mask, legend))


def test_a_jpeg_mask_is_refused(tmp_path):
    (write_set(tmp_path) / "masks" / "x.png").unlink()
    save(tmp_path / "masks" / "x.jpg", MASK)
    with pytest.raises(TissuefitError, match=r"x\.jpg.*JPEG"):
        slides_of(tmp_path)


@pytest.mark.parametrize(("name", "prefix"), [("masks", ""), ("Masks", "other"), ("truth", "")])
def test_images_never_train_against_their_masks(tmp_path, name, prefix):
    for index in range(4):
        save(tmp_path / "images" / f"{index}.png", tissue("blue", *MASK.shape, index))
        save(tmp_path / name / f"{prefix}{index}.png", np.roll(MASK, index))
    with pytest.raises(TissuefitError, match="mask"):
        tissuefit.fit(tmp_path, method="handcrafted", mpp=0.5)


def test_masks_are_not_mapped_as_slides(model, tmp_path):
    assert list(model.map_all(write_set(tmp_path / "in"), tmp_path / "maps", mpp=0.5)) == ["x"]

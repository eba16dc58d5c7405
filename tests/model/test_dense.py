"""The dense head with its real encoder, on drawn tissue whose truth is known."""

import json
import zipfile
from dataclasses import replace
from itertools import pairwise

import cv2
import numpy as np
import pytest
import shapely
import torch
from PIL import Image

import tissuefit
from benchmarks.local_cluster import cluster
from benchmarks.mosaic import write_slide
from tests.helpers import COLOURS, damage_tile, python, save, tissue, write_classes, write_geojson
from tissuefit import TissuefitError
from tissuefit.heads.decoder import Decoder
from tissuefit.heads.empty_space import SpaceCounts
from tissuefit.mapping import dense_mapper
from tissuefit.mapping.dense_tiles import EncodedTile, Replay, TileGrid
from tissuefit.slides.readers import open_slide
from tissuefit.slides.view import View

pytestmark = pytest.mark.usefixtures("few_synthetic_patches")

BLUE, PINK, AIR, PURPLE = 1, 2, 3, 4
LEGEND = "value,name,color\n1,blue,#1020c0\n2,pink,#f050a0\n4,purple,"


def section(seed, side=448, air=True, second=PINK):
    """Two tissues that interleave at about 40 microns, with air spaces, at 1 micron a pixel."""
    rng = np.random.default_rng(seed)
    first, spaces = (
        cv2.resize(rng.normal(size=(side // 40,) * 2), (side, side), interpolation=cv2.INTER_CUBIC)
        for _ in range(2)
    )
    truth = np.where(air & (spaces > 1), AIR, np.where(first > 0, BLUE, second)).astype(np.uint8)
    pixels = np.full((side, side, 3), 240, np.uint8)
    for value, name in zip((BLUE, PINK, PURPLE), COLOURS, strict=True):
        pixels[truth == value] = tissue(name, side, side, seed)[truth == value]
    return pixels, truth


def write_sections(folder, seeds, relabel=lambda truth: truth, **how):
    for seed in seeds:
        pixels, truth = section(seed, **how)
        save(folder / "images" / f"{seed}.png", pixels)
        save(folder / "masks" / f"{seed}.png", relabel(truth))
    (folder / "classes.csv").write_text(LEGEND)
    return folder


def mapped(model, pixels, folder, **options):
    """At the image's size."""
    mask = model.map(save(folder / "mapped.png", pixels), mpp=1, **options).mask
    return cv2.resize(mask, pixels.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)


def accuracy(found, truth):
    return np.mean(found[truth != AIR] == truth[truth != AIR])


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    folder = write_sections(tmp_path_factory.mktemp("sections"), range(6))
    return tissuefit.fit(folder, mpp=1, fast=True, device="cpu")


@pytest.fixture(scope="module")
def file(fitted, tmp_path_factory):
    fitted.save(path := tmp_path_factory.mktemp("dense") / "m.tfit", bundle=True)
    return path


def test_a_map_follows_structures_far_smaller_than_a_patch(fitted, tmp_path):
    pixels, truth = section(100)
    found = accuracy(mapped(fitted, pixels, tmp_path), truth)
    assert found > 0.92
    assert accuracy(mapped(fitted, pixels, tmp_path, vote=112), truth) < 0.75
    expected = fitted.expected.map
    assert (expected.split, expected.borders_tested) == ("by group", True)
    assert expected.pixel_accuracy == pytest.approx(found, abs=0.05)
    assert fitted.info()["expected"]["map"]["mean_iou"] == expected.mean_iou


def test_space_that_the_labels_left_out_is_empty(fitted, tmp_path):
    pixels, truth = section(100)
    result = fitted.map(save(tmp_path / "x.png", pixels), mpp=1)
    summary, mm2 = result.summary(), 1e-6
    assert result.mask.shape == (112, 112)
    assert np.mean(result.mask[truth[2::4, 2::4] == AIR] == 0) > 0.8
    assert summary["empty_area_mm2"] == pytest.approx(np.sum(truth == AIR) * mm2, rel=0.2)
    assert summary["tissue_area_mm2"] == pytest.approx(np.sum(truth != AIR) * mm2, rel=0.04)
    share = np.mean(truth[truth != AIR] == BLUE)
    for kind in ("share", "weighted_share"):
        assert result.areas["blue"][kind] == pytest.approx(share, abs=0.02)


def test_space_that_the_labels_include_keeps_its_class(tmp_path):
    write_sections(tmp_path / "in", range(3), lambda truth: np.where(truth == AIR, PINK, truth))
    pixels, truth = section(100)
    found = mapped(tissuefit.fit(tmp_path / "in", mpp=1, fast=True), pixels, tmp_path)
    assert np.mean(found[truth == AIR] == PINK) > 0.8


def test_blocks_join_as_if_the_slide_were_decoded_whole(fitted, tmp_path):
    head, tiles = fitted._classifier.dense, 12
    pixels = section(101, 112 * tiles)[0]
    joined = np.zeros((3, 28 * tiles, 28 * tiles), np.float32)
    with open_slide(save(tmp_path / "x.png", pixels)) as slide:
        for band in TileGrid(head, View(slide, None, None), np.ones((tiles, tiles), bool)).bands():
            for row, column, part, _ in band:
                joined[:2, 28 * row :, 28 * column :][:, : part.shape[1], : part.shape[2]] = part

    cut = pixels.reshape(tiles, 112, tiles, 112, 3).swapaxes(1, 2).reshape(-1, 112, 112, 3)
    tokens = np.reshape(list(head.encoder().feature_maps(cut)), (tiles, tiles, 7, 7, -1))
    tokens = torch.tensor(tokens.swapaxes(1, 2).reshape(1, 7 * tiles, 7 * tiles, -1))
    halved = torch.tensor(np.array(Image.fromarray(pixels).reduce(2)))[None]
    decoder = Decoder.from_arrays(head.arrays)
    whole = decoder(decoder.project(tokens), halved)[0, :2].softmax(0).numpy()
    np.testing.assert_allclose(joined[:2], whole, atol=0.03)


def test_a_huge_slide_gets_a_coarser_mask_with_the_same_shares(fitted, tmp_path, monkeypatch):
    file = save(tmp_path / "x.png", section(100)[0])
    fine = fitted.map(file, mpp=1)
    monkeypatch.setattr(dense_mapper, "_MAX_MASK_PIXELS", fine.mask.size - 1)
    coarse = fitted.map(file, mpp=1)
    assert coarse.mask.shape == (56, 56)
    assert coarse.areas["blue"]["share"] == pytest.approx(fine.areas["blue"]["share"], abs=0.01)


def test_scale_glass_and_damage_leave_the_rest_of_a_map_as_it_was(fitted, tmp_path):
    pixels, truth = section(102, air=False)
    on_glass = np.pad(pixels, ((45, 300), (171, 200), (0, 0)), constant_values=240)
    slide = write_slide(tmp_path / "x.tif", on_glass.repeat(2, 0).repeat(2, 1), 0.5, 1, "zlib")
    # Resampling blurs this tissue's white noise, and blur is rightly unfamiliar.
    whole = fitted.map(slide, probabilities=True, keep_unfamiliar=True)
    assert whole.areas["blue"]["area_mm2"] == pytest.approx(np.sum(truth == BLUE) / 1e6, rel=0.05)
    assert whole.probability("blue")[whole.mask == BLUE].mean() > 0.8 * 255
    damage_tile(slide, 0, 2, 2)
    with pytest.warns(UserWarning, match="1 damaged tile"):
        torn = fitted.map(slide, keep_unfamiliar=True)
    lost = whole.summary()["tissue_area_mm2"] - torn.summary()["tissue_area_mm2"]
    assert lost == pytest.approx(0.128**2, rel=0.2)


def test_thin_strokes_teach_and_do_not_claim_to_test_borders(tmp_path):
    for seed in range(3):
        pixels, truth = section(seed)
        row = truth[200, 100:350]
        changes = np.flatnonzero(np.diff(row, prepend=0, append=0))
        shapes = [
            (list(COLOURS)[row[start] - 1], shapely.box(105 + start, 198, 95 + end, 202))
            for start, end in pairwise(changes)
            if row[start] != AIR and end - start > 20
        ]
        write_geojson(
            save(tmp_path / "in" / f"{seed}.png", pixels).with_suffix(".geojson"), *shapes
        )
    model = tissuefit.fit(tmp_path / "in", mpp=1, fast=True)
    pixels, truth = section(100)
    assert accuracy(mapped(model, pixels, tmp_path), truth) > 0.8
    assert model.expected.map.mean_iou is None
    assert "Borders were not tested" in str(model.expected)
    assert model.info()["colors"][0] == [200, 0, 0]


def test_class_folders_give_a_sharp_map_and_say_that_it_is_untested(tmp_path):
    write_classes(tmp_path / "in", names=["blue", "pink"])
    model = tissuefit.fit(tmp_path / "in", mpp=1, fast=True)
    pixels, truth = section(100)
    found = mapped(model, pixels, tmp_path)
    assert accuracy(found, truth) > 0.88
    assert np.mean(found[truth == AIR] == 0) > 0.7
    assert "neither were its borders" in str(model.expected)


def test_an_update_adds_a_class_to_the_map_without_the_old_images(file, tmp_path):
    write_sections(tmp_path / "new", [10, 11], second=PURPLE)
    tissuefit.load(file).update(tmp_path / "new", mpp=1).save(tmp_path / "new.tfit")
    updated = tissuefit.load(tmp_path / "new.tfit")
    assert updated.classes == tuple(COLOURS)
    (old, old_truth), (new, new_truth) = section(100), section(101, second=PURPLE)
    assert accuracy(mapped(updated, old, tmp_path), old_truth) > 0.9
    assert np.mean(mapped(updated, new, tmp_path)[new_truth == PURPLE] == 3) > 0.85


def test_a_wrong_label_is_the_first_suspect_and_is_shown_as_it_is(tmp_path):
    write_sections(tmp_path, range(6))
    truth = section(3)[1]
    truth[250:400, 250:400][truth[250:400, 250:400] == BLUE] = PINK
    save(tmp_path / "masks" / "3.png", truth)
    suspect = tissuefit.fit(tmp_path, mpp=1, fast=True).suspects[0]
    assert (suspect.path.name, suspect.label, suspect.rival) == ("3.png", "pink", "blue")
    assert all(240 <= at < 400 for at in suspect.position)


def test_a_bundled_model_maps_offline_and_then_without_pytorch(fitted, file, tmp_path):
    image = save(tmp_path / "x.png", section(100)[0])
    script = (
        "import sys, tissuefit; "
        f"model = tissuefit.load({str(file)!r}, device='cpu'); "
        f"model.map({str(image)!r}, mpp=1).save(sys.argv[1]); "
        "print('torch' in sys.modules)"
    )
    offline = {"HF_HUB_OFFLINE": 1, "HF_HUB_CACHE": tmp_path / "hub", "TISSUEFIT_CACHE": tmp_path}
    said = [python("-c", script, tmp_path / name, **offline).stdout for name in ("cold", "warm")]
    assert said == ["True\n", "False\n"]
    summary = json.loads((tmp_path / "warm" / "summary.json").read_text())
    assert summary["tissue_area_px"] == fitted.map(image, mpp=1).summary()["tissue_area_px"]


@pytest.mark.parametrize("device", ["cpu-f32", "torch-cpu"])
def test_each_runtime_draws_the_same_map(fitted, file, tmp_path, device):
    pixels = section(100)[0]
    other = mapped(tissuefit.load(file, device=device), pixels, tmp_path)
    assert np.mean(other == mapped(fitted, pixels, tmp_path)) > 0.98


def test_a_cluster_draws_the_same_map(fitted, tmp_path):
    image = save(tmp_path / "x.png", section(100)[0])
    with cluster(workers=1, cores=1) as (client, _):
        there = fitted.map_all(image, tmp_path / "there", mpp=1, scheduler=client)
    assert there == fitted.map_all(image, tmp_path / "here", mpp=1)


def test_the_legends_colours_reach_every_result(file, tmp_path):
    model = tissuefit.load(file)
    summary = model.map_all(save(tmp_path / "x.png", section(100)[0]), tmp_path / "m", mpp=1)["x"]
    assert summary["classes"]["blue"]["color"] == [16, 32, 192]
    features = json.loads((tmp_path / "m/x/regions.geojson").read_text())["features"]
    assert {"name": "pink", "color": [240, 80, 160]} in [
        feature["properties"]["classification"] for feature in features
    ]
    assert "#f050a0" in (tmp_path / "m/cohort.html").read_text()
    overlay = np.asarray(Image.open(tmp_path / "m/x/overlay.png").convert("RGB"))
    assert (overlay == (16, 32, 192)).all(2).any()
    assert max(overlay.shape) < 1000


def test_without_its_summary_a_model_maps_but_cannot_merge(fitted, tmp_path):
    fitted.save(tmp_path / "m.tfit", summary=False)
    with zipfile.ZipFile(tmp_path / "m.tfit") as archive:
        assert not [name for name in archive.namelist() if "summary" in name]
    model, pixels = tissuefit.load(tmp_path / "m.tfit", device="cpu"), section(100)[0]
    assert np.array_equal(mapped(model, pixels, tmp_path), mapped(fitted, pixels, tmp_path))
    with pytest.raises(TissuefitError, match="cannot merge"):
        model.update(write_sections(tmp_path / "new", [10]), mpp=1)


def test_an_altered_decoder_is_refused(fitted, tmp_path):
    head = fitted._classifier.dense
    altered = replace(head, arrays=head.arrays | {"refine.weight": np.zeros(3, np.float32)})
    tissuefit.Model(replace(fitted._classifier, dense=altered)).save(tmp_path / "m.tfit")
    with pytest.raises(TissuefitError, match="altered"):
        mapped(tissuefit.load(tmp_path / "m.tfit"), section(100)[0], tmp_path)


def test_any_vision_transformer_gets_a_dense_head(tiny_vit, tiny_resnet, tmp_path):
    data, (pixels, truth) = write_sections(tmp_path / "data", range(3)), section(50)
    tissuefit.fit(data, encoder=tiny_vit, mpp=1, patch_size=56).save(tmp_path / "m.tfit")
    with zipfile.ZipFile(tmp_path / "m.tfit") as archive:
        assert sum("encoder" in name for name in archive.namelist()) == 1
    assert accuracy(mapped(tissuefit.load(tmp_path / "m.tfit"), pixels, tmp_path), truth) > 0.9
    assert not tissuefit.fit(data, encoder=tiny_resnet, mpp=1, patch_size=56).info()["dense_head"]


@pytest.mark.parametrize("mpp", [1, 4])
def test_a_class_of_fat_cells_is_made_of_space_at_any_scale(mpp):
    fat = np.full((240 // mpp, 240 // mpp, 3), 240, np.uint8)
    fat[:: 40 // mpp] = fat[:, :: 40 // mpp] = COLOURS["pink"]
    assert SpaceCounts.of([(fat, np.zeros(fat.shape[:2], np.uint8))], 1, mpp).is_mostly_space[0]


@pytest.mark.parametrize("prior_strength", [0, 2])
def test_scattered_tiles_are_decoded_as_if_the_slide_were_decoded_whole(
    fitted, tmp_path, prior_strength
):
    head, tiles = fitted._classifier.dense, 13
    head = replace(head, arrays=head.arrays | {"prior_strength": np.float32([prior_strength])})
    wanted = np.zeros((tiles, tiles), bool)
    wanted[1:3, 2:4] = wanted[7:12, 10] = wanted[9, 10:] = wanted[12, 0] = True
    projected, pixels, present = head.blank_block(7 * tiles, 7 * tiles)
    rng = np.random.default_rng(0)
    projected[:], pixels[:] = rng.normal(size=projected.shape), rng.integers(256, size=pixels.shape)
    present[:] = np.kron(wanted, np.ones((7, 7)))

    def replayed(wanted):
        for y, x in np.argwhere(wanted):
            shrunk = pixels[0, 56 * y :, 56 * x :][:56, :56]
            yield EncodedTile(projected[0, 7 * y :, 7 * x :][:7, :7], shrunk, np.zeros(768))

    joined = np.zeros((2, 28 * tiles, 28 * tiles), np.float32)
    with open_slide(save(tmp_path / "x.png", np.zeros((112 * tiles,) * 2, np.uint8))) as slide:
        replay = Replay(replayed, head.decoder, lambda block: None)
        for band in TileGrid(head, View(slide, None, None), wanted, replay).bands():
            for row, column, part, _ in band:
                joined[:, 28 * row :, 28 * column :][:, : part.shape[1], : part.shape[2]] = part
    decoder = Decoder.from_arrays(head.arrays)
    decoder.has_prior = True
    whole = decoder(*map(torch.tensor, (projected, pixels, present)))[0, :2].softmax(0).numpy()
    inside = np.kron(wanted, np.ones((28, 28))) > 0
    np.testing.assert_allclose(joined[:, inside], whole[:, inside], atol=1e-3)

import json
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import skimage.data
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import tissuefit
from tests.helpers import python, save, tissue
from tissuefit import TissuefitError
from tissuefit.model import io

STORED = Path(__file__).with_name("stored")


def edited(source, target, change):
    with zipfile.ZipFile(source) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    manifest = json.loads(members["manifest.json"])
    change(manifest, members)
    with zipfile.ZipFile(target, "w") as archive:
        for name, content in (members | {"manifest.json": json.dumps(manifest)}).items():
            archive.writestr(name, content)
    return target


def stored_json(name):
    return json.loads((STORED / f"{name}.json").read_text())


def diagonal_patches():
    return [skimage.data.immunohistochemistry()[n : n + 32, n : n + 32] for n in range(0, 480, 40)]


@pytest.mark.parametrize("name", sorted(file.stem for file in STORED.glob("*.tfit")))
@pytest.mark.filterwarnings("ignore:The stain of")
def test_a_stored_file_predicts_what_it_did(name):
    """These files are never to be written again: they stand for the ones that users hold.

    The expected probabilities are those of the release that wrote the file, in float32.
    """
    model = tissuefit.load(STORED / f"{name}.tfit", device="torch-cpu")
    assert stored_json(name)["info"].items() <= model.info().items()
    expected = stored_json(f"{name}.float32" if "-1-" in name else name)["probabilities"]
    np.testing.assert_allclose(model.predict(diagonal_patches()).probabilities, expected, atol=1e-3)


@pytest.mark.parametrize("name", ["version-1-auto", "version-1-pdbl"])
def test_the_default_device_is_near_what_int8_gave(name):
    """The default's precision follows the CPU, and in release 0.1.0 float32 was 0.06 from int8."""
    found = tissuefit.load(STORED / f"{name}.tfit").predict(diagonal_patches()).probabilities
    np.testing.assert_allclose(found, stored_json(name)["probabilities"], atol=0.1)


@pytest.mark.parametrize("name", sorted(file.stem for file in STORED.glob("*.png")))
def test_a_stored_file_maps_as_it_did(name, tmp_path):
    """Each picture is a mask from release 0.3.0, or from the later one that wrote the file."""
    model = tissuefit.load(STORED / f"{name}.tfit", device="torch-cpu")
    image = save(tmp_path / "colon.png", skimage.data.immunohistochemistry()[100:340, 100:340])
    mask = model.map(image, mpp=model.info()["mpp"]).mask
    assert np.mean(mask == np.asarray(Image.open(STORED / f"{name}.png"))) > 0.98


def test_the_file_holds_data_only_and_nothing_of_the_patients(tiny_resnet, train, tmp_path):
    rows = [f"{path},{path.parent.name},patient-Zimmer-{path.stem}" for path in train.glob("*/*")]
    (tmp_path / "secret.csv").write_text("\n".join(["path,label,group", *rows]))
    tissuefit.fit(tmp_path / "secret.csv", encoder=tiny_resnet, levels=[56]).save(
        tmp_path / "m.tfit"
    )
    with zipfile.ZipFile(tmp_path / "m.tfit") as archive:
        assert {Path(name).suffix for name in archive.namelist()} == {".json", ".safetensors"}
        content = b"".join(map(archive.read, archive.namelist()))
    private = ("Zimmer", "secret", ".png", train.name, tiny_resnet.parent.name)
    assert [text for text in private if text.encode() in content] == []


def test_a_bundled_model_needs_no_network_and_another_says_so(tmp_path):
    model = tissuefit.load(STORED / "version-1-pdbl.tfit")
    model.save(tmp_path / "bundled.tfit", bundle=True)
    image = save(tmp_path / "patch.png", np.full((32, 32, 3), 200, np.uint8))
    offline = {
        "HF_HUB_OFFLINE": 1,
        "HF_HUB_CACHE": tmp_path / "hub",
        "TISSUEFIT_CACHE": tmp_path / "cache",
    }

    def predict(file):
        return python(
            "-m", "tissuefit", "predict", file, image, "-o", tmp_path / "p.csv", **offline
        )

    refused = predict(STORED / "version-1-pdbl.tfit")
    assert (refused.returncode, refused.stderr.count("\n")) == (1, 1)
    assert "timm/resnet18.a1_in1k: could not be downloaded" in refused.stderr
    assert predict(tmp_path / "bundled.tfit").returncode == 0


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda manifest, _: manifest.update(version=99, classes=None), "version 99.*Upgrade"),
        (lambda manifest, _: manifest.update(format="other"), "not a tissuefit model"),
        (lambda manifest, _: manifest.update(mpp=-1), "mpp"),
        (lambda manifest, _: manifest["classes"].pop(), "does not match its classes"),
        (lambda manifest, _: manifest["features"].update(levels=[10**6]), "levels"),
        (lambda manifest, _: manifest["features"].update(levels=[56, 32]), "features"),
        (lambda manifest, _: manifest.update(written_by="x" * 2**20), "over the limit"),
        (lambda _, members: members.pop("head.safetensors"), "head.safetensors"),
        (lambda _, members: members.update({"encoder.safetensors": b"x"}), "hash"),
    ],
)
def test_a_newer_or_altered_file_is_refused(model_file, unseen, tmp_path, change, cause):
    with pytest.raises(TissuefitError, match=cause):
        tissuefit.load(edited(model_file, tmp_path / "m.tfit", change)).predict(unseen)


def test_a_member_that_expands_like_a_bomb_is_refused_unread(model_file, tmp_path):
    with (
        zipfile.ZipFile(model_file) as original,
        zipfile.ZipFile(tmp_path / "m.tfit", "w", zipfile.ZIP_DEFLATED) as bomb,
    ):
        bomb.writestr("manifest.json", original.read("manifest.json"))
        bomb.writestr("head.safetensors", bytes(20 << 20))
    with pytest.raises(TissuefitError, match="expands over 100 times"):
        tissuefit.load(tmp_path / "m.tfit")


@given(st.data())
def test_damage_is_refused_or_harmless(tmp_path_factory, data):
    original = STORED / "version-1-auto.tfit"
    content = bytearray(original.read_bytes())
    position = data.draw(st.integers(-600, 600) | st.integers(0, len(content) - 1))
    content[position] ^= data.draw(st.integers(1, 255))
    file = tmp_path_factory.mktemp("damaged") / "m.tfit"
    file.write_bytes(content[:position] if data.draw(st.booleans()) else content)
    try:
        outcome = tissuefit.info(file)
    except TissuefitError as error:
        outcome = str(error)
    assert outcome == tissuefit.info(original) or "m.tfit: is damaged" in outcome


def test_a_special_space_in_a_class_name_is_an_ordinary_one(model, unseen, tmp_path):
    images = [tissue(name, 64, 64, seed) for name in ("blue", "pink") for seed in range(6)]
    labels = ["tumour bed", "tumour\u00a0bed", "tumour\u202fbed"] * 2 + ["fat"] * 6
    fitted = tissuefit.fit(images, labels, method="handcrafted")
    assert list(fitted.classes) == ["fat", "tumour bed"]

    stored = ["blue\u00a0cells", "pink", "purple"]
    earlier = replace(model._classifier, counts=dict.fromkeys(stored, 10))
    io.save(earlier, tmp_path / "m.tfit", bundle=False, summary=True, overwrite=True)
    opened = tissuefit.load(tmp_path / "m.tfit")
    assert list(opened.classes) == stored
    for spelling in ("blue cells", stored[0]):
        merge = {spelling: "blue"}
        assert opened.evaluate(unseen, merge=merge).metrics["accuracy"] == 1
        assert list(opened.update(unseen, merge=merge).classes) == stored

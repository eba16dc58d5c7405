import json
import shlex
import shutil
from urllib.request import urlopen

import numpy as np
import pytest
import skimage.data

from benchmarks.browser import studio
from benchmarks.mosaic import write_slide
from tests.helpers import (
    DRAWN,
    everything_under,
    python,
    read_csv,
    save,
    tissue,
    write_classes,
    write_geojson,
)
from tissuefit.cli.main import main


@pytest.fixture
def run(capsys, monkeypatch, tmp_path, train, model_file, slide, tiny_resnet):
    """Runs a command line in a folder that holds train/, m.tfit, two.tif and encoder/."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(train, "train")
    shutil.copytree(tiny_resnet, "encoder")
    shutil.copy(model_file, "m.tfit")
    shutil.copy(slide, "two.tif")

    def run(line):
        with pytest.raises(SystemExit) as stopped:
            main(shlex.split(line))
        return stopped.value.code, *capsys.readouterr()

    return run


def test_a_bundled_copy_predicts_the_same_without_its_encoder(run, tmp_path):
    run("fit train -o plain.tfit --encoder encoder --levels 56")
    run("predict plain.tfit train -o plain.csv")
    assert run("bundle plain.tfit -o bundled.tfit")[0] == 0
    assert run("bundle plain.tfit -o plain.tfit --overwrite")[0] == 1
    shutil.rmtree("encoder")
    assert run("predict bundled.tfit train -o bundled.csv")[0] == 0
    assert read_csv(tmp_path / "bundled.csv") == read_csv(tmp_path / "plain.csv")


def test_the_verbs_from_end_to_end(run, tmp_path):
    for line, said in [
        ("fit train -o new.tfit --mpp 0.5 --encoder encoder --levels 56", "blue 12, pink 12"),
        ("predict new.tfit train/pink train/blue/0.png -o out/p.csv", "pink 12, blue 1"),
        ("evaluate new.tfit train -o out", "36 of 36 test patches were also in the training data"),
        ("map new.tfit two.tif -o out", "0.12"),
        ("map new.tfit two.tif -o out --vote 28 --overwrite", "28 microns"),
        ("info new.tfit", "blue, pink, purple"),
    ]:
        code, out, err = run(line)
        assert (code, err) == (0, "")
        assert said in out
    assert {path.name for path in (tmp_path / "out").rglob("*.*")} == {
        *("p.csv", "metrics.json", "report.html", "areas.csv", "slides.csv"),
        *("cohort.html", "cohort.json", "methods.txt", "layers.npz"),
        *("mask.ome.tif", "overlay.png", "regions.geojson", "summary.json", "suggestions.geojson"),
    }
    facts = json.loads(run("info two.tif --json")[1])
    assert [facts[key] for key in ("width", "height", "mpp", "mpp_x", "mpp_y")] == [
        1300,
        1100,
        0.5,
        0.5,
        0.5,
    ]


FIT = "-o new/n.tfit --encoder encoder --levels 56"


@pytest.mark.parametrize(
    ("line", "said"),
    [
        (f"fit absent {FIT}", "absent: no such file"),
        (f"fit one {FIT}", "one: has only the class 'pink'"),
        (f"fit hollow {FIT}", "empty: holds no images"),
        (f"fit torn {FIT}", "cut.png: cannot be read as an image"),
        (f"fit train/pink {FIT}", "pink: has no class folders"),
        (f"fit two.tif {FIT}", "two.tif: no annotation file"),
        (f"fit m.tfit {FIT}", "m.tfit: is not labelled data"),
        (f"fit train {FIT} --merge pink", "--merge pink: give NEW=OLD"),
        (f"fit train {FIT} --ignore pnk", "no class 'pnk'"),
        (f"fit train {FIT} --stain vahadane", "Choose macenko or reinhard"),
        (f"fit train {FIT} --patch-size 8", "--patch-size 8"),
        (f"fit train {FIT} --target-mpp 0", "--target-mpp 0"),
        (f"fit train {FIT} --mpp 0", "--mpp 0 is not"),
        (f"fit train {FIT} --method best", "Choose from auto, fast, pdbl"),
        (f"fit train {FIT} --device tpu", "--device tpu"),
        ("fit train -o n.tfit --levels 224,big", "--levels 224,big"),
        ("fit train -o n.tfit --levels 0", "--levels 0"),
        ("fit train -o n.tfit --encoder resnet51", "Short names are"),
        ("fit train -o m.tfit", "m.tfit: already exists"),
        ("fit train -o two.tif/n.tfit", "n.tfit: cannot be written"),
        ("predict m.tfit torn -o new/p.csv", "cut.png: cannot be read as an image"),
        ("predict m.tfit hollow/empty -o p.csv", "empty: holds no images"),
        ("predict m.tfit train -o m.tfit --overwrite", "m.tfit: is also an input"),
        ("predict two.tif train -o p.csv", "two.tif: is damaged, or is not a tissuefit model"),
        ("evaluate m.tfit other -o new", "the model lacks: 'green'"),
        ("evaluate m.tfit train -o two.tif", "cannot be written"),
        ("map absent.tfit two.tif -o new", "absent.tfit: no such file"),
        ("map m.tfit plain.png -o new", "plain.png: has no usable scale"),
        ("map m.tfit 72dpi.tif -o new", "72dpi.tif (it records 352.8 microns per pixel"),
        ("map m.tfit two.tif --mpp 0.25 -o new", "two.tif: records 0.5 microns per pixel, but"),
        ("map m.tfit plain.png --mpp 8 -o new", "times coarser"),
        ("map m.tfit plain.png --mpp 0.02 -o new", "too small"),
        ("map m.tfit two.tif --vote 57 -o new", "--vote 57"),
        ("map m.tfit two.tif --vote 0 -o new", "--vote 0"),
        ("map m.tfit notes.svs -o new", "notes.svs: is damaged, or not in a slide format"),
        ("map m.tfit two.tif -o mine", "areas.csv: already exists"),
        ("map m.tfit two.tif --within green -o new", "--within green: the model has no such"),
        ("map m.tfit two.tif --margin 5 -o new", "with --within"),
        ("map m.tfit two.tif --ratio pink/blue+pink -o new", "bracketed sums"),
        ("map m.tfit two.tif --regions plain.png -o new", "plain.png: at 200 x 200 pixels"),
        ("predict m.tfit notes.svs -o p.csv", "notes.svs: is a whole slide"),
        ("embed plain.png -o new", "plain.png: has no usable scale"),
        ("export m.tfit --to keras -o new", "Choose onnx or wsinfer"),
        ("export m.tfit --to onnx -o m.tfit --overwrite", "is also an input"),
        (f"fit train {FIT} --epochs 3", "trains no network"),
        (f"fit train {FIT} --method finetune --layers some", "--layers some"),
        (f"fit train {FIT} --method handcrafted", "Leave out --encoder"),
        ("update m.tfit train -o m.tfit --overwrite", "is also an input"),
        ("compare train -o new --binary", "does not have a BreakHis name"),
        ("reproduce lenet --data . -o new", "Choose pdbl or breakhis"),
        ("download lc25000 -o new", "only as a torrent"),
        ("info train", "train: is a folder"),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(run, tmp_path, line, said):
    for folder in ("one/pink", "hollow/pink", "torn/pink", "torn/blue", "other/green"):
        whole = save(tmp_path / folder / "0.png", tissue("pink", seed=len(folder)))
    (tmp_path / "hollow" / "empty").mkdir()
    (tmp_path / "torn" / "pink" / "cut.png").write_bytes(whole.read_bytes()[:2000])
    (tmp_path / "notes.svs").write_text("not a slide")
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "areas.csv").write_text("my own measurements")
    save(tmp_path / "plain.png", tissue("pink", 200, 200))
    write_slide(tmp_path / "72dpi.tif", tissue("pink", 300, 300), 25400 / 72, 1)
    before = everything_under(tmp_path)

    code, out, err = run(line)
    assert (code, out, err.count("\n")) == (1, "", 1)
    assert said in err
    assert everything_under(tmp_path) == before


def test_one_bad_slide_is_named_and_shows_in_the_exit_status(run, tmp_path):
    (tmp_path / "notes.svs").write_text("not a slide")
    code, out, err = run("map m.tfit notes.svs two.tif -o maps")
    assert code == 1
    assert "two: 0.12" in out
    assert "Error: notes.svs: is damaged" in err
    assert err.endswith("Error: 1 of 2 slides failed.\n")


def test_from_annotations_to_a_cohorts_tables(run, tmp_path):
    write_geojson(tmp_path / "two.geojson", *DRAWN)
    (tmp_path / "cohort.csv").write_text("slide,patient\ntwo,P1\n")
    options = "--encoder encoder --levels 56 --patch-size 56"
    for line, said in [
        ("info two.geojson", "blue: 300,000 px"),
        (
            f"fit cohort.csv -o a.tfit {options} --merge A=blue --merge B=pink",
            "on 1 slide, as 200 patches",
        ),
        ("evaluate a.tfit two.tif -o out --merge A=blue --merge B=pink", "1 of 1 test groups"),
        ("map a.tfit cohort.csv -o out --within A --margin 0 --ratio R=B/(A+B)", "patients.csv"),
        (f"embed two.tif -o out {options}", "two.h5"),
    ]:
        code, out, err = run(line)
        assert (code, err) == (0, "")
        assert said in out
    [patient] = read_csv(tmp_path / "out" / "patients.csv")
    assert (patient["patient"], patient["slides_trained_on"], patient["R"]) == ("P1", "1", "0.0")


def test_the_papers_methods_from_the_command_line(run, tmp_path):
    write_classes(tmp_path / "more", 3, seed=500)
    network = "--encoder encoder --levels 56 --device torch-cpu"
    for line, said in [
        ("fit train -o h.tfit --method handcrafted --classifier svm:C=5 --balance", "blue 12"),
        (f"fit train -o f.tfit --method finetune --epochs 2 --layers 1 {network}", "f.curves.html"),
        ("update m.tfit more -o u.tfit", "blue 15"),
        ("compare train -o cmp --method handcrafted --classifier nb --classifier knn", "by image"),
        ("reproduce breakhis 2 --data . -o rep", "24 not run: BreakHis is not in"),
    ]:
        code, out, _ = run(line)
        assert code == 0
        assert said in out


def test_help_imports_nothing_heavy():
    result = python("-X", "importtime", "-m", "tissuefit", "--help")
    assert all(
        verb in result.stdout for verb in ("demo", "fit", "predict", "evaluate", "map", "info")
    )
    assert "numpy" not in result.stderr


def test_the_demo_maps_its_image_and_its_next_steps_work(run, tmp_path):
    code, out, _ = run("demo")
    assert code == 0
    assert "model-labelled" in out
    summary = json.loads((tmp_path / "tissuefit-demo/maps/colon/summary.json").read_text())
    # Only the epithelium is brown.
    red, _, blue = np.moveaxis(skimage.data.immunohistochemistry().astype(int), -1, 0)
    brown = np.mean(red > blue + 10)
    assert summary["classes"]["epithelium"]["weighted_share"] == pytest.approx(brown, abs=0.08)
    assert summary["unfamiliar_share"] < 0.03
    steps = [line.split(maxsplit=1)[1] for line in out.splitlines() if "demo.tfit" in line]
    assert [run(step.replace("\\", "/"))[0] for step in steps[:2]] == [0, 0]
    with studio(*shlex.split(out.splitlines()[-1])[2:], cwd=tmp_path) as (address, _):
        assert (
            json.load(urlopen(address.replace("/?", "/api/slides/0?")))["classes"][2]["name"]
            == "stroma"
        )
    assert "already exists" in run("demo")[2]

import inspect
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import shapely
import typer

import tissuefit
from benchmarks.drawn_maps import draw_array, write_drawn_map
from tests.helpers import DRAWN, use_tiny_encoder, write_classes, write_geojson
from tissuefit.cli.commands import app
from tissuefit.cli.main import main

pytestmark = pytest.mark.usefixtures("few_synthetic_patches")

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
#: The examples of earlier releases, which users' programs follow. They are never rewritten.
RELEASED = sorted(ROOT.glob("tests/released/*.md"))
#: These wait for a person, a cluster or the papers' data, so they are only parsed.
NOT_RUN = {"studio", "--scheduler", "reproduce", "tissuefit-labels/labelled.csv"}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def commands(page):
    lines = (line for block in blocks(page, "sh") for line in block.splitlines())
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("tissuefit ")]


@pytest.fixture(scope="module")
def demo(tiny_resnet, tmp_path_factory):
    """The demo's images, which the examples read. The command line's tests run its real model."""
    with pytest.MonkeyPatch.context() as patch:
        use_tiny_encoder(patch, tiny_resnet)
        tissuefit.run_demo(folder := tmp_path_factory.mktemp("docs") / "tissuefit-demo")
    return folder


def run_python_examples(page, demo):
    """Run a page's blocks as one script, beside the demo's files. Every page saves a map."""
    shutil.copytree(demo, demo.name)
    exec("\n".join(blocks(page, "python")), {})
    maps = {"tutorial.md": "tutorial-maps/slide-1"}.get(page.name, "colon-map")
    assert Path(maps, "overlay.png").is_file()


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_the_python_examples_run(page, demo, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_python_examples(page, demo)


@pytest.mark.parametrize("page", [p for p in RELEASED if blocks(p, "python")], ids=lambda p: p.name)
def test_released_python_examples_still_run(page, demo, tiny_resnet, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    use_tiny_encoder(monkeypatch, tiny_resnet)
    run_python_examples(page, demo)


@pytest.fixture
def study(model_file, slide, tiny_resnet, tmp_path, monkeypatch):
    """The files that the examples name, and a tiny encoder for every method."""
    monkeypatch.chdir(tmp_path)
    use_tiny_encoder(monkeypatch, tiny_resnet)
    for seed, name in enumerate(("patches", "new-lab")):
        write_classes(tmp_path / name, 6, 50 * seed + 500)
    rows = [f"{file},{file.parent.name},p{file.stem}" for file in Path("new-lab").glob("*/*")]
    for name in ("labels.csv", "other-patients.csv"):
        Path(name).write_text("\n".join(["path,label,group", *rows]))
    for name in ("annotated-slides", "slides", "cohort"):
        Path(name).mkdir()
        shutil.copy(slide, f"{name}/case1.tif")
    left, right = (area for _, area in DRAWN)
    top, fold = shapely.box(250, 270, 750, 570), shapely.box(0, 0, 99, 99)
    shapes = ("Tumour", top), ("Carcinoma", left - top), ("Stroma", right), ("Fold", fold)
    write_geojson(Path("annotated-slides/case1.geojson"), *shapes)
    Path("cohort.csv").write_text("slide,patient\ncohort/case1.tif,P01")
    shutil.copy(model_file, "model.tfit")


def write_measured_study():
    """The further files of the page on measuring, whose model knows tumour and stroma."""
    names = {"Tumor": ["blue"], "Stroma": ["pink"]}
    tissuefit.fit("patches", mpp=0.5, merge=names).save("model.tfit", overwrite=True)
    write_drawn_map(Path("array-maps/array"), draw_array(np.ones((2, 3), bool))[0])
    Path("layout.csv").write_text("P1,P1,P2\nP2,P3,P3")
    Path("cells.csv").write_text("x,y\n300,400")


@pytest.mark.parametrize("page", [p for p in PAGES + RELEASED if commands(p)], ids=lambda p: p.name)
def test_the_commands_run(page, study):
    if page.name == "measuring.md":
        write_measured_study()
    for name, *words in commands(page):
        if NOT_RUN.intersection([name, *words]):
            typer.main.get_command(app).commands[name].make_context(name, words)
            continue
        if name == "compare" and "annotated-slides" in words:  # Its folds need more than one slide.
            words[words.index("annotated-slides")] = "labels.csv"
        with pytest.raises(SystemExit, match=r"^0$"):
            main([name, *words, "--overwrite"])
        assert Path(words[words.index("-o") + 1]).exists()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8"))
    for name, anchor in links:
        target = page.parent / (name or page.name)
        assert target.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]


def test_help_can_read_every_public_signature():
    public = [getattr(tissuefit, name) for name in tissuefit.__all__]
    assert all(inspect.signature(its) for its in public if inspect.isfunction(its))
    assert "encoder" in inspect.signature(tissuefit.fit).parameters

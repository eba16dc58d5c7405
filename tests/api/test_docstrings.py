"""``help()`` must be enough to call any public function."""

import doctest
import inspect
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import uvicorn

import tissuefit
from benchmarks.mosaic import write_slide
from tests.helpers import tissue, use_tiny_encoder


def public_callables():
    """Every function and class, and every method of the model and its results."""
    for name in tissuefit.__all__:
        value = getattr(tissuefit, name)
        if inspect.isfunction(value) or "Example:" in value.__doc__:
            yield name, value
        else:
            for method, function in vars(value).items():
                if inspect.isfunction(function) and not method.startswith("_"):
                    yield f"{name}.{method}", function


PUBLIC = dict(public_callables())
#: These cannot fail for anything that a caller gives them.
NEVER_RAISE = re.compile(r"clear_cache|.*\.(to_frame|info|summary|overlay|plot)")


@pytest.mark.parametrize("name", PUBLIC)
def test_a_docstring_covers_its_signature(name):
    text, signature = inspect.getdoc(PUBLIC[name]), inspect.signature(PUBLIC[name])
    for parameter in signature.parameters.values():
        if parameter.name != "self":
            assert parameter.kind not in {parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL}
            assert parameter.annotation is not parameter.empty
            assert f"\n    {parameter.name}: " in text
    if inspect.isfunction(PUBLIC[name]) and signature.return_annotation not in {None, "None"}:
        assert "\nReturns:" in text
    assert "\nRaises:" in text or NEVER_RAISE.fullmatch(name)
    assert ">>> " in text


@pytest.fixture(scope="module")
def names(picture, tiny_resnet):
    """What the examples take as given. They get a tiny encoder, as there are so many."""
    mask = np.zeros(picture.shape[:2], np.uint8)
    mask[270:870, 250:750], mask[270:870, 750:1050] = 1, 2
    patches = [tissue(name, seed=seed) for name in ("blue", "pink") for seed in range(12)]
    labels = ["Tumor"] * 12 + ["Stroma"] * 12
    with pytest.MonkeyPatch.context() as patch:
        use_tiny_encoder(patch, tiny_resnet)
        yield {
            "tissuefit": tissuefit,
            "patches": patches,
            "labels": labels,
            "fat_patches": [tissue("purple", seed=seed) for seed in range(12)],
            "image": picture,
            "mask": mask,
            "model": tissuefit.fit(patches, labels, mpp=0.5),
            "comparison": tissuefit.compare(patches, labels, methods=["auto", "pdbl"], folds=2),
            "cohort": pd.DataFrame(
                {"slide": ["slides/case1.tif", "slides/case2.tif"], "patient": ["P1", "P2"]}
            ),
        }


@pytest.mark.parametrize("name", PUBLIC)
def test_an_example_runs(name, names, picture, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("slides").mkdir()
    write_slide(Path("slides/case1.tif"), picture, 0.5, 2, "zlib")
    write_slide(Path("slides/case2.tif"), picture[::-1], 0.5, 2, "zlib")
    Path("data/Kather_texture_2016_image_tiles_5000").mkdir(parents=True)
    monkeypatch.setattr(uvicorn.Server, "run", lambda *_: None)  # It would wait for Ctrl-C.
    monkeypatch.setenv("TISSUEFIT_CORES", "")
    if name == "clear_cache":
        monkeypatch.setenv("TISSUEFIT_CACHE", str(tmp_path / "cache"))

    example = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, names, name, None, 0)
    failed, attempted = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example)
    assert (failed, attempted > 0) == (0, True)

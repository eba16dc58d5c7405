import os
from contextlib import contextmanager

import pytest

from benchmarks.browser import CHROMIUM, laptop, studio
from tissuefit.studio.config import StudioConfig
from tissuefit.studio.opening import open_workspace


@pytest.fixture
def opened(tiny_resnet, tmp_path):
    """Opens a workspace. With no options, its model is a tiny patch classifier."""

    @contextmanager
    def opened(*slides, folder=tmp_path / "labels", first=None, **options):
        if not (first or options):
            options = {"encoder": tiny_resnet, "levels": [56], "patch_size": 56, "keep_ink": True}
        config = StudioConfig(first and first._classifier, **{"device": "cpu"} | options)
        with open_workspace(slides, folder, config) as workspace:
            yield workspace

    return opened


@pytest.fixture
def launch(tiny_resnet, tmp_path):
    """Starts the studio's own process, with the same tiny classifier."""
    options = "--encoder", tiny_resnet, "--levels", 56, "--patch-size", 56, "--keep-ink"
    return lambda *slides: studio(*slides, *options, cwd=tmp_path)


@pytest.fixture
def screen():
    """A browser. The test fails if a page throws an error or asks another host for anything."""
    if not CHROMIUM and not os.environ.get("CI"):
        pytest.skip("chromium is not on the PATH")
    problems = []
    with laptop() as screen:
        screen.set_default_timeout(120_000)
        screen.on("weberror", lambda error: problems.append(error.error))
        screen.on("request", lambda r: r.url.startswith("http://127.0.0.1:") or problems.append(r))
        yield screen
    assert problems == []

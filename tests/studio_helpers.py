"""Drawing on the ``slide`` fixture, through the studio's workspace and through its page."""

import cv2
import numpy as np
import pytest
from playwright.sync_api import expect

import tissuefit
from benchmarks.browser import add_class, brush, let_go, on_screen, wait_for
from benchmarks.scripted import settle, shown
from tissuefit.studio.labels.strokes import Stroke

BLUE = [(330, 400), (650, 450)], [(650, 600), (350, 750)]
PINK = [(820, 350), (980, 480)], [(980, 620), (830, 780)]
expect.set_options(timeout=120_000)


def names(workspace):
    return [known.name for known in workspace.drawings.classes.values()]


def draw_two(workspace, slide, radius=20):
    for name, paths in {"blue": BLUE, "pink": PINK}.items():
        if name not in names(workspace):
            workspace.drawings.set_class(None, name)
        for points in paths:
            workspace.draw(slide, Stroke(points, radius, names(workspace).index(name)))


def saved(workspace):
    workspace.save_model()
    return tissuefit.load(workspace.model_file.path, device="cpu")


def as_mapped(workspace, slide, model, **options):
    """A model's map, after checking that the studio shows the same mask and the same areas."""
    areas, result = settle(workspace, slide)["areas"], model.map(slide.path, **options)
    numbers = np.array([-1, *map(names(workspace).index, result.classes), -1])[result.mask]
    assert np.mean(shown(workspace, slide, result.mask.shape[::-1]) == numbers) > 0.995
    tissue = result.summary()["tissue_area_mm2"]
    in_table = [result.areas[name]["area_mm2"] for name in names(workspace)]
    assert list(areas["classes"].values()) == pytest.approx(in_table, abs=0.005 * tissue)
    return result


def share_right(workspace, slide):
    """How much of the slide's blue and pink tissue the overlay has right."""
    found = cv2.resize(shown(workspace, slide), (1300, 1100), interpolation=cv2.INTER_NEAREST)
    return np.mean(found[270:870, 250:1050] == (np.arange(250, 1050) >= 750))


def open_page(screen, address, progress="Ready"):
    page = screen.new_page()
    page.goto(address)
    wait_for(page, progress)
    return page


def brush_two(page, second="pink"):
    add_class(page, "blue")
    brush(page, (330, 400), (600, 700))
    let_go(page, redrawn=False)
    add_class(page, second)
    brush(page, (850, 350), (900, 800))
    let_go(page)


def painted(page, point):
    """The colour that is laid over a point of the slide."""
    script = """([x, y]) => {
        const canvas = document.getElementById("layers");
        const { left, top } = canvas.getBoundingClientRect();
        return [...canvas.getContext("2d").getImageData(x - left, y - top, 1, 1).data].slice(0, 3);
    }"""
    return pytest.approx(tuple(page.evaluate(script, on_screen(page, point))), abs=3)


def drawn_areas(folder, name="two"):
    file = folder / "tissuefit-labels" / f"{name}.geojson"
    return tissuefit.info(file)["classes"] if file.exists() else {}

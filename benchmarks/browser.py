"""The studio as a process of its own, and a real browser on it."""

import os
import shutil
import subprocess
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from benchmarks.measure import TISSUEFIT

CHROMIUM = os.environ.get("CHROMIUM") or shutil.which("chromium")
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


@contextmanager
def studio(*words, cwd=None):
    """Yields its address and its process."""
    command = [*TISSUEFIT, "studio", *map(str, words)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=cwd) as process:
        try:
            yield next(line for line in process.stdout if line.startswith("http")).strip(), process
        finally:
            process.kill()


@contextmanager
def laptop():
    """A browser context with a laptop's screen."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)
        yield browser.new_context(viewport={"width": 1366, "height": 720})


def add_class(page, name):
    count = page.locator("#classes .row").count()
    page.fill("#new-class", name)
    page.press("#new-class", "Enter")
    page.locator("#classes .row").nth(count).wait_for()


def wait_for(page, progress):
    """Wait until the sign of progress says this, such as Ready or Settled."""
    page.locator("#progress").get_by_text(progress, exact=True).wait_for(timeout=900_000)


def on_screen(page, point):
    """Where a point of the slide is."""
    script = """async ([x, y]) => {
        const { viewer } = await import("/static/stage.js");
        const point = new OpenSeadragon.Point(x, y);
        const found = viewer.world.getItemAt(0).imageToWindowCoordinates(point);
        return [found.x, found.y];
    }"""
    return page.evaluate(script, [float(part) for part in point])


def brush(page, start, end):
    """Press and drag, but do not let go."""
    page.mouse.move(*on_screen(page, start))
    page.mouse.down()
    page.mouse.move(*on_screen(page, end), steps=4)


def let_go(page, redrawn=True):
    """Wait until the stroke is saved, and if there is a model, until its overlay is drawn."""
    with page.expect_response("**/strokes?*") as answer:
        page.mouse.up()
    revision = answer.value.json()["revision"]
    if redrawn:
        page.wait_for_selector(f'#layers[data-revision="{revision}"]')

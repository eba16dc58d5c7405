"""How quickly the studio answers, in a real browser, with all of a 20,000 px slide in view.

The targets are the first picture in 2 s, the worst of 30 strokes in 0.5 s, and a settled overlay
in 30 s. Usage: python -m benchmarks.studio
"""

import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from benchmarks import browser
from benchmarks.datasets import halves, tiles_by_class
from benchmarks.measure import header, machine, row, timed
from benchmarks.mosaic import mosaic, write_slide

CLASSES, STROKES, SIDE = 7, 30, 20_000
#: A stroke's length, in the slide's pixels. The brush has its default size.
LENGTH = 600
#: After these strokes, the user waits for the overlay to settle. After the rest, for two seconds.
WAITS_AFTER = 10, 20, 30


#: Times each stroke in the page, from the release of the mouse to the frame with its overlay.
STOPWATCH = """() => {
    let released;
    addEventListener("pointerup", (event) => (released = event.timeStamp), true);
    const layers = document.getElementById("layers");
    let shown = layers.dataset.revision;
    new MutationObserver(() => {
        if (layers.dataset.revision === shown) return;
        shown = layers.dataset.revision;
        window.answered = new Promise((resolve) =>
            requestAnimationFrame(() => resolve(performance.now() - released)));
    }).observe(layers, { attributeFilter: ["data-revision"] });
}"""


def brush_class(page, truth, number, rng):
    """Start a stroke at a random place that lies well inside this class."""
    while True:
        x, y = rng.integers(1000, SIDE - 1000, size=2)
        if (truth[y - 500 : y + 500 : 50, x - 500 : x + 500 + LENGTH : 50] == number).all():
            return browser.brush(page, (x, y), (x + LENGTH, y))


def main(folder):
    tiles, rng = tiles_by_class(halves("kather2016")[1]), np.random.default_rng(0)
    picture, truth = mosaic(tiles, [1] * CLASSES + [0], SIDE, 2500, 100)
    slide = write_slide(folder / "mosaic.tif", picture, 0.5)
    del picture
    header("In Chromium", "Seconds")
    with browser.laptop() as screen:
        page, start = screen.new_page(), time.perf_counter()
        with browser.studio(slide, "-o", folder / "labels") as (address, process):
            page.goto(address)
            page.wait_for_selector("#viewer[data-loaded]")
            row("From the command to the first picture", f"{time.perf_counter() - start:.1f}")
            browser.wait_for(page, "Ready")
            row("Until all 100 mm² are read", f"{time.perf_counter() - start:.0f}")
            for name in list(tiles)[:CLASSES]:
                browser.add_class(page, name)
            answers, settling = [], []
            page.evaluate(STOPWATCH)
            for count in range(STROKES + 1):
                page.keyboard.press(str(count % CLASSES + 1))
                brush_class(page, truth, count % CLASSES, rng)
                browser.let_go(page, redrawn=count > 0)
                answers.append(page.evaluate("async () => (await window.answered) / 1000"))
                if count in WAITS_AFTER:
                    settling.append(answers[-1] + timed(browser.wait_for, page, "Settled")[1])
                page.wait_for_timeout(2000)
            row("From a stroke to the overlay, median", f"{np.median(answers[1:]):.2f}")
            row(f"The same, worst of {STROKES}", f"{max(answers[1:]):.2f}")
            for count, seconds in zip(WAITS_AFTER, settling, strict=True):
                row(f"From stroke {count} to a settled overlay", f"{seconds:.0f}")
            memory = psutil.Process(process.pid).memory_info()
            print(f"\nThe studio then held {(memory.rss - memory.shared) / 1e9:.1f} GB.")


if __name__ == "__main__":
    print(machine())
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))

"""The studio in a real browser on a 20,000 px slide, and how many strokes a good map takes.

The targets are a first picture in 2 s, a redrawn overlay in 0.5 s, 85% after 20 strokes, and fewer
strokes when following the suggestions. Usage: python -m benchmarks.studio [--strokes] [--choosing]
"""

import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np

from benchmarks import browser, round_trip
from benchmarks.datasets import halves, tiles_by_class
from benchmarks.measure import header, machine, row, timed
from benchmarks.mosaic import mosaic, write_slide
from tissuefit.studio.drawings import Stroke
from tissuefit.studio.opening import StudioConfig, open_workspace

CLASSES, STROKES, RUNS, GOALS = 7, 30, 4, (85, 95)
#: In pixels: a stroke is about a patch long, and as wide as a third of one.
LENGTH, RADIUS = 240, 40


def make_slide(folder, side, region, seed):
    tiles = tiles_by_class(halves("kather2016")[0 if "--choosing" in sys.argv else 1])
    picture, truth = mosaic(tiles, [1] * CLASSES + [0], side, region, seed)
    return write_slide(folder / f"mosaic-{seed}.tif", picture, 0.5), truth, list(tiles)[:CLASSES]


def latencies(page, truth, rng):
    seconds = []
    for _ in range(12):
        x, y = rng.integers(1000, len(truth) - 1000, size=2)
        page.keyboard.press(str(truth[y, x] + 1))
        browser.brush(page, (x, y), (x + LENGTH, y))
        seconds.append(timed(browser.let_go, page)[1])
        page.wait_for_timeout(1500)
    return f"{np.median(seconds):.2f} (at most {max(seconds):.2f})"


def speed(folder):
    slide, truth, names = make_slide(folder, 20_000, 2500, 100)
    header("In Chromium, with the whole slide in view", "Seconds")
    with browser.laptop() as screen:
        for is_labelled in (False, True):
            if is_labelled:
                drawing = round_trip.trace(truth, names)
                round_trip.write_drawing(slide.with_suffix(".geojson"), drawing)
            page, start = screen.new_page(), time.perf_counter()
            with browser.studio(slide, "-o", folder / f"labels-{is_labelled}") as (address, _):
                page.goto(address)
                page.wait_for_selector("#viewer[data-loaded]")
                if not is_labelled:
                    row(
                        "From the command to the first picture",
                        f"{time.perf_counter() - start:.2f}",
                    )
                page.get_by_text("Ready", exact=True).wait_for(timeout=600_000)
                row(
                    f"Until all is read, {'again' if is_labelled else 'the first time'}",
                    f"{time.perf_counter() - start:.0f}",
                )
                for number, name in enumerate(() if is_labelled else names):
                    browser.add_class(page, name)
                    y, x = np.argwhere(truth[::200, ::200] == number)[300] * 200
                    browser.brush(page, (x, y), (x + LENGTH, y))
                    browser.let_go(page, redrawn=number > 0)
                page.wait_for_timeout(4000)
                with page.expect_response("**/view?*") as answer:
                    pass
                windows = sum(answer.value.json()["windows"])
                row(
                    f"Stroke to overlay, from {windows:,} patches",
                    latencies(page, truth, np.random.default_rng(0)),
                )
            page.close()


def wait_until_read(workspace, slide_state):
    while (seen := workspace.look_at(slide_state, (0, 0, *slide_state.size)))["ready"] != seen[
        "patches"
    ]:
        assert not seen["error"], seen["error"]
        time.sleep(0.02)


def shown(workspace, slide_state):
    """The class number at each pixel of the slide, as the overlay has it, or else -1."""
    workspace.side_panel(slide_state)
    box, pixels = workspace.overlay(slide_state, (0, 0, *slide_state.size), "classes")
    numbers = np.full(pixels.shape[:2], -1, np.int16)
    for number, known in enumerate(workspace.drawings.classes):
        numbers[(pixels[..., :3] == known.colour).all(-1) & (pixels[..., 3] > 127)] = number
    full = cv2.resize(numbers, np.round(box[2:]).astype(int), interpolation=cv2.INTER_NEAREST)
    return full[: slide_state.size[1], : slide_state.size[0]]


def stroke_in(box, truth, depth, number=None):
    """As a person would: along the middle of the region that fills most of a box."""
    left, top, right, bottom = np.round(box).astype(int)
    own, room = truth[top:bottom, left:right], depth[top:bottom, left:right]
    number = int(np.bincount(own.ravel()).argmax()) if number is None else number
    y, x = np.unravel_index((room * (own == number)).argmax(), own.shape)
    reach = min(LENGTH / 2, max(room[y, x] - RADIUS, 0))
    return Stroke([(left + x + side * reach, top + y) for side in (-1, 1)], RADIUS, number)


def accuracies(slide, truth, names, folder, seed, *, suggested):
    """After each stroke. The first give each class one, and the rest are suggested or random."""
    rng, found = np.random.default_rng(seed), []
    inside = cv2.morphologyEx(truth, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) == 0
    depth = cv2.distanceTransform(inside.view(np.uint8), cv2.DIST_L2, 3)
    with open_workspace([slide], folder, StudioConfig()) as workspace:
        wait_until_read(workspace, slide_state := workspace.slide_states[0])
        for name in names:
            workspace.drawings.set_class(None, name)
        for count in range(STROKES):
            corner = rng.integers(len(truth) - 448, size=2)
            while count < CLASSES and truth[corner[1] + 224, corner[0] + 224] != count:
                corner = rng.integers(len(truth) - 448, size=2)
            boxes = workspace.suggestions(slide_state) if suggested and count >= CLASSES else []
            box = boxes[0] if boxes else (*corner, *(corner + 448))
            workspace.draw(
                slide_state, stroke_in(box, truth, depth, count if count < CLASSES else None)
            )
            is_right = (
                count >= CLASSES - 1 and shown(workspace, slide_state)[::8, ::8] == truth[::8, ::8]
            )
            found.append(100 * np.mean(is_right))
    return found


def strokes(folder):
    slides = [make_slide(folder, 8000, 1200, seed) for seed in (101, 102)]
    header("Strokes", "After 10", "After 20", "After 30", *(f"To reach {goal}%" for goal in GOALS))
    for kind in ("Random", "Suggested"):
        runs = np.array(
            [
                accuracies(*slides[n % 2], folder / f"{kind}{n}", n, suggested=kind == "Suggested")
                for n in range(RUNS)
            ]
        )
        needed = (np.c_[runs >= goal, np.ones(RUNS)].argmax(1) + 1 for goal in GOALS)
        after = (
            f"{runs[:, n - 1].mean():.1f} (least {runs[:, n - 1].min():.1f})" for n in (10, 20, 30)
        )
        row(kind, *after, *(f"{counts.mean():.1f}" for counts in needed))


if __name__ == "__main__":
    print(machine())
    with tempfile.TemporaryDirectory() as scratch:
        (strokes if "--strokes" in sys.argv else speed)(Path(scratch))

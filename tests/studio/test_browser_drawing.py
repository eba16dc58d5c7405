"""Drawing as a user does it: the studio's own process, and a real Chromium."""

import re
import shutil
import time

import pytest

import tissuefit
from benchmarks.browser import add_class, brush, let_go, on_screen, wait_for
from tests.helpers import everything_under
from tests.studio_helpers import brush_two, drawn_areas, expect, open_page, painted
from tissuefit.common.colours import class_colours

HOSTILE = "<img src=x onerror=alert(1)>"


def click(page, *corners, **how):
    for corner in corners:
        page.mouse.click(*on_screen(page, corner), **how)


def test_draw_watch_restart_save_and_map(screen, launch, slide, tmp_path):
    (slides := tmp_path / "read-only").mkdir()
    shutil.copy(slide, slides / f"{HOSTILE}.tif")
    slides.chmod(0o555)
    before, (first, second) = everything_under(slides), class_colours(2)
    with launch(slides) as (address, process):
        page = open_page(screen, address)
        expect(page.locator("#welcome")).to_be_visible()
        expect(page.locator("#slides .name")).to_have_text(HOSTILE)
        assert painted(page, (950, 700)) == (0, 0, 0)
        brush_two(page, HOSTILE)
        assert [painted(page, (x, 450)) for x in (600, 970)] == [first, second]
        for key, x in {"1": 300, "2": 1000}.items():
            page.keyboard.press(key)
            brush(page, (x, 700), (x, 800))
            let_go(page)
        wait_for(page, "Settled")
        expect(page.locator("#accuracy")).to_have_text(re.compile(r"\d+% to \d+%"))
        expect(page.locator("#classes output").first).to_have_text(
            re.compile(r"0\.0\d\d? mm² · \d+%")
        )

        page.keyboard.press("p")  # Now the pink half is taught to be the first class.
        page.keyboard.press("1")
        click(page, (780, 300), (1030, 300), (1030, 850), (780, 850))
        page.keyboard.press("Enter")
        expect(page.locator("#save")).to_be_disabled()
        assert list(drawn_areas(tmp_path, HOSTILE)) == ["blue"]
        page.keyboard.press("Control+z")
        expect(page.locator("#save")).to_be_enabled()

        other = open_page(screen, address, "Settled")
        expect(other.locator("#undo")).to_be_disabled()
        other.locator("#classes .name").nth(1).dblclick()
        other.keyboard.type("pink\n")
        expect(page.locator("#classes .name").nth(1)).to_have_text("pink")
        brush(other, (990, 400), (990, 600))
        let_go(other)
        drawn = drawn_areas(tmp_path, HOSTILE)
        process.kill()
        expect(other.locator("#error")).to_contain_text("has stopped")
        wait_for(other, "Stopped")

    with launch(slides) as (address, _):
        page = open_page(screen, address, "Settled")
        page.click("#save")
        expect(page.locator("#saved")).to_contain_text("Saved")
        assert (drawn_areas(tmp_path, HOSTILE), everything_under(slides)) == (drawn, before)
        brush(page, (400, 800), (500, 800))
        let_go(page)
        expect(page.locator("#saved")).to_contain_text("out of date")
        page.click("#save")
        expect(page.locator("#saved")).to_contain_text(re.compile(r"Saved .*model\.tfit"))
    slides.chmod(0o755)
    folder = tmp_path / "tissuefit-labels"
    new, old = (
        tissuefit.load(folder / name) for name in ("model.tfit", "earlier-models/model-1.tfit")
    )
    assert new.info()["id"] != old.info()["id"]
    assert new.map(slide).areas["blue"]["share"] == pytest.approx(5 / 8, abs=0.08)


def test_polygons_are_the_ones_that_were_meant(screen, launch, slide, tmp_path):
    def square(left, top=300):
        return [(left, top), (left + 100, top), (left + 100, top + 100), (left, top + 100)]

    def expect_squares(**counts):
        unsaved = "async () => (await import('/static/stage.js')).layers.sketches.length"
        deadline = time.monotonic() + 30
        while page.evaluate(unsaved) and time.monotonic() < deadline:
            page.wait_for_timeout(50)
        wanted = {name: 10_000 * count for name, count in counts.items()}
        assert drawn_areas(tmp_path) == pytest.approx(wanted, rel=0.04)

    with launch(slide) as (address, _):
        page = open_page(screen, address)
        for name in "ba":
            add_class(page, name)
        page.keyboard.press("p")
        page.keyboard.press("Enter")
        for x, y in [on_screen(page, corner) for corner in [*square(260), (260, 300)]]:
            page.mouse.click(x, y)  # Quickly, and closed on the first corner.
        expect_squares(a=1)

        click(page, *square(400)[:3], delay=500)  # Slowly, and closed with a double click.
        page.mouse.dblclick(*on_screen(page, square(400)[3]))
        expect_squares(a=2)

        for count, key, top in ((3, "Control+z", 300), (4, "Backspace", 450)):
            click(page, *square(540, top)[:2], (900, 800))
            page.keyboard.press(key)  # It takes back a corner, and no stroke.
            click(page, *square(540, top)[2:])
            page.keyboard.press("Enter")
            expect_squares(a=count)

        click(page, *square(680)[:2])  # It outlasts another tool, and takes the new class.
        page.keyboard.press("m")
        page.keyboard.press("1")
        click(page, *square(680)[2:])
        page.keyboard.press("Enter")
        expect_squares(a=4, b=1)

        click(page, *square(300, 600)[:3])
        page.keyboard.press("Escape")
        page.keyboard.press("e")  # Erasing nothing makes no step to undo.
        brush(page, (300, 800), (400, 800))
        let_go(page, redrawn=False)
        with page.expect_response("**/steps?*"):
            page.keyboard.press("Control+z")
        expect_squares(a=4)


def test_the_keyboard_and_the_choices_that_outlast_a_reload(screen, launch, slide, tmp_path):
    with launch(slide) as (address, _):
        page = open_page(screen, address)
        add_class(page, "first")
        before = on_screen(page, (0, 0))
        page.keyboard.down("Space")
        brush(page, (400, 400), (600, 400))
        page.mouse.up()
        page.keyboard.up("Space")
        page.wait_for_timeout(600)
        assert on_screen(page, (0, 0))[0] > before[0] + 20
        assert drawn_areas(tmp_path) == {}

        add_class(page, "second")
        for typed, key, name in (("dropped", "Escape", "second"), ("kept", "Enter", "kept")):
            page.keyboard.press("F2")
            page.keyboard.type(typed)
            page.keyboard.press(key)
            expect(page.locator("#classes .name")).to_have_text(["first", name])

        brush(page, (60, 60), (150, 60))
        let_go(page, redrawn=False)
        expect(page.locator("#advice")).to_contain_text("on two lies on glass")

        page.fill("#opacity", "80")
        for value in ("0", "80"):
            page.keyboard.press("o")
            expect(page.locator("#opacity")).to_have_value(value)
        page.reload()
        expect(page.locator("#classes [aria-current=true] .name")).to_have_text("kept")
        expect(page.locator("#opacity")).to_have_value("80")
        expect(page.locator("#undo")).to_be_enabled()


def test_ten_long_classes_can_be_read_merged_and_deleted(screen, launch, slide, tmp_path):
    names = [f"Invasive adenocarcinoma with a long description, grade {n}" for n in range(8)]
    with launch(slide) as (address, _):
        page = open_page(screen, address)
        brush_two(page)
        both = drawn_areas(tmp_path)
        for name in names:
            add_class(page, name)
        expect(page.locator("#save")).to_be_in_viewport(ratio=1)
        last = page.locator("#classes .name").last
        assert last.evaluate("name => name.scrollWidth <= name.clientWidth")

        page.locator("#classes .remove").nth(1).click()
        page.select_option("#merge-into", label="blue")
        page.click("#merge")
        expect(page.locator("#classes .name")).to_have_text(["blue", *names])
        assert drawn_areas(tmp_path) == {"blue": pytest.approx(sum(both.values()))}
        page.keyboard.press("1")
        page.keyboard.press("Delete")
        page.click("#delete")
        expect(page.locator("#classes .name")).to_have_text(names)
        for _ in range(2):
            page.keyboard.press("Control+z")
        expect(page.locator("#classes .name")).to_have_text(["blue", "pink", *names])
        assert drawn_areas(tmp_path) == both

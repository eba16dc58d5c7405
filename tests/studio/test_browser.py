"""The studio as a user meets it: its own process, and a real Chromium."""

import http.client
import json
import os
import re
import shutil
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

import tissuefit
from benchmarks.browser import CHROMIUM, add_class, brush, laptop, let_go, on_screen, studio
from tests.helpers import everything_under
from tissuefit.common.colours import class_colours

needs_browser = pytest.mark.skipif(
    not CHROMIUM and not os.environ.get("CI"), reason="chromium is not on the PATH"
)
HOSTILE = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def slides(slide, tmp_path_factory):
    folder = tmp_path_factory.mktemp("read-only")
    shutil.copy(slide, folder / f"{HOSTILE}.tif")
    folder.chmod(0o555)
    yield folder
    folder.chmod(0o755)


@pytest.fixture
def launch(slides, tiny_resnet, tmp_path):
    options = "--encoder", tiny_resnet, "--levels", 56, "--patch-size", 56, "--keep-ink"
    return lambda: studio(slides, *options, cwd=tmp_path)


def painted(page, point):
    """The colour that is laid over a point of the slide."""
    script = """([x, y]) => {
        const canvas = document.getElementById("layers");
        const { left, top } = canvas.getBoundingClientRect();
        return [...canvas.getContext("2d").getImageData(x - left, y - top, 1, 1).data].slice(0, 3);
    }"""
    return pytest.approx(tuple(page.evaluate(script, on_screen(page, point))), abs=3)


def labels(folder):
    return tissuefit.info(folder / "tissuefit-labels" / f"{HOSTILE}.geojson")["classes"]


@needs_browser
def test_draw_watch_reload_save_and_map(launch, slides, slide, tmp_path):
    before, problems, (first, second) = everything_under(slides), [], class_colours(2)
    with laptop() as screen:
        screen.on("weberror", lambda error: problems.append(error.error))
        screen.on("request", lambda r: r.url.startswith("http://127.0.0.1:") or problems.append(r))
        page = screen.new_page()
        with launch() as (address, process):
            page.goto(address)
            expect(page.locator("#welcome")).to_be_visible()
            expect(page.locator("#progress")).to_have_text("Ready", timeout=60_000)
            expect(page.locator("#slides")).to_have_text(HOSTILE)
            add_class(page, "blue")
            brush(page, (330, 400), (600, 700))
            let_go(page, redrawn=False)
            add_class(page, HOSTILE)
            assert painted(page, (950, 700)) == (0, 0, 0)
            brush(page, (850, 350), (900, 800))
            let_go(page)
            assert [painted(page, (x, 450)) for x in (600, 970)] == [first, second]
            for key, x in {"1": 300, "2": 1000}.items():
                page.keyboard.press(key)
                brush(page, (x, 700), (x, 800))
                let_go(page)
            expect(page.locator("#accuracy")).to_have_text(re.compile(r"\d+% to \d+%"))

            page.keyboard.press("p")  # Now the pink half is taught to be the first class.
            page.keyboard.press("1")
            for corner in ((780, 300), (1030, 300), (1030, 850), (780, 850)):
                page.mouse.click(*on_screen(page, corner))
            page.keyboard.press("Enter")
            expect(page.locator("#save")).to_be_disabled()
            assert list(labels(tmp_path)) == ["blue"]
            page.keyboard.press("Control+z")
            expect(page.locator("#save")).to_be_enabled()

            other = screen.new_page()
            other.goto(address)
            expect(other.locator("#progress")).to_have_text("Ready")
            other.locator("#classes [type=text]").nth(1).dblclick()
            other.keyboard.type("pink\n")
            expect(page.locator("#classes [type=text]").nth(1)).to_have_value("pink")
            brush(other, (990, 400), (990, 600))
            let_go(other)
            drawn = labels(tmp_path)
            process.kill()
            expect(other.locator("#error")).to_contain_text("has stopped")

        with launch() as (address, _):
            page.goto(address)
            page.reload()
            expect(page.locator("#save")).to_be_enabled(timeout=60_000)
            page.click("#save")
            expect(page.locator("#saved")).to_contain_text("model.tfit", timeout=60_000)
    assert (problems, labels(tmp_path), everything_under(slides)) == ([], drawn, before)
    areas = tissuefit.load(tmp_path / "tissuefit-labels" / "model.tfit").map(slide).areas
    assert areas["blue"]["share"] == pytest.approx(5 / 8, abs=0.08)


def test_only_its_own_page_with_the_token_is_answered(launch):
    def status(path, body=None, **headers):
        connection = http.client.HTTPConnection("127.0.0.1", parts.port)
        headers["Content-Type"] = "application/json"
        connection.request("POST" if body else "GET", path, body and json.dumps(body), headers)
        return connection.getresponse().status

    with launch() as (address, _):
        assert re.fullmatch(r"http://127\.0\.0\.1:\d+/\?token=[\w-]{32}", address)
        token = f"?{(parts := urlsplit(address)).query}"
        for path in ("/", "/api/slides/0", "/api/slides/0/tiles/0/0/0"):
            assert [status(path + key) for key in (token, "", token + "x", "?token=%C3%A9")] == [
                200,
                403,
                403,
                403,
            ]
        assert status(f"/{token}", Host="localhost:9") == 200
        assert status(f"/{token}", Host=f"rebound.example:{parts.port}") == 403
        assert status(f"/api/classes{token}", {"name": "a"}, Origin="http://127.0.0.1:9") == 403
        assert status(f"/api/classes{token}", {"name": "a"}, Origin=f"http://{parts.netloc}") == 200
        for path in (
            "/api/slides/1",
            "/api/slides/-1",
            "/static/../app.py",
            "/api/slides/0/tiles/0/9/0",
        ):
            assert status(path + token) == 404
        assert status(f"/api/slides/0/strokes{token}", {"points": [], "number": 0}) == 400
    with launch() as (again, _):
        assert urlsplit(again).query != parts.query

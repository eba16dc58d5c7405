"""The studio's HTTP routes. Slides are addressed by number, so no request can name a file."""

import json
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import imagecodecs
from fastapi import APIRouter, Body, Depends, FastAPI, HTTPException, Query, Request, Response
from fastapi import Path as InPath
from fastapi.responses import FileResponse, PlainTextResponse
from fastapi.staticfiles import StaticFiles
from pydantic import Field, FiniteFloat

from tissuefit.common.errors import TissuefitError
from tissuefit.common.types import Pixels
from tissuefit.studio.guard import STATIC, guard
from tissuefit.studio.labels.strokes import Stroke
from tissuefit.studio.overlay import OverlayKind
from tissuefit.studio.slide_state import VIEWER_TILE, SlideState
from tissuefit.studio.workspace import Workspace

ASSETS = Path(__file__).with_name("static")
routes = APIRouter(prefix="/api")


def make_app(work: Workspace, token: str) -> FastAPI:
    app = FastAPI(openapi_url=None)
    app.state.work = work
    app.middleware("http")(partial(guard, token))
    app.mount(STATIC, StaticFiles(directory=ASSETS))
    app.include_router(routes)

    @app.exception_handler(TissuefitError)
    def refuse(request: Request, error: TissuefitError) -> Response:
        return PlainTextResponse(str(error).encode(errors="replace"), 400)

    @app.get("/")
    def page() -> Response:
        return FileResponse(ASSETS / "index.html")

    return app


async def _workspace(request: Request) -> Workspace:
    work: Workspace = request.app.state.work
    return work


async def _slide(request: Request, index: int) -> SlideState:
    slides = (await _workspace(request)).slides
    if not 0 <= index < len(slides):
        raise HTTPException(404)
    return slides[index]


Work = Annotated[Workspace, Depends(_workspace)]
OpenSlide = Annotated[SlideState, Depends(_slide)]
#: Names the browser tab, so that it undoes only its own steps.
Tab = Annotated[str, Query(max_length=40)]
Formula = Annotated[str | None, Query(max_length=2000)]
Point = tuple[FiniteFloat, FiniteFloat]
ViewportBox = Annotated[tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat], Body(embed=True)]
Channel = Annotated[int, Field(ge=0, le=255)]


@routes.get("/cohort")
def cohort(work: Work) -> Response:
    return _json(**work.cohort())


@routes.get("/places")
def places(work: Work) -> Response:
    return _json(**work.places_to_label())


@routes.get("/slides/{index}")
def state(work: Work, slide: OpenSlide, tab: Tab = "") -> Response:
    return _json(tile=VIEWER_TILE, **work.state(slide, tab))


@routes.get("/slides/{index}/thumbnail")
def thumbnail(slide: OpenSlide) -> Response:
    return _jpeg(slide.thumbnail)


@routes.get("/slides/{index}/tiles/{halvings}/{column}/{row}")
def tile(
    slide: OpenSlide,
    halvings: Annotated[int, InPath(ge=0, le=20)],
    column: Annotated[int, InPath(ge=0, le=10_000)],
    row: Annotated[int, InPath(ge=0, le=10_000)],
) -> Response:
    if (pixels := slide.tile(2**halvings, column, row)) is None:
        raise HTTPException(404)
    return _jpeg(pixels)


@routes.post("/slides/{index}/retry")
def retry(work: Work, slide: OpenSlide) -> Response:
    work.retry(slide)
    return _json()


@routes.post("/slides/{index}/view")
def view(work: Work, slide: OpenSlide, box: ViewportBox) -> Response:
    return _json(**work.look_at(slide, box))


@routes.post("/slides/{index}/overlay/{kind}")
def overlay(work: Work, slide: OpenSlide, kind: OverlayKind, box: ViewportBox) -> Response:
    if not (found := work.overlay(slide, box, kind)):
        return Response(status_code=204)
    png = bytes(imagecodecs.png_encode(found.pixels, 1, filter=imagecodecs.PNG.FILTER.NONE))
    return Response(png, media_type="image/png", headers={"X-Box": json.dumps(found.box)})


@routes.post("/slides/{index}/strokes")
def draw(
    work: Work,
    slide: OpenSlide,
    points: Annotated[list[Point], Body()],
    radius: Annotated[float | None, Body(gt=0)] = None,
    number: Annotated[int | None, Body()] = None,
    tab: Tab = "",
) -> Response:
    notice = work.draw(slide, Stroke(points, radius, number), tab)
    return _json(notice=notice, **work.state(slide, tab))


@routes.post("/steps")
def step(work: Work, back: Annotated[bool, Body(embed=True)], tab: Tab = "") -> Response:
    return _json(slide=work.step(tab, back=back))


@routes.post("/classes")
def set_class(
    work: Work,
    name: Annotated[str, Body()],
    number: Annotated[int | None, Body()] = None,
    colour: Annotated[tuple[Channel, Channel, Channel] | None, Body()] = None,
) -> Response:
    return _json(number=work.drawings.set_class(number, name, colour))


@routes.post("/classes/{number}/remove")
def remove_class(
    work: Work, number: int, into: Annotated[int | None, Body(embed=True)] = None, tab: Tab = ""
) -> Response:
    work.remove_class(number, into, tab)
    return _json()


@routes.post("/jobs/save")
def save(work: Work) -> Response:
    work.start_job("Saving the model", work.save_model)
    return _json()


@routes.post("/jobs/map")
def map_all(work: Work) -> Response:
    work.start_job("Mapping all slides", work.map_all)
    return _json()


@routes.post("/jobs/cancel")
def cancel(work: Work) -> Response:
    work.cancel_job()
    return _json()


@routes.get("/results")
def results(work: Work, ratio: Formula = None) -> Response:
    return _json(**work.describe_results(ratio))


@routes.get("/results/{name}.csv")
def table(work: Work, name: str, ratio: Formula = None) -> Response:
    return Response(work.results().table(name, ratio), media_type="text/csv")


def _jpeg(pixels: Pixels) -> Response:
    return Response(bytes(imagecodecs.jpeg8_encode(pixels.copy(), 88)), media_type="image/jpeg")


def _json(**content: Any) -> Response:
    """A JSON response that is escaped to ASCII, because a file's name need not be valid Unicode."""
    return Response(json.dumps(content), media_type="application/json")

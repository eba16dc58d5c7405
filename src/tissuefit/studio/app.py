"""The studio's HTTP routes. Slides are addressed by number, so no request can name a file."""

import json
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import imagecodecs
import shapely
from fastapi import Body, Depends, FastAPI, HTTPException, Request, Response
from fastapi import Path as InPath
from fastapi.responses import FileResponse, PlainTextResponse
from fastapi.staticfiles import StaticFiles
from pydantic import Field, FiniteFloat

from tissuefit.common.errors import TissuefitError
from tissuefit.studio.drawings import Stroke
from tissuefit.studio.guard import STATIC, guard
from tissuefit.studio.overlay import OverlayKind
from tissuefit.studio.slide_state import VIEWER_TILE, SlideState
from tissuefit.studio.workspace import Workspace

ASSETS = Path(__file__).with_name("static")
Point = tuple[FiniteFloat, FiniteFloat]
ViewportBox = Annotated[tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat], Body(embed=True)]
Channel = Annotated[int, Field(ge=0, le=255)]


def make_app(work: Workspace, token: str) -> FastAPI:
    app, drawings = FastAPI(openapi_url=None), work.drawings
    app.middleware("http")(partial(guard, token))
    app.mount(STATIC, StaticFiles(directory=ASSETS))

    def slide_state_of(slide: int) -> SlideState:
        if not 0 <= slide < len(work.slide_states):
            raise HTTPException(404)
        return work.slide_states[slide]

    @app.exception_handler(TissuefitError)
    def refuse(request: Request, error: TissuefitError) -> Response:
        return PlainTextResponse(str(error).encode(errors="replace"), 400)

    @app.get("/")
    def page() -> Response:
        return FileResponse(ASSETS / "index.html")

    @app.get("/api/slides/{slide}")
    def state(slide_state: Annotated[SlideState, Depends(slide_state_of)]) -> Response:
        revision, drawn = drawings.revision, drawings.drawn
        rings = {
            n: shapely.get_rings(shapely.get_parts(area)) for n, area in drawn[slide_state].items()
        }
        return _json(
            revision=revision,
            folder=str(work.folder),
            steps=drawings.steps,
            classes=[{"name": known.name, "colour": known.colour} for known in drawings.classes],
            slides=[
                {"name": other.name, "labelled": bool(drawn[other])} for other in work.slide_states
            ],
            size=slide_state.size,
            tile=VIEWER_TILE,
            mpp=slide_state.scan.mpp and slide_state.scan.mpp[0],
            labels={
                number: [shapely.get_coordinates(ring).round(1).tolist() for ring in of_class]
                for number, of_class in rings.items()
            },
        )

    @app.get("/api/slides/{slide}/tiles/{halvings}/{column}/{row}")
    def tile(
        slide_state: Annotated[SlideState, Depends(slide_state_of)],
        halvings: Annotated[int, InPath(ge=0, le=20)],
        column: Annotated[int, InPath(ge=0, le=10_000)],
        row: Annotated[int, InPath(ge=0, le=10_000)],
    ) -> Response:
        if (pixels := slide_state.tile(2**halvings, column, row)) is None:
            raise HTTPException(404)
        return Response(bytes(imagecodecs.jpeg8_encode(pixels.copy(), 88)), media_type="image/jpeg")

    @app.post("/api/slides/{slide}/view")
    def view(
        slide_state: Annotated[SlideState, Depends(slide_state_of)], box: ViewportBox
    ) -> Response:
        return _json(revision=drawings.revision, **work.look_at(slide_state, box))

    @app.post("/api/slides/{slide}/overlay/{kind}")
    def overlay(
        slide_state: Annotated[SlideState, Depends(slide_state_of)],
        kind: OverlayKind,
        box: ViewportBox,
    ) -> Response:
        if not (found := work.overlay(slide_state, box, kind)):
            return Response(status_code=204)
        png = bytes(imagecodecs.png_encode(found.pixels, 1))
        return Response(png, media_type="image/png", headers={"X-Box": json.dumps(found.box)})

    @app.get("/api/slides/{slide}/summary")
    def summary(slide_state: Annotated[SlideState, Depends(slide_state_of)]) -> Response:
        return _json(**work.side_panel(slide_state))

    @app.get("/api/slides/{slide}/suggestions")
    def suggestions(slide_state: Annotated[SlideState, Depends(slide_state_of)]) -> Response:
        return _json(boxes=work.suggestions(slide_state))

    @app.post("/api/slides/{slide}/strokes")
    def draw(
        slide_state: Annotated[SlideState, Depends(slide_state_of)],
        points: Annotated[list[Point], Body()],
        radius: Annotated[float | None, Body(gt=0)] = None,
        number: Annotated[int | None, Body()] = None,
    ) -> Response:
        work.draw(slide_state, Stroke(points, radius, number))
        return state(slide_state)

    @app.post("/api/steps")
    def step(back: Annotated[bool, Body(embed=True)]) -> Response:
        slide_state = work.step(back=back)
        return _json(slide=slide_state and work.slide_states.index(slide_state))

    @app.post("/api/classes")
    def set_class(
        name: Annotated[str, Body()],
        number: Annotated[int | None, Body()] = None,
        colour: Annotated[tuple[Channel, Channel, Channel] | None, Body()] = None,
    ) -> Response:
        return _json(number=drawings.set_class(number, name, colour))

    @app.post("/api/model")
    def save() -> Response:
        return _json(path=str(work.save_model()))

    return app


def _json(**content: Any) -> Response:
    """A JSON response that is escaped to ASCII, because a file's name need not be valid Unicode."""
    return Response(json.dumps(content), media_type="application/json")

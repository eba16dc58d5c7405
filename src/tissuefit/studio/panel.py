"""What the page is told about the slide in view, and about the cohort."""

import math
from typing import Any

import shapely

from tissuefit.model.estimates import MapAccuracyEstimate
from tissuefit.studio.live.background import BackgroundWorker
from tissuefit.studio.live.doubt import DoubtfulPlace
from tissuefit.studio.live.learner import named_estimate
from tissuefit.studio.slide_state import SlideState
from tissuefit.studio.study import OpenStudy

_PLACES, _PLACES_A_SLIDE = 12, 4
#: How much more a place is worth on a slide that has no label yet.
_NEW_SLIDE_FACTOR = 1.5


def progress_of(background: BackgroundWorker, slide: SlideState) -> dict[str, Any]:
    """How many of a slide's tiles hold tissue and are done, and whether its map has settled."""
    trainer, shown = background.trainer, background.maps.get(slide)
    encoded = trainer.learner.opened.get(slide) if trainer.learner else None
    tiles = done = None
    if encoded:
        wanted = encoded.tissue.wanted
        is_done = shown.covered if shown and trainer.model else encoded.store.ready
        tiles, done = int(wanted.sum()), int((wanted & is_done).sum())
    return {
        "error": trainer.error or slide.error,
        "tiles": tiles,
        "done": done,
        "settled": bool(shown and shown.model is trainer.model and trainer.is_current),
        "testing": trainer.is_busy,
    }


def areas_of(background: BackgroundWorker, slide: SlideState) -> dict[str, Any] | None:
    """Each class's area in a slide's latest map, and the unfamiliar area, in mm² or else pixels."""
    if not (background.trainer.model and (shown := background.maps.get(slide))):
        return None
    pixel = math.prod(slide.size) / shown.guesses.size
    pixel *= math.prod(slide.scan.mpp) / 1e6 if slide.scan.mpp else 1
    *areas, unfamiliar = (pixel * shown.counts).tolist()
    return {"classes": dict(zip(shown.model.numbers, areas, strict=True)), "unfamiliar": unfamiliar}


def accuracy_of(study: OpenStudy, background: BackgroundWorker) -> dict[str, Any] | None:
    """The interval of the accuracy to expect, and the sentences that explain it."""
    model = background.trainer.model
    if not (model and (estimate := named_estimate(model, study.drawings.classes))):
        return None
    of_map = estimate if isinstance(estimate, MapAccuracyEstimate) else estimate.map
    interval: tuple[float, ...] | None = None
    if of_map and of_map.pixel_accuracy is not None:
        interval = of_map.intervals.get("pixel_accuracy", (of_map.pixel_accuracy,))
    elif not isinstance(estimate, MapAccuracyEstimate):
        interval = estimate.low, estimate.high
    return {"interval": interval, "text": " ".join(map(str.strip, str(estimate).splitlines()))}


def slide_list(study: OpenStudy, background: BackgroundWorker) -> list[dict[str, Any]]:
    """Each slide's state. Those that did not open come last, and have no index."""
    rows, learner = [], background.trainer.learner
    for index, slide in enumerate(study.slides):
        encoded = learner.opened.get(slide) if learner else None
        doubt = background.doubts.get(slide) if background.trainer.model else None
        rows.append(
            {
                "index": index,
                "name": slide.name,
                "patient": slide.patient,
                "labelled": bool(study.drawings.drawn[slide.name]),
                "blank": bool(encoded and not encoded.tissue.cover.any()),
                "unfamiliar": doubt and doubt.unfamiliar_share,
                "error": slide.error,
            }
        )
    return rows + [{"name": name, "error": error} for name, error in study.unreadable]


def places_to_label(study: OpenStudy, background: BackgroundWorker) -> dict[str, Any]:
    """The places most worth labelling on any slide, and how many slides are still to be judged.

    A place that has been drawn on since it was found is left out.
    """
    ranked, waiting = [], 0
    for index, slide in enumerate(study.slides):
        doubt, drawing = background.doubts.get(slide), study.drawings.drawn[slide.name]
        waiting += not slide.error and not (doubt and doubt.model is background.trainer.model)
        places = [
            place
            for place in (doubt.places if doubt and background.trainer.model else ())
            if study.drawings.classes.keys() >= set(place.rivals or ())
            and not shapely.intersects(shapely.box(*place.box), [*drawing.values()]).any()
        ]
        for turn, place in enumerate(places[: max(_PLACES_A_SLIDE, _PLACES // len(study.slides))]):
            worth = place.doubt * (1 if drawing else _NEW_SLIDE_FACTOR) / math.sqrt(turn + 1)
            reason = _reason(study, place) + ("" if drawing else " This slide has no labels yet.")
            ranked.append((worth, {"slide": index, "box": place.box, "reason": reason}))
    ranked.sort(key=lambda item: -item[0])
    return {"places": [place for _, place in ranked[:_PLACES]], "waiting": waiting}


def _reason(study: OpenStudy, place: DoubtfulPlace) -> str:
    if place.rivals is None:
        return "This tissue is unlike any that the model has learnt."
    first, second = (study.drawings.classes[number].name for number in place.rivals)
    return f"The model is unsure whether this is {first} or {second}."

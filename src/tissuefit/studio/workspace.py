"""The study, its live model and its results together: all that the routes call."""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import shapely

from tissuefit.cohort.run import MapRequest, map_listed_slides
from tissuefit.common.arguments import argument
from tissuefit.common.errors import SlidesFailedError, TissuefitError
from tissuefit.mapping.options import MapOptions
from tissuefit.model.classifier import Classifier
from tissuefit.runtime.workers import THIS_PROCESS
from tissuefit.slides.slide import Box
from tissuefit.studio import panel
from tissuefit.studio.jobs import Job
from tissuefit.studio.labels.strokes import Stroke
from tissuefit.studio.live.background import BackgroundWorker
from tissuefit.studio.live.labelled_tokens import LabelledTokens
from tissuefit.studio.live.preview import Preview, first_preview, preview_of_map
from tissuefit.studio.model_file import ModelFile
from tissuefit.studio.overlay import Overlay, OverlayKind, draw_live_map
from tissuefit.studio.results import Results
from tissuefit.studio.slide_state import SlideState
from tissuefit.studio.study import OpenStudy

#: A stroke with less than this share on tissue gets a notice.
_LEAST_ON_TISSUE = 0.1


class Workspace:
    def __init__(self, study: OpenStudy) -> None:
        self.study, self.drawings, self.slides = study, study.drawings, study.slides
        self.background, self.model_file = BackgroundWorker(study), ModelFile(study)
        self._maps = study.reviewed or study.folder.maps
        self._job: Job | None = None
        self._preview: tuple[object, Preview | None] = None, None
        self._previewing, self._starting_job = threading.Lock(), threading.Lock()

    def close(self) -> None:
        if self._job:
            self._job.cancel()
            self._job.wait()
        self.background.stop()

    def state(self, slide: SlideState, tab: str = "") -> dict[str, Any]:
        """The classes, and a slide with the outlines of its labels."""
        drawings = self.drawings
        revision, classes, drawing = drawings.revision, drawings.classes, drawings.drawn[slide.name]
        rings = {n: shapely.get_rings(shapely.get_parts(area)) for n, area in drawing.items()}
        return {
            "revision": revision,
            "steps": drawings.steps(tab),
            "classes": [
                {"number": n, "name": c.name, "colour": c.colour} for n, c in classes.items()
            ],
            "name": slide.name,
            "size": slide.size,
            "mpp": slide.scan.mpp and slide.scan.mpp[0],
            "settings": self.study.config.describe(),
            "reviewing": self.study.reviewed is not None,
            "labels": {
                number: [shapely.get_coordinates(ring).round(1).tolist() for ring in of_class]
                for number, of_class in rings.items()
                if number in classes
            },
        }

    def draw(self, slide: SlideState, stroke: Stroke, tab: str = "") -> str | None:
        """Add a stroke. Returns a notice if the map will not show its effect where it lies."""
        self.drawings.draw(slide, stroke, tab)
        self.background.make_way()
        learner, area = self.background.trainer.learner, stroke.area(slide.size)
        encoded = learner.opened.get(slide) if learner else None
        if not encoded or stroke.number is None or area.is_empty:
            return None
        tissue = encoded.tissue.mask()
        points = LabelledTokens.of(encoded, {0: area}, 100).points + 0.5
        pixels = points * encoded.layout.token_size / slide.size[::-1] * tissue.shape
        on_tissue = tissue[*pixels.astype(int).clip(0, np.subtract(tissue.shape, 1)).T]
        if on_tissue.mean() >= _LEAST_ON_TISSUE:
            return None
        return (
            f"That stroke on {slide.name} lies on glass, pen or a speck too small to count as "
            "tissue. The model learns from it, but maps leave such places out. If the colour of "
            f"pen is a stain here, start again with {argument('keep_ink', True)}."
        )

    def step(self, tab: str = "", *, back: bool) -> int | None:
        """Undo or redo. Returns the index of the slide that changed, if just one did."""
        changed = self.drawings.step(tab, back=back)
        self.background.wake()
        return next((n for n, slide in enumerate(self.slides) if [slide.name] == changed), None)

    def remove_class(self, number: int, into: int | None, tab: str = "") -> None:
        self.drawings.remove_class(number, into, tab)
        self.background.wake()

    def look_at(self, slide: SlideState, box: Box) -> dict[str, Any]:
        """Work on this part of a slide first, and report how far all the work has come."""
        background, learner = self.background, self.background.trainer.learner
        background.look_at(slide, box)
        return {
            "revision": self.drawings.revision,
            "progress": background.progress,
            "can_learn": bool(learner and len(learner.numbers_of(self.study.labels())) > 1),
            **panel.progress_of(background, slide),
            "areas": panel.areas_of(background, slide),
            "accuracy": panel.accuracy_of(self.study, background),
            "saved": self.model_file.status(),
            "job": self._job and self._job.status(),
            "has_results": self._maps is not None,
        }

    def retry(self, slide: SlideState) -> None:
        """Try a slide again after it failed, as when a disk was full or a drive was unplugged."""
        slide.error = None
        self.background.wake()

    def cohort(self) -> dict[str, Any]:
        slides = panel.slide_list(self.study, self.background)
        return {"slides": slides, "notices": self.study.current_notices()}

    def places_to_label(self) -> dict[str, Any]:
        return panel.places_to_label(self.study, self.background)

    def overlay(self, slide: SlideState, box: Box, kind: OverlayKind) -> Overlay | None:
        """Draw the latest map, corrected by any labels that it has not learnt yet."""
        if kind == "result":
            return self.results().overlay(slide, box)
        learner, classes = self.background.trainer.learner, self.drawings.classes
        if not (learner and (encoded := learner.opened.get(slide))):
            return None
        labels = self.study.labels()
        if len(numbers := learner.numbers_of(labels)) < 2 or not classes.keys() >= set(numbers):
            return None
        model = self.background.trainer.model
        if model and slide not in self.background.maps:
            return None
        shown = self.background.maps.get(slide) if model else None
        with self._previewing:
            if (key := (shown, labels, self.background.progress)) != self._preview[0]:
                if shown:
                    self._preview = key, preview_of_map(shown, labels, numbers)
                else:
                    self._preview = key, first_preview(learner, labels)
            preview = self._preview[1]
        if not (shown or preview):
            return None
        colours = {number: known.colour for number, known in classes.items()}
        return draw_live_map(encoded, shown, preview, box, kind, colours)

    def save_model(self) -> Classifier:
        """Save the model once it has settled, unless the file is up to date."""
        if current := self.model_file.current:
            return current
        while True:
            model, classes = self.background.trainer.validated_model(), self.drawings.classes
            if classes.keys() >= set(model.numbers):
                return self.model_file.save(model, classes)

    def map_all(self) -> None:
        """Save the model, and map the cohort into a folder that is named after it."""
        classifier, study = self.save_model(), self.study
        request = MapRequest(classifier, MapOptions(scale=study.config.scale))
        self._maps = folder = study.folder.path / f"maps-{classifier.identity[:8]}"
        study.folder.remember_maps(folder)
        with suppress(SlidesFailedError):  # The results give each failure its row.
            map_listed_slides(request, study.cohort, folder, [], THIS_PROCESS, overwrite=False)

    def results(self) -> Results:
        if not self._maps:
            raise TissuefitError("There are no results yet. Map all slides first.")
        return Results(self._maps)

    def describe_results(self, ratio: str | None) -> dict[str, Any]:
        """The results, and whether they are from the model that is shown."""
        results = self.results()
        model = self.model_file.current if self.study.labels() else self.study.config.base_model
        is_current = not results.model or (model and model.id == results.model["id"])
        return results.describe(ratio, self.slides) | {"outdated": not is_current}

    def start_job(self, title: str, work: Callable[[], object]) -> None:
        def with_the_cores() -> None:
            self.background.is_paused = True
            try:
                work()
            finally:
                self.background.is_paused = False
                self.background.wake()

        with self._starting_job:
            if self._job and self._job.is_running:
                raise TissuefitError("Other work is running. Wait for it, or cancel it.")
            self._job = Job(title, with_the_cores)

    def cancel_job(self) -> None:
        if self._job:
            self._job.cancel()

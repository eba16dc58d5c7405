"""Working through many slides, so that one bad slide does not stop the rest."""

import logging
import warnings
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, closing
from pathlib import Path
from typing import Any, NamedTuple

from tissuefit.common.errors import SlidesFailedError, TissuefitError
from tissuefit.common.threads import prefetch
from tissuefit.data.slide_list import ListedSlide
from tissuefit.runtime.workers import Workers
from tissuefit.slides.identity import SlideIdentity, files_of
from tissuefit.slides.view import View

_log = logging.getLogger(__name__)


class CheckedSlide(NamedTuple):
    """A slide with its fingerprint if it opens, or else the reason that it does not."""

    slide: ListedSlide
    fingerprint: str | None
    error: str | None

    @property
    def identity(self) -> SlideIdentity:
        return SlideIdentity.of(self.slide.path, self.fingerprint)


def check_slides(
    slides: Iterable[ListedSlide], open_view: Callable[[Path], AbstractContextManager[View]]
) -> list[CheckedSlide]:
    """Open each slide, so that faults show within seconds. A DICOM series counts as one slide."""

    def check(slide: ListedSlide) -> tuple[object, CheckedSlide]:
        try:
            with open_view(slide.path) as view:
                checked = CheckedSlide(slide, view.slide.fingerprint(), None)
                return files_of(slide.path)[0], checked
        except TissuefitError as error:
            return files_of(slide.path)[0], CheckedSlide(slide, None, str(error))

    distinct: dict[object, CheckedSlide] = {}
    for key, checked in prefetch(check, slides):
        distinct.setdefault(key, checked)
    return list(distinct.values())


def report_unreadable(slides: Sequence[CheckedSlide]) -> None:
    """Stop if no slide opens, and otherwise warn of any that does not."""
    errors = [checked.error for checked in slides if checked.error]
    if len(errors) == len(slides):
        raise_failures(errors, {})
    if errors:
        warnings.warn(
            f"Going on without {len(errors)} of {len(slides)} slides. {errors[0]}", stacklevel=2
        )


def run_each_slide[Shared, Job, Result](
    workers: Workers, work: Callable[[Shared, Job], Result], shared: Shared, jobs: Mapping[str, Job]
) -> Generator[tuple[str, Result | TissuefitError]]:
    """Run each slide's job, and yield its name and outcome as it ends. Progress is logged."""
    names = list(jobs)
    with closing(workers.each(work, shared, list(jobs.values()))) as outcomes:
        for count, (index, outcome) in enumerate(outcomes, 1):
            yield names[index], outcome
            if len(names) > 1 and not isinstance(outcome, TissuefitError):
                _log.info("%d of %d: %s", count, len(names), names[index])


def raise_failures(errors: Sequence[str], finished: dict[str, Any]) -> None:
    if errors:
        total = len(errors) + len(finished)
        tally = [f"{len(errors)} of {total} slides failed."] if total > 1 else []
        raise SlidesFailedError([*errors, *tally], finished)

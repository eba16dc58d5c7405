"""Working through many slides, so that one bad slide does not stop the rest."""

import logging
import warnings
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, closing
from pathlib import Path
from typing import Any, NamedTuple

from tissuefit.common.errors import SlidesFailedError, TissuefitError
from tissuefit.common.threads import prefetch
from tissuefit.data.slide_list import Listed
from tissuefit.runtime.workers import Workers
from tissuefit.slides.identity import SlideIdentity, files_of
from tissuefit.slides.view import View

_log = logging.getLogger(__name__)


class Checked(NamedTuple):
    """A slide with its fingerprint if it opens, or else the reason that it does not."""

    slide: Listed
    fingerprint: str | None
    error: str | None

    @property
    def identity(self) -> SlideIdentity:
        return SlideIdentity.of(self.slide.path, self.fingerprint)


def check_slides(
    slides: Iterable[Listed], open_view: Callable[[Path], AbstractContextManager[View]]
) -> list[Checked]:
    """Open each slide, so that its faults are known in seconds. A DICOM series counts once."""

    def check(slide: Listed) -> tuple[object, Checked]:
        try:
            with open_view(slide.path) as view:
                checked = Checked(slide, view.slide.fingerprint(), None)
                return files_of(slide.path)[0], checked
        except TissuefitError as error:
            return files_of(slide.path)[0], Checked(slide, None, str(error))

    distinct: dict[object, Checked] = {}
    for key, checked in prefetch(check, slides):
        distinct.setdefault(key, checked)
    return list(distinct.values())


def report_faults(slides: Sequence[Checked]) -> None:
    """Stop if no slide opens, and otherwise warn of any that does not."""
    errors = [checked.error for checked in slides if checked.error]
    if len(errors) == len(slides):
        raise_failures(errors, {})
    if errors:
        warnings.warn(
            f"Going on without {len(errors)} of {len(slides)} slides. {errors[0]}", stacklevel=2
        )


def finish_each[Shared, Job, Result](
    workers: Workers, work: Callable[[Shared, Job], Result], shared: Shared, jobs: Mapping[str, Job]
) -> Generator[tuple[str, Result | TissuefitError]]:
    """Each slide's name and outcome, as it ends. A log shows how far the run has come."""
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

"""The exceptions that tissuefit raises for bad input."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class TissuefitError(ValueError):
    """Input that cannot be used. The message names the file, the cause and the remedy."""


class WeightsError(TissuefitError):
    """An encoder's weights could not be fetched."""


class OutputError(TissuefitError):
    """A result could not be written, as when the disk is full."""


class SplitError(TissuefitError):
    """There are too few patches or groups to both train and test."""


class AlreadyLearntError(TissuefitError):
    """A model was asked to merge data that it was already trained on."""


class SlidesFailedError(TissuefitError):
    """Some slides of a batch failed, and the others were finished.

    Attributes:
        failures: A message for each slide that failed.
        finished: What the call would have returned for the slides that were finished.
    """

    def __init__(self, failures: list[str], finished: dict[str, Any]) -> None:
        super().__init__(failures, finished)
        self.failures, self.finished = failures, finished

    def __str__(self) -> str:
        return " ".join(self.failures)


def short_reason(error: BaseException) -> str:
    """A library's exception as a short phrase that fits inside one of our messages."""
    text = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
    return text.splitlines()[0][:200].rstrip(".")


@contextmanager
def explain_errors(
    problem: str,
    remedy: str,
    *kinds: type[BaseException],
    as_a: type[TissuefitError] = TissuefitError,
) -> Iterator[None]:
    """Turn exceptions of these kinds into ``"<problem> (<their cause>). <remedy>"``."""
    try:
        yield
    except TissuefitError:
        raise
    except kinds as error:
        raise as_a(f"{problem} ({short_reason(error)}). {remedy}") from error

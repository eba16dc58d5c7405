"""The one exception that tissuefit raises for bad input."""

from collections.abc import Iterator
from contextlib import contextmanager


class TissuefitError(ValueError):
    """Input that cannot be used. The message names the file, the cause and the remedy."""


def reason(error: BaseException) -> str:
    """A library's exception as a short phrase that fits inside one of our messages."""
    text = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
    return text.splitlines()[0][:200].rstrip(".")


@contextmanager
def explained(problem: str, remedy: str, *kinds: type[BaseException]) -> Iterator[None]:
    """Turn exceptions of these kinds into ``"<problem> (<their cause>). <remedy>"``."""
    try:
        yield
    except TissuefitError:
        raise
    except kinds as error:
        raise TissuefitError(f"{problem} ({reason(error)}). {remedy}") from error

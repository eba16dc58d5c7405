"""Progress bars on standard error. They show in a terminal and stay out of logs."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

#: Is told a task's description, its steps so far and their total. It may raise ``Cancelled``.
type Observer = Callable[[str, int, int | None], None]
_observer = ContextVar[Observer | None]("observer", default=None)


class Cancelled(BaseException):
    """Stops the work that an observer watches, as Ctrl-C would."""


@contextmanager
def observed_by(observer: Observer) -> Iterator[None]:
    """Report the progress of this thread's tasks to an observer, in place of showing bars."""
    with _observer.set(observer):
        yield


@contextmanager
def progress(description: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Yield a function that advances the bar. With no total, the bar shows only activity."""
    if observer := _observer.get():
        done = 0

        def advance(steps: int) -> None:
            nonlocal done
            done += steps
            observer(description, done, total)

        advance(0)
        yield advance
        return
    if not (sys.stderr and sys.stderr.isatty()):
        yield lambda steps: None
        return

    from rich import progress as bars
    from rich.console import Console

    columns = [bars.TextColumn("{task.description}", markup=False), bars.BarColumn()]
    if total is None:
        columns += [bars.TimeElapsedColumn()]
    else:
        columns += [bars.MofNCompleteColumn(), bars.TimeRemainingColumn(), bars.TextColumn("left")]
    with bars.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(description, total=total)
        yield lambda steps: bar.advance(task, steps)

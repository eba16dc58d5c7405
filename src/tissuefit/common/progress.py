"""Progress bars on standard error. They show in a terminal and stay out of logs."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress(description: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Yield a function that advances the bar. With no total, the bar shows only activity."""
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

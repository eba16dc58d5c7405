"""Decoding ahead of the consumer, in bounded memory."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor

from tissuefit.common.cores import usable_cores

#: Enough to feed a GPU. With more threads, the Python interpreter is the bottleneck.
_MAX_THREADS = 32


def prefetch[Item, Result](
    work: Callable[[Item], Result], items: Iterable[Item]
) -> Generator[Result]:
    """``map(work, items)`` in order, with threads working a few items ahead."""
    threads = min(usable_cores(), _MAX_THREADS)
    if threads == 1:
        yield from map(work, items)
        return
    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()

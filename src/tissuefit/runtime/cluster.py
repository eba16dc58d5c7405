"""Jobs on Dask distributed. A worker does one at a time, with all the cores that it was given."""

import logging
import math
import os
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import distributed

from tissuefit.common.arguments import argument, command_line_messages, is_command_line
from tissuefit.common.cores import limit_cores, usable_cores
from tissuefit.common.errors import TissuefitError, explain_errors, short_reason
from tissuefit.common.version import VERSION
from tissuefit.runtime.workers import Workers, run_job

_CONNECT_SECONDS = 10
#: How often new workers are looked for.
_POLL_SECONDS = 1
#: How long a cluster that has lost all its workers is given to find another.
_DESERTED_SECONDS = 600
_ONE_JOB = threading.Lock()
_log = logging.getLogger(__name__)


@contextmanager
def connected(scheduler: str | distributed.Client) -> Iterator[distributed.Client]:
    """A client of the scheduler. One that the user gave is left open afterwards."""
    if isinstance(scheduler, distributed.Client):
        yield scheduler
        return
    problem, remedy = (
        f"{argument('scheduler', scheduler)}: cannot be reached",
        "Check that it is running.",
    )
    with explain_errors(problem, remedy, OSError, ValueError, TypeError):
        client = distributed.Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
    with client:
        yield client


class Cluster(Workers):
    is_remote = True

    def __init__(self, client: distributed.Client) -> None:
        self._client = client
        self._has_had_workers = False

    def shared_path(self, path: Path) -> Path:
        return Path(os.path.abspath(os.path.expanduser(path)))

    def each[Shared, Job, Result](
        self, work: Callable[[Shared, Job], Result], shared: Shared, jobs: Sequence[Job]
    ) -> Generator[tuple[int, Result | TissuefitError]]:
        client, waiting, ended = self._client, deque(enumerate(jobs)), threading.Event()
        running: dict[Any, tuple[int, str]] = {}
        # Submitted as a task, the shared value survives the loss of the workers that hold it. Each
        # worker keeps one copy, and so compiles it once.
        with warnings.catch_warnings(action="ignore"):  # Dask warns that a bundled model is large.
            shared_future = client.submit(_unwrap, _Wrapped(shared), VERSION, pure=False)
        problem = f"The cluster at {client.scheduler.address} failed"
        remedy = (
            f"Check that it runs, with tissuefit {VERSION} on every worker, and run this again."
        )
        try:
            while waiting or running:
                with explain_errors(problem, remedy, Exception):  # Whatever a worker raised.
                    busy = {worker for _, worker in running.values()}
                    for worker in sorted(self._workers() - busy)[: len(waiting)]:
                        index, job = waiting.popleft()
                        place = {"workers": [worker], "allow_other_workers": True, "pure": False}
                        future = client.submit(
                            _run, work, shared_future, _Wrapped(job), is_command_line(), **place
                        )
                        running[future] = index, worker
                        future.add_done_callback(lambda _: ended.set())
                    ended.wait(_POLL_SECONDS)
                    ended.clear()
                    done = [(f, _outcome(f, shared_future)) for f in running if f.done()]
                for future, outcome in done:
                    yield running.pop(future)[0], outcome
        finally:
            with suppress(Exception):
                client.cancel([shared_future, *running])

    def _workers(self) -> set[str]:
        """The addresses of the workers. If there is none, wait for one.

        The first worker may be in a queue, so that wait has no limit. A later wait times out.
        """
        if not self._client.nthreads():
            _log.info("Waiting for a worker to join the cluster")
        deadline = time.monotonic() + (_DESERTED_SECONDS if self._has_had_workers else math.inf)
        while not (found := set(self._client.nthreads())):
            if time.monotonic() > deadline:
                raise TissuefitError(
                    f"The cluster at {self._client.scheduler.address} has had no worker for "
                    f"{_DESERTED_SECONDS / 60:.0f} minutes. Its jobs may have reached their "
                    "walltime. Start more and run this again: finished slides are kept."
                )
            time.sleep(_POLL_SECONDS)
        self._has_had_workers = True
        return found


class _Wrapped:
    """Hides a value from Dask, which would take a tuple apart to look for tasks in it."""

    def __init__(self, content: Any) -> None:
        self.content = content


def _unwrap(wrapped: _Wrapped, version: str) -> Any:
    if version != VERSION:
        raise RuntimeError(f"a worker has tissuefit {VERSION}")
    return wrapped


def _run(
    work: Callable[[Any, Any], Any], shared: _Wrapped, job: _Wrapped, for_command_line: bool
) -> tuple[Any, list[str]]:
    """Run one job on a worker. Its warnings go back with its result."""
    with (
        _ONE_JOB,
        command_line_messages(for_command_line),
        warnings.catch_warnings(record=True, action="always") as caught,
    ):
        limit_cores(min(distributed.get_worker().state.nthreads, usable_cores()))
        result = run_job(work, shared.content, job.content)
    return _Wrapped(result), [str(r.message) for r in caught if r.category is UserWarning]


def _outcome(future: Any, held: Any) -> Any:
    try:
        result, messages = future.result()
    except distributed.KilledWorker as error:
        held.result()  # Raises if the shared value failed, as every job would then fail.
        return TissuefitError(
            f"A job stopped each worker that tried it ({short_reason(error)}). "
            "Give them more memory."
        )
    for message in messages:
        warnings.warn(message, stacklevel=2)
    return result.content

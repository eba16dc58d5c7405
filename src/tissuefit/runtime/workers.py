"""Where jobs run: in this process, or on a Dask cluster. The code of a job is the same on both."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from tissuefit.common.errors import OutputError, TissuefitError, WeightsError

if TYPE_CHECKING:
    from distributed import Client

#: A Dask scheduler's address, a client of one, or None for this process.
type Scheduler = "str | Client | None"


class Workers:
    """This process alone."""

    is_remote = False

    def place(self, path: Path) -> Path:
        """A path as the workers must be given it."""
        return path

    def each[Shared, Job, Result](
        self, work: Callable[[Shared, Job], Result], shared: Shared, jobs: Sequence[Job]
    ) -> Generator[tuple[int, Result | TissuefitError]]:
        """Each job's index with its result or refusal, as they finish.

        What would stop every job, such as a full disk, is raised.
        """
        for index, job in enumerate(jobs):
            yield index, attempt(work, shared, job)


HERE = Workers()


def attempt[Shared, Job, Result](
    work: Callable[[Shared, Job], Result], shared: Shared, job: Job
) -> Result | TissuefitError:
    try:
        return work(shared, job)
    except OutputError, WeightsError:
        raise
    except TissuefitError as error:
        return error


@contextmanager
def workers_of(scheduler: Scheduler) -> Iterator[Workers]:
    if scheduler is None:
        yield HERE
        return
    if not find_spec("distributed"):
        raise TissuefitError(
            f"--scheduler {scheduler}: needs the cluster extra. In the tissuefit checkout: "
            'pip install ".[cluster]"'
        )
    from tissuefit.runtime.cluster import Cluster, connected

    with connected(scheduler) as client:
        yield Cluster(client)

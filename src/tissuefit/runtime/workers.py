"""Where jobs run: in this process, or on a Dask cluster. The code of a job is the same on both."""

from collections.abc import Callable, Generator, Sequence
from pathlib import Path

from tissuefit.common.errors import OutputError, TissuefitError, WeightsError


class Workers:
    """Runs jobs one after another in this process. ``Cluster`` runs them on Dask."""

    is_remote = False

    def shared_path(self, path: Path) -> Path:
        """A path in the form that the workers need."""
        return path

    def each[Shared, Job, Result](
        self, work: Callable[[Shared, Job], Result], shared: Shared, jobs: Sequence[Job]
    ) -> Generator[tuple[int, Result | TissuefitError]]:
        """Run ``work(shared, job)`` for each job, and yield its index and its result or error.

        An error that would stop every job, such as a full disk, is raised.
        """
        for index, job in enumerate(jobs):
            yield index, run_job(work, shared, job)


THIS_PROCESS = Workers()


def run_job[Shared, Job, Result](
    work: Callable[[Shared, Job], Result], shared: Shared, job: Job
) -> Result | TissuefitError:
    """The job's result, or the error that concerns this job alone."""
    try:
        return work(shared, job)
    except OutputError, WeightsError:
        raise
    except TissuefitError as error:
        return error

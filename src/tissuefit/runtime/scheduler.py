"""Choosing the workers of a run: this process, or the Dask cluster that the user named."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import TYPE_CHECKING

from tissuefit.common.arguments import argument
from tissuefit.common.errors import TissuefitError
from tissuefit.runtime.workers import THIS_PROCESS, Workers

if TYPE_CHECKING:
    from distributed import Client

#: A Dask scheduler's address, a client of one, or None for this process.
type Scheduler = str | Client | None


@contextmanager
def connect_workers(scheduler: Scheduler) -> Iterator[Workers]:
    """The workers to run jobs on. Dask is imported only if a scheduler is given."""
    if scheduler is None:
        yield THIS_PROCESS
        return
    if not find_spec("distributed"):
        raise TissuefitError(
            f"{argument('scheduler', scheduler)}: needs the cluster extra. In the tissuefit "
            "checkout: "
            'pip install ".[cluster]"'
        )
    from tissuefit.runtime.cluster import Cluster, connected

    with connected(scheduler) as client:
        yield Cluster(client)

"""How many cores this process may use."""

import os
import sys
from functools import cache as once
from numbers import Integral

from tissuefit.common.arguments import for_interface
from tissuefit.common.errors import TissuefitError

CORES_VARIABLE = "TISSUEFIT_CORES"
#: What SLURM, PBS, Grid Engine and LSF grant a job. Not every site enforces it.
_SCHEDULER_VARIABLES = ("SLURM_CPUS_PER_TASK", "NCPUS", "NSLOTS", "LSB_DJOB_NUMPROC")


def limit_cores(count: int) -> None:
    """Limit the number of CPU cores that tissuefit uses. Call this before a model first runs.

    Args:
        count: The most cores to use.

    Raises:
        TissuefitError: If ``count`` is not a whole number from 1.

    Example:
        >>> tissuefit.limit_cores(4)
    """
    if not (isinstance(count, Integral) and count > 0):
        given = for_interface(python=f"limit_cores({count!r})", command_line=f"--cores {count}")
        raise TissuefitError(f"{given}: give a whole number from 1.")
    os.environ[CORES_VARIABLE] = str(count)
    limit_library_threads()


def usable_cores() -> int:
    """The fewest cores that the user, a job scheduler, a container and the CPU affinity allow."""
    cap = os.environ.get(CORES_VARIABLE, "")
    if cap and not (cap.isdecimal() and int(cap)):
        raise TissuefitError(f"{CORES_VARIABLE}={cap}: give a whole number from 1, or unset it.")
    stated = (os.environ.get(name, "") for name in (CORES_VARIABLE, *_SCHEDULER_VARIABLES))
    return min(
        [
            _cores_allowed_by_system(),
            *(int(text) for text in stated if text.isdecimal() and int(text)),
        ]
    )


def limit_library_threads() -> None:
    """Limit the thread pools of the loaded libraries to ``usable_cores``."""
    import cv2
    from threadpoolctl import ThreadpoolController

    count = usable_cores()
    if cv2.getNumThreads() > count:
        cv2.setNumThreads(count)
    if (torch := sys.modules.get("torch")) and torch.get_num_threads() > count:
        torch.set_num_threads(count)
    for pool in ThreadpoolController().lib_controllers:
        if pool.num_threads > count:
            pool.set_num_threads(count)


@once
def _cores_allowed_by_system() -> int:
    import joblib

    return int(joblib.cpu_count())

"""How many cores this process may use."""

import os
import sys
from functools import cache as once
from numbers import Integral

from tissuefit.common.errors import TissuefitError

CAP = "TISSUEFIT_CORES"
#: What SLURM, PBS, Grid Engine and LSF grant a job. Not every site enforces it.
_GRANTS = ("SLURM_CPUS_PER_TASK", "NCPUS", "NSLOTS", "LSB_DJOB_NUMPROC")


def limit_cores(count: int) -> None:
    """Use no more than this many cores. Call it before a model first runs."""
    if not (isinstance(count, Integral) and count > 0):
        raise TissuefitError(f"--cores {count}: give a whole number from 1.")
    os.environ[CAP] = str(count)
    hold_libraries()


def cores() -> int:
    """The least of the user's cap, a scheduler's grant, a container's quota and the affinity."""
    cap = os.environ.get(CAP, "")
    if cap and not (cap.isdecimal() and int(cap)):
        raise TissuefitError(f"{CAP}={cap}: give a whole number from 1, or unset it.")
    stated = (os.environ.get(name, "") for name in (CAP, *_GRANTS))
    return min([_allowed(), *(int(text) for text in stated if text.isdecimal() and int(text))])


def hold_libraries() -> None:
    """Keep the thread pools of the libraries that are loaded within ``cores``."""
    import cv2
    from threadpoolctl import ThreadpoolController

    count = cores()
    if cv2.getNumThreads() > count:
        cv2.setNumThreads(count)
    if (torch := sys.modules.get("torch")) and torch.get_num_threads() > count:
        torch.set_num_threads(count)
    for pool in ThreadpoolController().lib_controllers:
        if pool.num_threads > count:
            pool.set_num_threads(count)


@once
def _allowed() -> int:
    import joblib

    return int(joblib.cpu_count())

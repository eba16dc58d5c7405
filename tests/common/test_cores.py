import os

import pytest

from tests.helpers import python
from tissuefit import TissuefitError
from tissuefit.common.cores import usable_cores


@pytest.mark.parametrize("name", ["TISSUEFIT_CORES", "SLURM_CPUS_PER_TASK", "NSLOTS"])
def test_a_cap_or_grant_lowers_the_count_and_never_raises_it(name, monkeypatch):
    monkeypatch.setenv(name, "1")
    assert usable_cores() == 1
    monkeypatch.setenv(name, "9999")
    assert usable_cores() <= os.cpu_count()


def test_a_wrong_cap_is_named(monkeypatch):
    monkeypatch.setenv("TISSUEFIT_CORES", "all")
    with pytest.raises(TissuefitError, match="TISSUEFIT_CORES=all"):
        usable_cores()


def test_the_cap_reaches_every_library(model_file):
    script = """
import sys, cv2, threadpoolctl, tissuefit
tissuefit.limit_cores(1)
compiled = tissuefit.load(sys.argv[1], device="cpu")._classifier.runner().compiled
pools = [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]
print({compiled.get_property("INFERENCE_NUM_THREADS"), cv2.getNumThreads(), *pools})
"""
    result = python("-c", script, model_file, OMP_NUM_THREADS=2, OPENBLAS_NUM_THREADS=2)
    assert result.stdout.strip() == "{1}"

"""Timing whole processes, and printing tables."""

import subprocess
import sys
import tempfile
import time
from typing import NamedTuple

import psutil

TISSUEFIT = (sys.executable, "-m", "tissuefit")


class Cost(NamedTuple):
    seconds: float
    #: The peak of the resident memory of the process and its children, sampled every 50 ms.
    gigabytes: float


def run(*command, **options):
    peak, start = 0, time.perf_counter()
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen([*map(str, command)], stdout=log, stderr=log, **options)
        while process.poll() is None:
            try:
                parent = psutil.Process(process.pid)
                family = [parent, *parent.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))
                process.wait(0.05)
            except psutil.Error, subprocess.TimeoutExpired:
                continue
        seconds = time.perf_counter() - start
        if process.returncode:
            log.seek(0)
            sys.exit(f"{command} failed:\n{log.read().decode()}")
    return Cost(seconds, peak / 1e9)


def timed(call, *arguments, **options):
    """Its result, and its seconds."""
    start = time.perf_counter()
    return call(*arguments, **options), time.perf_counter() - start


def machine():
    import tissuefit  # noqa: F401, I001  (turns OpenVINO's telemetry off, so it comes first)
    import openvino

    return f"{openvino.Core().get_property('CPU', 'FULL_DEVICE_NAME')}, {psutil.cpu_count()} cores"


def header(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)

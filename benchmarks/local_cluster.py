"""A real Dask scheduler and worker processes, on loopback."""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from distributed import Client


@contextmanager
def cluster(workers, cores):
    """Yields a client, and each worker's process by its address."""
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))

        def start(*words):
            command = [
                sys.executable,
                "-m",
                "dask",
                *words,
                "--host",
                "127.0.0.1",
                "--no-dashboard",
            ]
            command += ["--scheduler-file", "scheduler.json", "--dashboard-address", "127.0.0.1:0"]
            process = subprocess.Popen(command, cwd=scratch, stderr=subprocess.DEVNULL)
            stack.callback(process.wait)
            stack.callback(process.kill)
            return process

        start("scheduler", "--port", "0")
        options = "--nthreads", str(cores), "--no-nanny", "--local-directory", scratch
        processes = [start("worker", *options, "--name", f"w{n}") for n in range(workers)]
        while not ((file := scratch / "scheduler.json").exists() and file.stat().st_size):
            time.sleep(0.1)
        address = json.loads(file.read_text())["address"]
        client = stack.enter_context(Client(address, set_as_default=False))
        client.wait_for_workers(workers, 60)
        found = client.scheduler_info()["workers"]
        yield (
            client,
            {address: processes[int(its["name"][1:])] for address, its in found.items()},
        )


def kill_one_in_mid_job(client, processes, folder):
    """Wait until a slide is finished, and then kill a worker that is working on another."""
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        if any(folder.glob("[!.]*")):
            for address, stacks in client.call_stack().items():
                if "map_slide" in str(stacks):
                    processes[address].kill()
                    return
        time.sleep(0.02)
    raise TimeoutError("No worker was seen mapping.")

"""What a slide costs on a Dask cluster beyond its own work, and a cohort with a killed worker.

The cluster is on loopback, so the figures leave out a network and shared storage.
"""

import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import tissuefit
from benchmarks.datasets import DATA, halves, tiles_by_class
from benchmarks.local_cluster import cluster, kill_one_in_mid_job
from benchmarks.measure import header, machine, row, timed
from benchmarks.mosaic import mosaic, write_slide


def copies(folder, side, count):
    folder.mkdir()
    picture, _ = mosaic(tiles_by_class(halves("kather2016")[1]), [1] * 8, side, 400, seed=3)
    write_slide(folder / "0.tif", picture, 0.5)
    for index in range(1, count):
        shutil.copy(folder / "0.tif", folder / f"{index}.tif")
    return folder


def main(folder):
    print(machine())
    model = tissuefit.fit(DATA / "kather2019-val", fast=True, mpp=0.5)
    small, large = copies(folder / "small", 900, count := 60), copies(folder / "large", 3000, 6)
    here, local = timed(model.map_all, small, folder / "a")
    header("Run", "Seconds a slide", "Equal to local")
    row("Local", f"{local / count:.3f}", "")
    with cluster(workers=1, cores=2) as (client, _):
        model.map_all(small / "0.tif", folder / "warm", scheduler=client)
        there, remote = timed(model.map_all, small, folder / "b", scheduler=client)
        row("One worker with both cores", f"{remote / count:.3f}", there == here)
    again, resumed = timed(model.map_all, small, folder / "a")
    row("All done: the client's checks and tables", f"{resumed / count:.3f}", again == here)
    with cluster(workers=2, cores=1) as (client, processes), ThreadPoolExecutor(1) as helper:
        mapping = helper.submit(model.map_all, large, folder / "c", scheduler=client)
        kill_one_in_mid_job(client, processes, folder / "c")
        row("Two workers, one killed", "", mapping.result() == model.map_all(large, folder / "d"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))

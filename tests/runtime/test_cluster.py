"""A real scheduler and two worker processes, whose working folder is not the client's."""

import shutil
import socket
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest

import tissuefit
from benchmarks.local_cluster import cluster, kill_one_in_mid_job
from benchmarks.mosaic import write_slide
from tests.helpers import damage_tile, everything_under, python, read_csv
from tissuefit import TissuefitError


@pytest.fixture(scope="module")
def running(model):
    with cluster(workers=2, cores=1) as found:
        yield found


def test_fit_and_embed_give_what_they_do_locally(
    running, model, tiny_resnet, train, slide, tmp_path, monkeypatch
):
    monkeypatch.chdir(train.parent)
    options = {"encoder": tiny_resnet, "levels": [56], "device": "cpu"}
    assert (
        tissuefit.fit(train.name, mpp=0.5, scheduler=running[0], **options).info() == model.info()
    )
    here, there = (
        tissuefit.embed(slide, tmp_path / name, scheduler=scheduler, **options)["two"]
        for name, scheduler in {"here": None, "there": running[0].scheduler.address}.items()
    )
    with h5py.File(here) as expected, h5py.File(there) as found:
        assert all(np.array_equal(found[key], expected[key]) for key in ("features", "coords"))


def test_a_workers_warnings_and_refusals_reach_the_user(running, model_file, picture, tmp_path):
    damage_tile(write_slide(tmp_path / "torn.tif", picture, 0.5, 1), 0, 2, 1)
    write_slide(tmp_path / "dark.tif", picture // 20, 0.5, 1)
    command = "map", model_file, "torn.tif", "dark.tif", "-o", "out", "--scheduler"
    result = python("-m", "tissuefit", *command, running[0].scheduler.address, cwd=tmp_path)
    assert result.returncode == 1
    assert "torn.tif: 1 damaged tile" in result.stderr
    assert "dark.tif: is mostly black" in result.stderr
    statuses = [row["status"] for row in read_csv(tmp_path / "out" / "slides.csv")]
    assert statuses == ["failed", "damaged"]


def test_results_equal_local_ones_after_a_worker_is_killed(running, model, picture, tmp_path):
    (slides := tmp_path / "slides").mkdir()
    write_slide(slides / "0.tif", np.tile(picture, (2, 2, 1)), 0.5, 2)
    for index in range(1, 5):
        shutil.copy(slides / "0.tif", slides / f"{index}.tif")
    with ThreadPoolExecutor(1) as helper:
        mapping = helper.submit(model.map_all, slides, tmp_path / "there", scheduler=running[0])
        kill_one_in_mid_job(*running, tmp_path / "there")
        assert mapping.result() == model.map_all(slides, tmp_path / "here")
    assert len(running[0].nthreads()) == 1
    here, there = (
        {path.relative_to(root): content for path, content in everything_under(root).items()}
        for root in (tmp_path / "here", tmp_path / "there")
    )
    assert here.keys() == there.keys()
    # Each OME-TIFF has an id of its own.
    assert [name for name in here if name.suffix != ".tif" and here[name] != there[name]] == []


def test_an_absent_scheduler_is_named(model, slide, tmp_path, monkeypatch):
    monkeypatch.setattr("tissuefit.runtime.cluster._CONNECT_SECONDS", 0.2)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(TissuefitError, match=f"{address}': cannot be reached"):
            model.map_all(slide, tmp_path / "out", scheduler=address)
    assert not (tmp_path / "out").exists()


def test_a_cluster_that_has_lost_all_its_workers_is_not_awaited_for_ever(
    model, slide, picture, tmp_path, monkeypatch
):
    def after_one_slide(client):
        return {} if (tmp_path / "out" / "two").exists() else real(client)

    monkeypatch.setattr("tissuefit.runtime.cluster._DESERTED_SECONDS", 0.1)
    other = write_slide(tmp_path / "other.tif", picture[::-1], 0.5)
    with cluster(workers=1, cores=1) as (client, *_):
        real = type(client).nthreads
        monkeypatch.setattr(type(client), "nthreads", after_one_slide)
        with pytest.raises(TissuefitError, match="walltime"):
            model.map_all([slide, other], tmp_path / "out", scheduler=client)
    assert (tmp_path / "out" / "two" / "summary.json").exists()

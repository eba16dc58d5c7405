"""A cohort that is killed, interrupted, out of space, or run twice at once."""

import errno
import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress

import pytest

import tissuefit
from benchmarks.mosaic import write_slide
from tests.helpers import read_csv
from tissuefit import TissuefitError
from tissuefit.cohort import embed as embedding
from tissuefit.cohort import run
from tissuefit.common.locks import lock_folder
from tissuefit.mapping import writers

NAMES = ["a", "b", "c", "d"]


@pytest.fixture
def slides(picture, tmp_path):
    (tmp_path / "slides").mkdir()
    for index, name in enumerate(NAMES):
        write_slide(tmp_path / "slides" / f"{name}.tif", picture[:, : 700 + 150 * index], 0.5, 2)
    return tmp_path / "slides"


@pytest.fixture
def mapped(monkeypatch):
    """The slides that are really mapped. One that is in ``mapped.stop`` is interrupted."""

    class Log(list):
        stop = None

    log, real = Log(), run.map_slide

    def map_slide(classifier, path, *rest):
        if path.stem == log.stop:
            log.stop = None
            raise KeyboardInterrupt
        log.append(path.stem)
        return real(classifier, path, *rest)

    monkeypatch.setattr(run, "map_slide", map_slide)
    return log


def start(*words):
    command = [sys.executable, "-m", "tissuefit", *map(str, words)]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)


def test_a_killed_run_resumes_to_the_tables_of_a_whole_one(
    model, model_file, slides, mapped, tmp_path
):
    process = start("map", model_file, slides, "-o", out := tmp_path / "out")
    while not (out / "a").exists():
        time.sleep(0.005)
    process.kill()
    process.communicate()
    done = sorted(folder.name for folder in out.glob("[!.]*/"))
    (out / ".tissuefit-slide-0badf00d").mkdir()
    shutil.copy(out / "a" / "summary.json", out / ".tissuefit-slide-0badf00d")
    assert all(len(list((out / name).iterdir())) == 6 for name in done)

    assert list(model.map_all(slides, out)) == NAMES == done + mapped
    assert mapped
    assert not list(out.glob(".*"))
    model.map_all(slides, tmp_path / "whole")
    assert read_csv(out / "areas.csv") == read_csv(tmp_path / "whole" / "areas.csv")


def test_after_ctrl_c_the_tables_say_what_is_missing(model, slides, mapped, tmp_path):
    mapped.stop = "c"
    with pytest.raises(KeyboardInterrupt):
        model.map_all(slides, tmp_path / "out")
    rows = read_csv(tmp_path / "out" / "slides.csv")
    assert [row["status"] for row in rows] == ["ok", "ok", "unfinished", "unfinished"]
    model.map_all(slides, tmp_path / "out")
    assert mapped == NAMES
    assert {row["status"] for row in read_csv(tmp_path / "out" / "slides.csv")} == {"ok"}


def test_overwriting_maps_everything_once_even_if_it_is_interrupted(
    model, slides, mapped, tmp_path
):
    model.map_all(slides, tmp_path / "out")
    mapped.stop = "c"
    with pytest.raises(KeyboardInterrupt):
        model.map_all(slides, tmp_path / "out", overwrite=True)
    for _ in range(2):
        model.map_all(slides, tmp_path / "out", overwrite=True)
    assert mapped == NAMES * 3


def test_only_the_same_model_slide_and_settings_are_skipped(
    model, unseen, slides, mapped, tmp_path
):
    model.map_all(slides, out := tmp_path / "out")
    os.utime(slides / "b.tif", (0, 0))
    (out / "c" / "mask.ome.tif").unlink()
    model.map_all(slides, out)
    assert mapped == [*NAMES, "b", "c"]

    for changed in ({"probabilities": True}, {"mpp": 0.4, "force_mpp": True}, {"vote": 28}):
        with pytest.raises(TissuefitError, match="overwrite=True"):
            model.map_all(slides, out, **changed)
    with pytest.raises(TissuefitError, match="overwrite=True"):
        model.update(unseen).map_all(slides, out)


def test_each_slide_that_changes_between_runs_has_one_true_row(
    model, slides, picture, mapped, tmp_path
):
    model.map_all(slides, out := tmp_path / "out")
    (slides / "a.tif").rename(slides / "renamed.tif")
    (slides / "b.tif").unlink()
    os.truncate(slides / "c.tif", 5000)
    write_slide(slides / "d.tif", picture[:, :750], 0.5, 2)
    with pytest.raises(tissuefit.SlidesFailedError), pytest.warns(UserWarning) as said:  # noqa: PT030
        model.map_all(slides, out)
    assert any("no longer there" in str(warning.message) for warning in said)
    rows = {row["slide"]: row for row in read_csv(out / "slides.csv")}
    statuses = {name: row["status"] for name, row in rows.items()}
    assert statuses == {"b": "failed", "c": "failed", "d": "ok", "renamed": "ok"}
    assert float(rows["d"]["share_pink"]) < 0.02
    assert mapped == [*NAMES, "c", "d"]

    shutil.rmtree(out / "b")
    (slides / "c.tif").unlink()
    shutil.rmtree(out / "c")
    model.map_all(slides, out)
    assert [row["file"] for row in read_csv(out / "slides.csv")] == ["d.tif", "renamed.tif"]


def test_the_only_slide_fails_in_the_table_only_if_it_has_changed(model, slides, tmp_path):
    model.map_all(slides / "a.tif", out := tmp_path / "out")
    with pytest.raises(TissuefitError, match="force_mpp=True"):
        model.map_all(slides / "a.tif", out, mpp=2)
    assert read_csv(out / "slides.csv")[0]["status"] == "ok"
    os.truncate(slides / "a.tif", 100)
    with pytest.raises(tissuefit.SlidesFailedError):
        model.map_all(slides / "a.tif", out)
    assert read_csv(out / "slides.csv")[0]["status"] == "failed"


def test_a_kill_loses_no_patient(model, model_file, slides, tmp_path):
    (slides / "first.csv").write_text("slide,patient\na,P1\nb,P2\nc,P2")
    (slides / "second.csv").write_text("slide,patient\nd,P3")
    process = start("map", model_file, slides / "first.csv", "-o", out := tmp_path / "out")
    while not (out / "a").exists():
        time.sleep(0.005)
    process.kill()
    process.communicate()
    model.map_all(slides / "second.csv", out)
    first, second, third = read_csv(out / "patients.csv")
    assert (first["patient"], first["status"], third["status"]) == ("P1", "ok", "ok")
    assert "slide c: unfinished" in second["status"]


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK])
def test_a_file_system_without_locks_still_works(model, slides, tmp_path, monkeypatch, code):
    def flock(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr("fcntl.flock", flock)
    assert list(model.map_all(slides, tmp_path / "out")) == NAMES
    assert not list((tmp_path / "out").glob(".*"))
    with lock_folder(tmp_path / "out"), pytest.raises(TissuefitError, match="another run"):
        lock_folder(tmp_path / "out", wait=False).__enter__()


def test_no_folder_has_a_name_that_windows_keeps_for_a_device(model, slide, tmp_path):
    names = "CON", "nul.1", "com1", "Contour"
    copies = [shutil.copy(slide, tmp_path / f"{name}.tif") for name in names]
    with pytest.warns(UserWarning, match="one scan under two names"):
        found = model.map_all(copies, tmp_path / "out")
    assert list(found) == ["CON_", "nul_.1", "com1_", "Contour"]


def test_a_slide_that_has_gone_does_not_stop_the_rest(model, slides, mapped, tmp_path):
    (table := slides / "t.csv").write_text("slide,patient\na.tif,1\nb.tif,2")
    model.map_all(slides / "a.tif", tmp_path / "out")
    (slides / "a.tif").unlink()
    with pytest.warns(UserWarning, match="Going on"), pytest.raises(tissuefit.SlidesFailedError):
        model.map_all(table, tmp_path / "out")
    assert mapped == ["a", "b"]


def test_a_full_disk_stops_the_run_and_loses_nothing(model, slides, mapped, tmp_path, monkeypatch):
    def fill_at_the_third(*arguments):
        if len(mapped) == 3:
            raise OSError(errno.ENOSPC, "No space left on device")
        write_mask(*arguments)

    write_mask = writers.write_mask
    monkeypatch.setattr(writers, "write_mask", fill_at_the_third)
    with pytest.raises(TissuefitError, match="No space left"):
        model.map_all(slides, tmp_path / "out")
    assert sorted(p.name for p in (tmp_path / "out").iterdir() if p.is_dir()) == ["a", "b"]
    model.map_all(slides, tmp_path / "out")
    assert mapped == ["a", "b", "c", "c", "d"]


def test_two_runs_on_one_folder_and_one_cache_take_turns(model_file, slides, tmp_path, monkeypatch):
    monkeypatch.setenv("TISSUEFIT_CACHE", str(tmp_path / "cache"))
    halves = [[slides / f"{name}.tif" for name in names] for names in ("abc", "cd")]
    runs = [start("map", model_file, *half, "-o", tmp_path / "out") for half in halves]
    said = "".join(run.communicate()[1] for run in runs)
    assert [run.returncode for run in runs] == [0, 0], said
    assert said.count("Already mapped: 1 of") == 1
    assert [row["slide"] for row in read_csv(tmp_path / "out" / "slides.csv")] == NAMES


def test_embedding_resumes_too(tiny_resnet, slides, tmp_path, monkeypatch):
    def embed(**options):
        return tissuefit.embed(
            slides, tmp_path / "out", encoder=tiny_resnet, keep_ink=True, **options
        )

    def stop_at_the_third(*arguments):
        done.append(arguments[1].slide.path.stem)
        if len(done) == 3:
            raise KeyboardInterrupt
        real(*arguments)

    done, real = [], embedding._embed
    monkeypatch.setattr(embedding, "_embed", stop_at_the_third)
    with pytest.raises(KeyboardInterrupt):
        embed(levels=[56])
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["a.h5", "b.h5"]
    assert list(embed(levels=[56])) == NAMES
    assert done == ["a", "b", "c", "c", "d"]
    with pytest.raises(TissuefitError, match="overwrite=True"):
        embed(levels=[32])
    shutil.copy(slides / "d.tif", slides / "a.tif")
    (slides / "b.tif").rename(slides / "e.tif")
    embed(levels=[56])
    assert done[5:] == ["a"]
    assert sorted(path.stem for path in (tmp_path / "out").iterdir()) == ["a", "c", "d", "e"]


@pytest.mark.filterwarnings("ignore:Going on")
def test_a_patients_missing_slide_is_remembered_until_its_table_changes(model, slides, tmp_path):
    def status_after(name, rows):
        (slides / name).write_text(f"slide,patient\n{rows}")
        with suppress(tissuefit.SlidesFailedError):
            model.map_all(slides / name, tmp_path / "out")
        return read_csv(tmp_path / "out/patients.csv")[0]["status"]

    lost = "slide 1: failed; slide lost: failed"
    assert status_after("1.csv", "a.tif,A\nlost.tif,A\nabsent/1.dcm,A") == lost
    assert status_after("2.csv", "c.tif,B") == lost
    with pytest.warns(UserWarning, match="gives no patient"):
        assert status_after("1.csv", "a.tif,A\nlost.tif,NA") == "ok"


@pytest.mark.filterwarnings("ignore:Going on")
def test_a_finished_download_or_a_moved_slide_has_one_row(model, slides, mapped, tmp_path):
    (slides / "b.tif").rename(slides / "b.tif.partial")
    (table := slides / "t.csv").write_text("slide,patient\na.tif,1\nb,2")
    with pytest.raises(tissuefit.SlidesFailedError):
        model.map_all(table, tmp_path / "out")
    (slides / "b.tif.partial").rename(slides / "b.tif")
    assert list(model.map_all(table, tmp_path / "out")) == ["a", "b"]
    (slides / "new").mkdir()
    for old, new in {"a": "x", "b": "y"}.items():
        (slides / f"{old}.tif").rename(slides / "new" / f"{new}.tif")
    table.write_text("slide,patient\nnew/x.tif,1\nnew/y.tif,2")
    model.map_all(table, tmp_path / "out")
    assert [row["slide"] for row in read_csv(tmp_path / "out/slides.csv")] == ["x", "y"]
    assert mapped == ["a", "b"]

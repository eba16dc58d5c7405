import csv

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import python
from tissuefit import TissuefitError
from tissuefit.common.outputs import check_writable, staged_file, staged_folder, write_csv


def write_then_fail(folder):
    with staged_folder(folder) as scratch:
        (scratch / "result").write_text("half")
        raise OSError(28, "No space left on device")


def test_a_failed_write_leaves_nothing_not_even_its_folders(tmp_path):
    with pytest.raises(TissuefitError, match="No space left"):
        write_then_fail(tmp_path / "new" / "deeper")
    assert list(tmp_path.iterdir()) == []


def test_a_failed_write_keeps_the_earlier_file(tmp_path):
    (tmp_path / "result").write_text("whole")
    with pytest.raises(TissuefitError):
        write_then_fail(tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["whole"]


def test_overwriting_replaces_only_our_file(tmp_path):
    (tmp_path / "result").write_text("old")
    (tmp_path / "notes").write_text("mine")
    with staged_file(tmp_path / "result", overwrite=True) as scratch:
        scratch.write_text("new")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {
        "result": "new",
        "notes": "mine",
    }


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        ("file", "already exists"),
        ("absent/../file", "already exists"),
        (".", "is a folder"),
        ("file/below", "cannot be written"),
    ],
)
def test_unusable_outputs_are_refused(tmp_path, target, cause):
    (tmp_path / "file").touch()
    with pytest.raises(TissuefitError, match=cause):
        check_writable(tmp_path / target, overwrite=False)


@given(st.lists(st.tuples(*[st.text('a ,;"\n\ré').map("x".__add__)] * 2), max_size=5))
def test_the_csv_module_reads_back_any_text(tmp_path_factory, rows):
    write_csv(file := tmp_path_factory.mktemp("table") / "t.csv", ["a", "b,c"], rows)
    with file.open(newline="", encoding="utf-8") as opened:
        assert list(csv.reader(opened)) == [["a", "b,c"], *map(list, rows)]


def test_text_is_not_a_formula_in_a_table(tmp_path):
    write_csv(tmp_path / "t.csv", ["a", "b", "c"], [["=SUM(A1)", -1.5, 'x,"y"']])
    with (tmp_path / "t.csv").open(newline="") as file:
        assert list(csv.reader(file))[1] == ["'=SUM(A1)", "-1.5", 'x,"y"']


def test_the_scratch_folder_of_a_killed_run_goes_with_the_next_write(tmp_path):
    script = (
        "import os, pathlib, sys; from tissuefit.common.outputs import staged_folder\n"
        "with staged_folder(pathlib.Path(sys.argv[1])): os._exit(9)"
    )
    python("-c", script, tmp_path)
    [abandoned] = tmp_path.iterdir()
    (tmp_path / ".tissuefit-notes").mkdir()
    with staged_folder(tmp_path) as first, staged_folder(tmp_path):
        assert first.exists()
        assert not abandoned.exists()
    assert [path.name for path in tmp_path.iterdir()] == [".tissuefit-notes"]

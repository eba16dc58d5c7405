"""One patient is one group, however a spreadsheet has saved the table."""

import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tissuefit
from tests.helpers import DRAWN, read_csv, write_geojson
from tissuefit import TissuefitError
from tissuefit.data.groups import group_key
from tissuefit.data.labelled import LabelSelection, read_labelled


@given(st.integers(0, 10**6), st.integers(0, 10**6), st.sampled_from(["", "P", "S21-"]))
def test_spellings_of_a_number_are_one_group_and_other_numbers_are_not(first, second, prefix):
    spellings = [f"{prefix}{first}", f"{prefix.lower()}{first:09}", f" {prefix}{first} "]
    assert len({*map(group_key, spellings)}) == 1
    assert group_key(f"{first}.0") == group_key(str(first))
    assert (group_key(f"{prefix}{first}") == group_key(f"{prefix}{second}")) == (first == second)


def write_table(path, train, group_of, label_of=str, separator=",", encoding="utf-8"):
    rows = [
        [str(file), label_of(file.parent.name), group_of(file)]
        for file in sorted(train.glob("*/*"))
    ]
    lines = map(separator.join, [["path", "label", "group"], *rows])
    path.write_text("\n".join(lines), encoding, newline="\r\n")
    return path


def test_leading_zeros_do_not_split_a_patient(train, tiny_resnet, tmp_path):
    def group_of(file):
        return str(int(file.stem) % 3).zfill(3 if file.parent.name == "blue" else 1)

    table = write_table(tmp_path / "t.csv", train, group_of)
    model = tissuefit.fit(table, encoder=tiny_resnet, levels=[56])
    assert model.expected.groups == model.info()["training_groups"] == 3
    assert model.evaluate(table).metrics["split"]["groups"] == 3


@pytest.mark.parametrize(
    ("name", "separator", "encoding"),
    [("t.csv", ";", "cp1252"), ("t.txt", "\t", "utf-16"), ("t.csv", ",", "utf-8-sig")],
)
def test_excels_encodings_give_the_same_classes(train, tmp_path, name, separator, encoding):
    label_of = {"blue": "Stroma lâche", "pink": "Nécrose", "purple": "Œdème"}.get
    table = write_table(tmp_path / name, train, lambda file: "1", label_of, separator, encoding)
    labels = {example.label for example in read_labelled(table, LabelSelection()).examples}
    assert labels == {"Stroma lâche", "Nécrose", "Œdème"}


def test_a_patient_may_be_called_none(model, slide, tmp_path):
    (tmp_path / "t.csv").write_text(f"slide,patient\n{slide},None")
    model.map_all(tmp_path / "t.csv", tmp_path / "maps")
    assert [row["patient"] for row in read_csv(tmp_path / "maps/patients.csv")] == ["None"]


def test_copies_of_a_scan_are_one_group_and_cannot_be_two_patients(slide, tmp_path):
    for name in "ab":
        shutil.copy(slide, tmp_path / f"{name}.tif")
        write_geojson(tmp_path / f"{name}.geojson", *DRAWN)
    assert {example.group for example in read_labelled(tmp_path, LabelSelection()).examples} == {
        "a"
    }
    (tmp_path / "t.csv").write_text("slide,patient\na.tif,P1\nb.tif,P2")
    with pytest.raises(TissuefitError, match=r"b\.tif: is the same scan as.*'P2' and 'P1'"):
        read_labelled(tmp_path / "t.csv", LabelSelection())


def test_an_older_studios_table_gives_no_patients_by_file_name(slide, tmp_path):
    for name in ("s1", "s01"):
        shutil.copy(slide, tmp_path / f"{name}.tif")
        write_geojson(tmp_path / f"{name}.geojson", *DRAWN)
    (tmp_path / "studio.json").touch()
    (tmp_path / "labelled.csv").write_text("path,patient\ns1.tif,s1\ns01.tif,s01")
    slides = read_labelled(tmp_path / "labelled.csv", LabelSelection()).slides
    assert [its.has_patient for its in slides] == [False, False]

import openpyxl
import pytest

from tests.helpers import save, tissue, write_classes
from tissuefit import TissuefitError
from tissuefit.data.labelled import LabelSelection, read_labelled

CLEAN = "path,label,group\nblue/0.png,blue,p1\npink/0.png,pink,p2\n"


def read_examples(sources, **selection):
    return read_labelled(sources, LabelSelection(**selection)).examples


@pytest.fixture
def folder(tmp_path):
    return write_classes(tmp_path / "data", count=1, names=["blue", "pink"])


def read(folder, text):
    (folder / "labels.csv").write_bytes(text.encode() if isinstance(text, str) else text)
    return read_examples([folder / "labels.csv"])


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\n,,\n\n"),
        CLEAN.replace("/", "\\"),
        CLEAN.replace("path,label,group", " Path,LABEL,Group "),
        CLEAN + CLEAN,
        "\ufeff" + CLEAN,
        "Colon study; batch 2\n\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        'note,label,path,group\n"a, b",blue,blue/0.png,p1\n,pink,pink/0.png,p2',
    ],
)
def test_tables_as_people_save_them(folder, text):
    assert [example[:3] for example in read(folder, text)] == [
        (folder / "blue" / "0.png", "blue", "p1"),
        (folder / "pink" / "0.png", "pink", "p2"),
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("name,class\nblue/0.png,blue\n", "no header"),
        ("file,class\nblue/0.png,blue\n", "needs path and label"),
        ("path,label\n", "no rows"),
        ("path,label,label\n", "two label columns"),
        (CLEAN + "blue/9.png,blue,p1\n", r"line 4.*9\.png is not a file"),
        (CLEAN + "blue/0.png,,p1\n", "line 4: has no label"),
        (CLEAN + "blue/0.png,pink,p1\n", "labelled both"),
        (CLEAN + "blue/0.png,blue,p1,more\n", "more cells"),
        (CLEAN.replace(",pink,", ",Blue,"), "letter case"),
        (CLEAN.replace("p1", '"p1'), "open quotes"),
        (bytes(range(256)), "no header"),
        (CLEAN.replace(",pink,", ",pink\x1b,"), "not plain text"),
    ],
)
def test_a_bad_table_is_refused_by_name_and_cause(folder, text, cause):
    with pytest.raises(TissuefitError, match=f"labels.csv.*{cause}"):
        read(folder, text)


def write_workbook(path, *sheets):
    book = openpyxl.Workbook()
    book.active.append(["Notes on this study"])
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


SHEET = [
    ["Colon study"],
    [],
    [None, "Path", "Label", "Patient ID"],
    [None, "blue\\0.png", "blue ", 7.0],
    [],
    [None, "pink/0.png", "pink", "p2"],
]


def test_a_workbook_reads_as_the_clean_table(folder):
    found = read_examples([write_workbook(folder / "labels.XLSX", SHEET)])
    assert found == read(folder, CLEAN.replace("p1", "7"))


def test_a_workbook_with_two_lists_is_ambiguous(folder):
    with pytest.raises(TissuefitError, match=r"labels\.xlsx.*'Sheet1' and 'Sheet2'"):
        read_examples([write_workbook(folder / "labels.xlsx", SHEET, SHEET)])


def test_classes_can_be_merged_and_ignored(train):
    found = read_examples([train], merge={"dark": ["blue", "purple"]}, ignore="pink")
    assert [example.label for example in found] == ["dark"] * 24


@pytest.mark.parametrize(
    ("names", "alike"),
    [
        (("Tumor", "Tumour"), True),
        (("Immune cells", "immune_cell"), True),
        (("Stroma", "Stomra"), True),
        (("Gleason 3", "Gleason 4"), False),
        (("CD8 cells+", "CD8 cells-"), False),
        (("Tumor", "Non-tumor"), False),
        (("lung_aca", "lung_scc"), False),
        (("Grade II", "Grade III"), False),
    ],
)
def test_near_duplicate_names_are_flagged(folder, recwarn, names, alike):
    read(folder, CLEAN.replace(",blue,", f",{names[0]},").replace(",pink,", f",{names[1]},"))
    assert ["merge=" in str(warning.message) for warning in recwarn] == [True] * alike


def test_sidecar_files_do_not_make_class_folders_into_slides(folder):
    (folder / "blue" / "0.json").write_text('{"x": 1024, "y": 512}')
    assert len(read_examples([folder])) == 2


def test_clutter_is_ignored_and_nested_folders_are_searched(folder):
    for name in (
        ".DS_Store",
        "blue/._0.png",
        "blue/Thumbs.db",
        "blue/notes.txt",
        "__MACOSX/blue/0.png",
    ):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("clutter")
    (folder / ".ipynb_checkpoints").mkdir()
    save(folder / "pink" / "case 1" / "1.TIF", tissue("pink"))
    found = [(example.source.name, example.label) for example in read_examples([folder])]
    assert found == [("0.png", "blue"), ("0.png", "pink"), ("1.TIF", "pink")]


def test_an_image_in_no_class_is_reported(folder):
    save(folder / "overview.png", tissue("pink"))
    with pytest.warns(UserWarning, match="overview.png"):
        assert len(read_examples([folder])) == 2


def test_splits_are_not_taken_for_classes(tmp_path):
    for split in ("train", "Test"):
        write_classes(tmp_path / split, count=1)
    with pytest.raises(TissuefitError, match="splits, not classes"):
        read_examples([tmp_path])

"""Every core gets its own place and patient, or the run stops."""

import cv2
import numpy as np
import openpyxl
import pandas as pd
import pytest
import shapely

import tissuefit
from benchmarks.drawn_maps import DOWNSAMPLE, draw_array, write_drawn_map
from tests.helpers import everything_under, feature, write_geojson
from tissuefit import TissuefitError
from tissuefit.measures.tma.grid import fit_grids
from tissuefit.measures.tma.pieces import find_pieces

#: Its blank corner shows which way up it is.
LAYOUT = np.array(
    [
        ["", "P1", "P1", "P2", "P2"],
        ["P3", "P3", "007", "P5", "P5"],
        ["P6", "P6", "Control", "P7", "P8"],
        ["P9", "P9", "P10", "P10", "7"],
    ],
    object,
)
TURNS = {
    "top-left": lambda a: a,
    "top-right": np.fliplr,
    "bottom-left": np.flipud,
    "bottom-right": lambda a: np.rot90(a, 2),
    "top-left-down": np.transpose,
    "top-right-down": lambda a: np.rot90(a, -1),
    "bottom-left-up": np.rot90,
    "bottom-right-up": lambda a: np.rot90(a, 2).T,
}


def write_grid(path, grid):
    path.parent.mkdir(exist_ok=True)
    path.write_text("\n".join(map(",".join, grid)))
    return path


def write_array(folder, grid, lost=()):
    """The map of this grid. P1's and P9's cores are tumour, and the others are stroma."""
    present = grid != ""
    for place in lost:
        present[place] = False
    mask, centres = draw_array(present, 3)
    mask *= 2
    for centre in centres[present & np.isin(grid, ["P1", "P9"])].round().astype(int).tolist():
        cv2.floodFill(mask, None, centre, 1)
    write_drawn_map(folder, mask)
    return centres * DOWNSAMPLE


def check_patients(measured):
    patients = measured.to_frame("patients").set_index("patient")
    assert patients.index[patients["share_Tumor"] == 1].tolist() == ["P1", "P9"]
    assert patients["cores_expected"].to_dict() == dict.fromkeys(
        ["007", "P1", "P10", "P2", "P3", "P5", "P6", "P9"], 2
    ) | {"P7": 1, "P8": 1}


@pytest.fixture
def array(tmp_path):
    write_array(tmp_path / "maps" / "tma", LAYOUT, lost=[(1, 1)])
    return tmp_path / "maps"


@pytest.mark.parametrize("seed", range(40))
def test_every_core_of_a_rough_array_gets_its_place(seed):
    rng = np.random.default_rng(seed)
    present = rng.random((12, 16)) > 0.2
    present[rng.integers(1, 11)] = False
    pitch = rng.choice([52, 60, 90])
    mask, centres = draw_array(present, rng.uniform(-5, 5), seed, pitch, roughness=0.1)
    pieces = find_pieces(mask > 0)
    [grid] = fit_grids(pieces)
    assert np.array_equal(grid.fullness > 0.25, present)
    distances = np.linalg.norm(centres.reshape(-1, 1, 2) - pieces.centres * pieces.step, axis=2)
    is_placed = grid.places[:, 0] >= 0
    nearest = np.where(present.reshape(-1, 1), distances, np.inf).argmin(0)
    assert np.array_equal(grid.places[is_placed] @ [16, 1], nearest[is_placed])


def test_cores_are_named_measured_and_drawn_without_a_layout(tmp_path):
    centres = write_array(tmp_path / "tma", LAYOUT, lost=[2])
    cores = tissuefit.measure(tmp_path / "tma", tmp_path / "out", tma=True).to_frame("cores")
    assert cores["core"].tolist() == [f"{row}-{n}" for row in "ABCD" for n in range(1, 6)]
    assert cores[["x", "y"]].to_numpy() == pytest.approx(centres.reshape(-1, 2), abs=60)
    missing = cores[cores["status"] == "missing"]
    assert missing["core"].tolist() == ["A-1", "C-1", "C-2", "C-3", "C-4", "C-5"]
    assert missing["tissue_area_mm2"].isna().all()
    whole = tissuefit.measure(tmp_path / "tma").to_frame()["tissue_area_mm2"][0]
    assert cores["tissue_area_mm2"].sum() == pytest.approx(whole)
    assert (tmp_path / "out/tma/cores.png").stat().st_size > 10_000


def test_patients_sum_their_cores_in_every_table(array, tmp_path):
    points = pd.DataFrame({"x": [0.0], "y": 0.0})
    cores = tissuefit.measure(array, tma=True).to_frame("cores").set_index("core")
    points.loc[1] = cores.loc["D-2", ["x", "y"]]
    layout = write_grid(tmp_path / "layout.csv", LAYOUT)
    measured = tissuefit.measure(array, tma=layout, points=points, bands="Tumor:0,50")
    check_patients(measured)
    patients = measured.to_frame("patients").set_index("patient")
    both = cores.loc[["B-3", "D-5"], "tissue_area_mm2"].sum()
    assert patients.loc["007", "tissue_area_mm2"] == pytest.approx(both)
    assert patients.loc["P3", ["status", "cores_measured", "cores_without_region"]].tolist() == [
        "ok",
        1,
        1,
    ]
    assert measured.to_frame("points")["patient"].astype(object).fillna("").tolist() == ["", "P9"]
    assert measured.to_frame("shapes").query("patient == 'P9'")["regions"].tolist() == [1, 0, 1, 0]
    assert set(measured.to_frame("patient_bands")["status"]) <= {"no border", "no region"}


@pytest.mark.parametrize("form", ["labelled", "workbook", "names", "numbers", "frame", "folder"])
def test_a_layout_may_be_a_grid_or_a_list(form, array, tmp_path):
    listed = [(r, c, patient) for (r, c), patient in np.ndenumerate(LAYOUT)][::-1]
    labelled = [["TMA 12, block A"], [], ["2027-01"], ["", *"12345"]]
    labelled += [[letter, *row] for letter, row in zip("ABCD", LAYOUT, strict=True)]
    layout = tmp_path / "layout.csv"
    if form == "labelled":
        layout.write_text("\r\n".join(map(";".join, labelled)), "utf-16")
    elif form == "workbook":
        book = openpyxl.Workbook()
        for line in labelled:
            book.active.append([None, *line])
        book.save(layout := tmp_path / "layout.xlsx")
    elif form == "names":
        rows = [f"{'abcd'[r]}{c + 1:02}\t{patient}\t{r}" for r, c, patient in listed]
        layout.write_text("\n".join(["My array", "Position\tPatient ID\tGrade", *rows]))
    elif form == "numbers":
        rows = [f"tma.tif,{r + 1},{c + 1},{patient}" for r, c, patient in listed]
        layout.write_text("\n".join(["Slide,Row,Col,Case", *rows]))
    elif form == "frame":
        layout = pd.DataFrame(LAYOUT)
    else:
        layout = write_grid(tmp_path / "layouts" / "TMA.csv", LAYOUT).parent
    check_patients(measured := tissuefit.measure(array, tma=layout))
    if form == "names":
        assert measured.to_frame("cores")["Grade"].tolist()[3:5] == [0, 1]


@pytest.mark.parametrize("orientation", list(TURNS)[1:])
def test_an_array_that_is_turned_or_mirrored_must_be_confirmed(orientation, tmp_path):
    write_array(tmp_path / "tma", TURNS[orientation](LAYOUT))
    layout = write_grid(tmp_path / "layout.csv", LAYOUT)
    with pytest.raises(
        TissuefitError, match=f"in doubt. It fits with its first core at {orientation}\\."
    ):
        tissuefit.measure(tmp_path / "tma", tma=layout)
    with pytest.raises(TissuefitError, match=r"does not fit tma\.tif"):
        tissuefit.measure(tmp_path / "tma", tma=layout, orientation="top-left")
    check_patients(tissuefit.measure(tmp_path / "tma", tma=layout, orientation=orientation))


def test_a_lost_corner_leaves_the_orientation_in_doubt(tmp_path):
    write_array(tmp_path / "tma", LAYOUT, lost=[(3, 4)])
    layout = write_grid(tmp_path / "layout.csv", LAYOUT)
    with pytest.raises(TissuefitError, match="top-left or bottom-right"):
        tissuefit.measure(tmp_path / "tma", tma=layout)
    check_patients(tissuefit.measure(tmp_path / "tma", tma=layout, orientation="top-left"))


def test_a_lost_outer_row_is_never_guessed(tmp_path):
    write_array(tmp_path / "tma", LAYOUT, lost=[0])
    layout = write_grid(tmp_path / "layout.csv", np.where(LAYOUT == "", "P0", LAYOUT))
    with pytest.raises(TissuefitError, match=r"more than one place.*4 rows.*3 rows"):
        tissuefit.measure(tmp_path / "tma", tma=layout, orientation="top-left")


@pytest.mark.parametrize("has_blank_column", [False, True])
def test_a_gap_between_sectors_need_not_be_in_the_layout(has_blank_column, tmp_path):
    present = LAYOUT != ""
    mask, centres = draw_array(present)
    mask = np.insert(mask, [round(centres[0, 1:3, 0].mean())] * 30, 0, axis=1)
    grid = np.insert(LAYOUT, 2, "", axis=1) if has_blank_column else LAYOUT
    layout = write_grid(tmp_path / "layout.csv", grid)
    cores = tissuefit.measure(write_drawn_map(tmp_path / "tma", mask), tma=layout).to_frame("cores")
    expected = centres[present][:, 0] + 30 * (np.nonzero(present)[1] >= 2)
    assert cores["x"].to_numpy() / DOWNSAMPLE == pytest.approx(expected, abs=8)


def test_debris_is_not_taken_for_an_outer_row(tmp_path):
    present = np.ones((4, 5), bool)
    present[3] = False
    mask, centres = draw_array(present)
    cv2.circle(mask, centres[3, 1].round().astype(int).tolist(), 14, 1, cv2.FILLED)
    layout = write_grid(tmp_path / "layout.csv", np.where(LAYOUT == "", "P0", LAYOUT))
    with pytest.raises(TissuefitError, match="5 cores in an outer row"):
        tissuefit.measure(write_drawn_map(tmp_path / "a", mask), tma=layout, orientation="top-left")


def test_a_lost_inner_row_keeps_every_other_patient_with_a_warning(tmp_path):
    write_array(tmp_path / "tma", LAYOUT, lost=[2])
    layout = write_grid(tmp_path / "layout.csv", LAYOUT)
    with pytest.warns(UserWarning, match="whole row of the layout has no tissue"):
        check_patients(tissuefit.measure(tmp_path / "tma", tma=layout))


@pytest.mark.parametrize(
    ("top", "left", "first"),
    [
        (["Position", *(f"Col {n}" for n in "12345")], [f"Row {n}" for n in "1234"], "1-2"),
        (["", *"12345"], "DCBA", "D-2"),
        ([*"12345"], None, "A-2"),
    ],
)
def test_labels_are_never_patients(top, left, first, array, tmp_path):
    rows = LAYOUT if left is None else np.column_stack([list(left), LAYOUT])
    measured = tissuefit.measure(array, tma=write_grid(tmp_path / "layout.csv", [top, *rows]))
    check_patients(measured)
    assert measured.to_frame("cores")["core"][0] == first


def test_a_layout_that_could_be_read_in_two_ways_is_refused(array, tmp_path):
    with pytest.raises(TissuefitError, match="header=None"):
        tissuefit.measure(array, tma=pd.read_csv(write_grid(tmp_path / "layout.csv", LAYOUT)))
    (folder := tmp_path / "layouts").mkdir()
    (folder / "tma.csv").write_text("slide,core,patient\nother,A2,P1\nother,A3,P2")
    with pytest.raises(TissuefitError, match="named after tma, but lists 'other'"):
        tissuefit.measure(array, tma=folder)


def test_one_patients_tumour_does_not_reach_anothers_core(array, tmp_path):
    layout = write_grid(tmp_path / "layout.csv", LAYOUT)
    places = tissuefit.measure(array, tma=layout).to_frame("cores")[["x", "y"]]
    measured = tissuefit.measure(
        array, tma=layout, within="Tumor", points=places, distance_to="Tumor"
    )
    for table, column in (("patients", "share_Stroma"), ("points", "distance_um_Tumor")):
        assert set(measured.to_frame(table).dropna(subset=column)["patient"]) == {"P1", "P9"}


def test_a_core_between_two_places_goes_to_nobody(tmp_path):
    present = np.ones((5, 6), bool)
    present[2, 2:4] = False
    mask, centres = draw_array(present)
    cv2.circle(mask, centres[2, 2:4].mean(0).round().astype(int).tolist(), 21, 1, cv2.FILLED)
    with pytest.warns(UserWarning, match="left out 1 piece"):
        measured = tissuefit.measure(write_drawn_map(tmp_path / "tma", mask), tma=True)
    assert measured.to_frame("cores").query("status == 'missing'")["core"].tolist() == [
        "C-3",
        "C-4",
    ]


@pytest.mark.parametrize("naming", ["top-left", "bottom-left", "top-right-down"])
def test_qupaths_own_cores_are_used_wherever_their_names_start(naming, tmp_path):
    shape = LAYOUT.shape[::-1] if naming.endswith("down") else LAYOUT.shape
    names = TURNS[naming](
        np.reshape([f"{'ABCDE'[r]}-{c + 1}" for r, c in np.ndindex(shape)], shape)
    )
    centres = write_array(tmp_path / "tma", LAYOUT)
    cores = [
        feature(
            None,
            shapely.Point(centres[row, column]).buffer(200),
            objectType="tmaCore",
            name=str(names[row, column]),
            isMissing=(row, column) in {(0, 0), (2, 4)},
        )
        for row, column in np.ndindex(LAYOUT.shape)
    ]
    regions = write_geojson(tmp_path / "cores.geojson", *cores)
    layout = write_grid(tmp_path / "layout.csv", LAYOUT)
    check_patients(measured := tissuefit.measure(tmp_path / "tma", regions=regions, tma=layout))
    assert measured.to_frame("cores").query("status == 'missing'")["patient"].tolist() == ["P8"]
    assert len(tissuefit.measure(tmp_path / "tma", tma=regions).to_frame("cores")) == 20


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("P1,P2,P3\nP4,P5,P6", r"does not fit.*2 rows by 3 columns.*4 rows by 5 columns"),
        ("core,patient\nA1,P1\nA-01,P2", "line 3: A-01 was already listed"),
        ("core,patient\nA1,P1\n17,P2", "line 3: '17' is not a place"),
        ("core,grade\nA1,1\nA2,2", "lacks a column for the patient"),
        ("slide,core,patient\nother,A1,P1\nother,A2,P2", "names 'other', which no map is of"),
        ("", "is empty"),
        ("Case 13,,\nP1,P2,P3\nP4,P5,P6", "could be a title or a core"),
        ("1,2,3\n1,2,3\n4,5,6", "could be labels or patients"),
        ("Only a title", "under two cores"),
    ],
)
def test_a_bad_layout_writes_nothing(content, message, array, tmp_path):
    (layout := tmp_path / "layout.csv").write_text(content)
    before = everything_under(tmp_path)
    with pytest.raises(TissuefitError, match=rf"layout\.csv.*{message}"):
        tissuefit.measure(array, tmp_path / "out", tma=layout)
    assert everything_under(tmp_path) == before


def test_one_layout_is_not_assumed_for_two_slides_nor_a_grid_in_a_section(array, tmp_path):
    write_drawn_map(array / "section", np.ones((200, 200)))
    with pytest.raises(TissuefitError, match="which of the 2 slides"):
        tissuefit.measure(array, tma=write_grid(tmp_path / "layout.csv", LAYOUT))
    with pytest.raises(TissuefitError, match=r"section\.tif: no grid of cores"):
        tissuefit.measure(array, tma=True)

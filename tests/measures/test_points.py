import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tissuefit
from benchmarks.drawn_maps import write_drawn_map
from tests.helpers import everything_under, read_csv
from tissuefit import TissuefitError
from tissuefit.measures.discs import Discs


@pytest.fixture(scope="module")
def halves(tmp_path_factory):
    """800 px each of tumour, stroma and glass, with an unfamiliar corner in the stroma."""
    mask = np.repeat([[1] * 100 + [2] * 100 + [0] * 100], 200, 0)
    unfamiliar = np.zeros(mask.shape, bool)
    unfamiliar[160:, 160:] = True
    return write_drawn_map(tmp_path_factory.mktemp("maps") / "case", mask, unfamiliar=unfamiliar)


@given(st.integers(0, 999), st.floats(0.1, 30), st.floats(0.5, 2))
def test_discs_count_as_brute_force_does(seed, radius, aspect):
    rng = np.random.default_rng(seed)
    mask, (rows, columns) = rng.random((23, 31)) < 0.5, rng.integers((23, 31), size=(9, 2)).T
    radius += 1e-6 * np.pi  # No pixel's centre lies on the circle itself.
    y, x = np.indices(mask.shape)
    expected = [
        mask[np.hypot((x - column) / aspect, y - row) <= radius].sum()
        for row, column in zip(rows, columns, strict=True)
    ]
    counts = Discs(rows, columns, (radius * aspect, radius), mask.shape).count(mask)
    assert counts.tolist() == expected


def test_each_point_gets_its_class_shares_and_distance(halves, tmp_path):
    (table := tmp_path / "cells.csv").write_text(
        "id,x,y,label\n007,100,100,=1+1\nb,851,500,\nc,2000,100,\nd,1500,1500,\ne,-1,5,\nf,NA,5,"
    )
    ratio = "TSR=Stroma/(Tumor+Stroma)"
    tissuefit.measure(halves, tmp_path / "out", points=table, distance_to="Tumor", ratios=ratio)
    rows = read_csv(tmp_path / "out" / "points.csv")
    assert list(rows[0].items())[:7] == [
        *{"id": "007", "x": "100", "y": "100", "table_label": "'=1+1", "label": "Tumor"}.items(),
        *{"share_Tumor": "1.0", "share_Stroma": "0.0"}.items(),
    ]
    assert [(row["label"], row["status"]) for row in rows[1:]] == [
        ("Stroma", "ok"),
        ("NA", "no tissue"),
        ("Unfamiliar", "mostly unfamiliar"),
        ("NA", "outside the map"),
        ("NA", "no position"),
    ]
    # A chord at half the radius cuts off 19.6% of a disc.
    assert float(rows[1]["TSR"]) == pytest.approx(0.804, abs=0.02)
    assert [float(row["distance_um_Tumor"]) for row in rows[:3]] == pytest.approx(
        [0, 25, 600], abs=4
    )
    assert {row["share_Tumor"] for row in rows[2:]} == {rows[4]["distance_um_Tumor"]} == {"NA"}


@pytest.mark.parametrize("has_header", [True, False])
def test_visium_spots_take_their_own_size(has_header, halves, tmp_path):
    header = "barcode,in_tissue,array_row,array_col,pxl_row_in_fullres,pxl_col_in_fullres\n"
    (table := tmp_path / "tissue_positions.csv").write_text(
        header * has_header + "ACGT-1,1,0,0,100,900\nAAGT-1,1,0,2,900,100\n"
    )
    spots = tissuefit.measure(halves, points=table).to_frame("points").set_index("barcode")
    assert spots["share_Stroma"].to_dict() == {"ACGT-1": 1, "AAGT-1": 0}
    (tmp_path / "scalefactors_json.json").write_text(json.dumps({"spot_diameter_fullres": 400}))
    measured = tissuefit.measure(halves, points=table)
    assert measured.to_frame("points")["share_Stroma"][0] == pytest.approx(0.804, abs=0.02)
    assert "within 100 µm of each point" in measured.methods


@pytest.mark.parametrize(
    "content",
    [
        "Cells of case 1\n\nX;Y\n790,5;10\n\n810,25;10\n",
        "Image\tCentroid X µm\tCentroid Y µm\ncase.tif\t395\t5\ncase.tif\t405\t5\n",
        '"","x","y"\n"1",790,10\n"2",8.1e2,10\n',
        "cell,x,y,label,table_label\ncell,790,10,a,b\ncell,x,y,label,table_label\ncell,810,10,a,b",
    ],
)
def test_a_table_is_read_as_people_save_it(content, halves, tmp_path):
    (table := tmp_path / "cells.txt").write_text(content, "utf-8-sig")
    points = tissuefit.measure(halves, points=table).to_frame("points")
    assert points["label"].tolist() == ["Tumor", "Stroma"]


def test_points_go_to_their_own_slides(tmp_path):
    for name, value in (("a", 1), ("b", 2)):
        write_drawn_map(tmp_path / name, np.full((40, 40), value))
    frame = pd.DataFrame(
        {"x": 9, "y": 9, "slide": ["b", "A.tif", "c"]}, pd.Index([*"pqr"], name="id")
    )
    with pytest.warns(UserWarning, match="names 'c', which no map is of"):
        points = tissuefit.measure(tmp_path, points=frame).to_frame("points")
    assert points["label"].tolist()[:2] == ["Stroma", "Tumor"]
    assert points.loc[2, ["id", "status"]].tolist() == ["r", "no map"]
    with pytest.raises(TissuefitError, match="which of the 2 slides"):
        tissuefit.measure(tmp_path, points=frame[["x", "y"]])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b\n1,2", "no header with a x column"),
        ("x,z\n1,2", "lacks an x or a y column"),
        ("x,y", "has 0 points"),
        ("x,y\n1,2\n\nfive,3", "line 4: x is 'five'"),
        ('x,y\n"1,234",2', "line 2: the comma in '1,234' could mark thousands or decimals"),
        ("x,y,X\n1,2,3", "two columns called 'X'"),
        ("x,y\n1,2,3", "cannot be read"),
    ],
)
def test_a_bad_table_writes_nothing(content, message, halves, tmp_path):
    (table := tmp_path / "cells.csv").write_text(content)
    before = everything_under(halves.parent)
    with pytest.raises(TissuefitError, match=rf"cells\.csv.*{message}"):
        tissuefit.measure(halves, tmp_path / "out", points=table)
    assert everything_under(halves.parent) == before
    assert not (tmp_path / "out").exists()

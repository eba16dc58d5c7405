import numpy as np
import pytest
import shapely

from tests.helpers import import_extra, tissue, write_geojson
from tissuefit import TissuefitError
from tissuefit.slides import readers
from tissuefit.slides.annotations.files import read_annotations
from tissuefit.slides.readers import open_slide

czi = import_extra("pylibCZIrw.czi")
PINK, BLUE = tissue("pink", 200, 300), tissue("blue", 200, 300)


def write_czi(path, *parts):
    with czi.create_czi(str(path)) as file:
        for scene, (pixels, corner) in enumerate(parts):
            file.write(np.ascontiguousarray(pixels[..., ::-1]), location=corner, scene=scene)
        file.write_metadata(scale_x=0.44e-6, scale_y=0.44e-6)
    return path


@pytest.fixture
def scenes(tmp_path):
    return write_czi(tmp_path / "a.czi", (PINK, (-5000, 900)), (BLUE, (-4500, 1000)))


def test_scenes_lie_where_they_were_scanned(scenes):
    expected = np.full((300, 800, 3), 255, np.uint8)
    expected[:200, :300], expected[100:, 500:] = PINK, BLUE
    with open_slide(scenes) as slide:
        assert slide.mpp == pytest.approx((0.44, 0.44))
        assert np.array_equal(slide.read((0, 0, *slide.size), slide.size), expected)


def test_qupaths_shapes_land_on_their_scene_or_are_refused(model, scenes, tmp_path):
    drawn = "Region", shapely.box(20, 20, 280, 180)
    write_geojson(tmp_path / "drawn/a.czi - Scene #2.geojson", drawn)
    assert model.map(scenes, regions=tmp_path / "drawn").areas["blue"]["share"] == 1
    with pytest.raises(TissuefitError, match=r"a\.geojson.*which of the 2 scenes.*Scene #1"):
        model.map(scenes, regions=write_geojson(tmp_path / "a.geojson", drawn))


def test_a_maps_regions_go_back_to_each_scene_from_its_own_corner(model, scenes, tmp_path):
    model.map_all(scenes, tmp_path / "maps")
    assert not (tmp_path / "maps/a/regions.geojson").exists()
    for number, name in {1: "pink", 2: "blue"}.items():
        shapes = read_annotations(tmp_path / f"maps/a/regions.scene-{number}.geojson").shapes
        largest = max(shapes, key=lambda shape: shape.area.area)
        assert largest.label == name
        assert largest.area.intersection(shapely.box(0, 0, 300, 200)).area > 0.7 * 300 * 200


def test_grey_czi_is_not_brightfield(tmp_path):
    with pytest.raises(TissuefitError, match="brightfield"):
        open_slide(write_czi(tmp_path / "a.czi", (PINK[..., :1], (0, 0))))


def test_czi_without_its_extra_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setattr(readers, "find_spec", lambda name: None)
    with pytest.raises(TissuefitError, match=r"a\.czi.*pip install.*czi"):
        open_slide(write_czi(tmp_path / "a.czi", (PINK, (0, 0))))

"""Which scene of a CZI file a QuPath export belongs to. QuPath counts from each scene's corner."""

import re
from pathlib import Path

from tissuefit.common.errors import TissuefitError
from tissuefit.slides.slide import Slide, SlideFrame

_NUMBERED = re.compile(r"scene[ #_-]*(\d+)\.(geo)?json", re.IGNORECASE)
_NAMED = re.compile(r"\.czi - (.+)\.(geo)?json", re.IGNORECASE)


def scene_corner(file: Path, slide: Slide | SlideFrame) -> tuple[int, int]:
    """Where on the slide the coordinates of a GeoJSON file start."""
    if len(slide.scenes) < 2:
        return 0, 0
    numbered, named = _NUMBERED.search(file.name), _NAMED.search(file.name)
    # The studio's labels span the whole slide, and so does a map's file that names no scene.
    is_from_map = not numbered and file.with_name("summary.json").exists()
    if not named and (is_from_map or file.with_name("studio.json").exists()):
        return 0, 0
    for number, scene in slide.scenes.items():
        has_name = named and named[1].casefold() == scene.name.casefold()
        if int(numbered[1]) == number if numbered else has_name:
            return scene.left, scene.top
    raise TissuefitError(
        f"{file}: its name does not say on which of the {len(slide.scenes)} scenes of "
        f"{slide.source.name} it was drawn. Export each scene under its name in QuPath, as in "
        f'"{slide.source.name} - Scene #1.geojson".'
    )

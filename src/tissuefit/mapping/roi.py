"""Regions of interest, within which areas are measured: the user's own, or a tumour bed."""

import json
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np
import shapely

from tissuefit.common.errors import TissuefitError
from tissuefit.common.inputs import existing_path, files_under
from tissuefit.common.types import Bools, Floats, PathLike, Size
from tissuefit.common.wording import short_list
from tissuefit.data.slide_list import SUMMARY, ListedSlide, is_map_folder
from tissuefit.mapping.areas import Bed
from tissuefit.mapping.pixel_predictions import PixelPredictions
from tissuefit.slides import raster, tracing
from tissuefit.slides.annotations import files
from tissuefit.slides.annotations.layers import as_drawn
from tissuefit.slides.annotations.pairing import pair
from tissuefit.slides.annotations.region_mask import read_region_mask
from tissuefit.slides.annotations.shapes import OUTLINE, Area
from tissuefit.slides.identity import fingerprint, sample_hash
from tissuefit.slides.readers import stem_of
from tissuefit.slides.slide import SlideFrame
from tissuefit.slides.source import SlideSource

#: Outlines by name, in the slide's full-resolution pixels.
Regions = dict[str, Area]

WITHIN = "within.geojson"
MAX_REGIONS = 10_000
_MASK_SUFFIXES = {".bmp", ".png", ".tif", ".tiff"}


def pair_regions(
    slides: Sequence[ListedSlide], source: Path | None, fingerprints: Mapping[Path, str] = {}
) -> list[ListedSlide]:
    """Give each slide its region files from ``source``.

    One file with one slide is paired directly. Otherwise files are matched to slides by name, and
    the tumour bed of an earlier map is matched by its slide's fingerprint. ``fingerprints`` are
    those of slides that are known only from their maps.
    """
    if source is None:
        return list(slides)
    source = existing_path(source)
    if source.is_file() and len(slides) == 1:
        return [slides[0]._replace(regions=(source,))]
    slide_paths = {slide.path.resolve() for slide in slides}
    known = set(fingerprints.values())

    def is_a_slide(file: Path) -> bool:
        return file.resolve() in slide_paths or (bool(known) and sample_hash(file) in known)

    names: dict[Path, str] = {}
    beds: dict[str, Path] = {}
    for file in files_under(source) if source.is_dir() else [source]:
        if is_map_folder(file.parent):
            if file.name == WITHIN:
                with suppress(OSError, ValueError, KeyError):
                    summary = json.loads((file.parent / SUMMARY).read_bytes())
                    beds |= {summary["slide_id"]: file} if summary["within"] else {}
        elif files.holds_annotations(file):
            names[file] = files.SUFFIX.sub("", file.name)
        elif file.suffix.lower() in _MASK_SUFFIXES and not is_a_slide(file):
            names[file] = stem_of(file)
    pairs = pair([slide.path for slide in slides], names)
    for path in (slide.path for slide in slides if beds and slide.path not in pairs):
        with suppress(OSError, KeyError):
            pairs[path] = [beds[fingerprints.get(path) or fingerprint(path)]]
    if not pairs:
        for file in files_under(source) if source.is_dir() else [source]:
            files.check_readable(file)
        raise TissuefitError(
            f"{source}: no region file here has the name of a slide. Name each after its slide, "
            "as in case1.geojson or case1.png for case1.svs."
        )
    if unpaired := names.keys() - {file for paired in pairs.values() for file in paired}:
        warnings.warn(
            f"No slide has the name of {short_list(sorted(map(str, unpaired)))}.", stacklevel=2
        )
    return [s._replace(regions=s.regions or tuple(pairs.get(s.path, ()))) for s in slides]


def read_regions(paths: Sequence[Path], slide: SlideFrame) -> Regions:
    """Read a slide's regions from annotation files and masks.

    Shapes with the same name form one region, as do unnamed shapes of the same class. Any other
    shape is a numbered region of its own.
    """
    regions: Regions = {}
    for path in map(existing_path, paths):
        is_mask = path.suffix.lower() in _MASK_SUFFIXES
        for name, area in (
            _from_mask(path, slide.size) if is_mask else _drawn(path, slide)
        ).items():
            regions[name] = area.union(regions[name]) if name in regions else area
    if len(regions) > MAX_REGIONS:
        raise TissuefitError(
            f"{paths[0]}: has {len(regions):,} regions, and the limit is {MAX_REGIONS:,}. "
            "Give shapes that belong together one class."
        )
    return regions


def find_bed(
    predictions: PixelPredictions,
    value: int,
    margin: float,
    parts: Sequence[tuple[raster.Window, Bools]] | None = None,
) -> Bed:
    """The tissue within ``margin`` mask pixels of the class with this mask value.

    Foci under a quarter of a patch are ignored. With ``parts``, each gets a bed of its own.
    """
    smallest = predictions.shares.block**2 // 4

    def around(of_class: Bools) -> Bools:
        if parts is None:
            return dilate_and_fill(of_class, margin, smallest)
        bed = np.zeros_like(of_class)
        for window, inside in parts:
            if (own := of_class[window] & inside).any():
                bed[window] |= dilate_and_fill(own, margin, smallest) & inside
        return bed

    found = around(predictions.counted == value)
    if predictions.counted is predictions.guesses:
        return Bed(found, found)
    return Bed(found, around(predictions.guesses == value))


def dilate_and_fill(found: Bools, margin: float, smallest: int) -> Bools:
    """Grow each focus of at least ``smallest`` pixels by ``margin``, and fill the holes."""
    _, foci, stats, _ = cv2.connectedComponentsWithStats(found.view(np.uint8))
    kept = stats[:, cv2.CC_STAT_AREA] >= smallest
    kept[0] = False
    if not kept.any():
        return np.zeros_like(found)
    distances = cv2.distanceTransform(
        (~kept).take(np.asarray(foci, np.int32)).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE
    )
    near = (distances <= margin).view(np.uint8)
    outlines, _ = cv2.findContours(near, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    return np.asarray(cv2.drawContours(near, outlines, -1, (1,), cv2.FILLED) > 0)


def trace_outline(inside: Bools, size: Size) -> Area:
    """Trace a mask that spans a slide of this size, as an outline in the slide's pixels."""
    scale = np.divide(size, inside.shape[::-1])
    return shapely.transform(shapely.multipolygons(tracing.polygons(inside)), lambda xy: xy * scale)


def rasterise_regions(regions: Mapping[str, Area], size: Size, shape: tuple[int, ...]) -> Bools:
    """Which pixels of a mask that spans the slide lie in any region."""
    covered = np.zeros(shape, bool)
    for area in regions.values():
        window, inside = raster.rasterise(area, (size[0] / shape[1], size[1] / shape[0]), shape)
        covered[window] |= inside
    return covered


def near_boxes(boxes: Floats, margin: float, size: Size, shape: tuple[int, ...]) -> Bools:
    """Which pixels of a mask that spans an image of this size lie within a margin of any box."""
    near, scale = np.zeros(shape, bool), np.tile(np.divide(shape[::-1], size), 2)
    grown = ((boxes + margin * np.array([-1, -1, 1, 1])) * scale).clip(0).astype(int)
    for left, top, right, bottom in grown.tolist():
        near[top : bottom + 1, left : right + 1] = True
    return near


def resize_mask(mask: Bools, shape: tuple[int, ...]) -> Bools:
    nearest = cv2.resize(mask.view(np.uint8), shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    return np.asarray(nearest).view(bool)


def _drawn(path: Path, slide: SlideFrame) -> Regions:
    shapes = files.read_annotations(path).on(slide)
    names = [
        shape.name or (None if shape.label == OUTLINE else shape.label) or f"region {number}"
        for number, shape in enumerate(shapes, 1)
    ]
    # A missing tissue microarray core stays in the tables, as an empty region with no figures.
    missing = (name for name, shape in zip(names, shapes, strict=True) if shape.is_missing)
    return as_drawn(shapes, names) | dict.fromkeys(missing, shapely.Polygon())


def _from_mask(path: Path, size: Size) -> Regions:
    values = read_region_mask(path, size)
    region_values = [value for value in np.unique(values).tolist() if value]
    return {
        f"region {int(v) if len(region_values) > 1 else 1}": trace_outline(values == v, size)
        for v in region_values
    }


def region_files_for(slide: SlideSource, regions: PathLike | None) -> tuple[Path, ...] | None:
    """The region files of one slide, from a file or from a folder that has one with its name."""
    if regions is None:
        return None
    if isinstance(slide, Path):
        return pair_regions([ListedSlide(slide)], Path(regions))[0].regions
    if not (file := existing_path(regions)).is_file():
        raise TissuefitError(
            f"{file}: is a folder, and an image in memory has no name to look for. Give one file."
        )
    return (file,)

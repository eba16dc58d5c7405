"""A map's regions as the GeoJSON that QuPath imports."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import shapely

from tissuefit.common.colours import UNFAMILIAR_COLOUR, Colour
from tissuefit.common.types import Ints, Pixels, Size
from tissuefit.data.classes import UNFAMILIAR
from tissuefit.mapping.summary import AreaUnit, TissueAreas
from tissuefit.slides.annotations.shapes import OUTLINE, Area, polygonal, repair
from tissuefit.slides.slide import Box, Scene
from tissuefit.slides.tracing import polygons, subsampled

#: QuPath redraws this many points without a pause.
MAX_POINTS = 400_000
_LEAST_POINTS_A_CLASS = 20_000
#: This many empty rows and columns are kept beside tissue when the rest are dropped for tracing, so
#: that no pixel of a downsampled mask spans a dropped gap.
_BORDER = 32
_DAMAGED, _RED, _DARK = "Damaged*", (255, 0, 0), (0, 0, 180)

Feature = dict[str, Any]


def class_features(
    mask: Pixels,
    classes: Mapping[str, Colour],
    size: Size,
    speck: int,
    square_microns: float | None = None,
    *,
    unfamiliar: bool = False,
) -> Iterator[Feature]:
    """An annotation for each connected region, and one for all of a class's specks together.

    ``mask`` spans a slide of this ``size``. A speck is a region of fewer than ``speck`` mask
    pixels. With ``unfamiliar``, the mask shows unfamiliar tissue, and its classes are only guesses.
    ``square_microns`` is the area of one of the slide's pixels, if it has a scale.
    """
    max_points = max(MAX_POINTS // len(classes), _LEAST_POINTS_A_CLASS)
    rows, columns = _near_tissue(mask.any(1)), _near_tissue(mask.any(0))
    packed = mask[rows[:-1]][:, columns[:-1]]
    xs, ys = (columns * size[0] / mask.shape[1]).round(2), (rows * size[1] / len(mask)).round(2)
    for value, (name, colour) in enumerate(classes.items(), 1):
        class_mask, step = subsampled(packed == value, max_points)
        traced = polygons(class_mask)
        is_speck = shapely.area(traced) * step**2 < speck
        # Every vertex stays on one grid, so scaling and rounding cannot cross two edges.
        x, y = (shapely.get_coordinates(traced) * step).astype(int).T
        points = np.column_stack([xs.take(x, mode="clip"), ys.take(y, mode="clip")])
        traced = shapely.set_coordinates(traced, points)
        areas = [
            *traced[~is_speck],
            *([shapely.multipolygons(traced[is_speck])] if is_speck.any() else []),
        ]
        # QuPath keeps the metadata of an object, and drops any property that it does not know.
        guess: dict[str, Any] = {"predicted": name, "metadata": {"predicted": name}}
        for area, pixels in zip(areas, shapely.area(areas).tolist(), strict=True):
            unit = "µm^2" if square_microns else "px^2"
            measured = {f"Mapped area {unit}": round(pixels * (square_microns or 1), 1)}
            if unfamiliar:
                yield feature(area, UNFAMILIAR, UNFAMILIAR_COLOUR, measurements=measured, **guess)
            else:
                yield feature(area, name, colour, measurements=measured)


def damage_features(boxes: Iterable[Box]) -> Iterator[Feature]:
    return (feature(shapely.box(*box), _DAMAGED, _RED) for box in boxes)


def outline_features(
    regions: Mapping[str, Area],
    figures: Mapping[str, TissueAreas] = {},
    colours: Mapping[str, Colour] = {},
) -> Iterator[Feature]:
    """A named outline for each region, with its figures and its colour if it has them."""
    for name, area in regions.items():
        if not area.is_empty:
            rounded = shapely.transform(area, lambda points: points.round(2))
            more: dict[str, Any] = {"color": colours[name]} if name in colours else {}
            if name in figures:
                more["measurements"] = _measurements(figures[name])
            valid = rounded if rounded == area else repair(rounded)
            yield feature(valid, OUTLINE, _DARK, name=name, **more)


def _measurements(areas: TissueAreas) -> dict[str, float]:
    """Areas and shares as QuPath's measurements. One that is missing or withheld is left out."""
    unit: AreaUnit = "px" if areas.tissue_area_mm2 is None else "mm2"
    symbol = "mm^2" if unit == "mm2" else "px^2"
    found = {
        f"Tissue area {symbol}": areas.area("tissue", unit),
        f"Unfamiliar area {symbol}": areas.area("unfamiliar", unit),
    }
    for name, figures in areas.classes.items():
        found[f"{name}: area {symbol}"] = figures.area("", unit)
        found[f"{name}: share"] = figures.share
    return {name: value for name, value in found.items() if value is not None}


def write_features(path: Path, features: Iterable[Feature]) -> None:
    path.write_bytes(msgspec.json.encode({"type": "FeatureCollection", "features": list(features)}))


def file_names(name: str, scenes: Collection[int]) -> list[str]:
    """The files that ``write_for_qupath`` writes."""
    if len(scenes) < 2:
        return [name]
    return [name.replace(".", f".scene-{number}.", 1) for number in scenes]


def write_for_qupath(path: Path, features: Iterable[Feature], scenes: Mapping[int, Scene]) -> None:
    """Write one file, or one for each scene if the slide has several.

    QuPath opens each scene separately, and measures coordinates from that scene's corner.
    """
    if len(scenes) < 2:
        write_features(path, features)
        return
    features = list(features)
    areas = shapely.from_geojson([bytes(shape["geometry"]) for shape in features])
    for name, scene in zip(file_names(path.name, scenes), scenes.values(), strict=True):
        moved = shapely.transform(areas, lambda points, corner=scene[1:3]: points - corner)
        inside = polygonal(
            shapely.intersection(moved, shapely.box(0, 0, scene.width, scene.height))
        )
        write_features(
            path.with_name(name),
            (
                shape | {"geometry": msgspec.Raw(shapely.to_geojson(area))}
                for shape, area in zip(features, inside, strict=True)
                if not area.is_empty
            ),
        )


def _near_tissue(used: Any) -> Ints:
    """The indices of the rows or columns near tissue, followed by one past the last of them."""
    near = np.flatnonzero(np.convolve(used, np.ones(2 * _BORDER + 1))[_BORDER:-_BORDER])
    return np.append(near, near[-1] + 1 if len(near) else 0)


def feature(area: Area, label: str, colour: Colour, **more: Any) -> Feature:
    classification = {"name": label, "color": colour}
    return {
        "type": "Feature",
        "geometry": msgspec.Raw(shapely.to_geojson(area)),
        "properties": {"objectType": "annotation", "classification": classification, **more},
    }

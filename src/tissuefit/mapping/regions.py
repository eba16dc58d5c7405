"""The mask as polygons, in the GeoJSON that QuPath imports."""

from collections.abc import Iterator, Sequence
from typing import Any

import cv2
import numpy as np
import shapely

from tissuefit.common.colours import class_colours
from tissuefit.common.types import Bools, Pixels


def feature_collection(
    mask: Pixels, classes: Sequence[str], pixel_size: tuple[float, float]
) -> dict[str, Any]:
    """One annotation for each connected region, in the slide's full-resolution pixels."""
    features = []
    for value, (name, colour) in enumerate(
        zip(classes, class_colours(len(classes)), strict=True), 1
    ):
        properties = {"objectType": "annotation", "classification": {"name": name, "color": colour}}
        for polygon in _polygons(mask == value):
            # Every vertex is on the mask's grid, so scaling and rounding cannot cross two edges.
            rings = [
                (shapely.get_coordinates(ring) * pixel_size).round(2).tolist()
                for ring in shapely.get_rings(polygon)
            ]
            geometry = {"type": "Polygon", "coordinates": rings}
            features.append({"type": "Feature", "geometry": geometry, "properties": properties})
    return {"type": "FeatureCollection", "features": features}


def _polygons(region: Bools) -> Iterator[shapely.Polygon]:
    """Valid polygons along the outer edges of a region's pixels."""
    left, top, width, height = cv2.boundingRect(region.view(np.uint8))
    if not width:
        return
    # OpenCV traces pixel centres. At twice the size, each of those stands for one pixel corner.
    doubled = region[top : top + height, left : left + width].repeat(2, 0).repeat(2, 1)
    contours, tree = cv2.findContours(
        doubled.view(np.uint8), cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE
    )
    rings: dict[int, list[Any]] = {}
    for index, (contour, parent) in enumerate(zip(contours, tree[0, :, 3], strict=True)):
        corners = (contour[:, 0] + 1) // 2 + (left, top)
        rings.setdefault(index if parent < 0 else parent, []).append(corners)
    for shell, *holes in rings.values():
        # Pixels that meet only at a corner make a ring touch itself.
        valid = shapely.make_valid(
            shapely.Polygon(shell, holes), method="structure", keep_collapsed=False
        )
        yield from shapely.get_parts(shapely.remove_repeated_points(valid))

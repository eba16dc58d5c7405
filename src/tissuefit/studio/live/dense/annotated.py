"""The studio's labels in the form that ``fit`` learns from."""

from collections.abc import Mapping

import shapely

from tissuefit.data.annotated import AnnotatedSlide
from tissuefit.slides.annotations.shapes import Area
from tissuefit.studio.study import Labels

#: A decoder is trained on every second pixel, so thinner labels are widened to this many pixels.
_LEAST_WIDTH = 3


def annotated_slides(
    labels: Labels, names: Mapping[int, str], downsample: float
) -> list[AnnotatedSlide]:
    """Each labelled slide at the model's scale. ``downsample`` is that of the dense head."""
    slides = []
    for slide, drawing in labels.items():
        view = slide.view()
        areas = {
            names[number]: _widened(_scaled(area, view.pixel_size), _LEAST_WIDTH * downsample)
            for number, area in drawing.items()
        }
        group = slide.patient or slide.scan.fingerprint
        slides.append(
            AnnotatedSlide(slide.scan, view.size, areas, {}, group, bool(slide.patient), ())
        )
    return slides


def _scaled(area: Area, pixel_size: tuple[float, float]) -> Area:
    return shapely.transform(area, lambda xy: xy / pixel_size)


def _widened(area: Area, width: float) -> Area:
    """An area whose thin regions are widened. Slivers beside wider regions are left as they are."""
    parts = shapely.get_parts(area)
    is_thin = 2 * shapely.area(parts) < width * shapely.length(parts)
    is_thin &= is_thin.all() | (shapely.length(parts) > 10 * width)
    if not is_thin.any():
        return area
    return shapely.union_all([area, *shapely.buffer(parts[is_thin], width / 2, quad_segs=2)])

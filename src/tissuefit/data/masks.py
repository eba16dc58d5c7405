"""Label masks as the areas of their classes, which is the form that drawn outlines have too."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path

import numpy as np
import shapely

from tissuefit.common.colours import Colour, hex_code
from tissuefit.common.errors import TissuefitError
from tissuefit.common.types import Size
from tissuefit.data.classes import Renaming
from tissuefit.data.legend import Legend, find_legend, read_legend
from tissuefit.data.mask_files import MASK_FOLDERS
from tissuefit.data.slide_list import Listed
from tissuefit.slides.annotations.mask_image import MaskImage, read_mask_image
from tissuefit.slides.annotations.shapes import Shape, is_ignored
from tissuefit.slides.raster import polygons, thinned

#: A class's outline is coarsened until it has no more corners than this.
_MAX_CORNERS = 1_000_000
_MASKS_LISTED, _VALUES_LISTED = 50, 20


class MaskReader:
    """Reads the masks of some slides. Each folder is searched for a legend only once."""

    def __init__(self, masks: Sequence[Path], rename: Renaming) -> None:
        self._masks, self._rename = masks, rename
        self._legend_in: Callable[[tuple[Path, ...]], Legend | None] = cache(_legend_in)
        self._has_labels = False

    def shapes(self, path: Path, slide: Listed, size: Size) -> list[Shape]:
        """A shape for each class in a mask, in the pixels of a slide of this size."""
        legend = self._legend_in(tuple(_legend_folders(path, slide)))
        if legend is None:
            folder = path.parent.parent if path.parent.name.lower() in MASK_FOLDERS else path.parent
            raise TissuefitError(
                f"{path}: is a mask, but no classes.csv says what its values mean. "
                f"{self._values_found()} Write {folder / 'classes.csv'} with the header value,name "
                "and a row for each class. A value that is not listed is unlabelled."
            )
        image = read_mask_image(path)
        _check_spans(path, image.size, slide.path, size)
        codes_of: dict[str, list[int]] = {}
        for code in np.unique_values(image.codes).tolist():
            name = legend.name_of(*image.meaning(code))
            self._has_labels |= name is not None
            if name and not is_ignored(name) and (label := self._rename(name, legend.path)):
                codes_of.setdefault(label, []).append(code)
        shapes = []
        for label, codes in codes_of.items():
            region, _ = thinned(np.isin(image.codes, codes), _MAX_CORNERS)
            area = shapely.multipolygons(polygons(region))
            scale = np.divide(size, region.shape[::-1])
            area = shapely.set_coordinates(area, shapely.get_coordinates(area) * scale)
            shapes.append(Shape(area, label, colour=self._colour_of(label, legend)))
        return shapes

    def check_any_labelled(self) -> None:
        if self._masks and not self._has_labels:
            raise TissuefitError(
                f"{self._masks[0]}: classes.csv lists no value of this or any other mask. "
                f"{self._values_found()} List those that are classes."
            )

    def _colour_of(self, label: str, legend: Legend) -> Colour | None:
        rows = (row for row in legend.rows if self._rename.peek(row.name) == label)
        return next((row.colour for row in rows if row.colour), None)

    def _values_found(self) -> str:
        masks = self._masks[:_MASKS_LISTED]
        found = {value for mask in masks for value in _values(read_mask_image(mask))}
        values = sorted(found, key=lambda text: (len(text), text))
        listed = ", ".join(values[:_VALUES_LISTED])
        if len(values) > _VALUES_LISTED:
            listed += f" and others up to {values[-1]}"
        which = "The" if len(masks) == len(self._masks) else f"The first {len(masks)}"
        return f"{which} masks hold the values {listed}."


def _legend_in(folders: tuple[Path, ...]) -> Legend | None:
    path = find_legend(folders)
    return read_legend(path) if path else None


def _legend_folders(mask: Path, slide: Listed) -> Iterator[Path]:
    """The mask's folder and those up to the one that holds ``masks``, then the table's."""
    above = list(mask.absolute().parents)
    depths = [depth for depth, folder in enumerate(above) if folder.name.lower() in MASK_FOLDERS]
    yield from above[: depths[0] + 2 if depths else 1]
    yield slide.path.parent
    if slide.table:
        yield slide.table.parent


def _values(image: MaskImage) -> Iterator[str]:
    for code in np.unique_values(image.codes).tolist():
        number, colour = image.meaning(code)
        if number is not None:
            yield str(number)
        elif colour:
            yield hex_code(colour)


def _check_spans(path: Path, size: Size, slide: Path, slide_size: Size) -> None:
    """A pyramid level's sides are rounded, so each may be one pixel from the exact ratio."""
    least = max((side - 1) / whole for side, whole in zip(size, slide_size, strict=True))
    most = min((side + 1) / whole for side, whole in zip(size, slide_size, strict=True))
    if least > min(most, 1):
        raise TissuefitError(
            f"{path}: at {size[0]} x {size[1]} pixels it does not match {slide.name}, which is "
            f"{slide_size[0]} x {slide_size[1]}. Give a mask of that size, or of the size of one "
            "of its pyramid levels."
        )

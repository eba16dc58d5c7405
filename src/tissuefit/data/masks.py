"""Converting label masks into shapes, so that masks and drawn outlines are handled alike."""

from collections.abc import Callable, Iterator
from functools import cache
from itertools import islice
from pathlib import Path

import numpy as np
import shapely

from tissuefit.common.colours import Colour, hex_code
from tissuefit.common.errors import TissuefitError
from tissuefit.common.types import Size
from tissuefit.data.classes import ClassRenaming
from tissuefit.data.legend import Legend, find_legend, read_legend
from tissuefit.data.mask_files import MASK_FOLDERS
from tissuefit.data.slide_list import ListedSlide
from tissuefit.slides.annotations.mask_image import MaskImage, read_mask_image
from tissuefit.slides.annotations.shapes import Shape, is_ignored
from tissuefit.slides.slide import Slide
from tissuefit.slides.tracing import polygons, subsampled

#: A class's outline is coarsened until it has no more corners than this.
_MAX_CORNERS = 1_000_000
_MASKS_LISTED, _VALUES_LISTED = 50, 20


class MaskReader:
    """Turns the masks of one data set into shapes, and notices if none of them has a label.

    Args:
        read_all: Reads every mask of the data set in turn. Only error messages need it.
    """

    def __init__(self, read_all: Callable[[], Iterator[MaskImage]], rename: ClassRenaming) -> None:
        self._read_all, self._rename = read_all, rename
        self._legend_in: Callable[[tuple[Path, ...]], Legend | None] = cache(_legend_in)
        self._last_legend: Legend | None = None
        self._has_labels = False

    def shapes_of_file(self, path: Path, listed: ListedSlide, slide: Slide) -> list[Shape]:
        """The shapes of a mask file, with their classes named by the nearest classes.csv."""
        legend = self._legend_in(tuple(_legend_folders(path, listed)))
        if legend is None:
            folder = path.parent.parent if path.parent.name.lower() in MASK_FOLDERS else path.parent
            raise TissuefitError(
                f"{path}: is a mask, but no classes.csv says what its values mean. "
                f"{self.describe_values()} Write {folder / 'classes.csv'} with the header "
                "value,name and a row for each class. A value that is not listed is unlabelled."
            )
        return self.shapes(read_mask_image(path), str(path), legend, slide)

    def shapes(self, image: MaskImage, mask_name: str, legend: Legend, slide: Slide) -> list[Shape]:
        """A shape for each class in a mask, in the slide's full-resolution pixels."""
        _check_spans(mask_name, image.size, slide.source.name, slide.size)
        self._last_legend = legend
        codes_of: dict[str, list[int]] = {}
        for code in np.unique_values(image.codes).tolist():
            name = legend.name_of(*image.meaning(code))
            self._has_labels |= name is not None
            if name and not is_ignored(name) and (label := self._rename(name, legend.where)):
                codes_of.setdefault(label, []).append(code)
        shapes = []
        for label, codes in codes_of.items():
            region, _ = subsampled(np.isin(image.codes, codes), _MAX_CORNERS)
            area = shapely.multipolygons(polygons(region))
            scale = np.divide(slide.size, region.shape[::-1])
            area = shapely.set_coordinates(area, shapely.get_coordinates(area) * scale)
            shapes.append(Shape(area, label, colour=self._colour_of(label, legend)))
        return shapes

    def check_any_labelled(self) -> None:
        if self._last_legend and not self._has_labels:
            raise TissuefitError(
                f"{self._last_legend.where}: lists no value of any mask. {self.describe_values()} "
                "List those that are classes."
            )

    def describe_values(self) -> str:
        """A sentence that lists the values in the masks."""
        masks = self._read_all()
        found = {value for mask in islice(masks, _MASKS_LISTED) for value in _values(mask)}
        values = sorted(found, key=lambda text: (len(text), text))
        listed = ", ".join(values[:_VALUES_LISTED])
        if len(values) > _VALUES_LISTED:
            listed += f" and others up to {values[-1]}"
        which = "The" if next(masks, None) is None else f"The first {_MASKS_LISTED}"
        return f"{which} masks hold the values {listed}."

    def _colour_of(self, label: str, legend: Legend) -> Colour | None:
        rows = (row for row in legend.rows if self._rename.peek(row.name) == label)
        return next((row.colour for row in rows if row.colour), None)


def _legend_in(folders: tuple[Path, ...]) -> Legend | None:
    path = find_legend(folders)
    return read_legend(path) if path else None


def _legend_folders(mask: Path, slide: ListedSlide) -> Iterator[Path]:
    """The folders in which to look for a mask's legend, nearest first.

    They run from the mask's own up to the one that holds ``masks``. The slide's folder and the
    table's come last.
    """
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


def _check_spans(mask: str, size: Size, slide: str, slide_size: Size) -> None:
    """Refuse a mask that does not have its slide's proportions, to within a pixel of rounding."""
    least = max((side - 1) / whole for side, whole in zip(size, slide_size, strict=True))
    most = min((side + 1) / whole for side, whole in zip(size, slide_size, strict=True))
    if least > min(most, 1):
        raise TissuefitError(
            f"{mask}: at {size[0]} x {size[1]} pixels it does not match {slide}, which is "
            f"{slide_size[0]} x {slide_size[1]}. Give a mask of that size, or of the size of one "
            "of its pyramid levels."
        )

"""The tissue that one row of a table describes."""

from typing import NamedTuple

from tissuefit.cohort.slides import CohortSlide
from tissuefit.common.types import Bools, Pixels
from tissuefit.mapping.areas import EVERYWHERE
from tissuefit.mapping.result import TissueMap
from tissuefit.slides.raster import Window


class Sample(NamedTuple):
    """A slide, or one core of a tissue microarray.

    Attributes:
        slide: Its name, patient and areas.
        map: The map of the whole slide.
        window: The part of the mask that holds it.
        inside: Which pixels of that window are in its regions or core. None stands for all.
    """

    slide: CohortSlide
    map: TissueMap
    window: Window = EVERYWHERE
    inside: Bools | None = None

    @property
    def pixel_lengths(self) -> tuple[float, float]:
        """The width and height of a mask pixel in microns, or in slide pixels with no scale."""
        (width, height), (mpp_x, mpp_y) = self.map.pixel_size, self.map.mpp or (1, 1)
        return width * mpp_x, height * mpp_y

    def measured_classes(self) -> Pixels:
        """The classes in the window, with 0 for all that does not count towards its areas."""
        classes = self.map.predictions.counted[self.window]
        if self.inside is not None:
            classes = classes * self.inside
        return classes * self.map.bed.found[self.window] if self.map.bed else classes

"""Measuring the areas and shares of a map, or of a part of it."""

from typing import NamedTuple

import cv2
import numpy as np

from tissuefit.common.types import Bools, Ints, Pixels
from tissuefit.mapping.pixel_predictions import PixelPredictions
from tissuefit.mapping.summary import NO_REGION, ClassAreas, MeasuredArea, TissueAreas
from tissuefit.mapping.withholding import UNFAMILIAR_TISSUE, class_share, evaluate_ratios, fault_of
from tissuefit.slides.raster import Window

EVERYWHERE = slice(0, None), slice(0, None)


class Bed(NamedTuple):
    """The pixels around one class, such as a tumour bed.

    Attributes:
        found: The bed around the pixels that count towards the class's area.
        guessed: The bed as it would be if the class's unfamiliar pixels counted too.
    """

    found: Bools
    guessed: Bools


class AreaMeasurer(NamedTuple):
    """Measures a map.

    Attributes:
        pixel_area: The area of one mask pixel, in slide pixels.
        square_microns: The area of one slide pixel, if the slide has a scale.
        marks_unfamiliar: Whether the model detects unfamiliar tissue. If it does not, the
            unfamiliar area is unknown, rather than 0.
        keeps_unfamiliar: Whether unfamiliar tissue is counted by its best guess.
        damaged: Which of the mask's pixels lie on tiles that could not be read, if any do.
        bed: If there is one, only the tissue in it is measured.
        weighs: Whether to weight areas by probability. If not, the weighted areas are the plain
            ones.
    """

    predictions: PixelPredictions
    classes: tuple[str, ...]
    pixel_area: float
    square_microns: float | None
    marks_unfamiliar: bool
    keeps_unfamiliar: bool
    damaged: Bools | None
    bed: Bed | None
    weighs: bool = True

    def measure(
        self, window: Window, region: Bools | None, fault: str | None = None
    ) -> TissueAreas:
        """Measure a window of the mask, or only the pixels of a region in that window.

        A whole slide with no tissue has areas of 0. For a region with no tissue, they are None.
        A ``fault`` of the tissue around the region withholds its shares.
        """
        predictions, areas = self.predictions, self._measure_faults(window, region)
        areas.fault = areas.fault or fault
        guesses, counted = predictions.guesses[window], predictions.counted[window]
        inside = _within(self.bed.found[window], region) if self.bed else region
        tissue = _within(guesses > 0, inside)
        tissue_pixels = int(np.count_nonzero(tissue))
        if inside is not None and not tissue_pixels:
            could_have_bed = any(beyond.area_px for beyond in areas.beyond_bed.values())
            areas.status = areas.fault or (UNFAMILIAR_TISSUE if could_have_bed else NO_REGION)
            areas.classes = {name: ClassAreas() for name in self.classes}
            return areas

        by_top_class = self._count_classes(counted, tissue)
        weighted = by_top_class.astype(float)
        if self.weighs:
            weighted = predictions.shares.pixels(window, tissue & (counted > 0))
        unfamiliar = self._count_classes(guesses, tissue & predictions.unfamiliar[window])
        for index, name in enumerate(self.classes):
            areas.classes[name] = figures = ClassAreas()
            figures.area_mm2, figures.area_px = self.area(by_top_class[index])
            figures.weighted_area_mm2, figures.weighted_area_px = self.area(weighted[index])
            if self.marks_unfamiliar:
                figures.unfamiliar_area_mm2, figures.unfamiliar_area_px = self.area(
                    unfamiliar[index]
                )

        areas.tissue_area_mm2, areas.tissue_area_px = self.area(tissue_pixels)
        if predictions.empty is not None:
            empty = _count(predictions.empty, window, inside)
            areas.empty_area_mm2, areas.empty_area_px = self.area(empty)
        if self.marks_unfamiliar:
            areas.unfamiliar_area_mm2, areas.unfamiliar_area_px = self.area(int(unfamiliar.sum()))
            if tissue_pixels:
                areas.unfamiliar_share = round(int(unfamiliar.sum()) / tissue_pixels, 6)
        return self._with_shares(areas)

    def area(self, mask_pixels: float) -> tuple[float | None, int]:
        """An area in mm², if the slide has a scale, and in the slide's pixels."""
        pixels = float(mask_pixels) * self.pixel_area
        in_mm2 = round(pixels * self.square_microns / 1e6, 6) if self.square_microns else None
        return in_mm2, round(pixels)

    def _measure_faults(self, window: Window, region: Bools | None) -> TissueAreas:
        """Measure the damaged and unfamiliar tissue that could change the figures.

        Tissue outside the bed is included, because it might have belonged in the bed.
        """
        guesses, areas = self.predictions.guesses[window], TissueAreas()
        tissue = int(np.count_nonzero(_within(guesses > 0, region)))
        damaged = _count(self.damaged, window, region)
        areas.damaged_area_mm2, areas.damaged_area_px = self.area(damaged)
        areas.mostly_unfamiliar = 2 * _count(self.predictions.unfamiliar, window, region) > tissue
        areas.fault = fault_of(
            damaged / max(damaged + tissue, 1),
            areas.mostly_unfamiliar and not self.keeps_unfamiliar,
        )
        if self.bed:
            beyond = _within(self.bed.guessed[window] & ~self.bed.found[window], region)
            for name, pixels in zip(
                self.classes, self._count_classes(guesses, beyond), strict=True
            ):
                areas.beyond_bed[name] = MeasuredArea(*self.area(pixels))
        return areas

    def _with_shares(self, areas: TissueAreas) -> TissueAreas:
        shares = [class_share(name, self.classes) for name in self.classes]
        values, areas.status = evaluate_ratios([areas], shares, areas.fault, self.keeps_unfamiliar)
        for figures, share in zip(areas.classes.values(), shares, strict=True):
            figures.partial_share, figures.share = values["", share]
            figures.partial_weighted_share, figures.weighted_share = values["weighted_", share]
        return areas

    def _count_classes(self, labels: Pixels, where: Bools) -> Ints:
        """OpenCV counts in float32, which is exact only up to 2**24, so it takes strips."""
        counts, values = np.zeros(len(self.classes) + 1, int), len(self.classes) + 1
        rows = 2**24 // max(labels.shape[1], 1)
        for top in range(0, len(labels) if labels.size else 0, rows):
            strip, inside = labels[top : top + rows], where[top : top + rows].view(np.uint8)
            counts += cv2.calcHist([strip], [0], inside, [values], [0, values]).ravel().astype(int)
        return counts[1:]


def _within(mask: Bools, inside: Bools | None) -> Bools:
    return mask if inside is None else mask & inside


def _count(mask: Bools | None, window: Window, inside: Bools | None) -> int:
    return 0 if mask is None else int(np.count_nonzero(_within(mask[window], inside)))

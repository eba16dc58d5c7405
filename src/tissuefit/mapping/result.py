"""The result of mapping a slide."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
from PIL import Image

from tissuefit.common.colours import Colour
from tissuefit.common.errors import TissuefitError
from tissuefit.common.frames import TabularResult, captioned_table, frame_from_rows
from tissuefit.common.pages import data_url
from tissuefit.common.types import Bools, PathLike, Pixels, Size
from tissuefit.mapping import roi
from tissuefit.mapping.areas import EVERYWHERE, AreaMeasurer, Bed
from tissuefit.mapping.damage import damage_mask
from tissuefit.mapping.layers import MapLayers
from tissuefit.mapping.overlay import draw_overlay
from tissuefit.mapping.pixel_predictions import PixelPredictions
from tissuefit.mapping.provenance import ResultProvenance
from tissuefit.mapping.suggestions import SUGGESTION_SIDE
from tissuefit.mapping.summary import (
    MapFacts,
    MapSettings,
    MapSummary,
    ModelRun,
    SlideFacts,
    TissueAreas,
    class_rows,
)
from tissuefit.mapping.writers import MapFiles, write_map
from tissuefit.slides.raster import rasterise
from tissuefit.slides.readers import stem_of
from tissuefit.slides.scale import Mpp
from tissuefit.slides.slide import Box, SlideFrame
from tissuefit.slides.source import SlideSource

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

#: A full mask takes a byte for each pixel.
MAX_FULL_MASK_PIXELS = 4_000_000_000


@dataclass(frozen=True, repr=False, eq=False)
class TissueMap(TabularResult):
    """Which class each part of a slide is, and how much of each there is, from ``Model.map``.

    Attributes:
        frame: The slide's file, size and scenes.
        mpp: Its microns per pixel along x and y, or None.
        colours: Each class's colour, in the order of the mask's values.
        predictions: What the model says of each pixel of the mask.
        given_regions: The user's outlines within which areas are measured, if any.
        ink: How many of the mask's pixels were left out as pen marks.
        damaged: The tiles that were left out because they cannot be decoded.
        smallest_px: The width of the smallest structure that the map resolves, in slide pixels.
        picture: A small RGB image of the slide.
        is_trained_on: Whether the model learnt from this slide.
        regions_are_cores: Whether each given region is a separate piece of tissue, so that no bed
            reaches from one into another.
    """

    frame: SlideFrame
    mpp: Mpp | None
    colours: dict[str, Colour]
    predictions: PixelPredictions
    given_regions: roi.Regions | None
    ink: float
    damaged: list[Box]
    smallest_px: float
    picture: Pixels
    scanner: str | None
    fingerprint: str
    is_trained_on: bool
    settings: MapSettings
    model_run: ModelRun
    provenance: ResultProvenance
    regions_are_cores: bool = False

    @property
    def slide(self) -> SlideSource:
        """The slide's file, or the image in memory."""
        return self.frame.source

    @property
    def slide_size(self) -> Size:
        """The slide's width and height in full-resolution pixels."""
        return self.frame.size

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(self.colours)

    @cached_property
    def mask(self) -> Pixels:
        """The classes as a small image that spans the whole slide.

        0 is glass or empty space, ``i + 1`` is ``classes[i]``, and the value after the last class
        is unfamiliar tissue.
        """
        guesses, counted = self.predictions.guesses, self.predictions.counted
        if counted is guesses:
            return guesses
        return np.where(counted < guesses, np.uint8(self._unfamiliar_value), counted)

    @property
    def pixel_size(self) -> tuple[float, float]:
        """The width and height of one pixel of ``mask``, in the slide's pixels."""
        return self.slide_size[0] / self.mask.shape[1], self.slide_size[1] / self.mask.shape[0]

    @property
    def areas(self) -> dict[str, dict[str, float | None]]:
        """For each class, the columns of ``to_frame`` as a dict.

        With regions, the figures cover only the tissue inside them, and are None if they hold no
        tissue. A share is also None if unmeasured tissue could change it. ``partial_share`` then
        gives the share within the tissue that was measured.
        """
        return dict(msgspec.to_builtins(self._tissue_areas.classes))

    @cached_property
    def bed(self) -> Bed | None:
        """The tissue around one class, if areas are measured only there."""
        within, margin = self.settings.within, self.settings.margin
        if within is None or margin is None:
            return None
        pixel_width = self.pixel_size[0] * (self.mpp[0] if self.mpp else 1)
        cores = None
        if self.regions_are_cores:
            outlines = (self.given_regions or {}).values()
            cores = [rasterise(area, self.pixel_size, self.mask.shape) for area in outlines]
        value = self.classes.index(within) + 1
        return roi.find_bed(self.predictions, value, margin / pixel_width, cores)

    @cached_property
    def regions(self) -> roi.Regions | None:
        """The outlines within which areas are measured, by name, or None for the whole slide."""
        if self.bed is None:
            return self.given_regions
        bed = roi.trace_outline(self.bed.found, self.slide_size)
        if self.given_regions:
            return {n: area.intersection(bed).buffer(0) for n, area in self.given_regions.items()}
        unit = "µm" if self.mpp else "px"
        return {f"{self.settings.within} + {self.settings.margin:g} {unit}": bed}

    @property
    def suggestions(self) -> list[dict[str, Any]]:
        """Where to label next, best first. Each has a ``box`` in slide pixels and a ``reason``."""
        block = np.multiply(self.pixel_size, self.predictions.shares.block)
        suggestions = []
        for row, column, is_unfamiliar, rivals in self.predictions.suggestions:
            corners = np.add((column, row), [[0], [SUGGESTION_SIDE]]) * block
            box = np.minimum(corners, self.slide_size).round().astype(int).ravel().tolist()
            either = " or ".join(self.classes[index] for index in rivals)
            suggestions.append({"box": box, "reason": "unfamiliar" if is_unfamiliar else either})
        return suggestions

    def full_mask(self, downsample: float = 1) -> Pixels:
        """The mask at the size of the slide, so that it lines up with the slide's own pixels.

        Args:
            downsample: How many times smaller than the slide to make it.

        Returns:
            A uint8 array of shape (height, width), with the values of ``mask``.

        Raises:
            TissuefitError: If ``downsample`` is below 1, or the array would be over 4 GB.

        Example:
            >>> model.map(image, mpp=0.5).full_mask().shape == image.shape[:2]
            True
        """
        if not 1 <= downsample < math.inf:
            raise TissuefitError(f"downsample={downsample}: give a number from 1.")
        width, height = (max(int(side / downsample), 1) for side in self.slide_size)
        if width * height > MAX_FULL_MASK_PIXELS:
            enough = math.ceil(math.sqrt(math.prod(self.slide_size) / MAX_FULL_MASK_PIXELS))
            raise TissuefitError(
                f"{self.slide}: its full mask would take {width * height / 1e9:.1f} GB. Pass "
                f"downsample={enough} or more, or use `mask`."
            )
        rows, columns = (
            (2 * np.arange(new) + 1) * old // (2 * new)
            for new, old in zip((height, width), self.mask.shape, strict=True)
        )
        return np.asarray(self.mask.take(columns, 1).take(rows, 0))

    def probability(self, name: str) -> Pixels:
        """One class's probability at each pixel of ``mask``.

        Args:
            name: The class.

        Returns:
            A uint8 array of the mask's shape, in which 255 is certainty.

        Raises:
            TissuefitError: If there is no such class, or the map was made without
                ``probabilities=True``.

        Example:
            >>> tissue = model.map(image, mpp=0.5, probabilities=True)
            >>> tissue.probability("Tumor").shape == tissue.mask.shape
            True
        """
        if (kept := self.predictions.probabilities) is None:
            raise TissuefitError("Probabilities were not kept. Map with probabilities=True.")
        if name not in self.classes:
            raise TissuefitError(f"name={name!r}: choose from {', '.join(self.classes)}.")
        plane = np.zeros_like(self.mask)
        plane[self.mask > 0] = kept[:, self.classes.index(name)]
        return plane

    def to_frame(self) -> pd.DataFrame:
        """The areas and shares as a table.

        Returns:
            A row for each class, with the columns of areas.csv. A withheld share is NaN, and
            ``status`` says why.

        Example:
            >>> model.map(image, mpp=0.5).to_frame()["class"].tolist()
            ['Stroma', 'Tumor']
        """
        areas, name = self._tissue_areas, stem_of(Path(self.slide.name))
        rows = class_rows(areas, self.classes)
        return frame_from_rows({"slide": name, **row, "status": areas.status} for row in rows)

    def summary(self) -> dict[str, Any]:
        """Everything that is known about the map.

        Returns:
            The content of summary.json.

        Example:
            >>> model.map(image, mpp=0.5).summary()["mpp_x"]
            0.5
        """
        return self.typed_summary.to_json()

    def overlay(self) -> Image.Image:
        """Draw the map over the slide, with a legend and a scale bar.

        Returns:
            The picture that ``save`` writes as overlay.png.

        Example:
            >>> model.map(image, mpp=0.5).overlay().mode
            'RGB'
        """
        outlines = list((self.regions or {}).values())
        return Image.fromarray(
            draw_overlay(
                self.picture, self.mask, self.typed_summary, self.colours, outlines, self.damaged
            )
        )

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the map over the slide with Matplotlib, with a legend of the classes.

        Args:
            ax: The axes to draw on. By default, those of a new figure.

        Returns:
            The axes. Their coordinates are the slide's full-resolution pixels.

        Example:
            >>> from matplotlib.figure import Figure
            >>> ax = model.map(image, mpp=0.5).plot(ax=Figure().subplots())
            >>> ax.get_xlim()[1] == image.shape[1]
            np.True_
        """
        from tissuefit.mapping.figure import plot_map

        return plot_map(ax, self.picture, self.mask, self.colours, self.slide_size)

    def save(self, folder: PathLike, *, overwrite: bool = False) -> None:
        """Write the mask, its layers, the overlay, the summary, and GeoJSON files for QuPath.

        Args:
            folder: Where to write. It is created if need be.
            overwrite: Whether to replace an earlier map there.

        Raises:
            TissuefitError: If a file exists or cannot be written.

        Example:
            >>> model.map(image, mpp=0.5).save("map")
        """
        layers = MapLayers(
            self.predictions,
            self.frame,
            self.given_regions,
            self.ink,
            self.damaged,
            self.smallest_px,
            self.picture,
        )
        files = MapFiles(
            self.typed_summary, self.mask, layers, self.colours, self.overlay, self.regions
        )
        write_map(files, Path(folder), overwrite=overwrite)

    @cached_property
    def typed_summary(self) -> MapSummary:
        """The content of ``summary`` as typed objects, which the library itself works with."""
        mpp_x, mpp_y = self.mpp or (None, None)
        ink_area_mm2, ink_area_px = self.measurer.area(self.ink)
        slide = SlideFacts(
            slide=self.slide.name,
            slide_id=self.fingerprint,
            width=self.slide_size[0],
            height=self.slide_size[1],
            mpp_x=mpp_x,
            mpp_y=mpp_y,
            scanner=self.scanner,
            scenes=list(self.frame.scenes),
            trained_on=self.is_trained_on,
            ink_area_mm2=ink_area_mm2,
            ink_area_px=ink_area_px,
            damaged_tiles=len(self.damaged),
        )
        facts = MapFacts(
            smallest_structure_um=round(self.smallest_px * mpp_x, 1) if mpp_x else None,
            smallest_structure_px=round(self.smallest_px),
            mask_downsample=list(self.pixel_size),
            unfamiliar_mask_value=self._unfamiliar_value,
            probabilities=self.predictions.probabilities is not None,
            suggestions=self.suggestions,
            regions=self._areas_by_region(),
        )
        return MapSummary(
            slide, self._tissue_areas, facts, self.settings, self.model_run, self.provenance
        )

    def __repr__(self) -> str:
        return f"<TissueMap of {self.slide.name}: {', '.join(self.classes)}>"

    def _repr_html_(self) -> str:
        picture = f'<img src="{data_url(np.asarray(self.overlay()))}" style="max-width: 100%">'
        unit = self.typed_summary.slide.unit
        columns = ["class", f"area_{unit}", "share", "status"]
        return picture + captioned_table(f"The map of {self.slide.name}", self.to_frame()[columns])

    @property
    def _unfamiliar_value(self) -> int:
        return min(len(self.classes) + 1, 255)

    @cached_property
    def inside_given_regions(self) -> Bools | None:
        """Which pixels of ``mask`` lie in any of the given regions, if there are such regions."""
        if self.given_regions is None:
            return None
        return roi.rasterise_regions(self.given_regions, self.slide_size, self.mask.shape)

    @cached_property
    def _tissue_areas(self) -> TissueAreas:
        return self.measurer.measure(EVERYWHERE, self.inside_given_regions)

    def _areas_by_region(self) -> dict[str, TissueAreas] | None:
        if not self.given_regions:
            return None if self.regions is None else dict.fromkeys(self.regions, self._tissue_areas)
        return {
            name: self.measurer.measure(*rasterise(area, self.pixel_size, self.mask.shape))
            for name, area in self.given_regions.items()
        }

    @cached_property
    def measurer(self) -> AreaMeasurer:
        return AreaMeasurer(
            self.predictions,
            self.classes,
            pixel_area=math.prod(self.pixel_size),
            square_microns=math.prod(self.mpp) if self.mpp else None,
            marks_unfamiliar=self.model_run.model["marks_unfamiliar"],
            keeps_unfamiliar=self.settings.keep_unfamiliar,
            damaged=damage_mask(self.damaged, self.slide_size, self.mask.shape)
            if self.damaged
            else None,
            bed=self.bed,
        )

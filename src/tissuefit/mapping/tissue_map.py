"""The result of mapping a slide."""

import math
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from PIL import Image

from tissuefit.common.colours import Colour
from tissuefit.common.outputs import check_writable, destination, staged_set, write_json
from tissuefit.common.types import PathLike, Pixels, Size
from tissuefit.common.version import VERSION
from tissuefit.data.slide_list import MASK, SUMMARY, is_map_folder
from tissuefit.mapping import regions, scopes
from tissuefit.mapping.mask_file import write_mask, write_probabilities
from tissuefit.mapping.masks import Painted, damage_mask
from tissuefit.mapping.measures import EVERYWHERE, Bed, Figures, Measurer
from tissuefit.mapping.overlay import draw_overlay
from tissuefit.mapping.suggestions import SIDE
from tissuefit.slides.raster import rasterise
from tissuefit.slides.scale import Mpp
from tissuefit.slides.slide import Box, Scene

OVERLAY, REGIONS, PROBABILITIES = "overlay.png", "regions.geojson", "probabilities.ome.tif"
SUGGESTIONS = "suggestions.geojson"


def check_map_folder(folder: Path, *, overwrite: bool) -> None:
    of_scenes = [file.name for file in destination(folder).glob("*.scene-*.geojson")]
    names = MASK, OVERLAY, REGIONS, SUMMARY, SUGGESTIONS, PROBABILITIES, scopes.WITHIN, *of_scenes
    for name in names:
        check_writable(folder / name, overwrite=overwrite)


def is_whole(folder: Path, summary: dict[str, Any]) -> bool:
    """Whether the folder still has every file that was written with this summary."""
    optional = {PROBABILITIES: summary["probabilities"], scopes.WITHIN: summary["within"]}
    names = [MASK, OVERLAY, *(name for name, has in optional.items() if has)]
    for name in (REGIONS, SUGGESTIONS):
        names += regions.file_names(name, summary["scenes"])
    return all((destination(folder) / name).is_file() for name in names)


@dataclass(frozen=True, repr=False)
class TissueMap:
    """Which class each part of a slide is, and how much of each there is.

    Attributes:
        slide_size: Width and height in full-resolution pixels.
        mpp: The slide's microns per pixel along x and y, or None.
        colours: Each class's colour, in the order of the mask's values.
        painted: What the model says of each pixel of the mask.
        given_regions: The user's outlines within which areas are measured, if any.
        bed: The tissue around one class, if areas are measured only there.
        ink: How many of the mask's pixels were left out as pen marks.
        damaged: The tiles that were left out because they cannot be decoded.
        smallest_px: The width of the smallest structure that it resolves, in the slide's pixels.
        picture: The slide at a size for looking at.
        provenance: The model and settings that made the map.
        scenes: The scenes of a CZI file, for each of which QuPath needs a file of its own.
    """

    slide: Path
    slide_size: Size
    mpp: Mpp | None
    colours: dict[str, Colour]
    painted: Painted
    given_regions: scopes.Regions | None
    bed: Bed | None
    ink: float
    damaged: list[Box]
    smallest_px: float
    picture: Pixels
    provenance: dict[str, Any]
    scenes: Mapping[int, Scene]

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(self.colours)

    @cached_property
    def mask(self) -> Pixels:
        """A small image that spans the whole slide.

        0 is glass or empty space, ``i + 1`` is ``classes[i]``, and the value after the last class
        is unfamiliar.
        """
        guesses, counted = self.painted.guesses, self.painted.counted
        return guesses if counted is guesses else np.where(counted < guesses, self._beyond, counted)

    @cached_property
    def regions(self) -> scopes.Regions | None:
        """The outlines within which areas are measured, or None for the whole slide."""
        if self.bed is None:
            return self.given_regions
        bed = scopes.outline(self.bed.found, self.slide_size)
        within, margin = self.provenance["within"], self.provenance["margin"]
        inside = {
            n: area.intersection(bed).buffer(0) for n, area in (self.given_regions or {}).items()
        }
        return inside or {f"{within} + {margin:g} {'µm' if self.mpp else 'px'}": bed}

    @property
    def suggestions(self) -> list[dict[str, Any]]:
        """The regions most worth labelling next, best first, as boxes in the slide's pixels."""
        block = np.multiply(self.pixel_size, self.painted.shares.block)
        found = []
        for row, column, unfamiliar, rivals in self.painted.suggestions:
            corners = np.add((column, row), [[0], [SIDE]]) * block
            box = np.minimum(corners, self.slide_size).round().astype(int).ravel().tolist()
            rival_names = " or ".join(self.classes[index] for index in rivals)
            found.append({"box": box, "reason": "unfamiliar" if unfamiliar else rival_names})
        return found

    @property
    def pixel_size(self) -> tuple[float, float]:
        """The width and height of a mask pixel, in the slide's pixels."""
        return self.slide_size[0] / self.mask.shape[1], self.slide_size[1] / self.mask.shape[0]

    @property
    def areas(self) -> dict[str, Figures]:
        """For each class, its area and share of the tissue: by top class, and weighted.

        With regions, these are of the tissue inside them, and None if there is none.
        A share that unmeasured tissue could change is None too, and ``partial_share`` has it.
        """
        return dict(self._measured["classes"])

    def probability(self, name: str) -> Pixels:
        """A class's probability at each of the mask's pixels, from 0 to 255."""
        if (kept := self.painted.probabilities) is None:
            raise ValueError("Probabilities were not kept. Map with probabilities=True.")
        plane = np.zeros_like(self.mask)
        plane[self.mask > 0] = kept[:, self.classes.index(name)]
        return plane

    def summary(self) -> dict[str, Any]:
        """The content of summary.json."""
        mpp_x, mpp_y = self.mpp or (None, None)
        return {
            "tissuefit": VERSION,
            "slide": self.slide.name,
            "width": self.slide_size[0],
            "height": self.slide_size[1],
            "scenes": list(self.scenes),
            "mpp_x": mpp_x,
            "mpp_y": mpp_y,
            **self._measured,
            "classes": {
                name: {"mask_value": index + 1, "color": list(self.colours[name]), **areas}
                for index, (name, areas) in enumerate(self.areas.items())
            },
            "unfamiliar_mask_value": int(self._beyond),
            "suggestions": self.suggestions,
            "regions": self._by_region,
            **self._measurer.area("ink_", self.ink),
            "damaged_tiles": len(self.damaged),
            "smallest_structure_um": round(self.smallest_px * mpp_x, 1) if mpp_x else None,
            "smallest_structure_px": round(self.smallest_px),
            "mask_downsample": list(self.pixel_size),
            "probabilities": self.painted.probabilities is not None,
            **self.provenance,
        }

    def overlay(self) -> Image.Image:
        """The map over the slide, with a legend and a scale bar."""
        outlines = list((self.regions or {}).values())
        return Image.fromarray(
            draw_overlay(self.picture, self.mask, self.summary(), outlines, self.damaged)
        )

    def save(self, folder: PathLike, *, overwrite: bool = False) -> None:
        """Write mask.ome.tif, overlay.png, summary.json and the GeoJSON files into a folder."""
        folder = Path(folder)
        check_map_folder(folder, overwrite=overwrite)
        had_map = is_map_folder(folder)
        (x, y), probabilities = self.pixel_size, self.painted.probabilities
        mpp = (x * self.mpp[0], y * self.mpp[1]) if self.mpp else None
        with staged_set(folder, SUMMARY) as scratch, ThreadPoolExecutor(1) as helper:
            mask_written = helper.submit(write_mask, scratch / MASK, self.mask, mpp)
            self.overlay().save(scratch / OVERLAY, compress_level=1)
            regions.write_for_qupath(scratch / REGIONS, self._features(), self.scenes)
            boxes = {
                f"{rank}. {suggestion['reason']}": shapely.box(*suggestion["box"])
                for rank, suggestion in enumerate(self.suggestions, 1)
            }
            suggested = regions.outline_features(boxes)
            regions.write_for_qupath(scratch / SUGGESTIONS, suggested, self.scenes)
            if self.provenance["within"]:
                regions.write_features(
                    scratch / scopes.WITHIN, regions.outline_features(self.regions or {})
                )
            if probabilities is not None:
                write_probabilities(
                    scratch / PROBABILITIES, self.mask, probabilities, self.classes, mpp
                )
            write_json(scratch / SUMMARY, self.summary())
            mask_written.result()
        if had_map and probabilities is None:  # Those of the map that this one replaces.
            (destination(folder) / PROBABILITIES).unlink(missing_ok=True)

    def __repr__(self) -> str:
        return f"<TissueMap of {self.slide.name}: {', '.join(self.classes)}>"

    @property
    def _beyond(self) -> np.uint8:
        return np.uint8(min(len(self.classes) + 1, 255))

    def _features(self) -> Iterator[dict[str, Any]]:
        guesses, counted = self.painted.guesses, self.painted.counted
        shape = self.colours, self.slide_size, self.painted.shares.block**2
        yield from regions.class_features(counted, *shape)
        if counted is not guesses:
            yield from regions.class_features(guesses - counted, *shape, unfamiliar=True)
        yield from regions.damage_features(self.damaged)

    @cached_property
    def _measured(self) -> dict[str, Any]:
        if self.given_regions is None:
            return self._measurer.measure(EVERYWHERE, None)
        covered = scopes.cover(self.given_regions, self.slide_size, self.mask.shape)
        return self._measurer.measure(EVERYWHERE, covered)

    @cached_property
    def _by_region(self) -> dict[str, Any] | None:
        if not self.given_regions:
            return self.regions and dict.fromkeys(self.regions, self._measured)
        return {
            name: self._measurer.measure(*rasterise(area, self.pixel_size, self.mask.shape))
            for name, area in self.given_regions.items()
        }

    @cached_property
    def _measurer(self) -> Measurer:
        sizes = math.prod(self.pixel_size), math.prod(self.mpp) if self.mpp else None
        marks, keeps = (
            self.provenance["model"]["marks_unfamiliar"],
            self.provenance["keep_unfamiliar"],
        )
        damaged = (
            damage_mask(self.damaged, self.slide_size, self.mask.shape) if self.damaged else None
        )
        return Measurer(self.painted, self.classes, *sizes, marks, keeps, damaged, self.bed)

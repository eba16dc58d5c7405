"""The result of mapping a slide."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import cv2
from PIL import Image

from tissuefit.common.colours import class_colours
from tissuefit.common.outputs import check_writable, staged, write_json
from tissuefit.common.types import Floats, PathLike, Pixels, Size
from tissuefit.common.version import VERSION
from tissuefit.mapping.mask_file import write_mask
from tissuefit.mapping.overlay import draw_overlay
from tissuefit.mapping.regions import feature_collection
from tissuefit.slides.scale import Mpp

MASK, OVERLAY, REGIONS, SUMMARY = "mask.ome.tif", "overlay.png", "regions.geojson", "summary.json"


def check_map_folder(folder: Path, *, overwrite: bool) -> None:
    for name in (MASK, OVERLAY, REGIONS, SUMMARY):
        check_writable(folder / name, overwrite=overwrite)


@dataclass(frozen=True, repr=False)
class TissueMap:
    """Which class each part of a slide is, and how much of each there is.

    Attributes:
        slide_size: Width and height in full-resolution pixels.
        mpp: The slide's microns per pixel along x and y, or None.
        mask: A small image that spans the whole slide. 0 is glass, and ``i + 1`` is ``classes[i]``.
        weighted_pixels: Each class's probability-weighted area, in mask pixels.
        window_px: The side of the model's patch, in the slide's pixels.
        picture: The slide at a size for looking at.
        provenance: The model and settings that made the map.
    """

    slide: Path
    slide_size: Size
    mpp: Mpp | None
    classes: tuple[str, ...]
    mask: Pixels
    weighted_pixels: Floats
    window_px: float
    picture: Pixels
    provenance: dict[str, Any] = field(default_factory=dict)

    @property
    def pixel_size(self) -> tuple[float, float]:
        """The width and height of a mask pixel, in the slide's pixels."""
        return self.slide_size[0] / self.mask.shape[1], self.slide_size[1] / self.mask.shape[0]

    @property
    def areas(self) -> dict[str, dict[str, float | None]]:
        """For each class, its area and share of the tissue: by top class, and weighted."""
        counts = cv2.calcHist([self.mask], [0], None, [256], [0, 256]).ravel().astype(float)
        top = counts[1 : len(self.classes) + 1]
        return {
            name: self._measures("", count, top.sum())
            | self._measures("weighted_", weighted, top.sum())
            for name, count, weighted in zip(self.classes, top, self.weighted_pixels, strict=True)
        }

    def summary(self) -> dict[str, Any]:
        """The content of summary.json."""
        mpp_x, mpp_y = self.mpp or (None, None)
        tissue = self._measures("", cv2.countNonZero(self.mask), self.mask.size)
        colours = class_colours(len(self.classes))
        return {
            "tissuefit": VERSION,
            "slide": self.slide.name,
            "width": self.slide_size[0],
            "height": self.slide_size[1],
            "mpp_x": mpp_x,
            "mpp_y": mpp_y,
            "tissue_area_mm2": tissue["area_mm2"],
            "tissue_area_px": tissue["area_px"],
            "smallest_structure_um": round(self.window_px * mpp_x, 1) if mpp_x else None,
            "smallest_structure_px": round(self.window_px),
            "mask_downsample": list(self.pixel_size),
            "classes": {
                name: {"mask_value": index + 1, "color": list(colours[index]), **areas}
                for index, (name, areas) in enumerate(self.areas.items())
            },
            **self.provenance,
        }

    def overlay(self) -> Image.Image:
        """The map over the slide, with a legend and a scale bar."""
        return Image.fromarray(draw_overlay(self.picture, self.mask, self.summary()))

    def save(self, folder: PathLike, *, overwrite: bool = False) -> None:
        """Write mask.ome.tif, overlay.png, regions.geojson and summary.json into a folder."""
        check_map_folder(Path(folder), overwrite=overwrite)
        (x, y), mpp = self.pixel_size, self.mpp
        with staged(Path(folder)) as scratch:
            write_mask(scratch / MASK, self.mask, (x * mpp[0], y * mpp[1]) if mpp else None)
            self.overlay().save(scratch / OVERLAY, compress_level=2)
            regions = feature_collection(self.mask, self.classes, self.pixel_size)
            write_json(scratch / REGIONS, regions, indent=None)
            write_json(scratch / SUMMARY, self.summary())

    def __repr__(self) -> str:
        return f"<TissueMap of {self.slide.name}: {', '.join(self.classes)}>"

    def _measures(self, prefix: str, pixels: float, whole: float) -> dict[str, float | None]:
        area = float(pixels) * math.prod(self.pixel_size)
        return {
            f"{prefix}area_mm2": round(area * math.prod(self.mpp) / 1e6, 6) if self.mpp else None,
            f"{prefix}area_px": round(area),
            f"{prefix}share": round(float(pixels / whole), 6) if whole else None,
        }

"""What is known about a finished map. summary.json holds all these fields in one object.

Every field has a default, so that the summary of an earlier release can still be recognised.
"""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, get_type_hints

import msgspec
from msgspec import Struct
from msgspec.structs import asdict

from tissuefit.common.frames import ResultRow
from tissuefit.common.version import VERSION
from tissuefit.mapping.provenance import ResultProvenance

#: The prefix of a column's name: areas by each pixel's top class, or weighted by probability.
type AreaKind = Literal["", "weighted_"]
type AreaUnit = Literal["mm2", "px"]

AREA_KINDS: tuple[AreaKind, ...] = ("", "weighted_")
OK, NO_REGION, NO_BORDER = "ok", "no region", "no border"


class MeasuredArea(Struct, frozen=True):
    """An area. ``area_mm2`` is None if the slide has no scale, and both are None if unknown."""

    area_mm2: float | None = None
    area_px: int | None = None

    def in_unit(self, unit: AreaUnit) -> float | None:
        return self.area_mm2 if unit == "mm2" else self.area_px


class ClassAreas(Struct):
    """One class's figures. These are the columns of areas.csv, which docs/outputs.md describes."""

    area_mm2: float | None = None
    share: float | None = None
    weighted_area_mm2: float | None = None
    weighted_share: float | None = None
    area_px: int | None = None
    weighted_area_px: int | None = None
    unfamiliar_area_mm2: float | None = None
    unfamiliar_area_px: int | None = None
    partial_share: float | None = None
    partial_weighted_share: float | None = None

    def area(self, kind: AreaKind | Literal["unfamiliar_"], unit: AreaUnit) -> float | None:
        area: float | None = getattr(self, f"{kind}area_{unit}")
        return area


class TissueAreas(Struct):
    """The figures of a whole map, or of one region of it.

    Attributes:
        status: ``OK``, or why some figure is missing.
        fault: The reason that no share or ratio can be trusted, or None if there is none.
        beyond_bed: By class, the tissue that would join a tumour bed if unfamiliar tissue counted.
    """

    status: str = OK
    fault: str | None = None
    tissue_area_mm2: float | None = None
    tissue_area_px: int | None = None
    empty_area_mm2: float | None = None
    empty_area_px: int | None = None
    unfamiliar_area_mm2: float | None = None
    unfamiliar_area_px: int | None = None
    unfamiliar_share: float | None = None
    mostly_unfamiliar: bool = False
    damaged_area_mm2: float | None = None
    damaged_area_px: int | None = None
    beyond_bed: dict[str, MeasuredArea] = {}
    classes: dict[str, ClassAreas] = {}

    @property
    def is_measured(self) -> bool:
        """False for a region that holds no tissue, of which nothing is known."""
        return self.tissue_area_px is not None

    @property
    def has_every_share(self) -> bool:
        """Whether each class has its plain share. A weighted share may still be withheld."""
        return all(figures.share is not None for figures in self.classes.values())

    def area(
        self, part: Literal["tissue", "unfamiliar", "empty", "damaged"], unit: AreaUnit
    ) -> float | None:
        area: float | None = getattr(self, f"{part}_area_{unit}")
        return area


class SlideFacts(Struct):
    """The slide that was mapped. ``slide`` is its file's name and ``slide_id`` its fingerprint."""

    slide: str = ""
    slide_id: str = ""
    width: int = 0
    height: int = 0
    mpp_x: float | None = None
    mpp_y: float | None = None
    scanner: str | None = None
    scenes: list[int] = []
    trained_on: bool = False
    ink_area_mm2: float | None = None
    ink_area_px: int | None = None
    damaged_tiles: int = 0

    @property
    def unit(self) -> AreaUnit:
        return "px" if self.mpp_x is None else "mm2"


class MapFacts(Struct):
    """The map's resolution and files, and the figures of each of its regions."""

    smallest_structure_um: float | None = None
    smallest_structure_px: int = 0
    mask_downsample: list[float] = []
    unfamiliar_mask_value: int = 0
    probabilities: bool = False
    suggestions: list[dict[str, Any]] = []
    regions: dict[str, TissueAreas] | None = None


class MapSettings(Struct):
    """The options that change the figures. The maps in one table must share them."""

    vote_stride: int | None = None
    within: str | None = None
    margin: float | None = None
    regions_given: bool = False
    keep_ink: bool = False
    keep_unfamiliar: bool = False


class ModelRun(Struct):
    """The model's description, how many windows or tiles it encoded, and on which runtime."""

    model: dict[str, Any] = {}
    windows_run: int = 0
    runtime: str | None = None


class MapSummary(NamedTuple):
    slide: SlideFacts
    areas: TissueAreas
    map: MapFacts
    settings: MapSettings
    model_run: ModelRun
    provenance: ResultProvenance

    @classmethod
    def from_json(cls, content: object) -> MapSummary:
        """Parse summary.json's content. Raises ``msgspec.ValidationError`` for a wrong type."""
        return cls(*(msgspec.convert(content, part) for part in get_type_hints(cls).values()))

    def is_like(self, model_identity: str, settings: MapSettings) -> bool:
        """Whether the map can share a table with maps of this model and these settings."""
        return self.settings == settings and self.model_run.model.get("identity") == model_identity

    def to_json(self) -> dict[str, Any]:
        """The fields of all the parts in one dict, with each class's mask value and colour."""
        content: dict[str, Any] = {"tissuefit": VERSION}
        for part in self:
            content |= msgspec.to_builtins(part)
        colours = self.model_run.model["colors"]
        for index, figures in enumerate(content["classes"].values()):
            figures |= {"mask_value": index + 1, "color": list(colours[index])}
        return content


def class_rows(areas: TissueAreas | None, classes: Sequence[str]) -> list[ResultRow]:
    """A row of figures for each class. With no ``areas``, every figure is missing."""
    figures = areas.classes if areas else {}
    return [{"class": name, **asdict(figures.get(name, ClassAreas()))} for name in classes]

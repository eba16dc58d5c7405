"""Which of a TIFF's images is the scan, which are its pyramid, and what its scale is."""

import math
import re
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

from tifffile import PHOTOMETRIC, RESUNIT, TiffFile, TiffPage

from tissuefit.common.errors import TissuefitError
from tissuefit.common.types import Size
from tissuefit.slides.formats.levels import downsample_of
from tissuefit.slides.scale import AGREEMENT, Mpp
from tissuefit.slides.slide import not_brightfield

MAX_PAGES = 10_000
_PREVIEW = re.compile(r"(label|macro|overview|preview|thumbnail)\b", re.IGNORECASE)
_MICRONS = {"pm": 1e-6, "Å": 1e-4, "nm": 1e-3, "µm": 1, "um": 1, "mm": 1e3, "cm": 1e4, "m": 1e6}
_MICRONS["\N{GREEK SMALL LETTER MU}m"] = 1
_IMAGEJ_MICRON = re.compile(r"microns?|micromet(er|re)s?|\\u0(0b5|3bc)m")
_COLOUR = re.compile(r"\s*(red|green|blue|[rgb])([\s_-]*channel)?\s*", re.IGNORECASE)
_MICRONS_IN_TAGS = {RESUNIT.INCH: 25_400, RESUNIT.CENTIMETER: 10_000}


class TiffLevel(NamedTuple):
    """One level of the pyramid, as one page, or as a page each for red, green and blue."""

    pages: tuple[TiffPage, ...]
    downsample: float

    @property
    def size(self) -> Size:
        return _size(self.pages[0])


class TiffLayout(NamedTuple):
    #: The pyramid, finest first. Labels and previews are not in it.
    levels: list[TiffLevel]
    mpp: Mpp | None
    scanner: str | None


def is_rgb(page: TiffPage) -> bool:
    return page.photometric in {PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR}


def read_layout(path: Path, file: TiffFile) -> TiffLayout:
    """Find the scan, which is the largest image, with its pyramid and its scale.

    A file that holds other scans or focal planes is refused, as their tissue would be left out.
    """
    if len(file.pages) > MAX_PAGES:
        raise TissuefitError(f"{path}: holds over {MAX_PAGES:,} images. Export the one to map.")
    ome = ElementTree.fromstring(file.ome_metadata or "<OME/>")
    images = {
        image.get("Name", "") + f" {n}": _pixels(image)
        for n, image in enumerate(ome.iterfind("{*}Image"))
    }
    previews = {_ome_size(pixels) for name, pixels in images.items() if _PREVIEW.match(name)}
    scales = {_ome_size(pixels): _ome_mpp(pixels) for pixels in reversed(images.values())}

    main_pages = [page.aspage() for page in file.pages]
    main_pages = [
        page
        for page in main_pages
        if not (_size(page) in previews or _PREVIEW.match(page.description))
    ] or main_pages
    pages = main_pages + [sub.aspage() for page in main_pages for sub in page.pages or ()]
    base = max(pages, key=lambda page: page.imagewidth * page.imagelength)
    planes = sum(_size(page) == _size(base) for page in pages)
    order = _colour_planes(ome, base) if planes == 3 else None
    if not (order or is_rgb(base)) and (
        len(main_pages) > 1 or base.samplesperpixel > 4 or file.is_ome
    ):
        channels = planes * base.samplesperpixel
        error = not_brightfield(path, f"holds {channels} grey-level channel{'s' * (channels > 1)}")
        rgb_advice = " If they are red, green and blue, name them so, or use raw2ometiff --rgb."
        raise TissuefitError(str(error) + rgb_advice * (channels == 3))

    mpp = scales.get(_size(base)) if file.is_ome else _imagej_mpp(file, base) or _tagged_mpp(base)

    def is_another_scan(page: TiffPage) -> bool:
        """Whether a page is at the scan's own scale, or is tiled but is not a pyramid level."""
        if _size(page) == _size(base) or page.is_reduced:
            return False
        if mpp and (own := scales.get(_size(page))):
            return math.isclose(own[0], mpp[0], rel_tol=AGREEMENT)
        return page.is_tiled and not _downsample(page, base)

    scans = list(filter(is_another_scan, main_pages))
    if (planes > 1 and not order) or scans:
        raise TissuefitError(
            f"{path}: holds {planes + len(scans)} scans or focal planes. Export each one that you "
            "want as a file of its own."
        )
    by_downsample = defaultdict(list)
    for page in pages:
        if downsample := _downsample(page, base):
            by_downsample[downsample].append(page)
    levels = [
        TiffLevel(tuple(level_pages[index] for index in order or [0]), downsample)
        for downsample, level_pages in sorted(by_downsample.items())
        if not order or len(level_pages) == len(order)
    ]
    return TiffLayout(levels, mpp, _scanner(base, ome))


def _colour_planes(ome: ElementTree.Element, base: TiffPage) -> list[int] | None:
    """Which planes are red, green and blue, if the channels of the scan are named so."""
    for pixels in ome.iterfind("{*}Image/{*}Pixels"):
        names = (channel.get("Name", "") for channel in pixels.iterfind("{*}Channel"))
        colours = [found and found[1][0].lower() for found in map(_COLOUR.fullmatch, names)]
        if _ome_size(pixels.attrib) == _size(base) and set(colours) == set("rgb"):
            return [colours.index(colour) for colour in "rgb"]
    return None


def _size(page: TiffPage) -> tuple[int, int]:
    return page.imagewidth, page.imagelength


def _downsample(page: TiffPage, base: TiffPage) -> float | None:
    """How much coarser a page is than the scan, or None if it is no level of its pyramid."""
    if _size(page) == _size(base):
        return 1.0
    if not (page.is_tiled or page.is_reduced or page.is_subifd) or is_rgb(page) != is_rgb(base):
        return None
    tile = (page.tilewidth, page.tilelength) if page.is_tiled else _size(base)
    recorded = base.resolution[0] / page.resolution[0] if page.resolution[0] else None
    found = downsample_of(_size(page), _size(base), tile, recorded)
    return found and float(found)


def _pixels(image: ElementTree.Element) -> dict[str, str]:
    return next(iter(image.iterfind("{*}Pixels")), image).attrib


def _ome_size(pixels: dict[str, str]) -> tuple[int, int]:
    return int(pixels["SizeX"]), int(pixels["SizeY"])


def _ome_mpp(pixels: dict[str, str]) -> Mpp | None:
    x, y = (
        float(pixels.get(key, "nan")) * _MICRONS.get(pixels.get(f"{key}Unit", "µm"), math.nan)
        for key in ("PhysicalSizeX", "PhysicalSizeY")
    )
    return None if math.isnan(x + y) else (x, y)


def _imagej_mpp(file: TiffFile, page: TiffPage) -> Mpp | None:
    """The scale of an ImageJ file, whose description gives the unit of the resolution tags."""
    unit = str((file.imagej_metadata or {}).get("unit", "")).lower()
    microns = 1 if _IMAGEJ_MICRON.fullmatch(unit) else _MICRONS.get(unit)
    if not (microns and "XResolution" in page.tags and all(page.resolution)):
        return None
    return microns / page.resolution[0], microns / page.resolution[1]


def _tagged_mpp(page: TiffPage) -> Mpp | None:
    """The scale in a tiled TIFF's resolution tags. In an untiled TIFF they are a printing dpi."""
    microns = _MICRONS_IN_TAGS.get(RESUNIT(page.resolutionunit))
    if not (microns and page.is_tiled and "XResolution" in page.tags and all(page.resolution)):
        return None
    return microns / page.resolution[0], microns / page.resolution[1]


def _scanner(page: TiffPage, ome: Any) -> str | None:
    microscope = ome.find("{*}Instrument/{*}Microscope")
    if microscope is None:
        parts = [page.tags.valueof(name) for name in ("Make", "Model")]
    else:
        parts = [microscope.get(name) for name in ("Manufacturer", "Model", "SerialNumber")]
    return " ".join(str(part) for part in parts if part) or None

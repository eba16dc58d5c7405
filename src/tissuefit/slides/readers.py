"""Which files are slides, and which reader each one gets."""

from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path

import openslide

from tissuefit.common.errors import TissuefitError
from tissuefit.common.inputs import existing_path, is_zarr
from tissuefit.common.types import PathLike
from tissuefit.slides import dicom
from tissuefit.slides.formats.image import ImageSlide, InMemorySlide
from tissuefit.slides.formats.scanner import ScannerSlide, unsupported
from tissuefit.slides.pixels import IMAGE_SUFFIXES
from tissuefit.slides.slide import Slide
from tissuefit.slides.source import InMemoryImage

_TIFF_SUFFIXES = frozenset({".btf", ".qptiff", ".tf2", ".tf8", ".tif", ".tiff"})
_SCANNER_SUFFIXES = frozenset(
    [".avs", ".bif", ".czi", ".dcm", ".mrxs", ".ndpi", ".scn", ".svs", ".svslide", ".vms", ".vmu"]
)
#: Slides that no reader here opens. In a cohort they count as failures, and not as clutter.
_CLOSED_SUFFIXES = frozenset({".isyntax", ".kfb", ".lif", ".nd2", ".sdpc", ".vsi"})
#: What browsers and the GDC client add to the name of a file that they are still fetching.
_UNFINISHED_SUFFIXES = frozenset({".crdownload", ".download", ".part", ".partial"})
#: TIFF's codes for none, LZW, JPEG, the two Deflates and PackBits, which every build decodes.
_OPENSLIDE_COMPRESSIONS = frozenset({1, 5, 7, 8, 32946, 32773})
SLIDE_SUFFIXES = IMAGE_SUFFIXES | _TIFF_SUFFIXES | _SCANNER_SUFFIXES | _CLOSED_SUFFIXES


def is_slide(path: Path) -> bool:
    """Whether a file in a folder is meant as a slide, even one that cannot be opened."""
    has_suffix = _finished(path).suffix.lower() in SLIDE_SUFFIXES
    return has_suffix or is_zarr(path) or dicom.is_dicom(path)


def open_slide(source: PathLike | InMemoryImage) -> Slide:
    """Open anything that OpenSlide reads, OME-TIFF, CZI, an ordinary image or an array."""
    if isinstance(source, InMemoryImage):
        return InMemorySlide(source)
    path = existing_path(source)
    suffix = path.suffix.lower()
    if is_zarr(path):
        raise TissuefitError(
            f"{path}: is OME-Zarr, which tissuefit does not read. Convert it to OME-TIFF, as with "
            "raw2ometiff --rgb."
        )
    if _finished(path) != path:
        raise TissuefitError(f"{path}: is an unfinished download. Download it again.")
    if path.is_dir():
        raise TissuefitError(f"{path}: is a folder. Give one slide.")
    if suffix == ".czi":
        return _open_czi(path)
    vendor = openslide.OpenSlide.detect_format(path)
    if suffix in {".bif", ".scn"} and vendor == "generic-tiff":  # Its first image is not the scan.
        raise unsupported(path, "it does not recognise the scanner's metadata")
    if vendor == "generic-tiff" or (suffix in _TIFF_SUFFIXES and not vendor):
        return _open_tiff(path, tiled=bool(vendor))
    if vendor:
        return ScannerSlide(path)
    if suffix in IMAGE_SUFFIXES:
        return ImageSlide(path)
    raise TissuefitError(
        f"{path}: is damaged, or not in a slide format that tissuefit reads. "
        "Copy it again with any folder that belongs to it, or export it as OME-TIFF."
    )


def stem_of(path: Path) -> str:
    """A slide's name without its suffix, which for OME-TIFF has two parts."""
    path = _finished(path)
    return Path(path.stem).stem if path.stem.lower().endswith(".ome") else path.stem


def without_parts(files: Iterable[Path]) -> list[Path]:
    """The files of one folder, keeping only one file of each DICOM series or Hamamatsu VMS slide.

    A QuPath project's pictures are left out too.
    """
    files = [file for file in files if file.name != "thumbnail.jpg"]
    if first := next(filter(dicom.is_dicom, files), None):
        given = set(files)
        series = (
            [f for f in one_series if f in given] for one_series in dicom.series_in(first.parent)
        )
        other_parts = {file for one_series in series for file in one_series[1:]}
        files = [file for file in files if file not in other_parts]
    vms_stems = tuple(str(file.with_suffix("")) for file in files if file.suffix.lower() == ".vms")
    return [f for f in files if not (f.suffix.lower() == ".jpg" and str(f).startswith(vms_stems))]


def _finished(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in _UNFINISHED_SUFFIXES else path


def _open_tiff(path: Path, *, tiled: bool) -> Slide:
    from tissuefit.slides.formats.tiff import TiffSlide

    slide = TiffSlide(path)
    levels = slide.layout.levels
    base = levels[0].pages[0]
    # The other readers start from the first page, and know nothing of OME's scale or pyramids.
    is_plain_tiff = base.index == 0 and not slide.is_ome and not base.subifds
    levels_marked = all(level.pages[0].is_reduced for level in levels[1:])
    usual_layout = base.planarconfig == 1 and base.tags.valueof("Orientation", 1) == 1
    known_codec = base.compression in _OPENSLIDE_COMPRESSIONS
    if slide.readable and not (
        is_plain_tiff and tiled and levels_marked and usual_layout and known_codec
    ):
        return slide
    slide.close()
    if not is_plain_tiff:
        raise TissuefitError(f"{path}: its pixels are not 8-bit RGB. Export it as 8-bit RGB.")
    if tiled:
        return ScannerSlide(path, {level.size: level.downsample for level in levels})
    return ImageSlide(path, slide.mpp)


def _open_czi(path: Path) -> Slide:
    if find_spec("pylibCZIrw"):
        from tissuefit.slides.formats.czi import CziSlide

        return CziSlide(path)
    try:  # OpenSlide reads the few that are not compressed with JPEG XR.
        return ScannerSlide(path)
    except TissuefitError as error:
        raise TissuefitError(
            f'{path}: CZI needs the czi extra. In the tissuefit checkout: pip install ".[czi]"'
        ) from error

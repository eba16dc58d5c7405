"""Mapping one slide: find its tissue, stream it through the model, and paint the result."""

import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

import numpy as np

from tissuefit.common.errors import TissuefitError
from tissuefit.common.types import Bools, Floats, PathLike, Pixels, Size
from tissuefit.data.labelled import Geometry
from tissuefit.mapping import scopes
from tissuefit.mapping.dense import DensePainter
from tissuefit.mapping.masks import Painted, WindowPainter
from tissuefit.mapping.measures import Bed
from tissuefit.mapping.options import MapOptions
from tissuefit.mapping.stamps import Stamp
from tissuefit.mapping.tissue_map import TissueMap
from tissuefit.model.classifier import Classifier
from tissuefit.model.colours import ColourPolicy
from tissuefit.model.dense_head import DenseHead
from tissuefit.slides.identity import sample_hash
from tissuefit.slides.ink import INK_COLOURS
from tissuefit.slides.readers import open_slide
from tissuefit.slides.scale import StatedScale
from tissuefit.slides.slide import Slide
from tissuefit.slides.stain import recolouring
from tissuefit.slides.survey import Survey, measure_stain, survey
from tissuefit.slides.view import View, check_fills_patch

MAX_WINDOWS = 20_000_000
#: In patches or tiles. No point of a map depends on tissue that is further away.
_FOCUS_MARGIN = 3


@contextmanager
def open_view(
    path: PathLike, geometry: Geometry, scale: StatedScale, stride: int | None = None
) -> Iterator[View]:
    """Open a slide at a model's scale, or say why it cannot be mapped."""
    with open_slide(path) as slide:
        view = View(slide, scale.of(path, slide.mpp), geometry.mpp)
        check_fills_patch(path, view.size, geometry.patch_size)
        count = math.prod(view.size) // (stride**2 if stride else math.prod(geometry.patch_size))
        if count > MAX_WINDOWS:
            raise TissuefitError(
                f"{path}: would need {count:,} windows, and the limit is {MAX_WINDOWS:,}. "
                "Check --mpp, or use a longer --vote stride."
            )
        yield view


def prepare(
    view: View, patch: Size, colours: ColourPolicy, *, keep_ink: bool = False, lumens: bool = False
) -> Survey:
    """Find the tissue, and have the view read in the model's colours."""
    found = survey(view, patch, INK_COLOURS if keep_ink else colours.not_ink, lumens=lumens)
    if colours.stain and (own := measure_stain(view, found.tissue, patch, colours.stain.method)):
        view.recolour = recolouring(own, colours.stain)
    return found


def compile_for(classifier: Classifier, options: MapOptions) -> None:
    """Compile what a map will run, so that a fault in the model shows before any slide is read."""
    if dense := _dense_head(classifier, options):
        dense.encoder()
        dense.decoder  # noqa: B018
    else:
        classifier.runner()


def stamp_of(
    classifier: Classifier,
    options: MapOptions,
    path: Path,
    fingerprint: str,
    region_files: Sequence[Path] | None,
) -> Stamp:
    regions = (
        None if region_files is None else [f.is_file() and sample_hash(f) for f in region_files]
    )
    return Stamp.of(path, fingerprint, classifier.identity, asdict(options), regions)


def map_slide(
    classifier: Classifier,
    path: PathLike,
    options: MapOptions,
    region_files: Sequence[Path] | None,
    focus: Floats | None = None,
) -> TissueMap:
    """Map a slide, or the part of it that is asked for.

    Args:
        region_files: None to map it all. If it is empty, the slide's regions are missing.
        focus: Boxes (left, top, right, bottom) in the model's pixels. Only the tissue in and near
            them is mapped, and inside them the map is that of the whole slide.
    """
    dense = _dense_head(classifier, options)
    patch = dense.footprint if dense else classifier.geometry.patch_size
    with open_view(path, classifier.geometry, options.scale, options.vote) as view:
        slide, fingerprint, seen = view.slide, view.slide.fingerprint(), classifier.trained_on
        stamp = stamp_of(classifier, options, slide.path, fingerprint, region_files)
        regions = None if region_files is None else scopes.read_regions(region_files, slide)
        lumens = bool(dense and dense.spaces.includes_wide_space)
        found = prepare(view, patch, classifier.colours, keep_ink=options.keep_ink, lumens=lumens)
        _remark_on_tissue(slide, int(np.count_nonzero(found.tissue)), found.ink)
        painter: DensePainter | WindowPainter = (
            DensePainter(dense, view, options)
            if dense
            else WindowPainter(classifier, view, options, found)
        )
        tissue = scopes.resized(found.tissue, painter.shape)
        surveyed = int(np.count_nonzero(tissue))
        if regions is not None:
            tissue &= scopes.cover(regions, slide.size, tissue.shape)
        if focus is not None:
            tissue &= scopes.near_boxes(focus, _FOCUS_MARGIN * max(patch), view.size, tissue.shape)
        painted = painter.paint(tissue)
    _remark_on_damage(slide, painted.guesses, surveyed)
    bed = _bed(classifier, view, painted, options) if options.within else None
    result = TissueMap(
        slide=slide.path,
        slide_size=slide.size,
        mpp=view.mpp,
        colours=classifier.class_colours,
        painted=painted,
        given_regions=regions,
        bed=bed,
        ink=found.ink * tissue.size / found.tissue.size,
        damaged=sorted(slide.damaged),
        smallest_px=painter.smallest_structure * view.steps[0],
        picture=found.picture,
        provenance={
            "slide_id": fingerprint,
            **stamp._asdict(),
            "scanner": slide.scanner,
            "trained_on": seen.has_slide(fingerprint),
            "model": {k: v for k, v in classifier.describe().items() if k != "can_merge"},
            **options.record(regions=region_files is not None),
            "windows_run": painter.windows_run,
            "runtime": painter.runtime if painter.windows_run else None,
        },
        scenes=slide.scenes,
    )
    summary = result.summary()
    if summary["mostly_unfamiliar"]:
        warnings.warn(
            f"{path}: is mostly unfamiliar, so do not trust its map. Label the regions that it "
            "suggests, and update the model.",
            stacklevel=2,
        )
    if summary["tissue_area_px"] is None:
        cause = (
            f"no {options.within} was found" if painter.windows_run else "no region holds tissue"
        )
        cause = "it has no region file" if region_files == () else cause
        warnings.warn(f"{path}: {cause}, so its areas are NA.", stacklevel=2)
    return result


def _dense_head(classifier: Classifier, options: MapOptions) -> DenseHead | None:
    """Windows vote with the patch classifier, even in a model that has a dense head."""
    return None if options.vote else classifier.dense


def _bed(classifier: Classifier, view: View, painted: Painted, options: MapOptions) -> Bed:
    """A focus under a quarter of a patch in area is below what the map resolves."""
    pixel = view.slide.size[0] / painted.guesses.shape[1] * (view.mpp[0] if view.mpp else 1)

    def around_its_class(mask: Pixels) -> Bools:
        found = mask == classifier.classes.index(options.within) + 1
        return scopes.around(found, options.reach / pixel, painted.shares.block**2 // 4)

    found = around_its_class(painted.counted)
    is_all_counted = painted.counted is painted.guesses
    return Bed(found, found if is_all_counted else around_its_class(painted.guesses))


def _remark_on_tissue(slide: Slide, tissue: int, ink: int) -> None:
    if ink > tissue:
        warnings.warn(
            f"{slide.path}: most of what is on it has the colour of pen, and was left out. If "
            "that is a stain, pass --keep-ink.",
            stacklevel=2,
        )
    elif not tissue:
        warnings.warn(f"{slide.path}: no tissue was found.", stacklevel=2)


def _remark_on_damage(slide: Slide, mask: Pixels, surveyed: int) -> None:
    lost = sum((right - left) * (bottom - top) for left, top, right, bottom in slide.damaged)
    lost *= mask.size / math.prod(slide.size)
    if lost > max(int(np.count_nonzero(mask)), surveyed - lost):
        raise TissuefitError(
            f"{slide.path}: more of it is damaged than can be read. Copy or scan it again."
        )
    if lost:
        count = len(slide.damaged)
        warnings.warn(
            f"{slide.path}: {count} damaged tile{'s' * (count > 1)} could not be read, and "
            f"{'were' if count > 1 else 'was'} left out.",
            stacklevel=2,
        )

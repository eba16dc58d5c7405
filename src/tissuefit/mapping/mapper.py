"""Mapping one slide: finding its tissue, and streaming that through the model."""

import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

import numpy as np

from tissuefit.common.arguments import argument
from tissuefit.common.errors import TissuefitError
from tissuefit.common.types import Floats, PathLike, Pixels, Size
from tissuefit.data.labelled import PatchGeometry
from tissuefit.mapping import roi
from tissuefit.mapping.damage import ReadableTissue
from tissuefit.mapping.dense_mapper import DenseMapper
from tissuefit.mapping.figure_warnings import warn_about_figures
from tissuefit.mapping.options import MapOptions
from tissuefit.mapping.provenance import ResultProvenance
from tissuefit.mapping.result import TissueMap
from tissuefit.mapping.summary import ModelRun
from tissuefit.mapping.window_mapper import WindowMapper
from tissuefit.model.classifier import Classifier
from tissuefit.model.colour_policy import ColourPolicy
from tissuefit.model.dense_head import DenseHead
from tissuefit.slides.identity import sample_hash
from tissuefit.slides.ink import INK_COLOURS
from tissuefit.slides.readers import open_slide
from tissuefit.slides.scale import StatedScale
from tissuefit.slides.slide import Slide, SlideFrame
from tissuefit.slides.source import InMemoryImage, SlideSource
from tissuefit.slides.stain import recolouring
from tissuefit.slides.survey import Survey, measure_stain, survey_slide
from tissuefit.slides.view import View, check_fills_patch

MAX_WINDOWS = 20_000_000
#: The margin that is mapped around a box, in patches or tiles. No point of a map depends on
#: tissue that is further away.
_BOX_MARGIN = 3


@contextmanager
def open_view(
    path: PathLike | InMemoryImage,
    geometry: PatchGeometry,
    scale: StatedScale,
    stride: int | None = None,
) -> Iterator[View]:
    """Open a slide at a model's scale. Raises ``TissuefitError`` if it cannot be mapped."""
    with open_slide(path) as slide:
        view = View(slide, scale.of(path, slide.mpp), geometry.mpp)
        check_fills_patch(path, view.size, geometry.patch_size)
        count = math.prod(view.size) // (stride**2 if stride else math.prod(geometry.patch_size))
        if count > MAX_WINDOWS:
            raise TissuefitError(
                f"{path}: would need {count:,} windows, and the limit is {MAX_WINDOWS:,}. "
                f"Check {argument('mpp')}, or use a longer {argument('vote')} stride."
            )
        yield view


def survey_and_normalise(
    view: View, patch: Size, colours: ColourPolicy, *, keep_ink: bool = False, lumens: bool = False
) -> Survey:
    """Find the tissue. If the model normalises stains, set the view to do so from now on."""
    survey = survey_slide(view, patch, INK_COLOURS if keep_ink else colours.not_ink, lumens=lumens)
    if colours.stain and (
        slide_stain := measure_stain(view, survey.tissue, patch, colours.stain.method)
    ):
        view.recolour = recolouring(slide_stain, colours.stain)
    return survey


def compile_for(classifier: Classifier, options: MapOptions) -> None:
    """Compile what a map will run, so that a fault in the model shows before any slide is read."""
    if dense := _dense_head(classifier, options):
        dense.compile()
    else:
        classifier.runner()


def provenance_of(
    classifier: Classifier,
    options: MapOptions,
    path: SlideSource,
    fingerprint: str,
    region_files: Sequence[Path] | None,
) -> ResultProvenance:
    regions = (
        None if region_files is None else [f.is_file() and sample_hash(f) for f in region_files]
    )
    return ResultProvenance.of(path, fingerprint, classifier.identity, asdict(options), regions)


def map_slide(
    classifier: Classifier,
    source: PathLike | InMemoryImage,
    options: MapOptions,
    region_files: Sequence[Path] | None,
    only_near: Floats | None = None,
) -> TissueMap:
    """Map a slide, or the part of it that is asked for.

    Args:
        region_files: The files that outline the regions to map, or None for the whole slide. An
            empty sequence means that the slide's region file is missing.
        only_near: Boxes (left, top, right, bottom) in the model's pixels. Only the tissue in and
            near them is mapped. Inside them, the map is the same as that of the whole slide.
    """
    dense = _dense_head(classifier, options)
    patch = dense.footprint if dense else classifier.geometry.patch_size
    with open_view(source, classifier.geometry, options.scale, options.vote) as view:
        slide, fingerprint = view.slide, view.slide.fingerprint()
        provenance = provenance_of(classifier, options, slide.source, fingerprint, region_files)
        frame = SlideFrame.of(slide)
        regions = None if region_files is None else roi.read_regions(region_files, frame)
        lumens = bool(dense and dense.spaces.includes_wide_space)
        survey = survey_and_normalise(
            view, patch, classifier.colours, keep_ink=options.keep_ink, lumens=lumens
        )
        _warn_about_tissue(slide, int(np.count_nonzero(survey.tissue)), survey.ink)

        mapper = (
            DenseMapper(dense, view, options)
            if dense
            else WindowMapper(classifier, view, options, survey)
        )
        tissue = roi.resize_mask(survey.tissue, mapper.shape)
        surveyed = int(np.count_nonzero(tissue))
        if regions is not None:
            tissue &= roi.rasterise_regions(regions, slide.size, tissue.shape)
        if only_near is not None:
            tissue &= roi.near_boxes(only_near, _BOX_MARGIN * max(patch), view.size, tissue.shape)
        predictions = mapper.predict(ReadableTissue(tissue, slide.size, slide.damaged))
    _check_damage(slide, predictions.guesses, surveyed)

    model = {key: value for key, value in classifier.describe().items() if key != "can_merge"}
    result = TissueMap(
        frame=frame,
        mpp=view.mpp,
        colours=classifier.class_colours,
        predictions=predictions,
        given_regions=regions,
        ink=survey.ink * tissue.size / survey.tissue.size,
        damaged=sorted(slide.damaged),
        smallest_px=mapper.smallest_structure * view.pixel_size[0],
        picture=survey.picture,
        scanner=slide.scanner,
        fingerprint=fingerprint,
        is_trained_on=classifier.trained_on.has_slide(fingerprint),
        settings=options.settings(regions=region_files is not None),
        model_run=ModelRun(
            model, mapper.windows_run, mapper.runtime if mapper.windows_run else None
        ),
        provenance=provenance,
    )
    warn_about_figures(result, has_no_region_file=region_files == ())
    return result


def _dense_head(classifier: Classifier, options: MapOptions) -> DenseHead | None:
    """The dense head to map with, if any. Voting always uses the patch classifier."""
    return None if options.vote else classifier.dense


def _warn_about_tissue(slide: Slide, tissue: int, ink: int) -> None:
    if ink > tissue:
        warnings.warn(
            f"{slide.source}: most of what is on it has the colour of pen, and was left out. If "
            f"that is a stain, pass {argument('keep_ink', True)}.",
            stacklevel=2,
        )
    elif not tissue:
        warnings.warn(f"{slide.source}: no tissue was found.", stacklevel=2)


def _check_damage(slide: Slide, mask: Pixels, surveyed: int) -> None:
    """Refuse a slide that is mostly damaged, and warn of one that is partly so."""
    damaged_area = sum(
        (right - left) * (bottom - top) for left, top, right, bottom in slide.damaged
    )
    damaged_area *= mask.size / math.prod(slide.size)
    if damaged_area > max(int(np.count_nonzero(mask)), surveyed - damaged_area):
        raise TissuefitError(
            f"{slide.source}: more of it is damaged than can be read. Copy or scan it again."
        )
    if damaged_area:
        count = len(slide.damaged)
        warnings.warn(
            f"{slide.source}: {count} damaged tile{'s' * (count > 1)} could not be read, and "
            f"{'were' if count > 1 else 'was'} left out.",
            stacklevel=2,
        )

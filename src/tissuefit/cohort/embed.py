"""The features of every patch of a slide, in the HDF5 layout that CLAM and TRIDENT read."""

import logging
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import msgspec
import numpy as np

from tissuefit.cohort import feature_files
from tissuefit.cohort.batch import check_slides, raise_failures, report_unreadable, run_each_slide
from tissuefit.cohort.naming import name_results
from tissuefit.common import locks
from tissuefit.common.errors import TissuefitError
from tissuefit.common.inputs import is_folder
from tissuefit.common.outputs import SLIDE_SCRATCH, check_writable, staged_folder
from tissuefit.common.progress import progress
from tissuefit.common.version import VERSION
from tissuefit.data.labelled import PatchGeometry
from tissuefit.data.slide_list import SlideListSource, list_slides, paths_among
from tissuefit.features.extractor import Extractor
from tissuefit.mapping.grid import lay_windows
from tissuefit.mapping.mapper import open_view
from tissuefit.mapping.provenance import ResultProvenance, hash_of
from tissuefit.mapping.stitching import read_windows
from tissuefit.runtime.workers import Workers
from tissuefit.slides.ink import INK_COLOURS
from tissuefit.slides.scale import SAME_SCALE, StatedScale
from tissuefit.slides.survey import survey_slide
from tissuefit.slides.view import View

#: By convention, 1 micron per pixel is 10x.
_MAGNIFICATION_AT_ONE_MPP = 10
_CHUNK_ROWS = 64
_log = logging.getLogger(__name__)


class EmbedRequest(NamedTuple):
    """What all the slides of a run share."""

    extractor: Extractor
    geometry: PatchGeometry
    scale: StatedScale
    keep_ink: bool

    @property
    def features_id(self) -> str:
        """A hash that is the same for all files whose features can be compared."""
        recipe = msgspec.to_builtins(self.extractor.recipe)
        return hash_of((recipe, self.extractor.describe().int8, self.geometry, self.keep_ink))

    def provenance(self, slide: Path, fingerprint: str) -> ResultProvenance:
        return ResultProvenance.of(slide, fingerprint, self.extractor.identity, self[1:])


def embed_slides(
    make_extractor: Callable[[], Extractor],
    sources: Sequence[SlideListSource],
    folder: Path,
    geometry: PatchGeometry,
    scale: StatedScale,
    workers: Workers,
    *,
    keep_ink: bool,
    overwrite: bool,
) -> dict[str, Path]:
    """Write ``folder/<slide>.h5`` for each slide that lacks it. Returns the files by slide name."""
    slides = check_slides(list_slides(sources), lambda path: open_view(path, geometry, scale))
    report_unreadable(slides)
    request = EmbedRequest(make_extractor(), geometry, scale, keep_ink)
    errors = [checked.error for checked in slides if checked.error]
    searched = [path for path in paths_among(sources) if is_folder(path)]
    with locks.lock_folder(folder):
        earlier = feature_files.read_records(folder)
        naming = name_results(
            {checked.slide.path: checked.identity for checked in slides},
            {name: feature_files.slide_of(record) for name, record in earlier.items()},
            searched,
            (),
        )
        old_names, files, jobs = {new: old for old, new in naming.renamed.items()}, {}, {}
        for path, fingerprint in ((c.slide.path, c.fingerprint) for c in slides if c.fingerprint):
            name, provenance = naming.names[path], request.provenance(path, fingerprint)
            files[name], existing_file = (
                folder / f"{name}.h5",
                folder / f"{old_names.get(name, name)}.h5",
            )
            old = msgspec.convert(earlier.pop(existing_file.stem, {}), ResultProvenance)
            if not (old == provenance and locks.can_keep_result(folder, existing_file, overwrite)):
                check_writable(
                    existing_file, overwrite=overwrite or old.settings_id == provenance.settings_id
                )
                jobs[name] = workers.shared_path(path), workers.shared_path(files[name])
        _check_alike(folder, earlier, request.features_id)
        for path, name in naming.names.items():
            if name in old_names:
                feature_files.rename(folder / f"{old_names[name]}.h5", name, path)
        if len(jobs) < len(files):
            _log.info("Already embedded: %d of %d slides", len(files) - len(jobs), len(slides))
        if jobs and not workers.is_remote:
            _ = request.extractor.runner  # Compile now, so that a bad encoder fails only once.
        with (
            locks.resumable_overwrite(folder, overwrite),
            closing(run_each_slide(workers, _embed_one, request, jobs)) as outcomes,
        ):
            for name, error in outcomes:
                if error:
                    errors.append(str(error))
                    del files[name]
    raise_failures(errors, files)
    return files


def _check_alike(folder: Path, others: Mapping[str, Mapping[str, Any]], features_id: str) -> None:
    for name, record in others.items():
        if record.get("features_id") != features_id:
            raise TissuefitError(
                f"{folder / name}.h5: was made with another encoder, scale or patch size, and the "
                "folder would mix the two. Choose another output folder."
            )


def _embed_one(request: EmbedRequest, job: tuple[Path, Path]) -> None:
    slide, file = job
    with (
        open_view(slide, request.geometry, request.scale) as view,
        staged_folder(file.parent, SLIDE_SCRATCH) as scratch,
        feature_files.created(scratch / file.name) as store,
    ):
        fingerprint = view.slide.fingerprint()
        store.attrs.update(msgspec.to_builtins(request.provenance(slide, fingerprint)))
        store.attrs.update(features_id=request.features_id, slide_id=fingerprint)
        _embed(request.extractor, view, store, request.keep_ink)
        feature_files.record_slide(store, file.stem, slide)


def _embed(extractor: Extractor, view: View, store: h5py.File, keep_ink: bool) -> None:
    patch, slide, width = extractor.patch_size, view.slide, extractor.runner.width
    tissue = survey_slide(view, patch, INK_COLOURS if keep_ink else ()).tissue
    x, y, wanted = lay_windows(view.size, patch, None, tissue)
    corners = np.argwhere(wanted)[:, ::-1] * patch
    features = store.create_dataset(
        "features", (0, width), np.float32, maxshape=(None, width), chunks=(_CHUNK_ROWS, width)
    )
    is_intact = np.ones(len(corners), bool)
    with (
        closing(read_windows(view, x, y, wanted)) as patches,
        progress(f"Embedding {slide.source.name}", len(corners)) as advance,
    ):
        vectors = extractor.features(patches)
        for start in range(0, len(corners), _CHUNK_ROWS):
            block, rows = (
                np.array(list(islice(vectors, _CHUNK_ROWS))),
                slice(start, start + _CHUNK_ROWS),
            )
            is_intact[rows] = [not view.is_damaged(left, top, patch) for left, top in corners[rows]]
            done = len(features)
            features.resize(done + is_intact[rows].sum(), 0)
            features[done:] = block[is_intact[rows]]
            advance(len(block))
    if not len(features):
        raise TissuefitError(f"{slide.source}: no readable tissue was found. Leave it out.")
    if slide.damaged:
        count = len(slide.damaged)
        warnings.warn(
            f"{slide.source}: left out the patches on {count} damaged tiles.", stacklevel=2
        )

    level0 = (corners[is_intact] * view.pixel_size).round().astype(np.int64) + slide.origin
    assert view.mpp
    assert view.model_mpp
    coords = store.create_dataset("coords", data=level0)
    # CLAM reads patches of ``patch_size`` at ``patch_level``, so that is recorded only if the slide
    # has a level at the target scale.
    for level, downsample in enumerate(slide.downsamples):
        if math.isclose(downsample, view.pixel_size[0], rel_tol=SAME_SCALE):
            coords.attrs["patch_level"] = level
    coords.attrs.update(
        patch_size=patch[0],
        patch_size_level0=round(patch[0] * view.pixel_size[0]),
        level0_magnification=_magnification(view.mpp[0]),
        target_magnification=_magnification(view.model_mpp),
        overlap=0,
        level0_width=slide.origin[0] + slide.size[0],
        level0_height=slide.origin[1] + slide.size[1],
    )
    encoder = extractor.describe()
    features.attrs.update(
        encoder=encoder.encoder,
        stages=",".join(encoder.stages),
        levels=encoder.levels,
        runtime=extractor.runner.name,
    )
    store.attrs.update(
        tissuefit=VERSION,
        mpp=view.mpp,
        target_mpp=view.model_mpp,
        damaged_tiles=len(slide.damaged),
    )


def _magnification(mpp: float) -> float:
    exact = _MAGNIFICATION_AT_ONE_MPP / mpp
    return round(exact) if exact >= 4 else round(exact, 2)

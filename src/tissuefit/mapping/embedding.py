"""The features of every patch of a slide, in the HDF5 layout that CLAM and TRIDENT read."""

import logging
import warnings
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from tissuefit.common import claims
from tissuefit.common.errors import TissuefitError
from tissuefit.common.outputs import SLIDE_SCRATCH, check_writable, destination, staged
from tissuefit.common.progress import progress
from tissuefit.common.types import PathLike
from tissuefit.common.version import VERSION
from tissuefit.data.labelled import Geometry
from tissuefit.data.slide_list import list_slides
from tissuefit.features.methods import AnyExtractor
from tissuefit.mapping.batch import Checked, check_slides, finish_each, raise_failures
from tissuefit.mapping.lattice import lay_windows
from tissuefit.mapping.mapper import open_view
from tissuefit.mapping.naming import name_slides, place_of
from tissuefit.mapping.stamps import Stamp
from tissuefit.mapping.windows import read_windows
from tissuefit.runtime.workers import Workers
from tissuefit.slides.ink import INK_COLOURS
from tissuefit.slides.scale import StatedScale
from tissuefit.slides.survey import survey
from tissuefit.slides.view import View

#: By convention, 1 micron per pixel is 10x.
_MAGNIFICATION_AT_ONE_MPP = 10
_CHUNK_ROWS = 64
_log = logging.getLogger(__name__)


class Request(NamedTuple):
    """What all the slides of a run share."""

    extractor: AnyExtractor
    geometry: Geometry
    scale: StatedScale
    keep_ink: bool

    def stamp(self, slide: Path, fingerprint: str) -> Stamp:
        return Stamp.of(slide, self.extractor.identity, self[1:], fingerprint)


def embed_slides(
    make_extractor: Callable[[], AnyExtractor],
    sources: Sequence[PathLike],
    folder: Path,
    geometry: Geometry,
    scale: StatedScale,
    workers: Workers,
    *,
    keep_ink: bool,
    overwrite: bool,
) -> dict[str, Path]:
    """Write ``folder/<slide>.h5`` for each slide that lacks it. Returns the files by slide name."""
    slides = check_slides(list_slides(sources), lambda path: open_view(path, geometry, scale))
    request = Request(make_extractor(), geometry, scale, keep_ink)
    errors = [checked.error for checked in slides if checked.error]
    with claims.claimed(folder):
        earlier = _earlier(folder)
        names, files, jobs = _names(slides, earlier), {}, {}
        for path, fingerprint in ((c.slide.path, c.fingerprint) for c in slides if c.fingerprint):
            name, stamp = names[path], request.stamp(path, fingerprint)
            files[name], old = folder / f"{name}.h5", earlier.get(name, {})
            if not (stamp.is_of(old) and claims.may_stand(folder, files[name], overwrite)):
                check_writable(files[name], overwrite=overwrite or stamp.is_like(old))
                jobs[name] = workers.place(path), workers.place(files[name])
        if len(jobs) < len(files):
            _log.info("Already embedded: %d of %d slides", len(files) - len(jobs), len(slides))
        if jobs and not workers.is_remote:
            request.extractor.runner  # noqa: B018  (What would stop every slide stops the run here.)
        with (
            claims.replacing(folder, overwrite),
            closing(finish_each(workers, _embed_one, request, jobs)) as outcomes,
        ):
            for name, error in outcomes:
                if error:
                    errors.append(str(error))
                    del files[name]
    raise_failures(errors, files)
    return files


def _names(slides: Sequence[Checked], earlier: dict[str, dict[str, Any]]) -> dict[Path, str]:
    places = {old.get("place"): name for name, old in earlier.items()}
    named = {c.slide.path: places[p] for c in slides if (p := place_of(c.slide.path)) in places}
    others = earlier.keys() - named.values()
    identities = {name: (earlier[name]["slide"], earlier[name]["slide_id"]) for name in others}
    rest = {c.slide.path: c.fingerprint for c in slides if c.slide.path not in named}
    return named | name_slides(rest, identities, earlier)


def _embed_one(request: Request, job: tuple[Path, Path]) -> None:
    slide, file = job
    with (
        open_view(slide, request.geometry, request.scale) as view,
        staged(file.parent, SLIDE_SCRATCH) as scratch,
        # Through Python's own file, a full disk is an OSError, and leaves HDF5 able to close.
        (scratch / file.name).open("w+b") as opened,
        h5py.File(opened, "w") as store,
    ):
        store.attrs.update(request.stamp(slide, view.slide.fingerprint())._asdict())
        store.attrs["place"] = place_of(slide)
        _embed(request.extractor, view, store, file.stem, request.keep_ink)


def _embed(
    extractor: AnyExtractor, view: View, store: h5py.File, name: str, keep_ink: bool
) -> None:
    patch, slide, width = extractor.patch_size, view.slide, extractor.runner.width
    tissue = survey(view, patch, INK_COLOURS if keep_ink else ()).tissue
    x, y, wanted = lay_windows(view.size, patch, None, tissue)
    corners = np.argwhere(wanted)[:, ::-1] * patch
    features = store.create_dataset(
        "features", (0, width), np.float32, maxshape=(None, width), chunks=(_CHUNK_ROWS, width)
    )
    whole = np.ones(len(corners), bool)
    with (
        closing(read_windows(view, x, y, wanted)) as patches,
        progress(f"Embedding {slide.path.name}", len(corners)) as advance,
    ):
        vectors = extractor.features(patches)
        for start in range(0, len(corners), _CHUNK_ROWS):
            block, rows = (
                np.array(list(islice(vectors, _CHUNK_ROWS))),
                slice(start, start + _CHUNK_ROWS),
            )
            whole[rows] = [not view.is_damaged(left, top, patch) for left, top in corners[rows]]
            done = len(features)
            features.resize(done + whole[rows].sum(), 0)
            features[done:] = block[whole[rows]]
            advance(len(block))
    if not len(features):
        raise TissuefitError(f"{slide.path}: no readable tissue was found. Leave it out.")
    if slide.damaged:
        count = len(slide.damaged)
        warnings.warn(f"{slide.path}: left out the patches on {count} damaged tiles.", stacklevel=2)

    level0 = (corners[whole] * view.steps).round().astype(np.int64) + slide.origin
    assert view.mpp
    assert view.model_mpp
    store.create_dataset("coords", data=level0).attrs.update(
        name=_text(name),
        patch_size=patch[0],
        patch_size_level0=round(patch[0] * view.steps[0]),
        level0_magnification=_magnification(view.mpp[0]),
        target_magnification=_magnification(view.model_mpp),
        overlap=0,
        level0_width=slide.origin[0] + slide.size[0],
        level0_height=slide.origin[1] + slide.size[1],
    )
    encoder = extractor.describe()
    features.attrs.update(
        name=_text(name),
        encoder=encoder["encoder"],
        stages=",".join(encoder["stages"]),
        levels=encoder["levels"],
        runtime=extractor.runner.name,
    )
    store.attrs.update(
        tissuefit=VERSION,
        slide=_text(slide.path.name),
        slide_id=slide.fingerprint(),
        mpp=view.mpp,
        target_mpp=view.model_mpp,
        damaged_tiles=len(slide.damaged),
    )


def _earlier(folder: Path) -> dict[str, dict[str, Any]]:
    earlier = {}
    for file in sorted(destination(folder).glob("*.h5")):
        with suppress(OSError), h5py.File(file) as store:
            if "slide_id" in store.attrs:
                earlier[file.stem] = dict(store.attrs)
    return earlier


def _magnification(mpp: float) -> float:
    exact = _MAGNIFICATION_AT_ONE_MPP / mpp
    return round(exact) if exact >= 4 else round(exact, 2)


def _text(name: str) -> str:
    """HDF5 takes only valid UTF-8, which a file's name need not be."""
    return name.encode(errors="backslashreplace").decode()

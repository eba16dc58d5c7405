"""layers.npz, which holds what measuring a map needs besides its mask."""

import io
import zipfile
import zlib
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import shapely
from msgspec import Struct
from PIL import Image

from tissuefit.common.errors import explain_errors
from tissuefit.common.types import Pixels, Size
from tissuefit.mapping.pixel_predictions import PixelPredictions, counted_guesses
from tissuefit.mapping.roi import Regions
from tissuefit.mapping.weighted_areas import BlockShares
from tissuefit.slides.scale import Mpp
from tissuefit.slides.slide import Box, Scene, SlideFrame

LAYERS = "layers.npz"
_DAMAGE = OSError, ValueError, LookupError, EOFError, zipfile.BadZipFile, zlib.error


class MapLayers(NamedTuple):
    """The parts of a map that its summary does not hold. ``TissueMap`` describes each."""

    predictions: PixelPredictions
    frame: SlideFrame
    given_regions: Regions | None
    ink: float
    damaged: list[Box]
    smallest_px: float
    picture: Pixels


class _Facts(Struct):
    """The layers that are not arrays. Each region is in the Well-Known Binary format."""

    size: Size
    recorded_mpp: Mpp | None
    origin: tuple[int, int]
    scenes: dict[int, Scene]
    regions: dict[str, bytes] | None
    ink: float
    damaged: list[tuple[float, float, float, float]]
    smallest_px: float
    block: int


def write_layers(path: Path, layers: MapLayers) -> None:
    predictions, frame, regions = layers.predictions, layers.frame, layers.given_regions
    facts = _Facts(
        frame.size,
        frame.mpp,
        frame.origin,
        dict(frame.scenes),
        None if regions is None else {name: area.wkb for name, area in regions.items()},
        layers.ink,
        layers.damaged,
        layers.smallest_px,
        predictions.shares.block,
    )
    Image.fromarray(layers.picture).save(picture := io.BytesIO(), "JPEG", quality=85)
    np.savez_compressed(
        path,
        facts=np.frombuffer(msgspec.json.encode(facts, enc_hook=np.generic.item), np.uint8),
        picture=np.frombuffer(picture.getvalue(), np.uint8),
        unfamiliar=np.packbits(predictions.unfamiliar),
        unfamiliar_guesses=predictions.guesses[predictions.unfamiliar],
        empty=np.packbits(False if predictions.empty is None else predictions.empty),
        has_empty=predictions.empty is not None,
        shares=predictions.shares.shares,
    )


def read_layers(path: Path, mask: Pixels, slide: Path, *, keep_unfamiliar: bool) -> MapLayers:
    """Read the layers that were written with this mask, which is overwritten."""
    with (
        explain_errors(f"{path}: cannot be read", "Map the slide again.", *_DAMAGE),
        np.load(path, allow_pickle=False) as stored,
    ):
        facts = msgspec.json.decode(stored["facts"].tobytes(), type=_Facts)
        unfamiliar, empty = (
            np.unpackbits(stored[name], count=mask.size).reshape(mask.shape).view(bool)
            for name in ("unfamiliar", "empty")
        )
        mask[unfamiliar] = stored["unfamiliar_guesses"]
        predictions = PixelPredictions(
            guesses=mask,
            unfamiliar=unfamiliar,
            counted=counted_guesses(mask, unfamiliar, keep_unfamiliar=keep_unfamiliar),
            shares=BlockShares(stored["shares"], facts.block),
            probabilities=None,
            suggestions=[],
            empty=empty if stored["has_empty"] else None,
        )
        picture = np.asarray(Image.open(io.BytesIO(stored["picture"].tobytes())))
    frame = SlideFrame(slide, facts.size, facts.recorded_mpp, facts.origin, facts.scenes)
    regions = facts.regions and {name: shapely.from_wkb(wkb) for name, wkb in facts.regions.items()}
    return MapLayers(
        predictions, frame, regions, facts.ink, facts.damaged, facts.smallest_px, picture
    )

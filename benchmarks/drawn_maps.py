"""Finished maps whose masks are drawn, so that what they measure is known."""

from pathlib import Path

import cv2
import numpy as np

from tissuefit.common.colours import class_colours
from tissuefit.mapping.pixel_predictions import PixelPredictions, counted_guesses
from tissuefit.mapping.provenance import ResultProvenance
from tissuefit.mapping.result import TissueMap
from tissuefit.mapping.summary import MapSettings, ModelRun
from tissuefit.mapping.weighted_areas import BlockShares
from tissuefit.slides.slide import SlideFrame

#: The slide's pixels along a pixel of the mask, and the mask's along a block of weighted shares.
DOWNSAMPLE, _BLOCK = 8, 28


def write_drawn_map(
    folder,
    mask,
    classes=("Tumor", "Stroma"),
    mpp=(0.5, 0.5),
    unfamiliar=None,
    downsample=(DOWNSAMPLE, DOWNSAMPLE),
):
    """Save a mask, whose classes count from 1, as the map of a slide that has the folder's name."""
    mask, colours = np.array(mask, np.uint8), class_colours(len(classes))
    unfamiliar = np.zeros(mask.shape, bool) if unfamiliar is None else unfamiliar & (mask > 0)
    padded = np.pad(mask, [(0, -side % _BLOCK) for side in mask.shape])
    blocks = padded.reshape(len(padded) // _BLOCK, _BLOCK, -1, _BLOCK)
    counts = np.dstack([(blocks == value + 1).sum((1, 3)) for value in range(len(classes))])
    shares = BlockShares(np.float32(counts / counts.sum(2, keepdims=True).clip(1)), _BLOCK)
    counted = counted_guesses(mask, unfamiliar, keep_unfamiliar=False)
    scale = min(1600 / max(mask.shape), 1)
    small = cv2.resize(mask, None, fx=scale, fy=scale, interpolation=cv2.INTER_NEAREST)
    size = mask.shape[1] * downsample[0], len(mask) * downsample[1]
    model = {
        **dict.fromkeys(("id", "identity", "method", "classifier", "dense_head"), "drawn"),
        **dict.fromkeys(("stain", "expected")),
        **dict.fromkeys(("training_slides", "training_groups"), 0),
        "classes": list(classes),
        "colors": colours,
        "training_images": [],
        "mpp": mpp and 0.5,
        "marks_unfamiliar": True,
    }
    TissueMap(
        frame=SlideFrame(Path(f"{folder.name}.tif"), size, mpp, (0, 0), {}),
        mpp=mpp,
        colours=dict(zip(classes, colours, strict=True)),
        predictions=PixelPredictions(mask, unfamiliar, counted, shares, None, []),
        given_regions=None,
        ink=0,
        damaged=[],
        smallest_px=4 * DOWNSAMPLE,
        picture=np.where(small[..., None], (225, 160, 195), 240).astype(np.uint8),
        scanner=None,
        fingerprint=folder.name,
        is_trained_on=False,
        settings=MapSettings(),
        model_run=ModelRun(model, 1),
        provenance=ResultProvenance(),
    ).save(folder)
    return folder


def draw_array(present, degrees=0.0, seed=0, pitch=60, radius=22, roughness=0.0):
    """A tissue microarray's mask, and the centre (x, y) of each of its places in that mask.

    With ``roughness``, that share of the cores is torn in two, and as many are out of line.
    """
    rng, (rows, columns) = np.random.default_rng(seed), present.shape
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    places = pitch * np.dstack(np.meshgrid(np.arange(columns), np.arange(rows)))
    places = places + rng.normal(0, 0.03 * pitch, places.shape)
    is_out_of_line = rng.random((rows, columns, 1)) < roughness
    places += is_out_of_line * rng.uniform(-0.22 * pitch, 0.22 * pitch, places.shape)
    centres = places @ np.array([[cos, sin], [-sin, cos]])
    centres += 1.5 * pitch - centres.min((0, 1))
    mask = np.zeros((centres.max((0, 1)) + 1.5 * pitch).astype(int)[::-1], np.uint8)
    for centre in centres[present].round().astype(int):
        cv2.circle(mask, centre.tolist(), round(radius * rng.uniform(0.9, 1)), 1, cv2.FILLED)
        if rng.random() < roughness:
            along = radius * np.array([np.cos(angle := rng.uniform(0, np.pi)), np.sin(angle)])
            ends = [(centre + sign * along).astype(int).tolist() for sign in (-1, 1)]
            cv2.line(mask, *ends, 0, radius // 3)
    return mask, centres

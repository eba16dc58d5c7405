"""The files that hold one slide's map."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import shapely
from PIL import Image

from tissuefit.common.colours import Colour
from tissuefit.common.outputs import check_writable, resolve_path, staged_together, write_json
from tissuefit.common.types import Pixels
from tissuefit.data.slide_list import MASK, SUMMARY, is_map_folder
from tissuefit.mapping import geojson, roi
from tissuefit.mapping.layers import LAYERS, MapLayers, write_layers
from tissuefit.mapping.ome_tiff import write_mask, write_probabilities
from tissuefit.mapping.summary import MapSummary

OVERLAY, REGIONS, PROBABILITIES = "overlay.png", "regions.geojson", "probabilities.ome.tif"
SUGGESTIONS = "suggestions.geojson"


class MapFiles(NamedTuple):
    """What is to be written of a map.

    Attributes:
        draw_overlay: Draws the picture, which is done while the mask is being written.
        regions: The outlines within which areas were measured, if any.
    """

    summary: MapSummary
    mask: Pixels
    layers: MapLayers
    colours: dict[str, Colour]
    draw_overlay: Callable[[], Image.Image]
    regions: roi.Regions | None


def check_map_folder(folder: Path, *, overwrite: bool) -> None:
    scene_files = [file.name for file in resolve_path(folder).glob("*.scene-*.geojson")]
    names = MASK, LAYERS, OVERLAY, REGIONS, SUMMARY, SUGGESTIONS, PROBABILITIES, roi.WITHIN
    for name in (*names, *scene_files):
        check_writable(folder / name, overwrite=overwrite)


def has_all_files(folder: Path, summary: MapSummary) -> bool:
    """Whether the folder still has every file that was written with this summary."""
    names = [MASK, LAYERS, OVERLAY]
    if summary.map.probabilities:
        names.append(PROBABILITIES)
    if summary.settings.within:
        names.append(roi.WITHIN)
    for name in (REGIONS, SUGGESTIONS):
        names += geojson.file_names(name, summary.slide.scenes)
    return all((resolve_path(folder) / name).is_file() for name in names)


def write_map(files: MapFiles, folder: Path, *, overwrite: bool) -> None:
    """Write all the files or none. The summary comes last, and marks the map as finished."""
    check_map_folder(folder, overwrite=overwrite)
    had_map, summary = is_map_folder(folder), files.summary
    probabilities, scenes = files.layers.predictions.probabilities, files.layers.frame.scenes
    mask_mpp = None
    if summary.slide.mpp_x and summary.slide.mpp_y:
        across, down = summary.map.mask_downsample
        mask_mpp = across * summary.slide.mpp_x, down * summary.slide.mpp_y
    suggestions = {
        f"{rank}. {suggestion['reason']}": shapely.box(*suggestion["box"])
        for rank, suggestion in enumerate(summary.map.suggestions, 1)
    }
    with staged_together(folder, SUMMARY) as scratch, ThreadPoolExecutor(1) as helper:
        mask_written = helper.submit(write_mask, scratch / MASK, files.mask, mask_mpp)
        layers_written = helper.submit(write_layers, scratch / LAYERS, files.layers)
        _write_png(scratch / OVERLAY, files.draw_overlay())
        geojson.write_for_qupath(scratch / REGIONS, _region_features(files), scenes)
        geojson.write_for_qupath(
            scratch / SUGGESTIONS, geojson.outline_features(suggestions), scenes
        )
        if summary.settings.within:
            outlines = geojson.outline_features(files.regions or {}, summary.map.regions or {})
            geojson.write_features(scratch / roi.WITHIN, outlines)
        if probabilities is not None:
            classes = list(files.colours)
            write_probabilities(
                scratch / PROBABILITIES, files.mask, probabilities, classes, mask_mpp
            )
        write_json(scratch / SUMMARY, summary.to_json())
        mask_written.result()
        layers_written.result()
    if had_map and probabilities is None:  # A probabilities file here belongs to the old map.
        (resolve_path(folder) / PROBABILITIES).unlink(missing_ok=True)


def _write_png(path: Path, picture: Image.Image) -> None:
    """OpenCV's encoder is several times quicker than Pillow's."""
    _, encoded = cv2.imencode(".png", cv2.cvtColor(np.asarray(picture), cv2.COLOR_RGB2BGR))
    path.write_bytes(encoded.tobytes())


def _region_features(files: MapFiles) -> Iterator[geojson.Feature]:
    predictions, slide = files.layers.predictions, files.summary.slide
    guesses, counted = predictions.guesses, predictions.counted
    trace = partial(
        geojson.class_features,
        classes=files.colours,
        size=(slide.width, slide.height),
        speck=predictions.shares.block**2,
        square_microns=slide.mpp_x and slide.mpp_y and slide.mpp_x * slide.mpp_y,
    )
    yield from trace(counted)
    if counted is not guesses:
        yield from trace(guesses - counted, unfamiliar=True)
    yield from geojson.damage_features(files.layers.damaged)

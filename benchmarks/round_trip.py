"""Fitting from regions drawn on one mosaic and mapping another, against fitting from folders.

The target is to be within 2 points of the same patches in folders, and for regions.geojson to read
back to the mask's areas within 1%.
"""

import json
import tempfile
from pathlib import Path

import cv2
import numpy as np
import shapely
from PIL import Image

import tissuefit
from benchmarks.datasets import halves, tiles_by_class
from benchmarks.measure import header, machine, row
from benchmarks.mosaic import mosaic, pixel_accuracy, write_slide
from tissuefit.data.labelled import LabelSelection, read_labelled

MPP, CLASSES = 0.5, 7


def trace(truth, names):
    """Each class's true outline, found without the package's own tracer."""
    outlines = {}
    for index, name in enumerate(names):
        found, _ = cv2.findContours(
            np.uint8(truth == index), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE
        )
        outlines[name] = shapely.Polygon()
        for ring in (contour[:, 0] + 0.5 for contour in found if len(contour) > 2):
            outlines[name] ^= shapely.Polygon(ring).simplify(1).buffer(0)
    return outlines


def write_drawing(path, outlines):
    features = [
        {
            "type": "Feature",
            "geometry": area.__geo_interface__,
            "properties": {"classification": name},
        }
        for name, area in outlines.items()
    ]
    path.write_text(json.dumps(features))


def write_same_patches(slide, picture, folder):
    for number, (patch, label, *_) in enumerate(read_labelled(slide, LabelSelection()).examples):
        (folder / label).mkdir(parents=True, exist_ok=True)
        width, height = patch.size
        if min(width, height) >= 56:
            pixels = picture[patch.top : patch.top + height, patch.left : patch.left + width]
            Image.fromarray(pixels).save(folder / label / f"{number}.png", compress_level=1)
    return folder


def mosaics(folder, side, seeds=(1, 2)):
    """One slide to draw on and one to map, from different tiles, each with its pixels and truth."""
    for name, rows, seed in zip(("drawn", "unseen"), halves("kather2016"), seeds, strict=True):
        tiles = dict(list(tiles_by_class(rows).items())[:CLASSES])
        picture, truth = mosaic(tiles, [1] * CLASSES, side, 900, seed)
        yield write_slide(folder / f"{name}.tif", picture, MPP), picture, truth, list(tiles)


def dots(area, side, count):
    """Small squares inside an outline, as if it had only been dabbed with a brush."""
    inner, rng = area.buffer(-side), np.random.default_rng(0)
    points = shapely.points(rng.uniform(inner.bounds[:2], inner.bounds[2:], (100 * count, 2)))
    inside = points[shapely.contains(inner, points)][:count]
    return shapely.union_all(shapely.buffer(inside, side / 2, cap_style="square"))


def main(folder):
    print(machine())
    (drawn, picture, labels, names), (unseen, _, truth, _) = mosaics(folder, 7000)
    outlines = trace(labels, names)

    def report(name, data, **options):
        model = tissuefit.fit(data, **options)
        result = model.map(unseen)
        found = cv2.resize(result.mask, truth.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
        recall = np.mean(found[truth == 0] == 1)
        accuracy = pixel_accuracy(result.mask, truth)
        row(
            name,
            sum(model.info()["training_images"]),
            f"{100 * accuracy:.1f}",
            f"{100 * recall:.1f}",
        )
        return result

    header("Fitted from", "Patches", "Pixel accuracy", "Tumour found")
    write_drawing(folder / "drawn.geojson", outlines)
    result = report("Outlines", drawn)
    patches = write_same_patches(drawn, picture, folder / "patches")
    report("The same patches in folders", patches, mpp=MPP, patch_size=224)
    for side in (240, 150, 80):
        write_drawing(folder / "drawn.geojson", {n: dots(a, side, 8) for n, a in outlines.items()})
        report(f"8 squares of {side} px a class", drawn)
        write_drawing(
            folder / "drawn.geojson", outlines | {names[0]: dots(outlines[names[0]], side, 8)}
        )
        report(f"Outlines, but tumour as 8 squares of {side} px", drawn)

    result.save(folder / "map")
    read_back = tissuefit.info(folder / "map" / "regions.geojson")["classes"]
    worst = max(abs(read_back[name] / result.areas[name]["area_px"] - 1) for name in names)
    print(f"\nregions.geojson reads back to the mask's areas within {worst:.3%}.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))

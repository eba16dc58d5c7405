"""Large slides and large annotation files.

The targets: a sparse slide of 100,000 px a side maps in under 2 GB; ten times the tissue costs at
most eleven times the time; finding tissue and writing outputs take under 10% of a map's time; and
100,000 polygons are read in seconds.
"""

import json
import tempfile
import time
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import tifffile

import tissuefit
from benchmarks.datasets import DATA, halves, tiles_by_class
from benchmarks.measure import TISSUEFIT, header, machine, row, run
from benchmarks.mosaic import mosaic, write_slide
from tissuefit.mapping import mapper

TILE = 256


def write_sparse_slide(path, picture, side, cores):
    """A JPEG pyramid of glass, with this many separate copies of ``picture`` scattered over it."""
    span, places = len(picture), side // (2 * len(picture))
    chosen = np.random.default_rng(0).permutation(places**2)[:cores]
    corners = {(2 * (n // places), 2 * (n % places)) for n in chosen.tolist()}
    glass = imagecodecs.jpeg8_encode(np.full((TILE, TILE, 3), 242, np.uint8), 90)

    def tiles(factor):
        small = cv2.resize(picture, (span // factor,) * 2, interpolation=cv2.INTER_AREA)
        each, count = len(small) // TILE, -(-side // factor // TILE)
        coded = {
            (y, x): imagecodecs.jpeg8_encode(small[y * TILE :, x * TILE :][:TILE, :TILE].copy(), 90)
            for y, x in np.ndindex(each, each)
        }
        for y, x in np.ndindex(count, count):
            yield coded[y % each, x % each] if (y // each, x // each) in corners else glass

    with tifffile.TiffWriter(path, bigtiff=True) as file:
        for factor in (1, 4, 16):
            layout = {"shape": (side // factor, side // factor, 3), "dtype": np.uint8}
            scale = {"resolution": (2e4 / factor,) * 2, "resolutionunit": "centimeter"}
            coding = {"tile": (TILE, TILE), "compression": "jpeg", "subfiletype": int(factor > 1)}
            file.write(tiles(factor), metadata=None, **layout, **scale, **coding)
    return path


def stages(model, slide, folder):
    """Seconds in all, in finding tissue, and in writing."""
    spent, survey = [], mapper.survey_slide

    def timed(*arguments, **options):
        start = time.perf_counter()
        result = survey(*arguments, **options)
        spent.append(time.perf_counter() - start)
        return result

    start, mapper.survey_slide = time.perf_counter(), timed
    result = model.map(slide)
    mapped, mapper.survey_slide = time.perf_counter(), survey
    result.save(folder, overwrite=True)
    return time.perf_counter() - start, spent[0], time.perf_counter() - mapped


def write_polygons(folder, count):
    """Separate outlines of 40 points each, in two classes, as GeoJSON and as ASAP's XML."""
    angles = np.linspace(0, 2 * np.pi, 40)
    circle = 100 * np.column_stack([np.cos(angles), np.sin(angles)])
    rings = [(circle + np.multiply(divmod(n, 316), 300)).round(2).tolist() for n in range(count)]
    features = [
        {
            "type": "Feature",
            "geometry": {"type": "Polygon", "coordinates": [ring]},
            "properties": {"classification": {"name": "ab"[n % 2]}},
        }
        for n, ring in enumerate(rings)
    ]
    (folder / "many.geojson").write_text(json.dumps(features))
    with (folder / "many.xml").open("w") as file:
        file.write("<ASAP_Annotations>")
        for n, ring in enumerate(rings):
            points = (f'<Coordinate Order="{i}" X="{x}" Y="{y}"/>' for i, (x, y) in enumerate(ring))
            file.write(f'<Annotation PartOfGroup="{"ab"[n % 2]}">{"".join(points)}</Annotation>')
        file.write("</ASAP_Annotations>")
    return folder / "many.geojson", folder / "many.xml"


def main(folder):
    print(machine())
    model, file = tissuefit.fit(DATA / "kather2019-val", mpp=0.5), folder / "model.tfit"
    model.save(file)
    tiles = tiles_by_class(halves("kather2016")[1])
    core, full = (mosaic(tiles, [1] * 7 + [0], side, 900, seed=3)[0] for side in (4096, 10_000))
    slides = {
        "10,000 px, all tissue": write_slide(folder / "full.tif", full, 0.5),
        "100,000 px, 1% tissue": write_sparse_slide(folder / "one.tif", core, 100_000, 6),
        "100,000 px, 10% tissue": write_sparse_slide(folder / "ten.tif", core, 100_000, 60),
    }
    header(
        "Slide", "mm²", "Command, s", "Peak GB", "Finding tissue", "Writing", "regions.geojson, MB"
    )
    for name, slide in slides.items():
        cost = run(*TISSUEFIT, "map", file, slide, "-o", folder / "maps")
        whole, finding, writing = stages(model, slide, out := folder / "maps" / slide.stem)
        area = json.loads((out / "summary.json").read_text())["tissue_area_mm2"]
        shares = (f"{part:.2f} s, {part / whole:.1%}" for part in (finding, writing))
        size = f"{(out / 'regions.geojson').stat().st_size / 1e6:.1f}"
        row(name, f"{area:.0f}", f"{cost.seconds:.1f}", f"{cost.gigabytes:.2f}", *shares, size)

    header("info on 100,000 polygons", "Seconds", "Peak GB")
    for path in write_polygons(folder, 100_000):
        cost = run(*TISSUEFIT, "info", path)
        row(
            f"{path.suffix}, {path.stat().st_size / 1e6:.0f} MB",
            f"{cost.seconds:.1f}",
            f"{cost.gigabytes:.2f}",
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))

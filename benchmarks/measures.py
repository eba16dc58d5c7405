"""How right and how quick ``measure`` is.

The targets are band areas within 2% and border lengths within 5% on drawn shapes, every core of a
written array in its place, and a slide of 300 mm² in 3 s, or in 10 s with a million points.
Usage: python -m benchmarks.measures [shapes] [arrays] [speed] [lung]
"""

import sys
import tempfile
import warnings
from pathlib import Path

import cv2
import numpy as np
import pandas as pd

import tissuefit
from benchmarks.datasets import DATA, KATHER_MPP, halves, tiles_by_class, write_rows
from benchmarks.drawn_maps import DOWNSAMPLE, draw_array, write_drawn_map
from benchmarks.masked_sets import lung
from benchmarks.measure import TISSUEFIT, header, machine, row, run, timed
from benchmarks.mosaic import write_slide

BANDS = "Tumor:-100,-50,0,50,100"


def shapes(folder):
    header("Shape", "Slide's pixel, µm", "Mask's", "Worst error of a band, %", "Of a border, %")
    rng = np.random.default_rng(1)
    # The last has oblong mask pixels, which are harder than any that a map has.
    for mpp, downsample in (((0.5, 0.5), (8, 8)), ((0.5, 0.25), (8, 16)), ((0.5, 0.25), (8, 8))):
        pixel = np.multiply(mpp, downsample)
        x, y = np.meshgrid(*(np.arange(-1000, 1000, side) + rng.random() for side in pixel))
        rings = np.pi * np.diff(np.square([500, 550, 600, 650, 700]))
        cases = {"Disc": [(1 + (np.hypot(x, y) > 600), rings, 1200 * np.pi)], "Stripe": []}
        for angle in np.radians(np.arange(0, 180, 5)):
            across = x * np.cos(angle) + y * np.sin(angle)
            along = y * np.cos(angle) - x * np.sin(angle)
            mask = (1 + (abs(across) > 240)) * ((abs(across) < 560) & (abs(along) < 720))
            cases["Stripe"].append((mask, 2 * 1440 * 50, 2 * 1440))
        for name, drawn in cases.items():
            errors = []
            for index, (mask, areas, length) in enumerate(drawn):
                written = write_drawn_map(
                    folder / f"{name}{mpp}{downsample}{index}", mask, mpp=mpp, downsample=downsample
                )
                measured = tissuefit.measure(written, bands=BANDS)
                found = 1e6 * measured.to_frame("bands").groupby("from_um")["area_mm2"].sum()
                border = 1e3 * measured.to_frame("shapes")["border_mm_Stroma"][0]
                errors.append((np.abs(found / areas - 1).max(), abs(border / length - 1)))
            sizes = ("{:g} by {:g}".format(*sides) for sides in (mpp, pixel))
            row(name, *sizes, *(f"{100 * worst:.1f}" for worst in np.max(errors, 0)))


def arrays(folder):
    """Slides whose cores are cut from real tiles, mapped by a model and then measured."""
    header("Degrees", "Cores", "In their right places", "Found where there is none")
    tiles = tiles_by_class(halves("kather2016")[1])["01_TUMOR"]
    model = tissuefit.fit(DATA / "kather2019-val", mpp=2, method="handcrafted", patch_size=56)
    for seed, degrees in enumerate((-5, -2.5, 0, 2.5, 5), 100):
        rng = np.random.default_rng(seed)
        present = rng.random((12, 16)) > 0.2
        present[rng.integers(1, 11)] = False
        mask, centres = draw_array(present, degrees, seed, 400, 150, roughness=0.1)
        small = [cv2.resize(t, None, fx=KATHER_MPP / 2, fy=KATHER_MPP / 2) for t in tiles[:100]]
        texture = np.vstack([np.hstack(small[start : start + 10]) for start in range(0, 100, 10)])
        repeats = [side // len(texture) + 1 for side in mask.shape]
        picture = np.tile(texture, (*repeats, 1))[: len(mask), : mask.shape[1]]
        slide = write_slide(folder / "a.tif", np.where(mask[..., None], picture, np.uint8(240)), 2)
        model.map(slide).save(folder / "array", overwrite=True)
        cores = tissuefit.measure(folder / "array", tma=True).to_frame("cores")
        found = (cores["status"] != "missing").to_numpy().reshape(present.shape)
        offsets = cores[["x", "y"]].to_numpy().reshape(centres.shape) - centres
        is_right = present & found & (np.linalg.norm(offsets, axis=2) < 200)
        row(degrees, present.sum(), is_right.sum(), np.sum(found & ~present))


def finely_mixed(square_mm):
    """The lung's test masks side by side at 4 µm, with as much tissue as this."""
    squares = [section.truth()[::4, ::4] for section in lung().test]
    squares = [np.pad(s, (0, 250), "reflect")[:250, :250] for s in squares]
    squares = [np.where(square < 3, square + 1, 0).astype(np.uint8) for square in squares]
    side = int(np.ceil(np.sqrt(square_mm / np.mean(np.array(squares) > 0))))
    rng = np.random.default_rng(0)
    return np.block([[squares[n] for n in line] for line in rng.integers(34, size=(side, side))])


def speed(folder):
    header("Tissue, mm²", "Asked for", "Command, s", "Python, s", "GB")
    for square_mm in (30, 300):
        mask = finely_mixed(square_mm)
        written = write_drawn_map(folder / f"slide{square_mm}", mask, lung().classes)
        cases = {"Areas and shapes": {}, "And two bands": {"bands": "Tumor:-100,0,100"}}
        for count in (100_000, 1_000_000):
            xy = np.random.default_rng(0).uniform(0, DOWNSAMPLE * len(mask), (count, 2)).round(2)
            pd.DataFrame(xy, columns=["x", "y"]).to_csv(table := folder / f"{count}.csv")
            cases[f"And {count:,} points"] = {"points": table, "distance_to": "Tumor"}
        for name, options in cases.items():
            words = [f"--{key.replace('_', '-')}={value}" for key, value in options.items()]
            cost = run(*TISSUEFIT, "measure", written, "-o", folder / "out", "--overwrite", *words)
            _, seconds = timed(
                tissuefit.measure, written, folder / "out", overwrite=True, **options
            )
            tissue = round(np.count_nonzero(mask) * 16e-6)
            row(tissue, name, f"{cost.seconds:.1f}", f"{seconds:.1f}", f"{cost.gigabytes:.1f}")


def real_lung(folder):
    """The default model's maps of the test images, against the pathologists' masks."""
    data = lung()
    rows = [{"path": section.image, "annotations": section.mask} for section in data.train]
    model = tissuefit.fit(write_rows(folder / "lung.csv", rows), mpp=data.mpp)
    model.map_all([section.image for section in data.test], folder / "ours", mpp=data.mpp)
    for section in data.test:
        mask = np.where(section.truth() < 3, section.truth() + 1, 0)[2::4, 2::4]
        write_drawn_map(folder / "theirs" / section.image.stem, mask, data.classes)
    both = [tissuefit.measure(folder / n, bands="Tumor:-100,0,50,100") for n in ("ours", "theirs")]

    header("Figure", "Images", "Withheld", "Masks' median", "Ours", "Median error", "Correlation")

    def compare(title, ours, theirs, column, factor=1):
        ours, theirs = (frame.set_index("slide") for frame in (ours, theirs))
        true = factor * theirs[column][theirs[column] > 0]
        found = factor * ours[f"partial_{column}"].reindex(true.index)
        figures = true.median(), found.median(), (found - true).abs().median(), found.corr(true)
        withheld = ours[column].reindex(true.index).isna().sum()
        row(title, len(true), withheld, *(f"{figure:.2f}" for figure in figures))

    def band(measured, name, start):
        rows = measured.to_frame("bands").query(f"from_um == {start} and `class` == '{name}'")
        tissue = measured.to_frame().set_index("slide")["tissue_area_mm2"]
        of_tissue = rows["area_mm2"] / rows["slide"].map(tissue)
        return rows.assign(of_tissue=of_tissue, partial_of_tissue=of_tissue)

    for name, start, end in (("Tumor", -100, 0), ("Stroma", 0, 50), ("Stroma", 50, 100)):
        ours, theirs = (band(measured, name, start) for measured in both)
        compare(f"{name} from {start} to {end} µm, % of the tissue", ours, theirs, "of_tissue", 100)
        if start >= 0:
            compare("The same, % of its band", ours, theirs, "share", 100)
    ours, theirs = (m.to_frame("shapes").query("`class` == 'Tumor'") for m in both)
    compare("Border of tumour and stroma, mm", ours, theirs, "border_mm_Stroma")
    compare("Tumour regions", ours, theirs, "regions")


if __name__ == "__main__":
    print(machine())
    warnings.simplefilter("ignore")
    parts = {"shapes": shapes, "arrays": arrays, "speed": speed, "lung": real_lung}
    for part in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[part](Path(scratch))

"""Pixel accuracy and area shares on mosaics of tiles that the model has not seen.

Models are fitted on the choosing half of Kather 2016, and mosaics are laid from the other half.
"""

import tempfile
from pathlib import Path

import tissuefit
from benchmarks.datasets import KATHER_MPP, halves, tiles_by_class, write_rows
from benchmarks.measure import header, machine, row
from benchmarks.mosaic import mosaic, pixel_accuracy, write_slide

MODELS = {
    "auto": {},
    "pdbl": {"method": "pdbl"},
    "pdbl --levels 224": {"method": "pdbl", "levels": [224]},
}
#: The paper's 104 of 224 pixels, for Kather 2016's tiles of 150.
PAPER_STRIDE = 70
STROMA = "02_STROMA"


def main(folder):
    print(machine())
    train, test = halves("kather2016")
    tiles = tiles_by_class(test)
    table = write_rows(folder / "train.csv", train)
    models = {name: tissuefit.fit(table, mpp=KATHER_MPP, **how) for name, how in MODELS.items()}

    header("Regions", "Model", "No overlap", "Voting", "One pass")
    for region, side in [(800, 6000), (250, 3000)]:
        picture, truth = mosaic(tiles, [1] * 7 + [0], side, region, seed=100)
        slide = write_slide(folder / "slide.tif", picture, KATHER_MPP)
        for name, model in models.items():
            masks = (model.map(slide, vote=vote).mask for vote in (150, PAPER_STRIDE, None))
            percents = (f"{100 * pixel_accuracy(mask, truth):.1f}" for mask in masks)
            row(f"{region * KATHER_MPP:.0f} µm", name, *percents)

    header("Regions", "True stroma", *(f"{name}: top class, weighted" for name in models))
    for region in (200, 150, 100, 50):
        picture, truth = mosaic(tiles, [0.7, 0.3] + [0] * 6, 3600, region, seed=1000 + region)
        slide = write_slide(folder / "slide.tif", picture, KATHER_MPP)
        areas = (model.map(slide).areas[STROMA] for model in models.values())
        shares = (
            f"{100 * area['share']:.1f}, {100 * area['weighted_share']:.1f}" for area in areas
        )
        row(f"{region * KATHER_MPP:.0f} µm", f"{100 * (truth == 1).mean():.1f}", *shares)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))

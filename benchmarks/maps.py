"""The maps of patch classifiers: pixel accuracy and area shares on mosaics of unseen tiles.

Models are fitted on the choosing half of a data set, and mosaics are laid from the other half.
"""

import tempfile
from pathlib import Path

import numpy as np

import tissuefit
from benchmarks.datasets import KATHER_MPP, halves, tiles_by_class, write_rows
from benchmarks.measure import header, machine, row
from benchmarks.mosaic import mosaic, pixel_accuracy, write_slide

MODELS = {
    "dino_small": {"encoder": "dino_small"},
    "pdbl": {"method": "pdbl"},
    "pdbl --levels 224": {"method": "pdbl", "levels": [224]},
}
#: The paper's 104 of 224 pixels, for Kather 2016's tiles of 150.
PAPER_STRIDE = 70


def share_errors(models, tiles, region, seed, folder):
    """Top-class and weighted errors for the second class, on a mosaic that is 30% of it.

    In Kather 2016, that is stroma among tumour.
    """
    picture, truth = mosaic(tiles, [0.7, 0.3] + [0] * (len(tiles) - 2), 3000, region, seed)
    slide = write_slide(folder / "fine.tif", picture, KATHER_MPP)
    areas = [model.map(slide).areas[model.classes[1]] for model in models]
    shares = np.array([[area["share"], area["weighted_share"]] for area in areas])
    return 100 * (shares - (truth == 1).mean())


def report_shares(title, models, tiles, folder):
    header(f"Regions, {title}", "Model", "Top class", "Weighted")
    for region in (200, 120, 80, 50):
        errors = [
            share_errors(models.values(), tiles, region, seed, folder) for seed in range(5, 10)
        ]
        for name, by_kind in zip(models, np.transpose(errors, (1, 2, 0)), strict=True):
            cells = (f"{e.mean():+.1f} ({e.min():+.1f} to {e.max():+.1f})" for e in by_kind)
            row(f"{region} px", name, *cells)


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
            row(f"{region} px", name, *percents)

    print("\nReported less true share, in points: the mean (and range) of five mosaics.")
    report_shares(
        "Kather 2016", {name: models[name] for name in ("dino_small", "pdbl")}, tiles, folder
    )
    train, test = halves("lc25000")
    model = tissuefit.fit(
        write_rows(folder / "train.csv", train), mpp=KATHER_MPP, **MODELS["dino_small"]
    )
    report_shares("LC25000", {"dino_small": model}, tiles_by_class(test), folder)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))

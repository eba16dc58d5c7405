"""The dense head of a model with many classes, on mosaics of Kather 2016 and of other tissue.

The baseline is the same model's patch classifier, mapping in one pass. The targets are a pixel
accuracy within 1 point of that, fat that stays fat, and lung, blur and ink marked as unfamiliar.
"""

import tempfile
import warnings
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

import tissuefit
from benchmarks import masked_sets
from benchmarks.datasets import KATHER_MPP, halves, tiles_by_class, write_rows
from benchmarks.maps import share_errors
from benchmarks.measure import header, machine, row
from benchmarks.mosaic import mosaic, pixel_accuracy, texture, write_slide
from benchmarks.trust import strangers

FAT = 6


def report_accuracy(model, tiles, folder):
    patch_classifier = tissuefit.Model(replace(model._classifier, dense=None))
    header("Regions", "Map", "Pixel accuracy", "Fat found", "Unfamiliar")
    for region, side in [(800, 4000), (250, 2500)]:
        picture, truth = mosaic(tiles, [1] * 7 + [0], side, region, seed=100)
        slide = write_slide(folder / "slide.tif", picture, KATHER_MPP)
        for name, mapper in {"Dense head": model, "Patch classifier": patch_classifier}.items():
            result = mapper.map(slide)
            found = cv2.resize(result.mask, truth.shape, interpolation=cv2.INTER_NEAREST_EXACT)
            shares = (
                pixel_accuracy(result.mask, truth),
                np.mean(found[truth == FAT] == FAT + 1),
                result.summary()["unfamiliar_share"],
            )
            row(f"{region} px", name, *(f"{100 * share:.1f}" for share in shares))


def report_shares(model, tiles, folder):
    header("Regions", "Error in the stroma's share: top class", "Weighted")
    for region in (120, 50):
        errors = np.vstack([share_errors([model], tiles, region, n, folder) for n in range(5, 10)])
        cells = (f"{e.mean():+.1f} ({e.min():+.1f} to {e.max():+.1f})" for e in errors.T)
        row(f"{region} px", *cells)


def report_unfamiliar(model, rows, folder):
    header("Tissue", "Marked")
    for kind, images in strangers(rows).items():
        picture = texture(images, 2000, 2000, np.random.default_rng(0))
        result = model.map(write_slide(folder / "other.tif", picture, KATHER_MPP), keep_ink=True)
        row(kind, f"{100 * result.summary()['unfamiliar_share']:.0f}")
    sections = [model.map(section.image, mpp=1).summary() for section in masked_sets.lung().test]
    row(
        "Lung sections",
        f"{100 * np.mean([its['unfamiliar_share'] for its in sections]):.0f}",
    )


def main(folder):
    print(machine())
    train, test = halves("kather2016")
    model = tissuefit.fit(write_rows(folder / "train.csv", train), mpp=KATHER_MPP)
    report_accuracy(model, tiles_by_class(test), folder)
    report_shares(model, tiles_by_class(test), folder)
    report_unfamiliar(model, test, folder)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))

"""Slides with known truth, laid from labelled tiles in regions that ignore the patch grid."""

import cv2
import numpy as np
import tifffile


def texture(tiles, height, width, rng):
    """Random tiles side by side, cropped at a random offset."""
    side = len(tiles[0])
    top, left = rng.integers(side, size=2)
    picks = rng.integers(len(tiles), size=((top + height) // side + 1, (left + width) // side + 1))
    laid = np.vstack([np.hstack([tiles[pick] for pick in row]) for row in picks])
    return laid[top : top + height, left : left + width]


def mosaic(tiles, shares, side, region, seed):
    """Voronoi regions about ``region`` pixels across. Returns RGB, and each pixel's class index.

    ``shares`` gives, for each class of ``tiles`` in order, the chance that a region is of it.
    """
    rng = np.random.default_rng(seed)
    seeds = np.ones((side, side), np.uint8)
    seeds[tuple(rng.integers(side, size=(2, round((side / region) ** 2))))] = 0
    _, regions = cv2.distanceTransformWithLabels(
        seeds, cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL
    )
    count = regions.max() + 1
    dealt = np.searchsorted(
        np.cumsum(shares) / np.sum(shares), (rng.permutation(count) + 0.5) / count
    )
    truth = dealt.astype(np.uint8)[regions]
    picture = np.empty((side, side, 3), np.uint8)
    for index, members in enumerate(tiles.values()):
        if shares[index]:
            np.copyto(picture, texture(members, side, side, rng), where=(truth == index)[..., None])
    return picture, truth


def write_slide(path, picture, mpp, levels=3, compression="jpeg"):
    """A tiled pyramidal TIFF with a level at each factor of 4, as scanners write."""
    with tifffile.TiffWriter(path, bigtiff=True) as file:
        for level in range(levels):
            factor = 4**level
            size = picture.shape[1] // factor, picture.shape[0] // factor
            file.write(
                cv2.resize(picture, size, interpolation=cv2.INTER_AREA),
                tile=(256, 256),
                compression=compression,
                compressionargs={"level": 90} if compression == "jpeg" else None,
                resolution=(1e4 / mpp / factor,) * 2 if mpp else None,
                resolutionunit="centimeter" if mpp else "none",
                subfiletype=int(level > 0),
                metadata=None,
            )
    return path


def pixel_accuracy(mask, truth):
    """How much of the truth a mask gets right. In a mask, 0 is glass and classes start at 1."""
    full = cv2.resize(mask, truth.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    return float(np.mean(full == truth + 1))

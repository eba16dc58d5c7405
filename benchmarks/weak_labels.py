"""Strokes, class folders and outlines made from pathologists' masks, as a user might give them."""

import cv2
import numpy as np

UNLABELLED = 255
STROKE_WIDTH_UM, STROKE_LENGTH_UM, SQUARE_UM = 16, 100, 64


def strokes(mask, classes, mpp, rng):
    """A mask of one straight stroke for each class that occurs, placed at random and cut to it."""
    drawn = np.full_like(mask, UNLABELLED)
    for value in range(classes):
        if len(places := np.argwhere(mask == value)):
            centre, angle = rng.choice(places)[::-1], rng.uniform(0, np.pi)
            reach = STROKE_LENGTH_UM / mpp / 2 * np.array([np.cos(angle), np.sin(angle)])
            ends = [(centre + sign * reach).astype(int).tolist() for sign in (-1, 1)]
            line = cv2.line(np.zeros_like(mask), *ends, 1, round(STROKE_WIDTH_UM / mpp))
            drawn[(line > 0) & (mask == value)] = value
    return drawn


def squares(masks, classes, mpp, rng, count=100):
    """For each class, (image, window) pairs that are at least 35% tissue and 95% that class."""
    side, found = round(SQUARE_UM / mpp), [[] for _ in range(classes)]
    for _ in range(2000 * count):
        index = int(rng.integers(len(masks)))
        top, left = rng.integers(np.subtract(masks[index].shape, side))
        window = np.s_[top : top + side, left : left + side]
        sizes = np.bincount(masks[index][window].ravel(), minlength=classes)[:classes]
        is_pure = sizes.sum() >= 0.35 * side**2 and sizes.max() >= 0.95 * sizes.sum()
        if is_pure and len(found[sizes.argmax()]) < count:
            found[sizes.argmax()].append((index, window))
        if min(map(len, found)) == count:
            break
    return found

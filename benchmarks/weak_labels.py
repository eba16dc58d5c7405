"""Strokes, class folders and outlines made from pathologists' masks, as a user might give them."""

import json

import cv2
import numpy as np
import shapely
from PIL import Image
from scipy.ndimage import distance_transform_edt
from skimage.measure import find_contours, label

from benchmarks.datasets import write_rows

UNLABELLED = 255
STROKE_WIDTH_UM, STROKE_LENGTH_UM, SQUARE_UM = 16, 100, 64
#: The largest air space that someone who draws outlines would not draw around.
SMALL_SPACE_UM2 = 1000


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


def outlines(mask, names):
    """A QuPath feature for each connected region of each class, with its holes."""
    features = []
    for value, name in enumerate(names):
        rings = find_contours(np.pad(mask == value, 1), 0.5)
        lines = [shapely.LineString(ring[:, ::-1] - 0.5) for ring in rings]
        for part in shapely.get_parts(shapely.build_area(shapely.MultiLineString(lines))):
            properties = {"objectType": "annotation", "classification": {"name": name}}
            geometry = part.simplify(0.3).__geo_interface__
            features.append({"type": "Feature", "geometry": geometry, "properties": properties})
    return {"type": "FeatureCollection", "features": features}


def with_small_spaces_filled(mask, classes, mpp):
    spaces = label(mask >= classes)
    is_small = (spaces > 0) & (np.bincount(spaces.ravel())[spaces] * mpp**2 <= SMALL_SPACE_UM2)
    nearest = distance_transform_edt(mask >= classes, return_distances=False, return_indices=True)
    return np.where(is_small, mask[tuple(nearest)], mask)


def write_masks(data, folder):
    """Each ``write_`` function labels a set's training sections, and returns what ``fit`` takes."""
    return _write_table(data, folder, [section.mask for section in data.train])


def write_outlines(data, folder, change=lambda mask: mask):
    files = [folder / f"{section.image.stem}.geojson" for section in data.train]
    for file, section in zip(files, data.train, strict=True):
        file.write_text(json.dumps(outlines(change(section.truth()), data.classes)))
    return _write_table(data, folder, files)


def write_filled_outlines(data, folder):
    return write_outlines(
        data, folder, lambda mask: with_small_spaces_filled(mask, len(data.classes), data.mpp)
    )


def write_strokes(data, folder, seed=0):
    rng = np.random.default_rng(seed)
    return write_outlines(data, folder, lambda m: strokes(m, len(data.classes), data.mpp, rng))


def write_class_folders(data, folder, seed=0):
    masks, images = zip(*((s.truth(), s.pixels()) for s in data.train), strict=True)
    found = squares(masks, len(data.classes), data.mpp, np.random.default_rng(seed))
    for name, windows in zip(data.classes, found, strict=True):
        (folder / name).mkdir()
        for number, (index, window) in enumerate(windows):
            Image.fromarray(images[index][window]).save(folder / name / f"{number}.png")
    return folder


def _write_table(data, folder, files):
    rows = [
        {"path": section.image, "annotations": file, "patient": section.patient}
        for section, file in zip(data.train, files, strict=True)
    ]
    return write_rows(folder / "labels.csv", rows)

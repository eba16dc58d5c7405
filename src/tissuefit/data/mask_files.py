"""Telling label masks from the images that they label."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from tissuefit.common.errors import TissuefitError
from tissuefit.slides.annotations.pairing import pair
from tissuefit.slides.pixels import IMAGE_SUFFIXES, open_image
from tissuefit.slides.readers import stem_of

MASK_FOLDERS = frozenset(
    {"annotations", "ground_truth", "groundtruth", "gt", "labels", "mask", "masks", "segmentations"}
)
_MASK_ENDING = re.compile(r"[-_. ](masks?|anno|gt|labels?|seg|segmentation)$", re.IGNORECASE)
#: In a mask, at least this share of the pixels equal their neighbour. In tissue, few do.
_FLAT_SHARE = 0.85
_FILES_SAMPLED = 8


def is_mask(path: Path) -> bool:
    """Whether a slide's label file is a mask, and not a file of outlines."""
    return path.suffix.lower() in IMAGE_SUFFIXES


def pair_masks(files: Sequence[Path], roots: Collection[Path]) -> dict[Path, list[Path]]:
    """The masks of each image that has any, among these slide and image files.

    A mask is named as in ``x_mask.tif``, or has its image's name and lies in a folder such as
    ``masks``. Folders count from the ``roots``, which are the folders that the user gave.
    """
    names = {
        file: _MASK_ENDING.sub("", stem_of(file))
        for file in filter(is_mask, files)
        if _MASK_ENDING.search(stem_of(file)) or _is_in_mask_folder(file, roots)
    }
    return pair([file for file in files if file not in names], names) if names else {}


def check_not_masks(classes: Mapping[Path, Sequence[Path]]) -> None:
    """Refuse class folders of which one holds masks. ``classes`` has each folder's images."""
    for folder, images in classes.items():
        sample = images[:: len(images) // _FILES_SAMPLED + 1]
        if folder.name.lower() in {"mask", "masks"} or (
            _are_masks(sample) and not all(_are_masks(others[:1]) for others in classes.values())
        ):
            raise TissuefitError(
                f"{folder}: holds masks, and not patches of one class. Put the images in a folder "
                "called images, and each one's mask under the same name in a folder called masks."
            )


def _is_in_mask_folder(file: Path, roots: Collection[Path]) -> bool:
    """Whether a file lies in a folder such as ``masks``, at or below one of the roots.

    A root's own name counts only if there are several roots. A single root may be called ``labels``
    and still hold both images and masks.
    """
    for root in roots:
        if file.is_relative_to(root):
            own_name = [root.name] if len(roots) > 1 else []
            folders = [*own_name, *file.relative_to(root).parts[:-1]]
            return any(name.lower() in MASK_FOLDERS for name in folders)
    return False


def _are_masks(files: Iterable[Path]) -> bool:
    """Whether these files look like masks.

    All must be mostly flat. So is bare glass, so at least one must also have a single channel, only
    small values, or sharp edges.
    """
    has_regions = False
    for file in files:
        with open_image(file) as image:
            if max(image.size) > 8192:
                return False
            pixels = np.atleast_3d(np.asarray(image, np.int32))
        steps = np.abs(np.diff(pixels, axis=1)).max(2)
        if not steps.size or np.mean(steps == 0) < _FLAT_SHARE:
            return False
        is_numbers = pixels.shape[2] == 1 or int(pixels.max()) < 64
        has_regions |= is_numbers or bool(steps.any() and np.median(steps[steps > 0]) > 40)
    return has_regions

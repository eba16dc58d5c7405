"""The training patches, decoded once, and their split into training and validation."""

import hashlib
import tempfile
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tissuefit.common.errors import explain_errors
from tissuefit.common.progress import progress
from tissuefit.common.types import Bools, Ints, Pixels, Size
from tissuefit.data.augmentation import AUGMENTATIONS
from tissuefit.data.balancing import undersample
from tissuefit.data.groups import factorize_groups
from tissuefit.data.patches import ImageRequest, read_patches
from tissuefit.data.splits import stratified_hold_out


class PatchStore(NamedTuple):
    """The decoded training patches."""

    #: (N, H, W, 3), in a temporary file with no name, so it may be larger than memory.
    patches: Pixels
    #: For each patch, the index of the image that it comes from.
    owners: Ints
    digest: str


class ValidationSplit(NamedTuple):
    """The patches that train and those that validate, and how they were split."""

    #: Each row is the index of a patch and the index of an augmentation.
    training: Ints
    validation: Ints
    kind: str


def store_patches(requests: Sequence[ImageRequest], size: Size) -> PatchStore:
    owners, digest = [], hashlib.sha256()
    remedy = "Free some space, or set TMPDIR to a larger disk."
    with (
        explain_errors(
            f"{tempfile.gettempdir()}: cannot hold the training patches", remedy, OSError
        ),
        tempfile.TemporaryFile() as file,
        progress("Reading images", len(requests)) as advance,
    ):
        for row, image in enumerate(read_patches(requests, size)):
            for patch in image.patches if image.digest else ():
                file.write(content := patch.tobytes())
                digest.update(content)
                owners.append(row)
            advance(1)
        file.flush()
        patches = np.memmap(file, np.uint8, "r", shape=(len(owners), size[1], size[0], 3))
    return PatchStore(patches, np.array(owners), digest.hexdigest())


def split_patches(
    store: PatchStore,
    labels: Ints,
    groups: Sequence[str | None],
    is_original: Bools,
    share: float,
    *,
    balance: bool,
    augment: bool,
    seed: int,
) -> ValidationSplit:
    """Hold out this share of the images, by group if possible. Balance and augment the rest."""
    groupings = {}
    if share and all(groups):
        groupings["by group"] = factorize_groups(groups)
    if share and is_original.all():  # Otherwise a shifted copy of a held-out patch would train.
        groupings["by image"] = np.arange(len(labels))
    held_out, kind = np.zeros(len(labels), bool), "none"
    for name, codes in groupings.items():
        if (found := stratified_hold_out(labels, codes, share, seed)) is not None:
            held_out, kind = found, name
            break
    training = np.flatnonzero(~held_out)
    if balance:
        training = training[undersample(labels[training], seed)]

    def pairs(images: Ints, augmentations: int) -> Ints:
        patches = np.flatnonzero(np.isin(store.owners, images))
        each = np.tile(np.arange(augmentations), len(patches))
        return np.column_stack([patches.repeat(augmentations), each])

    augmentations = len(AUGMENTATIONS) if augment else 1
    return ValidationSplit(pairs(training, augmentations), pairs(np.flatnonzero(held_out), 1), kind)

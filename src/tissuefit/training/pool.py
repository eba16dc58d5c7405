"""The training patches, decoded once, and their split into training and validation."""

import hashlib
import tempfile
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from tissuefit.common.errors import explained
from tissuefit.common.progress import progress
from tissuefit.common.types import Bools, Ints, Pixels, Size
from tissuefit.data.augmenting import VARIANTS, undersample
from tissuefit.data.groups import number_groups
from tissuefit.data.patches import Item, cuts
from tissuefit.data.splitting import deal


class Pool(NamedTuple):
    #: (N, H, W, 3), in a temporary file with no name, so it may be larger than memory.
    patches: Pixels
    #: The image that each patch is of.
    owners: Ints
    digest: str


class Split(NamedTuple):
    #: Pairs of a patch and a variant of it.
    training: Ints
    validation: Ints
    kind: str


def decode(items: Sequence[Item], size: Size) -> Pool:
    owners, digest = [], hashlib.sha256()
    remedy = "Free some space, or set TMPDIR to a larger disk."
    with (
        explained(f"{tempfile.gettempdir()}: cannot hold the training patches", remedy, OSError),
        tempfile.TemporaryFile() as file,
        progress("Reading images", len(items)) as advance,
    ):
        for row, cut in enumerate(cuts(items, size)):
            for patch in cut.patches if cut.digest else ():
                file.write(content := patch.tobytes())
                digest.update(content)
                owners.append(row)
            advance(1)
        file.flush()
        patches = np.memmap(file, np.uint8, "r", shape=(len(owners), size[1], size[0], 3))
    return Pool(patches, np.array(owners), digest.hexdigest())


def split(
    pool: Pool,
    labels: Ints,
    groups: Sequence[str | None],
    given: Bools,
    share: float,
    *,
    balance: bool,
    augment: bool,
    seed: int,
) -> Split:
    """Only what is left to train on is balanced and augmented."""
    held, kind = np.zeros(len(labels), bool), "none"
    ways = {"by group": number_groups(groups)} if all(groups) else {}
    if given.all():  # A crop of a training patch would not be held out.
        ways["by image"] = np.arange(len(labels))
    for name, units in ways.items() if share else ():
        folds = deal(
            labels, units, Fraction(max(share, 0.01)).limit_denominator(100).denominator, seed
        )
        count = folds.max() + 1
        runs = [(folds - first) % count < max(round(share * count), 1) for first in range(count)]
        if usable := [run for run in runs if set(labels[~run]) == set(labels)]:
            held, kind = min(usable, key=lambda run: abs(run.mean() - share)), name
            break
    images = np.flatnonzero(~held)
    if balance:
        images = images[undersample(labels[images], seed)]

    def pairs(rows: Ints, variants: int) -> Ints:
        patches = np.flatnonzero(np.isin(pool.owners, rows))
        return np.column_stack(
            [patches.repeat(variants), np.tile(np.arange(variants), len(patches))]
        )

    return Split(
        pairs(images, len(VARIANTS) if augment else 1), pairs(np.flatnonzero(held), 1), kind
    )

"""The accuracy to expect of a model, from predictions for training images that were held out."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from msgspec import Struct

from tissuefit.common.inputs import some
from tissuefit.common.types import Bools, Floats, Ints


class Expectation(Struct, frozen=True):
    """Attributes:
    low: With ``high``, the 95% interval.
    groups: How many the images came from, or 0 if that is not known of all.
    recalls: The share of each class that was found, or None for one that could not be tested.
    merged: Whether only the images of the last ``update`` were tested.
    """

    accuracy: float
    low: float
    high: float
    split: Literal["by group", "by image"]
    images: int
    groups: int
    recalls: dict[str, float | None]
    merged: bool = False

    @property
    def weakest(self) -> tuple[str, float]:
        tested = [(name, found) for name, found in self.recalls.items() if found is not None]
        return min(tested, key=lambda item: item[1])

    def __str__(self) -> str:
        name, recall = self.weakest
        untested = [name for name, recall in self.recalls.items() if recall is None]
        subject = "new patients or slides" if self.split == "by group" else "images like these"
        lines = [
            f"Expect {self.accuracy:.1%} accuracy on {subject} (95% interval {self.low:.1%} to "
            f"{self.high:.1%}).",
            self._how(),
            f"The weakest class is {name}, of which {recall:.0%} is found.",
        ]
        if untested:
            lines += [f"Too few to both train on and test: {some(untested)}."]
        return "\n".join(lines)

    def _how(self) -> str:
        images = f"{self.images:,} {'new ' * self.merged}images"
        if self.split == "by group":
            return f"Split by group: {images} of {self.groups:,} groups, each held out whole."
        cause = {
            0: "which may share patients with those that trained",
            1: "all from one slide or patient",
        }.get(self.groups, "as most classes come from only one group")
        return f"Split by image: {images}, {cause}. New slides will score lower."


def recalls_of(correct: Bools, labels: Ints, classes: Sequence[str]) -> dict[str, float | None]:
    return {
        name: round(float(correct[labels == code].mean()), 4) if code in labels else None
        for code, name in enumerate(classes)
    }


def interval(correct: Bools, units: Ints, count: int) -> Floats:
    """The wider of Wilson's for ``count`` distinct images, and Student's over whole units."""
    from scipy.special import stdtrit

    accuracy, codes = correct.mean(), np.unique(units, return_inverse=True)[1]
    extra = 1.96**2
    reach = np.sqrt(extra * (count * accuracy * (1 - accuracy) + extra / 4))
    ends = [(count * accuracy + extra / 2 + sign * reach) / (count + extra) for sign in (-1, 1)]
    if freedom := codes.max():
        misses = np.bincount(codes, correct - accuracy)
        error = np.sqrt(misses @ misses * (freedom + 1) / freedom) / len(correct)
        ends += [accuracy + sign * error * stdtrit(freedom, 0.975) for sign in (-1, 1)]
    return np.asarray(np.clip([min(ends), max(ends)], 0, 1))

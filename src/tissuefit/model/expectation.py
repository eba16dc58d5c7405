"""The accuracy to expect of a model, from predictions for training images that were held out."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from msgspec import UNSET, Struct, UnsetType
from msgspec.structs import replace

from tissuefit.common.inputs import some
from tissuefit.common.types import Bools, Floats, Ints


class MapExpectation(Struct, frozen=True):
    """What a dense head's maps scored on held-out labels. A figure is None if they cannot show it.

    Attributes:
        share_error: The mean over slides of the largest error in any class's share, from 0 to 1.
        intervals: The 95% interval of each figure, by the figure's name.
        iou: Each class's IoU, or None for a class that could not be tested.
        borders_tested: Whether the labels cover the tissue where classes meet.
        split: Whether whole patients or slides were held out, or only places on the same slides.
    """

    pixel_accuracy: float | None = None
    mean_iou: float | None = None
    share_error: float | None = None
    intervals: dict[str, tuple[float, float]] = {}
    iou: dict[str, float | None] = {}
    borders_tested: bool = False
    split: Literal["by group", "by place"] | None = None
    slides: int = 0
    groups: int = 0

    def __str__(self) -> str:
        if self.pixel_accuracy is None:
            return (
                "The map itself was not tested, and neither were its borders. To test them, "
                "evaluate the model on masks or complete outlines."
            )
        subject = "new patients or slides" if self.split == "by group" else "the same slides"
        accuracy = f"{self.pixel_accuracy:.1%}{self._interval('pixel_accuracy', '{:.1%}')}"
        if self.mean_iou is None or self.share_error is None:
            return (
                f"On held-out labels of {subject}, the map had {accuracy} of the pixels right.\n"
                f"{self._how()}\n"
                "Borders were not tested, as these labels do not show where classes meet. To test "
                "the whole map, evaluate the model on masks or complete outlines."
            )
        tested = {name: iou for name, iou in self.iou.items() if iou is not None}
        weakest = min(tested, key=lambda name: tested[name])
        lines = [
            f"Expect these figures from maps of {subject}, with 95% intervals:",
            f"  Pixel accuracy {accuracy}",
            f"  Mean IoU {self.mean_iou:.2f}{self._interval('mean_iou', '{:.2f}')}",
            f"  Error in a slide's class shares {100 * self.share_error:.1f} points"
            + self._interval("share_error", "{:.1f}", 100),
            self._how(),
            f"The weakest class is {weakest}, with an IoU of {tested[weakest]:.2f}.",
        ]
        if untested := [name for name in self.iou if name not in tested]:
            lines += [f"No held-out labels could test {some(untested)}."]
        return "\n".join(lines)

    def _interval(self, name: str, form: str, factor: int = 1) -> str:
        ends = [form.format(factor * end) for end in self.intervals.get(name, ())]
        return f" ({' to '.join(ends)})" if ends else ""

    def _how(self) -> str:
        if self.split == "by place":
            return "Only parts of slides could be held out, so new slides will score lower."
        if self.groups < self.slides:
            return (
                f"The {self.slides:,} slides of {self.groups:,} patients were held out by patient."
            )
        return (
            f"Each of the {self.slides:,} slides was held out whole. If some share a patient, say "
            "so in a table, or new patients will score lower."
        )


class Expectation(Struct, frozen=True):
    """The accuracy on held-out patches, and what is known of the maps' accuracy.

    Attributes:
        low: With ``high``, the 95% interval.
        groups: How many the images came from, or 0 if that is not known of all.
        recalls: The share of each class that was found, or None for one that could not be tested.
        merged: Whether only the images of the last ``update`` were tested.
        map: Only a model with a dense head has this.
    """

    accuracy: float
    low: float
    high: float
    split: Literal["by group", "by image"]
    images: int
    groups: int
    recalls: dict[str, float | None]
    merged: bool = False
    map: MapExpectation | UnsetType = UNSET

    def with_map(self, expected: MapExpectation) -> Expectation:
        return replace(self, map=expected)

    @property
    def weakest(self) -> tuple[str, float]:
        tested = [(name, found) for name, found in self.recalls.items() if found is not None]
        return min(tested, key=lambda item: item[1])

    def __str__(self) -> str:
        if self.map and self.map.pixel_accuracy is not None:
            return str(self.map) + "\nOnly the new labels were tested." * self.merged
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
        if self.map:
            lines += [str(self.map)]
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

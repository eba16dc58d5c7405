"""The cross-validated accuracy that a model keeps, and the sentences that report it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal

from msgspec import UNSET, Struct, UnsetType

from tissuefit.common.frames import captioned_table, frame_from_rows
from tissuefit.common.wording import counted, short_list
from tissuefit.model.map_accuracy import MAP_METRICS

if TYPE_CHECKING:
    import pandas as pd


class MapAccuracyEstimate(Struct, frozen=True):
    """The accuracy of a dense head's maps on held-out labels.

    A figure is None if the labels cannot measure it.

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

    def to_frame(self) -> pd.DataFrame:
        """The estimates as a table.

        Returns:
            A row for each figure, with its ``value`` and the ``low`` and ``high`` ends of its
            interval.

        Example:
            >>> tissuefit.MapAccuracyEstimate(pixel_accuracy=0.9).to_frame()["metric"].tolist()
            ['pixel_accuracy', 'mean_iou', 'share_error']
        """
        rows = []
        for metric in MAP_METRICS:
            low, high = self.intervals.get(metric, (None, None))
            rows.append(
                {"metric": metric, "value": getattr(self, metric), "low": low, "high": high}
            )
        return frame_from_rows(rows)

    def _repr_html_(self) -> str:
        return captioned_table(str(self), self.to_frame())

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
                f"On held-out labels of {subject}, the map's pixel accuracy was {accuracy}.\n"
                f"{self._describe_split()}\n"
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
            self._describe_split(),
            f"The class with the lowest IoU is {weakest}, at {tested[weakest]:.2f}.",
        ]
        if untested := [name for name in self.iou if name not in tested]:
            lines += [
                f"{short_list(untested)} could not be tested. Label it on more slides or patients."
            ]
        return "\n".join(lines)

    def _interval(self, name: str, form: str, factor: int = 1) -> str:
        ends = [form.format(factor * end) for end in self.intervals.get(name, ())]
        return f" ({' to '.join(ends)})" if ends else ""

    def _describe_split(self) -> str:
        if self.split == "by place":
            return "Only parts of slides could be held out, so expect less on new slides."
        if self.groups < self.slides:
            return (
                f"The {self.slides:,} slides of {self.groups:,} patients were held out by patient."
            )
        return (
            f"Each of the {self.slides:,} slides was held out whole. If some share a patient, give "
            "their patients in a table, or these figures will be too high."
        )


class AccuracyEstimate(Struct, frozen=True):
    """The accuracy to expect, from training patches that were held out. Print it for a summary.

    Attributes:
        accuracy: The share of the held-out patches that got the right class.
        low: The lower end of the accuracy's 95% interval.
        high: The upper end of that interval.
        split: Whether whole patients or slides were held out, or only patches.
        images: The number of patches that were tested.
        groups: The number of patients or slides, or 0 if any patch's group is unknown.
        recalls: Each class's recall, or None for a class that could not be tested.
        merged: Whether only the patches of the last ``update`` were tested.
        map: The accuracy of the maps. Only a model with a dense head has it.
        single_group_classes: The untested classes whose patches all come from one group.
        before_corrections: Whether the model was corrected in the studio after it was tested.
    """

    accuracy: float
    low: float
    high: float
    split: Literal["by group", "by image"]
    images: int
    groups: int
    recalls: dict[str, float | None]
    merged: bool = False
    map: MapAccuracyEstimate | UnsetType = UNSET
    single_group_classes: list[str] | UnsetType = UNSET
    before_corrections: bool | UnsetType = UNSET

    @property
    def weakest(self) -> tuple[str, float]:
        """The tested class with the lowest recall, and that recall."""
        tested = [(name, recall) for name, recall in self.recalls.items() if recall is not None]
        return min(tested, key=lambda item: item[1])

    def to_frame(self) -> pd.DataFrame:
        """Each class's accuracy as a table.

        Returns:
            A row for each class, with its ``recall`` on patches and its ``iou`` in maps.

        Example:
            >>> list(model.expected.to_frame().columns)
            ['class', 'recall', 'iou']
        """
        ious = self.map.iou if self.map else {}
        return frame_from_rows(
            {"class": name, "recall": recall, "iou": ious.get(name)}
            for name, recall in self.recalls.items()
        )

    def _repr_html_(self) -> str:
        return captioned_table(str(self), self.to_frame())

    def __str__(self) -> str:
        if self.before_corrections:
            return (
                "The model was corrected in the studio, and has not been tested since. These "
                f"figures are from before that.\n{self._describe()}"
            )
        return self._describe()

    def _describe(self) -> str:
        if self.map and self.map.pixel_accuracy is not None:
            return str(self.map) + ("\nOnly the new labels were tested." if self.merged else "")
        name, recall = self.weakest
        subject = "new patients or slides" if self.split == "by group" else "patches like these"
        lines = [
            f"Expect {self.accuracy:.1%} accuracy on {subject} (95% interval {self.low:.1%} to "
            f"{self.high:.1%}).",
            self._describe_split(),
            f"The class with the lowest recall is {name}: {recall:.0%} of its patches were "
            "recognised.",
            *self._describe_untested(),
        ]
        return "\n".join([*lines, str(self.map)] if self.map else lines)

    def _describe_split(self) -> str:
        patches = counted(self.images, "new patch" if self.merged else "patch")
        if self.split == "by group":
            return (
                f"Split by group: {patches} were tested, and each of the {self.groups:,} patients "
                "or slides was held out whole."
            )
        if self.groups == 0:
            cause = "which may share patients with the training patches"
        elif self.groups == 1:
            cause = "all from one slide or patient"
        else:
            cause = "because most classes come from only one patient or slide"
        return f"Split by image: {patches} were tested, {cause}. Expect less on new slides."

    def _describe_untested(self) -> Iterator[str]:
        single = self.single_group_classes or []
        if single:
            yield (
                f"{short_list(single)} could not be tested, because the patches of each come from "
                "only one patient or slide. Label a second one."
                if len(single) > 1
                else f"{single[0]} could not be tested, because all its patches come from one "
                "patient or slide. Label it in a second one."
            )
        untested = [name for name, recall in self.recalls.items() if recall is None]
        if others := [name for name in untested if name not in single]:
            which = "new patches" if self.merged else "separate patches"
            yield (
                f"{short_list(others)} could not be tested, because there are too few {which} to "
                "hold some out."
            )

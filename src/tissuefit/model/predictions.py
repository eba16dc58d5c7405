"""The result of classifying patches."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tissuefit.common.frames import TabularResult, write_frame
from tissuefit.common.outputs import staged_file
from tissuefit.common.types import Floats, PathLike
from tissuefit.common.wording import counted

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False)
class Predictions(TabularResult):
    """The class of each image, from ``Model.predict``.

    Attributes:
        paths: Each image's file or slide, or None for one that was passed in memory.
        classes: The model's classes.
        probabilities: An array of shape (images, classes).
        unfamiliarity: How unlike the training patches each image is. Above 1 it is unfamiliar,
            and its label is a guess. It is None for a model that does not measure this.
    """

    paths: list[Path | None]
    classes: tuple[str, ...]
    probabilities: Floats
    unfamiliarity: Floats | None = None

    @property
    def labels(self) -> list[str]:
        """The most probable class of each image."""
        return [self.classes[index] for index in self.probabilities.argmax(1)]

    @property
    def unfamiliar(self) -> int:
        """How many of the images are unfamiliar."""
        return 0 if self.unfamiliarity is None else int(np.sum(self.unfamiliarity > 1))

    def to_frame(self) -> pd.DataFrame:
        """The predictions as a table.

        Returns:
            A row for each image, with ``path``, ``label``, a column ``prob_<class>`` for each
            class, and ``unfamiliarity``.

        Example:
            >>> list(model.predict(patches).to_frame().columns)
            ['path', 'label', 'prob_Stroma', 'prob_Tumor', 'unfamiliarity']
        """
        import pandas as pd

        frame = pd.DataFrame(self.probabilities, columns=[f"prob_{n}" for n in self.classes])
        frame.insert(0, "path", pd.Series([str(path or "") for path in self.paths], dtype=object))
        frame.insert(1, "label", self.labels)
        frame["unfamiliarity"] = np.nan if self.unfamiliarity is None else self.unfamiliarity
        return frame

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the table of ``to_frame`` as CSV.

        Args:
            path: The file to write.
            overwrite: Whether to replace a file that is already there.

        Raises:
            TissuefitError: If the file exists or cannot be written.

        Example:
            >>> model.predict(patches).save("predictions.csv")
        """
        with staged_file(Path(path), overwrite=overwrite) as scratch:
            write_frame(scratch, self.to_frame().round({"unfamiliarity": 4}))

    def __repr__(self) -> str:
        counts = ", ".join(f"{name} {n:,}" for name, n in Counter(self.labels).most_common())
        return f"Predictions for {counted(len(self.paths), 'image')}: {counts}"


def select_predictions(predictions: Predictions, rows: Sequence[int]) -> Predictions:
    scores = predictions.unfamiliarity
    return replace(
        predictions,
        paths=[predictions.paths[row] for row in rows],
        probabilities=predictions.probabilities[rows],
        unfamiliarity=None if scores is None else scores[rows],
    )


def merge_predicted_classes(predictions: Predictions, names: Sequence[str]) -> Predictions:
    """Rename each class to its entry in ``names``. Classes that get one name are summed."""
    classes = tuple(dict.fromkeys(names))
    probabilities = predictions.probabilities @ np.equal.outer(names, classes)
    return replace(predictions, classes=classes, probabilities=probabilities)

"""The result of comparing methods: its ranked table, and the files that record it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from tissuefit.common.outputs import check_writable, staged, write_rows
from tissuefit.common.pages import render_page
from tissuefit.common.types import Bools, PathLike
from tissuefit.common.version import VERSION
from tissuefit.data.example import Example, SlidePatch, name_of
from tissuefit.evaluation import plots
from tissuefit.evaluation.compare import Contest
from tissuefit.evaluation.folds import group_codes, values_of
from tissuefit.evaluation.metrics import score
from tissuefit.evaluation.statistics import estimate, patient_accuracy, resampled_accuracies
from tissuefit.model.map_accuracy import FIGURES, mean_iou

REPORT = "report.html"
TABLES = ("results", "differences", "budgets", "breakdown", "folds", "predictions", "duplicates")
FILES = (REPORT, *(f"{table}.csv" for table in TABLES))

Row = dict[str, Any]


def check_comparison_folder(folder: Path, *, overwrite: bool) -> None:
    for name in FILES:
        check_writable(folder / name, overwrite=overwrite)


class _Tables:
    """One contest as rows. Methods are in the order of their rank."""

    def __init__(self, contest: Contest, by: Sequence[str]) -> None:
        self.contest, self.by = contest, by
        self.examples, self.protocol = contest.bench.labelled.examples, contest.protocols[0]
        self.truth = contest.bench.truth[self.protocol.tested]
        self.groups = group_codes(self.examples)[self.protocol.tested]
        self.methods = sorted(contest.outcomes, key=self._score, reverse=True)
        correct = np.array([self.correct(name) for name in self.methods])
        self.resampled = dict(
            zip(self.methods, resampled_accuracies(correct, self.groups), strict=True)
        )
        self.metrics = {
            name: score(self.truth, contest.outcomes[name][0].probabilities, contest.bench.classes)
            for name in self.methods
        }

    def _score(self, method: str) -> float:
        """What ranks a method: its maps' mean IoU, or with no maps its accuracy on patches."""
        if maps := self.contest.maps.get(method):
            return mean_iou(maps.confusions)
        return float(self.correct(method).mean())

    def _map_figures(self, method: str) -> Row:
        if not (maps := self.contest.maps.get(method)):
            return {}
        figures: Row = {}
        for name in FIGURES:
            value, interval = maps.estimate(name)
            low, high = interval or (None, None)
            figures |= {name: value, f"{name}_low": low, f"{name}_high": high}
        return figures

    def correct(self, method: str, protocol: int = 0) -> Bools:
        predicted = self.contest.outcomes[method][protocol].probabilities.argmax(1)
        return np.asarray(
            predicted == self.contest.bench.truth[self.contest.protocols[protocol].tested]
        )

    def fold_accuracies(self) -> dict[str, dict[str, list[float]]]:
        return {
            protocol.name: {
                name: protocol.by_fold(self.correct(name, index)) for name in self.methods
            }
            for index, protocol in enumerate(self.contest.protocols)
        }

    def budget_curves(self) -> dict[str, dict[int, float]]:
        return {name: curve for name in self.methods if (curve := self.contest.budgets[name])}

    def results(self) -> Iterator[Row]:
        grouped = all(self.examples[row].group for row in self.protocol.tested)
        for rank, name in enumerate(self.methods, 1):
            accuracy, low, high = estimate(self.resampled[name])
            by_image = self.contest.protocols[-1].name == "by image"
            yield {
                "rank": rank,
                "method": name,
                "split": self.protocol.name,
                "accuracy": accuracy,
                "accuracy_low": low,
                "accuracy_high": high,
                "image_split_accuracy": self.correct(name, -1).mean() if by_image else None,
                "patient_accuracy": patient_accuracy(self.correct(name), self.groups)
                if grouped
                else None,
                **{
                    key: self.metrics[name][key]
                    for key in ("balanced_accuracy", "macro_f1", "micro_auc", "macro_auc")
                },
                "ms_per_patch": 1000 * self.contest.outcomes[name][0].seconds,
                "images": len(self.truth),
                "groups": len(np.unique(self.groups)) if grouped else None,
                **self._map_figures(name),
            }

    def differences(self) -> Iterator[Row]:
        for first, second in combinations(self.methods, 2):
            value, low, high = estimate(self.resampled[first] - self.resampled[second])
            row = {"method": first, "other": second, "difference": value, "low": low, "high": high}
            if maps := self.contest.maps:
                lead, interval = maps[first].lead_over(maps[second])
                ends = zip(("mean_iou_low", "mean_iou_high"), interval or (None, None), strict=True)
                yield row | {"mean_iou_difference": lead, **dict(ends)}
            else:
                yield row

    def budgets(self) -> Iterator[Row]:
        for name in self.methods:
            for labels, accuracy in self.contest.budgets[name].items():
                yield {"method": name, "labels_per_class": labels, "accuracy": accuracy}

    def breakdown(self) -> Iterator[Row]:
        for column in self.by:
            values = np.array(values_of(self.examples, column))[self.protocol.tested]
            for value in np.unique(values).tolist():
                for name in self.methods:
                    correct = self.correct(name)[values == value]
                    place = {"column": column, "value": value, "method": name}
                    yield place | {"images": len(correct), "accuracy": correct.mean()}

    def folds(self) -> Iterator[Row]:
        """Each image's test fold, and the folds that it trains."""
        for protocol in self.contest.protocols:
            tests = {row: fold.name for fold in protocol.folds for row in fold.test.tolist()}
            trains = [(fold.name, set(fold.train.tolist())) for fold in protocol.folds]
            for row, example in enumerate(self.examples):
                used = " ".join(name for name, rows in trains if row in rows) or None
                yield _image(example) | {
                    "split": protocol.name,
                    "fold": tests.get(row),
                    "trains": used,
                }

    def predictions(self) -> Iterator[Row]:
        classes = self.contest.bench.classes
        for name in self.methods:
            for protocol, outcome in zip(
                self.contest.protocols, self.contest.outcomes[name], strict=True
            ):
                tested = ((fold.name, row) for fold in protocol.folds for row in fold.test)
                for (fold, row), odds in zip(tested, outcome.probabilities, strict=True):
                    trial = {"method": name, "split": protocol.name, "fold": fold}
                    shares = {
                        f"prob_{label}": p for label, p in zip(classes, odds.tolist(), strict=True)
                    }
                    yield (
                        _image(self.examples[row])
                        | trial
                        | {"predicted": classes[odds.argmax()]}
                        | shares
                    )

    def duplicates(self) -> Iterator[Row]:
        for tested, trained in self.contest.duplicates:
            copy = {f"copy_{key}": value for key, value in _image(self.examples[trained]).items()}
            yield _image(self.examples[tested]) | copy


@dataclass(frozen=True, repr=False)
class Comparison:
    """``results`` has the rows of results.csv, best first. ``notes`` is about the split."""

    _contests: Sequence[Contest]
    _by: Sequence[str]
    _skipped: Sequence[str]

    @cached_property
    def _tables(self) -> list[_Tables]:
        return [_Tables(contest, self._by) for contest in self._contests]

    @property
    def results(self) -> list[Row]:
        return list(self._rows("results"))

    @property
    def notes(self) -> list[str]:
        return [*self._skipped] + [
            f"{contest.subset}x: {note}" if contest.subset else note
            for contest in self._contests
            for note in contest.protocols[0].notes
        ]

    def save(self, folder: PathLike, *, overwrite: bool = False) -> None:
        """Write report.html and its tables into a folder."""
        check_comparison_folder(Path(folder), overwrite=overwrite)
        values = {"sections": self._tables, "skipped": self._skipped, "plots": plots}
        page = render_page("evaluation/comparison.html.jinja", None, tissuefit=VERSION, **values)
        with staged(Path(folder)) as scratch:
            for table in TABLES:
                write_rows(scratch / f"{table}.csv", list(self._rows(table)))
            (scratch / REPORT).write_text(page, encoding="utf-8", errors="backslashreplace")

    def _rows(self, table: str) -> Iterator[Row]:
        for tables in self._tables:
            subset = {"magnification": tables.contest.subset} if tables.contest.subset else {}
            yield from (subset | row for row in getattr(tables, table)())

    def __repr__(self) -> str:
        lines, width = [], max(len(row["method"]) for row in self.results)
        for row in self.results:
            if "mean_iou" in row:
                lines += _map_lines(row, width)
                continue
            beside = row["image_split_accuracy"] is not None and row["split"] != "by image"
            if row["rank"] == 1:
                title = f"{row['magnification']}x" if "magnification" in row else ""
                lines.append(
                    f"{title:{width}}{row['split']:>14}{'95% interval':>18}"
                    f"{'by image' * beside:>10}  ms/patch"
                )
            interval = f"{row['accuracy_low']:.1%} to {row['accuracy_high']:.1%}"
            flattered = f"{row['image_split_accuracy']:.1%}" if beside else ""
            lines.append(
                f"{row['method']:{width}}{row['accuracy']:14.1%}{interval:>18}"
                f"{flattered:>10}{row['ms_per_patch']:10.1f}"
            )
        return "\n".join(lines + self.notes)


def _map_lines(row: Row, width: int) -> list[str]:
    """A method's line in a ranking by maps, under the titles if it is the best."""
    low, high = row["mean_iou_low"], row["mean_iou_high"]
    interval = "" if low is None else f"{low:.3f} to {high:.3f}"
    line = (
        f"{row['method']:{width}}{row['mean_iou']:10.3f}{interval:>18}"
        f"{row['pixel_accuracy']:16.1%}{100 * row['share_error']:21.1f}"
    )
    titles = f"{'mean IoU':>10}{'95% interval':>18}{'pixel accuracy':>16}  share error, points"
    return [f"{row['split']:{width}}{titles}", line] if row["rank"] == 1 else [line]


def _image(example: Example) -> Row:
    source = example.source
    place = {"x": source.left, "y": source.top} if isinstance(source, SlidePatch) else {}
    return {"path": name_of(source), **place, "label": example.label, "group": example.group}

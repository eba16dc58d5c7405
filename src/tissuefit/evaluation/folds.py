"""Ways of splitting labelled images into training and test sets, and what each had to do."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tissuefit.common.errors import SplitError, TissuefitError
from tissuefit.common.inputs import some
from tissuefit.common.types import Bools, Ints
from tissuefit.data.example import Example, name_of
from tissuefit.data.groups import group_key, number_groups
from tissuefit.data.splitting import deal, number
from tissuefit.data.table import PATIENT_COLUMNS, Row, column_name

MAX_FOLDS = 100
_TRAIN, _VALIDATION = {"train", "training"}, {"dev", "val", "valid", "validation"}


class Fold(NamedTuple):
    name: str
    train: Ints
    test: Ints


class Protocol(NamedTuple):
    #: "by group", "by image", "published", or "by" a column.
    name: str
    folds: list[Fold]
    #: What the user should know of it.
    notes: list[str]

    @property
    def tested(self) -> Ints:
        return np.concatenate([fold.test for fold in self.folds])

    def by_fold(self, correct: Bools) -> list[float]:
        """Each fold's accuracy, given which of the tested images are right."""
        ends = np.cumsum([len(fold.test) for fold in self.folds])
        return [float(part.mean()) for part in np.split(correct, ends[:-1])]


def by_image(examples: Sequence[Example], folds: int, seed: int) -> Protocol:
    return _protocol("by image", examples, deal(_labels(examples), None, folds, seed))


def by_group(examples: Sequence[Example], folds: int, seed: int) -> Protocol:
    """Images with no group could be of any patient, so they are in no fold."""
    known = np.array([bool(example.group) for example in examples])
    dealt = np.full(len(examples), -1)
    dealt[known] = deal(_labels(examples)[known], group_codes(examples)[known], folds, seed)
    notes = [f"{np.sum(~known):,} images have no group, and were left out."] * (not known.all())
    sizes = Counter(
        label for label, _ in {(e.label, group_key(e.group)) for e in examples if e.group}
    )
    count = dealt.max() + 1
    if count < folds:
        notes.append(f"There are only {count} groups, and so {count} folds.")
    if few := [f"{name} ({size})" for name, size in sorted(sizes.items()) if 1 < size < count]:
        notes.append(
            f"These classes have fewer groups than there are folds, so each is tested in only "
            f"some folds: {', '.join(few)}."
        )
    return _protocol("by group", examples, dealt, notes=notes)


def by_column(examples: Sequence[Example], column: str) -> Protocol:
    """Each value in turn. A patient who also has images under the tested value does not train."""
    values, spellings = values_of(examples, column), dict[str, str]()
    values = [spellings.setdefault(group_key(value), value) for value in values]
    names, dealt = np.unique(values, return_inverse=True)
    groups, dropped = group_codes(examples), 0
    protocol = _protocol(f"by {column}", examples, dealt, names.tolist())
    for index, fold in enumerate(protocol.folds):
        clean = ~np.isin(groups[fold.train], groups[fold.test])
        dropped += int(np.sum(~clean))
        protocol.folds[index] = fold._replace(train=fold.train[clean])
    if dropped:
        protocol.notes.append(
            f"{dropped:,} images were kept out of training, as their group was being tested."
        )
    return trainable(protocol, examples)


def published(examples: Sequence[Example], sides: Sequence[str]) -> Protocol:
    """As given: train and test, or numbered folds. Validation images are not needed."""
    names, dealt = np.unique([side.lower() for side in sides], return_inverse=True)
    notes = []
    if _TRAIN.intersection(names):
        train = np.flatnonzero(np.isin(names[dealt], list(_TRAIN)))
        tests = [name for name in names if "test" in name] or _VALIDATION.intersection(names)
        folds = [Fold(name, train, np.flatnonzero(names[dealt] == name)) for name in sorted(tests)]
        if unused := set(names.tolist()) - _TRAIN - set(tests):
            notes.append(f"The images marked {', '.join(sorted(unused))} were not used.")
        labels = _labels(examples)
        for row in (
            row for fold in folds for row in fold.test[~np.isin(labels[fold.test], labels[train])]
        ):
            raise SplitError(
                f"{name_of(examples[row].source)}: its class {examples[row].label!r} is not in the "
                "training data. Pass --merge to rename it, or --ignore."
            )
        protocol = trainable(Protocol("published", folds, notes), examples)
    else:
        protocol = _protocol("published", examples, dealt, names.tolist())
    groups = group_codes(examples)
    if leaked := sum(np.isin(groups[f.test], groups[f.train]).sum() for f in protocol.folds):
        protocol.notes.append(
            f"{leaked:,} test images share a group with their training images, so this split "
            "overstates the accuracy on new patients."
        )
    return protocol


def values_of(examples: Sequence[Example], column: str) -> list[str]:
    name = column_name(column)
    values = [Row("", dict(example.columns)).value(name) for example in examples]
    if name in PATIENT_COLUMNS and not any(values):
        values = [example.group for example in examples]
    if not any(values):
        known = sorted({name for example in examples for name, _ in example.columns})
        raise TissuefitError(
            f"The data has no column {column!r}. Give a table that has it. Its other columns are: "
            f"{', '.join(known) or 'none'}."
        )
    if not all(values):
        example = examples[[bool(value) for value in values].index(False)]
        raise TissuefitError(
            f"{name_of(example.source)}: has no {column}. Fill it in for every row."
        )
    return [str(value) for value in values]


def group_codes(examples: Sequence[Example]) -> Ints:
    """An image with no group is a group of its own."""
    return number_groups(example.group for example in examples)


def alike(protocol: Protocol, other: Protocol) -> Protocol:
    """Training on and testing only the images that the other uses, so that the two compare."""
    used = np.concatenate([other.tested, *(fold.train for fold in other.folds)])
    folds = [
        Fold(name, train[np.isin(train, used)], test[np.isin(test, other.tested)])
        for name, train, test in protocol.folds
    ]
    return protocol._replace(folds=folds)


def _without(protocol: Protocol, keep: Bools) -> Protocol:
    """Testing only the images that are marked."""
    folds = [fold._replace(test=fold.test[keep[fold.test]]) for fold in protocol.folds]
    return protocol._replace(folds=[fold for fold in folds if len(fold.test)])


def trainable(protocol: Protocol, examples: Sequence[Example]) -> Protocol:
    """A class that a fold cannot train on is not scored in it, as no method could get it right."""
    labels, scored = _labels(examples), np.zeros(len(examples), bool)
    for fold in protocol.folds:
        if len(learnt := np.unique(labels[fold.train])) > 1:
            scored[fold.test] = np.isin(labels[fold.test], learnt)
    if not scored.any():
        raise SplitError(
            f"The data cannot be split {protocol.name}: no test image's class, with another, is "
            "left to train on. Give each class images from at least two groups."
        )
    lost = Counter(examples[row].label for row in protocol.tested if not scored[row])
    if lost:
        names = some([f"{name} ({count:,})" for name, count in sorted(lost.items())])
        protocol.notes.append(
            f"These images were not scored, as their class has too few groups to be both trained "
            f"on and tested: {names}. They still train the other folds."
        )
    return _without(protocol, scored)


def _protocol(
    name: str,
    examples: Sequence[Example],
    dealt: Ints,
    names: Sequence[str] | None = None,
    notes: Sequence[str] = (),
) -> Protocol:
    if dealt.max() >= MAX_FOLDS:
        raise TissuefitError(
            f"Splitting {name} gives over {MAX_FOLDS} folds. Choose another column."
        )
    folds = [
        Fold(
            names[n] if names else str(n + 1),
            np.flatnonzero((dealt != n) & (dealt >= 0)),
            np.flatnonzero(dealt == n),
        )
        for n in range(dealt.max() + 1)
    ]
    return trainable(Protocol(name, folds, list(notes)), examples)


def _labels(examples: Sequence[Example]) -> Ints:
    return number([example.label for example in examples])

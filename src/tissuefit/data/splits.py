"""Every way in which labelled data is split into training and test sets."""

from collections import Counter
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from tissuefit.common.arguments import argument
from tissuefit.common.errors import SplitError, TissuefitError
from tissuefit.common.types import Bools, Ints
from tissuefit.common.wording import short_list
from tissuefit.data.example import Example, name_of
from tissuefit.data.groups import factorize, factorize_groups, group_key
from tissuefit.data.table import PATIENT_COLUMNS, TableRow, column_name


def stratified_group_folds(labels: Ints, groups: Ints | None, n_folds: int, seed: int) -> Ints:
    """Each sample's fold. Groups stay whole, and classes are spread evenly over the folds.

    The largest groups are placed first, each in the fold that has least of its classes so far. A
    class with two groups therefore tends to land in two folds, so that it can be trained on.
    Without ``groups``, each sample is its own group. There are never more folds than groups.
    """
    groups = np.arange(len(labels)) if groups is None else np.unique(groups, return_inverse=True)[1]
    group_shares = np.zeros((groups.max() + 1, labels.max() + 1))
    np.add.at(group_shares, (groups, labels), 1)
    group_shares /= group_shares.sum(0).clip(1)

    order = np.random.default_rng(seed).permutation(len(group_shares))
    order = order[np.argsort(-group_shares[order].max(1), kind="stable")]
    fold_shares = np.zeros((min(n_folds, len(group_shares)), group_shares.shape[1]))
    fold_of_group = np.empty(len(group_shares), int)
    for group in order:
        overlap = (fold_shares @ group_shares[group]).round(12)
        fold = np.lexsort((fold_shares.sum(1), overlap))[0]
        fold_of_group[group] = fold
        fold_shares[fold] += group_shares[group]
    return fold_of_group[groups]


def stratified_order(labels: Ints, seed: int) -> Ints:
    """The rows in a random order whose every prefix holds the classes in proportion."""
    order = np.random.default_rng(seed).permutation(len(labels))
    positions = np.empty(len(labels))
    for label in np.unique(labels):
        rows = order[labels[order] == label]
        positions[rows] = np.arange(len(rows)) / len(rows)
    return np.argsort(positions, kind="stable")


def stratified_hold_out(labels: Ints, groups: Ints, share: float, seed: int) -> Bools | None:
    """Which samples to hold out: whole groups, as near as possible to this share of all.

    Returns None if every choice would leave a class with nothing to train on.
    """
    n_folds = Fraction(max(share, 0.01)).limit_denominator(100).denominator
    folds = stratified_group_folds(labels, groups, n_folds, seed)
    n_folds = folds.max() + 1
    n_held_out = max(round(share * n_folds), 1)
    choices = [(folds - first) % n_folds < n_held_out for first in range(n_folds)]
    usable = [held_out for held_out in choices if set(labels[~held_out]) == set(labels)]
    return min(usable, key=lambda held_out: abs(held_out.mean() - share), default=None)


MAX_FOLDS = 100
_TRAIN, _VALIDATION = {"train", "training"}, {"dev", "val", "valid", "validation"}


class Fold(NamedTuple):
    """The rows that train one model, and the rows that test it."""

    name: str
    train: Ints
    test: Ints


class Split(NamedTuple):
    """The folds of one cross-validation."""

    #: "by group", "by image", "published", or "by" a column.
    name: str
    folds: list[Fold]
    #: What the user should know of this split, as sentences.
    notes: list[str]

    @property
    def tested(self) -> Ints:
        return np.concatenate([fold.test for fold in self.folds])

    def by_fold(self, correct: Bools) -> list[float]:
        """Each fold's accuracy, given which of the tested rows were right."""
        ends = np.cumsum([len(fold.test) for fold in self.folds])
        return [float(part.mean()) for part in np.split(correct, ends[:-1])]


def split_by_image(examples: Sequence[Example], folds: int, seed: int) -> Split:
    """Stratified folds that ignore groups."""
    return _split_from_folds(
        "by image", examples, stratified_group_folds(_labels(examples), None, folds, seed)
    )


def split_by_group(examples: Sequence[Example], folds: int, seed: int) -> Split:
    """Stratified group folds. A patch with no group could be of any patient, so it is left out."""
    known = np.array([bool(example.group) for example in examples])
    fold_of_image = np.full(len(examples), -1)
    fold_of_image[known] = stratified_group_folds(
        _labels(examples)[known], group_codes(examples)[known], folds, seed
    )
    notes = []
    if not known.all():
        notes.append(f"{np.sum(~known):,} patches have no group, and were left out.")
    group_counts = Counter(
        label for label, _ in {(e.label, group_key(e.group)) for e in examples if e.group}
    )
    count = fold_of_image.max() + 1
    if count < folds:
        notes.append(f"There are only {count} groups, and so {count} folds.")
    if few := [
        f"{name} ({size})" for name, size in sorted(group_counts.items()) if 1 < size < count
    ]:
        notes.append(
            f"These classes have fewer groups than there are folds, so each is tested in only "
            f"some folds: {', '.join(few)}."
        )
    return _split_from_folds("by group", examples, fold_of_image, notes=notes)


def split_by_column(examples: Sequence[Example], column: str) -> Split:
    """A fold for each value of a column. A fold never trains on a patient that it tests."""
    values, spellings = column_values(examples, column), dict[str, str]()
    values = [spellings.setdefault(group_key(value), value) for value in values]
    names, fold_of_image = np.unique(values, return_inverse=True)
    groups, dropped = group_codes(examples), 0
    split = _split_from_folds(f"by {column}", examples, fold_of_image, names.tolist())
    for index, fold in enumerate(split.folds):
        is_other_group = ~np.isin(groups[fold.train], groups[fold.test])
        dropped += int(np.sum(~is_other_group))
        split.folds[index] = fold._replace(train=fold.train[is_other_group])
    if dropped:
        split.notes.append(
            f"{dropped:,} patches were kept out of training, as their group was being tested."
        )
    return drop_untrainable_classes(split, examples)


def published_split(examples: Sequence[Example], sides: Sequence[str]) -> Split:
    """The split that ``sides`` gives for each patch: train and test, or the names of folds."""
    names, fold_of_image = np.unique([side.lower() for side in sides], return_inverse=True)
    notes = []
    if _TRAIN.intersection(names):
        train = np.flatnonzero(np.isin(names[fold_of_image], list(_TRAIN)))
        tests = [name for name in names if "test" in name] or _VALIDATION.intersection(names)
        folds = [
            Fold(name, train, np.flatnonzero(names[fold_of_image] == name))
            for name in sorted(tests)
        ]
        if unused := set(names.tolist()) - _TRAIN - set(tests):
            notes.append(f"The patches marked {', '.join(sorted(unused))} were not used.")
        labels = _labels(examples)
        unknown = [
            row for fold in folds for row in fold.test[~np.isin(labels[fold.test], labels[train])]
        ]
        if unknown:
            row = unknown[0]
            raise SplitError(
                f"{name_of(examples[row].source)}: its class {examples[row].label!r} is not in "
                f"the training data. Rename it with {argument('merge')}, or leave it out with "
                f"{argument('ignore')}."
            )
        split = drop_untrainable_classes(Split("published", folds, notes), examples)
    else:
        split = _split_from_folds("published", examples, fold_of_image, names.tolist())
    groups = group_codes(examples)
    if leaked := sum(np.isin(groups[f.test], groups[f.train]).sum() for f in split.folds):
        split.notes.append(
            f"{leaked:,} test patches share a group with their training patches, so this split "
            "overstates the accuracy on new patients."
        )
    return split


def column_values(examples: Sequence[Example], column: str) -> list[str]:
    """Each example's value in a column of its table. Every example must have one."""
    name = column_name(column)
    values = [TableRow("", dict(example.columns)).value(name) for example in examples]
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
    """A code for each example's group. An example with no group is a group of its own."""
    return factorize_groups(example.group for example in examples)


def restrict_to_same_images(split: Split, other: Split) -> Split:
    """The split, using only the patches that ``other`` uses, so that the two can be compared."""
    used = np.concatenate([other.tested, *(fold.train for fold in other.folds)])
    folds = [
        Fold(name, train[np.isin(train, used)], test[np.isin(test, other.tested)])
        for name, train, test in split.folds
    ]
    return split._replace(folds=folds)


def _test_only(split: Split, keep: Bools) -> Split:
    """The split, testing only the marked rows."""
    folds = [fold._replace(test=fold.test[keep[fold.test]]) for fold in split.folds]
    return split._replace(folds=[fold for fold in folds if len(fold.test)])


def drop_untrainable_classes(split: Split, examples: Sequence[Example]) -> Split:
    """The split, without the test patches whose class is missing from their fold's training set."""
    labels, scored = _labels(examples), np.zeros(len(examples), bool)
    for fold in split.folds:
        if len(trained_classes := np.unique(labels[fold.train])) > 1:
            scored[fold.test] = np.isin(labels[fold.test], trained_classes)
    if not scored.any():
        raise SplitError(
            f"The data cannot be split {split.name}: no fold has two classes "
            "to train on and one of them to test. Give each class patches from at least two groups."
        )
    unscored = Counter(examples[row].label for row in split.tested if not scored[row])
    if unscored:
        names = short_list([f"{name} ({count:,})" for name, count in sorted(unscored.items())])
        split.notes.append(
            f"These patches were not scored, as their class has too few groups to be both trained "
            f"on and tested: {names}. They still train the other folds."
        )
    return _test_only(split, scored)


def _split_from_folds(
    name: str,
    examples: Sequence[Example],
    fold_of_image: Ints,
    names: Sequence[str] | None = None,
    notes: Sequence[str] = (),
) -> Split:
    if fold_of_image.max() >= MAX_FOLDS:
        raise TissuefitError(
            f"Splitting {name} gives over {MAX_FOLDS} folds. Choose another column."
        )
    folds = [
        Fold(
            names[n] if names else str(n + 1),
            np.flatnonzero((fold_of_image != n) & (fold_of_image >= 0)),
            np.flatnonzero(fold_of_image == n),
        )
        for n in range(fold_of_image.max() + 1)
    ]
    return drop_untrainable_classes(Split(name, folds, list(notes)), examples)


def _labels(examples: Sequence[Example]) -> Ints:
    return factorize([example.label for example in examples])

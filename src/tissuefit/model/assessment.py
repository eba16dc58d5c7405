"""What holding out training images shows: how sure to be, what to expect, which labels to check."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from tissuefit.common.types import Bools, Floats, Ints, Size
from tissuefit.data.example import Example, SlidePatch
from tissuefit.data.groups import number_groups
from tissuefit.data.splitting import number
from tissuefit.heads.calibration import Fit, HeldOut, folds_of, hold_out
from tissuefit.model.expectation import Expectation, interval, recalls_of

#: A fold learns from fewer groups than the model does, and so understates its due confidence.
_MORE_GROUPS = 1.2
#: The side, in patches, of the squares of a slide that are held out whole.
_NEIGHBOURHOOD = 2


class Samples(NamedTuple):
    """Training rows. The last ones are ``examples``, and any before stand in for older images."""

    features: Floats
    labels: Ints
    examples: Sequence[Example]
    #: Which of the examples are the user's, and not our copies.
    given: Bools
    patch: Size
    #: The units, where more is known of which examples are alike than where they lie.
    alike: Ints | None = None

    def units(self) -> Ints:
        """For each example, a number that its copies, and its neighbours on a slide, share."""
        if self.alike is not None:
            return self.alike
        return number([_unit(example, self.patch) for example in self.examples])

    def groups(self) -> Ints | None:
        names = [example.group for example in self.examples]
        return number_groups(names) if all(names) else None


class Assessment(NamedTuple):
    sharpness: float | None
    expected: Expectation | None
    #: For each example, how far its best other class scores above its own, and which that is.
    doubts: Floats
    rivals: Ints


def assess(
    samples: Samples,
    classes: Sequence[str],
    fit: Fit,
    quick: Fit | None,
    unseen: Bools | None,
    seed: int = 0,
) -> Assessment:
    """Cross-validate by group if that tests most of the images, and otherwise by image.

    Args:
        fit: Makes the model's kind of head.
        quick: Makes a ridge, to rank the labels, if that is not the model's kind.
        unseen: If the encoder was trained, the examples that it never saw. Only they are tested.
    """
    features, labels, examples, given, *_ = samples
    old = len(labels) - len(examples)
    units, groups = samples.units(), samples.groups()
    if unseen is not None and groups is not None and np.isin(groups[unseen], groups[~unseen]).any():
        groups = None

    def held_out(how: Fit, together: Ints) -> HeldOut:
        folds = folds_of(labels, np.append(-1 - np.arange(old), together), seed)
        return hold_out(how, features, labels, folds if unseen is None else unseen - 1)

    def tested(held: HeldOut) -> Bools:
        return held.scored[old:] & given

    by_group = held_out(fit, groups) if groups is not None and groups.any() else None
    if by_group and unseen is None and 2 * tested(by_group).sum() < given.sum():
        by_group = None
    by_image = held_out(quick or fit, units)
    best = by_group or (held_out(fit, units) if quick else by_image)

    # Stand-ins count as new images of old slides, so they calibrate only where groups cannot.
    counted = best.scored & np.append(np.full(old, not by_group), given)
    sharpness = best._replace(scored=counted).sharpness(labels)
    if sharpness and by_group and not quick:
        sharpness = max(min(_MORE_GROUPS * sharpness, by_image.sharpness(labels) or 0), sharpness)

    own, expected = labels[old:], None
    rows = tested(best)
    if len(np.unique(own[rows])) > (0 if old else 1):
        correct = best.scores[old:][rows].argmax(1) == own[rows]
        together = groups if by_group and groups is not None else units
        ends = interval(correct, together[rows], len(np.unique(units[rows])))
        accuracy, low, high = np.round([correct.mean(), *ends], 4).tolist()
        expected = Expectation(
            accuracy,
            low,
            high,
            split="by group" if by_group else "by image",
            images=len(correct),
            groups=0 if groups is None else int(groups.max()) + 1,
            recalls=recalls_of(correct, own[rows], classes),
            merged=old > 0,
        )
    leads = by_image.scores[old:] - np.take_along_axis(by_image.scores[old:], own[:, None], 1)
    np.put_along_axis(leads, own[:, None], -np.inf, 1)
    doubts = np.where(tested(by_image), leads.max(1), -np.inf)
    return Assessment(sharpness, expected, doubts, leads.argmax(1))


def _unit(example: Example, patch: Size) -> Hashable:
    if not isinstance(box := example.source, SlidePatch):
        return box
    centre = np.add((box.left, box.top), np.divide(box.size, 2))
    return box.scan, *(centre // np.multiply(patch, _NEIGHBOURHOOD)).tolist()

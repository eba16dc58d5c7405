"""95% confidence intervals. They allow for groups, as one patient's patches are correlated."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tissuefit.common.types import Bools, Floats, Ints

_JACKKNIFE_GROUPS = 200
_RESAMPLES, _RESAMPLES_AT_ONCE = 2000, 100
_Z = 1.96


class Estimate(NamedTuple):
    """A value, and the ends of its interval. They are None if the data cannot give one."""

    value: float
    low: float | None = None
    high: float | None = None

    @property
    def interval(self) -> tuple[float, float] | None:
        return None if self.low is None or self.high is None else (self.low, self.high)


def accuracy_interval(correct: Bools, groups: Ints, independent: int) -> tuple[float, float]:
    """An interval that spans both Wilson's over samples and Student's t over whole groups.

    ``independent`` is the number of samples that are not copies or neighbours of one another.
    """
    accuracy = correct.mean()
    centre = independent * accuracy + _Z**2 / 2
    half_width = _Z * np.sqrt(independent * accuracy * (1 - accuracy) + _Z**2 / 4)
    ends = [(centre + sign * half_width) / (independent + _Z**2) for sign in (-1, 1)]

    codes = np.unique(groups, return_inverse=True)[1]
    if degrees_of_freedom := int(codes.max()):
        residuals = np.bincount(codes, correct - accuracy)
        standard_error = np.sqrt(
            residuals @ residuals * (degrees_of_freedom + 1) / degrees_of_freedom
        ) / len(correct)
        ends += [
            accuracy + sign * standard_error * _student(degrees_of_freedom) for sign in (-1, 1)
        ]
    low, high = np.clip([min(ends), max(ends)], 0, 1).tolist()
    return low, high


def jackknife(
    statistic: Callable[[Floats], float], samples: Floats, groups: Ints, least: float = 0
) -> Estimate:
    """A statistic with its Student's t interval, from leaving out one group at a time.

    The interval is clipped to the range from ``least`` to 1.
    """
    value = statistic(samples)
    groups = np.unique(groups, return_inverse=True)[1] % _JACKKNIFE_GROUPS
    if (count := int(groups.max()) + 1) < 2:
        return Estimate(round(value, 4))
    left_out = [statistic(samples[groups != group]) for group in range(count)]
    half_width = _student(count - 1) * np.std(left_out) * np.sqrt(count - 1)
    low, high = np.clip([value - half_width, value + half_width], least, 1).round(4).tolist()
    return Estimate(round(value, 4), low, high)


def bootstrap_accuracies(correct: Bools, groups: Ints) -> Floats:
    """Each method's accuracy in resamples of whole groups, as (methods, resamples).

    ``correct`` has a row for each method. All methods see the same resamples, so the difference
    of two rows is paired. If there is only one group, its samples are resampled.
    """
    codes = np.unique(groups, return_inverse=True)[1]
    if not codes.any():
        codes = np.arange(len(codes))
    correct_counts, sizes = (
        np.array([np.bincount(codes, row) for row in correct]),
        np.bincount(codes),
    )
    rng, chances = np.random.default_rng(0), np.full(len(sizes), 1 / len(sizes))
    accuracies = []
    for _ in range(_RESAMPLES // _RESAMPLES_AT_ONCE):
        draws = rng.multinomial(len(sizes), chances, _RESAMPLES_AT_ONCE).T
        accuracies.append(correct_counts @ draws / (sizes @ draws))
    return np.hstack(accuracies)


def percentile_interval(value: float, resampled: Floats) -> Estimate:
    """A value with the central 95% of its bootstrap resamples."""
    low, high = np.percentile(resampled, [2.5, 97.5]).tolist()
    return Estimate(float(value), low, high)


def _student(degrees_of_freedom: int) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(degrees_of_freedom, 0.975))

"""Observed and expected rates of sets of rows: their sums, intervals and significance. Runs in tasks and on the driver.

A row's *target class* is the positive class, or the row's predicted class if the model has no positive class. The
observed rate is the fraction of the weight that has its target class, and the expected rate is the mean probability
of that class.
"""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from sparktree.arrays import Array

_Z_SCORE_95 = 1.959963984540054

FALSE_ALARM_RATE = 0.01
"""The probability that `find_moved_rates` marks any of the sets that it is given, if all are as in training."""

_PROBABILITY_QUANTUM = 2.0**-24


class RateSums(NamedTuple):
    """Additive statistics of sets of rows, as arrays of one shape."""

    row_count: Array
    weight: Array
    squared_weight: Array
    observed: Array  # the weight of the rows that have their target class
    # The weighted sum of the target class's probability, in two parts with few significant bits each. With whole
    # weights both are exact, so that the order of summation has no effect.
    expected_high: Array
    expected_low: Array

    @staticmethod
    def from_rows(
        row_count: Array, weight: Array, squared_weight: Array, is_target: Array, probability: Array
    ) -> "RateSums":
        """Return the sums of sets whose rows all have the same `is_target` and `probability` of the target class."""
        high = np.rint(probability / _PROBABILITY_QUANTUM) * _PROBABILITY_QUANTUM
        low = np.rint((probability - high) / _PROBABILITY_QUANTUM**2) * _PROBABILITY_QUANTUM**2
        return RateSums(row_count, weight, squared_weight, weight * is_target, weight * high, weight * low)

    def sum_by_index(self, indices: Array, size: int) -> "RateSums":
        """Return `size` sums, to which the one-dimensional sums are added at `indices`."""
        return RateSums(*(np.bincount(indices, column, size) for column in self))

    @property
    def expected(self) -> Array:
        return self.expected_high + self.expected_low

    @property
    def observed_rate(self) -> Array:
        return divide_or_nan(self.observed, self.weight)

    @property
    def expected_rate(self) -> Array:
        return divide_or_nan(self.expected, self.weight)

    def compute_sample_sizes(self, has_importance_weights: bool) -> Array:
        """Return Kish's effective row counts if `has_importance_weights`, and otherwise at least the weights."""
        if has_importance_weights:
            return np.nan_to_num(divide_or_nan(self.weight**2, self.squared_weight))
        return np.maximum(self.weight, self.row_count)


def divide_or_nan(numerators: Array, denominators: Array | float) -> Array:
    """Return the quotients, with NaN where a denominator is 0."""
    return numerators / np.where(denominators, denominators, np.nan)


def to_optional_floats(numbers: Array) -> list[float | None]:
    """Return the one-dimensional `numbers` as a list, with None for NaN."""
    return [None if number != number else number for number in numbers.tolist()]


def compute_wilson_interval(proportion: Array | float, sample_size: Array | float) -> tuple[Array, Array]:
    """Return the lower and upper bounds of the 95% Wilson score interval of each `proportion`."""
    center = proportion + _Z_SCORE_95**2 / (2 * sample_size)
    margin = _Z_SCORE_95 * np.sqrt(
        np.maximum(proportion * (1 - proportion), 0) / sample_size + _Z_SCORE_95**2 / (4 * sample_size * sample_size)
    )
    denominator = 1 + _Z_SCORE_95**2 / sample_size
    return np.clip((center - margin) / denominator, 0, proportion), np.clip(
        (center + margin) / denominator, proportion, 1
    )


def compute_difference_z_scores(rates: Array, sample_sizes: Array) -> Array:
    """Return how significantly `rates[0]` exceeds `rates[1]`, as standard normal deviates.

    Both parameters have the shape (2, ...), and `sample_sizes` are positive. The result is the signed root of the G
    statistic with Yates's correction, which unlike Pearson's holds for a few rows of a rare class.
    """
    pooled_rates = (rates * sample_sizes).sum(axis=0) / sample_sizes.sum(axis=0)
    excess = (rates - pooled_rates) * sample_sizes
    excess = np.sign(excess) * (np.abs(excess) - 0.5).clip(0)
    null_counts = np.array([pooled_rates * sample_sizes, (1 - pooled_rates) * sample_sizes])
    counts = null_counts + np.array([excess, -excess])
    ratios = np.divide(counts, null_counts, out=np.ones_like(counts), where=(counts > 0) & (null_counts > 0))
    return np.sign(excess[0]) * np.sqrt((2 * counts * np.log(ratios)).sum(axis=(0, 1)).clip(0))


def find_moved_rates(sums: RateSums, training_weights: Array | float, has_importance_weights: bool) -> Array:
    """Return whether each observed rate in `sums` differs from the expected rate by more than the noise of both.

    Each expected rate was estimated from `training_weights`, which broadcast to the shape of `sums`. The tests have
    Bonferroni's correction for the number of sets that have rows.
    """
    sample_sizes = sums.compute_sample_sizes(has_importance_weights)
    # A model stores no row counts, so a unit of training weight is taken to be as many rows as one of `sums` is.
    training_sizes = np.nan_to_num(divide_or_nan(sample_sizes, sums.weight)) * training_weights
    is_tested, is_moved = training_sizes > 0, np.zeros(sample_sizes.shape, bool)
    if is_tested.any():
        z_scores = compute_difference_z_scores(
            np.array([sums.observed_rate, sums.expected_rate])[:, is_tested],
            np.array([sample_sizes, training_sizes])[:, is_tested],
        )
        is_moved[is_tested] = np.abs(z_scores) > -NormalDist().inv_cdf(FALSE_ALARM_RATE / (2 * len(z_scores)))
    return is_moved

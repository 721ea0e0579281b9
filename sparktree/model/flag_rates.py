"""Computes the flag rate, precision and recall of flag rules. Used on the driver and on executors."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparktree.model.classifier import Classifier, get_positive_index
from sparktree.model.rule_set import is_flag_model

RATE_KEYS = ("flag_rate", "precision", "recall")
RULE_RATE_KEYS = (*RATE_KEYS, *(f"cumulative_{key}" for key in RATE_KEYS))


class FlagRates(NamedTuple):
    """The unsmoothed rates of one set of flagged rows, by training weight. A rate with a denominator of 0 is None."""

    weight: float  # of the flagged rows
    flag_rate: float | None  # the flagged fraction of all rows
    precision: float | None  # the positive fraction of the flagged rows
    recall: float | None  # the flagged fraction of the positive rows

    @property
    def fractions(self) -> tuple[float | None, float | None, float | None]:
        """The rates that RATE_KEYS names."""
        return self.flag_rate, self.precision, self.recall


class RuleFlagRates(NamedTuple):
    own: FlagRates  # of the rows that satisfy the rule
    cumulative: FlagRates  # of the rows that satisfy the rule or an earlier one

    @property
    def fractions(self) -> tuple[float | None, ...]:
        """The rates that RULE_RATE_KEYS names."""
        return *self.own.fractions, *self.cumulative.fractions


def compute_flag_rates(model: Classifier) -> list[RuleFlagRates]:
    """Return the rates of each flag rule of `model` but the default, or an empty list if it has no flag rules."""
    if not is_flag_model(model):
        return []
    assert model.matched_counts is not None
    counts = zip(model.matched_counts[:-1], model.class_counts[:-1].cumsum(axis=0), strict=True)
    return [RuleFlagRates(_compute_rates(model, own), _compute_rates(model, cumulative)) for own, cumulative in counts]


def compute_total_flag_rates(model: Classifier) -> FlagRates:
    """Return the rates of all the training rows that the flag rules `model` flags."""
    return _compute_rates(model, model.class_counts[:-1].sum(axis=0))


def _compute_rates(model: Classifier, flagged_counts: NDArray[np.float64]) -> FlagRates:
    positive_index, totals = get_positive_index(model), model.class_totals
    weight, positive_weight = flagged_counts.sum(), flagged_counts[positive_index]
    fractions = ((weight, totals.sum()), (positive_weight, weight), (positive_weight, totals[positive_index]))
    # Sums of fractional weights in different orders can exceed their total by a rounding error.
    return FlagRates(float(weight), *(min(float(part / whole), 1.0) if whole else None for part, whole in fractions))

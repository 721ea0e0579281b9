"""The prices that stand in for the flag budget, so that each rule can be optimized alone. Runs in the search's task.

This is an augmented Lagrangian method. The price of a flagged row, in positives, rises linearly with the flagged
weight, and is moved until the rules flag about the budget.
"""

import math
from typing import NamedTuple

from sparktree.flag_learner.condition_scan import RuleObjective

_PRICE_ELASTICITY = 0.4  # the fraction by which the price rises if the rules flag twice the budget
_MAX_EXCESS = 2.0  # in budgets, which limits one step of the price
_BUDGET_TOLERANCE = 0.02
_HARD_OVERFLOW_PRICE = 1e30
_MIN_LIFT = 0.2  # rows with less of the overall rate are not worth a flag, whatever the budget
_MIN_PRICE_FRACTION = 0.5  # of `min_precision`: a rule with precision to spare takes no rows below this rate

# Per nat of its description length, a rule must catch this many positive rows, and this many standard deviations of
# the positive weight of a typical rule.
_MIN_COST_PRICE = 0.5
_COST_PRICE_PER_DEVIATION = 0.05
_TYPICAL_RULE_COUNT = 15


class FlagLimits(NamedTuple):
    max_flag_rate: float  # 1 for no limit
    min_precision: float  # 0 for no limit
    max_rules: int
    max_conditions: int
    min_weight: float  # of the rows that only one rule flags
    row_weight: float  # the weight that is as much evidence as one row


class BudgetPricer:
    """The budget of rows that have `totals`: a positive weight and a total weight. A `flagged` argument has both too.

    `price` is the marginal price at the budget. It is at least `min_price`, which is at least the unflagged rate.
    """

    def __init__(self, limits: FlagLimits, totals: tuple[float, float]) -> None:
        self._limits, self.totals = limits, totals
        self.price = self.min_price = self._compute_min_price((0.0, 0.0))

    @property
    def budget(self) -> float:
        return self._limits.max_flag_rate * self.totals[1]

    @property
    def usable_weight(self) -> float:
        """The budget, or the weight that has all the positives at the lowest acceptable rate, if that is less."""
        return min(self.budget, self.totals[0] / max(self.min_price, self._limits.min_precision))

    def build_objective(self, flagged_weight: float, is_hard: bool = False) -> RuleObjective:
        """Return the objective of a rule that joins rules with `flagged_weight`. `is_hard` forbids any overflow."""
        limits, slope = self._limits, _PRICE_ELASTICITY * self.price / self.budget
        variance = max(self.price * (1 - self.price), 0.0) * self.usable_weight / _TYPICAL_RULE_COUNT
        return RuleObjective(
            price=self.min_price,
            free_weight=self.budget - flagged_weight - (0.0 if is_hard else (self.price - self.min_price) / slope),
            overflow_price=_HARD_OVERFLOW_PRICE if is_hard else slope / 2,
            cost_price=max(
                _MIN_COST_PRICE * limits.row_weight, _COST_PRICE_PER_DEVIATION * math.sqrt(variance * limits.row_weight)
            ),
            min_weight=limits.min_weight,
            min_precision=limits.min_precision,
            precision_variance=limits.min_precision * (1 - limits.min_precision) * limits.row_weight,
        )

    def update_price(self, flagged: tuple[float, float]) -> bool:
        """Move the price towards the one at which `flagged` is the budget. Return whether no further move helps."""
        self.min_price = self._compute_min_price(flagged)
        excess = min(flagged[1] / self.budget - 1, _MAX_EXCESS)
        is_at_minimum = excess < 0 and self.price <= self.min_price
        self.price = max(self.min_price, self.price * (1 + _PRICE_ELASTICITY * excess))
        return abs(excess) < _BUDGET_TOLERANCE or is_at_minimum

    def _compute_min_price(self, flagged: tuple[float, float]) -> float:
        (positive_weight, weight), row_weight = self.totals, self._limits.row_weight
        return max(
            (positive_weight - flagged[0] + row_weight / 2) / (weight - flagged[1] + row_weight),
            _MIN_LIFT * positive_weight / weight,
            _MIN_PRICE_FRACTION * self._limits.min_precision,
        )

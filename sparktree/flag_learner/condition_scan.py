"""Finds each attribute's best condition for one rule, from its histogram. Runs in the task of the search.

A condition is a run of adjacent bins, with or without the missing values. Categories are adjacent in order of risk.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from sparktree.arrays import Array
from sparktree.flag_learner.counting import BinCondition, BinRule, compute_rule_cost
from sparktree.kernels.jit import jit_internal, jit_kernel

MAX_LISTED_CATEGORIES = 20
"""A condition names at most this many categories, as those to include or to exclude, so that a person can read it."""

_CATEGORY_PRIOR_POSITIVES = 10.0  # a category's rate is shrunk by pseudo-rows with this many expected positives
_MANY_CATEGORIES = 12  # a subset of more categories costs extra, because each has fewer rows and so more noise
_MISSING_COST = math.log(2)

# The search space of one attribute. Its `direction` is 1 or -1 if the flag may only rise or fall with its bins.
_ATTRIBUTE = np.dtype(
    [
        ("first_cell", np.int64),
        ("bin_count", np.int64),  # without the bin of missing values, which follows the others
        ("is_ordered", np.bool_),
        ("direction", np.int64),
        ("start", np.int64),  # the rule's present run of bins
        ("end", np.int64),
    ],
    align=True,
)

# One attribute's best condition: the run of bins from `start` up to `end`. Its `score` is -inf if there is none.
PROPOSAL = np.dtype(
    [
        ("score", np.float64),
        ("positive_weight", np.float64),
        ("weight", np.float64),
        ("cost", np.float64),  # 0 if every row satisfies it
        ("start", np.int64),
        ("end", np.int64),
        ("includes_missing", np.bool_),
    ],
    align=True,
)


class RuleObjective(NamedTuple):
    """The terms of `score_rule`, for the rows that no other rule flags."""

    price: float  # in positives per unit of flagged weight
    free_weight: float  # the weight beyond this also pays `overflow_price` times its square
    overflow_price: float
    cost_price: float  # in positives per nat of description length
    min_weight: float
    min_precision: float
    precision_variance: float  # per unit of weight; a rule must exceed `min_precision` by a standard error

    def remove_precision_limit(self) -> "RuleObjective":
        return self._replace(min_precision=0.0, precision_variance=0.0)


@jit_kernel
def score_rule(objective: RuleObjective, positive_weight: float, weight: float, cost: float) -> float:
    """Return the `positive_weight` that a rule catches, less the prices of its `weight` and of its `cost`.

    The result is -inf if the rule is too small, or not precise enough.
    """
    if weight < objective.min_weight:
        return -math.inf
    surplus = positive_weight - objective.min_precision * weight
    if surplus < 0 or surplus**2 < objective.precision_variance * weight:
        return -math.inf
    overflow, least_overflow = max(weight - objective.free_weight, 0.0), max(-objective.free_weight, 0.0)
    price = objective.price * weight + objective.overflow_price * (overflow**2 - least_overflow**2)
    return positive_weight - price - objective.cost_price * cost


class AttributeSpace:
    """The attributes' bins, and the conditions that are allowed on them."""

    def __init__(self, bin_counts: Array, is_nominal: Array, directions: Array) -> None:
        self.bin_counts, self.attributes = bin_counts, np.zeros(len(bin_counts), _ATTRIBUTE)
        self.attributes["first_cell"] = np.cumsum(bin_counts) - bin_counts
        self.attributes["bin_count"] = self.attributes["end"] = bin_counts - 1
        self.attributes["is_ordered"], self.attributes["direction"] = ~is_nominal, directions
        cell_attributes = np.repeat(np.arange(len(bin_counts)), bin_counts)
        is_category = ~self.attributes["is_ordered"][cell_attributes]
        is_category[np.cumsum(bin_counts) - 1] = False
        self.category_cells = np.flatnonzero(is_category)
        self.category_attributes = cell_attributes[is_category]


class ConditionScanner:
    """Proposes conditions for `rule`, from the `cells` that `RowCounter.count_histograms` returned for it."""

    def __init__(self, space: AttributeSpace, rule: BinRule, cells: Array, row_weight: float) -> None:
        self._rule, self._attributes = rule, space.attributes.copy()
        for condition in rule:
            attribute = self._attributes[condition.attribute_index]
            if attribute["is_ordered"] and (start := condition.bin_mask.find(1, 0, -1)) >= 0:
                attribute["start"], attribute["end"] = start, condition.bin_mask.rfind(1, 0, -1) + 1
        # A rare category is ranked near its attribute's mean rate, and an absent one lowest.
        positive_totals, totals = np.add.reduceat(cells, self._attributes["first_cell"]).T + np.array([[0.5], [1]])
        prior_positives = _CATEGORY_PRIOR_POSITIVES * row_weight
        prior_weights = (prior_positives * totals / positive_totals)[space.category_attributes]
        positive_weights, weights = cells[space.category_cells].T
        rates = (positive_weights + prior_positives) / (weights + prior_weights) * (weights > 0)
        self._order = np.arange(len(cells))
        self._order[space.category_cells] = space.category_cells[np.lexsort((rates, space.category_attributes))]
        self._cells = cells[self._order]

    def propose_conditions(self, objective: RuleObjective) -> Array:
        """Return the PROPOSAL of each attribute. Its score counts the cost of the rule's other conditions too."""
        proposals = np.empty(len(self._attributes), PROPOSAL)
        _scan_attributes(self._cells, self._attributes, objective, proposals)
        other_costs = np.full(len(proposals), compute_rule_cost(self._rule))
        for condition in self._rule:
            other_costs[condition.attribute_index] -= condition.cost
        proposals["score"] -= objective.cost_price * other_costs
        return proposals

    def apply_proposal(self, attribute_index: int, proposal: Any) -> BinRule:
        """Return the rule with `proposal` as its condition on `attribute_index`."""
        rule = [condition for condition in self._rule if condition.attribute_index != attribute_index]
        if not proposal["cost"]:
            return tuple(rule)
        first_cell, bin_count, is_ordered = self._attributes[attribute_index].item()[:3]
        cells, start, end = slice(first_cell, first_cell + bin_count), int(proposal["start"]), int(proposal["end"])
        used_bins = np.flatnonzero(self._cells[cells, 1])
        below, above = used_bins[used_bins < start], used_bins[used_bins >= end]
        mask = np.zeros(bin_count + 1, bool)
        mask[-1] = proposal["includes_missing"]
        if is_ordered and start < end:  # a threshold lies midway between the bins with rows on its two sides
            start = (below[-1] + 1 + start) // 2 if len(below) else start
            end = (end + above[0]) // 2 if len(above) else end
            mask[start:end] = True
        elif start < end:  # absent categories join the side with more categories, so that the shorter list is stated
            is_negated = end - start > len(below)
            mask[:-1] = is_negated
            mask[self._order[cells][below if is_negated else slice(start, end)] - first_cell] = not is_negated
        return tuple(sorted([*rule, BinCondition(attribute_index, mask.tobytes(), float(proposal["cost"]))]))


@jit_kernel
def _scan_attributes(cells: Array, attributes: Array, objective: RuleObjective, proposals: Array) -> None:
    """Write the best condition of each of `attributes` to `proposals`. `cells` has shape (cell_count, 2)."""
    attribute_cost = math.log(len(attributes) + 1)
    zero = int(np.int64(0))  # a callee would be compiled separately for a literal
    for a in range(len(attributes)):
        attribute, proposal = attributes[a], proposals[a]
        bin_count = attribute["bin_count"]
        bins = cells[attribute["first_cell"] : attribute["first_cell"] + bin_count + 1]
        known_positive_weight, known_weight, used_bin_count = 0.0, 0.0, zero
        for b in range(bin_count):
            known_positive_weight += bins[b, 0]
            known_weight += bins[b, 1]
            used_bin_count += bins[b, 1] > 0
        positive_weight, weight = known_positive_weight + bins[bin_count, 0], known_weight + bins[bin_count, 1]
        proposal["score"] = -math.inf
        _propose_run(proposal, objective, positive_weight, weight, 0.0, zero, bin_count, np.bool_(True))
        if bins[bin_count, 1] > 0:
            cost, missing = attribute_cost + _MISSING_COST, bins[bin_count]
            _propose_run(
                proposal, objective, known_positive_weight, known_weight, cost, zero, bin_count, np.bool_(False)
            )
            _propose_run(proposal, objective, missing[0], missing[1], cost, zero, zero, np.bool_(True))
        # Each scan moves one end of the run. The other is open, or stays where the rule has it.
        for step, open_bin, fixed_bin in ((-1, bin_count - 1, attribute["end"] - 1), (1, 0, attribute["start"])):
            if step != (attribute["direction"] if attribute["is_ordered"] else 1):
                _scan_runs(proposal, objective, bins, attribute, open_bin, step, used_bin_count, attribute_cost)
                if fixed_bin != open_bin:
                    _scan_runs(proposal, objective, bins, attribute, fixed_bin, step, used_bin_count, attribute_cost)


@jit_internal
def _scan_runs(
    proposal: Any,
    objective: RuleObjective,
    bins: Array,
    attribute: Any,
    fixed_bin: int,
    step: int,
    used_bin_count: int,
    attribute_cost: float,
) -> None:
    """Propose each run of `bins` that starts at `fixed_bin` and extends in the direction `step`."""
    bin_count = attribute["bin_count"]
    is_two_sided = fixed_bin != (0 if step > 0 else bin_count - 1)
    cost = attribute_cost + (1 + is_two_sided) * math.log(bin_count + 1) * attribute["is_ordered"]
    subset_cost_factor = math.log(max(used_bin_count, _MANY_CATEGORIES)) / math.log(_MANY_CATEGORIES)
    positive_weight, weight, included_count = 0.0, 0.0, 0
    for b in range(fixed_bin, bin_count - 1 if step > 0 else 0, step):
        if bins[b, 1] > 0:
            positive_weight += bins[b, 0]
            weight += bins[b, 1]
            included_count += 1
            if included_count == used_bin_count:
                break
            if not attribute["is_ordered"]:  # the logarithm of the number of subsets of this size
                cost += subset_cost_factor * math.log((used_bin_count - included_count + 1) / included_count)
                if min(included_count, used_bin_count - included_count) > MAX_LISTED_CATEGORIES:
                    continue
            start, end = min(b, fixed_bin), max(b, fixed_bin) + 1
            _propose_run(proposal, objective, positive_weight, weight, cost, start, end, np.bool_(False))
            if bins[bin_count, 1] > 0:
                _propose_run(
                    proposal,
                    objective,
                    positive_weight + bins[bin_count, 0],
                    weight + bins[bin_count, 1],
                    cost + _MISSING_COST,
                    start,
                    end,
                    np.bool_(True),
                )


@jit_internal
def _propose_run(
    proposal: Any,
    objective: RuleObjective,
    positive_weight: float,
    weight: float,
    cost: float,
    start: int,
    end: int,
    includes_missing: np.bool_,
) -> None:
    score = score_rule(objective, positive_weight, weight, cost)
    if score > proposal["score"]:
        proposal["score"], proposal["positive_weight"], proposal["weight"] = score, positive_weight, weight
        proposal["cost"], proposal["start"], proposal["end"] = cost, start, end
        proposal["includes_missing"] = includes_missing

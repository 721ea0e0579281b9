"""Searches binned rows for the rules that catch the most positive weight within a budget. Runs in one task.

Each rule is optimized alone, on the rows that the other rules leave unflagged, at the prices of pricing.py.

    1. Seed       cover the riskiest rows with small rules, so that no broad rule takes the whole budget
    2. Improve    split, regrow, add and merge rules; optimize their conditions while the price settles;
                  then try shorter lists
    3. Fit        make the budget a hard limit, and give the excess or the slack to the rule that uses it best
    4. Trim       if the budget exceeds the risky rows, unflag the rows that are no riskier than the unflagged ones
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sparktree.flag_learner.binned_rows import BinnedRows, RowSampler
from sparktree.flag_learner.condition_scan import AttributeSpace, RuleObjective, score_rule
from sparktree.flag_learner.counting import (
    BinRule,
    RowCounter,
    compute_label_costs,
    compute_rule_cost,
    get_attribute_indices,
)
from sparktree.flag_learner.growth import RuleGrower, ScoredRule
from sparktree.flag_learner.pricing import BudgetPricer, FlagLimits

MAX_IMPROVEMENT_ROWS = 500_000
"""Steps 1 and 2 use a sample of at most this many distinct rows. The later steps use all rows."""

_MAX_GROWTH_ROWS = 100_000  # candidates are grown on a sample of this size, and then optimized on the step's rows
_CANDIDATES_PER_GROWTH = 3
_ROUND_COUNT = 2
_MAX_PRICE_UPDATES = 12
_MAX_SHORT_LIST_RULES = 6
_FIRST_PRICE_FRACTION = 0.85  # of the last seed's positive rate
_PART_PRICE_FRACTION = 0.97  # of the positive rate of a rule that is split
_TRIM_PRICE_FRACTIONS = (0.1, 0.5)  # of the way from the least price to the rule's positive rate
_MIN_RELATIVE_GAIN = 0.001
_DILUTION_RATIO = 4.0  # rows dilute a rule if its other rows are this many times as risky
_MIN_TRIM_EVIDENCE = 5.0  # in nats: about the cost of the threshold that chose those rows
_SIGNIFICANCE_FACTOR = 0.8  # times the description length, which counts adjacent thresholds as independent


class SearchResult(NamedTuple):
    rules: list[BinRule]
    price: float  # the positive rate above which further rows were worth flagging


def search_rules(space: AttributeSpace, limits: FlagLimits, sampler: RowSampler, rows: BinnedRows) -> SearchResult:
    """Return the best rules within `limits` that the search finds for `rows`, which must have positive rows."""

    def create_grower(counted_rows: BinnedRows, row_weight: float) -> RuleGrower:
        return RuleGrower(RowCounter(counted_rows, space.bin_counts), space, limits.max_conditions, row_weight)

    sample = sampler.sample_rows(rows, MAX_IMPROVEMENT_ROWS)
    grower = sample_grower = create_grower(sample, limits.row_weight)
    if len(sample.weights) > _MAX_GROWTH_ROWS:
        row_weight = max(float(sample.weights[:, 1].sum()) / _MAX_GROWTH_ROWS, limits.row_weight)
        sample_grower = create_grower(sampler.sample_rows(sample, _MAX_GROWTH_ROWS), row_weight)
    search = _Search(limits, grower, sample_grower)
    search.seed_rules()
    for _ in range(_ROUND_COUNT):
        search.improve_rules()
    search.try_fewer_rules()
    if len(sample.weights) == MAX_IMPROVEMENT_ROWS:
        search.replace_grower(create_grower(rows, limits.row_weight))
    search.fit_budget()
    search.trim_rules()
    return SearchResult(search.rules, search.pricer.price)


class _Search:
    """The `rules` so far, on the rows of `grower`. New candidates are grown on those of `sample_grower`."""

    def __init__(self, limits: FlagLimits, grower: RuleGrower, sample_grower: RuleGrower) -> None:
        self._limits, self._grower, self._sample_grower = limits, grower, sample_grower
        self.pricer = BudgetPricer(limits, grower.counter.totals)
        self.rules: list[BinRule] = []

    def seed_rules(self) -> None:
        """Add the riskiest rules of an equal share of the budget each, or of more if that is not significant."""
        pricer, max_rules = self.pricer, self._limits.max_rules
        rule_weight, price = pricer.usable_weight / max_rules, min(3 * pricer.min_price, (1 + pricer.min_price) / 2)
        while (
            len(self.rules) < max_rules and self._sum_flagged(self.rules)[1] + rule_weight < 1.1 * pricer.usable_weight
        ):
            objective = pricer.build_objective(0.0)._replace(
                free_weight=rule_weight / 2, overflow_price=(price - pricer.min_price) / rule_weight
            )
            if best := self._find_best_rule(self.rules, self._grow_candidates(self.rules, objective, price), objective):
                self.rules.append(best.rule)
                price = best.positive_weight / best.weight
            else:
                rule_weight *= 2
        if self._limits.max_flag_rate < 1:
            pricer.price = max(pricer.min_price, _FIRST_PRICE_FRACTION * price)
        self._settle_price(_MAX_PRICE_UPDATES)

    def improve_rules(self) -> None:
        """Run one round of step 2."""
        for rule in self._iter_rules():
            self._split_rule(rule)
        for rule in self._iter_rules():
            self.rules = self._replace_rule(rule, should_grow=True)
        while len(self.rules) < self._limits.max_rules and (rules := self._replace_rule(None, True)) != self.rules:
            self.rules = rules
        self._settle_price(_MAX_PRICE_UPDATES)
        for rule in self._iter_rules():
            self._merge_rule(rule)

    def try_fewer_rules(self) -> None:
        """Remove the weakest rule and optimize the rest, down to one rule, and keep the best of those lists.

        Several rules that fit noise together can each be the best given the others.
        """
        best_rules = self.rules
        self.rules = sorted(best_rules, key=lambda rule: self._score_rules(self._get_other_rules(rule)))
        self.rules = self.rules[: _MAX_SHORT_LIST_RULES + 1]
        while len(self.rules) > 1:
            self.rules = max(map(self._get_other_rules, self.rules), key=self._score_rules)
            self._optimize_rules()
            best_rules = max(best_rules, self.rules, key=self._score_rules)
        self.rules = best_rules

    def replace_grower(self, grower: RuleGrower) -> None:
        """Continue on the rows of `grower`, of which the rows so far were a sample."""
        self._grower, self.pricer.totals = grower, grower.counter.totals
        self._settle_price(1)

    def fit_budget(self) -> None:
        """Make the best change to one rule, or add one, until the rules are within the budget and no change helps."""

        def rank_rules(rules: list[BinRule]) -> tuple[bool, float]:
            positive_weight, weight = self._sum_flagged(rules)
            is_within_budget = weight <= self.pricer.budget
            return is_within_budget, self._score_rules(rules, True) if is_within_budget else positive_weight / weight

        for _ in range(2 * self._limits.max_rules + 1):
            is_within_budget, score = rank_rules(self.rules)
            changes = [self._replace_rule(rule, is_hard=True) for rule in self.rules]
            if is_within_budget and len(self.rules) < self._limits.max_rules:
                changes.append(self._replace_rule(None, should_grow=True, is_hard=True))
            rules = max(changes, key=rank_rules)
            if is_within_budget and rank_rules(rules) <= (True, score + _MIN_RELATIVE_GAIN * abs(score)):
                break
            self.rules = rules

    def trim_rules(self) -> None:
        """Narrow each rule that a spare budget has diluted with rows that are no riskier than the unflagged ones."""
        if self.pricer.price < _DILUTION_RATIO * self.pricer.min_price:
            for price_fraction in _TRIM_PRICE_FRACTIONS:
                for rule in self._iter_rules():
                    self._trim_rule(rule, price_fraction)

    def _trim_rule(self, rule: BinRule, price_fraction: float) -> None:
        others = self._get_other_rules(rule)
        flagged, others_flagged = self._sum_flagged(self.rules), self._sum_flagged(others)
        rate = (flagged[0] - others_flagged[0]) / max(flagged[1] - others_flagged[1], self._limits.min_weight)
        objective = self.pricer.build_objective(others_flagged[1], is_hard=True)
        price = objective.price + price_fraction * (rate - objective.price)
        if not (part := self._find_best_rule(others, [rule], objective._replace(price=price))):
            return
        trimmed_flagged = self._sum_flagged([*others, part.rule])
        positive_weight, weight = np.subtract(flagged, trimmed_flagged).clip(0).tolist()
        if (
            _DILUTION_RATIO * positive_weight * part.weight < part.positive_weight * weight
            and self._compute_evidence(positive_weight, weight, trimmed_flagged) < _MIN_TRIM_EVIDENCE
        ):
            self.rules = [*others, part.rule]

    def _settle_price(self, max_update_count: int) -> None:
        """Optimize the rules and move the price in turn, until the rules flag about the budget or no price helps."""
        for _ in range(max_update_count):
            self._optimize_rules()
            if self.pricer.update_price(self._sum_flagged(self.rules)):
                break

    def _optimize_rules(self) -> None:
        for rule in self._iter_rules():
            self.rules = self._replace_rule(rule)

    def _split_rule(self, rule: BinRule) -> None:
        """Replace `rule` by its riskiest part and a rule for the rest, if that gains. The weakest rule makes room."""
        others = self._get_other_rules(rule)
        if len(self.rules) == self._limits.max_rules:
            if not others:
                return
            others.remove(max(others, key=lambda other: self._score_rules(self._get_other_rules(other))))
        rows = self._grower.counter.find_unmatched(others)
        objective = self.pricer.build_objective(self._sum_flagged(others)[1])
        whole = self._grower.evaluate_rule(rule, rows, objective)
        if whole.weight < self.pricer.budget / self._limits.max_rules:
            return
        price = _PART_PRICE_FRACTION * whole.positive_weight / whole.weight
        part = self._grower.optimize_rule(rule, rows, objective._replace(price=price, overflow_price=0.0)).rule
        if part in (rule, ()):
            return
        previous_rules, self.rules = self.rules, [*others, part, rule]
        for _ in range(2):
            for new_rule in self.rules[len(others) :][::-1]:
                self.rules = self._replace_rule(new_rule)
        self.rules = max(previous_rules, self.rules, key=self._score_rules)

    def _merge_rule(self, rule: BinRule) -> None:
        """Remove `rule` and optimize the rule with the most similar attributes for its rows too, if that gains."""
        if others := self._get_other_rules(rule):
            nearest = min(others, key=lambda other: len(get_attribute_indices(rule) ^ get_attribute_indices(other)))
            previous_rules, self.rules = self.rules, others
            self.rules = max(previous_rules, self._replace_rule(nearest), key=self._score_rules)

    def _replace_rule(self, rule: BinRule | None, should_grow: bool = False, is_hard: bool = False) -> list[BinRule]:
        """Return the rules with the best optimization of `rule`, or of a new candidate, instead of `rule`."""
        others = self._get_other_rules(rule)
        objective = self.pricer.build_objective(self._sum_flagged(others)[1], is_hard)
        candidates = [] if rule is None else [rule]
        if should_grow:  # at the marginal price of a rule with half of an equal share of the budget
            overflow = max(self.pricer.budget / self._limits.max_rules / 2 - objective.free_weight, 0.0)
            price = self.pricer.price if is_hard else objective.price + 2 * objective.overflow_price * overflow
            candidates += self._grow_candidates(others, objective, price)
        best = self._find_best_rule(others, candidates, objective)
        return [*others, best.rule] if best else others

    def _grow_candidates(self, rules: list[BinRule], objective: RuleObjective, price: float) -> list[BinRule]:
        grower = self._sample_grower
        # Sampling adds noise, which a condition must also outweigh.
        cost_price = objective.cost_price * math.sqrt(grower.row_weight / self._limits.row_weight)
        rows = grower.counter.find_unmatched(rules)
        return grower.grow_candidates(rows, objective._replace(cost_price=cost_price), price)[:_CANDIDATES_PER_GROWTH]

    def _find_best_rule(
        self, rules: list[BinRule], candidates: list[BinRule], objective: RuleObjective
    ) -> ScoredRule | None:
        """Optimize `candidates` on the rows that `rules` leave, and return the best that gains and is significant."""
        rows, flagged = self._grower.counter.find_unmatched(rules), self._sum_flagged(rules)

        def is_useful(scored: ScoredRule) -> bool:
            evidence = self._compute_evidence(scored.positive_weight, scored.weight, flagged)
            return scored.score > 0 and evidence > _SIGNIFICANCE_FACTOR * compute_rule_cost(scored.rule)

        optimized = (self._grower.optimize_rule(candidate, rows, objective) for candidate in candidates)
        return max(filter(is_useful, optimized), default=None)

    def _compute_evidence(self, positive_weight: float, weight: float, flagged: tuple[float, float]) -> float:
        """Return the nats of log loss saved by giving some rows outside `flagged` a separate, higher rate."""
        unflagged, weights = np.subtract(self.pricer.totals, flagged), np.array([positive_weight, weight])
        if positive_weight * unflagged[1] <= unflagged[0] * weight:
            return 0.0
        costs = compute_label_costs(np.array([unflagged, weights, unflagged - weights]).clip(0))
        return float(costs[0] - costs[1] - costs[2]) / self._limits.row_weight

    def _score_rules(self, rules: list[BinRule], is_hard: bool = False) -> float:
        objective = self.pricer.build_objective(0.0, is_hard).remove_precision_limit()._replace(min_weight=0.0)
        return score_rule(objective, *self._sum_flagged(rules), sum(map(compute_rule_cost, rules), 0.0))

    def _iter_rules(self) -> Iterator[BinRule]:
        """Yield each of the present rules that is still among `rules` when its turn comes."""
        return (rule for rule in list(self.rules) if rule in self.rules)

    def _get_other_rules(self, rule: BinRule | None) -> list[BinRule]:
        return [other for other in self.rules if other != rule]

    def _sum_flagged(self, rules: list[BinRule]) -> tuple[float, float]:
        """Return the positive weight and the total weight of the rows that any of `rules` flags."""
        counter = self._grower.counter
        return counter.sum_weights(counter.all_rows ^ counter.find_unmatched(rules))

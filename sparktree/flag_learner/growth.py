"""Grows candidate rules by beam search, and optimizes a rule's conditions. Runs in the task of the search."""

import math
from typing import NamedTuple

import numpy as np

from sparktree.arrays import Array
from sparktree.flag_learner.condition_scan import AttributeSpace, ConditionScanner, RuleObjective, score_rule
from sparktree.flag_learner.counting import BinRule, RowCounter, compute_rule_cost, get_attribute_indices

_BEAM_WIDTH = 4
_MIN_BEAM_STEPS = 8
_SIZE_EXPONENT = 0.6  # 0.5 would rank the beam by z-score, and 1 by positive rate
_MAX_OPTIMIZATION_STEPS = 20


class ScoredRule(NamedTuple):
    """A rule, with its score and its weights on the rows that no other rule flags."""

    score: float
    rule: BinRule
    positive_weight: float
    weight: float


class RuleGrower(NamedTuple):
    counter: RowCounter
    space: AttributeSpace
    max_conditions: int
    row_weight: float  # the weight that is as much evidence as one row

    def evaluate_rule(self, rule: BinRule, rows: Array, objective: RuleObjective) -> ScoredRule:
        """Return `rule` with its score and its weights on the bitset `rows`."""
        weights = self.counter.sum_weights(self.counter.match_rule(rule, rows))
        return ScoredRule(score_rule(objective, *weights, compute_rule_cost(rule)), rule, *weights)

    def optimize_rule(self, rule: BinRule, rows: Array, objective: RuleObjective) -> ScoredRule:
        """Change, add or remove one condition of `rule` at a time, while that raises its score on `rows`."""
        best = self.evaluate_rule(rule, rows, objective)
        for _ in range(_MAX_OPTIMIZATION_STEPS):
            scanner = self._scan_conditions(best.rule, rows)
            (step,) = self._apply_best_proposals(scanner, best.rule, objective, 1) or [best]
            if not step.rule or step.score <= best.score + 1e-9 * best.weight:
                break
            best = step
        return best

    def grow_candidates(self, rows: Array, objective: RuleObjective, price: float) -> list[BinRule]:
        """Return rules that score well on `rows`, best first. `price` is the positive rate that they must exceed.

        A rule below that rate is refined at lower prices too, which lets it reach a risky segment in several steps.
        """
        price = max(price, objective.min_precision)
        root = self.evaluate_rule((), rows, objective)
        if not root.positive_weight:
            return []
        base_rate = root.positive_weight / root.weight
        beam, candidates = [root], {}
        for _ in range(max(_MIN_BEAM_STEPS, min(self.max_conditions, len(self.space.attributes)))):
            children = {}
            for parent in beam:
                scanner = self._scan_conditions(parent.rule, rows)
                rate = max(min(parent.positive_weight / parent.weight, price), base_rate)
                for step_price in sorted({rate, math.sqrt(rate * price), price}):
                    step_objective = objective.remove_precision_limit()._replace(price=step_price, overflow_price=0.0)
                    for child in self._apply_best_proposals(scanner, parent.rule, step_objective, _BEAM_WIDTH):
                        score = score_rule(objective, *child[2:], compute_rule_cost(child.rule))
                        if child.rule and child.rule not in candidates:
                            candidates[child.rule] = children[child.rule] = child._replace(score=score)
            beam = _select_distinct(
                sorted(children.values(), key=lambda child: -_compute_excess_risk(child, base_rate, objective)),
            )[:_BEAM_WIDTH]
        return [candidate.rule for candidate in _select_distinct(sorted(candidates.values(), reverse=True))]

    def _scan_conditions(self, rule: BinRule, rows: Array) -> ConditionScanner:
        return ConditionScanner(self.space, rule, self.counter.count_histograms(rule, rows), self.row_weight)

    def _apply_best_proposals(
        self, scanner: ConditionScanner, rule: BinRule, objective: RuleObjective, count: int
    ) -> list[ScoredRule]:
        """Return up to `count` rules that each differ from `rule` in at most one condition, best first."""
        proposals = scanner.propose_conditions(objective)
        is_tested = np.zeros(len(proposals), bool)
        is_tested[list(get_attribute_indices(rule))] = True
        is_allowed = is_tested | ((proposals["cost"] > 0) & (len(rule) < self.max_conditions))
        scores = np.where(is_allowed, proposals["score"], -np.inf)
        return [
            ScoredRule(score, scanner.apply_proposal(index, proposals[index]), positive_weight, weight)
            for index in np.argsort(-scores, kind="stable")[:count].tolist()
            if scores[index] > -np.inf
            for score, positive_weight, weight, *_ in [proposals[index].item()]
        ]


def _compute_excess_risk(scored: ScoredRule, base_rate: float, objective: RuleObjective) -> float:
    """Return the positive weight of `scored` beyond `base_rate`, scaled down by a power of its weight."""
    excess = scored.positive_weight - base_rate * scored.weight - objective.cost_price * compute_rule_cost(scored.rule)
    return excess / scored.weight**_SIZE_EXPONENT


def _select_distinct(scored_rules: list[ScoredRule]) -> list[ScoredRule]:
    """Return the first of `scored_rules` for each set of tested attributes."""
    first_rules: dict[frozenset[int], ScoredRule] = {}
    for scored in scored_rules:
        first_rules.setdefault(get_attribute_indices(scored.rule), scored)
    return list(first_rules.values())

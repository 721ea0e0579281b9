"""Orders the rules and selects those that encode the training labels in the fewest bits (MDL). Runs on the driver.

C4.5rules adds or removes one rule at a time. Here a round takes two passes. The first inserts the rules that need
evaluation one after another, by descending estimated gain, so that only one of two redundant rules is selected. The
second computes each rule's net gain for the new list, which marks for evaluation those that should join or leave it.
"""

import math
from collections.abc import Sequence

import numpy as np

from sparktree.arrays import Array
from sparktree.dataset.dataset import Dataset
from sparktree.model.tree import EPSILON, compute_weighted_entropies
from sparktree.rule_learner.coverage import MAX_ROW_LOSS, RuleEvaluationRequest, evaluate_rules
from sparktree.rule_learner.generalization import CandidateRule
from sparktree.tree_learner.context import TrainingContext

MAX_ROUNDS = 4
THEORY_WEIGHT = 0.5
"""As in C4.5rules, the bits that encode a rule count half, because many rules are nearly equivalent."""

_MIN_BENEFIT_COST_RATIO = 0.25  # a rule that would save less than this fraction of its cost is not evaluated again


class _ZeroOneLoss:
    """The loss for accuracy: 1 for a misclassified row. `bits_per_unit` encodes one such row as an exception."""

    def __init__(self, total_class_weights: Array, error_weight: float) -> None:
        odds = (total_class_weights.sum() - error_weight + 1) / (error_weight + 1)
        self.bits_per_unit = max(math.log2(odds * max(np.count_nonzero(total_class_weights) - 1, 1)), 0.5)

    def compute_priority(self, rule: CandidateRule) -> float:
        """Return the sort priority of `rule`: higher comes first in the rule list."""
        return -rule.error_rates.pessimistic

    def estimate_gain(self, rule: CandidateRule) -> float:
        """Return an estimate of the loss that `rule` saves, for use before a pass has evaluated it."""
        return rule.error_rates.covered_weight * (1 - 2 * rule.error_rates.pessimistic)

    def compute_row_losses(self, rule_classes: Array, class_weights: Array) -> Array:
        """Return a row's loss by deciding rule and class, of shape (rule_count, class_count)."""
        return 1.0 * (rule_classes[:, None] != np.arange(class_weights.shape[1]))

    def compute_rule_losses(self, rule_classes: Array, class_weights: Array) -> Array:
        """Return the total loss of the rows that each rule decides, of shape (rule_count,)."""
        return class_weights.sum(axis=1) - class_weights[np.arange(len(class_weights)), rule_classes]


class _LogLoss:
    """The loss for ranking: the bits that encode a row's class. Its methods correspond to those of `_ZeroOneLoss`."""

    bits_per_unit = 1.0

    def __init__(self, total_class_weights: Array) -> None:
        self._prior = (total_class_weights + 1) / (total_class_weights + 1).sum()

    def compute_priority(self, rule: CandidateRule) -> float:
        """Return the odds of `rule`'s class among the rows that it covers, divided by the prior odds."""
        prior, error_rate = self._prior[rule.class_index], rule.error_rates.pessimistic
        return (1 - error_rate) * (1 - prior) / (max(error_rate, 1e-300) * prior)

    def estimate_gain(self, rule: CandidateRule) -> float:
        prior, error_rate = self._prior[rule.class_index], rule.error_rates.observed
        return rule.error_rates.covered_weight * sum(
            p * math.log2(p / q) for p, q in ((1 - error_rate, prior), (error_rate, 1 - prior)) if p > 0
        )

    def compute_row_losses(self, rule_classes: Array, class_weights: Array) -> Array:
        return (-np.log2((class_weights + self._prior) / (class_weights.sum(axis=1, keepdims=True) + 1))).clip(
            max=MAX_ROW_LOSS
        )

    def compute_rule_losses(self, rule_classes: Array, class_weights: Array) -> Array:
        return compute_weighted_entropies(class_weights)


def select_rules(
    dataset: Dataset,
    context: TrainingContext,
    total_class_weights: Array,
    error_weight: float,
    candidates: Sequence[CandidateRule],
    max_rules: int,
) -> tuple[list[CandidateRule], Array]:
    """Return up to `max_rules` of `candidates` in order, and the class weights that each decides.

    The class weights have shape (rule_count + 1, class_count), with the default rule last. `total_class_weights` is the
    dataset's, and `error_weight` is the weight that a good model misclassifies. Each rule decides a weight of at least
    `min_cases`, excluding the `class_weight` factors. A default rule that decides less absorbs the last rule.
    """
    loss = (
        _LogLoss(total_class_weights) if context.params.is_ranking else _ZeroOneLoss(total_class_weights, error_weight)
    )
    ranked_rules = sorted(candidates, key=lambda rule: (-loss.compute_priority(rule), -rule.error_rates.covered_weight))
    rules = [*(rule.predicates for rule in ranked_rules), ()]
    rule_classes = np.array([*(rule.class_index for rule in ranked_rules), total_class_weights.argmax()])
    rule_costs = THEORY_WEIGHT * _compute_rule_cost_bits(ranked_rules) / loss.bits_per_unit
    class_weights = _estimate_class_weights(ranked_rules, total_class_weights)

    def is_undersized(rule_class_weights: Array) -> Array:
        return context.params.min_cases - context.remove_class_weights(rule_class_weights).sum(axis=-1) >= EPSILON

    def compute_net_gains(selected_mask: Array, candidate_indices: Array, is_cumulative: bool) -> Array:
        """Return each rule's loss reduction minus its cost, and update the evaluated rules' `class_weights`."""
        row_losses = loss.compute_row_losses(rule_classes, class_weights)
        request = RuleEvaluationRequest(np.flatnonzero(selected_mask), candidate_indices, is_cumulative, row_losses)
        fallback_losses, covered_weights = evaluate_rules(dataset, context, rules, request)
        # Index -1 is the default rule, whose count would include the candidates' rows in a cumulative pass.
        evaluated_indices = [*request.selected_rules, *candidate_indices, *[-1] * (not is_cumulative)]
        class_weights[evaluated_indices] = covered_weights[evaluated_indices]
        loss_reductions = fallback_losses - loss.compute_rule_losses(rule_classes, covered_weights)
        return np.where(is_undersized(covered_weights), 0.0, loss_reductions)[:-1] - rule_costs

    net_gains, outcomes = np.array(list(map(loss.estimate_gain, ranked_rules))) - rule_costs, []
    is_selected, is_eligible = np.zeros(len(ranked_rules), bool), np.ones(len(ranked_rules), bool)
    needs_evaluation = is_eligible.copy()
    for round_number in range(1, MAX_ROUNDS + 1):
        is_selected &= ~needs_evaluation
        cumulative_gains = compute_net_gains(
            is_selected, _sort_by_gain(net_gains, needs_evaluation), is_cumulative=True
        )
        best_indices = _sort_by_gain(cumulative_gains, is_selected | needs_evaluation & (cumulative_gains > 0))
        is_selected = np.isin(np.arange(len(ranked_rules)), best_indices[:max_rules])

        candidate_indices = np.flatnonzero(is_eligible & ~is_selected & (round_number < MAX_ROUNDS))
        net_gains = compute_net_gains(is_selected, candidate_indices, is_cumulative=False)
        rule_indices = np.append(np.flatnonzero(is_selected), -1)
        total_cost = (
            loss.compute_rule_losses(rule_classes, class_weights)[rule_indices].sum() + rule_costs[is_selected].sum()
        )
        outcomes.append((total_cost, rule_indices, class_weights[rule_indices]))
        is_eligible &= is_selected | (net_gains > (_MIN_BENEFIT_COST_RATIO - 1) * rule_costs)
        min_gain = max(net_gains[is_selected].min(), 0.0) if is_selected.sum() == max_rules else 0.0
        needs_evaluation = np.where(is_selected, net_gains < 0, net_gains > min_gain)
        if not needs_evaluation.any():
            break
    _, rule_indices, decided_weights = min(outcomes, key=lambda outcome: outcome[0])
    is_large_enough = np.append(~is_undersized(decided_weights[:-1]), True)
    needs_recount = decided_weights[~is_large_enough].any()
    rule_indices, decided_weights = rule_indices[is_large_enough], decided_weights[is_large_enough]
    if needs_recount:  # dropping a rule only adds rows to the others, so none becomes undersized
        compute_net_gains(
            np.isin(np.arange(len(ranked_rules)), rule_indices), np.empty(0, np.intp), is_cumulative=False
        )
        decided_weights = class_weights[rule_indices]
    if len(rule_indices) > 1 and decided_weights[-1].any() and is_undersized(decided_weights[-1]):
        rule_indices = rule_indices[:-1]
        decided_weights = np.vstack([decided_weights[:-2], decided_weights[-2] + decided_weights[-1]])
    return [ranked_rules[i] for i in rule_indices[:-1]], decided_weights


def _sort_by_gain(gains: Array, mask: Array) -> Array:
    """Return the indices in `mask`, by descending `gains`."""
    return np.flatnonzero(mask)[np.argsort(-gains[mask], kind="stable")]


def _compute_rule_cost_bits(rules: Sequence[CandidateRule]) -> Array:
    """Return the bits that encode each of `rules`.

    A predicate costs its index among all distinct predicates, plus a continuation bit. Their order carries no
    information, so log2(length!) is subtracted.
    """
    bits_per_predicate = 1 + math.log2(len({predicate for rule in rules for predicate in rule.predicates}) or 1)
    lengths = [len(rule.predicates) for rule in rules]
    return np.array([length * bits_per_predicate - math.log2(math.factorial(length)) for length in lengths])


def _estimate_class_weights(rules: Sequence[CandidateRule], total_class_weights: Array) -> Array:
    """Return initial class weights for `rules` and the default rule, of shape (rule_count + 1, class_count).

    A rule's errors are distributed over the other classes in proportion to `total_class_weights`.
    """
    class_weights = np.tile(total_class_weights, (len(rules) + 1, 1))
    for rule_weights, (_, class_index, rates) in zip(class_weights, rules, strict=False):
        rule_weights *= (
            rates.covered_weight
            * rates.observed
            / (total_class_weights.sum() - total_class_weights[class_index] or 1.0)
        )
        rule_weights[class_index] = rates.covered_weight * (1 - rates.observed)
    return class_weights

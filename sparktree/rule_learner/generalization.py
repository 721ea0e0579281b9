"""Generalizes rules by dropping the predicates that do not lower their error rates. Runs on the driver.

C4.5rules drops one condition from one rule and counts again. Here one pass counts for all rules at once, both without
each predicate and without the first few together. Each pass orders a rule's predicates for the next, the most
dispensable first.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sparktree.arrays import Array
from sparktree.dataset.dataset import Dataset
from sparktree.rule_learner.coverage import MAX_DROPPED_PER_PASS, Predicates, count_coverage
from sparktree.tree_learner.context import TrainingContext
from sparktree.tree_learner.pessimistic_pruning import estimate_errors

MAX_PASSES = 5


class RuleErrorRates(NamedTuple):
    """The error rates and the weight of the rows that a rule covers."""

    pessimistic: float = 1.0  # the upper confidence limit of `observed`
    observed: float = 1.0  # the fraction of `covered_weight` that is not of the rule's class
    covered_weight: float = 0.0

    def is_no_worse_than(self, other: "RuleErrorRates") -> bool:
        return self.pessimistic <= other.pessimistic or self.observed <= other.observed


class CandidateRule(NamedTuple):
    predicates: Predicates
    class_index: int  # the predicted class
    error_rates: RuleErrorRates = RuleErrorRates()


def generalize_rules(dataset: Dataset, context: TrainingContext, rules: Sequence[CandidateRule]) -> list[CandidateRule]:
    """Return the distinct generalizations of `rules`, with their error rates on `dataset`.

    A rule that needs all its predicates is final, and a copy continues without the predicate that it needs least. Those
    copies cover rows that a missing value excludes from the longer rule, and suit a small `max_rules`.
    """
    final_rules: list[CandidateRule] = []
    for pass_index in range(MAX_PASSES):
        if not rules:
            break
        rule_classes = np.array([rule.class_index for rule in rules])
        coverage = count_coverage(dataset, context, [rule.predicates for rule in rules], rule_classes)
        single_rates, prefix_rates = (_compute_error_rates(coverage[:, i], context) for i in range(2))
        generalized_rules, end = [], 0
        for rule in rules:
            start, end = end, end + len(rule.predicates)
            single_drop_rates = single_rates[start:end]
            prefix_drop_rates = prefix_rates[start:end][: MAX_DROPPED_PER_PASS + 1]
            if len(single_drop_rates) == 1 or not any(
                rates.is_no_worse_than(prefix_drop_rates[0]) for rates in single_drop_rates
            ):
                final_rules.append(rule._replace(error_rates=prefix_drop_rates[0]))
            if len(single_drop_rates) > 1:
                generalized_rules.append(
                    _drop_predicates(rule, single_drop_rates, prefix_drop_rates if pass_index else [])
                )
        rules = _deduplicate_rules(generalized_rules, excluded_rules=final_rules)
    return _deduplicate_rules([*final_rules, *rules])


def _compute_error_rates(coverage: Array, context: TrainingContext) -> list[RuleErrorRates]:
    """Return the error rates for each row of `coverage`, which holds a covered weight and a correct weight."""
    covered_weights, observed_errors = coverage[:, 0].copy(), coverage[:, 0] - coverage[:, 1]
    rates = (
        np.divide(errors, covered_weights, out=np.ones(len(errors)), where=covered_weights > 0).tolist()
        for errors in (estimate_errors(covered_weights, observed_errors, context.params), observed_errors)
    )
    return list(map(RuleErrorRates, *rates, covered_weights.tolist()))


def _drop_predicates(
    rule: CandidateRule, single_drop_rates: list[RuleErrorRates], prefix_drop_rates: list[RuleErrorRates]
) -> CandidateRule:
    """Return `rule` without its dispensable leading predicates if there are several, or else its most dispensable one.

    `single_drop_rates[i]` is for the rule without predicate i, and `prefix_drop_rates[i]` without its first i.
    """
    drop_count = 0
    while drop_count + 1 < len(prefix_drop_rates) and prefix_drop_rates[drop_count + 1].is_no_worse_than(
        prefix_drop_rates[drop_count]
    ):
        drop_count += 1
    order = sorted(range(len(single_drop_rates)), key=single_drop_rates.__getitem__)
    if drop_count > 1:
        remaining_indices, error_rates = [i for i in order if i >= drop_count], prefix_drop_rates[drop_count]
    else:
        remaining_indices, error_rates = order[1:], single_drop_rates[order[0]]
    return CandidateRule(tuple(rule.predicates[i] for i in remaining_indices), rule.class_index, error_rates)


def _deduplicate_rules(
    rules: Sequence[CandidateRule], excluded_rules: Sequence[CandidateRule] = ()
) -> list[CandidateRule]:
    """Return the distinct `rules` that are not in `excluded_rules`, ignoring the order of their predicates."""
    unique_rules = {(frozenset(rule.predicates), rule.class_index): rule for rule in rules}
    excluded_keys = {(frozenset(rule.predicates), rule.class_index) for rule in excluded_rules}
    return [rule for key, rule in unique_rules.items() if key not in excluded_keys]

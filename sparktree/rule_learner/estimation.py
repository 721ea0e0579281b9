"""Counts a rule set's rows, and estimates its class probabilities. Runs on the driver."""

from dataclasses import replace

import numpy as np

from sparktree.arrays import Array
from sparktree.dataset.dataset import Dataset
from sparktree.inference.rule_matcher import to_predicates
from sparktree.model.rule_set import RuleSet
from sparktree.rule_learner.coverage import count_rules
from sparktree.tree_learner.context import TrainingContext
from sparktree.tree_learner.shrinkage import reweight_probabilities

_PRIOR_WEIGHT = 2.0  # at most the default `min_cases`, so that a pure rule of that weight keeps its class
_CLASS_PSEUDOCOUNT = 0.5  # gives a positive prior to a class that has no training row


def estimate_rule_set(
    rule_set: RuleSet,
    dataset: Dataset,
    context: TrainingContext,
    reweighting_context: TrainingContext | None,
    is_shrunk: bool,
    is_flag_model: bool = False,
) -> RuleSet:
    """Return `rule_set` with the counts of `dataset`, and with fitted probabilities if `is_shrunk`.

    With a `reweighting_context`, the counts are sums of its importance weights.
    """
    rules = list(map(tuple, to_predicates(rule_set.conditions[:-1], rule_set.schema.attributes)))
    counts, matched_counts = map(context.remove_class_weights, count_rules(dataset, context, rules))
    probability = shrink_rule_probabilities(counts) if is_shrunk else None
    if reweighting_context:
        row_counts = counts
        counts, matched_counts = count_rules(dataset, reweighting_context, rules)
        if probability is not None:  # the rules are the children of one root, which has all rows
            with_root = [np.vstack([array.sum(axis=0), array]) for array in (probability, row_counts, counts)]
            probability = reweight_probabilities(
                with_root[0], with_root[1], with_root[2], np.zeros(1 + len(counts), np.intp), [slice(1, None)]
            )[1:]
    return replace(
        rule_set,
        class_counts=counts,
        fitted_probability=probability,
        matched_counts=matched_counts if is_flag_model else None,
    )


def shrink_rule_probabilities(class_counts: Array) -> Array:
    """Return each rule's class fractions, shrunk towards the class priors so that none is 0.

    `class_counts` and the result have shape (rule_count, class_count).
    """
    class_totals = class_counts.sum(axis=0) + _CLASS_PSEUDOCOUNT
    shrunk_counts = class_counts + _PRIOR_WEIGHT * class_totals / class_totals.sum()
    return shrunk_counts / shrunk_counts.sum(axis=1, keepdims=True)

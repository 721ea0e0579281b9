"""Computes each attribute's importance and usage from the class counts in the model. Runs on the driver."""

from functools import singledispatch
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparktree.model.classifier import Classifier
from sparktree.model.rule_set import RuleSet
from sparktree.model.tree import LEAF, Tree, compute_weighted_entropies

AttributeTotals = tuple[NDArray[np.float64], NDArray[np.float64], NDArray[np.int64]]


class AttributeImportance(NamedTuple):
    attribute: str
    importance: float  # its fraction of the model's total entropy reduction
    usage: float  # the fraction of the training weight on which it is evaluated
    n_tests: int  # the number of splits or rules that use it


def compute_importance(model: Classifier) -> list[AttributeImportance]:
    """Return the importance of every attribute of `model`, in descending order."""
    entropy_reductions, weights, use_counts = _sum_by_attribute(model)
    importances = entropy_reductions / (entropy_reductions.sum() or 1.0)
    usage = np.minimum(weights / model.class_totals.sum(), 1.0)
    names = [column.name for column in model.schema.attributes]
    rows = map(AttributeImportance, names, importances.tolist(), usage.tolist(), use_counts.tolist())
    return sorted(rows, key=lambda row: (-row.importance, -row.usage))


@singledispatch
def _sum_by_attribute(model: Classifier) -> AttributeTotals:
    """Return the entropy reduction, the training weight and the test count of each attribute of `model`."""
    raise NotImplementedError


@_sum_by_attribute.register
def _sum_tree_by_attribute(tree: Tree) -> AttributeTotals:
    attribute_count, split_nodes = len(tree.schema.attributes), np.flatnonzero(tree.attribute != LEAF)
    entropies = compute_weighted_entropies(tree.class_counts)
    reductions = (entropies - np.bincount(tree.parent[1:], entropies[1:], len(entropies))).clip(0)
    # A row counts once per attribute, so a split is skipped if an ancestor splits on the same attribute.
    is_first_use = np.ones(len(entropies), bool)
    nodes = ancestors = split_nodes[split_nodes > 0]
    while len(nodes):
        ancestors = tree.parent[ancestors]
        is_first_use[nodes] = tree.attribute[ancestors] != tree.attribute[nodes]
        is_pending = is_first_use[nodes] & (ancestors > 0)
        nodes, ancestors = nodes[is_pending], ancestors[is_pending]
    split_attributes = tree.attribute[split_nodes]
    return (
        np.bincount(split_attributes, reductions[split_nodes], attribute_count).astype(np.float64),
        np.bincount(split_attributes, (tree.weight * is_first_use)[split_nodes], attribute_count).astype(np.float64),
        np.bincount(split_attributes, minlength=attribute_count),
    )


@_sum_by_attribute.register
def _sum_rule_set_by_attribute(rule_set: RuleSet) -> AttributeTotals:
    """Divide each rule's entropy reduction equally among its attributes.

    The reduction is that of separating the rule's rows from the rows that reach later rules. The order of flag
    rules has no effect, so each of those separates the rows that satisfy it from all other rows.
    """
    index_by_name = {column.name: index for index, column in enumerate(rule_set.schema.attributes)}
    if rule_set.matched_counts is not None:
        rule_counts, reaching_counts = rule_set.matched_counts[:-1], rule_set.class_totals[None]
        other_counts = (reaching_counts - rule_counts).clip(0)
    else:
        remaining_counts = np.cumsum(rule_set.class_counts[::-1], axis=0)[::-1]
        rule_counts, reaching_counts, other_counts = (
            rule_set.class_counts[:-1],
            remaining_counts[:-1],
            remaining_counts[1:],
        )
    before, others, selected = map(compute_weighted_entropies, (reaching_counts, other_counts, rule_counts))
    rule_reductions, rule_weights = (before - others - selected).clip(0), rule_counts.sum(axis=1)
    reductions, weights, use_counts = (
        np.zeros(len(index_by_name)),
        np.zeros(len(index_by_name)),
        np.zeros(len(index_by_name), np.int64),
    )
    for conditions, reduction, weight in zip(rule_set.conditions, rule_reductions, rule_weights, strict=False):
        indices = [index_by_name[condition.column.name] for condition in conditions]
        reductions[indices] += reduction / len(indices)
        weights[indices] += weight
        use_counts[indices] += 1
    return reductions, weights, use_counts

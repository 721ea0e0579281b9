"""The rule set learner: extracts candidate rules from a tree, generalizes them and selects some. Runs on the driver."""

from collections.abc import Sequence

import numpy as np

from sparktree.arrays import Array
from sparktree.dataset.dataset import Dataset
from sparktree.inference.rule_matcher import Predicate, to_predicates
from sparktree.model.conditions import (
    Condition,
    get_branch_condition,
)
from sparktree.model.rule_set import RuleSet
from sparktree.model.schema import Column
from sparktree.model.tree import EPSILON, LEAF, Tree, find_majority_classes
from sparktree.rule_learner.estimation import shrink_rule_probabilities
from sparktree.rule_learner.generalization import CandidateRule, generalize_rules
from sparktree.rule_learner.predicates import to_conditions
from sparktree.rule_learner.selection import select_rules
from sparktree.tree_learner.context import TrainingContext
from sparktree.tree_learner.cost_pruning import compute_training_losses

_MIN_INTERNAL_NODE_FRACTION = 1 / 256  # an internal node with this fraction of the weight also gives a candidate rule


def learn_rule_set(dataset: Dataset, context: TrainingContext, tree: Tree, max_rules: int) -> RuleSet:
    """Return a rule set of at most `max_rules` rules and a default rule, learned from `tree` and `dataset`."""
    attributes, is_leaf = tree.schema.attributes, tree.attribute == LEAF
    if is_leaf[0]:
        return _create_rule_set(tree, [], tree.class_counts)
    class_factors = 1.0 if context.class_weights is None else context.class_weights
    class_weights = tree.class_counts * class_factors  # as during growth
    lifts = tree.probability / tree.probability[0].clip(EPSILON)
    node_classes = find_majority_classes(lifts if context.params.is_ranking else class_weights)
    is_candidate = tree.weight >= np.where(is_leaf, 1, _MIN_INTERNAL_NODE_FRACTION * tree.weight[0])
    candidates = [
        CandidateRule(tuple(path.values()), int(node_classes[node_index]))
        for node_index, path in enumerate(_collect_path_predicates(tree))
        if path and is_candidate[node_index]
    ]
    error_weight = float(compute_training_losses(class_weights[is_leaf], is_ranking=False).sum())
    candidates = generalize_rules(dataset, context, candidates)
    selected_rules, rule_class_weights = select_rules(
        dataset, context, class_weights[0], error_weight, candidates, max_rules
    )
    conditions = [to_conditions(rule.predicates, attributes) for rule in selected_rules]
    return _create_rule_set(tree, conditions, context.remove_class_weights(rule_class_weights))


def _create_rule_set(tree: Tree, conditions: Sequence[tuple[Condition, ...]], class_counts: Array) -> RuleSet:
    """Return the rules with `conditions`, then a default rule. They have fitted probabilities if `tree` has them."""
    probability = None if tree.fitted_probability is None else shrink_rule_probabilities(class_counts)
    return RuleSet(tree.schema, (*conditions, ()), class_counts, tree.decision_policy, probability)


def _collect_path_predicates(tree: Tree) -> list[dict[tuple[int, str], Predicate]]:
    """Return the predicates on the path to each node, keyed by attribute index and operator.

    A deeper predicate with the same key is tighter, so it replaces the earlier one.
    """
    attributes = tree.schema.attributes
    paths: list[dict[tuple[int, str], Predicate]] = [{}]
    branch_conditions = ([get_branch_condition(tree, node_index)] for node_index in range(1, len(tree.attribute)))
    branch_predicates = to_predicates(branch_conditions, attributes)
    for parent_index, (predicate,) in zip(tree.parent[1:].tolist(), branch_predicates, strict=True):
        key = predicate.attribute_index, _get_operator(predicate)
        paths.append(paths[parent_index] | {key: _simplify_predicate(predicate, attributes[predicate.attribute_index])})
    return paths


def _get_operator(predicate: Predicate) -> str:
    """Return the kind of test that `predicate` is. Only a threshold's negation is a separate kind."""
    if predicate.threshold is not None:
        return ">" if predicate.is_negated else "<="
    return "in" if predicate.codes else "is missing"


def _simplify_predicate(predicate: Predicate, column: Column) -> Predicate:
    """Return a predicate that selects the same training rows as `predicate`, and whose text is exact and short.

    It excludes missing values if `column` had none, because its text would not mention them. A default branch stays
    negated only if that lists fewer categories. Another set is negated if it lists three or more categories and over
    two thirds of all.
    """
    predicate = predicate._replace(includes_missing=predicate.includes_missing and column.has_missing_values)
    code_count, category_count = len(predicate.codes), column.value_count
    if predicate.is_negated:
        should_complement = code_count > 0 and 2 * code_count >= category_count
    else:
        should_complement = code_count >= 3 and 3 * code_count > 2 * category_count
    if not should_complement:
        return predicate
    other_codes = tuple(sorted({*range(category_count)} - {*predicate.codes}))
    return predicate._replace(is_negated=not predicate.is_negated, codes=other_codes)

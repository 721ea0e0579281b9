"""Recomputing every attribute's score at one node, since a model stores only the selected one. Runs on the driver."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from sparktree.dataset.option_resolution import resolve_option_names
from sparktree.errors import DataError, OptionError
from sparktree.export.rule_text import format_condition
from sparktree.kernels.best_split import compute_midpoint
from sparktree.kernels.criteria import (
    INVALID_GAIN,
    compute_average_gain,
    compute_gain_ratio,
    compute_weighted_entropy,
    compute_weighted_gain,
    reaches_average_gain,
)
from sparktree.kernels.tree_arrays import from_tree_for_growth
from sparktree.model.classifier import Classifier
from sparktree.model.conditions import get_branch_condition
from sparktree.model.schema import Column
from sparktree.model.tree import MISSINGNESS_THRESHOLD, Tree
from sparktree.model.types import to_text
from sparktree.options import TrainingOptions
from sparktree.preprocessing.rounding import has_rounded_thresholds, round_attribute_values
from sparktree.readers.source import DataSource
from sparktree.results.explanation import AttributeScore, NodeExplanation
from sparktree.tree_learner.constraints import round_dataset
from sparktree.tree_learner.context import TrainingContext
from sparktree.tree_learner.context_builder import build_histogram_layout, build_training_context
from sparktree.tree_learner.level_wise import score_node_attributes
from sparktree.tree_learner.objective import build_objective
from sparktree.tree_learner.split_selection import SplitSelector
from sparktree.tree_learner.thresholds import find_shortest_threshold
from sparktree.workflows.refit import parse_stored_options
from sparktree.workflows.train import reload_training_dataset

_MAX_PRINTED_VALUES = 12


def explain_node(
    tree: Classifier, stored_options: Mapping[str, Any], source: DataSource, node_index: int
) -> NodeExplanation:
    """Score every attribute on the rows of `source` that reach `node_index` of `tree`.

    `stored_options` are the options with which `tree` was trained.
    """
    if not isinstance(tree, Tree):
        raise OptionError("A rule set has no nodes to explain. Train the tree, without 'rule_set' or 'max_rules'.")
    if not (isinstance(node_index, int | np.integer) and 0 <= node_index < len(tree.attribute)):
        raise OptionError(
            f"Option 'node' cannot be {node_index!r}. Pass an index from 0, the root, to {len(tree.attribute) - 1}."
        )
    options = resolve_option_names(
        parse_stored_options(stored_options), (column.name for column in (*tree.schema.attributes, tree.schema.label))
    )
    with reload_training_dataset(source, tree.schema, options) as reloaded:
        preprocessed = round_dataset(reloaded, options.threshold_digits)
        tree, schema = replace(tree, schema=preprocessed.schema), preprocessed.schema
        objective = build_objective(preprocessed, options)
        context = build_training_context(preprocessed, options, objective)
        if context.class_weights is not None:
            tree = replace(tree, class_counts=tree.class_counts * context.class_weights)
        selector = score_node_attributes(
            preprocessed.dataset,
            context,
            build_histogram_layout(preprocessed, context),
            from_tree_for_growth(tree),
            node_index,
        )
    if selector is None:
        raise DataError(f"No labelled row reaches node {node_index}. Pass the training table.")

    def format_branch(child: int) -> str:
        return format_condition(get_branch_condition(tree, child), _MAX_PRINTED_VALUES)

    path = [node_index]
    while path[-1]:
        path.append(int(tree.parent[path[-1]]))
    average_gain = compute_average_gain(selector.gains, context.attribute_params)
    return NodeExplanation(
        node=int(node_index),
        path=list(map(format_branch, path[-2::-1])),
        class_weights=dict(zip(schema.classes, selector.class_weights.tolist(), strict=True)),
        training_weight=float(tree.weight[node_index]),
        entropy=compute_weighted_entropy(selector.class_weights) / selector.total_weight,
        average_gain=average_gain if context.params.uses_gain_ratio and average_gain != INVALID_GAIN else None,
        attribute_scores=[
            _build_attribute_score(tree, node_index, context, selector, average_gain, attribute_index, options)
            for attribute_index in range(len(schema.attributes))
        ],
        branches={child: format_branch(child) for child in tree.get_children(node_index)},
        has_importance_weights=objective.decision_policy.has_importance_weights,
        constraint_note=_describe_constraint(tree, path[::-1], options),
        split_info_offset=context.params.split_info_offset,
    )


def _describe_constraint(tree: Tree, path: list[int], options: TrainingOptions) -> str:
    """Return a sentence on any constraint that can overrule the scores at the last node of `path`, from the root."""
    if tree.is_leaf[path[-1]]:
        return ""
    names = [tree.schema.attributes[tree.attribute[node]].name for node in path]
    if all(name in options.first_splits[depth:] for depth, name in enumerate(names)):
        return "Option 'first_splits' prescribes this attribute, whatever the scores."
    if options.monotone:
        return "Option 'monotone' can add a split that does not have the best score."
    return ""


def _build_attribute_score(
    tree: Tree,
    node_index: int,
    context: TrainingContext,
    selector: SplitSelector,
    average_gain: float,
    attribute_index: int,
    options: TrainingOptions,
) -> AttributeScore:
    """Return the score of `attribute_index` at `node_index` from `selector`, with C4.5-W's scores if any W is set."""
    column, attribute_params = tree.schema.attributes[attribute_index], context.attribute_params[attribute_index]
    is_chosen = tree.attribute[node_index] == attribute_index
    gain, split_info = float(selector.gains[attribute_index]), float(selector.split_infos[attribute_index])
    description = _describe_tree_split(tree, node_index) if is_chosen else ""
    if gain == INVALID_GAIN:
        return AttributeScore(column.name, description, outcome="chosen" if is_chosen else "no test")
    is_under_average = context.params.uses_gain_ratio and not reaches_average_gain(gain, average_gain, context.params)
    score = AttributeScore(
        column.name,
        description or _describe_best_split(column, selector, attribute_index, options),
        entropy=max(compute_weighted_entropy(selector.class_weights) / selector.total_weight - gain, 0.0),
        gain=gain,
        split_info=split_info,
        gain_ratio=compute_gain_ratio(gain, split_info, selector.total_weight),
        outcome="chosen" if is_chosen else "under the average gain" if is_under_average else "",
    )
    if (context.attribute_params["gain_exponent"] == 1).all():
        return score
    gain = compute_weighted_gain(gain, average_gain, float(attribute_params["gain_exponent"]))
    return score._replace(
        weighted_gain=gain, weighted_gain_ratio=compute_gain_ratio(gain, split_info, selector.total_weight)
    )


def _describe_tree_split(tree: Tree, node_index: int) -> str:
    """Describe the split at `node_index`. On other rows than training's, its attribute's best split may differ."""
    column, first_child = tree.schema.attributes[tree.attribute[node_index]], int(tree.first_child[node_index])
    return _format_split(
        column,
        float(tree.threshold[node_index]),
        includes_missing=column.has_missing_values and get_branch_condition(tree, first_child).includes_missing,
        value_count=None if node_index in tree.category_subsets else int(tree.n_children[node_index]),
    )


def _describe_best_split(
    column: Column, selector: SplitSelector, attribute_index: int, options: TrainingOptions
) -> str:
    """Describe the best split that `selector` found for `column`, whose index is `attribute_index`."""
    split = selector.splits[attribute_index]
    lower, upper = float(split["lower_value"]), float(split["upper_value"])
    is_shortened = options.threshold_at == "shortest" and not column.is_nominal
    threshold = find_shortest_threshold(column, lower, upper) if is_shortened else compute_midpoint(lower, upper)
    if options.threshold_digits and has_rounded_thresholds(column):
        threshold = round_attribute_values(
            column, np.array([threshold]), options.threshold_digits, rounds_up=False
        ).item()
    return _format_split(
        column,
        threshold,
        includes_missing=split["missing_branch"] == 0,
        value_count=None if split["category_count"] else len(selector.histograms[attribute_index].min_values),
    )


def _format_split(column: Column, threshold: float, includes_missing: bool, value_count: int | None) -> str:
    """Return the text of a split on `column`. `includes_missing` says whether missing values take the `<=` branch.

    `value_count` is the branch count of a nominal split, or None if that has two groups of values.
    """
    if threshold == MISSINGNESS_THRESHOLD:
        return "is missing"
    if column.is_nominal:
        return "2 groups" if value_count is None else f"{value_count:,} values"
    return f"<= {to_text(column.to_threshold_value(threshold))}{' or missing' if includes_missing else ''}"

"""Scores one attribute at one node, from its sorted column. Runs on the driver and on executors."""

from typing import Any

from sparktree.arrays import Array
from sparktree.kernels.best_split import propose_missingness_split, reset_split
from sparktree.kernels.criteria import (
    TreeParams,
    sum_weights,
)
from sparktree.kernels.jit import jit_kernel
from sparktree.kernels.multiway_split import propose_multiway_split
from sparktree.kernels.numeric_split import propose_best_threshold, scan_thresholds
from sparktree.kernels.sorted_columns import (
    accumulate_class_weights,
    collect_weights,
    count_known_values,
    get_rank,
)
from sparktree.kernels.subset_split import propose_subset_split
from sparktree.kernels.workspace import SplitWorkspace
from sparktree.model.tree import NO_BRANCH


@jit_kernel
def score_attribute(
    split: Any,
    sorted_column: Array,
    instances: Array,
    values: Array,
    start: int,
    weights_by_position: Array,
    row_count: int,
    class_weights: Array,
    attribute: Any,
    params: TreeParams,
    workspace: SplitWorkspace,
) -> None:
    """Write the best split of `attribute` to the SPLIT record `split`.

    `values` is the attribute's column, and `attribute` its ATTRIBUTE_PARAMS record. `weights_by_position` holds the
    weights of the instances from position `start` on, or is empty if all are 1. `row_count` is the number of rows that
    `sorted_column` represents: a sort key from a histogram cell aggregates many. `class_weights` is the node's, of
    shape (class_count,).
    """
    reset_split(split)
    known_count = count_known_values(sorted_column)
    is_constant = known_count == 0 or get_rank(sorted_column[0]) == get_rank(sorted_column[known_count - 1])
    if is_constant and not (attribute["learns_missing_branch"] and 0 < known_count < len(sorted_column)):
        return
    weights = workspace.instance_weights[: len(sorted_column) if len(weights_by_position) else 0]
    collect_weights(sorted_column[: len(weights)], start, weights_by_position, weights)
    known_class_weights, missing_class_weights = workspace.known_class_weights, workspace.missing_class_weights
    for c in range(len(class_weights)):
        missing_class_weights[c] = 0.0
    accumulate_class_weights(sorted_column[known_count:], weights[known_count:], missing_class_weights)
    has_missing_branch = attribute["learns_missing_branch"] and sum_weights(missing_class_weights) > 0
    for c in range(len(class_weights)):
        known_class_weights[c] = class_weights[c] - (0.0 if has_missing_branch else missing_class_weights[c])
        missing_class_weights[c] *= has_missing_branch

    known_column, total_weight = sorted_column[:known_count], sum_weights(class_weights)
    gain_exponent = attribute["gain_exponent"]
    if has_missing_branch:
        propose_missingness_split(split, class_weights, missing_class_weights, gain_exponent, params)
    if is_constant:
        return
    if attribute["allows_subset_split"]:
        column = sorted_column if has_missing_branch else known_column
        propose_subset_split(split, column, instances, values, weights, total_weight, gain_exponent, params, workspace)
    if attribute["allows_multiway_split"] and (split["category_count"] > 2 or not attribute["allows_subset_split"]):
        propose_multiway_split(
            split, known_column, instances, values, weights, total_weight, attribute, params, workspace
        )
    if attribute["is_nominal"]:
        return
    for missing_branch in range(0 if has_missing_branch else NO_BRANCH, 2 if has_missing_branch else 0):
        # Missing values are scanned as if they were below all values for branch 0, and above all for branch 1.
        for c in range(len(class_weights)):
            workspace.left_class_weights[c] = missing_class_weights[c] * (missing_branch == 0)
        trailing_weight = sum_weights(missing_class_weights) * (missing_branch == 1)
        threshold_count, candidate_count = scan_thresholds(
            known_column, instances, values, weights, trailing_weight, total_weight, gain_exponent, params, workspace
        )
        propose_best_threshold(
            split,
            workspace.candidates,
            candidate_count,
            threshold_count,
            missing_branch,
            row_count - (len(sorted_column) - known_count),
            known_class_weights,
            total_weight,
            gain_exponent,
            params,
        )

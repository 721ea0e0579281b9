"""Scores the split of a nominal attribute into one branch per category. Runs on the driver and on executors."""

from typing import Any

import numpy as np

from sparktree.arrays import Array
from sparktree.kernels.best_split import compute_split_score, propose_split, reset_split
from sparktree.kernels.criteria import (
    LN2,
    TIE_TOLERANCE,
    TreeParams,
    compute_expected_entropy_reduction,
    compute_gain_bias,
    compute_information_gain,
    compute_split_info,
    compute_weighted_entropy,
    compute_xlog2x,
    sum_weights,
)
from sparktree.kernels.jit import jit_internal
from sparktree.kernels.sorted_columns import accumulate_class_weights, find_value_end, get_attribute_value
from sparktree.kernels.workspace import SplitWorkspace
from sparktree.model.tree import EPSILON, NO_BRANCH


@jit_internal
def propose_multiway_split(
    split: Any,
    sorted_column: Array,
    instances: Array,
    values: Array,
    weights: Array,
    total_weight: float,
    attribute: Any,
    params: TreeParams,
    workspace: SplitWorkspace,
) -> None:
    """Propose to `split` one branch per category of `sorted_column`, which has no missing values.

    `workspace.missing_class_weights` join the branch to whose entropy they add the least. If `split` holds a
    subset split of `attribute`, the form with the higher gain ratio is kept.
    """
    known_class_weights, branch_class_weights = workspace.known_class_weights, workspace.left_class_weights
    known_weight, missing_weight = sum_weights(known_class_weights), sum_weights(workspace.missing_class_weights)
    reduction = compute_weighted_entropy(known_class_weights)
    branch_xlog2x_sum = expected_reduction = 0.0
    large_branch_count = branch_count = 0
    missing_branch: Any = np.int64(
        NO_BRANCH
    )  # a plain number would make numba compile the callees for that literal too
    missing_entropy = missing_xlog2x = 0.0  # what the missing values add to the two sums
    start: Any = np.int64(0)
    while start < len(sorted_column):
        end = find_value_end(sorted_column, start)
        for c in range(len(branch_class_weights)):
            branch_class_weights[c] = 0.0
        accumulate_class_weights(sorted_column[start:end], weights[start:end], branch_class_weights)
        branch_weight, branch_entropy = (
            sum_weights(branch_class_weights),
            compute_weighted_entropy(branch_class_weights),
        )
        reduction -= branch_entropy
        branch_xlog2x_sum += compute_xlog2x(branch_weight)
        large_branch_count += params.min_cases - branch_weight < EPSILON
        branch_count += 1
        if attribute["needs_bias_correction"]:
            expected_reduction += compute_expected_entropy_reduction(branch_weight, known_class_weights, known_weight)
        if missing_weight > 0:
            for c in range(len(branch_class_weights)):
                branch_class_weights[c] += workspace.missing_class_weights[c]
            added_entropy = compute_weighted_entropy(branch_class_weights) - branch_entropy
            if missing_branch == NO_BRANCH or added_entropy < missing_entropy - EPSILON:
                missing_branch = int(get_attribute_value(sorted_column[start], instances, values))
                missing_entropy = added_entropy
                missing_xlog2x = compute_xlog2x(branch_weight + missing_weight) - compute_xlog2x(branch_weight)
        start = end
    if large_branch_count < 2:
        return
    reduction -= missing_entropy
    if attribute["needs_bias_correction"]:
        reduction -= compute_gain_bias(
            expected_reduction - compute_expected_entropy_reduction(known_weight, known_class_weights, known_weight)
        )
        if reduction <= 0:
            return
    if attribute["allows_subset_split"]:  # chance explains this much of the reduction that further branches add
        reduction -= max(branch_count - 2, 0) * (len(known_class_weights) - 1) / (2 * LN2)
    gain = compute_information_gain(reduction, known_weight, total_weight)
    split_info = compute_split_info(branch_xlog2x_sum + missing_xlog2x, known_weight, total_weight)
    if attribute["allows_subset_split"]:
        subset_ratio = split["gain"] / (split["split_info"] + params.split_info_offset)
        if gain / (split_info + params.split_info_offset) <= subset_ratio * (1 + TIE_TOLERANCE):
            return
        reset_split(split)
    score = compute_split_score(gain, split_info, attribute["gain_exponent"], params)
    propose_split(split, score, gain, split_info, missing_branch)

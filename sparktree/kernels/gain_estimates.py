"""Estimates thresholds' entropy reductions from the tangents to x log2 x. Runs on the driver and on executors.

Weights here are in units of `params.weight_resolution`. Each branch starts with one unit, which keeps every weight
within the range of the tangent table.
"""

import math

from sparktree.arrays import Array
from sparktree.kernels.criteria import TreeParams, sum_weights
from sparktree.kernels.jit import jit_internal
from sparktree.kernels.sorted_columns import (
    accumulate_class_weights,
    find_value_end,
    get_attribute_value,
    get_class_index,
    get_rank,
    get_weight,
)
from sparktree.kernels.tangents import estimate_xlog2x, get_tangent
from sparktree.kernels.workspace import SplitWorkspace


@jit_internal
def _sum_branch_xlog2x(left_weight: float, known_weight: float, tangents: Array) -> float:
    return estimate_xlog2x(left_weight, tangents) + estimate_xlog2x(known_weight - left_weight, tangents)


@jit_internal
def is_candidate_threshold(sorted_column: Array, i: int, instances: Array, values: Array, min_value_gap: float) -> bool:
    """Return whether the values at indices `i` and `i + 1` of `sorted_column` differ by more than `min_value_gap`."""
    if min_value_gap > 0:
        return get_attribute_value(sorted_column[i], instances, values) + min_value_gap < get_attribute_value(
            sorted_column[i + 1], instances, values
        )
    return get_rank(sorted_column[i]) != get_rank(sorted_column[i + 1])


@jit_internal
def _initialize_running_terms(workspace: SplitWorkspace, scale: float) -> tuple[float, float, float]:
    """Initialize `workspace.running_terms` from its left and known class weights, multiplied by `scale`.

    Return the left weight, the known weight, and the sum of all terms of the entropy reduction except those of the two
    branches' total weights.
    """
    running_terms, tangents = workspace.running_terms, workspace.tangents
    left_weight, known_weight = (
        1 + sum_weights(workspace.left_class_weights) * scale,
        2 + sum_weights(workspace.known_class_weights) * scale,
    )
    term_sum = estimate_xlog2x(known_weight, tangents)
    for c in range(len(workspace.known_class_weights)):
        class_left, class_known = (
            1 + workspace.left_class_weights[c] * scale,
            2 + workspace.known_class_weights[c] * scale,
        )
        branch_terms = _sum_branch_xlog2x(class_left, class_known, tangents)
        running_terms[4 * c], running_terms[4 * c + 1], running_terms[4 * c + 2] = class_left, class_known, branch_terms
        term_sum += branch_terms - estimate_xlog2x(class_known, tangents)
    return left_weight, known_weight, term_sum


@jit_internal
def estimate_entropy_reductions(
    sorted_column: Array, instances: Array, values: Array, weights: Array, params: TreeParams, workspace: SplitWorkspace
) -> float:
    """Fill `workspace.reduction_estimates` for the threshold after each sort key, and return the maximum.

    The estimate is -inf where there is no threshold. Each sort key changes the terms of one class only, so the time
    does not depend on the class count.
    """
    running_terms, estimates, tangents, weight_resolution = (
        workspace.running_terms,
        workspace.reduction_estimates,
        workspace.tangents,
        params.weight_resolution,
    )
    scale = 1 / weight_resolution
    left_weight, known_weight, term_sum = _initialize_running_terms(workspace, scale)
    max_reduction = -math.inf
    for i in range(len(sorted_column) - 1):
        offset, weight = 4 * get_class_index(sorted_column[i]), get_weight(weights, i) * scale
        class_left = running_terms[offset] + weight
        branch_terms = _sum_branch_xlog2x(class_left, running_terms[offset + 1], tangents)
        term_sum += branch_terms - running_terms[offset + 2]
        running_terms[offset], running_terms[offset + 2] = class_left, branch_terms
        left_weight += weight
        reduction = (term_sum - _sum_branch_xlog2x(left_weight, known_weight, tangents)) * weight_resolution
        estimates[i] = reduction = (
            reduction
            if is_candidate_threshold(sorted_column, i, instances, values, params.min_value_gap)
            else -math.inf
        )
        max_reduction = reduction if reduction > max_reduction else max_reduction
    return max_reduction


@jit_internal
def should_narrow_range(instance_count: int, known_weight: float, class_count: int) -> bool:
    """Return whether `find_candidate_range` takes so few steps that it is cheaper than estimating every threshold."""
    return instance_count > (12 + 3 * class_count) * math.sqrt(known_weight)


@jit_internal
def find_candidate_range(
    sorted_column: Array,
    weights: Array,
    min_reduction: float,
    margin: float,
    params: TreeParams,
    workspace: SplitWorkspace,
) -> tuple[int, int]:
    """Return the index range of the sort keys after which the best threshold can lie, if it reaches `min_reduction`.

    `sorted_column` is read in steps, of which only the class weights are summed. The two branches' total weights enter
    the entropy reduction through a concave term, which is at most its tangent. That leaves one convex term per class,
    which is greatest at one end of a step. A step of twice the square root of the smaller branch's weight loosens this
    upper bound by only a few bits. `margin` covers the estimates' error.
    """
    running_terms, tangents, step_weights, weight_resolution = (
        workspace.running_terms,
        workspace.tangents,
        workspace.step_class_weights,
        params.weight_resolution,
    )
    step_starts, step_ends, upper_bounds = workspace.candidates[0], workspace.candidates[1], workspace.candidates[2]
    scale, last = 1 / weight_resolution, len(sorted_column) - 1
    left_weight, known_weight, term_sum = _initialize_running_terms(workspace, scale)
    keys_per_weight = len(sorted_column) / (known_weight * weight_resolution)
    start = step_count = 0
    while start < last:
        smaller_weight = min(left_weight, known_weight - left_weight) * weight_resolution
        end = min(start + 8 + int(2 * math.sqrt(smaller_weight) * keys_per_weight), last)
        end = min(find_value_end(sorted_column, end - 1), last)
        for c in range(len(step_weights)):
            step_weights[c] = 0.0
        accumulate_class_weights(sorted_column[start:end], weights[start:end], step_weights)
        step_weight = sum_weights(step_weights) * scale
        intercept, slope = get_tangent(left_weight + step_weight / 2, tangents)
        right_intercept, right_slope = get_tangent(known_weight - left_weight - step_weight / 2, tangents)
        upper_bound = (
            term_sum - intercept - slope * left_weight - right_intercept - right_slope * (known_weight - left_weight)
        )
        for c in range(len(step_weights)):
            running_terms[4 * c] += step_weights[c] * scale
            branch_terms = _sum_branch_xlog2x(running_terms[4 * c], running_terms[4 * c + 1], tangents)
            change, running_terms[4 * c + 2] = branch_terms - running_terms[4 * c + 2], branch_terms
            term_sum += change
            upper_bound += max(change + (right_slope - slope) * step_weights[c] * scale, 0.0)
        left_weight += step_weight
        end_reduction = (term_sum - _sum_branch_xlog2x(left_weight, known_weight, tangents)) * weight_resolution
        if not params.selects_threshold_by_ratio and get_rank(sorted_column[end - 1]) != get_rank(sorted_column[end]):
            min_reduction = max(min_reduction, end_reduction - margin)
        is_single_value = get_rank(sorted_column[start]) == get_rank(sorted_column[end - 1])
        step_starts[step_count], step_ends[step_count] = end - 1 if is_single_value else start, end
        upper_bounds[step_count] = end_reduction if is_single_value else upper_bound * weight_resolution
        step_count += upper_bounds[step_count] + margin >= min_reduction
        start = end

    first = end = 0
    for k in range(step_count):
        if upper_bounds[k] + margin >= min_reduction:
            first, end = first if end else int(step_starts[k]), int(step_ends[k])
    return first, end

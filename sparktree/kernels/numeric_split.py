"""Finds a numeric attribute's best threshold in a sorted column. Runs on the driver and on executors.

Every threshold is considered, but few need logarithms. Upper bounds exclude most of a long column, and the remaining
thresholds are estimated within a known margin. Only those that can still be the best are scored exactly.
"""

import math
from typing import Any

import numpy as np

from sparktree.arrays import Array
from sparktree.kernels.best_split import compute_split_score, propose_split
from sparktree.kernels.criteria import (
    TIE_TOLERANCE,
    TreeParams,
    compute_binary_split_info,
    compute_complement_entropy,
    compute_gain_ratio,
    compute_information_gain,
    compute_mdl_penalty,
    compute_min_branch_weight,
    compute_weighted_entropy,
    find_first_maximum,
    has_enough_rows,
    sum_weights,
)
from sparktree.kernels.gain_estimates import (
    estimate_entropy_reductions,
    find_candidate_range,
    is_candidate_threshold,
    should_narrow_range,
)
from sparktree.kernels.jit import jit_internal, jit_kernel
from sparktree.kernels.sorted_columns import accumulate_class_weights, get_attribute_value, get_class_index, get_weight
from sparktree.kernels.tangents import TANGENT_ERROR
from sparktree.kernels.workspace import ENTROPY_REDUCTION, LEFT_WEIGHT, LOWER_VALUE, SCORE, UPPER_VALUE, SplitWorkspace
from sparktree.model.tree import EPSILON


@jit_internal
def compute_bound_margin(known_weight: float, class_count: int) -> float:
    """Return the bits that are added to every bound on an entropy reduction, to cover ties and rounding."""
    return 1e-3 + 1e-7 * known_weight + 1e-4 * class_count


@jit_internal
def compute_threshold_gain_ratio(
    reduction: float,
    mdl_penalty: float,
    left_weight: float,
    known_weight: float,
    total_weight: float,
    gain_exponent: float,
) -> float:
    """Return the gain ratio of a threshold whose entropy reduction is `reduction`, after subtracting `mdl_penalty`."""
    gain = max(compute_information_gain(reduction, known_weight, total_weight) - mdl_penalty / total_weight, 0.0)
    return compute_gain_ratio(
        gain**gain_exponent if gain_exponent != 1 else gain,
        compute_binary_split_info(left_weight, known_weight, total_weight),
        total_weight,
    )


@jit_internal
def _discard_low_gain_ratios(
    threshold_count: int,
    weights: Array,
    left_weight: float,
    margin: float,
    mdl_penalty: float,
    total_weight: float,
    gain_exponent: float,
    workspace: SplitWorkspace,
) -> None:
    """Set to -inf the estimates in each segment of thresholds whose gain ratios are below a lower bound on the best.

    Split information is concave in the left weight, so its minimum within a segment is at one end.
    """
    estimates, upper_bounds, known_weight = (
        workspace.reduction_estimates,
        workspace.candidates[SCORE],
        sum_weights(workspace.known_class_weights),
    )
    segment_length = int(math.sqrt(threshold_count)) + 8
    lower_bound = 0.0
    for start in range(0, threshold_count, segment_length):
        start_weight, peak_weight, peak = left_weight + get_weight(weights, start), 0.0, -math.inf
        for i in range(start, min(start + segment_length, threshold_count)):
            left_weight += get_weight(weights, i)
            if estimates[i] > peak:
                peak_weight, peak = left_weight, estimates[i]
        upper_bounds[start] = 0.0
        if peak + margin >= mdl_penalty:
            end_weight = start_weight if start_weight < known_weight - left_weight else left_weight
            upper_bounds[start] = compute_threshold_gain_ratio(
                peak + margin, mdl_penalty, end_weight, known_weight, total_weight, gain_exponent
            )
            if upper_bounds[start] > lower_bound:
                lower_bound = max(
                    lower_bound,
                    compute_threshold_gain_ratio(
                        peak - margin, mdl_penalty, peak_weight, known_weight, total_weight, gain_exponent
                    ),
                )
    for start in range(0, threshold_count, segment_length):
        if upper_bounds[start] < lower_bound * (1 - 1000 * TIE_TOLERANCE):
            for i in range(start, min(start + segment_length, threshold_count)):
                estimates[i] = -math.inf


@jit_kernel
def scan_thresholds(
    sorted_column: Array,
    instances: Array,
    values: Array,
    weights: Array,
    trailing_weight: float,
    total_weight: float,
    gain_exponent: float,
    params: TreeParams,
    workspace: SplitWorkspace,
) -> tuple[int, int]:
    """Write the thresholds of `sorted_column` that can be the best to `workspace.candidates`.

    Return the number of admissible thresholds and the number of candidates written.

    `sorted_column` has no missing values, and may be a slice of a longer one: `workspace.left_class_weights` holds the
    class weights before it, and `trailing_weight` is the weight after it. `values` is the attribute's column, of shape
    (row_count,). `weights` is parallel to `sorted_column`, or empty if every weight is 1.
    """
    known_class_weights, left_class_weights, estimates, candidates = (
        workspace.known_class_weights,
        workspace.left_class_weights,
        workspace.reduction_estimates,
        workspace.candidates,
    )
    class_count = len(known_class_weights)
    known_weight = sum_weights(known_class_weights)
    min_branch_weight = compute_min_branch_weight(known_weight, class_count, params)

    # The thresholds that leave both branches enough weight follow the sort keys in [first, last).
    first: Any = np.int64(0)  # a plain 0 would make numba compile the callees for that literal too
    left_weight = sum_weights(left_class_weights)
    while first < len(sorted_column) and min_branch_weight - left_weight - get_weight(weights, first) >= EPSILON:
        left_class_weights[get_class_index(sorted_column[first])] += get_weight(weights, first)
        left_weight += get_weight(weights, first)
        first += 1
    last = len(sorted_column) - 1
    while last > first and min_branch_weight - trailing_weight - get_weight(weights, last) >= EPSILON:
        trailing_weight += get_weight(weights, last)
        last -= 1
    sorted_column, weights = sorted_column[first : last + 1], weights[first:]
    threshold_count = 0
    for i in range(len(sorted_column) - 1):
        threshold_count += is_candidate_threshold(sorted_column, i, instances, values, params.min_value_gap)
    if threshold_count == 0:
        return 0, 0

    # A threshold matters only if it exceeds the MDL penalty, but the running best depends on the others too.
    mdl_penalty = compute_mdl_penalty(float(threshold_count), params)
    margin = (
        compute_bound_margin(known_weight, class_count)
        + TANGENT_ERROR * known_weight
        + 256 * class_count * params.weight_resolution
    )
    min_reduction = 0.0 if params.uses_running_best else mdl_penalty
    if not (params.uses_running_best or params.min_value_gap) and should_narrow_range(
        len(sorted_column), known_weight, class_count
    ):
        first, last = find_candidate_range(sorted_column, weights, min_reduction, margin, params, workspace)
        if first == last:
            return threshold_count, 0
        accumulate_class_weights(sorted_column[:first], weights, left_class_weights)
        sorted_column, weights = sorted_column[first : last + 1], weights[first:]

    max_reduction = estimate_entropy_reductions(sorted_column, instances, values, weights, params, workspace)
    if not (params.uses_running_best or params.selects_threshold_by_ratio):
        min_reduction = max(min_reduction, max_reduction - margin)
    remaining_count = len(sorted_column) - 1 if max_reduction + margin >= min_reduction else 0
    if params.selects_threshold_by_ratio and not params.uses_running_best:
        _discard_low_gain_ratios(
            remaining_count,
            weights,
            sum_weights(left_class_weights),
            margin,
            mdl_penalty,
            total_weight,
            gain_exponent,
            workspace,
        )
    while remaining_count and estimates[remaining_count - 1] + margin < min_reduction:
        remaining_count -= 1

    candidate_count = 0
    best_score = 0.0
    known_entropy = compute_weighted_entropy(known_class_weights) if remaining_count else 0.0
    for k in range(remaining_count):
        left_class_weights[get_class_index(sorted_column[k])] += get_weight(weights, k)
        if estimates[k] + margin < min_reduction:
            continue
        reduction = (
            known_entropy
            - compute_weighted_entropy(left_class_weights)
            - compute_complement_entropy(known_class_weights, left_class_weights)
        )
        left_weight = sum_weights(left_class_weights)
        score = compute_information_gain(reduction, known_weight, total_weight)
        if params.selects_threshold_by_ratio:
            score = compute_threshold_gain_ratio(
                reduction, mdl_penalty, left_weight, known_weight, total_weight, gain_exponent
            )
        if score - best_score > (EPSILON if params.uses_running_best else 0.0):
            if params.uses_running_best or best_score < score * (1 - TIE_TOLERANCE):
                candidate_count = 0
            best_score = score
            candidates[SCORE, candidate_count] = score
            candidates[ENTROPY_REDUCTION, candidate_count] = reduction
            candidates[LEFT_WEIGHT, candidate_count] = left_weight
            candidates[LOWER_VALUE, candidate_count] = k  # replaced by the value below
            candidate_count += 1
            if not params.selects_threshold_by_ratio:
                min_reduction = max(min_reduction, reduction)
    for k in range(candidate_count):
        i = int(candidates[LOWER_VALUE, k])
        candidates[LOWER_VALUE, k] = get_attribute_value(sorted_column[i], instances, values)
        candidates[UPPER_VALUE, k] = get_attribute_value(sorted_column[i + 1], instances, values)
    return threshold_count, candidate_count


@jit_kernel
def propose_best_threshold(
    split: Any,
    candidates: Array,
    candidate_count: int,
    threshold_count: int,
    missing_branch: int,
    known_row_count: int,
    known_class_weights: Array,
    total_weight: float,
    gain_exponent: float,
    params: TreeParams,
) -> None:
    """Propose to `split` the best of `candidates[:, :candidate_count]`, which send missing values to `missing_branch`.

    `candidates` has the rows of `SplitWorkspace.candidates`, and is selected from `threshold_count` thresholds.
    """
    known_weight = sum_weights(known_class_weights)
    best_index = find_first_maximum(candidates[SCORE], candidate_count, params.uses_running_best)
    min_branch_weight = compute_min_branch_weight(known_weight, len(known_class_weights), params)
    if best_index < 0 or not has_enough_rows(known_row_count, min_branch_weight, params):
        return
    gain = (
        compute_information_gain(candidates[ENTROPY_REDUCTION, best_index], known_weight, total_weight)
        - compute_mdl_penalty(float(threshold_count), params) / total_weight
    )
    split_info = compute_binary_split_info(candidates[LEFT_WEIGHT, best_index], known_weight, total_weight)
    if gain >= EPSILON and propose_split(
        split, compute_split_score(gain, split_info, gain_exponent, params), gain, split_info, missing_branch
    ):
        split["lower_value"] = candidates[LOWER_VALUE, best_index]
        split["upper_value"] = candidates[UPPER_VALUE, best_index]
        split["left_weight"] = candidates[LEFT_WEIGHT, best_index]

"""An attribute's best split at a large node, computed from its histogram. Runs on the executor that sums the histogram.

The score is exact if each bin contains one value. Otherwise it is inexact: the histogram gives only bounds on it.
An entropy reduction is the decrease, in bits, of weight times entropy.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from sparktree.arrays import Array
from sparktree.dataset.dataset import SparseHistogram
from sparktree.kernels.best_split import create_split, propose_missingness_split
from sparktree.kernels.criteria import (
    INVALID_GAIN,
    TIE_TOLERANCE,
    TreeParams,
    compute_binary_split_info,
    compute_complement_entropy,
    compute_mdl_penalty,
    compute_min_branch_weight,
    compute_weighted_entropy,
    compute_xlog2x,
    has_enough_rows,
    sum_weights,
)
from sparktree.kernels.jit import jit_internal, jit_kernel
from sparktree.kernels.numeric_split import (
    compute_bound_margin,
    compute_threshold_gain_ratio,
)
from sparktree.kernels.sorted_columns import build_sorted_column, create_instances
from sparktree.kernels.splitter import score_attribute
from sparktree.kernels.subset_split import find_next_heaviest_class
from sparktree.kernels.workspace import create_split_workspace
from sparktree.model.tree import EPSILON
from sparktree.tree_learner.context import TrainingContext
from sparktree.tree_learner.histogram import Histogram, HistogramLayout, iter_histograms

_MERGED_BIN_COUNT = 64  # enough to estimate the row counts of a split's two children


class SplitCandidate(NamedTuple):
    """The best split of one attribute at one node or, if `is_inexact`, bounds on its score."""

    histogram: Histogram
    split: Any  # a SPLIT record; if `is_inexact`, its gain and gain ratio are upper bounds
    gain_lower_bound: float = INVALID_GAIN  # the gain of a threshold that the best one is certain to match
    lower_bound_split_info: float = 0.0  # the split information of that threshold
    is_inexact: bool = False
    category_branches: Array = np.empty(0, np.int32)  # of a subset split: code * 2 + branch for each category


def compute_split_candidates(
    context: TrainingContext, layout: HistogramLayout, range_rows: int | None, cells: SparseHistogram
) -> Iterator[tuple[int, SplitCandidate]]:
    """Yield the id and split candidate of each histogram in `cells`.

    If `range_rows` is set, numeric bins are merged into the few that the driver needs to plan ranges of that many rows.
    """
    for histogram_id, histogram in iter_histograms(layout, cells):
        attribute_index = histogram_id % layout.histogram_count - 1
        if attribute_index < 0 or not histogram.bin_class_weights.any():
            yield histogram_id, SplitCandidate(histogram, create_split())
            continue
        if (histogram.min_values < histogram.max_values).any():
            candidate = _compute_bounded_candidate(context, attribute_index, histogram)
        else:
            candidate = _compute_exact_candidate(context, attribute_index, histogram)
        if range_rows and not context.attribute_params[attribute_index]["is_nominal"]:
            bin_rows = min(range_rows, histogram.row_counts.sum() // _MERGED_BIN_COUNT + 1)
            candidate = candidate._replace(histogram=histogram.merge_bins(bin_rows))
        yield histogram_id, candidate


def _compute_exact_candidate(context: TrainingContext, attribute_index: int, histogram: Histogram) -> SplitCandidate:
    """Score `histogram`, whose bins each contain one value, by treating each of its cells as a weighted instance."""
    weights = np.vstack([histogram.bin_class_weights, histogram.missing_class_weights])
    # Every bin gets an instance, even with weight 0, because its value still defines candidate thresholds.
    has_instance = weights > 0
    has_instance[:-1, 0] = True
    bins, labels = np.nonzero(has_instance)
    values = np.append(histogram.min_values, np.nan)[bins]
    sorted_column = np.empty(len(values), np.int64)
    build_sorted_column(values, labels, sorted_column)
    workspace = create_split_workspace(
        len(sorted_column), context.class_count, context.attribute_params[attribute_index : attribute_index + 1]
    )
    split = create_split()
    score_attribute(
        split,
        sorted_column,
        create_instances(labels, weights[has_instance]),
        values,
        0,
        weights[has_instance],
        int(histogram.row_counts.sum() + has_instance[-1].sum()),
        histogram.class_weights,
        context.attribute_params[attribute_index],
        context.params,
        workspace,
    )
    category_branches = workspace.category_branches[: split["category_count"]]
    return SplitCandidate(histogram, split, float(split["gain"]), category_branches=category_branches)


def _compute_bounded_candidate(context: TrainingContext, attribute_index: int, histogram: Histogram) -> SplitCandidate:
    """Bound the score of `histogram`, some of whose bins contain several values."""
    attribute, params = context.attribute_params[attribute_index], context.params
    gain_exponent, is_mixed = attribute["gain_exponent"], histogram.min_values < histogram.max_values
    weights_below = np.vstack([np.zeros(context.class_count), np.cumsum(histogram.bin_class_weights, axis=0)])
    known_class_weights, placements = histogram.list_missing_placements(attribute["learns_missing_branch"])
    bounds = [
        _compute_split_bounds(
            weights_below + placement.class_weights_below,
            known_class_weights,
            is_mixed,
            int(histogram.row_counts.sum()),
            float(histogram.class_weights.sum()),
            gain_exponent,
            params,
            np.empty((2, len(is_mixed))),
            np.empty((2, context.class_count)),
        )
        for placement in placements
    ]
    split = score_missingness(context, attribute_index, histogram)
    bounds.append((float(split["gain"]), float(split["split_info"])) * 2)

    # The best split is that of one of the `bounds`. If they are compared by gain, it reaches every lower bound.
    if not params.selects_threshold_by_ratio:
        bounds = [bound for bound in bounds if bound[2] >= max(bounds)[0]]
    if not (bounds := [bound for bound in bounds if bound[2] != INVALID_GAIN]):
        return SplitCandidate(histogram, split, is_inexact=params.uses_running_best)  # no bound holds for that search
    min_gain, edge_split_info, _, _ = min(bounds) if params.selects_threshold_by_ratio else max(bounds)
    max_ratio = max(gain**gain_exponent / split_info for _, _, gain, split_info in bounds)
    split["gain"] = max(gain for _, _, gain, _ in bounds)
    split["split_info"] = split["gain"] ** gain_exponent / max_ratio * (1 - 1000 * TIE_TOLERANCE)
    return SplitCandidate(histogram, split, min_gain, edge_split_info, is_inexact=True)


def score_missingness(context: TrainingContext, attribute_index: int, histogram: Histogram) -> Any:
    """Return the SPLIT record of `attribute is missing` for `histogram`. It is invalid if such rows are divided."""
    split, attribute = create_split(), context.attribute_params[attribute_index]
    if attribute["learns_missing_branch"]:
        propose_missingness_split(
            split, histogram.class_weights, histogram.missing_class_weights, attribute["gain_exponent"], context.params
        )
    return split


@jit_internal
def _bound_entropy_reduction(known_weights: Array, lower: Array, upper: Array, box: Array) -> float:
    """Return an upper bound on the entropy reduction of a split whose left class weights are within `lower`..`upper`.

    The reduction is convex in those weights, so its maximum is at a corner of that box. There are too many corners to
    enumerate, so only those of the two heaviest classes are. `box` is a scratch buffer of shape (2, class_count).
    """
    no_class: Any = np.int64(-1)  # a literal would make numba compile another specialization of the callee
    first = find_next_heaviest_class(known_weights, no_class)
    second = find_next_heaviest_class(known_weights, first)
    for c in range(len(known_weights)):
        box[0, c], box[1, c] = lower[c], upper[c]
    upper_bound = 0.0
    for corner in range(4):
        box[0, first] = box[1, first] = upper[first] if corner & 1 else lower[first]
        box[0, second] = box[1, second] = upper[second] if corner & 2 else lower[second]
        upper_bound = max(upper_bound, _bound_reduction_by_tangent(known_weights, box[0], box[1]))
    return upper_bound


@jit_internal
def _bound_reduction_by_tangent(known: Array, lower: Array, upper: Array) -> float:
    """Return a bound like that of `_bound_entropy_reduction`, in linear time. `known` has the node's class weights.

    The branches' total weights contribute a concave term, which is at most its tangent. Substituting the tangent leaves
    one independent term per class.
    """
    known_total, middle = sum_weights(known), (sum_weights(lower) + sum_weights(upper)) / 2
    if min(middle, known_total - middle) < EPSILON:
        return 0.0
    slope = math.log2((known_total - middle) / middle)
    reduction = (
        compute_weighted_entropy(known) - compute_xlog2x(middle) - compute_xlog2x(known_total - middle) - slope * middle
    )
    for c in range(len(known)):
        reduction += max(
            compute_xlog2x(lower[c]) + compute_xlog2x(known[c] - lower[c]) + slope * lower[c],
            compute_xlog2x(upper[c]) + compute_xlog2x(known[c] - upper[c]) + slope * upper[c],
        )
    return reduction


@jit_kernel
def _compute_split_bounds(
    weights_below: Array,
    known: Array,
    is_mixed: Array,
    row_count: int,
    total_weight: float,
    gain_exponent: float,
    params: TreeParams,
    scratch: Array,
    box: Array,
) -> tuple[float, float, float, float]:
    """Return a lower bound on the best threshold's gain and then an upper bound, each with a split information.

    `weights_below`, (bin_count + 1, class_count), has the left branch's class weights before each bin and after the
    last. `known` has those of both branches.
    `is_mixed`, (bin_count,), marks the bins with several values. `scratch`, (2, bin_count), and `box` are buffers.
    The lower bound is `INVALID_GAIN` if the attribute may have no valid threshold, and the upper bound if it has none.
    """
    max_reductions, min_split_infos = scratch[0], scratch[1]
    known_total, known_entropy = sum_weights(known), compute_weighted_entropy(known)
    min_side_weight = compute_min_branch_weight(known_total, len(known), params)
    margin = compute_bound_margin(known_total, len(known))
    if 2 * (min_side_weight - EPSILON) > known_total or not has_enough_rows(row_count, min_side_weight, params):
        return INVALID_GAIN, 0.0, INVALID_GAIN, 0.0
    max_penalty = compute_mdl_penalty(float(row_count), params)
    edge_count = 0
    # The best threshold between two bins gives the lower bound. Its score is its entropy reduction or its gain ratio.
    edge_score = edge_reduction = edge_split_info = 0.0
    for b in range(len(is_mixed)):
        reduction = (
            known_entropy
            - compute_weighted_entropy(weights_below[b + 1])
            - compute_complement_entropy(known, weights_below[b + 1])
        )
        max_reductions[b] = margin + (
            _bound_entropy_reduction(known, weights_below[b], weights_below[b + 1], box) if is_mixed[b] else reduction
        )
        start_weight, end_weight = sum_weights(weights_below[b + 1 - is_mixed[b]]), sum_weights(weights_below[b + 1])
        if min_side_weight - min(end_weight, known_total - start_weight) >= EPSILON:
            max_reductions[b] = 0.0
        # Split information is concave in the left weight, so its minimum is at one end of the bin.
        smaller_side = max(min(start_weight, known_total - end_weight), min_side_weight - EPSILON)
        min_split_infos[b] = max(
            compute_binary_split_info(smaller_side, known_total, total_weight), 2 * EPSILON / total_weight
        )
        if b < len(is_mixed) - 1 and min_side_weight - min(end_weight, known_total - end_weight) < EPSILON:
            edge_count += 1
            score = reduction
            if params.selects_threshold_by_ratio:
                score = compute_threshold_gain_ratio(
                    reduction - margin, max_penalty, end_weight, known_total, total_weight, gain_exponent
                )
            if score > edge_score:
                edge_score, edge_reduction, edge_split_info = (
                    score,
                    reduction,
                    compute_binary_split_info(end_weight, known_total, total_weight),
                )

    # The bins that can reach `edge_score` give the upper bounds.
    max_gain = max_ratio = 0.0
    min_split_info = math.inf
    min_penalty = compute_mdl_penalty(max(edge_count, 1.0), params)
    for b in range(len(is_mixed)):
        gain = (max_reductions[b] - min_penalty) / total_weight
        ratio = gain**gain_exponent / min_split_infos[b] if gain > 0 else 0.0
        if ratio > 0 and (ratio if params.selects_threshold_by_ratio else max_reductions[b]) >= edge_score:
            max_gain, max_ratio, min_split_info = (
                max(max_gain, gain),
                max(max_ratio, ratio),
                min(min_split_info, min_split_infos[b]),
            )
    if max_gain < EPSILON:
        return INVALID_GAIN, 0.0, INVALID_GAIN, 0.0
    min_gain = (edge_reduction - margin - max_penalty) / total_weight
    if params.selects_threshold_by_ratio:
        min_gain = (edge_score * min_split_info) ** (1 / gain_exponent) * (1 - 1000 * TIE_TOLERANCE)
        edge_split_info = min_split_info
    is_always_valid = min_gain >= EPSILON and min_gain * known_total >= 2 * EPSILON
    return min_gain if is_always_valid else INVALID_GAIN, edge_split_info, max_gain, max_gain**gain_exponent / max_ratio

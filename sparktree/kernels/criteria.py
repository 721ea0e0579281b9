"""The split criteria and their parameters. Runs on the driver and on executors.

The criteria are entropy, information gain, gain ratio and their corrections. ID3, C4.5, C4.5-W and J48 differ only in
`TreeParams` and `ATTRIBUTE_PARAMS`.

A *weighted entropy* is an entropy in bits times the weight that it is taken over, so it adds up across branches. A
split's *entropy reduction* is the node's weighted entropy minus those of its branches. Of a node's `total_weight`,
`known_weight` belongs to the instances that take one branch: all of them if the split learns a branch for missing
values, and otherwise those whose value is not missing. Every array of class weights has shape (class_count,).
"""

import math
from typing import NamedTuple

import numpy as np

from sparktree.arrays import Array
from sparktree.kernels.jit import jit_internal, jit_kernel
from sparktree.model.tree import EPSILON

INVALID_GAIN = -1.0
"""The gain of an attribute that has no valid split."""

TIE_TOLERANCE = 1e-9
"""Scores within this relative distance of the maximum are tied, and the first is selected."""

LN2 = math.log(2)

_XLOG2X_TABLE_SIZE = 4096
_XLOG2X_TABLE = np.array([0.0] + [n * math.log2(n) for n in range(1, _XLOG2X_TABLE_SIZE)])
_BIAS_STANDARD_DEVIATIONS = 3.0


class TreeParams(NamedTuple):
    """The parameters of growth and pruning that apply to every attribute."""

    uses_gain_ratio: bool  # select splits as C4.5 does (average-gain filter, gain ratio), not by gain alone
    uses_mdl_penalty: bool  # subtract from the gain the bits that encode the threshold or the category subsets
    average_gain_tolerance: float  # the bits by which a selected attribute's gain may be under the average
    split_info_offset: float  # added to the split information when selecting, against very unbalanced splits
    selects_threshold_by_ratio: bool
    min_cases: float
    max_depth: int
    min_branch_fraction: float  # each branch of a numeric split needs this fraction of the known weight per class
    min_branch_weight_cap: float  # the upper limit of the weight that `min_branch_fraction` requires
    requires_min_row_count: bool  # as in J48, a node's row count must also reach both branches' minimum weight
    min_value_gap: float  # a threshold lies only between adjacent values that differ by more than this
    uses_running_best: bool  # a later candidate replaces the best only if it exceeds it by EPSILON
    min_row_fraction: float  # missing values never split a row into instances with a smaller fraction than this
    weight_resolution: float  # every weight is a multiple of this, so sums are exact in any order
    min_gain: float
    min_node_loss: float  # the minimum loss of a node that is split: its errors or, for ranking, its weighted entropy
    is_ranking: bool
    should_collapse: bool
    should_prune: bool
    confidence: float
    z_score: float  # the normal quantile of 1 - confidence
    max_raising_rows: int
    counts_raising_rows_by_weight: bool  # a row of weight k counts as k rows against `max_raising_rows`


# The parameters of one attribute. An `attribute_params` array has shape (attribute_count,).
ATTRIBUTE_PARAMS = np.dtype(
    [
        ("is_nominal", np.bool_),
        ("is_in_average_gain", np.bool_),  # its gain is included in a node's average gain
        ("needs_bias_correction", np.bool_),  # its gain is corrected for chance
        ("allows_subset_split", np.bool_),  # a binary split, with a subset of the categories on each branch
        ("allows_multiway_split", np.bool_),  # a split with one branch per category
        ("learns_missing_branch", np.bool_),  # rows whose value is missing take one branch, and are not divided
        ("branch_count", np.int32),  # its category count, or 2 for a numeric attribute
        ("gain_exponent", np.float64),  # 1 - W
    ],
    align=True,
)


@jit_internal
def compute_xlog2x(weight: float) -> float:
    """Return `weight * log2(weight)`, or 0 if `weight` is under EPSILON."""
    if weight < _XLOG2X_TABLE_SIZE and int(weight) == weight:
        return _XLOG2X_TABLE[int(weight)]
    return weight * math.log2(weight) if weight >= EPSILON else 0.0


@jit_kernel
def sum_weights(weights: Array) -> float:
    """Return the sum of `weights`, added in index order."""
    total_weight = 0.0
    for i in range(len(weights)):
        total_weight += weights[i]
    return total_weight


@jit_kernel
def compute_weighted_entropy(class_weights: Array) -> float:
    """Return the entropy of `class_weights`, in bits, times their sum."""
    total_weight = 0.0
    xlog2x_sum = 0.0
    for c in range(len(class_weights)):
        total_weight += class_weights[c]
        xlog2x_sum += compute_xlog2x(class_weights[c])
    return compute_xlog2x(total_weight) - xlog2x_sum


@jit_internal
def compute_complement_entropy(class_weights: Array, left_class_weights: Array) -> float:
    """Return `compute_weighted_entropy(class_weights - left_class_weights)` without allocating the difference."""
    total_weight = 0.0
    xlog2x_sum = 0.0
    for c in range(len(class_weights)):
        total_weight += class_weights[c] - left_class_weights[c]
        xlog2x_sum += compute_xlog2x(class_weights[c] - left_class_weights[c])
    return compute_xlog2x(total_weight) - xlog2x_sum


@jit_internal
def compute_information_gain(entropy_reduction: float, known_weight: float, total_weight: float) -> float:
    """Return the information gain of a split with `entropy_reduction`, or 0 if it is negligible."""
    return 0.0 if entropy_reduction * known_weight / total_weight < EPSILON else entropy_reduction / total_weight


@jit_internal
def compute_split_info(branch_xlog2x_sum: float, known_weight: float, total_weight: float) -> float:
    """Return the split information, in which missing values count as one more branch.

    `branch_xlog2x_sum` is the sum of `compute_xlog2x` over the branches' weights.
    """
    return (
        compute_xlog2x(total_weight) - branch_xlog2x_sum - compute_xlog2x(total_weight - known_weight)
    ) / total_weight


@jit_internal
def compute_binary_split_info(left_weight: float, known_weight: float, total_weight: float) -> float:
    """Return the split information of a binary split whose left branch has `left_weight`."""
    return compute_split_info(
        compute_xlog2x(left_weight) + compute_xlog2x(known_weight - left_weight), known_weight, total_weight
    )


@jit_kernel
def compute_gain_ratio(gain: float, split_info: float, total_weight: float) -> float:
    """Return `gain / split_info`, or 0 if `split_info` is negligible."""
    return 0.0 if split_info * total_weight < EPSILON else gain / split_info


@jit_internal
def compute_mdl_penalty(threshold_count: float, params: TreeParams) -> float:
    """Return the bits that encode one of `threshold_count` thresholds, or 0 if `params` disables the MDL penalty."""
    return math.log2(threshold_count) if params.uses_mdl_penalty else 0.0


@jit_internal
def compute_min_branch_weight(known_weight: float, class_count: int, params: TreeParams) -> float:
    """Return the minimum weight of each branch of a numeric split."""
    min_weight = params.min_branch_fraction * known_weight / class_count
    return (
        params.min_cases if min_weight - params.min_cases < EPSILON else min(min_weight, params.min_branch_weight_cap)
    )


@jit_internal
def has_enough_rows(row_count: int, min_branch_weight: float, params: TreeParams) -> bool:
    """Return whether `row_count` rows may be split into two branches that must each weigh `min_branch_weight`."""
    return not params.requires_min_row_count or 2 * min_branch_weight - row_count <= EPSILON


@jit_kernel
def can_split(class_weights: Array, depth: int, params: TreeParams) -> bool:
    """Return whether a node with `class_weights` at `depth` passes every stopping criterion of `params`."""
    total_weight = sum_weights(class_weights)
    majority_weight = 0.0
    for c in range(len(class_weights)):
        majority_weight = max(majority_weight, class_weights[c])
    if (
        params.min_node_loss > 0
        and (compute_weighted_entropy(class_weights) if params.is_ranking else total_weight - majority_weight)
        < params.min_node_loss
    ):
        return False
    return depth < params.max_depth and 2 * params.min_cases - total_weight <= EPSILON <= total_weight - majority_weight


@jit_internal
def compute_expected_entropy_reduction(weight: float, class_weights: Array, known_weight: float) -> float:
    """Return the expected entropy reduction of a branch of `weight` drawn at random from `class_weights`."""
    if weight < EPSILON:
        return 0.0
    draw_count = math.ceil(weight - EPSILON / 2)
    reduction = 0.0
    for c in range(len(class_weights)):
        probability = class_weights[c] / known_weight
        mean = draw_count * probability
        if mean > 8:
            reduction += (1 - probability) / (2 * LN2)
        elif 0 < probability < 1:
            # The asymptotic formula above is inaccurate for a small mean, so sum the binomial distribution.
            likelihood = math.exp(draw_count * math.log1p(-probability))
            for k in range(1, min(draw_count, 40) + 1):
                likelihood *= (draw_count - k + 1) / k * probability / (1 - probability)
                reduction += likelihood * compute_xlog2x(float(k))
            reduction -= compute_xlog2x(mean)
    return reduction * weight / draw_count


@jit_internal
def compute_gain_bias(expected_reduction: float) -> float:
    """Return the entropy reduction that chance alone can explain.

    This is the mean plus three standard deviations of a scaled chi-squared variable with mean `expected_reduction`.
    """
    expected_reduction = max(expected_reduction, 0.0)
    return expected_reduction + _BIAS_STANDARD_DEVIATIONS * math.sqrt(expected_reduction / LN2)


@jit_internal
def find_first_maximum(scores: Array, score_count: int, uses_running_best: bool) -> int:
    """Return the index of the first maximum of `scores[:score_count]`, or -1 if no score is positive.

    With `uses_running_best`, a later score must exceed the best so far by EPSILON. Otherwise TIE_TOLERANCE applies.
    """
    best_score = 0.0
    best_index = -1
    for i in range(score_count):
        if scores[i] - best_score > (EPSILON if uses_running_best else 0.0):
            best_score = scores[i]
            best_index = i
    if not uses_running_best:
        for i in range(best_index):
            if scores[i] >= best_score * (1 - TIE_TOLERANCE):
                return i
    return best_index


@jit_kernel
def compute_average_gain(gains: Array, attribute_params: Array) -> float:
    """Return the mean of the valid `gains`, excluding many-valued attributes, or INVALID_GAIN if there are none."""
    total_weight = 0.0
    gain_count = 0
    for a in range(len(gains)):
        if gains[a] != INVALID_GAIN and attribute_params[a]["is_in_average_gain"]:
            total_weight += gains[a]
            gain_count += 1
    return total_weight / gain_count if gain_count else INVALID_GAIN


@jit_kernel
def compute_weighted_gain(gain: float, average_gain: float, gain_exponent: float) -> float:
    """Return C4.5-W's gain. `gain_exponent` is 1 - W."""
    return average_gain * (gain / average_gain) ** gain_exponent if gain_exponent != 1 and average_gain > 0 else gain


@jit_kernel
def reaches_average_gain(gain: float, average_gain: float, params: TreeParams) -> bool:
    """Return whether an attribute with `gain` passes the average-gain filter."""
    return gain >= average_gain - max(params.average_gain_tolerance, TIE_TOLERANCE * average_gain)


@jit_kernel
def choose_attribute(
    gains: Array,
    split_infos: Array,
    attribute_params: Array,
    min_average_gain: float,
    average_gain: float,
    total_weight: float,
    params: TreeParams,
    scores: Array,
) -> int:
    """Return the index of the attribute to split on, or -1 for a leaf.

    `gains`, `split_infos`, `attribute_params` and the scratch buffer `scores` have shape (attribute_count,).
    `min_average_gain` filters the attributes, and `average_gain` scales C4.5-W's gain. Both are the node's average
    gain; they differ only while the driver has no more than bounds on it.
    """
    for a in range(len(gains)):
        scores[a] = 0.0
        gain = gains[a]
        if gain == INVALID_GAIN or gain < params.min_gain:
            continue
        if not params.uses_gain_ratio:
            scores[a] = gain
        elif average_gain != INVALID_GAIN and reaches_average_gain(gain, min_average_gain, params):
            scores[a] = compute_gain_ratio(
                compute_weighted_gain(gain, average_gain, attribute_params[a]["gain_exponent"]),
                split_infos[a] + params.split_info_offset,
                total_weight,
            )
    best_index = find_first_maximum(scores, len(gains), params.uses_running_best)
    return best_index if best_index >= 0 and scores[best_index] > EPSILON else -1

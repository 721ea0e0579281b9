"""The record of one attribute's best split at one node. Used on the driver and on executors.

A search starts with `reset_split`, and proposes each form of split in turn: on missingness alone, on a threshold with
the missing values on either side, on two subsets of the categories, and on every category.
"""

import math
from typing import Any

import numpy as np

from sparktree.arrays import Array
from sparktree.kernels.criteria import (
    INVALID_GAIN,
    TIE_TOLERANCE,
    TreeParams,
    compute_binary_split_info,
    compute_complement_entropy,
    compute_gain_ratio,
    compute_information_gain,
    compute_weighted_entropy,
    sum_weights,
)
from sparktree.kernels.jit import jit_internal, jit_kernel
from sparktree.model.tree import EPSILON, MISSINGNESS_THRESHOLD, NO_BRANCH

SPLIT = np.dtype(
    [
        ("gain", np.float64),  # INVALID_GAIN if the attribute has no valid split
        ("split_info", np.float64),
        ("score", np.float64),  # by which the attribute's forms of split are compared
        ("lower_value", np.float64),  # the node's values on either side of the threshold; NaN for a nominal split
        ("upper_value", np.float64),
        ("left_weight", np.float64),  # of a split on a threshold
        ("missing_branch", np.int64),  # NO_BRANCH if no value is missing, or if such rows are divided
        ("category_count", np.int64),  # of a subset split: the length of its `SplitWorkspace.category_branches`
    ]
)


def create_split() -> Any:
    """Return a SPLIT record without a valid split."""
    split = np.empty(1, SPLIT)[0]
    reset_split(split)
    return split


@jit_kernel
def reset_split(split: Any) -> None:
    """Make the SPLIT record `split` that of an attribute without a valid split."""
    split["gain"], split["split_info"], split["score"] = INVALID_GAIN, 0.0, -math.inf
    split["lower_value"], split["upper_value"], split["left_weight"] = math.nan, math.nan, 0.0
    split["missing_branch"], split["category_count"] = NO_BRANCH, 0


@jit_internal
def propose_split(split: Any, score: float, gain: float, split_info: float, missing_branch: int) -> bool:
    """If `score` exceeds that of `split`, overwrite `split` and return True. The caller sets the other fields."""
    if score - split["score"] <= TIE_TOLERANCE * abs(score):
        return False
    reset_split(split)
    split["score"], split["gain"], split["split_info"] = score, gain, split_info
    split["missing_branch"] = missing_branch
    return True


@jit_internal
def compute_split_score(gain: float, split_info: float, gain_exponent: float, params: TreeParams) -> float:
    """Return the `score` of a split, which is the criterion by which `params` selects thresholds."""
    return gain**gain_exponent / max(split_info, EPSILON**2) if params.selects_threshold_by_ratio else gain


@jit_kernel
def propose_missingness_split(
    split: Any, class_weights: Array, missing_class_weights: Array, gain_exponent: float, params: TreeParams
) -> None:
    """Propose to `split` the split of a node with `class_weights` into its known values and its missing values."""
    total_weight, missing_weight = sum_weights(class_weights), sum_weights(missing_class_weights)
    reduction = (
        compute_weighted_entropy(class_weights)
        - compute_weighted_entropy(missing_class_weights)
        - compute_complement_entropy(class_weights, missing_class_weights)
    )
    gain = compute_information_gain(reduction, total_weight, total_weight)
    if gain >= EPSILON and params.min_cases - min(missing_weight, total_weight - missing_weight) < EPSILON:
        split_info = compute_binary_split_info(missing_weight, total_weight, total_weight)
        score = compute_split_score(gain, split_info, gain_exponent, params)
        if propose_split(split, score, gain, split_info, int(np.int64(1))):  # a literal would be compiled separately
            split["lower_value"] = split["upper_value"] = MISSINGNESS_THRESHOLD
            split["left_weight"] = total_weight - missing_weight


@jit_kernel
def compute_midpoint(low: float, high: float) -> float:
    """Return the midpoint of `low` and `high`, or `low` if rounding or overflow puts it outside [low, high)."""
    midpoint = (low + high) / 2
    return midpoint if low <= midpoint < high else low


@jit_kernel
def store_split(node: Any, attribute_index: int, split: Any, total_weight: float, first_category: int) -> None:
    """Write `split` to `node`, which weighs `total_weight`. A subset split's categories start at `first_category`."""
    node["attribute"], node["missing_branch"] = attribute_index, split["missing_branch"]
    node["lower_value"], node["upper_value"] = split["lower_value"], split["upper_value"]
    node["threshold"] = compute_midpoint(split["lower_value"], split["upper_value"])
    node["first_category"], node["category_count"] = first_category, split["category_count"]
    node["gain"] = split["gain"]
    node["gain_ratio"] = compute_gain_ratio(split["gain"], split["split_info"], total_weight)

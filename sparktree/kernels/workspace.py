"""The scratch arrays of the split search. Used on the driver and on executors."""

from typing import NamedTuple

import numpy as np

from sparktree.arrays import Array
from sparktree.kernels.tangents import TANGENTS

# The rows of `SplitWorkspace.candidates`.
SCORE, ENTROPY_REDUCTION, LEFT_WEIGHT, LOWER_VALUE, UPPER_VALUE = range(5)


class SplitWorkspace(NamedTuple):
    known_class_weights: Array  # of the instances that take one branch, (class_count,)
    missing_class_weights: Array  # of those among them whose value is missing, (class_count,)
    left_class_weights: Array  # of the instances to the left of the threshold, (class_count,)
    step_class_weights: Array  # of one step of `find_candidate_range`, (class_count,)
    tangents: Array  # TANGENTS
    # Per class, in units of `weight_resolution`: left weight, known weight, both branches' x log2 x, and padding.
    running_terms: Array  # (4 * class_count,)
    instance_weights: Array  # parallel to the sorted column, (instance_count,)
    reduction_estimates: Array  # the entropy reduction of the threshold after each sort key, (instance_count,)
    candidates: Array  # the thresholds that can be the best, in ascending order, (5, instance_count + 1)
    category_class_weights: Array  # for a subset split, (category_count, class_count)
    class_fractions: Array  # of one class in each category, (category_count,)
    category_order: Array  # by ascending class fraction, (category_count,)
    category_branches: Array  # code * 2 + branch, (category_count,)


def create_split_workspace(instance_count: int, class_count: int, attribute_params: Array) -> SplitWorkspace:
    """Return a workspace for sorted columns of up to `instance_count` sort keys."""
    max_branch_count = attribute_params["branch_count"].max(initial=0, where=attribute_params["allows_subset_split"])
    category_count = min(instance_count, int(max_branch_count) + 1)  # missing values can be one more category
    return SplitWorkspace(
        known_class_weights=np.zeros(class_count),
        missing_class_weights=np.zeros(class_count),
        left_class_weights=np.zeros(class_count),
        step_class_weights=np.empty(class_count),
        tangents=TANGENTS,
        running_terms=np.empty(4 * class_count),
        instance_weights=np.empty(instance_count),
        reduction_estimates=np.empty(instance_count),
        candidates=np.empty((5, instance_count + 1)),
        category_class_weights=np.empty((category_count, class_count)),
        class_fractions=np.empty(category_count),
        category_order=np.empty(category_count, np.int64),
        category_branches=np.empty(category_count, np.int32),
    )

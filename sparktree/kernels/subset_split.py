"""Splits a nominal attribute's categories into two subsets. Runs on the driver and on executors.

With two classes, the best split is a prefix of the categories sorted by class fraction. With more classes, that order
is tried for each of the heaviest classes.
"""

import math
from typing import Any

import numpy as np

from sparktree.arrays import Array
from sparktree.kernels.best_split import compute_split_score, propose_split
from sparktree.kernels.criteria import (
    TreeParams,
    compute_binary_split_info,
    compute_complement_entropy,
    compute_information_gain,
    compute_weighted_entropy,
    sum_weights,
)
from sparktree.kernels.jit import jit_internal
from sparktree.kernels.sorted_columns import MISSING_RANK, get_attribute_value, get_class_index, get_rank, get_weight
from sparktree.kernels.workspace import SplitWorkspace
from sparktree.model.tree import EPSILON, NO_BRANCH

_MAX_CLASS_ORDERINGS = 5


@jit_internal
def propose_subset_split(
    split: Any,
    sorted_column: Array,
    instances: Array,
    values: Array,
    weights: Array,
    total_weight: float,
    gain_exponent: float,
    params: TreeParams,
    workspace: SplitWorkspace,
) -> None:
    """Propose to `split` the best subset split of `sorted_column`, whose missing values count as one more category.

    Afterwards `workspace.category_branches` lists the categories, each as `code * 2 + branch`, with the first category
    on branch 0.
    """
    (
        known_class_weights,
        left_class_weights,
        category_class_weights,
        class_fractions,
        category_order,
        category_branches,
    ) = (
        workspace.known_class_weights,
        workspace.left_class_weights,
        workspace.category_class_weights,
        workspace.class_fractions,
        workspace.category_order,
        workspace.category_branches,
    )
    category_count: Any = np.int64(0)  # a plain 0 would make numba compile the callees for that literal too
    for i in range(len(sorted_column)):
        if i == 0 or get_rank(sorted_column[i]) != get_rank(sorted_column[i - 1]):
            for c in range(len(known_class_weights)):
                category_class_weights[category_count, c] = 0.0
            value = get_attribute_value(sorted_column[i], instances, values)
            category_branches[category_count] = 0 if np.isnan(value) else 2 * int(value)
            category_count += 1
        category_class_weights[category_count - 1, get_class_index(sorted_column[i])] += get_weight(weights, i)

    known_weight, known_entropy = sum_weights(known_class_weights), compute_weighted_entropy(known_class_weights)
    present_class_count = 0
    for c in range(len(known_class_weights)):
        present_class_count += known_class_weights[c] > 0
    best_reduction, best_left_weight = 0.0, 0.0
    class_index: Any = np.int64(-1)
    for _ in range(
        1 if present_class_count == 2 or category_count == 2 else min(present_class_count, _MAX_CLASS_ORDERINGS)
    ):
        class_index = find_next_heaviest_class(known_class_weights, class_index)
        for v in range(category_count):
            weight = sum_weights(category_class_weights[v])
            class_fractions[v] = category_class_weights[v, class_index] / weight if weight > 0 else 0.0
        _sort_indices(class_fractions, category_order, category_count)
        for c in range(len(known_class_weights)):
            left_class_weights[c] = 0.0
        left_count = 0
        for i in range(category_count - 1):
            for c in range(len(known_class_weights)):
                left_class_weights[c] += category_class_weights[category_order[i], c]
            left_weight = sum_weights(left_class_weights)
            if params.min_cases - min(left_weight, known_weight - left_weight) < EPSILON:
                reduction = (
                    known_entropy
                    - compute_weighted_entropy(left_class_weights)
                    - compute_complement_entropy(known_class_weights, left_class_weights)
                )
                if reduction > best_reduction + EPSILON:
                    best_reduction, best_left_weight, left_count = reduction, left_weight, i + 1
        for i in range(category_count if left_count else 0):
            category_branches[category_order[i]] = category_branches[category_order[i]] // 2 * 2 + (i >= left_count)

    first_branch = category_branches[0] % 2
    for v in range(category_count):
        category_branches[v] ^= first_branch
    # The bits that encode one of the 2^(category_count - 1) - 1 ways to form two subsets.
    mdl_penalty = category_count - 1 + math.log2(1 - 0.5 ** (category_count - 1)) if params.uses_mdl_penalty else 0.0
    gain = compute_information_gain(best_reduction, known_weight, total_weight) - mdl_penalty / total_weight
    split_info = compute_binary_split_info(best_left_weight, known_weight, total_weight)
    has_missing_values = get_rank(sorted_column[-1]) == MISSING_RANK
    missing_branch = category_branches[category_count - 1] % 2 if has_missing_values else NO_BRANCH
    if gain >= EPSILON and propose_split(
        split, compute_split_score(gain, split_info, gain_exponent, params), gain, split_info, missing_branch
    ):
        split["category_count"] = category_count - has_missing_values


@jit_internal
def find_next_heaviest_class(class_weights: Array, previous: int) -> int:
    """Return the class index after `previous` (-1 to start), by descending `class_weights` and then ascending index."""
    next_class = -1
    for c in range(len(class_weights)):
        is_later = (
            previous < 0
            or class_weights[c] < class_weights[previous]
            or (class_weights[c] == class_weights[previous] and c > previous)
        )
        if is_later and (next_class < 0 or class_weights[c] > class_weights[next_class]):
            next_class = c
    return next_class


@jit_internal
def _sort_indices(keys: Array, order: Array, count: int) -> None:
    """Fill `order[:count]` with the stable argsort of `keys[:count]`, by a Shell sort, which needs no allocation."""
    for i in range(count):
        order[i] = i
    gap = 1
    while gap < count // 3:
        gap = 3 * gap + 1
    while gap:
        for i in range(gap, count):
            index, j = order[i], i
            while j >= gap and (keys[order[j - gap]], order[j - gap]) > (keys[index], index):
                order[j] = order[j - gap]
                j -= gap
            order[j] = index
        gap //= 3

"""Pruning by description length, and the shrinkage factor of each split. Runs on the driver and on executors.

A split is the best of many candidates, so chance explains part of its entropy reduction. Its *search cost* is the bits
that chance is charged with, and its *shrinkage factor* is the fraction of its effect that is expected to hold on new
rows. A subtree is kept if its reductions, shrunk by those factors, exceed the description length of its splits.

Every cost is multiplied by a *cost scale* between 1/2 and 1. It is under 1 only for a small table whose labels the tree
nearly determines: there, the impurity that remains is more likely to be signal than noise.
"""

from typing import NamedTuple

import numpy as np

from sparktree.arrays import Array
from sparktree.kernels.tree_arrays import TreeArrays, extract_subtree, get_parent_indices
from sparktree.model.tree import EPSILON, LEAF, compute_weighted_entropies
from sparktree.tree_learner.context import TrainingContext
from sparktree.tree_learner.cost_pruning import prune_to_min_cost

# Empirical constants, to which held-out log loss is not sensitive: see docs/algorithms.md.
_SEARCH_BITS_PER_PARAMETER = 2.5
_LEAF_BITS_SCALE = 6.0  # a leaf costs this over the square root of its parent's weight, besides its parameters
_SUBSET_LENGTH_FACTOR = 0.5  # the fraction of a nominal split's penalty that is in its description length
_MIN_COST_SCALE = 0.5
_SMALL_TABLE_WEIGHT = 20_000  # above this, the cost scale tends to 1, so that tasks can prune most of their subtrees


class _SplitBits(NamedTuple):
    """The evidence for each node's split, in bits. Each array has shape (node_count,), and is 0 at a leaf."""

    reduction: Array
    search_cost: Array
    description_length: Array

    def compute_shrinkage_factors(self, cost_scale: float) -> Array:
        return self.reduction**2 / np.maximum(self.reduction**2 + (cost_scale * self.search_cost) ** 2, EPSILON)

    def compute_net_savings(self, cost_scale: float) -> Array:
        return self.compute_shrinkage_factors(cost_scale) * self.reduction - cost_scale * self.description_length


def _compute_split_bits(tree_arrays: TreeArrays, context: TrainingContext) -> _SplitBits:
    """Return the evidence for the splits of `tree_arrays`, which is breadth-first."""
    nodes, class_weights, _ = tree_arrays
    is_split, entropies = nodes["attribute"] != LEAF, compute_weighted_entropies(class_weights)
    child_entropies = np.bincount(get_parent_indices(nodes), entropies[1:], len(nodes))
    reduction = np.where(is_split, entropies - child_entropies, 0.0).clip(0)
    # A stored gain is net of the bits that encode the threshold or the subsets. A leaf's gain is uninitialized.
    weights = class_weights.sum(axis=1)
    penalty = (reduction - np.where(is_split, nodes["gain"], 0.0) * weights).clip(0)
    added_leaves = np.where(is_split, nodes["n_children"] - 1, 0)
    parameter_count = added_leaves * (np.minimum(class_weights, 1).sum(axis=1) - 1).clip(0)
    attribute_bits = is_split * np.log2(max(context.varying_attribute_count, 1))
    leaf_bits = added_leaves * _LEAF_BITS_SCALE / np.sqrt(weights.clip(1))
    subset_bits = np.isnan(nodes["threshold"]) * _SUBSET_LENGTH_FACTOR * penalty
    return _SplitBits(
        reduction,
        search_cost=attribute_bits + penalty + _SEARCH_BITS_PER_PARAMETER * parameter_count,
        description_length=parameter_count + leaf_bits + subset_bits,
    )


def compute_cost_scale(context: TrainingContext, unexplained_fraction: float = 0.0) -> float:
    """Return the cost scale of a tree that leaves `unexplained_fraction` of the entropy. At 0, it is the least."""
    discount = max(1 - _MIN_COST_SCALE - unexplained_fraction, 0.0)
    return 1 - discount * min(_SMALL_TABLE_WEIGHT / context.instance_count, 1.0)


def prune_by_mdl(tree_arrays: TreeArrays, context: TrainingContext, cost_scale: float) -> TreeArrays:
    """Return the pruning of `tree_arrays` that saves the most bits. A greater `cost_scale` gives a pruning of that."""
    tree_arrays = extract_subtree(tree_arrays)
    savings = _compute_split_bits(tree_arrays, context).compute_net_savings(cost_scale)
    return prune_to_min_cost(tree_arrays, np.zeros(len(savings)), -savings)


def estimate_cost_scale(tree_arrays: TreeArrays, context: TrainingContext) -> float:
    """Return the least cost scale that agrees with the entropy left in the whole tree after pruning at that scale."""
    root_entropy = max(compute_weighted_entropies(tree_arrays.class_weights[:1])[0], EPSILON)
    cost_scale = compute_cost_scale(context)
    while cost_scale < 1:
        tree_arrays = prune_by_mdl(tree_arrays, context, cost_scale)
        leaf_entropy = compute_weighted_entropies(
            tree_arrays.class_weights[tree_arrays.nodes["attribute"] == LEAF]
        ).sum()
        if (next_scale := compute_cost_scale(context, leaf_entropy / root_entropy)) <= cost_scale:
            break
        cost_scale = next_scale
    return cost_scale


def compute_shrinkage_factors(tree_arrays: TreeArrays, context: TrainingContext, cost_scale: float) -> Array:
    """Return the shrinkage factor, from 0 to 1, of each split of the breadth-first `tree_arrays`."""
    # Rounding hides the last bits of the logarithms, which differ between processors.
    return _compute_split_bits(tree_arrays, context).compute_shrinkage_factors(cost_scale).round(6)

"""Counts a finished tree on new rows, and estimates its probabilities as training does. Runs on the driver."""

from dataclasses import replace

import numpy as np

from sparktree.arrays import Array
from sparktree.dataset.dataset import Dataset
from sparktree.kernels.tree_arrays import TreeArrays, from_tree_for_growth
from sparktree.model.tree import EPSILON, NO_BRANCH, Tree, compute_weighted_entropies
from sparktree.tree_learner.context import TrainingContext
from sparktree.tree_learner.cost_pruning import sum_subtree_weights
from sparktree.tree_learner.histogram import count_terminal_weights
from sparktree.tree_learner.mdl_pruning import compute_shrinkage_factors, estimate_cost_scale
from sparktree.tree_learner.shrinkage import reweight_probabilities, shrink_probabilities

_MAX_BLENDING_PASSES = 8
_FRACTION_TOLERANCE = 0.01  # over the square root of a split's weight: about 2% of a branch fraction's standard error


def recount_tree(
    tree: Tree,
    dataset: Dataset,
    context: TrainingContext,
    reweighting_context: TrainingContext | None,
    is_shrunk: bool,
) -> Tree:
    """Return `tree` with the counts of `dataset`, and with fitted probabilities if `is_shrunk`.

    Every split stays, even one that no row reaches. With a `reweighting_context`, the counts are sums of its
    importance weights.
    """
    tree_arrays = _count_class_weights(tree, dataset, context)
    row_counts = counts = context.remove_class_weights(tree_arrays.class_weights)
    previous_counts = tree.class_counts
    if reweighting_context:
        counts = _count_nodes(tree_arrays, dataset, reweighting_context)
        # A tree does not store its row counts, so they are estimated from the new rows' mean weights.
        previous_counts = previous_counts * np.divide(row_counts, counts, out=np.zeros_like(counts), where=counts > 0)
    gain = _update_gains(tree, _apply_class_weights(previous_counts, context), tree_arrays.class_weights)
    tree_arrays.nodes["gain"], probabilities = gain, None
    if is_shrunk:
        factors = compute_shrinkage_factors(tree_arrays, context, estimate_cost_scale(tree_arrays, context))
        with np.errstate(invalid="ignore"):  # the children of an empty split inherit its probabilities
            probabilities = shrink_probabilities(row_counts, tree.parent, tree.iterate_levels(), factors)
        if reweighting_context:
            probabilities = reweight_probabilities(
                probabilities, row_counts, counts, tree.parent, tree.iterate_levels()
            )
    gain_ratio = np.divide(tree.gain_ratio * gain, tree.gain, out=np.zeros(len(gain)), where=tree.gain > 0)
    return replace(tree, class_counts=counts, fitted_probability=probabilities, gain=gain, gain_ratio=gain_ratio)


def _apply_class_weights(counts: Array, context: TrainingContext) -> Array:
    return counts if context.class_weights is None else counts * context.class_weights


def _count_nodes(tree_arrays: TreeArrays, dataset: Dataset, context: TrainingContext) -> Array:
    """Return the class weights, (node_count, class_count), of the rows of `dataset` that reach each node."""
    return sum_subtree_weights(tree_arrays.nodes, count_terminal_weights(dataset, context, tree_arrays))


def _count_class_weights(tree: Tree, dataset: Dataset, context: TrainingContext) -> TreeArrays:
    """Return the arrays of `tree` with the class weights of `dataset`, including those of `context.class_weights`.

    A blended row is divided in proportion to the branches' weights, which in turn depend on that division. So the
    count starts from the fractions of `tree`, and repeats until they converge.
    """
    is_blended = ~tree.is_leaf & (tree.missing_branch == NO_BRANCH)
    tree = replace(tree, class_counts=_apply_class_weights(tree.class_counts, context))
    for _ in range(_MAX_BLENDING_PASSES):
        tree_arrays, fractions = from_tree_for_growth(tree), tree.branch_fraction
        tree = replace(tree, class_counts=_count_nodes(tree_arrays, dataset, context))
        changes = abs(tree.branch_fraction - fractions) * np.sqrt(tree.weight[tree.parent]) * is_blended[tree.parent]
        if changes.max() < _FRACTION_TOLERANCE:
            break
    return tree_arrays._replace(class_weights=tree.class_counts)


def _update_gains(tree: Tree, previous_weights: Array, class_weights: Array) -> Array:
    """Return each split's gain on `class_weights`, net of the penalty that it was charged on `previous_weights`."""

    def compute_reductions(weights: Array) -> Array:
        entropies = compute_weighted_entropies(weights)
        return entropies - np.bincount(tree.parent[1:], entropies[1:], len(entropies))

    penalties = compute_reductions(previous_weights) - tree.gain * previous_weights.sum(axis=1)
    weights = class_weights.sum(axis=1)
    gains = (compute_reductions(class_weights) - penalties) / weights.clip(EPSILON)
    # Rounding hides the last bits of the logarithms, which differ between processors.
    return np.where(tree.is_leaf | (weights < EPSILON), 0.0, gains.clip(0).round(12))

"""Converts a finished tree's arrays to a `Tree`, with its final counts and probabilities. Runs on the driver."""

from dataclasses import replace

import numpy as np

from sparktree.arrays import Array
from sparktree.dataset.dataset import Dataset
from sparktree.kernels.tree_arrays import TreeArrays, prune_to_leaves
from sparktree.model.classifier import DecisionPolicy
from sparktree.model.tree import EPSILON, LEAF, NO_BRANCH, Tree
from sparktree.tree_learner.context import TrainingContext
from sparktree.tree_learner.cost_pruning import sum_subtree_weights
from sparktree.tree_learner.histogram import count_terminal_weights
from sparktree.tree_learner.mdl_pruning import compute_shrinkage_factors
from sparktree.tree_learner.shrinkage import reweight_probabilities, shrink_probabilities


def sum_importance_weights(
    tree_arrays: TreeArrays, dataset: Dataset, reweighting_context: TrainingContext | None
) -> tuple[TreeArrays, Array | None]:
    """Return `tree_arrays` without its splits that have no importance weight, and each node's sums of those weights.

    This takes one pass over `dataset`. Without a `reweighting_context`, there are no such weights.
    """
    if not reweighting_context:
        return tree_arrays, None
    terminal_weights = count_terminal_weights(dataset, reweighting_context, tree_arrays)
    weighted_counts = sum_subtree_weights(tree_arrays.nodes, terminal_weights)
    return prune_with_counts(tree_arrays, weighted_counts, weighted_counts.sum(axis=1) < EPSILON)


def prune_with_counts(
    tree_arrays: TreeArrays, weighted_counts: Array | None, leaf_mask: Array
) -> tuple[TreeArrays, Array | None]:
    """Return `prune_to_leaves(tree_arrays, leaf_mask)`, and the rows of any `weighted_counts` for its nodes."""
    if weighted_counts is not None:
        weighted_counts = prune_to_leaves(tree_arrays._replace(class_weights=weighted_counts), leaf_mask).class_weights
    return prune_to_leaves(tree_arrays, leaf_mask), weighted_counts


def estimate_tree(
    context: TrainingContext,
    policy: DecisionPolicy,
    cost_scale: float | None,
    tree_arrays: TreeArrays,
    weighted_counts: Array | None,
) -> Tree:
    """Return the `Tree` of `tree_arrays`. Its probabilities are shrunk if there is a `cost_scale`.

    Any `weighted_counts`, from `sum_importance_weights`, replace the row counts.
    """
    tree = _to_tree(tree_arrays, context, policy)
    probabilities = None
    if cost_scale:
        factors = compute_shrinkage_factors(tree_arrays, context, cost_scale)
        probabilities = shrink_probabilities(tree.class_counts, tree.parent, tree.iterate_levels(), factors)
        if weighted_counts is not None:
            probabilities = reweight_probabilities(
                probabilities, tree.class_counts, weighted_counts, tree.parent, tree.iterate_levels()
            )
    class_counts = tree.class_counts if weighted_counts is None else weighted_counts
    return replace(tree, class_counts=class_counts, fitted_probability=probabilities)


def _to_tree(tree_arrays: TreeArrays, context: TrainingContext, policy: DecisionPolicy) -> Tree:
    """Return the immutable `Tree` of `tree_arrays`, with counts in the rows' weights rather than class weights."""
    nodes, is_leaf = tree_arrays.nodes, tree_arrays.nodes["attribute"] == LEAF
    category_subsets: dict[int, tuple[tuple[int, ...], ...]] = {}
    for node_index in np.flatnonzero(~is_leaf & (nodes["category_count"] > 0)).tolist():
        first_category, category_count = nodes[node_index]["first_category"], nodes[node_index]["category_count"]
        codes, branches = np.divmod(tree_arrays.category_branches[first_category:][:category_count], 2)
        category_subsets[node_index] = tuple(codes[branches == 0].tolist()), tuple(codes[branches == 1].tolist())
    return Tree(
        context.schema,
        attribute=nodes["attribute"].copy(),
        threshold=np.where(is_leaf, np.nan, nodes["threshold"]) + 0.0,  # adding 0.0 turns -0.0 into 0.0
        n_children=nodes["n_children"].copy(),
        branch=nodes["branch"].copy(),
        class_counts=context.remove_class_weights(tree_arrays.class_weights),
        gain=np.where(is_leaf, 0.0, nodes["gain"]),
        gain_ratio=np.where(is_leaf, 0.0, nodes["gain_ratio"]),
        missing_branch=np.where(is_leaf, NO_BRANCH, nodes["missing_branch"]),
        default_branch=np.where(is_leaf, NO_BRANCH, nodes["default_branch"]),
        category_subsets=category_subsets,
        decision_policy=policy,
        was_split=bool(nodes["gain"][0]),
    )

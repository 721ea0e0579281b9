"""Adapts a pruned tree's splits to its monotone constraints. Runs on the driver.

The subtrees on the two sides of a monotone split test different things, so a leaf borders on leaves of both higher and
lower risk. Isotonic regression alone would pool them all, even where the true relation is monotone. So a leaf that is
out of order first gets a copy of a split from its neighbour's path, which separates the part that borders on it.
Afterwards, the splits whose leaves the regression has made equal are removed.
"""

import math
from collections.abc import Callable

import numpy as np

from sparktree.arrays import Array
from sparktree.dataset.dataset import Dataset
from sparktree.kernels.tree_arrays import (
    TreeArrays,
    create_tree_arrays,
    extract_subtree,
    graft_subtrees,
)
from sparktree.model.classifier import get_positive_index
from sparktree.model.tree import EPSILON, Tree, compute_weighted_entropies
from sparktree.options import TrainingOptions
from sparktree.tree_learner.constraints import get_monotone_directions
from sparktree.tree_learner.context import TrainingContext
from sparktree.tree_learner.estimation import prune_with_counts
from sparktree.tree_learner.histogram import count_terminal_weights_by_tree
from sparktree.tree_learner.leaf_order import LeafOrder, compute_subtree_ranges
from sparktree.tree_learner.monotone import make_monotone

# Empirical constants: see docs/constraints.md. The last two are chi-squared statistics.
_MAX_ROUNDS = 8
_CANDIDATES_PER_LEAF = 3
_MIN_VIOLATION = 0.2
_MIN_SEPARATION = 0.5

_MAX_TOTAL_NODES = 100_000  # summed over the rounds, so that a large tree has fewer of them
_MAX_VIOLATIONS = 20_000  # per round

TreeBuilder = Callable[[TreeArrays, Array | None], Tree]
"""Estimates the probabilities of a tree without constraints, given any sums of importance weights."""


def add_separating_splits(
    tree_arrays: TreeArrays,
    build_tree: TreeBuilder,
    dataset: Dataset,
    context: TrainingContext,
    options: TrainingOptions,
) -> TreeArrays:
    """Return `tree_arrays` with the splits that let it follow `options.monotone` with less loss.

    Each round takes one pass over `dataset`, which counts a few candidate splits for each leaf that is out of order.
    """
    directions = get_monotone_directions(context.schema, options)
    for _ in range(min(_MAX_ROUNDS, _MAX_TOTAL_NODES // len(tree_arrays.nodes))):
        tree = build_tree(tree_arrays, None)
        order = LeafOrder(tree, directions)
        candidates = [
            {leaf: _copy_split(tree_arrays, order, split, leaf) for leaf, split in split_by_leaf.items()}
            for split_by_leaf in _select_candidates(tree, order, context.params.max_depth)
        ]
        if not candidates:
            break
        best_stumps, best_separations = {}, np.full(len(tree_arrays.nodes), _MIN_SEPARATION)
        for stumps in _count_stumps(tree_arrays, candidates, dataset, context):
            trial_arrays, new_indices = _graft_stumps(tree_arrays, stumps)
            separations = _compute_separations(make_monotone(build_tree(trial_arrays, None), options))[new_indices]
            for leaf, stump in stumps.items():
                if separations[leaf] > best_separations[leaf]:
                    best_stumps[leaf], best_separations[leaf] = stump, separations[leaf]
        if not best_stumps:
            break
        tree_arrays, _ = _graft_stumps(tree_arrays, best_stumps)
    return tree_arrays


def remove_weak_splits(
    tree_arrays: TreeArrays, weighted_counts: Array | None, build_tree: TreeBuilder, options: TrainingOptions
) -> Tree:
    """Return the monotone tree of `tree_arrays`, within `options.max_leaves` and without splits into equal leaves."""
    while True:
        tree = make_monotone(build_tree(tree_arrays, weighted_counts), options)
        minima, maxima = compute_subtree_ranges(tree, tree.probability[:, get_positive_index(tree) or 0])
        is_removable = ~tree.is_leaf & ~tree_arrays.nodes["is_forced"]
        is_removed = is_removable & (minima == maxima)
        if not is_removed.any():
            if (excess_count := tree.n_leaves - (options.max_leaves or tree.n_leaves)) <= 0:
                return tree
            # Each removal changes the other separations, so only a part of the excess is removed at a time.
            separations = np.where(is_removable, _compute_separations(tree), np.inf)
            weakest = np.argsort(separations, kind="stable")[: math.ceil(excess_count / 4)]
            is_removed[weakest] = separations[weakest] < np.inf
        tree_arrays, weighted_counts = prune_with_counts(tree_arrays, weighted_counts, is_removed)


def _compute_separations(tree: Tree) -> Array:
    """Return the chi-squared statistic of the probabilities of each split's children if all are leaves, or else inf."""
    parents, weights, rates = tree.parent[1:], tree.weight[1:], tree.probability[1:, 0]

    def sum_children(values: Array) -> Array:
        return np.bincount(parents, values, len(tree.attribute))

    means = sum_children(weights * rates) / sum_children(weights).clip(EPSILON)
    separations = sum_children(weights * (rates - means[parents]) ** 2) / (means * (1 - means)).clip(EPSILON**2)
    return np.where(tree.is_leaf | (sum_children(~tree.is_leaf[1:]) > 0), np.inf, separations)


def _select_candidates(tree: Tree, order: LeafOrder, max_depth: int) -> list[dict[int, int]]:
    """Return each leaf's first candidate split, then its second, and so on. A split is named by its node index.

    A candidate is on the path of neighbours that the leaf is out of order with, and is ranked by those violations.
    """
    rates, weights = tree.probability[:, get_positive_index(tree) or 0], tree.weight.clip(EPSILON)
    pairs, violations = np.empty((2, 0), np.int64), np.empty(0)
    for new_pairs in order.iterate_violations(rates):
        means, gaps = rates[new_pairs].mean(axis=0), np.diff(rates[new_pairs], axis=0)[0]
        pairs = np.hstack([pairs, new_pairs])
        violations = np.append(violations, gaps**2 / (means * (1 - means) * (1 / weights[new_pairs]).sum(axis=0)))
        worst = np.argsort(-violations, kind="stable")[: min(_MAX_VIOLATIONS, (violations > _MIN_VIOLATION).sum())]
        pairs, violations = pairs[:, worst], violations[worst]

    depths = np.zeros(len(rates), np.int64)
    for depth, level in enumerate(tree.iterate_levels(), 1):
        depths[level] = depth
    leaves, path_nodes, violations = pairs.ravel(), pairs[::-1].ravel(), np.tile(violations, 2)
    votes: list[Array] = [np.empty((3, 0))]
    while (is_active := (path_nodes > 0) & (depths[leaves] < max_depth)).any():
        leaves, path_nodes, violations = leaves[is_active], path_nodes[is_active], violations[is_active]
        is_divided = order.is_divided_by_branch(leaves, path_nodes)
        path_nodes = tree.parent[path_nodes]
        votes.append(np.array([leaves, path_nodes, violations])[:, is_divided])
    all_votes = np.hstack(votes)
    keys, inverse = np.unique((all_votes[0] * len(rates) + all_votes[1]).astype(np.int64), return_inverse=True)

    candidates: list[dict[int, int]] = [{} for _ in range(_CANDIDATES_PER_LEAF)]
    for key in keys[np.argsort(-np.bincount(inverse, all_votes[2]), kind="stable")].tolist():
        leaf, split = divmod(key, len(rates))
        next((split_by_leaf for split_by_leaf in candidates if leaf not in split_by_leaf), {})[leaf] = split
    return list(filter(None, candidates))


def _copy_split(tree_arrays: TreeArrays, order: LeafOrder, split: int, leaf: int) -> TreeArrays:
    """Return a stump, not counted yet, that has the split of node `split`, on the categories that reach `leaf`."""
    source = tree_arrays.nodes[split]
    stump = create_tree_arrays(1 + source["n_children"], tree_arrays.class_weights.shape[1])
    categories = tree_arrays.category_branches[source["first_category"] :][: source["category_count"]]
    reaching_categories = categories[order.find_reaching_codes(leaf, split, categories // 2)]
    categories = reaching_categories if len(np.unique(reaching_categories % 2)) == 2 else categories
    stump.nodes[0] = source
    stump.nodes["branch"][1:] = tree_arrays.nodes["branch"][source["first_child"] :][: source["n_children"]]
    root = stump.nodes[0]
    root["first_child"], root["first_category"], root["category_count"] = 1, 0, len(categories)
    root["is_forced"] = False
    return stump._replace(category_branches=categories)


def _count_stumps(
    tree_arrays: TreeArrays, candidates: list[dict[int, TreeArrays]], dataset: Dataset, context: TrainingContext
) -> list[dict[int, TreeArrays]]:
    """Count the stumps of `candidates`, each at its leaf of `tree_arrays`, and return those that are valid splits."""
    trees = [graft_subtrees(tree_arrays, stumps) for stumps in candidates]
    terminal_weights = count_terminal_weights_by_tree("Splitting leaves for monotone", dataset, context, trees)
    valid_candidates: list[dict[int, TreeArrays]] = [{} for _ in candidates]
    for stumps, valid_stumps, weights in zip(candidates, valid_candidates, terminal_weights, strict=True):
        weights = weights[len(tree_arrays.nodes) :]  # grafting appends the stumps' leaves in order
        for leaf, stump in stumps.items():
            class_weights, weights = np.split(weights, [len(stump.nodes) - 1])
            stump.class_weights[0], stump.class_weights[1:] = tree_arrays.class_weights[leaf], class_weights
            branch_weights, entropies = class_weights.sum(axis=1), compute_weighted_entropies(stump.class_weights)
            if context.params.min_cases - branch_weights.min() >= EPSILON:
                continue
            reduction, split_entropy = (
                entropies[0] - entropies[1:].sum(),
                compute_weighted_entropies(branch_weights[None])[0],
            )
            # Rounding hides the last bits of the logarithms, which differ between processors.
            scores = np.round(max(reduction, 0.0) / np.array([branch_weights.sum(), split_entropy]), 12)
            stump.nodes["gain"][0], stump.nodes["gain_ratio"][0] = scores
            if scores[0] >= context.params.min_gain:
                valid_stumps[leaf] = stump
    return list(filter(None, valid_candidates))


def _graft_stumps(tree_arrays: TreeArrays, stumps: dict[int, TreeArrays]) -> tuple[TreeArrays, Array]:
    """Return the breadth-first tree with `stumps` in place of their leaves, and the new index of each old node."""
    grafted = graft_subtrees(tree_arrays, stumps)
    # Stored as `class_weights`, the old indices follow their nodes.
    ordered = extract_subtree(grafted._replace(class_weights=np.arange(len(grafted.nodes), dtype=np.float64)[:, None]))
    old_indices = ordered.class_weights[:, 0].astype(np.int64)
    return ordered._replace(class_weights=grafted.class_weights[old_indices]), np.argsort(old_indices)

"""Pruning that needs only the nodes' class weights: for ranking, and by reduced error, cost-complexity and leaf count.

Children must follow their parents in `tree_arrays`, which is never modified. Forced splits are always kept. Runs on the
driver, and `prune_to_min_cost` also on executors.
"""

import math

import numpy as np

from sparktree.arrays import Array
from sparktree.kernels.jit import jit_kernel
from sparktree.kernels.tree_arrays import TreeArrays, extract_subtree, make_leaf, prune_to_leaves
from sparktree.model.tree import EPSILON, LEAF, compute_weighted_entropies, find_majority_classes

_CCP_ALPHA_STEP = 1.02
"""The least ratio of consecutive alphas. It limits their number, as fractional weights give each split another."""


@jit_kernel
def _accumulate_subtree_costs(
    nodes: Array, leaf_costs: Array, split_costs: Array, should_prune: bool, costs: Array
) -> None:
    """Fill `costs`, bottom-up, with a leaf's `leaf_costs`, or a split's `split_costs` plus its children's costs.

    If `should_prune`, a split that costs at least as much as a leaf becomes one.
    """
    for i in range(len(nodes) - 1, -1, -1):
        node = nodes[i]
        costs[i] = leaf_costs[i]
        if node["attribute"] != LEAF:
            subtree_cost = split_costs[i]
            for child in range(node["first_child"], node["first_child"] + node["n_children"]):
                subtree_cost += costs[child]
            if should_prune and leaf_costs[i] - subtree_cost < EPSILON and not node["is_forced"]:
                make_leaf(nodes, i)
            else:
                costs[i] = subtree_cost


def _compute_subtree_costs(nodes: Array, leaf_costs: Array, split_costs: Array, should_prune: bool = False) -> Array:
    costs = np.empty(len(nodes))
    _accumulate_subtree_costs(
        nodes, np.array(leaf_costs, np.float64), np.array(split_costs, np.float64), should_prune, costs
    )
    return costs


def prune_to_min_cost(tree_arrays: TreeArrays, leaf_costs: Array, split_costs: Array) -> TreeArrays:
    """Return the smallest pruning of `tree_arrays` that minimizes the sum of its `leaf_costs` and `split_costs`."""
    nodes = tree_arrays.nodes.copy()
    _compute_subtree_costs(nodes, leaf_costs, split_costs, should_prune=True)
    return extract_subtree(tree_arrays._replace(nodes=nodes))


def compute_training_losses(class_weights: Array, is_ranking: bool) -> Array:
    """Return the leaf loss of each row of `class_weights`: its weighted entropy if `is_ranking`, else its errors."""
    return (
        compute_weighted_entropies(class_weights)
        if is_ranking
        else class_weights.sum(axis=1) - class_weights.max(axis=1)
    )


def compute_mixed_losses(class_weights: Array) -> Array:
    """Return the mean of each node's entropy and Gini impurity, the latter scaled to equal the former at the root.

    For a rare class, entropy alone spends a limited number of leaves on the low-risk rows, and Gini on the high-risk.
    """
    entropies, weights = compute_weighted_entropies(class_weights), class_weights.sum(axis=1).clip(EPSILON)
    impurities = weights - (class_weights**2).sum(axis=1) / weights
    return (entropies + impurities * entropies[0] / max(impurities[0], EPSILON)) / 2


def prune_for_ranking(tree_arrays: TreeArrays, attribute_count: int) -> TreeArrays:
    """Keep the subtrees whose unshrunk gains exceed their description length: ID3's and C4.5's ranking objective."""
    class_weights = tree_arrays.class_weights
    parameter_bits = 0.5 * (np.log2(1 + class_weights).sum(axis=1) - np.log2(1 + class_weights.max(axis=1)))
    # A split's gain already includes the penalty for its threshold or its category subsets. A leaf's is uninitialized.
    gains = np.where(tree_arrays.nodes["attribute"] == LEAF, 0.0, tree_arrays.nodes["gain"])
    return prune_to_min_cost(
        tree_arrays, 1 + parameter_bits, math.log2(attribute_count) - gains * class_weights.sum(axis=1)
    )


def sum_subtree_weights(nodes: Array, terminal_weights: Array) -> Array:
    """Return each node's class weights, from the `terminal_weights` of the rows whose path ends at each node."""
    return np.column_stack([_compute_subtree_costs(nodes, weights, weights) for weights in terminal_weights.T])


def _compute_validation_losses(
    tree_arrays: TreeArrays, terminal_weights: Array, is_ranking: bool
) -> tuple[Array, Array]:
    """Return each node's validation loss as a leaf, and its loss as a split on the rows that take no branch.

    `terminal_weights`, of shape (node_count, class_count), has the weights of the rows whose path ends at each node.
    """
    class_weights = tree_arrays.class_weights
    if is_ranking:
        unit_losses = -np.log2((class_weights + 0.5) / (class_weights + 0.5).sum(axis=1, keepdims=True))
    else:
        unit_losses = np.arange(class_weights.shape[1]) != find_majority_classes(class_weights)[:, None]
    node_weights = sum_subtree_weights(tree_arrays.nodes, terminal_weights)
    return (node_weights * unit_losses).sum(axis=1), (terminal_weights * unit_losses).sum(axis=1)


def prune_by_reduced_error(tree_arrays: TreeArrays, terminal_weights: Array, is_ranking: bool) -> TreeArrays:
    """Return the smallest pruning of `tree_arrays` with the least loss on the validation rows' `terminal_weights`."""
    return prune_to_min_cost(tree_arrays, *_compute_validation_losses(tree_arrays, terminal_weights, is_ranking))


def prune_by_cost_complexity(
    tree_arrays: TreeArrays, terminal_weights: Array, is_ranking: bool, branch_counts: Array
) -> TreeArrays:
    """Return the pruning on the cost-complexity path that has the least loss on the validation `terminal_weights`.

    The path has the pruning with the least training loss at each cost per leaf, `ccp_alpha`. `branch_counts` has each
    split's number of branches.
    """
    training_losses, added_leaves = compute_training_losses(tree_arrays.class_weights, is_ranking), branch_counts - 1.0
    node_statistics = np.column_stack(
        [training_losses, added_leaves, *_compute_validation_losses(tree_arrays, terminal_weights, is_ranking)]
    )
    # Stored as `class_weights`, the statistics stay aligned with the nodes through each pruning.
    pruned = tree_arrays._replace(class_weights=node_statistics)
    ccp_alpha, best_loss, best_alpha = 0.0, math.inf, 0.0
    while True:
        pruned = prune_to_min_cost(pruned, pruned.class_weights[:, 0], ccp_alpha * pruned.class_weights[:, 1])
        leaf_losses, split_leaves, validation_leaf_losses, validation_split_losses = pruned.class_weights.T
        validation_loss = _compute_subtree_costs(pruned.nodes, validation_leaf_losses, validation_split_losses)[0]
        if validation_loss < best_loss + EPSILON:
            best_loss, best_alpha = min(validation_loss, best_loss), ccp_alpha
        is_prunable, zeros = (
            (pruned.nodes["attribute"] != LEAF) & ~pruned.nodes["is_forced"],
            np.zeros(len(pruned.nodes)),
        )
        if not is_prunable.any():
            return prune_to_min_cost(tree_arrays, training_losses, best_alpha * added_leaves)
        # The next alpha is that of the weakest link: the split with the least loss reduction per added leaf.
        loss_reductions = (leaf_losses - _compute_subtree_costs(pruned.nodes, leaf_losses, zeros))[is_prunable]
        subtree_leaves = _compute_subtree_costs(pruned.nodes, zeros, split_leaves)[is_prunable]
        ccp_alpha = max(float((loss_reductions / subtree_leaves).min()), ccp_alpha * _CCP_ALPHA_STEP)


def prune_to_max_leaves(tree_arrays: TreeArrays, losses: Array, branch_counts: Array, max_leaves: int) -> TreeArrays:
    """Return the smallest pruning with at most `max_leaves` leaves that minimizes the sum of its leaves' `losses`.

    This is a knapsack problem on a tree, solved by dynamic programming. `branch_counts` has each split's number of
    branches, including empty ones. The forced splits must fit within `max_leaves`.
    """
    nodes = tree_arrays.nodes
    is_split = nodes["attribute"] != LEAF
    if 1 + (branch_counts[is_split] - 1).sum() <= max_leaves:
        return tree_arrays
    losses = np.where(nodes["is_forced"], np.inf, losses)
    first_children, child_counts = nodes["first_child"].tolist(), nodes["n_children"].tolist()
    # min_losses[node][k] is the least loss of the node's subtree with at most k + 1 leaves, and should_split[node][k]
    # is whether the node is then a split. If a child and its earlier siblings have k leaves beyond one each,
    # allocations[child][k] of those go to the child.
    min_losses: dict[int, Array] = {}
    allocations: dict[int, Array] = {}
    should_split: dict[int, Array] = {}
    for node_index in np.flatnonzero(is_split)[::-1].tolist():
        max_length = max_leaves - int(branch_counts[node_index]) + 1
        sibling_losses = np.zeros(1)
        for child in range(first_children[node_index], first_children[node_index] + child_counts[node_index]):
            child_losses = min_losses.pop(child) if child in min_losses else losses[child : child + 1]
            sibling_losses, allocations[child] = _compute_min_plus_convolution(
                sibling_losses, child_losses, max(max_length, 1)
            )
        split_losses = np.concatenate([np.full(branch_counts[node_index] - 1, np.inf), sibling_losses])[:max_leaves]
        should_split[node_index] = split_losses < losses[node_index] - EPSILON
        min_losses[node_index] = np.where(should_split[node_index], split_losses, losses[node_index])

    is_leaf = np.zeros(len(nodes), bool)
    stack = [(0, int(np.argmax(min_losses[0] < min_losses[0].min() + EPSILON)))]
    while stack:
        node_index, extra_leaves = stack.pop()
        if not (is_split[node_index] and should_split[node_index][extra_leaves]):
            is_leaf[node_index] = True
            continue
        extra_leaves -= branch_counts[node_index] - 1
        for child in reversed(range(first_children[node_index], first_children[node_index] + child_counts[node_index])):
            stack.append((child, int(allocations[child][extra_leaves])))
            extra_leaves -= stack[-1][1]
    return prune_to_leaves(tree_arrays, is_leaf)


def _compute_min_plus_convolution(left: Array, right: Array, max_length: int) -> tuple[Array, Array]:
    """Return, for each k below `max_length`, the minimum over j of `left[k - j] + right[j]`, and that j."""
    minima = np.full(min(len(left) + len(right) - 1, max_length), np.inf)
    right_indices = np.zeros(len(minima), np.int32)
    shorter, longer = (right, left) if len(right) <= len(left) else (left, right)
    for i, loss in enumerate(shorter[:max_length].tolist()):
        sums = longer[: len(minima) - i] + loss
        improved = np.flatnonzero(sums < minima[i : i + len(sums)] - EPSILON / 1000)
        minima[i + improved], right_indices[i + improved] = sums[improved], i if shorter is right else improved
    return minima, right_indices

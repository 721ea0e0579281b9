"""Growing, pruning and raising the subtrees below a partial tree, each in a task that holds its rows.

`_grow_node_subtrees` and `_prune_with_rows` run on executors, `prune_tree` on both, and the rest on the driver.
"""

import logging
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from sparktree.arrays import Array
from sparktree.dataset.dataset import Dataset
from sparktree.kernels.sorted_columns import INSTANCE
from sparktree.kernels.tree_arrays import TreeArrays, extract_subtree, graft_subtrees
from sparktree.model.tree import LEAF
from sparktree.progress import pluralize_count
from sparktree.tree_learner.context import TrainingContext
from sparktree.tree_learner.cost_pruning import prune_for_ranking
from sparktree.tree_learner.depth_first import grow_depth_first
from sparktree.tree_learner.mdl_pruning import compute_cost_scale, prune_by_mdl
from sparktree.tree_learner.pessimistic_pruning import collapse_tree, prune_pessimistically
from sparktree.tree_learner.subtree_shuffle import OpenNode, run_replicated_tasks, run_subtree_tasks

log = logging.getLogger(__name__)

_MIN_LOGGED_ROWS = 50_000  # a smaller dataset needs no progress lines, which tuning would repeat for every fold
_NO_ROWS = np.empty((0, 0)), np.empty(0, INSTANCE)


class ConfigGroup(NamedTuple):
    """Configurations that are grown from the same shuffled rows. `shared_growth` builds it."""

    contexts: list[TrainingContext]
    batches: list[list[list[int]]]
    """For each depth-first growth, and each distinct unpruned tree in it, the indices of its `contexts`."""


class _GrownSubtree(NamedTuple):
    tree_arrays: TreeArrays  # collapsed and pruned
    unpruned_errors: float  # the training errors of its leaves as grown, which collapsing its ancestors needs


def grow_subtrees_in_tasks(
    dataset: Dataset, group: ConfigGroup, partial_tree: TreeArrays, local_nodes: list[OpenNode]
) -> tuple[list[TreeArrays], list[list[OpenNode]]]:
    """Grow a pruned subtree at each of `local_nodes`, and graft it onto `partial_tree`.

    Return, for each context of `group`, the collapsed tree and the nodes of `partial_tree` to raise subtrees below.
    """
    first_context, task = group.contexts[0], partial(_grow_node_subtrees, group)
    if local_nodes and first_context.row_count >= _MIN_LOGGED_ROWS:
        log.info("Growing %s in tasks", pluralize_count(len(local_nodes), "subtree"))
    all_attributes = list(range(len(first_context.attribute_params)))
    results = run_subtree_tasks(
        "Growing subtrees", dataset, first_context, partial_tree, local_nodes, all_attributes, task
    )
    trees, raisable_nodes = [], []
    for config_index, context in enumerate(group.contexts):
        tree_arrays, params = TreeArrays(*(array.copy() for array in partial_tree)), context.params
        subtrees = {}
        for node_index, grown_subtrees in results.items():
            subtrees[node_index], tree_arrays.nodes["errors"][node_index] = grown_subtrees[config_index]
            tree_arrays.class_weights[node_index] = subtrees[node_index].class_weights[0]
        if params.should_collapse:
            collapse_tree(tree_arrays.nodes, tree_arrays.class_weights)
        trees.append(graft_subtrees(tree_arrays, subtrees))
        raisable_nodes.append(
            _find_raisable_nodes(tree_arrays.nodes, params.max_raising_rows) if params.should_prune else []
        )
    return trees, raisable_nodes


def raise_subtrees(
    dataset: Dataset,
    contexts: Sequence[TrainingContext],
    partial_tree: TreeArrays,
    trees: list[TreeArrays],
    raisable_nodes: list[list[OpenNode]],
) -> None:
    """Replace each of `trees` by one that is pruned, with subtree raising, below its `raisable_nodes`.

    Those subtrees contain some that are already pruned, which pruning again leaves unchanged.
    """
    for nodes in dict.fromkeys(map(tuple, filter(None, raisable_nodes))):
        if contexts[0].row_count >= _MIN_LOGGED_ROWS:
            log.info("Raising subtrees below %s", pluralize_count(len(nodes), "node"))
        config_indices = [index for index, config_nodes in enumerate(raisable_nodes) if tuple(config_nodes) == nodes]
        subtrees = {
            node.node_index: [extract_subtree(trees[index], node.node_index) for index in config_indices]
            for node in nodes
        }
        split_attributes = {
            int(attribute_index)
            for node_subtrees in subtrees.values()
            for tree_arrays in node_subtrees
            for attribute_index in np.unique(tree_arrays.nodes["attribute"])
        } - {LEAF}
        task = partial(_prune_with_rows, [contexts[index] for index in config_indices], subtrees)
        results = run_subtree_tasks(
            "Raising subtrees", dataset, contexts[0], partial_tree, list(nodes), sorted(split_attributes), task
        )
        for position, index in enumerate(config_indices):
            trees[index] = graft_subtrees(
                trees[index], {node_index: raised[position] for node_index, raised in results.items()}
            )


def grow_replicated(dataset: Dataset, groups: Sequence[ConfigGroup]) -> list[TreeArrays]:
    """Return the pruned tree of each context of `groups`. Each group is one task, which receives all of `dataset`."""
    results = run_replicated_tasks(
        "Growing trees", dataset, groups[0].contexts[0], [partial(_grow_node_subtrees, group) for group in groups]
    )
    return [grown.tree_arrays for grown_subtrees in results for grown in grown_subtrees]


def prune_tree(
    tree_arrays: TreeArrays, context: TrainingContext, values: Array = _NO_ROWS[0], instances: Array = _NO_ROWS[1]
) -> TreeArrays:
    """Prune `tree_arrays` as `context` specifies. Subtree raising requires its root's `values` and `instances`."""
    if not context.params.should_prune:
        return tree_arrays
    if context.pruning == "mdl":  # the cost scale depends on the whole tree, so `learner` prunes again
        return prune_by_mdl(tree_arrays, context, compute_cost_scale(context))
    if context.pruning == "ranking":
        return prune_for_ranking(tree_arrays, len(context.attribute_params))
    return prune_pessimistically(tree_arrays, values, instances, context)


def _find_raisable_nodes(nodes: Array, raising_rows: int) -> list[OpenNode]:
    """Return the highest internal `nodes` that are not forced, and have at most `raising_rows` rows."""
    raisable_nodes, stack = [], [(0, 0)]
    while stack:
        node_index, depth = stack.pop()
        node = nodes[node_index]
        if node["attribute"] != LEAF and not node["is_forced"] and node["row_count"] <= raising_rows:
            raisable_nodes.append(OpenNode(node_index, depth, int(node["row_count"])))
        else:
            stack += [(int(node["first_child"]) + offset, depth + 1) for offset in range(node["n_children"])]
    return raisable_nodes


def _grow_node_subtrees(group: ConfigGroup, node: OpenNode, values: Array, instances: Array) -> list[_GrownSubtree]:
    """Return the subtree at `node` for each context of `group`, from the node's `values` and `instances`."""
    contexts, results = group.contexts, {}
    for batch in group.batches:
        first_context = contexts[batch[0][0]]
        config_attribute_params = np.array(
            [contexts[indices[0]].attribute_params for indices in batch], first_context.attribute_params.dtype
        )
        trees = grow_depth_first(
            values, instances, first_context.class_count, node.depth, config_attribute_params, first_context.params
        )
        for indices, unpruned_tree in zip(batch, trees, strict=True):
            for index in indices:
                tree_arrays = unpruned_tree._replace(nodes=unpruned_tree.nodes.copy())
                if contexts[index].params.should_collapse:
                    collapse_tree(tree_arrays.nodes, tree_arrays.class_weights)
                results[index] = _GrownSubtree(
                    prune_tree(extract_subtree(tree_arrays), contexts[index], values, instances),
                    unpruned_errors=float(tree_arrays.nodes["errors"][0]),
                )
    return [results[index] for index in range(len(contexts))]


def _prune_with_rows(
    contexts: Sequence[TrainingContext],
    subtrees: dict[int, list[TreeArrays]],
    node: OpenNode,
    values: Array,
    instances: Array,
) -> list[TreeArrays]:
    """Prune the `subtrees` at `node`, one for each of `contexts`, with the node's `values` and `instances`."""
    return [
        prune_tree(tree_arrays, context, values, instances)
        for tree_arrays, context in zip(subtrees[node.node_index], contexts, strict=True)
    ]

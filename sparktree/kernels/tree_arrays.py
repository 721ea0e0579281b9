"""The mutable form of a tree, for growth, pruning and routing. Used on the driver and on executors.

The root is node 0, and a node's children are adjacent, in ascending branch order.
"""

from typing import NamedTuple

import numpy as np

from sparktree.arrays import Array
from sparktree.kernels.criteria import sum_weights
from sparktree.kernels.jit import jit_internal, jit_kernel
from sparktree.model.tree import EPSILON, LEAF, NO_BRANCH, Tree

NODE = np.dtype(
    [
        ("attribute", np.int32),  # the index of the split attribute, or LEAF
        ("first_child", np.int32),
        ("n_children", np.int32),
        ("branch", np.int32),  # the parent's branch to this node: a category code, or 0 for <= and 1 for >
        ("first_category", np.int32),  # a subset split's offset in `category_branches`
        ("category_count", np.int32),
        ("config_mask", np.uint32),  # during growth, a bit for each configuration that has this split here
        ("next_config_node", np.int32),  # the node that replaces this one in the other configurations, or 0
        ("threshold", np.float64),  # NaN for a nominal split
        ("lower_value", np.float64),  # the node's values on either side of the threshold
        ("upper_value", np.float64),
        ("missing_branch", np.int32),  # as in `Tree`
        ("default_branch", np.int32),
        ("branch_fraction", np.float64),  # the fraction received of a row whose value for the parent's split is missing
        ("is_heaviest", np.bool_),  # among its siblings
        ("has_missing_values", np.bool_),  # during pruning: a value is missing at this split or below it
        ("is_forced", np.bool_),  # its split is one of `first_splits`, which pruning keeps
        ("row_count", np.int64),
        ("gain", np.float64),
        ("gain_ratio", np.float64),
        ("errors", np.float64),  # of the subtree's leaves: observed until pruning, then estimated
    ],
    align=True,
)

_ROUTING_FIELDS = (
    "attribute",
    "threshold",
    "first_child",
    "n_children",
    "branch",
    "branch_fraction",
    "missing_branch",
    "default_branch",
)


class TreeArrays(NamedTuple):
    nodes: Array  # NODE, (node_count,)
    class_weights: Array  # (node_count, class_count)
    category_branches: Array  # each subset split's categories in ascending order, as code * 2 + branch


def create_tree_arrays(node_count: int, class_count: int) -> TreeArrays:
    """Return `node_count` leaves with zero class weights."""
    nodes = np.zeros(node_count, NODE)
    nodes["attribute"], nodes["missing_branch"], nodes["default_branch"] = LEAF, NO_BRANCH, NO_BRANCH
    return TreeArrays(nodes, np.zeros((node_count, class_count)), np.empty(0, np.int32))


def from_tree(tree: Tree) -> TreeArrays:
    """Return the arrays of `tree`, with only the fields that routing reads."""
    nodes = create_tree_arrays(len(tree.attribute), 0).nodes
    for field in _ROUTING_FIELDS:
        nodes[field] = getattr(tree, field)
    category_branches: list[int] = []
    for node_index, subsets in tree.category_subsets.items():
        node_categories = sorted(2 * code + branch for branch, subset in enumerate(subsets) for code in subset)
        nodes[node_index]["first_category"], nodes[node_index]["category_count"] = (
            len(category_branches),
            len(node_categories),
        )
        category_branches += node_categories
    return TreeArrays(nodes, tree.class_counts, np.array(category_branches, np.int32))


def from_tree_for_growth(tree: Tree) -> TreeArrays:
    """Return `from_tree(tree)`, routing as growth does: an instance too small for other branches takes the heaviest."""
    tree_arrays = from_tree(tree)
    tree_arrays.nodes["is_heaviest"][find_heaviest_children(tree_arrays.nodes, tree.weight)] = True
    return tree_arrays


def find_heaviest_children(nodes: Array, weights: Array) -> Array:
    """Return the index of the child with the most of `weights` for each split of the breadth-first `nodes`."""
    children_by_weight = 1 + np.lexsort((-weights[1:], get_parent_indices(nodes)))
    return children_by_weight[nodes["first_child"][nodes["attribute"] != LEAF] - 1]


def get_parent_indices(nodes: Array) -> Array:
    """Return the parent's index of each of the breadth-first `nodes` after the root."""
    return np.repeat(np.arange(len(nodes)), nodes["n_children"])


def resize_array(array: Array, length: int, axis: int = 0) -> Array:
    """Return a copy of `array`, extended with uninitialized items to `length` along `axis`."""
    resized = np.empty((*array.shape[:axis], length, *array.shape[axis + 1 :]), array.dtype)
    resized[tuple(map(slice, array.shape))] = array
    return resized


@jit_kernel
def compute_leaf_errors(class_weights: Array) -> float:
    """Return the weight outside the majority class of `class_weights`, of shape (class_count,)."""
    majority_weight = 0.0
    for c in range(len(class_weights)):
        majority_weight = max(majority_weight, class_weights[c])
    return sum_weights(class_weights) - majority_weight


@jit_internal
def make_leaf(nodes: Array, node_index: int) -> None:
    nodes[node_index]["attribute"] = LEAF
    nodes[node_index]["n_children"] = 0


@jit_internal
def copy_split(nodes: Array, source_index: int, target_index: int) -> None:
    """Copy the split of node `source_index`, but not its children, to node `target_index`."""
    nodes[target_index]["attribute"] = nodes[source_index]["attribute"]
    nodes[target_index]["threshold"] = nodes[source_index]["threshold"]
    nodes[target_index]["missing_branch"] = nodes[source_index]["missing_branch"]
    nodes[target_index]["default_branch"] = nodes[source_index]["default_branch"]
    nodes[target_index]["first_category"] = nodes[source_index]["first_category"]
    nodes[target_index]["category_count"] = nodes[source_index]["category_count"]
    nodes[target_index]["gain"] = nodes[source_index]["gain"]
    nodes[target_index]["gain_ratio"] = nodes[source_index]["gain_ratio"]


@jit_kernel
def add_children(
    nodes: Array, parent_index: int, first_child: int, branches: Array, branch_weights: Array, child_count: int
) -> None:
    """Give node `parent_index` `child_count` new leaves, stored from index `first_child`.

    `branches` and `branch_weights` hold each child's branch and known weight.
    """
    known_weight = sum_weights(branch_weights[:child_count])
    heaviest_index = 0
    for i in range(child_count):
        make_leaf(nodes, first_child + i)
        fraction = branch_weights[i] / known_weight if known_weight >= EPSILON else 1 / child_count
        nodes[first_child + i]["branch"] = branches[i]
        nodes[first_child + i]["branch_fraction"] = fraction if fraction > EPSILON else 0.0
        nodes[first_child + i]["is_heaviest"] = False
        nodes[first_child + i]["is_forced"] = False
        nodes[first_child + i]["category_count"] = 0
        nodes[first_child + i]["default_branch"] = NO_BRANCH
        nodes[first_child + i]["next_config_node"] = 0
        if branch_weights[i] > branch_weights[heaviest_index]:
            heaviest_index = i
    nodes[first_child + heaviest_index]["is_heaviest"] = True
    nodes[parent_index]["first_child"] = first_child
    nodes[parent_index]["n_children"] = child_count


@jit_internal
def find_child(nodes: Array, parent_index: int, branch: int) -> int:
    """Return the index of the child of `parent_index` on `branch`, or -1 if no training row took that branch."""
    low = nodes[parent_index]["first_child"] + 0
    high = low + nodes[parent_index]["n_children"]
    if low + branch < high and nodes[low + branch]["branch"] == branch:
        return low + branch
    while low < high:
        middle = (low + high) // 2
        if nodes[middle]["branch"] == branch:
            return middle
        if nodes[middle]["branch"] < branch:
            low = middle + 1
        else:
            high = middle
    return -1


def extract_subtree(
    tree_arrays: TreeArrays, root_index: int = 0, unweighted_class_counts: Array | None = None, config_index: int = -1
) -> TreeArrays:
    """Return a breadth-first copy of the subtree at `root_index`, without the nodes that pruning made unreachable.

    A non-negative `config_index` selects that configuration's tree among those grown together. If
    `unweighted_class_counts` is passed, the nominal branches that are empty by those counts are dropped. It has shape
    (node_count, class_count), and excludes the `class_weight` factors.
    """
    nodes, source_indices = np.empty_like(tree_arrays.nodes), np.empty(len(tree_arrays.nodes), np.int64)
    class_weights = tree_arrays.class_weights if unweighted_class_counts is None else unweighted_class_counts
    node_count = _copy_breadth_first(
        tree_arrays.nodes,
        class_weights,
        root_index,
        unweighted_class_counts is not None,
        config_index,
        nodes,
        source_indices,
    )
    nodes = nodes[:node_count].copy() if node_count < len(nodes) // 2 else nodes[:node_count]
    category_branches = tree_arrays.category_branches
    if len(category_branches):
        category_counts = nodes["category_count"] = nodes["category_count"] * (nodes["attribute"] != LEAF)
        offsets = np.cumsum(category_counts) - category_counts
        category_branches = category_branches[
            np.repeat(nodes["first_category"] - offsets, category_counts) + np.arange(category_counts.sum())
        ]
        nodes["first_category"] = offsets
    return TreeArrays(nodes, tree_arrays.class_weights[source_indices[:node_count]], category_branches)


def prune_to_leaves(tree_arrays: TreeArrays, leaf_mask: Array) -> TreeArrays:
    """Return a copy of `tree_arrays` in which the nodes in `leaf_mask`, of shape (node_count,), are leaves."""
    nodes = tree_arrays.nodes.copy()
    nodes["attribute"][leaf_mask], nodes["n_children"][leaf_mask] = LEAF, 0
    return extract_subtree(tree_arrays._replace(nodes=nodes))


@jit_kernel
def _copy_breadth_first(
    nodes: Array,
    class_weights: Array,
    root_index: int,
    should_drop_empty: bool,
    config_index: int,
    copies: Array,
    source_indices: Array,
) -> int:
    """Write the reachable nodes to `copies` and their original indices to `source_indices`. Return their count."""
    source_indices[0] = root_index
    copy_count = 1
    i = 0
    while i < copy_count:
        while (
            config_index >= 0
            and nodes[source_indices[i]]["next_config_node"]
            and not nodes[source_indices[i]]["config_mask"] >> config_index & 1
        ):
            source_indices[i] = nodes[source_indices[i]]["next_config_node"]
        node = nodes[source_indices[i]]
        copies[i] = node
        first_child = copy_count
        for child_index in range(node["first_child"], node["first_child"] + node["n_children"]):
            if not (
                should_drop_empty and np.isnan(node["threshold"]) and sum_weights(class_weights[child_index]) < EPSILON
            ):
                source_indices[copy_count] = child_index
                copy_count += 1
        copies[i]["first_child"] = first_child
        copies[i]["n_children"] = copy_count - first_child
        i += 1
    return copy_count


def graft_subtrees(tree_arrays: TreeArrays, subtrees: dict[int, TreeArrays]) -> TreeArrays:
    """Return a copy of `tree_arrays` in which each node index in `subtrees` is replaced by its subtree."""
    nodes = np.concatenate([tree_arrays.nodes, *(subtree.nodes[1:] for subtree in subtrees.values())], dtype=NODE)
    class_weights = np.concatenate(
        [tree_arrays.class_weights, *(subtree.class_weights[1:] for subtree in subtrees.values())]
    )
    end, category_count = len(tree_arrays.nodes), len(tree_arrays.category_branches)
    for node_index, subtree in subtrees.items():
        nodes[node_index], class_weights[node_index] = subtree.nodes[0], subtree.class_weights[0]
        for field in ("branch", "branch_fraction", "is_heaviest"):
            nodes[field][node_index] = tree_arrays.nodes[field][node_index]
        for field, offset in (("first_child", end - 1), ("first_category", category_count)):
            nodes[field][node_index] += offset
            nodes[field][end : end + len(subtree.nodes) - 1] += offset
        end, category_count = end + len(subtree.nodes) - 1, category_count + len(subtree.category_branches)
    return TreeArrays(
        nodes,
        class_weights,
        np.concatenate([tree_arrays.category_branches, *(subtree.category_branches for subtree in subtrees.values())]),
    )


def renumber_split_attributes(nodes: Array) -> list[int]:
    """Return the indices of the attributes that `nodes` split on, and renumber `nodes` in place to index that list."""
    is_split = nodes["attribute"] != LEAF
    attribute_indices, nodes["attribute"][is_split] = np.unique(nodes["attribute"][is_split], return_inverse=True)
    return [int(attribute_index) for attribute_index in attribute_indices]

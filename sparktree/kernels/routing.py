"""Routes rows through splits, for growth, pruning and prediction. Runs on the driver and on executors.

`nodes` and `category_branches` are as in `TreeArrays`. `values` has shape (attribute_count, row_count), with NaN for a
missing value and a category code for a nominal value.
"""

from typing import Any

import numpy as np

from sparktree.arrays import Array
from sparktree.kernels.jit import jit_inline, jit_internal, jit_kernel
from sparktree.kernels.sorted_columns import INSTANCE
from sparktree.kernels.tree_arrays import find_child, resize_array
from sparktree.model.tree import LEAF, NO_BRANCH

_UNSEEN_CATEGORY_BRANCH = 2
_MIN_BATCH_ROWS = 8

NODE_VISIT = np.dtype([("node", np.int64), ("weight", np.float64), ("row_fraction", np.float64)])


@jit_internal
def select_branch(value: float, node: Any, category_branches: Array) -> int:
    """Return the branch that `value` takes at `node`, or NO_BRANCH if it is NaN and the row is divided.

    `value` is a number or, if the node's threshold is NaN, a category code.
    """
    if np.isnan(value):
        return int(node["missing_branch"])
    if not np.isnan(node["threshold"]):
        return int(value > node["threshold"])
    code = int(value)
    if not node["category_count"]:
        return code
    low, remaining_count = node["first_category"] + 0, node["category_count"] + 0
    while remaining_count > 1:  # a branch-free binary search, with the same number of steps for every value
        half = remaining_count >> 1
        low += half * (category_branches[np.uint64(low + half)] >> 1 <= code)
        remaining_count -= half
    return int(category_branches[low] % 2) if category_branches[low] // 2 == code else _UNSEEN_CATEGORY_BRANCH


@jit_internal
def _can_receive_instance(child: Any, row_fraction: float, min_row_fraction: float) -> bool:
    return child["branch_fraction"] > 0 and (
        child["is_heaviest"] or row_fraction * child["branch_fraction"] >= min_row_fraction
    )


@jit_internal
def compute_retained_fraction(nodes: Array, parent_index: int, row_fraction: float, min_row_fraction: float) -> float:
    """Return the summed fractions of the branches of `parent_index` that receive a missing-value instance.

    The fractions of the other branches are redistributed among these.
    """
    retained_fraction = 1.0
    for child_index in range(
        nodes[parent_index]["first_child"], nodes[parent_index]["first_child"] + nodes[parent_index]["n_children"]
    ):
        if not _can_receive_instance(nodes[child_index], row_fraction, min_row_fraction):
            retained_fraction -= nodes[child_index]["branch_fraction"]
    return retained_fraction


@jit_internal
def split_instance_weight(
    weight: float,
    row_fraction: float,
    retained_fraction: float,
    child: Any,
    min_row_fraction: float,
    weight_resolution: float,
) -> tuple[float, float]:
    """Return the weight and row fraction that `child` receives of a missing-value instance; both are 0 if none."""
    if not _can_receive_instance(child, row_fraction, min_row_fraction):
        return 0.0, 0.0
    fraction = child["branch_fraction"] / retained_fraction
    return np.rint(weight * fraction / weight_resolution) * weight_resolution, row_fraction * fraction


def route_batch(nodes: Array, category_branches: Array, values: Array) -> Array:
    """Return for each row a node that it reaches undivided, at which `route_row` can start, of shape (row_count,)."""
    start_nodes, scratch = np.zeros(values.shape[1], np.int32), np.empty((3, values.shape[1]), np.int32)
    _route_binary_splits(
        nodes, category_branches, values, start_nodes, scratch, np.empty((len(nodes) + 1, 3), np.int64)
    )
    return start_nodes


@jit_kernel
def _route_binary_splits(
    nodes: Array, category_branches: Array, values: Array, start_nodes: Array, scratch: Array, pending: Array
) -> None:
    """Route all rows through the binary splits, one node at a time, and write where each stops to `start_nodes`.

    Routing one row at a time would cause a branch misprediction at every other split. `scratch` has shape
    (3, row_count). `pending` is a stack of (node index, start, end), of shape (node_count + 1, 3).
    """
    row_order, branches, right_rows = scratch[0], scratch[1], scratch[2]
    for row in range(len(row_order)):
        row_order[row] = row
    pending[0, 0], pending[0, 1], pending[0, 2] = 0, 0, len(row_order)
    pending_count = 1
    while pending_count:
        pending_count -= 1
        node_index, start = pending[pending_count, 0], pending[pending_count, 1]
        rows, node = row_order[start : pending[pending_count, 2]], nodes[node_index]
        if node["attribute"] == LEAF or node["n_children"] != 2 or len(rows) < _MIN_BATCH_ROWS:
            for row in rows:
                start_nodes[np.uint64(row)] = node_index
            continue
        _select_branches(values[node["attribute"]], rows, node, category_branches, branches, right_rows)
        first_child = node["first_child"]
        left_branch, right_branch = nodes[first_child]["branch"], nodes[first_child + 1]["branch"]
        left_count = right_count = 0
        for i in range(len(rows)):
            row, branch, routed_count = rows[i], branches[i], left_count + right_count
            rows[np.uint64(left_count)] = right_rows[np.uint64(right_count)] = row
            left_count += branch == left_branch
            right_count += branch == right_branch
            if left_count + right_count == routed_count:
                start_nodes[np.uint64(row)] = node_index
        for i in range(right_count):
            rows[left_count + i] = right_rows[i]
        for i in range(2):
            frame = pending[pending_count]
            frame[0], frame[1], frame[2] = first_child + i, start + i * left_count, start + left_count + i * right_count
            pending_count += 1


@jit_internal
def _select_branches(
    column: Array, rows: Array, node: Any, category_branches: Array, branches: Array, code_branches: Array
) -> None:
    """Write the branch of each of `rows` at `node` to `branches`.

    If a subset split has no more category codes than rows, each code's branch is searched once, into `code_branches`.
    """
    code_count = (
        category_branches[node["first_category"] + node["category_count"] - 1] // 2 + 1 if node["category_count"] else 0
    )
    code_count = code_count if code_count <= len(rows) and np.isnan(node["threshold"]) else 0
    for code in range(code_count):
        code_branches[code] = select_branch(float(code), node, category_branches)
    if code_count:
        for i in range(len(rows)):
            value = column[np.uint64(rows[i])]
            branches[i] = (
                code_branches[int(value)] if value < code_count else select_branch(value, node, category_branches)
            )
    else:
        for i in range(len(rows)):
            branches[i] = select_branch(column[np.uint64(rows[i])], node, category_branches)


@jit_inline
def route_row(
    nodes: Array,
    category_branches: Array,
    values: Array,
    row: int,
    start_node: int,
    weight: float,
    min_row_fraction: float,
    weight_resolution: float,
    visits: Array,
) -> int:
    """Route `row` from `start_node`, write its terminal nodes to `visits[0]`, and return their count.

    A terminal node is a leaf, or a split that has no branch for the row's value. `visits` is a NODE_VISIT array of
    shape (2, node_count + 1), whose second row is scratch space.
    """
    terminals, pending = visits[0], visits[1]
    terminal_count = 0
    pending_count = 0
    node_index: Any = np.int64(start_node)
    row_fraction = 1.0
    while True:
        branch = 0
        while nodes[node_index]["attribute"] != LEAF:
            branch = select_branch(values[nodes[node_index]["attribute"], row], nodes[node_index], category_branches)
            child_index = find_child(nodes, node_index, branch) if branch != NO_BRANCH else -1
            if child_index < 0 and branch != NO_BRANCH and nodes[node_index]["default_branch"] != NO_BRANCH:
                child_index = find_child(nodes, node_index, nodes[node_index]["default_branch"] + 0)
            if child_index < 0:
                break
            node_index = child_index
        if branch == NO_BRANCH:
            retained_fraction = compute_retained_fraction(nodes, node_index, row_fraction, min_row_fraction)
            first_child = nodes[node_index]["first_child"]
            for child_index in range(first_child + nodes[node_index]["n_children"] - 1, first_child - 1, -1):
                visit = pending[pending_count]
                visit["node"] = child_index
                visit["weight"], visit["row_fraction"] = split_instance_weight(
                    weight, row_fraction, retained_fraction, nodes[child_index], min_row_fraction, weight_resolution
                )
                pending_count += visit["row_fraction"] > 0
        else:
            terminal = terminals[terminal_count]
            terminal["node"], terminal["weight"], terminal["row_fraction"] = node_index, weight, row_fraction
            terminal_count += 1
        if pending_count == 0:
            return terminal_count
        pending_count -= 1
        node_index, weight, row_fraction = (
            pending[pending_count]["node"],
            pending[pending_count]["weight"],
            pending[pending_count]["row_fraction"],
        )


def route_instances(
    nodes: Array,
    category_branches: Array,
    node_slots: Array,
    values: Array,
    class_indices: Array,
    weights: Array,
    min_row_fraction: float,
    weight_resolution: float,
) -> tuple[Array, Array]:
    """Return the instances that reach a node with a slot, and each instance's slot.

    `node_slots` holds each node's slot, or -1. `class_indices` and `weights` have shape (row_count,). Rows with a
    missing label (NaN) are skipped.
    """
    visits = np.empty((2, len(nodes) + 1), NODE_VISIT)
    instances = np.empty(len(class_indices) + len(nodes), INSTANCE)
    instance_slots = np.empty(len(instances), np.int32)
    start_nodes = route_batch(nodes, category_branches, values)
    row = instance_count = 0
    while True:
        row, instance_count = _collect_routed_instances(
            nodes,
            category_branches,
            node_slots,
            values,
            start_nodes,
            class_indices,
            weights,
            min_row_fraction,
            weight_resolution,
            visits,
            row,
            instance_count,
            instances,
            instance_slots,
        )
        if row == len(class_indices):
            return instances[:instance_count], instance_slots[:instance_count]
        instances, instance_slots = (
            resize_array(instances, 2 * len(instances)),
            resize_array(instance_slots, 2 * len(instance_slots)),
        )


@jit_kernel
def _collect_routed_instances(
    nodes: Array,
    category_branches: Array,
    node_slots: Array,
    values: Array,
    start_nodes: Array,
    class_indices: Array,
    weights: Array,
    min_row_fraction: float,
    weight_resolution: float,
    visits: Array,
    row: int,
    instance_count: int,
    instances: Array,
    instance_slots: Array,
) -> tuple[int, int]:
    """Route from `row` until the rows end or `instances` may be full. Return the next row and the instance count."""
    while row < len(class_indices) and instance_count + len(nodes) <= len(instances):
        if not np.isnan(class_indices[row]):
            for i in range(
                route_row(
                    nodes,
                    category_branches,
                    values,
                    row,
                    start_nodes[row],
                    weights[row],
                    min_row_fraction,
                    weight_resolution,
                    visits,
                )
            ):
                visit, instance = visits[0, i], instances[instance_count]
                instance["row"], instance["label"] = row, int(class_indices[row])
                instance["weight"], instance["row_fraction"] = visit["weight"], visit["row_fraction"]
                instance_slots[instance_count] = node_slots[visit["node"]]
                instance_count += instance_slots[instance_count] >= 0
        row += 1
    return row, instance_count

"""Partitions a node's instances down a tree, depth first, for both growth and pruning. Runs on executors.

At a split the instances are reordered in place: those with a missing value first, then branch by branch. A child
receives its fractions of the missing-value instances only when it is visited, so a split with many branches does not
multiply memory.

Kernels cannot allocate. A kernel whose buffers are full returns False with its stack intact, and is called again on the
result of `grow_buffers`.
"""

from typing import Any, NamedTuple

import numpy as np

from sparktree.arrays import Array
from sparktree.errors import DataError
from sparktree.kernels.criteria import TreeParams
from sparktree.kernels.jit import jit_internal, jit_kernel
from sparktree.kernels.routing import compute_retained_fraction, select_branch, split_instance_weight
from sparktree.kernels.sorted_columns import INSTANCE, POSITION_MASK
from sparktree.kernels.tree_arrays import TreeArrays, resize_array
from sparktree.model.tree import EPSILON

STACK_FRAME = np.dtype(
    [
        ("node", np.int64),
        ("start", np.int64),  # the range of the node's instances
        ("end", np.int64),
        ("missing_start", np.int64),  # the range of the parent's missing-value instances, not yet split
        ("missing_end", np.int64),
        ("free_start", np.int64),  # instance positions from here on are unused
        ("depth", np.int64),
        ("source_node", np.int64),  # while evaluating subtree raising, the node that this one copies
        ("config_mask", np.int64),  # during growth, a bit for each configuration whose tree has this node
        ("is_weighted", np.bool_),  # some instance's weight may differ from 1
        ("is_visited", np.bool_),
    ],
    align=True,
)

BUFFER_USAGE = np.dtype(
    [("node_count", np.int64), ("frame_count", np.int64), ("instance_count", np.int64), ("category_count", np.int64)]
)


class PartitionState(NamedTuple):
    """The buffers of a depth-first traversal. A *slot* is a branch + 1, so that slot 0 holds the missing values."""

    nodes: Array  # this and the next two are as in `TreeArrays`, with unused capacity
    class_weights: Array
    category_branches: Array
    instances: Array  # INSTANCE
    stack: Array  # STACK_FRAME: the nodes still to visit
    usage: Array  # BUFFER_USAGE, (2,): the lengths in use, and the lengths that the last kernel required
    scratch_instances: Array  # INSTANCE, (instance_count,)
    scratch_values: Array  # the split attribute's value for each instance being partitioned, (instance_count,)
    destinations: Array  # where each instance was last moved, as slot << 32 | position, (instance_count,)
    slot_cursors: Array  # (slot_count,); all 0 between calls
    slot_weights: Array  # (slot_count,); all 0 between calls
    branches: Array  # the branches of the last split partitioned, (slot_count,)
    branch_weights: Array  # the known weight of each of `branches`
    branch_starts: Array  # the first instance position of each of `branches`, then the end of the last


def create_partition_state(
    tree_arrays: TreeArrays, instances: Array, attribute_params: Array, depth: int
) -> PartitionState:
    """Return a state whose stack holds the root of `tree_arrays`, at `depth`, with a copy of `instances`."""
    slot_count = int(attribute_params["branch_count"].max(initial=2)) + 2
    node_capacity = len(tree_arrays.nodes) + slot_count + len(instances) // 4
    stack = np.zeros(2 * slot_count + 64, STACK_FRAME)
    is_weighted = bool((instances["weight"] != 1).any())
    stack[0] = (0, 0, len(instances), 0, 0, len(instances), depth, 0, 1, is_weighted, False)
    return PartitionState(
        nodes=resize_array(tree_arrays.nodes, node_capacity),
        class_weights=resize_array(tree_arrays.class_weights, node_capacity),
        category_branches=tree_arrays.category_branches,
        instances=instances.copy(),
        stack=stack,
        usage=np.array(
            [(len(tree_arrays.nodes), 1, 0, len(tree_arrays.category_branches)), (0, 0, 0, 0)], BUFFER_USAGE
        ),
        scratch_instances=np.empty(len(instances), INSTANCE),
        scratch_values=np.empty(len(instances)),
        destinations=np.empty(len(instances), np.int64),
        slot_cursors=np.zeros(slot_count, np.int64),
        slot_weights=np.zeros(slot_count),
        branches=np.empty(slot_count, np.int64),
        branch_weights=np.empty(slot_count),
        branch_starts=np.empty(slot_count, np.int64),
    )


def grow_buffers(state: PartitionState) -> PartitionState:
    """Return `state` with each buffer at least as long as the last kernel required."""

    def grow_array(array: Array, field: str) -> Array:
        required_length = int(state.usage[1][field])
        return array if required_length <= len(array) else resize_array(array, required_length + required_length // 2)

    if state.usage[1]["instance_count"] > POSITION_MASK:
        raise DataError(
            f"Missing values split a node's rows into more than {POSITION_MASK:,} instances, the limit of one task. "
            "Lower subtree_rows."
        )
    return state._replace(
        nodes=grow_array(state.nodes, "node_count"),
        class_weights=grow_array(state.class_weights, "node_count"),
        category_branches=grow_array(state.category_branches, "category_count"),
        stack=grow_array(state.stack, "frame_count"),
        instances=grow_array(state.instances, "instance_count"),
    )


def get_tree_arrays(state: PartitionState) -> TreeArrays:
    """Return views of the parts of `state`'s tree buffers that are in use."""
    node_count, category_count = state.usage[0]["node_count"], state.usage[0]["category_count"]
    return TreeArrays(
        state.nodes[:node_count], state.class_weights[:node_count], state.category_branches[:category_count]
    )


@jit_internal
def has_capacity(state: PartitionState, frame: Any, start: int) -> bool:
    """Return whether `frame`'s instances fit at position `start`, and its node has capacity for any split.

    Record the required lengths in `state.usage[1]`, for `grow_buffers`.
    """
    used, required = state.usage[0], state.usage[1]
    required["node_count"] = used["node_count"] + len(state.branches)
    required["frame_count"] = used["frame_count"] + len(state.branches)
    required["instance_count"] = start + frame["end"] - frame["start"] + frame["missing_end"] - frame["missing_start"]
    return (
        required["node_count"] <= len(state.nodes)
        and required["frame_count"] <= len(state.stack)
        and required["instance_count"] <= len(state.instances)
    )


@jit_internal
def collect_node_rows(state: PartitionState, frame: Any, start: int, params: TreeParams) -> None:
    """Move `frame`'s instances to `start`, append its fractions of missing-value instances, and sum class weights.

    Afterwards `frame` spans all of them, and `state.destinations` holds each missing-value instance's new position, or
    -1 if the node received no part of it.
    """
    instances, node_index = state.instances, frame["node"]
    end = start + frame["end"] - frame["start"]
    if start != frame["start"]:
        for i in range(end - start):
            instances[start + i] = instances[frame["start"] + i]
    for i in range(frame["missing_end"] - frame["missing_start"]):
        parent_instance = instances[frame["missing_start"] + i]
        weight, row_fraction = split_instance_weight(
            parent_instance["weight"],
            parent_instance["row_fraction"],
            parent_instance["retained_fraction"],
            state.nodes[node_index],
            params.min_row_fraction,
            params.weight_resolution,
        )
        state.destinations[i] = end if row_fraction > 0 else -1
        if row_fraction > 0:
            instances[end] = parent_instance
            instances[end]["weight"], instances[end]["row_fraction"] = weight, row_fraction
            frame["is_weighted"] = True
            end += 1
    frame["start"], frame["end"], frame["missing_end"] = start, end, frame["missing_start"]
    frame["free_start"] = max(frame["free_start"], end)

    class_weights = state.class_weights[node_index]
    for c in range(len(class_weights)):
        class_weights[c] = 0.0
    for i in range(start, end):
        class_weights[instances[i]["label"]] += instances[i]["weight"]
    state.nodes[node_index]["row_count"] = end - start


@jit_kernel
def partition_rows(state: PartitionState, frame: Any, values: Array, attribute_params: Array) -> int:
    """Reorder `frame`'s instances by the branch of its node's split, and return the number of branches.

    The branches are written to `state.branches`, `branch_weights` and `branch_starts`. `values` has shape
    (attribute_count, row_count).
    """
    instances, cursors, slot_weights = state.instances, state.slot_cursors, state.slot_weights
    node = state.nodes[frame["node"]]
    column, attribute = values[node["attribute"]], attribute_params[node["attribute"]]
    start, instance_count = frame["start"], frame["end"] - frame["start"]
    # The reads are scattered. A loop that does nothing else lets the CPU overlap their cache misses.
    for i in range(instance_count):
        state.scratch_values[i] = column[instances[start + i]["row"]]
    min_slot, max_slot = len(cursors), 0
    for i in range(instance_count):
        instance = instances[start + i]
        slot = select_branch(state.scratch_values[i], node, state.category_branches) + 1
        state.scratch_instances[i] = instance
        state.destinations[i] = slot
        cursors[slot] += 1
        slot_weights[slot] += instance["weight"]
        min_slot, max_slot = min(min_slot, slot if slot else min_slot), max(max_slot, slot)

    # A nominal split has branches only for the categories present, unless the known weight is 0.
    known_weight = 0.0
    for slot in range(min_slot, max_slot + 1):
        known_weight += slot_weights[slot]
    uses_all_branches = known_weight < EPSILON or not attribute["is_nominal"]
    if uses_all_branches:
        min_slot, max_slot = 1, 2 if node["category_count"] else attribute["branch_count"]
    position = start + cursors[0]
    cursors[0] = start
    branch_count = 0
    for slot in range(min_slot, max_slot + 1):
        if uses_all_branches or cursors[slot]:
            state.branches[branch_count] = slot - 1
            state.branch_weights[branch_count] = slot_weights[slot]
            state.branch_starts[branch_count] = position
            cursors[slot], position = position, position + cursors[slot]
            branch_count += 1
    state.branch_starts[branch_count] = position

    for i in range(instance_count):
        slot = state.destinations[i]
        instances[cursors[slot]] = state.scratch_instances[i]
        state.destinations[i] = slot << 32 | cursors[slot]
        cursors[slot] += 1
    for i in range(-1, branch_count):
        slot = state.branches[i] + 1 if i >= 0 else 0
        cursors[slot], slot_weights[slot] = 0, 0.0
    return branch_count


@jit_internal
def push_children(state: PartitionState, frame: Any, min_row_fraction: float) -> None:
    """Push a frame for each child of the node just partitioned, the last on top. This may overwrite `frame`."""
    node_index, start, missing_end = frame["node"], frame["start"], state.branch_starts[0]
    free_start, depth, is_weighted, config_mask = (
        frame["free_start"],
        frame["depth"],
        frame["is_weighted"],
        frame["config_mask"],
    )
    for i in range(start, missing_end):
        state.instances[i]["retained_fraction"] = compute_retained_fraction(
            state.nodes, node_index, state.instances[i]["row_fraction"], min_row_fraction
        )
    for i in range(state.nodes[node_index]["n_children"]):
        child = state.stack[state.usage[0]["frame_count"]]
        child["node"] = state.nodes[node_index]["first_child"] + i
        child["start"], child["end"] = state.branch_starts[i], state.branch_starts[i + 1]
        child["missing_start"], child["missing_end"] = start, missing_end
        child["free_start"], child["depth"], child["is_weighted"], child["is_visited"] = (
            free_start,
            depth + 1,
            is_weighted,
            False,
        )
        child["config_mask"] = config_mask
        state.usage[0]["frame_count"] += 1

"""Depth-first growth of a subtree from rows in one task's memory. Runs on executors.

Each attribute is sorted once. Splitting a node partitions every sorted column stably, so each child stays sorted.

Configurations that differ only in W have the same gains and split information, and usually select the same split. They
are grown as one tree until they disagree at a node. Those that disagree get a copy of it, linked by `next_config_node`.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from sparktree.arrays import Array
from sparktree.kernels.best_split import SPLIT, store_split
from sparktree.kernels.column_partition import (
    allocate_scratch_buffer,
    merge_missing_instances,
    partition_sorted_columns,
)
from sparktree.kernels.criteria import (
    TreeParams,
    can_split,
    choose_attribute,
    compute_average_gain,
    sum_weights,
)
from sparktree.kernels.jit import jit_internal, jit_kernel
from sparktree.kernels.partition import (
    PartitionState,
    collect_node_rows,
    create_partition_state,
    get_tree_arrays,
    grow_buffers,
    has_capacity,
    partition_rows,
    push_children,
)
from sparktree.kernels.sorted_columns import build_sorted_column, get_position, replace_position
from sparktree.kernels.splitter import score_attribute
from sparktree.kernels.tree_arrays import (
    TreeArrays,
    add_children,
    compute_leaf_errors,
    create_tree_arrays,
    extract_subtree,
    resize_array,
)
from sparktree.kernels.workspace import SplitWorkspace, create_split_workspace

MAX_CONFIGS = 31
"""The number of configurations that one growth can hold. Each takes a bit of a node's `config_mask`."""


def grow_depth_first(
    values: Array, instances: Array, class_count: int, depth: int, config_params: Array, params: TreeParams
) -> Iterator[TreeArrays]:
    """Grow a subtree from a node at `depth`, and return the unpruned tree of each configuration.

    `values` has shape (attribute_count, at least row_count), and element i of `instances` belongs to row i.
    `config_params` has the `ATTRIBUTE_PARAMS` of each configuration, in shape (config_count, attribute_count).
    """
    state = create_partition_state(create_tree_arrays(1, class_count), instances, config_params[0], depth)
    state.stack[0]["config_mask"] = (1 << len(config_params)) - 1
    # Missing values duplicate instances, so capacity is reserved for them. Unwritten capacity uses no physical memory,
    # whereas copying into a larger array would.
    columns = values[:, : len(instances)]
    divided_indices = np.flatnonzero(~config_params[0]["learns_missing_branch"])
    capacity_factor = 2 if any(np.isnan(columns[index].min(initial=0)) for index in divided_indices) else 1
    sorted_columns: Array = np.empty((len(values), capacity_factor * len(instances)), np.int64)
    labels = instances["label"].astype(np.int16)  # converted once, instead of by each `build_sorted_column`
    for column, sorted_column in zip(columns, sorted_columns, strict=True):
        build_sorted_column(column, labels, sorted_column[: len(column)])
    workspace = create_split_workspace(len(instances), class_count, config_params[0])
    scores, splits = np.empty((3, len(values))), np.empty(len(values), SPLIT)
    scratch_buffer = allocate_scratch_buffer(len(instances))
    while not _grow_nodes(
        state, sorted_columns, values, config_params, params, workspace, scores, splits, scratch_buffer
    ):
        state = grow_buffers(state)
        if len(state.instances) > sorted_columns.shape[1]:
            sorted_columns = resize_array(sorted_columns, len(state.instances), axis=1)
    shared_tree = get_tree_arrays(state)
    return (extract_subtree(shared_tree, config_index=index) for index in range(len(config_params)))


@jit_kernel
def _grow_nodes(
    state: PartitionState,
    sorted_columns: Array,
    values: Array,
    config_params: Array,
    params: TreeParams,
    workspace: SplitWorkspace,
    scores: Array,
    splits: Array,
    scratch_buffer: Array,
) -> bool:
    """Grow the nodes on `state.stack`. Return False if a buffer is too small; the call can resume after `grow_buffers`.

    `scores`, of shape (3, attribute_count), and `splits`, a SPLIT record per attribute, are scratch buffers.
    """
    gains, split_infos, selection_scores = scores[0], scores[1], scores[2]
    instances, usage, required = state.instances, state.usage[0], state.usage[1]
    while usage["frame_count"]:
        frame = state.stack[usage["frame_count"] - 1]
        # Children are visited in reverse order, so a node may overwrite the instances that follow its range.
        required["category_count"] = usage["category_count"] + len(workspace.category_branches)
        if not has_capacity(state, frame, frame["start"]) or required["category_count"] > len(state.category_branches):
            return False
        usage["frame_count"] -= 1
        known_end, missing_start, missing_end = frame["end"], frame["missing_start"], frame["missing_end"]
        collect_node_rows(state, frame, frame["start"], params)
        start, end = frame["start"], frame["end"]
        node, class_weights = state.nodes[frame["node"]], state.class_weights[frame["node"]]
        node["errors"] = compute_leaf_errors(class_weights)
        if not can_split(class_weights, frame["depth"], params):
            continue

        # Score every attribute once, for all configurations that have this node.
        first_config = 0
        while not frame["config_mask"] >> first_config & 1:
            first_config += 1
        attribute_params = config_params[first_config]
        weights = state.scratch_values[: end - start if frame["is_weighted"] else 0]
        for i in range(len(weights)):
            weights[i] = instances[start + i]["weight"]
        for a in range(len(attribute_params)):
            sorted_column = sorted_columns[a, start:end]
            if end > known_end:
                merge_missing_instances(
                    sorted_column,
                    known_end - start,
                    sorted_columns[a, missing_start:missing_end],
                    missing_start,
                    state.destinations,
                    scratch_buffer,
                )
            score_attribute(
                splits[a],
                sorted_column,
                instances,
                values[a],
                start,
                weights,
                len(sorted_column),
                class_weights,
                attribute_params[a],
                params,
                workspace,
            )
            gains[a], split_infos[a] = splits[a]["gain"], splits[a]["split_info"]

        # Select the split. The configurations that select another attribute revisit this node later.
        total_weight = sum_weights(class_weights)
        average_gain = compute_average_gain(gains, attribute_params)
        best_attribute = choose_attribute(
            gains, split_infos, attribute_params, average_gain, average_gain, total_weight, params, selection_scores
        )
        other_configs: Any = np.int64(0)  # a literal 0 would make numba compile `_split_configs` twice
        for config_index in range(first_config + 1, len(config_params)):
            if frame["config_mask"] >> config_index & 1:
                other_configs |= (
                    choose_attribute(
                        gains,
                        split_infos,
                        config_params[config_index],
                        average_gain,
                        average_gain,
                        total_weight,
                        params,
                        selection_scores,
                    )
                    != best_attribute
                ) << config_index
        if other_configs:
            if not has_capacity(state, frame, end):
                usage["frame_count"] += 1  # `collect_node_rows` is idempotent, so the frame can be revisited
                return False
            _split_configs(state, sorted_columns, other_configs)
            frame = state.stack[usage["frame_count"]]
            start, end = frame["start"], frame["end"]
        if best_attribute < 0:
            continue

        # Store the split, partition the instances by branch, and push the children.
        split = splits[best_attribute]
        store_split(node, best_attribute, split, total_weight, usage["category_count"])
        if split["category_count"]:  # scored again, because later attributes have overwritten its subsets
            score_attribute(
                split,
                sorted_columns[best_attribute, start:end],
                instances,
                values[best_attribute],
                start,
                weights,
                end - start,
                class_weights,
                attribute_params[best_attribute],
                params,
                workspace,
            )
            for i in range(split["category_count"]):
                state.category_branches[usage["category_count"] + i] = workspace.category_branches[i]
            usage["category_count"] += split["category_count"]
        child_count = partition_rows(state, frame, values, attribute_params)
        add_children(state.nodes, frame["node"], usage["node_count"], state.branches, state.branch_weights, child_count)
        usage["node_count"] += child_count
        if frame["depth"] + 1 < params.max_depth:
            partition_sorted_columns(sorted_columns, start, end, child_count, state, scratch_buffer)
        push_children(state, frame, params.min_row_fraction)
    return True


@jit_internal
def _split_configs(state: PartitionState, sorted_columns: Array, other_configs: int) -> None:
    """Push the frame that was just popped again, for the configurations in the bit mask `other_configs`.

    A copy of the frame and its instances, for the remaining configurations, is left just above the top of the stack.
    """
    usage = state.usage[0]
    requeued_frame, frame_copy = state.stack[usage["frame_count"]], state.stack[usage["frame_count"] + 1]
    state.stack[usage["frame_count"] + 1] = requeued_frame
    start, size = requeued_frame["start"], requeued_frame["end"] - requeued_frame["start"]
    for i in range(start, start + size):
        state.instances[i + size] = state.instances[i]
    for sorted_column in sorted_columns:
        for i in range(start, start + size):
            sorted_column[i + size] = replace_position(sorted_column[i], get_position(sorted_column[i]) + size)
    frame_copy["start"], frame_copy["end"], frame_copy["config_mask"] = (
        start + size,
        start + 2 * size,
        requeued_frame["config_mask"] & ~other_configs,
    )

    node = state.nodes[requeued_frame["node"]]
    state.nodes[usage["node_count"]] = node
    node["config_mask"], node["next_config_node"] = frame_copy["config_mask"], usage["node_count"]
    requeued_frame["node"], requeued_frame["config_mask"] = usage["node_count"], other_configs
    usage["node_count"] += 1
    usage["frame_count"] += 1

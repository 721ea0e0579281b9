"""C4.5's collapsing, pessimistic pruning and subtree raising. Runs on the driver and on executors."""

import math
from typing import Any

import numpy as np

from sparktree.arrays import Array
from sparktree.kernels.criteria import TreeParams, sum_weights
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
from sparktree.kernels.routing import select_branch
from sparktree.kernels.tree_arrays import (
    TreeArrays,
    add_children,
    compute_leaf_errors,
    copy_split,
    extract_subtree,
    find_child,
    make_leaf,
)
from sparktree.model.tree import EPSILON, LEAF
from sparktree.tree_learner.context import TrainingContext

_COLLAPSE_MARGIN = 1e-3
_PRUNING_MARGIN = 0.1
_OUT_OF_CAPACITY = -1.0


@jit_kernel
def collapse_tree(nodes: Array, class_weights: Array) -> None:
    """Make a leaf of each split whose leaves have at least as many training errors as it would have as a leaf.

    Children must follow their parents in `nodes`. Afterwards, each node's `errors` is the sum over its unpruned leaves.
    """
    for i in range(len(nodes) - 1, -1, -1):
        node = nodes[i]
        if node["attribute"] != LEAF:
            node["errors"] = _sum_child_errors(nodes, node)
            if node["errors"] >= compute_leaf_errors(class_weights[i]) - _COLLAPSE_MARGIN and not node["is_forced"]:
                make_leaf(nodes, i)


def estimate_errors(total_weights: Array, errors: Array, params: TreeParams) -> Array:
    """Return each of `total_weights` times the upper confidence limit of its error rate, given its `errors`."""
    estimates = np.empty(len(total_weights))
    _fill_error_estimates(total_weights, errors, params, estimates)
    return estimates


@jit_kernel
def _fill_error_estimates(total_weights: Array, errors: Array, params: TreeParams, estimates: Array) -> None:
    for i in range(len(total_weights)):
        estimates[i] = _compute_pessimistic_errors(total_weights[i], errors[i], params)


@jit_internal
def estimate_leaf_errors(class_weights: Array, params: TreeParams) -> float:
    """Return the pessimistic error estimate of a leaf with `class_weights`, of shape (class_count,)."""
    return _compute_pessimistic_errors(sum_weights(class_weights), compute_leaf_errors(class_weights), params)


@jit_kernel
def _compute_pessimistic_errors(total_weight: float, errors: float, params: TreeParams) -> float:
    """Return `total_weight` times the upper confidence limit of the error rate `errors / total_weight`."""
    if total_weight < EPSILON:
        return 0.0
    if params.confidence > 0.5:
        return errors
    if errors >= 1:
        return errors + _compute_added_errors(total_weight, errors, params.z_score)
    # The limit is exact for no errors, and is interpolated between that and one error.
    base_errors = total_weight * (1 - params.confidence ** (1 / total_weight))
    return errors + base_errors + errors * (_compute_added_errors(total_weight, 1.0, params.z_score) - base_errors)


@jit_internal
def _compute_added_errors(total_weight: float, errors: float, z: float) -> float:
    """Return what the Wilson upper limit at the z-score `z`, with continuity correction, adds to `errors`."""
    if errors + 0.5 >= total_weight:
        return max(total_weight - errors, 0.0)
    rate = (errors + 0.5) / total_weight
    margin = z * math.sqrt(rate * (1 - rate) / total_weight + z * z / (4 * total_weight * total_weight))
    return total_weight * (rate + z * z / (2 * total_weight) + margin) / (1 + z * z / total_weight) - errors


@jit_internal
def _sum_child_errors(nodes: Array, node: Any) -> float:
    errors = 0.0
    for child in range(node["first_child"], node["first_child"] + node["n_children"]):
        errors += nodes[child]["errors"]
    return errors


def prune_pessimistically(
    tree_arrays: TreeArrays, values: Array, instances: Array, context: TrainingContext
) -> TreeArrays:
    """Return `tree_arrays` pruned pessimistically. Subtree raising is skipped if the root's `instances` are empty."""
    inverse_class_weights = context.remove_class_weights(np.ones(context.class_count))
    params = context.params if len(instances) else context.params._replace(max_raising_rows=0)
    state = create_partition_state(tree_arrays, instances, context.attribute_params, 0)
    while not _prune_nodes(state, values, context.attribute_params, inverse_class_weights, params):
        state = grow_buffers(state)
    return extract_subtree(get_tree_arrays(state))


@jit_kernel
def _prune_nodes(
    state: PartitionState, values: Array, attribute_params: Array, inverse_class_weights: Array, params: TreeParams
) -> bool:
    """Prune the nodes on `state.stack` in post-order, by the estimated errors of three alternatives.

    A node becomes a leaf, is replaced by its largest child's subtree, or is kept. Return False if a buffer is too
    small; the call can resume after `grow_buffers`.
    """
    nodes, usage = state.nodes, state.usage[0]
    while usage["frame_count"]:
        frame = state.stack[usage["frame_count"] - 1]
        node = nodes[frame["node"]]
        leaf_errors = estimate_leaf_errors(state.class_weights[frame["node"]], params)
        if node["attribute"] == LEAF:
            node["errors"] = leaf_errors
            usage["frame_count"] -= 1
            continue

        if not frame["is_visited"]:
            if not has_capacity(state, frame, _get_collection_start(frame)):
                return False
            if params.max_raising_rows > 0:
                collect_node_rows(state, frame, _get_collection_start(frame), params)
                partition_rows(state, frame, values, attribute_params)
            else:
                for i in range(node["n_children"] + 1):
                    state.branch_starts[i] = 0
            node["has_missing_values"] = state.branch_starts[0] > frame["start"]
            frame["is_visited"] = True
            push_children(state, frame, params.min_row_fraction)
            continue

        for child in range(node["first_child"], node["first_child"] + node["n_children"]):
            node["has_missing_values"] |= nodes[child]["has_missing_values"] and nodes[child]["attribute"] != LEAF
        tree_errors = _sum_child_errors(nodes, node)
        raised_errors = math.inf
        trial_root = usage["node_count"]
        largest_child = _find_largest_child(state.class_weights, node)
        if nodes[largest_child]["attribute"] != LEAF and _is_raisable(state, frame, inverse_class_weights, params):
            # The incremental estimate can only rule raising out. On an unbalanced tree it saves a factor of the depth.
            is_incremental = not node["has_missing_values"]
            raised_errors = _estimate_raised_errors(
                state, largest_child, is_incremental, values, attribute_params, params
            )
            if (
                is_incremental
                and raised_errors != _OUT_OF_CAPACITY
                and raised_errors <= tree_errors + 2 * _PRUNING_MARGIN
            ):
                # A literal False would make numba compile `_estimate_raised_errors` twice.
                usage["node_count"], is_incremental = trial_root, not is_incremental
                raised_errors = _estimate_raised_errors(
                    state, largest_child, is_incremental, values, attribute_params, params
                )
            if raised_errors == _OUT_OF_CAPACITY:
                return False

        if leaf_errors - min(tree_errors, raised_errors) - _PRUNING_MARGIN < EPSILON and not node["is_forced"]:
            make_leaf(nodes, frame["node"])
            usage["node_count"] = trial_root
        elif raised_errors - tree_errors - _PRUNING_MARGIN < EPSILON:
            copy_split(nodes, trial_root, frame["node"])
            node["first_child"], node["n_children"] = nodes[trial_root]["first_child"], nodes[trial_root]["n_children"]
            frame["is_visited"] = False
        else:
            node["errors"] = tree_errors
            usage["node_count"] = trial_root
            usage["frame_count"] -= 1
    return True


@jit_internal
def _is_raisable(state: PartitionState, frame: Any, inverse_class_weights: Array, params: TreeParams) -> bool:
    """Return whether at most `params.max_raising_rows` rows reach the node of `frame`, wholly or in part."""
    if state.nodes[frame["node"]]["row_count"] > params.max_raising_rows:
        return False
    row_count = 0.0
    for instance in state.instances[frame["start"] : frame["end"] if params.counts_raising_rows_by_weight else 0]:
        row_count += instance["weight"] / instance["row_fraction"] * inverse_class_weights[instance["label"]]
    return row_count < params.max_raising_rows + 0.5


@jit_internal
def _get_collection_start(frame: Any) -> int:
    """Return the position at which to collect the instances of `frame`.

    A parent needs its instances again after its children, so a child that also receives missing values is copied.
    """
    return frame["free_start"] if frame["missing_end"] > frame["missing_start"] else frame["start"]


@jit_internal
def _find_largest_child(class_weights: Array, node: Any) -> int:
    """Return the index of the heaviest child of `node`. Ties go to the last."""
    largest_child: int = node["first_child"] + 0
    for child in range(node["first_child"], node["first_child"] + node["n_children"]):
        if sum_weights(class_weights[largest_child]) - sum_weights(class_weights[child]) < EPSILON:
            largest_child = child
    return largest_child


@jit_internal
def _estimate_raised_errors(
    state: PartitionState, child: int, is_incremental: bool, values: Array, attribute_params: Array, params: TreeParams
) -> float:
    """Return the estimated errors if all instances of the top frame were routed through the subtree of `child`.

    A copy of that subtree, with the resulting weights, is appended to `state.nodes`. If `is_incremental`, only the
    other children's instances are routed, and are added to the leaves' current weights. That is valid only while no
    instance is divided, so the result is 0 at the first missing value. It is `_OUT_OF_CAPACITY` if a buffer is full.
    """
    nodes, class_weights, frames, usage = state.nodes, state.class_weights, state.stack, state.usage[0]
    node_count, frame_count = usage["node_count"], usage["frame_count"]
    parent = frames[frame_count - 1]
    if not has_capacity(state, parent, parent["free_start"] if is_incremental else parent["start"]):
        return _OUT_OF_CAPACITY
    frames[frame_count] = parent
    if is_incremental:
        _select_other_branches(state, frames[frame_count], nodes[child]["branch"], values)
    frames[frame_count]["node"], frames[frame_count]["source_node"] = node_count, child
    usage["node_count"] += 1
    usage["frame_count"] += 1

    errors = nodes[child]["errors"] if is_incremental else 0.0
    while usage["frame_count"] > frame_count:
        frame = frames[usage["frame_count"] - 1]
        if not has_capacity(state, frame, _get_collection_start(frame)):
            usage["node_count"], usage["frame_count"] = node_count, frame_count
            return _OUT_OF_CAPACITY
        if is_incremental and frame["missing_end"] > frame["missing_start"]:
            usage["frame_count"] = frame_count
            return 0.0
        usage["frame_count"] -= 1
        collect_node_rows(state, frame, _get_collection_start(frame), params)
        node, source = frame["node"], frame["source_node"]
        if source < 0 or nodes[source]["attribute"] == LEAF or sum_weights(class_weights[node]) < EPSILON:
            if is_incremental and source >= 0:
                if nodes[source]["attribute"] != LEAF:
                    continue  # no instance reaches this subtree, so its errors are unchanged
                errors -= nodes[source]["errors"]
                for c in range(class_weights.shape[1]):
                    class_weights[node, c] += class_weights[source, c]
            errors += estimate_leaf_errors(class_weights[node], params)
            continue
        copy_split(nodes, source, node)
        child_count = partition_rows(state, frame, values, attribute_params)
        add_children(nodes, node, usage["node_count"], state.branches, state.branch_weights, child_count)
        usage["node_count"] += child_count
        push_children(state, frame, params.min_row_fraction)
        for i in range(child_count):
            frames[usage["frame_count"] - child_count + i]["source_node"] = find_child(nodes, source, state.branches[i])
    return errors


@jit_internal
def _select_other_branches(state: PartitionState, frame: Any, branch: int, values: Array) -> None:
    """Point `frame` at copies of those of its instances that do not take `branch` at its node's split."""
    node, end = state.nodes[frame["node"]], frame["free_start"]
    for i in range(frame["start"], frame["end"]):
        if select_branch(values[node["attribute"], state.instances[i]["row"]], node, state.category_branches) != branch:
            state.instances[end] = state.instances[i]
            end += 1
    frame["start"], frame["end"], frame["free_start"] = frame["free_start"], end, end

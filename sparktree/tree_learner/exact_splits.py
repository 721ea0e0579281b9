"""The exact threshold search for a numeric attribute at a large node, whose values no single task holds.

The driver groups the node's bins into value ranges. Tasks send each range's class weights per distinct value to one
reducer, which scans them, starting from the class weights that the histogram has below the range. Only the number of
candidate thresholds and the best few are returned to the driver.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np

from sparktree.arrays import Array
from sparktree.dataset.blocks import Block
from sparktree.dataset.encoded_columns import downcast_array
from sparktree.errors import DataError
from sparktree.kernels.numeric_split import scan_thresholds
from sparktree.kernels.sorted_columns import MAX_COLUMN_LENGTH, build_sorted_column, collect_weights, create_instances
from sparktree.kernels.tree_arrays import TreeArrays
from sparktree.kernels.workspace import create_split_workspace
from sparktree.model.tree import EPSILON
from sparktree.tree_learner.context import TrainingContext, iter_group_indices, route_blocks
from sparktree.tree_learner.histogram import Histogram

VALUE_RANGE_ROWS = 500_000

ValueCounts = tuple[Array, Array, Array]
"""Parallel arrays of values, class indices and weights."""

ScanResult = tuple[int, Array]
"""The number of valid thresholds in a range, and the `SplitWorkspace.candidates` that may be the attribute's best."""


@dataclass(frozen=True)
class ValueRange:
    """Consecutive bins of one attribute at one node, which one reducer scans."""

    node_slot: int  # the node's index among the active nodes
    attribute_index: int
    row_count: int
    max_value: float
    next_value: float | None  # the least value of the next range, or None for the last range
    class_weights_below: list[Array]  # for each `MissingPlacement`, of the rows with a lower value, (class_count,)
    known_class_weights: Array  # (class_count,), of all the node's rows that take one branch
    total_weight: float


def build_value_ranges(
    context: TrainingContext, node_slot: int, attribute_index: int, histogram: Histogram
) -> list[ValueRange]:
    """Divide `histogram`, of `attribute_index` at `node_slot`, into ranges of about `VALUE_RANGE_ROWS` rows."""
    if context.params.uses_running_best or context.params.selects_threshold_by_ratio:
        # One range: the running best depends on every lower threshold, and the ratio on the number of all thresholds.
        starts = [0]
        if histogram.row_counts.sum() > MAX_COLUMN_LENGTH:
            raise DataError(
                f"Options 'compat' and threshold_by='ratio' support at most {MAX_COLUMN_LENGTH:,} rows. "
                "Remove them, or use fewer rows."
            )
    else:
        starts = histogram.find_range_starts(VALUE_RANGE_ROWS).tolist()
    bin_count = len(histogram.min_values)
    class_weights_below = np.cumsum(histogram.bin_class_weights, axis=0) - histogram.bin_class_weights
    known_class_weights, placements = histogram.list_missing_placements(
        context.attribute_params[attribute_index]["learns_missing_branch"]
    )
    return [
        ValueRange(
            node_slot,
            attribute_index,
            row_count=int(histogram.row_counts[start:end].sum()),
            max_value=histogram.max_values[end - 1],
            next_value=histogram.min_values[end] if end < bin_count else None,
            class_weights_below=[
                class_weights_below[start] + placement.class_weights_below for placement in placements
            ],
            known_class_weights=known_class_weights,
            total_weight=float(histogram.class_weights.sum()),
        )
        for start, end in zip(starts, [*starts[1:], bin_count], strict=True)
    ]


def group_value_ranges(value_ranges: list[ValueRange]) -> Iterator[tuple[tuple[int, int], Iterator[int]]]:
    """Yield each (node slot, attribute index) with the indices of its `value_ranges`, which must be adjacent."""
    return groupby(
        range(len(value_ranges)), lambda key: (value_ranges[key].node_slot, value_ranges[key].attribute_index)
    )


def count_range_values(
    context: TrainingContext,
    partial_tree: TreeArrays,
    active_nodes: list[int],
    value_ranges: list[ValueRange],
    blocks: Iterable[Block],
) -> Iterator[tuple[int, ValueCounts]]:
    """Yield the value counts of each of `blocks` for each of `value_ranges`, keyed by the range's index."""
    keys_by_slot: dict[int, list[tuple[int, list[int]]]] = {}
    for (node_slot, attribute_index), range_indices in group_value_ranges(value_ranges):
        keys_by_slot.setdefault(node_slot, []).append((attribute_index, list(range_indices)))
    for routed in route_blocks(context, partial_tree, active_nodes, blocks):
        for node_slot, instance_indices in iter_group_indices(np.arange(len(active_nodes)), routed.node_slots):
            if node_slot not in keys_by_slot:
                continue
            row_indices, labels, weights = (
                routed.instances[field][instance_indices] for field in ("row", "label", "weight")
            )
            labels, weights = labels.astype(np.min_scalar_type(context.class_count)), downcast_array(weights)
            for attribute_index, keys in keys_by_slot[node_slot]:
                counts = _count_values(
                    routed.decode_column(attribute_index).take(row_indices), labels, weights, context.class_count
                )
                ends = np.searchsorted(counts[0], np.array([value_ranges[key].max_value for key in keys]), side="right")
                for key, start, end in zip(keys, [0, *ends[:-1]], ends, strict=True):
                    if end > start:
                        yield key, (counts[0][start:end], counts[1][start:end], counts[2][start:end])


def _count_values(values: Array, labels: Array, weights: Array, class_count: int) -> ValueCounts:
    """Return the non-missing `values`, sorted. If at most half are distinct, sum `weights` per value and class."""
    known_indices = np.flatnonzero(~np.isnan(values))
    order = known_indices[np.argsort(values[known_indices].astype(np.float64, copy=False))]
    values, labels, weights = values[order], labels[order], weights[order]
    is_new_value = np.ones(len(values), bool)
    is_new_value[1:] = values[1:] != values[:-1]
    if is_new_value.sum() * 2 > len(values):
        return values, labels, weights
    cells, cell_positions = np.unique((np.cumsum(is_new_value) - 1) * class_count + labels, return_inverse=True)
    return (
        values[is_new_value][cells // class_count],
        (cells % class_count).astype(labels.dtype),
        downcast_array(np.bincount(cell_positions, weights)),
    )


def scan_value_range(
    context: TrainingContext, value_ranges: list[ValueRange], key: int, value_counts: list[ValueCounts]
) -> list[ScanResult]:
    """Scan `value_ranges[key]`, whose values are in `value_counts`, for each placement of the missing values."""
    value_range = value_ranges[key]
    if value_range.next_value is not None:
        # An entry of weight 0 makes the boundary with the next range an ordinary candidate threshold.
        value_counts = [*value_counts, (np.array([value_range.next_value]), np.zeros(1, np.uint8), np.zeros(1))]
    values, labels, weights = (np.concatenate(parts, dtype=np.float64) for parts in zip(*value_counts, strict=True))
    sorted_column = np.empty(len(values), np.int64)
    build_sorted_column(values, labels, sorted_column)
    workspace = create_split_workspace(len(sorted_column), context.class_count, context.attribute_params[:0])
    workspace.known_class_weights[:] = value_range.known_class_weights
    collect_weights(sorted_column, 0, weights, workspace.instance_weights)
    instances, results = create_instances(labels, weights), []
    for class_weights_below in value_range.class_weights_below:
        workspace.left_class_weights[:] = class_weights_below
        weight_above = value_range.known_class_weights.sum() - class_weights_below.sum() - weights.sum()
        threshold_count, candidate_count = scan_thresholds(
            sorted_column,
            instances,
            values,
            workspace.instance_weights,
            weight_above,
            value_range.total_weight,
            context.attribute_params[value_range.attribute_index]["gain_exponent"],
            context.params,
            workspace,
        )
        results.append((threshold_count, workspace.candidates[:, :candidate_count].copy()))
    return results


class BalancedThreshold(NamedTuple):
    """A threshold between two adjacent values. Of several, the least is the most balanced."""

    imbalance: float  # the difference between the weights of the branches
    lower_value: float
    upper_value: float
    left_weight: float


def find_balanced_threshold(
    context: TrainingContext, value_ranges: list[ValueRange], key: int, value_counts: list[ValueCounts]
) -> BalancedThreshold | None:
    """Return the most balanced threshold of `value_ranges[key]` within `min_cases`. Missing values count as highest."""
    value_range = value_ranges[key]
    all_values, _, weights = (np.concatenate(parts, dtype=np.float64) for parts in zip(*value_counts, strict=True))
    values, positions = np.unique(all_values, return_inverse=True)
    if value_range.next_value is not None:
        values = np.append(values, value_range.next_value)
    left_weights = (
        value_range.class_weights_below[-1].sum() + np.bincount(positions, weights).cumsum()[: len(values) - 1]
    )
    known_weight = value_range.known_class_weights.sum()
    imbalances = abs(known_weight - 2 * left_weights)
    if known_weight - imbalances.min(initial=known_weight) < 2 * (context.params.min_cases - EPSILON):
        return None
    best = int(imbalances.argmin())
    return BalancedThreshold(imbalances[best], values[best], values[best + 1], left_weights[best])

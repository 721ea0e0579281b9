"""The shuffle that brings all rows of each small node to one task. Runs on the driver and on executors.

The driver assigns the nodes to partitions of about equal cost. Mappers route their blocks and emit row batches, and
each partition's reducer collects its nodes' rows and runs a task function on each node.
"""

import ctypes
import heapq
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from sparktree.arrays import Array
from sparktree.dataset.blocks import Block, batch_by_row_count
from sparktree.dataset.dataset import Dataset, Mapper, Result
from sparktree.dataset.encoded_columns import downcast_array
from sparktree.errors import DataError
from sparktree.kernels.sorted_columns import INSTANCE, MAX_COLUMN_LENGTH, create_instances
from sparktree.kernels.tree_arrays import TreeArrays, create_tree_arrays
from sparktree.tree_learner.context import TrainingContext, get_routing_columns, iter_group_indices, route_blocks

TASK_BYTES = 600_000_000
"""The memory limit for the node that a task grows. With Python and its libraries, a worker stays under 1 GiB."""

_CLASS_BYTES = 48
_INCLUDED_CLASSES = 4
_PARTITION_ROWS_FACTOR = 1.5  # a partition can exceed one node's row limit, because waiting nodes need half the memory
_ROW_BATCH_SIZE = 2000  # mean rows per `RowBatch`; with many partitions, a batch combines several blocks
_TRIM_HEAP_VALUE_COUNT = 10_000_000
_MIN_SUBTREE_ROWS = 20_000
_PARTITIONS_PER_CORE = 3
_MMAP_THRESHOLD_BYTES = 31 << 20


class OpenNode(NamedTuple):
    """A node that has not been split yet."""

    node_index: int
    depth: int
    row_count: int  # an upper bound, for which its task allocates buffers
    impurity: float = 1.0  # approximately its entropy over the root's, which predicts its growth time


SubtreeTask = Callable[[OpenNode, Array, Array], Result]
"""A function of a node, its values, of shape (attribute_count, at least row_count), and its instances."""


class RowBatch(NamedTuple):
    """Instances that are sent to one partition, sorted by node slot, with their attribute values."""

    node_slots: Array
    labels: Array
    weights: Array
    row_fractions: Array
    columns: list[Array]


def compute_max_task_rows(context: TrainingContext) -> int:
    """Return how many rows one task can grow a tree from within `TASK_BYTES`.

    Each row stores a value and a sort key per attribute. A noisy tree has about one node per row, with a float64 per
    class, and is copied while it is pruned. The constant term covers the first `_INCLUDED_CLASSES` classes.
    """
    class_bytes = _CLASS_BYTES * max(context.class_count - _INCLUDED_CLASSES, 0)
    return TASK_BYTES // (18 * len(context.attribute_params) + class_bytes + 140)


def choose_subtree_rows(context: TrainingContext, dataset: Dataset, depth: int) -> int:
    """Return the row count of the largest node at `depth` to grow in one task.

    That is half the rows per core, which keeps all cores busy, plus an allowance for the cost of another level.
    Splitting a node saves at most half its time, and an unbalanced tree can lose few rows per level for dozens of
    levels, so the allowance is the rows that a task could grow in the time of `depth + 2` levels. The result is at
    least `_MIN_SUBTREE_ROWS`, unless fewer rows fit in a task's memory.
    """
    allowance = (depth + 2) * dataset.level_cost / len(context.attribute_params)
    balanced_rows = context.row_count / (2 * dataset.core_count) + allowance
    return int(min(compute_max_task_rows(context), max(balanced_rows, _MIN_SUBTREE_ROWS)))


def run_subtree_tasks(
    job_name: str,
    dataset: Dataset,
    context: TrainingContext,
    partial_tree: TreeArrays,
    local_nodes: list[OpenNode],
    attribute_indices: list[int],
    task: SubtreeTask[Result],
) -> dict[int, Result]:
    """Run `task` on each of `local_nodes` that has rows, and return the results by node index.

    Only the values of `attribute_indices` are shuffled; those of the other attributes are uninitialized.
    """
    if not local_nodes:
        return {}
    if max(node.row_count for node in local_nodes) > MAX_COLUMN_LENGTH:
        raise DataError(f"A task supports at most {MAX_COLUMN_LENGTH:,} rows. Lower 'subtree_rows' and 'raising_rows'.")
    partition_indices = _partition_nodes(
        local_nodes, dataset.core_count, _PARTITION_ROWS_FACTOR * compute_max_task_rows(context)
    )
    partition_count = int(partition_indices.max()) + 1
    dataset = dataset.select_columns([*get_routing_columns(context, partial_tree.nodes), *attribute_indices])
    results = dataset.stream_by_key(
        job_name,
        partial(_emit_row_batches, context, partial_tree, local_nodes, partition_indices, attribute_indices),
        partial(_run_partition_tasks, context, local_nodes, attribute_indices, [task] * partition_count),
        partition_count,
    )
    return {node_index: result for key in sorted(results) for node_index, result in results[key].items()}


def run_replicated_tasks(
    job_name: str, dataset: Dataset, context: TrainingContext, tasks: Sequence[SubtreeTask[Result]]
) -> list[Result]:
    """Run each of `tasks` on all rows of `dataset`, in a separate partition, and return the results in order."""
    root_nodes, attribute_indices = [OpenNode(0, 0, context.row_count)], list(range(len(context.attribute_params)))
    mapper = partial(
        _emit_row_batches,
        context,
        create_tree_arrays(1, context.class_count),
        root_nodes,
        np.zeros(1, int),
        attribute_indices,
    )
    results = dataset.stream_by_key(
        job_name,
        partial(_replicate_rows, mapper, len(tasks)),
        partial(_run_partition_tasks, context, root_nodes, attribute_indices, tasks),
        len(tasks),
    )
    return [results[key][0] for key in range(len(tasks))]


def _replicate_rows(mapper: Mapper, key_count: int, blocks: Iterable[Block]) -> Iterator[tuple[int, RowBatch]]:
    return ((key, row_batch) for _, row_batch in mapper(blocks) for key in range(key_count))


def _partition_nodes(local_nodes: list[OpenNode], core_count: int, max_rows: float) -> Array:
    """Return a partition index for each of `local_nodes`, such that the partitions have about equal costs.

    No partition is much cheaper than the most expensive node, or has over `max_rows` rows unless a single node does.
    A partition count above `core_count` is rounded to a multiple of it, so that the last tasks also use every core.
    """
    row_counts = [node.row_count for node in local_nodes]
    costs = [node.row_count * math.log2(node.row_count + 2) * (1 + node.impurity) for node in local_nodes]
    partition_count = min(
        _PARTITIONS_PER_CORE * core_count,
        math.ceil(sum(row_counts) / _MIN_SUBTREE_ROWS),
        round(sum(costs) / max(*costs, 1) + 0.3),
    )
    partition_count -= partition_count % core_count if partition_count > core_count else 0
    partition_count = max(partition_count, math.ceil(sum(row_counts) / max_rows), 1)
    while True:
        partition_count += -partition_count % core_count if partition_count > core_count else 0  # rounds up
        partition_count = min(partition_count, len(local_nodes))
        partition_indices = assign_to_partitions(costs, partition_count)
        largest_rows = np.bincount(partition_indices, row_counts).max()
        if partition_count == len(local_nodes) or largest_rows <= max(max_rows, *row_counts):
            return partition_indices
        partition_count += partition_count // 16 + 1


def assign_to_partitions(costs: Sequence[float], partition_count: int) -> Array:
    """Return a partition index for each of `costs`, by longest-processing-time scheduling.

    Each cost, in descending order, goes to the least loaded partition. The largest costs therefore also start first.
    """
    loads = [(0.0, partition_index) for partition_index in range(partition_count)]
    partition_indices = np.empty(len(costs), np.int64)
    for index in sorted(range(len(costs)), key=lambda index: -costs[index]):
        load, partition_indices[index] = loads[0]
        heapq.heapreplace(loads, (load + costs[index], loads[0][1]))
    return partition_indices


def _emit_row_batches(
    context: TrainingContext,
    partial_tree: TreeArrays,
    local_nodes: list[OpenNode],
    partition_indices: Array,
    attribute_indices: list[int],
    blocks: Iterable[Block],
) -> Iterator[tuple[int, RowBatch]]:
    """Route `blocks` to `local_nodes`, and yield their instances in row batches, keyed by partition index."""
    routed_blocks = route_blocks(context, partial_tree, [node.node_index for node in local_nodes], blocks)
    batch_size = _ROW_BATCH_SIZE * (int(partition_indices.max()) + 1)
    for batch in batch_by_row_count(routed_blocks, lambda routed: len(routed.instances), batch_size):
        instances = _concatenate_arrays([routed.instances for routed in batch])
        node_slots = _concatenate_arrays([routed.node_slots for routed in batch])
        row_offsets = np.cumsum([0, *(routed.block.row_count for routed in batch[:-1])])
        row_indices = instances["row"] + np.repeat(row_offsets, [len(routed.instances) for routed in batch])
        columns = [
            _concatenate_arrays([routed.decode_column(index) for routed in batch]) for index in attribute_indices
        ]
        for partition_index, positions in iter_group_indices(partition_indices, node_slots):
            slots = node_slots[positions].astype(np.min_scalar_type(len(local_nodes)))
            order = np.argsort(slots, kind="stable")
            positions = positions[order]
            labels, weights, fractions = (
                downcast_array(instances[field][positions].astype(np.float64))
                for field in ("label", "weight", "row_fraction")
            )
            selected_rows = row_indices[positions]
            yield (
                partition_index,
                RowBatch(slots[order], labels, weights, fractions, [column.take(selected_rows) for column in columns]),
            )


def _concatenate_arrays(parts: list[Array]) -> Array:
    return parts[0] if len(parts) == 1 else np.concatenate(parts, dtype=np.result_type(*parts))


def _run_partition_tasks(
    context: TrainingContext,
    local_nodes: list[OpenNode],
    attribute_indices: list[int],
    tasks: Sequence[SubtreeTask[Result]],
    key: int,
    row_batches: Iterable[RowBatch],
) -> dict[int, Result]:
    """Run `tasks[key]` on each node in the `row_batches` of partition `key`, and return the results by node index."""
    if sum(node.row_count for node in local_nodes) * len(attribute_indices) > _TRIM_HEAP_VALUE_COUNT:
        _trim_heap()  # releases the memory of earlier passes
    buffers = _collect_row_batches(len(context.attribute_params), local_nodes, attribute_indices, row_batches)
    # Each buffer is freed after its task. The largest node is last, when all other buffers have been freed.
    slots_by_size = sorted(buffers, key=lambda node_slot: buffers[node_slot].row_count)
    return {
        local_nodes[node_slot].node_index: tasks[key](local_nodes[node_slot], *buffers.pop(node_slot).to_arrays())
        for node_slot in slots_by_size
    }


def _collect_row_batches(
    attribute_count: int, local_nodes: list[OpenNode], attribute_indices: list[int], row_batches: Iterable[RowBatch]
) -> dict[int, "_NodeRowBuffer"]:
    """Return a buffer of rows for each node slot. `row_batches` are streamed, so no row is in memory twice."""
    buffers: dict[int, _NodeRowBuffer] = {}
    for row_batch in row_batches:
        values = np.array(row_batch.columns, np.float64).reshape(len(attribute_indices), len(row_batch.node_slots))
        instances = create_instances(row_batch.labels, row_batch.weights, row_batch.row_fractions)
        starts = np.flatnonzero(np.diff(row_batch.node_slots.astype(np.int64), prepend=-1)).tolist()
        for start, end in pairwise([*starts, len(instances)]):
            if (node_slot := int(row_batch.node_slots[start])) not in buffers:
                buffers[node_slot] = _NodeRowBuffer(attribute_count, local_nodes[node_slot].row_count)
            buffers[node_slot].append_rows(attribute_indices, values[:, start:end], instances[start:end])
    return buffers


class _NodeRowBuffer:
    """The rows received for one node. Capacity that is never written to uses no physical memory."""

    def __init__(self, attribute_count: int, max_rows: int) -> None:
        self._values, self._instances = np.empty((attribute_count, max_rows)), np.empty(max_rows, INSTANCE)
        self.row_count = 0

    def append_rows(self, attribute_indices: list[int], values: Array, instances: Array) -> None:
        start, self.row_count = self.row_count, self.row_count + len(instances)
        if self.row_count > len(self._instances):
            raise DataError("The table's rows changed during training. Write them to files, and train on those.")
        self._values[attribute_indices, start : self.row_count] = values
        self._instances[start : self.row_count] = instances

    def to_arrays(self) -> tuple[Array, Array]:
        """Return the values and instances that a `SubtreeTask` takes."""
        instances = self._instances[: self.row_count]
        instances["row"] = np.arange(self.row_count)
        return self._values, instances


def raise_mmap_threshold() -> None:
    """Make malloc reuse freed blocks of up to `_MMAP_THRESHOLD_BYTES`, because newly mapped pages are slow to access.

    glibc raises its mmap threshold to the size of the largest mapped block that has been freed. Other allocators ignore
    this call.
    """
    np.empty(_MMAP_THRESHOLD_BYTES, np.uint8)


def _trim_heap() -> None:
    """Return freed memory to the operating system. Otherwise it stays resident while a later block is in use."""
    with suppress(AttributeError, OSError, TypeError):
        ctypes.CDLL(None).malloc_trim(0)

"""The `Dataset` whose blocks are stored in a Spark DataFrame. Runs on the driver.

Each pass over the blocks is one Spark query. The functions that its tasks run are in `tasks.py`.
"""

import copy
import logging
import math
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparktree.dataset.blocks import Block, BlockEncoding, get_block_row_limit
from sparktree.dataset.dataset import HistogramMapper, HistogramReducer, Mapper, Reducer, Result, StreamingReducer
from sparktree.spark import tasks
from sparktree.spark.checksums import DatasetChecksum, verify_dataset_checksum
from sparktree.spark.compat import to_arrow
from sparktree.spark.jit_warmup import KernelSet, wait_for_kernels
from sparktree.spark.jobs import SparkJobRunner, use_sigint_handler
from sparktree.spark.parallel_map import collect_keyed_results
from sparktree.spark.parquet_scan import add_row_locators, find_parquet_scan
from sparktree.spark.persistence import Persister, create_persister
from sparktree.spark.rebalancing import split_blocks
from sparktree.spark.table import SparkTable, pack_columns
from sparktree.spark.task_readers import RecordBatches, RowGroup, read_row_group_partitions
from sparktree.tree_learner.subtree_shuffle import assign_to_partitions

log = logging.getLogger(__name__)

_MIN_TASK_ROWS = 20_000
_MAX_TASK_ROWS = 4_000_000
_MAX_DRIVER_SUMMARY_COUNT = 512  # the driver merges up to this many summaries (tasks x columns) itself
_MAX_SKEW_RATIO = 1.6  # rows are rebalanced if a partition has this many times the mean rows per task


def encode_spark_table(
    job_runner: SparkJobRunner,
    table: SparkTable,
    column_indices: list[int],
    encoding: BlockEncoding,
    exit_stack: ExitStack,
    is_cached: bool,
    scratch: str | None,
) -> "SparkDataset":
    """Return the columns of `table` at `column_indices` as a dataset of blocks with `encoding`.

    If `is_cached`, the blocks are persisted until `exit_stack` closes: in Spark's cache, or in the directory `scratch`
    if that is not None. A dataset that is not cached serves a single prediction pass.
    """
    exit_stack.enter_context(use_sigint_handler())
    with job_runner.run_named_job("Planning the read"):
        blocks, task_count = _encode_blocks(table, column_indices, encoding, job_runner.core_count)
    persist = create_persister(job_runner, table.frame.sparkSession, scratch, exit_stack)
    blocks = persist(blocks) if is_cached else blocks
    return SparkDataset(job_runner, blocks, len(encoding.source_indices), persist, is_cached, task_count)


def _get_payload_schema(column_count: int) -> str:
    return ", ".join(f"{name} binary" for name in tasks.get_payload_column_names(column_count))


def _encode_blocks(
    table: SparkTable, column_indices: list[int], encoding: BlockEncoding, core_count: int
) -> tuple[DataFrame, int | None]:
    """Return a DataFrame with one row per block, and its partition count if that is known without running a job.

    The first reader that applies is used: the table's own task reader, whole Parquet row groups, Parquet rows that
    Spark locates and Python fetches, or Spark's conversion to Arrow.
    """
    if encoding.read_types:
        source_indices = [column_indices[index] for index in encoding.source_indices]
        table, source_indices = table.localize_instants(source_indices, encoding.read_types)
        column_indices = [*column_indices, *sorted(set(source_indices) - set(column_indices))]
        encoding = encoding._replace(source_indices=list(map(column_indices.index, source_indices)))
    task_count = None
    read_batches: Callable[[RecordBatches], RecordBatches]
    if table.task_source:
        input_frame, read_batches = table.task_source[0], partial(table.task_source[1], column_indices)
    elif (scan := find_parquet_scan(table, column_indices)) and scan.is_full_scan and scan.row_groups:
        partitions = _partition_row_groups(scan.row_groups, core_count)
        task_count = len(partitions)
        read_batches = partial(read_row_group_partitions, [scan.fields[index] for index in column_indices], partitions)
        input_frame = table.frame.sparkSession.range(task_count, numPartitions=task_count)
    elif frame_and_fetcher := add_row_locators(table, column_indices, scan):
        located_frame, fetcher = frame_and_fetcher
        input_frame, read_batches = located_frame.select(*fetcher.input_column_names), fetcher.read_batches
    else:
        input_frame, read_batches = pack_columns(table, column_indices)
    schema = _get_payload_schema(len(encoding.source_indices))
    return input_frame.mapInArrow(partial(tasks.read_and_encode, read_batches, encoding), schema), task_count


def _partition_row_groups(row_groups: list[RowGroup], core_count: int) -> list[list[RowGroup]]:
    """Return the row groups that each task reads, balanced by row count."""
    row_counts = [row_group.row_count for row_group in row_groups]
    task_count = min(len(row_groups), _choose_task_count(sum(row_counts), core_count))
    partitions: list[list[RowGroup]] = [[] for _ in range(task_count)]
    for row_group, partition_index in zip(row_groups, assign_to_partitions(row_counts, task_count), strict=True):
        partitions[partition_index].append(row_group)
    return partitions


def _choose_task_count(row_count: int, core_count: int) -> int:
    """Return the number of tasks per pass: a multiple of `core_count`, unless `row_count` is too small for that.

    The count is kept low because every task sends a complete histogram.
    """
    tasks_per_core = math.ceil(row_count / (core_count * _MAX_TASK_ROWS)) or 1
    return min(core_count * tasks_per_core, math.ceil(row_count / _MIN_TASK_ROWS) + 1)


@dataclass
class _Lineage:
    """The state that a `SparkDataset` shares with all of its column selections."""

    frames: list[DataFrame]  # each computed from the one before, and possibly cached
    checksum: DatasetChecksum | None = None  # of the first pass

    def clear_caches(self) -> bool:
        """Make the next pass recompute all of `frames`, and return whether any was cached."""
        cached_frames = [(frame, frame.storageLevel) for frame in self.frames if frame.storageLevel.useMemory]
        for frame, _ in reversed(cached_frames):
            frame.unpersist(blocking=True)
        for frame, storage_level in cached_frames:
            frame.persist(storage_level)
        return bool(cached_frames)


class SparkDataset:
    """A `Dataset` over the DataFrame `blocks`, which has one row per block. `Dataset` documents the methods."""

    level_cost = 4_000_000

    def __init__(
        self,
        job_runner: SparkJobRunner,
        blocks: DataFrame,
        column_count: int,
        persist: Persister,
        is_cached: bool,
        task_count: int | None = None,
    ) -> None:
        self._job_runner, self._persist, self._is_cached = job_runner, persist, is_cached
        self._blocks, self._column_count, self._task_count = blocks, column_count, task_count
        self._lineage = _Lineage([blocks])

    @property
    def core_count(self) -> int:
        return self._job_runner.core_count

    @property
    def _concurrent_task_count(self) -> int:
        return min(self._task_count or self.core_count, self.core_count)

    def rebalance_partitions(self, row_count: int, max_partition_row_count: int) -> None:
        self._task_count = _choose_task_count(row_count, self.core_count)
        skew_threshold = _MAX_SKEW_RATIO * row_count / self._task_count
        if max_partition_row_count > max(skew_threshold, 8 * get_block_row_limit(self._column_count)):
            with self._job_runner.run_named_job("Rebalancing"):
                shuffled = self._repartition_by_key(partial(split_blocks, self._task_count), self._task_count)
                schema = _get_payload_schema(self._column_count)
                blocks = shuffled.mapInArrow(partial(tasks.rebalance_blocks, self._column_count), schema)
            self._blocks = self._persist(blocks)
            self._lineage.frames.append(self._blocks)
        self._blocks = self._blocks.coalesce(self._task_count)

    def select_columns(self, column_indices: Iterable[int]) -> "SparkDataset":
        projection = copy.copy(self)
        # `select` would make several JVM calls for each name.
        projection._blocks = self._blocks.selectExpr(
            *tasks.get_payload_column_names(self._column_count, column_indices)
        )
        return projection

    def aggregate_histograms(
        self, job_name: str, mapper: HistogramMapper, reducer: HistogramReducer[Result]
    ) -> dict[int, Result]:
        def run_pass() -> dict[int, Result]:
            partition_count = self._concurrent_task_count
            partial_histograms = self._blocks.mapInArrow(
                partial(tasks.build_partial_histograms, mapper, _get_checksum_keys(partition_count)),
                tasks.HISTOGRAM_SCHEMA,
            )
            # Tasks have summed their own rows, so Spark's partial aggregation would find nothing to merge.
            summed = (
                partial_histograms.repartition(partition_count, "histogram_id")
                .groupBy("histogram_id", "cell_index")
                .agg(F.sum("weight"), F.sum("row_count"), F.min("min_value"), F.max("max_value"))
            )
            return collect_keyed_results(summed, partial(tasks.reduce_histograms, reducer))

        return self._run_verified_pass(job_name, run_pass, "level_wise")

    def reduce_on_driver(self, job_name: str, mapper: Mapper, reducer: Reducer[Result]) -> dict[int, Result]:
        if not self._task_count or self._task_count * self._column_count > _MAX_DRIVER_SUMMARY_COUNT:
            return self.reduce_by_key(job_name, mapper, reducer, 1)

        def run_pass() -> dict[int, Result]:  # a shuffle would cost more than it saves the driver
            keyed_values = tasks.deserialize_results(to_arrow(self._run_mapper(mapper, None, 1)))
            return dict(tasks.reduce_keyed_values(reducer, keyed_values))

        return self._run_verified_pass(job_name, run_pass)

    def reduce_by_key(
        self, job_name: str, mapper: Mapper, reducer: Reducer[Result], task_count: int
    ) -> dict[int, Result]:
        def run_pass() -> dict[int, Result]:
            partition_count = max(task_count, self._concurrent_task_count)
            grouped = self._run_mapper(mapper, None, partition_count).repartition(partition_count, "key").groupBy("key")
            groups = grouped.agg(F.collect_list("payload").alias("payloads"))
            return collect_keyed_results(groups, partial(tasks.reduce_groups, reducer))

        return self._run_verified_pass(job_name, run_pass)

    def stream_by_key(
        self, job_name: str, mapper: Mapper, reducer: StreamingReducer[Result], key_count: int
    ) -> dict[int, Result]:
        def run_pass() -> dict[int, Result]:
            return collect_keyed_results(
                self._repartition_by_key(mapper, key_count), partial(tasks.reduce_partition, reducer)
            )

        return self._run_verified_pass(job_name, run_pass, "all")

    def shuffle_blocks(
        self, job_name: str, mapper: Mapper, reducer: Reducer[list[Block]], key_count: int, column_count: int
    ) -> "SparkDataset":
        with self._job_runner.run_named_job(job_name):
            rebuild = partial(tasks.rebuild_blocks, reducer, column_count, self._lineage.checksum)
            blocks = self._repartition_by_key(mapper, key_count).mapInArrow(rebuild, _get_payload_schema(column_count))
        return SparkDataset(self._job_runner, self._persist(blocks), column_count, self._persist, self._is_cached)

    def _run_verified_pass(
        self, job_name: str, run_pass: Callable[[], dict[int, Any]], kernel_set: KernelSet | None = None
    ) -> dict[int, Any]:
        """Return the results of `run_pass`, after verifying that every reducer received the rows of the first pass.

        Cached and recomputed partitions can overlap even if the source has the same rows as before. So after a checksum
        mismatch, the caches are cleared and the pass runs once more.

        This is the only method that waits for the JIT warm-up, without which every task would compile `kernel_set`
        itself. Tree growth starts with a pass that names a kernel set; earlier passes run no kernel, and overlap with
        compilation.
        """
        if kernel_set or not self._is_cached:  # a dataset that is not cached has one pass, which predicts
            self._job_runner.job_name = "Compiling (first run only)"
            wait_for_kernels(kernel_set or "all")
        with self._job_runner.run_named_job(job_name):
            results = run_pass()
            checksum = self._pop_checksum(results)
            if checksum != self._lineage.checksum and self._lineage.clear_caches():
                log.info("%s: recomputed partitions have different rows. Reading the whole table again.", job_name)
                results = run_pass()
                checksum = self._pop_checksum(results)
        verify_dataset_checksum(self._lineage.checksum or checksum, checksum)
        return results

    def _pop_checksum(self, results: dict[int, Any]) -> DatasetChecksum:
        """Remove the reducers' checksums from `results`, and return one that differs from the first pass's, if any."""
        checksum_keys = [key for key in results if key <= tasks.FIRST_CHECKSUM_KEY]
        checksums = [results.pop(key) for key in checksum_keys] or [DatasetChecksum()]
        expected = self._lineage.checksum = self._lineage.checksum or checksums[0]
        return next((checksum for checksum in checksums if checksum != expected), expected)

    def _run_mapper(self, mapper: Mapper, partition_keys: list[int] | None, reducer_count: int) -> DataFrame:
        """Return the keyed payloads that `mapper` emits, plus each task's checksum for `reducer_count` reducers."""
        task = partial(tasks.run_mapper, mapper, partition_keys, _get_checksum_keys(reducer_count))
        return self._blocks.mapInArrow(task, tasks.KEYED_PAYLOAD_SCHEMA)

    def _repartition_by_key(self, mapper: Mapper, key_count: int) -> DataFrame:
        """Return the output of `mapper`, shuffled so that each of its `key_count` keys has its own partition."""
        # A key's values can be too large for one row of a groupBy, so they are streamed as a partition.
        return self._run_mapper(mapper, find_partition_keys(key_count), key_count).repartition(key_count, "key")


@cache
def _get_checksum_keys(partition_count: int) -> list[int]:
    """Return a checksum key for each of `partition_count` shuffle partitions."""
    return find_partition_keys(partition_count, tasks.FIRST_CHECKSUM_KEY, step=-1)


def find_partition_keys(partition_count: int, first_key: int = 0, step: int = 1) -> list[int]:
    """Return, for each of `partition_count` shuffle partitions, a key that Spark's hash assigns to it.

    Candidates start at `first_key` and advance by `step`. Consecutive keys would collide and leave cores idle.
    `DataFrame.repartitionById` needs Spark 4.1, and the groupBy passes are hash-partitioned on every version.
    """
    candidate_count = partition_count
    while True:
        candidate_count *= 4
        keys = first_key + step * np.arange(candidate_count, dtype=np.int64)
        partitions, first_indices = np.unique(_compute_spark_hash(keys) % partition_count, return_index=True)
        if len(partitions) == partition_count:
            return [int(key) for key in keys[first_indices]]


def _compute_spark_hash(keys: NDArray[np.int64]) -> NDArray[np.int32]:
    """Return Spark's `hash` of each long in `keys`: 32-bit MurmurHash3 with seed 42."""

    def rotate_left(bits: NDArray[np.uint32], shift: int) -> NDArray[np.uint32]:
        return (bits << shift | bits >> (32 - shift)).astype(np.uint32)

    state = np.full(len(keys), 42, np.uint32)
    for word in (keys.astype(np.uint32), (keys >> 32).astype(np.uint32)):
        state = rotate_left(state ^ rotate_left(word * 0xCC9E2D51, 15) * 0x1B873593, 13) * 5 + 0xE6546B64
    state ^= 8
    state = (state ^ state >> 16) * 0x85EBCA6B
    state = (state ^ state >> 13) * 0xC2B2AE35
    return (state ^ state >> 16).view(np.int32)

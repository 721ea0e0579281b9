"""The `Dataset` whose blocks are in this process's memory. It runs one thread per core; the kernels release the GIL."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pyarrow as pa

from sparktree.dataset.blocks import Block, BlockEncoding, Item, encode_block, get_block_row_limit
from sparktree.dataset.dataset import (
    HistogramMapper,
    HistogramReducer,
    Mapper,
    Reducer,
    Result,
    SparseHistogram,
    StreamingReducer,
)
from sparktree.progress import ProgressStatus


class ThreadRunner:
    """Runs jobs on a thread per core, and tracks their progress."""

    def __init__(self) -> None:
        self.core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        self._activity = ProgressStatus("Starting")

    def get_activity(self) -> ProgressStatus:
        """Return the name and progress of the current job."""
        return self._activity

    def map_items(self, job_name: str, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """Return `function(item)` for each of `items`, in order, reporting progress under `job_name`."""
        self._activity = ProgressStatus(job_name, 0, len(items))
        if len(items) <= 1:
            return [function(item) for item in items]
        results = []
        with ThreadPoolExecutor(self.core_count) as pool:
            for result in pool.map(function, items):
                results.append(result)
                self._activity = ProgressStatus(job_name, len(results), len(items))
        return results


class LocalDataset:
    """A `Dataset` over `blocks`, with one partition per core. `Dataset` documents the methods."""

    level_cost = 300_000

    def __init__(self, thread_runner: ThreadRunner, blocks: list[Block]) -> None:
        self._thread_runner = thread_runner
        self.core_count = thread_runner.core_count
        self._partitions = [blocks[index :: self.core_count] for index in range(min(self.core_count, len(blocks)))]

    @staticmethod
    def from_columns(
        thread_runner: ThreadRunner, columns: list[pa.Array | pa.ChunkedArray], encoding: BlockEncoding
    ) -> "LocalDataset":
        """Return the dataset of `columns`, encoded into blocks with `encoding`."""
        table = pa.table(columns, names=[str(index) for index in range(len(columns))])
        block_row_limit = get_block_row_limit(len(encoding.source_indices))
        slices = [table.slice(start, block_row_limit) for start in range(0, table.num_rows, block_row_limit)]
        return LocalDataset(
            thread_runner, thread_runner.map_items("Encoding", lambda rows: encode_block(rows, encoding), slices)
        )

    def rebalance_partitions(self, row_count: int, max_partition_row_count: int) -> None:
        """Do nothing, because the blocks are already distributed evenly among the cores."""

    def select_columns(self, column_indices: Iterable[int]) -> "LocalDataset":
        return self

    def aggregate_histograms(
        self, job_name: str, mapper: HistogramMapper, reducer: HistogramReducer[Result]
    ) -> dict[int, Result]:
        partial_histograms = self._thread_runner.map_items(job_name, mapper, self._partitions)
        cells = SparseHistogram(*map(np.concatenate, zip(*partial_histograms, strict=True)))
        order = np.argsort(cells.cell_index, kind="stable")
        starts = np.unique(cells.cell_index[order], return_index=True)[1]
        field_ufuncs = (np.minimum, np.minimum, np.add, np.add, np.minimum, np.maximum)
        merged_fields = (ufunc.reduceat(field[order], starts) for ufunc, field in zip(field_ufuncs, cells, strict=True))
        return dict(reducer(SparseHistogram(*merged_fields)))

    def reduce_on_driver(self, job_name: str, mapper: Mapper, reducer: Reducer[Result]) -> dict[int, Result]:
        return self.reduce_by_key(job_name, mapper, reducer, 1)

    def reduce_by_key(
        self, job_name: str, mapper: Mapper, reducer: Reducer[Result], task_count: int
    ) -> dict[int, Result]:
        values_by_key: dict[int, list[Any]] = defaultdict(list)
        for emitted in self._thread_runner.map_items(job_name, lambda blocks: list(mapper(blocks)), self._partitions):
            while emitted:
                key, value = emitted.pop()
                values_by_key[key].append(value)
        keys = sorted(values_by_key)
        results = self._thread_runner.map_items(job_name, lambda key: reducer(key, values_by_key.pop(key)), keys)
        return dict(zip(keys, results, strict=True))

    def stream_by_key(
        self, job_name: str, mapper: Mapper, reducer: StreamingReducer[Result], key_count: int
    ) -> dict[int, Result]:
        def reduce_values(key: int, values: list[Any]) -> Result:
            # Popping releases each value as soon as `reducer` has consumed it.
            return reducer(key, (values.pop() for _ in range(len(values))))

        return self.reduce_by_key(job_name, mapper, reduce_values, key_count)

    def shuffle_blocks(
        self, job_name: str, mapper: Mapper, reducer: Reducer[list[Block]], key_count: int, column_count: int
    ) -> "LocalDataset":
        blocks_by_key = self.reduce_by_key(job_name, mapper, reducer, key_count)
        return LocalDataset(self._thread_runner, [block for blocks in blocks_by_key.values() for block in blocks])

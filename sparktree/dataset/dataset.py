"""The `Dataset` protocol, through which the driver runs passes over blocks, on Spark or in this process.

The driver calls the methods. The mappers and reducers that it passes run in tasks, unless a method says otherwise.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from sparktree.arrays import Array
from sparktree.dataset.blocks import Block

Result = TypeVar("Result")

Mapper = Callable[[Iterable[Block]], Iterable[tuple[int, Any]]]
"""Reads the blocks of one task, and yields `(key, partial_result)` pairs."""

Reducer = Callable[[int, list[Any]], Result]
"""Combines a key and all its partial results into a result."""

StreamingReducer = Callable[[int, Iterable[Any]], Result]
"""A reducer that reads each partial result once, as it arrives. The arrays in those may be read-only."""


class SparseHistogram(NamedTuple):
    """The nonzero cells of histograms. A histogram is one attribute at one node, and a cell one class in one bin."""

    histogram_id: NDArray[np.int64]
    cell_index: NDArray[np.int64]
    weight: NDArray[np.float64]
    row_count: NDArray[np.int64]
    min_value: NDArray[np.float64]  # the minimum and maximum of the values that were counted in the cell
    max_value: NDArray[np.float64]


HistogramMapper = Callable[[Iterable[Block]], SparseHistogram]

HistogramReducer = Callable[[SparseHistogram], Iterable[tuple[int, Result]]]
"""Reads the summed cells of some complete histograms, in any order, and yields `(histogram_id, result)` pairs."""


class Dataset(Protocol):
    """Partitioned blocks. Each method that takes a `job_name`, which is shown to the user, is one pass over them."""

    @property
    def core_count(self) -> int: ...

    @property
    def level_cost(self) -> int:
        """The overhead of starting one level's passes, as the number of values that a task could grow in that time."""

    def rebalance_partitions(self, row_count: int, max_partition_row_count: int) -> None:
        """Set the partition count of later passes from `row_count`. Repartition if the largest one shows skew."""

    def select_columns(self, column_indices: Iterable[int]) -> "Dataset":
        """Return the same rows, for passes that read only `column_indices`. Other columns may then be absent."""

    def aggregate_histograms(
        self, job_name: str, mapper: HistogramMapper, reducer: HistogramReducer[Result]
    ) -> dict[int, Result]:
        """Sum the histograms that `mapper` counts in all tasks, and run `reducer` on each where it is summed."""

    def reduce_on_driver(self, job_name: str, mapper: Mapper, reducer: Reducer[Result]) -> dict[int, Result]:
        """Collect the output of `mapper`, which must only summarize rows, and run `reducer` per key on the driver."""

    def reduce_by_key(
        self, job_name: str, mapper: Mapper, reducer: Reducer[Result], task_count: int
    ) -> dict[int, Result]:
        """Group the small outputs of `mapper` by key, and run `reducer` on them in about `task_count` tasks."""

    def stream_by_key(
        self, job_name: str, mapper: Mapper, reducer: StreamingReducer[Result], key_count: int
    ) -> dict[int, Result]:
        """Run `reducer` in a separate task for each key in `range(key_count)`. The tasks start in key order."""

    def shuffle_blocks(
        self, job_name: str, mapper: Mapper, reducer: Reducer[list[Block]], key_count: int, column_count: int
    ) -> "Dataset":
        """Return a new dataset of the blocks, of `column_count` columns, that `reducer` builds for each key."""


def sum_arrays(dataset: Dataset, job_name: str, aggregate: Callable[[Iterable[Block]], Array]) -> Array:
    """Return the sum over all tasks of `aggregate(blocks)`, which must be a small array of a fixed shape."""
    task_sums = dataset.reduce_on_driver(job_name, partial(_emit_array, aggregate), _sum_partial_arrays)
    # An empty dataset may have no tasks, so `aggregate([])` supplies zeros of the right shape.
    return _sum_partial_arrays(0, [aggregate([]), *task_sums.values()])


def _emit_array(aggregate: Callable[[Iterable[Block]], Array], blocks: Iterable[Block]) -> list[tuple[int, Array]]:
    return [(0, aggregate(blocks))]


def _sum_partial_arrays(key: int, arrays: list[Array]) -> Array:
    return np.sum(arrays, axis=0)


class MappedDataset:
    """A view that maps the blocks of `source` again in every pass, which costs less than caching the table twice."""

    def __init__(
        self,
        source: Dataset,
        get_source_indices: Callable[[Sequence[int]], Iterable[int]],
        map_block: Callable[[Sequence[int] | None, Block], Block],
        column_indices: Sequence[int] | None,
    ) -> None:
        """`map_block(column_indices, block)` builds those columns, or all if None, from a block of `source`.

        That block has at least the columns that `get_source_indices(column_indices)` lists.
        """
        self._source, self._column_indices = source, column_indices
        self._get_source_indices, self._map_block = get_source_indices, map_block
        self._selected_source = (
            source if column_indices is None else source.select_columns(get_source_indices(column_indices))
        )

    @property
    def core_count(self) -> int:
        return self._source.core_count

    @property
    def level_cost(self) -> int:
        return self._source.level_cost

    def rebalance_partitions(self, row_count: int, max_partition_row_count: int) -> None:
        """Do nothing, because the source has been rebalanced already."""

    def select_columns(self, column_indices: Iterable[int]) -> "MappedDataset":
        return MappedDataset(self._source, self._get_source_indices, self._map_block, sorted(set(column_indices)))

    def aggregate_histograms(
        self, job_name: str, mapper: HistogramMapper, reducer: HistogramReducer[Result]
    ) -> dict[int, Result]:
        return self._selected_source.aggregate_histograms(job_name, self._wrap_mapper(mapper), reducer)

    def reduce_on_driver(self, job_name: str, mapper: Mapper, reducer: Reducer[Result]) -> dict[int, Result]:
        return self._selected_source.reduce_on_driver(job_name, self._wrap_mapper(mapper), reducer)

    def reduce_by_key(
        self, job_name: str, mapper: Mapper, reducer: Reducer[Result], task_count: int
    ) -> dict[int, Result]:
        return self._selected_source.reduce_by_key(job_name, self._wrap_mapper(mapper), reducer, task_count)

    def stream_by_key(
        self, job_name: str, mapper: Mapper, reducer: StreamingReducer[Result], key_count: int
    ) -> dict[int, Result]:
        return self._selected_source.stream_by_key(job_name, self._wrap_mapper(mapper), reducer, key_count)

    def shuffle_blocks(
        self, job_name: str, mapper: Mapper, reducer: Reducer[list[Block]], key_count: int, column_count: int
    ) -> Dataset:
        return self._selected_source.shuffle_blocks(
            job_name, self._wrap_mapper(mapper), reducer, key_count, column_count
        )

    def _wrap_mapper(self, mapper: Callable[[Iterable[Block]], Result]) -> Callable[[Iterable[Block]], Result]:
        return partial(_run_on_mapped_blocks, partial(self._map_block, self._column_indices), mapper)


def _run_on_mapped_blocks(
    map_block: Callable[[Block], Block], mapper: Callable[[Iterable[Block]], Result], blocks: Iterable[Block]
) -> Result:
    return mapper(map(map_block, blocks))

"""Splitting a dataset into training and validation rows, by a predicate on one column, and counting the rows.

The driver builds the splits, and tasks apply them. The column holds dates, or the numbers from `record_numbers`.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from sparktree.arrays import Array
from sparktree.dataset.blocks import Block, filter_block
from sparktree.dataset.dataset import Dataset, MappedDataset, sum_arrays
from sparktree.dataset.encoded_columns import EncodedColumn, get_known_mask, to_numeric_column
from sparktree.evaluation.record_numbers import STABLE_NUMBER_BITS
from sparktree.model.schema import Column
from sparktree.preprocessing.transform import transform_column


class Fold(NamedTuple):
    """A split of a dataset. `is_held_out` maps the column at `column_index` to a mask of the validation rows."""

    column_index: int
    is_held_out: Callable[[EncodedColumn], Array]

    def select_rows(self, dataset: Dataset, held_out: bool) -> Dataset:
        """Return a view of the validation rows of `dataset` if `held_out`, and otherwise of its training rows."""
        return MappedDataset(
            dataset, partial(_get_source_indices, self.column_index), partial(_filter_fold_rows, self, held_out), None
        )


def create_stratified_holdout(column_index: int, fraction: float) -> Fold:
    """Return a holdout of `fraction` of the records, evenly spaced in the stratified indices at `column_index`."""
    return Fold(column_index, partial(_is_in_stratified_holdout, fraction))


def create_folds(column_index: int, fold_count: int) -> list[Fold]:
    """Return `fold_count` cross-validation folds, from the stratified indices at `column_index`."""
    return [Fold(column_index, partial(_is_in_fold, fold_index, fold_count)) for fold_index in range(fold_count)]


def create_hash_holdout(column_index: int, fraction: float) -> Fold:
    """Return a holdout of about `fraction` of the records, from the stable random numbers at `column_index`."""
    return Fold(column_index, partial(_is_in_hash_holdout, fraction))


def create_time_holdout(column_index: int, time_column: Column, start: float) -> Fold:
    """Return a holdout of the rows whose value at `column_index`, read as `time_column`, is at least `start`."""
    return Fold(column_index, partial(_is_in_time_holdout, time_column, start))


def _is_in_stratified_holdout(fraction: float, record_indices: EncodedColumn) -> Array:
    indices = np.asarray(record_indices, np.float64)
    return np.floor((indices + 1) * fraction + 0.5) > np.floor(indices * fraction + 0.5)


def _is_in_fold(fold_index: int, fold_count: int, record_indices: EncodedColumn) -> Array:
    return np.asarray(record_indices, np.int64) % fold_count == fold_index


def _is_in_hash_holdout(fraction: float, record_numbers: EncodedColumn) -> Array:
    return np.asarray(record_numbers, np.float64) < fraction * 2**STABLE_NUMBER_BITS


def _is_in_time_holdout(time_column: Column, start: float, times: EncodedColumn) -> Array:
    return np.asarray(transform_column(time_column, times), np.float64) >= start


def _get_source_indices(fold_column_index: int, column_indices: Sequence[int]) -> list[int]:
    return [*column_indices, fold_column_index]


def _filter_fold_rows(fold: Fold, held_out: bool, column_indices: Sequence[int] | None, block: Block) -> Block:
    columns = block.columns if column_indices is None else {index: block.columns[index] for index in column_indices}
    return filter_block(block._replace(columns=columns), fold.is_held_out(block.columns[fold.column_index]) == held_out)


def count_rows(dataset: Dataset) -> tuple[int, int]:
    """Return the row count of `dataset`, and that of its largest partition."""
    task_counts = (
        dataset.select_columns([0])
        .reduce_on_driver("Reading the table", _count_partition_rows, _collect_task_counts)
        .get(0, np.zeros(1))
    )
    return int(task_counts.sum()), int(task_counts.max())


def _count_partition_rows(blocks: Iterable[Block]) -> Iterator[tuple[int, int]]:
    yield 0, sum(block.row_count for block in blocks)


def exclude_zero_weights(dataset: Dataset, weight_index: int) -> Dataset:
    """Return `dataset` without the rows whose column `weight_index` is 0, unless that would leave none."""
    task_counts = (
        dataset.select_columns([weight_index])
        .reduce_on_driver("Reading the table", partial(_count_zero_weights, weight_index), _collect_task_counts)
        .get(0, np.zeros((1, 2)))
    )
    row_count, zero_count = task_counts.sum(axis=0)
    if zero_count in (0, row_count):
        return dataset
    dataset.rebalance_partitions(int(row_count), int(task_counts[:, 0].max()))
    return Fold(weight_index, _is_zero).select_rows(dataset, held_out=False)


def _is_zero(weights: EncodedColumn) -> Array:
    return np.equal(to_numeric_column(weights), 0)


def _count_zero_weights(weight_index: int, blocks: Iterable[Block]) -> Iterator[tuple[int, Array]]:
    counts = ((block.row_count, _is_zero(block.columns[weight_index]).sum()) for block in blocks)
    yield 0, np.sum([(0, 0), *counts], axis=0)


def _collect_task_counts(key: int, task_counts: list[Array]) -> Array:
    return np.array(task_counts)


def count_labelled_rows(dataset: Dataset, fold: Fold, label_index: int) -> tuple[int, int]:
    """Return the number of training rows and of validation rows in `fold` whose label is not missing."""
    counts = sum_arrays(
        dataset.select_columns([label_index, fold.column_index]),
        "Counting held-out rows",
        partial(_count_labelled_in_blocks, fold, label_index),
    )
    return int(counts[0]), int(counts[1])


def _count_labelled_in_blocks(fold: Fold, label_index: int, blocks: Iterable[Block]) -> Array:
    held_out_masks = (
        fold.is_held_out(block.columns[fold.column_index])[get_known_mask(block.columns[label_index])]
        for block in blocks
    )
    return sum((np.bincount(mask, minlength=2) for mask in held_out_masks), np.zeros(2))

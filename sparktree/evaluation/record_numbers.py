"""Adding a column that numbers the records of a dataset, independently of row order and partitioning.

The driver starts a shuffle of the rows into buckets, by a hash of their values. The task that holds a bucket groups its
rows into records (see `row_groups`), and gives each record the number from which `data_splits` derives its fold.
Records are indexed in order of class and hash, so every k-th record makes a stratified sample.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np

from sparktree.arrays import Array
from sparktree.dataset.blocks import Block, concatenate_blocks, filter_block, get_block_row_limit
from sparktree.dataset.dataset import Dataset
from sparktree.dataset.encoded_columns import EncodedColumn, concatenate_columns, downcast_array
from sparktree.evaluation.row_groups import (
    HashSpec,
    RowHashes,
    count_earlier_occurrences,
    group_by_key,
    group_copies,
    hash_rows,
    mix_hashes,
    restore_row_order,
)

_BUCKET_ROWS = 250_000
_MAX_BUCKETS = 64
STABLE_NUMBER_BITS = 24


class ColumnRoles(NamedTuple):
    """The block columns, by index, that determine which rows form one record."""

    label_index: int
    identifier_indices: Sequence[int]  # excluded from training, so copies may differ in them
    row_key_indices: Sequence[int]  # if there is one, it alone defines a record
    importance_index: int | None = None  # the weight column, if its weights are importances


def assign_stratified_indices(
    dataset: Dataset, row_count: int, column_count: int, hashed_column_count: int, roles: ColumnRoles, seed: int
) -> Dataset:
    """Return `dataset` with one more column: the index of each row's record, in an order stratified by class.

    The attributes precede `roles.label_index`. Only the first `hashed_column_count` columns affect the order.
    """
    attribute_indices = [index for index in range(roles.label_index) if index not in roles.identifier_indices]
    spec = HashSpec(
        range(hashed_column_count),
        roles.row_key_indices or attribute_indices,
        roles.label_index,
        seed,
        roles.importance_index,
    )
    shuffle = _RecordShuffle(
        row_count, _count_buckets(row_count), column_count, spec, roles, True, _compute_stratified_indices
    )
    # An index depends on its bucket. Without copies, the split hash selects the bucket, so a seed keeps its holdout.
    if not roles.row_key_indices and shuffle.bucket_count > 1 and not _has_copies(dataset, shuffle):
        shuffle = shuffle._replace(is_grouped=False)
    return _shuffle_records(dataset, shuffle)


def assign_hash_buckets(
    dataset: Dataset, row_count: int, column_count: int, hashed_indices: Sequence[int], seed: int, roles: ColumnRoles
) -> Dataset:
    """Return `dataset` with one more column: a random number per record that is stable as other rows change.

    The number is a function of `seed` and of the record's values in the columns at `hashed_indices`.
    """
    attribute_indices = [
        index for index in hashed_indices if index not in (roles.label_index, *roles.identifier_indices)
    ]
    spec = HashSpec(
        hashed_indices,
        hashed_indices if roles.row_key_indices else attribute_indices,
        roles.label_index,
        seed,
        roles.importance_index,
    )
    shuffle = _RecordShuffle(
        row_count, _count_buckets(row_count), column_count, spec, roles, True, _compute_stable_numbers
    )
    return _shuffle_records(dataset, shuffle)


def _compute_stratified_indices(bucket_index: int, records: RowHashes) -> Array:
    order = np.lexsort((records.whole_row, records.split, records.label))
    return restore_row_order(bucket_index + np.arange(len(order), dtype=np.float64), order)


def _compute_stable_numbers(bucket_index: int, records: RowHashes) -> Array:
    """Return a number per record. A counter distinguishes equal hashes, so that they do not all fall on one side."""
    occurrences = count_earlier_occurrences(records.split, records.group, records.whole_row).astype(np.uint64)
    hashes = mix_hashes(mix_hashes(records.split, occurrences), records.split)
    return (hashes >> (64 - STABLE_NUMBER_BITS)).astype(np.float64)


class _RecordShuffle(NamedTuple):
    """What the tasks need to distribute a table over hash buckets, and to number the records of each."""

    row_count: int
    bucket_count: int
    column_count: int
    spec: HashSpec
    roles: ColumnRoles
    is_grouped: bool  # otherwise each row is a record, and the split hash selects its bucket
    assign_numbers: Callable[[int, RowHashes], Array]  # given a bucket's index and its records' hashes


def _count_buckets(row_count: int) -> int:
    return min(max(1, math.ceil(row_count / _BUCKET_ROWS)), _MAX_BUCKETS)


def _has_copies(dataset: Dataset, shuffle: _RecordShuffle) -> bool:
    """Return whether the first bucket of `shuffle` has copies. Any that this sample misses are negligible."""
    mapper, reducer = partial(_emit_buckets, shuffle, [0]), partial(_has_multirow_record, shuffle)
    return any(dataset.stream_by_key("Finding copies of rows", mapper, reducer, 1).values())


def _has_multirow_record(shuffle: _RecordShuffle, bucket_index: int, parts: Iterable[tuple[Block, RowHashes]]) -> bool:
    _, _, representatives = _find_records(shuffle, parts)
    return bool((representatives != np.arange(len(representatives))).any())


def _shuffle_records(dataset: Dataset, shuffle: _RecordShuffle) -> Dataset:
    mapper, reducer = partial(_emit_buckets, shuffle, range(shuffle.bucket_count)), partial(_build_bucket, shuffle)
    return dataset.shuffle_blocks(
        "Choosing validation rows", mapper, reducer, shuffle.bucket_count, shuffle.column_count + 1
    )


def _emit_buckets(
    shuffle: _RecordShuffle, bucket_indices: Sequence[int], blocks: Iterable[Block]
) -> Iterator[tuple[int, tuple[Block, RowHashes]]]:
    for block in blocks:
        hashes = hash_rows(block, shuffle.spec)
        buckets = (hashes.group if shuffle.is_grouped else hashes.split) % np.uint64(shuffle.bucket_count)
        for bucket_index in bucket_indices:
            mask = buckets == bucket_index
            # Only bucket 0 carries the removed row counts, so that they are summed once.
            removed_counts = tuple(0 if bucket_index else count for count in block.removed_row_counts)
            bucket_block = filter_block(block, mask)._replace(removed_row_counts=removed_counts)
            yield bucket_index, (bucket_block, RowHashes(*(array[mask] for array in hashes)))


def _find_records(
    shuffle: _RecordShuffle, parts: Iterable[tuple[Block, RowHashes]]
) -> tuple[Sequence[Block], RowHashes, Array]:
    """Return the blocks of a bucket's `parts`, and each row's hashes and the index of its record's representative."""
    blocks, block_hashes = zip(*parts, strict=True)
    hashes = RowHashes(*map(np.concatenate, zip(*block_hashes, strict=True)))

    def read_columns(indices: Sequence[int]) -> Iterator[EncodedColumn]:
        return (concatenate_columns([block.columns[index] for block in blocks]) for index in indices)

    if not shuffle.is_grouped:
        return blocks, hashes, np.arange(len(hashes.group))
    group_columns = read_columns(shuffle.spec.group_columns)
    if shuffle.roles.row_key_indices:
        return blocks, hashes, group_by_key(hashes, group_columns)
    identifiers = read_columns(shuffle.roles.identifier_indices)
    return blocks, hashes, group_copies(hashes, group_columns, identifiers, shuffle.row_count)


def _build_bucket(shuffle: _RecordShuffle, bucket_index: int, parts: list[tuple[Block, RowHashes]]) -> list[Block]:
    blocks, hashes, representatives = _find_records(shuffle, parts)
    is_representative = representatives == np.arange(len(representatives))
    numbers = np.empty(len(representatives))
    numbers[is_representative] = shuffle.assign_numbers(
        bucket_index, RowHashes(*(array[is_representative] for array in hashes))
    )
    return _merge_blocks(blocks, shuffle.column_count, numbers[representatives])


def _merge_blocks(blocks: Sequence[Block], column_count: int, numbers: Array) -> list[Block]:
    """Return full-size blocks of the rows of `blocks`, with `numbers` appended. Later passes have a cost per block."""
    ends = np.cumsum([0, *(block.row_count for block in blocks)])
    merged_blocks = []
    for _, run in groupby(range(len(blocks)), lambda index: ends[index] // get_block_row_limit(column_count)):
        indices = list(run)
        block = concatenate_blocks([blocks[index] for index in indices])
        block_numbers = numbers[ends[indices[0]] : ends[indices[-1] + 1]]
        merged_blocks.append(block._replace(columns=block.columns | {column_count: downcast_array(block_numbers)}))
    return merged_blocks

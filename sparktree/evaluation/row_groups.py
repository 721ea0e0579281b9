"""Finding the rows that must stay on one side of a validation split. Runs in tasks, on one hash bucket each.

A *record* is one independent observation: a row with its copies, or all the rows of one `row_key`. Rows are compared
by hashes of their values, which are independent of the block that holds them. `group_by_key` and `group_copies`
return, for every row of the bucket, the index of the row that represents its record.

Equal rows are copies of one record or coincidences. Splitting copies lets a tree score well by memorizing them.
Keeping coincidences together hides from training the rows that it would have in production, and understates accuracy.
"""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparktree.arrays import Array
from sparktree.dataset.blocks import Block
from sparktree.dataset.encoded_columns import DictionaryColumn, EncodedColumn, get_known_mask, to_numeric_column
from sparktree.dataset.sketches import hash_values

_MULTIPLIER = 0x9E3779B97F4A7C15

MAX_COPIES = 50
"""Attribute values that more rows share are frequent in the population, and are not taken for one record."""

# Values are also frequent if over `_FREQUENT_FRACTION` of the rows, and at least `_MIN_FREQUENT_ROWS`, have them.
_FREQUENT_FRACTION = 0.02
_MIN_FREQUENT_ROWS = 10
_MAX_MEDIAN_COPIES = 12  # if the median row repeats more, and irregularly, the table has few distinct rows
_MIN_MULTIPLE_FRACTION = 0.75  # of the repeat counts must be multiples of the number of times the table was loaded
_MAX_EXPECTED_MATCHES = 0.75  # a row that is expected to match more others by chance is taken for a coincidence
_CHANCE_DEVIATIONS = 3.0
_MAX_CONFLICT_RATE = 0.2  # of repeated attribute values with several labels, relative to the label's Gini impurity


class HashSpec(NamedTuple):
    """The columns, by block index, that make up each of a row's hashes."""

    split_columns: Sequence[int]
    group_columns: Sequence[int]
    label_column: int
    seed: int
    importance_column: int | None = None  # of importance weights, whose scale must not affect the split


class RowHashes(NamedTuple):
    """The hashes of a block's rows. Each array has shape (row_count,)."""

    split: Array  # determines the row's side of a split; version stores rely on it never changing
    group: Array  # equal for rows that may have to stay on one side
    label: Array
    whole_row: Array  # breaks ties, so that row order has no effect


def hash_rows(block: Block, spec: HashSpec) -> RowHashes:
    """Return the hashes of the rows of `block`, which must have all its columns."""
    value_keys = {index: compute_value_keys(column) for index, column in block.columns.items()}
    exact_keys = {index: add_rounding_errors(keys, block.columns[index]) for index, keys in value_keys.items()}

    def combine_keys(keys: dict[int, Array], indices: Sequence[int]) -> Array:
        hashes: Array = np.full(block.row_count, spec.seed, np.uint64)
        for index in indices:
            hashes = mix_hashes(hashes, keys[index])
        return hashes

    whole_row = combine_keys(exact_keys, sorted(exact_keys.keys() - {spec.importance_column}))
    if spec.importance_column is not None:
        # A positive float's bits are under 2^63 and sort as it does, so otherwise equal rows are ordered by weight.
        whole_row = (whole_row >> 1) + value_keys[spec.importance_column]
    return RowHashes(
        split=combine_keys(value_keys, [index for index in spec.split_columns if index != spec.importance_column]),
        group=combine_keys(exact_keys, spec.group_columns),
        label=value_keys[spec.label_column],
        whole_row=whole_row,
    )


def mix_hashes(hashes: Array, keys: Array) -> Array:
    """Return `hashes` updated with `keys`. Both are uint64."""
    hashes = (hashes ^ keys ^ keys >> 32) * np.uint64(_MULTIPLIER)
    return hashes ^ hashes >> 29


def compute_value_keys(column: EncodedColumn) -> Array:
    """Return a uint64 per row of `column` that is equal for equal values. Numbers are compared as float64."""
    if isinstance(column, DictionaryColumn) and column.dictionary.type == pa.string():
        return np.append(hash_values(column.dictionary), np.uint64(0)).take(column.codes)
    numbers = to_numeric_column(column)
    values = numbers.astype(np.float64, copy=False)
    if numbers.dtype.kind == "f" and (is_missing := np.isnan(numbers)).any():
        values = np.where(is_missing, np.nan, values)  # NaN has many bit patterns
    return values.view(np.uint64)


def add_rounding_errors(value_keys: Array, column: EncodedColumn) -> Array:
    """Return `value_keys`, changed to distinguish the integers of `column` that round to one float64."""
    if not (isinstance(column, DictionaryColumn) and pa.types.is_integer(column.dictionary.type)):
        return value_keys
    integers = column.dictionary.to_numpy()
    # A float64 rounds away at most the low 11 bits of a 64-bit integer.
    low_bits = np.fmod(integers.astype(np.float64), 4096).astype(np.int64)
    errors = (integers.astype(np.int64) - low_bits) % 4096
    return value_keys ^ (np.append(errors, 0).astype(np.uint64) * np.uint64(_MULTIPLIER))[column.codes]


def count_earlier_occurrences(hashes: Array, *tie_breakers: Array) -> Array:
    """Return, for each of `hashes`, how many equal ones precede it in the order of `tie_breakers`."""
    order = np.lexsort((*tie_breakers[::-1], hashes))
    return restore_row_order(np.arange(len(hashes)) - np.searchsorted(hashes[order], hashes[order]), order)


def restore_row_order(sorted_values: Array, order: Array) -> Array:
    """Return `sorted_values`, which belong to the rows whose indices `order` lists, in the original row order."""
    values = np.empty_like(sorted_values)
    values[order] = sorted_values
    return values


def group_by_key(hashes: RowHashes, key_columns: Iterable[EncodedColumn]) -> Array:
    """Make a record of each value of `hashes.group`, and of each row whose `key_columns` are all missing.

    A record's row of the rarest class represents it, so that stratifying the records spreads that class evenly.
    """
    _, class_indices, class_sizes = np.unique(hashes.label, return_inverse=True, return_counts=True)
    order = np.lexsort((hashes.whole_row, class_sizes[class_indices], hashes.group))
    representatives = restore_row_order(order[np.searchsorted(hashes.group[order], hashes.group[order])], order)
    has_key = np.logical_or.reduce([get_known_mask(column) for column in key_columns])
    return np.where(has_key, representatives, np.arange(len(order)))


def group_copies(
    hashes: RowHashes, attributes: Iterable[EncodedColumn], identifiers: Iterable[EncodedColumn], table_row_count: int
) -> Array:
    """Make a record of each row and its copies: rows with equal `attributes` and label that are not coincidences.

    `hashes.group` is the hash of `attributes`. The copy with the least `identifiers`, usually the oldest, represents
    the record, which therefore stays on its side when later copies arrive. The bucket is a sample of a table of
    `table_row_count` rows, and has all or none of the rows with given `attributes`.
    """
    row_count = len(hashes.group)
    _, first_rows, group_indices, group_sizes = np.unique(hashes.group, True, True, True)
    is_frequent = group_sizes > min(MAX_COPIES, max(_FREQUENT_FRACTION * table_row_count, _MIN_FREQUENT_ROWS - 1))
    if (group_sizes[~is_frequent] == 1).all():
        return np.arange(row_count)

    # A run is the rows of a group that have one label.
    occurrences = count_earlier_occurrences(hashes.split, hashes.whole_row)
    identifier_ranks = [_rank_values(column) for column in identifiers]
    order = np.lexsort((hashes.whole_row, *identifier_ranks[::-1], occurrences, hashes.label, group_indices))
    sorted_groups, sorted_labels = group_indices[order], hashes.label[order]
    run_starts = np.flatnonzero(np.append(True, (np.diff(sorted_groups) != 0) | (np.diff(sorted_labels) != 0)))
    run_sizes, run_groups = np.diff(run_starts, append=row_count), sorted_groups[run_starts]

    # A table that was loaded several times has most rows that many times, however few its distinct values.
    load_count = _find_common_factor(run_sizes[~is_frequent[run_groups]])
    match_counts = _estimate_chance_matches(attributes, first_rows, group_sizes, table_row_count) / load_count
    is_improbable = ~is_frequent & (match_counts < _MAX_EXPECTED_MATCHES)
    is_saturated = np.median(group_sizes) > _MAX_MEDIAN_COPIES * load_count
    has_copies = not is_saturated and _has_copied_rows(
        is_repeated=group_sizes[is_improbable] > load_count,
        has_label_conflict=np.bincount(run_groups)[is_improbable] > 1,
        match_counts=match_counts[is_improbable],
        labels=hashes.label,
    )
    record_counts = np.where(has_copies & is_improbable[run_groups], 1, np.maximum(run_sizes // load_count, 1))

    row_run_starts = np.repeat(run_starts, run_sizes)
    record_offsets = (np.arange(row_count) - row_run_starts) % np.repeat(record_counts, run_sizes)
    return restore_row_order(order[row_run_starts + record_offsets], order)


def _rank_values(column: EncodedColumn) -> Array:
    """Return numbers that sort as the values of `column` do, with missing values last."""
    if not isinstance(column, DictionaryColumn):
        return column
    ranks = np.argsort(pc.array_sort_indices(column.dictionary).to_numpy())
    return np.append(ranks, len(ranks))[column.codes]


def _find_common_factor(run_sizes: Array) -> int:
    """Return the largest number that divides most `run_sizes`, and more than the half that 2 would by chance."""
    run_count = len(run_sizes)
    min_count = max(_MIN_MULTIPLE_FRACTION * run_count, (run_count + _CHANCE_DEVIATIONS * math.sqrt(run_count)) / 2)
    size_counts = np.bincount(run_sizes)
    return max((factor for factor in range(2, len(size_counts)) if size_counts[::factor].sum() >= min_count), default=1)


def _estimate_chance_matches(
    attributes: Iterable[EncodedColumn], first_rows: Array, group_sizes: Array, table_row_count: int
) -> Array:
    """Return how many rows of the table would have each group's values, if `attributes` were independent.

    `first_rows` indexes one row of each group. A group's rows do not count toward the frequency of a continuous value.
    """
    row_count = int(group_sizes.sum())
    match_counts = np.full(len(first_rows), float(table_row_count))
    for column in attributes:
        value_indices = np.unique(compute_value_keys(column)[first_rows], return_inverse=True)[1]
        other_row_counts = np.bincount(value_indices, group_sizes)[value_indices] - group_sizes
        group_fractions = 0.0 if _is_continuous(column, table_row_count) else group_sizes / table_row_count
        match_counts *= other_row_counts / row_count + group_fractions
    return match_counts


def _is_continuous(column: EncodedColumn, table_row_count: int) -> bool:
    """Return whether `column` holds fractions, or integers from a range that is wider than `table_row_count`."""
    if isinstance(column, DictionaryColumn):
        return False
    values = column[np.isfinite(column)].astype(np.float64)
    return len(values) > 0 and bool((values % 1).any() or values.min() + table_row_count < values.max())


def _has_copied_rows(is_repeated: Array, has_label_conflict: Array, match_counts: Array, labels: Array) -> bool:
    """Return whether more groups repeat than chance explains, and those agree on the label as copies do.

    The first three parameters have an element per group, and `labels` one per row. Correlated attributes make rows
    coincide more often than `match_counts` says; conflicting labels reveal that.
    """
    expected_repeats = float(match_counts.sum()) / 2
    excess_repeats = int(is_repeated.sum()) - expected_repeats
    gini_impurity = 1 - float(((np.unique(labels, return_counts=True)[1] / len(labels)) ** 2).sum())
    expected_conflicts = expected_repeats * gini_impurity
    excess_conflicts = int(has_label_conflict.sum()) - expected_conflicts
    max_conflicts = max(
        _MAX_CONFLICT_RATE * gini_impurity * excess_repeats, _CHANCE_DEVIATIONS * math.sqrt(expected_conflicts)
    )
    return excess_repeats > _CHANCE_DEVIATIONS * math.sqrt(expected_repeats) and excess_conflicts <= max_conflicts

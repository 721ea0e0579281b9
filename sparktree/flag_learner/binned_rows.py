"""Binned rows, their sampling, and the passes that bring them to the one task that searches them. Runs in tasks."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from sparktree.arrays import Array
from sparktree.dataset.blocks import Block
from sparktree.dataset.dataset import Dataset, Result

MAX_SEARCH_BYTES = 400_000_000
"""The memory for the binned rows of the search. A table with more distinct rows is sampled."""

_BUCKET_BYTES = 100_000_000  # of the rows that one task deduplicates and samples
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class BinnedRows(NamedTuple):
    bins: Array  # uint16, (attribute_count, row_count)
    weights: Array  # each row's positive weight and total weight, (row_count, 2)

    def take_rows(self, row_indices: Array) -> "BinnedRows":
        return BinnedRows(self.bins.take(row_indices, axis=1), self.weights[row_indices])


BlockBinner = Callable[[Iterable[Block]], Iterable[BinnedRows]]


def hash_rows(columns: Array) -> Array:
    """Return a 64-bit hash of each row of the unsigned integers `columns`, (column_count, row_count)."""
    hashes = np.ones(columns.shape[1], np.uint64)
    for column in (*columns, np.uint64(0), np.uint64(0)):
        hashes ^= column
        hashes *= _HASH_MULTIPLIER
        hashes ^= hashes >> np.uint64(32)
    return hashes


class RowSampler(NamedTuple):
    """Priority sampling, with each distinct row's hash as its random number."""

    positive_factor: float  # a positive weight adds this multiple to a priority, so that a rare class keeps its rows
    weight_resolution: float

    def sample_rows(self, rows: BinnedRows, max_row_count: int) -> BinnedRows:
        """Return at most `max_row_count` distinct `rows`, reweighted so that any sum of their weights is unbiased."""
        hashes = hash_rows(rows.bins)
        order = np.argsort(hashes)
        hashes = hashes[order]
        starts = np.flatnonzero(np.append(True, hashes[1:] != hashes[:-1]))
        hashes, first_rows = hashes[starts], order[starts]
        weights = np.add.reduceat(rows.weights.take(order, axis=0), starts)
        if len(hashes) > max_row_count:
            sizes = weights[:, 1] + self.positive_factor * weights[:, 0]
            priorities = sizes / ((hashes + 1.0) / 2.0**64)
            threshold = np.partition(priorities, -max_row_count - 1)[-max_row_count - 1]
            is_sampled = priorities > threshold
            weights = weights[is_sampled] * np.maximum(threshold / sizes[is_sampled], 1)[:, None]
            weights = np.rint(weights / self.weight_resolution) * self.weight_resolution
            first_rows = first_rows[is_sampled]
        return BinnedRows(rows.bins.take(first_rows, axis=1), weights)


def run_on_all_rows(
    dataset: Dataset,
    bin_blocks: BlockBinner,
    shape: tuple[int, int],
    sampler: RowSampler,
    search: Callable[[BinnedRows], Result],
) -> Result:
    """Return the result of `search`, run in one task on the binned rows of `dataset`, whose bins have `shape`.

    If those exceed `MAX_SEARCH_BYTES`, they are first shuffled into buckets by hash, so that duplicates meet, and
    `sampler` reduces each bucket.
    """
    attribute_count, row_count = shape
    row_bytes = 2 * attribute_count + 16
    if row_count * row_bytes > MAX_SEARCH_BYTES:
        bucket_count = math.ceil(row_count * row_bytes / _BUCKET_BYTES)
        row_count = MAX_SEARCH_BYTES // row_bytes
        dataset = dataset.shuffle_blocks(
            "Sampling rows",
            partial(_emit_buckets, bin_blocks, bucket_count),
            partial(_sample_bucket, sampler, row_count // bucket_count),
            bucket_count,
            attribute_count + 2,
        )
        bin_blocks = _read_sampled_blocks
    results = dataset.stream_by_key(
        "Searching for rules",
        partial(_emit_buckets, bin_blocks, 1),
        partial(_search_stream, search, (attribute_count, row_count)),
        1,
    )
    return results[0]


def _emit_buckets(
    bin_blocks: BlockBinner, bucket_count: int, blocks: Iterable[Block]
) -> Iterator[tuple[int, BinnedRows]]:
    for rows in bin_blocks(blocks):
        if bucket_count == 1:
            yield 0, rows
            continue
        buckets = hash_rows(rows.bins) % np.uint64(bucket_count)
        order = np.argsort(buckets)
        keys, starts = np.unique(buckets[order], return_index=True)
        yield from zip(keys.tolist(), map(rows.take_rows, np.split(order, starts[1:])), strict=False)


def _sample_bucket(sampler: RowSampler, max_row_count: int, key: int, parts: list[BinnedRows]) -> list[Block]:
    bins, weights = zip(*parts, strict=True)
    rows = sampler.sample_rows(BinnedRows(np.hstack(bins), np.vstack(weights)), max_row_count)
    return [Block(len(rows.weights), dict(enumerate([*rows.bins, *rows.weights.T.copy()])))]


def _read_sampled_blocks(blocks: Iterable[Block]) -> Iterator[BinnedRows]:
    for block in blocks:
        columns = [np.asarray(block.columns[index]) for index in range(len(block.columns))]
        yield BinnedRows(np.array(columns[:-2], np.uint16), np.column_stack(columns[-2:]))


def _search_stream(
    search: Callable[[BinnedRows], Result], max_shape: tuple[int, int], key: int, parts: Iterable[BinnedRows]
) -> Result:
    """Return `search` of the rows in `parts`, which are copied as they arrive so that they are never held twice."""
    bins, weights, end = np.zeros(max_shape, np.uint16), np.zeros((max_shape[1], 2)), 0
    for part in parts:
        start, end = end, end + len(part.weights)
        bins[:, start:end], weights[start:end] = part
    return search(BinnedRows(bins, weights) if end == len(weights) else BinnedRows(bins[:, :end].copy(), weights[:end]))

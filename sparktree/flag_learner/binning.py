"""Chooses the bins of the flag-rule search, and bins blocks. The driver starts a pass, and tasks do the rest.

Unlike a tree's histogram bins, these affect the model. So they are quantiles of a sample that the rows' hashes select,
which is the same for any partitioning and row order.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from sparktree.arrays import Array
from sparktree.dataset.blocks import Block
from sparktree.dataset.dataset import Dataset
from sparktree.dataset.encoded_columns import ColumnDecoder
from sparktree.dataset.sketches import compute_spaced_ranks
from sparktree.errors import DataError
from sparktree.flag_learner.binned_rows import BinnedRows, hash_rows
from sparktree.kernels.binning import build_bin_lookup_table, find_bins
from sparktree.tree_learner.context import TrainingContext, decode_labels_and_weights, get_label_columns
from sparktree.tree_learner.thresholds import find_shortest_threshold

MAX_CATEGORIES = 65_000  # a bin index has 16 bits
_QUANTILE_COUNT = 200
_MAX_SAMPLE_ROWS = 16_384  # of the positive rows, and of the others
_MAX_SAMPLE_CELLS = 2_000_000


class FlagContext(NamedTuple):
    """What tasks need to read the rows as positive or not."""

    training: TrainingContext
    positive_index: int

    def iter_weighted_blocks(self, blocks: Iterable[Block]) -> Iterator[tuple[Block, ColumnDecoder, Array]]:
        """Yield each of `blocks`, a decoder, and the positive weight and the weight of its rows, (row_count, 2)."""
        schema = self.training.schema
        decoder = ColumnDecoder([*schema.attributes, schema.label])
        for block in blocks:
            labels, weights = decode_labels_and_weights(self.training, decoder, block)
            weights[np.isnan(labels)] = 0.0
            yield block, decoder, np.column_stack([weights * (labels == self.positive_index), weights])


class Binning(NamedTuple):
    """The bins of each attribute: one per category or interval, and a last one for missing values."""

    edges: list[Array | None]  # None for a nominal attribute; bin b holds `edges[b - 1] < value <= edges[b]`
    bin_counts: Array  # (attribute_count,), including the bin of missing values


def choose_bins(dataset: Dataset, context: FlagContext) -> Binning:
    """Return the bins of the attributes of `dataset`. Raise DataError if one has too many categories."""
    attributes = context.training.schema.attributes
    for column in attributes:
        if column.value_count > MAX_CATEGORIES:
            raise DataError(
                f"Column {column.name!r} has {column.value_count:,} distinct values, over the limit of "
                f"{MAX_CATEGORIES:,} for flag rules. Add it to 'drop', or group its values with 'prepare'."
            )
    indices = [index for index, column in enumerate(attributes) if not column.is_nominal]
    edges: list[Array | None] = [None] * len(attributes)
    if indices:
        quantiles = dataset.select_columns([*indices, *get_label_columns(context.training)]).reduce_by_key(
            "Choosing bins", partial(_sample_blocks, context, indices), _compute_quantiles, 1
        )[0]
        for index, values in zip(indices, quantiles, strict=True):
            gaps = pairwise(values.tolist())
            edges[index] = np.array([find_shortest_threshold(attributes[index], *gap) for gap in gaps])
    bin_counts = [
        column.value_count + 1 if column_edges is None else len(column_edges) + 2
        for column, column_edges in zip(attributes, edges, strict=True)
    ]
    return Binning(edges, np.array(bin_counts, np.int64))


_Sample = tuple[Array, Array]  # ascending distinct hashes, and their rows' values, (attribute_count, row_count)


def _sample_blocks(
    context: FlagContext, attribute_indices: list[int], blocks: Iterable[Block]
) -> Iterator[tuple[int, tuple[list[_Sample], Array]]]:
    """Yield samples of the other rows of `blocks` and of the positive rows, and each attribute's extreme values."""
    samples = [(np.empty(0, np.uint64), np.empty((len(attribute_indices), 0)))] * 2
    extremes = np.full((len(attribute_indices), 2), np.nan)
    for block, decoder, weights in context.iter_weighted_blocks(blocks):
        values = np.empty((len(attribute_indices), block.row_count))
        for column, index in zip(values, attribute_indices, strict=True):
            # Equal values need equal bits: adding 0.0 turns -0.0 into 0.0, and NaN has many bit patterns.
            np.add(decoder.decode_column(index, block.columns[index]), 0.0, out=column)
            column[np.isnan(column) | (weights[:, 1] == 0)] = np.nan
        extremes = _find_extremes(np.hstack([extremes, _find_extremes(values)]))
        hashes = hash_rows(values.view(np.uint64))
        for is_positive in (False, True):
            rows = np.flatnonzero(((weights[:, 0] > 0) == is_positive) & (weights[:, 1] > 0))
            rows = rows[_select_smallest_hashes(hashes[rows], len(values))]
            samples[is_positive] = _merge_samples([samples[is_positive], (hashes[rows], values[:, rows])])
    yield 0, (samples, extremes)


def _find_extremes(values: Array) -> Array:
    """Return the least and the greatest known value of each attribute in `values`, (attribute_count, 2)."""
    return np.column_stack([ufunc.reduce(values, axis=1, initial=np.nan) for ufunc in (np.fmin, np.fmax)])


def _select_smallest_hashes(hashes: Array, attribute_count: int) -> Array:
    """Return the indices of the smallest distinct `hashes`, as many as a sample with `attribute_count` holds."""
    order = np.argsort(hashes)
    is_first = np.ones(len(order), bool)
    is_first[1:] = np.diff(hashes[order]) > 0
    return order[is_first][: min(_MAX_SAMPLE_ROWS, _MAX_SAMPLE_CELLS // attribute_count)]


def _merge_samples(samples: Sequence[_Sample]) -> _Sample:
    hashes, values = (np.concatenate(arrays, axis=-1) for arrays in zip(*samples, strict=True))
    rows = _select_smallest_hashes(hashes, len(values))
    return hashes[rows], values[:, rows]


def _compute_quantiles(key: int, task_results: list[tuple[list[_Sample], Array]]) -> list[Array]:
    """Return the quantiles and extremes of each attribute in the merged samples, or all its values if those are few."""
    task_samples, task_extremes = zip(*task_results, strict=True)
    sample = np.hstack([_merge_samples(samples)[1] for samples in zip(*task_samples, strict=True)])
    quantiles = []
    for column in np.hstack([sample, _find_extremes(np.hstack(task_extremes))]):
        values = np.sort(column[~np.isnan(column)])
        distinct_values = np.unique(values)
        if len(distinct_values) > _QUANTILE_COUNT:
            positions = distinct_values.searchsorted(values[compute_spaced_ranks(len(values), _QUANTILE_COUNT) - 1])
            positions, repeat_counts = np.unique(positions, return_counts=True)
            # With both of its neighbours, a frequent value gets a separate bin.
            neighbours = (positions[repeat_counts > 1, None] + [-1, 1]).clip(0, len(distinct_values) - 1)
            distinct_values = distinct_values[np.union1d(positions, neighbours)]
        quantiles.append(distinct_values)
    return quantiles


def bin_blocks(context: FlagContext, binning: Binning, blocks: Iterable[Block]) -> Iterator[BinnedRows]:
    """Yield the rows of each of `blocks` that have a label and a weight, as bin indices."""
    lookup_tables = [None if edges is None else build_bin_lookup_table(edges) for edges in binning.edges]
    for block, decoder, weights in context.iter_weighted_blocks(blocks):
        bins, scratch = np.empty((len(lookup_tables), block.row_count), np.uint16), np.empty(block.row_count, np.uint32)
        for index, lookup_table in enumerate(lookup_tables):
            column = decoder.decode_column(index, block.columns[index]).astype(np.float64)
            if lookup_table is None:
                bins[index] = np.fmin(column, binning.bin_counts[index] - 1)
            else:
                find_bins(column, lookup_table, scratch)
                bins[index] = scratch
        rows = BinnedRows(bins, weights)
        yield rows if weights[:, 1].all() else rows.take_rows(np.flatnonzero(weights[:, 1]))

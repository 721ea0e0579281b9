"""Profiling raw columns, for a version's manifest and for the gate.

Tasks count the rows, and the driver derives the statistics.
"""

import math
from collections.abc import Container, Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from sparktree.arrays import Array
from sparktree.dataset.blocks import Block
from sparktree.dataset.dataset import Dataset, sum_arrays
from sparktree.dataset.encoded_columns import (
    ColumnDecoder,
    DictionaryColumn,
    EncodedColumn,
    find_dictionary_codes,
    to_numeric_column,
)
from sparktree.dataset.summaries import ColumnSummary, NominalSummary
from sparktree.model.schema import Column
from sparktree.model.types import to_text
from sparktree.preprocessing.transform import to_epoch_days
from sparktree.results.model_diff import ColumnDistribution, DatasetProfile

_EDGE_COUNT = 101
_MAX_COUNTERS = 5_000_000  # per task; classes are pooled to stay under it
_MAX_CLASS_GROUPS = 32
_NUMERIC_GROUP_COUNTS = (8, 32, 256)
_MIN_MINORITY_ROWS = 20
_DAY_BUCKETS = 1024
_MIN_PERIOD_ROWS = 20
_BOUND_STANDARD_ERRORS = 2.0

ProfileBins = Any
"""A numeric column's edges, or an Arrow array of a nominal one's values."""


class ProfilingDataset(NamedTuple):
    """A dataset whose blocks hold `columns` in order, then the transformed `label`, then any `date`."""

    dataset: Dataset
    columns: list[Column]
    label: Column
    date: Column | None


def compute_profile(
    profiling: ProfilingDataset,
    summaries: Mapping[int, ColumnSummary],
    class_totals: Array,
    tested_names: Container[str | None],
) -> DatasetProfile:
    """Return the distribution of each column, with values only for those in `tested_names`.

    `summaries` are by block index. `class_totals` has each class's weight; the smallest classes may be pooled.
    """
    bins = {index: _get_bins(summary) for index, summary in summaries.items()}
    cell_counts = [_count_cells(column_bins) for column_bins in bins.values()]
    group_count = min(len(class_totals), _MAX_CLASS_GROUPS, max(2, _MAX_COUNTERS // sum(cell_counts)))
    class_ranks = np.argsort(np.argsort(-class_totals, kind="stable"))
    # The last group has the rows whose label is missing or was not seen in training.
    class_groups = np.append(class_ranks.clip(max=group_count - 1), group_count)
    label_index = len(profiling.columns)
    aggregate = partial(_count_by_class, bins, label_index, ColumnDecoder([profiling.label]), class_groups)
    tables = np.split(
        sum_arrays(profiling.dataset.select_columns([*bins, label_index]), "Profiling", aggregate),
        np.cumsum(cell_counts),
    )

    profile = {}
    for (index, column_bins), table in zip(bins.items(), tables, strict=False):
        column, counts = profiling.columns[index], table.sum(axis=1)
        is_nominal = isinstance(column_bins, pa.Array)
        value_counts = counts[:-2] if is_nominal else counts[1:-2:2]
        profile[column.name] = {
            "missing": float(counts[-1] / counts.sum()),
            "mode_share": float(value_counts.max(initial=0) / max(counts[:-1].sum(), 1)),
            "label_information": _compute_label_information(table[:, :-1], is_nominal),
            **(_describe_values(column, column_bins, counts) if column.name in tested_names else {}),
        }
    tested_bins = {index: bins[index] for index in bins if profiling.columns[index].name in tested_names}
    for index, date_dependence in _compute_date_dependence(profiling, tested_bins).items():
        profile[profiling.columns[index].name]["date_dependence"] = date_dependence
    return profile


def _describe_values(column: Column, bins: ProfileBins, counts: Array) -> ColumnDistribution:
    """Return the fraction of rows that have each nominal value, or that lie below and at most at each edge."""
    fractions = counts / counts.sum()
    if isinstance(bins, pa.Array):
        pairs = zip(map(to_text, bins.to_pylist()), fractions.tolist(), strict=False)
        return {"values": dict(sorted(pairs, key=lambda pair: (-pair[1], pair[0]))), "complete": not counts[-2]}
    below, at_most = np.cumsum(fractions)[: 2 * len(bins)].reshape(-1, 2).T.tolist()
    return {"type": column.transform.value_type, "edges": bins.tolist(), "below": below, "at_most": at_most}


def _get_bins(summary: ColumnSummary) -> ProfileBins:
    if isinstance(summary, NominalSummary):
        return summary.values.sort()
    sample = summary.quantile_sketch.sample_quantiles()
    indices = np.linspace(0, len(sample) - 1, min(len(sample), _EDGE_COUNT)).astype(int)
    edges = np.append(sample[indices], [summary.min_value, summary.max_value]).astype(np.float64)
    return np.unique(edges[np.isfinite(edges)])


def _count_cells(bins: ProfileBins) -> int:
    """Return the number of histogram cells for `bins`.

    There is one per value, or two per edge (below it and at it), then one for other values and one for missing values.
    """
    return len(bins) * (1 if isinstance(bins, pa.Array) else 2) + 2


def _assign_cells(bins: ProfileBins, column: EncodedColumn) -> Array:
    """Return the cell index of each row of `column`."""
    missing_cell = _count_cells(bins) - 1
    if isinstance(bins, pa.Array) and isinstance(column, DictionaryColumn):
        values = bins if bins.type == pa.string() else bins.to_pylist()
        return np.append(find_dictionary_codes(values, column.dictionary), missing_cell)[column.codes]
    numbers = to_numeric_column(column).astype(np.float64)
    edge_indices = bins.searchsorted(numbers)
    cells = 2 * edge_indices + (np.append(bins, np.nan)[edge_indices] == numbers)
    return np.where(np.isnan(numbers), missing_cell, cells)


def _count_by_class(
    bins: dict[int, ProfileBins],
    label_index: int,
    label_decoder: ColumnDecoder,
    class_groups: Array,
    blocks: Iterable[Block],
) -> Array:
    """Return row counts of shape (the cells of all columns, class groups)."""
    width = class_groups[-1] + 1
    tables = [np.zeros(_count_cells(column_bins) * width) for column_bins in bins.values()]
    for block in blocks:
        codes = label_decoder.decode_column(0, block.columns[label_index])
        groups = class_groups[np.nan_to_num(codes, nan=-1).astype(np.intp)]
        for (index, column_bins), table in zip(bins.items(), tables, strict=True):
            table += np.bincount(_assign_cells(column_bins, block.columns[index]) * width + groups, None, len(table))
    return np.concatenate(tables).reshape(-1, width)


def _compute_label_information(table: Array, is_nominal: bool) -> float | None:
    """Return a lower bound on the fraction of the label's entropy that a column explains, or None if rows are too few.

    `table` has the column's row counts, of shape (cells, class groups). Numeric cells are merged at several widths.
    """
    class_counts = table.sum(axis=0)
    row_count = class_counts.sum()
    if row_count - class_counts.max() < _MIN_MINORITY_ROWS:
        return None
    table, priors = table[:, class_counts > 0], class_counts[class_counts > 0] / row_count
    tables = [table]
    if not is_nominal:
        sizes = table[:-1].sum(axis=1)
        midpoints = (np.cumsum(sizes) - sizes / 2) / row_count
        for group_count in _NUMERIC_GROUP_COUNTS:
            starts = np.unique(np.floor(midpoints * group_count), return_index=True)[1]
            tables.append(np.add.reduceat(table, np.append(starts, len(sizes))))
    return max(0.0, 1 - min(_bound_log_loss(merged, priors) for merged in tables) / float(-priors @ np.log(priors)))


def _bound_log_loss(table: Array, priors: Array) -> float:
    """Return an upper confidence bound on the leave-one-out log loss of predicting the class from the cell."""
    cells, classes = np.nonzero(table)
    counts = table[cells, classes]
    losses = -np.log((counts - 1 + priors[classes]) / table.sum(axis=1)[cells])
    mean = np.average(losses, weights=counts)
    return float(
        mean + _BOUND_STANDARD_ERRORS * math.sqrt(np.average((losses - mean) ** 2, weights=counts) / counts.sum())
    )


def _compute_date_dependence(profiling: ProfilingDataset, bins: dict[int, ProfileBins]) -> dict[int, float]:
    """Return, per column, the fraction of the variance of its cell index that is between days (adjusted R squared).

    It is about 0 for a column that is independent of the date, high for the weather, and 1 for the month.
    """
    if profiling.date is None:
        return {}
    date_index = len(profiling.columns) + 1
    sum_moments = partial(_sum_daily_moments, bins, date_index, profiling.date.type)
    daily_moments = sum_arrays(profiling.dataset.select_columns([*bins, date_index]), "Profiling by date", sum_moments)
    dependence = dict.fromkeys(bins, 0.0)
    for index, moments in zip(bins, daily_moments, strict=True):
        moments = moments[:, moments[0] > 0]
        starts = np.unique((np.cumsum(moments[0]) - moments[0]) // _MIN_PERIOD_ROWS, return_index=True)[1]
        if len(starts) < 2:
            continue
        counts, sums, squares = np.add.reduceat(moments, starts, axis=1)
        total_variance = (squares.sum() - sums.sum() ** 2 / counts.sum()) / (counts.sum() - 1)
        within_variance = (squares - sums**2 / counts).sum() / (counts.sum() - len(counts))
        if total_variance > 1e-12:
            dependence[index] = max(0.0, float(1 - within_variance / total_variance))
    return dependence


def _sum_daily_moments(bins: dict[int, ProfileBins], date_index: int, date_type: str, blocks: Iterable[Block]) -> Array:
    """Return the count, sum and sum of squares of the known rows' cell indices, of shape (columns, 3, days)."""
    moments = np.zeros((len(bins), 3, _DAY_BUCKETS))
    for block in blocks:
        buckets = to_epoch_days(to_numeric_column(block.columns[date_index]).astype(np.int64), date_type) % _DAY_BUCKETS
        for (index, column_bins), column_moments in zip(bins.items(), moments, strict=True):
            cells = _assign_cells(column_bins, block.columns[index])
            is_known = cells < _count_cells(column_bins) - 1
            for power, sums in enumerate(column_moments):
                sums += np.bincount(buckets, is_known * cells**power, _DAY_BUCKETS)
    return moments

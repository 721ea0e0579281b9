"""Summarizing the columns of a dataset: the distinct values of nominal ones, and the quantiles of numeric ones.

Tasks summarize their blocks, and the driver merges the summaries.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparktree.dataset.blocks import Block
from sparktree.dataset.dataset import Dataset
from sparktree.dataset.encoded_columns import (
    DictionaryColumn,
    EncodedColumn,
    get_known_mask,
    sort_numbers,
    to_numeric_column,
)
from sparktree.dataset.sketches import DistinctCountSketch, QuantileSketch, deduplicate_sorted
from sparktree.errors import DataError
from sparktree.model.types import Value

_MERGE_INTERVAL = 32
_MAX_COUNTED_CLASSES = 1024
_TOTALS_KEY = -1  # the key of the summary of whole rows; columns are keyed by their index


class SummaryRequest(NamedTuple):
    """What to collect for one column. `should_sketch` adds a sketch of its distinct count."""

    max_value_count: int | None  # None for a numeric column
    should_sketch: bool = False
    overflow_message: str | None = None  # raised at the first block that has too many values, to fail early


@dataclass
class NominalSummary:
    """The distinct values of a nominal column, and the number of rows whose value is not missing."""

    values: pa.Array  # the distinct values, truncated to `max_value_count + 1`
    max_value_count: int
    known_count: int
    distinct_sketch: DistinctCountSketch | None

    @staticmethod
    def merge_summaries(parts: list["NominalSummary"]) -> "NominalSummary":
        limit = parts[0].max_value_count
        return NominalSummary(
            pa.concat_arrays([pa.concat_arrays([part.values for part in parts]).unique()[: limit + 1]]),
            limit,
            sum(part.known_count for part in parts),
            DistinctCountSketch.merge_sketches([part.distinct_sketch for part in parts]),
        )

    @property
    def distinct_count(self) -> float:
        """The number of distinct values, which is an estimate if `values` is truncated and there is a sketch."""
        return (
            self.distinct_sketch.estimated_count
            if self.distinct_sketch and len(self.values) > self.max_value_count
            else len(self.values)
        )


@dataclass
class NumericSummary:
    """The range and the approximate quantiles of a numeric column."""

    quantile_sketch: QuantileSketch
    min_value: float  # an int where a float would round it
    max_value: float
    has_large_integers: bool  # whether some values are integers that a float would round
    distinct_sketch: DistinctCountSketch | None  # None unless all values are integers

    @property
    def known_count(self) -> int:
        return self.quantile_sketch.value_count

    @staticmethod
    def merge_summaries(parts: list["NumericSummary"]) -> "NumericSummary":
        return NumericSummary(
            QuantileSketch.merge_sketches([part.quantile_sketch for part in parts]),
            min(part.min_value for part in parts),
            max(part.max_value for part in parts),
            any(part.has_large_integers for part in parts),
            DistinctCountSketch.merge_sketches([part.distinct_sketch for part in parts]),
        )


@dataclass
class RowTotals:
    """The row counts and weight sums of a dataset."""

    row_count: int
    labelled_row_count: int
    invalid_weight_count: int  # missing, negative or infinite, among the labelled rows
    weight_sum: tuple[float, float]  # of the labelled rows, with its rounding error, so that order has no effect
    removed_row_counts: tuple[int, ...]  # per row filter
    class_weights: Counter[Value]  # empty if the label is encoded as numbers or has too many values
    max_partition_row_count: int = 0
    unlabelled_weight: float = 0.0  # 0 if the rows have no weights; an invalid weight counts as 1
    has_fractional_weights: bool = False  # among the labelled rows

    @staticmethod
    def merge_summaries(parts: list["RowTotals"]) -> "RowTotals":
        return RowTotals(
            sum(part.row_count for part in parts),
            sum(part.labelled_row_count for part in parts),
            sum(part.invalid_weight_count for part in parts),
            _sum_with_error([term for part in parts for term in part.weight_sum]),
            tuple(map(sum, zip(*(part.removed_row_counts for part in parts), strict=True))),
            sum((part.class_weights for part in parts), Counter()),
            max(part.max_partition_row_count for part in parts),
            math.fsum(part.unlabelled_weight for part in parts),
            any(part.has_fractional_weights for part in parts),
        )


ColumnSummary = NominalSummary | NumericSummary


def summarize_table(
    job_name: str, dataset: Dataset, requests: list[SummaryRequest], is_weighted: bool
) -> tuple[RowTotals | None, dict[int, ColumnSummary]]:
    """Return the row totals, or None if there are no blocks, and the summary of each column by index.

    `requests` has one element per leading column of a block, and ends with the label's. If `is_weighted`, the next
    column holds the weights.
    """
    totals_columns = len(requests) - 1, len(requests) if is_weighted else None
    summaries = dataset.reduce_on_driver(
        job_name, partial(_summarize_blocks, dict(enumerate(requests)), totals_columns), _merge_summaries
    )
    return summaries.pop(_TOTALS_KEY, None), summaries


def summarize_columns(
    job_name: str, dataset: Dataset, requests: Mapping[int, SummaryRequest]
) -> dict[int, ColumnSummary]:
    """Return a summary of each column that `requests` has the index of. No requests need no pass."""
    mapper = partial(_summarize_blocks, requests, None)
    return dataset.select_columns(requests).reduce_on_driver(job_name, mapper, _merge_summaries) if requests else {}


def _summarize_blocks(
    requests: Mapping[int, SummaryRequest], totals_columns: tuple[int, int | None] | None, blocks: Iterable[Block]
) -> Iterator[tuple[int, Any]]:
    """Yield each column's summary, and the row totals if `totals_columns` gives the label and weight indices."""
    pending: dict[int, list[Any]] = {}
    for block in blocks:
        summaries: dict[int, Any] = {
            index: _summarize_column(block.columns[index], request) for index, request in requests.items()
        }
        if totals_columns:
            summaries[_TOTALS_KEY] = _compute_row_totals(block, *totals_columns)
        for key, summary in summaries.items():
            pending.setdefault(key, []).append(summary)
            if len(pending[key]) == _MERGE_INTERVAL:
                pending[key] = [_merge_summaries(key, pending[key])]
    for key, column_summaries in pending.items():
        summary = _merge_summaries(key, column_summaries)
        yield key, replace(summary, max_partition_row_count=summary.row_count) if key == _TOTALS_KEY else summary


def _merge_summaries(key: int, parts: list[Any]) -> Any:
    return parts[0].merge_summaries(parts)


def _summarize_column(column: EncodedColumn, request: SummaryRequest) -> ColumnSummary:
    if request.max_value_count is not None:
        assert isinstance(column, DictionaryColumn)
        values = column.dictionary
        sketch = DistinctCountSketch.from_values(values) if request.should_sketch else None
        if len(values) > request.max_value_count:
            values = values.unique()[: request.max_value_count + 1]  # a value map repeats its targets
        if request.overflow_message and len(values) > request.max_value_count:
            raise DataError(request.overflow_message)
        return NominalSummary(values, request.max_value_count, int(np.count_nonzero(get_known_mask(column))), sketch)
    known_values = sort_numbers(to_numeric_column(column))
    known_values = (
        known_values[: np.searchsorted(known_values, np.nan)] if known_values.dtype.kind == "f" else known_values
    )
    quantiles = QuantileSketch.from_sorted_values(known_values)
    if isinstance(column, DictionaryColumn):
        min_value, max_value = pc.min_max(column.dictionary).as_py().values()
        return NumericSummary(
            quantiles, min_value, max_value, True, DistinctCountSketch.from_values(column.dictionary.to_numpy())
        )
    min_value, max_value = (
        (float(known_values[0]), float(known_values[-1])) if len(known_values) else (math.inf, -math.inf)
    )
    is_integral = request.should_sketch and all(
        (numbers == np.floor(numbers)).all() for numbers in (quantiles.values, known_values)
    )
    fits_int64 = is_integral and min_value >= -(2.0**63) and max_value < 2.0**63
    sketch = DistinctCountSketch.from_values(deduplicate_sorted(known_values).astype(np.int64)) if fits_int64 else None
    return NumericSummary(quantiles, min_value, max_value, False, sketch)


def _compute_row_totals(block: Block, label_index: int, weight_index: int | None) -> RowTotals:
    """Return the totals of `block`. `weight_index` is None if the rows have no weights."""
    label = block.columns[label_index]
    is_labelled = get_known_mask(label)
    weights = None if weight_index is None else to_numeric_column(block.columns[weight_index]).astype(np.float64)
    class_weights: Counter[Value] = Counter()
    if isinstance(label, DictionaryColumn) and len(label.dictionary.unique()) <= _MAX_COUNTED_CLASSES:
        sums = np.bincount(label.codes, weights, len(label.dictionary) + 1)[:-1]  # the last sum is of missing labels
        with suppress(UnicodeError):  # the driver rejects that text, and names its column
            for value, weight in zip(label.dictionary.to_pylist(), sums.tolist(), strict=True):
                class_weights[value] += weight  # a Counter adds floats too
    labelled_count = int(is_labelled.sum())
    totals = RowTotals(
        block.row_count, labelled_count, 0, (labelled_count, 0.0), block.removed_row_counts, class_weights
    )
    if weights is not None:
        is_valid = (weights >= 0) & (weights < 1e100)
        totals.invalid_weight_count = int((is_labelled & ~is_valid).sum())
        totals.weight_sum = _sum_with_error(weights[is_labelled & is_valid].tolist())
        totals.has_fractional_weights = bool((weights != np.floor(weights))[is_labelled & is_valid].any())
        totals.unlabelled_weight = float(np.where(is_valid, weights, 1.0)[~is_labelled].sum())
    return totals


def _sum_with_error(terms: list[float]) -> tuple[float, float]:
    """Return the rounded sum of `terms`, and the rounding error of that sum."""
    total = math.fsum(terms)
    return total, math.fsum(chain(terms, [-total]))

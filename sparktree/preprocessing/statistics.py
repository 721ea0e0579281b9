"""Computing the exact statistics that transforms are fitted to: value weights, quantiles, modes and ranges.

The driver plans up to two passes over the labelled rows, and tasks do the counting.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from sparktree.arrays import Array
from sparktree.dataset.blocks import Block, compute_row_weights
from sparktree.dataset.dataset import Dataset
from sparktree.dataset.encoded_columns import DictionaryColumn, get_known_mask, sort_numbers
from sparktree.dataset.summaries import NumericSummary
from sparktree.model.types import Value

BIN_COUNT = 512
VALUE_RANGE_ROWS = 1_000_000


class WeightScale(NamedTuple):
    """How rows are weighted. Weights are rounded as in training, so that their sums are exact in any order."""

    label_index: int | None  # any weight is in the next column; None to count the rows without a label too
    factor: float | None  # None if the rows have no weights
    resolution: float

    @staticmethod
    def from_total(label_index: int | None, factor: float | None, total_weight: float) -> "WeightScale":
        """Return the scale with the finest resolution at which weights that sum to `total_weight` add exactly."""
        # A float64 holds 53 bits; one is reserved for the rounding of fractional instances.
        return WeightScale(label_index, factor, 2.0 ** (math.frexp(total_weight)[1] - 52))

    @property
    def column_indices(self) -> list[int]:
        """The block columns that `compute_weights` reads."""
        if self.label_index is None:
            return []
        return [self.label_index] if self.factor is None else [self.label_index, self.label_index + 1]

    def compute_weights(self, block: Block) -> Array:
        """Return the weight of each row of `block`, which is 0 if its label is missing."""
        if self.label_index is None:
            return np.ones(block.row_count)
        weights = compute_row_weights(block, self.label_index + 1, self.factor, self.resolution)
        return np.where(get_known_mask(block.columns[self.label_index]), weights, 0.0)


class QuantileRequest(NamedTuple):
    """The statistics to compute for a numeric column."""

    summary: NumericSummary
    bin_count: int = 0  # requests the quantiles that divide the weight into this many equal parts
    needs_median: bool = False
    needs_mode: bool = False  # also counts the distinct values


@dataclass
class ColumnStatistics:
    """The weighted statistics of one column. A field that was not requested keeps its default."""

    value_weights: dict[Value, float] = field(default_factory=dict)  # of a nominal column
    min_value: float = math.inf  # of the finite values
    max_value: float = -math.inf
    quantiles: list[float] = field(default_factory=list)
    median: float | None = None
    mode: Any = None  # the smallest, if several values have the greatest weight
    distinct_count: int = 0


class _RangeRequest(NamedTuple):
    """The values of one column in (`lower_bound`, `upper_bound`]. A `lower_bound` of NaN includes minus infinity."""

    column_index: int
    lower_bound: float
    upper_bound: float
    weight_below: float
    target_weights: list[float]


class _RangeStatistics(NamedTuple):
    quantiles: dict[float, float]  # per target weight, the smallest value whose cumulative weight reaches it
    mode: tuple[float, float]  # (-weight, value), so that the minimum over all ranges is the mode
    distinct_count: int


def compute_column_statistics(
    dataset: Dataset, weight_scale: WeightScale, nominal_indices: list[int], requests: Mapping[int, QuantileRequest]
) -> dict[int, ColumnStatistics]:
    """Return the statistics of the columns in `nominal_indices` and of the numeric ones in `requests`, by index.

    The first pass sums weights per nominal value and per numeric bin. The second reads only the values in the bins that
    hold a quantile, or in all bins if the mode is requested.
    """
    statistics = {index: ColumnStatistics() for index in (*nominal_indices, *requests)}
    if not statistics:
        return statistics
    edges = {
        index: _choose_bin_edges(request.summary.quantile_sketch.sample_quantiles())
        for index, request in requests.items()
    }
    counts = dataset.select_columns([*statistics, *weight_scale.column_indices]).reduce_by_key(
        "Fitting the recipe", partial(_count_values_and_bins, weight_scale, nominal_indices, edges), _merge_counts, 1
    )
    for index in nominal_indices:
        weights = statistics[index].value_weights = {
            value: weight for value, weight in zip(*counts[index].to_pydict().values(), strict=True) if weight
        }
        statistics[index].mode = min(weights, key=lambda value: (-weights[value], value), default=None)

    ranges, targets = [], {}
    for index, request in requests.items():
        cumulative_weights, statistics[index].min_value, statistics[index].max_value = counts[index]
        if total := float(cumulative_weights[-1]):
            median_targets = [total / 2, math.nextafter(total / 2, math.inf)] if request.needs_median else []
            quantile_targets = [total * bin_index / request.bin_count for bin_index in range(1, request.bin_count)]
            targets[index] = median_targets, quantile_targets
            ranges += _plan_range_requests(
                index, request, edges[index], cumulative_weights, [*median_targets, *quantile_targets]
            )
    range_results: dict[int, list[_RangeStatistics]] = defaultdict(list)
    if ranges:
        column_indices = [*(value_range.column_index for value_range in ranges), *weight_scale.column_indices]
        mode_row_count = sum(request.summary.known_count for request in requests.values() if request.needs_mode)
        results = dataset.select_columns(column_indices).reduce_by_key(
            "Fitting the recipe",
            partial(_emit_range_values, weight_scale, ranges),
            partial(_scan_range, ranges),
            math.ceil(mode_row_count / (8 * VALUE_RANGE_ROWS)),
        )
        for key, result in results.items():
            range_results[ranges[key].column_index].append(result)
    for index, (median_targets, quantile_targets) in targets.items():
        values_by_target = {
            target: value for result in range_results[index] for target, value in result.quantiles.items()
        }
        statistics[index].quantiles = [values_by_target[target] for target in quantile_targets]
        if median_targets:
            lower, upper = (values_by_target[target] for target in median_targets)
            statistics[index].median = lower / 2 + upper / 2 if math.isfinite(upper - lower) else lower
        if requests[index].needs_mode:
            statistics[index].mode = min(result.mode for result in range_results[index])[1]
            statistics[index].distinct_count = sum(result.distinct_count for result in range_results[index])
    return statistics


def _choose_bin_edges(sample: Array) -> Array:
    return np.union1d(sample[:: max(1, len(sample) // BIN_COUNT)], [np.inf])


def _plan_range_requests(
    index: int, request: QuantileRequest, edges: Array, cumulative_weights: Array, targets: list[float]
) -> list[_RangeRequest]:
    """Return the value ranges of column `index` to read: the bins that hold `targets`, or all bins for a mode.

    `targets` are cumulative weights, and `cumulative_weights` has the weight at or below each of `edges`.
    """
    target_bins = np.searchsorted(cumulative_weights, targets)
    if request.needs_mode:
        range_count = math.ceil(request.summary.known_count / VALUE_RANGE_ROWS)
        bin_ranges = list(pairwise(np.unique(np.linspace(0, len(edges), range_count + 1).astype(int))))
    else:
        bin_ranges = [(bin_index, bin_index + 1) for bin_index in np.unique(target_bins)]
    lower_bounds, weights_below = np.append(np.nan, edges), np.append(0.0, cumulative_weights)
    return [
        _RangeRequest(
            index,
            lower_bounds[start],
            edges[end - 1],
            weights_below[start],
            [target for target, bin_index in zip(targets, target_bins, strict=True) if start <= bin_index < end],
        )
        for start, end in bin_ranges
    ]


def _sort_by_value(values: Array, weights: Array | None) -> tuple[Array, Array | None]:
    """Return `values` and `weights` in order of value. None means weights of 1, which sorts much faster."""
    if weights is None:
        return sort_numbers(values), None
    order = np.argsort(values)
    return values[order], weights[order]


def _sort_known_values(block: Block, index: int, weights: Array, is_weighted: bool) -> tuple[Array, Array | None]:
    values = np.asarray(block.columns[index])
    is_used = (weights > 0) & ~np.isnan(values)
    return _sort_by_value(values if is_used.all() else values[is_used], weights[is_used] if is_weighted else None)


def _count_values_and_bins(
    weight_scale: WeightScale, nominal_indices: list[int], edges: dict[int, Array], blocks: Iterable[Block]
) -> Iterator[tuple[int, Any]]:
    """Yield a table of weight by value per nominal column, and (cumulative weights, min, max) per column in `edges`."""
    parts: dict[int, list[Any]] = defaultdict(list)
    for block in blocks:
        weights = weight_scale.compute_weights(block)
        for index in nominal_indices:
            column = block.columns[index]
            assert isinstance(column, DictionaryColumn)
            sums = np.bincount(column.codes, weights, len(column.dictionary) + 1)[:-1]
            parts[index].append(pa.table({"value": column.dictionary, "weight": sums.astype(np.float64)}))
        for index, column_edges in edges.items():
            values, value_weights = _sort_known_values(block, index, weights, weight_scale.factor is not None)
            ends = np.searchsorted(values.astype(np.float64, copy=False), column_edges, side="right")
            finite = values[np.isfinite(values)]
            low, high = (float(finite[0]), float(finite[-1])) if len(finite) else (math.inf, -math.inf)
            cumulative_weights = ends * 1.0 if value_weights is None else np.append(0.0, np.cumsum(value_weights))[ends]
            parts[index].append((cumulative_weights, low, high))
    for index, column_parts in parts.items():
        yield index, _merge_counts(index, column_parts)


def _merge_counts(index: int, parts: list[Any]) -> Any:
    if isinstance(parts[0], pa.Table):
        summed = pa.concat_tables(parts).group_by("value", use_threads=False).aggregate([("weight", "sum")])
        return pa.table({"value": summed["value"], "weight": summed["weight_sum"]})
    cumulative_weights, min_values, max_values = zip(*parts, strict=True)
    return np.sum(cumulative_weights, axis=0), min(min_values), max(max_values)


def _emit_range_values(
    weight_scale: WeightScale, ranges: list[_RangeRequest], blocks: Iterable[Block]
) -> Iterator[tuple[int, Any]]:
    """Yield each block's distinct values and their weights in each of `ranges`, keyed by the range's index."""
    keys_by_column: dict[int, list[int]] = defaultdict(list)
    for key, value_range in enumerate(ranges):
        keys_by_column[value_range.column_index].append(key)
    for block in blocks:
        weights = weight_scale.compute_weights(block)
        for index, keys in keys_by_column.items():
            values, value_weights = _sort_known_values(block, index, weights, weight_scale.factor is not None)
            bounds = np.array([(ranges[key].lower_bound, ranges[key].upper_bound) for key in keys])
            ends = np.searchsorted(values.astype(np.float64, copy=False), bounds, side="right") * ~np.isnan(bounds)
            for key, (start, end) in zip(keys, ends, strict=True):
                if start < end:
                    range_weights = None if value_weights is None else value_weights[start:end]
                    yield key, _sum_weights_by_value(values[start:end], range_weights)


def _sum_weights_by_value(values: Array, weights: Array | None) -> tuple[Array, Array | None]:
    """Return the distinct elements of the sorted `values`, and their total weights, or None if those are all 1."""
    starts = np.flatnonzero(np.append(True, values[1:] != values[:-1]))
    if weights is None and len(starts) == len(values):
        return values.copy(), None
    return values[starts], np.add.reduceat(np.ones(len(values)) if weights is None else weights, starts)


def _scan_range(ranges: list[_RangeRequest], key: int, parts: list[tuple[Array, Array | None]]) -> _RangeStatistics:
    """Return the statistics of `ranges[key]`, from the (values, weights) `parts` that all blocks emitted for it."""
    values = np.concatenate([values for values, _ in parts], dtype=np.float64)
    weights = None
    if any(part_weights is not None for _, part_weights in parts):
        weights = np.concatenate(
            [np.ones(len(part_values)) if part_weights is None else part_weights for part_values, part_weights in parts]
        )
    values, weights = _sum_weights_by_value(*_sort_by_value(values, weights))
    weights = np.ones(len(values)) if weights is None else weights
    value_range, mode_index = ranges[key], weights.argmax()
    quantiles = values[np.searchsorted(value_range.weight_below + np.cumsum(weights), value_range.target_weights)]
    return _RangeStatistics(
        quantiles=dict(zip(value_range.target_weights, quantiles.tolist(), strict=True)),
        mode=(-float(weights[mode_index]), float(values[mode_index])),
        distinct_count=len(values),
    )

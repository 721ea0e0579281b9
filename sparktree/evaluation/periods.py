"""Summing the evaluated rows per day, and from those per period. Runs in tasks."""

from collections import defaultdict
from functools import partial

import numpy as np

from sparktree.arrays import Array
from sparktree.dataset.encoded_columns import EncodedColumn
from sparktree.evaluation.rates import RateSums
from sparktree.model.schema import Column
from sparktree.model.types import Value
from sparktree.preprocessing.transform import FIRST_MONDAY_EPOCH_DAY, to_epoch_days, transform_column
from sparktree.results.periods import Periods

_MAX_DAYS_BY_UNIT = {"day": 62, "week": 200, "month": 2500, "year": np.inf}  # from the first date to the last
_CALENDAR_DTYPES = {"month": "M8[M]", "year": "M8[Y]"}
_USUAL_GAP_QUANTILE = 0.9  # of the gaps between dates; it includes weekends, but not a rare outage


def compute_row_days(column: Column, raw: EncodedColumn) -> Array:
    """Return the date of each row of `raw`, read as `column`, in days since 1970, or NaN if it is missing."""
    return to_epoch_days(np.asarray(transform_column(column, raw), np.float64), column.type)


class DailySums:
    """Collects one model's statistics by day.

    Rate sums are also divided into slots: one for each of the ascending `tracked_nodes`, and a last one for all others.
    """

    def __init__(self, tracked_nodes: Array) -> None:
        self._tracked_nodes, self.slot_count = tracked_nodes, len(tracked_nodes) + 1
        # By day and class, the actual and the predicted weight. Unlike a lambda, the factory can be pickled.
        self.class_weights: dict[tuple[int, Value], Array] = defaultdict(partial(np.zeros, 2))
        self.days = self.slots = np.empty(0, np.int64)  # parallel to `rate_sums`
        self.rate_sums = RateSums(*np.empty((len(RateSums._fields), 0)))

    def add_class_weights(self, side: int, days: Array, codes: Array, classes: list[Value], weights: Array) -> None:
        """Add each row's weight under its day and its class `classes[code]`.

        `side` is 0 if `codes` are the actual classes, and 1 if they are the predicted ones.
        """
        has_date, class_count = ~np.isnan(days), len(classes)
        keys, indices = np.unique(days[has_date].astype(np.int64) * class_count + codes[has_date], return_inverse=True)
        for key, weight in zip(keys.tolist(), np.bincount(indices, weights[has_date]).tolist(), strict=True):
            self.class_weights[key // class_count, classes[key % class_count]][side] += weight

    def add_rate_sums(self, days: Array, node_indices: Array, rate_sums: RateSums) -> None:
        """Add each row's `rate_sums` under its day and the slot of its deciding node."""
        has_date = ~np.isnan(days)
        nodes, tracked_nodes = node_indices[has_date], self._tracked_nodes
        slots = np.where(np.isin(nodes, tracked_nodes), np.searchsorted(tracked_nodes, nodes), len(tracked_nodes))
        self._merge_rate_sums(
            np.append(self.days, days[has_date].astype(np.int64)),
            np.append(self.slots, slots),
            RateSums(*(np.append(old, new[has_date]) for old, new in zip(self.rate_sums, rate_sums, strict=True))),
        )

    def compact_rate_sums(self) -> None:
        """Merge the days of each month or year if they span so long that no shorter period will be reported."""
        if len(self.days) and (unit := _select_unit(self.days)) in _CALENDAR_DTYPES:
            self._merge_rate_sums(_find_period_starts(self.days, unit), self.slots, self.rate_sums)

    def _merge_rate_sums(self, days: Array, slots: Array, rate_sums: RateSums) -> None:
        keys, indices = np.unique(days * self.slot_count + slots, return_inverse=True)
        self.days, self.slots = np.divmod(keys, self.slot_count)
        self.rate_sums = rate_sums.sum_by_index(indices, len(keys))


def aggregate_periods(
    column_name: str, parts: list[DailySums], classes: list[Value]
) -> tuple[Periods, RateSums] | tuple[None, None]:
    """Return `parts` summed by day, week, month or year, with rate sums of shape (slot_count, period_count).

    Both are None if no row has a date.
    """
    cells = [
        (day, classes.index(value), weights) for part in parts for (day, value), weights in part.class_weights.items()
    ]
    if not cells:
        return None, None
    days, codes, weights = map(np.array, zip(*cells, strict=True))
    distinct_days = np.unique(days)
    unit = _select_unit(distinct_days)
    is_monthly = len(distinct_days) > 1 and (_find_period_starts(distinct_days, "month") == distinct_days).all()
    unit = "month" if is_monthly and unit != "year" else unit
    starts, period_indices = np.unique(_find_period_starts(days, unit), return_inverse=True)
    class_sums = np.zeros((len(starts), len(classes), 2))
    np.add.at(class_sums, (period_indices, codes), weights)
    rate_sums = np.zeros((len(RateSums._fields), parts[0].slot_count, len(starts)))
    for part in parts:
        part_indices = np.searchsorted(starts, _find_period_starts(part.days, unit))
        np.add.at(rate_sums.T, (part_indices, part.slots), np.column_stack(part.rate_sums))
    first_date, last_date = _format_days(distinct_days[[0, -1]])
    actual, predicted = np.moveaxis(class_sums, 2, 0).tolist()
    is_partial = _find_partial_periods(distinct_days, starts, unit)
    periods = Periods(column_name, unit, _format_days(starts), actual, predicted, first_date, last_date, is_partial)
    return periods._replace(expected=[], moved=[]), RateSums(*rate_sums)


def _select_unit(days: Array) -> str:
    """Return the shortest unit that suits the range of `days`."""
    return next(unit for unit, max_days in _MAX_DAYS_BY_UNIT.items() if days.max() - days.min() < max_days)


def _find_period_starts(days: Array, unit: str, offset: int = 0) -> Array:
    """Return the first day of the `unit` that is `offset` periods after the one that holds each of `days`."""
    if unit in _CALENDAR_DTYPES:
        period_numbers = days.astype("M8[D]").astype(_CALENDAR_DTYPES[unit]).astype(np.int64) + offset
        return period_numbers.astype(_CALENDAR_DTYPES[unit]).astype("M8[D]").astype(np.int64)
    length = 7 if unit == "week" else 1
    return days - (days - FIRST_MONDAY_EPOCH_DAY) % length + offset * length


def _find_partial_periods(distinct_days: Array, starts: Array, unit: str) -> list[bool]:
    """Return whether each period lacks days before the first or after the last of the ascending `distinct_days`.

    Fewer days than the usual gap between dates do not count, so that a week of business days is complete, and so is a
    month whose rows all have one date.
    """
    gaps = np.diff(distinct_days)
    usual_gap = np.quantile(gaps, _USUAL_GAP_QUANTILE, method="higher") if len(gaps) else 1
    is_partial = np.zeros(len(starts), bool)
    is_partial[0] = distinct_days[0] - starts[0] >= usual_gap
    is_partial[-1] |= _find_period_starts(starts, unit, offset=1)[-1] - 1 - distinct_days[-1] >= usual_gap
    return list(is_partial.tolist())


def _format_days(days: Array) -> list[str]:
    return list(map(str, days.astype("M8[D]")))

"""Draws the report's charts over time, and lists the rules whose rates moved. Runs on the driver."""

import datetime as dt
from collections.abc import Sequence
from itertools import compress, pairwise
from typing import NamedTuple

from sparktree.export.charts import GUIDE_COLOR, ChartAxis, ChartBand, ChartSeries, build_axis, render_line_chart
from sparktree.model.rules import Rule
from sparktree.results.periods import Periods

_DATE_TICK_COUNT = 3
_DATE_LENGTHS = {"year": 4, "month": 7}
_MAX_MARKED_PERIODS = 40


class MovedRule(NamedTuple):
    """A rule, and the (name, weight, rate) of each period in which its rate moved beyond noise."""

    rule: Rule
    periods: list[tuple[str, float, float | None]]


class PeriodsSection:
    """The charts of `periods`. Each shades the partial periods."""

    def __init__(self, periods: Periods) -> None:
        self._periods, self.unit = periods, periods.unit
        self.names = [start[: _DATE_LENGTHS.get(periods.unit)] for start in periods.starts]
        self.partial_names = list(compress(self.names, periods.partial))
        self.moved_names = list(compress(self.names, periods.moved))
        self._days = [dt.date.fromisoformat(start).toordinal() for start in periods.starts]
        self._weights = list(map(sum, periods.actual))

    def render_class_svg(self, class_index: int, class_name: str, color: str) -> str:
        """Return a chart of the weight that has, and that is predicted to have, the class `class_index`."""
        actual, predicted = (
            _get_column(table, class_index) for table in (self._periods.actual, self._periods.predicted)
        )
        series = [self._create_series(actual, GUIDE_COLOR), self._create_series(predicted, color, is_dashed=True)]
        return self._render_chart(f"Actual and predicted rows of {class_name}", "Rows", series)

    def render_positives_svg(self, class_index: int, class_name: str, color: str, is_rate: bool) -> str:
        """Return a chart of the actual and expected weight of the positive class or, if `is_rate`, its fraction."""
        actual, expected = _get_column(self._periods.actual, class_index), self._periods.expected
        if is_rate:
            actual, expected = self._compute_fractions(actual), self._compute_fractions(expected)
        moved_indices = list(compress(range(len(actual)), self._periods.moved))
        series = [
            self._create_series(expected, GUIDE_COLOR, is_dashed=True),
            self._create_series(actual, color)._replace(highlighted_indices=moved_indices),
        ]
        quantity = "Rate" if is_rate else "Rows"
        return self._render_chart(f"Actual and expected {quantity.lower()} of {class_name}", quantity, series, is_rate)

    def render_flag_rate_svg(self, class_index: int, color: str, max_flag_rate: float | None) -> str:
        """Return a chart of the fraction that is predicted to have the class `class_index`, and any budget for it."""
        series = [
            self._create_series(self._compute_fractions(_get_column(self._periods.predicted, class_index)), color)
        ]
        if max_flag_rate:
            series.insert(0, ChartSeries([self._days[0], self._days[-1]], [max_flag_rate] * 2, GUIDE_COLOR, True))
        return self._render_chart(f"Flag rate by {self.unit}", "Flag rate", series, is_percentage=True)

    def list_moved_rules(self, rules: Sequence[Rule]) -> list[MovedRule]:
        """Return those of `rules` whose rate moved in any period, those with the most such periods first."""
        moved_rules = [
            MovedRule(rule, list(compress(zip(self.names, series.support, series.rate, strict=True), series.moved)))
            for rule in rules
            if (series := self._periods.rules.get(rule.id)) and any(series.moved)
        ]
        return sorted(moved_rules, key=lambda moved_rule: -len(moved_rule.periods))

    def _compute_fractions(self, values: Sequence[float]) -> list[float]:
        return [value / weight if weight else 0.0 for value, weight in zip(values, self._weights, strict=True)]

    def _create_series(self, values: Sequence[float], color: str, is_dashed: bool = False) -> ChartSeries:
        markers = [0.0] * len(values) * (len(values) <= _MAX_MARKED_PERIODS)  # error bars of height 0 draw markers
        return ChartSeries(self._days, values, color, is_dashed, markers)

    def _render_chart(self, title: str, y_title: str, series: list[ChartSeries], is_percentage: bool = False) -> str:
        days, min_tick_spacing = self._days, (self._days[-1] - self._days[0]) / (_DATE_TICK_COUNT + 0.5)
        ticks = [(float(days[0]), self.names[0])]
        for day, name in zip(days[1:], self.names[1:], strict=True):
            ticks += [(day, name)] * (day - ticks[-1][0] >= min_tick_spacing)
        half_period = min(later - earlier for earlier, later in pairwise(days)) / 2
        margin = max(min_tick_spacing / 6, half_period)
        x_axis = ChartAxis(self.unit.capitalize(), days[0] - margin, days[-1] + margin, ticks)
        max_value = max(value for line in series for value in line.y_values)
        y_axis = build_axis(y_title, 0, max_value if is_percentage else max(max_value, 5), is_percentage)
        bands = [
            ChartBand(day - half_period, day + half_period, "partial") for day in compress(days, self._periods.partial)
        ]
        return render_line_chart(title, x_axis, y_axis, series, bands=bands, width=440, height=240)


def _get_column(table: Sequence[Sequence[float]], column_index: int) -> list[float]:
    return [row[column_index] for row in table]

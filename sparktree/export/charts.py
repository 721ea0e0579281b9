"""Draws SVG line charts and class distribution bars, and exports the result of `tune`. Runs on the driver."""

import colorsys
import math
from collections.abc import Sequence
from html import escape
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparktree.export.csv_writer import format_csv
from sparktree.results.formatting import format_weight
from sparktree.results.tuning import TuningResult

_MARGINS = 76, 26, 14, 52  # left, right, top, bottom
_HEADING_HEIGHT = 44
_TICK_INTERVAL_COUNT = 5
MAX_SEGMENTS = 5  # classes in one distribution bar

ACCENT_COLOR = "#2f6690"
GUIDE_COLOR = "#7a838c"
OTHER_CLASSES_COLOR = "#d5d9dd"  # the classes of a bar beyond MAX_SEGMENTS
_BAND_COLOR = "#f3ecdc"
_HIGHLIGHT_COLOR = "#b3261e"

# Blue and orange come first because color-blind readers can distinguish them.
_PALETTE = ("#4a7fae", "#e08a3c", "#4f9d7e", "#b8536b", "#8a72b5", "#c9b037", "#5bb5c9", "#8c6d54")
_GOLDEN_ANGLE_FRACTION = 0.381966


class ChartAxis(NamedTuple):
    """An axis of a line chart. Each of `ticks` is a value and its label."""

    title: str
    start: float  # the value at the left end of an x axis, or at the bottom of a y axis
    end: float
    ticks: list[tuple[float, str]]

    def normalize_value(self, value: float) -> float:
        """Return the position of `value` on the axis, from 0 at `start` to 1 at `end`."""
        return (value - self.start) / (self.end - self.start)


class ChartSeries(NamedTuple):
    """One line of a line chart."""

    x_values: Sequence[float]
    y_values: Sequence[float]
    color: str
    is_dashed: bool = False
    error_bars: Sequence[float] = ()  # half-height of each point's error bar; if empty, points have no markers
    highlighted_indices: Sequence[int] = ()  # of the points to draw a ring around


class ChartBand(NamedTuple):
    """A shaded range of a line chart's x axis."""

    start: float
    end: float
    label: str


def build_axis(title: str, low: float, high: float, is_percentage: bool = False) -> ChartAxis:
    """Return an axis that covers `low` to `high`, with ticks at round numbers."""
    if high - low < 1e-9:
        low, high = max(low - 0.01, min(low, 0)), high + 0.01
    scale = 100 if is_percentage else 1
    min_step = (high - low) * scale / _TICK_INTERVAL_COUNT
    round_steps = ((mantissa * 10.0**power, power) for power in range(-12, 309) for mantissa in (1, 2, 5))
    step, exponent = next((size, power) for size, power in round_steps if size >= min_step * 0.999)
    first_index, last_index = math.floor(low * scale / step + 1e-9), math.ceil(high * scale / step - 1e-9)
    values = [index * step for index in range(first_index, last_index + 1)]
    ticks = [(value / scale, f"{value:,.{max(-exponent, 0)}f}{'%' * is_percentage}") for value in values]
    return ChartAxis(title, ticks[0][0], ticks[-1][0], ticks)


def render_line_chart(
    title: str,
    x_axis: ChartAxis,
    y_axis: ChartAxis,
    series: Sequence[ChartSeries],
    subtitle: str = "",
    width: int = 480,
    height: int = 330,
    bands: Sequence[ChartBand] = (),
) -> str:
    """Return a chart of `series` as SVG, which can be saved as a file or embedded in a page.

    With a `subtitle`, both it and `title` are drawn above the chart. Otherwise `title` is only an accessibility label.
    """
    left, right, top, bottom = _MARGINS
    heading_height = _HEADING_HEIGHT * bool(subtitle)
    left = max(left, 36 + 7 * max(len(text) for _, text in y_axis.ticks))
    right, top, height = width - right, top + heading_height, height + heading_height
    bottom = height - bottom

    def to_pixel_x(value: float) -> str:
        return f"{left + x_axis.normalize_value(value) * (right - left):.1f}"

    def to_pixel_y(value: float) -> str:
        return f"{bottom - y_axis.normalize_value(value) * (bottom - top):.1f}"

    elements = [f'<rect width="{width}" height="{height}" fill="white"/>']
    if subtitle:
        elements += [_render_text(width / 2, 16, title), _render_text(width / 2, 36, subtitle)]
    elements += [
        *(_render_text(to_pixel_x(value), bottom + 16, text) for value, text in x_axis.ticks),
        _render_text((left + right) / 2, height - 12, x_axis.title),
        f'<g transform="rotate(-90)">{_render_text(-(top + bottom) / 2, 12, y_axis.title)}</g>',
    ]
    for band in bands:
        start_x, end_x = to_pixel_x(band.start), to_pixel_x(band.end)
        label_x, anchor = (start_x, "start") if x_axis.normalize_value(band.start) < 0.5 else (end_x, "end")
        elements += [
            f'<path d="M{start_x} {top}H{end_x}V{bottom}H{start_x}z" fill="{_BAND_COLOR}"/>',
            _render_text(label_x, top - 8, band.label, anchor),
        ]
    for value, text in y_axis.ticks:
        elements += [
            f'<path d="M{left} {to_pixel_y(value)}H{right}" stroke="#e4e7ea"/>',
            _render_text(left - 10, to_pixel_y(value), text, "end"),
        ]
    for line in series:
        points = " ".join(f"{to_pixel_x(x)},{to_pixel_y(y)}" for x, y in zip(line.x_values, line.y_values, strict=True))
        stroke = 'stroke-width="1.5" stroke-dasharray="5 4"' if line.is_dashed else 'stroke-width="2"'
        elements.append(f'<polyline points="{points}" fill="none" stroke="{line.color}" {stroke}/>')
        for x, y, margin in zip(line.x_values, line.y_values, line.error_bars, strict=False):
            elements += [
                f'<path d="M{to_pixel_x(x)} {to_pixel_y(y - margin)}V{to_pixel_y(y + margin)}" stroke="{line.color}"/>',
                f'<circle cx="{to_pixel_x(x)}" cy="{to_pixel_y(y)}" r="3.5" fill="{line.color}"/>',
            ]
        elements += [
            f'<circle cx="{to_pixel_x(line.x_values[index])}" cy="{to_pixel_y(line.y_values[index])}" r="7" '
            f'fill="none" stroke="{_HIGHLIGHT_COLOR}" stroke-width="2"/>'
            for index in line.highlighted_indices
        ]
    attributes = (
        f'viewBox="0 0 {width} {height}" width="{width}" font-family="sans-serif" font-size="13" fill="#3d464f" '
        f'role="img" aria-label="{escape(title)}" stroke-linejoin="round"'
    )
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {attributes}>', *elements, "</svg>\n"])


def _render_text(x: object, y: object, text: str, anchor: str = "middle") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}" dominant-baseline="middle">{escape(text)}</text>'


def compute_bar_segments(class_counts: NDArray[np.float64]) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """Return the indices and weight fractions of the largest classes in each row of `class_counts`, in class order.

    `class_counts` has shape (node_count, class_count). Both results have at most MAX_SEGMENTS columns.
    """
    class_indices = np.sort(np.argsort(-class_counts, axis=1, kind="stable")[:, :MAX_SEGMENTS], axis=1)
    totals = class_counts.sum(axis=1, keepdims=True)
    return class_indices, np.take_along_axis(class_counts, class_indices, axis=1) / np.where(totals > 0, totals, 1)


def format_rounded_weight(weight: float) -> str:
    """Return `weight` as text, rounded to an integer from 100 upward, where fractions no longer matter."""
    return f"{weight:,.0f}" if weight >= 100 else format_weight(weight)


def format_row_count(weight: float) -> str:
    """Return `weight` as a number of rows, such as "1 row" or "2.5 rows"."""
    text = format_rounded_weight(weight)
    return f"{text} row{'s' * (text != '1')}"


def get_class_colors(class_count: int) -> list[str]:
    """Return `class_count` hex colors: the palette, followed by hues that are spaced by the golden angle."""
    colors = list(_PALETTE[:class_count])
    for class_index in range(len(colors), class_count):
        channels = colorsys.hls_to_rgb(
            class_index * _GOLDEN_ANGLE_FRACTION % 1, (0.38, 0.55, 0.7)[class_index % 3], 0.45
        )
        colors.append("#" + bytes(round(255 * channel) for channel in channels).hex())
    return colors


def format_tuning_csv(tuning: TuningResult) -> str:
    """Return one CSV row for each candidate of `tuning`."""
    rows = tuning.rows()
    return format_csv(list(rows[0]), (row.values() for row in rows), "\n")


def render_tuning_svg(tuning: TuningResult) -> str:
    """Return a plot of the lowest loss at each W, with two standard errors of its difference from W = 0."""
    # The last candidate for each W, which has the lowest loss, replaces the others in the dict.
    points_by_w = {
        candidate.w: (candidate.w, candidate.loss, 2 * candidate.standard_error)
        for candidate in sorted(tuning.searched_candidates, key=lambda candidate: -candidate.loss)
        if isinstance(candidate.w, float)
    }
    points = sorted(points_by_w.values())
    w_values, losses, margins = zip(*points, strict=True)
    low, high = min(loss - margin for _, loss, margin in points), max(loss + margin for _, loss, margin in points)
    loss_name = tuning.loss_name.capitalize()
    return render_line_chart(
        f"{loss_name} against W, on {tuning.measured_on}",
        ChartAxis("W", 0, -1, [(-step / 10, f"{-step / 10 + 0.0:g}") for step in range(11)]),
        build_axis(loss_name, low, high, is_percentage=tuning.loss_name == "error"),
        [
            ChartSeries([0, -1], [losses[-1]] * 2, GUIDE_COLOR, is_dashed=True),
            ChartSeries(w_values, losses, ACCENT_COLOR, error_bars=margins),
        ],
        subtitle="Bars: two standard errors of the difference from W = 0 (dashed)",
        width=640,
    )

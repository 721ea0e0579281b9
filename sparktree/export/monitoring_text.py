"""Formats the evaluated rates of a model's rules, and its positives over time, as text. Runs on the driver."""

from collections.abc import Collection, Mapping
from typing import Any

from sparktree.export.rule_text import MAX_PRINTED_VALUES, format_rule_texts
from sparktree.model.classifier import Classifier
from sparktree.model.rules import Rule, extract_chunk_rules, iterate_chunks
from sparktree.results.formatting import format_percentage, format_table, format_value
from sparktree.results.metrics import Metrics

MAX_PRINTED_RULES = 20
"""So many main rules are printed, and at most as many others that moved. Up to twice as many are all printed."""

_MAX_PRINTED_PERIODS = 13
_MAX_LISTED_STARTS = 3
_CUMULATIVE_KEYS = {
    "cum. flag rate": "cumulative_flag_rate",
    "cum. precision": "cumulative_precision",
    "cum. recall": "cumulative_recall",
}


def format_rule_metrics(model: Classifier, metrics: Metrics, main_nodes: Collection[int]) -> str:
    """Return a table of the rules of `model` at `main_nodes`, and of those that moved the most in `metrics`."""
    moved_starts = _find_moved_starts(metrics)
    moved_ids = [rule_id for rule_id, entry in metrics.rules.items() if entry["moved"] or rule_id in moved_starts]
    rate_key = "confidence" if metrics.positive is None else "positive_rate"
    moved_ids.sort(key=lambda rule_id: -_compute_excess_weight(metrics.rules[rule_id], rate_key))
    used_ids = [key for key, entry in metrics.rules.items() if entry["n_rows"] or entry["training_rate"] is not None]
    shown_ids = set(used_ids if len(used_ids) <= 2 * MAX_PRINTED_RULES else moved_ids[:MAX_PRINTED_RULES])
    rules = [
        rule
        for chunk in iterate_chunks(model)
        for rule in extract_chunk_rules(chunk)
        if rule.node_index in main_nodes or rule.id in shown_ids
    ]
    rows = [_format_cells(rule, metrics.rules[rule.id], rate_key) for rule in rules]
    header = [name for name in rows[0] if any(row[name] for row in rows)]
    header_line, *lines = format_table([header, *([row[name] for name in header] for row in rows)]).splitlines()
    text_lines = [header_line]
    for rule, line, text in zip(rules, lines, format_rule_texts(model, rules, MAX_PRINTED_VALUES), strict=True):
        text_lines += [line, f"  {text}"]
        if starts := moved_starts.get(rule.id):
            earlier = f" and {len(starts) - _MAX_LISTED_STARTS} earlier" * (len(starts) > _MAX_LISTED_STARTS)
            text_lines.append(f"  Moved in the periods from {', '.join(starts[-_MAX_LISTED_STARTS:])}{earlier}")
    summary = f"Rules that moved beyond noise: {len(moved_ids):,} of {max(len(used_ids), len(rules)):,}."
    if len(rules) < len(used_ids):
        summary += (
            f" The table has {len(rules):,} rules: the main ones, and those that moved most. metrics.json has all."
        )
    return "\n".join([*text_lines, summary])


def _find_moved_starts(metrics: Metrics) -> dict[str, list[str]]:
    """Return the starts of the periods in which each rule moved, by the id of the rules that have any."""
    if not (periods := metrics.periods):
        return {}
    return {
        rule_id: [start for start, has_moved in zip(periods.starts, rule_periods.moved, strict=True) if has_moved]
        for rule_id, rule_periods in periods.rules.items()
        if any(rule_periods.moved)
    }


def _compute_excess_weight(entry: Mapping[str, Any], rate_key: str) -> float:
    return float(abs(entry[rate_key] - entry["expected_rate"]) * entry["support"])


def _format_cells(rule: Rule, entry: Mapping[str, Any], rate_key: str) -> dict[str, str]:
    """Return the table cells of `rule`, whose metrics are `entry`, by column name."""
    return {
        "rule": rule.id,
        "rows": f"{entry['n_rows']:,}",
        rate_key.replace("_", " "): format_percentage(entry[rate_key]),
        "95% interval": " to ".join(map(format_percentage, entry["interval"] or ())),
        "in training": format_percentage(entry["training_rate"]),
        **{name: format_percentage(entry.get(key)) for name, key in _CUMULATIVE_KEYS.items()},
        "moved": _format_direction(entry["moved"], entry[rate_key], entry["expected_rate"]),
    }


def _format_direction(has_moved: bool, actual: float, expected: float) -> str:
    return "" if not has_moved else "up" if actual > expected else "down"


def format_period_metrics(metrics: Metrics) -> str:
    """Return a table of the expected and actual positives in the last periods, or an empty string if there are none."""
    periods = metrics.periods
    if periods is None or metrics.positive is None:
        return ""
    positive_index = metrics.classes.index(metrics.positive)
    rows = [
        [
            start + " (partial)" * is_partial,
            f"{sum(actual):,.0f}",
            format_percentage(predicted[positive_index] / sum(actual)),
            f"{expected:,.1f}",
            f"{actual[positive_index]:,.0f}",
            _format_direction(has_moved, actual[positive_index], expected),
        ]
        for start, is_partial, actual, predicted, expected, has_moved in zip(
            periods.starts,
            periods.partial,
            periods.actual,
            periods.predicted,
            periods.expected,
            periods.moved,
            strict=True,
        )
    ]
    header = [
        f"{periods.unit} of {format_value(periods.column)}",
        "support",
        "flag rate",
        "expected positives",
        "actual",
        "moved",
    ]
    table = format_table([header, *rows[-_MAX_PRINTED_PERIODS:]])
    if len(rows) > _MAX_PRINTED_PERIODS:
        hidden_marks = periods.moved[:-_MAX_PRINTED_PERIODS]
        table += f"\n({len(hidden_marks):,} earlier in metrics.json, of which {sum(hidden_marks):,} moved)"
    return table

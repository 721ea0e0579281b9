"""Encodes each listed rule's flag rates, and its rates on measured rows, as JSON columns. Runs on the driver."""

from collections.abc import Sequence
from typing import Any

from sparktree.model.classifier import Classifier
from sparktree.model.flag_rates import RATE_KEYS, FlagRates, compute_flag_rates
from sparktree.model.rules import Rule
from sparktree.results.metrics import Metrics
from sparktree.results.periods import RulePeriods

_RATE_DIGITS = 7  # enough for `format_percentage` of a rate near 0


def encode_flag_rates(model: Classifier, rules: Sequence[Rule]) -> dict[str, Any]:
    """Return the own and cumulative training rates of `rules`, or no columns unless `model` has flag rules."""
    if not (flag_rates := compute_flag_rates(model)):
        return {}

    def encode_rates(rates_by_node: list[FlagRates]) -> dict[str, list[float | None]]:
        rates = [rates_by_node[rule.node_index] if rule.conditions else None for rule in rules]
        return {
            key: [round_compactly(rate and rate.fractions[index], _RATE_DIGITS) for rate in rates]
            for index, key in enumerate(RATE_KEYS)
        }

    return {
        "own": encode_rates([rates.own for rates in flag_rates]),
        "cumulative": encode_rates([rates.cumulative for rates in flag_rates]),
    }


def encode_measured_rates(metrics: Metrics | None, rules: Sequence[Rule]) -> dict[str, Any]:
    """Return the support and rates of `rules` in `metrics`, or no columns if it has none for rules."""
    if not (metrics and metrics.rules):
        return {}
    rule_metrics = [metrics.rules.get(rule.id, {}) for rule in rules]

    def encode_column(key: str, digits: int = _RATE_DIGITS) -> list[float | None]:
        return [round_compactly(entry.get(key), digits) for entry in rule_metrics]

    columns: dict[str, Any] = {
        "heldRows": encode_column("support", 2),
        "heldConfidence": encode_column("confidence"),
        "expectedRate": encode_column("expected_rate"),
        "heldInterval": [
            (interval := entry.get("interval")) and [round_compactly(bound, _RATE_DIGITS) for bound in interval]
            for entry in rule_metrics
        ],
        "heldMoved": [int(bool(entry.get("moved"))) for entry in rule_metrics],
    }
    if any("positive_rate" in entry for entry in rule_metrics):
        columns["heldRate"] = encode_column("positive_rate")
    if has_rule_periods(metrics):
        assert metrics.periods
        columns["heldPeriods"] = [_encode_periods(metrics.periods.rules.get(rule.id)) for rule in rules]
    return columns


def has_rule_periods(metrics: Metrics | None) -> bool:
    """Return whether `metrics` have the rates of rules in two periods or more."""
    return bool(metrics and metrics.rules and metrics.periods and metrics.periods.rules and metrics.periods.starts[1:])


def _encode_periods(periods: RulePeriods | None) -> dict[str, Any] | None:
    return periods and {
        "rows": [round_compactly(weight, 2) for weight in periods.support],
        "rate": [round_compactly(rate, _RATE_DIGITS) for rate in periods.rate],
        "moved": [index for index, is_moved in enumerate(periods.moved) if is_moved],
    }


def round_compactly(number: float | None, digits: int) -> float | None:
    """Return `number` rounded to `digits`, or as an int if it is integral, which is shorter in JSON."""
    return None if number is None else int(number) if float(number).is_integer() else round(number, digits)

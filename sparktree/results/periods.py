"""A model's metrics over time, and their form in metrics.json. Used on the driver and in tasks."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

# The keys in metrics.json of the fields of `RulePeriods`, and of those of `Periods` but the last, in field order.
_RULE_KEYS = ("support", "rate", "moved")
_PERIODS_KEYS = (
    *("column", "unit", "starts", "actual", "predicted"),
    *("first_date", "last_date", "partial", "expected", "moved"),
)


class RulePeriods(NamedTuple):
    """The rows that one rule decided. Each list is parallel to `Periods.starts`."""

    support: list[float]
    rate: list[float | None]  # the positive rate, or the confidence if the model has no positive class
    moved: list[bool]  # whether `rate` differs from the rule's expected rate by more than noise


class Periods(NamedTuple):
    """Actual and predicted classes over time. Files before version 4 lack the fields that have a default."""

    column: str
    unit: str  # day, week, month or year
    starts: list[str]  # of the periods that have rows, as ISO dates
    actual: list[list[float]]  # weight, [period][class]
    predicted: list[list[float]]
    first_date: str | None = None  # of any row
    last_date: str | None = None
    partial: Sequence[bool] = ()  # whether the rows start after the period does, or end before it does
    expected: Sequence[float] = ()  # the weighted sum of the positive class's probability; empty without that class
    moved: Sequence[bool] = ()  # whether the actual positive weight differs from `expected` by more than noise
    rules: Mapping[str, RulePeriods] = {}  # by id; of a large model, only the main rules


def encode_periods(periods: Periods) -> dict[str, Any]:
    """Return the entry `periods` of metrics.json."""
    return dict(zip(_PERIODS_KEYS, periods[:-1], strict=True)) | {
        "rules": [
            {"rule_id": rule_id, **dict(zip(_RULE_KEYS, rule_periods, strict=True))}
            for rule_id, rule_periods in periods.rules.items()
        ]
    }


def decode_periods(stored: Mapping[str, Any]) -> Periods:
    """Return the periods that `encode_periods`, or an earlier version of it, stored as `stored`."""
    rules = {entry["rule_id"]: RulePeriods(*(entry[key] for key in _RULE_KEYS)) for entry in stored.get("rules", ())}
    fields = {name: stored[key] for name, key in zip(Periods._fields, _PERIODS_KEYS, strict=False) if key in stored}
    return Periods(**fields, rules=rules)

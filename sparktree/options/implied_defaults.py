"""The defaults of training options that depend on the algorithm, or on other options. Runs on the driver."""

from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from sparktree.options.declaration import omit_none_values
from sparktree.options.flag_rules import DEFAULT_FLAG_RULES

DEFAULT_W = -0.7
UNLIMITED = 2**53
DEFAULT_HOLDOUT = 0.25
MAX_RULES = 10_000
RULE_SET_LEAVES = 2048
Parsed = TypeVar("Parsed")
VALIDATION_OPTIONS = ("holdout", "folds", "split_by", "validation")


def add_implied_defaults(raw_options: dict[str, Any]) -> dict[str, Any]:
    """Return `raw_options` with the defaults that depend on other options. Explicit values take precedence."""
    raw_options = omit_none_values(raw_options)
    implied_defaults = _get_algorithm_defaults(raw_options)
    if raw_options.get("compat") == "j48":
        implied_defaults.update(raising_rows=UNLIMITED)
    if raw_options.keys() & {"max_flag_rate", "min_precision"}:
        implied_defaults.update(rule_set=True, max_rules=DEFAULT_FLAG_RULES)
    elif _parse_leniently(bool, raw_options.get("rule_set", "max_rules" in raw_options)):
        implied_defaults.update(rule_set=True, max_leaves=_compute_max_leaves(raw_options.get("max_rules")))
    if raw_options.get("monotone"):
        implied_defaults.update(fill="branch")
    if "max_leaves" in implied_defaults | raw_options:
        implied_defaults.update(group_values=True)
    if prevents_raising(implied_defaults | raw_options):
        implied_defaults.update(raising_rows=0)
    if raw_options.get("prune") in ("reduced_error", "cost_complexity") and not raw_options.keys() & set(
        VALIDATION_OPTIONS
    ):
        implied_defaults.update(holdout=DEFAULT_HOLDOUT)
    return implied_defaults | raw_options


def _get_algorithm_defaults(raw_options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the algorithm that `raw_options` select, and its defaults."""
    algorithm = raw_options.get(
        "algorithm", "c45w" if "w" in raw_options else "c45" if "compat" in raw_options else "auto"
    )
    defaults: dict[str, Any] = {
        "algorithm": algorithm,
        "fill": "fractional",
        "threshold_at": "value",
        "group_values": False,
        "prune": "pessimistic",
    }
    if algorithm == "c45w":
        defaults.update(w=DEFAULT_W)
    elif algorithm == "id3":
        defaults.update(min_cases=1, prune="none")
    elif algorithm == "auto" and not _parse_leniently(int, raw_options.get("raising_rows", 0)):
        is_pessimistic = "confidence" in raw_options or raw_options.get("objective") == "accuracy"
        defaults.update(fill="branch", threshold_at="shortest", group_values=None, raising_rows=0)
        defaults.update(prune="pessimistic" if is_pessimistic else "mdl")
    return defaults


def prevents_raising(options: Mapping[str, Any]) -> bool:
    """Return whether `options`, parsed or not, give splits that fit only the rows that they were grown on."""
    prepare = options.get("prepare")
    column_fills = [
        steps.get("fill") if isinstance(steps, Mapping) else getattr(steps, "fill", None)
        for steps in (prepare.values() if isinstance(prepare, Mapping) else ())
    ]
    return bool(
        _parse_leniently(bool, options["group_values"])
        or options.get("max_leaves")
        or options.get("monotone")
        or "branch" in (options["fill"], *column_fills)
        or options["threshold_at"] == "shortest"
    )


def _compute_max_leaves(max_rules: Any) -> int:
    """Return the `max_leaves` of the tree that a rule set of `max_rules` is made from."""
    rule_count = _parse_leniently(int, max_rules)
    if rule_count is None or not 0 < rule_count <= MAX_RULES:
        return RULE_SET_LEAVES
    return max(min(32 * rule_count, RULE_SET_LEAVES), 4 * rule_count)


def _parse_leniently(value_type: type[Parsed], value: Any) -> Parsed | None:
    """Return `value` coerced to `value_type`, or None if it is invalid. Field validation reports the error later."""
    try:
        return TypeAdapter(value_type).validate_python(value)
    except ValidationError:
        return None

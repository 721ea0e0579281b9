"""What differs between two model versions: their rules, and the drift of their training rows. Runs on the driver."""

import math
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from itertools import filterfalse
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparktree.model.conditions import Condition, MissingCondition, RangeCondition, SetCondition
from sparktree.model.rules import Rule
from sparktree.model.types import TEMPORAL_TYPES, to_text, to_typed_value
from sparktree.results.formatting import format_value

# A rule is compared with this many neighbors in sort order on each side, which bounds the time for large trees.
_MAX_NEIGHBOR_COUNT = 32

_MIN_BIN_FRACTION = 1e-4
_DECILES = np.arange(1, 10) / 10
_MAX_STORED_VALUES = 200
_MIN_VALUE_ROWS = 10  # a rarer value says little about drift, and may identify a person
_VALUE_FREE_KEYS = ("missing", "mode_share", "label_information", "date_dependence")


class RuleChanges(NamedTuple):
    unchanged: list[tuple[Rule, Rule]]
    changed: list[tuple[Rule, Rule]]
    removed: list[Rule]
    added: list[Rule]


class _ConditionRange(NamedTuple):
    """The values that satisfy a condition, in a form that is comparable between models."""

    lower_bound: float = -math.inf
    upper_bound: float = math.inf
    values: tuple[str, ...] = ()

    def compute_overlap(self, other: "_ConditionRange") -> float:
        """Return the similarity to `other`: 1 if the ranges are equal, and 0 if they are disjoint."""
        if self.values:
            values, other_values = set(self.values), set(other.values)
            return len(values & other_values) / len(values | other_values)
        if max(self.lower_bound, other.lower_bound) >= min(self.upper_bound, other.upper_bound):
            return 0.0
        return (2 + (self.lower_bound == other.lower_bound) + (self.upper_bound == other.upper_bound)) / 4


def compare_rules(before: Sequence[Rule], after: Sequence[Rule]) -> RuleChanges:
    """Return the changes from the rules `before` to the rules `after`.

    Two rules are a changed pair if their conditions have the same attributes and operators, and overlap. Changed,
    removed and added rules are in descending order of support.
    """
    old_rules, new_rules = ({rule.id: rule for rule in rules} for rules in (before, after))
    unchanged = [(old_rules.pop(key), new_rules.pop(key)) for key in list(old_rules) if key in new_rules]
    rules_by_signature: dict[object, tuple[list[Rule], list[Rule]]] = defaultdict(lambda: ([], []))
    for side, rules in enumerate((old_rules, new_rules)):
        for rule in rules.values():
            rules_by_signature[frozenset(map(_get_condition_signature, rule.conditions))][side].append(rule)
    changed = []
    for _, old_id, new_id in sorted(
        pair for group in rules_by_signature.values() if all(group) for pair in _find_similar_pairs(*group)
    ):
        if old_id in old_rules and new_id in new_rules:
            changed.append((old_rules.pop(old_id), new_rules.pop(new_id)))
    removed, added = (sorted(rules.values(), key=lambda rule: -rule.support) for rules in (old_rules, new_rules))
    return RuleChanges(unchanged, sorted(changed, key=lambda pair: -pair[1].support), removed, added)


def list_default_branch_values(condition: Condition) -> Condition:
    """Return `condition`, with a default branch as the set of training's values that take it.

    A group of values then has the same form in two models, whether or not it is the heaviest.
    """
    if not (isinstance(condition, SetCondition) and condition.is_default_branch):
        return condition
    values = tuple(filterfalse(set(condition.values).__contains__, condition.column.values or ()))
    return SetCondition(condition.column, values, includes_missing=condition.includes_missing)


def _get_condition_signature(condition: Condition) -> tuple[object, ...]:
    if isinstance(condition, RangeCondition):
        return condition.column.name, condition.lower is None, condition.upper is None
    is_default_branch = isinstance(condition, SetCondition) and condition.is_default_branch
    return condition.column.name, "in" if is_default_branch else condition.operator


def _get_condition_ranges(rule: Rule) -> list[_ConditionRange]:
    def to_range(condition: Condition) -> _ConditionRange:
        if isinstance(condition, MissingCondition):
            return _ConditionRange()
        if isinstance(condition, SetCondition):
            return _ConditionRange(values=tuple(sorted(map(to_text, condition.values))))
        return _ConditionRange(
            -math.inf if condition.lower is None else condition.column.decode_threshold(condition.lower),
            math.inf if condition.upper is None else condition.column.decode_threshold(condition.upper),
        )

    # Nominal conditions come first, so that sorting brings rules with the same values together.
    conditions = sorted(
        rule.conditions, key=lambda condition: (isinstance(condition, RangeCondition), condition.column.name)
    )
    return [to_range(list_default_branch_values(condition)) for condition in conditions]


def _find_similar_pairs(old_rules: list[Rule], new_rules: list[Rule]) -> Iterator[tuple[float, str, str]]:
    """Yield the negated overlap, the old id and the new id of each pair that could be one changed rule."""
    entries = sorted(
        (_get_condition_ranges(rule), side, rule.id, to_text(rule.prediction))
        for side, rules in enumerate((old_rules, new_rules))
        for rule in rules
    )
    for index, (ranges, side, rule_id, prediction) in enumerate(entries):
        for other_ranges, other_side, other_id, other_prediction in entries[
            index + 1 : index + 1 + _MAX_NEIGHBOR_COUNT
        ]:
            is_comparable = side != other_side and (prediction == other_prediction or ranges == other_ranges)
            if is_comparable and all(overlaps := list(map(_ConditionRange.compute_overlap, ranges, other_ranges))):
                yield -sum(overlaps), *((other_id, rule_id) if side else (rule_id, other_id))


ColumnDistribution = dict[str, Any]
"""A column's statistics. These disclose no value:

- `missing`: the fraction of all rows.
- `mode_share`: the commonest value's fraction of the known rows.
- `label_information`: the fraction of the label's entropy that the column explains alone. None if rows are few.
- `date_dependence`: the fraction of its variance that lies between days. Only for a tested column of dated rows.

The label and tested attributes have values too, with fractions of all rows. A nominal one has `values`, by their text,
and whether those are `complete`. A numeric one has its `type`, rising `edges`, and the fractions `below` and `at_most`
each. A manifest of format version 1 has only `missing` and the values, but of every column.
"""

DatasetProfile = dict[str, ColumnDistribution]


class AttributeDrift(NamedTuple):
    attribute: str
    psi: float  # the population stability index: under 0.1 is commonly read as stable, and over 0.25 as a shift
    change: str  # a description of the largest change


def redact_profile(profile: DatasetProfile, tested_names: Container[str], row_count: int) -> DatasetProfile:
    """Return the storable part of a `profile` of `row_count` rows: common values, and only of `tested_names`."""
    redacted = {}
    for name, distribution in profile.items():
        if name not in tested_names:
            distribution = {key: distribution[key] for key in _VALUE_FREE_KEYS if key in distribution}
        elif "values" in distribution:
            top_values = list(distribution["values"].items())[:_MAX_STORED_VALUES]
            values = {
                value: fraction for value, fraction in top_values if round(fraction * row_count) >= _MIN_VALUE_ROWS
            }
            is_complete = distribution["complete"] and len(values) == len(distribution["values"])
            distribution = distribution | {"values": values, "complete": is_complete}
        redacted[name] = distribution
    return redacted


def compute_drift(before: DatasetProfile, after: DatasetProfile) -> list[AttributeDrift]:
    """Return the drift of each column of both profiles, greatest first.

    Unless both have the column's values, and as the same kind, only its missing fraction is compared.
    """
    drifts = []
    for name, old_distribution in before.items():
        if new_distribution := after.get(name):
            fractions, change = np.zeros((2, 0)), ""
            if "values" in old_distribution and "values" in new_distribution:
                fractions, change = _compare_nominal_distributions(old_distribution, new_distribution)
            elif old_distribution.get("edges") and new_distribution.get("edges"):
                fractions, change = _compare_numeric_distributions(old_distribution, new_distribution)
            missing = [old_distribution["missing"], new_distribution["missing"]]
            bin_fractions = np.column_stack([fractions, 1 - fractions.sum(axis=1) - missing, missing]).clip(
                _MIN_BIN_FRACTION
            )
            psi_terms = (bin_fractions[1] - bin_fractions[0]) * np.log(bin_fractions[1] / bin_fractions[0])
            if not change or psi_terms.argmax() == len(psi_terms) - 1:
                change = _format_change("missing", *missing)
            drifts.append(AttributeDrift(name, float(psi_terms.sum()), change))
    return sorted(drifts, key=lambda drift: -drift.psi)


def _compare_nominal_distributions(
    old_distribution: ColumnDistribution, new_distribution: ColumnDistribution
) -> tuple[NDArray[np.float64], str]:
    distributions = (old_distribution, new_distribution)
    values = [
        value
        for value in old_distribution["values"] | new_distribution["values"]
        if all(distribution["complete"] or value in distribution["values"] for distribution in distributions)
    ]
    fractions = np.array(
        [[distribution["values"].get(value, 0.0) for value in values] for distribution in distributions]
    )
    if not values:
        return fractions, ""
    max_index = int(abs(fractions[1] - fractions[0]).argmax())
    return fractions, _format_change(format_value(values[max_index]), *fractions[:, max_index])


def _compare_numeric_distributions(
    old_distribution: ColumnDistribution, new_distribution: ColumnDistribution
) -> tuple[NDArray[np.float64], str]:
    """Return the fractions in the deciles of `old_distribution`, (2, bin_count), and the largest change.

    If some deciles coincide, a bin is added below the minimum, so that a decrease is detected.
    """
    distributions = (old_distribution, new_distribution)
    edges = np.unique(get_quantiles(old_distribution, _DECILES))
    edges = (
        np.append(np.nextafter(old_distribution["edges"][0], -math.inf), edges) if len(edges) < len(_DECILES) else edges
    )
    cumulative = np.array([compute_cumulative_fraction(distribution, edges) for distribution in distributions])
    max_index = int(abs(cumulative[1] - cumulative[0]).argmax())
    edge, minimum = float(edges[max_index]), old_distribution["edges"][0]
    description = (
        f"{'under' if edge < minimum else 'up to'} {_format_edge(max(edge, minimum), old_distribution['type'])}"
    )
    return np.diff(cumulative, prepend=0.0), _format_change(description, *cumulative[:, max_index])


def get_quantiles(distribution: ColumnDistribution, levels: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the edge at each of the `levels` of a numeric `distribution`'s known rows."""
    indices = np.searchsorted(distribution["at_most"], levels * (1 - distribution["missing"]) - 1e-12)
    return np.array(distribution["edges"])[indices.clip(max=len(distribution["edges"]) - 1)]


def compute_cumulative_fraction(
    distribution: ColumnDistribution, thresholds: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Return the fraction of all rows at or below each of the `thresholds`, interpolated linearly between edges."""
    points = np.column_stack([np.nextafter(distribution["edges"], -math.inf), distribution["edges"]]).ravel()
    return np.interp(thresholds, points, np.column_stack([distribution["below"], distribution["at_most"]]).ravel())


def _format_edge(number: float, type_name: str) -> str:
    return to_text(to_typed_value(number, type_name)) if type_name in TEMPORAL_TYPES else f"{number:,.6g}"


def _format_change(description: str, before: float, after: float) -> str:
    return f"{description}: {before:.1%} -> {after:.1%}"

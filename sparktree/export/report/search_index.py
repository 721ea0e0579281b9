"""Encodes which values each of the report's conditions admits, for scripts/search.js. Runs on the driver."""

from collections.abc import Iterable
from itertools import pairwise
from typing import Any

from sparktree.export.rule_text import get_listed_values
from sparktree.model.conditions import (
    Condition,
    MissingCondition,
    RangeBound,
    SetCondition,
    to_raw_condition,
)
from sparktree.model.schema import Column
from sparktree.model.types import Value, to_text

MAX_LISTED_VALUES = 40
"""The number of a recipe's groups, and of each group's raw values, that the report discloses."""

MAX_INDEXED_VALUES = 300
"""All values of a tested attribute with at most so many can be searched for, even those that no condition lists."""


def encode_search_index(conditions: Iterable[Condition], max_values: int | None, is_exact: bool) -> dict[str, Any]:
    """Return the attributes that `conditions` test, and a predicate for each condition.

    Only the first `max_values` values of a condition are included. A predicate has its `attribute` index, and any of:

    - `values`: indices into the attribute's `values`. It admits those or, if `negated`, all others. With
      `admitsUnlisted`, it also admits a value that the attribute does not list.
    - `ranges`: lists of [operator, bound]. It admits a value within all the bounds of any one list.
    - `missing`: if it admits a missing value, "stated" if its text (see `is_exact`) says so, or else "implied".
    """
    attributes: dict[str, _SearchAttribute] = {}
    predicates = []
    for condition in conditions:
        if condition.column.name not in attributes:
            attributes[condition.column.name] = _SearchAttribute(condition.column, len(attributes))
        predicates.append(attributes[condition.column.name].encode_predicate(condition, max_values, is_exact))
    return {"predicates": predicates, "attributes": [attribute.to_dict() for attribute in attributes.values()]}


class _SearchAttribute:
    """A tested attribute, and those of its values that the page knows."""

    def __init__(self, column: Column, index: int) -> None:
        self._column, self._index = column, index
        self._value_indices: dict[str, int] = {}
        if column.value_count <= MAX_INDEXED_VALUES:
            self._register_values(column.values or ())

    def encode_predicate(self, condition: Condition, max_values: int | None, is_exact: bool) -> dict[str, Any]:
        predicate: dict[str, Any] = {"attribute": self._index}
        raw_condition = to_raw_condition(condition)
        ranges = raw_condition.ranges
        if isinstance(condition, MissingCondition):
            if condition.negated:
                predicate, ranges = predicate | {"values": [], "negated": True}, [[]]
        elif isinstance(condition, SetCondition):
            if self._column.is_nominal:
                predicate |= self._encode_set(condition, max_values)
            else:
                ranges = _convert_set_to_ranges(condition)
        if ranges:
            predicate["ranges"] = [[(operator, to_text(value)) for operator, value in bounds] for bounds in ranges]
        if raw_condition.includes_missing:
            is_stated = is_exact or isinstance(condition, MissingCondition) or self._column.has_missing_values
            predicate["missing"] = "stated" if is_stated else "implied"
        return predicate

    def _encode_set(self, condition: SetCondition, max_values: int | None) -> dict[str, Any]:
        values, is_negated = get_listed_values(condition)
        is_truncated = max_values is not None and len(values) > max_values
        if is_negated and is_truncated:
            return {}  # any value could be among the omitted ones
        encoded: dict[str, Any] = {"values": self._register_values(values[:max_values])}
        if is_negated:
            encoded["negated"] = True
        elif condition.negated and max_values is None:
            self._register_values(condition.values)  # so that they do not count as unlisted
            encoded["admitsUnlisted"] = True
        return encoded

    def _register_values(self, values: Iterable[Value]) -> list[int]:
        return [self._value_indices.setdefault(to_text(value), len(self._value_indices)) for value in values]

    def to_dict(self) -> dict[str, Any]:
        """Return the attribute's name and values, the `scale` of its ranges, and the raw values of its groups."""
        column, value_map = self._column, self._column.transform.value_map
        aliases, default_index = [], None
        if value_map:
            listed_counts = dict.fromkeys(list(dict.fromkeys(value_map.targets))[:MAX_LISTED_VALUES], 0)
            for value, target in zip(value_map.values, value_map.targets, strict=True):
                if listed_counts.get(target, MAX_LISTED_VALUES) < MAX_LISTED_VALUES:
                    listed_counts[target] += 1
                    aliases.append((to_text(value), *self._register_values([target])))
            if value_map.default_target is not None and len(aliases) == len(value_map.values):
                [default_index] = self._register_values([value_map.default_target])
        return {
            "name": column.name,
            "values": list(self._value_indices),
            "aliases": aliases,
            "defaultValue": default_index,
            "scale": _get_scale(column),
        }


def _get_scale(column: Column) -> str | None:
    """Return "integer" or "date" if `column` has ranges of discrete values, "real" for other ranges, or None."""
    if column.is_nominal and not column.transform.bins:
        return None
    type_name = column.transform.value_type if column.is_nominal else column.type
    return "integer" if type_name.startswith(("int", "uint")) else "date" if type_name == "date" else "real"


def _convert_set_to_ranges(condition: SetCondition) -> list[list[RangeBound]]:
    """Return the points of `condition`, which is on a numeric attribute, or if it is negated the gaps between them."""
    if not condition.negated:
        return [[RangeBound(">=", value), RangeBound("<=", value)] for value in condition.values]
    return [
        [RangeBound(operator, value) for operator, value in zip("><", ends, strict=True) if value is not None]
        for ends in pairwise([None, *sorted(condition.values), None])
    ]

"""Converts a learned rule's predicates to the conditions of a model. Runs on the driver."""

from collections.abc import Sequence
from functools import reduce
from itertools import groupby
from operator import attrgetter

from sparktree.inference.rule_matcher import Predicate
from sparktree.model.conditions import Condition, MissingCondition, RangeCondition, SetCondition, intersect_conditions
from sparktree.model.schema import Column


def to_conditions(predicates: Sequence[Predicate], attributes: Sequence[Column]) -> tuple[Condition, ...]:
    """Return one condition for each attribute of `predicates`, in attribute order."""
    get_attribute_index = attrgetter("attribute_index")
    return tuple(
        reduce(intersect_conditions, (_to_condition(predicate, attributes[attribute_index]) for predicate in group))
        for attribute_index, group in groupby(sorted(predicates, key=get_attribute_index), get_attribute_index)
    )


def _to_condition(predicate: Predicate, column: Column) -> Condition:
    if predicate.threshold is not None:
        lower, upper = (predicate.threshold, None) if predicate.is_negated else (None, predicate.threshold)
        return RangeCondition(column, lower, upper, predicate.includes_missing)
    if not predicate.codes:
        return MissingCondition(column, predicate.is_negated)
    values = tuple(map(column.get_value, predicate.codes))
    return SetCondition(column, values, predicate.is_negated, predicate.includes_missing)

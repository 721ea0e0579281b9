"""The intersection of two conditions on one attribute."""

from itertools import product

import pytest

from sparktree.model.conditions import MissingCondition, RangeCondition, SetCondition, intersect_conditions
from sparktree.model.schema import Column

X, CITY = Column("x", "float64"), Column("city", "string", tuple("abcd"))
BOOLEANS = (False, True)
RANGES = [
    RangeCondition(X, lower, upper, includes_missing)
    for lower, upper in ((None, 2), (None, 4), (0, None), (2, None), (0, 4))
    for includes_missing in BOOLEANS
]
SETS = [
    SetCondition(CITY, tuple(values), negated, includes_missing)
    for values, negated, includes_missing in product(["a", "ab", "bc", "abcd"], BOOLEANS, BOOLEANS)
]


def select_values(condition, values):
    """Return those of `values` that satisfy `condition`. None is the missing value."""
    if isinstance(condition, MissingCondition):
        return {value for value in values if (value is None) != condition.negated}
    return {
        value for value in values if (condition.includes_missing if value is None else condition.is_satisfied_by(value))
    }


@pytest.mark.parametrize(
    ("conditions", "values"), [(RANGES, [None, *range(-1, 6)]), (SETS, [None, *"abcd", "new"])], ids=["range", "set"]
)
def test_intersection_selects_the_values_that_satisfy_both(conditions, values):
    conditions = [*conditions, *(MissingCondition(conditions[0].column, negated) for negated in BOOLEANS)]
    for first, second in product(conditions, repeat=2):
        if expected := select_values(first, values) & select_values(second, values):
            assert select_values(intersect_conditions(first, second), values) == expected, (first, second)


def test_intersection_of_ranges_has_the_tighter_bounds():
    intersection = intersect_conditions(RangeCondition(X, 0, 4, True), RangeCondition(X, 2, None))
    assert (intersection.lower, intersection.upper, intersection.includes_missing) == (2, 4, False)


def test_intersection_of_negated_sets_excludes_both_in_declared_order():
    intersection = intersect_conditions(SetCondition(CITY, ("c",), True), SetCondition(CITY, ("a",), True))
    assert (intersection.operator, intersection.values) == ("not in", ("a", "c"))


def test_intersection_with_a_listed_set_is_a_listed_set():
    intersection = intersect_conditions(SetCondition(CITY, ("a", "b", "c")), SetCondition(CITY, ("b",), True))
    assert (intersection.operator, intersection.values) == ("in", ("a", "c"))

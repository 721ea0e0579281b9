"""Sets of one attribute's values, closed under AND and OR, and their conditions. Runs on the driver."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from sparktree.model.conditions import Condition, MissingCondition, RangeCondition, SetCondition
from sparktree.model.schema import Column


class Boundary(NamedTuple):
    """The position just below or just above `value`, in the order of an attribute's values."""

    value: Any
    is_above: bool


class ValueSet(NamedTuple):
    """Membership alternates at each of the ascending `boundaries`, and is `includes_lowest` below the first."""

    includes_lowest: bool
    boundaries: tuple[Boundary, ...]
    includes_missing: bool

    @staticmethod
    def from_values(values: Iterable[Any], negated: bool, includes_missing: bool) -> "ValueSet":
        boundaries = (Boundary(value, is_above) for value in sorted(set(values)) for is_above in (False, True))
        return ValueSet(negated, tuple(boundaries), includes_missing)


EMPTY_SET, FULL_SET = ValueSet(False, (), False), ValueSet(True, (), True)


def combine_sets(value_sets: Sequence[ValueSet], is_intersection: bool) -> ValueSet:
    """Return the intersection or the union of `value_sets`, by counting the sets that hold each value."""
    required_count = len(value_sets) if is_intersection else 1
    count_changes: Counter[Boundary] = Counter()
    for value_set in value_sets:
        for index, boundary in enumerate(value_set.boundaries, value_set.includes_lowest):
            count_changes[boundary] += -1 if index % 2 else 1
    count = sum(value_set.includes_lowest for value_set in value_sets)
    includes_lowest, boundaries = count >= required_count, []
    for boundary, change in sorted(count_changes.items()):
        if (count >= required_count) != (count + change >= required_count):
            boundaries.append(boundary)
        count += change
    missing_count = sum(value_set.includes_missing for value_set in value_sets)
    return ValueSet(includes_lowest, tuple(boundaries), missing_count >= required_count)


def to_conditions(value_set: ValueSet, column: Column) -> list[Condition]:
    """Return disjoint conditions on `column` whose OR is `value_set`, which is neither empty nor full."""
    includes_lowest, boundaries, includes_missing = value_set
    if not boundaries:
        return [MissingCondition(column, negated=includes_lowest)]
    values = tuple(boundary.value for boundary in boundaries)
    if values[::2] == values[1::2]:
        return [SetCondition(column, values[::2], includes_lowest, includes_missing)]
    ends: list[Boundary | None] = [*[None] * includes_lowest, *boundaries, None]
    conditions: list[Condition] = []
    single_values = []
    for lower, upper in zip(ends[::2], ends[1::2], strict=False):
        if lower and upper and lower.value == upper.value:
            single_values.append(lower.value)
            continue
        conditions.append(
            RangeCondition(
                column,
                column.encode_threshold(lower.value) if lower else None,
                column.encode_threshold(upper.value) if upper else None,
                includes_missing and not conditions,
                includes_lower=bool(lower and not lower.is_above),
                excludes_upper=bool(upper and not upper.is_above),
            )
        )
    return [*conditions, SetCondition(column, tuple(single_values))] if single_values else conditions

"""The swap set: the rows that an old and a new model flag, as data and as text. Runs on the driver."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from sparktree.model.types import Value, to_json
from sparktree.results.formatting import format_number, format_percentage, format_table, format_value

GROUP_LABELS = {"old_only": "old rules only", "new_only": "new rules only", "both": "both", "neither": "neither"}
"""The text for each key of `SwapSet.groups`."""


class SwapGroup(NamedTuple):
    row_count: int
    weight: float | None  # None if the rows are not weighted
    share: float | None  # of the weight of all rows; None if that is 0
    positive_rate: float | None  # by weight, among the group's labelled rows; None if it has none


@dataclass(frozen=True)
class SwapSet:
    """The rows of a table, grouped by which of two models flag them, which is to predict the class `positive`."""

    positive: Value
    groups: dict[str, SwapGroup]  # by the keys of GROUP_LABELS, in that order

    def to_dict(self) -> dict[str, Any]:
        keys = ("n_rows", "weight", "share", "positive_rate")
        groups = {name: dict(zip(keys, group, strict=True)) for name, group in self.groups.items()}
        return {"positive": to_json(self.positive), **groups}

    def format_cells(self) -> list[list[str]]:
        """Return a row of headings and a row for each group, without any column that has no values."""
        class_name = format_value(self.positive)
        headings = [f"flagged as {class_name} by", "rows", "weight", "share", f"rate of {class_name}"]
        rows = [
            [
                GROUP_LABELS[name],
                f"{group.row_count:,}",
                format_number(group.weight, ",.2f").removesuffix(".00"),
                format_percentage(group.share),
                format_percentage(group.positive_rate),
            ]
            for name, group in self.groups.items()
        ]
        indices = [index for index in range(len(headings)) if any(row[index] for row in rows)]
        return [[row[index] for index in indices] for row in (headings, *rows)]

    def __str__(self) -> str:
        return format_table(self.format_cells())

"""The columns that a model was trained on. Used on the driver and on executors."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sparktree.model.column_transform import ColumnTransform
from sparktree.model.types import (
    TEMPORAL_TYPES,
    Value,
    decode_large_integer,
    encode_large_integers,
    to_number,
    to_text,
    to_typed_value,
)


@dataclass(frozen=True)
class Column:
    """An attribute or the label. A nominal column has `values`, in declared order; a numeric one has None."""

    name: str
    type: str
    values: tuple[Value, ...] | None = None
    stored_transform: ColumnTransform | None = None  # None if the source column is used unchanged
    redacted_steps: tuple[str, ...] = ()  # the fitted steps that were not stored; see model/redaction.py
    has_missing_values: bool = False  # in training; recorded only if its splits learn a branch for them
    has_float32_literals: bool = False  # a rule file compared this float32 column, so 0.1 means the float32 nearest 0.1

    @property
    def transform(self) -> ColumnTransform:
        return self.stored_transform or ColumnTransform(self.name, self.type)

    @property
    def is_nominal(self) -> bool:
        return self.values is not None

    @property
    def has_numeric_source(self) -> bool:
        """Whether the source column is read as numbers, and not as nominal values."""
        return not self.is_nominal or bool(
            self.stored_transform and (self.stored_transform.date_part or self.stored_transform.bins)
        )

    @property
    def accepts_text(self) -> bool:
        """Whether the source column may be text at prediction: it was text in training, or it is temporal."""
        transform = self.transform
        return bool(
            transform.parsed_type
            or transform.cleaning
            or (transform.read_type in TEMPORAL_TYPES and self.has_numeric_source)
        )

    @property
    def value_count(self) -> int:
        return len(self.values or ())

    def get_value(self, code: int) -> Value:
        return (self.values or ())[code]

    def to_threshold_value(self, threshold: float) -> Value:
        """Return the stored `threshold` as a value of the column's type."""
        return to_typed_value(self.decode_threshold(threshold), self.type)

    def format_threshold(self, threshold: float) -> str:
        """Return the stored `threshold` as the shortest text that identifies it."""
        if self.has_float32_literals and abs(threshold) < 1e38 and float(np.float32(threshold)) == threshold:
            threshold = float(str(np.float32(threshold)))
        return to_text(self.to_threshold_value(threshold))

    def encode_threshold(self, value: Any) -> float:
        """Return the float that kernels compare for the number or time `value`. It inverts `to_threshold_value`."""
        if (origin := self.transform.integer_origin) is None:
            return to_number(value)
        return float(encode_large_integers(np.array([int(value)], object), origin)[0])

    def decode_threshold(self, threshold: float) -> float:
        """Return the stored `threshold` as a number, which is an int if a float would round it."""
        return (
            decode_large_integer(threshold, self.stored_transform.integer_origin)
            if self.stored_transform and self.stored_transform.integer_origin is not None
            else threshold
        )


@dataclass(frozen=True)
class Schema:
    attributes: tuple[Column, ...]
    label: Column
    excluded_columns: dict[str, str] = field(default_factory=dict)  # the reason for each automatic exclusion
    removed_row_counts: dict[str, int] = field(default_factory=dict)  # invalid rows, by their first invalid column
    parse_hints: dict[str, dict[str, Any]] = field(default_factory=dict)  # the text format of each source column

    @property
    def classes(self) -> tuple[Value, ...]:
        return self.label.values or ()

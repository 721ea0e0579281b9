"""Resolving the constraint options against a fitted schema, for trees and flag rules. Runs on the driver."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from sparktree.column_names import resolve_column_name
from sparktree.dataset.summaries import NumericSummary
from sparktree.errors import OptionError, suggest_name
from sparktree.model.schema import Column, Schema
from sparktree.options import TrainingOptions
from sparktree.preprocessing.fit import PreprocessedDataset
from sparktree.preprocessing.rounding import has_rounded_thresholds, round_attribute_values, round_attributes

_SIGNS = {"increasing": 1, "decreasing": -1}


def find_attribute_index(schema: Schema, option: str, name: str) -> int:
    """Return the index in `schema` of the attribute `name`. Raise an OptionError that names `option` if it has none."""
    names = [column.name for column in schema.attributes]
    if (attribute_name := resolve_column_name(name, names)) is not None:
        return names.index(attribute_name)
    if excluded_name := resolve_column_name(name, schema.excluded_columns):
        raise OptionError(
            f"Option {option!r} names {name!r}, which is left out: {schema.excluded_columns[excluded_name]}."
        )
    raise OptionError(f"Option {option!r} names {name!r}, which is not an attribute. {suggest_name(name, names)}")


def get_monotone_directions(schema: Schema, options: TrainingOptions) -> NDArray[np.int8]:
    """Return for each attribute of `schema` 1 if `options.monotone` has it increasing, -1 if decreasing, or else 0."""
    directions = np.zeros(len(schema.attributes), np.int8)
    for name, direction in options.monotone.items():
        attribute_index = find_attribute_index(schema, "monotone", name)
        if (column := schema.attributes[attribute_index]).is_nominal:
            raise OptionError(
                f"Option 'monotone' names {name!r}, which is nominal, so its values have no order. "
                f"{_suggest_numeric_form(column)}, or remove it from 'monotone'."
            )
        for other in () if column.transform.date_part else schema.attributes:
            if other is not column and other.transform.source == column.transform.source:
                raise OptionError(
                    f"Option 'monotone' names {name!r}, which cannot rise with all else fixed, because the attribute "
                    f"{other.name!r} comes from the same column. Add {other.name!r} to 'drop'."
                )
        directions[attribute_index] = _SIGNS[direction]
    return directions


def _suggest_numeric_form(column: Column) -> str:
    if column.transform.bins:
        return "Remove its 'bands' or 'edges' ('threshold_digits' gives round thresholds)"
    return "Cast it to 0 and 1" if column.type == "boolean" else "Give it as numbers that 'categories' does not name"


def round_dataset(preprocessed: PreprocessedDataset, digit_count: int | None) -> PreprocessedDataset:
    """Return `preprocessed` with its numeric attributes rounded up to `digit_count` digits, or unchanged if None."""
    if digit_count is None:
        return preprocessed
    attributes, summaries = preprocessed.schema.attributes, list(preprocessed.summaries)
    for attribute_index, (column, summary) in enumerate(zip(attributes, summaries, strict=True)):
        if has_rounded_thresholds(column) and isinstance(summary, NumericSummary):
            sketch = summary.quantile_sketch
            values = np.append(sketch.values, np.array([summary.min_value, summary.max_value], np.float64))
            values = round_attribute_values(column, values, digit_count)
            summaries[attribute_index] = replace(
                summary, quantile_sketch=sketch._replace(values=values[:-2]), min_value=values[-2], max_value=values[-1]
            )
    column_count = len(attributes) + 1 + (preprocessed.weight_scale.factor is not None)
    dataset = round_attributes(preprocessed.dataset, attributes, digit_count, column_count)
    return preprocessed._replace(dataset=dataset, summaries=summaries)

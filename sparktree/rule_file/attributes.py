"""A rule file's table `attributes`: how each column is read, and any fitted recipe. Runs on the driver.

A plain attribute is a column or a date part, which `when` states in full. Any other attribute is prepared: it has bins
or a value map. Rule ids hash that recipe, so a rule also lists its conditions on prepared attributes under `prepared`.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from sparktree.model.column_transform import CleaningSteps, ColumnTransform
from sparktree.model.schema import Column
from sparktree.model.serialization import decode_column, encode_cleaning, encode_column
from sparktree.model.types import is_ordered
from sparktree.rule_file.sql_parser import DATE_PART_FUNCTIONS

_COLUMN_KEYS = ("type", "values")
_PARSE_HINTS_KEY = "notation"


def get_plain_name(transform: ColumnTransform, attributes: Mapping[str, Column]) -> str:
    """Return the name of the plain attribute for the source and date part of `transform`, among `attributes`."""

    def is_same_operand(column: Column) -> bool:
        other = column.transform
        return not (other.bins or other.value_map) and _get_operand_key(other) == _get_operand_key(transform)

    name = transform.source
    if transform.date_part:
        zone = "" if transform.time_zone == "UTC" else f", {transform.time_zone}"
        default_name = f"{DATE_PART_FUNCTIONS[transform.date_part]}({name}{zone})"
        name = next((column.name for column in attributes.values() if is_same_operand(column)), default_name)
    while name in attributes and not is_same_operand(attributes[name]):
        name += " (raw)"
    return name


def _get_operand_key(transform: ColumnTransform) -> tuple[str, str | None, str]:
    return transform.source, transform.date_part, transform.time_zone


def is_prepared(column: Column, attributes: Mapping[str, Column]) -> bool:
    return column.name != get_plain_name(column.transform, attributes)


def create_plain_column(name: str, transform: ColumnTransform) -> Column:
    """Return the attribute `name`, which is numeric if `transform` gives ordered values. It has no values yet."""
    column = Column(name, transform.value_type, None if is_ordered(transform.value_type) else ())
    return column if transform == column.transform else replace(column, stored_transform=transform)


def encode_attribute(column: Column, parse_hints: Mapping[str, Any]) -> dict[str, Any]:
    """Return the entry of `column`: the keys of model.json that differ from their defaults."""
    stored = encode_column(column)
    entry = {"type": column.type, "values": stored["values"] or None, **stored.get("recipe", {})}
    if cleaning := entry.get("cleaning"):
        entry["cleaning"] = {step: value for step, value in cleaning.items() if value}
    defaults = _get_recipe_defaults(column.name, column.type)
    entry = {key: value for key, value in entry.items() if value != defaults.get(key)}
    return omit_nulls(entry | {_PARSE_HINTS_KEY: parse_hints.get(column.transform.source)})


def decode_attribute(name: str, entry: Mapping[str, Any]) -> tuple[Column, dict[str, Any]]:
    """Return the column `name` from the `entry` that `encode_attribute` wrote, and the parse hints of its source."""
    recipe = {key: value for key, value in entry.items() if key not in (*_COLUMN_KEYS, _PARSE_HINTS_KEY)}
    stored = {"name": name, "type": entry["type"], "values": entry.get("values")}
    if "cleaning" in recipe:
        recipe["cleaning"] = encode_cleaning(CleaningSteps()) | recipe["cleaning"]
    if recipe:
        stored["recipe"] = _get_recipe_defaults(name, entry["type"]) | recipe
    column = decode_column(stored)
    if unknown_keys := recipe.keys() - encode_column(column).get("recipe", {}).keys():
        raise ValueError(f"unknown key {min(unknown_keys)!r}")
    return column, dict(entry.get(_PARSE_HINTS_KEY, {}))


def _get_recipe_defaults(name: str, type_name: str) -> dict[str, Any]:
    return {"source": name, "source_type": type_name, "zone": "UTC"}


def omit_nulls(value: Any) -> Any:
    """Return `value` without the dict entries that are None, at any depth, because TOML has no null."""
    if isinstance(value, dict):
        return {key: omit_nulls(item) for key, item in value.items() if item is not None}
    return value

"""Removes from a model the values that its rules do not need and a stored file must not disclose."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from sparktree.column_names import ColumnResolver
from sparktree.model.classifier import Classifier, get_tested_columns
from sparktree.model.column_transform import MISSING_CATEGORY
from sparktree.model.schema import Column, Schema

_LITERAL_MASK = "?"


def redact_schema(model: Classifier, options: Mapping[str, Any]) -> Schema:
    """Return the schema of `model` without what was learned from the attributes that it does not test.

    That is their values, and the steps that were fitted to them. The steps that `options` specify remain.
    """
    schema, tested_names = model.schema, {column.name for column in get_tested_columns(model)}
    resolver = ColumnResolver(column.name for column in schema.attributes)
    steps_by_name = {
        resolver.resolve_name(name): column_steps for name, column_steps in options.get("prepare", {}).items()
    }
    attributes = (
        column if column.name in tested_names else _redact_column(column, steps_by_name.get(column.name, {}))
        for column in schema.attributes
    )
    return replace(schema, attributes=tuple(attributes))


def _redact_column(column: Column, step_options: Mapping[str, Any]) -> Column:
    transform = column.transform
    # A value map of numbers lists every observed value, unless the option `other` covers the unlisted ones.
    has_observed_values = "rare" in step_options or (transform.value_type != "string" and "other" not in step_options)
    is_fitted = {  # by the step's key in model.json
        "bands": bool(transform.bins) and "edges" not in step_options,
        "lookup": bool(transform.value_map) and has_observed_values,
        "origin": transform.integer_origin is not None,
    }
    is_fill_explicit = "fill_value" in step_options or transform.fill_value == MISSING_CATEGORY
    is_fitted["fill"] = transform.fill_value is not None and (not is_fill_explicit or any(is_fitted.values()))
    if fitted_steps := tuple(step for step, fitted in is_fitted.items() if fitted):
        redacted = replace(
            transform,
            bins=None if is_fitted["bands"] else transform.bins,
            value_map=None if is_fitted["lookup"] else transform.value_map,
            integer_origin=None,
            fill_value=None if is_fitted["fill"] else transform.fill_value,
        )
        column = replace(column, stored_transform=redacted, redacted_steps=fitted_steps)
    return replace(column, values=()) if column.is_nominal and not column.transform.bins else column


def redact_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the training `options` with the literals of any `where` masked."""
    return {name: redact_where(value) if name == "where" else value for name, value in options.items()}


def redact_where(where: str | None) -> str | None:
    """Return the Spark SQL condition `where` without its comments, and with `?` for each string or number."""
    if not where:
        return where
    from sqlglot import tokenize
    from sqlglot.errors import TokenError

    try:
        tokens = tokenize(where, "spark")
    except TokenError:
        return _LITERAL_MASK
    parts: list[str] = []
    previous_end = -1
    for token in tokens:
        if token.end > previous_end:  # the suffix of 10L adds tokens that overlap the number
            text = where[token.start : token.end + 1]
            is_literal = text[0].isdigit() or token.token_type.name.endswith("STRING")
            separator = " " if parts and token.start > previous_end + 1 else ""
            parts.append(separator + (_LITERAL_MASK if is_literal else text))
            previous_end = token.end
    return "".join(parts)

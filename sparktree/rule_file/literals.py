"""Converts between SQL literals and a column's values, with the meaning that DuckDB gives them. Runs on the driver."""

import datetime as dt
import math
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from decimal import Context, Decimal
from typing import Any

import numpy as np

from sparktree.errors import OptionError
from sparktree.model.schema import Column
from sparktree.model.types import MAX_EXACT_INTEGER, TEMPORAL_TYPES, Value, get_type_family, to_arrow_type
from sparktree.rule_file.sql_parser import Literal

_MAX_DECIMAL_DIGITS = 15  # SQL engines convert a decimal of up to so many digits to the nearest double
_EXAMPLES_BY_FAMILY = {
    "number": ("numbers", "5 or 0.45"),
    "string": ("text", "'card'"),
    "boolean": ("booleans", "TRUE"),
    "date": ("dates", "DATE '2024-01-31'"),
    "timestamp_ntz": ("timestamps without a zone", "TIMESTAMP '2024-01-31 09:30:00'"),
    "timestamp": ("timestamps with a zone", "TIMESTAMPTZ '2024-01-31 09:30:00+01:00'"),
    "time": ("times of day", "TIME '09:30:00'"),
}
_KEYWORDS_BY_TYPE = {"date": "DATE", "timestamp_ntz": "TIMESTAMP", "timestamp": "TIMESTAMPTZ", "time": "TIME"}


def cast_literal(literal: Literal, column: Column, operator: str) -> Value:
    """Return the value that `column operator literal` compares with. Raise OptionError if there is no exact one."""
    family, (kind, text) = get_type_family(column.type), literal
    with suppress(ValueError, ArithmeticError):
        if family == "number":
            return _cast_number(literal, column, operator)
        if family in TEMPORAL_TYPES:
            return _cast_time(literal, family)
        if family == "string" and kind == "string":
            cleaning = column.transform.cleaning
            return unicodedata.normalize("NFC", text) if cleaning and cleaning.normalize else text
        if family == "boolean" and text.lower() in ("true", "false", "1", "0"):
            return text.lower() in ("true", "1")
    description, example = _EXAMPLES_BY_FAMILY[family]
    shown_text = text if kind in ("number", "double", "boolean") else repr(text)
    raise OptionError(
        f"The column {column.name!r} holds {description}, and cannot be compared exactly with {shown_text}. "
        f"Write a value such as {example}."
    )


def find_integer_origin(literals: Iterable[Literal]) -> int | None:
    """Return the `integer_origin` for an integer column that is compared with `literals`, or None if floats suffice."""
    integers = []
    for literal in literals:
        with suppress(ValueError, ArithmeticError):
            integers += [] if literal.kind == "double" else [int(Decimal(literal.text))]
    if all(abs(integer) < MAX_EXACT_INTEGER for integer in integers):
        return None
    return (min(integers) + max(integers)) // 2


def _cast_number(literal: Literal, column: Column, operator: str) -> Value:
    """Return `literal` as a value of the numeric `column`, or raise ValueError."""
    kind, text = literal
    if kind == "string" and column.transform.parsed_type and not column.transform.date_part:
        raise ValueError(text)  # SQL would compare the column's text
    number = Decimal(text == "true") if kind == "boolean" else Decimal(text.strip())
    double = float(number) + 0.0  # -0.0 becomes 0.0
    if math.isnan(double):
        raise ValueError(text)
    if column.type == "float32" and kind != "double":
        return _round_to_float32(double, operator)
    if column.type.startswith("float") or math.isinf(double):
        return double
    if column.transform.integer_origin is not None:
        integer = int(number)
        # The values on both sides must be encoded exactly too.
        if integer != number or any(
            column.decode_threshold(column.encode_threshold(near)) != near for near in (integer - 1, integer + 1)
        ):
            raise ValueError(text)
        return integer
    if kind != "double" and Decimal(repr(double)) != number:
        raise ValueError(text)  # the model compares doubles, which cannot tell `number` from its neighbours
    if column.type.startswith("decimal"):
        decimal = Decimal(repr(double))
        scaled = decimal.quantize(Decimal(1).scaleb(-to_arrow_type(column.type).scale), context=Context(400))
        return scaled if scaled == decimal else decimal
    return int(double) if double.is_integer() and abs(double) < MAX_EXACT_INTEGER else double


def _round_to_float32(double: float, operator: str) -> float:
    """Return the threshold with which a comparison of doubles selects the rows that one of float32 values does.

    That is `double` itself where it can be, so that a later float64 table is compared as written too.
    """
    with np.errstate(over="ignore"):
        rounded = float(np.float32(double))
    if operator in ("<=", ">"):
        return max(double, rounded)
    return min(double, rounded) if operator in ("<", ">=") else rounded


def _cast_time(literal: Literal, type_name: str) -> Value:
    """Return `literal` as a value of the temporal `type_name`, or raise ValueError. A missing zone is UTC."""
    kind, text = literal.kind, literal.text.strip()
    if kind not in ("string", *TEMPORAL_TYPES):
        raise ValueError(text)
    if type_name == "time":
        if (time := dt.time.fromisoformat(text)).tzinfo:
            raise ValueError(text)
        return time
    timestamp = dt.datetime.fromisoformat(text)
    if timestamp.tzinfo and not (type_name == "timestamp" and kind in ("string", "timestamp")):
        raise ValueError(text)
    if "date" in (kind, type_name) and timestamp.time() != dt.time():
        raise ValueError(text)
    if type_name == "timestamp":
        return timestamp.astimezone(dt.UTC) if timestamp.tzinfo else timestamp.replace(tzinfo=dt.UTC)
    return timestamp.date() if type_name == "date" else timestamp


def format_literal(value: Any, type_name: str, operator: str) -> str:
    """Return the literal that `cast_literal` converts to `value`, for `operator` and a column of `type_name`."""
    if isinstance(value, str):
        return "'" + value.replace("'", "''") + "'"
    if isinstance(value, dt.date | dt.time):
        return f"{_KEYWORDS_BY_TYPE[type_name]} '{value}'"
    if isinstance(value, Decimal):
        return f"{value:f}"
    if not isinstance(value, float):
        return str(value).upper()
    if math.isinf(value):
        return f"CAST('{value}' AS DOUBLE)"
    for candidate in (
        (float(str(np.float32(_round_to_float32(value, "in")))), value) if type_name == "float32" else (value,)
    ):
        text = np.format_float_positional(candidate, trim="-")
        is_exact = type_name != "float32" or _round_to_float32(candidate, operator) == value
        if is_exact and len(text.lstrip("-0").replace(".", "")) <= _MAX_DECIMAL_DIGITS:
            return text
    return repr(value) if "e" in repr(value) else f"{value!r}e0"  # with an exponent, it is a double

"""The supported column types, and conversions of their values. Runs on the driver and on executors.

A float cannot represent every integer beyond 2^53. The learner only orders values and chooses thresholds between them,
so such an integer is encoded as the float whose bits are its distance from the column's `origin`. This encoding
preserves order, and keeps adjacent integers distinct.
"""

import datetime as dt
import math
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Value = str | bool | int | float | Decimal | dt.date | dt.datetime | dt.time

_NUMERIC_TYPES = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "float32", "float64")
_ARROW_TYPES = {
    **{name: pa.type_for_alias(name) for name in _NUMERIC_TYPES},
    "string": pa.string(),
    "boolean": pa.bool_(),
    "date": pa.date32(),
    "timestamp": pa.timestamp("us", "UTC"),
    "timestamp_ntz": pa.timestamp("us"),
    "time": pa.time64("us"),
}
_TYPE_NAMES_BY_ID = {
    **{_ARROW_TYPES[name].id: name for name in (*_NUMERIC_TYPES, "string", "boolean", "date", "time")},
    pa.float16().id: "float32",
    pa.date64().id: "date",
    pa.time32("s").id: "time",
}
DATE_TYPES = ("date", "timestamp", "timestamp_ntz")
TEMPORAL_TYPES = (*DATE_TYPES, "time")
EPOCH = dt.datetime(1970, 1, 1)
MAX_EXACT_INTEGER = 2**53
_MAX_DISTANCE = 0x7FEF_FFFF_FFFF_FFFF  # the bits of the largest finite float


def get_type_name(arrow_type: pa.DataType) -> str | None:
    """Return sparktree's name for `arrow_type`, or None if a split cannot compare its values."""
    if name := _TYPE_NAMES_BY_ID.get(arrow_type.id):
        return name
    if pa.types.is_dictionary(arrow_type):
        return get_type_name(arrow_type.value_type)
    if is_text(arrow_type) or arrow_type == pa.null():
        return "string"
    if pa.types.is_decimal(arrow_type):
        return f"decimal({arrow_type.precision},{arrow_type.scale})"
    if pa.types.is_timestamp(arrow_type):
        return "timestamp" if arrow_type.tz else "timestamp_ntz"
    return None


def is_text(arrow_type: pa.DataType) -> bool:
    return str(arrow_type) in ("string", "large_string", "string_view")  # by name, as pyarrow 14 has no views


def to_arrow_type(name: str) -> pa.DataType:
    if name.startswith("decimal"):
        precision, scale = map(int, name[len("decimal(") : -1].split(","))
        return (pa.decimal128 if precision <= 38 else pa.decimal256)(precision, scale)
    return _ARROW_TYPES[name]


def get_type_family(name: str) -> str:
    """Return the family of the type `name`. A model trained on one type accepts any type of its family."""
    return "number" if name in _NUMERIC_TYPES or name.startswith("decimal") else name


def is_ordered(name: str) -> bool:
    return get_type_family(name) in ("number", *TEMPORAL_TYPES)


def to_typed_value(number: float, type_name: str) -> Value:
    """Return `number` as a value of `type_name`. Dates count days since 1970, and times microseconds."""
    if type_name not in TEMPORAL_TYPES:
        return number
    if type_name == "date":
        return EPOCH.date() + dt.timedelta(days=math.floor(number))
    # The last microseconds of the year 9999, a common sentinel for "never", round to a float beyond it.
    timestamp = EPOCH + min(dt.timedelta(microseconds=math.floor(number)), dt.datetime.max - EPOCH)
    return (
        timestamp.replace(tzinfo=dt.UTC)
        if type_name == "timestamp"
        else timestamp.time()
        if type_name == "time"
        else timestamp
    )


def to_number(value: Any) -> float:
    """Return the number or time `value` as a float, in the units of `to_typed_value`."""
    if isinstance(value, dt.time):
        value = dt.datetime.combine(EPOCH, value)
    if isinstance(value, dt.datetime):
        return float((value - EPOCH.replace(tzinfo=value.tzinfo and dt.UTC)) // dt.timedelta(microseconds=1))
    return float((value - EPOCH.date()).days if isinstance(value, dt.date) else value)


def to_text(value: Value) -> str:
    """Return the shortest text that identifies `value` exactly. Both 3 and 3.0 give "3"."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return str(value)


def to_json(value: Value) -> str | bool | int | float:
    if isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    return str(value)


def from_json(stored: Any, type_name: str) -> Value:
    if type_name.startswith("decimal"):
        return Decimal(stored)
    if type_name in TEMPORAL_TYPES:
        return (dt.date if type_name == "date" else dt.time if type_name == "time" else dt.datetime).fromisoformat(
            stored
        )
    return float(stored) if type_name.startswith("float") else stored


def encode_large_integers(integers: NDArray[Any], origin: int) -> NDArray[np.float64]:
    """Return order-preserving floats for `integers`, whose bits are the distances from `origin`."""
    if integers.dtype == object or not np.iinfo(integers.dtype).min <= origin <= np.iinfo(integers.dtype).max:
        distances = np.minimum(abs(integers.astype(object) - origin), _MAX_DISTANCE).astype(np.uint64)
    else:
        # A difference that overflows is still right as an unsigned number.
        distances = np.where(integers < origin, origin - integers, integers - origin).astype(np.uint64)
    floats = np.minimum(distances, _MAX_DISTANCE).view(np.float64)
    return np.where(integers < origin, -floats, floats)


def decode_large_integer(encoded: float, origin: int) -> int:
    """Return the integer that `encode_large_integers` converted to `encoded`."""
    distance = int(np.float64(abs(encoded)).view(np.int64))
    return origin + (distance if encoded >= 0 else -distance)

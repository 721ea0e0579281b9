"""Fallbacks for the Arrow APIs that older Spark versions lack: `toArrow` (4.0) and `arrow_udf` (4.1).

Runs on the driver, except for the pandas conversions, which run on executors.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_type, to_arrow_schema, to_arrow_type
from pyspark.sql.types import DataType, LongType, TimestampNTZType, TimestampType

from sparktree.errors import SparkError
from sparktree.spark.session import get_spark_setting, is_connect_session

# pandas converts longs to floats if there is a null, and its timestamps end in 2262. These types are sent as strings.
_TYPES_LOSSY_IN_PANDAS = (LongType, TimestampType, TimestampNTZType)


def to_arrow(frame: Any) -> pa.Table:
    """Collect the Spark DataFrame `frame` to the driver as an Arrow table."""
    if hasattr(type(frame), "toArrow"):
        return frame.toArrow()
    if is_connect_session(frame.sparkSession):
        raise SparkError("Through Spark Connect, sparktree needs Spark 4. Upgrade, or use a classic session.")
    batches = frame._collect_as_arrow()
    return pa.Table.from_batches(batches) if batches else to_arrow_schema(frame.schema).empty_table()


def apply_arrow_udf(
    function: Callable[..., pa.StructArray], output_type: pa.StructType, frame: DataFrame, column_names: Sequence[str]
) -> Column:
    """Return a column of type `output_type` that applies `function` to each batch of `frame`.

    `function` receives the batch's row count, followed by an Arrow array for each of `column_names`.
    """
    return_type = from_arrow_type(output_type, prefer_timestamp_ntz=True)
    constant = F.lit(True)  # carries the batch's row count if there are no input columns
    # PySpark inspects the type hints of a UDF to choose its kind, so each UDF is a lambda, which has none.
    if arrow_udf := getattr(F, "arrow_udf", None):
        arguments = [*map(F.col, column_names)] or [constant]
        udf = arrow_udf(lambda *arrays: function(len(arrays[0]), *arrays[: len(column_names)]), return_type)
        return udf(*arguments)
    spark_types = [frame.schema[name].dataType for name in column_names]
    time_zone = get_spark_setting(frame.sparkSession, "spark.sql.session.timeZone") or "UTC"
    apply_function = partial(_apply_through_pandas, function, spark_types, time_zone)
    pandas_udf: Any = F.pandas_udf  # type: ignore[attr-defined]
    inputs = map(_encode_for_pandas, column_names, spark_types)
    return pandas_udf(lambda *series: apply_function(*series), return_type)(constant, *inputs)


def _encode_for_pandas(column_name: str, spark_type: DataType) -> Column:
    column = F.unix_micros(column_name) if isinstance(spark_type, TimestampType) else F.col(column_name)
    return column.cast("string") if isinstance(spark_type, _TYPES_LOSSY_IN_PANDAS) else column


def _decode_from_pandas(series: Any, spark_type: DataType, time_zone: str) -> pa.Array:
    if not isinstance(spark_type, _TYPES_LOSSY_IN_PANDAS):
        return pa.array(series, to_arrow_type(spark_type))
    strings = pa.array(series, pa.string())
    if isinstance(spark_type, TimestampType):
        return strings.cast(pa.int64()).cast(pa.timestamp("us", time_zone))
    return strings.cast(to_arrow_type(spark_type))


def _apply_through_pandas(
    function: Callable[..., pa.StructArray], spark_types: list[DataType], time_zone: str, constant: Any, *series: Any
) -> Any:
    """Call `function` with `series` converted to Arrow, and return its struct array as a pandas DataFrame."""
    import pandas as pd

    result = function(len(constant), *map(partial(_decode_from_pandas, time_zone=time_zone), series, spark_types))
    # Spark accepts Arrow-backed pandas columns without conversion, except for lists, which must be Python objects.
    columns = [
        array.to_pandas() if pa.types.is_list(array.type) else pd.arrays.ArrowExtensionArray(array)
        for array in result.flatten()
    ]
    return pd.DataFrame({field.name: column for field, column in zip(result.type, columns, strict=True)})

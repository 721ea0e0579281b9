"""A table in which every supported type, and names and values with special characters, determine the label."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pyarrow as pa

TEXTS = [
    "it's",
    'say "hi"',
    "back\\slash\\",
    "two\nlines",
    "",
    " pad ",
    "${spark.app.name}",
    "50%_",
    "北京",
    "NULL",
    "\x00",
]
MOMENT = dt.datetime(2021, 3, 14, 1, 59, 59, 999_998)

COLUMNS = {
    "text.with`marks": pa.array(TEXTS),
    "a flag": pa.array([False, True]),
    "tiny": pa.array([-128, 0, 127], pa.int8()),
    "long": pa.array([-(2**62), 2**53, 2**53 + 1, 2**62, 2**63 - 2, 2**63 - 1]),
    "single": pa.array([0.1, 0.2, 0.3, 1e30], pa.float32()),
    "double": pa.array([-np.inf, -1e-300, 0.0, 0.1, np.nextafter(0.1, 1), 1e22, np.inf]),
    "money": pa.array([Decimal(text) for text in ("0.35", "0.36", "0.57", "9999.99")], pa.decimal128(10, 2)),
    "day": pa.array([dt.date(1969, 12, 30), dt.date(1969, 12, 31), dt.date(2024, 2, 29), dt.date(2024, 3, 1)]),
    "moment": pa.array([MOMENT + dt.timedelta(microseconds=i) for i in range(4)], pa.timestamp("us", "UTC")),
    "wall clock": pa.array([MOMENT + dt.timedelta(microseconds=i) for i in range(4)], pa.timestamp("us")),
}


def to_spark(spark, table):
    """Return the Arrow `table` as a DataFrame of any Spark version, keeping timestamps without a zone as they are."""
    import pyspark
    from pyspark.sql.pandas.types import from_arrow_schema

    rows = table
    if pyspark.__version__ < "4":  # takes no Arrow table
        columns = (c.cast(pa.timestamp("us", c.type.tz)) if pa.types.is_timestamp(c.type) else c for c in table.columns)
        rows = list(zip(*(column.to_pylist() for column in columns), strict=True))
    return spark.createDataFrame(rows, from_arrow_schema(table.schema, prefer_timestamp_ntz=True))


def generate_typed_table():
    """Return a table whose label is the index of the row's value in the column that `which` selects."""
    rng = np.random.default_rng(0)
    row_count = 3000
    which = rng.integers(len(COLUMNS), size=row_count)
    value_indices = np.array([rng.integers(len(values), size=row_count) for values in COLUMNS.values()])
    columns = {
        name: values.take(indices) for (name, values), indices in zip(COLUMNS.items(), value_indices, strict=True)
    }
    return pa.table(
        {**columns, "which": which.astype(str), "y": which * 100 + value_indices[which, np.arange(row_count)]}
    )

"""Every label type exports to SQL in every dialect, and the query's predictions on DuckDB agree with `predict`."""

import datetime as dt
import re
from decimal import Decimal
from functools import cache

import numpy as np
import pyarrow as pa
import pytest
import sqlglot

import sparktree
from sparktree.export.sql_limits import LIMITS_BY_DIALECT
from tests.support.exports import DuckDB

INTEGER_TYPES = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
TIMESTAMPS = [dt.datetime(1969, 12, 31, 23, 59, 59, 999_999), dt.datetime(2024, 2, 29, 0, 0, 0, 1)]
CLASSES_BY_TYPE = {
    **{name: pa.array([np.iinfo(name).min, np.iinfo(name).max], name) for name in INTEGER_TYPES},
    "float32": pa.array([0.1, 1e30], pa.float32()),
    "float64": pa.array([0.1, 1e300]),
    "decimal": pa.array([Decimal("-0.35"), Decimal("9999.99")], pa.decimal128(10, 2)),
    "string": pa.array(["it's", "北京"]),
    "boolean": pa.array([False, True]),
    "date": pa.array([timestamp.date() for timestamp in TIMESTAMPS]),
    "time": pa.array([timestamp.time() for timestamp in TIMESTAMPS]),
    "timestamp": pa.array(TIMESTAMPS, pa.timestamp("us", "UTC")),
    "timestamp_ntz": pa.array(TIMESTAMPS, pa.timestamp("us")),
}
TYPES_UNSUPPORTED_BY_SQLITE = ("uint64", "time", "timestamp", "timestamp_ntz")
# Regular expressions for what sqlglot leaves untranslated or narrows when it transpiles a dialect to DuckDB.
TRINO_REWRITES = {r"AS DECIMAL\)": "AS DECIMAL(38, 2))"}  # a DECIMAL literal has the precision of its digits
REWRITES_BY_DIALECT = {
    "athena": TRINO_REWRITES,
    "trino": TRINO_REWRITES,
    "bigquery": {r"AS DECIMAL\)": "AS DECIMAL(38, 9))"},
    "sqlite": {r"AS INT\)": "AS BIGINT)", r"AS (REAL|DOUBLE\(10, 2\))\)": "AS DOUBLE)"},
    "clickhouse": {
        r"DATE32": "DATE",
        r"DATETIME64\(6, 'UTC'\)": "TIMESTAMP",
        r"toDateTime64\(('[^']*'), 6, 'UTC'\)": r"TIMESTAMP \1",
        r"toDecimal256\(('[^']*'), (\d+)\)": r"CAST(\1 AS DECIMAL(38, \2))",
        r"toString\(": "CONCAT(",
    },
}
ROWS = pa.table({"x": [0, 1, None]})


@cache
def train_model(label_type):
    indices = [0] * 6 + [1] * 4
    return sparktree.train(pa.table({"x": indices, "y": CLASSES_BY_TYPE[label_type].take(indices)}), "y")


def transpile_to_duckdb(sql, dialect):
    (sql,) = sqlglot.transpile(sql.replace("Time64(6)", "TIME"), dialect, "duckdb")  # sqlglot cannot parse Time64
    for pattern, replacement in REWRITES_BY_DIALECT.get(dialect, {}).items():
        sql = re.sub(pattern, replacement, sql, flags=re.IGNORECASE)
    return sql


@pytest.fixture(scope="module")
def engine():
    return DuckDB()


@pytest.mark.parametrize("label_type", CLASSES_BY_TYPE)
def test_duckdb_prediction_has_the_label_type(engine, label_type):
    engine.assert_agrees(train_model(label_type), ROWS)
    assert engine.result["prediction"].type.id == CLASSES_BY_TYPE[label_type].type.id


@pytest.mark.parametrize("label_type", CLASSES_BY_TYPE)
@pytest.mark.parametrize("dialect", LIMITS_BY_DIALECT)
def test_transpiled_query_predicts_every_class(engine, dialect, label_type):
    """This checks the query's literals and casts, not that the dialect's own engine accepts them."""
    model, classes = train_model(label_type), CLASSES_BY_TYPE[label_type]
    if dialect == "sqlite" and label_type in TYPES_UNSUPPORTED_BY_SQLITE:
        with pytest.raises(sparktree.OptionError, match=f"has no type {label_type}"):
            model.export("sql", dialect=dialect)
        return
    engine.run_query(transpile_to_duckdb(model.export("sql", dialect=dialect), dialect), ROWS)
    assert engine.result["prediction"].cast(classes.type).to_pylist() == classes.take([0, 1, 0]).to_pylist()

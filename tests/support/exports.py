"""Running a model's exports, and comparing them with `predict`."""

import datetime as dt
import os
import sqlite3
import tempfile
from contextlib import closing, contextmanager
from decimal import Decimal
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sparktree
from sparktree.model.classifier import get_positive_index
from sparktree.model.schema import Column, Schema
from sparktree.model.tree import LEAF, NO_BRANCH, Tree
from sparktree.model.types import get_type_name
from tests.support.environment import ROOT
from tests.support.typed_table import to_spark

# Far from UTC, like the Spark session's, so that tests detect a time that is read in the wrong zone.
ZONE = "Asia/Kathmandu"
POSTGRES_TYPES = {
    "int8": "int2",
    "int16": "int2",
    "int32": "int4",
    "int64": "int8",
    "uint8": "int2",
    "uint64": "numeric(20)",
    "float32": "float4",
    "float64": "float8",
    "string": "text",
    "timestamp": "timestamptz",
    "timestamp_ntz": "timestamp",
}
CLICKHOUSE_TYPES = {
    "boolean": "Bool",
    "date": "Date32",
    "time": "Time64(6)",
    "timestamp": "DateTime64(6, 'America/Lima')",
    "timestamp_ntz": "DateTime64(6)",
}
SLOW_ENGINES = [pytest.param(name, marks=pytest.mark.slow) for name in ("postgres", "clickhouse", "sqlite")]


def quote_identifier(name, mark='"'):
    return mark + name.replace(mark, mark * 2) + mark


class Engine:
    """Runs one kind of export. A SQL engine defines `dialect` and `run_query`."""

    def select_storable_rows(self, rows):
        return rows

    def score(self, model, rows):
        return self.run_query(model.export("sql", dialect=self.dialect), rows)

    def assert_agrees(self, model, rows):
        rows = self.select_storable_rows(rows)
        rows = rows.append_column("row", pa.array(np.arange(len(rows))))
        scored, expected = self.score(model, rows), model.predict(rows)
        positive_index = get_positive_index(model._classifier) if self.dialect else None
        extra_names = ["positive_probability"] * (positive_index is not None)
        assert list(scored) == [*rows.column_names, "prediction", "rule_id", *extra_names]
        order = np.argsort(scored["row"])
        if extra_names:
            assert set(map(type, scored["positive_probability"])) == {float}
            np.testing.assert_allclose(
                np.array(scored["positive_probability"])[order],
                np.array(expected["probability"].to_pylist())[:, positive_index],
                rtol=1e-12,
            )
        for name in ("row", "prediction", "rule_id"):
            actual, expected_values = [scored[name][i] for i in order], expected[name].to_pylist()
            assert len(actual) == len(expected_values)
            mismatches = [
                i
                for i, (a, b) in enumerate(zip(actual, expected_values, strict=True))
                if a != b or type(a) is not type(b)
            ]
            assert not mismatches, (
                f"{name} is {actual[mismatches[0]]!r} for {expected[mismatches[0] :][:1].to_pylist()}"
            )


class Python(Engine):
    dialect = None

    def score(self, model, rows):
        predict = load_python_export(model)
        scores = [predict(row) for row in rows.to_pylist()]
        expected = model.predict(rows)["probability"].to_pylist()
        np.testing.assert_allclose([score["probability"] for score in scores], expected, rtol=1e-12)
        return rows.to_pydict() | {name: [score[name] for score in scores] for name in ("prediction", "rule_id")}


def load_python_export(model):
    """Return the `predict` function of `model`'s Python export."""
    # The export begins with the runtime's source, so tracebacks and coverage can refer to that file's lines.
    code = compile(model.export("python"), ROOT / "sparktree" / "export" / "python_runtime.py", "exec")
    exec(code, module := {"__name__": "sparktree.export.python_runtime"})
    return module["predict"]


class DuckDB(Engine):
    dialect = "duckdb"

    def __init__(self):
        self.connection = duckdb.connect(config={"autoinstall_known_extensions": False})
        self.connection.execute(f"SET TimeZone = '{ZONE}'")

    def run_query(self, sql, rows, table="cases"):
        self.connection.register(table, rows)
        self.result = self.connection.sql(sql).to_arrow_table()
        return self.result.to_pydict()


class Spark(Engine):
    dialect = "spark"

    def __init__(self, session):
        self.session = session

    def run_query(self, sql, rows, table="cases"):
        frame = to_spark(self.session, rows.rename_columns([f"c{i}" for i in range(rows.num_columns)]))
        # Spark would score a local table while it plans, without generating code.
        frame.toDF(*rows.column_names).coalesce(1).createOrReplaceTempView("input_rows")
        self.session.sql(
            "CREATE TEMP VIEW IDENTIFIER(:name) AS FROM input_rows", {"name": quote_identifier(table, "`")}
        )
        try:
            self.result = self.session.sql(sql).toArrow()
            return self.result.to_pydict()
        finally:
            self.session.catalog.dropTempView(table)
            self.session.catalog.dropTempView("input_rows")


class Postgres(Engine):
    dialect = "postgres"

    def __init__(self, connection):
        self.connection = connection
        connection.execute(f"SET TimeZone = '{ZONE}'; SET jit = off")

    def select_storable_rows(self, rows):
        return rows.filter(pa.array(["\0" not in "".join(map(str, row.values())) for row in rows.to_pylist()]))

    def run_query(self, sql, rows, table="cases"):
        types = [POSTGRES_TYPES.get(name, name) for name in map(get_type_name, rows.schema.types)]
        columns = ", ".join(
            f"{quote_identifier(name)} {type_}" for name, type_ in zip(rows.column_names, types, strict=True)
        )
        with self.connection.transaction(force_rollback=True), self.connection.cursor(binary=True) as cursor:
            cursor.execute(f"CREATE TEMPORARY TABLE {quote_identifier(table)} ({columns})")
            with cursor.copy(f"COPY {quote_identifier(table)} FROM STDIN") as copy:
                for row in rows.to_pylist():
                    copy.write_row(list(row.values()))
            values = zip(*cursor.execute(sql).fetchall(), strict=True)
            return {
                column.name: column_values for column, column_values in zip(cursor.description, values, strict=True)
            }


class ClickHouse(Engine):
    """ClickHouse in this process, with its default limits."""

    dialect = "clickhouse"

    def __init__(self, session):
        self.session = session
        session.query(f"SET session_timezone = '{ZONE}'")
        # In chdb's default database, a table name may be taken for a file pattern.
        session.query("CREATE DATABASE IF NOT EXISTS tests ENGINE = Memory")
        session.query("USE tests")

    @staticmethod
    def quote_name(name):
        return quote_identifier(name.replace("\\", "\\\\"))

    def run_query(self, sql, rows, table="cases"):
        """Loads times as text, so that a timestamp without a zone is displayed unchanged."""
        definitions, arrays = [], {}
        for name, array in zip(rows.column_names, rows.columns, strict=True):
            type_ = get_type_name(array.type)
            column_type = CLICKHOUSE_TYPES.get(type_) or type_.capitalize().replace("Uint", "UInt")
            definitions.append(f"{self.quote_name(name)} Nullable({column_type})")
            if type_ in ("time", "timestamp_ntz"):
                array = pa.array([value if value is None else str(value) for value in array.to_pylist()], pa.string())
            arrays[f"c{len(arrays)}"] = array
        with tempfile.TemporaryDirectory() as directory:
            pq.write_table(pa.table(arrays), path := Path(directory, "rows.parquet"))
            self.session.query(f"CREATE OR REPLACE TABLE loaded ({', '.join(definitions)}) ENGINE = Memory")
            self.session.query(f"INSERT INTO loaded SELECT {', '.join(arrays)} FROM file('{path}')")
        self.session.query(f"CREATE OR REPLACE VIEW {self.quote_name(table)} AS SELECT * FROM loaded")
        self.result = self.session.query(sql, "ArrowTable")
        scored = self.result.to_pydict()
        if "y" in scored and get_type_name(rows["y"].type) == "timestamp_ntz":
            scored["prediction"] = [value.replace(tzinfo=None) for value in scored["prediction"]]
        return scored


class SQLite(Engine):
    dialect = "sqlite"

    def run_query(self, sql, rows, table="cases"):
        """Stores decimals as doubles and dates as ISO text, and converts `prediction` back to the type of `y`."""
        converters = {Decimal: float, dt.date: str, dt.datetime: str}
        values = [[converters.get(type(v), lambda same: same)(v) for v in row.values()] for row in rows.to_pylist()]
        with closing(sqlite3.connect(":memory:")) as connection:
            connection.execute(
                f"CREATE TABLE {quote_identifier(table)} ({', '.join(map(quote_identifier, rows.column_names))})"
            )
            connection.executemany(
                f"INSERT INTO {quote_identifier(table)} VALUES ({', '.join('?' * rows.num_columns)})", values
            )
            cursor = connection.execute(sql)
            scored = dict(zip((name for name, *_ in cursor.description), zip(*cursor, strict=True), strict=True))
        if "y" in scored:
            scored["prediction"] = pa.array(scored["prediction"]).cast(rows["y"].type).to_pylist()
        return scored


@contextmanager
def open_engine(name, request):
    if name == "postgres":
        if not (address := os.environ.get("SPARKTREE_TEST_POSTGRES")):
            pytest.skip("SPARKTREE_TEST_POSTGRES names no server; .ci/run starts one")
        with pytest.importorskip("psycopg").connect(address, autocommit=True) as connection:
            yield Postgres(connection)
    elif name == "clickhouse":
        with pytest.importorskip("chdb.session").Session() as session:
            yield ClickHouse(session)
    elif name == "spark":
        yield Spark(request.getfixturevalue("spark"))
    else:
        yield {"duckdb": DuckDB, "sqlite": SQLite, "python": Python}[name]()


def train_rule_set(rows, label, **options):
    return sparktree.train(rows, label, rule_set=True, **options)


def train_chain_tree(depth, missing_branch=NO_BRANCH):
    """Return a model that splits off one value at each of `depth` levels, and a null row plus a row per leaf."""
    node_count = 2 * depth + 1
    is_split = np.arange(node_count) % 2 == 0
    is_split[-1] = False
    counts = np.ones((node_count, 2))
    counts[1::2] += np.eye(2)[np.arange(depth) % 2]
    counts[is_split] += counts[1::2][::-1].cumsum(axis=0)[::-1]
    tree = Tree(
        Schema((Column("x", "float64"),), Column("y", "int64", (0, 1))),
        attribute=np.where(is_split, 0, LEAF).astype(np.int32),
        threshold=np.where(is_split, np.arange(node_count) / 2, np.nan),
        n_children=2 * is_split.astype(np.int32),
        branch=np.array([0, *[0, 1] * depth], np.int32),
        class_counts=counts,
        gain=np.zeros(node_count),
        gain_ratio=np.zeros(node_count),
        missing_branch=np.where(is_split, missing_branch, NO_BRANCH).astype(np.int32),
        default_branch=np.full(node_count, NO_BRANCH, np.int32),
    )
    return sparktree.Model(tree, {}), pa.table({"x": [None, *map(float, range(depth + 1))]})

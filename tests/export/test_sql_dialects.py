"""Each dialect's quoting, case, types and query size. Expected SQL is from the engines' manuals."""

import datetime as dt
import sqlite3
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
import sqlglot
from sqlglot import exp

import sparktree
from benchmarks.generate import generate_table
from tests.support.agreement_cases import add_missing_values, build_probe_rows, combine_columns, generate_rows
from tests.support.exports import DuckDB, SQLite, open_engine
from tests.support.missing_branches import ALL_COMBINATIONS, build_rule_set_model, build_tree_model
from tests.support.typed_table import COLUMNS


def train_on_column(values, name="x", **options):
    """Return a tree that separates the adjacent `values` of one column."""
    rows = pa.table({name: values, "y": np.arange(len(values)) % 2})
    return sparktree.train(rows, "y", algorithm="id3", keep=[name], **options)


@pytest.fixture
def clickhouse(request):
    with open_engine("clickhouse", request) as engine:
        yield engine


@pytest.mark.parametrize(("name", "expected"), [("age", "AGE"), ("Net_$2", "NET_$2"), ("a b", "a b"), ("été", "été")])
def test_snowflake_names_a_column_as_it_is_stored(name, expected):
    sql = train_on_column([1, 2], name).export("sql", dialect="snowflake", table='risk."cases"')
    select = sqlglot.parse_one(sql, "snowflake")
    assert {column.name for column in select.find_all(exp.Column) if column.this.quoted} == {expected}
    assert select.find(exp.Table).sql("snowflake") == '"RISK"."cases"'


def test_snowflake_rejects_columns_that_it_would_store_under_one_name():
    model = sparktree.train(pa.table({"x": [1, 1, 2, 2], "X": [1] * 4, "y": list("aabb")}), "y")
    with pytest.raises(sparktree.OptionError, match="'x' and 'X' have the same name"):
        model.export("sql", dialect="snowflake")


@pytest.mark.parametrize(
    ("dialect", "values", "expected"),
    [
        ("trino", COLUMNS["wall clock"], "CAST('2021-03-14 01:59:59.999998' AS TIMESTAMP(6))"),
        ("trino", COLUMNS["moment"], 'CAST("x" AS TIMESTAMP(6) WITH TIME ZONE)'),
        ("athena", [dt.time(0, 0, 0, 1), dt.time(0, 0, 0, 2)], "CAST('00:00:00.000001' AS TIME(6))"),
        ("trino", pa.array([2**64 - 2, 2**64 - 1], pa.uint64()), "DECIMAL '18446744073709551614'"),
        ("bigquery", pa.array([2**64 - 2, 2**64 - 1], pa.uint64()), "BIGNUMERIC '18446744073709551614'"),
        ("snowflake", COLUMNS["wall clock"], 'CAST("X" AS TIMESTAMPNTZ)'),
        ("snowflake", [1e-300, 1.0], "'1e-300'::DOUBLE"),
        ("redshift", [0.1, 0.2], "'0.1'::float8"),
    ],
)
def test_values_keep_their_precision(dialect, values, expected):
    assert expected in train_on_column(values).export("sql", dialect=dialect)


def test_bigquery_decimal_class_is_not_a_float():
    model = sparktree.train(pa.table({"x": [1, 1, 2, 2], "y": [Decimal("0.35")] * 2 + [Decimal("0.36")] * 2}), "y")
    assert "BIGNUMERIC '0.35'" in model.export("sql", dialect="bigquery")


def test_redshift_distinguishes_trailing_spaces():
    # DuckDB compares as Redshift does once each compared literal and column is trimmed on the right.
    rows = pa.table({"x": ["a", "a "]})
    select = sqlglot.parse_one(train_on_column(rows["x"]).export("sql", dialect="redshift"), "redshift")
    for comparison in list(select.find_all(exp.EQ)):
        if comparison.right.is_string:
            for side in (comparison.left, comparison.right):
                side.replace(exp.func("rtrim", side.copy()))
    assert DuckDB().run_query(select.sql("duckdb"), rows)["prediction"] == [0, 1]


class TranspiledEngine(DuckDB):
    """Runs another dialect's SQL on DuckDB. This checks the query's logic, not that the other engine accepts it."""

    def __init__(self, dialect):
        super().__init__()
        self.dialect = dialect

    def run_query(self, sql, rows, table="cases"):
        return super().run_query(sqlglot.transpile(sql, self.dialect, "duckdb")[0], rows, table)


@pytest.mark.parametrize("dialect", ["bigquery", "redshift", "snowflake", "trino"])
def test_transpiled_query_agrees_with_predict(dialect):
    rows, options = generate_rows(2)
    model, engine = sparktree.train(rows, **options | {"max_depth": 3}), TranspiledEngine(dialect)
    engine.assert_agrees(model, build_probe_rows(model, rows, 0))
    for build_model in (build_tree_model, build_rule_set_model):
        engine.assert_agrees(build_model(), ALL_COMBINATIONS)


def test_trino_lateral_subqueries_are_not_nested():
    select = sqlglot.parse_one(train_on_column([1, 2, 3]).export("sql", dialect="trino"), "trino")
    assert {lateral.find(exp.From) for lateral in select.find_all(exp.Lateral)} == {None}


@pytest.fixture(scope="module")
def large_tree():
    return sparktree.train(generate_table(5000, seed=1), "label", algorithm="c45", prune="none")


@pytest.mark.parametrize("dialect", ["athena", "bigquery", "clickhouse", "snowflake", "trino"])
def test_query_over_the_size_limit_is_rejected(large_tree, dialect):
    with pytest.raises(sparktree.OptionError, match=f"too large for {dialect}: .* bytes.*'max_leaves'"):
        large_tree.export("sql", dialect=dialect)


def test_size_limit_counts_bytes():
    model = train_on_column([character * 30_000 for character in "甲乙丙"])
    with pytest.raises(sparktree.OptionError, match="over the limit of 262,144"):
        model.export("sql", dialect="athena")


@pytest.mark.parametrize("dialect", ["hive", "mysql", "oracle", "presto", "tsql"])
def test_unsupported_dialect_is_rejected_with_the_alternatives(dialect):
    with pytest.raises(sparktree.OptionError, match=r"Choose from spark, duckdb.*export the model as python"):
        train_on_column([1, 2]).export("sql", dialect=dialect)


def test_sqlite_scores_a_tree():
    model = train_on_column([0.1, 0.2, 0.3])
    SQLite().assert_agrees(model, add_missing_values(pa.table({"x": [0.1, 0.2, 0.3] * 5})))


@pytest.mark.parametrize(
    ("values", "steps"),
    [
        (COLUMNS["moment"], {}),
        (COLUMNS["day"], {"part": "month"}),
        (pa.array([0, 2**64 - 1], pa.uint64()), {}),
        (pa.array([Decimal(1), Decimal(2)], pa.decimal128(38, 18)), {}),
        (["1.5", "2.5"], {"fill": "median"}),
    ],
)
def test_sqlite_rejects_a_column_that_it_cannot_read_exactly(values, steps):
    with pytest.raises(sparktree.OptionError, match=r"Dialect 'sqlite' .* column 'x' needs.*python"):
        train_on_column(values, prepare={"x": steps}).export("sql", dialect="sqlite")


def test_sqlite_fails_on_a_table_that_lacks_a_tested_column():
    sql = train_on_column(["a", "b"]).export("sql", dialect="sqlite")
    with pytest.raises(sqlite3.OperationalError, match="no such column: x"):
        SQLite().run_query(sql, pa.table({"other": ["a"]}))


@pytest.mark.slow
def test_clickhouse_reads_dates_before_1970_and_decimals(clickhouse):
    days = pa.array([dt.date(year, 6, 1) for year in (1850, 1931, 1969, 1970, 2200)])
    rows = combine_columns({"day": days, "money": COLUMNS["money"]})
    clickhouse.assert_agrees(sparktree.train(rows, "y", algorithm="id3", keep="which"), add_missing_values(rows))


@pytest.mark.slow
def test_clickhouse_fails_on_text_that_is_not_a_number(clickhouse):
    model = train_on_column(["1.5", "2.5"], prepare={"x": {"fill": "median"}})
    with pytest.raises(Exception, match=r"Cannot (parse|read)"):
        clickhouse.score(model, pa.table({"x": ["1.5", "unknown"]}))


@pytest.mark.slow
def test_clickhouse_runs_a_tree_near_its_size_limit(clickhouse):
    model = sparktree.train(generate_table(3000, seed=1), "label", algorithm="c45", max_leaves=150, prune="none")
    assert len(model.export("sql", dialect="clickhouse")) > 0.8 * 262_144
    clickhouse.assert_agrees(model, generate_table(300, seed=1, part=1, missing=0.05))


@pytest.mark.slow
def test_clickhouse_syntax_tree_limit_is_checked(clickhouse):
    def train_with_values(value_count):
        """Each value costs few bytes and many syntax nodes, since its control characters are written as calls."""
        values = ["\1" * 40 + str(index) for index in range(value_count)]
        return train_on_column(values, categories={"x": []}), pa.table({"x": [None, *values]})

    clickhouse.assert_agrees(*train_with_values(40))
    with pytest.raises(sparktree.OptionError, match="syntax nodes, over the limit of 50,000"):
        train_with_values(80)[0].export("sql", dialect="clickhouse")

"""A lake that holds rule tables of several versions answers the documented query."""

import shutil

import duckdb
import pyarrow.parquet as pq
import pytest

import sparktree
from sparktree.spark import writers
from sparktree.storage import lake
from sparktree.storage.version_store import VersionStore
from tests.support.environment import ROOT
from tests.support.flag_model import generate_loans

QUERY = "SELECT * FROM {0} WHERE version = (SELECT max(version) FROM {0}) ORDER BY position"


@pytest.fixture
def store(tmp_path):
    """A released store, whose current version is 4."""
    return shutil.copytree(ROOT / "tests" / "stored" / "store-1", tmp_path / "store")


def read_released_rules(store):
    """Return the current rules of `store`, as the release that wrote it put them in a lake, and their log entry."""
    version_store = VersionStore(store)
    entry = version_store.read_current_entry()
    rules = pq.read_table(version_store.get_version_directory(entry).join_raw_path("rules.parquet"))
    return lake.add_version_columns(rules, entry), entry


# An engine takes the schema from the first file by name, and version=10 sorts before version=9.
@pytest.fixture(params=[(4, 5), (9, 10)], ids=["schema of version 1", "latest schema"])
def mixed_lake(request, store, tmp_path):
    directory, (rules, entry) = tmp_path / "lake", read_released_rules(store)
    lake.write_partition(str(directory), lambda: rules, entry)
    sparktree.rollback(store, 2, lake=directory)
    for number, new_number in zip((4, 5), request.param, strict=True):
        (directory / f"version={number}").rename(directory / f"version={new_number}")
    return directory


def assert_rules_are_current(rows, store):
    expected = sparktree.load(store)._artifact.rule_table.to_pylist()
    names = [name for name in expected[0] if name in rows[0]]
    assert {"rule_id", "predicate", "conditions", "position"} <= set(names)
    assert [[row[name] for name in names] for row in rows] == [[row[name] for name in names] for row in expected]


@pytest.mark.parametrize("read_options", ["", ", union_by_name = true"])
def test_duckdb_reads_the_current_rules(mixed_lake, store, read_options):
    source = f"read_parquet('{mixed_lake}/*/*.parquet', hive_partitioning = true{read_options})"
    with duckdb.connect() as connection:
        rows = connection.sql(QUERY.format(source)).to_arrow_table().to_pylist()
    assert_rules_are_current(rows, store)
    assert "positive_rate" in rows[0] or not read_options


def test_duckdb_reads_flag_rates_beside_a_rule_table_of_version_2():
    paths = [str(ROOT / "tests" / "stored" / f"rules-{version}.parquet") for version in (2, 3)]
    with duckdb.connect() as connection:
        rates = connection.read_parquet(paths, union_by_name=True).to_arrow_table()["flag_rate"].to_pylist()
    rows = generate_loans()
    expected = [(rows["age"] > 60).mean(), (rows["dti"] > 0.9).mean(), None]
    assert rates == [None] * pq.read_metadata(paths[0]).num_rows + expected


def collect_rows(frame):
    return [row.asDict(recursive=True) for row in frame.collect()]


@pytest.mark.portable
def test_spark_reads_the_current_rules(spark, mixed_lake, store):
    rows = collect_rows(spark.sql(QUERY.format(f"parquet.`{mixed_lake}`")))
    assert_rules_are_current(rows, store)
    assert ("positive_rate" in rows[0]) == (mixed_lake / "version=10").exists()


@pytest.mark.slow
@pytest.mark.portable
def test_a_catalog_table_of_version_1_gains_the_new_columns(spark, store, tmp_path):
    spark.sql(f"CREATE DATABASE mixed LOCATION '{tmp_path / 'warehouse'}'")
    try:
        rules, entry = read_released_rules(store)
        writers.write_catalog_version(spark, "mixed.rules", rules, entry.number)
        for number in (2, 1):  # the second write finds the columns in another order than the rule table's
            sparktree.rollback(store, number, lake_table="mixed.rules")
            rows = collect_rows(spark.sql(QUERY.format("mixed.rules")))
            assert_rules_are_current(rows, store)
            assert None not in (rows[0]["positive_rate"], rows[0]["matches_missing"])
            assert rows[0]["cumulative_recall"] is None
        assert spark.sql("SELECT * FROM mixed.rules WHERE positive_rate IS NULL").count() == len(rules)
    finally:
        spark.sql("DROP DATABASE mixed CASCADE")

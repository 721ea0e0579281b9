"""With default options and nothing patched, Spark's groupBy aggregates the class counts of a large table."""

import pyarrow.compute as pc
import pyarrow.parquet as pq

import sparktree
from benchmarks.generate import LABEL, generate_table
from tests.support.executed_plans import record_executed_plans


def test_defaults_aggregate_the_class_counts_of_a_million_rows_by_group_by(spark, tmp_path):
    table = generate_table(1_000_000, seed=11)
    assert table.shape == (1_000_000, 30 + 1)
    pq.write_table(table, tmp_path / "table.parquet", row_group_size=250_000)

    with record_executed_plans(spark) as plans:
        model = sparktree.train(spark.read.parquet(str(tmp_path / "table.parquet")), LABEL)

    root_plan = plans["sparktree: Level 0: class counts"]
    assert "HashAggregate" in root_plan
    assert "sum(weight" in root_plan
    expected_counts = dict(zip(*(array.to_pylist() for array in pc.value_counts(table[LABEL]).flatten()), strict=True))
    assert model.rules()["counts"].sum().tolist() == [expected_counts[name] for name in model.classes]

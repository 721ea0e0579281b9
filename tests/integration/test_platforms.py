"""The main workflows, end to end. .ci/other-sparks also runs them on Spark 3.5 with old libraries, and on Connect."""

import datetime as dt
import os
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sparktree
from sparktree.spark.compat import to_arrow
from tests.support.cli import is_cli_error
from tests.support.environment import ON_CONNECT
from tests.support.predicates import assert_predicates_select_their_rows
from tests.support.sales import DEAL, SALES, SALES_TREE
from tests.support.typed_table import COLUMNS, to_spark

pytestmark = pytest.mark.portable

# Integer arithmetic, so that the rows do not depend on a library's version.
TABLE = pa.Table.from_pylist(
    [
        {
            "amount": None if index % 23 == 0 else index * 7919 % 1009 / 8,
            "visits": index * 31 % 17,
            "kind": None if index % 29 == 0 else "abcde"[index * 13 % 5],
            "y": (index * 7919 % 1009 > 300 + 90 * (index * 13 % 5))
            != (index * 31 % 17 > 12 or index * index % 37 == 1),
        }
        for index in range(1500)
    ]
)


@pytest.fixture
def ansi(request, spark):
    spark.conf.set("spark.sql.ansi.enabled", request.param)
    yield
    spark.conf.unset("spark.sql.ansi.enabled")


@pytest.mark.parametrize(
    ("options", "fingerprint"),
    [
        ({"algorithm": "c45"}, "b98df247b7a58a4cbd06fbbbebd68e3e"),
        ({"w": -0.7, "max_leaves": 9}, "c0b880cfdba902e9b82d450b104714d8"),
        ({"algorithm": "c45", "max_rules": 5}, "b7d1317cd679225f24d65efab1168eed"),
        ({"algorithm": "c45", "prune": "reduced_error"}, "618f9ddb9a909ce9f07a83adb222526c"),
    ],
)
def test_model_is_independent_of_library_versions(options, fingerprint):
    """The fingerprints come from the latest libraries, which the other tests compare with the reference."""
    assert sparktree.train(TABLE, "y", **options).fingerprint == fingerprint


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ansi", "options"),
    [("true", {"subtree_rows": 900}), ("false", {"max_rules": 3, "holdout": 0.3})],
    indirect=["ansi"],
)
def test_dataframe_trains_and_evaluates_as_in_process(spark, ansi, options):
    frame, expected = to_spark(spark, TABLE), sparktree.train(TABLE, "y", **options)
    model = sparktree.train(frame, "y", **options)
    assert (model.rules_text(), model.metrics) == (expected.rules_text(), expected.metrics)
    assert model.evaluate(frame, by="kind") == expected.evaluate(TABLE, by="kind")


@pytest.mark.parametrize("ansi", ["true", "false"], indirect=True)
def test_predictions_and_predicates_are_exact_for_every_type(spark, ansi):
    """Each row has a value in only one column, and that value's last digit determines its class."""
    value_counts = [len(values) for values in COLUMNS.values()]
    row_columns = [name for name, value_count in zip(COLUMNS, value_counts, strict=True) for _ in range(value_count)]
    value_indices = [value_index for value_count in value_counts for value_index in range(value_count)]
    columns = {
        name: values.take(
            pa.array(
                [
                    value_index if row_column == name else None
                    for row_column, value_index in zip(row_columns, value_indices, strict=True)
                ]
            )
        )
        for name, values in COLUMNS.items()
    }
    table = pa.table({"which": row_columns, **columns, "y": range(len(row_columns))})
    model = sparktree.train(
        table, "y", algorithm="id3", keep=table.column_names[:-1], classes=list(range(len(row_columns)))
    )
    frame = to_spark(spark, table)
    predictions = to_arrow(model.predict(frame).select("y", "prediction", "probability", "rule_id"))
    assert predictions["prediction"].to_pylist() == predictions["y"].to_pylist()
    assert predictions.to_pydict() == model.predict(table).select(predictions.column_names).to_pydict()
    assert_predicates_select_their_rows(model, frame)


@pytest.mark.parametrize("time_zone", [None, dt.UTC])
def test_timestamps_outside_the_pandas_range_are_split_and_predicted(spark, time_zone):
    times = [dt.datetime(year, 12, 30, 1, 2, 3, tzinfo=time_zone) for year in (1600, 2024, 9999)]
    table = pa.table({"x": times, "y": times})
    model = sparktree.train(table, "y", algorithm="id3", keep="x", classes=times)
    assert model.predict(to_spark(spark, table)).where("prediction = y").count() == 3


def test_instants_are_compared_with_local_times_in_the_session_time_zone(spark):
    model = sparktree.train(
        pa.table({"x": [dt.datetime(2024, 1, 1, hour) for hour in (1, 9)], "y": [1, 9]}), "y", algorithm="id3"
    )
    assert model.predict(spark.sql("SELECT TIMESTAMP '2024-01-01 01:00:00Z' AS x")).first()["prediction"] == 9


@pytest.mark.slow
def test_a_raw_file_a_table_and_a_query_train(spark, tmp_path):
    assert str(sparktree.train(f"file://{SALES}", DEAL, algorithm="id3")) == SALES_TREE
    to_spark(spark, TABLE).write.saveAsTable("platforms", path=str(tmp_path / "rows"))
    expected = sparktree.train(TABLE, "y").fingerprint
    assert sparktree.train("platforms", "y").fingerprint == expected
    assert sparktree.train(query="SELECT * FROM platforms", label="y").fingerprint == expected
    spark.sql("DROP TABLE platforms")
    with pytest.raises(sparktree.DataError, match="absent"):
        sparktree.train(f"file://{tmp_path}/absent", "y")


@pytest.mark.slow
def test_tuning_and_profiling_match_in_process(spark):
    frame, options = to_spark(spark, TABLE), {"label": "y", "holdout": 0.3, "grid": {"w": [0, -0.5]}}
    tuned, expected = sparktree.tune(frame, **options), sparktree.tune(TABLE, **options)
    assert (tuned.fingerprint, tuned.metrics) == (expected.fingerprint, expected.metrics)
    assert sparktree.profile(frame, "y").equals(sparktree.profile(TABLE, "y"))


@pytest.mark.parametrize("scheme", ["", pytest.param("file://", marks=pytest.mark.slow)])
def test_predictions_are_written_and_overwritten(spark, model, run_cli, tmp_path, scheme):
    model.save("model")
    spark.sql("SELECT '好' AS `信用等级`, '少' AS `来访次数`, 'new' AS `购买性质`").createOrReplaceTempView("one")
    out_flags = ["--out", f"{scheme}{tmp_path}/scores"]
    exit_code, _, stderr = run_cli("predict", "model", "one", *out_flags)
    assert (exit_code, "'购买性质' has a value that training never saw in 1 row" in stderr) == (0, True)
    assert is_cli_error(run_cli("predict", "model", "one", *out_flags), "already")
    failing_query = "SELECT *, raise_error('broken view') IS NULL AS z FROM one"
    assert is_cli_error(run_cli("predict", "model", "--query", failing_query, *out_flags, "--overwrite"), "broken view")
    assert pq.read_table("scores")["prediction"].to_pylist() == ["Y"]
    union_query = "SELECT * FROM one UNION ALL SELECT * FROM one"
    assert run_cli("predict", "model", "--query", union_query, *out_flags, "--overwrite")[0] == 0
    assert pq.read_table("scores")["prediction"].to_pylist() == ["Y", "Y"]
    assert sorted(os.listdir()) == ["model", "scores"]


if ON_CONNECT:

    @pytest.mark.spark
    def test_commands_connect_to_the_server_in_spark_remote(connect_address, tmp_path):
        environment = os.environ | {"SPARK_REMOTE": connect_address, "JAVA_HOME": str(tmp_path)}
        environment.pop("SPARK_CONNECT_MODE_ENABLED", None)  # this process's session has set it
        for arguments in (
            ["train", SALES, "--label", DEAL, "--algorithm", "id3", "--out", "model"],
            ["predict", "model", SALES, "--out", "s"],
        ):
            command = [sys.executable, "-m", "sparktree", *arguments]
            result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
            assert result.returncode == 0
            assert [line for line in result.stderr.splitlines() if " sparktree: " not in line] == []
        predictions = pq.read_table(tmp_path / "s")
        assert str(sparktree.load(tmp_path / "model")) == SALES_TREE
        assert (len(predictions), predictions["prediction"].to_pylist()) == (14, predictions[DEAL].to_pylist())

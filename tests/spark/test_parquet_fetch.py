"""Prediction and training on Parquet through Spark, where Python fetches each row's values from its file."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.ml.functions import vector_to_array
from pyspark.sql import functions as F

import sparktree
from benchmarks.generate import generate_table
from sparktree.dataset.column_plan import TableField
from sparktree.dataset.encoded_columns import STRING_DICTIONARY_TYPE
from sparktree.ml import C45Classifier
from sparktree.spark import task_readers
from tests.support.typed_table import generate_typed_table, to_spark

ROW_COUNT = 30_000
TABLE = generate_table(ROW_COUNT, seed=5, missing=0.02).select(["x2", "x4", "n0", "t1", "t5", "t7", "label"])
TABLE = TABLE.append_column("id", pa.array(range(ROW_COUNT)))


@pytest.fixture(scope="module")
def model():
    return sparktree.train(TABLE, "label", drop=["id", "x4"], prune="none", max_depth=5)


@pytest.fixture
def parquet_directory(tmp_path):
    """Files with several row groups, strings with and without a dictionary, and a name that a URI must escape."""
    pq.write_table(TABLE[:25_000], tmp_path / "a.parquet", row_group_size=11_000)
    pq.write_table(TABLE[25_000:29_000], tmp_path / "b 100% 表.parquet", use_dictionary=False)
    pq.write_table(TABLE[29_000:], tmp_path / "c.parquet")
    return tmp_path


def get_physical_plan(frame):
    return frame._jdf.queryExecution().executedPlan().toString()


def collect_by_id(frame, *names):
    """Return the columns `names` of `frame` in the order of `id`. Sorting on Spark would score the rows twice."""
    return frame.select("id", *names).toArrow().sort_by("id").to_pydict()


def assert_predictions_match_in_process(predictions, model, expected_ids):
    names = ["prediction", "probability", "rule_id"]
    expected = model.predict(TABLE.take(list(expected_ids))).select(["id", *names]).to_pydict()
    assert collect_by_id(predictions, *names) == expected


@pytest.mark.parametrize(
    ("condition", "expected_ids"),
    [("true", range(ROW_COUNT)), ("id % 977 = 3", range(3, ROW_COUNT, 977)), ("id >= 23000", range(23_000, ROW_COUNT))],
)
def test_predictions_align_with_rows_under_any_filter(spark, model, parquet_directory, condition, expected_ids):
    predictions = model.predict(spark.read.parquet(str(parquet_directory))).where(condition)
    assert "row_index" in get_physical_plan(predictions)
    assert_predictions_match_in_process(predictions, model, expected_ids)


def test_spark_reads_no_column_that_neither_the_tree_nor_the_output_needs(spark, model, parquet_directory):
    frame = spark.read.parquet(str(parquet_directory))
    assert "x2" not in get_physical_plan(model.predict(frame).select("id", "prediction"))
    assert "x2" not in get_physical_plan(model.predict(frame.where("id >= 0")).select("prediction"))
    converted_plan = get_physical_plan(model.predict(frame.coalesce(1)).select("prediction"))
    assert "x2" in converted_plan
    assert "x4" not in converted_plan


@pytest.fixture(scope="module")
def partitioned_directory(tmp_path_factory):
    """A partitioned table with small row groups and pages, which Spark can skip with a filter on `id`."""
    directory = tmp_path_factory.mktemp("lake")
    for zone, table in (("a", TABLE[:18_000]), ("b", TABLE[18_000:])):
        (directory / f"zone={zone}").mkdir()
        page_options = {"write_page_index": True, "data_page_size": 2000, "write_batch_size": 100}
        pq.write_table(table, directory / f"zone={zone}" / "rows.parquet", row_group_size=7000, **page_options)
    return str(directory)


@pytest.mark.parametrize(
    ("derive_frame", "is_fetched"),
    [
        (lambda frame: frame, True),
        (lambda frame: frame.where("id BETWEEN 9100 AND 9900 OR id > 27500"), True),
        (lambda frame: frame.where("zone = 'b' AND t1 != 'v00'").dropna(subset=["x2"]), True),
        (lambda frame: frame.where("id % 7 = 1").withColumn("x2", -F.col("x4")).withColumn("t5", F.upper("t7")), True),
        (lambda frame: frame.withColumn("x2", F.col("x4") + 1).where("x2 > 0").withColumn("again", F.col("n0")), True),
        (lambda frame: frame.where("id < 9000").union(frame.where("id < 3000")), False),
        (lambda frame: frame.where("id > 20000").orderBy("id").limit(2000), False),
        (lambda frame: frame.withColumn("n0", F.explode(F.array("n0", F.lit(9)))).where("id < 4000"), False),
    ],
)
def test_filtered_partitioned_and_computed_tables_match_spark_rows(
    spark, model, partitioned_directory, derive_frame, is_fetched
):
    frame = derive_frame(spark.read.parquet(partitioned_directory))
    collected, options = frame.toArrow(), {"label": "label", "drop": ["id"], "prune": "none", "max_depth": 4}
    assert sparktree.train(frame, **options).to_dict() == sparktree.train(collected, **options).to_dict()
    predictions = model.predict(frame).select("id", "rule_id")
    assert ("row_index" in get_physical_plan(predictions)) == is_fetched
    expected = model.predict(collected).select(["id", "rule_id"]).to_pylist()
    assert sorted(map(tuple, predictions.collect())) == sorted(tuple(row.values()) for row in expected)


def test_filtered_scan_over_the_file_limit_is_read_by_spark(spark, model, partitioned_directory, monkeypatch):
    monkeypatch.setattr("sparktree.spark.parquet_scan._MAX_FILTERED_FILES", 1)
    frame = spark.read.parquet(partitioned_directory)
    assert "row_index" in get_physical_plan(model.predict(frame))
    assert "row_index" not in get_physical_plan(model.predict(frame.where("id > 5")))


def test_files_added_after_planning_are_predicted(spark, model, parquet_directory):
    late_path = parquet_directory / "b 100% 表.parquet"
    late_path.rename(parquet_directory / "_hidden")
    frame = spark.read.parquet(str(parquet_directory))
    predictions = model.predict(frame)
    (parquet_directory / "_hidden").rename(late_path)
    frame._jdf.queryExecution().analyzed().refresh()  # as an INSERT or a REFRESH TABLE does
    assert_predictions_match_in_process(predictions, model, range(ROW_COUNT))


def test_file_path_is_not_an_input_of_the_udf(spark, model, parquet_directory):
    plan = get_physical_plan(model.predict(spark.read.parquet(str(parquet_directory))))
    (udf_line,) = (line for line in plan.splitlines() if "EvalPy" in line)
    assert "file_row" in udf_line
    assert "path" not in udf_line


def test_file_modified_after_planning_is_rejected(spark, model, parquet_directory):
    predictions = model.predict(spark.read.parquet(str(parquet_directory)))
    # Spark reads the original length, and Arrow the longer file.
    with open(parquet_directory / "c.parquet", "r+b") as file:
        file.write(file.read())
    with pytest.raises(Exception, match=r"c\.parquet has changed since the table was opened"):
        predictions.select("prediction").collect()


def test_views_renamed_columns_and_pipelines_predict_correctly(spark, model, parquet_directory):
    frame = spark.read.parquet(str(parquet_directory))
    frame.createOrReplaceTempView("scored_view")
    assert_predictions_match_in_process(model.predict(spark.table("scored_view")), model, range(ROW_COUNT))
    swapped = frame.withColumnsRenamed({"x2": "was_x2"}).withColumn("x2", F.col("x4"))
    results = [collect_by_id(model.predict(source), "rule_id") for source in (swapped, swapped.coalesce(1))]
    assert results[0] == results[1]
    fitted = C45Classifier(labelCol="label", drop=["id"], maxDepth=3).fit(frame)
    assert "row_index" in get_physical_plan(fitted.transform(frame))
    results = [
        collect_by_id(fitted.transform(source).withColumn("probability", vector_to_array("probability")), "probability")
        for source in (frame, frame.coalesce(1))
    ]
    assert results[0] == results[1]


def test_every_type_is_fetched_correctly(spark, tmp_path):
    table = generate_typed_table().drop_columns("text.with`marks")
    to_spark(spark, table).coalesce(1).write.parquet(str(tmp_path / "rows"))
    frame = spark.read.parquet(str(tmp_path / "rows"))
    for name in table.column_names[:-1]:
        model = sparktree.train(table.select([name, "y"]), "y", algorithm="id3", keep=[name], max_depth=2)
        predictions = model.predict(frame).select("rule_id").collect()
        assert [row[0] for row in predictions] == model.predict(table)["rule_id"].to_pylist(), name


def test_only_strings_stored_with_a_dictionary_stay_dictionary_encoded(parquet_directory):
    for name, expected_type in (("a.parquet", STRING_DICTIONARY_TYPE), ("b 100% 表.parquet", pa.string())):
        with pa.OSFile(str(parquet_directory / name)) as source:
            batch, *_ = task_readers.read_row_group(source, pq.read_metadata(source), 0, [TableField("t5", "string")])
            assert batch.schema.types == [expected_type]


def test_mixed_string_encodings_in_one_task_train_the_same_tree(spark, model, parquet_directory):
    options = {"drop": ["id", "x4"], "prune": "none", "max_depth": 5}
    assert sparktree.train(spark.read.parquet(str(parquet_directory)), "label", **options).to_dict() == model.to_dict()


def test_duplicate_and_unused_dictionary_values_do_not_change_the_tree():
    text = pa.DictionaryArray.from_arrays(pa.array([0, 1, 3, None] * 5, pa.int32()), ["a", "b", "unused", "a"])
    tables = [pa.table({"t": column, "y": [1, 0, 1, 1] * 5}) for column in (text, text.cast(pa.string()))]
    assert sparktree.train(tables[0], "y").to_dict() == sparktree.train(tables[1], "y").to_dict()

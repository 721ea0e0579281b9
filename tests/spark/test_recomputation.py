"""When Spark recomputes lost partitions, the result is the same model or an error, never a different model."""

import numpy as np
import pyarrow as pa
import pytest
from pyspark import SparkConf

import sparktree
from sparktree.dataset.blocks import BlockEncoding, encode_block
from sparktree.spark.checksums import add_checksums, compute_block_checksum
from sparktree.spark.dataset import SparkDataset
from sparktree.spark.jobs import SparkJobRunner

ROW_COUNT = 30_000
TRAINING_OPTIONS = {"label": "y", "max_depth": 3, "subtree_rows": 10_000}


def make_source(spark, variation, partition_count=1, row_count=ROW_COUNT):
    """Return a DataFrame whose row order or values, according to `variation`, differ on every computation."""

    def generate_rows(batches):
        (partition,) = (index for batch in batches for index in batch.column(0).to_pylist())
        ids = np.random.default_rng().permutation(np.arange(partition, row_count, partition_count))
        noise = np.random.default_rng().random(len(ids)) if variation == "values" else ids * 7919 % 1000 / 1000
        columns = {"x": ids % 1000, "noise": noise, "y": (ids % 1000 > 600) ^ (ids % 7 == 0)}
        yield pa.record_batch(list(columns.values()), names=list(columns))

    partition_ids = spark.range(partition_count, numPartitions=partition_count)
    return partition_ids.mapInArrow(generate_rows, "x long, noise double, y boolean")


def get_block_manager(context):
    """Return the driver's block manager. py4j cannot reflect on `SparkEnv`, which refers to an optional library."""
    java = context._jvm.java
    environment_class, manager_class = (
        java.lang.Class.forName(f"org.apache.spark.{name}") for name in ("SparkEnv", "storage.BlockManager")
    )
    method_type = java.lang.invoke.MethodType.methodType(manager_class)
    getter = java.lang.invoke.MethodHandles.publicLookup().findVirtual(environment_class, "blockManager", method_type)
    return getter.invokeWithArguments([context._jsc.sc().env()])


def lose_partitions(spark):
    """Remove all shuffle output and cached partitions, except for the newest cache's partitions after its first."""
    context = spark.sparkContext
    block_manager = get_block_manager(context)
    rdd_ids = sorted(context._jsc.getPersistentRDDs().keys())
    for rdd_id in rdd_ids:
        for partition in range(1 if rdd_id == rdd_ids[-1] else 8):
            block_id = context._jvm.org.apache.spark.storage.RDDBlockId(rdd_id, partition)
            block_manager.removeBlock(block_id, True)
    tracker = context._jsc.sc().taskScheduler().mapOutputTracker()
    for shuffle_id in tracker.shuffleStatuses().keys().mkString(" ").split():
        tracker.unregisterAllMapAndMergeOutput(int(shuffle_id))


@pytest.fixture
def lose_partitions_before(spark, monkeypatch):
    """A function that makes every later call of the named `SparkDataset` method start by losing partitions."""

    def patch_method(method_name):
        method = getattr(SparkDataset, method_name)

        def call_method(*arguments):
            lose_partitions(spark)
            return method(*arguments)

        monkeypatch.setattr(SparkDataset, method_name, call_method)

    return patch_method


@pytest.mark.slow
def test_reordered_source_gives_the_same_model_after_rebalancing(spark, lose_partitions_before, caplog):
    source = make_source(spark, "order", row_count=1_100_000)  # over eight blocks, so that it is rebalanced
    options = {"label": "y", "max_depth": 1, "subtree_rows": 0}
    expected = sparktree.train(source.toArrow(), **options).to_dict()
    lose_partitions_before("aggregate_histograms")
    with caplog.at_level("INFO", "sparktree"):
        assert sparktree.train(source, **options).to_dict() == expected
    assert "Reading the whole table again" not in caplog.text


@pytest.mark.parametrize(
    ("method_name", "options"),
    [
        ("aggregate_histograms", {}),
        pytest.param("stream_by_key", {"subtree_rows": 20_000}, marks=pytest.mark.slow),
        pytest.param("shuffle_blocks", {"holdout": 0.2}, marks=pytest.mark.slow),
    ],
)
def test_source_with_different_values_on_recomputation_is_rejected(spark, lose_partitions_before, method_name, options):
    cached_ids = set(spark.sparkContext._jsc.getPersistentRDDs().keys())
    lose_partitions_before(method_name)
    with pytest.raises(sparktree.DataError, match=r"changed while it was being read: it had 30,000 rows"):
        sparktree.train(make_source(spark, "values", 2), **TRAINING_OPTIONS | options)
    assert set(spark.sparkContext._jsc.getPersistentRDDs().keys()) <= cached_ids


@pytest.mark.slow
def test_rows_that_move_between_partitions_give_the_same_model(spark, lose_partitions_before, tmp_path):
    flag_path = tmp_path / "partitions swapped"

    def swap_partitions(batches):
        return (pa.record_batch([np.asarray(batch.column(0)) ^ flag_path.exists()], names=["id"]) for batch in batches)

    partition_ids = spark.range(2, numPartitions=2).mapInArrow(swap_partitions, "id long")
    frame = partition_ids.selectExpr("explode(sequence(id * 15000, id * 15000 + 14999)) AS x").selectExpr(
        "x", "x > 9000 AS y"
    )
    expected = sparktree.train(frame.toArrow(), keep="x", **TRAINING_OPTIONS).to_dict()
    lose_partitions_before("aggregate_histograms")
    aggregate_histograms = SparkDataset.aggregate_histograms
    # The fixture restores the method.
    SparkDataset.aggregate_histograms = lambda *arguments: flag_path.touch() or aggregate_histograms(*arguments)
    assert sparktree.train(frame, keep="x", **TRAINING_OPTIONS).to_dict() == expected


@pytest.mark.slow
def test_scratch_files_hold_one_computation_of_a_changing_source(spark, lose_partitions_before, tmp_path):
    lose_partitions_before("aggregate_histograms")
    model = sparktree.train(make_source(spark, "values", 2), scratch=str(tmp_path), **TRAINING_OPTIONS)
    assert sum(model.to_dict()["counts"]) == ROW_COUNT


def compute_table_checksum(table, block_size):
    encoding = BlockEncoding(list(range(table.num_columns)), [name == "text" for name in table.column_names], [])
    blocks = (encode_block(table.slice(start, block_size), encoding) for start in range(0, len(table), block_size))
    return add_checksums(map(compute_block_checksum, blocks))


CHECKSUM_TABLE = pa.table(
    {
        "small": [1, 2, 300, None, 70_000, 2],
        "wide": [1, 2**62 + 1, -(2**62), None, 5, 2**62 + 2],
        "float": [0.5, -np.nan, 0.1, None, -0.0, np.inf],
        "text": ["a", None, "b", "a", "", "c"],
    }
)


@pytest.mark.parametrize("block_size", [1, 2, 4])
def test_checksum_is_independent_of_row_order_and_block_size(block_size):
    shuffled = CHECKSUM_TABLE.take(np.random.default_rng(block_size).permutation(6))
    assert compute_table_checksum(shuffled, block_size) == compute_table_checksum(CHECKSUM_TABLE, 6)


@pytest.mark.parametrize("index", range(4))
def test_checksum_changes_if_two_rows_exchange_a_value(index):
    table = CHECKSUM_TABLE.set_column(0, "small", pa.array(range(6)))
    exchanged = table.set_column(index, table.column_names[index], table.column(index).take([0, 5, 2, 3, 4, 1]))
    assert compute_table_checksum(exchanged, 6) != compute_table_checksum(table, 6)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"spark.dynamicAllocation.maxExecutors": "50", "spark.executor.cores": "4"}, 200),
        ({"spark.dynamicAllocation.maxExecutors": "50", "spark.executor.cores": "4", "spark.task.cpus": "2"}, 100),
        ({}, 64),
        ({"spark.default.parallelism": "2"}, 2),
        ({"spark.dynamicAllocation.enabled": "false"}, 2),
        ({"spark.master": "local[2]"}, 2),
    ],
)
def test_jobs_are_planned_for_the_cores_that_dynamic_allocation_can_add(spark, monkeypatch, settings, expected):
    settings = {"spark.master": "yarn", "spark.dynamicAllocation.enabled": "true"} | settings
    monkeypatch.setattr(spark.sparkContext, "getConf", lambda: SparkConf(False).setAll(list(settings.items())))
    assert SparkJobRunner(spark).core_count == expected

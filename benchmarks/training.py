"""One timed training on a warm Spark, from the Parquet files in DIR/train, with its accuracy on DIR/test."""

from pathlib import Path
from typing import NamedTuple

import pyarrow.dataset
from pyspark.sql import DataFrame

import sparktree
from benchmarks import generate, mllib
from benchmarks.measuring import C45_OPTIONS, create_stock_session, format_gib, run_in_subprocess, time_call
from benchmarks.training_job import compute_accuracy, warm_up

MAX_TEST_ROWS = 500_000
FIRST_TEST_PART = 10_000  # beyond the parts that the training rows use
WARM_UP_DEPTH = 10

PLAIN, FILTERED, CONVERTED = "plain", "filtered", "converted by Spark"
QUERY_PLANS = {
    PLAIN: lambda frame, label: frame,
    FILTERED: lambda frame, label: frame.dropna(subset=[label]),
    CONVERTED: lambda frame, label: frame.dropna(subset=[label]).coalesce(10_000),
}
"""Query plans that return the same rows. The last represents every plan whose values cannot be fetched from files."""


class TrainingResult(NamedTuple):
    seconds: float
    accuracy: float
    leaf_count: int
    peak_bytes: float = 0

    def format_cells(self) -> list[str]:
        return [f"{self.seconds:.1f}", f"{self.accuracy:.2%}", f"{self.leaf_count:,}", format_gib(self.peak_bytes)]


def write_splits(directory: Path, row_count: int, seed: int, **shape_fields) -> Path:
    """Generate `row_count` rows in `directory`/train and up to a tenth as many in /test, and return `directory`."""
    test_row_count = min(MAX_TEST_ROWS, row_count // 10)
    generate.write_parquet(directory / "train", row_count, seed, **shape_fields)
    generate.write_parquet(directory / "test", test_row_count, seed, FIRST_TEST_PART, **shape_fields)
    return directory


def measure_training(
    library: str, directory: Path, label: str = generate.LABEL, plan: str = PLAIN, **options
) -> TrainingResult:
    """Train with `library` ("sparktree", "MLlib" or "XGBoost") on the splits in `directory`, in a new process.

    `plan` is a key of `QUERY_PLANS`. `options` are sparktree's, and override `C45_OPTIONS`. The peers use
    `max_depth`, and MLlib also `weight`.
    """
    result, peak_memory = run_in_subprocess(_train_and_evaluate, library, directory, label, plan, C45_OPTIONS | options)
    return result._replace(peak_bytes=peak_memory.total_bytes)


def _train_and_evaluate(library: str, directory: Path, label: str, plan: str, options: dict) -> TrainingResult:
    session = create_stock_session()
    test_columns = pyarrow.dataset.dataset(directory / "test").to_table().columns
    has_missing_values = any(column.null_count for column in test_columns)
    if has_missing_values and library != "sparktree":
        plan = FILTERED  # the peers reject rows without a label

    def read_split(split_name: str) -> DataFrame:
        return QUERY_PLANS[plan](session.read.parquet(str(directory / split_name)), label)

    def fit_peer(split_name: str, depth: int | None):
        if library == "XGBoost":
            return mllib.fit_xgboost(read_split(split_name), label, depth)
        depth = depth or mllib.MAX_DEPTH
        return mllib.fit_tree(read_split(split_name), label, depth, has_missing_values, options.get("weight"))

    if library == "sparktree":
        warm_up(read_split("test"), label, **options)
        model, seconds = time_call(lambda: sparktree.train(read_split("train"), label, **options))
        predict, leaf_count = model.predict, model.n_leaves
    else:
        fit_peer("test", WARM_UP_DEPTH)
        pipeline, seconds = time_call(fit_peer, "train", options.get("max_depth"))
        count_leaves = mllib.count_xgboost_leaves if library == "XGBoost" else mllib.count_leaves
        predict, leaf_count = pipeline.transform, count_leaves(pipeline)
    accuracy = compute_accuracy(predict(session.read.parquet(str(directory / "test")).dropna(subset=[label])), label)
    session.stop()
    return TrainingResult(seconds, accuracy, leaf_count)

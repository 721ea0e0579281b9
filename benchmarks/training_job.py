"""Time one training on Spark, and print its seconds, test accuracy and number of leaves as a JSON list.

    python -P benchmarks/training_job.py DATA_DIRECTORY LABEL OPTIONS_JSON

`benchmarks.versus_commit` runs this file with the sparktree of other commits. So it must use only sparktree's
public interface, and import no other benchmark module.
"""

import json
import sys
import time
from pathlib import Path

import psutil
from pyspark.sql import DataFrame, SparkSession

import sparktree

HEAP_FRACTION = 0.4  # of the machine's memory, as in sparktree's embedded session


def warm_up(frame: DataFrame, label: str, **options) -> None:
    """Train on `frame` with `options`, forcing level-wise passes so that a large table's code paths are warm."""
    sparktree.train(frame, label, **options | {"max_depth": 10, "subtree_rows": frame.count() // 4})


def compute_accuracy(predictions: DataFrame, label: str) -> float:
    """Return the fraction of the rows of `predictions` whose `prediction` equals their `label`."""
    return predictions.selectExpr(f"avg(int(prediction = {label}))").first()[0]


def create_session() -> SparkSession:
    """Return a local session with Spark's default tuning."""
    settings = {
        "spark.master": "local[*]",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.memory": f"{int(psutil.virtual_memory().total * HEAP_FRACTION) >> 20}m",
        "spark.driver.maxResultSize": "0",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.log.level": "OFF",
    }
    return SparkSession.builder.config(map=settings).getOrCreate()


def main() -> None:
    data_directory, label, options = Path(sys.argv[1]), sys.argv[2], json.loads(sys.argv[3])
    session = create_session()
    test_frame = session.read.parquet(str(data_directory / "test"))
    warm_up(test_frame, label, **options)
    start_time = time.perf_counter()
    model = sparktree.train(session.read.parquet(str(data_directory / "train")), label, **options)
    seconds = time.perf_counter() - start_time
    print(json.dumps([seconds, compute_accuracy(model.predict(test_frame), label), model.n_leaves]))
    session.stop()


if __name__ == "__main__":
    main()

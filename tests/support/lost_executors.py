"""Trains on a local cluster, where one histogram task and one subtree task each kill their executor.

Usage: python -m tests.support.lost_executors DIRECTORY
It trains on DIRECTORY/rows, and prints the model's fingerprint and the number of RDDs that are still cached.
"""

import sys
from pathlib import Path

import psutil

import sparktree
from sparktree.spark.dataset import SparkDataset
from sparktree.spark.session import get_session


def kill_executor_once(marker_path, function):
    """Return `function`, wrapped so that the first call to create `marker_path` kills its executor."""

    def call_then_kill(*arguments):
        result = function(*arguments)
        try:
            marker_path.touch(exist_ok=False)
        except FileExistsError:
            return result
        next(p for p in psutil.Process().parents() if "CoarseGrainedExecutorBackend" in " ".join(p.cmdline())).kill()
        sys.exit(1)

    return call_then_kill


def main(directory):
    aggregate_histograms, stream_by_key = SparkDataset.aggregate_histograms, SparkDataset.stream_by_key
    SparkDataset.aggregate_histograms = lambda dataset, job_name, mapper, reducer: aggregate_histograms(
        dataset, job_name, kill_executor_once(directory / "histogram", mapper), reducer
    )
    SparkDataset.stream_by_key = lambda dataset, job_name, mapper, reducer, key_count: stream_by_key(
        dataset, job_name, mapper, kill_executor_once(directory / "subtree", reducer), key_count
    )
    session = get_session({"spark.master": "local-cluster[2,1,1024]", "spark.driver.memory": "1g"})
    outcome = sparktree.retrain(
        session.read.parquet(str(directory / "rows")), "label", directory / "store", subtree_rows=20_000
    )
    print(outcome.fingerprint, session.sparkContext._jsc.getPersistentRDDs().size())


if __name__ == "__main__":
    main(Path(sys.argv[1]))

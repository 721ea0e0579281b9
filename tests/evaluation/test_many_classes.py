"""Memory stays bounded when the label has many classes."""

import json
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import confusion_matrix, log_loss, roc_auc_score

import sparktree
from sparktree.results.metrics import Metrics
from sparktree.tree_learner import subtree_shuffle, subtrees
from tests.support.environment import ROOT


def make_table(row_count, class_count, group_count):
    rng = np.random.default_rng(0)
    x = rng.integers(class_count, size=row_count)
    return pd.DataFrame(
        {
            "x": np.where(rng.random(row_count) < 0.01, np.nan, x),
            "group": np.arange(row_count) % group_count,
            "y": (x + rng.integers(3, size=row_count)) % class_count,
        }
    )


def measure_peak_bytes(function):
    tracemalloc.start()
    try:
        return function(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_metrics_by_group_take_bounded_memory():
    table = make_table(12_000, 1000, 11)
    model = sparktree.train(table, "y", drop="group", max_depth=6)
    metrics, peak_bytes = measure_peak_bytes(lambda: model.evaluate(table, by="group"))
    assert peak_bytes < 300_000_000

    rows, group_metrics = table[table["group"] == 7], metrics.by[7]
    scored = model.predict(rows)
    probabilities = np.array(scored["probability"].tolist())
    expected = confusion_matrix(rows["y"], scored["prediction"], labels=range(1000))
    assert np.array_equal(group_metrics.confusion, expected)
    assert group_metrics.log_loss == pytest.approx(log_loss(rows["y"], probabilities, labels=range(1000)))
    label = rows["y"].iloc[0]
    expected_area = roc_auc_score(rows["y"] == label, probabilities[:, label])
    assert group_metrics.per_class[label]["roc_auc"] == pytest.approx(expected_area)
    stored = json.loads(metrics.to_json())
    assert np.sum(stored["confusion"]) == len(table)
    assert (stored["version"], stored["by"][7]["confusion"]) == (4, None)
    assert stored["by"][7]["confusion_entries"] == [[*cell, expected[*cell]] for cell in np.argwhere(expected).tolist()]


def test_metrics_of_format_2_load():
    metrics = Metrics.from_json((ROOT / "tests" / "stored" / "metrics-2.json").read_bytes(), "metrics-2.json", "string")
    assert (metrics.confusion, metrics.by_column) == ([[2, 0], [1, 3]], "group")


def test_too_many_groups_for_the_class_count_are_rejected():
    table = make_table(10_000, 1000, 2500)
    model = sparktree.train(table, "y", drop="group", max_depth=1)
    with pytest.raises(sparktree.DataError, match="over 2,000 values, the limit for 1,000 classes"):
        model.evaluate(table, by="group")


def test_subtree_task_stays_within_its_memory_budget(monkeypatch):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.random((6000, 2)), columns=["a", "b"]).assign(y=rng.integers(300, size=6000))
    sparktree.train(table[:1000], "y")  # compiles the kernels
    peaks, grow_subtrees = [], subtrees._grow_node_subtrees

    def grow_and_measure(*arguments):
        result, peak_bytes = measure_peak_bytes(lambda: grow_subtrees(*arguments))
        peaks.append(peak_bytes)
        return result

    monkeypatch.setattr(subtree_shuffle, "TASK_BYTES", 10_000_000)
    # With all nodes in one partition, only one thread allocates at a time.
    monkeypatch.setattr(subtree_shuffle, "_partition_nodes", lambda nodes, *_: np.zeros(len(nodes), np.int64))
    monkeypatch.setattr(subtrees, "_grow_node_subtrees", grow_and_measure)
    sparktree.train(table, "y")
    assert max(peaks) < 10_000_000

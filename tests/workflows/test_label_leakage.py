"""Training warns of a column that all but determines the label, and reads no rows for that unless one is suspect."""

import numpy as np
import pandas as pd
import pytest

import sparktree
from sparktree.workflows import label_leakage
from tests.support.gate_inputs import make_loans

WARNING_SUFFIX = " almost determines the label. If it is unknown at prediction time, drop it."
LOANS = make_loans(row_count=1000)
IS_BAD = LOANS["bad"] == "yes"
RANDOM_NUMBERS = pd.Series(np.random.default_rng(1).random(len(LOANS)))
LEAKS = {
    "noisy copy": IS_BAD ^ (LOANS.index % 200 == 0),
    "threshold": RANDOM_NUMBERS + IS_BAD,
    "middle range": (RANDOM_NUMBERS + IS_BAD + 2 * (~IS_BAD & (LOANS.index % 2 == 0))),
    "many values": pd.Series([f"code {index % 30 + 30 * is_bad}" for index, is_bad in enumerate(IS_BAD)]),
    "number only for positives": RANDOM_NUMBERS.where(IS_BAD),
    "number only for negatives": RANDOM_NUMBERS.mask(IS_BAD),
    "flag only for positives": pd.Series("sent", LOANS.index).where(IS_BAD),
}


def get_warned_columns(caplog):
    return [
        message.removeprefix("Column ").removesuffix(WARNING_SUFFIX)
        for message in caplog.messages
        if message.endswith(WARNING_SUFFIX)
    ]


@pytest.mark.parametrize("algorithm", ["auto", "c45"])
@pytest.mark.parametrize("leak", LEAKS)
def test_train_warns_of_the_column_that_profile_flags(caplog, leak, algorithm):
    loans = LOANS.assign(outcome=LEAKS[leak])
    assert sparktree.profile(loans, "bad").query("gives_label_away")["column"].tolist() == ["outcome"]
    sparktree.train(loans, "bad", algorithm=algorithm)
    assert get_warned_columns(caplog) == ["outcome"]


@pytest.mark.parametrize("options", [{"rule_set": True}, {"max_leaves": 2}, {"holdout": 0.25}, {"folds": 2}])
def test_each_kind_of_training_warns_once(caplog, options):
    sparktree.train(LOANS.assign(outcome=LEAKS["threshold"]), "bad", **options)
    assert get_warned_columns(caplog) == ["outcome"]


def test_a_first_retraining_warns(caplog, tmp_path):
    sparktree.retrain(LOANS.assign(outcome=LEAKS["threshold"]), "bad", tmp_path)
    assert get_warned_columns(caplog) == ["outcome"]


def test_a_stump_warns_of_a_copy_of_many_classes(caplog):
    grades = LOANS["amount"] // 100
    sparktree.train(LOANS.assign(bad=grades, amount=grades.astype(str) + "x"), "bad", max_leaves=2)
    assert get_warned_columns(caplog) == ["amount"]


@pytest.mark.parametrize("change", ["weights", "unlabelled rows"])
def test_blended_missing_values_warn_when_row_counts_differ_from_class_weights(caplog, change):
    loans = LOANS.assign(outcome=LEAKS["number only for positives"])
    if change == "weights":
        sparktree.train(loans.assign(count=1 + 9 * IS_BAD), "bad", algorithm="c45", weight="count")
    else:
        sparktree.train(pd.concat([loans, loans[~IS_BAD].assign(bad=None)]), "bad", algorithm="c45")
    assert get_warned_columns(caplog) == ["outcome"]


def test_a_strong_attribute_is_no_leak(caplog):
    sparktree.train(make_loans(row_count=1000, noise=0), "bad")
    assert get_warned_columns(caplog) == []


def test_a_tiny_separable_table_gets_no_warning(caplog):
    sparktree.train(LOANS.assign(outcome=LEAKS["threshold"])[:60], "bad")
    assert get_warned_columns(caplog) == []


@pytest.mark.parametrize("options", [{}, {"algorithm": "c45"}, {"max_leaves": 2}])
def test_the_root_is_not_scored_again_if_nothing_is_suspect(monkeypatch, options):
    scored_roots = []
    monkeypatch.setattr(label_leakage, "score_root_attributes", lambda *arguments: scored_roots.append(arguments))
    sparktree.train(LOANS.assign(age=LOANS["age"].mask(LOANS.index % 10 == 0)), "bad", **options)
    assert scored_roots == []


def test_the_mllib_estimator_warns_once_for_a_grid(caplog, spark):
    from sparktree.ml import C45Classifier

    frame = spark.createDataFrame(LOANS.assign(outcome=LEAKS["threshold"], bad=IS_BAD * 1.0))
    estimator = C45Classifier(labelCol="bad")
    list(estimator.fitMultiple(frame, [{estimator.maxDepth: depth} for depth in (1, 2)]))
    assert get_warned_columns(caplog) == ["outcome"]


@pytest.mark.parametrize(("repeat_count", "is_warning_expected"), [(1, False), (5, True)])
def test_a_column_that_explains_five_sixths_of_the_entropy_leaks_in_a_large_table(
    caplog, repeat_count, is_warning_expected
):
    """`severity` leaves 0.96 * H(2/384) = 0.045 bits of the label's H(18/400) = 0.265."""
    rows = [(4, "dead")] * 16 + [(1, "dead")] * 2 + [(1, "alive")] * 382
    sparktree.train(pd.DataFrame(rows * repeat_count, columns=["severity", "outcome"]), "outcome")
    assert ("almost determines the label" in caplog.text) == is_warning_expected

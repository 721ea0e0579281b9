"""Tuning under the algorithm auto, and its comparison with ID3, C4.5 and C4.5-W."""

import numpy as np
import pandas as pd
import pytest

import sparktree
from benchmarks.generate import generate_table
from tests.support.sales import DEAL

TABLE, VALIDATION_TABLE = (generate_table(1000, seed=5, part=part, missing=0.05).to_pandas() for part in range(2))
REFERENCE_ALGORITHMS = ["id3", "c45", "c45w"]


def tune_on_validation_table(grid, **options):
    return sparktree.tune(TABLE, "label", validation=VALIDATION_TABLE, grid={"w": [-0.5]} | grid, **options)


def compute_log_losses(model):
    """Return the log loss of `model` on each validation row. A probability counts as at least the machine epsilon."""
    probabilities = np.array(model.predict(VALIDATION_TABLE)["probability"].tolist())
    class_indices = VALIDATION_TABLE["label"].map(model.classes.index)
    return -np.log(probabilities[np.arange(len(probabilities)), class_indices].clip(np.finfo(float).eps))


def test_every_row_has_the_log_loss_of_separate_training():
    model = tune_on_validation_table({"confidence": [None, 0.1]})
    expected_options = [
        *({"algorithm": "auto", "w": w, "confidence": confidence} for w in (None, -0.5) for confidence in (None, 0.1)),
        *({"algorithm": algorithm} for algorithm in REFERENCE_ALGORITHMS),
    ]
    separate_models = [sparktree.train(TABLE, "label", **options) for options in expected_options]
    losses, rows = np.array(list(map(compute_log_losses, separate_models))), pd.DataFrame(model.tuning.rows())
    assert [separate.options["prune"] for separate in separate_models[:2]] == ["mdl", "pessimistic"]
    assert list(rows["algorithm"]) == ["auto"] * 4 + REFERENCE_ALGORITHMS
    assert list(rows["w"].fillna(1)) == [0, 0, -0.5, -0.5, 1, 0, -0.7]
    assert list(rows["n_leaves"]) == [separate.n_leaves for separate in separate_models]
    assert list(1 - rows["error"]) == pytest.approx([m.evaluate(VALIDATION_TABLE).accuracy for m in separate_models])
    assert list(rows["loss"]) == pytest.approx(losses.mean(axis=1))
    differences = losses - losses[losses[:2].mean(axis=1).argmin()]
    assert list(rows["standard_error"]) == pytest.approx(differences.std(axis=1) / 1000**0.5, abs=1e-6)
    assert model.fingerprint == separate_models[rows["chosen"].argmax()].fingerprint
    assert model.tuning.verdict.endswith("None of ID3, C4.5 and C4.5-W is better than auto by more than noise.")
    assert (model.tuning.id3_index, model.tuning.best_c45_index, model.tuning.best_c45w_index) == (4, 5, 6)


@pytest.mark.parametrize(
    ("options", "expected_name", "error_cost"),
    [
        ({"objective": "accuracy"}, "error", 1),
        ({"confidence": 0.1}, "error", 1),
        ({"costs": {"a": {"b": 3}, "b": {"a": 3}}}, "cost", 3),
    ],
)
def test_objective_and_costs_select_the_loss_of_every_row(options, expected_name, error_cost):
    frame = TABLE.assign(label=np.where(TABLE["label"] == TABLE["label"][0], "a", "b"))
    tuning = sparktree.tune(frame, "label", holdout=0.3, grid={"w": [-0.5]}, **options).tuning
    assert tuning.loss_name == expected_name
    assert [row["loss"] for row in tuning.rows()] == pytest.approx([error_cost * row["error"] for row in tuning.rows()])


def test_better_reference_algorithm_is_reported_but_not_chosen():
    frame = pd.DataFrame({"x": np.arange(400) % 4, "y": list("abab") * 100})
    model = sparktree.tune(frame, "y", holdout=0.5, grid={"w": [-0.5], "max_depth": [1]})
    assert model.options["algorithm"] == "auto"
    assert "ID3 is better than auto: it lowers the log loss by 0." in model.tuning.verdict
    assert model.tuning.verdict.endswith("To use it, train with algorithm='id3'.")


@pytest.mark.parametrize(
    ("options", "expected_algorithms"),
    [
        ({"algorithm": "auto", "w": -0.3}, ["auto", "auto", *REFERENCE_ALGORITHMS]),
        ({"algorithm": "c45", "w": -0.3}, ["c45", "c45w", "id3"]),
        ({"algorithm": "c45w"}, ["c45", "c45w", "id3"]),
        ({"w": -0.3}, ["c45", "c45w", "id3"]),
        ({"compat": "j48"}, ["c45", "c45w", "id3"]),
        ({"grid": {"w": [0]}}, ["auto"]),
        ({"grid": {}, "error_limit": 0.99}, ["auto", *REFERENCE_ALGORITHMS]),
    ],
    ids=str,
)
def test_options_select_the_algorithms(options, expected_algorithms):
    frame = pd.DataFrame({"x": np.arange(100) % 4, "y": list("aabb") * 25})
    model = sparktree.tune(frame, "y", holdout=0.5, **{"grid": {"w": [-0.5]}} | options)
    assert [row["algorithm"] for row in model.tuning.rows()] == expected_algorithms


def test_long_table_prints_the_best_candidates_and_the_reference_algorithms():
    frame = pd.DataFrame({"x": np.arange(100) % 4, "y": list("aabb") * 25})
    tuning = sparktree.tune(frame, "y", holdout=0.5, grid={"min_cases": [1, 2, 3, 4]}).tuning
    assert [line.split()[0] for line in str(tuning).splitlines()[2:-2]] == ["auto", "auto", *REFERENCE_ALGORITHMS]


def test_leaking_column_is_reported(caplog):
    sparktree.tune(TABLE.assign(outcome=TABLE["label"]), "label", holdout=0.3, grid={"w": [0]})
    assert sum("outcome almost determines the label" in message for message in caplog.messages) == 1


def test_flag_rules_are_refused(sales):
    with pytest.raises(sparktree.OptionError, match="not flag rules"):
        sparktree.tune(sales, DEAL, max_flag_rate=0.2)


def test_dataset_is_described_once(sales, caplog):
    with caplog.at_level("INFO", "sparktree"):
        sparktree.tune(sales, DEAL, grid={"w": [0]}, folds=2)
    assert caplog.text.count("Read ") == 1

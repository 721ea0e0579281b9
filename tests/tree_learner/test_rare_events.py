"""Tests the ranking objective, class weights and misclassification costs."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import sparktree

RATES = np.array([0.005, 0.03, 0.2])


def generate_segmented_table(seed, row_count=200_000):
    """Return a table whose positive rate in each segment is in RATES, and each row's segment index."""
    rng = np.random.default_rng(seed)
    amount, channel = rng.lognormal(size=row_count), rng.choice(["branch", "web", "phone", "app"], row_count)
    segment = np.where(amount > 5, 2, channel == "web")
    noise = {f"n{i}": rng.random(row_count) for i in range(4)} | {
        "region": rng.integers(12, size=row_count).astype(str)
    }
    labels = rng.random(row_count) < RATES[segment]
    return pd.DataFrame({"amount": amount, "channel": channel, **noise, "y": labels}), segment


@pytest.fixture(scope="module")
def rare_event_table():
    return generate_segmented_table(0)[0]


def predict_risks(model, table):
    return np.array(model.predict(table)["probability"].tolist())[:, 1]


@pytest.mark.parametrize("algorithm", ["auto", "c45", "c45w"])
def test_the_defaults_recover_each_segments_rate(rare_event_table, algorithm):
    test_table, segment = generate_segmented_table(1)
    risk = predict_risks(sparktree.train(rare_event_table, "y", algorithm=algorithm), test_table)
    for i, rate in enumerate(RATES):
        assert np.quantile(risk[segment == i], [0.02, 0.98]) == pytest.approx([rate] * 2, rel=0.2)
    assert roc_auc_score(test_table["y"], risk) > roc_auc_score(test_table["y"], RATES[segment]) - 0.01


@pytest.mark.parametrize("options", [{"objective": "accuracy"}, {"compat": "j48"}])
def test_error_based_pruning_gives_a_single_leaf_and_a_warning(rare_event_table, options, caplog):
    assert sparktree.train(rare_event_table[:30_000], "y", **options).n_leaves == 1
    assert "single leaf, because its tests did not lower the errors" in caplog.text


@pytest.mark.parametrize(
    ("column_overrides", "options", "message"),
    [
        ({"y": 1}, {}, "all rows have one class"),
        ({}, {"max_depth": 0}, "max_depth allows no test"),
        ({}, {"min_cases": 3}, "the rows weigh 4, under twice min_cases"),
        ({"x": 1}, {}, "no attribute alone tells anything"),
    ],
)
def test_single_leaf_warning_states_the_reason(column_overrides, options, message, caplog):
    sparktree.train(pd.DataFrame({"x": [1, 1, 2, 2], "y": [0, 0, 1, 1]} | column_overrides), "y", **options)
    assert message in caplog.text


def test_smoothing_shrinks_leaf_probabilities_toward_the_parent(tmp_path):
    table = pd.DataFrame({"x": [0] * 90 + [1] * 10, "y": [0] * 90 + [1] * 10})
    sparktree.train(table, "y", algorithm="c45", objective="ranking").save(tmp_path)
    assert predict_risks(sparktree.load(tmp_path), table[89:91]) == pytest.approx([0.4 / 94, 10.4 / 14])


@pytest.mark.parametrize("objective", ["accuracy", "ranking"])
@pytest.mark.parametrize(
    ("options", "expected_positive_values"),
    [
        ({}, []),
        ({"class_weight": {1: 5}}, ["c"]),
        ({"class_weight": "balanced"}, ["c"]),
        ({"costs": {1: {0: 40}}}, ["b", "c"]),
    ],
)
def test_costs_change_predictions_but_not_probabilities_or_supports(
    objective, options, expected_positive_values, tmp_path
):
    positive_counts = {"a": 10, "b": 60, "c": 400}
    table = pd.DataFrame(
        [(value, int(i < positive_count)) for value, positive_count in positive_counts.items() for i in range(2000)],
        columns=["x", "y"],
    )
    sparktree.train(table, "y", algorithm="c45", objective=objective, **options).save(tmp_path)
    model = sparktree.load(tmp_path)
    assert sorted(set(model.predict(table).query("prediction == 1")["x"])) == expected_positive_values
    assert model.to_dict()["counts"] == [5530, 470]
    if expected_positive_values or objective == "ranking":
        assert predict_risks(model, table[::2000]) == pytest.approx([0.005, 0.03, 0.2], abs=3e-4)
        assert model.rules().query("prediction == 1 and support > 0")["support"].tolist() == [2000] * len(
            expected_positive_values
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"class_weight": {"yess": 2}}, "Did you mean 'yes'?"),
        ({"class_weight": {"yes": 0}}, "'class_weight' cannot be"),
        ({"class_weight": "balance"}, "Did you mean 'balanced'?"),
        ({"costs": {"yes": {"no": -1}}}, "'costs' cannot be -1"),
        ({"costs": {"yes": {"no": 0}}}, "costs no more than being right"),
        ({"max_leaves": 4, "raising_rows": 9}, "Remove 'raising_rows'"),
        ({"holdout": 0.2, "folds": 3}, "two ways to validate"),
        ({"prune": "reduced_error", "folds": 3}, "Use 'holdout'"),
        ({"split_by": "x"}, "go together"),
        ({"split_by": "x", "split_at": 9, "keep": "x"}, "No row to evaluate on"),
        ({"split_by": "x", "split_at": 0, "keep": "x"}, "Without the rows from 0 on"),
        ({"folds": 5}, "too few for 5 folds"),
    ],
)
def test_invalid_options_raise_a_specific_error(options, message):
    with pytest.raises(sparktree.SparktreeError) as raised:
        sparktree.train(pd.DataFrame({"x": [1, 1, 2, 2], "y": ["no", "no", "yes", "yes"]}), "y", **options)
    assert message in str(raised.value)

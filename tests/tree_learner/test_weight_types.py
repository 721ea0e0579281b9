"""Tests the option weight_type under the algorithm auto."""

import numpy as np
import pandas as pd
import pytest

import sparktree

ROW_COUNT = 4_000


@pytest.fixture(scope="module")
def survey():
    """Return a sample in which positives are oversampled: their weights are about a tenth of the others'."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.integers(3, size=ROW_COUNT), "noise": rng.integers(50, size=ROW_COUNT)})
    table["kind"] = rng.choice(["a", "b", "c", None], ROW_COUNT)
    table["y"] = rng.random(ROW_COUNT) < np.array([0.1, 0.4, 0.8])[table["x"]]
    return table.assign(weight=np.where(table["y"], 40, 400) * rng.lognormal(sigma=0.7, size=ROW_COUNT))


def list_conditions(model):
    return model.rules()["predicate"].tolist()


@pytest.mark.parametrize("options", [{}, {"max_rules": 4}], ids=["tree", "rule set"])
def test_importance_weights_change_the_rates_and_not_the_conditions(survey, options):
    model = sparktree.train(survey, "y", weight="weight", positive=True, **options)
    assert list_conditions(model) == list_conditions(sparktree.train(survey, "y", drop="weight", **options))
    scores = model.predict(survey).assign(positive_weight=survey["weight"] * survey["y"])
    expected = scores.groupby("rule_id")[["weight", "positive_weight"]].sum()
    rules = model.rules().set_index("rule_id").loc[expected.index]
    assert rules["support"].tolist() == pytest.approx(expected["weight"].tolist())
    is_large = rules["support"] > 0.05 * rules["support"].sum()
    expected_rates = (expected["positive_weight"] / expected["weight"])[is_large]
    assert rules["positive_rate"][is_large].tolist() == pytest.approx(expected_rates.tolist(), rel=0.15)


@pytest.mark.parametrize("factor", [1e-9, 1e6])
def test_unit_of_importance_weights_has_no_effect(survey, factor):
    expected = sparktree.train(survey, "y", weight="weight").rules()
    rules = sparktree.train(survey.assign(weight=survey["weight"] * factor), "y", weight="weight").rules()
    assert rules["rule_id"].tolist() == expected["rule_id"].tolist()
    assert rules["positive_rate"].tolist() == pytest.approx(expected["positive_rate"].tolist())


def test_rows_of_negligible_importance_leave_a_model_that_loads(survey, tmp_path):
    table = survey.assign(weight=np.where(survey["x"] == 0, 0.5, 1e-30))
    sparktree.train(table, "y", weight="weight").save(tmp_path)
    assert np.isfinite(np.stack(sparktree.load(tmp_path).predict(table)["probability"])).all()


def test_large_whole_weights_need_a_type(survey):
    table = survey.assign(weight=survey["weight"].round())
    with pytest.raises(sparktree.OptionError, match=r"average \d+. Set option 'weight_type'"):
        sparktree.train(table, "y", weight="weight")
    leaf_counts = {
        weight_type: sparktree.train(table, "y", weight="weight", weight_type=weight_type).n_leaves
        for weight_type in ("frequency", "importance")
    }
    assert leaf_counts["frequency"] > 10 * leaf_counts["importance"]


def test_weight_type_needs_a_weight(survey):
    with pytest.raises(sparktree.OptionError, match="Name that column in 'weight'"):
        sparktree.train(survey, "y", weight_type="importance")


@pytest.mark.parametrize("options", [{}, {"subtree_rows": 0}, {"max_leaves": 5}, {"rule_set": True}], ids=str)
def test_aggregated_rows_give_the_model_of_the_repeated_rows(survey, options):
    rows = survey.drop(columns="weight")
    counts = rows.value_counts(dropna=False).reset_index()
    expected = sparktree.train(rows, "y", **options).rules()
    pd.testing.assert_frame_equal(sparktree.train(counts, "y", weight="count", **options).rules(), expected)


def test_spark_gives_the_same_estimates(spark, survey):
    frame = spark.createDataFrame(survey.fillna({"kind": "d"})).repartition(3)
    expected = sparktree.train(survey.fillna({"kind": "d"}), "y", weight="weight").rules()
    pd.testing.assert_frame_equal(sparktree.train(frame, "y", weight="weight", subtree_rows=3000).rules(), expected)

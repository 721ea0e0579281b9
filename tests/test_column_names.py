"""Column names in options and models are resolved case-insensitively, in every command."""

import pandas as pd
import pytest

import sparktree
from sparktree.column_names import resolve_column_name, resolve_column_names

FRAME = pd.DataFrame({"Kind": ["a", "a", "b", "b"], "Status": ["x", "y", "y", "y"], "Weight": [30, 10, 20, 40]})


@pytest.mark.parametrize(
    ("name", "expected"), [("AGE", "Age"), ("Age", "Age"), ("id", "id"), ("ID", "ID"), ("Id", None), ("zip", None)]
)
def test_exact_match_takes_precedence_and_ambiguous_name_is_unresolved(name, expected):
    assert resolve_column_name(name, ["Age", "id", "ID"]) == expected


def test_column_takes_the_requested_case_unless_an_exact_match_is_requested():
    assert resolve_column_names(["Age", "City", "Zip"], ["age", "AGE", "city", "City"]) == ["age", "City", "Zip"]


@pytest.fixture(params=["pandas", "csv"])
def data(request, tmp_path):
    FRAME.to_csv(tmp_path / "rows.csv", index=False)
    return FRAME if request.param == "pandas" else tmp_path / "rows.csv"


def test_evaluate_and_explain_use_the_training_weight_column(data):
    model = sparktree.train(data, "status", weight="weight")
    assert model.evaluate(data).accuracy == pytest.approx(0.9)
    assert model.explain(data).class_weights == {"x": 30, "y": 70}


def test_evaluate_groups_by_a_column_in_another_case(data):
    by_kind = sparktree.train(data, "Status", weight="Weight").evaluate(data, by="KIND").by
    assert {kind: metrics.accuracy for kind, metrics in by_kind.items()} == {"a": 0.75, "b": 1}


def test_a_column_that_is_dropped_in_another_case_is_not_read():
    model = sparktree.train(FRAME.assign(Notes=[1, "a", 2.5, [3]]), "Status", weight="Weight", drop="notes")
    assert model.n_leaves == 2


def test_prepare_returns_a_label_in_another_case():
    assert list(sparktree.train(FRAME, "status").prepare(FRAME)["status"]) == ["x", "y", "y", "y"]


def test_options_may_name_one_column_in_different_cases(data):
    prepare = {"STATUS": {"map": {"x": "no", "y": "yes"}}, "kind": {"map": {"a": "first"}}}
    model = sparktree.train(data, "status", weight="weight", prepare=prepare, keep="KIND", w={"kinD": -0.5})
    assert model.classes == ["no", "yes"]
    assert list(model.predict(FRAME)["prediction"]) == ["no", "no", "yes", "yes"]
    assert model.explain(data).attribute_scores[0].weighted_gain is not None

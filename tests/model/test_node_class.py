"""Rules, predict, evaluate and the exports give a node the same class: its true majority."""

import pyarrow as pa
import pyarrow.compute as pc
import pytest

import sparktree
from tests.support.environment import ROOT
from tests.support.exports import DuckDB, Python

NEAR_TIE_ROWS = pa.table(
    {
        "x": list("aabc") * 50,
        "y": ["no", "yes", "no", "yes"] * 50,
        "w": [20_000, 20_000, 9_000, 9_000] * 49 + [20_000, 20_001, 9_000, 9_000],
    }
)
"""Where x is "a", the class weights are 1,000,000 for "no" and 1,000,001 for "yes". The root leads by 1 too."""

SCORED_ROWS = pa.table({"x": ["a", "unseen"], "y": ["yes", "yes"], "w": [1, 1]})
MODEL_OPTIONS = {
    "tree": {"algorithm": "id3"},
    "smoothed": {"algorithm": "id3", "objective": "ranking"},
    "costs": {"algorithm": "id3", "costs": {"no": {"yes": 2}, "yes": {"no": 2}}},
    "class-weights": {"algorithm": "id3", "class_weight": {"no": 2, "yes": 2}},
    "rule-set": {"rule_set": True, "weight_type": "frequency"},
}


@pytest.mark.parametrize("options", MODEL_OPTIONS.values(), ids=MODEL_OPTIONS)
def test_lead_of_one_in_two_million_decides_the_class_everywhere(options, tmp_path):
    # A rule set would merge the near tie into a larger default rule, so it gets no other rows.
    table = NEAR_TIE_ROWS.filter(pc.field("x") == "a") if "rule_set" in options else NEAR_TIE_ROWS
    sparktree.train(table, "y", weight="w", **options).save(tmp_path / "model")
    model = sparktree.load(tmp_path / "model")
    scores = model.predict(SCORED_ROWS).to_pydict()
    assert scores["prediction"] == ["yes", "yes"]
    assert model.rules().set_index("rule_id")["prediction"][scores["rule_id"]].tolist() == ["yes", "yes"]
    assert model.evaluate(SCORED_ROWS).accuracy == 1
    for engine in (Python(), DuckDB()):
        assert list(engine.score(model, SCORED_ROWS)["prediction"]) == ["yes", "yes"]


@pytest.mark.parametrize(
    ("name", "expected_rule_ids"),
    [
        ("smoothed", ["e0127be8e91e9b86", "5d4ae1386261373c", "83d010897d80f66e", "10327a09e7b6188c"]),
        ("rule-set", ["9390298f3fb0c5b1"]),
    ],
)
def test_stored_model_with_a_near_tie_keeps_its_rule_ids(name, expected_rule_ids, tmp_path):
    model = sparktree.load(ROOT / "tests" / "stored" / f"near-tie-{name}.json")
    model.save(tmp_path / "copy")
    assert model.rules()["rule_id"].tolist() == expected_rule_ids
    assert sparktree.load(tmp_path / "copy").rules()["rule_id"].tolist() == expected_rule_ids


@pytest.mark.parametrize("weights", [(1000.1, 300.7), (77.7, 901.3), (901.3, 77.7)])
def test_balanced_classes_tie_and_the_first_wins(weights):
    table = pa.table({"x": [1, 1], "y": ["a", "b"], "w": weights})
    model = sparktree.train(table, "y", weight="w", class_weight="balanced", classes=["a", "b"])
    assert model.predict(table)["prediction"].to_pylist() == ["a", "a"]

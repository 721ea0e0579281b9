"""Models that release 0.1.0 wrote, and the scores that it gave, are in tests/stored/release-0.1.0."""

import re

import pandas as pd
import pytest

import sparktree
from tests.support.environment import ROOT

RELEASE_DIRECTORY = ROOT / "tests" / "stored" / "release-0.1.0"
LOANS = RELEASE_DIRECTORY / "loans.csv"
MODEL_NAMES = ["tree", "recipe", "rule-set"]


@pytest.mark.parametrize("resaved", [False, True], ids=["as released", "saved again"])
@pytest.mark.parametrize("name", MODEL_NAMES)
def test_released_model_predictions_are_unchanged(name, resaved, run_cli, tmp_path):
    directory = RELEASE_DIRECTORY / name
    if resaved:
        sparktree.load(directory).save(directory := tmp_path / "model")
    assert run_cli("predict", directory, LOANS, "--out", "scores")[0] == 0
    scores, expected = pd.read_parquet("scores"), pd.read_csv(RELEASE_DIRECTORY / f"{name}-scores.csv", dtype=str)
    assert list(scores["prediction"]) == list(expected["prediction"])
    assert list(scores["rule_id"]) == list(expected["rule_id"])
    assert [probabilities[0] for probabilities in scores["probability"]] == list(map(float, expected["probability"]))


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_released_model_rules_match_its_rule_files(name):
    model = sparktree.load(RELEASE_DIRECTORY / name)
    # The release wrote no rate or lift of the positive class, and worded the notice of a rule set differently.
    text = re.sub(r"\w+: rate \S+, lift \S+, ", "", model.rules_text())
    text = text.replace(
        "A missing value satisfies only a condition that says so", "No condition holds for a missing value"
    )
    assert text == (RELEASE_DIRECTORY / name / "rules.txt").read_text("utf-8")
    assert list(model.rules()["predicate"]) == list(
        pd.read_parquet(RELEASE_DIRECTORY / name / "rules.parquet")["predicate"]
    )


def test_a_released_model_keeps_its_filter_its_metrics_and_its_untested_attributes():
    tree, recipe = (sparktree.load(RELEASE_DIRECTORY / name) for name in ("tree", "recipe"))
    assert (tree.options["where"], tree.metrics.measured_on) == ("amount > 5", "a held-out 25% of the rows")
    assert list(recipe.prepare(pd.read_csv(LOANS))) == ["amount", "age", "city", "channel", "month", "status"]


def test_a_model_of_format_3_cleans_raw_values():
    model = sparktree.load(ROOT / "tests" / "stored" / "format-3.json")
    rows = pd.DataFrame({"amount": 100, "city": [" Oslo", "Oslo", "-999"], "age": [30, -999, 50]})
    assert list(model.predict(rows)["prediction"]) == ["good", "bad", "good"]

"""The rate and lift of the positive class, and the treatment of missing values, in rule text and the rule table."""

import csv
import io
import json

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import sparktree
from benchmarks.generate import generate_table
from sparktree.model import batches
from tests.support.environment import ROOT
from tests.support.risk_table import BAD_RATES, BASE_RATE, make_risk_table

ROWS = make_risk_table()
SEGMENT_OPTIONS = {"algorithm": "id3", "drop": ["income", "dti"]}


@pytest.fixture(scope="module")
def segment_model():
    return sparktree.train(ROWS, "status", **SEGMENT_OPTIONS)


@pytest.fixture(scope="module")
def default_model():
    return sparktree.train(ROWS, "status", drop="segment")


@pytest.fixture(scope="module")
def multiclass_rows():
    return generate_table(3000, seed=1, missing=0.1).to_pandas()


@pytest.fixture(scope="module")
def multiclass_model(multiclass_rows):
    return sparktree.train(multiclass_rows, "label", positive="low", max_leaves=20)


def test_the_rarer_of_two_classes_is_positive(segment_model):
    rules, expected = segment_model.rules().query("support > 0"), np.array(sorted(BAD_RATES.values()))
    assert (segment_model.positive, set(rules["prediction"])) == ("bad", {"good"})
    assert sorted(rules["positive_rate"]) == pytest.approx(expected)
    assert sorted(rules["positive_lift"]) == pytest.approx(expected / BASE_RATE)


@pytest.mark.parametrize(
    ("language", "expected_text"),
    [
        ("en", "THEN status = good  [support 200, confidence 60.0%, bad: rate 40.0%, lift 4.26, id "),
        ("zh", "则 status = good  [支持度 200, 置信度 60.0%, bad: 比率 40.0%, 提升度 4.26, 编号 "),
    ],
)
def test_rule_text_has_the_rate_and_lift(segment_model, language, expected_text):
    assert expected_text in segment_model.export("text", language=language)


def test_csv_and_json_have_the_rate_and_lift(segment_model):
    document = json.loads(segment_model.export("json"))
    assert (document["version"], document["positive"]) == (3, "bad")
    for rules in (document["rules"], csv.DictReader(io.StringIO(segment_model.export("csv")))):
        (rule,) = (rule for rule in rules if "= no income" in rule["rule"])
        assert (float(rule["positive_rate"]), float(rule["positive_lift"])) == pytest.approx((0.4, 0.4 / BASE_RATE))


def test_a_named_algorithm_prints_rates_only_if_positive_is_set(segment_model):
    assert "rate" not in str(segment_model)
    assert str(sparktree.train(ROWS, "status", positive="good", **SEGMENT_OPTIONS)).splitlines() == [
        "status: 3 leaves, depth 1; the overall rate of good is 90.6%",
        "segment = high: good (400/80)       [good: rate 80.0%, lift 0.88]",
        "segment = low: good (1400/28)       [good: rate 98.0%, lift 1.08]",
        "segment = no income: good (200/80)  [good: rate 60.0%, lift 0.66]",
    ]


def test_the_default_model_prints_a_rate_for_each_leaf(default_model):
    assert str(default_model).count("[bad: rate ") == default_model.n_leaves == 3


def test_a_rule_set_prints_a_rate_for_each_rule():
    model = sparktree.train(ROWS, "status", drop="segment", rule_set=True)
    assert str(model).count("[bad: rate ") == model.rules_text().count(", bad: rate ") == model.n_leaves > 1
    assert model.rules_text().startswith("The first rule that matches decides. A missing value satisfies only")


def test_a_tiny_rate_is_not_rounded_to_zero():
    rows = pd.DataFrame({"x": ["a", "a", "b"], "y": [0, 1, 1], "n": [9998, 2, 5]})
    assert "1: rate 0.020%" in sparktree.train(rows, "y", weight="n", algorithm="id3").rules_text()


def test_without_a_positive_class_the_rates_are_null():
    model = sparktree.train(ROWS, "segment", drop="status")
    assert model.positive is None
    assert model.rules()[["positive_rate", "positive_lift"]].isna().all(axis=None)
    assert "rate" not in model.rules_text() + str(model)


def test_the_rate_of_one_of_many_classes_is_its_predicted_probability(multiclass_model, multiclass_rows):
    scored = multiclass_model.predict(multiclass_rows)
    expected = np.array(scored["probability"].tolist())[:, multiclass_model.classes.index("low")]
    rules = multiclass_model.rules().set_index("rule_id").loc[scored["rule_id"]]
    assert rules["positive_rate"].to_numpy() == pytest.approx(expected)
    assert rules["positive_lift"].to_numpy() == pytest.approx(expected / (multiclass_rows["label"] == "low").mean())


@pytest.mark.parametrize("batch_size", [7, 8192])
def test_truncated_text_lists_the_rules_with_the_highest_rates(multiclass_model, monkeypatch, batch_size):
    expected = multiclass_model.rules().nlargest(5, "positive_rate")["rule"]
    monkeypatch.setattr(batches, "BATCH_SIZE", batch_size)
    table = multiclass_model.text(4).partition("The rules with the highest rates of low:\n")[2]
    assert [line[line.index("IF") :] for line in table.splitlines()[1:]] == expected.tolist()
    assert "highest rates" not in multiclass_model.text()


def test_a_chunked_tree_is_saved_with_one_notice_and_can_be_overwritten(multiclass_model, tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "BATCH_SIZE", 7)
    multiclass_model.save(tmp_path)
    multiclass_model.save(tmp_path, overwrite=True)
    *rule_lines, notice = (tmp_path / "rules.txt").read_text().splitlines()
    assert [line[:3] for line in rule_lines] == ["IF "] * multiclass_model.n_leaves
    assert notice.startswith("Each row matches one rule. Values that training never saw")
    assert sparktree.load(tmp_path).positive == "low"


def test_a_tree_that_blends_does_not_claim_one_rule_per_row(segment_model):
    mixed_model = sparktree.train(ROWS, "status", drop="segment", prepare={"dti": {"fill": "fractional"}})
    assert "or none if it lacks a tested value that has fill=fractional" in mixed_model.rules_text()
    assert "matches" not in segment_model.rules_text()


def evaluate_condition(values, condition, matches_missing):
    """Return the mask of `values` that satisfy `condition`, as docs/outputs.md defines it."""
    lower, upper, listed_values = condition["lower"], condition["upper"], condition["values"]
    match condition["operator"]:
        case "range":
            matches = values.between(-np.inf if lower is None else lower, np.inf if upper is None else upper, "right")
        case "in" | "not in":
            matches = values.isin(listed_values) == (condition["operator"] == "in")
        case operator:
            matches = {"is missing": False, "is not missing": True}[operator]
    return np.where(values.isna(), matches_missing, matches)


def assert_conditions_select_their_rows(model, rows):
    rule_ids = model.predict(rows)["rule_id"]
    for rule in model.rules().itertuples():
        masks = [
            evaluate_condition(rows[condition["attribute"]], condition, matches_missing)
            for condition, matches_missing in zip(rule.conditions, rule.matches_missing, strict=True)
        ]
        assert np.array_equal(np.all(masks, axis=0), rule_ids == rule.rule_id), rule.rule


def test_conditions_select_rows_with_missing_and_new_values(multiclass_model, multiclass_rows):
    rows, rng = multiclass_rows.drop(columns="label"), np.random.default_rng(0)
    for name in rows.select_dtypes(exclude="number"):
        rows[name] = rows[name].astype(object).mask(rng.random(len(rows)) < 0.1, "new")
    assert_conditions_select_their_rows(multiclass_model, rows)


def test_conditions_cover_missing_values_that_training_never_saw(default_model):
    operators = {
        condition["operator"] for conditions in default_model.rules()["conditions"] for condition in conditions
    }
    assert operators == {"range", "is missing", "is not missing"}
    rows = pd.DataFrame(
        [(income, dti) for income in (1.0, None) for dti in (0.1, 0.9, None)], columns=["income", "dti"]
    )
    assert_conditions_select_their_rows(default_model, rows)


def test_a_filled_missing_value_matches_the_condition_of_its_fill_value():
    rows = pd.DataFrame({"x": [1, 1, 2, 2, 2, None], "y": list("aabbbb")})
    model = sparktree.train(rows, "y", algorithm="id3", fill="median")
    assert model.rules()["matches_missing"].map(list).tolist() == [[False], [True]]


def test_the_rule_table_keeps_the_schema_of_version_3(default_model, tmp_path):
    default_model.save(tmp_path)
    schema, expected = map(pq.read_schema, (tmp_path / "rules.parquet", ROOT / "tests" / "stored" / "rules-3.parquet"))
    assert schema.equals(expected)
    assert json.loads(schema.metadata[b"sparktree"]) == json.loads(expected.metadata[b"sparktree"])


@pytest.mark.parametrize(
    "paths", [("release-0.1.0/tree/rules.parquet", "rules-2.parquet"), ("rules-2.parquet", "rules-3.parquet")]
)
def test_a_rule_table_version_only_appends_columns_to_the_previous_one(paths):
    old_schema, new_schema = (pq.read_schema(ROOT / "tests" / "stored" / path) for path in paths)
    assert list(new_schema)[: len(old_schema)] == list(old_schema)

"""A model that is exported as a rule file, and refitted on its training rows, has the same predictions and rule ids."""

import datetime as dt
import re
import tomllib
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import sparktree
from tests.support import flag_model, recipe_table
from tests.support.environment import ROOT
from tests.support.exports import train_chain_tree
from tests.support.rule_files import get_predictions, refit_text, select_in_duckdb
from tests.support.typed_table import generate_typed_table

RELEASE_DIRECTORY = ROOT / "tests" / "stored" / "release-0.1.0"


def generate_loans(row_count=600):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(
        {
            "dti": rng.random(row_count).round(3),
            "score": rng.normal(size=row_count).astype("float32").round(1),
            "product": rng.choice(["auto", "card", "home", "it's"], row_count),
            "order": rng.integers(1, 5, row_count),
            "weight": rng.integers(1, 4, row_count),
        }
    )
    risk = (
        2 * (rows["dti"] > 0.6) + (rows["score"] > 0.3) + rows["product"].isin(["card", "it's"]) + (rows["order"] == 2)
    )
    return rows.assign(y=np.where(risk + rng.random(row_count) > 2.8, "bad", "good"))


LOANS = generate_loans()
INCOMPLETE_LOANS = LOANS.assign(
    dti=LOANS["dti"].mask(LOANS.index % 7 == 0), product=LOANS["product"].mask(LOANS.index % 11 == 0)
)


def assert_round_trip(model, rows, directory, data=None, **options):
    """Assert that the refit of `model` on `data`, by default `rows`, gives `rows` the same results. Return it."""
    refitted = refit_text(model.export("toml"), rows if data is None else data, directory, **options)
    assert get_predictions(refitted, rows) == get_predictions(model, rows)
    assert get_predictions(refitted, rows, "rule_id") == get_predictions(model, rows, "rule_id")
    assert list(refitted.rules()["rule_id"])[: len(model.rules())] == list(model.rules()["rule_id"])
    assert (refitted.classes, refitted.positive) == (model.classes, model.positive or refitted.positive)
    return refitted


def assert_same_counts(refitted, model):
    expected = np.stack(model.rules()["counts"])
    np.testing.assert_allclose(np.stack(refitted.rules()["counts"])[: len(expected)], expected, atol=1e-6)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"max_rules": 6},
        {"max_depth": 0},
        {"weight": "weight", "positive": "good", "classes": ["good", "bad"]},
        {"weight": "weight", "weight_type": "importance", "costs": {"bad": {"good": 8}}},
        {"categories": ["order"], "fill": "own"},
        {"algorithm": "c45", "fill": "median"},
        {"algorithm": "c45", "rule_set": True},
        {"where": "dti > 0.2", "prepare": {"score": {"min": -1}}},
    ],
    ids=str,
)
def test_round_trip_keeps_predictions_ids_and_counts(options, tmp_path):
    model = sparktree.train(INCOMPLETE_LOANS, "y", **options)
    assert_same_counts(assert_round_trip(model, INCOMPLETE_LOANS, tmp_path, where=options.get("where")), model)


@pytest.mark.parametrize("options", [{"prune": "none", "max_leaves": 150}, {"max_rules": 30}], ids=str)
def test_round_trip_keeps_every_kind_of_recipe(options, tmp_path):
    rows = recipe_table.generate_raw_rows(0, 800)
    model = sparktree.train(rows, **recipe_table.OPTIONS, **options)
    assert_same_counts(assert_round_trip(model, rows, tmp_path), model)
    first_matches = np.full(len(rows), None)
    for rule in tomllib.loads(model.export("toml"))["rules"][:12][::-1]:
        first_matches[select_in_duckdb(rule["when"], rows)] = rule["then"]
    is_matched = pd.notna(first_matches)
    assert is_matched.any()
    assert list(first_matches[is_matched]) == list(model.predict(rows)["prediction"][is_matched])


@pytest.mark.parametrize("options", [{}, {"algorithm": "c45", "prune": "none"}], ids=str)
def test_round_trip_keeps_every_type_and_special_name(options, tmp_path):
    rows = generate_typed_table()
    assert_round_trip(sparktree.train(rows, "y", **options), rows, tmp_path)


@pytest.mark.parametrize(
    "classes",
    [
        [False, True],
        [0.5, 1.5],
        [Decimal("1.50"), Decimal("2.00")],
        [dt.date(2024, 1, 1), dt.date(2024, 1, 2)],
        ["01", "1"],
    ],
    ids=str,
)
def test_round_trip_keeps_the_type_of_the_label(classes, tmp_path):
    rows = pa.table({"dti": LOANS["dti"], "y": [classes[value == "bad"] for value in LOANS["y"]]})
    assert_round_trip(sparktree.train(rows, "y"), rows, tmp_path)


def test_round_trip_keeps_a_binned_label(tmp_path):
    model = sparktree.train(LOANS, "dti", prepare={"dti": {"bands": 3}}, max_leaves=4)
    assert_same_counts(assert_round_trip(model, LOANS, tmp_path), model)


def test_round_trip_keeps_the_cleaning_of_a_text_file(tmp_path):
    raw_rows = LOANS.assign(
        dti=[f"{value * 100:.1f}%" if index % 5 else "-999" for index, value in enumerate(LOANS["dti"])],
        product=[f" {value} " if index % 6 else "-999" for index, value in enumerate(LOANS["product"])],
    )
    raw_rows.to_csv(path := tmp_path / "loans.csv", index=False)
    model = sparktree.train(path, "y", missing=["-999"])
    assert_same_counts(assert_round_trip(model, raw_rows, tmp_path, data=path), model)


def test_round_trip_keeps_flag_rules(tmp_path):
    model = flag_model.build_flag_model()
    refitted = assert_round_trip(model, flag_model.generate_loans(), tmp_path)
    pd.testing.assert_series_equal(refitted.rules()["flag_rate"], model.rules()["flag_rate"])


def test_round_trip_keeps_a_released_rule_set(tmp_path):
    loans = RELEASE_DIRECTORY / "loans.csv"
    assert_round_trip(sparktree.load(RELEASE_DIRECTORY / "rule-set"), pd.read_csv(loans), tmp_path, data=loans)


@pytest.mark.parametrize("weight", [None, "dti_weight"])
def test_blending_tree_is_exported_only_if_no_training_row_was_blended(weight, tmp_path):
    complete_rows, incomplete_rows = (
        rows.assign(dti_weight=1 + rows["weight"] / 7) for rows in (LOANS, INCOMPLETE_LOANS)
    )
    options = {"algorithm": "c45", "weight": weight, "max_leaves": 8}
    model = sparktree.train(complete_rows, "y", **options)
    assert_same_counts(assert_round_trip(model, complete_rows, tmp_path), model)
    assert "gets the default if it lacks a value" in model.export("toml").replace("\n# ", " ")
    with pytest.raises(sparktree.OptionError, match=r"missing value \(of dti.*fill='branch'"):
        sparktree.train(incomplete_rows, "y", **options).export("toml")


def test_blended_rows_that_leave_whole_counts_are_detected():
    rows = pd.DataFrame({"x": [1] * 5 + [9] * 5 + [None] * 2, "y": ["good"] * 5 + ["bad"] * 7})
    model = sparktree.train(rows, "y", algorithm="c45")
    assert list(model.rules()["support"]) == [6, 6]
    with pytest.raises(sparktree.OptionError, match="missing value"):
        model.export("toml")


def test_model_with_too_many_rules_is_not_exported():
    with pytest.raises(sparktree.OptionError, match=r"at most 10,000 rules.*'max_leaves'"):
        train_chain_tree(10_002, missing_branch=0)[0].export("toml")


def test_exported_rule_has_its_id_and_counts_in_a_comment():
    rows = pd.DataFrame({"loan amount": [1, 2, 3, 7, 8], "y": ["good"] * 3 + ["bad"] * 2})
    model = sparktree.train(rows, "y", algorithm="c45")
    rule_id = model.rules()["rule_id"][1]
    expected = (
        f"# Rule 2, id {rule_id}: 2 rows, 100.0% bad\n[[rules]]\nwhen = '''\"loan amount\" > 3'''\nthen = \"bad\"\n"
    )
    assert expected in model.export("toml")


@pytest.mark.parametrize("prepare", [{}, {"dti": {"edges": [0.3, 0.6]}}], ids=["raw", "binned"])
def test_moved_threshold_changes_only_its_rule(prepare, tmp_path):
    model = sparktree.train(INCOMPLETE_LOANS, "y", prepare=prepare, max_leaves=8)
    text = model.export("toml")
    edited = re.sub(r"dti > [\d.]+", "dti > 0.72", text, count=1)
    index = text[: text.index("dti > ")].count("[[rules]]") - 1
    refitted = refit_text(edited, INCOMPLETE_LOANS, tmp_path)
    old_ids, new_ids = list(model.rules()["rule_id"]), list(refitted.rules()["rule_id"])
    assert [i for i, rule_id in enumerate(old_ids) if rule_id != new_ids[i]] == [index]
    is_decided = [rule_id == new_ids[index] for rule_id in get_predictions(refitted, INCOMPLETE_LOANS, "rule_id")]
    assert is_decided == select_in_duckdb(tomllib.loads(edited)["rules"][index]["when"], INCOMPLETE_LOANS)
    assert_round_trip(refitted, INCOMPLETE_LOANS, tmp_path)


def test_rows_of_a_deleted_rule_get_the_default(tmp_path):
    model = sparktree.train(LOANS, "y")
    rule_id = model.rules().query("prediction == 'bad'")["rule_id"].iloc[0]
    edited = re.sub(rf"# Rule \d+, id {rule_id}.*\n(.+\n)+", "", model.export("toml"))
    scores = model.predict(LOANS)
    expected = scores["prediction"].mask(scores["rule_id"] == rule_id, "good")
    assert get_predictions(refit_text(edited, LOANS, tmp_path), LOANS) == list(expected)

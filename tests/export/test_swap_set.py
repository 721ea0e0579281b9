"""The swap set of `diff`, against pandas, and the diff of flag rules."""

import json

import numpy as np
import pandas as pd
import pytest

import sparktree
from tests.support.flag_model import FIVE_CLASSES, RULES, TWO_CLASSES, build_flag_model, generate_loans

OLD_RULES, NEW_RULES = ("high dti", "young"), ("old", "shadowed")


def find_flagged_rows(rows, rule_names):
    return pd.concat([RULES[name][1](rows) for name in rule_names], axis=1).any(axis=1)


def count_swap_set(rows, is_old=None, is_new=None, positive="bad", weight=None):
    """Return the expected `swap_set` of `rows`. The masks of flagged rows default to OLD_RULES and NEW_RULES."""
    is_old = find_flagged_rows(rows, OLD_RULES) if is_old is None else is_old
    is_new = find_flagged_rows(rows, NEW_RULES) if is_new is None else is_new
    weights = rows[weight] if weight else pd.Series(1.0, rows.index)
    labels = rows.get("status", pd.Series(None, rows.index, object))
    masks = {"old_only": is_old & ~is_new, "new_only": is_new & ~is_old, "both": is_old & is_new}
    expected = {"positive": positive}
    for name, mask in (masks | {"neither": ~is_old & ~is_new}).items():
        labelled_weight = weights[mask & labels.notna()].sum()
        group = {
            "n_rows": mask.sum(),
            "weight": weights[mask].sum() if weight else None,
            "share": weights[mask].sum() / weights.sum(),
            "positive_rate": weights[mask & (labels == positive)].sum() / labelled_weight if labelled_weight else None,
        }
        expected[name] = pytest.approx(group)
    return expected


def compute_swap_set(rows, old_model=None, new_model=None):
    models = (old_model or build_flag_model(OLD_RULES), new_model or build_flag_model(NEW_RULES))
    return sparktree.diff(*models, rows).to_dict()["swap_set"]


@pytest.fixture
def loans():
    """Loans with a class that no model has, and without a label in some rows."""
    rows = generate_loans(FIVE_CLASSES, 700)
    return rows.assign(status=rows["status"].mask(rows.index % 9 == 0), dti=rows["dti"].mask(rows.index % 31 == 0))


@pytest.mark.parametrize("weight", [None, "amount"])
@pytest.mark.parametrize("old_classes", [TWO_CLASSES, TWO_CLASSES[::-1], FIVE_CLASSES], ids="-".join)
def test_swap_set_matches_pandas(loans, old_classes, weight):
    models = build_flag_model(OLD_RULES, old_classes), build_flag_model(NEW_RULES, weight=weight)
    assert compute_swap_set(loans, *models) == count_swap_set(loans, weight=weight)


@pytest.mark.portable
def test_swap_set_on_spark_matches_pandas(spark, loans):
    frame = spark.createDataFrame(loans.astype(object).where(loans.notna(), None)).repartition(3)
    swap_set = compute_swap_set(frame, new_model=build_flag_model(NEW_RULES, weight="amount"))
    assert swap_set == count_swap_set(loans, weight="amount")


def test_table_without_label_or_weight_gives_counts(loans, caplog):
    rows = loans.drop(columns=["status", "amount"])
    assert compute_swap_set(rows, new_model=build_flag_model(NEW_RULES, weight="amount")) == count_swap_set(rows)
    assert caplog.text == ""


def test_label_of_another_type_is_ignored_with_a_warning(loans, caplog):
    assert compute_swap_set(loans.assign(status=1)) == count_swap_set(loans.drop(columns="status"))
    assert "'status' holds int64 values" in caplog.text


def test_missing_attribute_is_an_error(loans):
    with pytest.raises(sparktree.DataError, match="needs 'age'"):
        compute_swap_set(loans.drop(columns="age"))


def test_unparsable_weight_in_a_text_file_gives_counts_and_a_warning(loans, tmp_path, caplog):
    loans.assign(amount="pending").to_csv(tmp_path / "loans.csv", index=False)
    swap_set = compute_swap_set(tmp_path / "loans.csv", new_model=build_flag_model(NEW_RULES, weight="amount"))
    assert swap_set == count_swap_set(loans.drop(columns="status"))
    assert "row counts only. Column 'amount' must hold numbers" in caplog.text


@pytest.mark.parametrize("invalid_weight", [np.nan, -1.0, np.inf])
def test_invalid_weights_give_an_unweighted_swap_set_and_a_warning(loans, caplog, invalid_weight):
    rows = loans.assign(amount=loans["amount"].mask(loans.index < 2, invalid_weight))
    assert compute_swap_set(rows, new_model=build_flag_model(NEW_RULES, weight="amount")) == count_swap_set(rows)
    assert "in 2 of the rows, so the swap set is not weighted" in caplog.text


def test_new_models_positive_class_defines_the_flags_of_both(loans, caplog):
    swap_set = compute_swap_set(loans, new_model=build_flag_model(NEW_RULES, positive="good"))
    assert swap_set == count_swap_set(loans, is_old=~find_flagged_rows(loans, OLD_RULES), positive="good")
    assert "uses 'good', not 'bad'" in caplog.text


def test_model_without_the_positive_class_flags_no_row(loans, caplog):
    swap_set = compute_swap_set(loans, new_model=build_flag_model(NEW_RULES, FIVE_CLASSES, positive="late"))
    assert swap_set == count_swap_set(loans, is_old=pd.Series(False, loans.index), positive="late")
    assert "Only one of the models has the class 'late'" in caplog.text


def test_tree_without_a_positive_class_takes_that_of_the_other_model(loans):
    tree = sparktree.train(generate_loans(FIVE_CLASSES), "status", algorithm="c45", max_leaves=8)
    is_flagged = tree.predict(loans)["prediction"] == "bad"
    assert is_flagged.any()
    assert compute_swap_set(loans, new_model=tree) == count_swap_set(loans, is_new=is_flagged)
    model_diff = sparktree.diff(tree, tree, loans)
    assert (model_diff.swap_set, model_diff.flipped) == (None, 0)


def test_empty_table_has_no_swap_set(loans):
    assert compute_swap_set(loans[:0]) is None


def test_command_prints_the_swap_set_and_each_rules_own_rates(run_cli):
    rows = generate_loans()
    rows.to_csv("loans.csv", index=False)
    build_flag_model(OLD_RULES).save("old")
    build_flag_model(NEW_RULES).save("new")
    arguments = ("diff", "old", "new", "--data", "loans.csv")
    assert json.loads(run_cli(*arguments, "--json")[1])["swap_set"] == count_swap_set(rows)
    lines = [" ".join(line.split()) for line in run_cli(*arguments)[1].splitlines()]
    is_bad, is_old_age = rows["status"] == "bad", rows["age"] > 60
    mask = find_flagged_rows(rows, OLD_RULES) & ~find_flagged_rows(rows, NEW_RULES)
    assert lines[2:4] == [
        "flagged as bad by rows share rate of bad",
        f"old rules only {mask.sum()} {mask.mean():.1%} {is_bad[mask].mean():.1%}",
    ]
    assert (
        f"+ IF age > 60 THEN status = bad [rows {is_old_age.sum()}, flag rate {is_old_age.mean():.1%}, "
        f"precision {is_bad[is_old_age].mean():.1%}, recall {is_old_age[is_bad].mean():.1%}]"
    ) in lines


def test_reordered_flag_rules_are_unchanged(loans):
    """In the first order, the rule "shadowed" decides no row."""
    rule_names = ("high dti", "young", "shadowed")
    model_diff = sparktree.diff(build_flag_model(rule_names), build_flag_model(rule_names[::-1]), loans)
    assert model_diff.summary == (
        "0 rules added, 0 removed, 0 changed and 4 unchanged. The prediction differs on 0.00% of the rows compared."
    )
    assert model_diff.to_dict()["rules"]["reordered"] is False

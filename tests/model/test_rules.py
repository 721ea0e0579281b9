"""The rule table and its text."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sparktree
from tests.support.missing_branches import build_tree_model
from tests.support.sales import DEAL


@pytest.fixture
def ages():
    age = np.repeat(np.arange(20, 60), 5)
    return pd.DataFrame({"age": age, "buys": np.where((age > 30) & (age <= 40), "yes", "no")})


def test_sales_rule_table_has_expected_columns_and_rules(sales):
    model = sparktree.train(sales, DEAL, algorithm="id3")
    rules = model.rules()
    assert list(rules.columns) == [
        *("rule_id", "rule", "predicate", "conditions", "prediction"),
        *("support", "errors", "confidence", "lift", "counts", "position"),
        *("positive_rate", "positive_lift", "matches_missing"),
        *("flag_rate", "precision", "recall", "cumulative_flag_rate", "cumulative_precision", "cumulative_recall"),
    ]
    assert list(zip(rules["rule"], rules["support"], strict=True)) == [
        ("IF 信用等级 = 一般 THEN 达成交易 = Y", 4),
        ("IF 信用等级 = 好 AND 来访次数 = 多 THEN 达成交易 = N", 2),
        ("IF 信用等级 = 好 AND 来访次数 = 少 THEN 达成交易 = Y", 3),
        ("IF 信用等级 = 好 AND 来访次数 not in (多, 少) THEN 达成交易 = Y", 0),
        ("IF 信用等级 = 差 AND 购买性质 = 个人购买 THEN 达成交易 = Y", 2),
        ("IF 信用等级 = 差 AND 购买性质 = 非个人购买 THEN 达成交易 = N", 3),
        ("IF 信用等级 = 差 AND 购买性质 not in (个人购买, 非个人购买) THEN 达成交易 = N", 0),
        ("IF 信用等级 not in (一般, 好, 差) THEN 达成交易 = Y", 0),
    ]
    assert rules["lift"][:2].tolist() == pytest.approx([14 / 9, 14 / 5])
    assert rules["counts"][1].tolist() == [2, 0]
    assert [line.split("  [")[0] for line in model.rules_text().splitlines()] == list(
        rules["rule"][rules["support"] > 0]
    )


def test_rules_report_errors_and_confidence(sales):
    rules = sparktree.train(sales, DEAL, algorithm="id3", max_depth=1).rules()
    assert rules["errors"].tolist() == [0, 2, 2, 0]
    assert rules["confidence"].tolist() == pytest.approx([1, 3 / 5, 3 / 5, 9 / 14])


def test_repeated_splits_on_an_attribute_merge_into_one_condition(ages):
    rule = sparktree.train(ages, "buys", algorithm="c45").rules().query("prediction == 'yes'").squeeze()
    assert rule["rule"] == "IF 30 < age <= 40 THEN buys = yes"
    assert rule["predicate"] == "`age` > 30 AND `age` <= 40"
    assert list(rule["conditions"]) == [
        {"attribute": "age", "operator": "range", "lower": 30, "upper": 40, "values": None}
    ]


def test_empty_branches_and_unseen_values_share_one_rule():
    rows = pd.DataFrame({"colour": ["red"] * 3 + ["blue"] * 2, "y": [1, 1, 1, 0, 0]})
    model = sparktree.train(rows, "y", algorithm="c45", categories={"colour": ["red", "green", "blue", "grey"]})
    fallback_rule = model.rules().iloc[-1]
    assert (len(model.rules()), fallback_rule["rule"], fallback_rule["support"]) == (
        3,
        "IF colour not in (red, blue) THEN y = 1",
        0,
    )
    predictions = model.predict(pd.DataFrame({"colour": ["green", "grey", "pink"]}))
    assert predictions["rule_id"].tolist() == [fallback_rule["rule_id"]] * 3
    assert predictions["probability"].tolist() == [[0.4, 0.6]] * 3


def test_tree_with_missing_branches_has_one_rule_per_leaf():
    assert [rule.partition(" THEN")[0] for rule in build_tree_model().rules()["rule"]] == [
        "IF id is not missing AND (x <= 1.5 or missing) AND city in (Oslo, Bern)",
        "IF id is not missing AND (x <= 1.5 or missing) AND city = Rome",
        "IF id is not missing AND (x <= 1.5 or missing) AND (city = Lima or missing)",
        "IF id is not missing AND x > 1.5 AND (job = clerk or missing)",
        "IF id is not missing AND x > 1.5 AND job not in (clerk)",
        "IF id is missing AND job is not missing",
        "IF id is missing AND job is missing",
    ]


def test_an_unchanged_rule_keeps_its_id(ages):
    before = sparktree.train(ages, "buys", algorithm="c45").rules()
    # More rows, floats for integers, another column, another class, and another order of splits.
    extended = pd.concat([ages, *[ages[ages["age"] <= 30]] * 4, pd.DataFrame({"age": [70] * 30, "buys": "maybe"})])
    extended = extended.astype({"age": float}).assign(constant=1).iloc[:, ::-1]
    after = sparktree.train(extended, "buys", algorithm="c45").rules()
    same_text = before.merge(after, on="rule")
    assert len(same_text) == 2
    assert set(same_text["rule_id_x"]) == set(same_text["rule_id_y"]) == set(before["rule_id"]) & set(after["rule_id"])


def test_a_rules_id_depends_on_its_class(ages):
    inverted = ages.assign(buys=ages["buys"].map({"yes": "no", "no": "yes"}))
    assert not set(sparktree.train(ages, "buys").rules()["rule_id"]) & set(
        sparktree.train(inverted, "buys").rules()["rule_id"]
    )


def test_a_single_leaf_has_one_rule():
    rules = sparktree.train(pd.DataFrame({"x": [1, 2], "y": "a"}), "y").rules()
    assert rules[["rule", "predicate", "support"]].to_numpy().tolist() == [["IF TRUE THEN y = a", "TRUE", 2]]


@given(st.lists(st.text(), min_size=2, max_size=5, unique=True), st.text().filter(lambda name: name != "y"))
def test_any_text_keeps_one_line_and_one_id_per_rule(values, name):
    model = sparktree.train(pd.DataFrame({name: values, "y": range(len(values))}), "y", algorithm="id3")
    assert len(model.rules_text().splitlines()) == len(str(model).splitlines()) - 1 == len(values)
    assert model.rules()["rule_id"].is_unique
    assert [list(conditions[0]["values"]) for conditions in model.rules()["conditions"][:-1]] == [
        [value] for value in sorted(values)
    ]


def test_large_tree_prints_only_its_highest_weight_branches():
    model = sparktree.train(
        pd.DataFrame({"code": [f"c{index}" for index in range(500)], "y": np.arange(500) % 2}),
        "y",
        algorithm="id3",
        keep="code",
    )
    assert len(str(model).splitlines()) < 70
    assert "440 more branches" in str(model)
    assert len(model.text().splitlines()) == 501

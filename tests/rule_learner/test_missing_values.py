"""Tests rule sets under the algorithm auto: their conditions on missing values, their text and their probabilities."""

import re

import numpy as np
import pandas as pd
import pytest

import sparktree
from tests.support.random_cases import generate_random_case


def match_condition_text(text, frame):
    """Return the name of the attribute in the condition `text`, and the mask of the rows of `frame` that satisfy it."""
    if match := re.fullmatch(r"\((.*) or missing\)", text):
        name, mask = match_condition_text(match[1], frame)
        return name, mask | frame[name].isna()
    if match := re.fullmatch(r"(\w+) is (not )?missing", text):
        return match[1], frame[match[1]].isna() != bool(match[2])
    if match := re.fullmatch(r"(\w+) (=|in|not in) \(?(.*?)\)?", text):
        column = frame[match[1]]
        return match[1], column.notna() & (column.isin(match[3].split(", ")) != (match[2] == "not in"))
    return re.search(r"\b[ab]\d", text)[0], frame.eval(text)


def find_first_text_matches(model, frame):
    """Return the id of the first rule of `model` whose text each row of `frame` satisfies."""
    rules = model.rules()
    rule_ids = pd.Series(rules["rule_id"].iloc[-1], frame.index)
    for rule_id, text in list(zip(rules["rule_id"], rules["rule"], strict=True))[-2::-1]:
        condition_texts = re.fullmatch(r"IF (.*) THEN .*", text)[1].split(" AND ")
        names, masks = zip(*(match_condition_text(condition, frame) for condition in condition_texts), strict=True)
        assert len(set(names)) == len(names)
        rule_ids[np.all(masks, axis=0)] = rule_id
    return rule_ids


@pytest.mark.parametrize("seed", range(24))
def test_rule_text_decides_rows_with_missing_and_new_values(seed, tmp_path):
    case, rng = generate_random_case(seed, row_count=600), np.random.default_rng(seed)
    frame = case.table.to_pandas().drop(columns="weight", errors="ignore")
    frame["a0"] = frame["a0"].mask((frame["y"] == "c0") & (rng.random(600) < 0.3 * (seed % 2)))
    options = [{}, {"group_values": False}, {"prepare": {"a0": {"fill": "fractional"}}}, {"objective": "accuracy"}]
    model = sparktree.train(frame, "y", rule_set=True, **options[seed // 2 % 4])

    training_counts = find_first_text_matches(model, frame[frame["y"].notna()]).value_counts()
    supports = model.rules().set_index("rule_id")["support"]
    assert supports[supports > 0].to_dict() == training_counts.to_dict()

    new_frame = frame.drop(columns="y")
    for name in case.options["categories"]:
        new_frame[name] = new_frame[name].mask(rng.random(600) < 0.2, "new")
    new_frame = new_frame.mask(rng.random(new_frame.shape) < 0.2)
    expected_ids = find_first_text_matches(model, new_frame).tolist()
    assert model.predict(new_frame)["rule_id"].tolist() == expected_ids
    if seed < 8:
        model.save(tmp_path)
        assert sparktree.load(tmp_path).predict(new_frame)["rule_id"].tolist() == expected_ids


def list_rules(values, classes):
    """Return the rules for 40 rows of each of `values` with its element of `classes`, as text."""
    frame = pd.DataFrame({"x": values, "y": list(classes)}).loc[np.arange(len(values)).repeat(40)]
    return sparktree.train(frame, "y", rule_set=True).rules()["rule"].tolist()


@pytest.mark.parametrize(
    ("values", "classes", "expected_rule"),
    [
        ([1, 2, 3, None], "aaab", "IF x is missing THEN y = b"),
        (["p", "q", "r", None], "aaab", "IF x is missing THEN y = b"),
        ([1, 2, 3, 4, 5, None], "baaaab", "IF (x <= 1 or missing) THEN y = b"),
        ([1, 2, 3, 4, 5, None], "aaaabb", "IF (x > 4 or missing) THEN y = b"),
        (["p", "q", "r", "s", None], "baaab", "IF (x = p or missing) THEN y = b"),
    ],
)
def test_rare_class_with_missing_values_gets_one_rule(values, classes, expected_rule):
    assert [rule for rule in list_rules(values, classes) if rule.endswith("y = b")] == [expected_rule]


def test_default_branch_lists_its_values_if_that_is_shorter():
    rules = list_rules([*"pppppppp", *"qrst"], "aaaaaaaabbbb")
    assert "IF x = p THEN y = a" in rules


@pytest.mark.parametrize("options", [{}, {"objective": "accuracy"}, {"max_depth": 0}], ids=str)
def test_probabilities_are_between_zero_and_one_exclusive(options):
    frame = pd.DataFrame({"x": range(200), "y": ["a"] * 150 + ["b"] * 50})
    model = sparktree.train(frame, "y", rule_set=True, classes=["a", "b", "absent"], **options)
    probabilities = np.array(model.predict(frame)["probability"].tolist())
    assert 0 < probabilities.min() <= probabilities.max() < 1
    assert probabilities.sum(axis=1) == pytest.approx(1)

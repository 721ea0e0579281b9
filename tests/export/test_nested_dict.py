"""`to_dict` and the notebook view show where missing and new values go."""

import json
import re
from html import unescape

import pytest

import sparktree
from tests.support.agreement_cases import build_probe_rows, generate_auto_rows
from tests.support.missing_branches import build_rule_set_model, build_tree_model


def find_leaf(node, row):
    """Return the leaf below the dictionary `node` that `row` reaches, reading the keys as docs/usage.md describes."""
    while "children" in node:
        value = row[node["attribute"]]
        if value is None or value != value:
            child_index = node["missing_child"]
        elif node.get("is_missingness_split"):
            child_index = 0
        elif "threshold" in node:
            child_index = int(value > node["threshold"])
        else:
            groups = node.get("groups") or [[category] for category in node["values"]]
            child_index = next((index for index, group in enumerate(groups) if value in group), node["default_child"])
        node = node["children"][child_index]
    return node


def get_notebook_text(model):
    return unescape(re.sub("<[^>]*>", "", model._repr_html_()))


def test_splits_name_their_missing_and_default_children():
    root = json.loads(json.dumps(build_tree_model().to_dict(), allow_nan=False))
    x_split, job_missingness_split = root["children"]
    split_keys = {"is_missingness_split", "threshold", "values", "groups", "missing_child", "default_child"}
    assert [
        {key: node[key] for key in split_keys & set(node)}
        for node in (root, x_split, job_missingness_split, *x_split["children"])
    ] == [
        {"is_missingness_split": True, "missing_child": 1},
        {"threshold": 1.5, "missing_child": 0},
        {"is_missingness_split": True, "missing_child": 1},
        {"values": ["Oslo", "Rome", "Lima"], "missing_child": 2, "default_child": 0},
        {"groups": [["clerk"], ["cook", "nurse"]], "missing_child": 0, "default_child": 1},
    ]


@pytest.mark.parametrize("seed", [0, 1, 2, 5, 7, 11])
def test_following_the_dictionary_agrees_with_predict(seed):
    rows, options = generate_auto_rows(seed)
    model = sparktree.train(rows, **options)
    root = model.to_dict()
    for row in model.predict(build_probe_rows(model, rows, seed)).to_pylist():
        leaf = find_leaf(root, row)
        assert (leaf["class"], leaf.get("probability", row["probability"])) == (row["prediction"], row["probability"])


def test_notebook_gives_the_rate_of_the_positive_class():
    assert "job is not missing → good (10 rows, 10.0% bad, node 5)" in get_notebook_text(build_tree_model())


@pytest.mark.parametrize("build_model", [build_tree_model, build_rule_set_model])
def test_notebook_shows_conditions_on_missing_values(build_model):
    text = get_notebook_text(build_model())
    assert ("id is missing" in text, "(x <= 1.5 or missing)" in text) == (True, True)

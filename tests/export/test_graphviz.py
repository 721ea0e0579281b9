"""The DOT and SVG exports. The tests check the SVG that Graphviz renders from the DOT."""

import re
import shutil
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import sparktree
from sparktree.export import graphviz
from tests.support.environment import ROOT
from tests.support.missing_branches import build_rule_set_model, build_tree_model
from tests.support.special_characters import DISPLAY_NAME, DISPLAY_TEXTS, LABEL

requires_dot = pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")


def get_svg_texts(model):
    """Return the text lines of each node, each edge and the caption in the SVG of `model`, by element title."""
    groups = ElementTree.fromstring(model.export("svg")).iterfind(".//{*}g")
    return {
        group.find("{*}title").text: [text.text.replace("\xa0", " ").strip() for text in group.findall("{*}text")]
        for group in groups
    }


@requires_dot
def test_sales_tree_shows_its_nodes_and_transforms(run_cli, tmp_path):
    run_cli("train", "--config", ROOT / "conf" / "sales.toml", "--out", "model")
    texts = get_svg_texts(sparktree.load(tmp_path / "model"))
    assert texts["0"] == ["信用等级", "any other value: Y", "14 rows, node 0"]
    assert (texts["0->1"], texts["1"]) == (
        ["= 一般"],
        ["达成交易 = Y", "4 rows, confidence 100.0%", "N: rate 0.0%", "node 1"],
    )
    assert {"来访次数: bands 少 <= 3, 多 above", "个人购买 stands for 个人, 家庭"} <= set(texts["model"])
    assert "交易额" not in "".join(texts["model"])  # binned, but never tested


@requires_dot
def test_edges_name_missing_values_and_boxes_name_the_default_branch():
    texts = get_svg_texts(build_tree_model())
    assert [texts[edge] for edge in ("0->1", "0->2", "1->3", "1->4")] == [
        ["is not missing"],
        ["is missing"],
        ["<= 1.5 or missing"],
        ["> 1.5"],
    ]
    assert (texts["0"], texts["3"][:2]) == (["id", "110 rows, node 0"], ["city", "any other value: node 7"])
    assert texts["model"][1:] == ["A missing value takes the branch that says so, or else the one with most rows."]


def test_caption_names_the_attributes_that_are_blended():
    rows = pd.DataFrame({"a": [0, 0, 1, 1] * 5, "b": [0, 1, 1, 1] * 5, "y": [0, 1, 2, 2] * 5})
    model = sparktree.train(rows, "y", prune="none", prepare={"b": {"fill": "fractional"}})
    assert "A row with no value for b goes down every branch" in model.export("dot")


def test_rule_set_shows_its_conditions_on_missing_values():
    dot = build_rule_set_model().export("dot")
    assert "IF id is missing\\lAND (x <= 1.5 or missing)" in dot
    assert "A missing value satisfies only a condition" in dot


def test_dot_keeps_every_digit_and_needs_no_graphviz(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    model = sparktree.train(pd.DataFrame({"x": [0.1 + 0.2, 1.0] * 3, "y": [0, 1] * 3}), "y", algorithm="c45")
    assert '0 -> 1 [label=" <= 0.30000000000000004\\n"]' in model.export("dot")
    with pytest.raises(sparktree.SparktreeError, match="Install Graphviz"):
        model.export("svg")


@requires_dot
def test_special_characters_are_escaped(special_character_model):
    lines = [line for element_lines in get_svg_texts(special_character_model).values() for line in element_lines]
    assert {f"{LABEL} = {text}" for text in DISPLAY_TEXTS.values()} <= set(lines)
    assert f"{DISPLAY_NAME}: 13 values mapped to 13" in lines
    assert special_character_model.is_rule_set or {f"= {text}" for text in DISPLAY_TEXTS.values()} <= set(lines)


@requires_dot
def test_large_category_subset_is_drawn_in_full_or_rejected(monkeypatch):
    codes = np.arange(30_000) % 3000
    rows = pd.DataFrame({"shop": [f"shop_number_{code}" for code in codes], "y": codes < 1500})
    model = sparktree.train(rows, "y", max_leaves=2, keep="shop")
    texts = get_svg_texts(model)
    assert sorted(re.findall(r"shop_\w+", " ".join(texts["0->1"] + texts["0->2"]))) == sorted(set(rows["shop"]))
    monkeypatch.setattr(graphviz, "MAX_DRAWN_CHARACTERS", 10_000)
    with pytest.raises(sparktree.OptionError, match=r"too many values.*max_leaves"):
        model.export("svg")


def test_large_tree_is_rejected_as_svg_but_not_as_dot():
    model = sparktree.train(pd.DataFrame({"x": np.arange(2001), "y": np.arange(2001) % 2}), "y", algorithm="id3")
    with pytest.raises(sparktree.OptionError, match=r"4,001 boxes.*max_leaves"):
        model.export("svg")
    assert model.export("dot").count(" -> ") == 4000


@requires_dot
def test_a_rule_set_is_a_chain_that_ends_in_its_default():
    model = sparktree.train(ROOT / "examples" / "synthetic-cases.csv", "case_type", max_rules=3)
    texts, (*rules, default) = get_svg_texts(model), model.rules()["rule"]
    assert len(rules) > 1
    for number, rule in enumerate(rules, 1):
        assert f"{' '.join(texts[f'rule{number}'][1:])} THEN {texts[f'outcome{number}'][0]}" == rule
        assert (texts[f"rule{number}->outcome{number}"], texts[f"rule{number}->rule{number + 1}"]) == (["yes"], ["no"])
    assert f"OTHERWISE {texts[f'outcome{len(rules) + 1}'][0]}" == default

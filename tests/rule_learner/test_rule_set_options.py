"""Tests that implied options do not depend on a value's representation, and that `min_cases` applies to each rule."""

import numpy as np
import pandas as pd
import pytest

import sparktree
from benchmarks.generate import generate_table


@pytest.mark.parametrize("option", ["rule_set", "group_values"])
@pytest.mark.parametrize(
    ("representation", "value"),
    [(text, False) for text in ("False", "FALSE", "no", "off", "0", "f", "n", 0.0)] + [("True", True), ("on", True)],
)
def test_boolean_representation_does_not_change_the_implied_options(sales, option, representation, value):
    label = sales.columns[-1]
    expected = sparktree.train(sales, label, **{option: value})
    assert sparktree.train(sales, label, **{option: representation}).options == expected.options


@pytest.mark.parametrize("representation", ["3", 3.0, " 3 "])
def test_integer_representation_does_not_change_the_implied_options(sales, representation):
    assert sparktree.train(sales, sales.columns[-1], max_rules=representation).options["max_leaves"] == 32 * 3


def test_invalid_boolean_is_rejected_with_the_option_name(sales):
    with pytest.raises(sparktree.OptionError, match="'rule_set' cannot be 'maybe'"):
        sparktree.train(sales, sales.columns[-1], rule_set="maybe")


@pytest.mark.parametrize("min_cases", [30, 200])
@pytest.mark.parametrize(
    "options", [{}, {"max_rules": 8}, {"objective": "ranking"}, {"class_weight": "balanced"}], ids=str
)
@pytest.mark.parametrize("seed", range(3))
def test_each_rule_decides_at_least_min_cases(seed, options, min_cases):
    table = generate_table(4000, seed=seed, missing=0.05 * seed).to_pandas()
    model = sparktree.train(table, "label", rule_set=True, min_cases=min_cases, **options)
    decided_counts = model.predict(table)["rule_id"].value_counts()
    assert len(decided_counts) > 2
    assert decided_counts.min() >= min_cases
    supports = pd.Series(np.array(model.rules()["support"]), model.rules()["rule_id"])
    assert supports[supports > 0].to_dict() == pytest.approx(decided_counts.to_dict())

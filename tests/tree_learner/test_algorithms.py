"""Tests worked examples of ID3, C4.5 and C4.5-W, and the defaults that differ from J48."""

import numpy as np
import pandas as pd
import pytest

import sparktree
from benchmarks.generate import generate_table
from tests.support.sales import DEAL, SALES_TREE


def compute_accuracy(model, table):
    return np.mean(np.asarray(model.predict(table)["prediction"]) == np.asarray(table[model.label]))


def iter_split_nodes(model):
    pending = [model.to_dict()]
    while pending:
        node = pending.pop()
        if "children" in node:
            pending += node["children"]
            yield node


@pytest.mark.parametrize(
    ("attribute", "gain"), [("信用等级", 0.2467), ("购买性质", 0.0903), ("交易额", 0.0292), ("来访次数", 0.0481)]
)
def test_sales_gains(sales, attribute, gain):
    root = sparktree.train(sales[[attribute, DEAL]], DEAL, algorithm="id3").to_dict()
    assert root["gain"] == pytest.approx(gain, abs=5e-5)


def test_sales_entropy(sales):
    table_with_label_copy = sales.assign(copy=sales[DEAL])
    assert sparktree.train(table_with_label_copy, DEAL, algorithm="id3").to_dict()["gain"] == pytest.approx(
        0.9403, abs=5e-5
    )


def test_sales_id3_tree(sales):
    assert str(sparktree.train(sales, DEAL, algorithm="id3")) == SALES_TREE


def test_sales_gain_ratio(sales):
    root = sparktree.train(sales[["交易额", DEAL]], DEAL, algorithm="id3").to_dict()
    assert root["gain"] / root["gain_ratio"] == pytest.approx(1.557, abs=5e-4)


def test_c45w_with_w_of_0_equals_c45():
    table = generate_table(20_000, seed=5, missing=0.05)
    c45_model = sparktree.train(table, "label", algorithm="c45")
    assert sparktree.train(table, "label", algorithm="c45w", w=0).to_dict() == c45_model.to_dict()
    assert sparktree.train(table, "label", algorithm="c45w").fingerprint != c45_model.fingerprint


@pytest.fixture
def offenders():
    """Return the table of the worked example in docs/algorithms.md."""
    repeats_in_20 = {"male": (18, 18, 16, 4), "female": (16, 4, 2, 2)}
    rows = [
        (sex, age, ("north", "south")[i % 2], "yes" if i < repeat_count else "no")
        for sex, repeat_counts in repeats_in_20.items()
        for age, repeat_count in zip(("18-25", "26-35", "36-50", "over 50"), repeat_counts, strict=True)
        for i in range(20)
    ]
    return pd.DataFrame(rows, columns=["sex", "age", "place", "repeat"])


@pytest.mark.parametrize(
    ("options", "expected_attribute"),
    [
        ({"algorithm": "c45"}, "sex"),
        ({"w": 0}, "sex"),
        ({"algorithm": "c45w"}, "age"),
        ({"w": {"age": -0.7}}, "age"),
        ({"w": {"sex": -0.7}}, "sex"),
    ],
)
def test_w_changes_the_root_split(offenders, options, expected_attribute):
    assert sparktree.train(offenders, "repeat", **options).to_dict()["attribute"] == expected_attribute


def test_threshold_is_a_data_value_or_the_midpoint():
    table = pd.DataFrame({"x": [1, 2, 3, 10, 20, 30, 4], "y": ["a", "a", "a", "b", "b", "b", None]})
    assert (
        sparktree.train(table, "y", algorithm="c45").to_dict()["threshold"] == 4
    )  # the value of a row with a missing label is a valid threshold too
    assert sparktree.train(table, "y", threshold_at="midpoint").to_dict()["threshold"] == 6.5


def test_dense_scores_are_split_exactly():
    score = np.random.default_rng(0).random(2_000_000)
    table = pd.DataFrame({"score": score, "y": score > 0.7})
    model = sparktree.train(table, "y", threshold_at="value")
    assert (model.n_leaves, compute_accuracy(model, table)) == (2, 1)
    assert model.to_dict()["threshold"] == score[score <= 0.7].max()
    assert sparktree.train(table, "y", compat="j48").n_leaves == 1


def test_rare_large_amounts_are_split_exactly():
    amount = (np.random.default_rng(0).random(2_000_000) * 10_002).round(2)
    table = pd.DataFrame({"amount": amount, "y": amount > 9999.99})
    assert table["y"].mean() == pytest.approx(1 / 5000, rel=0.15)
    model = sparktree.train(table, "y")
    assert (model.n_leaves, compute_accuracy(model, table)) == (2, 1)


def test_min_cases_holds_for_numeric_branches():
    table = generate_table(100_000, seed=6).to_pandas()
    table.loc[table["x0"] > 2.7, "label"] = "rare"  # about 350 rows

    def get_min_branch_weight(**options):
        nodes = iter_split_nodes(sparktree.train(table, "label", min_cases=1000, **options))
        return min(child["weight"] for node in nodes if "threshold" in node for child in node["children"])

    assert get_min_branch_weight() >= 1000 > get_min_branch_weight(compat="j48")


@pytest.mark.parametrize("row_count", [5_000, 20_000, 200_000])
@pytest.mark.parametrize(("seed", "algorithm"), [(7, "auto"), (8, "c45")])
def test_a_random_column_of_4000_categories_does_not_lower_accuracy(row_count, seed, algorithm):
    rng = np.random.default_rng(seed)
    training_table, test_table = (
        generate_table(size, seed, part).to_pandas() for part, size in enumerate([row_count, 100_000])
    )
    baseline_accuracy = compute_accuracy(sparktree.train(training_table, "label", algorithm=algorithm), test_table)
    for table in (training_table, test_table):
        table["code"] = rng.integers(4000, size=len(table)).astype(str)
    assert (
        compute_accuracy(sparktree.train(training_table, "label", algorithm=algorithm), test_table)
        > baseline_accuracy - 0.005
    )


@pytest.mark.parametrize("algorithm", ["auto", "c45"])
def test_informative_column_of_4000_categories_is_selected(algorithm):
    rng = np.random.default_rng(0)
    code = rng.integers(4000, size=100_000)
    table = pd.DataFrame({"x": rng.random(len(code)), "code": [f"c{number}" for number in code]})
    table["y"] = (code % 2 == 0) ^ (rng.random(len(code)) < 0.1)
    assert sparktree.train(table, "y", algorithm=algorithm).to_dict()["attribute"] == "code"


def test_fractional_instances_conserve_weight():
    model = sparktree.train(generate_table(20_000, seed=9, missing=0.3), "label", algorithm="c45", prune="none")
    assert model.depth > 5
    assert model.rules()["support"].sum() == pytest.approx(20_000, abs=1e-5)


def test_weighted_rows_equal_repeated_rows():
    table = generate_table(3000, seed=10).to_pandas().filter(regex="^t|label")
    table["n"] = np.random.default_rng(0).integers(1, 4, size=len(table))
    repeated = table.loc[table.index.repeat(table["n"])].drop(columns="n")
    assert sparktree.train(table, "label", weight="n").to_dict() == sparktree.train(repeated, "label").to_dict()


def test_weights_that_sum_to_1_still_give_a_tree(sales):
    weighted = sparktree.train(sales.assign(share=1 / 14), DEAL, weight="share", algorithm="id3")
    assert str(weighted) == SALES_TREE


@pytest.mark.parametrize("algorithm", ["auto", "c45"])
def test_tree_of_depth_2000_is_preserved_by_pruning_and_raising(algorithm):
    x = np.arange(2001 * 30)
    table = pd.DataFrame({"x": x, "y": x // 30 % 2})
    model = sparktree.train(table, "y", algorithm=algorithm)
    assert (model.depth, compute_accuracy(model, table)) == (2000, 1)


def test_infinite_and_extreme_values_are_split():
    x = np.repeat([-np.inf, -1.7e308, -1.6e308, 5e-324, 1e-323, 1.6e308, 1.7e308, np.inf], 4)
    table = pd.DataFrame({"x": x, "y": np.arange(len(x)) // 4})
    for options in ({}, {"subtree_rows": 0}, {"threshold_at": "midpoint"}):
        assert compute_accuracy(sparktree.train(table, "y", algorithm="id3", **options), table) == 1

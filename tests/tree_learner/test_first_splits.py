"""The option `first_splits`."""

import itertools

import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeClassifier

import sparktree
from sparktree.errors import SparktreeError
from tests.support.constraints import generate_applications

APPLICATIONS = generate_applications(600)
USELESS_NAMES = ["noise", "region"]


def train(rows=APPLICATIONS, first_splits=USELESS_NAMES, **options):
    return sparktree.train(rows, "status", first_splits=first_splits, **options)


def list_level_names(model, level_count):
    """Return the set of split attributes at each of the top `level_count` levels, with None for an impure leaf."""
    tree = model._classifier
    names = np.array([*(column.name for column in tree.schema.attributes), None])[tree.attribute]
    is_impure = tree.class_counts.min(axis=1) > 0
    return [set(names[level][is_impure[level]]) for level in [slice(0, 1), *tree.iterate_levels()][:level_count]]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"algorithm": "c45"},
        {"algorithm": "id3"},
        {"compat": "j48"},
        {"algorithm": "c45w", "objective": "ranking"},
        {"prune": "pessimistic"},
        {"prune": "reduced_error"},
        {"prune": "cost_complexity"},
        {"max_leaves": 4},
        {"max_depth": 2},
        {"min_gain": 0.9},
        {"monotone": {"noise": "increasing"}},
    ],
    ids=str,
)
def test_useless_attributes_keep_their_levels(options):
    model = train(**options)
    assert list_level_names(model, 2) == [{"noise"}, {"region"}]


def test_levels_are_kept_when_max_leaves_stops_growth_early():
    rows = generate_applications(12_000)
    rows["noise"] = np.arange(len(rows)) < 60  # a branch whose loss is far too low to be split under `max_leaves`
    assert list_level_names(train(rows, max_leaves=5), 2) == [{"noise"}, {"region"}]


@pytest.mark.parametrize("algorithm", ["auto", "c45"])
def test_tree_is_independent_of_subtree_rows(algorithm, small_passes):
    assert len({str(train(algorithm=algorithm, subtree_rows=rows)) for rows in (40, 200, None)}) == 1


def test_threshold_is_the_best_even_under_its_penalty():
    rows = APPLICATIONS.dropna()
    stump = DecisionTreeClassifier(criterion="entropy", max_depth=1, min_samples_leaf=0.05)
    expected_count = stump.fit(rows[["noise"]], rows["status"]).tree_.n_node_samples[1]
    assert train(rows, "noise")._classifier.weight[1] == expected_count


def test_naming_the_usual_root_changes_nothing():
    model = train(first_splits=[])
    assert str(train(first_splits=[*list_level_names(model, 1)[0]])) == str(model)


@pytest.mark.parametrize("values", [[0, 1], range(40), "abcd"], ids=["flag", "number", "nominal"])
def test_attribute_without_any_gain_is_split_evenly(values, small_bins):
    rows = pd.DataFrame(list(itertools.product(values, [0, 1])) * 3, columns=["a", "b"])
    rows["status"] = rows["a"].isin(list(values)[: len(values) // 2]) ^ (rows["b"] == 1)
    model = train(rows, "a")
    assert model._classifier.n_leaves == 4
    assert (model.predict(rows)["prediction"] == rows["status"]).all()


def test_attribute_that_is_constant_in_a_node_gives_way_to_the_next():
    rows = APPLICATIONS.assign(is_secured=APPLICATIONS["product"] == "home")
    rows["collateral"] = np.where(rows["is_secured"], rows["noise"], 0.0)
    model = train(rows, ["is_secured", "collateral", "region"])
    assert list_level_names(model, 2) == [{"is_secured"}, {"collateral", "region"}]


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"first_splits": ["constant"]}, "'constant', which cannot split the root: its values"),
        ({"first_splits": ["dti", "constant"]}, "'constant', which cannot split the root"),
        ({"rows": APPLICATIONS.assign(status="good")}, "all rows have one class"),
        ({"first_splits": ["product"], "max_leaves": 3, "group_values": False}, "more values than 'max_leaves'"),
        ({"max_leaves": 3}, "'max_leaves' is 3, but 'first_splits' gives 4 leaves"),
        ({"max_depth": 1}, "'max_depth' is 1, but 'first_splits' needs 2"),
        ({"rule_set": True}, "a rule set has none"),
    ],
)
def test_impossible_levels_are_refused(options, expected_message):
    with pytest.raises(SparktreeError, match=expected_message):
        train(**{"rows": APPLICATIONS.dropna().assign(constant=1)} | options)

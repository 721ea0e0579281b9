"""Tests how flag rules are brought back within their limits on other rows."""

import numpy as np
import pandas as pd
import pytest

import sparktree
from sparktree.api.model import Model, create_source
from sparktree.flag_learner.limits import enforce_flag_limits
from sparktree.tree_learner.context_builder import build_training_context
from sparktree.tree_learner.objective import build_objective
from sparktree.workflows.refit import parse_stored_options
from sparktree.workflows.train import reload_training_dataset


@pytest.fixture(scope="module")
def cases():
    """Two disjoint segments: 10% of the rows have a product of a or b, and 10% of the rest have a score over 90."""
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(
        {"product": rng.choice(list("abcdefghijklmnopqrst"), 8000), "score": rng.integers(1, 101, 8000)}
    )
    rates = np.select([rows["product"] == "a", rows["product"] == "b", rows["score"] > 90], [0.95, 0.7, 0.5], 0.0)
    return rows.assign(is_bad=rng.random(len(rows)) < rates)


@pytest.fixture(scope="module")
def model(cases):
    model = sparktree.train(cases, "is_bad", max_flag_rate=0.25)
    assert list_conditions(model) == ["product in (a, b)", "score > 90"]
    return model


def list_conditions(model):
    return [rule.removeprefix("IF ").split(" THEN")[0] for rule in model.rules()["rule"][:-1]]


def enforce_limits(model, rows, **limits):
    options = parse_stored_options(model.options | limits)
    with reload_training_dataset(create_source(rows, {}), model._classifier.schema, options) as preprocessed:
        context = build_training_context(preprocessed, options, build_objective(preprocessed, options))
        return Model(enforce_flag_limits(model._classifier, preprocessed.dataset, context, None, options), {})


@pytest.mark.parametrize(
    ("limits", "expected_conditions"),
    [
        ({}, ["product in (a, b)", "score > 90"]),
        # The rules flag 1,565 rows, 1,403 with a threshold of 92, and 1,324 with 93. The headroom is 40 rows.
        ({"max_flag_rate": 1450 / 8000}, ["product in (a, b)", "score > 92"]),
        ({"max_flag_rate": 1430 / 8000}, ["product in (a, b)", "score > 93"]),
        ({"max_flag_rate": 0.1}, ["product = a"]),
        ({"min_precision": 0.6}, ["product in (a, b)"]),
        ({"min_cases": 760}, ["product in (a, b)"]),
    ],
)
def test_limits_change_as_little_as_they_must(model, cases, limits, expected_conditions):
    assert list_conditions(enforce_limits(model, cases, **limits)) == expected_conditions


def test_rules_are_reordered_when_the_other_becomes_riskier(model, cases):
    changed = cases.assign(is_bad=cases["is_bad"] | (cases["score"] > 90))
    assert list_conditions(enforce_limits(model, changed)) == ["score > 90", "product in (a, b)"]

"""Prediction and the exports give the classes that a model fixes, and not those that its counts would select."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import sparktree
from tests.support.exports import DuckDB, Python
from tests.support.flag_model import FIVE_CLASSES, RULES, TWO_CLASSES, build_flag_model, generate_loans

pytestmark = pytest.mark.parametrize("classes", [TWO_CLASSES, FIVE_CLASSES], ids=len)


def generate_probe_rows():
    """Return loans with missing values and a new product, which no model was trained on."""
    rows = generate_loans(row_count=200).drop(columns="status")
    return rows.assign(
        dti=rows["dti"].mask(rows.index % 11 == 0),
        age=rows["age"].mask(rows.index % 13 == 0),
        product=rows["product"].mask(rows.index % 3 == 0, "boat").mask(rows.index % 7 == 0),
    )


def assert_exports_agree(model, rows):
    for engine in (DuckDB(), Python()):
        engine.assert_agrees(model, pa.Table.from_pandas(rows))


def test_flag_rules_flag_the_rows_that_meet_any_rule(classes):
    model, rows = build_flag_model(tuple(RULES), classes), generate_probe_rows()
    is_flagged = pd.concat([select_rows(rows) for _, select_rows in RULES.values()], axis=1).any(axis=1)
    scored = model.predict(rows, explain=True)
    assert scored["prediction"].tolist() == np.where(is_flagged, "bad", "good").tolist()
    assert scored["rule"].tolist() == model.rules().set_index("rule_id")["rule"][scored["rule_id"]].tolist()
    assert_exports_agree(model, rows)


def test_importance_of_flag_rules_is_independent_of_their_order(classes):
    forward, backward = (build_flag_model(names, classes).importance() for names in (list(RULES), list(RULES)[::-1]))
    pd.testing.assert_frame_equal(forward, backward)
    assert forward["attribute"][0] == "dti"


def test_tree_predicts_its_fixed_classes(classes):
    trained = sparktree.train(generate_loans(classes), "status", positive="bad", drop="amount")
    tree, rows = trained._classifier, generate_probe_rows()
    model = sparktree.Model(replace(tree, fixed_class_indices=(tree.class_indices + 1) % len(classes)), {})
    next_classes = dict(zip(model.classes, np.roll(model.classes, -1).tolist(), strict=True))
    scored = model.predict(rows, explain=True)
    assert tree.n_leaves > 1
    assert scored["prediction"].tolist() == trained.predict(rows)["prediction"].map(next_classes).tolist()
    assert scored["rule"].str.extract(r"THEN status = (\w+)")[0].tolist() == scored["prediction"].tolist()
    assert model.importance().equals(trained.importance())
    assert_exports_agree(model, rows)

"""Flag rules that are written out and counted with pandas, and the table that they are counted on."""

import numpy as np
import pandas as pd

import sparktree
from sparktree.model.classifier import DecisionPolicy
from sparktree.model.conditions import RangeCondition, SetCondition
from sparktree.model.rule_set import RuleSet
from sparktree.model.schema import Column, Schema

TWO_CLASSES = ("good", "bad")
FIVE_CLASSES = ("early", "good", "late", "bad", "sold")

DTI, AGE = Column("dti", "float64"), Column("age", "float64")  # neither had missing values in training
PRODUCT = Column("product", "string", ("auto", "card", "home", "<b>"))

# Each rule's conditions, and the same rule in pandas.
RULES = {
    "high dti": ((RangeCondition(DTI, 0.8, None, includes_missing=True),), lambda rows: ~(rows["dti"] <= 0.8)),
    "young": (
        (RangeCondition(AGE, None, 25.0), SetCondition(PRODUCT, ("auto", "home", "<b>"), True, is_default_branch=True)),
        lambda rows: (rows["age"] <= 25) & rows["product"].notna() & ~rows["product"].isin(["auto", "home", "<b>"]),
    ),
    "shadowed": ((RangeCondition(DTI, 0.9, None),), lambda rows: rows["dti"] > 0.9),
    "old": ((RangeCondition(AGE, 60.0, None),), lambda rows: rows["age"] > 60),
}


def generate_loans(classes=TWO_CLASSES, row_count=1000):
    """Return loans whose `status` is one of `classes`. Under half are bad, even among the rows of any of RULES."""
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(
        {
            "dti": rng.integers(0, 100, row_count) / 100,
            "age": rng.integers(18, 70, row_count) * 1.0,
            "product": rng.choice(PRODUCT.values, row_count),
            "amount": rng.integers(0, 8, row_count) / 4,
        }
    )
    is_bad = rng.random(row_count) < np.where(rows["dti"] > 0.8, 0.3, 0.05)
    return rows.assign(
        status=np.where(is_bad, "bad", rng.choice([name for name in classes if name != "bad"], row_count))
    )


def build_flag_model(rule_names=("high dti", "young", "shadowed"), classes=TWO_CLASSES, positive="bad", **options):
    """Return the RULES `rule_names` as flag rules, counted on `generate_loans(classes)`."""
    rows = generate_loans(classes)
    masks = np.array([*(RULES[name][1](rows) for name in rule_names), np.ones(len(rows), bool)])
    is_class = np.array([rows["status"] == name for name in classes], float).T
    is_first_match = masks.argmax(axis=0) == np.arange(len(masks))[:, None]
    default = "good" if positive != "good" else "bad"
    rule_set = RuleSet(
        Schema((DTI, AGE, PRODUCT), Column("status", "string", classes)),
        (*(RULES[name][0] for name in rule_names), ()),
        is_first_match @ is_class,
        DecisionPolicy(positive_index=classes.index(positive)),
        fixed_class_indices=np.array([*[classes.index(positive)] * len(rule_names), classes.index(default)]),
        matched_counts=masks @ is_class,
    )
    return sparktree.Model(rule_set, options)

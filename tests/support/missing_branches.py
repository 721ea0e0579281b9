"""A tree and a rule set, written out and not trained, with every way of routing a missing or a new value.

0 id is missing?
+- 1 x <= 1.5, with missing values on the left
|  +- 3 city: 7 Oslo and any other value, 8 Rome, 9 Lima or missing
|  +- 4 job: 10 clerk or missing, 11 cook, nurse and any other value
+- 2 job is missing? 5 no, 6 yes
"""

from itertools import product

import numpy as np
import pyarrow as pa

import sparktree
from sparktree.model.column_transform import ColumnTransform
from sparktree.model.conditions import MissingCondition, RangeCondition, SetCondition
from sparktree.model.rule_set import RuleSet
from sparktree.model.schema import Column, Schema
from sparktree.model.tree import LEAF, MISSINGNESS_THRESHOLD, NO_BRANCH, Tree

ID = Column("id", "int64", None, ColumnTransform("id", "int64", integer_origin=2**60), has_missing_values=True)
X = Column("x", "float64", has_missing_values=True)
CITY = Column("city", "string", ("Oslo", "Bern", "Rome", "Lima"), has_missing_values=True)
JOB = Column("job", "string", ("clerk", "cook", "nurse"), has_missing_values=True)
SCHEMA = Schema((ID, X, CITY, JOB), Column("y", "string", ("good", "bad")))
LEAF_COUNTS = {5: (9, 1), 6: (2, 8), 7: (27, 13), 8: (4, 6), 9: (7, 3), 10: (3, 7), 11: (16, 4)}

_VALUES = {
    "id": [2**60, None],
    "x": [1.5, 2.0, np.inf, np.nan, None],
    "city": [*CITY.values, "new", None],
    "job": [*JOB.values, "new", None],
}
ALL_COMBINATIONS = pa.table(list(zip(*product(*_VALUES.values()), strict=True)), names=list(_VALUES))


def build_tree_model():
    def pad_leaves(split_values, leaf_value):
        return np.array(
            [*split_values, *[leaf_value] * len(LEAF_COUNTS)], np.int32 if isinstance(leaf_value, int) else float
        )

    counts = np.array([(0, 0)] * 5 + list(LEAF_COUNTS.values()), float)
    for node, children in ((4, [10, 11]), (3, [7, 8, 9]), (2, [5, 6]), (1, [3, 4]), (0, [1, 2])):
        counts[node] = counts[children].sum(axis=0)
    tree = Tree(
        SCHEMA,
        attribute=pad_leaves([0, 1, 3, 2, 3], LEAF),
        threshold=pad_leaves([MISSINGNESS_THRESHOLD, 1.5, MISSINGNESS_THRESHOLD, np.nan, np.nan], np.nan),
        n_children=pad_leaves([2, 2, 2, 3, 2], 0),
        branch=np.array([0, 0, 1, 0, 1, 0, 1, 0, 2, 3, 0, 1], np.int32),
        class_counts=counts,
        gain=np.zeros(len(counts)),
        gain_ratio=np.zeros(len(counts)),
        missing_branch=pad_leaves([1, 0, 1, 3, 0], NO_BRANCH),
        default_branch=pad_leaves([NO_BRANCH, NO_BRANCH, NO_BRANCH, 0, 1], NO_BRANCH),
        category_subsets={4: ((0,), (1, 2))},
    )
    return sparktree.Model(tree, {})


def build_rule_set_model():
    conditions = (
        (MissingCondition(ID), RangeCondition(X, None, 1.5, includes_missing=True)),
        (MissingCondition(JOB), RangeCondition(X, 1.5, None, includes_missing=True)),
        (SetCondition(CITY, ("Rome",), includes_missing=True), MissingCondition(X, negated=True)),
        (SetCondition(JOB, ("clerk", "cook"), negated=True, includes_missing=True), MissingCondition(X)),
        (MissingCondition(CITY, negated=True), SetCondition(JOB, ("cook",), negated=True)),
        (),
    )
    return sparktree.Model(RuleSet(SCHEMA, conditions, np.array(list(LEAF_COUNTS.values())[:6], float)), {})

"""A trained rule set, whose first matching rule classifies a row. Used on the driver and on executors."""

import hashlib
import json
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeGuard

import numpy as np
from numpy.typing import NDArray

from sparktree.model.classifier import Classifier, DecisionPolicy
from sparktree.model.conditions import Condition, get_canonical_key
from sparktree.model.schema import Schema
from sparktree.model.tree import EPSILON, compute_node_classes
from sparktree.model.types import to_text


@dataclass(frozen=True, eq=False)
class RuleSet(Classifier):
    """The last rule is the default, and has no conditions.

    In flag rules, every rule but the default predicts the positive class, so their order changes no prediction.
    """

    kind_name, size_option = "rule set", "max_rules"
    first_node_number = 1
    has_ordered_rules = True

    schema: Schema
    conditions: tuple[tuple[Condition, ...], ...]  # per rule, at most one per attribute
    class_counts: NDArray[np.float64]  # training weight of the rows that each rule decides, (rule_count, class_count)
    decision_policy: DecisionPolicy = field(default_factory=DecisionPolicy)
    fitted_probability: NDArray[np.float64] | None = None  # None if `probability` follows from `class_counts`
    fixed_class_indices: NDArray[np.int64] | None = None
    # Flag rules only: `class_counts`, but of every row that satisfies a rule, whichever rule decides the row.
    matched_counts: NDArray[np.float64] | None = None
    is_from_rule_file: bool = False  # a refit then keeps each rule's class

    @property
    def n_leaves(self) -> int:
        """The number of rules, including the default rule. It is comparable with a tree's leaf count."""
        return len(self.conditions)

    n_nodes = n_leaves

    @property
    def depth(self) -> int:
        return max(map(len, self.conditions))

    @property
    def is_leaf(self) -> NDArray[np.bool_]:
        return np.ones(len(self.conditions), bool)

    @property
    def tested_attribute_indices(self) -> list[int]:
        names = {condition.column.name for conditions in self.conditions for condition in conditions}
        return [index for index, column in enumerate(self.schema.attributes) if column.name in names]

    @cached_property
    def class_totals(self) -> NDArray[np.float64]:
        return self.class_counts.sum(axis=0)

    @cached_property
    def probability(self) -> NDArray[np.float64]:
        """The class probabilities of each rule. A rule without training weight has the class priors."""
        if self.fitted_probability is not None:
            return self.fitted_probability
        smoothing = np.where(self.weight < EPSILON, 1.0, self.decision_policy.smoothing)[:, None]
        prior = self.class_totals / self.class_totals.sum()
        return (self.class_counts + smoothing * prior) / (self.weight[:, None] + smoothing)

    def select_class_indices(self) -> NDArray[np.int64]:
        weight = np.where(self.weight < EPSILON, self.class_totals.sum(), self.weight)
        return compute_node_classes(self.decision_policy, self.probability, weight, self.class_totals)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the rules' conditions and classes, in order."""
        classes = [to_text(self.schema.classes[class_index]) for class_index in self.class_indices.tolist()]
        condition_keys = [sorted(map(get_canonical_key, conditions)) for conditions in self.conditions]
        return hashlib.sha256(json.dumps([condition_keys, classes]).encode()).hexdigest()[:32]


def is_flag_model(model: Classifier) -> TypeGuard[RuleSet]:
    """Return whether `model` is a list of flag rules."""
    return isinstance(model, RuleSet) and model.matched_counts is not None

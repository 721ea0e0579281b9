"""The interface and the decision policy that trees and rule sets share. Used on the driver and on executors.

A feature that differs by kind, such as drawing or SQL, has one `functools.singledispatch` function in its own module.
"""

from abc import ABC, abstractmethod
from dataclasses import Field, dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from sparktree.model.schema import Column, Schema
from sparktree.model.types import Value


@dataclass(frozen=True)
class DecisionPolicy:
    """The smoothing and costs that turn a node's class counts into probabilities and a predicted class."""

    smoothing: float = 0.0  # the weight added to each node, distributed as its parent's probabilities
    class_weights: tuple[float, ...] | None = None
    costs: tuple[tuple[float, ...], ...] | None = None  # [actual][predicted]
    exact_majority: bool = True  # False in model files without this key; see `tree.compute_node_classes`
    positive_index: int | None = None  # the class that the option `positive` names
    has_importance_weights: bool = False  # whether the training weights were importances

    @property
    def is_cost_insensitive(self) -> bool:
        return self.class_weights is None and self.costs is None

    def compute_loss_matrix(self, class_count: int) -> NDArray[np.float64]:
        """Return the loss that prediction minimizes, (class_count, class_count), as [actual][predicted]."""
        costs = 1 - np.eye(class_count) if self.costs is None else np.array(self.costs)
        return costs if self.class_weights is None else costs * np.array(self.class_weights)[:, None]

    def compute_class_scores(self, probability: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return a score in [0, 1] for each `probability`, (row_count, class_count). The highest is predicted."""
        if self.is_cost_insensitive:
            return probability
        expected_loss = probability @ self.compute_loss_matrix(probability.shape[1])
        return 1 - expected_loss / np.maximum(expected_loss.max(axis=1, keepdims=True), np.finfo(float).tiny)


class Classifier(ABC):
    """A trained model, as a frozen dataclass. Its arrays are indexed by node; each rule of a rule set is one node."""

    __dataclass_fields__: ClassVar[dict[str, Field[Any]]]
    kind_name: ClassVar[str]  # in messages
    size_option: ClassVar[str]  # the training option that limits the size
    first_node_number: ClassVar[int]  # the number that users see for node index 0
    has_ordered_rules: ClassVar[bool]  # whether rules can overlap, so that the first match decides

    schema: Schema
    class_counts: NDArray[np.float64]  # training weight, (node_count, class_count)
    decision_policy: DecisionPolicy
    fitted_probability: NDArray[np.float64] | None
    fixed_class_indices: NDArray[np.int64] | None  # None if each node predicts the class that `decision_policy` selects

    @property
    @abstractmethod
    def n_leaves(self) -> int: ...

    @property
    @abstractmethod
    def n_nodes(self) -> int: ...

    @property
    @abstractmethod
    def depth(self) -> int: ...

    @property
    @abstractmethod
    def fingerprint(self) -> str: ...

    @property
    @abstractmethod
    def class_totals(self) -> NDArray[np.float64]:
        """The training weight of each class."""

    @property
    @abstractmethod
    def probability(self) -> NDArray[np.float64]:
        """The predicted class probabilities, (node_count, class_count)."""

    @abstractmethod
    def select_class_indices(self) -> NDArray[np.int64]:
        """Return the class index that `decision_policy` selects for each node from its `probability`."""

    @property
    @abstractmethod
    def is_leaf(self) -> NDArray[np.bool_]:
        """The mask of the nodes that partition the training rows."""

    @property
    @abstractmethod
    def tested_attribute_indices(self) -> list[int]:
        """The ascending indices of the attributes in any split or condition."""

    @cached_property
    def class_indices(self) -> NDArray[np.int64]:
        """The class index of each node. Rules, prediction and every export read it from here."""
        return self.select_class_indices() if self.fixed_class_indices is None else self.fixed_class_indices

    @cached_property
    def weight(self) -> NDArray[np.float64]:
        """The training weight of each node."""
        return self.class_counts.sum(axis=1)

    @cached_property
    def errors(self) -> NDArray[np.float64]:
        """The misclassified training weight of each node."""
        return self.weight - self.class_counts[np.arange(len(self.class_indices)), self.class_indices]


def get_tested_columns(model: Classifier) -> list[Column]:
    """Return the attributes that `model` tests, in schema order."""
    return [model.schema.attributes[index] for index in model.tested_attribute_indices]


def get_positive_index(model: Classifier) -> int | None:
    """Return the index of the class of interest: the option `positive`, or else the rarer of two classes."""
    if model.decision_policy.positive_index is None and len(model.schema.classes) == 2:
        return model.schema.classes.index(get_minority_class(model))
    return model.decision_policy.positive_index


def get_minority_class(model: Classifier) -> Value:
    """Return the class of `model` with the least training weight. The last class wins a tie."""
    return model.schema.classes[-1 - int(model.class_totals[::-1].argmin())]

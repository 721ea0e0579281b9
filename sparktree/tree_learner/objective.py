"""Derives the objective and the decision policy from the options. Runs on the driver."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from sparktree.arrays import Array
from sparktree.dataset.option_resolution import cast_option_value
from sparktree.errors import OptionError, suggest_name
from sparktree.model.classifier import DecisionPolicy
from sparktree.model.schema import Column
from sparktree.model.types import to_text
from sparktree.options import TrainingOptions
from sparktree.preprocessing.fit import PreprocessedDataset
from sparktree.tree_learner.weight_types import has_importance_weights

RARE_CLASS_FRACTION = 0.05
SMOOTHING = 4.0
"""For ranking, a node's probabilities include this many pseudo-rows that have its parent's probabilities."""

_WEIGHT_BITS = 20


class Objective(NamedTuple):
    """What a tree optimizes: accuracy or ranking, with class weights and misclassification costs."""

    is_ranking: bool
    decision_policy: DecisionPolicy
    class_weights: Array | None  # (class_count,), the factors by which growth and pruning multiply row weights
    root_class_weights: Array  # (class_count,), the total weight of each class after that multiplication
    is_due_to_rare_class: bool = False  # whether a rare class, and no option, selected ranking


def build_objective(preprocessed: PreprocessedDataset, options: TrainingOptions) -> Objective:
    """Return the objective that `options` specify for `preprocessed`."""
    label, scale = preprocessed.schema.label, preprocessed.weight_scale.factor or 1.0
    class_totals = _round_mantissas(
        np.array([preprocessed.totals.class_weights.get(value, 0.0) * scale for value in preprocessed.schema.classes])
    )
    has_rare_class = len(class_totals) == 2 and 0 < class_totals.min() < RARE_CLASS_FRACTION * class_totals.sum()
    is_due_to_rare_class = False
    if options.objective != "auto":
        is_ranking = options.objective == "ranking"
    elif options.algorithm == "auto" or options.prune == "mdl":
        is_ranking = options.prune != "pessimistic"
    else:
        is_ranking = is_due_to_rare_class = bool(has_rare_class) and not options.compat

    weights = None
    if options.class_weight == "balanced":
        weights = (
            class_totals.sum()
            / np.count_nonzero(class_totals)
            / np.where(class_totals > 0, class_totals, class_totals.max())
        )
    elif options.class_weight:
        weights = _assign_class_values(options.class_weight, np.ones(len(class_totals)), label, "class_weight")
    costs = None
    if options.costs:
        costs = 1 - np.eye(len(class_totals))
        for actual_class, cost_row in options.costs.items():
            _assign_class_values(cost_row, costs[_find_class_index(actual_class, label, "costs")], label, "costs")
    is_importance = has_importance_weights(preprocessed, options)
    row_weight = float(class_totals.sum()) / preprocessed.totals.labelled_row_count if is_importance else 1.0
    policy = DecisionPolicy(
        SMOOTHING * row_weight * is_ranking,
        None if weights is None else tuple(weights.tolist()),
        None if costs is None else tuple(map(tuple, costs.tolist())),
        positive_index=None if options.positive is None else _find_class_index(options.positive, label, "positive"),
        has_importance_weights=is_importance,
    )
    error_costs = np.ones(len(class_totals)) if costs is None else (costs - costs.diagonal()[:, None]).sum(axis=1)
    if len(class_totals) > 1 and error_costs.min() <= 0 and (options.algorithm == "auto" or not is_ranking):
        class_name = to_text(label.get_value(int(error_costs.argmin())))
        raise OptionError(
            f"In option 'costs', being wrong about {class_name!r} costs no more than being right. Raise it."
        )
    if is_ranking or (weights is None and costs is None):
        # Ranking separates the classes whatever their weights, so weights and costs affect only its predictions.
        return Objective(is_ranking, policy, None, class_totals, is_due_to_rare_class)

    # A class's weight is the cost of misclassifying it. The total is preserved, so `min_cases` keeps its meaning.
    growth_weights = np.maximum(error_costs, error_costs.max() == 0) * (1 if weights is None else weights)
    growth_weights = _round_mantissas(growth_weights * class_totals.sum() / (growth_weights @ class_totals))
    return Objective(False, policy, growth_weights, class_totals * growth_weights)


def _round_mantissas(numbers: Array) -> Array:
    """Round the non-integers in `numbers` to `_WEIGHT_BITS` significant bits.

    The result then does not depend on the order of summation, and a weighted count can be divided back exactly.
    """
    fractions, exponents = np.frexp(numbers)
    bits = np.where(numbers == np.floor(numbers), 53, _WEIGHT_BITS)
    return np.ldexp(np.rint(np.ldexp(fractions, bits)), exponents - bits)


def _assign_class_values(
    number_by_class: Mapping[Any, float], numbers: Array, label: Column, option_name: str
) -> Array:
    """Write `number_by_class` into `numbers`, of shape (class_count,), and return that array."""
    for class_value, number in number_by_class.items():
        numbers[_find_class_index(class_value, label, option_name)] = number
    return numbers


def _find_class_index(raw_value: Any, label: Column, option_name: str) -> int:
    classes, value = label.values or (), cast_option_value(raw_value, label.type, option_name)
    if value not in classes:
        suggestion = suggest_name(str(raw_value), map(to_text, classes))
        raise OptionError(f"Option {option_name!r} names {raw_value!r}, which is not a class. {suggestion}")
    return classes.index(value)

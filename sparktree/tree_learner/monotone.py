"""Makes a finished tree monotone, by isotonic regression of its leaves' probabilities. Runs on the driver."""

from dataclasses import replace

import numpy as np

from sparktree.arrays import Array
from sparktree.errors import OptionError
from sparktree.model.classifier import get_positive_index
from sparktree.model.schema import Schema
from sparktree.model.tree import EPSILON, Tree
from sparktree.options import TrainingOptions
from sparktree.tree_learner.constraints import get_monotone_directions
from sparktree.tree_learner.isotonic import fit_isotonic
from sparktree.tree_learner.leaf_order import LeafOrder


def check_monotone_tree(schema: Schema, options: TrainingOptions) -> None:
    """Raise OptionError if a tree on `schema` cannot follow `options.monotone`."""
    if get_monotone_directions(schema, options).any() and len(schema.classes) > 2:
        raise OptionError(
            f"Option 'monotone' needs two classes for a tree, but {schema.label.name!r} has {len(schema.classes):,}. "
            "Group them with a 'map' in 'prepare', or train flag rules with 'max_flag_rate'."
        )


def make_monotone(tree: Tree, options: TrainingOptions) -> Tree:
    """Return `tree` with the nearest leaf probabilities that follow `options.monotone`. Its splits are unchanged."""
    check_monotone_tree(tree.schema, options)
    if not options.monotone or (positive_index := get_positive_index(tree)) is None:
        return tree
    # The class is stored, because on other rows the other class may be the rarer.
    tree = replace(tree, decision_policy=replace(tree.decision_policy, positive_index=positive_index))
    rates = tree.probability[:, positive_index]
    order = LeafOrder(tree, get_monotone_directions(tree.schema, options))
    fitted_rates = _fit_ordered_rates(order, rates, tree.weight.clip(EPSILON))
    if not (is_changed := fitted_rates != rates).any():
        return tree
    probability = tree.probability.copy()
    probability[is_changed] = 1 - fitted_rates[is_changed, None]
    probability[:, positive_index] = fitted_rates
    return replace(tree, fitted_probability=probability)


def _fit_ordered_rates(order: LeafOrder, rates: Array, weights: Array) -> Array:
    """Return the isotonic regression of `rates` under `order`.

    A large tree has too many neighbours to list, so each round adds only each leaf's worst violations of the last fit.
    """
    fitted_rates, pairs = rates, np.empty((2, 0), np.int64)
    while (new_pairs := _find_worst_violations(order, fitted_rates)).size:
        pairs = np.hstack([pairs, new_pairs])
        fitted_rates = fit_isotonic(rates, weights, pairs)
    return fitted_rates


def _find_worst_violations(order: LeafOrder, rates: Array) -> Array:
    """Return each leaf's greatest violation of `order` in either direction, in shape (2, pair_count)."""
    greatest_gaps, partners = np.zeros((2, len(rates))), np.zeros((2, len(rates)), np.int64)
    for pairs in order.iterate_violations(rates):
        gaps = rates[pairs[0]] - rates[pairs[1]]
        for side in (0, 1):
            np.maximum.at(greatest_gaps[side], pairs[side], gaps)
            is_greatest = gaps == greatest_gaps[side, pairs[side]]
            partners[side, pairs[side, is_greatest]] = pairs[1 - side, is_greatest]
    lower_leaves, upper_leaves = map(np.flatnonzero, greatest_gaps)
    return np.hstack([[lower_leaves, partners[0, lower_leaves]], [partners[1, upper_leaves], upper_leaves]])

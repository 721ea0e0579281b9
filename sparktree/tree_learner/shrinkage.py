"""Estimates each node's class probabilities, shrunk towards its ancestors'. Runs on the driver.

`parents` has the index of each node's parent, which precedes it; the root is its own parent. Counts and probabilities
have shape (node_count, class_count).
"""

from collections.abc import Iterable

import numpy as np

from sparktree.arrays import Array

_PRIOR_WEIGHT = 0.5  # pseudo-rows with the parent's class fractions, which keep every probability above 0
_MEAN_WEIGHT_PRIOR_ROWS = 20.0  # pseudo-rows with the parent's mean weight of a class


def shrink_probabilities(class_counts: Array, parents: Array, levels: Iterable[slice], factors: Array) -> Array:
    """Return the probabilities that follow from applying the fraction `factors` of each split's effect.

    A split's effect on a child is the ratio of the child's class fractions to the parent's. `levels` has the slice of
    nodes at each depth below the root.
    """
    weights = class_counts.sum(axis=1, keepdims=True)
    probabilities = (class_counts + _PRIOR_WEIGHT / class_counts.shape[1]) / (weights + _PRIOR_WEIGHT)
    for level in levels:
        parent_fractions, factor = class_counts[parents[level]] / weights[parents[level]], factors[parents[level], None]
        fractions = (class_counts[level] + _PRIOR_WEIGHT * parent_fractions) / (weights[level] + _PRIOR_WEIGHT)
        effects = np.divide(fractions, parent_fractions, out=np.ones_like(fractions), where=parent_fractions > 0)
        probabilities[level] = _normalize_rows(probabilities[parents[level]] * (1 - factor + factor * effects))
    return probabilities


def reweight_probabilities(
    probabilities: Array, row_counts: Array, weighted_counts: Array, parents: Array, levels: Iterable[slice]
) -> Array:
    """Return `probabilities`, which are fractions of the rows, as fractions of their importance weights.

    Each is multiplied by its class's mean weight in the node. That mean is shrunk towards the parent's, in proportion
    to the node's mean over all classes, so that a few heavy rows do not decide the estimate.
    """
    node_means = weighted_counts.sum(axis=1, keepdims=True) / row_counts.sum(axis=1, keepdims=True).clip(1e-300)
    weighted_counts = np.divide(weighted_counts, node_means, out=row_counts.copy(), where=node_means > 0)
    class_means = np.divide(weighted_counts, row_counts, out=np.ones_like(row_counts), where=weighted_counts > 0)
    for level in levels:
        priors = class_means[parents[level]]
        priors /= (priors * probabilities[level]).sum(axis=1, keepdims=True)
        class_means[level] = (weighted_counts[level] + _MEAN_WEIGHT_PRIOR_ROWS * priors) / (
            row_counts[level] + _MEAN_WEIGHT_PRIOR_ROWS
        )
    return _normalize_rows(probabilities * class_means)


def _normalize_rows(scores: Array) -> Array:
    """Return `scores` scaled so that each row sums to 1. None is so small that another rounds to 1."""
    scores = np.maximum(scores, 1e-12 * scores.max(axis=1, keepdims=True))
    return scores / scores.sum(axis=1, keepdims=True)

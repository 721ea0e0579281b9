"""The mean losses of several models on the same weighted rows, and the standard errors of their differences.

Tasks call `sum_loss_moments`, and the driver passes the sum of their results to `estimate_mean_losses`.
"""

import numpy as np

from sparktree.arrays import Array


def sum_loss_moments(losses: Array, weights: Array, has_importance_weights: bool) -> Array:
    """Return a vector of additive statistics of `losses`, of shape (model_count, row_count)."""
    # Relative to the last model, the variance between similar models is not lost to rounding.
    terms = np.vstack([np.ones(len(weights)), losses - losses[-1]])
    products = (terms * (weights**2 if has_importance_weights else weights)) @ terms.T
    loss_sums = (losses * weights).sum(axis=1)  # unlike a matrix product, this rounds equal rows equally
    return np.concatenate([[np.count_nonzero(weights), weights.sum()], loss_sums, products.ravel()])


def estimate_mean_losses(moments: Array, model_count: int, has_importance_weights: bool) -> tuple[Array, Array]:
    """Return each model's mean loss, and the standard errors of their differences, (model_count, model_count).

    Importance weights get the sandwich variance, which is independent of their scale. A frequency weight counts as
    that many rows, unless the weights average under 1.
    """
    (row_count, total_weight), loss_sums, products = np.split(moments, [2, 2 + model_count])
    means = loss_sums / total_weight
    centering = np.column_stack([means[-1] - means, np.eye(model_count)])
    scatter = centering @ products.reshape(model_count + 1, -1) @ centering.T
    squared_deviations = (scatter.diagonal()[:, None] + scatter.diagonal() - 2 * scatter).clip(0)
    divisor = total_weight * (total_weight if has_importance_weights else max(total_weight, row_count))
    return means, np.sqrt(squared_deviations / divisor)

"""Tests whether validation metrics are better than those of a model that knows only the class prior. Driver only."""

import logging
import math
from statistics import NormalDist

import numpy as np

from sparktree.evaluation.rates import compute_difference_z_scores
from sparktree.results.metrics import Metrics, compute_class_sample_sizes, compute_effective_row_count

log = logging.getLogger(__name__)

_SIGNIFICANCE_LEVEL = 0.05 / 3  # of each of the three tests


def warn_of_chance_performance(metrics: Metrics | None, weight_type: str | None) -> None:
    """Log a warning if the validation `metrics` show no significant skill in log loss, ROC AUC or precision.

    Accuracy is no criterion, because a good model of a rare event also predicts the majority class for every row, and
    flag rules are less accurate than that class by design. Flagging a few rows hardly moves ROC AUC, but shows in
    their precision.
    Importance weights give the effective sample size. Any other weight counts as that many rows if `weight_type` is
    "frequency" or the total weight is whole.
    """
    if metrics is None or metrics.roc_auc is None:
        return
    fractions = [support / metrics.weight for entry in metrics.per_class.values() if (support := entry["support"])]
    prior_log_loss = -sum(fraction * math.log(fraction) for fraction in fractions)
    has_frequencies = weight_type == "frequency" or metrics.weight.is_integer()
    sample_size = compute_effective_row_count(metrics, metrics.classes) or (
        metrics.weight if has_frequencies else metrics.n_rows
    )
    # Without skill, the likelihood ratio over the prior exceeds 1 / p with a probability of at most p (Markov).
    has_significant_loss = sample_size * (prior_log_loss - metrics.log_loss) > -math.log(_SIGNIFICANCE_LEVEL)
    if not (
        has_significant_loss
        or _has_significant_auc(metrics, sample_size)
        or _has_significant_precision(metrics, sample_size)
    ):
        precision_text = ""
        if metrics.precision is not None:
            precision_text = (
                f"precision is {metrics.precision:.1%} against a positive rate of {metrics.positive_rate:.1%}, "
            )
        log.warning(
            "The model is no better than chance on %s, allowing for noise: %sROC AUC is %.3f, and log loss is %.4f "
            "against %.4f for the class prior. Do not rely on its rules; add more informative columns, or more rows.",
            metrics.measured_on,
            precision_text,
            metrics.roc_auc,
            metrics.log_loss,
            prior_log_loss,
        )


def _has_significant_auc(metrics: Metrics, sample_size: float) -> bool:
    """Return whether any class's ROC AUC exceeds 0.5 in a Mann-Whitney test, with Bonferroni's correction."""
    z_scores = []
    for value, entry in metrics.per_class.items():
        if entry["roc_auc"] is not None:
            positive_count, negative_count = compute_class_sample_sizes(metrics, value, sample_size)
            inverse_variance = 12 * positive_count * negative_count / (positive_count + negative_count + 1)
            z_scores.append((entry["roc_auc"] - 0.5) * math.sqrt(inverse_variance))
    test_count = len(z_scores) if len(z_scores) > 2 else 1  # two classes have the same AUC
    return max(z_scores) > NormalDist().inv_cdf(1 - _SIGNIFICANCE_LEVEL / test_count)


def _has_significant_precision(metrics: Metrics, sample_size: float) -> bool:
    """Return whether the model flags a greater fraction of the positive rows than of the others, in a G-test."""
    flag_rate, positive_rate, recall = metrics.flag_rate, metrics.positive_rate, metrics.recall
    if metrics.positive is None or not (flag_rate and positive_rate and recall):
        return False
    false_positive_rate = max(flag_rate - recall * positive_rate, 0.0) / (1 - positive_rate)
    sample_sizes = np.array(compute_class_sample_sizes(metrics, metrics.positive, sample_size))
    z_score = compute_difference_z_scores(np.array([recall, false_positive_rate]), sample_sizes)
    return bool(z_score > NormalDist().inv_cdf(1 - _SIGNIFICANCE_LEVEL))

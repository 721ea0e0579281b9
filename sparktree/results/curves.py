"""What flagging rows in descending order of probability achieves: AUC, KS, curves, capture and cut-offs.

Used on the driver and in tasks. `positives` and `negatives` are the weights of the class of interest and of all others,
parallel to `scores`.
"""

from decimal import ROUND_FLOOR, Context
from itertools import count
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

MAX_CURVE_POINTS = 200
CAPTURE_FRACTIONS = (0.01, 0.05, 0.1, 0.2)

_TARGET_FLAG_RATES = np.array([0.005, 0.01, 0.02, 0.03, 0.05, 0.1, 0.15, 0.2, 0.3, 0.5, 0.75])
_MAX_CUTOFFS = len(_TARGET_FLAG_RATES) + 1
_MIN_CUTOFF_DIGITS = 2

FloatArray = NDArray[np.float64]


class RankingMetrics(NamedTuple):
    """How well one class's probability ranks the rows. All need positive rows, and all but `pr_auc` negative ones."""

    roc_auc: float | None = None
    pr_auc: float | None = None  # the average precision
    ks: float | None = None


class Cutoff(NamedTuple):
    """The result of flagging the rows whose probability of the positive class is at least `probability`."""

    probability: float
    flag_rate: float
    precision: float
    recall: float


class Curve(NamedTuple):
    """Cumulative fractions as rows are flagged in descending order of probability. Each rises from 0 to 1."""

    flagged: list[float]  # the fraction of all rows
    recall: list[float]  # the true positive rate
    false_alarms: list[float]  # the false positive rate


def sum_weights_by_score(
    scores: FloatArray, positives: FloatArray, negatives: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the sums of the weights `positives` and `negatives` per distinct score, highest first."""
    _, score_indices = np.unique(-scores, return_inverse=True)
    return np.bincount(score_indices, positives).astype(np.float64), np.bincount(score_indices, negatives).astype(
        np.float64
    )


def _accumulate_weights(scores: FloatArray, positives: FloatArray, negatives: FloatArray) -> FloatArray:
    """Return the flagged, true positive and false positive weight before and after each distinct score, as 3 rows."""
    true_positives, false_positives = (
        np.cumsum(np.append(0.0, weights)) for weights in sum_weights_by_score(scores, positives, negatives)
    )
    return np.array([true_positives + false_positives, true_positives, false_positives])


def compute_ranking_metrics(scores: FloatArray, positives: FloatArray, negatives: FloatArray) -> RankingMetrics:
    """Return the metrics of `scores`, over every distinct threshold. `positives` must have a positive sum."""
    positive_weights, negative_weights = sum_weights_by_score(scores, positives, negatives)
    true_positives, false_positives = np.cumsum(positive_weights), np.cumsum(negative_weights)
    positive_total, negative_total = true_positives[-1], false_positives[-1]
    pr_auc = float(positive_weights @ (true_positives / (true_positives + false_positives)) / positive_total)
    if not negative_total:
        return RankingMetrics(pr_auc=pr_auc)
    roc_auc = negative_weights @ (true_positives - positive_weights / 2) / (positive_total * negative_total)
    ks = np.abs(true_positives / positive_total - false_positives / negative_total).max()
    return RankingMetrics(float(roc_auc), pr_auc, float(ks))


def compute_curve(scores: FloatArray, positives: FloatArray, negatives: FloatArray) -> Curve:
    """Return the curve of `scores`. The weights `positives` and `negatives` must each have a positive sum.

    At most MAX_CURVE_POINTS points are kept, evenly spaced along the ROC curve.
    """
    weights = _accumulate_weights(scores, positives, negatives)
    points = weights / weights[:, -1:]
    if points.shape[1] > MAX_CURVE_POINTS:
        points = points[:, np.unique(np.searchsorted(points[1] + points[2], np.linspace(0, 2, MAX_CURVE_POINTS)))]
    return Curve(*points.tolist())


def compute_capture(scores: FloatArray, positives: FloatArray, negatives: FloatArray) -> dict[float, float]:
    """Return the fraction of `positives` in each of the CAPTURE_FRACTIONS of the weight with the highest `scores`.

    Rows with equal scores count in proportion, as if they were in random order. `positives` must have a positive sum.
    """
    flagged, true_positives, _ = _accumulate_weights(scores, positives, negatives)
    recalls = np.interp(CAPTURE_FRACTIONS, flagged / flagged[-1], true_positives / true_positives[-1])
    return dict(zip(CAPTURE_FRACTIONS, recalls.tolist(), strict=True))


def compute_cutoffs(scores: FloatArray, positives: FloatArray, negatives: FloatArray) -> list[Cutoff]:
    """Return the cut-offs between distinct `scores`, highest first. `positives` must have a positive sum.

    Of over _MAX_CUTOFFS, only the highest is kept, and the one that flags the most within each target flag rate.
    """
    distinct_scores = np.unique(scores)[::-1].tolist()
    flagged, true_positives, _ = _accumulate_weights(scores, positives, negatives)[:, 1:]
    flag_rates, indices = flagged / flagged[-1], np.arange(len(distinct_scores) - 1)
    if len(indices) > _MAX_CUTOFFS:
        indices = np.union1d(0, (np.searchsorted(flag_rates, _TARGET_FLAG_RATES, side="right") - 1).clip(0))
    return [
        Cutoff(
            _round_cutoff(distinct_scores[index], distinct_scores[index + 1]),
            float(flag_rates[index]),
            float(true_positives[index] / flagged[index]),
            float(true_positives[index] / true_positives[-1]),
        )
        for index in indices.tolist()
    ]


def _round_cutoff(score: float, lower_score: float) -> float:
    """Return `score` rounded down to the fewest significant digits that leave it above `lower_score`."""
    contexts = (Context(digits, ROUND_FLOOR) for digits in count(_MIN_CUTOFF_DIGITS))
    return next(cutoff for context in contexts if (cutoff := float(context.create_decimal(repr(score)))) > lower_score)

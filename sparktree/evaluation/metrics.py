"""Computing the metrics of predicted rows, as scikit-learn defines them. Runs in tasks.

Rows times classes can be billions, but rows share leaves, and a leaf has few of the classes. Each distinct probability
vector is therefore stored once, as the bytes of its nonzero entries, which Arrow can compare, sort and concatenate.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparktree.arrays import Array
from sparktree.evaluation.rates import compute_wilson_interval
from sparktree.model.types import Value
from sparktree.results.curves import (
    Curve,
    Cutoff,
    RankingMetrics,
    compute_capture,
    compute_curve,
    compute_cutoffs,
    compute_ranking_metrics,
)
from sparktree.results.metrics import Metrics
from sparktree.results.sparse_matrix import SparseMatrix

_MAX_CURVE_COUNT = 30
_MIN_PROBABILITY = np.finfo(np.float64).eps
_ENTRY_DTYPE = np.dtype([("class_index", np.int16), ("probability", np.float64)])


def encode_vectors(probabilities: Array) -> pa.Array:
    """Return a binary value for each row of `probabilities`, of shape (row_count, class_count)."""
    row_indices, class_indices = np.nonzero(probabilities)
    entries = np.empty(len(row_indices), _ENTRY_DTYPE)
    entries["class_index"], entries["probability"] = class_indices, probabilities[row_indices, class_indices]
    offsets = np.append(0, np.cumsum(np.bincount(row_indices, minlength=len(probabilities)))) * _ENTRY_DTYPE.itemsize
    return pa.Array.from_buffers(
        pa.large_binary(), len(probabilities), [None, pa.py_buffer(offsets), pa.py_buffer(entries.view(np.uint8))]
    )


def deduplicate_vectors(vectors: pa.Array) -> tuple[pa.Array, Array]:
    """Return the distinct `vectors`, sorted, and the index among those of each element of `vectors`."""
    encoded = vectors.dictionary_encode()
    order = pc.array_sort_indices(encoded.dictionary)
    return encoded.dictionary.take(order), np.argsort(order.to_numpy())[encoded.indices.to_numpy()]


class ProbabilityTable:
    """Looks up entries of `vectors`, as `deduplicate_vectors` returns them."""

    def __init__(self, vectors: pa.Array) -> None:
        self._vector_count = len(vectors)
        entry_counts = pc.binary_length(vectors).to_numpy() // _ENTRY_DTYPE.itemsize
        entries = np.frombuffer(vectors.buffers()[2], _ENTRY_DTYPE, entry_counts.sum())
        keys = entries["class_index"].astype(np.int64) * len(vectors) + np.repeat(np.arange(len(vectors)), entry_counts)
        order = np.argsort(entries["class_index"], kind="stable")
        self._keys, self._probabilities = keys[order], entries["probability"][order]

    def get_probabilities(self, vector_indices: Array, class_indices: Array | int) -> Array:
        """Return the probability of `class_indices` in each of the vectors. That of an unknown class is 0."""
        keys = class_indices * self._vector_count + vector_indices
        positions = np.searchsorted(self._keys, keys).clip(max=len(self._keys) - 1)
        return np.where(self._keys[positions] == keys, self._probabilities[positions], 0.0)


class PredictionCounts(NamedTuple):
    """Parallel arrays, with one element for all the rows that have the same group, label and prediction."""

    group_index: Array
    actual_class: Array  # at least the model's class count if training never saw the class
    predicted_class: Array
    node_index: Array
    vector_index: Array  # the index of the probabilities in a table of the distinct vectors
    weight: Array
    squared_weight: Array  # the sum of the squares of the rows' weights
    row_count: Array


def compute_log_losses(probabilities: Array, labels: Array) -> Array:
    """Return each row's log loss, from `probabilities` of shape (row_count, class_count) and class indices `labels`.

    A label of `class_count` or more is an unknown class, whose probability is 0.
    """
    class_count = probabilities.shape[1]
    label_probabilities = probabilities[np.arange(len(labels)), np.minimum(labels, class_count - 1)] * (
        labels < class_count
    )
    return _to_log_losses(label_probabilities)


def _to_log_losses(label_probabilities: Array) -> Array:
    return -np.log(label_probabilities.clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY))


def compute_metrics(
    counts: PredictionCounts,
    probability_table: ProbabilityTable,
    classes: list[Value],
    positive_index: int | None,
    costs: Array,
    has_importance_weights: bool,
    is_sparse: bool = False,
) -> Metrics:
    """Return the metrics of `counts`. If `is_sparse`, the confusion matrix stores only its nonzero entries.

    `classes` has the model's classes, then any unseen ones. `costs` is indexed by actual and predicted class, and its
    last row applies to the unseen classes. The ranking metrics are those of the class at `positive_index`, or macro
    averages if that is None. If `has_importance_weights`, sample sizes are Kish's effective ones.
    """
    class_count, model_class_count = len(classes), costs.shape[1]
    entries, entry_indices = np.unique(counts.actual_class * class_count + counts.predicted_class, return_inverse=True)
    confusion = SparseMatrix(class_count, entries, np.bincount(entry_indices, counts.weight).astype(np.float64))
    correct_weights = np.bincount(
        counts.actual_class, counts.weight * (counts.actual_class == counts.predicted_class), class_count
    )
    actual_weights, predicted_weights = (
        np.bincount(codes, counts.weight, class_count) for codes in (counts.actual_class, counts.predicted_class)
    )
    total_weight, row_count = float(actual_weights.sum()), int(counts.row_count.sum())
    accuracy, chance_accuracy = (
        float(correct_weights.sum()) / total_weight,
        float(actual_weights @ predicted_weights) / total_weight**2,
    )
    per_class, rankings = [], []
    for class_index, (correct, actual, predicted) in enumerate(
        zip(correct_weights, actual_weights, predicted_weights, strict=True)
    ):
        ranking = RankingMetrics()
        if actual:
            ranking = compute_ranking_metrics(*_get_class_scores(counts, probability_table, class_index))
        if positive_index in (None, class_index):
            rankings.append(ranking)
        per_class.append(
            {
                "support": float(actual),
                "precision": _compute_ratio(correct, predicted),
                "recall": _compute_ratio(correct, actual),
                "f1": _compute_ratio(2 * correct, actual + predicted),
                "roc_auc": ranking.roc_auc,
                "pr_auc": ranking.pr_auc,
            }
        )
    sample_size = max(total_weight, row_count)
    if has_importance_weights:
        squared_weights = np.bincount(counts.actual_class, counts.squared_weight, class_count)
        sample_size = total_weight**2 / float(squared_weights.sum())
        for class_metrics, actual, squared_weight in zip(per_class, actual_weights, squared_weights, strict=True):
            class_metrics["effective_rows"] = _compute_ratio(actual**2, squared_weight)
    mean_ranking = RankingMetrics(*map(_compute_defined_mean, zip(*rankings, strict=True)))
    log_losses = _to_log_losses(probability_table.get_probabilities(counts.vector_index, counts.actual_class))
    lower_bound, upper_bound = compute_wilson_interval(accuracy, sample_size)
    capture = {}
    if positive_index is not None and actual_weights[positive_index]:
        capture = compute_capture(*_get_class_scores(counts, probability_table, positive_index))
    return Metrics(
        n_rows=row_count,
        weight=total_weight,
        classes=classes,
        confusion=confusion if is_sparse else list(confusion),
        accuracy=accuracy,
        accuracy_interval=(float(lower_bound), float(upper_bound)),
        baseline=float(actual_weights.max()) / total_weight,
        kappa=_compute_ratio(accuracy - chance_accuracy, 1 - chance_accuracy),
        roc_auc=mean_ranking.roc_auc,
        pr_auc=mean_ranking.pr_auc,
        log_loss=float(log_losses @ counts.weight) / total_weight,
        cost=float(costs[np.minimum(counts.actual_class, model_class_count), counts.predicted_class] @ counts.weight)
        / total_weight,
        per_class=dict(zip(classes, per_class, strict=True)),
        ks=mean_ranking.ks,
        positive=None if positive_index is None else classes[positive_index],
        capture=capture,
    )


def compute_curves(
    counts: PredictionCounts,
    table: ProbabilityTable,
    classes: list[Value],
    model_class_count: int,
    positive_index: int | None,
) -> dict[Value, Curve]:
    """Return the curve of the class at `positive_index` of `classes`.

    If that is None, return those of the largest of the first `model_class_count` classes, which the model can predict.
    """
    actual_weights = np.bincount(counts.actual_class, counts.weight, len(classes))
    class_indices = (
        [positive_index]
        if positive_index is not None
        else np.sort(np.argsort(-actual_weights[:model_class_count], kind="stable")[:_MAX_CURVE_COUNT])
    )
    return {
        classes[class_index]: compute_curve(*_get_class_scores(counts, table, class_index))
        for class_index in class_indices
        if actual_weights[class_index] and np.count_nonzero(actual_weights) > 1
    }


def compute_cutoff_table(counts: PredictionCounts, table: ProbabilityTable, positive_index: int | None) -> list[Cutoff]:
    """Return the cut-offs of the class at `positive_index`, or none if that is None or no row has the class."""
    if positive_index is None or positive_index not in counts.actual_class:
        return []
    return compute_cutoffs(*_get_class_scores(counts, table, positive_index))


def _get_class_scores(
    counts: PredictionCounts, table: ProbabilityTable, class_index: int
) -> tuple[Array, Array, Array]:
    """Return the probability of `class_index` for each of `counts`, and its weight of that class and of the others."""
    is_class = counts.actual_class == class_index
    return (
        table.get_probabilities(counts.vector_index, class_index),
        counts.weight * is_class,
        counts.weight * ~is_class,
    )


def _compute_ratio(numerator: float, denominator: float) -> float | None:
    return float(numerator / denominator) if denominator else None


def _compute_defined_mean(values: Iterable[float | None]) -> float | None:
    defined_values = [value for value in values if value is not None]
    return _compute_ratio(sum(defined_values), len(defined_values))

"""Computes the report's metrics tables and charts. Runs on the driver."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparktree.export.charts import GUIDE_COLOR, ChartSeries, build_axis, get_class_colors, render_line_chart
from sparktree.model.classifier import Classifier, get_positive_index
from sparktree.model.rule_set import is_flag_model
from sparktree.model.tree import EPSILON
from sparktree.results.curves import (
    Curve,
    Cutoff,
    FloatArray,
    compute_capture,
    compute_curve,
    compute_cutoffs,
    compute_ranking_metrics,
)
from sparktree.results.formatting import format_value
from sparktree.results.metrics import Metrics, compute_effective_row_count

MAX_MATRIX_CLASSES = 30
MAX_CHARTED_CLASSES = 6

_SHADE_COUNT = 8
_MAX_INFORMATIVE_BASELINE = 0.8


class ConfusionMatrixRow(NamedTuple):
    name: str
    cells: list[tuple[float, int]]  # each cell's weight, and a shade index for its fraction of the row
    weight: float
    recall: float | None
    precision: float | None


class PositiveMetrics(NamedTuple):
    """How well a model ranks and flags its positive class. A metric that is undefined is None."""

    positive_rate: float
    flag_rate: float
    precision: float | None
    recall: float | None
    roc_auc: float | None
    ks: float | None
    capture: dict[float, float]
    cutoffs: list[Cutoff]


class MetricsSection:
    """The confusion matrix and curves of a model: from `metrics` on held-out rows, or else from its training counts."""

    def __init__(self, model: Classifier, metrics: Metrics | None) -> None:
        self.classes = metrics.classes if metrics else list(model.schema.classes)
        self._measured_row_count = metrics and (compute_effective_row_count(metrics, self.classes) or metrics.n_rows)
        self.class_names, self.colors = list(map(format_value, self.classes)), get_class_colors(len(self.classes))
        positive_index = get_positive_index(model)
        self.positive_index = (
            None if positive_index is None else self.classes.index(model.schema.classes[positive_index])
        )
        leaf_indices = np.flatnonzero(model.is_leaf)
        self.confusion = np.array(metrics.confusion) if metrics else _compute_training_confusion(model, leaf_indices)
        self.actual_weights, self.predicted_weights = self.confusion.sum(axis=1), self.confusion.sum(axis=0)
        # Where classes are omitted, the positive class and then the largest ones remain.
        self._classes_by_priority: list[int] = sorted(
            range(len(self.classes)), key=lambda index: (index != self.positive_index, -self.actual_weights[index])
        )
        self.charted_classes = self._classes_by_priority[:MAX_CHARTED_CLASSES]
        self.majority_class_index = int(self.actual_weights.argmax())
        self.accuracy = float(self.confusion.trace() / self.actual_weights.sum())
        self.baseline = float(self.actual_weights.max() / self.actual_weights.sum())
        # With a rare class, a useful model need not be more accurate than one that never predicts that class.
        self.is_accuracy_informative = self.baseline <= _MAX_INFORMATIVE_BASELINE and not is_flag_model(model)
        curve_classes = self._classes_by_priority if self.positive_index is None else [self.positive_index]
        if metrics:
            curves = {class_index: metrics.curves.get(self.classes[class_index]) for class_index in curve_classes}
        else:
            curves = {
                class_index: _compute_training_curve(model, class_index)
                for class_index in curve_classes[:MAX_CHARTED_CLASSES]
            }
        charted_curves = [(class_index, curve) for class_index, curve in curves.items() if curve]
        self.curves = dict(sorted(charted_curves[:MAX_CHARTED_CLASSES]))
        self.positive_metrics = (
            None if self.positive_index is None else self._compute_positive_metrics(model, metrics, self.positive_index)
        )

    def _compute_positive_metrics(self, model: Classifier, metrics: Metrics | None, index: int) -> PositiveMetrics:
        total_weight, (recall, precision) = self.actual_weights.sum(), self.compute_recall_and_precision(index)
        rates = (
            self.actual_weights[index] / total_weight,
            self.predicted_weights[index] / total_weight,
            precision,
            recall,
        )
        if metrics:
            return PositiveMetrics(*rates, metrics.roc_auc, metrics.ks, metrics.capture, metrics.cutoffs)
        if index not in self.curves:
            return PositiveMetrics(*rates, None, None, {}, [])
        scores = _get_training_scores(model, index)
        ranking = compute_ranking_metrics(*scores)
        return PositiveMetrics(*rates, ranking.roc_auc, ranking.ks, compute_capture(*scores), compute_cutoffs(*scores))

    def is_over_budget(self, max_flag_rate: float | None) -> bool:
        """Return whether the flag rate exceeds `max_flag_rate`; on measured rows, by over two standard errors."""
        if not (max_flag_rate and self.positive_metrics):
            return False
        variance = max_flag_rate * (1 - max_flag_rate) / self._measured_row_count if self._measured_row_count else 0.0
        return self.positive_metrics.flag_rate > max_flag_rate + 2 * variance**0.5 + EPSILON

    def build_confusion_rows(self) -> list[ConfusionMatrixRow]:
        """Return a row for each of the largest classes. Other classes are pooled in a last row and column."""
        shown_classes = sorted(self._classes_by_priority[:MAX_MATRIX_CLASSES])
        pooled_count = len(self.classes) - len(shown_classes)
        row_indices = np.full(len(self.classes), len(shown_classes))
        row_indices[shown_classes] = range(len(shown_classes))
        pooled = np.zeros((len(shown_classes) + bool(pooled_count),) * 2)
        np.add.at(pooled, (row_indices[:, None], row_indices), self.confusion)
        weights = pooled.sum(axis=1)
        shades = np.ceil(_SHADE_COUNT * pooled / np.where(weights > 0, weights, 1)[:, None]).astype(int)
        if pooled_count:
            shades[-1, -1] = 0  # this cell mixes correct and incorrect predictions
        cells = [list(zip(*row, strict=True)) for row in zip(pooled.tolist(), shades.tolist(), strict=True)]
        rows = [
            ConfusionMatrixRow(
                self.class_names[class_index],
                cells[row_index],
                weights[row_index],
                *self.compute_recall_and_precision(class_index),
            )
            for row_index, class_index in enumerate(shown_classes)
        ]
        pooled_row = ConfusionMatrixRow(f"{pooled_count:,} more", cells[-1], weights[-1], None, None)
        return [*rows, pooled_row] if pooled_count else rows

    def compute_recall_and_precision(self, class_index: int) -> tuple[float | None, float | None]:
        """Return the recall and precision of class `class_index`. Each is None if its denominator is 0."""
        correct = self.confusion[class_index, class_index]
        actual, predicted = self.actual_weights[class_index], self.predicted_weights[class_index]
        return correct / actual if actual else None, correct / predicted if predicted else None

    def render_roc_svg(self) -> str:
        """Return a chart of the ROC curves of the charted classes."""
        series = [
            ChartSeries(curve.false_alarms, curve.recall, self.colors[class_index])
            for class_index, curve in self.curves.items()
        ]
        x_axis = build_axis("False positive rate", 0, 1, is_percentage=True)
        y_axis = build_axis("True positive rate (recall)", 0, 1, is_percentage=True)
        return render_line_chart(
            "ROC curves", x_axis, y_axis, [ChartSeries([0, 1], [0, 1], GUIDE_COLOR, is_dashed=True), *series]
        )

    def render_lift_svg(self) -> str:
        """Return a chart of each charted class's lift against the fraction of rows flagged."""
        flagged_fractions = np.arange(1, 201) / 200
        series = [
            ChartSeries(
                flagged_fractions.tolist(),
                (np.interp(flagged_fractions, curve.flagged, curve.recall) / flagged_fractions).tolist(),
                self.colors[class_index],
            )
            for class_index, curve in self.curves.items()
        ]
        x_axis = build_axis("Rows flagged, the likeliest first", 0, 1, is_percentage=True)
        y_axis = build_axis("Lift over random selection", 0, max(max(line.y_values) for line in series))
        return render_line_chart(
            "Lift curves", x_axis, y_axis, [ChartSeries([0, 1], [1, 1], GUIDE_COLOR, is_dashed=True), *series]
        )


def _compute_training_confusion(model: Classifier, leaf_indices: NDArray[np.int64]) -> NDArray[np.float64]:
    """Return the confusion matrix of the training rows, indexed [actual class, predicted class]."""
    by_predicted = np.zeros((len(model.schema.classes),) * 2)
    np.add.at(by_predicted, model.class_indices[leaf_indices], model.class_counts[leaf_indices])
    return by_predicted.T


def _get_training_scores(model: Classifier, class_index: int) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return each leaf's probability of `class_index`, and its training weight of that class and of the others."""
    leaf_indices = np.flatnonzero(model.is_leaf & (model.weight > 0))
    positives = model.class_counts[leaf_indices, class_index]
    return model.probability[leaf_indices, class_index], positives, model.weight[leaf_indices] - positives


def _compute_training_curve(model: Classifier, class_index: int) -> Curve | None:
    scores, positives, negatives = _get_training_scores(model, class_index)
    return compute_curve(scores, positives, negatives) if positives.any() and negatives.any() else None

"""Evaluating any number of models on labelled rows, in one pass.

The driver starts the pass. Tasks predict their rows and merge those that have the same label and prediction, and one
task per pass computes the metrics.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from sparktree.arrays import Array
from sparktree.dataset.blocks import Block
from sparktree.dataset.encoded_columns import find_value_indices
from sparktree.errors import DataError
from sparktree.evaluation.data_splits import Fold
from sparktree.evaluation.evaluation_dataset import (
    EvaluationDataset,
    index_distinct_values,
    limit_block_size,
    select_evaluated_rows,
    transform_and_decode,
)
from sparktree.evaluation.metrics import (
    PredictionCounts,
    compute_log_losses,
    deduplicate_vectors,
    encode_vectors,
)
from sparktree.evaluation.paired_losses import estimate_mean_losses, sum_loss_moments
from sparktree.evaluation.periods import DailySums, aggregate_periods, compute_row_days
from sparktree.evaluation.prediction_counts import PredictionAccumulator, summarize_predictions
from sparktree.evaluation.rates import RateSums, find_moved_rates
from sparktree.evaluation.rule_metrics import MAX_TRACKED_RULES, NodeSums, RuleStatistics, select_main_nodes
from sparktree.inference.predictor import Predictor
from sparktree.model.classifier import Classifier
from sparktree.model.types import Value
from sparktree.results.metrics import Metrics

_LOSSES_KEY = -1


class FoldModels(NamedTuple):
    """The candidate models that are evaluated on one fold."""

    fold: Fold | None  # its held-out rows are evaluated; None for all rows
    predictors: Sequence[Predictor]  # one per candidate, of one schema


class EvaluationResult(NamedTuple):
    """The metrics and the losses of each candidate."""

    metrics: list[Metrics]  # per candidate, pooled over the folds
    rule_statistics: RuleStatistics | None  # of the first candidate, if it was passed as `monitored_model`
    mean_losses: Array  # per candidate, the selection criterion: log loss or cost
    standard_errors: Array  # of the differences between `mean_losses`, of shape (candidate_count, candidate_count)


class _PassSettings(NamedTuple):
    """What the tasks of one pass share."""

    evaluation: EvaluationDataset  # without its dataset
    classes: list[Value]  # of all the folds' models
    positive_class: Value | None
    uses_log_loss: bool
    tracked_nodes: Array  # the first candidate's nodes whose rates are followed by period


class _CandidateSums(NamedTuple):
    """What one task has summed for one candidate."""

    predictions: PredictionAccumulator
    daily_sums: DailySums


class _CandidateResult(NamedTuple):
    metrics: Metrics
    node_sums: NodeSums
    period_sums: RateSums | None  # of shape (slot_count, period_count); see `DailySums`


def evaluate_models(
    evaluation: EvaluationDataset,
    fold_models: Sequence[FoldModels],
    positive_class: Value | None,
    uses_log_loss: bool = False,
    monitored_model: Classifier | None = None,
) -> EvaluationResult:
    """Return the metrics of each candidate in `fold_models` on `evaluation`, pooled over the folds.

    The curve and the ranking metrics are those of `positive_class`. If that is None, they cover every class.
    The mean losses are log losses if `uses_log_loss`, and otherwise the costs under each model's decision policy.
    `monitored_model` is the model of the first candidate, if there is one fold and its rules are to be measured.
    """
    first_predictor = fold_models[0].predictors[0]
    classes = list(
        dict.fromkeys(value for models in fold_models for value in models.predictors[0].label_column.values or ())
    )
    names = {
        column.name
        for models in fold_models
        for predictor in models.predictors
        for column in (*predictor.input_columns, predictor.label_column)
    }
    column_indices = [
        *(evaluation.source_indices[name] for name in names),
        *(models.fold.column_index for models in fold_models if models.fold),
        *([] if evaluation.weight_index is None else [evaluation.weight_index]),
        *(source[0] for source in (evaluation.group_column, evaluation.period_column) if source),
    ]
    tracked_nodes = select_main_nodes(monitored_model, MAX_TRACKED_RULES) if monitored_model else np.empty(0, np.int64)
    column_roles = evaluation._replace(dataset=None)  # type: ignore[arg-type]
    settings = _PassSettings(column_roles, classes, positive_class, uses_log_loss, tracked_nodes)
    costs = _expand_cost_matrix(first_predictor, classes, first_predictor.decision_policy.costs)
    mapper, reducer = partial(_count_predictions, settings, fold_models), partial(_merge_task_sums, settings, costs)
    results = evaluation.dataset.select_columns(column_indices).reduce_by_key("Evaluating", mapper, reducer, 1)
    if not results:
        raise DataError("No row to evaluate on has a label and a weight. Check the table, or how it is split.")
    mean_losses, standard_errors = estimate_mean_losses(
        results.pop(_LOSSES_KEY), len(fold_models[0].predictors), evaluation.has_importance_weights
    )
    metrics = [
        _add_expected_positives(results[key], monitored_model, evaluation.has_importance_weights)
        for key in sorted(results)
    ]
    rule_statistics = None
    if monitored_model:
        _, node_sums, period_sums = results[0]
        tracked_sums = period_sums and RateSums(*(sums[:-1] for sums in period_sums))
        rule_statistics = RuleStatistics(
            monitored_model, node_sums, tracked_nodes, tracked_sums, evaluation.has_importance_weights
        )
    return EvaluationResult(metrics, rule_statistics, mean_losses, standard_errors)


def _add_expected_positives(
    result: _CandidateResult, model: Classifier | None, has_importance_weights: bool
) -> Metrics:
    """Return the metrics of `result`, with each period's expected positive weight and whether the actual one moved."""
    metrics = result.metrics
    if not (metrics.periods and result.period_sums) or metrics.positive is None:
        return metrics
    totals = RateSums(*(sums.sum(axis=0) for sums in result.period_sums))
    # Without one `model`, those of the folds were trained on about as many rows as were evaluated.
    training_weight = float(model.class_totals.sum()) if model else metrics.weight
    is_moved = find_moved_rates(totals, training_weight, has_importance_weights)
    return replace(
        metrics, periods=metrics.periods._replace(expected=totals.expected.tolist(), moved=is_moved.tolist())
    )


def _expand_cost_matrix(predictor: Predictor, classes: list[Value], model_costs: Any) -> Array:
    """Return `model_costs`, over the classes of `predictor`, as a matrix of shape (len(classes) + 1, len(classes)).

    The last row is for any other actual class. An error that `model_costs` does not cover costs 1.
    """
    matrix = 1 - np.eye(len(classes) + 1, len(classes))
    if model_costs is not None:
        class_indices = find_value_indices(predictor.label_column.values or (), classes)
        matrix[np.ix_(class_indices, class_indices)] = model_costs
    return matrix


def _count_predictions(
    settings: _PassSettings, fold_models: Sequence[FoldModels], blocks: Iterable[Block]
) -> Iterator[tuple[int, Any]]:
    """Yield each candidate's sums by its index, and the moments of their losses by `_LOSSES_KEY`."""
    evaluation, classes = settings.evaluation, settings.classes
    candidate_sums = [
        _CandidateSums(
            PredictionAccumulator({value: index for index, value in enumerate(classes)}),
            DailySums(settings.tracked_nodes[: 0 if candidate_index else None]),
        )
        for candidate_index in range(len(fold_models[0].predictors))
    ]
    moments: Array | None = None
    for source_block in limit_block_size(blocks, len(classes)):
        for fold, predictors in fold_models:
            block, weights = select_evaluated_rows(source_block, evaluation, fold, predictors[0].label_column)
            if block.row_count:
                losses = _add_block_predictions(settings, predictors, candidate_sums, block, weights)
                block_moments = sum_loss_moments(losses, weights, evaluation.has_importance_weights)
                moments = block_moments if moments is None else moments + block_moments
    if moments is not None:
        yield _LOSSES_KEY, moments
        for key, sums in enumerate(candidate_sums):
            sums.predictions.merge_counts()
            sums.daily_sums.compact_rate_sums()
            yield key, sums


def _add_block_predictions(
    settings: _PassSettings,
    predictors: Sequence[Predictor],
    candidate_sums: list[_CandidateSums],
    block: Block,
    weights: Array,
) -> Array:
    """Add the predictions of `predictors` on `block` to `candidate_sums`, and return the losses.

    The result has shape (len(predictors), row_count).
    """
    evaluation, classes = settings.evaluation, settings.classes
    label, row_count = predictors[0].label_column, block.row_count
    labels, label_values = index_distinct_values(label, block.columns[evaluation.source_indices[label.name]])
    groups, group_values = np.zeros(row_count, int), [None]
    if evaluation.group_column:
        groups, group_values = index_distinct_values(
            evaluation.group_column[1], block.columns[evaluation.group_column[0]]
        )
    days = (
        compute_row_days(evaluation.period_column[1], block.columns[evaluation.period_column[0]])
        if evaluation.period_column
        else None
    )
    actual_classes = find_value_indices(label_values, classes)[labels]
    class_indices = find_value_indices(label.values or (), classes)
    input_columns = {column.name: column for predictor in predictors for column in predictor.input_columns}
    columns = {
        name: transform_and_decode(column, block.columns[evaluation.source_indices[name]])
        for name, column in input_columns.items()
    }
    losses = np.empty((len(predictors), row_count))
    for predictor, (accumulator, daily_sums), loss in zip(predictors, candidate_sums, losses, strict=True):
        values = np.array([columns[column.name] for column in predictor.input_columns], np.float64).reshape(
            -1, row_count
        )
        probabilities = np.zeros((row_count, len(classes)))
        probabilities[:, class_indices], predicted, nodes = predictor.predict_encoded(values)
        vectors, vector_indices = deduplicate_vectors(encode_vectors(probabilities))
        counts = PredictionCounts(
            groups,
            labels,
            class_indices[predicted],
            nodes,
            vector_indices,
            weights,
            weights**2,
            np.ones(row_count, int),
        )
        accumulator.add_counts(counts, vectors, label_values, group_values)
        if days is not None:
            daily_sums.add_class_weights(0, days, labels, label_values, weights)
            daily_sums.add_class_weights(1, days, counts.predicted_class, classes, weights)
            positive = settings.positive_class
            targets = counts.predicted_class if positive is None else classes.index(positive)
            is_target, probability = actual_classes == targets, probabilities[np.arange(row_count), targets]
            daily_sums.add_rate_sums(
                days,
                nodes,
                RateSums.from_rows(counts.row_count, weights, counts.squared_weight, is_target, probability),
            )
        if settings.uses_log_loss:
            loss[:] = compute_log_losses(probabilities, actual_classes)
        else:
            loss_matrix = _expand_cost_matrix(
                predictor, classes, predictor.decision_policy.compute_loss_matrix(len(class_indices))
            )
            loss[:] = loss_matrix[actual_classes, counts.predicted_class]
    return losses


def _merge_task_sums(settings: _PassSettings, costs: Array, key: int, parts: list[Any]) -> Any:
    """Merge the tasks' `parts` into the `_CandidateResult` of candidate `key`, or into the moments of the losses."""
    if key == _LOSSES_KEY:
        return sum(parts)
    evaluation, accumulators = settings.evaluation, [part.predictions for part in parts]
    metrics, node_sums = summarize_predictions(
        accumulators, settings.classes, settings.positive_class, costs, evaluation.has_importance_weights
    )
    period_name = evaluation.period_column[1].name if evaluation.period_column else ""
    periods, period_sums = aggregate_periods(period_name, [part.daily_sums for part in parts], metrics.classes)
    return _CandidateResult(replace(metrics, periods=periods), node_sums, period_sums)

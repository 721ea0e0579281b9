"""Compares the recall of two models at one flag rate, on the same held-out rows. Runs on the driver and on executors.

Each model flags its riskiest nodes up to that share of its training weight, and a fraction of the node at the limit.
On the held-out rows the two flag rates still differ a little, so each flagged row is charged at the marginal precision:
the positives that a model would lose by flagging one row fewer.
"""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from sparktree.arrays import Array
from sparktree.dataset.blocks import Block
from sparktree.dataset.dataset import sum_arrays
from sparktree.evaluation.comparison import ModelInput, select_compared_columns
from sparktree.evaluation.data_splits import Fold
from sparktree.evaluation.evaluation_dataset import (
    EvaluationDataset,
    index_distinct_values,
    limit_block_size,
    select_evaluated_rows,
)
from sparktree.evaluation.paired_losses import estimate_mean_losses, sum_loss_moments
from sparktree.model.classifier import Classifier
from sparktree.model.rule_set import is_flag_model
from sparktree.model.tree import EPSILON
from sparktree.model.types import Value
from sparktree.results.gate import RecallComparison


class _FlagSpec(NamedTuple):
    """How tasks count the positives that each model catches."""

    models: Sequence[ModelInput]
    flagged_fractions: Sequence[Array]  # for each model, (node_count,)
    positive_class: Value
    marginal_precision: float


def compare_recall(
    evaluation: EvaluationDataset,
    fold: Fold,
    models: Sequence[tuple[Classifier, ModelInput]],
    positive_class: Value,
    flag_rate: float,
) -> RecallComparison | None:
    """Return the recall at `flag_rate` of the two `models`, a candidate and a baseline, on the holdout of `fold`.

    The result is None if no held-out row has `positive_class`.
    """
    (candidate, _), inputs = models[0], [model_input for _, model_input in models]
    fractions = [_compute_flagged_fractions(model, positive_class, flag_rate) for model, _ in models]
    precisions = candidate.probability[:, candidate.schema.classes.index(positive_class)]
    is_mostly_flagged = fractions[0] >= fractions[0].max() / 2
    spec = _FlagSpec(inputs, fractions, positive_class, float(precisions[is_mostly_flagged].min()))
    aggregate = partial(_sum_caught_positives, evaluation._replace(dataset=None), fold, spec)  # type: ignore[arg-type]
    moments = sum_arrays(select_compared_columns(evaluation, fold, inputs), "Comparing the models", aggregate)
    if not moments.any():
        return None
    (positive_rate, *net_rates), standard_errors = estimate_mean_losses(moments, 3, evaluation.has_importance_weights)
    if not positive_rate:
        return None
    recalls = ((np.array(net_rates) + spec.marginal_precision * flag_rate) / positive_rate).tolist()
    return RecallComparison(flag_rate, recalls[0], recalls[1], float(standard_errors[1, 2] / positive_rate))


def _compute_flagged_fractions(model: Classifier, positive_class: Value, flag_rate: float) -> Array:
    """Return the fraction of each node's rows that `model` flags to reach `flag_rate` of its training weight."""
    positive_index = model.schema.classes.index(positive_class)
    scores = model.probability[:, positive_index]
    if is_flag_model(model):  # its rules precede its default, even one whose rows have become less risky
        scores = scores + (model.class_indices == positive_index)
    _, ranks = np.unique(-scores, return_inverse=True)
    shares = np.bincount(ranks, model.weight * model.is_leaf) / model.class_totals.sum()
    remaining_shares = flag_rate - (shares.cumsum() - shares)
    return (remaining_shares / shares.clip(EPSILON**2)).clip(0, 1)[ranks]


def _sum_caught_positives(evaluation: EvaluationDataset, fold: Fold, spec: _FlagSpec, blocks: Iterable[Block]) -> Array:
    """Return the moments of three terms per held-out row: its label, and each model's net catch."""
    label = spec.models[0].predictor.label_column
    sums = sum_loss_moments(np.empty((3, 0)), np.empty(0), evaluation.has_importance_weights)
    for source_block in limit_block_size(blocks, max(len(model.classes) for model in spec.models)):
        block, weights = select_evaluated_rows(source_block, evaluation, fold, label)
        if block.row_count:
            codes, labels = index_distinct_values(label, block.columns[evaluation.source_indices[label.name]])
            is_positive = np.array([value == spec.positive_class for value in labels], np.float64)[codes]
            net_catches = [
                fractions[model.predict_block(block)[2]] * (is_positive - spec.marginal_precision)
                for model, fractions in zip(spec.models, spec.flagged_fractions, strict=True)
            ]
            sums += sum_loss_moments(np.array([is_positive, *net_catches]), weights, evaluation.has_importance_weights)
    return sums

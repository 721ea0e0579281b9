"""Comparing models on the same rows, which each model transforms in its own way.

The driver starts the passes, and tasks do the counting.
"""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from sparktree.arrays import Array
from sparktree.dataset.blocks import Block
from sparktree.dataset.dataset import Dataset, sum_arrays
from sparktree.dataset.encoded_columns import find_value_indices
from sparktree.evaluation.data_splits import Fold
from sparktree.evaluation.evaluation_dataset import (
    EvaluationDataset,
    index_distinct_values,
    limit_block_size,
    select_evaluated_rows,
    transform_and_decode,
)
from sparktree.evaluation.metrics import compute_log_losses
from sparktree.evaluation.paired_losses import estimate_mean_losses, sum_loss_moments
from sparktree.inference.predictor import Predictor
from sparktree.model.types import Value


class AttributeRemapping(NamedTuple):
    """A piecewise linear function of the decoded attribute `name`, applied before a model reads it."""

    name: str
    inputs: Array  # ascending
    outputs: Array


class ModelInput(NamedTuple):
    """A model, and how it reads its attributes from a raw block."""

    predictor: Predictor
    source_indices: dict[str, int]  # the block index of the source of each attribute that the model uses
    remapping: AttributeRemapping | None = None

    def predict_block(self, block: Block) -> tuple[Array, Array, Array]:
        """Return the class probabilities, the predicted class index and the node index of each row of `block`."""
        values = [
            transform_and_decode(column, block.columns[self.source_indices[column.name]])
            for column in self.predictor.input_columns
        ]
        if self.remapping:
            index = [column.name for column in self.predictor.input_columns].index(self.remapping.name)
            values[index] = np.interp(values[index], self.remapping.inputs, self.remapping.outputs)
        return self.predictor.predict_encoded(np.array(values, np.float64).reshape(-1, block.row_count))

    @property
    def column_indices(self) -> list[int]:
        return [self.source_indices[column.name] for column in self.predictor.input_columns]

    @property
    def classes(self) -> Sequence[Value]:
        return self.predictor.label_column.values or ()


class PairedLosses(NamedTuple):
    means: list[float]  # each model's log loss
    standard_errors: list[float]  # of the difference between each model's log loss and the last model's


def compute_paired_losses(
    evaluation: EvaluationDataset, fold: Fold, models: Sequence[ModelInput], classes: Sequence[Value]
) -> PairedLosses | None:
    """Return the log losses of `models` on the held-out rows of `fold` whose label is in `classes`, or None if none is.

    Each model's probabilities are conditioned on the label being in `classes`.
    """
    aggregate = partial(_sum_losses, evaluation._replace(dataset=None), fold, models, classes)  # type: ignore[arg-type]
    moments = sum_arrays(select_compared_columns(evaluation, fold, models), "Comparing the models", aggregate)
    if not moments.any():
        return None
    means, standard_errors = estimate_mean_losses(moments, len(models), evaluation.has_importance_weights)
    return PairedLosses(means.tolist(), standard_errors[-1].tolist())


def select_compared_columns(evaluation: EvaluationDataset, fold: Fold, models: Sequence[ModelInput]) -> Dataset:
    """Return the rows of `evaluation`, with the columns that a comparison of `models` on `fold` reads."""
    return evaluation.dataset.select_columns(
        [
            evaluation.source_indices[models[0].predictor.label_column.name],
            fold.column_index,
            *([] if evaluation.weight_index is None else [evaluation.weight_index]),
            *(index for model in models for index in model.column_indices),
        ]
    )


def _sum_losses(
    evaluation: EvaluationDataset,
    fold: Fold,
    models: Sequence[ModelInput],
    classes: Sequence[Value],
    blocks: Iterable[Block],
) -> Array:
    """Return the moments of the log losses of `models` on the held-out rows of `blocks`."""
    label = models[0].predictor.label_column
    sums = sum_loss_moments(np.empty((len(models), 0)), np.empty(0), evaluation.has_importance_weights)
    for source_block in limit_block_size(blocks, len(classes)):
        block, weights = select_evaluated_rows(source_block, evaluation, fold, label)
        if block.row_count:
            codes, label_values = index_distinct_values(label, block.columns[evaluation.source_indices[label.name]])
            labels = find_value_indices(label_values, classes)[codes]
            weights = weights * (labels < len(classes))
            losses = np.array(
                [
                    compute_log_losses(_predict_conditional_probabilities(classes, model, block), labels)
                    for model in models
                ]
            )
            sums += sum_loss_moments(losses, weights, evaluation.has_importance_weights)
    return sums


def _predict_conditional_probabilities(classes: Sequence[Value], model: ModelInput, block: Block) -> Array:
    # The column of zeros is for the classes that the model lacks.
    padded = np.column_stack([model.predict_block(block)[0], np.zeros(block.row_count)])
    probabilities = padded[:, find_value_indices(classes, model.classes)]
    return probabilities / probabilities.sum(axis=1, keepdims=True).clip(np.finfo(float).tiny)

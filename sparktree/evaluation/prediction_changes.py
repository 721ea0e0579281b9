"""Counts, in one pass, the rows on which two models disagree, and their swap set. Runs on driver and executors."""

import logging
from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import numpy as np

from sparktree.arrays import Array
from sparktree.dataset.blocks import Block
from sparktree.dataset.dataset import Dataset, sum_arrays
from sparktree.dataset.encoded_columns import find_value_indices, to_numeric_column
from sparktree.evaluation.comparison import ModelInput
from sparktree.evaluation.evaluation_dataset import index_distinct_values, limit_block_size
from sparktree.model.schema import Column
from sparktree.model.types import Value
from sparktree.results.swap_set import SwapGroup, SwapSet

log = logging.getLogger(__name__)

# A row's group index is `is_flagged_by_old + 2 * is_flagged_by_new`.
_GROUP_INDICES = {"old_only": 1, "new_only": 2, "both": 3, "neither": 0}
# The kinds of rows that are summed in each group.
_KINDS = _ALL, _LABELLED, _POSITIVE, _DISAGREEING, _INVALID_WEIGHT = range(5)


class SwapSetSpec(NamedTuple):
    """The class whose prediction flags a row, and the columns that measure the flagged rows."""

    positive: Value | None  # None for no swap set
    label: tuple[int, Column] | None = None  # the block index and the column, if the rows have a label
    weight_index: int | None = None


class PredictionChanges(NamedTuple):
    disagreement_rate: float | None  # the unweighted fraction of rows whose class differs; None without rows
    swap_set: SwapSet | None  # None without rows or without a positive class


def compare_predictions(
    dataset: Dataset, old_model: ModelInput, new_model: ModelInput, spec: SwapSetSpec
) -> PredictionChanges:
    """Return how the predictions of `old_model` and `new_model` differ on the rows of `dataset`."""
    spec_indices = [index for index in (spec.label and spec.label[0], spec.weight_index) if index is not None]
    dataset = dataset.select_columns([0, *old_model.column_indices, *new_model.column_indices, *spec_indices])
    row_counts, weights = sum_arrays(dataset, "Comparing predictions", partial(_sum_groups, old_model, new_model, spec))
    if not (row_count := row_counts[_ALL].sum()):
        return PredictionChanges(None, None)
    disagreement_rate = float(row_counts[_DISAGREEING].sum() / row_count)
    if spec.positive is None:
        return PredictionChanges(disagreement_rate, None)
    if invalid_count := int(row_counts[_INVALID_WEIGHT].sum()):
        log.warning(
            "The weight is missing, negative or infinite in %s of the rows, so the swap set is not weighted.",
            f"{invalid_count:,}",
        )
    is_weighted = spec.weight_index is not None and not invalid_count
    sums = weights if is_weighted else row_counts
    groups = {
        name: SwapGroup(
            int(row_counts[_ALL, index]),
            float(sums[_ALL, index]) if is_weighted else None,
            _compute_fraction(sums[_ALL, index], sums[_ALL].sum()),
            _compute_fraction(sums[_POSITIVE, index], sums[_LABELLED, index]),
        )
        for name, index in _GROUP_INDICES.items()
    }
    return PredictionChanges(disagreement_rate, SwapSet(spec.positive, groups))


def _compute_fraction(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None


def _sum_groups(old_model: ModelInput, new_model: ModelInput, spec: SwapSetSpec, blocks: Iterable[Block]) -> Array:
    """Return the row counts and the weights of `blocks`, of shape (2, kind_count, group_count)."""
    sums = np.zeros((2, len(_KINDS), len(_GROUP_INDICES)))
    new_class_indices = find_value_indices(old_model.classes, new_model.classes)
    old_positive_index, new_positive_index = (
        find_value_indices([spec.positive], model.classes)[0] for model in (old_model, new_model)
    )
    for block in limit_block_size(blocks, max(len(old_model.classes), len(new_model.classes))):
        if not block.row_count:
            continue
        old_classes, new_classes = (model.predict_block(block)[1] for model in (old_model, new_model))
        group_indices = (old_classes == old_positive_index) + 2 * (new_classes == new_positive_index)
        weights = (
            np.ones(block.row_count)
            if spec.weight_index is None
            else to_numeric_column(block.columns[spec.weight_index]) * 1.0
        )
        masks = np.zeros((len(_KINDS), block.row_count), bool)
        masks[_ALL] = True
        masks[_DISAGREEING] = new_class_indices[old_classes] != new_classes
        masks[_INVALID_WEIGHT] = ~(np.isfinite(weights) & (weights >= 0))
        if spec.label:
            codes, labels = index_distinct_values(spec.label[1], block.columns[spec.label[0]])
            masks[_LABELLED] = np.array([label is not None for label in labels])[codes]
            masks[_POSITIVE] = np.array([label == spec.positive for label in labels])[codes]
        weights[masks[_INVALID_WEIGHT]] = 0
        for kind, mask in enumerate(masks):
            sums[0, kind] += np.bincount(group_indices[mask], minlength=len(_GROUP_INDICES))
            sums[1, kind] += np.bincount(group_indices[mask], weights[mask], len(_GROUP_INDICES))
    return sums

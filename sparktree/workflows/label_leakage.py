"""Finding the attributes that all but determine the label, for `profile` and for training. Runs on the driver."""

import logging
from collections.abc import Sequence

import numpy as np

from sparktree.arrays import Array
from sparktree.kernels.tree_arrays import create_tree_arrays
from sparktree.model.classifier import Classifier
from sparktree.model.importance import compute_importance
from sparktree.model.schema import Column
from sparktree.model.tree import EPSILON, compute_weighted_entropies
from sparktree.options import TrainingOptions
from sparktree.preprocessing.fit import PreprocessedDataset
from sparktree.results.formatting import format_value
from sparktree.tree_learner.context_builder import build_histogram_layout, build_training_context
from sparktree.tree_learner.histogram import Histogram
from sparktree.tree_learner.level_wise import score_node_attributes
from sparktree.tree_learner.objective import build_objective
from sparktree.tree_learner.split_selection import SplitSelector
from sparktree.tree_learner.weight_types import count_instances, has_importance_weights

log = logging.getLogger(__name__)

_LEAKAGE_ENTROPY_FRACTION = 0.9  # a column that removes this fraction of the label's entropy leaks the label
_LARGE_TABLE_ENTROPY_FRACTION = 0.8  # small tables of measurements, such as iris, reach this without a leak
_LARGE_TABLE_ROWS = 1000
_MIN_ROWS_PER_BRANCH = 4  # with fewer, any high-cardinality column appears to leak the label
_MIN_WARNING_ROWS = 100  # a smaller table is often separable without a leak

# Training scores the root only if its model removes this fraction of the entropy and an attribute has this importance.
_SUSPECT_ENTROPY_FRACTION = 0.75
_SUSPECT_IMPORTANCE = 0.25


def score_root_attributes(preprocessed: PreprocessedDataset, options: TrainingOptions) -> SplitSelector | None:
    """Return every attribute's exact score on all rows of `preprocessed`, or None if it has no attributes.

    A nominal attribute is scored with a branch per value, unless `options.group_values` is true.
    """
    options = options.model_copy(update={"group_values": bool(options.group_values)})
    context = build_training_context(preprocessed, options, build_objective(preprocessed, options))
    if not preprocessed.schema.attributes:
        return None
    layout, root = build_histogram_layout(preprocessed, context), create_tree_arrays(1, context.class_count)
    return score_node_attributes(preprocessed.dataset, context, layout, root, 0)


def has_label_leakage(histogram: Histogram, column: Column, gain: float) -> bool:
    """Return whether `column` removes nearly all of the label's entropy.

    It can do so by its best threshold, which has `gain`, or by a split with a branch for missing values and one per
    nominal value or numeric range. A range is a run of bins of `histogram` with the same majority class.
    """
    branch_weights, class_weights = histogram.bin_class_weights, histogram.class_weights
    if not column.is_nominal and len(branch_weights):
        majority_classes = branch_weights.argmax(axis=1)
        branch_weights = np.add.reduceat(
            branch_weights, np.flatnonzero(np.append(True, majority_classes[1:] != majority_classes[:-1]))
        )
        if len(branch_weights) > 2 * len(class_weights):
            branch_weights = branch_weights.sum(axis=0, keepdims=True)
    label_entropy = _sum_entropies(class_weights)
    remaining_entropy = _sum_entropies(branch_weights, histogram.missing_class_weights)
    row_count = histogram.row_counts.sum() + histogram.missing_row_count
    has_enough_rows = len(branch_weights) * _MIN_ROWS_PER_BRANCH <= row_count
    # Branches of a few rows each remove much of the entropy by chance, so they have the higher limit.
    is_large = row_count >= max(_LARGE_TABLE_ROWS, len(branch_weights) * _MIN_WARNING_ROWS)
    min_reduction = (_LARGE_TABLE_ENTROPY_FRACTION if is_large else _LEAKAGE_ENTROPY_FRACTION) * label_entropy
    leaks_by_branches = has_enough_rows and label_entropy - remaining_entropy >= min_reduction
    leaks_by_threshold = not column.is_nominal and gain * class_weights.sum() >= min_reduction
    return bool(label_entropy > 0 and (leaks_by_branches or leaks_by_threshold))


def format_leakage_warning(name: str) -> str:
    """Return the warning that the attribute `name` leaks the label."""
    return f"{format_value(name)} almost determines the label. If it is unknown at prediction time, drop it."


def warn_of_label_leakage(
    preprocessed: PreprocessedDataset, models: Sequence[Classifier], options: TrainingOptions
) -> None:
    """Warn of each attribute that leaks the label of `preprocessed`, on which `models` were trained.

    The rows are read again only if the class counts of one of `models` make a leak plausible. Attributes
    are scored without importance weights, so counts that include those cannot rule a leak out.
    """
    if count_instances(preprocessed, options, labelled_only=True) < _MIN_WARNING_ROWS:
        return
    is_plausible = has_importance_weights(preprocessed, options) or any(
        _is_leakage_plausible(preprocessed, model) for model in models
    )
    if not is_plausible or not (selector := score_root_attributes(preprocessed, options)):
        return
    for column, histogram, gain in zip(
        preprocessed.schema.attributes, selector.histograms, selector.gains, strict=True
    ):
        if has_label_leakage(histogram, column, max(gain, 0.0)):
            log.warning("Column %s", format_leakage_warning(column.name))


def _is_leakage_plausible(preprocessed: PreprocessedDataset, model: Classifier) -> bool:
    """Return whether `model` explains most of the label and relies on one attribute, or could by its missingness."""
    label_entropy = _sum_entropies(model.class_totals)
    if label_entropy < EPSILON:
        return False
    reduction = label_entropy - _sum_entropies(model.class_counts[model.is_leaf])
    # A model of a few leaves cannot remove more entropy than that of its own partition of the rows.
    explained_fraction = reduction / max(min(label_entropy, _sum_entropies(model.weight[model.is_leaf])), EPSILON)
    importances = {row.attribute: row.importance for row in compute_importance(model)}
    if explained_fraction >= _SUSPECT_ENTROPY_FRACTION and max(importances.values()) >= _SUSPECT_IMPORTANCE:
        return True
    # Splits that divide missing values among their branches cannot show what missingness tells.
    return any(
        explained_fraction * importances[column.name]
        + _bound_missingness_information(preprocessed, summary.known_count, model.class_totals)
        >= _SUSPECT_ENTROPY_FRACTION
        for column, summary in zip(model.schema.attributes, preprocessed.summaries, strict=True)
        if summary.known_count < preprocessed.totals.row_count
        and not column.has_missing_values
        and column.transform.fill_value is None
    )


def _bound_missingness_information(preprocessed: PreprocessedDataset, known_count: int, class_totals: Array) -> float:
    """Return the fraction of the label's entropy that missingness could remove, in a column of `known_count` values.

    It is greatest if the known values are those of the rarest classes, or those of the most common classes.
    """
    totals, fractions = preprocessed.totals, np.sort(class_totals) / class_totals.sum()
    if preprocessed.weight_scale.factor is not None:
        return 1.0  # the weight of the rows with a known value is not recorded
    unlabelled_count = totals.row_count - totals.labelled_row_count
    min_known, max_known = np.array([known_count - unlabelled_count, known_count]) / totals.labelled_row_count
    remaining_entropies = []
    for ordered_fractions in (fractions, fractions[::-1]):
        known_fraction = np.clip(ordered_fractions[0], min_known, max_known)
        known_fractions = np.diff(np.minimum(ordered_fractions.cumsum(), known_fraction), prepend=0.0)
        remaining_entropies.append(_sum_entropies(known_fractions, (ordered_fractions - known_fractions).clip(0)))
    return 1 - min(remaining_entropies) / _sum_entropies(fractions)


def _sum_entropies(*class_weights: Array) -> float:
    """Return the total weighted entropy of `class_weights`, each of shape (class_count,) or (count, class_count)."""
    return float(compute_weighted_entropies(np.vstack(class_weights)).sum())

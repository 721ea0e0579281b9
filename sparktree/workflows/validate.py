"""Splitting a dataset into training and validation rows, and evaluating models on the latter. Runs on the driver."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sparktree.dataset.column_plan import ColumnPlan
from sparktree.dataset.dataset import Dataset
from sparktree.dataset.option_resolution import cast_option_number
from sparktree.errors import DataError, OptionError
from sparktree.evaluation.data_splits import (
    Fold,
    count_rows,
    create_folds,
    create_stratified_holdout,
    create_time_holdout,
)
from sparktree.evaluation.evaluation_dataset import EvaluationDataset
from sparktree.evaluation.evaluator import EvaluationResult, FoldModels, evaluate_models
from sparktree.evaluation.period_column import NO_PERIOD, PeriodRequest, to_time_column
from sparktree.evaluation.record_numbers import ColumnRoles, assign_stratified_indices
from sparktree.evaluation.rule_metrics import compute_rule_metrics, compute_rule_periods
from sparktree.inference.predictor import Predictor
from sparktree.model.classifier import Classifier, get_positive_index
from sparktree.model.column_transform import ColumnTransform
from sparktree.model.rule_set import RuleSet
from sparktree.model.rules import RuleIds
from sparktree.model.schema import Column, Schema
from sparktree.model.types import DATE_TYPES, Value
from sparktree.options import DEFAULT_HOLDOUT, TrainingOptions
from sparktree.preprocessing.fit import PreprocessedDataset, fit_preprocessing
from sparktree.readers.source import DataSource
from sparktree.results.metrics import Metrics
from sparktree.tree_learner.weight_types import has_importance_weights
from sparktree.workflows.load_dataset import EncodedDataset, load_evaluation_dataset

_MAX_CROSS_VALIDATION_ROWS = 20_000  # up to this row count, a holdout is too noisy and folds are cheap
_DEFAULT_FOLD_COUNT = 5


class DataSplit(NamedTuple):
    """A dataset, and the folds that divide its rows into training and validation rows."""

    dataset: Dataset  # all rows, with the column that assigns them to folds
    holdout_folds: Sequence[Fold]  # empty if the validation rows are in another table
    description: str
    identifier_indices: Sequence[int] = ()  # of the attributes that are identifiers in all rows, if a fold is a sample

    @property
    def folds(self) -> Sequence[Fold | None]:
        """One element for each model to train. None means training on all of `dataset`."""
        return self.holdout_folds if self.holdout_folds else [None]


class Validator:
    """The folds of a `DataSplit`, each with the preprocessing that was fitted to its training rows only."""

    def __init__(
        self,
        encoded: EncodedDataset,
        source: DataSource,
        options: TrainingOptions,
        exit_stack: ExitStack,
        data_split: DataSplit,
        preprocessed_folds: list[PreprocessedDataset],
    ) -> None:
        """Open the validation table, if `options` name one, for the lifetime of `exit_stack`."""
        self.dataset, self.description = data_split.dataset, data_split.description
        self._folds, self.preprocessed_folds = data_split.folds, preprocessed_folds
        schema = preprocessed_folds[0].schema
        period_column = _find_period_column(encoded.plan, schema)
        if options.validation is None:
            self.evaluation_dataset = EvaluationDataset(
                self.dataset,
                source_indices={column.name: index for index, column in enumerate(encoded.plan.columns)},
                weight_index=len(encoded.plan.columns) if encoded.plan.is_weighted else None,
                period_column=period_column,
            )
        else:
            self.evaluation_dataset = exit_stack.enter_context(
                load_evaluation_dataset(
                    source.with_data(options.validation),
                    schema,
                    schema.attributes,
                    options.weight,
                    period=PeriodRequest((period_column[1].name,), is_required=True) if period_column else NO_PERIOD,
                )
            )
        self.evaluation_dataset = self.evaluation_dataset._replace(
            has_importance_weights=self.evaluation_dataset.weight_index is not None
            and any(has_importance_weights(preprocessed, options) for preprocessed in preprocessed_folds)
        )

    def get_pruning_dataset(self, options: TrainingOptions) -> Dataset | None:
        """Return the preprocessed validation rows if `options` prune on them, which they do only with one fold."""
        if not options.is_pruned_on_validation:
            return None
        if self.preprocessed_folds[0].weight_scale.factor is not None and self.evaluation_dataset.weight_index is None:
            raise DataError(f"The validation table has no weight column {options.weight!r}. Add it.")
        return self.evaluation_dataset.to_training_dataset(self.preprocessed_folds[0].schema, self._folds[0])

    def evaluate_models(self, fold_models: list[list[Classifier]], uses_log_loss: bool = False) -> EvaluationResult:
        """Evaluate `fold_models`, which has each fold's model of each candidate, on the folds' validation rows."""
        fold_predictors = [
            FoldModels(fold, list(map(Predictor, models)))
            for fold, models in zip(self._folds, fold_models, strict=True)
        ]
        positive_class = find_positive_class([models[0] for models in fold_models])
        monitored_model = fold_models[0][0] if len(fold_models) == 1 else None
        evaluation = evaluate_models(
            self.evaluation_dataset, fold_predictors, positive_class, uses_log_loss, monitored_model
        )
        return evaluation._replace(
            metrics=[replace(metrics, by={}, measured_on=self.description) for metrics in evaluation.metrics]
        )


def find_positive_class(fold_models: Sequence[Classifier]) -> Value | None:
    """Return the positive class of a model that is trained on all the rows of `fold_models`, or None if it has none.

    One fold alone can lack a class, or have the other class as its rarer one.
    """
    model = max(fold_models, key=lambda model: len(model.schema.classes))
    class_totals = np.sum(
        [other.class_totals for other in fold_models if other.schema.classes == model.schema.classes], axis=0
    )
    positive_index = get_positive_index(RuleSet(model.schema, ((),), class_totals[None], model.decision_policy))
    return None if positive_index is None else model.schema.classes[positive_index]


def split_dataset(encoded: EncodedDataset, options: TrainingOptions) -> DataSplit:
    """Divide `encoded` as `options` specify: by a validation table, by time, into folds, or by a stratified holdout."""
    if options.validation is not None:
        return DataSplit(encoded.dataset, [], "the validation table")
    plan = encoded.plan
    if options.split_by and plan.split_by:
        row_count, max_partition_row_count = count_rows(encoded.dataset)
        if not row_count:
            fit_preprocessing(encoded.dataset, plan, options)  # raises the error that explains why there are no rows
        encoded.dataset.rebalance_partitions(row_count, max_partition_row_count)
        return DataSplit(
            encoded.dataset,
            [create_split_by_holdout(plan, options.split_at, "split_at")],
            f"the rows from {options.split_at} on",
        )
    column_count = len(plan.encoding.source_indices)
    roles, row_count = find_column_roles(encoded, options)
    dataset = assign_stratified_indices(
        encoded.dataset, row_count, column_count, plan.training_column_count, roles, options.seed
    )
    dataset.rebalance_partitions(row_count, 0)
    is_small = row_count <= _MAX_CROSS_VALIDATION_ROWS
    if fold_count := options.folds or (_DEFAULT_FOLD_COUNT if is_small and not options.holdout else 0):
        if row_count < fold_count:
            raise OptionError(f"The table has {row_count} rows, too few for {fold_count} folds. Lower 'folds'.")
        folds, description = create_folds(column_count, fold_count), f"the rows of {fold_count} folds"
    else:
        fraction = options.holdout or DEFAULT_HOLDOUT
        folds = [create_stratified_holdout(column_count, fraction)]
        description = f"a held-out {fraction * 100:g}% of the rows"
    return DataSplit(dataset, folds, description, roles.identifier_indices)


def create_split_by_holdout(plan: ColumnPlan, start: object, option_name: str) -> Fold:
    """Return a holdout of the rows whose `plan.split_by` is at least `start`, which errors call `option_name`."""
    assert plan.split_by
    column = to_time_column(plan.split_by)
    return create_time_holdout(plan.training_column_count, column, cast_option_number(start, column.type, option_name))


def find_column_roles(encoded: EncodedDataset, options: TrainingOptions) -> tuple[ColumnRoles, int]:
    """Return the columns that determine which rows of `encoded` form one record, and its row count.

    As a side effect, the partitions of `encoded` are rebalanced.
    """
    plan = encoded.plan
    preprocessed = fit_preprocessing(encoded.dataset, plan, options, exclude_invalid=True, quiet=True)
    identifier_indices = [
        index for index, column in enumerate(plan.attributes) if column.name in preprocessed.schema.excluded_columns
    ]
    importance_index = len(plan.columns) if plan.is_weighted and has_importance_weights(preprocessed, options) else None
    roles = ColumnRoles(len(plan.attributes), identifier_indices, plan.row_key_indices, importance_index)
    return roles, preprocessed.totals.row_count


def _find_period_column(plan: ColumnPlan, schema: Schema) -> tuple[int, Column] | None:
    """Return the block index and the column of the rows' dates: `period`, `split_by` or the first date attribute."""
    if (field := plan.period or plan.split_by) and (column := to_time_column(field)).type in DATE_TYPES:
        return plan.training_column_count + bool(plan.period and plan.split_by), column
    for attribute in schema.attributes:
        if (transform := attribute.transform).read_type in DATE_TYPES:
            date_column = Column(
                transform.source,
                transform.read_type,
                stored_transform=ColumnTransform(transform.source, transform.source_type, transform.parsed_type),
            )
            return [spec.name for spec in plan.attributes].index(attribute.name), date_column
    return None


def add_rule_metrics(evaluation: EvaluationResult, rule_ids: RuleIds) -> Metrics:
    """Return the first candidate's metrics in `evaluation`, with those of each of `rule_ids`."""
    metrics, statistics = evaluation.metrics[0], evaluation.rule_statistics
    assert statistics
    return replace(
        metrics,
        rules=compute_rule_metrics(statistics, rule_ids),
        periods=metrics.periods and metrics.periods._replace(rules=compute_rule_periods(statistics, rule_ids)),
    )

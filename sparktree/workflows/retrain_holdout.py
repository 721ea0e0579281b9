"""Loads a retraining's dataset, with a holdout that neither model trains on. Runs on the driver."""

import datetime as dt
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

from sparktree.column_names import resolve_column_name, resolve_column_names
from sparktree.dataset.blocks import RowFilter
from sparktree.dataset.column_plan import ColumnPlan, TableField, add_model_columns, plan_training_columns
from sparktree.dataset.option_resolution import cast_option_number
from sparktree.errors import DataError, IncompatibleColumnError, OptionError, suggest_name
from sparktree.evaluation.data_splits import count_labelled_rows, count_rows, create_hash_holdout
from sparktree.evaluation.period_column import to_time_column
from sparktree.evaluation.record_numbers import assign_hash_buckets
from sparktree.model.classifier import Classifier, get_tested_columns
from sparktree.model.schema import Column
from sparktree.model.types import DATE_TYPES, get_type_family, is_ordered
from sparktree.options import DEFAULT_HOLDOUT, ROW_FILTER_OPTIONS, RetrainingOptions, TrainingOptions
from sparktree.progress import notes_logger
from sparktree.readers.source import DataSource, build_prediction_hints, build_training_hints
from sparktree.results.manifest import HoldoutSpec, Manifest
from sparktree.workflows.load_dataset import EncodedDataset, open_source_table
from sparktree.workflows.refit import is_from_rule_file
from sparktree.workflows.validate import DataSplit, create_split_by_holdout, find_column_roles


class RetrainingDataset(NamedTuple):
    """A retraining's encoded rows, their holdout, and the columns that the current model reads."""

    encoded: EncodedDataset
    data_split: DataSplit
    holdout_spec: HoldoutSpec
    training_row_count: int  # labelled rows only
    holdout_row_count: int  # labelled rows only
    baseline_column_indices: dict[str, int] | None  # the block's columns for the current model's attributes and label
    rule_column_indices: dict[str, int]  # the same for a rule file's rules; empty without one
    incomparable_reason: str | None  # why the current model cannot be measured on these rows


def get_holdout_start(retraining: RetrainingOptions, previous: Manifest | None) -> dt.date:
    """Return the holdout's first date, which is not in the training period of the manifest `previous`."""
    trained_until = dt.date.fromisoformat(previous.training_end) if previous else dt.date.min
    return (
        max(retraining.test_window_start, trained_until)
        if trained_until < retraining.as_of
        else retraining.test_window_start
    )


@contextmanager
def load_retraining_dataset(
    source: DataSource,
    options: TrainingOptions,
    retraining: RetrainingOptions,
    current: Classifier | None,
    previous: Manifest | None,
    rules: Classifier | None,
) -> Iterator[RetrainingDataset]:
    """Yield the dataset of `source` and its holdout.

    `current` is the current version's model, and `previous` is its manifest. Both are None for a first version. `rules`
    are those of any rule file.
    """
    baseline_columns, rule_columns = (
        [*get_tested_columns(model), model.schema.label] if model else [] for model in (current, rules)
    )
    previous_spec = previous.holdout_spec if previous else {}
    optional_names = (
        *(column.transform.source for column in (*baseline_columns, *rule_columns)),
        *previous_spec.get("columns", ()),
        *options.row_key,
    )
    hints = build_training_hints(options)._replace(optional_names=optional_names)
    if written := rules or (current if current and is_from_rule_file(current) else None):
        # A text file's columns get the types that the conditions were written for.
        columns = rule_columns or baseline_columns
        hints = hints._replace(types=build_prediction_hints(columns, written.schema.parse_hints).types | hints.types)
    with open_source_table(source, hints, should_cache=True) as table:
        _check_date_column(table.fields, retraining.date_column)
        plan = plan_training_columns(table.fields, options)
        if retraining.date_column:
            plan, holdout_spec = _add_date_window(plan, retraining), {"from": options.split_at}
            has_overlap = previous and previous.training_end > str(options.split_at)
            incomparable_reason = "It may have been trained on the held-out period" if has_overlap else None
        else:
            holdout_spec, incomparable_reason = _choose_hash_holdout(plan, options, options.row_key, previous_spec)
        plan, hashed_indices = add_model_columns(
            plan,
            [
                Column(name, type_name, None if is_ordered(type_name) else ())
                for name, type_name in holdout_spec.get("columns", {}).items()
            ],
        )
        plan, rule_indices = _add_named_columns(plan, rule_columns)
        baseline_indices = None
        if (
            current
            and previous
            and not (incomparable_reason := incomparable_reason or _describe_task_change(options, previous.options))
        ):
            try:
                plan, baseline_indices = _add_named_columns(plan, baseline_columns)
            except IncompatibleColumnError as error:
                incomparable_reason = error.problem
        encoded = EncodedDataset(table.encode(plan.table_indices, plan.encoding), plan)
        data_split = (
            _split_by_date(encoded, options, retraining)
            if retraining.date_column
            else _split_by_hash(encoded, options, holdout_spec, hashed_indices)
        )
        row_count, holdout_count = count_labelled_rows(
            data_split.dataset, data_split.holdout_folds[0], len(plan.attributes)
        )
        _check_split_sizes(row_count, holdout_count, options, retraining)
        yield RetrainingDataset(
            encoded,
            data_split,
            holdout_spec,
            row_count,
            holdout_count,
            baseline_indices,
            rule_indices,
            incomparable_reason,
        )


def _add_named_columns(plan: ColumnPlan, columns: list[Column]) -> tuple[ColumnPlan, dict[str, int]]:
    """Return the result of `add_model_columns`, with the block indices by the names of `columns`."""
    plan, indices = add_model_columns(plan, columns)
    return plan, {column.name: index for column, index in zip(columns, indices, strict=True)}


def _describe_task_change(options: TrainingOptions, previous_options: dict[str, Any]) -> str | None:
    """Return how the label's steps or the row filters differ from `previous_options`, or None.

    A candidate must not pass by redefining the classes, or by removing the rows that it would misclassify.
    """

    def get_task_definition(stored: dict[str, Any]) -> tuple[object, object]:
        """Return the label's steps and the row filters of the options `stored`."""
        names = resolve_column_names(stored["prepare"], [options.label, *options.prepare])
        steps = dict(zip(names, stored["prepare"].values(), strict=True))
        return steps.get(options.label), {
            (name, key): column_steps[key]
            for name, column_steps in steps.items()
            for key in ROW_FILTER_OPTIONS
            if key in column_steps
        }

    label_steps, row_filters = get_task_definition(options.stored_values)
    previous_label_steps, previous_row_filters = get_task_definition(previous_options)
    if label_steps != previous_label_steps:
        return "The label's steps in 'prepare' have changed"
    return None if row_filters == previous_row_filters else "The checks for invalid rows in 'prepare' have changed"


def _choose_hash_holdout(
    plan: ColumnPlan, options: TrainingOptions, row_key: list[str], previous_spec: HoldoutSpec
) -> tuple[HoldoutSpec, str | None]:
    """Return `(holdout_spec, incomparable_reason)`.

    If the hash columns and types of `previous_spec` are unchanged, the holdout is a subset of it, and the reason is
    None.
    """
    names = resolve_column_names([field.name for field in plan.fields], [*row_key, *previous_spec.get("columns", ())])
    types = {name: field.type for name, field in zip(names, plan.fields, strict=True) if field.type}
    fraction, incomparable_reason = options.holdout or previous_spec.get("share", DEFAULT_HOLDOUT), None
    hashed_types = previous_spec.get("columns", {})
    if "from" in previous_spec:
        incomparable_reason = "It was trained on rows chosen by date, which may be among those now held out"
    elif previous_spec and row_key and set(row_key) != set(hashed_types):
        incomparable_reason = "Its holdout did not use this 'row_key', so it may have been trained on held-out rows"
    elif changed_names := [
        name
        for name, type_name in hashed_types.items()
        if get_type_family(types.get(name, "")) != get_type_family(type_name)
    ]:
        incomparable_reason = (
            f"Its holdout was chosen by column {changed_names[0]!r}, which is absent or has changed type. "
            "Set 'row_key' to stable identifier columns"
        )
    elif previous_spec:
        if fraction > previous_spec["share"] or options.seed != previous_spec["seed"]:
            notes_logger.warning("The holdout stays within the current model's, regardless of 'holdout' and 'seed'.")
        return previous_spec | {"share": min(fraction, previous_spec["share"])}, None
    columns = {name: types[name] for name in row_key} or {
        column.field.name: column.transform.source_type for column in plan.columns
    }
    return {"share": fraction, "seed": options.seed, "columns": dict(sorted(columns.items()))}, incomparable_reason


def _check_date_column(fields: list[TableField], name: str | None) -> None:
    names = resolve_column_names([field.name for field in fields], [name or ""])
    types = {field_name: field.type for field_name, field in zip(names, fields, strict=True)}
    if name is not None and name not in types:
        raise OptionError(f"Option 'date_column' names {name!r}, which is not a column. {suggest_name(name, types)}")
    if name is not None and types[name] not in (*DATE_TYPES, "string"):
        raise OptionError(f"Option 'date_column' needs dates, and {name!r} holds {types[name]} values. Cast it.")


def _add_date_window(plan: ColumnPlan, retraining: RetrainingOptions) -> ColumnPlan:
    assert plan.split_by
    column = to_time_column(plan.split_by)
    start = cast_option_number(retraining.window_start, column.type, "window") if retraining.window_start else None
    end = cast_option_number(retraining.as_of, column.type, "as_of")
    source = plan.encoding.source_indices[plan.training_column_count]
    window = RowFilter(column.name, source, start, math.nextafter(end, -math.inf), None, column.transform.parsed_type)
    return replace(plan, encoding=plan.encoding._replace(window_filter=window))


def _split_by_date(encoded: EncodedDataset, options: TrainingOptions, retraining: RetrainingOptions) -> DataSplit:
    encoded.dataset.rebalance_partitions(*count_rows(encoded.dataset))
    fold = create_split_by_holdout(encoded.plan, options.split_at, "as_of")
    last_day = retraining.as_of - dt.timedelta(days=1)
    return DataSplit(encoded.dataset, [fold], f"the rows of {options.split_at} to {last_day}")


def _split_by_hash(
    encoded: EncodedDataset, options: TrainingOptions, holdout_spec: HoldoutSpec, hashed_indices: list[int]
) -> DataSplit:
    """Split `encoded` by the hash of the columns of `holdout_spec`, at the block's `hashed_indices`."""
    column_count, (roles, row_count) = len(encoded.plan.encoding.source_indices), find_column_roles(encoded, options)
    # A hash by content includes the label. Without it, the columns are this run's or an earlier run's `row_key`.
    label_name = resolve_column_name(encoded.plan.label.field.name, holdout_spec["columns"])
    if label_name and not options.row_key:
        roles = roles._replace(label_index=hashed_indices[list(holdout_spec["columns"]).index(label_name)])
    else:
        roles = roles._replace(row_key_indices=hashed_indices)
    dataset = assign_hash_buckets(encoded.dataset, row_count, column_count, hashed_indices, holdout_spec["seed"], roles)
    dataset.rebalance_partitions(row_count, 0)
    return DataSplit(
        dataset,
        [create_hash_holdout(column_count, holdout_spec["share"])],
        f"a held-out {holdout_spec['share'] * 100:g}% of the rows",
        roles.identifier_indices,
    )


def _check_split_sizes(
    row_count: int, holdout_count: int, options: TrainingOptions, retraining: RetrainingOptions
) -> None:
    if row_count and holdout_count:
        return
    if not retraining.date_column:
        raise DataError(
            f"The table has {row_count + holdout_count} labelled rows, too few for a holdout. Check the source."
        )
    prefix = f"No labelled row has a {retraining.date_column!r}"
    if not holdout_count:
        raise DataError(
            f"{prefix} from {options.split_at} up to {retraining.as_of}, the period to test on. Check that its rows "
            "have arrived, and the option 'as_of'."
        )
    range_text = f"from {retraining.window_start} up to" if retraining.window_start else "before"
    raise DataError(
        f"{prefix} {range_text} {options.split_at}, the period to train on. Check its rows, or shorten 'test_window'."
    )

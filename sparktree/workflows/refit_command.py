"""The `refit` use case: counts a rule file or a model on a table, and validates it. Runs on the driver."""

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

from sparktree.column_names import resolve_column_name
from sparktree.dataset.column_plan import add_model_columns, plan_training_columns
from sparktree.dataset.option_resolution import cast_option_value
from sparktree.errors import OptionError
from sparktree.model.classifier import Classifier, get_positive_index, get_tested_columns
from sparktree.model.rule_set import is_flag_model
from sparktree.model.rules import compute_rule_ids
from sparktree.options import (
    VALIDATION_OPTIONS,
    TrainingOptions,
    omit_none_values,
    override_options,
    parse_training_options,
)
from sparktree.paths import get_format_suffix
from sparktree.progress import notes_logger
from sparktree.readers.source import DataSource, build_prediction_hints, build_training_hints
from sparktree.results.metrics import Metrics
from sparktree.rule_file.reader import RuleFile, read_rule_file
from sparktree.storage.filesystem import PathOrUri, StoragePath
from sparktree.workflows.evaluate import evaluate_artifact
from sparktree.workflows.load_dataset import EncodedDataset, open_source_table
from sparktree.workflows.model_artifact import ModelArtifact, load_model
from sparktree.workflows.refit import parse_stored_options, refit_model, refit_on_source
from sparktree.workflows.rule_file import bind_rule_file
from sparktree.workflows.train import open_validation
from sparktree.workflows.validate import add_rule_metrics, split_dataset


def load_rules(location: PathOrUri) -> RuleFile | ModelArtifact:
    """Return the rule file or the model at `location`. A file is a rule file, unless its name ends in .json."""
    path = StoragePath(location)
    suffix = get_format_suffix(path.path)
    is_rule_file = suffix == ".toml" or (suffix != ".json" and path.is_file())
    return read_rule_file(location) if is_rule_file else load_model(location).artifact


def refit_rule_file(rule_file: RuleFile, source: DataSource, raw_options: Mapping[str, Any]) -> ModelArtifact:
    """Return the rules of `rule_file`, counted on `source`. `raw_options` override the file's."""
    options = parse_training_options(rule_file.merge_options(raw_options))
    compiled = bind_rule_file(rule_file, source, options)
    artifact = _refit_and_validate(compiled.rule_set, source, options, requires_weight=True)
    compiled.warn_of_unused_rules(artifact.classifier)
    return artifact


def refit_artifact(artifact: ModelArtifact, source: DataSource, raw_options: Mapping[str, Any]) -> ModelArtifact:
    """Return the model of `artifact`, counted on `source`. `raw_options` override its stored options."""
    model, raw_options = artifact.classifier, omit_none_values(raw_options)
    if not resolve_column_name(
        str(label := raw_options.pop("label", model.schema.label.name)), [model.schema.label.name]
    ):
        raise OptionError(
            f"The model predicts {model.schema.label.name!r}, but option 'label' is {label!r}. Remove it."
        )
    if artifact.options.get("where") and not source.reader_options.where:
        notes_logger.warning(
            "The model was trained with the option 'where', which is not stored. All rows are counted."
        )
    # Training's validation rows are not held out again unless `raw_options` ask for it.
    reset_names = {*VALIDATION_OPTIONS, "split_at", "period"}
    reset_names |= {"row_key"} if raw_options.keys() & {"split_by", "validation"} else set()
    stored = {name: value for name, value in artifact.options.items() if name not in reset_names}
    # These methods imply a holdout, and nothing is pruned.
    stored |= {"prune": "none"} if stored.get("prune") in ("reduced_error", "cost_complexity") else {}
    options = parse_training_options(override_options(parse_stored_options(stored).stored_values, raw_options))
    positive = model.schema.classes[get_positive_index(model) or 0]
    if (
        is_flag_model(model)
        and cast_option_value(raw_options.get("positive", positive), model.schema.label.type, "positive") != positive
    ):
        raise OptionError(
            f"The flag rules predict {positive!r}, but option 'positive' is {options.positive!r}. Remove it."
        )
    return _refit_and_validate(model, source, options, requires_weight="weight" in raw_options)


def _refit_and_validate(
    model: Classifier, source: DataSource, options: TrainingOptions, requires_weight: bool
) -> ModelArtifact:
    """Return `model` counted on the rows that `train` would train on, with metrics on those that it would hold out."""
    stored_options, metrics = options.stored_values | {"where": source.reader_options.where}, None
    if options.period and not options.validation_option_names:
        raise OptionError("Option 'period' counts validation rows, and there are none. Add 'holdout' or 'split_by'.")
    if options.validation_option_names and options.validation is None:
        model, metrics = _refit_on_folds(model, source, options)
    else:
        model = refit_on_source(model, source, options, requires_weight)
    if options.validation is not None:
        artifact, validation_source = ModelArtifact(model, stored_options), source.with_data(options.validation)
        evaluation = evaluate_artifact(artifact, validation_source, None, options.period)
        metrics = Metrics(**{field.name: getattr(evaluation, field.name) for field in fields(Metrics)})
        metrics = replace(metrics, measured_on="the validation table")
    return ModelArtifact(model, stored_options, metrics)


def _refit_on_folds(model: Classifier, source: DataSource, options: TrainingOptions) -> tuple[Classifier, Metrics]:
    """Return `model` counted on the training rows of `source`, or on all rows with `options.folds`, and its metrics.

    A row's fold depends on all its attributes, so this reads the columns that `train` does, to get the same folds.
    """
    columns = [*get_tested_columns(model), model.schema.label]
    hints, model_hints = build_training_hints(options), build_prediction_hints(columns, model.schema.parse_hints)
    hints = hints._replace(
        types=hints.types | model_hints.types,
        required_names=[*hints.required_names, *model_hints.required_names],
        parse_hints=model_hints.parse_hints,
    )
    with open_source_table(source, hints, should_cache=True) as table:
        plan, indices = add_model_columns(plan_training_columns(table.fields, options), columns)
        encoded = EncodedDataset(table.encode(plan.table_indices, plan.encoding), plan)
        data_split = split_dataset(encoded, options)
        with open_validation(encoded, source, options, quiet=True, data_split=data_split) as validator:
            evaluation = validator.evaluation_dataset = validator.evaluation_dataset._replace(
                source_indices={column.name: index for column, index in zip(columns, indices, strict=True)}
            )
            fold_datasets = [fold.select_rows(validator.dataset, held_out=False) for fold in data_split.holdout_folds]
            fold_models = [[refit_model(model, evaluation._replace(dataset=rows), options)] for rows in fold_datasets]
            result = validator.evaluate_models(fold_models)
            if options.folds:
                return refit_model(model, evaluation, options), result.metrics[0]
            return fold_models[0][0], add_rule_metrics(result, compute_rule_ids(fold_models[0][0]))

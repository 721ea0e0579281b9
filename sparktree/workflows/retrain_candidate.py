"""Builds a store's next candidate, and runs the gate's checks against the current version. Runs on the driver."""

import logging
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from sparktree.errors import OptionError
from sparktree.export.diff import ComparedModel, ModelDiff
from sparktree.masking import redact_secrets
from sparktree.model.classifier import Classifier
from sparktree.model.redaction import redact_where
from sparktree.options import RetrainingOptions, parse_training_options
from sparktree.readers.source import DataSource
from sparktree.results.column_checks import ProfiledSample
from sparktree.results.gate import (
    GateMetrics,
    check_backfill,
    check_comparability,
    check_flag_limits,
    get_rejection_reasons,
)
from sparktree.results.manifest import Manifest
from sparktree.results.model_diff import DatasetProfile, compute_drift, redact_profile
from sparktree.results.table_checks import check_as_of, compute_where_digest
from sparktree.rule_file.reader import RuleFile
from sparktree.workflows.model_artifact import LoadedModel, ModelArtifact
from sparktree.workflows.refit import is_from_rule_file, parse_stored_options
from sparktree.workflows.retrain_evaluation import BoundModel, Holdout, HoldoutComparison
from sparktree.workflows.retrain_holdout import load_retraining_dataset
from sparktree.workflows.retrain_input_checks import InputChecker, find_new_columns, get_tested_names, profile_samples
from sparktree.workflows.retrain_options import add_implied_options, add_rule_file_options, get_split_options
from sparktree.workflows.retrain_selection import ModelSelector, Selection
from sparktree.workflows.rule_file import bind_rule_file
from sparktree.workflows.train import open_validation, train_fold_models

log = logging.getLogger(__name__)


class RetrainingCandidate(NamedTuple):
    """A candidate, and everything that the store records with it."""

    artifact: ModelArtifact
    gate_metrics: GateMetrics
    rejection_reasons: list[str]
    diff: ModelDiff | None
    manifest: Manifest
    spark_version: str | None


def build_candidate(
    source: DataSource,
    raw_options: Mapping[str, Any],
    retraining: RetrainingOptions,
    current: LoadedModel | None,
    rule_file: RuleFile | None,
) -> RetrainingCandidate:
    """Build a candidate from `source` and any `rule_file`. Return it with any reasons not to replace `current`."""
    previous, stage_times = current.read_manifest() if current else None, [time.monotonic()]
    current_model = current.artifact.classifier if current else None
    if previous and current_model and is_from_rule_file(current_model) and not (rule_file or retraining.regrow):
        raw_options = add_rule_file_options(raw_options, previous)
    requested_w = parse_training_options(raw_options).w
    raw_options = add_implied_options(raw_options, retraining, previous)
    options = parse_training_options(raw_options | get_split_options(raw_options, retraining, previous))
    rules = bind_rule_file(rule_file, source, options) if rule_file else None
    rule_set = rules.rule_set if rules else None
    with (
        load_retraining_dataset(source, options, retraining, current_model, previous, rule_set) as dataset,
        open_validation(dataset.encoded, source, options, quiet=False, data_split=dataset.data_split) as validator,
    ):
        stage_times.append(time.monotonic())
        holdout = Holdout(dataset, validator)
        selector = ModelSelector(source, raw_options, options, retraining, holdout)
        selection = selector.count_rule_file(rules) if rules else selector.select_model(current, previous)
        stage_times.append(time.monotonic())

        model, indices = selection.model.classifier, dataset.baseline_column_indices
        baseline = BoundModel(current_model, indices) if current_model and indices else None
        comparison = HoldoutComparison(holdout, selection.model, selection.metrics, baseline, retraining)
        tested_names = [
            name for classifier in (model, current_model) if classifier for name in get_tested_names(classifier)
        ]
        samples = profile_samples(dataset, validator, tested_names)
        table_schema = validator.preprocessed_folds[0].schema
        new_columns = find_new_columns(table_schema, model, options, current, previous) if current and previous else {}
        manifest = Manifest(
            source=source.display_name,
            where_digest=compute_where_digest(source.reader_options.where),
            as_of=str(retraining.as_of),
            period=_get_period(retraining),
            holdout_spec=dataset.holdout_spec,
            training_row_count=comparison.gate_metrics.training_row_count,
            holdout_row_count=comparison.gate_metrics.holdout_row_count,
            origin=selection.origin,
            origin_reason=selection.origin_reason,
            retraining_options=retraining.model_dump(mode="json")
            | {"rules": retraining.rules and redact_secrets(retraining.rules)},
            options=selection.options.stored_values | {"where": redact_where(source.reader_options.where)},
            requested_w=requested_w,
            category_names=list(options.categories),
            new_columns=[name for name, is_tested in new_columns.items() if not is_tested],
            profile=_redact_sample(samples.training, model, table_schema.label.name),
            holdout_profile=samples.holdout and _redact_sample(samples.holdout, model, table_schema.label.name),
        )
        reasons = list(check_as_of(retraining))
        metric_reasons = _check_metrics(comparison.gate_metrics, current, retraining)
        if current and previous:
            if not comparison.baseline:
                reasons += check_comparability(dataset.incomparable_reason, previous, current.display_name, retraining)
            checker = InputChecker(
                current, previous, manifest, samples, comparison, options, retraining, selection.has_new_concept
            )
            reasons += checker.get_rejection_reasons(source.reader_options.where, new_columns)
            if metric_reasons and (retrained := _retrain_leaky_baseline(current, previous, manifest, holdout)):
                fair_comparison = HoldoutComparison(holdout, selection.model, selection.metrics, retrained, retraining)
                metric_reasons = _check_metrics(fair_comparison.gate_metrics, current, retraining)
        reasons += [*metric_reasons, *_check_written_flag_rules(selection)]
        if current and previous:
            # A backfill's rows differ from the current version's by nature, so its other reasons would mislead.
            reasons = check_backfill(previous, current.display_name, retraining) or reasons
        stage_times.append(time.monotonic())

    seconds = dict(zip(("reading", "training", "judging"), np.diff(stage_times).round(2).tolist(), strict=True))
    artifact, pyspark = (
        ModelArtifact(model, manifest.options, selection.metrics, selection.tuning),
        sys.modules.get("pyspark"),
    )
    return RetrainingCandidate(
        artifact,
        comparison.gate_metrics,
        reasons,
        _build_diff(current, previous, artifact, manifest, comparison) if current and previous else None,
        replace(manifest, stage_seconds=seconds),
        pyspark.__version__ if pyspark else None,
    )


def _get_period(retraining: RetrainingOptions) -> dict[str, str | None] | None:
    start = str(retraining.window_start) if retraining.window_start else None
    return {"from": start, "until": str(retraining.as_of)} if retraining.date_column else None


def _redact_sample(sample: ProfiledSample, model: Classifier, label_name: str) -> DatasetProfile:
    return redact_profile(sample.profile, {label_name, *get_tested_names(model)}, sample.row_count)


def _build_diff(
    current: LoadedModel, previous: Manifest, artifact: ModelArtifact, manifest: Manifest, comparison: HoldoutComparison
) -> ModelDiff:
    """Return the diff from `current`, with the manifest `previous`, to the candidate `artifact`, with `manifest`."""
    gate_metrics, before = comparison.gate_metrics, current.artifact
    return ModelDiff(
        ComparedModel(current.display_name, before.classifier, before.rules, gate_metrics.baseline_metrics or {}),
        ComparedModel("the candidate", artifact.classifier, artifact.rules, gate_metrics.candidate_metrics),
        has_same_holdout=True,
        drift=compute_drift(previous.profile, manifest.profile),
        flipped=gate_metrics.disagreement_rate,
        swap_set=comparison.baseline.changes.swap_set if comparison.baseline else None,
        origin=manifest.origin_reason,
    )


def _check_metrics(gate_metrics: GateMetrics, current: LoadedModel | None, retraining: RetrainingOptions) -> list[str]:
    """Return the rejection reasons for `gate_metrics`.

    If `current` was accepted without beating the class priors, a candidate need only be no worse than `current`.
    """
    is_overruled = (
        gate_metrics.baseline_metrics
        and current
        and current.log_entry
        and not GateMetrics.from_dict(current.log_entry.gate_metrics).is_better_than_priors
    )
    return list(get_rejection_reasons(gate_metrics, retraining, must_beat_priors=not is_overruled))


def _check_written_flag_rules(selection: Selection) -> list[str]:
    """Return the reasons why a rule file's flag rules break the job's limits. For a later refit, only warn of them."""
    model = selection.model.classifier
    reasons = list(check_flag_limits(model, selection.options)) if is_from_rule_file(model) else []
    if selection.origin == "rule file":
        return reasons
    for reason in reasons:
        log.warning("The rules are from a rule file, so they are not tightened. %s", reason)
    return []


def _retrain_leaky_baseline(
    current: LoadedModel, previous: Manifest, manifest: Manifest, holdout: Holdout
) -> BoundModel | None:
    """Return a model trained with the options of `current`, if `current` may have seen the holdout.

    In manifest format 1, a holdout by content hash put duplicates of a row on both sides. Such a version may have
    memorized rows that are now held out, so that no candidate could match it. The result is None if its preprocessing
    cannot be reproduced.
    """
    attribute_names = {column.name for column in holdout.validator.preprocessed_folds[0].schema.attributes}
    is_leaky = previous.format_version == 1 and "columns" in previous.holdout_spec
    fill_methods = {previous.options["fill"], manifest.options["fill"]}
    is_reproducible = (
        attribute_names.issuperset(get_tested_names(current.artifact.classifier))
        and all(previous.options[name] == manifest.options[name] for name in ("prepare", "weight"))
        and (len(fill_methods) == 1 or fill_methods == {"branch", "fractional"})  # neither of those imputes
    )
    if is_leaky and holdout.dataset.baseline_column_indices and is_reproducible:
        log.info(
            "The model of %s may have seen held-out rows, so a model with its options is trained on the new rows.",
            current.display_name,
        )
        with suppress(OptionError):  # they may name a class that no longer exists
            models = train_fold_models(holdout.validator, [parse_stored_options(previous.options)])
            return holdout.bind_new_model(models[0][0])
    return None

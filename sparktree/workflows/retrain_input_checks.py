"""Profiles a retraining's rows, and runs the gate's input checks against the current version. Runs on the driver."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from sparktree.column_names import ColumnResolver, resolve_column_names
from sparktree.dataset.summaries import ColumnSummary, NominalSummary, SummaryRequest, summarize_columns
from sparktree.evaluation.data_splits import count_labelled_rows
from sparktree.evaluation.distributions import ProfilingDataset, compute_profile
from sparktree.evaluation.period_column import to_time_column
from sparktree.evaluation.recoding import check_recoding
from sparktree.model.classifier import Classifier, get_tested_columns
from sparktree.model.importance import compute_importance
from sparktree.model.redaction import redact_where
from sparktree.model.schema import Column, Schema
from sparktree.options import RetrainingOptions, TrainingOptions
from sparktree.preprocessing.transform import transform_dataset
from sparktree.results.column_checks import (
    ColumnChange,
    ProfiledSample,
    VersionSamples,
    check_columns,
    get_date_dependence,
)
from sparktree.results.gate import GateMetrics
from sparktree.results.manifest import Manifest
from sparktree.results.table_checks import check_label_leaks, check_new_columns, check_row_counts, check_skill
from sparktree.workflows.model_artifact import LoadedModel
from sparktree.workflows.refit import is_from_rule_file
from sparktree.workflows.retrain_evaluation import HoldoutComparison
from sparktree.workflows.retrain_holdout import RetrainingDataset
from sparktree.workflows.retrain_options import get_requested_names
from sparktree.workflows.validate import Validator, create_split_by_holdout

_TRAINING_ROWS = "the training rows"
_HOLDOUT_ROWS = "the held-out period's rows"
_MAX_LOSS_RATIO = 1.1  # up to here, the current model still fits the rows, so their meaning has not changed
_MAX_REMAPPED_ATTRIBUTES = 5


def get_tested_names(model: Classifier) -> list[str]:
    """Return the names of the attributes that `model` tests, the most important first."""
    return [row.attribute for row in compute_importance(model) if row.n_tests]


def profile_samples(dataset: RetrainingDataset, validator: Validator, tested_names: list[str]) -> VersionSamples:
    """Profile the raw training rows of `dataset` and any held-out period, with the values of `tested_names`."""
    preprocessed, evaluation_dataset, plan = (
        validator.preprocessed_folds[0],
        validator.evaluation_dataset,
        dataset.encoded.plan,
    )
    label = preprocessed.schema.label
    class_totals = np.array([preprocessed.totals.class_weights[value] for value in preprocessed.schema.classes])
    summaries = [preprocessed.raw_summaries[column.name] for column in (*preprocessed.schema.attributes, label)]
    columns = list(map(_get_raw_column, (*preprocessed.schema.attributes, label), summaries))
    resolver = ColumnResolver(column.name for column in columns)
    described_names = {label.name, *map(resolver.resolve_name, tested_names)}
    date_column = to_time_column(plan.split_by) if plan.split_by else None
    sources = [
        *((evaluation_dataset.source_indices[column.name], column) for column in (*columns, label)),
        *([(plan.training_column_count, date_column)] if date_column else []),
    ]
    training_rows, holdout_rows = (
        transform_dataset(
            dataset.data_split.holdout_folds[0].select_rows(evaluation_dataset.dataset, held_out=is_holdout), sources
        )
        for is_holdout in (False, True)
    )

    profile = compute_profile(
        ProfilingDataset(training_rows, columns, label, date_column),
        dict(enumerate(summaries)),
        class_totals,
        described_names,
    )
    training = ProfiledSample(_TRAINING_ROWS, profile, dataset.training_row_count)
    if not date_column:
        return VersionSamples(training, None)
    requests = [
        SummaryRequest(summary.max_value_count if isinstance(summary, NominalSummary) else None)
        for summary in summaries
    ]
    holdout_summaries = summarize_columns("Profiling the held-out period", holdout_rows, dict(enumerate(requests)))
    profile = compute_profile(
        ProfilingDataset(holdout_rows, columns, label, None), holdout_summaries, class_totals, described_names
    )
    return VersionSamples(training, ProfiledSample(_HOLDOUT_ROWS, profile, dataset.holdout_row_count))


def _get_raw_column(column: Column, summary: ColumnSummary) -> Column:
    """Return `column` as it is before it is binned, mapped or filled. `summary` is of those values."""
    transform = column.transform.remove_fitted_steps()
    return Column(column.name, transform.value_type, () if isinstance(summary, NominalSummary) else None, transform)


def find_new_columns(
    table_schema: Schema, model: Classifier, options: TrainingOptions, current: LoadedModel, previous: Manifest
) -> dict[str, bool]:
    """Return each source column of `table_schema` that nothing has approved, and whether `model` tests it.

    An option, a published rule or a rule file approves a column. It stays new until then, so that it cannot enter the
    rules a run later.
    """
    schema = current.artifact.classifier.schema
    tested_sources = ColumnResolver(column.transform.source for column in get_tested_columns(model))
    known_names = {
        *({*previous.profile, *(column.transform.source for column in schema.attributes)} - set(previous.new_columns)),
        *(column.transform.source for column in get_tested_columns(model) if is_from_rule_file(model)),
        *schema.excluded_columns,
        *previous.options["drop"],
        *get_requested_names(options),
        *options.categories,
        *options.column_names_by_option["prepare"],
    }
    resolver, sources = ColumnResolver(known_names), [column.transform.source for column in table_schema.attributes]
    return {name: bool(tested_sources.find_matches(name)) for name in sources if not resolver.find_matches(name)}


@dataclass(frozen=True)
class InputChecker:
    """Compares a candidate's `samples` and `manifest` with those of `current_version`."""

    current_version: LoadedModel
    previous_manifest: Manifest  # of `current_version`
    manifest: Manifest
    samples: VersionSamples
    comparison: HoldoutComparison
    options: TrainingOptions
    limits: RetrainingOptions
    has_new_concept: bool  # which explains a loss of skill, and another attribute becoming the most informative

    def get_rejection_reasons(self, where: str | None, new_columns: dict[str, bool]) -> list[str]:
        """Return a reason for each failed input check. `new_columns` is from `find_new_columns`."""
        has_same_template = redact_where(self.previous_manifest.options.get("where")) == redact_where(where)
        column_reasons = self._check_columns(self.limits)
        # A broken column explains any loss of skill, even if an option allows it.
        is_explained = column_reasons or self._check_columns(RetrainingOptions.model_validate({}))
        return [
            *check_row_counts(self.previous_manifest, self.manifest, where, has_same_template, self.limits),
            *self._check_label_leaks(),
            *check_new_columns([name for name, is_tested in new_columns.items() if is_tested], self.limits),
            *(column_reasons if is_explained else self._check_recoded_columns()),
        ]

    @cached_property
    def _previous_samples(self) -> VersionSamples:
        previous, holdout_profile = self.previous_manifest, self.previous_manifest.holdout_profile
        return VersionSamples(
            ProfiledSample(_TRAINING_ROWS, previous.profile, previous.training_row_count),
            ProfiledSample(_HOLDOUT_ROWS, holdout_profile, previous.holdout_row_count) if holdout_profile else None,
        )

    @cached_property
    def _candidate_samples(self) -> VersionSamples:
        """The candidate's samples, with each column's name in the letter case of the current version."""

        def rename_columns(sample: ProfiledSample) -> ProfiledSample:
            return sample._replace(
                profile=dict(zip(self._resolve_names(list(sample.profile)), sample.profile.values(), strict=True))
            )

        return VersionSamples(
            rename_columns(self.samples.training), self.samples.holdout and rename_columns(self.samples.holdout)
        )

    def _resolve_names(self, names: list[str]) -> list[str]:
        return resolve_column_names(names, self.previous_manifest.profile)

    @property
    def _baseline_model(self) -> Classifier:
        return self.current_version.artifact.classifier

    @property
    def _recorded_gate_metrics(self) -> GateMetrics:
        assert self.current_version.log_entry
        return GateMetrics.from_dict(self.current_version.log_entry.gate_metrics)

    def _check_columns(self, limits: RetrainingOptions) -> list[str]:
        label_name = self._baseline_model.schema.label.name
        names = dict.fromkeys(
            [
                *get_tested_names(self._baseline_model),
                *self._resolve_names(get_tested_names(self.comparison.candidate.classifier)),
                label_name,
            ]
        )
        return list(
            check_columns(names, label_name, self._previous_samples, self._candidate_samples, self._turnover, limits)
        )

    @cached_property
    def _turnover(self) -> float | None:
        """The fraction of the two versions' training rows whose dates only one has. None unless both are dated."""
        dataset = self.comparison.holdout.dataset
        plan, previous_count = dataset.encoded.plan, self.previous_manifest.training_row_count
        if not (plan.split_by and "from" in self.previous_manifest.holdout_spec):
            return None
        end = min(self.previous_manifest.holdout_spec["from"], dataset.holdout_spec["from"])
        later_fold = create_split_by_holdout(plan, end, "as_of")
        shared_count, _ = count_labelled_rows(dataset.data_split.dataset, later_fold, len(plan.attributes))
        return 1 - min(shared_count, previous_count) / max(dataset.training_row_count, previous_count)

    def _check_label_leaks(self) -> Iterator[str]:
        gate_metrics, label_name = self._recorded_gate_metrics, self._baseline_model.schema.label.name
        model_information = max(0.0, 1 - gate_metrics.candidate_loss / (gate_metrics.prior_log_loss or 1.0))
        information = {
            name: distribution["label_information"]
            for name, distribution in self._previous_samples.training.profile.items()
            if name != label_name and distribution.get("label_information")
        }
        leading_names = (
            sorted(information, key=information.__getitem__, reverse=True) or get_tested_names(self._baseline_model)
        )[:1]
        trusted_resolver = ColumnResolver(
            [*leading_names, *self.previous_manifest.options["drop"], *get_requested_names(self.options)]
        )
        attributes = self.comparison.holdout.validator.preprocessed_folds[0].schema.attributes
        names = self._resolve_names([column.name for column in attributes])
        trusted_names = {name for name in names if self.has_new_concept or trusted_resolver.find_matches(name)}
        return check_label_leaks(
            names, trusted_names, model_information, self._previous_samples, self._candidate_samples, self.limits
        )

    def _check_recoded_columns(self) -> list[str]:
        """Return a reason if the current model has stopped fitting because an attribute or the label was recoded."""
        baseline, recorded_loss = self.comparison.baseline, self._recorded_gate_metrics.candidate_loss
        if not baseline or baseline.losses.means[-1] <= _MAX_LOSS_RATIO * recorded_loss:
            return []
        before, after = self._previous_samples.training, self._candidate_samples.newest
        names = [
            name for name in get_tested_names(self._baseline_model) if name in before.profile and name in after.profile
        ]
        changes = [
            ColumnChange(
                name, before, after, None, get_date_dependence(name, self._previous_samples, self._candidate_samples)
            )
            for name in names[:_MAX_REMAPPED_ATTRIBUTES]
        ]
        holdout = self.comparison.holdout
        compute_losses = partial(holdout.compute_losses, baseline.model.trained_classes)
        model_input = holdout.create_smoothed_input(baseline.model)
        reasons = list(check_recoding(changes, model_input, recorded_loss, compute_losses, self.limits))
        if (recorded_metrics := self.current_version.artifact.metrics) and not self.has_new_concept:
            reasons += check_skill(
                recorded_metrics, baseline.metrics, self._baseline_model.schema.label.name, self.limits
            )
        return reasons

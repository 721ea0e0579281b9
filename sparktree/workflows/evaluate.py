"""Evaluating a trained model on a labelled table, and presenting the result. Runs on the driver."""

import logging
from dataclasses import dataclass, field, replace
from pathlib import PurePath
from typing import TYPE_CHECKING

from sparktree.errors import DataError
from sparktree.evaluation.evaluator import FoldModels, evaluate_models
from sparktree.evaluation.period_column import NO_PERIOD, PeriodRequest
from sparktree.evaluation.rule_metrics import select_main_nodes
from sparktree.export.monitoring_text import MAX_PRINTED_RULES, format_period_metrics, format_rule_metrics
from sparktree.export.report.page import render_monitoring_report
from sparktree.inference.predictor import Predictor
from sparktree.masking import redact_secrets
from sparktree.model.types import DATE_TYPES
from sparktree.readers.source import DataSource
from sparktree.results.metrics import Metrics
from sparktree.storage.evaluation_files import open_evaluation_files
from sparktree.storage.filesystem import PathOrUri
from sparktree.workflows.load_dataset import load_evaluation_dataset
from sparktree.workflows.model_artifact import ModelArtifact
from sparktree.workflows.validate import add_rule_metrics, find_positive_class

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Evaluation(Metrics):
    """The `Metrics` of a model on one table. Knowing the model, it can also print its rules and render a report."""

    _artifact: ModelArtifact = field(compare=False, repr=False)
    _data_name: str | None = field(compare=False, repr=False)
    _is_filtered: bool = field(compare=False, repr=False)

    def rule_table(self) -> "pd.DataFrame":
        """Return a pandas DataFrame with one row per rule: `rule_id`, `rule`, and the keys of `rules`.

        `interval` is divided into `interval_low` and `interval_high`.
        """
        import pandas as pd

        artifact = self._artifact
        texts = {rule.id: text for rule, text in zip(artifact.rules, artifact.rule_texts, strict=True)}
        table = pd.DataFrame([{"rule_id": key, "rule": texts[key], **entry} for key, entry in self.rules.items()])
        position, intervals = list(table).index("interval"), table.pop("interval")
        for index, name in enumerate(("interval_low", "interval_high")):
            table.insert(position + index, name, [interval and interval[index] for interval in intervals])
        return table.astype({name: float for name in list(table)[2:] if name not in ("n_rows", "moved")})

    def report(self) -> str:
        """Return the monitoring report, as one HTML page."""
        artifact = self._artifact
        return render_monitoring_report(
            artifact.classifier,
            artifact.rules,
            artifact.options,
            self,
            artifact.metrics,
            artifact.version,
            self._data_name,
            self._is_filtered,
        )

    def save(self, path: PathOrUri, overwrite: bool = False) -> None:
        """Write metrics.json and report.html, as `sparktree evaluate --out` does.

        Args:
            path: A directory or URI for both files, or a .json or .html file for one of them.
            overwrite: Whether to replace those of an earlier run. Files that sparktree did not write never are.
        """
        open_evaluation_files(path, overwrite).write_contents(self.to_json, self.report)

    def __str__(self) -> str:
        model = self._artifact.classifier
        rule_table = format_rule_metrics(model, self, set(select_main_nodes(model, MAX_PRINTED_RULES).tolist()))
        return "\n\n".join(filter(None, (super().__str__(), format_period_metrics(self), rule_table)))


def evaluate_artifact(artifact: ModelArtifact, source: DataSource, by: str | None, period: str | None) -> Evaluation:
    """Return the metrics of `artifact` and its rules on `source`, grouped by `by` and over the dates in `period`.

    `period` defaults to the model's own date column, if `source` has it and its values are dates.
    """
    request = _find_default_period(artifact) if period is None else PeriodRequest((period,), is_required=True)
    try:
        metrics = _compute_metrics(artifact, source, by, request)
    except DataError as error:
        if request.is_required or not request.names:
            raise
        # An error in any other column recurs.
        metrics = _compute_metrics(artifact, source, by, NO_PERIOD)
        log.warning("The metrics are not followed over time. %s", error)
    return Evaluation(
        **vars(metrics),
        _artifact=artifact,
        _data_name=_get_data_name(source),
        _is_filtered=bool(source.reader_options.where),
    )


def _find_default_period(artifact: ModelArtifact) -> PeriodRequest:
    """Return the date columns that validation would follow: `period`, `split_by`, then the date attributes."""
    transforms = [attribute.transform for attribute in artifact.classifier.schema.attributes]
    names = [
        *(artifact.options.get(option_name) for option_name in ("period", "split_by")),
        *(transform.source for transform in transforms if transform.read_type in DATE_TYPES),
    ]
    return PeriodRequest(tuple(dict.fromkeys(filter(None, names))))


def _compute_metrics(artifact: ModelArtifact, source: DataSource, by: str | None, period: PeriodRequest) -> Metrics:
    model = artifact.classifier
    predictor, weight = Predictor(model), artifact.options.get("weight")
    with load_evaluation_dataset(source, model.schema, predictor.input_columns, weight, by, period) as dataset:
        if dataset.weight_index is not None:
            dataset = dataset._replace(has_importance_weights=model.decision_policy.has_importance_weights)
        evaluation = evaluate_models(
            dataset, [FoldModels(None, [predictor])], find_positive_class([model]), monitored_model=model
        )
    metrics = add_rule_metrics(evaluation, artifact.rule_ids)
    return replace(metrics, by={}) if by is None else replace(metrics, by_column=by)


def _get_data_name(source: DataSource) -> str | None:
    """Return the last component of the location of `source`, which unlike all of it discloses no host or credential."""
    return source.location and PurePath(redact_secrets(source.location)).name

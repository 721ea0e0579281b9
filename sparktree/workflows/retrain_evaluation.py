"""Evaluates a retraining's models on its holdout. Runs on the driver."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from sparktree.errors import DataError
from sparktree.evaluation.comparison import ModelInput, PairedLosses, compute_paired_losses
from sparktree.evaluation.data_splits import Fold
from sparktree.evaluation.evaluation_dataset import EvaluationDataset
from sparktree.evaluation.evaluator import FoldModels, evaluate_models
from sparktree.evaluation.flag_comparison import compare_recall
from sparktree.evaluation.prediction_changes import PredictionChanges, SwapSetSpec, compare_predictions
from sparktree.inference.predictor import Predictor
from sparktree.model.classifier import Classifier
from sparktree.model.flag_rates import RATE_KEYS, compute_total_flag_rates
from sparktree.model.rule_set import RuleSet, is_flag_model
from sparktree.model.rules import compute_rule_ids
from sparktree.model.types import Value
from sparktree.options import RetrainingOptions
from sparktree.results.gate import GateMetrics, RecallComparison, SummaryMetrics
from sparktree.results.metrics import Metrics, get_summary_metrics
from sparktree.tree_learner.objective import SMOOTHING
from sparktree.workflows.retrain_holdout import RetrainingDataset
from sparktree.workflows.validate import Validator, add_rule_metrics, find_positive_class


class BoundModel(NamedTuple):
    """A model, and by name the block index of the source of each attribute that it tests and of its label."""

    classifier: Classifier
    source_indices: dict[str, int]

    def create_input(self) -> ModelInput:
        return ModelInput(Predictor(self.classifier), self.source_indices)

    @property
    def trained_classes(self) -> list[Value]:
        """The classes that have training weight."""
        model = self.classifier
        return [value for value, weight in zip(model.schema.classes, model.class_totals, strict=True) if weight]


@dataclass(frozen=True)
class Holdout:
    """The held-out rows of `dataset`, on which models of any schema are measured."""

    dataset: RetrainingDataset
    validator: Validator

    @property
    def fold(self) -> Fold:
        return self.dataset.data_split.holdout_folds[0]

    def bind_new_model(self, model: Classifier) -> BoundModel:
        """Return `model`, which was trained on `dataset`, with its block indices."""
        return BoundModel(model, self.validator.evaluation_dataset.source_indices)

    def get_evaluation_dataset(self, model: BoundModel) -> EvaluationDataset:
        """Return all the rows of `dataset`, with the columns that `model` reads."""
        return self.validator.evaluation_dataset._replace(source_indices=model.source_indices)

    def evaluate_model(self, model: BoundModel) -> Metrics:
        """Return the metrics of `model` and of its rules."""
        validator = copy.copy(self.validator)
        validator.evaluation_dataset = self.get_evaluation_dataset(model)
        return add_rule_metrics(validator.evaluate_models([[model.classifier]]), compute_rule_ids(model.classifier))

    def compute_losses(self, classes: Sequence[Value], model_inputs: Sequence[ModelInput]) -> PairedLosses | None:
        """Return the log loss of each of `model_inputs` on the rows of `classes`, or None if there are none."""
        evaluation = self.validator.evaluation_dataset._replace(source_indices=model_inputs[0].source_indices)
        return compute_paired_losses(evaluation, self.fold, model_inputs, classes)

    def compare_losses(self, candidate: BoundModel, baseline: BoundModel | None) -> PairedLosses | None:
        """Return the smoothed log losses of `candidate`, of its class priors, and of any `baseline`."""
        model = priors = candidate.classifier
        if model.n_nodes > 1:  # a single leaf is its own prior, or else its shrinkage alone could beat that by chance
            priors = RuleSet(model.schema, ((),), model.class_totals[None])
        models = [candidate, candidate._replace(classifier=priors), *([baseline] if baseline else [])]
        # A class that `baseline` never saw would cost it an unbounded loss, and so hide any other difference.
        classes = (baseline or candidate).trained_classes
        return self.compute_losses(classes, list(map(self.create_smoothed_input, models)))

    def compare_recall(self, models: Sequence[BoundModel], flag_rate: float) -> RecallComparison | None:
        """Return the recall at `flag_rate` of the flag rules `models[0]` and of `models[1]`, if it is defined."""
        positive_class = find_positive_class([models[0].classifier])
        if not flag_rate or positive_class is None or positive_class not in models[1].trained_classes:
            return None
        pairs = [(model.classifier, model.create_input()) for model in models]
        return compare_recall(self.get_evaluation_dataset(models[0]), self.fold, pairs, positive_class, flag_rate)

    def create_smoothed_input(self, model: BoundModel) -> ModelInput:
        """Return `model` with smoothing, without which one error in a pure leaf would dominate the log loss.

        A `fitted_probability` is left unchanged unless it has a 0, as that of a monotone C4.5 tree can.
        """
        classifier, smoothing = model.classifier, SMOOTHING
        if self.validator.evaluation_dataset.has_importance_weights:  # a pseudo-row has the mean weight
            smoothing *= float(classifier.class_totals.sum()) / self.dataset.training_row_count
        if (fitted := classifier.fitted_probability) is not None and not fitted.all():
            weight, priors = classifier.weight[:, None], classifier.class_totals / classifier.class_totals.sum()
            smoothed = (fitted * weight + smoothing * priors) / (weight + smoothing)
            classifier = replace(classifier, fitted_probability=smoothed)
        policy = replace(classifier.decision_policy, smoothing=smoothing)
        return model._replace(classifier=replace(classifier, decision_policy=policy)).create_input()


def get_training_flag_rate(model: Classifier) -> float:
    """Return the share of the training weight that the flag rules `model` flag."""
    return compute_total_flag_rates(model).flag_rate or 0.0


class BaselineEvaluation(NamedTuple):
    """The model that a candidate has to match, measured on the held-out rows."""

    model: BoundModel
    losses: PairedLosses  # of the candidate, the class priors and this model
    metrics: Metrics
    changes: PredictionChanges


class HoldoutComparison:
    """The `gate_metrics` of a candidate, and the `baseline` evaluation if the models are comparable."""

    def __init__(
        self,
        holdout: Holdout,
        candidate: BoundModel,
        metrics: Metrics,
        baseline_model: BoundModel | None,
        limits: RetrainingOptions,
    ) -> None:
        """Compare `candidate`, which has `metrics` on `holdout`, with any `baseline_model`."""
        self.holdout, self.candidate, self._metrics = holdout, candidate, metrics
        self.baseline = baseline = self._evaluate_baseline(baseline_model) if baseline_model else None
        if not (losses := baseline.losses if baseline else holdout.compare_losses(candidate, None)):
            raise DataError("No held-out row has a class that the training rows have. Check the label's values.")
        has_flag_rules, recall_comparison = is_flag_model(candidate.classifier), None
        if baseline and has_flag_rules:
            flag_rate = get_training_flag_rate(candidate.classifier)
            recall_comparison = holdout.compare_recall([candidate, baseline.model], flag_rate)
        rate_keys = [key for key in RATE_KEYS if has_flag_rules or key in limits.floor or key in limits.max_drop]

        def summarize_metrics(metrics: Metrics) -> SummaryMetrics:
            return {key: getattr(metrics, key) for key in rate_keys} | get_summary_metrics(metrics)

        self.gate_metrics = GateMetrics(
            training_row_count=holdout.dataset.training_row_count,
            holdout_row_count=metrics.n_rows,
            leaf_count=candidate.classifier.n_leaves,
            candidate_metrics=summarize_metrics(metrics),
            baseline_metrics=summarize_metrics(baseline.metrics) if baseline else None,
            prior_log_loss=losses.means[1],
            standard_error=losses.standard_errors[0] if baseline else 0.0,
            disagreement_rate=baseline.changes.disagreement_rate if baseline else None,
            smoothed_losses={"candidate": losses.means[0], "current": losses.means[-1] if baseline else None},
            has_flag_rules=has_flag_rules,
            recall_comparison=recall_comparison,
        )

    def _evaluate_baseline(self, model: BoundModel) -> BaselineEvaluation | None:
        holdout = self.holdout
        if len(model.trained_classes) < 2 or not (losses := holdout.compare_losses(self.candidate, model)):
            return None
        baseline_input, positive_class = model.create_input(), self._metrics.positive
        if positive_class is not None and positive_class not in baseline_input.classes:
            positive_class = find_positive_class([model.classifier])
        evaluation = holdout.get_evaluation_dataset(model)._replace(period_column=None)
        fold_models = [FoldModels(holdout.fold, [baseline_input.predictor])]
        metrics = evaluate_models(evaluation, fold_models, positive_class).metrics[0]
        label = model.classifier.schema.label
        changes = compare_predictions(
            holdout.fold.select_rows(evaluation.dataset, held_out=True),
            baseline_input,
            self.candidate.create_input(),
            SwapSetSpec(positive_class, (model.source_indices[label.name], label), evaluation.weight_index),
        )
        return BaselineEvaluation(model, losses, metrics, changes)

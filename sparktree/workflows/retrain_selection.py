"""Selects a retraining's candidate: a refit, a newly grown model, or a rule file's rules. Runs on the driver."""

import logging
import posixpath
from dataclasses import dataclass
from typing import Any, NamedTuple

from sparktree.errors import DataError, OptionError
from sparktree.model.classifier import Classifier
from sparktree.model.rule_set import is_flag_model
from sparktree.model.rules import compute_rule_ids
from sparktree.options import RetrainingOptions, TrainingOptions, TuningOptions
from sparktree.progress import pluralize_count
from sparktree.readers.source import DataSource
from sparktree.results.gate import MIN_RELATIVE_LOSS_CHANGE
from sparktree.results.manifest import Manifest, Origin
from sparktree.results.metrics import Metrics
from sparktree.results.tuning import TuningResult
from sparktree.rule_file.compiler import CompiledRules
from sparktree.workflows.label_leakage import warn_of_label_leakage
from sparktree.workflows.model_artifact import LoadedModel
from sparktree.workflows.refit import is_from_rule_file, refit_model
from sparktree.workflows.retrain_evaluation import BoundModel, Holdout, get_training_flag_rate
from sparktree.workflows.retrain_options import find_changed_options
from sparktree.workflows.train import log_model_warnings, train_fold_models
from sparktree.workflows.tune import search_candidates
from sparktree.workflows.validate import find_positive_class

log = logging.getLogger(__name__)

# The test is repeated at every run. At 2, noise alone would replace the rules in most years of weekly runs.
_REPLACEMENT_Z_SCORE = 3.0
# For a weak model, 1% of the log loss is much of what it gains over the class priors.
_MIN_RELATIVE_SKILL_GAIN = 0.05
# The recall of two trainings on one distribution can differ by over 5%.
_MIN_RELATIVE_RECALL_GAIN = 0.1
# A tightened refit flags a little less than new rules do. Only below this ratio does the shortfall count against it.
_MIN_FLAG_RATE_RATIO = 0.8
# Fractions of the current version's recorded Gini coefficient.
_MAX_OBSOLETE_REFIT_SKILL = 0.75
_MIN_NEW_CONCEPT_SKILL_GAIN = 0.25


class Selection(NamedTuple):
    """The model that the gate judges, and why it is that one."""

    model: BoundModel
    options: TrainingOptions
    metrics: Metrics  # on the holdout
    origin: Origin
    origin_reason: str
    tuning: TuningResult | None = None
    has_new_concept: bool = False  # the current conditions have stopped predicting the label, and other ones do


class _GrownModel(NamedTuple):
    model: BoundModel
    options: TrainingOptions  # with any tuned W
    tuning: TuningResult | None


class _Advantage(NamedTuple):
    """How a newly grown model compares with the refit."""

    is_significant: bool
    description: str


@dataclass(frozen=True)
class ModelSelector:
    """Builds the models of one retraining on the training rows, and compares them on `holdout`."""

    source: DataSource
    raw_options: dict[str, Any]
    options: TrainingOptions
    retraining: RetrainingOptions
    holdout: Holdout

    def count_rule_file(self, rules: CompiledRules) -> Selection:
        """Return the selection of a rule file's `rules`."""
        model = self._refit_model(BoundModel(rules.rule_set, self.holdout.dataset.rule_column_indices))
        rules.warn_of_unused_rules(model.classifier)
        reason = f"Counted the rules of {posixpath.basename(rules.rule_file.display_name)} on the training rows."
        return self._select_counted_model(model, "rule file", reason)

    def select_model(self, current: LoadedModel | None, previous: Manifest | None) -> Selection:
        """Return the refit of `current`, whose manifest is `previous`, or else a newly grown model."""
        if not (current and previous):
            return self._select_grown_model(self._grow_model(), "no version is current")
        name, classifier, dataset = current.display_name, current.artifact.classifier, self.holdout.dataset
        is_written = is_from_rule_file(classifier)
        refit, failure = None, dataset.incomparable_reason
        if dataset.baseline_column_indices:
            try:
                refit = self._refit_model(BoundModel(classifier, dataset.baseline_column_indices))
            except (DataError, OptionError) as error:
                if is_written and not self.retraining.regrow:
                    raise
                failure = str(error).split(". ")[0]
        if refit and is_written and not self.retraining.regrow:
            reason = f"Refitted the rules of {name}. They are from a rule file, so only 'regrow' replaces them."
            return self._select_counted_model(refit, "refit", reason)

        grown = self._grow_model()
        if not refit:
            return self._select_grown_model(grown, f"those of {name} cannot be refitted and tested here. {failure}")
        advantage = self._compare_models(grown.model, refit)
        changed_names = find_changed_options(self.options, previous)
        if find_positive_class([classifier]) == find_positive_class([grown.model.classifier]):
            changed_names = [name for name in changed_names if name != "positive"]
        if self.retraining.regrow:
            cause = "'regrow' is set"
        elif changed_names:
            cause = f"the training options have changed since {name}: {', '.join(changed_names)}"
        elif advantage.is_significant:
            cause = f"they are better than a refit of {name} beyond noise: {advantage.description}"
        else:
            reason = (
                f"Refitted the rules of {name}{_describe_replaced_rules(classifier, refit.classifier)}, because newly "
                f"grown rules are not better beyond noise: {advantage.description}."
            )
            return self._select_counted_model(refit, "refit", reason)
        selection = self._select_grown_model(grown, cause)
        has_new_concept = advantage.is_significant and self._has_new_concept(current, refit, selection.metrics)
        return selection._replace(has_new_concept=has_new_concept)

    def _select_counted_model(self, model: BoundModel, origin: Origin, reason: str) -> Selection:
        return Selection(model, self.options, self.holdout.evaluate_model(model), origin, reason)

    def _select_grown_model(self, grown: _GrownModel, cause: str) -> Selection:
        log_model_warnings(grown.model.classifier, grown.options)
        metrics, reason = self.holdout.evaluate_model(grown.model), f"Grew new rules, because {cause}."
        return Selection(grown.model, grown.options, metrics, "grown", reason, grown.tuning)

    def _refit_model(self, model: BoundModel) -> BoundModel:
        evaluation = self.holdout.get_evaluation_dataset(model)
        evaluation = evaluation._replace(dataset=self.holdout.fold.select_rows(evaluation.dataset, held_out=False))
        return model._replace(classifier=refit_model(model.classifier, evaluation, self.options, enforces_limits=True))

    def _grow_model(self) -> _GrownModel:
        """Train a model. If its held-out error rate reaches `error_limit`, tune W and train again."""
        validator, dataset = self.holdout.validator, self.holdout.dataset
        options, error_limit, tuning = self.options, self.retraining.error_limit, None
        models = train_fold_models(validator, [options])
        if error_limit and (error_rate := 1 - validator.evaluate_models(models).metrics[0].accuracy) >= error_limit:
            log.warning(
                "The held-out error rate is %.2f%%, so W is tuned again on the training rows.", 100 * error_rate
            )
            best_options, _, tuning, _ = search_candidates(
                dataset.encoded._replace(dataset=self.holdout.fold.select_rows(validator.dataset, held_out=False)),
                self.source,
                self.raw_options | {"holdout": None, "algorithm": "auto" if options.algorithm == "auto" else "c45"},
                TuningOptions.model_validate({"error_limit": error_limit}),
            )
            options = options.model_copy(update={"algorithm": best_options.algorithm, "w": best_options.w})
            models = train_fold_models(validator, [options])
        warn_of_label_leakage(validator.preprocessed_folds[0], models[0], options)
        return _GrownModel(self.holdout.bind_new_model(models[0][0]), options, tuning)

    def _compare_models(self, grown: BoundModel, refit: BoundModel) -> _Advantage:
        """Test whether `grown` is better than `refit`, both beyond noise and by enough to matter."""
        if is_flag_model(grown.classifier) and is_flag_model(refit.classifier):
            grown_rate, refit_rate = (get_training_flag_rate(model.classifier) for model in (grown, refit))
            flag_rate = max(refit_rate, _MIN_FLAG_RATE_RATIO * grown_rate)
            if not (recalls := self.holdout.compare_recall([grown, refit], flag_rate)):
                return _Advantage(False, "no held-out row is both positive and flagged")
            gain, standard_error = recalls.candidate_recall - recalls.baseline_recall, recalls.standard_error
            min_gain = _MIN_RELATIVE_RECALL_GAIN * recalls.baseline_recall
            description = (
                f"at a flag rate of {recalls.flag_rate:.2%}, their held-out recall is {recalls.candidate_recall:.4f} "
                f"and the refit's {recalls.baseline_recall:.4f}"
            )
        else:
            if not (losses := self.holdout.compare_losses(grown, refit)):
                return _Advantage(False, "no held-out row has one of their classes")
            (grown_loss, prior_loss, refit_loss), standard_error = losses.means, losses.standard_errors[0]
            gain = refit_loss - grown_loss
            min_gain = min(MIN_RELATIVE_LOSS_CHANGE * refit_loss, _MIN_RELATIVE_SKILL_GAIN * (prior_loss - refit_loss))
            direction = "lower" if gain > 0 else "higher"
            description = f"their held-out log loss is {abs(gain) / refit_loss:.1%} {direction} than the refit's"
        return _Advantage(gain > max(_REPLACEMENT_Z_SCORE * standard_error, min_gain), description)

    def _has_new_concept(self, current: LoadedModel, refit: BoundModel, grown_metrics: Metrics) -> bool:
        """Return whether the label now depends on other conditions than those of `current`.

        Broken labels look different. A refit recovers from inverted or permuted labels, and no model predicts shuffled
        ones.
        """
        if not (recorded_gini := current.artifact.metrics and current.artifact.metrics.gini):
            return False
        refit_gini = max(self.holdout.evaluate_model(refit).gini or 0.0, 0.0)
        return (
            refit_gini < _MAX_OBSOLETE_REFIT_SKILL * recorded_gini
            and (grown_metrics.gini or 0.0) - refit_gini > _MIN_NEW_CONCEPT_SKILL_GAIN * recorded_gini
        )


def _describe_replaced_rules(model: Classifier, refit: Classifier) -> str:
    """Return a clause on the rules of `model` whose ids `refit` does not have, or an empty string."""
    if refit.fingerprint == model.fingerprint:
        return ""
    old_ids, new_ids = (set(compute_rule_ids(version).ids.to_pylist()) for version in (model, refit))
    change = "tightened or dropped to meet the limits" if is_flag_model(model) else "given another class"
    return f", with {pluralize_count(len(old_ids - new_ids), 'rule')} {change}" if old_ids - new_ids else ""

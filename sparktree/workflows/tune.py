"""Selecting W and other options on validation rows, and training the best candidate on all rows. Runs on the driver."""

import logging
from collections.abc import Mapping
from statistics import fmean
from typing import Any, NamedTuple

from sparktree.dataset.dataset import Dataset
from sparktree.errors import OptionError
from sparktree.evaluation.chance import warn_of_chance_performance
from sparktree.model.classifier import Classifier
from sparktree.options import TrainingOptions, TuningOptions, build_candidate_options, parse_training_options
from sparktree.progress import pluralize_count
from sparktree.readers.source import DataSource
from sparktree.results.metrics import Metrics
from sparktree.results.tuning import TuningResult
from sparktree.tree_learner.objective import build_objective
from sparktree.tree_learner.shared_growth import group_by_preprocessing
from sparktree.workflows.label_leakage import warn_of_label_leakage
from sparktree.workflows.load_dataset import EncodedDataset, load_training_dataset
from sparktree.workflows.train import (
    build_models,
    log_model_warnings,
    open_validation,
    preprocess_training_dataset,
    train_fold_models,
)
from sparktree.workflows.tune_comparison import compare_candidates
from sparktree.workflows.validate import Validator

log = logging.getLogger(__name__)


class CandidateSearch(NamedTuple):
    """The best candidate's options and validation metrics, and the comparison of all candidates."""

    best_options: TrainingOptions
    metrics: Metrics
    comparison: TuningResult
    dataset: Dataset  # all rows, as cached for validation


def tune_model(
    source: DataSource, raw_options: Mapping[str, Any], tuning_options: TuningOptions
) -> tuple[Classifier, TrainingOptions, Metrics, TuningResult]:
    """Search the candidates that `raw_options` and `tuning_options` define, and train the best on all of `source`.

    Return that model, its options, their validation metrics, and the comparison of all candidates.
    """
    base_options = _build_base_options(raw_options, tuning_options)
    with load_training_dataset(source, base_options) as encoded:
        best_options, metrics, tuning, dataset = search_candidates(encoded, source, raw_options, tuning_options)
        log.info("Training the best candidate on all rows")
        preprocessing_options = base_options.model_copy(update={"objective": best_options.objective})
        preprocessed = preprocess_training_dataset(dataset, encoded.plan, preprocessing_options)
        (model,) = build_models(preprocessed, [best_options])
        warn_of_label_leakage(preprocessed, [model], best_options)
    log_model_warnings(model, best_options)
    warn_of_chance_performance(metrics, best_options.weight_type)
    return model, best_options, metrics, tuning


def _build_base_options(raw_options: Mapping[str, Any], tuning_options: TuningOptions) -> TrainingOptions:
    """Return the options, common to all candidates, with which the table is read and preprocessed."""
    if raw_options.get("max_flag_rate") or raw_options.get("min_precision"):
        raise OptionError(
            "tune compares trees and rule sets, not flag rules. Remove 'max_flag_rate' and 'min_precision', or compare "
            "the recall of train with 'holdout'."
        )
    w_values = tuning_options.list_w_values()
    first_candidate = build_candidate_options(raw_options, w_values, tuning_options.list_combinations())[0]
    if raw_options.get("algorithm") == "id3" or first_candidate.is_pruned_on_validation:
        raise OptionError(
            "tune searches under auto, c45 or c45w, and cannot prune on its validation rows. "
            "Remove 'algorithm' and 'prune'."
        )
    # Naming every attribute that has a separate W in any candidate makes the reader check that each is a column.
    w_by_attribute = {name: 0.0 for w in w_values if isinstance(w, dict) for name in w}
    return first_candidate.model_copy(update={"w": w_by_attribute or None})


def search_candidates(
    encoded: EncodedDataset, source: DataSource, raw_options: Mapping[str, Any], tuning_options: TuningOptions
) -> CandidateSearch:
    """Train and validate every candidate on `encoded`, and return the best. No model is trained on all rows."""
    base_options = _build_base_options(raw_options, tuning_options)
    w_values, combinations = tuning_options.list_w_values(), tuning_options.list_combinations()
    with open_validation(encoded, source, base_options, quiet=True) as validator:
        is_auto = base_options.algorithm == "auto"
        named_options = _resolve_named_objective(validator, raw_options, base_options)
        if validator.evaluation_dataset.has_importance_weights:  # by default, named algorithms read frequencies
            named_options["weight_type"] = "importance"
        candidates = build_candidate_options(raw_options if is_auto else named_options, w_values, combinations)
        reference_algorithms = [] if len(w_values) == 1 else ["id3", "c45", "c45w"] if is_auto else ["id3"]
        references = [_build_reference_options(named_options, algorithm) for algorithm in reference_algorithms]
        loss_name = _select_loss(validator, candidates)

        log.info("Trying up to %s", pluralize_count(len(candidates) + len(references), "candidate"))
        fold_models = _train_until_error_limit(validator, candidates, len(combinations), tuning_options.error_limit)
        candidates = candidates[: len(fold_models[0])]
        fold_models = _concatenate_fold_models(fold_models, _train_candidates(validator, references))
        evaluation = validator.evaluate_models(fold_models, uses_log_loss=loss_name == "log loss")
    tuning = compare_candidates(
        candidates,
        references,
        leaf_counts=[fmean(model.n_leaves for model in models) for models in zip(*fold_models, strict=True)],
        evaluation=evaluation,
        tuning_options=tuning_options,
        loss_name=loss_name,
    )
    return CandidateSearch(
        candidates[tuning.best_index], evaluation.metrics[tuning.best_index], tuning, validator.dataset
    )


def _resolve_named_objective(
    validator: Validator, raw_options: Mapping[str, Any], base_options: TrainingOptions
) -> dict[str, Any]:
    """Return `raw_options` with the objective that C4.5 has on the first fold of `validator`.

    Under a named algorithm, folds could otherwise disagree on whether a class is rare.
    """
    c45_options = base_options.model_copy(update={"algorithm": "c45", "prune": raw_options.get("prune") or "none"})
    is_ranking = build_objective(validator.preprocessed_folds[0], c45_options).is_ranking
    return {**raw_options, "objective": "ranking" if is_ranking else "accuracy"}


def _build_reference_options(raw_options: Mapping[str, Any], algorithm: str) -> TrainingOptions:
    """Return `raw_options` for the reference `algorithm`, which has its default W and none of the grid's values."""
    overrides = {"algorithm": algorithm, "w": None} | ({"threshold_by": None} if algorithm == "id3" else {})
    return parse_training_options({**raw_options, **overrides})


def _select_loss(validator: Validator, candidates: list[TrainingOptions]) -> str:
    """Return the name of the loss that compares `candidates`: log loss if any has the ranking objective.

    Under auto, ranking is only the default, so costs and class weights take precedence unless `objective` names it.
    """
    objectives = [build_objective(validator.preprocessed_folds[0], options) for options in candidates]
    has_costs = not objectives[0].decision_policy.is_cost_insensitive
    if has_costs and candidates[0].objective != "ranking":
        return "cost"
    return "log loss" if any(objective.is_ranking for objective in objectives) else "error"


def _train_until_error_limit(
    validator: Validator, candidates: list[TrainingOptions], candidates_per_w: int, error_limit: float | None
) -> list[list[Classifier]]:
    """Return each fold's models for `candidates`, up to the first W that has an error rate below any `error_limit`."""
    if error_limit is None:
        return _train_candidates(validator, candidates)
    fold_models: list[list[Classifier]] = [[] for _ in validator.preprocessed_folds]
    for start in range(0, len(candidates), candidates_per_w):
        new_models = _train_candidates(validator, candidates[start : start + candidates_per_w])
        fold_models = _concatenate_fold_models(fold_models, new_models)
        if any(1 - metrics.accuracy < error_limit for metrics in validator.evaluate_models(new_models).metrics):
            break
    return fold_models


def _train_candidates(validator: Validator, candidates: list[TrainingOptions]) -> list[list[Classifier]]:
    """Return each fold's model for each of `candidates`, which share growth where their options allow it."""
    fold_models: list[dict[int, Classifier]] = [{} for _ in validator.preprocessed_folds]
    for indices in group_by_preprocessing(candidates, range(len(candidates))):
        group_models = train_fold_models(validator, [candidates[index] for index in indices], quiet=True)
        for model_by_index, models in zip(fold_models, group_models, strict=True):
            model_by_index.update(zip(indices, models, strict=True))
    return [[model_by_index[index] for index in range(len(candidates))] for model_by_index in fold_models]


def _concatenate_fold_models(left: list[list[Classifier]], right: list[list[Classifier]]) -> list[list[Classifier]]:
    return [left_models + right_models for left_models, right_models in zip(left, right, strict=True)]

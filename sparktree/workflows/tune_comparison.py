"""Comparing the evaluated candidates of `tune`: which is best, and whether by more than noise. Runs on the driver."""

from collections.abc import Iterable, Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from sparktree.evaluation.evaluator import EvaluationResult
from sparktree.options import TrainingOptions, TuningOptions
from sparktree.results.tuning import TuningCandidate, TuningResult

_ALGORITHM_NAMES = {"id3": "ID3", "c45": "C4.5", "c45w": "C4.5-W"}
_SIGNIFICANCE_LEVEL = 0.05
_LOSS_TOLERANCE = 1e-12


class _PairedTest(NamedTuple):
    """A one-sided test of whether one model has a lower loss than another, on the same rows."""

    improvement: float
    margin: float  # the largest improvement that is within sampling noise

    @property
    def is_significant(self) -> bool:
        return self.improvement > self.margin + _LOSS_TOLERANCE

    def describe_improvement(self, loss_name: str) -> str:
        number_format = ".2%" if loss_name == "error" else ".4g"
        return (
            f"lowers the {loss_name} by {self.improvement:{number_format}}, "
            f"and chance could give {self.margin:{number_format}}"
        )


def compare_candidates(
    searched_options: Sequence[TrainingOptions],
    reference_options: Sequence[TrainingOptions],
    leaf_counts: Sequence[float],
    evaluation: EvaluationResult,
    tuning_options: TuningOptions,
    loss_name: str,
) -> TuningResult:
    """Select the best of `searched_options`. W = 0 is preferred unless another W is significantly better.

    `leaf_counts` and `evaluation` cover `searched_options` and then `reference_options`, which are only reported.
    """
    all_options, searched_indices = [*searched_options, *reference_options], range(len(searched_options))
    is_auto, grid_names = searched_options[0].algorithm == "auto", list(tuning_options.list_combinations()[0])

    def find_best(indices: Iterable[int]) -> int | None:
        """Return the one of `indices` with the least loss, to float32 precision, and then the fewest leaves."""
        return min(indices, key=lambda i: (np.float32(evaluation.mean_losses[i]), leaf_counts[i]), default=None)

    nonzero_w_indices = [index for index in searched_indices if all_options[index].w]
    zero_w_index = find_best(index for index in searched_indices if not all_options[index].w) or 0
    nonzero_w_index = find_best(nonzero_w_indices)
    candidates = [
        TuningCandidate(
            algorithm=options.algorithm,
            w=None if options.algorithm == "id3" else options.w or 0.0,
            grid_options={name: getattr(options, name) for name in grid_names if index in searched_indices},
            mean_leaf_count=leaf_counts[index],
            error_rate=1 - metrics.accuracy,
            log_loss=metrics.log_loss,
            roc_auc=metrics.roc_auc,
            loss=float(evaluation.mean_losses[index]),
            standard_error=float(evaluation.standard_errors[index, zero_w_index]),
        )
        for index, (options, metrics) in enumerate(zip(all_options, evaluation.metrics, strict=True))
    ]

    verdict, is_w_significant, best_index = "Only W = 0 was tried.", False, zero_w_index
    if nonzero_w_index is not None:
        w_test = _run_paired_test(evaluation, nonzero_w_index, zero_w_index, len(nonzero_w_indices))
        is_w_significant = w_test.is_significant
        best_index = nonzero_w_index if is_w_significant else zero_w_index
        subject = f"The best {'nonzero W' if is_auto else 'C4.5-W'} (W = {candidates[nonzero_w_index].w_text})"
        verdict = _describe_w_test(w_test, subject, loss_name)
    if (limit := tuning_options.error_limit) is not None:
        index_under_limit = find_best(index for index in searched_indices if candidates[index].error_rate < limit)
        if index_under_limit is None:
            verdict = f"No error is under {limit:.2%}. {verdict}"
        else:
            verdict = f"The search stopped at the first W with an error under {limit:.2%}, which is chosen."
            best_index = index_under_limit
    if is_auto and reference_options:
        reference_tests: dict[str, _PairedTest] = {
            options.algorithm: _run_paired_test(evaluation, index, best_index, len(reference_options))
            for index, options in enumerate(reference_options, len(searched_options))
        }
        verdict += f" {_describe_reference_tests(reference_tests, loss_name)}"
    return TuningResult(
        candidates,
        searched_count=len(searched_options),
        loss_name=loss_name,
        measured_on=evaluation.metrics[0].measured_on,
        best_zero_w_index=zero_w_index,
        best_nonzero_w_index=nonzero_w_index,
        best_index=best_index,
        is_w_significant=is_w_significant,
        verdict=verdict,
    )


def _run_paired_test(
    evaluation: EvaluationResult, index: int, baseline_index: int, comparison_count: int
) -> _PairedTest:
    """Test the candidate at `index`, one of `comparison_count`, against the one at `baseline_index`."""
    # The best of many candidates has an optimistic loss, so the significance level is Bonferroni-corrected.
    z_score = NormalDist().inv_cdf(1 - _SIGNIFICANCE_LEVEL / comparison_count)
    return _PairedTest(
        improvement=float(evaluation.mean_losses[baseline_index] - evaluation.mean_losses[index]),
        margin=z_score * float(evaluation.standard_errors[index, baseline_index]),
    )


def _describe_w_test(test: _PairedTest, subject: str, loss_name: str) -> str:
    """Return the verdict on the best nonzero W, which `subject` names."""
    if test.improvement <= _LOSS_TOLERANCE:
        return f"{subject} does not lower the {loss_name}, so W = 0 is preferred."
    outcome = "more than noise" if test.is_significant else "within noise, so W = 0 is preferred"
    return f"{subject} {test.describe_improvement(loss_name)}. That is {outcome}."


def _describe_reference_tests(tests: dict[str, _PairedTest], loss_name: str) -> str:
    """Return the verdict on the reference algorithms, from each one's test against the chosen candidate."""
    better_algorithms = [algorithm for algorithm, test in tests.items() if test.is_significant]
    if not better_algorithms:
        *other_names, last_name = (_ALGORITHM_NAMES[algorithm] for algorithm in tests)
        return f"None of {', '.join(other_names)} and {last_name} is better than auto by more than noise."
    algorithm = max(better_algorithms, key=lambda name: tests[name].improvement)
    return (
        f"{_ALGORITHM_NAMES[algorithm]} is better than auto: it {tests[algorithm].describe_improvement(loss_name)}. "
        f"To use it, train with algorithm='{algorithm}'."
    )

"""The gate: the reasons for rejecting a candidate, and the outcome of a retraining. Runs on the driver."""

import datetime as dt
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field

from sparktree.model.classifier import Classifier
from sparktree.model.flag_rates import RATE_KEYS, compute_flag_rates
from sparktree.options import RetrainingOptions, TrainingOptions
from sparktree.results.formatting import format_metric_name, format_number, format_table
from sparktree.results.manifest import Manifest, Origin
from sparktree.results.stored_fields import StoredFields

INPUT_CHECK_Z_SCORE = 3.0
"""The checks of the input run on many columns and classes, so each allows this many standard errors."""

OVERRIDE_HINT = "make this version current with `sparktree rollback`"

# With a large holdout, even the random difference between two trainings is statistically significant.
MIN_RELATIVE_LOSS_CHANGE = 0.01
_MIN_RELATIVE_RECALL_DROP = 0.05

_REJECTION_Z_SCORE = 2.0
_TIE_TOLERANCE = 1e-9
_MAJORITY_METRICS = ("accuracy", "kappa")  # flag rules give these up by design

SummaryMetrics = dict[str, float | None]


@dataclass(frozen=True)
class RecallComparison:
    """The held-out recall of two models, estimated for one `flag_rate`."""

    flag_rate: Annotated[float, Field(alias="flag_rate")]
    candidate_recall: Annotated[float, Field(alias="candidate")]
    baseline_recall: Annotated[float, Field(alias="current")]
    standard_error: Annotated[float, Field(alias="standard_error")]  # of the difference


@dataclass(frozen=True)
class GateMetrics(StoredFields):
    """Metrics of the candidate and the baseline on one holdout.

    The gate compares smoothed log losses, over the baseline's classes. The summary metrics have the plain log loss.
    """

    training_row_count: Annotated[int, Field(alias="n_rows")]  # that the candidate was trained on
    holdout_row_count: Annotated[int, Field(alias="n_test_rows")]
    leaf_count: Annotated[int, Field(alias="n_leaves")]
    candidate_metrics: Annotated[SummaryMetrics, Field(alias="candidate")]
    baseline_metrics: Annotated[SummaryMetrics | None, Field(alias="current")]
    prior_log_loss: Annotated[float, Field(alias="prior_log_loss")]  # of predicting the training rows' class priors
    standard_error: Annotated[float, Field(alias="standard_error")]  # of the difference in smoothed log loss
    disagreement_rate: Annotated[float | None, Field(alias="flipped")]
    # Under `candidate` and `current`. Empty in a log entry of version 1, whose summary metrics have them instead.
    smoothed_losses: Annotated[SummaryMetrics, Field(alias="smoothed_log_loss")] = field(default_factory=dict)
    has_flag_rules: Annotated[bool, Field(alias="flag_rules")] = False  # of the candidate
    recall_comparison: Annotated[RecallComparison | None, Field(alias="recall_at_flag_rate")] = None

    @property
    def candidate_loss(self) -> float:
        """The candidate's smoothed log loss."""
        return self.smoothed_losses.get("candidate", self.candidate_metrics["log_loss"]) or 0.0

    @property
    def baseline_loss(self) -> float | None:
        """The baseline's smoothed log loss, or None without a baseline."""
        return self.smoothed_losses.get("current", (self.baseline_metrics or {}).get("log_loss"))

    @property
    def loss_name(self) -> str:
        """The name of `candidate_loss` and `baseline_loss` in messages."""
        pairs = (self.candidate_loss, self.candidate_metrics), (self.baseline_loss, self.baseline_metrics or {})
        is_plain = all(format_number(loss) == format_number(metrics.get("log_loss")) for loss, metrics in pairs)
        return "log loss" if is_plain else "smoothed log loss"

    @property
    def is_better_than_priors(self) -> bool:
        """Whether the candidate beats chance: flag rules by recall over flag rate, and other models by log loss."""
        if self.has_flag_rules:
            return (self.candidate_metrics["recall"] or 0.0) > (self.candidate_metrics["flag_rate"] or 0.0)
        return self.candidate_loss <= self.prior_log_loss - _TIE_TOLERANCE


def format_rejection(cause: str, option: str, options: RetrainingOptions) -> str:
    """Return a rejection reason that gives the `cause`, the `option` that sets the limit, and the way to overrule."""
    return f"{cause}. If that is intended, raise {option} from {getattr(options, option):g}, or {OVERRIDE_HINT}."


def get_rejection_reasons(metrics: GateMetrics, options: RetrainingOptions, must_beat_priors: bool) -> Iterator[str]:
    """Yield a reason for each limit in `options` that the candidate's `metrics` violate."""
    min_rows, min_test_rows, floor, max_drop = options.min_rows, options.min_test_rows, options.floor, options.max_drop
    if metrics.training_row_count < min_rows:
        yield f"It was trained on {metrics.training_row_count:,} rows, and min_rows is {min_rows:,}."
    if metrics.holdout_row_count < min_test_rows:
        yield f"It was tested on {metrics.holdout_row_count:,} rows, and min_test_rows is {min_test_rows:,}."
    if must_beat_priors and not metrics.is_better_than_priors:
        yield _describe_chance_performance(metrics)
    for name in dict.fromkeys([*floor, *(max_drop if metrics.baseline_metrics else ())]):
        if metrics.candidate_metrics[name] is None:
            cause = "it is undefined on the held-out rows" if name in RATE_KEYS else "the held-out rows have one class"
            yield f"Its {name} cannot be checked, because {cause}."
    for name, min_value in floor.items():
        if (value := metrics.candidate_metrics[name]) is not None and value < min_value:
            yield f"Its {name}, {value:.4f}, is under the floor of {min_value:g}."
    for description, value, baseline_value, drop, tolerance, is_explicit in _iterate_drops(metrics, max_drop):
        if drop > tolerance + _TIE_TOLERANCE:
            limit_text = f"max_drop allows {tolerance:g}" if is_explicit else f"noise could explain {tolerance:.4f}"
            comparison = f"{value:.4f}, is worse than the current model's, {baseline_value:.4f}, by {drop:.4f}"
            yield f"Its {description}, {comparison}; {limit_text}."


def _describe_chance_performance(metrics: GateMetrics) -> str:
    if metrics.has_flag_rules:
        flag_rate, recall = (metrics.candidate_metrics[name] or 0.0 for name in ("flag_rate", "recall"))
        return (
            f"It flags {flag_rate:.2%} of the held-out rows and catches {recall:.2%} of the positives, which is no "
            "better than flagging at random."
        )
    return (
        f"Its {metrics.loss_name}, {metrics.candidate_loss:.4f}, is no better than that of the class prior, "
        f"{metrics.prior_log_loss:.4f}."
    )


class _MetricDrop(NamedTuple):
    """A metric of the candidate and the baseline, and the amount by which the candidate may be worse."""

    description: str
    value: float
    baseline_value: float
    drop: float
    tolerance: float
    is_explicit: bool  # whether `tolerance` is from the option `max_drop`


def _iterate_drops(metrics: GateMetrics, max_drop: Mapping[str, float]) -> Iterator[_MetricDrop]:
    """Yield each metric that `max_drop` names, and the default one: recall for flag rules, and otherwise log loss."""
    loss, baseline_loss, recalls = metrics.candidate_loss, metrics.baseline_loss, metrics.recall_comparison
    if metrics.baseline_metrics is None or baseline_loss is None:
        return
    if "log_loss" in max_drop or not metrics.has_flag_rules:
        noise = max(_REJECTION_Z_SCORE * metrics.standard_error, MIN_RELATIVE_LOSS_CHANGE * baseline_loss)
        tolerance = max_drop.get("log_loss", noise)
        yield _MetricDrop(
            metrics.loss_name, loss, baseline_loss, loss - baseline_loss, tolerance, "log_loss" in max_drop
        )
    if recalls and "recall" not in max_drop:
        recall, baseline_recall = recalls.candidate_recall, recalls.baseline_recall
        noise = max(_REJECTION_Z_SCORE * recalls.standard_error, _MIN_RELATIVE_RECALL_DROP * baseline_recall)
        description = f"recall at a flag rate of {recalls.flag_rate:.2%}"
        yield _MetricDrop(description, recall, baseline_recall, baseline_recall - recall, noise, False)
    for name, tolerance in max_drop.items():
        value, baseline_value = metrics.candidate_metrics[name], metrics.baseline_metrics[name]
        if name != "log_loss" and value is not None and baseline_value is not None:
            yield _MetricDrop(name, value, baseline_value, baseline_value - value, tolerance, True)


def check_flag_limits(model: Classifier, options: TrainingOptions) -> Iterator[str]:
    """Yield a reason if the flag rules `model` break `max_flag_rate` or `min_precision` on their training rows."""
    if not (rates := compute_flag_rates(model)):
        return
    if options.max_flag_rate and (flag_rate := rates[-1].cumulative.flag_rate or 0.0) > options.max_flag_rate:
        yield f"It flags {flag_rate:.2%} of the training rows, and max_flag_rate is {options.max_flag_rate:g}."
    for number, (own, _) in enumerate(rates, 1):
        if options.min_precision and own.precision is not None and own.precision < options.min_precision:
            yield (
                f"Its rule {number} has a precision of {own.precision:.2%} on the training rows, and min_precision is "
                f"{options.min_precision:g}."
            )


def check_backfill(previous: Manifest, version_name: str, options: RetrainingOptions) -> list[str]:
    """Return a reason if the run's as_of is before that of `previous`, the manifest of `version_name`."""
    if previous.as_of <= str(options.as_of) or _is_misdated(previous, options):
        return []
    return [
        f"It is a backfill: its as_of, {options.as_of}, is before that of {version_name}, {previous.as_of}. Correct "
        f"as_of or, if that of {version_name} is the mistake, {OVERRIDE_HINT}."
    ]


def check_comparability(
    incomparable_reason: str | None, previous: Manifest, version_name: str, options: RetrainingOptions
) -> list[str]:
    """Return a reason for a candidate that could not be compared with `version_name`, whose manifest is `previous`.

    `incomparable_reason` is None if the holdout was valid for both models, but their classes differ.
    """
    if options.date_column and _is_misdated(previous, options):
        return []
    cause = incomparable_reason or "It was trained on different classes"
    return [f"It cannot be compared with {version_name}. {cause}. If that is intended, {OVERRIDE_HINT}."]


def _is_misdated(previous: Manifest, options: RetrainingOptions) -> bool:
    """Return whether `previous` has a future as_of, which is a mistake that must not block later runs."""
    return options.is_in_future(dt.date.fromisoformat(previous.as_of))


def _format_gate_metrics(stored_metrics: Mapping[str, Any]) -> str:
    metrics = GateMetrics.from_dict(stored_metrics)
    candidate, baseline = metrics.candidate_metrics, metrics.baseline_metrics or {}
    names = [name for name in candidate if not (metrics.has_flag_rules and name in _MAJORITY_METRICS)]
    rows: dict[str, tuple[float | None, ...]] = {name: (candidate[name], baseline.get(name), None) for name in names}
    rows[metrics.loss_name.replace(" ", "_")] = metrics.candidate_loss, metrics.baseline_loss, metrics.prior_log_loss
    cells = [[format_metric_name(name), *map(format_number, values)] for name, values in rows.items()]
    table = [[f"on {metrics.holdout_row_count:,} held-out rows", "candidate", "current", "class prior"], *cells]
    return format_table([row if baseline else [*row[:2], row[3]] for row in table])


@dataclass(frozen=True)
class RetrainingOutcome(StoredFields):
    """The result of `retrain`. `figures` is `GateMetrics.to_dict()`, or empty without a candidate."""

    status: Annotated[Literal["published", "refused"], Field(alias="status")]
    version: Annotated[int | None, Field(alias="version")]  # the candidate's; None if as_of left no rows
    current: Annotated[int | None, Field(alias="current")]  # the store's current version
    run_id: Annotated[str | None, Field(alias="run_id")]
    rerun: Annotated[bool, Field(alias="rerun")]  # an earlier run with this id did the work
    reasons: Annotated[list[str], Field(alias="reasons")]
    fingerprint: Annotated[str | None, Field(alias="fingerprint")]
    figures: Annotated[dict[str, Any], Field(alias="figures")]
    origin: Annotated[Origin | None, Field(alias="origin")] = None  # None without a candidate
    origin_reason: Annotated[str | None, Field(alias="origin_reason")] = None  # a sentence

    def __str__(self) -> str:
        reasons = [f"- {reason}" for reason in self.reasons]
        current = f"Version {self.current} is current." if self.current else "No version is current."
        if self.version is None:
            return "\n".join([f"Refused the run, and stored nothing. {current}", *reasons])
        if self.rerun:
            summary = (
                f"Run {self.run_id!r} was already {self.status} as version {self.version}, so nothing was trained."
            )
        else:
            summary = f"{self.status.capitalize()} version {self.version}."
        if self.current != self.version:
            summary += f" {current}"
        remedy = [f"To overrule the gate: sparktree rollback STORE {self.version}"] * bool(reasons)
        return "\n".join(
            [_format_gate_metrics(self.figures), "", *filter(None, [self.origin_reason]), summary, *reasons, *remedy]
        )

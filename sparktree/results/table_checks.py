"""The gate's checks of a table as a whole: its date, row count, `where`, columns and labels. Runs on the driver."""

import datetime as dt
import hashlib
import math
import re
import secrets
from collections.abc import Container, Iterator, Sequence

import numpy as np

from sparktree.model.types import Value
from sparktree.options import RetrainingOptions
from sparktree.results.column_checks import VersionSamples
from sparktree.results.formatting import format_value
from sparktree.results.gate import INPUT_CHECK_Z_SCORE, OVERRIDE_HINT, format_rejection
from sparktree.results.manifest import Manifest
from sparktree.results.metrics import Metrics, compute_class_sample_sizes

_DATE_LITERAL = re.compile(r"""['"]\d{4}-\d\d[\d\-:. TZ+]*['"]""")
_ROLLING_ROW_DROP = 0.2  # a rolling literal such as 202401 selects periods of different sizes
_DECISIVE_INFORMATION = 0.95
_MIN_INFORMATION_RISE = 0.15  # the estimate is a lower bound, which rises as the table grows
_MIN_SKILL_DROP = 0.35  # a weak model can lose all its skill to a season
_MIN_REVERSED_SKILL_DROP = 0.15


def check_as_of(options: RetrainingOptions) -> Iterator[str]:
    """Yield a reason if `options.as_of` is in the future."""
    if options.is_in_future(options.as_of):
        yield (
            f"Its as_of, {options.as_of}, is in the future; today is {dt.datetime.now(dt.UTC).date()} in UTC. "
            f"Correct as_of or, if the date is intended, raise max_future_days from {options.max_future_days}."
        )


def compute_where_digest(where: str | None, salt: str | None = None) -> dict[str, str] | None:
    """Return a slow digest of `where`, under `salt` or a random one. Dates vary by run, so are masked."""
    if not where:
        return None
    salt = salt or secrets.token_hex(16)
    digest = hashlib.scrypt(_DATE_LITERAL.sub("?", where).encode(), salt=bytes.fromhex(salt), n=2**14, r=8, p=1)
    return {"salt": salt, "scrypt": digest[:16].hex()}


def _has_same_literals(previous: Manifest, where: str) -> bool:
    # A manifest of format version 1 has the condition itself.
    digest = previous.where_digest or compute_where_digest(previous.options.get("where"))
    return digest is not None and digest == compute_where_digest(where, digest["salt"])


def _get_row_counts(previous: Manifest, manifest: Manifest) -> Iterator[tuple[str, float, int]]:
    """Yield a description, the expected count and the actual count of each set of labelled rows."""
    manifests = (previous, manifest)
    windows = [version.retraining_options["window"] for version in manifests]
    if not all(version.period for version in manifests):
        if windows[0] == windows[1]:
            yield (
                "The table",
                previous.training_row_count + previous.holdout_row_count,
                manifest.training_row_count + manifest.holdout_row_count,
            )
        return
    old_days, new_days = (
        (dt.date.fromisoformat(version.as_of) - dt.date.fromisoformat(version.holdout_spec["from"])).days
        for version in manifests
    )
    if windows[0] == windows[1]:
        yield "The training period", previous.training_row_count, manifest.training_row_count
    yield "The held-out period", previous.holdout_row_count * new_days / old_days, manifest.holdout_row_count


def check_row_counts(
    previous: Manifest, manifest: Manifest, where: str | None, has_same_template: bool, options: RetrainingOptions
) -> Iterator[str]:
    """Yield a reason if `manifest` has too few rows, given `previous`.

    `has_same_template` says whether `where` differs from the previous condition in its literals at most.
    """
    option, max_drop, context = "max_row_drop", options.max_row_drop, ""
    if where and not _has_same_literals(previous, where):
        context = "Option 'where' has changed. "
        if (where_drop := max(options.max_where_row_drop, _ROLLING_ROW_DROP * has_same_template)) < max_drop:
            option, max_drop = "max_where_row_drop", where_drop
    for description, expected_count, row_count in _get_row_counts(previous, manifest):
        lost_count = expected_count - row_count
        if lost_count > max(max_drop * expected_count, INPUT_CHECK_Z_SCORE * math.sqrt(expected_count + row_count)):
            cause = (
                f"{context}{description} has {row_count:,} labelled rows, {lost_count / expected_count:.1%} fewer "
                f"than the {expected_count:,.0f} expected from the current version"
            )
            yield format_rejection(cause, option, options)
            return


def check_new_columns(names: Sequence[str], options: RetrainingOptions) -> Iterator[str]:
    """Yield a reason if there are any `names` of new columns that rules test."""
    if names and not options.allow_new_columns:
        yield (
            f"Its rules test the new column{'s' * (len(names) > 1)} {', '.join(map(repr, names))}. Add to 'drop' what "
            f"rules must not use. Otherwise name it in 'keep', set allow_new_columns, or {OVERRIDE_HINT}."
        )


def check_label_leaks(
    names: Sequence[str],
    trusted_names: Container[str],
    model_information: float,
    before: VersionSamples,
    after: VersionSamples,
    options: RetrainingOptions,
) -> Iterator[str]:
    """Yield a reason for each attribute in `names` that has started to leak the label.

    One of the `trusted_names` is expected to be informative, so it must determine the label almost exactly.
    `model_information`, the share of the label's entropy that the current model explained, replaces a value
    that `before` lacks.
    """
    for name in names:
        recorded_values = [sample.profile.get(name, {}).get("label_information") for sample in before if sample]
        old_information = max((value for value in recorded_values if value is not None), default=model_information)
        limit = options.max_label_information
        if name in trusted_names:
            old_information, limit = max(old_information, model_information), max(limit, _DECISIVE_INFORMATION)
        min_rise = max((1 - old_information) / 2, _MIN_INFORMATION_RISE)
        for sample in filter(None, after):
            information = sample.profile[name]["label_information"] or 0.0
            if information > max(limit, old_information + min_rise):
                cause = (
                    f"Column {name!r} gives the label away (leakage): alone it explains {information:.0%} of the "
                    f"label's entropy in {sample.description}, against {old_information:.0%} before"
                )
                yield format_rejection(cause, "max_label_information", options)
                break


def _compute_skills(metrics: Metrics) -> dict[tuple[Value, str], tuple[float, float]]:
    """Return two measures of skill per class, each with a bound on its variance. Chance is 0, and perfection 1."""
    confusion, skills = np.array(metrics.confusion), {}
    for index, (value, class_metrics) in enumerate(metrics.per_class.items()):
        positive_count, negative_count = compute_class_sample_sizes(metrics, value, metrics.n_rows)
        positive_weight = confusion[index].sum()
        negative_weight = confusion.sum() - positive_weight
        if (roc_auc := class_metrics["roc_auc"]) is not None and positive_count and negative_count and negative_weight:
            variance = (1 / positive_count + 1 / negative_count) / 3
            false_positive_rate = (confusion[:, index].sum() - confusion[index, index]) / negative_weight
            skills[value, "Gini coefficient"] = 2 * roc_auc - 1, variance
            skills[value, "Youden index"] = confusion[index, index] / positive_weight - false_positive_rate, variance
    return skills


def check_skill(
    recorded_metrics: Metrics, current_metrics: Metrics, label_name: str, options: RetrainingOptions
) -> Iterator[str]:
    """Yield a reason if the current model, with `recorded_metrics`, is near chance in `current_metrics`."""
    old_skills = _compute_skills(recorded_metrics)
    for (value, measure), (skill, variance) in _compute_skills(current_metrics).items():
        old_skill, old_variance = old_skills.get((value, measure), (0.0, 0.0))
        noise = INPUT_CHECK_Z_SCORE * math.sqrt(variance + old_variance)
        had_skill = old_skill > INPUT_CHECK_Z_SCORE / 2 * math.sqrt(old_variance)
        material_drop = _MIN_REVERSED_SKILL_DROP if skill < -old_skill / 2 else _MIN_SKILL_DROP
        min_drop = max(options.max_skill_drop * old_skill, noise, material_drop)
        if had_skill and options.max_skill_drop < 1 and old_skill - skill > min_drop:
            cause = (
                f"The labels in {label_name!r} look inverted or permuted, or an attribute has changed its meaning: the "
                f"current model's {measure} for class {format_value(value)} has fallen from {old_skill:.2f} "
                f"to {skill:.2f}, and its accuracy is {current_metrics.accuracy:.1%}, "
                f"from {recorded_metrics.accuracy:.1%}"
            )
            yield format_rejection(cause, "max_skill_drop", options)
            return

"""The gate's checks of one column's distribution: missing, constant, rescaled or recoded. Runs on the driver.

A rejection reason is stored, so it gives fractions and ratios, and never a value.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from sparktree.model.types import TEMPORAL_TYPES
from sparktree.options import RetrainingOptions
from sparktree.results.gate import INPUT_CHECK_Z_SCORE, format_rejection
from sparktree.results.model_diff import ColumnDistribution, DatasetProfile, compute_cumulative_fraction, get_quantiles

_MAX_HEADROOM_FRACTION = 0.95
_DISJOINT_SHIFT = 0.9
_KOLMOGOROV_QUANTILE = 1.95  # for a false alarm rate of 0.001
_SEASONAL_DEPENDENCE = 0.1
_CALENDAR_DEPENDENCE = 0.8
_COMMON_VALUE_FRACTION = 0.05
_MIN_SCALE_ROWS = 20
_PERCENTILES = np.arange(1, 100) / 100


class ProfiledSample(NamedTuple):
    """The profile of a version's training rows or held-out period."""

    description: str
    profile: DatasetProfile
    row_count: int


class VersionSamples(NamedTuple):
    training: ProfiledSample
    holdout: ProfiledSample | None  # only of dated rows; other held-out rows are distributed as the training rows are

    @property
    def newest(self) -> ProfiledSample:
        return self.holdout or self.training


class ColumnChange(NamedTuple):
    """One column, in a sample of the current version and in one of the candidate."""

    name: str
    before: ProfiledSample
    after: ProfiledSample
    turnover: float | None  # the fraction of rows whose dates the two samples do not share; None without dates
    date_dependence: float

    @property
    def old_distribution(self) -> ColumnDistribution:
        return self.before.profile[self.name]

    @property
    def new_distribution(self) -> ColumnDistribution:
        return self.after.profile[self.name]

    @property
    def known_counts(self) -> tuple[float, float]:
        """The number of non-missing values in each sample."""
        return (
            self.before.row_count * (1 - self.old_distribution["missing"]),
            self.after.row_count * (1 - self.new_distribution["missing"]),
        )

    @property
    def is_seasonal(self) -> bool:
        return self.date_dependence > _SEASONAL_DEPENDENCE

    @property
    def is_numeric(self) -> bool:
        """Whether both samples have quantiles of numbers. Temporal columns are excluded: they always advance."""
        return (
            bool(self.old_distribution.get("edges") and self.new_distribution.get("edges"))
            and self.new_distribution["type"] not in TEMPORAL_TYPES
        )

    @property
    def ks_distance(self) -> float:
        """The Kolmogorov-Smirnov distance between the known values of a numeric column, less sampling noise."""
        edges = np.union1d(self.old_distribution["edges"], self.new_distribution["edges"])
        old, new = (
            compute_cumulative_fraction(distribution, edges) / (1 - distribution["missing"])
            for distribution in (self.old_distribution, self.new_distribution)
        )
        noise = _KOLMOGOROV_QUANTILE * math.sqrt(sum(1 / count for count in self.known_counts))
        return float(abs(new - old).max()) - noise


ColumnCheck = Callable[[ColumnChange, RetrainingOptions], str | None]


def check_columns(
    names: Iterable[str],
    label_name: str,
    before: VersionSamples,
    after: VersionSamples,
    turnover: float | None,
    options: RetrainingOptions,
) -> Iterator[str]:
    """Yield a rejection reason for each column in `names` whose distribution is broken in `after`.

    `turnover` is that between the two training samples.
    """
    for name in names:
        if name in before.training.profile and name in after.training.profile:
            # Recent rows may not have their labels yet. The row count checks notice too few labelled rows.
            checks = [*[_check_missing] * (name != label_name), _check_constant, _check_scale, _check_shift]
            reasons = (_apply_check(check, name, before, after, turnover, options) for check in checks)
            if reason := next(filter(None, reasons), None):
                yield reason


def get_date_dependence(name: str, before: VersionSamples, after: VersionSamples) -> float:
    """Return the date dependence of column `name` in `before`, or else in `after`.

    `before` is preferred, because a recent data error may have raised the value in `after`.
    """
    return (after.training.profile[name] | before.training.profile[name]).get("date_dependence", 0.0)


def _apply_check(
    check: ColumnCheck,
    name: str,
    before: VersionSamples,
    after: VersionSamples,
    turnover: float | None,
    options: RetrainingOptions,
) -> str | None:
    dependence = get_date_dependence(name, before, after)

    def compare_samples(old: ProfiledSample, new: ProfiledSample | None, sample_turnover: float | None) -> str | None:
        return check(ColumnChange(name, old, new, sample_turnover, dependence), options) if new else None

    holdout_reason = compare_samples(before.training, after.holdout, 1.0)
    if before.holdout and after.holdout and compare_samples(before.training, before.holdout, 1.0):
        # The current version was accepted with this change in its newest rows, which the training rows now mix in.
        return holdout_reason and compare_samples(before.holdout, after.holdout, 1.0)
    return compare_samples(before.training, after.training, turnover) or holdout_reason


def _has_risen(old_fraction: float, new_fraction: float, row_counts: tuple[float, float], limit: float) -> bool:
    """Return whether a fraction rose, beyond noise, by over `limit` or by nearly all that it could."""
    if limit >= 1 or not all(row_counts):
        return False
    pooled = min(float(np.average([old_fraction, new_fraction], weights=row_counts)), 1.0)
    noise = INPUT_CHECK_Z_SCORE * math.sqrt(pooled * (1 - pooled) * sum(1 / count for count in row_counts))
    return new_fraction - old_fraction > max(noise, min(limit, _MAX_HEADROOM_FRACTION * (1 - old_fraction)), 1e-9)


def _check_missing(change: ColumnChange, options: RetrainingOptions) -> str | None:
    old_fraction, new_fraction = change.old_distribution["missing"], change.new_distribution["missing"]
    if not _has_risen(
        old_fraction, new_fraction, (change.before.row_count, change.after.row_count), options.max_missing_rise
    ):
        return None
    cause = f"Column {change.name!r} is missing (null) in {new_fraction:.1%} of {change.after.description}"
    return format_rejection(f"{cause}, up from {old_fraction:.1%}", "max_missing_rise", options)


def _get_value_fractions(distribution: ColumnDistribution) -> dict[str | float, float]:
    """Return the fraction of the known rows that have each listed value or edge."""
    known_fraction = (1 - distribution["missing"]) or 1.0
    if "edges" in distribution:
        fractions = np.subtract(distribution["at_most"], distribution["below"]) / known_fraction
        return dict(zip(distribution["edges"], fractions.tolist(), strict=True))
    return {value: fraction / known_fraction for value, fraction in distribution.get("values", {}).items()}


def _check_constant(change: ColumnChange, options: RetrainingOptions) -> str | None:
    old_fractions, new_fractions = map(_get_value_fractions, (change.old_distribution, change.new_distribution))
    old_fraction = change.old_distribution.get("mode_share", max(old_fractions.values(), default=0.0))
    new_fraction = change.new_distribution["mode_share"]
    if not _has_risen(old_fraction, new_fraction, change.known_counts, options.max_mode_rise):
        return None
    # A seasonal column, such as the month or the snow depth, can be constant within one period.
    mode = max(new_fractions, key=new_fractions.__getitem__, default="")
    is_calendar = change.date_dependence > _CALENDAR_DEPENDENCE and old_fraction >= _COMMON_VALUE_FRACTION
    old_mode_fraction = old_fractions.get(mode, 0.0) if old_fractions else old_fraction
    is_off_season = change.is_seasonal and old_mode_fraction >= _COMMON_VALUE_FRACTION
    if (is_calendar or is_off_season) and new_fraction - old_fraction <= (
        change.turnover or 0.0
    ) + _COMMON_VALUE_FRACTION:
        return None
    cause = f"Column {change.name!r} is constant, or nearly: one value is in {new_fraction:.1%} of"
    return format_rejection(f"{cause} {change.after.description}, up from {old_fraction:.1%}", "max_mode_rise", options)


def _measure_scale(distribution: ColumnDistribution, known_count: float) -> tuple[float, float] | None:
    """Return the median magnitude and the interdecile range of the non-zero values, or None if they are too few."""
    quantiles = get_quantiles(distribution, _PERCENTILES)
    quantiles = quantiles[quantiles != 0]
    if len(quantiles) < 3 or known_count * len(quantiles) / len(_PERCENTILES) < _MIN_SCALE_ROWS:
        return None
    return float(np.median(abs(quantiles))), float(np.ptp(np.quantile(quantiles, [0.1, 0.9])))


def _check_scale(change: ColumnChange, options: RetrainingOptions) -> str | None:
    """Detect a change of unit, which scales both magnitude and spread. Seasonal change rarely does."""
    if not change.is_numeric:
        return None
    old_scale, new_scale = map(_measure_scale, (change.old_distribution, change.new_distribution), change.known_counts)
    min_shift = options.max_shift if change.is_seasonal else 0.0
    if not (old_scale and new_scale) or change.ks_distance <= min_shift:
        return None
    ratios = [new / old if old else math.inf for old, new in zip(old_scale, new_scale, strict=True) if old or new]
    if min(ratios) <= options.max_scale_factor and max(ratios) >= 1 / options.max_scale_factor:
        return None
    cause = f"Column {change.name!r} looks rescaled: its values in {change.after.description} are about"
    return format_rejection(f"{cause} {ratios[0]:.3g} times the previous values", "max_scale_factor", options)


def _check_shift(change: ColumnChange, options: RetrainingOptions) -> str | None:
    if change.is_numeric:
        shift = change.ks_distance
        # Rows of the same dates should not have changed, whatever the season.
        is_rewritten = change.turnover is not None and shift > change.turnover + 2 * options.max_shift
        is_disjoint = not change.is_seasonal and shift > max(_DISJOINT_SHIFT, options.max_shift)
        if not (is_rewritten or is_disjoint):
            return None
        cause = f"looks rescaled or recoded: its distribution has shifted by {shift:.0%} of"
    else:
        replaced_fraction = _compute_replaced_fraction(change)
        expected_fraction = (change.turnover or 0.0) if change.is_seasonal else 0.0
        if replaced_fraction <= options.max_shift + expected_fraction:
            return None
        cause = f"looks recoded: new values have replaced former ones in {replaced_fraction:.0%} of"
    return format_rejection(f"Column {change.name!r} {cause} {change.after.description}", "max_shift", options)


def _compute_replaced_fraction(change: ColumnChange) -> float:
    """Return the smaller of two row fractions: old rows with a vanished value, and new rows with a new value."""
    if not ("values" in change.old_distribution and "values" in change.new_distribution):
        return 0.0
    old_fractions, new_fractions = map(_get_value_fractions, (change.old_distribution, change.new_distribution))
    # A value that is listed on one side only may be among the other side's unlisted rare values.
    retained_old = sum(fraction for value, fraction in old_fractions.items() if value in new_fractions)
    retained_new = sum(fraction for value, fraction in new_fractions.items() if value in old_fractions)
    listed_old, listed_new = sum(old_fractions.values()), sum(new_fractions.values())
    replaced_fraction = listed_old + listed_new - 1 - max(retained_old, retained_new)
    return replaced_fraction if replaced_fraction * min(change.known_counts) > INPUT_CHECK_Z_SCORE**2 else 0.0

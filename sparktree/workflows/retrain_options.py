"""Completes a retraining's training options, and compares them with the current version's. Runs on the driver."""

from collections.abc import Mapping
from typing import Any

from sparktree.column_names import ColumnResolver, resolve_column_name
from sparktree.dataset.column_plan import ATTRIBUTE_OPTIONS
from sparktree.errors import OptionError
from sparktree.options import (
    ROW_FILTER_OPTIONS,
    RetrainingOptions,
    TrainingOptions,
    override_options,
    parse_training_options,
)
from sparktree.results.manifest import Manifest
from sparktree.workflows.refit import parse_stored_options
from sparktree.workflows.retrain_holdout import get_holdout_start

_HOLDOUT_OPTIONS = ("holdout", "folds", "split_by", "split_at", "period", "row_key", "seed")
_COLUMN_SET_OPTIONS = ("label", "weight", "drop", "keep", "attributes")


def get_requested_names(options: TrainingOptions) -> list[str]:
    """Return the columns that `options` require to be attributes."""
    return [name for option in ATTRIBUTE_OPTIONS for name in options.column_names_by_option[option]]


def add_implied_options(
    raw_options: Mapping[str, Any], retraining: RetrainingOptions, previous: Manifest | None
) -> dict[str, Any]:
    """Return `raw_options` with the date column dropped, and with any W that `previous` tuned."""
    raw_options, options = dict(raw_options), parse_training_options(raw_options)
    if previous and not resolve_column_name(options.label, [label := previous.options["label"]]):
        raise OptionError(
            f"The store's models predict {label!r}, not {options.label!r}. Give each label its own store."
        )
    # A split on the date cannot generalize: all future rows would follow the branch of the newest rows.
    resolver = ColumnResolver([*get_requested_names(options), *options.prepare, *options.categories, *options.drop])
    if (date_column := retraining.date_column) and not resolver.find_matches(date_column):
        raw_options["drop"] = [*options.drop, date_column]
    # A W that an earlier run tuned persists until the job's option `w` changes, or it switches to or from auto.
    if previous and retraining.error_limit and previous.requested_w == options.w:
        algorithm, w = previous.options["algorithm"], previous.options["w"]
        if algorithm == options.algorithm or {algorithm, options.algorithm} == {"c45", "c45w"}:
            raw_options |= {"algorithm": algorithm, "w": w}
    return raw_options


def add_rule_file_options(raw_options: Mapping[str, Any], previous: Manifest) -> dict[str, Any]:
    """Return `raw_options` over the options that the rule file of the version with manifest `previous` may have set."""
    stored = previous.options
    prepare = {
        name: steps
        for name, steps in stored["prepare"].items()
        if steps.keys() & set(ROW_FILTER_OPTIONS) or resolve_column_name(name, [stored["label"]])
    }
    inherited = {name: stored[name] for name in ("positive", "weight", "weight_type")}
    return override_options(inherited | {"prepare": prepare}, raw_options)


def get_split_options(
    raw_options: Mapping[str, Any], retraining: RetrainingOptions, previous: Manifest | None
) -> dict[str, Any]:
    """Return the training options that hold out the newest rows, if `retraining` has a `date_column`."""
    if not (date_column := retraining.date_column):
        return {}
    # All options must agree on the letter case of a name.
    names_by_option = parse_training_options(raw_options).column_names_by_option
    resolver = ColumnResolver(name for names in names_by_option.values() for name in names)
    return {
        "split_by": next(iter(resolver.find_matches(date_column)), date_column),
        "split_at": str(get_holdout_start(retraining, previous)),
    }


def find_changed_options(options: TrainingOptions, previous: Manifest) -> list[str]:
    """Return the names of the `options` that affect growth, and differ from those in the manifest `previous`.

    An option that `previous` lacks has its default value there.
    """

    def normalize_values(options: TrainingOptions, categories: list[str]) -> dict[str, Any]:
        column_names = options.column_names_by_option
        names_by_option = {name: column_names[name] for name in _COLUMN_SET_OPTIONS} | {"categories": categories}
        return options.stored_values | {name: {*map(str.casefold, names)} for name, names in names_by_option.items()}

    categories = list(options.categories)
    previous_categories = categories if previous.category_names is None else previous.category_names
    values = normalize_values(options, categories)
    previous_values = normalize_values(parse_stored_options(previous.options), previous_categories)
    return [name for name in values if name not in _HOLDOUT_OPTIONS and values[name] != previous_values[name]]

"""The metrics of each rule of a model on evaluated rows, overall and by period. Runs on the driver."""

from typing import Any, NamedTuple

import numpy as np

from sparktree.arrays import Array
from sparktree.evaluation.rates import (
    RateSums,
    compute_wilson_interval,
    divide_or_nan,
    find_moved_rates,
    to_optional_floats,
)
from sparktree.model.classifier import Classifier, get_positive_index
from sparktree.model.rule_set import is_flag_model
from sparktree.model.rules import RuleIds
from sparktree.results.periods import RulePeriods

MAX_TRACKED_RULES = 100
"""So many rules of a model are followed by period."""

SELECTION_DISCOUNT = 2.0
"""Training selects rules for their extreme rates, which are as uncertain as those of this many times fewer rows."""


class NodeSums(NamedTuple):
    """The statistics of the evaluated rows that each node decides."""

    node_indices: Array  # ascending; only the nodes that decide a row
    rate_sums: RateSums  # parallel to `node_indices`
    correct_weights: Array


class RuleStatistics(NamedTuple):
    """What one pass measured of the rules of `model`."""

    model: Classifier
    node_sums: NodeSums
    tracked_nodes: Array
    period_sums: RateSums | None  # of shape (len(tracked_nodes), period_count); None if no row has a date
    has_importance_weights: bool


def select_main_nodes(model: Classifier, max_count: int) -> Array:
    """Return the ascending indices of the `max_count` leaves or rules of `model` that matter most.

    Those have the positive training weight that is furthest from what the base rate gives. Without a positive class,
    they have the most weight.
    """
    leaf_indices, positive_index = np.flatnonzero(model.is_leaf), get_positive_index(model)
    scores = model.weight[leaf_indices]
    if positive_index is not None:
        base_rate = model.class_totals[positive_index] / model.class_totals.sum()
        scores = np.abs(model.class_counts[leaf_indices, positive_index] - base_rate * scores)
    return np.sort(leaf_indices[np.argsort(-scores, kind="stable")[:max_count]])


def compute_rule_metrics(statistics: RuleStatistics, rule_ids: RuleIds) -> dict[str, dict[str, Any]]:
    """Return the metrics of each of `rule_ids`, under the keys of metrics.json."""
    model, node_sums, nodes = statistics.model, statistics.node_sums, rule_ids.node_indices
    sums_by_node = np.zeros((len(RateSums._fields) + 1, len(model.class_counts)))
    sums_by_node[:, node_sums.node_indices] = [*node_sums.rate_sums, node_sums.correct_weights]
    sums, correct_weights = RateSums(*sums_by_node[:-1, nodes]), sums_by_node[-1, nodes]
    positive_index = get_positive_index(model)
    target_indices = model.class_indices[nodes] if positive_index is None else positive_index
    # The rule for a split's other values has that split's node, but none of its training rows.
    training_rates = divide_or_nan(model.class_counts[nodes, target_indices], (model.weight * model.is_leaf)[nodes])
    sample_sizes = sums.compute_sample_sizes(statistics.has_importance_weights)
    intervals = np.column_stack(compute_wilson_interval(sums.observed_rate, sample_sizes.clip(1)))
    columns: dict[str, list[Any]] = {
        "n_rows": sums.row_count.astype(np.int64).tolist(),
        "support": sums.weight.tolist(),
        "confidence": to_optional_floats(divide_or_nan(correct_weights, sums.weight)),
        **({} if positive_index is None else {"positive_rate": to_optional_floats(sums.observed_rate)}),
        "interval": [None if low != low else [low, high] for low, high in intervals.tolist()],
        "training_rate": to_optional_floats(training_rates),
        "expected_rate": to_optional_floats(sums.expected_rate),
        "moved": _find_moved_rules(statistics, sums, nodes).tolist(),
    }
    entries = _transpose_columns(columns)
    if is_flag_model(model):
        for entry, flag_rates in zip(entries[:-1], _compute_flag_rates(sums), strict=False):
            entry |= flag_rates
    return _index_entries(rule_ids.ids.to_pylist(), entries)


def _compute_flag_rates(sums: RateSums) -> list[dict[str, Any]]:
    """Return the rates of flagging the rows of each rule in `sums`, and those of all rules up to it."""
    flagged, true_positives = sums.weight.cumsum(), sums.observed.cumsum()
    fractions = {
        "flag_rate": (sums.weight, flagged[-1]),
        "recall": (sums.observed, true_positives[-1]),
        "cumulative_flag_rate": (flagged, flagged[-1]),
        "cumulative_precision": (true_positives, flagged),
        "cumulative_recall": (true_positives, true_positives[-1]),
    }
    return _transpose_columns({key: to_optional_floats(divide_or_nan(*terms)) for key, terms in fractions.items()})


def compute_rule_periods(statistics: RuleStatistics, rule_ids: RuleIds) -> dict[str, RulePeriods]:
    """Return the rates by period of those of `rule_ids` that `statistics` tracked, in rule order."""
    if (sums := statistics.period_sums) is None:
        return {}
    is_moved, rates = _find_moved_rules(statistics, sums, statistics.tracked_nodes[:, None]), sums.observed_rate
    rule_indices = np.flatnonzero(np.isin(rule_ids.node_indices, statistics.tracked_nodes))
    return _index_entries(
        rule_ids.ids.take(rule_indices).to_pylist(),
        [
            RulePeriods(sums.weight[index].tolist(), to_optional_floats(rates[index]), is_moved[index].tolist())
            for index in np.searchsorted(statistics.tracked_nodes, rule_ids.node_indices[rule_indices])
        ],
    )


def _find_moved_rules(statistics: RuleStatistics, sums: RateSums, node_indices: Array) -> Array:
    """Return whether each rate in `sums` moved. `node_indices` are those of the rules, and broadcast to its shape."""
    training_weights = statistics.model.weight[node_indices] / SELECTION_DISCOUNT
    return find_moved_rates(sums, training_weights, statistics.has_importance_weights)


def _transpose_columns(columns: dict[str, list[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]


def _index_entries(rule_ids: list[str], entries: list[Any]) -> dict[str, Any]:
    """Return `entries` by `rule_ids`. Of two equal rules in a list, the first is kept, because it decides the rows."""
    entries_by_id: dict[str, Any] = {}
    for rule_id, entry in zip(rule_ids, entries, strict=True):
        entries_by_id.setdefault(rule_id, entry)
    return entries_by_id

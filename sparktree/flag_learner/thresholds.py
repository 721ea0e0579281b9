"""Turns conditions on bins into predicates with exact thresholds. The driver starts one pass, and tasks scan."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from sparktree.arrays import Array
from sparktree.dataset.dataset import Dataset
from sparktree.flag_learner.binning import Binning, FlagContext
from sparktree.flag_learner.counting import BinCondition, compute_label_costs
from sparktree.flag_learner.margins import Margin, MarginRequest, scan_margins
from sparktree.flag_learner.search import SearchResult
from sparktree.inference.rule_matcher import Predicate
from sparktree.rule_learner.coverage import Predicates
from sparktree.tree_learner.thresholds import find_shortest_threshold

_MIN_MOVE_NATS = 3.0  # the evidence for which a threshold leaves its bin's edge, which is a shorter decimal


def fit_thresholds(
    dataset: Dataset,
    context: FlagContext,
    binning: Binning,
    result: SearchResult,
    row_weight: float,
    digit_count: int | None,
) -> list[Predicates]:
    """Return the rules of `result`. Every value of `dataset` in the two bins beside a threshold is a candidate for it.

    `row_weight` is the weight that is as much evidence as one row.
    """
    rules = [
        [predicate for condition in rule for predicate in _to_predicates(condition, binning)] for rule in result.rules
    ]
    requests = []
    for rule_index, rule in enumerate(rules):
        for predicate_index, predicate in enumerate(rule):
            if (edges := binning.edges[predicate.attribute_index]) is not None and predicate.threshold is not None:
                bounds = np.r_[-np.inf, edges, np.inf][edges.searchsorted(predicate.threshold) :][[0, 2]]
                requests.append(MarginRequest(rule_index, predicate_index, *bounds.tolist()))
    frozen_rules = list(map(tuple, rules))
    scan = partial(_choose_gap, frozen_rules, result.price, row_weight)
    for (rule_index, predicate_index, *_), gap in scan_margins(
        dataset, context, frozen_rules, requests, digit_count, scan
    ):
        if gap:
            predicate = rules[rule_index][predicate_index]
            threshold = find_shortest_threshold(context.training.schema.attributes[predicate.attribute_index], *gap)
            rules[rule_index][predicate_index] = predicate._replace(threshold=threshold)
    return list(map(tuple, rules))


def _to_predicates(condition: BinCondition, binning: Binning) -> Iterator[Predicate]:
    """Yield the predicates of `condition`. A set of categories lists the fewer of the included and the excluded."""
    mask, edges = np.frombuffer(condition.bin_mask, bool), binning.edges[condition.attribute_index]
    create_predicate = partial(Predicate, condition.attribute_index, includes_missing=bool(mask[-1]))
    bins = np.flatnonzero(mask[:-1])
    if edges is None or len(bins) in (0, len(edges) + 1):
        is_negated = 2 * len(bins) > len(mask) - 1
        yield create_predicate(is_negated, codes=tuple(np.flatnonzero(mask[:-1] != is_negated).tolist()))
        return
    if bins[0] > 0:
        yield create_predicate(True, float(edges[bins[0] - 1]))
    if bins[-1] < len(edges):
        yield create_predicate(False, float(edges[bins[-1]]))


def _choose_gap(
    rules: Sequence[Predicates], price: float, row_weight: float, request: MarginRequest, margin: Margin
) -> tuple[float, float] | None:
    """Return the adjacent values of `margin` between which the threshold is best, or None to leave it as it is."""
    predicate, values = rules[request.rule_index][request.predicate_index], margin.values
    weights_below: Array = np.cumsum(margin.weights, axis=0)[:-1]
    current = int(values.searchsorted(predicate.operands[0], side="right")) - 1
    if not 0 <= current < len(weights_below):
        return None
    best = int(np.argmax(weights_below @ [1, -price] * (-1 if predicate.is_negated else 1)))
    below = weights_below[[current, best]]
    costs = compute_label_costs(below) + compute_label_costs(margin.weights.sum(axis=0) - below)
    index = best if costs[0] - costs[1] > _MIN_MOVE_NATS * row_weight else current
    return float(values[index]), float(values[index + 1])

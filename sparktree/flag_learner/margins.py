"""Scans the distinct values at the margin of each predicate, over all rows. The driver starts one pass.

A predicate's margin is the rows that satisfy the other predicates of its rule. Changing the predicate changes the flag
of those among them that no other rule flags.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from sparktree.arrays import Array
from sparktree.dataset.blocks import Block
from sparktree.dataset.dataset import Dataset, Result
from sparktree.flag_learner.binning import FlagContext
from sparktree.inference.rule_matcher import RuleMatcher
from sparktree.preprocessing.rounding import has_rounded_thresholds, round_attribute_values
from sparktree.rule_learner.coverage import Predicates
from sparktree.tree_learner.context import get_label_columns


class MarginRequest(NamedTuple):
    """One predicate, and the values to read for it: `lower_bound <= value <= upper_bound`."""

    rule_index: int
    predicate_index: int
    lower_bound: float
    upper_bound: float


class Margin(NamedTuple):
    values: Array  # ascending and distinct: those within the bounds, and the nearest beyond each bound
    weights: Array  # the positive and the total weight that no other rule flags, (value_count, 2); 0 beyond the bounds


def scan_margins(
    dataset: Dataset,
    context: FlagContext,
    rules: Sequence[Predicates],
    requests: list[MarginRequest],
    digit_count: int | None,
    scan: Callable[[MarginRequest, Margin], Result],
) -> list[tuple[MarginRequest, Result]]:
    """Return each of `requests` whose margin has a value, with the result of `scan`, which runs in a task.

    With a `digit_count`, the values are rounded up to that many significant digits.
    """
    if not requests:
        return []
    matcher = RuleMatcher(rules, context.training.schema.attributes)
    results = dataset.select_columns([*matcher.attribute_indices, *get_label_columns(context.training)]).reduce_by_key(
        "Fitting thresholds",
        partial(_emit_margins, context, rules, matcher, requests, digit_count),
        partial(_scan_margin, requests, scan),
        1,
    )
    return [(requests[key], results[key]) for key in sorted(results)]


def _emit_margins(
    context: FlagContext,
    rules: Sequence[Predicates],
    matcher: RuleMatcher,
    requests: list[MarginRequest],
    digit_count: int | None,
    blocks: Iterable[Block],
) -> Iterator[tuple[int, Margin]]:
    rule_predicates = np.split(matcher.rule_predicates.indices, matcher.rule_predicates.offsets[1:-1])
    parts: list[list[Margin]] = [[] for _ in requests]
    for block, decoder, weights in context.iter_weighted_blocks(block for block in blocks if block.row_count):
        columns = {index: decoder.decode_column(index, block.columns[index]) for index in matcher.attribute_indices}
        chunks = matcher.iter_predicate_bitsets(columns.values(), block.row_count)
        bitsets = np.hstack([chunk_bitsets.copy() for _, chunk_bitsets in chunks])
        matches = np.array([_intersect_bitsets(bitsets[indices], block.row_count) for indices in rule_predicates])
        match_counts = matches.sum(axis=0, dtype=np.int16)
        for request, request_parts in zip(requests, parts, strict=True):
            other_predicates = np.delete(rule_predicates[request.rule_index], request.predicate_index)
            rows = np.flatnonzero(_intersect_bitsets(bitsets[other_predicates], block.row_count))
            attribute_index = rules[request.rule_index][request.predicate_index].attribute_index
            rows = rows[(weights[rows, 1] > 0) & ~np.isnan(columns[attribute_index][rows])]
            values, column = columns[attribute_index][rows], context.training.schema.attributes[attribute_index]
            if digit_count and has_rounded_thresholds(column):
                values = round_attribute_values(column, values, digit_count)
            is_unflagged = match_counts[rows] == matches[request.rule_index, rows]
            request_parts.append(
                _sum_by_value(request, values.astype(np.float64), weights[rows] * is_unflagged[:, None])
            )
    for key, request_parts in enumerate(parts):
        if any(len(part.values) for part in request_parts):
            yield key, _merge_margins(requests[key], request_parts)


def _intersect_bitsets(bitsets: Array, row_count: int) -> Array:
    """Return the mask of the rows that are in all of `bitsets`, (bitset_count, word_count)."""
    words = np.bitwise_and.reduce(bitsets, axis=0)
    return np.unpackbits(words.view(np.uint8), count=row_count, bitorder="little").view(bool)


def _sum_by_value(request: MarginRequest, values: Array, weights: Array) -> Margin:
    is_below, is_above = values < request.lower_bound, values > request.upper_bound
    nearest = [find(values[mask]) for find, mask in ((np.max, is_below), (np.min, is_above)) if mask.any()]
    is_within = ~(is_below | is_above)
    distinct_values, groups = np.unique(np.append(values[is_within], nearest), return_inverse=True)
    sums = [np.bincount(groups[: len(column)], column, len(distinct_values)) for column in weights[is_within].T]
    return Margin(distinct_values, np.column_stack(sums))


def _merge_margins(request: MarginRequest, parts: list[Margin]) -> Margin:
    return _sum_by_value(request, *map(np.concatenate, zip(*parts, strict=True)))


def _scan_margin(
    requests: list[MarginRequest], scan: Callable[[MarginRequest, Margin], Result], key: int, parts: list[Margin]
) -> Result:
    return scan(requests[key], _merge_margins(requests[key], parts))

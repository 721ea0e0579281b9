"""Computes the coverage and the loss of many rules in one pass over the dataset. The counting runs on executors."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from sparktree.arrays import Array
from sparktree.dataset.blocks import Block
from sparktree.dataset.dataset import Dataset, sum_arrays
from sparktree.dataset.encoded_columns import ColumnDecoder
from sparktree.inference.rule_matcher import (
    WORDS_PER_CHUNK,
    CsrArray,
    Predicate,
    RuleMatcher,
    match_rule,
    pop_first_row,
    set_bit,
)
from sparktree.kernels.bits import count_set_bits
from sparktree.kernels.jit import jit_internal, jit_kernel
from sparktree.tree_learner.context import TrainingContext, decode_labels_and_weights, get_label_columns

MAX_DROPPED_PER_PASS = 4
MAX_ROW_LOSS = 64.0
"""The maximum loss of one row, which keeps sums of losses exact."""

Predicates = tuple[Predicate, ...]


class RowChunk(NamedTuple):
    """The rows that one bitset covers. A row with a missing label has weight 0."""

    predicate_bitsets: Array  # as `RuleMatcher.iter_predicate_bitsets` yields them
    class_indices: Array  # (row_count,)
    weights: Array  # (row_count,)
    is_weighted: bool  # otherwise every weight is 1 or 0


ChunkAccumulator = Callable[[CsrArray, RowChunk, Array], None]
"""Adds the statistics of one chunk to the sums, its last argument. Its first is the rules' predicate indices."""


class RuleEvaluationRequest(NamedTuple):
    """A rule list, and candidates to insert into it. A rule's index is its priority; the last is the default rule."""

    selected_rules: Array  # ascending rule indices, without the default rule
    candidate_rules: Array
    is_cumulative: bool  # evaluate each candidate with the earlier candidates inserted too, instead of alone
    losses: Array  # a row's loss by deciding rule and class, (rule_count, class_count)


def count_coverage(
    dataset: Dataset, context: TrainingContext, rules: Sequence[Predicates], rule_classes: Array
) -> Array:
    """Return the weight that each rule covers without each of its predicates, of shape (predicate_count, 2, 2).

    The first axis runs over the predicates of all `rules` in turn. On the second, 0 drops that predicate alone, and 1
    drops the predicates before it, if there are at most MAX_DROPPED_PER_PASS. On the third, 0 is the weight of all
    covered rows, and 1 that of the rule's class in `rule_classes`.
    """
    matcher = RuleMatcher(rules, context.schema.attributes)
    accumulate = partial(_add_chunk_coverage, rule_classes, context.class_count, max(map(len, rules)))
    return _aggregate_chunks("Dropping conditions", dataset, context, matcher, (sum(map(len, rules)), 2, 2), accumulate)


def evaluate_rules(
    dataset: Dataset, context: TrainingContext, rules: Sequence[Predicates], request: RuleEvaluationRequest
) -> tuple[Array, Array]:
    """Return, for the rows that each rule decides or would decide, their loss without it and their class weights.

    The results have shapes (rule_count,) and (rule_count, class_count).
    """
    used_indices = {*request.selected_rules.tolist(), *request.candidate_rules.tolist()}
    matcher = RuleMatcher(
        [rule if i in used_indices else () for i, rule in enumerate(rules)], context.schema.attributes
    )
    accumulate = partial(
        _add_chunk_losses,
        request,
        request.selected_rules.searchsorted(request.candidate_rules),
        context.params.weight_resolution * MAX_ROW_LOSS,
    )
    sums = _aggregate_chunks(
        "Choosing rules", dataset, context, matcher, (len(rules), 1 + context.class_count), accumulate
    )
    return sums[:, 0], sums[:, 1:]


def count_rules(dataset: Dataset, context: TrainingContext, rules: Sequence[Predicates]) -> tuple[Array, Array]:
    """Return the class weights of the rows that each of `rules` decides, and of all the rows that satisfy it.

    Both have shape (rule_count + 1, class_count), and end with the default rule.
    """
    # Each rule is also a candidate that precedes the whole list, where it would decide every row that satisfies it.
    indices = np.arange(len(rules))
    request = RuleEvaluationRequest(
        len(rules) + indices, indices, False, np.zeros((2 * len(rules) + 1, context.class_count))
    )
    _, counts = evaluate_rules(dataset, context, [*rules, *rules, ()], request)
    decided_counts = counts[len(rules) :]
    return decided_counts, np.vstack([counts[: len(rules)], decided_counts.sum(axis=0)])


def _aggregate_chunks(
    job_name: str,
    dataset: Dataset,
    context: TrainingContext,
    matcher: RuleMatcher,
    shape: tuple[int, ...],
    accumulate: ChunkAccumulator,
) -> Array:
    """Run `accumulate` on every chunk of `dataset`, and return the sums, of shape `shape`."""
    dataset = dataset.select_columns([*matcher.attribute_indices, *get_label_columns(context)])
    return sum_arrays(dataset, job_name, partial(_accumulate_partition, context, matcher, shape, accumulate))


def _accumulate_partition(
    context: TrainingContext,
    matcher: RuleMatcher,
    shape: tuple[int, ...],
    accumulate: ChunkAccumulator,
    blocks: Iterable[Block],
) -> Array:
    sums, decoder = np.zeros(shape), ColumnDecoder([*context.schema.attributes, context.schema.label])
    is_weighted = context.weight_scale is not None or context.class_weights is not None
    for block in blocks:
        labels, weights = decode_labels_and_weights(context, decoder, block)
        weights[np.isnan(labels)] = 0.0
        class_indices = np.nan_to_num(labels).astype(np.int32)
        columns = (decoder.decode_column(i, block.columns[i]) for i in matcher.attribute_indices)
        for rows, bitsets in matcher.iter_predicate_bitsets(columns, block.row_count):
            accumulate(
                matcher.rule_predicates, RowChunk(bitsets, class_indices[rows], weights[rows], is_weighted), sums
            )
    return sums


def _add_chunk_coverage(
    rule_classes: Array, class_count: int, max_rule_length: int, rules: CsrArray, chunk: RowChunk, sums: Array
) -> None:
    class_bitsets = np.zeros((class_count, WORDS_PER_CHUNK), np.uint64)
    bitsets = np.empty((max_rule_length + 3, WORDS_PER_CHUNK), np.uint64)
    _accumulate_coverage(rules, chunk, rule_classes, class_bitsets, bitsets[:-2], bitsets[-2], bitsets[-1], sums)


@jit_kernel
def _accumulate_coverage(
    rules: CsrArray,
    chunk: RowChunk,
    rule_classes: Array,
    class_bitsets: Array,
    suffix_rows: Array,
    prefix_rows: Array,
    scratch: Array,
    sums: Array,
) -> None:
    """Add the coverage of `chunk` to `sums`, which is laid out as the result of `count_coverage`.

    `class_bitsets` holds zeros, of shape (class_count, WORDS_PER_CHUNK). The other bitsets are scratch space:
    `suffix_rows[i]` has the rows that satisfy a rule's last i predicates, and `prefix_rows` those that satisfy the
    predicates before the current one.
    """
    for w in range(WORDS_PER_CHUNK):
        suffix_rows[0, w] = 0
    for row in range(len(chunk.class_indices)):
        if chunk.weights[row] > 0:
            set_bit(class_bitsets[chunk.class_indices[row]], row)
            set_bit(suffix_rows[0], row)
    for rule_index in range(len(rule_classes)):
        start, end, class_rows = (
            rules.offsets[rule_index],
            rules.offsets[rule_index + 1],
            class_bitsets[rule_classes[rule_index]],
        )
        for i in range(end - start):
            predicate_rows, shorter_suffix, longer_suffix = (
                chunk.predicate_bitsets[rules.indices[end - 1 - i]],
                suffix_rows[i],
                suffix_rows[i + 1],
            )
            for w in range(WORDS_PER_CHUNK):
                longer_suffix[w] = shorter_suffix[w] & predicate_rows[w]
        for w in range(WORDS_PER_CHUNK):
            prefix_rows[w] = suffix_rows[0, w]
        for i in range(start, end):
            _add_intersection_weights(prefix_rows, suffix_rows[end - 1 - i], class_rows, chunk, scratch, sums[i, 0])
            if i - start <= MAX_DROPPED_PER_PASS:
                _add_intersection_weights(suffix_rows[0], suffix_rows[end - i], class_rows, chunk, scratch, sums[i, 1])
            predicate_rows = chunk.predicate_bitsets[rules.indices[i]]
            for w in range(WORDS_PER_CHUNK):
                prefix_rows[w] &= predicate_rows[w]


@jit_internal
def _add_intersection_weights(
    first_rows: Array, second_rows: Array, class_rows: Array, chunk: RowChunk, scratch: Array, sums: Array
) -> None:
    """Add to `sums[0]` the weight in both `first_rows` and `second_rows`, and to `sums[1]` its part in `class_rows`."""
    if chunk.is_weighted:
        covered_weight = correct_weight = 0.0
        for w in range(WORDS_PER_CHUNK):
            scratch[w] = first_rows[w] & second_rows[w]
            while scratch[w]:
                row = pop_first_row(scratch, w)
                covered_weight += chunk.weights[row]
                correct_weight += chunk.weights[row] * (class_rows[w] >> np.uint64(row & 63) & np.uint64(1))
        sums[0] += covered_weight
        sums[1] += correct_weight
    else:
        covered_count = correct_count = 0
        for w in range(WORDS_PER_CHUNK):
            covered_count += count_set_bits(first_rows[w] & second_rows[w])
            correct_count += count_set_bits(first_rows[w] & second_rows[w] & class_rows[w])
        sums[0] += covered_count
        sums[1] += correct_count


def _add_chunk_losses(
    request: RuleEvaluationRequest,
    insertion_indices: Array,
    weight_resolution: float,
    rules: CsrArray,
    chunk: RowChunk,
    sums: Array,
) -> None:
    matching_rules = np.full((2, len(chunk.class_indices)), len(sums) - 1, np.int32)
    bitsets = np.empty((len(request.selected_rules) + 3, WORDS_PER_CHUNK), np.uint64)
    _accumulate_rule_losses(
        rules,
        chunk,
        request,
        insertion_indices,
        weight_resolution,
        bitsets[:-2],
        bitsets[-2],
        bitsets[-1],
        matching_rules,
        sums,
    )


@jit_kernel
def _accumulate_rule_losses(
    rules: CsrArray,
    chunk: RowChunk,
    request: RuleEvaluationRequest,
    insertion_indices: Array,
    weight_resolution: float,
    undecided: Array,
    lacking_second: Array,
    matched: Array,
    matching_rules: Array,
    sums: Array,
) -> None:
    """Add each rule's loss without it and class weights in `chunk` to `sums`, of shape (rule_count, 1 + class_count).

    `insertion_indices` holds each candidate's index in the selected rules. `matching_rules`, of shape (2, row_count),
    starts as the default rule and receives each row's first and second match. The bitsets are scratch space:
    `undecided[i]` has the rows that reach selected rule i, and `lacking_second` those with no second match yet.
    """
    first_rules, second_rules, default_rule = matching_rules[0], matching_rules[1], len(sums) - 1
    for w in range(WORDS_PER_CHUNK):
        undecided[0, w] = lacking_second[w] = chunk.predicate_bitsets[len(chunk.predicate_bitsets) - 1, w]
    for i, rule_index in enumerate(request.selected_rules):
        match_rule(rules, rule_index, chunk.predicate_bitsets, lacking_second, matched)
        reaching_rows, passing_rows = undecided[i], undecided[i + 1]
        for w in range(WORDS_PER_CHUNK):
            passing_rows[w] = reaching_rows[w] & ~matched[w]
            lacking_second[w] &= reaching_rows[w] | ~matched[w]
        for w in range(WORDS_PER_CHUNK):
            while matched[w]:
                row = pop_first_row(matched, w)
                matching_rules[int(first_rules[row] != default_rule), row] = rule_index
    for row in range(len(chunk.class_indices)):
        _add_row_loss(sums[first_rules[row]], request.losses[second_rules[row]], chunk, row, weight_resolution)
    for i, rule_index in enumerate(request.candidate_rules):
        match_rule(rules, rule_index, chunk.predicate_bitsets, undecided[insertion_indices[i]], matched)
        for w in range(WORDS_PER_CHUNK):
            while matched[w]:
                row = pop_first_row(matched, w)
                if rule_index < first_rules[row]:
                    _add_row_loss(sums[rule_index], request.losses[first_rules[row]], chunk, row, weight_resolution)
                    if request.is_cumulative:
                        first_rules[row] = rule_index


@jit_internal
def _add_row_loss(sums: Array, losses: Array, chunk: RowChunk, row: int, weight_resolution: float) -> None:
    """Add the weighted loss of `row` to `sums[0]`, rounded so that sums are exact, and its weight to its class."""
    sums[0] += np.rint(chunk.weights[row] * losses[chunk.class_indices[row]] / weight_resolution) * weight_resolution
    sums[1 + chunk.class_indices[row]] += chunk.weights[row]

"""Matches rows against rules, using bitsets. Runs on the driver and on executors.

Rules share predicates, so each distinct predicate gets a bitset with one bit per row, and a rule is the AND of a few
bitsets. A bitset covers one chunk of rows, and has shape (WORDS_PER_CHUNK,).
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from sparktree.arrays import Array
from sparktree.kernels.binning import build_bin_lookup_table, find_bins
from sparktree.kernels.jit import jit_internal, jit_kernel
from sparktree.model.conditions import Condition, RangeCondition, SetCondition
from sparktree.model.schema import Column

WORDS_PER_CHUNK = 64
"""The 64-bit words per bitset: few enough that the bitsets of all predicates stay in the CPU cache."""

_ONE = np.uint64(1)
_BIT_INDEX_MODULUS = np.uint64(67)  # the 64 powers of two leave different remainders
_BIT_INDICES = np.zeros(67, np.int64)
_BIT_INDICES[[2**bit_index % 67 for bit_index in range(64)]] = range(64)


class Predicate(NamedTuple):
    """The test `value <= threshold` or `value in codes`, or its negation. A missing value passes if `includes_missing`.

    With no operands, no value passes the test: that expresses `is missing` and `is not missing`.
    A numeric attribute's set of values has `set_edges` instead of codes.
    """

    attribute_index: int
    is_negated: bool
    threshold: float | None = None
    codes: tuple[int, ...] = ()
    includes_missing: bool = False
    set_edges: tuple[float, ...] = ()  # for each value of the set, the float just below it and the value itself

    @property
    def operands(self) -> tuple[float, ...]:
        """The threshold, the codes or the set's edges. A test of missingness has none."""
        return (self.codes or self.set_edges) if self.threshold is None else (self.threshold,)


class CsrArray(NamedTuple):
    """Lists of integers in compressed sparse row form: list i is `indices[offsets[i] : offsets[i + 1]]`."""

    offsets: Array
    indices: Array

    @staticmethod
    def from_lists(lists: Sequence[Sequence[int]]) -> "CsrArray":
        return CsrArray(np.cumsum([0, *map(len, lists)]), np.array([i for items in lists for i in items], np.int64))


def to_predicates(rules: Iterable[Sequence[Condition]], attributes: Sequence[Column]) -> list[list[Predicate]]:
    """Return the predicates of each of `rules`. A range condition gives one predicate for each of its bounds."""
    attribute_indices = {column.name: attribute_index for attribute_index, column in enumerate(attributes)}
    category_codes = [{value: code for code, value in enumerate(column.values or ())} for column in attributes]

    def convert_condition(condition: Condition) -> list[Predicate]:
        attribute_index, includes_missing = attribute_indices[condition.column.name], condition.includes_missing
        if isinstance(condition, RangeCondition):
            return [
                Predicate(attribute_index, operator[0] == ">", _to_threshold(operator, bound), (), includes_missing)
                for operator, bound in condition.bounds
            ]
        values = condition.values if isinstance(condition, SetCondition) else ()
        if not condition.column.is_nominal:
            numbers = sorted(set(map(condition.column.encode_threshold, values)))
            edges = tuple(_to_threshold(operator, number) for number in numbers for operator in ("<", "<="))
            return [Predicate(attribute_index, condition.negated, None, (), includes_missing, edges)]
        value_codes = tuple(category_codes[attribute_index][value] for value in values)
        return [Predicate(attribute_index, condition.negated, None, value_codes, includes_missing)]

    return [[predicate for condition in rule for predicate in convert_condition(condition)] for rule in rules]


def _to_threshold(operator: str, bound: float) -> float:
    """Return the t for which `value <= t`, or its negation, is the comparison `value operator bound`."""
    return math.nextafter(bound, -math.inf) if operator in ("<", ">=") else bound


class RuleMatcher:
    """Evaluates rules by binning each attribute. A predicate is the XOR of some bins, or the complement of that.

    An attribute has one bin for each threshold or category in the predicates, one for all other values, and one for
    missing values. A numeric bin is cumulative: it includes the rows of the bins below it, so the XOR of two is the
    range between them. The XOR of any other bins is their union.
    """

    def __init__(self, rules: Sequence[Sequence[Predicate]], attributes: Sequence[Column]) -> None:
        predicate_indices: dict[Predicate, int] = {}
        self.rule_predicates = CsrArray.from_lists(
            [[predicate_indices.setdefault(predicate, len(predicate_indices)) for predicate in rule] for rule in rules]
        )
        attribute_values: dict[int, set[float]] = defaultdict(set)
        for predicate in predicate_indices:
            attribute_values[predicate.attribute_index].update(predicate.operands)
        self.attribute_indices = sorted(attribute_values)
        self._bin_values = [np.array(sorted(attribute_values[i]), np.float64) for i in self.attribute_indices]
        self._is_numeric = np.array([not attributes[i].is_nominal for i in self.attribute_indices], bool)
        self._bin_offsets = np.cumsum([0, *(len(values) + 2 for values in self._bin_values)])
        self._category_counts = [attributes[i].value_count for i in self.attribute_indices]
        column_indices = np.searchsorted(
            self.attribute_indices, [predicate.attribute_index for predicate in predicate_indices]
        )
        self._predicate_bins = CsrArray.from_lists(list(map(self._list_bins, predicate_indices, column_indices)))
        self._is_negated = np.array([predicate.is_negated for predicate in predicate_indices], bool)

    def _list_bins(self, predicate: Predicate, column_index: int) -> list[int]:
        """Return the bins whose rows satisfy `predicate` or, if it is negated, those whose rows do not."""
        value_bins = self._bin_offsets[column_index] + self._bin_values[column_index].searchsorted(predicate.operands)
        missing_bin = self._bin_offsets[column_index + 1] - 1
        return [*value_bins.tolist(), *[missing_bin] * (predicate.includes_missing != predicate.is_negated)]

    def iter_predicate_bitsets(self, columns: Iterable[Array], row_count: int) -> Iterator[tuple[slice, Array]]:
        """Yield each chunk's row slice and bitsets, of shape (predicate_count + 1, WORDS_PER_CHUNK).

        The last bitset has every row of the chunk. The array is overwritten for the next chunk. `columns` holds the
        decoded values of each of `attribute_indices`.
        """
        bin_indices = np.empty((len(self.attribute_indices), row_count), np.uint32)
        for column, column_bins, bin_values, category_count in zip(
            columns, bin_indices, self._bin_values, self._category_counts, strict=True
        ):
            if not len(bin_values):  # the attribute is tested only for missingness
                column_bins[:] = np.isnan(column)
            elif category_count:
                code_bins = np.full(category_count + 1, len(bin_values), np.uint32)
                code_bins[bin_values.astype(np.intp)] = np.arange(len(bin_values))
                code_bins.take(np.nan_to_num(column).astype(np.intp), out=column_bins, mode="clip")
                column_bins[np.isnan(column)] = len(bin_values) + 1
            else:
                find_bins(column.astype(np.float64), build_bin_lookup_table(bin_values), column_bins)
        bin_bitsets = np.empty((self._bin_offsets[-1], WORDS_PER_CHUNK), np.uint64)
        bitsets = np.empty((len(self._is_negated) + 1, WORDS_PER_CHUNK), np.uint64)
        for start in range(0, row_count, 64 * WORDS_PER_CHUNK):
            end = min(start + 64 * WORDS_PER_CHUNK, row_count)
            bin_bitsets[:] = bitsets[-1] = 0
            _fill_bin_bitsets(bin_indices, start, end, self._bin_offsets, self._is_numeric, bin_bitsets, bitsets[-1])
            _fill_predicate_bitsets(self._predicate_bins, self._is_negated, bin_bitsets, bitsets)
            yield slice(start, end), bitsets

    def find_first_matches(self, values: Array) -> Array:
        """Return the index of each row's first matching rule. The last rule must have no predicates.

        `values` has shape (len(attribute_indices), row_count).
        """
        rule_indices, scratch = np.empty(values.shape[1], np.int32), np.empty((2, WORDS_PER_CHUNK), np.uint64)
        for rows, bitsets in self.iter_predicate_bitsets(values, len(rule_indices)):
            _assign_first_matches(self.rule_predicates, bitsets, scratch[0], scratch[1], rule_indices[rows])
        return rule_indices


@jit_kernel
def _fill_bin_bitsets(
    bin_indices: Array, start: int, end: int, bin_offsets: Array, is_numeric: Array, bin_bitsets: Array, all_rows: Array
) -> None:
    """Set the bits of the rows in [start, end) in `all_rows` and in `bin_bitsets`, which must both be zero.

    `bin_indices` has shape (attribute_count, row_count), and `bin_bitsets` (bin_count, WORDS_PER_CHUNK).
    """
    for row in range(end - start):
        set_bit(all_rows, row)
    for i in range(len(is_numeric)):
        attribute_bitsets, column_bins = bin_bitsets[bin_offsets[i] : bin_offsets[i + 1]], bin_indices[i, start:end]
        for row in range(len(column_bins)):
            set_bit(attribute_bitsets[column_bins[row]], row)
        for b in range(1, len(attribute_bitsets) - 2 if is_numeric[i] else 0):
            for w in range(WORDS_PER_CHUNK):
                attribute_bitsets[b, w] |= attribute_bitsets[b - 1, w]


@jit_kernel
def _fill_predicate_bitsets(
    predicate_bins: CsrArray, is_negated: Array, bin_bitsets: Array, predicate_bitsets: Array
) -> None:
    """Fill each predicate's bitset from `bin_bitsets`. The last of `predicate_bitsets` must already hold every row."""
    all_rows = predicate_bitsets[len(is_negated)]
    for predicate_index in range(len(is_negated)):
        bitset = predicate_bitsets[predicate_index]
        for w in range(WORDS_PER_CHUNK):
            bitset[w] = 0
        for i in range(predicate_bins.offsets[predicate_index], predicate_bins.offsets[predicate_index + 1]):
            bin_rows = bin_bitsets[predicate_bins.indices[i]]
            for w in range(WORDS_PER_CHUNK):
                bitset[w] ^= bin_rows[w]
        if is_negated[predicate_index]:
            for w in range(WORDS_PER_CHUNK):
                bitset[w] = all_rows[w] & ~bitset[w]


@jit_kernel
def match_rule(
    rules: CsrArray, rule_index: int, predicate_bitsets: Array, candidate_rows: Array, matched: Array
) -> None:
    """Set the bitset `matched` to the `candidate_rows` that satisfy every predicate of rule `rule_index`."""
    for w in range(WORDS_PER_CHUNK):
        matched[w] = candidate_rows[w]
    for i in range(rules.offsets[rule_index], rules.offsets[rule_index + 1]):
        bitset = predicate_bitsets[rules.indices[i]]
        for w in range(WORDS_PER_CHUNK):
            matched[w] &= bitset[w]


@jit_internal
def set_bit(bitset: Array, row: int) -> None:
    bitset[np.uint64(row >> 6)] |= _ONE << np.uint64(row & 63)


@jit_internal
def pop_first_row(bitset: Array, word_index: int) -> int:
    """Clear the lowest set bit of `bitset[word_index]`, which must be nonzero, and return its row."""
    remaining_bits = bitset[word_index] & (bitset[word_index] - _ONE)
    row = 64 * word_index + _BIT_INDICES[(bitset[word_index] ^ remaining_bits) % _BIT_INDEX_MODULUS]
    bitset[word_index] = remaining_bits
    return row


@jit_kernel
def _assign_first_matches(
    rules: CsrArray, predicate_bitsets: Array, undecided: Array, matched: Array, rule_indices: Array
) -> None:
    """Write the index of each row's first matching rule to `rule_indices`. `undecided` and `matched` are scratch."""
    for w in range(WORDS_PER_CHUNK):
        undecided[w] = predicate_bitsets[len(predicate_bitsets) - 1, w]
    for rule_index in range(len(rules.offsets) - 1):
        match_rule(rules, rule_index, predicate_bitsets, undecided, matched)
        for w in range(WORDS_PER_CHUNK):
            undecided[w] ^= matched[w]
            while matched[w]:
                rule_indices[pop_first_row(matched, w)] = rule_index

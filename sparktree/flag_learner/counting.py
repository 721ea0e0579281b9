"""Finds the binned rows that a rule matches, and counts their histograms. Runs in the task of the search.

A set of rows is a bitset. A cell is one bin of one attribute, and holds a positive weight and a total weight.
"""

import math
from functools import lru_cache, partial, reduce
from typing import NamedTuple

import numpy as np

from sparktree.arrays import Array
from sparktree.flag_learner.binned_rows import BinnedRows
from sparktree.kernels.bits import count_set_bits
from sparktree.kernels.jit import jit_kernel
from sparktree.model.tree import compute_weighted_entropies

_MAX_CACHED_CONDITIONS = 2048
_MAX_CACHE_BYTES = 100_000_000  # of their bitsets
_BATCH_ROWS = 4096  # whose weights stay in the CPU cache while each attribute is counted


class BinCondition(NamedTuple):
    attribute_index: int
    bin_mask: bytes  # 1 for each bin that satisfies the condition, and 0 for the others
    cost: float  # its description length, in nats


BinRule = tuple[BinCondition, ...]
"""At most one condition per attribute, in attribute order."""


def get_attribute_indices(rule: BinRule) -> frozenset[int]:
    return frozenset(condition.attribute_index for condition in rule)


def compute_rule_cost(rule: BinRule) -> float:
    return sum((condition.cost for condition in rule), 0.0)


def compute_label_costs(weights: Array) -> Array:
    """Return the nats that say which rows are positive, for each positive weight and total weight in `weights`."""
    return compute_weighted_entropies(np.diff(weights, prepend=0.0)) * math.log(2)


class RowCounter:
    """Matches and counts `rows`, whose attributes have `bin_counts`."""

    def __init__(self, rows: BinnedRows, bin_counts: Array) -> None:
        self._rows = rows
        self._offsets = np.append(0, np.cumsum(bin_counts))
        self._scratch = np.empty(_BATCH_ROWS, np.int64), np.empty((_BATCH_ROWS, 2))
        self.all_rows = _compute_bitset(rows.bins, 0, b"\1" * int(bin_counts[0]))
        self.totals = self.sum_weights(self.all_rows)
        cache_size = min(_MAX_CACHED_CONDITIONS, _MAX_CACHE_BYTES // self.all_rows.nbytes)
        self._match_condition = lru_cache(cache_size)(partial(_compute_bitset, rows.bins))

    def match_rule(self, rule: BinRule, rows: Array) -> Array:
        """Return those of `rows` that satisfy `rule`."""
        return reduce(np.bitwise_and, (self._match_condition(*condition[:2]) for condition in rule), rows)

    def find_unmatched(self, rules: list[BinRule]) -> Array:
        """Return the rows that satisfy none of `rules`."""
        return reduce(lambda rows, rule: rows ^ self.match_rule(rule, rows), rules, self.all_rows)

    def sum_weights(self, rows: Array) -> tuple[float, float]:
        """Return the positive weight and the total weight of `rows`."""
        return self._count_cells(rows, np.empty(0, np.int64), np.empty((0, 2)))

    def count_histograms(self, rule: BinRule, rows: Array) -> Array:
        """Return the cells, (cell_count, 2), of those of `rows` that satisfy `rule`, apart from the cell's attribute.

        So the histogram of an attribute scores every condition that could replace the rule's condition on it.
        """
        cells, matched_rows = np.zeros((self._offsets[-1], 2)), self.match_rule(rule, rows)
        self._count_cells(matched_rows, np.arange(len(self._rows.bins)), cells)
        for index, condition in enumerate(rule):
            excluded_rows = self.match_rule(rule[:index] + rule[index + 1 :], rows) ^ matched_rows
            self._count_cells(excluded_rows, np.array([condition.attribute_index]), cells)
        return cells

    def _count_cells(self, rows: Array, attribute_indices: Array, cells: Array) -> tuple[float, float]:
        return _accumulate_cells(rows, *self._rows, attribute_indices, self._offsets, *self._scratch, cells)


def _compute_bitset(bins: Array, attribute_index: int, bin_mask: bytes) -> Array:
    bitset = np.empty(math.ceil(bins.shape[1] / 64), np.uint64)
    _match_bins(bins[attribute_index], np.frombuffer(bin_mask, np.uint8), bitset)
    return bitset


@jit_kernel
def _match_bins(bins: Array, bin_mask: Array, bitset: Array) -> None:
    """Set each row's bit in `bitset` to the element of `bin_mask` for its bin. `bins` has shape (row_count,)."""
    for w in range(len(bitset)):
        word, word_bins = np.uint64(0), bins[64 * w : 64 * w + 64]
        for i in range(len(word_bins)):
            word |= np.uint64(bin_mask[word_bins[i]]) << np.uint64(i)
        bitset[w] = word


@jit_kernel
def _accumulate_cells(
    rows: Array,
    bins: Array,
    weights: Array,
    attribute_indices: Array,
    offsets: Array,
    batch_rows: Array,
    batch_weights: Array,
    cells: Array,
) -> tuple[float, float]:
    """Add the `weights` of the bitset `rows` to the `cells` of `attribute_indices`, and return the two totals.

    `offsets` has each attribute's first cell. `batch_rows` and `batch_weights` are scratch space for many rows.
    """
    positive_weight, total_weight, batch_size = 0.0, 0.0, 0
    for w in range(len(rows)):
        word = rows[w]
        while word:
            batch_rows[batch_size] = 64 * w + count_set_bits(~word & (word - np.uint64(1)))
            word &= word - np.uint64(1)
            batch_size += 1
        if batch_size + 64 > len(batch_rows) or w == len(rows) - 1:
            for i in range(batch_size):
                row = np.uint64(batch_rows[i])
                batch_weights[i, 0], batch_weights[i, 1] = weights[row, 0], weights[row, 1]
                positive_weight += batch_weights[i, 0]
                total_weight += batch_weights[i, 1]
            for a in attribute_indices:
                attribute_bins, attribute_cells = bins[a], cells[offsets[a] :]
                for i in range(batch_size):
                    b = attribute_bins[np.uint64(batch_rows[i])]
                    attribute_cells[b, 0] += batch_weights[i, 0]
                    attribute_cells[b, 1] += batch_weights[i, 1]
            batch_size = 0
    return positive_weight, total_weight

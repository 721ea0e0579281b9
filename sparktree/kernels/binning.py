"""Finds a number's bin among ascending edges. Runs on the driver and on executors.

Bin b holds `edges[b - 1] < value <= edges[b]`. A lookup table, indexed by the value's leading bits, gives the first bin
that the value can be in, so few values need a binary search.
"""

from typing import Any, NamedTuple

import numpy as np

from sparktree.arrays import Array
from sparktree.kernels.jit import jit_internal, jit_kernel

_SLOT_BITS = 13
_MAGNITUDE_MASK = (1 << 63) - 1


class BinLookupTable(NamedTuple):
    edges: Array  # ascending, with infinity appended
    slot_first_bins: Array  # for each slot, the number of edges in earlier slots
    min_magnitude_bits: int  # the bit pattern of the smallest magnitude that the slots distinguish from 0
    min_key: int  # the ordered key at which the first slot starts
    slot_shift: int  # log2 of the number of ordered keys per slot


def build_bin_lookup_table(edges: Array) -> BinLookupTable:
    """Return the lookup table for `edges`. Its slots do not span the outermost edges, which may be outliers."""
    edges = np.append(edges, np.inf)
    min_magnitude_bits = int((np.abs(edges[np.abs(edges) > 1e-300]).min() / 2).view(np.int64))
    keys = [_to_ordered_key(bits, min_magnitude_bits) for bits in edges.view(np.int64).tolist()]
    outer_edge_count = len(edges) // 16
    min_key, max_key = keys[outer_edge_count], keys[max(len(edges) - 2 - outer_edge_count, 0)]
    shift = max((max_key - min_key).bit_length() - _SLOT_BITS, 0)
    first_bins = np.searchsorted(keys[:-1], min_key + (np.arange(1 << _SLOT_BITS) << shift))
    first_bins[0] = 0
    return BinLookupTable(edges, first_bins.astype(np.uint32), min_magnitude_bits, min_key, shift)


@jit_kernel
def _to_ordered_key(bits: int, min_magnitude_bits: int) -> int:
    """Return an integer that never decreases as the float64 with the bit pattern `bits` increases."""
    magnitude = max((bits & _MAGNITUDE_MASK) - min_magnitude_bits, 0) >> 2
    return -magnitude if bits < 0 else magnitude


@jit_kernel
def find_bins(values: Array, table: BinLookupTable, bin_indices: Array) -> None:
    """Write the bin of each of `values` to `bin_indices`; both are (row_count,). NaN gets the bin after the last."""
    edges, first_bins = table.edges, table.slot_first_bins
    for i in range(len(values)):
        key = _to_ordered_key(int(np.float64(values[i]).view(np.int64)), table.min_magnitude_bits)
        bin_indices[i] = min(max(key - table.min_key, 0) >> table.slot_shift, (1 << _SLOT_BITS) - 1)
    for i in range(len(values)):
        value = values[i]
        bin_index: Any = np.uint64(first_bins[bin_indices[i]])
        bin_index += np.uint64(value > edges[bin_index])
        if value > edges[bin_index]:
            bin_index = _bisect_edges(value, edges, bin_index)
        bin_indices[i] = bin_index
    for i in range(len(values)):
        bin_indices[i] = len(edges) if np.isnan(values[i]) else bin_indices[i]


@jit_internal
def _bisect_edges(value: float, edges: Array, edge_index: Any) -> Any:
    """Return the bin of `value`, which is greater than `edges[edge_index]`."""
    remaining_count = len(edges) - 1 - np.int64(edge_index)
    while remaining_count > 1:
        half = remaining_count >> 1
        edge_index += np.uint64(half * (value > edges[edge_index + np.uint64(half)]))
        remaining_count -= half
    return edge_index + np.uint64(1)

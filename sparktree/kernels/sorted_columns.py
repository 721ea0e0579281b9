"""Instances, and the presorted columns from which attributes are scored. Runs on the driver and on executors.

An *instance* is a row, or the fraction of one that a missing value sent down a branch. A *sort key* is one instance's
value of one attribute, packed into an int64: from the high bits down, the value's rank, the class index and the
instance's position. A *sorted column* holds a node's sort keys for one attribute, by ascending rank, with missing
values last.
"""

import numpy as np

from sparktree.arrays import Array
from sparktree.kernels.jit import jit_internal, jit_kernel, jit_reassociative

INSTANCE = np.dtype(
    [
        ("row", np.int32),
        ("label", np.int32),  # the class index
        ("weight", np.float64),
        ("row_fraction", np.float64),  # of the whole row
        ("retained_fraction", np.float64),  # at a split on a missing value: see `compute_retained_fraction`
    ],
    align=True,
)

POSITION_BITS = 27
LABEL_BITS = 10
RANK_SHIFT = POSITION_BITS + LABEL_BITS
POSITION_MASK = (1 << POSITION_BITS) - 1
LABEL_MASK = (1 << LABEL_BITS) - 1
MISSING_RANK = (1 << (63 - RANK_SHIFT)) - 1
MAX_COLUMN_LENGTH = MISSING_RANK - 1
"""The maximum number of rows that one task can hold."""

_INT64_MAX = (1 << 63) - 1
_MAX_INSERTION_MOVES_PER_ROW = 8
_MIN_VECTORIZED_LENGTH = 12
_COUNTING_SORT_RANGE = 1024


def create_instances(class_indices: Array, weights: Array | float, row_fractions: Array | float = 1.0) -> Array:
    """Return one INSTANCE per row, in row order. The array arguments have shape (row_count,)."""
    instances = np.empty(len(class_indices), INSTANCE)
    instances["row"] = np.arange(len(class_indices))
    instances["label"] = class_indices
    instances["weight"] = weights
    instances["row_fraction"] = row_fractions
    return instances


def build_sorted_column(values: Array, class_indices: Array, sorted_column: Array) -> None:
    """Fill `sorted_column` with the sort keys of `values`, which is float64 with NaN for missing values.

    All three arrays have shape (row_count,). Sorting integers is several times faster than `argsort`. So each row index
    is packed under the leading bits of its value, and an insertion sort then orders the few neighbors whose leading
    bits are equal.
    """
    class_indices = class_indices.astype(np.int16, copy=False)
    if _try_counting_sort(values, class_indices, sorted_column, np.zeros((2, _COUNTING_SORT_RANGE + 1), np.int64)):
        return
    row_bit_count, sorted_values = len(sorted_column).bit_length(), np.empty(len(sorted_column))
    _build_prefix_keys(values, values.view(np.int64), row_bit_count, sorted_column)
    sorted_column.sort()
    sorted_column &= (1 << row_bit_count) - 1
    if not _try_insertion_sort(values, sorted_column, sorted_values):
        sorted_column[:] = np.argsort(values)
        values.take(sorted_column, out=sorted_values)
    _pack_sort_keys(sorted_values, class_indices, sorted_column)


@jit_kernel
def _try_counting_sort(values: Array, class_indices: Array, sorted_column: Array, scratch: Array) -> bool:
    """Fill `sorted_column` by a counting sort. Return False if a value is not a small non-negative integer or NaN.

    `scratch` holds zeros, of shape (2, _COUNTING_SORT_RANGE + 1).
    """
    cursors, ranks = scratch[0], scratch[1]
    for value in values:
        clamped = min(abs(value), _COUNTING_SORT_RANGE - 1.0) if value == value else float(_COUNTING_SORT_RANGE)
        if (value < int(clamped)) | (value > int(clamped)):
            return False
        cursors[np.uint64(int(clamped))] += 1
    start = rank = 0
    for bucket in range(len(cursors)):
        ranks[bucket] = (rank if bucket < _COUNTING_SORT_RANGE else MISSING_RANK) << RANK_SHIFT
        rank += cursors[bucket] > 0
        cursors[bucket], start = start, start + cursors[bucket]
    for i in range(len(sorted_column)):
        slot = np.uint64(int(values[i] if values[i] < _COUNTING_SORT_RANGE else float(_COUNTING_SORT_RANGE)))
        sorted_column[np.uint64(cursors[slot])] = ranks[slot] | np.int64(class_indices[i]) << POSITION_BITS | i
        cursors[slot] += 1
    return True


@jit_kernel
def _build_prefix_keys(values: Array, value_bits: Array, row_bit_count: int, keys: Array) -> None:
    """Fill `keys` with each value's order-preserving prefix, above its row index in the low `row_bit_count` bits."""
    min_key, max_key = _INT64_MAX, -_INT64_MAX
    for i in range(len(keys)):
        keys[i] = key = (
            value_bits[i] ^ (value_bits[i] >> 63 & _INT64_MAX)
        ) >> 2  # never decreases as the value increases
        is_known = values[i] == values[i]
        min_key, max_key = min(min_key, key if is_known else _INT64_MAX), max(max_key, key if is_known else -_INT64_MAX)
    shift, missing_prefix = 0, _INT64_MAX >> row_bit_count
    while max_key > min_key and (max_key - min_key) >> shift >= missing_prefix:
        shift += 1
    for i in range(len(keys)):
        keys[i] = ((keys[i] - min_key) >> shift if values[i] == values[i] else missing_prefix) << row_bit_count | i


@jit_kernel
def _try_insertion_sort(values: Array, row_order: Array, sorted_values: Array) -> bool:
    """Sort the nearly sorted `row_order` by `values`, and fill `sorted_values`. Return False if it takes too long."""
    for i in range(len(row_order)):
        sorted_values[i] = values[np.uint64(row_order[i])]
    remaining_moves = _MAX_INSERTION_MOVES_PER_ROW * len(row_order)
    for i in range(1, len(row_order)):
        if sorted_values[i] < sorted_values[i - 1]:
            value, row, j = sorted_values[i], row_order[i], i
            while j and value < sorted_values[j - 1]:
                sorted_values[j], row_order[j] = sorted_values[j - 1], row_order[j - 1]
                j -= 1
            sorted_values[j], row_order[j] = value, row
            remaining_moves -= i - j
            if remaining_moves < 0:
                return False
    return True


@jit_kernel
def _pack_sort_keys(sorted_values: Array, class_indices: Array, sorted_column: Array) -> None:
    """Convert the row indices in `sorted_column` to sort keys, in place."""
    rank = -1
    previous_value = np.nan
    for i in range(len(sorted_column)):
        rank += sorted_values[i] != previous_value
        previous_value = sorted_values[i]
        class_index = np.int64(class_indices[np.uint64(sorted_column[i])])
        sorted_column[i] |= (
            MISSING_RANK if np.isnan(previous_value) else rank
        ) << RANK_SHIFT | class_index << POSITION_BITS


@jit_internal
def get_rank(sort_key: int) -> int:
    return sort_key >> RANK_SHIFT


@jit_internal
def get_class_index(sort_key: int) -> int:
    return (sort_key >> POSITION_BITS) & LABEL_MASK


@jit_kernel
def get_position(sort_key: int) -> int:
    return sort_key & POSITION_MASK


@jit_internal
def replace_position(sort_key: int, position: int) -> int:
    return sort_key & ~POSITION_MASK | position


@jit_internal
def get_weight(weights: Array, i: int) -> float:
    """Return `weights[i]`, or 1 if `weights` is empty, which means that every instance has weight 1."""
    return weights[np.uint64(i)] if len(weights) else 1.0


@jit_kernel
def collect_weights(sorted_column: Array, start: int, weights_by_position: Array, weights: Array) -> None:
    """Write each sort key's weight to `weights`. `weights_by_position` begins at instance position `start`.

    A loop that does nothing else lets the CPU overlap the cache misses of the scattered reads.
    """
    for i in range(len(sorted_column)):
        weights[i] = weights_by_position[np.uint64(get_position(sorted_column[i]) - start)]


@jit_reassociative
def accumulate_class_weights(sorted_column: Array, weights: Array, class_weights: Array) -> None:
    """Add each sort key's weight to `class_weights`, of shape (class_count,).

    Up to four classes are summed in SIMD registers, by the two bits of the class index.
    """
    if len(class_weights) > 4 or len(sorted_column) < _MIN_VECTORIZED_LENGTH:
        for i in range(len(sorted_column)):
            class_weights[np.uint64(get_class_index(sorted_column[i]))] += get_weight(weights, i)
        return
    total_weight = bit_0_sum = bit_1_sum = both_bits_sum = 0.0
    for i in range(len(sorted_column)):
        weight = get_weight(weights, i)
        bit_0_weight = weight if get_class_index(sorted_column[i]) & 1 else 0.0
        total_weight += weight
        bit_0_sum += bit_0_weight
        bit_1_sum += weight if get_class_index(sorted_column[i]) & 2 else 0.0
        both_bits_sum += bit_0_weight if get_class_index(sorted_column[i]) & 2 else 0.0
    class_sums = (
        total_weight - bit_0_sum - bit_1_sum + both_bits_sum,
        bit_0_sum - both_bits_sum,
        bit_1_sum - both_bits_sum,
        both_bits_sum,
    )
    for c in range(len(class_weights)):
        class_weights[c] += class_sums[c]


@jit_internal
def find_value_end(sorted_column: Array, i: int) -> int:
    """Return the index after the last sort key with the rank of `sorted_column[i]`, by exponential search."""
    rank, step = get_rank(sorted_column[i]), 1
    while i + step < len(sorted_column) and get_rank(sorted_column[np.uint64(i + step)]) == rank:
        i, step = i + step, 2 * step
    while step > 1:
        step >>= 1
        i += step * (get_rank(sorted_column[np.uint64(min(i + step, len(sorted_column) - 1))]) == rank)
    return min(i + 1, len(sorted_column))


@jit_internal
def count_known_values(sorted_column: Array) -> int:
    """Return the number of sort keys whose value is not missing. `sorted_column` must not be empty."""
    if get_rank(sorted_column[-1]) != MISSING_RANK:
        return len(sorted_column)
    known_count, remaining_count = 0, len(sorted_column)
    while remaining_count > 1:
        half = remaining_count >> 1
        known_count += half * (get_rank(sorted_column[np.uint64(known_count + half - 1)]) != MISSING_RANK)
        remaining_count -= half
    return known_count


@jit_internal
def get_attribute_value(sort_key: int, instances: Array, values: Array) -> float:
    """Return the value that `sort_key` represents, from the attribute's column `values`."""
    return values[instances[get_position(sort_key)]["row"]]

"""Keeps the sorted columns sorted while a node's instances are partitioned among its children. Runs on executors.

An instance's branch is unpredictable, so these loops select by arithmetic instead of by conditional jumps.
"""

import numpy as np

from sparktree.arrays import Array
from sparktree.kernels.bits import count_set_bits
from sparktree.kernels.jit import jit_internal
from sparktree.kernels.partition import PartitionState
from sparktree.kernels.sorted_columns import RANK_SHIFT, get_position, replace_position

_NON_RANK_MASK = (1 << RANK_SHIFT) - 1
_SENTINEL_KEY = -1  # greater than every sort key when unsigned, and less than every sort key when signed


def allocate_scratch_buffer(instance_count: int) -> Array:
    """Return a scratch buffer for partitioning sorted columns of up to `instance_count` sort keys."""
    return np.empty(instance_count + instance_count // 32 + 4, np.int64)


@jit_internal
def partition_sorted_columns(
    sorted_columns: Array, start: int, end: int, branch_count: int, state: PartitionState, scratch: Array
) -> None:
    """Reorder `sorted_columns[:, start:end]` to match the preceding call of `partition_rows`.

    `sorted_columns` has shape (attribute_count, capacity). Each branch's sort keys remain sorted.
    """
    if branch_count == 2 and state.branch_starts[0] == start:
        bitmap = scratch[end - start :].view(np.uint64)
        _build_branch_bitmap(state.destinations[: end - start], state.branch_starts[1], bitmap)
        for attribute_index in range(len(sorted_columns)):
            _partition_column_binary(
                sorted_columns[attribute_index, start:end], start, state.branch_starts[1], bitmap, scratch
            )
        return
    cursors = state.slot_cursors
    for attribute_index in range(len(sorted_columns)):
        cursors[0] = 0
        for i in range(branch_count):
            cursors[state.branches[i] + 1] = state.branch_starts[i] - start
        _partition_column_multiway(
            sorted_columns[attribute_index, start:end], start, state.destinations, cursors, scratch
        )
    cursors[0] = 0
    for i in range(branch_count):
        cursors[state.branches[i] + 1] = 0


@jit_internal
def _partition_column_multiway(
    sorted_column: Array, start: int, destinations: Array, cursors: Array, scratch: Array
) -> None:
    """Partition `sorted_column` stably by the slots in `destinations`. `cursors` holds each slot's first index."""
    for i in range(len(sorted_column)):
        destination = destinations[
            np.uint64(get_position(sorted_column[i]) - start)
        ]  # unsigned, to skip the check for negative indices
        slot = np.uint64(destination >> 32)
        scratch[np.uint64(cursors[slot])] = replace_position(sorted_column[i], get_position(destination))
        cursors[slot] += 1
    _copy_array(scratch, sorted_column)


@jit_internal
def _build_branch_bitmap(destinations: Array, right_start: int, bitmap: Array) -> None:
    """Write two words to `bitmap` per 64 instances: a bit for each that went right, and the count of earlier ones.

    These determine each instance's new position and, unlike `destinations`, fit in the CPU cache.
    """
    right_count = 0
    for first in range(0, len(destinations), 64):
        word, word_destinations = np.uint64(0), destinations[first : first + 64]
        for i in range(len(word_destinations)):
            word |= np.uint64(get_position(word_destinations[i]) >= right_start) << np.uint64(i)
        bitmap[first // 32], bitmap[first // 32 + 1] = word, right_count
        right_count += count_set_bits(word)


@jit_internal
def _partition_column_binary(sorted_column: Array, start: int, right_start: int, bitmap: Array, scratch: Array) -> None:
    """Partition `sorted_column` stably for the most common split: two branches and no missing values."""
    left_count = 0
    for i in range(len(sorted_column)):
        sort_key = sorted_column[i]
        offset = get_position(sort_key) - start
        prefix_bits = bitmap[np.uint64(offset >> 6 << 1)] << np.uint64(~offset & 63)
        right_count = int(np.int64(bitmap[np.uint64(offset >> 6 << 1 | 1)])) + count_set_bits(prefix_bits)
        is_right = int(np.int64(prefix_bits >> np.uint64(63)))
        moved_key = sort_key - right_count + (-is_right & (right_start - 1 + 2 * right_count - start - offset))
        sorted_column[np.uint64(left_count)] = scratch[np.uint64(i - left_count)] = moved_key
        left_count += 1 - is_right
    _copy_array(scratch, sorted_column[left_count:])


@jit_internal
def merge_missing_instances(
    sorted_column: Array, known_count: int, missing_keys: Array, missing_start: int, destinations: Array, scratch: Array
) -> None:
    """Merge into the first `known_count` keys of `sorted_column` the `missing_keys` of which its node received a part.

    `missing_keys` are the sort keys of the instances whose value for the parent's split is missing. `destinations`
    holds the new position of each, or -1. Each merge step depends on the previous one, so the loop merges from both
    ends at once.
    """
    _copy_array(sorted_column, scratch[1 : known_count + 1])
    end = known_count + 2
    for i in range(len(missing_keys)):
        position = destinations[np.uint64(get_position(missing_keys[i]) - missing_start)]
        scratch[np.uint64(end)] = replace_position(missing_keys[i], position)
        end += position >= 0
    scratch[0] = scratch[known_count + 1] = scratch[end] = _SENTINEL_KEY
    first_known, last_known, first_added, last_added = 1, known_count, known_count + 2, end - 1
    for i in range((len(sorted_column) + 1) // 2):
        known_key, added_key = scratch[np.uint64(first_known)], scratch[np.uint64(first_added)]
        is_swapped = int(np.int64(added_key | _NON_RANK_MASK).view(np.uint64) < np.int64(known_key).view(np.uint64))
        sorted_column[i] = known_key ^ (known_key ^ added_key) & -is_swapped
        first_known, first_added = first_known + 1 - is_swapped, first_added + is_swapped
        known_key, added_key = scratch[np.uint64(last_known)], scratch[np.uint64(last_added)]
        is_swapped = int((added_key | _NON_RANK_MASK) < known_key)
        sorted_column[np.uint64(len(sorted_column) - 1 - i)] = added_key ^ (known_key ^ added_key) & -is_swapped
        last_known, last_added = last_known - is_swapped, last_added - 1 + is_swapped


@jit_internal
def _copy_array(source: Array, target: Array) -> None:
    for i in range(len(target)):
        target[i] = source[i]

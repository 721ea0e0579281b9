"""Checksums that verify that every pass reads the same rows. Runs on the driver and on executors.

Spark recomputes a lost partition from the source, which may then return different rows. So executors compute a block's
checksum once, when it is encoded, and store it with the block; a pass only sums the stored checksums. The sum is
independent of the row order, the partitioning and the block boundaries.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparktree.dataset.blocks import Block
from sparktree.errors import DataError
from sparktree.evaluation.row_groups import add_rounding_errors, compute_value_keys

_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_HALF_WORD_BITS = np.uint64(32)
_MODULUS = 1 << 63  # a checksum fits Spark's long


class DatasetChecksum(NamedTuple):
    """The number of rows in a set, and the sum of their hashes modulo 2**63."""

    row_count: int = 0
    hash_sum: int = 0


def add_checksums(checksums: Iterable[DatasetChecksum]) -> DatasetChecksum:
    """Return the checksum of the union of the rows behind `checksums`."""
    row_counts, hash_sums = zip(DatasetChecksum(), *checksums, strict=True)
    return DatasetChecksum(sum(row_counts), sum(hash_sums) % _MODULUS)


def compute_block_checksum(block: Block) -> DatasetChecksum:
    """Return the checksum of the rows of `block`."""
    return DatasetChecksum(block.row_count, int(hash_whole_rows(block).sum()) % _MODULUS)


def verify_dataset_checksum(expected: DatasetChecksum, actual: DatasetChecksum) -> None:
    """Raise DataError unless `actual`, the checksum of a later pass, equals `expected`, that of the first pass."""
    if actual != expected:
        change = "different values" if actual.row_count == expected.row_count else f"{actual.row_count:,} rows"
        raise DataError(
            f"The table changed while it was being read: it had {expected.row_count:,} rows, and {change} when Spark "
            "recomputed it. Write it to files or a table first, and do not modify those during the run."
        )


def hash_whole_rows(block: Block) -> NDArray[np.uint64]:
    """Return a hash of each row of `block`, which does not depend on how the block stores the row's values."""
    hashes, shifted = np.zeros(block.row_count, np.uint64), np.empty(block.row_count, np.uint64)
    for index in sorted(block.columns):
        column = block.columns[index]
        hashes += add_rounding_errors(compute_value_keys(column), column)
        hashes ^= np.right_shift(hashes, _HALF_WORD_BITS, out=shifted)
        hashes *= _MULTIPLIER
    hashes ^= hashes >> _HALF_WORD_BITS
    return hashes

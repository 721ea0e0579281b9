"""Moving rows to partitions of equal size. Runs on executors.

A row's partition depends only on its values. So a partition that Spark recomputes has the same rows as before, even
if the source returns them in another order.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from sparktree.dataset.blocks import Block, concatenate_blocks, filter_block, get_block_row_limit
from sparktree.spark.checksums import hash_whole_rows


def split_blocks(partition_count: int, blocks: Iterable[Block]) -> Iterator[tuple[int, Block]]:
    """Yield `(partition index, its rows)` for each of `blocks`. Partition 0 gets the counts of removed rows."""
    for block in blocks:
        partitions = (hash_whole_rows(block) % np.uint64(partition_count)).astype(np.int32)
        for partition in range(partition_count):
            removed_counts = tuple(0 if partition else count for count in block.removed_row_counts)
            part = filter_block(block._replace(removed_row_counts=removed_counts), partitions == partition)
            if part.row_count or any(removed_counts):
                yield partition, part


def merge_blocks(parts: Iterable[Block]) -> Iterator[Block]:
    """Concatenate `parts` into blocks of at most `get_block_row_limit` rows, because a pass has a cost per block."""
    pending: list[Block] = []
    row_count = 0
    for part in parts:
        if pending and row_count + part.row_count > get_block_row_limit(len(part.columns)):
            yield concatenate_blocks(pending)
            pending, row_count = [], 0
        pending.append(part)
        row_count += part.row_count
    if pending:
        yield concatenate_blocks(pending)

"""Moving thresholds from midpoints to values of the dataset, or to short decimals. Runs on the driver and executors."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from fractions import Fraction
from functools import cache, partial
from itertools import groupby

import numpy as np

from sparktree.arrays import Array
from sparktree.dataset.blocks import Block, batch_by_row_count
from sparktree.dataset.dataset import Dataset
from sparktree.dataset.encoded_columns import sort_numbers
from sparktree.model.schema import Column
from sparktree.model.tree import LEAF, MISSINGNESS_THRESHOLD
from sparktree.model.types import TEMPORAL_TYPES
from sparktree.preprocessing.rounding import has_rounded_thresholds, round_attribute_values

THRESHOLDS_PER_KEY = 20_000
"""The number of thresholds per chunk. One reducer receives every task's values for a chunk."""

_MICROSECOND_STEPS = (86_400_000_000, 3_600_000_000, 60_000_000, 1_000_000, 1_000, 1)  # a day, an hour...


def shorten_thresholds(nodes: Array, attributes: Sequence[Column]) -> None:
    """Replace each threshold in `nodes` by the roundest one that divides its node's rows in the same way."""
    splits = np.flatnonzero((nodes["attribute"] != LEAF) & (nodes["threshold"] < MISSINGNESS_THRESHOLD))
    gaps = zip(*(nodes[field][splits].tolist() for field in ("attribute", "lower_value", "upper_value")), strict=True)
    find_threshold = cache(lambda index, lower, upper: find_shortest_threshold(attributes[index], lower, upper))
    nodes["threshold"][splits] = [find_threshold(*gap) for gap in gaps]


def find_shortest_threshold(column: Column, lower: float, upper: float) -> float:
    """Return the roundest threshold of `column` that is at least `lower` and under `upper`.

    That is a multiple of the greatest possible power of ten or, for times, of a day, hour, minute or second. Of several
    multiples, it is the nearest to the midpoint.
    """
    if column.transform.integer_origin is not None or math.isinf(lower) or math.isinf(upper):
        return lower
    steps: Iterable[tuple[int, int]]  # numerators and denominators: `Fraction` arithmetic is several times slower
    if column.type in TEMPORAL_TYPES:
        steps = ((step, 1) for step in ((1,) if column.type == "date" else _MICROSECOND_STEPS))
    else:
        exponent = math.floor(math.log10(max(abs(lower), abs(upper)))) + 1
        steps = ((10 ** max(power, 0), 10 ** max(-power, 0)) for power in range(exponent, exponent - 19, -1))
    sum_numerator, sum_denominator = (Fraction(lower) + Fraction(upper)).as_integer_ratio()
    for numerator, denominator in steps:
        divisor = 2 * sum_denominator * numerator
        below, remainder = divmod(sum_numerator * denominator, divisor)  # the midpoint, in steps
        for multiple in (below, below + 1) if 2 * remainder <= divisor else (below + 1, below):
            with suppress(OverflowError):
                if _is_in_gap(threshold := multiple * numerator / denominator, lower, upper, column.type):
                    return threshold
    return lower


def _is_in_gap(threshold: float, lower: float, upper: float, type_name: str) -> bool:
    """Return whether `threshold` is in [lower, upper). For float32 it must also read so: 0.46 is not under 0.46f."""
    return lower <= threshold < upper and not (type_name == "float32" and np.float32(threshold) == np.float32(upper))


def round_thresholds(nodes: Array, attributes: Sequence[Column], digit_count: int) -> None:
    """Round each threshold in `nodes` down to `digit_count` digits. No value that has so few changes branch."""
    for attribute_index in np.unique(nodes["attribute"][nodes["attribute"] != LEAF]):
        if has_rounded_thresholds(column := attributes[attribute_index]):
            splits = np.flatnonzero(nodes["attribute"] == attribute_index)
            nodes["threshold"][splits] = round_attribute_values(
                column, nodes["threshold"][splits], digit_count, rounds_up=False
            )


def snap_thresholds(dataset: Dataset, node_arrays: list[Array]) -> None:
    """Replace each threshold in `node_arrays`, one per tree, by the greatest value of `dataset` that is not above it.

    No row changes branch, so this is done once, after pruning.
    """
    attributes = np.concatenate([nodes["attribute"] for nodes in node_arrays])
    thresholds = np.concatenate([nodes["threshold"] for nodes in node_arrays])
    numeric_splits = np.flatnonzero((attributes != LEAF) & (thresholds < MISSINGNESS_THRESHOLD))
    splits_by_attribute = {
        int(attribute_index): numeric_splits[attributes[numeric_splits] == attribute_index]
        for attribute_index in np.unique(attributes[numeric_splits])
    }
    if not splits_by_attribute:
        return
    midpoints = {
        attribute_index: np.unique(thresholds[splits]) for attribute_index, splits in splits_by_attribute.items()
    }
    chunks = [
        (attribute_index, start)
        for attribute_index, attribute_midpoints in midpoints.items()
        for start in range(0, len(attribute_midpoints), THRESHOLDS_PER_KEY)
    ]
    values_by_key = dataset.select_columns(splits_by_attribute).reduce_on_driver(
        "Snapping thresholds", partial(_find_values_below, midpoints, chunks, THRESHOLDS_PER_KEY), _reduce_maximum
    )
    for attribute_index, keys in groupby(range(len(chunks)), lambda key: chunks[key][0]):
        values = np.concatenate([values_by_key[key] for key in keys])
        splits = splits_by_attribute[attribute_index]
        thresholds[splits] = values[np.searchsorted(midpoints[attribute_index], thresholds[splits])]
    tree_ends = np.cumsum([len(nodes) for nodes in node_arrays])
    for nodes, tree_thresholds in zip(node_arrays, np.split(thresholds, tree_ends), strict=False):
        nodes["threshold"] = tree_thresholds


def _find_values_below(
    midpoints: dict[int, Array], chunks: list[tuple[int, int]], chunk_size: int, blocks: Iterable[Block]
) -> Iterator[tuple[int, Array]]:
    """Yield, for each of `chunks`, the greatest value in `blocks` at or below each of its `midpoints`, or -inf.

    `midpoints` is keyed by attribute index, and a chunk is an attribute index and the position of its first midpoint.
    """
    max_values = {index: np.full(len(attribute_midpoints), -np.inf) for index, attribute_midpoints in midpoints.items()}
    nonempty_blocks = (block for block in blocks if block.row_count)
    for batch in batch_by_row_count(nonempty_blocks, lambda block: block.row_count, max(map(len, midpoints.values()))):
        for index, attribute_midpoints in midpoints.items():
            values = np.concatenate([block.columns[index] for block in batch])
            values = sort_numbers(values).astype(np.float64, copy=False)
            ranks = np.searchsorted(values, attribute_midpoints, side="right")
            np.maximum(max_values[index], values[ranks - 1], out=max_values[index], where=ranks > 0)
    return ((key, max_values[index][start : start + chunk_size]) for key, (index, start) in enumerate(chunks))


def _reduce_maximum(key: int, task_maxima: list[Array]) -> Array:
    return np.max(task_maxima, axis=0)

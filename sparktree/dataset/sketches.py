"""Mergeable summaries of a column in bounded space. Tasks build them, and the driver reads them.

The quantile sketch holds a column's values at selected ranks. It only positions the edges of histogram bins, so its
approximation never affects a tree. The distinct-count sketch holds the smallest hashes of a column's values, and is
independent of row order and partitioning.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from sparktree.arrays import Array

_EVEN_RANK_COUNT = 4096
_TAIL_STEP = 0.25  # the gap between tail ranks, as a fraction of their distance from the nearer end


@lru_cache(maxsize=16)
def compute_spaced_ranks(value_count: int, even_rank_count: int) -> Array:
    """Return ascending ranks from 1 to `value_count`, of which `even_rank_count` are evenly spaced.

    Further ranks lie near both ends, where a threshold that separates only a few rows can be the best.
    """
    even_ranks = np.ceil(np.arange(1, even_rank_count + 1) * value_count / even_rank_count)
    tail_rank_count = math.ceil(math.log(max(value_count / even_rank_count / _TAIL_STEP, 1), 1 + _TAIL_STEP))
    tail_ranks = np.ceil((1 + _TAIL_STEP) ** np.arange(tail_rank_count))
    ranks = np.unique(np.concatenate([even_ranks, tail_ranks, value_count - tail_ranks])).astype(np.int64)
    return ranks[(ranks >= 1) & (ranks <= value_count)]


class QuantileSketch(NamedTuple):
    """The values of a numeric column at selected ranks."""

    values: Array  # ascending
    ranks: Array  # the approximate number of the column's values up to each of `values`; the last is exact

    @staticmethod
    def from_sorted_values(sorted_values: Array) -> "QuantileSketch":
        ranks = compute_spaced_ranks(len(sorted_values), _EVEN_RANK_COUNT)
        return QuantileSketch(sorted_values[ranks - 1].astype(np.float64), ranks)

    @staticmethod
    def merge_sketches(sketches: Sequence["QuantileSketch"]) -> "QuantileSketch":
        """Return the sketch of all the values that `sketches` describe."""
        values = np.concatenate([sketch.values for sketch in sketches])
        order = np.argsort(values, kind="stable")
        ranks = np.cumsum(np.concatenate([np.diff(sketch.ranks, prepend=0) for sketch in sketches])[order])
        indices = np.searchsorted(
            ranks, compute_spaced_ranks(sum(sketch.value_count for sketch in sketches), _EVEN_RANK_COUNT)
        )
        indices = indices[np.diff(indices, prepend=-1) > 0]
        return QuantileSketch(values[order[indices]], ranks[indices])

    @property
    def value_count(self) -> int:
        return int(self.ranks[-1]) if len(self.ranks) else 0

    def get_values_at_ranks(self, ranks: Array) -> Array:
        """Return the first stored value at or after each of `ranks`."""
        return self.values[np.searchsorted(self.ranks, ranks)]

    def sample_quantiles(self) -> Array:
        """Return up to `_EVEN_RANK_COUNT` evenly spaced quantiles, in ascending order."""
        sample_size = min(self.value_count, _EVEN_RANK_COUNT)
        return self.get_values_at_ranks((np.arange(sample_size) + 0.5) * self.value_count / max(sample_size, 1))


MAX_SKETCH_HASHES = 4096
"""Distinct counts below this are exact. Larger ones have an error of about 2%."""


class DistinctCountSketch(NamedTuple):
    """A k-minimum-values sketch: the smallest distinct hashes of a column's values, in ascending order."""

    hashes: NDArray[np.uint64]

    @staticmethod
    def from_values(values: NDArray[Any] | pa.Array) -> "DistinctCountSketch":
        return DistinctCountSketch(_select_smallest_hashes(hash_values(values)))

    @staticmethod
    def merge_sketches(sketches: Sequence["DistinctCountSketch | None"]) -> "DistinctCountSketch | None":
        """Return the sketch of all the values that `sketches` describe, or None if any of them is None."""
        hashes = [sketch.hashes for sketch in sketches if sketch]
        return (
            DistinctCountSketch(_select_smallest_hashes(np.concatenate(hashes)))
            if len(hashes) == len(sketches)
            else None
        )

    @property
    def estimated_count(self) -> float:
        count = len(self.hashes)
        return count if count < MAX_SKETCH_HASHES else (count - 1) * 2.0**64 / float(self.hashes[-1])


def hash_values(values: NDArray[Any] | pa.Array) -> NDArray[np.uint64]:
    """Return a hash of each of `values`, which are 64-bit integers or an Arrow array of strings."""
    from pandas.util import hash_array  # lazy: pandas is slow to import, and prediction does not need it

    if isinstance(values, pa.Array):
        values = values.view(pa.binary()).to_numpy(zero_copy_only=False)  # they may not be UTF-8
    return hash_array(values, categorize=False)


def _select_smallest_hashes(hashes: NDArray[np.uint64]) -> NDArray[np.uint64]:
    return deduplicate_sorted(np.sort(hashes))[:MAX_SKETCH_HASHES].copy()


def deduplicate_sorted(sorted_values: NDArray[Any]) -> NDArray[Any]:
    """Return the distinct elements of `sorted_values`."""
    return np.append(sorted_values[:1], sorted_values[1:][sorted_values[1:] != sorted_values[:-1]])

"""Histograms of a level's open nodes: class weights per nominal value and per numeric bin.

The driver defines the layout, each task counts its blocks, and `Dataset.aggregate_histograms` sums the tasks' counts.
A cell is one class in one bin.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from sparktree.arrays import Array
from sparktree.dataset.blocks import Block
from sparktree.dataset.dataset import Dataset, SparseHistogram, sum_arrays
from sparktree.dataset.sketches import QuantileSketch, compute_spaced_ranks
from sparktree.kernels.binning import build_bin_lookup_table, find_bins
from sparktree.kernels.jit import jit_kernel
from sparktree.kernels.tree_arrays import TreeArrays
from sparktree.model.tree import NO_BRANCH
from sparktree.tree_learner.context import BlockRouter, TrainingContext, get_routing_columns, route_blocks

QUANTILE_BIN_COUNT = 160  # about 250 bins with the finer ones in the tails
_MIN_BIN_COUNT = 16
_MAX_NUMERIC_CELLS = 1_000_000  # per node, so a dataset with many attributes or classes gets fewer bins

_CELL_DTYPE = np.dtype(
    [("weight", np.float64), ("row_count", np.int64), ("min_value", np.float64), ("max_value", np.float64)]
)


@dataclass(frozen=True)
class HistogramLayout:
    """The cells of one node: its class totals, then each attribute's bins and a last bin for missing values."""

    class_count: int
    bin_counts: list[int]
    bin_edges: list[Array | None]  # None for a nominal attribute

    @cached_property
    def offsets(self) -> Array:
        """The index of each attribute's first cell, followed by the cell count."""
        return np.cumsum([1, *(bin_count + 1 for bin_count in self.bin_counts)]) * self.class_count

    @property
    def cell_count(self) -> int:
        return int(self.offsets[-1])

    @property
    def histogram_count(self) -> int:
        """The number of histograms per node: one for the class totals, and one per attribute."""
        return len(self.offsets)


def build_layout_from_sketches(context: TrainingContext, sketches: dict[int, QuantileSketch]) -> HistogramLayout:
    """Return the layout for `context`, given the quantile `sketches` of its numeric attributes by attribute index."""
    cells_per_bin = context.class_count * len(sketches) or 1
    quantile_count = min(QUANTILE_BIN_COUNT, max(_MIN_BIN_COUNT, _MAX_NUMERIC_CELLS // cells_per_bin))
    bin_edges = [
        _compute_bin_edges(sketches[attribute_index], quantile_count) if attribute_index in sketches else None
        for attribute_index in range(len(context.attribute_params))
    ]
    return HistogramLayout(
        context.class_count,
        [
            column.value_count if edges is None else len(edges) + 1
            for column, edges in zip(context.schema.attributes, bin_edges, strict=True)
        ],
        bin_edges,
    )


def _compute_bin_edges(sketch: QuantileSketch, quantile_count: int) -> Array:
    quantiles = sketch.get_values_at_ranks(compute_spaced_ranks(sketch.value_count, quantile_count))
    distinct_values, repeat_counts = np.unique(quantiles, return_counts=True)
    # A frequent value gets a separate bin, which then contains no candidate threshold.
    with np.errstate(over="ignore", under="ignore"):
        return np.union1d(distinct_values, np.nextafter(distinct_values[repeat_counts > 1], -np.inf))


def build_sparse_histograms(
    context: TrainingContext,
    layout: HistogramLayout,
    partial_tree: TreeArrays,
    active_nodes: list[int],
    blocks: Iterable[Block],
) -> SparseHistogram:
    """Return the non-empty cells of the histograms of `active_nodes`, counted over `blocks`."""
    cells = np.zeros(len(active_nodes) * layout.cell_count, _CELL_DTYPE)
    cells["min_value"], cells["max_value"] = np.inf, -np.inf
    lookup_tables = [None if edges is None else build_bin_lookup_table(edges) for edges in layout.bin_edges]
    for routed in route_blocks(context, partial_tree, active_nodes, blocks):
        row_indices, weights = routed.instances["row"].astype(np.intp), routed.instances["weight"].copy()
        has_all_rows = np.array_equal(row_indices, np.arange(routed.block.row_count))
        base_indices = routed.node_slots.astype(np.int64) * layout.cell_count + routed.instances["label"]
        values, bins = np.zeros(len(row_indices)), np.zeros(len(row_indices), np.uint32)
        _accumulate_cells(cells, base_indices, weights, values, bins, layout.class_count)
        for attribute_index, lookup_table in enumerate(lookup_tables):
            column = (
                routed.decode_column(attribute_index)
                if has_all_rows
                else routed.decode_column(attribute_index).take(row_indices)
            )
            values[:] = column
            if lookup_table is None:
                bins[:] = np.fmin(column, layout.bin_counts[attribute_index]) if column.dtype.kind == "f" else column
            else:
                find_bins(values, lookup_table, bins)
            _accumulate_cells(
                cells[layout.offsets[attribute_index] :], base_indices, weights, values, bins, layout.class_count
            )
    cell_indices = np.flatnonzero(cells["row_count"])
    histogram_starts = np.arange(len(active_nodes))[:, None] * layout.cell_count + np.append(0, layout.offsets[:-1])
    return SparseHistogram(
        np.searchsorted(histogram_starts.ravel(), cell_indices, side="right") - 1,
        cell_indices,
        *(cells[field][cell_indices] for field in _CELL_DTYPE.names or ()),
    )


def count_terminal_weights(dataset: Dataset, context: TrainingContext, tree_arrays: TreeArrays) -> Array:
    """Return the class weights, (node_count, class_count), of the rows of `dataset` whose path ends at each node."""
    return count_terminal_weights_by_tree("Counting validation rows", dataset, context, [tree_arrays])[0]


def count_terminal_weights_by_tree(
    job_name: str, dataset: Dataset, context: TrainingContext, trees: Sequence[TreeArrays]
) -> list[Array]:
    """Return the result of `count_terminal_weights` for each of `trees`, from one pass."""
    dataset = dataset.select_columns({index for tree in trees for index in get_routing_columns(context, tree.nodes)})
    terminal_weights = sum_arrays(dataset, job_name, partial(_sum_terminal_weights, context, trees))
    return np.split(terminal_weights, np.cumsum([len(tree.nodes) for tree in trees[:-1]], dtype=np.int64))


def _sum_terminal_weights(context: TrainingContext, trees: Sequence[TreeArrays], blocks: Iterable[Block]) -> Array:
    terminal_weights = [np.zeros(tree_arrays.class_weights.size) for tree_arrays in trees]
    routers = [BlockRouter(context, tree_arrays, None) for tree_arrays in trees]
    for block in blocks:
        for router, tree_weights in zip(routers, terminal_weights, strict=True):
            routed = router.route_block(block)
            cell_indices = routed.node_slots.astype(np.int64) * context.class_count + routed.instances["label"]
            np.add.at(tree_weights, cell_indices, routed.instances["weight"])
    return np.concatenate(terminal_weights).reshape(-1, context.class_count)


@jit_kernel
def _accumulate_cells(
    cells: Array, base_indices: Array, weights: Array, values: Array, bins: Array, class_count: int
) -> None:
    """Add each instance to its cell. `base_indices` has the index of the cell for its node and class in bin 0."""
    for i in range(len(base_indices)):
        value, cell = values[i], cells[np.uint64(base_indices[i] + bins[i] * class_count)]
        if value < cell["min_value"]:
            cell["min_value"] = value
        if value > cell["max_value"]:
            cell["max_value"] = value
        cell["weight"] += weights[i]
        cell["row_count"] += 1


class MissingPlacement(NamedTuple):
    """One side for a numeric attribute's missing values, as weight that lies below or above all of its values."""

    missing_branch: int
    class_weights_below: Array  # (class_count,)


@dataclass(frozen=True)
class Histogram:
    """The counts of one attribute at one node. Only non-empty bins are listed, in ascending order of value."""

    bin_class_weights: Array  # (bin_count, class_count)
    row_counts: Array
    min_values: Array
    max_values: Array
    missing_class_weights: Array  # (class_count,), of the rows whose value is missing
    missing_row_count: int

    @property
    def class_weights(self) -> Array:
        return self.bin_class_weights.sum(axis=0) + self.missing_class_weights

    def list_missing_placements(self, learns_missing_branch: bool) -> tuple[Array, list[MissingPlacement]]:
        """Return the class weights of the rows that take one branch, and the placements to scan thresholds with."""
        zeros = np.zeros(len(self.missing_class_weights))
        if learns_missing_branch and self.missing_class_weights.any():
            return self.class_weights, [MissingPlacement(0, self.missing_class_weights), MissingPlacement(1, zeros)]
        return self.bin_class_weights.sum(axis=0), [MissingPlacement(NO_BRANCH, zeros)]

    def find_range_starts(self, range_rows: int) -> Array:
        """Return the index of the first bin of each range of consecutive bins with about `range_rows` rows."""
        return np.unique((np.cumsum(self.row_counts) - self.row_counts) // range_rows, return_index=True)[1]

    def merge_bins(self, bin_rows: int) -> "Histogram":
        """Return a histogram in which adjacent bins are merged into bins of about `bin_rows` rows."""
        starts = self.find_range_starts(bin_rows)
        return replace(
            self,
            bin_class_weights=np.add.reduceat(self.bin_class_weights, starts),
            row_counts=np.add.reduceat(self.row_counts, starts),
            min_values=self.min_values[starts],
            max_values=np.maximum.reduceat(self.max_values, starts),
        )


def iter_histograms(layout: HistogramLayout, cells: SparseHistogram) -> Iterator[tuple[int, Histogram]]:
    """Yield the id and contents of each histogram in `cells`. A node's first has its class totals, as one bin."""
    order = np.argsort(cells.cell_index)
    cells = SparseHistogram._make(field[order] for field in cells)
    histogram_ids, first_positions = np.unique(cells.histogram_id, return_index=True)
    for histogram_id, first, end in zip(
        histogram_ids.tolist(), first_positions, [*first_positions[1:], len(order)], strict=False
    ):
        yield (
            histogram_id,
            _build_histogram(layout, histogram_id, SparseHistogram._make(field[first:end] for field in cells)),
        )


def _build_histogram(layout: HistogramLayout, histogram_id: int, cells: SparseHistogram) -> Histogram:
    """Return the dense form of `cells`, which are sorted and belong to `histogram_id`."""
    attribute_index = histogram_id % layout.histogram_count - 1  # -1 for the class totals, which have one bin
    start, missing_bin = (
        (0, 1) if attribute_index < 0 else (layout.offsets[attribute_index], layout.bin_counts[attribute_index])
    )
    bins, labels = np.divmod(cells.cell_index % layout.cell_count - start, layout.class_count)
    nonempty_bins, first_positions, bin_positions = np.unique(bins, return_index=True, return_inverse=True)
    weights = np.zeros((len(nonempty_bins), layout.class_count))
    weights[bin_positions, labels] = cells.weight
    row_counts = np.add.reduceat(cells.row_count, first_positions)
    is_known = nonempty_bins != missing_bin
    return Histogram(
        bin_class_weights=weights[is_known],
        row_counts=row_counts[is_known],
        min_values=np.minimum.reduceat(cells.min_value, first_positions)[is_known],
        max_values=np.maximum.reduceat(cells.max_value, first_positions)[is_known],
        missing_class_weights=weights[~is_known].sum(axis=0),
        missing_row_count=int(row_counts[~is_known].sum()),
    )

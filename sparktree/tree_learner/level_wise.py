"""Level-wise growth of the large nodes, from class counts summed over all blocks. Runs on the driver.

Each level takes one pass that aggregates histograms, which give each attribute's score or bounds on it. Further passes
scan the candidate thresholds of the numeric attributes whose bounds leave the best split undecided.
"""

import logging
import math
from collections.abc import Callable
from functools import partial

import numpy as np

from sparktree.arrays import Array
from sparktree.dataset.dataset import Dataset, Result
from sparktree.kernels.best_split import store_split
from sparktree.kernels.criteria import can_split
from sparktree.kernels.tree_arrays import TreeArrays, add_children, compute_leaf_errors, create_tree_arrays
from sparktree.model.tree import EPSILON, NO_BRANCH, compute_weighted_entropies
from sparktree.progress import pluralize_count
from sparktree.tree_learner.context import TrainingContext, get_routing_columns
from sparktree.tree_learner.exact_splits import (
    VALUE_RANGE_ROWS,
    ValueCounts,
    ValueRange,
    build_value_ranges,
    count_range_values,
    group_value_ranges,
    scan_value_range,
)
from sparktree.tree_learner.histogram import Histogram, HistogramLayout, build_sparse_histograms
from sparktree.tree_learner.split_bounds import compute_split_candidates
from sparktree.tree_learner.split_selection import SplitSelector
from sparktree.tree_learner.subtree_shuffle import OpenNode, choose_subtree_rows

log = logging.getLogger(__name__)

MAX_PASS_CELLS = 4_000_000
"""A level whose histograms have more cells than this is counted in several passes."""


def grow_levels(
    dataset: Dataset,
    context: TrainingContext,
    layout: HistogramLayout,
    partial_tree: TreeArrays,
    open_nodes: list[OpenNode],
    subtree_rows: int | None,
) -> tuple[TreeArrays, list[OpenNode]]:
    """Grow `partial_tree` from `open_nodes`. Return it, and its open nodes of at most `subtree_rows` rows for tasks.

    If `subtree_rows` is None, the limit is chosen for each level.
    """
    grower, local_nodes = LevelWiseGrower(dataset, context, partial_tree), []
    while open_nodes:
        depth = min(node.depth for node in open_nodes)
        level = [node for node in open_nodes if node.depth == depth]
        # At `max_depth` only class totals are needed, and counting them costs less than shuffling the rows.
        is_last_level = depth >= context.params.max_depth
        row_limit = -1 if is_last_level else subtree_rows
        if row_limit is None:
            row_limit = choose_subtree_rows(context, dataset, depth)
        local_nodes += [node for node in level if node.row_count <= row_limit]
        distributed_nodes = [node for node in level if node.row_count > row_limit]
        if distributed_nodes:
            row_fraction = min(sum(node.row_count for node in distributed_nodes) / context.row_count, 1)
            log.info(
                "Level %d: counting %s, %.0f%% of the rows",
                depth,
                pluralize_count(len(distributed_nodes), "open node"),
                100 * row_fraction,
            )
        level_layout = HistogramLayout(context.class_count, [], []) if is_last_level else layout
        open_nodes = [node for node in open_nodes if node.depth > depth] + [
            child
            for batch in divide_into_passes(distributed_nodes, level_layout)
            for child in grower.split_nodes(batch, level_layout)
        ]
    return grower.partial_tree, local_nodes


def divide_into_passes(open_nodes: list[OpenNode], layout: HistogramLayout) -> list[list[OpenNode]]:
    """Divide `open_nodes` into batches whose histograms, of `layout`, have about `MAX_PASS_CELLS` cells at most."""
    batch_size = max(1, MAX_PASS_CELLS // layout.cell_count)
    return [open_nodes[start : start + batch_size] for start in range(0, len(open_nodes), batch_size)]


def score_node_attributes(
    dataset: Dataset, context: TrainingContext, layout: HistogramLayout, tree_arrays: TreeArrays, node_index: int
) -> SplitSelector | None:
    """Return every attribute's exact score at `node_index` of `tree_arrays`, or None if no weight reaches that node."""
    grower = LevelWiseGrower(dataset, context, tree_arrays)
    selector = grower.aggregate_class_counts([node_index], 0, layout, None).get(0)
    if selector:
        grower.evaluate_exact_splits(
            "Scoring the attributes", [node_index], {0: selector}, SplitSelector.get_inexact_attributes
        )
    return selector


class LevelWiseGrower:
    """A partial tree, and the passes over `dataset` that split its open nodes.

    The nodes of one pass are its `active_nodes`, and a node's slot is its index among them.
    """

    def __init__(self, dataset: Dataset, context: TrainingContext, tree_arrays: TreeArrays) -> None:
        self._dataset, self._context = dataset, context
        self._buffers = TreeArrays(*(array.copy() for array in tree_arrays))
        self._node_count = len(tree_arrays.nodes)

    @property
    def partial_tree(self) -> TreeArrays:
        return TreeArrays(
            self._buffers.nodes[: self._node_count],
            self._buffers.class_weights[: self._node_count],
            self._buffers.category_branches,
        )

    def split_nodes(self, open_nodes: list[OpenNode], layout: HistogramLayout) -> list[OpenNode]:
        """Split each of `open_nodes`, which are of one level, that has a valid split. Return the children."""
        depth = open_nodes[0].depth
        active_nodes = [node.node_index for node in open_nodes]
        selectors = {
            node_slot: selector
            for node_slot, selector in self.aggregate_class_counts(
                active_nodes, depth, layout, VALUE_RANGE_ROWS
            ).items()
            if can_split(selector.class_weights, depth, self._context.params)
        }
        while self.evaluate_exact_splits(
            f"Level {depth}: candidate thresholds", active_nodes, selectors, SplitSelector.select_attributes_to_evaluate
        ):
            pass
        return [
            child
            for node_slot, selector in selectors.items()
            if (attribute_index := selector.select_best_attribute()) >= 0
            for child in self.apply_split(open_nodes[node_slot], selector, attribute_index)
        ]

    def aggregate_class_counts(
        self, active_nodes: list[int], depth: int, layout: HistogramLayout, range_rows: int | None
    ) -> dict[int, SplitSelector]:
        """Count `active_nodes` in one pass, store their totals, and return by slot a selector for each with weight.

        `range_rows` is passed to `compute_split_candidates`.
        """
        context, partial_tree = self._context, self.partial_tree
        nodes, class_weights, _ = partial_tree
        column_indices = [*get_routing_columns(context, nodes), *range(len(layout.bin_counts))]
        candidates = self._dataset.select_columns(column_indices).aggregate_histograms(
            f"Level {depth}: class counts",
            partial(build_sparse_histograms, context, layout, partial_tree, active_nodes),
            partial(compute_split_candidates, context, layout, range_rows),
        )
        class_weights[active_nodes], nodes["row_count"][active_nodes], nodes["errors"][active_nodes] = 0.0, 0, 0.0
        selectors = {}
        for node_slot, node_index in enumerate(active_nodes):
            if (totals_id := node_slot * layout.histogram_count) in candidates:
                totals = candidates[totals_id].histogram
                class_weights[node_index] = totals.class_weights
                nodes["row_count"][node_index] = totals.row_counts.sum()
                nodes["errors"][node_index] = compute_leaf_errors(class_weights[node_index])
            if class_weights[node_index].any() and layout.bin_counts:
                attribute_candidates = [candidates[totals_id + offset] for offset in range(1, layout.histogram_count)]
                selectors[node_slot] = SplitSelector(context, class_weights[node_index].copy(), attribute_candidates)
        return selectors

    def evaluate_exact_splits(
        self,
        job_name: str,
        active_nodes: list[int],
        selectors: dict[int, SplitSelector],
        select_attributes: Callable[[SplitSelector], list[int]],
    ) -> bool:
        """Score exactly, in one pass, the attributes that `select_attributes` returns for each of `selectors`.

        Return False, without a pass, if there are none.
        """
        attribute_indices = {node_slot: select_attributes(selector) for node_slot, selector in selectors.items()}
        results = self.scan_attributes(job_name, active_nodes, selectors, attribute_indices, scan_value_range)
        for (node_slot, attribute_index), scan_results in results.items():
            selectors[node_slot].set_exact_split(attribute_index, scan_results)
        return bool(results)

    def scan_attributes(
        self,
        job_name: str,
        active_nodes: list[int],
        selectors: dict[int, SplitSelector],
        attribute_indices: dict[int, list[int]],
        scan_range: Callable[[TrainingContext, list[ValueRange], int, list[ValueCounts]], Result],
    ) -> dict[tuple[int, int], list[Result]]:
        """Run `scan_range` on each value range of the `attribute_indices` of each slot, in one pass if there are any.

        Return the results, in order of value, by slot and attribute index.
        """
        context, partial_tree = self._context, self.partial_tree
        value_ranges = [
            value_range
            for node_slot, slot_attributes in attribute_indices.items()
            for attribute_index in slot_attributes
            for value_range in build_value_ranges(
                context, node_slot, attribute_index, selectors[node_slot].histograms[attribute_index]
            )
        ]
        if not value_ranges:
            return {}
        column_indices = [value_range.attribute_index for value_range in value_ranges]
        dataset = self._dataset.select_columns([*get_routing_columns(context, partial_tree.nodes), *column_indices])
        results = dataset.reduce_by_key(
            job_name,
            partial(count_range_values, context, partial_tree, active_nodes, value_ranges),
            partial(scan_range, context, value_ranges),
            math.ceil(sum(value_range.row_count for value_range in value_ranges) / (8 * VALUE_RANGE_ROWS)),  # tasks
        )
        return {scanned: [results[key] for key in keys] for scanned, keys in group_value_ranges(value_ranges)}

    def apply_split(self, parent: OpenNode, selector: SplitSelector, attribute_index: int) -> list[OpenNode]:
        """Store in `parent` the split that `selector` has for `attribute_index`, and return its children."""
        histogram, split = selector.histograms[attribute_index], selector.splits[attribute_index]
        node, branches = self._buffers.nodes[parent.node_index], np.arange(2)
        store_split(node, attribute_index, split, selector.total_weight, len(self._buffers.category_branches))
        threshold = float(node["threshold"])

        if split["category_count"]:
            category_branches = selector.category_branches[attribute_index]
            is_right = category_branches % 2 == 1
            class_weights, row_counts = _sum_branch_bins(histogram, (~is_right, is_right))
            branch_weights = class_weights.sum(axis=1)
            self._buffers = self._buffers._replace(
                category_branches=np.concatenate([self._buffers.category_branches, category_branches])
            )
        elif math.isnan(threshold):
            class_weights, row_counts = histogram.bin_class_weights, histogram.row_counts
            branches, branch_weights = histogram.min_values.astype(np.int64), class_weights.sum(axis=1)
        else:
            # The bin that contains the threshold is counted on both sides, so the row counts are upper bounds.
            class_weights, row_counts = _sum_branch_bins(
                histogram, (histogram.min_values <= threshold, histogram.max_values > threshold)
            )
            left_weight = split["left_weight"]
            branch_weights = np.array([left_weight, histogram.bin_class_weights.sum() - left_weight])

        first_child = self._add_nodes(len(branches))  # may reallocate the buffers, so `node` is not used after it
        add_children(self._buffers.nodes, parent.node_index, first_child, branches, branch_weights, len(branches))
        children = self._buffers.nodes[first_child : self._node_count]
        min_fraction = self._context.params.min_row_fraction * (1 - EPSILON)  # a fraction can round to just over 1
        receives_missing = children["is_heaviest"] | (children["branch_fraction"] >= min_fraction)
        if split["missing_branch"] != NO_BRANCH:
            receives_missing = branches == split["missing_branch"]
            class_weights = class_weights + np.outer(receives_missing, histogram.missing_class_weights)
        row_counts = row_counts + receives_missing * histogram.missing_row_count
        root_entropy = max(_compute_entropies(self._buffers.class_weights[:1])[0], EPSILON)
        impurities = np.minimum(_compute_entropies(class_weights) / root_entropy, 2).tolist()
        return [
            OpenNode(first_child + offset, parent.depth + 1, int(row_count), impurities[offset])
            for offset, row_count in enumerate(row_counts)
        ]

    def _add_nodes(self, node_count: int) -> int:
        """Append `node_count` empty leaves, and return the index of the first."""
        first_index = self._node_count
        self._node_count += node_count
        if self._node_count > len(self._buffers.nodes):
            # The capacity at least doubles, and the unused part holds empty leaves.
            parts = zip(self._buffers, create_tree_arrays(self._node_count, self._context.class_count), strict=True)
            self._buffers = TreeArrays(*(np.concatenate([old, new], dtype=old.dtype) for old, new in parts))
        return first_index


def _sum_branch_bins(histogram: Histogram, bin_masks: tuple[Array, Array]) -> tuple[Array, Array]:
    """Return the class weights, (2, class_count), and row counts, (2,), of the bins that `bin_masks` select."""
    return (
        np.array([histogram.bin_class_weights[mask].sum(axis=0) for mask in bin_masks]),
        np.array([histogram.row_counts[mask].sum(axis=0) for mask in bin_masks]),
    )


def _compute_entropies(class_weights: Array) -> Array:
    """Return the entropy, in bits, of each row of `class_weights`."""
    return compute_weighted_entropies(class_weights) / np.maximum(class_weights.sum(axis=1), EPSILON)

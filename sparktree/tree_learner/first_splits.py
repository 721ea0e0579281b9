"""Growth of the top levels that the option `first_splits` prescribes. Runs on the driver, whatever the nodes' sizes.

A node at depth i is split on attribute i of the list or, if that cannot split it, on the next one that can. A node that
none can split grows as usual. The splits are marked `is_forced`, and no pruning method removes such a split.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sparktree.dataset.dataset import Dataset
from sparktree.errors import DataError
from sparktree.kernels.criteria import INVALID_GAIN, can_split
from sparktree.kernels.tree_arrays import TreeArrays, create_tree_arrays
from sparktree.model.tree import MISSINGNESS_THRESHOLD
from sparktree.tree_learner.context import TrainingContext
from sparktree.tree_learner.exact_splits import find_balanced_threshold
from sparktree.tree_learner.histogram import HistogramLayout
from sparktree.tree_learner.level_wise import LevelWiseGrower, divide_into_passes
from sparktree.tree_learner.split_selection import SplitSelector
from sparktree.tree_learner.subtree_shuffle import OpenNode


def grow_first_splits(
    dataset: Dataset, context: TrainingContext, layout: HistogramLayout, attribute_indices: Sequence[int]
) -> tuple[TreeArrays, list[OpenNode]]:
    """Return the partial tree whose levels split on `attribute_indices`, which may be empty, and its open nodes.

    Raise DataError if one of those attributes cannot split the root.
    """
    context = replace(context, params=context.params._replace(min_node_loss=0.0))
    empty_tree, root = create_tree_arrays(1, context.class_count), OpenNode(0, 0, context.row_count)
    partial_tree, level = empty_tree, [root]
    open_nodes: list[OpenNode] = []
    for depth in range(len(attribute_indices)):
        children = []
        for attribute_index in attribute_indices[depth:] if depth else attribute_indices[:1]:
            for batch in divide_into_passes(level, layout):
                partial_tree, new_nodes = _force_splits(dataset, context, layout, partial_tree, batch, attribute_index)
                children += new_nodes
            level = [node for node in level if not partial_tree.nodes[node.node_index]["is_forced"]]
        open_nodes, level = open_nodes + level, children

    # An attribute that splits any node can split the root, so only the others need a pass.
    for position, attribute_index in enumerate(attribute_indices):
        if attribute_index not in partial_tree.nodes["attribute"] and not (
            position and _force_splits(dataset, context, layout, empty_tree, [root], attribute_index)[1]
        ):
            raise DataError(
                f"Option 'first_splits' names {context.schema.attributes[attribute_index].name!r}, which cannot split "
                f"the root: {_explain_failure(context, partial_tree, attribute_index)}."
            )
    return partial_tree, open_nodes + level


def _explain_failure(context: TrainingContext, partial_tree: TreeArrays, attribute_index: int) -> str:
    """Return why `attribute_index` has no split at the root of `partial_tree`, and the remedy."""
    attribute = context.attribute_params[attribute_index]
    if np.count_nonzero(partial_tree.class_weights[0]) < 2:
        return "all rows have one class. Check the label"
    if attribute["is_nominal"] and not (attribute["allows_subset_split"] or attribute["allows_multiway_split"]):
        return "it has more values than 'max_leaves'. Raise that, or turn 'group_values' on"
    return f"its values do not give two branches of min_cases ({context.params.min_cases:g}) rows. Remove it"


def _force_splits(
    dataset: Dataset,
    context: TrainingContext,
    layout: HistogramLayout,
    partial_tree: TreeArrays,
    open_nodes: list[OpenNode],
    attribute_index: int,
) -> tuple[TreeArrays, list[OpenNode]]:
    """Return `partial_tree` with those of `open_nodes` split that `attribute_index` can split, and their children.

    A node gets the split that usual growth would give that attribute. Failing that, it gets the best split without
    penalties or, if no split has any gain, the most balanced.
    """
    children = []
    for is_penalized in (True, False):
        grower = LevelWiseGrower(dataset, context if is_penalized else _remove_penalties(context), partial_tree)
        depth, active_nodes = open_nodes[0].depth, [node.node_index for node in open_nodes]
        selectors = {
            node_slot: selector
            for node_slot, selector in grower.aggregate_class_counts(active_nodes, depth, layout, None).items()
            if can_split(selector.class_weights, depth, context.params)
        }
        job_name = f"Level {depth}: candidate thresholds"
        grower.evaluate_exact_splits(
            job_name,
            active_nodes,
            selectors,
            lambda selector: [attribute_index] if attribute_index in selector.get_inexact_attributes() else [],
        )
        if not is_penalized:
            _set_balanced_splits(grower, job_name, active_nodes, selectors, context, attribute_index)
        unsplit_nodes = []
        for node_slot, selector in selectors.items():
            split = selector.splits[attribute_index]
            # A split on missingness alone has no penalty, so it must also be better than the others without theirs.
            if split["gain"] == INVALID_GAIN or (is_penalized and split["lower_value"] == MISSINGNESS_THRESHOLD):
                unsplit_nodes.append(open_nodes[node_slot])
                continue
            if not is_penalized and split["lower_value"] != MISSINGNESS_THRESHOLD:
                split["gain"] = 0.0  # a stored gain is net of the penalties
            children += grower.apply_split(open_nodes[node_slot], selector, attribute_index)
            grower.partial_tree.nodes["is_forced"][active_nodes[node_slot]] = True
        partial_tree, open_nodes = grower.partial_tree, unsplit_nodes
        if not open_nodes:
            break
    return partial_tree, children


def _set_balanced_splits(
    grower: LevelWiseGrower,
    job_name: str,
    active_nodes: list[int],
    selectors: dict[int, SplitSelector],
    context: TrainingContext,
    attribute_index: int,
) -> None:
    """Give `attribute_index` its most balanced split in those of `selectors` where it has no other."""
    attribute = context.attribute_params[attribute_index]
    if attribute["is_nominal"] and not attribute["allows_subset_split"]:
        return  # a branch per value needs no gain
    attribute_indices = {
        node_slot: [attribute_index]
        for node_slot, selector in selectors.items()
        if selector.gains[attribute_index] == INVALID_GAIN and len(selector.histograms[attribute_index].row_counts)
    }
    results = grower.scan_attributes(job_name, active_nodes, selectors, attribute_indices, find_balanced_threshold)
    for (node_slot, _), thresholds in results.items():
        if threshold := min(filter(None, thresholds), default=None):
            selectors[node_slot].set_balanced_split(attribute_index, threshold)


def _remove_penalties(context: TrainingContext) -> TrainingContext:
    """Return `context` without the penalties on a gain."""
    attribute_params = context.attribute_params.copy()
    attribute_params["needs_bias_correction"] = False
    params = context.params._replace(uses_mdl_penalty=False)
    return replace(context, attribute_params=attribute_params, params=params)

"""Assigns the branches of the values that a split did not see in training. Runs on the driver."""

import numpy as np

from sparktree.arrays import Array
from sparktree.kernels.tree_arrays import TreeArrays, find_heaviest_children
from sparktree.model.tree import LEAF, NO_BRANCH


def assign_default_branches(tree_arrays: TreeArrays, class_counts: Array, learns_missing_branch: Array) -> None:
    """Send new categories to each split's heaviest branch, and missing values too if the split saw none.

    `tree_arrays` is breadth-first, and is modified. `class_counts` has shape (node_count, class_count). Only the
    attributes in the mask `learns_missing_branch` are affected.
    """
    nodes = tree_arrays.nodes
    splits = np.flatnonzero(nodes["attribute"] != LEAF)
    heaviest_branches = nodes["branch"][find_heaviest_children(nodes, class_counts.sum(axis=1))]
    is_affected = learns_missing_branch[nodes["attribute"][splits]]
    splits, heaviest_branches = splits[is_affected], heaviest_branches[is_affected]
    learned_branches = nodes["missing_branch"][splits]
    nodes["missing_branch"][splits] = np.where(learned_branches == NO_BRANCH, heaviest_branches, learned_branches)
    nodes["default_branch"][splits] = np.where(np.isnan(nodes["threshold"][splits]), heaviest_branches, NO_BRANCH)

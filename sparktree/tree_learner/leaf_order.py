"""The partial order that monotone attributes impose on the leaves of a tree. Runs on the driver.

Two leaves are *neighbours* if a row can move from one to the other by crossing one threshold of a monotone attribute,
with every other value fixed. Those values may be missing, or new categories. A tree is monotone exactly if each pair of
neighbours is in order. The pairs are found by descending both sides of each such threshold at once.
"""

from collections.abc import Iterator

import numpy as np

from sparktree.arrays import Array
from sparktree.model.tree import Tree

_MAX_BATCH_PAIRS = 65_536

# The bits of a set of values. Category code c has bit c + 1, and a negative set also has all further categories.
_MISSING, _KNOWN = 1, ~1


class LeafOrder:
    """The regions of the nodes of `tree`, whose splits never divide a row, and the neighbours that follow from them.

    `directions` has 1, -1 or 0 for each attribute. Each node below the root stores the values of its parent's attribute
    that reach it: those in `_value_sets` that are missing or lie from `_min_values` to `_max_values`.
    """

    def __init__(self, tree: Tree, directions: Array) -> None:
        self._tree, node_count = tree, len(tree.attribute)
        _, self._columns = np.unique(tree.attribute, return_inverse=True)
        # By node and attribute column, the deepest node on its path that stores that attribute's values, or else 0.
        self._bounding_nodes = np.zeros((node_count, self._columns.max() + 1), np.int32)
        self._branch_sets = _build_branch_sets(tree)
        self._value_sets = self._branch_sets.copy()
        self._min_values, self._max_values = np.full(node_count, -np.inf), np.full(node_count, np.inf)
        has_threshold = tree.threshold < np.inf
        threshold_splits = np.flatnonzero(has_threshold)
        self._max_values[tree.first_child[has_threshold]] = tree.threshold[has_threshold]
        self._min_values[tree.first_child[has_threshold] + 1] = np.nextafter(tree.threshold[has_threshold], np.inf)
        for level in tree.iterate_levels():
            nodes, parents = np.arange(level.start, level.stop), tree.parent[level]
            bounding_nodes = self._bounding_nodes[parents, self._columns[parents]]
            self._value_sets[level] &= self._value_sets[bounding_nodes]
            self._min_values[level] = np.maximum(self._min_values[level], self._min_values[bounding_nodes])
            self._max_values[level] = np.minimum(self._max_values[level], self._max_values[bounding_nodes])
            self._bounding_nodes[level] = self._bounding_nodes[parents]
            self._bounding_nodes[nodes, self._columns[parents]] = nodes

        splits = threshold_splits[directions[tree.attribute[threshold_splits]] != 0]
        is_decreasing, left_children = directions[tree.attribute[splits]] < 0, tree.first_child[splits]
        self._root_pairs = np.array([left_children + is_decreasing, left_children + ~is_decreasing, splits])

    def iterate_violations(self, values: Array) -> Iterator[Array]:
        """Yield the neighbours (i, j) that break `values[i] <= values[j]`, in arrays of shape (2, pair_count)."""
        is_leaf, (minima, maxima) = self._tree.is_leaf, compute_subtree_ranges(self._tree, values)
        spreads = np.where(is_leaf, -1.0, maxima - minima)

        stack = [self._root_pairs]  # each column has a lower node, an upper node and the split between them
        while stack:
            pairs = stack.pop()
            pairs = pairs[:, maxima[pairs[0]] > minima[pairs[1]]]
            is_leaf_pair = is_leaf[pairs[0]] & is_leaf[pairs[1]]
            if is_leaf_pair.any():
                yield pairs[:2, is_leaf_pair]
            pairs = pairs[:, ~is_leaf_pair]
            descends_upper = spreads[pairs[1]] > spreads[pairs[0]]
            pairs = np.hstack([self._descend_side(pairs[:, descends_upper == side], side) for side in (0, 1)])
            stack += [
                pairs[:, start : start + _MAX_BATCH_PAIRS] for start in range(0, pairs.shape[1], _MAX_BATCH_PAIRS)
            ]

    def is_divided_by_branch(self, leaves: Array, nodes: Array) -> Array:
        """Return whether the branch to each of `nodes` would take some but not all of the region of its `leaves`."""
        splits = self._tree.parent[nodes]
        thresholds, bounding_nodes = self._tree.threshold[splits], self._bounding_nodes[leaves, self._columns[splits]]
        is_in_range = (self._min_values[bounding_nodes] <= thresholds) & (thresholds < self._max_values[bounding_nodes])
        value_sets = self._value_sets[bounding_nodes]
        value_sets = np.where(thresholds == np.inf, value_sets, value_sets & _KNOWN)
        is_set_divided = (value_sets & self._branch_sets[nodes] != 0) & (value_sets & ~self._branch_sets[nodes] != 0)
        return np.where(thresholds < np.inf, is_in_range & (value_sets != 0), is_set_divided)

    def find_reaching_codes(self, leaf: int, split: int, codes: Array) -> Array:
        """Return the mask of the `codes`, of the nominal attribute of node `split`, that can reach `leaf`."""
        value_set = int(self._value_sets[self._bounding_nodes[leaf, self._columns[split]]])
        return np.array([value_set & 2 << code for code in codes.tolist()], bool)

    def _descend_side(self, pairs: Array, side: int) -> Array:
        """Replace row `side` of `pairs` by each child whose region borders on the other node's."""
        tree = self._tree
        child_counts = tree.n_children[pairs[side]]
        parents, others, splits = (np.repeat(pairs[row], child_counts) for row in (side, 1 - side, 2))
        offsets = np.arange(len(parents)) - np.repeat(np.cumsum(child_counts) - child_counts, child_counts)
        children = tree.first_child[parents] + offsets

        bounding_nodes = self._bounding_nodes[others, self._columns[parents]]
        common_values = self._value_sets[children] & self._value_sets[bounding_nodes]
        min_values, max_values = self._min_values[bounding_nodes], self._max_values[bounding_nodes]
        # On the monotone attribute itself, the child must reach the threshold that is crossed.
        is_crossed = tree.attribute[parents] == tree.attribute[splits]
        min_values[is_crossed] = tree.threshold[splits[is_crossed]]
        max_values[is_crossed] = np.nextafter(min_values[is_crossed], np.inf)
        is_in_range = np.maximum(self._min_values[children], min_values) <= np.minimum(
            self._max_values[children], max_values
        )
        is_bordering = is_in_range & (common_values & _KNOWN != 0) | ~is_crossed & (common_values & _MISSING != 0)
        return np.array([others, children, splits] if side else [children, others, splits])[:, is_bordering]


def compute_subtree_ranges(tree: Tree, values: Array) -> tuple[Array, Array]:
    """Return for each node of `tree` the least and the greatest of `values` among its subtree's leaves."""
    minima, maxima = np.where(tree.is_leaf, values, np.inf), np.where(tree.is_leaf, values, -np.inf)
    for level in reversed(list(tree.iterate_levels())):
        np.minimum.at(minima, tree.parent[level], minima[level].copy())
        np.maximum.at(maxima, tree.parent[level], maxima[level].copy())
    return minima, maxima


def _build_branch_sets(tree: Tree) -> Array:
    """Return for each node the set of values that its parent's split sends to it, apart from any threshold."""
    value_sets = [_KNOWN | _MISSING] * len(tree.attribute)
    branches = tree.branch.tolist()
    for node in np.flatnonzero(~tree.is_leaf).tolist():
        children, threshold = tree.get_children(node), tree.threshold[node]
        if np.isnan(threshold):
            known_sets = [sum(2 << code for code in tree.get_branch_codes(child)) for child in children]
        else:
            known_sets = [_KNOWN, _KNOWN if threshold < np.inf else 0]
        can_be_missing = tree.schema.attributes[tree.attribute[node]].transform.fill_value is None
        for child, value_set in zip(children, known_sets, strict=True):
            if branches[child] == tree.default_branch[node]:
                value_set |= _KNOWN & ~sum(known_sets)
            value_sets[child] = value_set | _MISSING * int(
                can_be_missing and branches[child] == tree.missing_branch[node]
            )
    return np.array(value_sets, np.int64 if max(map(abs, value_sets)) < 2**63 else object)

"""A trained tree, as flat arrays indexed by node. Used on the driver and on executors."""

import hashlib
import json
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from sparktree.model.batches import iterate_batches
from sparktree.model.classifier import Classifier, DecisionPolicy
from sparktree.model.schema import Schema
from sparktree.model.types import to_text

EPSILON = 1e-6
"""Weights and scores closer than this are equal."""

LEAF = -1
NO_BRANCH = -1

MISSINGNESS_THRESHOLD = math.inf
"""The threshold of the split `attribute is missing`: every value takes branch 0, and a missing value branch 1."""

MIN_PROBABILITY = EPSILON**5
"""The floor of a leaf's probability when the deciding rule is chosen: costs can select a class of probability 0."""

_MAX_TIE_WEIGHT = 1e7  # EPSILON divided by this is still far above the rounding error of a probability


@dataclass(frozen=True, eq=False)
class Tree(Classifier):
    """A decision tree. Nodes are in breadth-first order, so a node's children are adjacent and follow it.

    A split on a threshold has two children. A nominal split stores only its non-empty children, and any other value
    takes its `default_branch`. Without one, such a value is predicted as the split's node is; in a split with a branch
    per value, it then counts as an empty leaf.
    """

    kind_name, size_option = "tree", "max_leaves"
    first_node_number = 0
    has_ordered_rules = False

    schema: Schema
    attribute: NDArray[np.int32]  # the index of the split attribute, or LEAF
    threshold: NDArray[np.float64]  # NaN for a nominal split, or MISSINGNESS_THRESHOLD for either kind of attribute
    n_children: NDArray[np.int32]
    branch: NDArray[np.int32]  # the branch from the parent: a value's code, or 0 for <= and 1 for >
    class_counts: NDArray[np.float64]  # training weight per class, (node_count, class_count)
    gain: NDArray[np.float64]
    gain_ratio: NDArray[np.float64]
    missing_branch: NDArray[np.int32]  # of a row whose value is missing, or NO_BRANCH if it is divided among all
    default_branch: NDArray[np.int32]  # of a nominal value that has no branch of its own, or NO_BRANCH
    # The value codes of each branch of a subset split, by node index.
    category_subsets: dict[int, tuple[tuple[int, ...], ...]] = field(default_factory=dict)
    decision_policy: DecisionPolicy = field(default_factory=DecisionPolicy)
    fitted_probability: NDArray[np.float64] | None = None  # None if `probability` follows from `class_counts`
    fixed_class_indices: NDArray[np.int64] | None = None
    was_split: bool = False  # whether the root had a split before pruning; not stored

    def get_branch_codes(self, child: int) -> tuple[int, ...]:
        """Return the value codes that lead to `child`, whose parent has a nominal split."""
        subsets, branch = self.category_subsets.get(int(self.parent[child])), int(self.branch[child])
        return subsets[branch] if subsets else (branch,)

    @cached_property
    def first_child(self) -> NDArray[np.int64]:
        return np.cumsum(self.n_children, dtype=np.int64) - self.n_children + 1

    def get_children(self, node: int) -> range:
        first = int(self.first_child[node])
        return range(first, first + int(self.n_children[node]))

    @cached_property
    def parent(self) -> NDArray[np.int64]:
        """The parent index of each node. The root is its own parent."""
        return np.concatenate([[0], np.repeat(np.arange(len(self.attribute)), self.n_children)])

    def iterate_levels(self) -> Iterator[slice]:
        """Yield the slice of node indices at each depth below the root."""
        level = slice(0, 1)
        while width := int(self.n_children[level].sum()):
            level = slice(level.stop, level.stop + width)
            yield level

    @property
    def is_leaf(self) -> NDArray[np.bool_]:
        return np.equal(self.attribute, LEAF)

    @property
    def is_missingness_split(self) -> NDArray[np.bool_]:
        """The mask of the splits `attribute is missing`."""
        return np.equal(self.threshold, MISSINGNESS_THRESHOLD)

    @property
    def tested_attribute_indices(self) -> list[int]:
        return np.unique(self.attribute[~self.is_leaf]).tolist()

    @property
    def class_totals(self) -> NDArray[np.float64]:
        return self.class_counts[0]

    @cached_property
    def is_empty(self) -> NDArray[np.bool_]:
        return self.weight < EPSILON

    @cached_property
    def probability(self) -> NDArray[np.float64]:
        if self.fitted_probability is not None:
            return self.fitted_probability
        counts, smoothing = self._effective_class_counts, self.decision_policy.smoothing
        weights = counts.sum(axis=1, keepdims=True)
        fractions: NDArray[np.float64] = counts / weights
        for level in self.iterate_levels() if smoothing else ():
            fractions[level] = (counts[level] + smoothing * fractions[self.parent[level]]) / (
                weights[level] + smoothing
            )
        return fractions

    def select_class_indices(self) -> NDArray[np.int64]:
        is_smoothed = self.decision_policy.smoothing or self.fitted_probability is not None
        if self.decision_policy.is_cost_insensitive and not is_smoothed:
            return find_majority_classes(self._effective_class_counts)
        return compute_node_classes(
            self.decision_policy, self.probability, self._effective_class_counts.sum(axis=1), self.class_totals
        )

    @cached_property
    def branch_fraction(self) -> NDArray[np.float64]:
        """The fraction that each node receives of a row with no value for its parent's split."""
        # Under class weights, rounding can make the children's total differ from their parent's weight.
        weights = np.where(self.is_empty, 0.0, self.weight)
        sibling_totals = np.bincount(self.parent[1:], weights[1:], len(weights))[self.parent]
        # After a refit, all the children of a split can be empty. The first then receives the whole row.
        is_first_child = np.arange(len(weights)) == self.first_child[self.parent]
        return np.divide(weights, sibling_totals, out=is_first_child.astype(np.float64), where=sibling_totals > 0)

    @cached_property
    def tie_break_factor(self) -> NDArray[np.float64]:
        """The factor on each node's contribution to a blended probability. Ties go to the lowest node index."""
        return 1 - EPSILON * np.arange(len(self.attribute)) / len(self.attribute)

    @property
    def _effective_class_counts(self) -> NDArray[np.float64]:
        """`class_counts`, in which an empty node has those of its nearest ancestor that is not empty."""
        counts = self.class_counts.copy()
        for level in self.iterate_levels() if self.is_empty.any() else ():
            counts[level] = np.where(self.is_empty[level, None], counts[self.parent[level]], counts[level])
        return counts

    @cached_property
    def n_nodes(self) -> int:
        """The number of nodes, including empty leaves, as in C4.5."""
        branch_counts = np.array(
            [column.value_count if column.is_nominal else 2 for column in self.schema.attributes], dtype=np.int64
        )
        child_counts = np.where(self.attribute != LEAF, branch_counts[self.attribute], 0)
        child_counts[list(self.category_subsets)] = 2
        child_counts = np.where(self.missing_branch == NO_BRANCH, child_counts, self.n_children)
        return 1 + int(child_counts.sum())

    @cached_property
    def n_leaves(self) -> int:
        return self.n_nodes - int((self.attribute != LEAF).sum())

    @cached_property
    def depth(self) -> int:
        return sum(1 for _ in self.iterate_levels())

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the splits and leaf classes, by name and value rather than by code."""
        digest = hashlib.sha256()  # of one JSON list
        for batch_index, batch in enumerate(iterate_batches(self._iterate_node_keys())):
            digest.update(((", " if batch_index else "[") + json.dumps(batch)[1:-1]).encode())
        digest.update(b"]")
        return digest.hexdigest()[:32]

    def _iterate_node_keys(self) -> Iterator[object]:
        classes = [to_text(value) for value in self.schema.classes]
        values = [[to_text(value) for value in column.values or ()] for column in self.schema.attributes]
        branches, thresholds = self.branch.tolist(), self.threshold.tolist()
        for node, (attribute_index, class_index) in enumerate(
            zip(self.attribute.tolist(), self.class_indices.tolist(), strict=True)
        ):
            if attribute_index == LEAF:
                yield classes[class_index]
                continue
            column, children = self.schema.attributes[attribute_index], self.get_children(node)
            child_branches, value_texts = branches[children.start : children.stop], values[attribute_index]
            split_key: object
            if thresholds[node] == MISSINGNESS_THRESHOLD:
                split_key = None
            elif node in self.category_subsets:
                split_key = [[value_texts[code] for code in subset] for subset in self.category_subsets[node]]
            elif column.is_nominal:
                split_key = [value_texts[code] for code in child_branches]
            else:
                split_key = to_text(column.decode_threshold(thresholds[node]))
            fallback_branches = int(self.missing_branch[node]), int(self.default_branch[node])
            yield [
                column.name,
                split_key,
                *(child_branches.index(branch) for branch in fallback_branches if branch != NO_BRANCH),
            ]


def compute_weighted_entropies(counts: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the entropy in bits times the total weight of each row of `counts`, (node_count, class_count)."""
    fractions = np.divide(counts, counts.sum(axis=1, keepdims=True), out=np.ones_like(counts), where=counts > 0)
    return -(counts * np.log2(fractions)).sum(axis=1)


def compute_node_classes(
    policy: DecisionPolicy,
    probability: NDArray[np.float64],
    weight: NDArray[np.float64],
    class_totals: NDArray[np.float64],
) -> NDArray[np.int64]:
    """Return the class index of each node, from `probability`, (node_count, class_count), and the nodes' `weight`.

    Class scores are scaled by `weight`, so that the tie tolerance is EPSILON of a row, not of the whole node.
    They are not scaled in two cases. Without `policy.exact_majority`, stored fingerprints and rule ids depend on
    the wider tolerance. With fractional `class_totals`, balanced class weights are rounded, and need it to tie.
    """
    has_rounded_weights = policy.class_weights and abs(class_totals - class_totals.round()).max() > EPSILON
    scale = weight.clip(1, _MAX_TIE_WEIGHT)[:, None] if policy.exact_majority and not has_rounded_weights else 1.0
    return find_majority_classes(policy.compute_class_scores(probability) * scale)


def find_majority_classes(weights: NDArray[np.float64]) -> NDArray[np.int64]:
    """Return the index of the greatest weight in each row of `weights`, (node_count, class_count).

    A later class must exceed the earlier ones by more than EPSILON.
    """
    max_weights = np.zeros(len(weights))
    class_indices = np.zeros(len(weights), dtype=np.int64)
    for class_index, class_weights in enumerate(weights.T):
        is_greater = class_weights - max_weights > EPSILON
        np.maximum(max_weights, class_weights * is_greater, out=max_weights)
        np.maximum(class_indices, class_index * is_greater, out=class_indices)
    return class_indices

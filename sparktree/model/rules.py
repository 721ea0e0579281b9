"""Extracts a model's rules, on the driver or on executors.

A tree has one rule per leaf, and one for the other values at each nominal split without a default branch. A large tree
is first split into chunks: small trees from which executors can extract consecutive rules independently.
"""

import hashlib
from collections.abc import Iterator, Sequence
from functools import cache, singledispatch
from itertools import compress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from sparktree.model import batches
from sparktree.model.classifier import Classifier, get_positive_index
from sparktree.model.conditions import (
    Condition,
    SetCondition,
    get_canonical_key,
    get_split_condition,
    intersect_conditions,
)
from sparktree.model.rule_set import RuleSet
from sparktree.model.tree import LEAF, NO_BRANCH, Tree
from sparktree.model.types import Value, to_text


class TreeChunk(NamedTuple):
    model: Classifier
    node_indices: NDArray[np.int64]  # each node's index in the full model
    is_included: NDArray[np.bool_]  # False for the path from the root and its side branches


@singledispatch
def iterate_chunks(model: Classifier) -> Iterator[TreeChunk]:
    """Yield the chunks of `model` in rule order. Only a large tree has more than one."""
    yield TreeChunk(model, np.arange(len(model.class_counts)), np.ones(len(model.class_counts), bool))


@iterate_chunks.register
def _iterate_tree_chunks(tree: Tree) -> Iterator[TreeChunk]:
    if len(tree.class_counts) <= batches.BATCH_SIZE:
        yield from iterate_chunks.dispatch(Classifier)(tree)
        return
    order = _compute_postorder(tree)
    for start in range(0, len(order), batches.BATCH_SIZE):
        yield _extract_chunk(tree, order[start : start + batches.BATCH_SIZE])


def _compute_postorder(tree: Tree) -> NDArray[np.int32]:
    """Return the node indices of `tree` in depth-first order, each after its descendants."""
    subtree_sizes, parent, levels = np.ones(len(tree.attribute), np.int32), tree.parent, list(tree.iterate_levels())
    for level in reversed(levels):
        np.add.at(subtree_sizes, parent[level], subtree_sizes[level].copy())
    positions = subtree_sizes - 1
    for level in levels:
        parents, offsets = parent[level], np.cumsum(subtree_sizes[level]) - subtree_sizes[level]
        positions[level] += (
            positions[parents] + 1 - subtree_sizes[parents] + offsets - offsets[tree.first_child[parents] - level.start]
        )
    order = np.empty_like(positions)
    order[positions] = np.arange(len(positions), dtype=np.int32)
    return order


def _extract_chunk(tree: Tree, included_nodes: NDArray[np.int32]) -> TreeChunk:
    root_path = [int(included_nodes[-1])]  # every other ancestor is in `included_nodes`
    while root_path[-1]:
        root_path.append(int(tree.parent[root_path[-1]]))
    split_nodes = np.union1d(root_path, included_nodes)
    split_nodes = split_nodes[tree.attribute[split_nodes] != LEAF]
    child_counts = tree.n_children[split_nodes]
    children = np.repeat(
        tree.first_child[split_nodes] - np.cumsum(child_counts) + child_counts, child_counts
    ) + np.arange(child_counts.sum())
    nodes = np.append(0, children)
    is_split = np.isin(nodes, split_nodes)
    split_indices = zip(np.flatnonzero(is_split).tolist(), split_nodes.tolist(), strict=True)
    chunk_tree = Tree(
        tree.schema,
        attribute=np.where(is_split, tree.attribute[nodes], LEAF),
        n_children=tree.n_children[nodes] * is_split,
        category_subsets={
            index: tree.category_subsets[node] for index, node in split_indices if node in tree.category_subsets
        },
        decision_policy=tree.decision_policy,
        threshold=tree.threshold[nodes],
        branch=tree.branch[nodes],
        class_counts=tree.class_counts[nodes],
        gain=tree.gain[nodes],
        gain_ratio=tree.gain_ratio[nodes],
        missing_branch=tree.missing_branch[nodes],
        default_branch=tree.default_branch[nodes],
        fitted_probability=None if tree.fitted_probability is None else tree.fitted_probability[nodes],
        fixed_class_indices=None if tree.fixed_class_indices is None else tree.fixed_class_indices[nodes],
    )
    return TreeChunk(chunk_tree, nodes, np.isin(nodes, included_nodes))


_RulePath = tuple[int, tuple[Condition, ...]]  # a rule's node and conditions


class Rule(NamedTuple):
    id: str
    node_index: int  # a leaf, a nominal split (for values without a branch), or an index in a rule set
    conditions: tuple[Condition, ...]  # one per attribute, in the order first tested
    prediction: Value
    class_counts: Sequence[float]
    support: float
    errors: float
    confidence: float
    lift: float
    positive_rate: float | None  # the probability of the positive class; None if the model has no positive class
    positive_lift: float | None  # `positive_rate` divided by that class's share of the training weight


class RuleIds(NamedTuple):
    """The node index and id of each rule, in rule order. Prediction needs nothing else of the rules."""

    node_indices: NDArray[np.int64]
    ids: pa.StringArray


def compute_rule_ids(model: Classifier) -> RuleIds:
    """Return the ids of the rules of `model`, holding only one chunk of rules in memory."""
    nodes, ids = [], []
    for rules in map(extract_chunk_rules, iterate_chunks(model)):
        nodes.append(np.array([rule.node_index for rule in rules], np.int64))
        ids.append(pa.array([rule.id for rule in rules], pa.string()))
    return RuleIds(np.concatenate(nodes), pa.concat_arrays(ids))


def extract_rules(model: Classifier) -> list[Rule]:
    """Return the rules of `model`: a rule set's in match order, and a tree's in depth-first order.

    A tree's rules never overlap, and cover every row that no missing value divides among branches.
    """
    return [rule for rules in map(extract_chunk_rules, iterate_chunks(model)) for rule in rules]


def extract_chunk_rules(chunk: TreeChunk) -> list[Rule]:
    """Return the rules of the included nodes of `chunk`.

    `Rule` objects need about 50 times the memory of the node arrays, so callers should stream chunks.
    """
    model = chunk.model
    paths = list(_iterate_paths(model, chunk.is_included.tolist()))
    nodes = np.array([node for node, _ in paths], np.int64)
    is_leaf = model.is_leaf[nodes]
    class_indices = model.class_indices[nodes]
    positive_index = get_positive_index(model)
    node_metrics = np.column_stack(
        [
            model.weight[nodes] * is_leaf,
            model.errors[nodes] * is_leaf,
            *compute_rate_and_lift(model, nodes, class_indices),
            *(
                np.full((2, len(nodes)), None)
                if positive_index is None
                else compute_rate_and_lift(model, nodes, positive_index)
            ),
        ]
    ).tolist()
    node_counts = (model.class_counts[nodes] * is_leaf[:, None]).tolist()
    classes = [(value, to_text(value)) for value in model.schema.classes]
    get_key, node_indices = cache(get_canonical_key), chunk.node_indices.tolist()
    rules = []
    for (node, conditions), class_index, class_counts, metrics in zip(
        paths, class_indices.tolist(), node_counts, node_metrics, strict=True
    ):
        prediction, prediction_text = classes[class_index]
        rule_key = "\n".join([*sorted(map(get_key, conditions)), prediction_text])
        rule_id = hashlib.sha256(rule_key.encode()).hexdigest()[:16]
        rules.append(Rule(rule_id, node_indices[node], conditions, prediction, class_counts, *metrics))
    return rules


def compute_rate_and_lift(
    model: Classifier, node_indices: NDArray[np.int64], class_indices: NDArray[np.int64] | int
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the probability of `class_indices` at `node_indices`, and its ratio to the class's training share.

    The ratio is 1 for a class without training weight.
    """
    rates = model.probability[node_indices, class_indices]
    priors = model.class_totals[class_indices] / model.class_totals.sum()
    return rates, np.divide(rates, priors, out=np.ones(len(rates)), where=priors > 0)


@singledispatch
def _iterate_paths(model: Classifier, is_included: list[bool]) -> Iterator[_RulePath]:
    """Yield the node index and conditions of each rule of `model` whose node is set in `is_included`."""
    raise NotImplementedError


@_iterate_paths.register
def _iterate_rule_set_paths(rule_set: RuleSet, is_included: list[bool]) -> Iterator[_RulePath]:
    return compress(enumerate(rule_set.conditions), is_included)


@_iterate_paths.register
def _iterate_tree_paths(tree: Tree, is_included: list[bool]) -> Iterator[_RulePath]:
    attributes, branches = tree.attribute.tolist(), tree.branch.tolist()

    # A large tree repeats the same few nominal conditions. Sharing them lets each be formatted once.
    @cache
    def get_set_condition(attribute_index: int, codes: tuple[int, ...], negated: bool) -> SetCondition:
        column = tree.schema.attributes[attribute_index]
        return SetCondition(column, tuple(map(column.get_value, codes)), negated)

    stack: list[tuple[int, dict[int, Condition], bool]] = [(0, {}, False)]
    while stack:
        node, path, is_fallback = stack.pop()
        attribute_index = attributes[node]
        if is_fallback or attribute_index == LEAF:
            if is_included[node]:
                yield node, tuple(path.values())
        elif tree.schema.attributes[attribute_index].is_nominal and tree.missing_branch[node] == NO_BRANCH:
            children = tree.get_children(node)
            subsets = tree.category_subsets.get(node) or [(code,) for code in branches[children.start : children.stop]]
            codes = tuple(sorted(code for subset in subsets for code in subset))
            fallback = get_set_condition(attribute_index, codes, True)
            if isinstance(previous := path.get(attribute_index), SetCondition):  # an ancestor splits on this attribute
                branch_values = set(fallback.values)
                fallback = SetCondition(
                    fallback.column, tuple(value for value in previous.values if value not in branch_values)
                )
            stack += [(node, path | {attribute_index: fallback}, True)] if fallback.values else []
            stack += [
                (child, path | {attribute_index: get_set_condition(attribute_index, subset, False)}, False)
                for child, subset in zip(children[::-1], subsets[::-1], strict=True)
                if is_included[child] or attributes[child] != LEAF
            ]
        else:
            for child in tree.get_children(node)[::-1]:
                condition, previous = get_split_condition(tree, child), path.get(attribute_index)
                condition = intersect_conditions(previous, condition) if previous else condition
                stack.append((child, path | {attribute_index: condition}, False))

"""Writes a tree as SQL expressions, bottom-up. The size of each is linear in the tree's. Runs on the driver."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparktree.export.sql_dialects import SqlWriter
from sparktree.export.sql_layout import compute_sum_depth, format_case, format_extremum, format_sum
from sparktree.model.conditions import SetCondition, get_branch_condition
from sparktree.model.tree import LEAF, MIN_PROBABILITY, NO_BRANCH, Tree

# A smaller probability changes no prediction, and PostgreSQL raises an error on underflow.
_NEGLIGIBLE_PROBABILITY = 1e-100
_UNREACHABLE_COST = 2**62


class _SplitSql(NamedTuple):
    missing_condition: str | None  # None if missing values are filled, or all follow one branch
    branches: list[tuple[str, int]]  # the (condition, node index) of each child
    other_values_condition: str | None  # matches the values that have no branch, and so end at this node


class _Case(NamedTuple):
    """A CASE that is not formatted yet, so that a parent's CASE can take over its clauses."""

    when_clauses: list[tuple[str, str]]
    else_value: str


class _Semiring(NamedTuple):
    """The operations that combine the leaves that a row reaches: a sum of products, or a minimum of sums."""

    zero: str
    one: str
    format_literal: Callable[[float], str]
    product_operator: str
    format_sum: Callable[[Sequence[str]], str]
    fold_constants: Callable[[Sequence[tuple[float, float]]], float]  # the sum of products of constant pairs


def find_unfilled_blended_splits(tree: Tree) -> NDArray[np.bool_]:
    """Return the mask of the splits of `tree` whose missing values are neither filled nor sent down one branch."""
    attributes = tree.schema.attributes
    unfilled_indices = [index for index, column in enumerate(attributes) if column.transform.fill_value is None]
    return np.isin(tree.attribute, unfilled_indices) & np.equal(tree.missing_branch, NO_BRANCH)


def _select_else_child(split: _SplitSql) -> int | None:
    """Return the child of `split` that needs no WHEN, or None if ELSE is for the values that have no branch.

    It is the child with the longest condition, which is usually the one that takes nulls or new categories.
    """
    if split.other_values_condition:
        return None
    if split.missing_condition:
        return split.branches[-1][1]
    return max((len(condition), child) for condition, child in split.branches)[1]


class TreeSqlBuilder:
    """Writes the SQL expressions that route a row through `tree`. `terminal_nodes` are the nodes that have a rule."""

    def __init__(self, tree: Tree, terminal_nodes: Sequence[int], writer: SqlWriter) -> None:
        self._tree, self._terminal_nodes, self._writer = tree, set(terminal_nodes), writer
        self._fractions, self._is_blended_split = tree.branch_fraction.tolist(), find_unfilled_blended_splits(tree)
        self._get_set_condition = cache(self._write_set_condition)
        # In reverse node order, so that children precede their parent.
        self._splits = {node: self._write_split(node) for node in np.flatnonzero(tree.attribute != LEAF)[::-1].tolist()}
        self.has_fractional_rows = any(split.missing_condition for split in self._splits.values())
        self.node_modulus = 10 ** len(str(len(tree.attribute)))  # see `write_deciding_node`

    def _write_set_condition(self, attribute_index: int, codes: tuple[int, ...], negated: bool) -> str:
        column = self._tree.schema.attributes[attribute_index]
        return self._writer.format_condition(SetCondition(column, tuple(map(column.get_value, codes)), negated))

    def _write_split(self, node: int) -> _SplitSql:
        tree, writer = self._tree, self._writer
        attribute_index = int(tree.attribute[node])
        column, children = tree.schema.attributes[attribute_index], tree.get_children(node)
        missing_condition = f"{writer.format_operand(column)} IS NULL" if self._is_blended_split[node] else None
        if column.is_nominal and tree.missing_branch[node] == NO_BRANCH:
            codes = [tree.get_branch_codes(child) for child in children]
            all_codes = tuple(chain.from_iterable(codes))
            other_condition = (
                self._get_set_condition(attribute_index, all_codes, True) if node in self._terminal_nodes else None
            )
            conditions = [self._get_set_condition(attribute_index, child_codes, False) for child_codes in codes]
        else:
            other_condition = None
            conditions = [writer.format_condition(get_branch_condition(tree, child)) for child in children]
        fractions = self._fractions[children.start : children.stop]
        if missing_condition and list(filter(None, fractions)) == [1.0]:
            # One child receives the whole of a row with a missing value, so the row is not blended here.
            index = fractions.index(1.0)
            conditions[index], missing_condition = f"({missing_condition} OR {conditions[index]})", None
        return _SplitSql(missing_condition, list(zip(conditions, children, strict=True)), other_condition)

    @property
    def depth(self) -> float:
        """The nesting depth of the SQL, in units of one binary split: a CASE, a product and an addition.

        A multiway split counts for more, because it nests more additions. Without blending, only CASEs nest.
        """
        depths: dict[int, int] = {}
        if not self.has_fractional_rows:
            for node, split in self._splits.items():
                else_child = _select_else_child(split)
                depths[node] = max(1, *(depths.pop(child, 0) + (child != else_child) for _, child in split.branches))
            return depths.get(0, 0)
        for node, split in self._splits.items():
            child_depths = [depths.pop(child) for _, child in split.branches if child in depths]
            has_leaf_term = len(child_depths) < len(split.branches) or split.other_values_condition is not None
            term_count = len(child_depths) + has_leaf_term
            depths[node] = max(child_depths, default=0) + 2 + max(compute_sum_depth(term_count), 1)
        return depths.get(0, 0) / 3

    def write_terminal_value(self, values: Mapping[int, str], null_if_missing: bool = False) -> str:
        """Return SQL for the entry of `values` of the node where a row ends.

        For a row that is blended, the result is null if `null_if_missing`, and otherwise arbitrary. The splits of an
        ELSE branch continue their parent's CASE.
        """
        cases = {node: _Case([], value) for node, value in values.items()}
        for node, split in self._splits.items():
            else_child = _select_else_child(split)
            else_case = cases.pop(node if else_child is None else else_child)
            branches = [(condition, cases.pop(child)) for condition, child in split.branches if child != else_child]
            when_clauses = [(condition, format_case(*case)) for condition, case in branches if case != else_case]
            if split.missing_condition and null_if_missing:
                when_clauses.insert(0, (split.missing_condition, "NULL"))
            cases[node] = _Case(when_clauses + else_case.when_clauses, else_case.else_value)
        return format_case(*cases[0])

    def write_probability(self, class_index: int) -> str:
        """Return SQL for the probability of `class_index`, averaged over the nodes reached by row fraction."""
        format_double, probabilities = self._writer.format_double, self._tree.probability[:, class_index].tolist()
        node_values = {
            node: probabilities[node] for node in self._terminal_nodes if probabilities[node] > _NEGLIGIBLE_PROBABILITY
        }
        semiring = _Semiring(
            zero="0",
            one="1",
            format_literal=format_double,
            product_operator="*",
            format_sum=format_sum,
            fold_constants=lambda pairs: sum(edge * leaf for edge, leaf in pairs),
        )
        return self._write_leaf_aggregate(semiring, self._fractions, node_values) or format_double(0.0)

    def write_deciding_node(self, class_index: int) -> str:
        """Return SQL for an integer that, modulo `node_modulus`, is the node that contributes most to `class_index`.

        The largest product is the smallest sum of negative logarithms. These are scaled to integer multiples of
        `node_modulus`, so that the low digits can hold the node index.
        """
        tree, probabilities = self._tree, self._tree.probability[:, class_index]
        # Halving makes every cost too large for a 32-bit literal, whose sums would overflow.
        costs = -np.log(np.maximum(probabilities, MIN_PROBABILITY) * tree.tie_break_factor / 2)
        max_cost = costs.max() + math.log(tree.weight[0] / tree.weight[~tree.is_empty].min())
        scale = _UNREACHABLE_COST // self.node_modulus / (max_cost + 1)
        # Without a cost matrix, a reached node has a positive probability for the predicted class, so zeros never win.
        candidates = [
            node for node in self._terminal_nodes if probabilities[node] or not tree.decision_policy.is_cost_insensitive
        ]
        node_values = {node: round(costs[node] * scale) * self.node_modulus + node for node in candidates}
        edge_values = [
            round(-math.log(fraction) * scale) * self.node_modulus if fraction else 0 for fraction in self._fractions
        ]
        semiring = _Semiring(
            zero=str(_UNREACHABLE_COST),
            one="0",
            format_literal=str,
            product_operator="+",
            format_sum=partial(format_extremum, self._writer.least_function),
            fold_constants=lambda pairs: min(edge + leaf for edge, leaf in pairs),
        )
        return self._write_leaf_aggregate(semiring, edge_values, node_values) or "0"

    def _write_leaf_aggregate(
        self, semiring: _Semiring, edge_values: Sequence[float], node_values: Mapping[int, float]
    ) -> str | None:
        """Return SQL that combines `node_values` and `edge_values` in `semiring`, or None if no node has a value.

        A subtree is evaluated only for the rows that reach it.
        """
        subtree_sql: dict[int, str] = {}
        for node, split in self._splits.items():
            leaves = [
                (condition, child)
                for condition, child in split.branches
                if child in node_values and child not in self._splits
            ]
            subtrees = [(condition, child) for condition, child in split.branches if child in subtree_sql]
            when_clauses = [(condition, semiring.format_literal(node_values[leaf])) for condition, leaf in leaves]
            if split.other_values_condition and node in node_values:
                when_clauses.append((split.other_values_condition, semiring.format_literal(node_values[node])))
            constant_pairs = [(edge_values[leaf], node_values[leaf]) for _, leaf in leaves if self._fractions[leaf]]
            if split.missing_condition and constant_pairs:
                when_clauses.insert(
                    0, (split.missing_condition, semiring.format_literal(semiring.fold_constants(constant_pairs)))
                )
            terms = []
            for condition, child in subtrees:
                child_sql = subtree_sql.pop(child)
                if split.missing_condition and self._fractions[child]:
                    factor = self._writer.format_conditional(
                        split.missing_condition, semiring.format_literal(edge_values[child]), semiring.one
                    )
                    child_value = self._writer.format_conditional(
                        f"{split.missing_condition} OR {condition}", child_sql, semiring.zero
                    )
                    terms.append(f"{factor} {semiring.product_operator} {child_value}")
                else:
                    terms.append(self._writer.format_conditional(condition, child_sql, semiring.zero))
            if when_clauses or terms:
                subtree_sql[node] = semiring.format_sum(
                    [format_case(when_clauses, semiring.zero), *terms] if when_clauses else terms
                )
        return subtree_sql.get(0)

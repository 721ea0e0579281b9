"""Formats models, importances and a store's history for the terminal. Runs on the driver."""

import heapq
from collections.abc import Iterator, Sequence
from functools import singledispatch
from typing import Any, NamedTuple

import numpy as np

from sparktree.export.rule_text import (
    MAX_PRINTED_VALUES,
    format_condition,
    format_flag_rates,
    format_positive_class,
    format_rate,
    format_rule_texts,
)
from sparktree.model.classifier import Classifier, get_positive_index
from sparktree.model.conditions import get_branch_condition
from sparktree.model.flag_rates import RATE_KEYS, RuleFlagRates, compute_flag_rates, compute_total_flag_rates
from sparktree.model.importance import AttributeImportance
from sparktree.model.rule_set import RuleSet, is_flag_model
from sparktree.model.rules import Rule, compute_rate_and_lift, extract_chunk_rules, extract_rules, iterate_chunks
from sparktree.model.tree import LEAF, Tree
from sparktree.progress import pluralize_count
from sparktree.results.formatting import format_number, format_percentage, format_table, format_value, format_weight

_MAX_RATE_COLUMN = 88  # printed rates are aligned, except on lines that are wider than this
_HIGHEST_RATE_COUNT = 5

ANY_RULE_NOTICE = "A row is flagged if it meets any rule."
FLAG_RATE_HEADINGS = ("rows", "flag rate", "precision", "recall", "cumulative flag rate", "precision", "recall")


def format_importance(importances: list[AttributeImportance]) -> str:
    """Return `importances` as a text table."""
    rows = [
        [format_value(name), f"{importance:.1%}", f"{usage:.1%}", f"{split_count:,}"]
        for name, importance, usage, split_count in importances
    ]
    return format_table([["attribute", "importance", "usage", "tests"], *rows])


@singledispatch
def format_summary(model: Classifier) -> str:
    """Return the label name and the size of `model`, on one line."""
    leaves = "leaf" if model.n_leaves == 1 else "leaves"
    return f"{format_value(model.schema.label.name)}: {model.n_leaves:,} {leaves}, depth {model.depth:,}"


@format_summary.register
def _format_rule_set_summary(rule_set: RuleSet) -> str:
    label_name, rule_count = format_value(rule_set.schema.label.name), len(rule_set.conditions) - 1
    if is_flag_model(rule_set):
        total_rates = format_flag_rates(compute_total_flag_rates(rule_set))
        return f"{label_name}: {pluralize_count(rule_count, 'flag rule')}; training {total_rates}"
    return f"{label_name}: {pluralize_count(rule_count, 'rule')} and a default"


class _PrintedLine(NamedTuple):
    text: str
    node_index: int | None = None  # the node whose rate of the positive class follows `text`


def format_model(model: Classifier, max_lines: int | None) -> str:
    """Return `model` as text, limited to the `max_lines` branches or rules with the most training weight.

    A model that estimates probabilities, or names a positive class, also shows that class's rate and lift. If lines are
    hidden, the rules with the highest rates follow, because those are seldom the largest.
    """
    if is_flag_model(model):
        return _format_flag_model(model, max_lines)
    lines, hidden_notice = _format_lines(model, max_lines)
    summary, texts, footer = format_summary(model), [line.text for line in lines], [hidden_notice] * bool(hidden_notice)
    policy, positive_index = model.decision_policy, get_positive_index(model)
    has_estimates = bool(policy.smoothing) or model.fitted_probability is not None
    if positive_index is not None and (has_estimates or policy.positive_index is not None):
        summary += _format_overall_rate(model)
        texts = _append_rates(model, lines, positive_index)
        footer += ["", _format_highest_rates(model, positive_index)] if hidden_notice else []
    return "\n".join([summary, *texts, *footer])


def _format_overall_rate(model: Classifier) -> str:
    base_rate = float(model.class_totals[get_positive_index(model)] / model.class_totals.sum())
    return f"; the overall rate of {format_positive_class(model)} is {format_percentage(base_rate)}"


def _format_flag_model(model: RuleSet, max_lines: int | None) -> str:
    """Return the first `max_lines` flag rules of `model` and its default, then a table of those rules' rates."""
    *flag_rules, default_rule = extract_rules(model)
    rules = [*flag_rules[:max_lines], default_rule]
    texts, width = format_rule_texts(model, rules, max_lines and MAX_PRINTED_VALUES), len(str(model.n_leaves))
    lines = [f"{rule.node_index + 1:>{width}}. {text}" for rule, text in zip(rules, texts, strict=True)]
    if hidden_count := model.n_leaves - len(rules):
        lines.insert(-1, f"({hidden_count:,} more rules are hidden)")
    rows = [
        [str(number), *format_flag_rate_cells(rates)]
        for number, rates in enumerate(compute_flag_rates(model)[:max_lines], 1)
    ]
    table = ["", format_table([["rule", *FLAG_RATE_HEADINGS], *rows], ())] if rows else []
    return "\n".join([format_summary(model) + _format_overall_rate(model), ANY_RULE_NOTICE, *lines, *table])


def format_flag_rate_cells(rates: RuleFlagRates) -> list[str]:
    """Return one flag rule's `rates` as the table cells under FLAG_RATE_HEADINGS."""
    return [format_weight(rates.own.weight), *map(format_percentage, rates.fractions)]


def _append_rates(model: Classifier, lines: list[_PrintedLine], positive_index: int) -> list[str]:
    """Return the text of `lines`, with the rate and lift of the class `positive_index` in an aligned column."""
    from rich.cells import cell_len  # executors import this module, and need not have rich

    texts, class_name = [line.text for line in lines], format_positive_class(model)
    widths = {index: cell_len(line.text) for index, line in enumerate(lines) if line.node_index is not None}
    column = max((width for width in widths.values() if width <= _MAX_RATE_COLUMN), default=0)
    node_indices = np.array([lines[index].node_index for index in widths], np.int64)
    rates, lifts = compute_rate_and_lift(model, node_indices, positive_index)
    for (index, width), rate, lift in zip(widths.items(), rates.tolist(), lifts.tolist(), strict=True):
        texts[index] += f"{' ' * (column - width)}  [{format_rate(class_name, rate, lift)}]"
    return texts


def _format_highest_rates(model: Classifier, positive_index: int) -> str:
    """Return a table of the rules of `model` with the highest rates of the class `positive_index`."""
    leaves = np.flatnonzero(model.is_leaf & (model.weight > 0))
    order = np.lexsort((-model.weight[leaves], -model.probability[leaves, positive_index]))
    top_nodes = leaves[order[:_HIGHEST_RATE_COUNT]].tolist()
    rules = [
        rule
        for chunk in iterate_chunks(model)
        if (is_included := chunk.is_included & np.isin(chunk.node_indices, top_nodes)).any()
        for rule in extract_chunk_rules(chunk._replace(is_included=is_included))
    ]
    rules.sort(key=lambda rule: top_nodes.index(rule.node_index))
    rows = [
        [format_percentage(rule.positive_rate), f"{rule.positive_lift:.2f}", format_weight(rule.support), text]
        for rule, text in zip(rules, format_rule_texts(model, rules, MAX_PRINTED_VALUES), strict=True)
    ]
    title = f"The rules with the highest rates of {format_positive_class(model)}"
    scope = ", among the rows that no earlier rule matches" if model.has_ordered_rules else ""
    return f"{title}{scope}:\n{format_table([['rate', 'lift', 'support', 'rule'], *rows], (3,))}"


@singledispatch
def _format_lines(model: Classifier, max_lines: int | None) -> tuple[list[_PrintedLine], str]:
    """Return the lines of at most `max_lines` branches or rules of `model`, and a notice if others are hidden."""
    raise NotImplementedError


@_format_lines.register
def _format_rule_set_lines(rule_set: RuleSet, max_lines: int | None) -> tuple[list[_PrintedLine], str]:
    """Each rule's line ends in (training weight/errors)."""
    rules = extract_rules(rule_set)
    top_rules = select_top_rules(rules, max_lines or len(rules))
    texts = format_rule_texts(rule_set, top_rules, max_lines and MAX_PRINTED_VALUES)
    width, hidden_count = len(str(len(rules))), len(rules) - len(top_rules)
    lines = [
        _PrintedLine(
            f"{rule.node_index + 1:>{width}}. {text} {_format_node_weights(rule_set, rule.node_index)}", rule.node_index
        )
        for rule, text in zip(top_rules, texts, strict=True)
    ]
    return lines, f"({hidden_count:,} lighter rules are hidden)" if hidden_count else ""


def select_top_rules(rules: list[Rule], rule_count: int) -> list[Rule]:
    """Return the `rule_count` `rules` with the most support, plus any default rule, in their original order."""
    supports = np.array([rule.support if rule.conditions else np.inf for rule in rules])
    top_indices = np.argsort(-supports, kind="stable")[: rule_count + int(np.isinf(supports).sum())]
    return [rules[index] for index in np.sort(top_indices).tolist()]


@_format_lines.register
def _format_tree_lines(tree: Tree, max_lines: int | None) -> tuple[list[_PrintedLine], str]:
    """A leaf's line ends in its class and (training weight/errors)."""
    if tree.attribute[0] == LEAF:
        return [_PrintedLine(_format_leaf(tree, 0))], ""
    is_shown = np.ones(len(tree.attribute), bool) if max_lines is None else select_top_nodes(tree, max_lines)
    lines, hidden_count = (
        list(_iterate_branch_lines(tree, is_shown, max_lines and MAX_PRINTED_VALUES)),
        (~is_shown).sum(),
    )
    return lines, f"({hidden_count:,} more branches are hidden at the lines with '...')" if hidden_count else ""


def select_top_nodes(tree: Tree, max_lines: int) -> np.ndarray:
    """Return a mask, of shape (node_count,), of the root and at most `max_lines` other nodes to show.

    Splits are expanded in descending order of weight. Except at the root, a split shows all of its children or none.
    """
    is_shown = np.zeros(len(tree.attribute), bool)
    is_shown[0] = True
    frontier = [(0.0, 0)]
    while frontier and max_lines:
        _, node_index = heapq.heappop(frontier)
        children = list(tree.get_children(node_index))
        if node_index == 0:
            children = heapq.nlargest(max_lines, children, key=lambda child: tree.weight[child])
        if len(children) <= max_lines:
            max_lines -= len(children)
            is_shown[children] = True
            for child in children:
                if tree.n_children[child]:
                    heapq.heappush(frontier, (-float(tree.weight[child]), child))
    return is_shown


def _iterate_branch_lines(tree: Tree, is_shown: np.ndarray, max_values: int | None) -> Iterator[_PrintedLine]:
    stack = [(child, 0) for child in reversed(tree.get_children(0)) if is_shown[child]]
    while stack:
        node_index, depth = stack.pop()
        line = "|   " * depth + format_condition(get_branch_condition(tree, node_index), max_values)
        if tree.attribute[node_index] == LEAF:
            yield _PrintedLine(f"{line}: {_format_leaf(tree, node_index)}", node_index)
        elif is_shown[tree.first_child[node_index]]:
            yield _PrintedLine(line)
            stack += [(child, depth + 1) for child in reversed(tree.get_children(node_index))]
        else:
            yield _PrintedLine(f"{line} ... ({format_weight(tree.weight[node_index])})", node_index)
    if not is_shown[tree.get_children(0)].all():
        yield _PrintedLine("...")


def _format_leaf(tree: Tree, node_index: int) -> str:
    return (
        f"{format_value(tree.schema.classes[tree.class_indices[node_index]])} {_format_node_weights(tree, node_index)}"
    )


def _format_node_weights(model: Classifier, node_index: int) -> str:
    errors = format_weight(model.errors[node_index])
    return f"({format_weight(model.weight[node_index])}{f'/{errors}' if errors != '0' else ''})"


def format_history(rows: Sequence[dict[str, Any]]) -> str:
    """Return a text table with one line for each of `rows`, the versions in a store's history."""
    rate_keys = (
        RATE_KEYS if all(key in rows[-1] for key in RATE_KEYS) else ("accuracy",)
    )  # accuracy says nothing of flag rules
    text_headings = ["", "status", "origin", "time (UTC)", "as of", "run"]
    number_headings = ["rows", "leaves", *(key.replace("_", " ") for key in rate_keys), "log loss"]
    table = [["version", *text_headings, *number_headings, ""]]
    for row in rows:
        notes = [f"restores version {row['restores']}"] * bool(row["restores"]) + ["cleaned up"] * (not row["kept"])
        # A refit is the usual case, and needs no explanation.
        has_origin_note = row["origin_reason"] and row["origin"] != "refit" and not row["restores"]
        table.append(
            [
                str(row["version"]),
                "current" * row["current"],
                row["status"],
                row["origin"],
                row["time"][:16].replace("T", " "),
                row["as_of"],
                format_value(row["run_id"]) if row["run_id"] else "",
                *(f"{row[name]:,}" for name in ("n_rows", "n_leaves")),
                *(format_number(row.get(key), ".2%") for key in rate_keys),
                format_number(row["log_loss"]),
                "; ".join(notes + (row["reasons"][:1] or [row["origin_reason"]] * bool(has_origin_note))),
            ]
        )
    return format_table(table, (*range(1, 1 + len(text_headings)), len(table[0]) - 1))

"""Renders the largest branches or rules of a model for a notebook. Runs on the driver.

The HTML has no script, and only inline styles.
"""

from collections.abc import Sequence
from functools import singledispatch
from html import escape

from sparktree.export.charts import OTHER_CLASSES_COLOR, compute_bar_segments, format_row_count, get_class_colors
from sparktree.export.rule_text import MAX_PRINTED_VALUES, format_condition, format_rule_texts
from sparktree.export.text import (
    ANY_RULE_NOTICE,
    FLAG_RATE_HEADINGS,
    format_flag_rate_cells,
    format_summary,
    select_top_nodes,
    select_top_rules,
)
from sparktree.model.classifier import Classifier, get_positive_index
from sparktree.model.conditions import get_branch_condition
from sparktree.model.flag_rates import compute_flag_rates
from sparktree.model.rule_set import RuleSet, is_flag_model
from sparktree.model.rules import extract_rules
from sparktree.model.tree import LEAF, Tree
from sparktree.results.formatting import format_percentage, format_value

MAX_LINES = 100
_EXPANDED_LINES = 30
_MAX_CHARACTERS = 600

_MUTED_STYLE = 'style="opacity:.65"'
_INDENT_STYLE = 'style="margin-left:.3em;padding-left:1em;border-left:1px solid #8884"'


def render_notebook_html(model: Classifier) -> str:
    """Return `model` as HTML, limited to the MAX_LINES branches or rules with the most training weight."""
    lines, hidden_count, item_noun = _render_lines(model, get_class_colors(len(model.schema.classes)))
    if hidden_count:
        lines.append(f"<div {_MUTED_STYLE}>{hidden_count:,} {item_noun} are hidden. model.text() has them all.</div>")
    # These classes keep Jupyter from typesetting the text between two dollar signs as math.
    attributes = 'class="tex2jax_ignore mathjax_ignore" style="line-height:1.7;overflow:auto;text-align:left"'
    summary = _truncate_and_escape(format_summary(model))
    return f"<div {attributes}><div><strong>{summary}</strong></div>{''.join(lines)}</div>"


@singledispatch
def _render_lines(model: Classifier, colors: list[str]) -> tuple[list[str], int, str]:
    """Return the HTML lines of `model`, the number of hidden items, and the plural noun for those items."""
    raise NotImplementedError


@_render_lines.register
def _render_tree_lines(tree: Tree, colors: list[str]) -> tuple[list[str], int, str]:
    is_shown, is_expanded = select_top_nodes(tree, MAX_LINES), select_top_nodes(tree, _EXPANDED_LINES)
    lines: list[str] = []
    stack: list[int | None] = [0]  # None closes the current split's list of branches
    while stack:
        node_index = stack.pop()
        if node_index is None:
            lines.append("</div></details>")
            continue
        condition = (
            format_condition(get_branch_condition(tree, node_index), MAX_PRINTED_VALUES) if node_index else "All rows"
        )
        html = _truncate_and_escape(condition)
        children = [child for child in tree.get_children(node_index) if is_shown[child]]
        if tree.attribute[node_index] == LEAF:
            html += f" &rarr; <strong>{_render_class_name(tree, tree.class_indices[node_index])}</strong>"
        elif not children:
            html += " &hellip;"
        statistics = f"<span {_MUTED_STYLE}>({_format_node_statistics(tree, node_index)}, node {node_index})</span>"
        line = f"{_render_class_bar(tree, node_index, colors)}{html} {statistics}"
        if children:
            start_tag = "<details open>" if is_expanded[children].any() else "<details>"
            lines.append(
                f'{start_tag}<summary style="display:list-item;cursor:pointer">{line}</summary><div {_INDENT_STYLE}>'
            )
            stack += [None, *reversed(children)]
        else:
            lines.append(f'<div style="margin-left:1.06em">{line}</div>')
    return lines, int((~is_shown).sum()), "lighter branches"


@_render_lines.register
def _render_rule_set_lines(rule_set: RuleSet, colors: list[str]) -> tuple[list[str], int, str]:
    if is_flag_model(rule_set):
        return _render_flag_lines(rule_set)
    rules = select_top_rules(extract_rules(rule_set), MAX_LINES)
    lines = [f"<div {_MUTED_STYLE}>The first rule that matches decides.</div>"]
    for rule, text in zip(rules, format_rule_texts(rule_set, rules, MAX_PRINTED_VALUES), strict=True):
        statistics = f"<span {_MUTED_STYLE}>({_format_node_statistics(rule_set, rule.node_index)})</span>"
        class_bar = _render_class_bar(rule_set, rule.node_index, colors)
        lines.append(f"<div>{class_bar}{rule.node_index + 1}. {_truncate_and_escape(text)} {statistics}</div>")
    return lines, len(rule_set.conditions) - len(rules), "lighter rules"


def _render_flag_lines(model: RuleSet) -> tuple[list[str], int, str]:
    """Render the first MAX_LINES flag rules of `model` and its default as a table."""

    def render_row(tag: str, text: str, cells: Sequence[str]) -> str:
        numbers = "".join(f'<{tag} style="text-align:right">{cell}</{tag}>' for cell in cells)
        return f'<tr><{tag} style="text-align:left">{text}</{tag}>{numbers}</tr>'

    *flag_rules, default_rule = extract_rules(model)
    rules = [*flag_rules[:MAX_LINES], default_rule]
    cells_by_rule = [*map(format_flag_rate_cells, compute_flag_rates(model)), [""] * len(FLAG_RATE_HEADINGS)]
    rows = [
        render_row("td", f"{rule.node_index + 1}. {_truncate_and_escape(text)}", cells_by_rule[rule.node_index])
        for rule, text in zip(rules, format_rule_texts(model, rules, MAX_PRINTED_VALUES), strict=True)
    ]
    table = f"<table>{render_row('th', 'rule', FLAG_RATE_HEADINGS)}{''.join(rows)}</table>"
    return [f"<div {_MUTED_STYLE}>{ANY_RULE_NOTICE}</div>", table], model.n_leaves - len(rules), "more rules"


def _render_class_name(model: Classifier, class_index: int) -> str:
    return _truncate_and_escape(format_value(model.schema.classes[class_index]))


def _format_node_statistics(model: Classifier, node_index: int) -> str:
    """Return the node's row count, and its probability of the positive class or else of its own class."""
    positive_index = get_positive_index(model)
    class_index = model.class_indices[node_index] if positive_index is None else positive_index
    rate = format_percentage(model.probability[node_index, class_index])
    return f"{format_row_count(model.weight[node_index])}, {rate} {_render_class_name(model, class_index)}"


def _render_class_bar(model: Classifier, node_index: int, colors: list[str]) -> str:
    (class_indices,), (fractions,) = compute_bar_segments(model.class_counts[node_index : node_index + 1])
    segments = "".join(
        f'<span style="width:{fraction:.2%};background:{colors[class_index]}"></span>'
        for class_index, fraction in zip(class_indices, fractions, strict=True)
        if fraction > 0
    )
    style = f"display:inline-flex;width:4em;height:.7em;margin-right:.6em;background:{OTHER_CLASSES_COLOR}"
    return f'<span style="{style}">{segments}</span>'


def _truncate_and_escape(text: str) -> str:
    """Return `text` escaped for HTML. A long text is truncated in the middle, because a rule ends with its class."""
    half = _MAX_CHARACTERS // 2
    return escape(text if len(text) <= _MAX_CHARACTERS else f"{text[:half]} … {text[-half:]}")

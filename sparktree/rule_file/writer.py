"""Exports a model as a rule file. Runs on the driver."""

import textwrap
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

import numpy as np
import tomlkit

from sparktree.errors import OptionError
from sparktree.export.sql_tree import find_unfilled_blended_splits
from sparktree.model.classifier import Classifier, get_positive_index, get_tested_columns
from sparktree.model.conditions import Condition, encode_condition
from sparktree.model.rules import Rule, extract_rules
from sparktree.model.schema import Column
from sparktree.model.tree import EPSILON, Tree, compute_weighted_entropies
from sparktree.model.types import to_json
from sparktree.options import MAX_RULES, ROW_FILTER_OPTIONS
from sparktree.results.formatting import format_percentage, format_value, format_weight
from sparktree.rule_file.attributes import create_plain_column, encode_attribute, is_prepared, omit_nulls
from sparktree.rule_file.sql_writer import ConditionWriter

_COMMENT_WIDTH = 110
_SPLIT_INFO_TOLERANCE = 1e-9
_MAX_TESTED_FRACTIONS = 1000


def format_rule_file(model: Classifier, stored_options: Mapping[str, Any]) -> str:
    """Return the rule file of `model`, which was trained with `stored_options`."""
    is_too_large = model.is_leaf.sum() > MAX_RULES + 1  # its rules are then not extracted
    rules = [] if is_too_large else [rule for rule in extract_rules(model) if rule.conditions]
    if is_too_large or len(rules) > MAX_RULES:
        raise OptionError(
            f"A rule file holds at most {MAX_RULES:,} rules, and this {model.kind_name} has more. "
            f"Train with a lower {model.size_option!r}, or export it as sql."
        )
    notices = [f"sparktree rules, from model {model.fingerprint}", *_list_notices(model, stored_options)]
    attributes = {column.name: column for column in get_tested_columns(model)}
    prepared_names = {name for name, column in attributes.items() if is_prepared(column, attributes)}
    sections = [
        "\n".join(map(_format_comment, notices)),
        _format_entries(_build_settings(model, stored_options)),
        *_format_rules(model, rules, prepared_names),
    ]
    if prepare := _select_row_steps(model, stored_options):
        sections.append(f"# The label's steps and the row filters of training.\n[prepare]\n{_format_entries(prepare)}")
    columns = [
        column if column.name in prepared_names else _remove_fitted_steps(column) for column in attributes.values()
    ]
    entries = {
        column.name: encode_attribute(column, model.schema.parse_hints) for column in (*columns, model.schema.label)
    }
    entries[model.schema.label.name].pop("values", None)  # they are under `classes`
    notice = "How training read and prepared each column. A rule may also use a column that is not listed here."
    sections.append(f"{_format_comment(notice)}\n[attributes]\n{_format_entries(entries)}")
    return "\n\n".join(sections) + "\n"


def _remove_fitted_steps(column: Column) -> Column:
    return create_plain_column(column.name, column.transform.remove_fitted_steps())


def _list_notices(model: Classifier, stored_options: Mapping[str, Any]) -> Iterator[str]:
    yield (
        "Edit, add or delete rules, then count them on a table: sparktree refit FILE DATA --out DIR. A row gets "
        "the class of the first rule that it satisfies, or else the default. `when` is SQL, so a missing value "
        "satisfies only a condition that says IS NULL."
    )
    if stored_options.get("where"):
        yield "Training used the option `where`, which is not stored. To count the same rows, give it to refit too."
    if isinstance(model, Tree) and (is_blending := find_unfilled_blended_splits(model)).any():
        names = ", ".join(
            format_value(model.schema.attributes[i].name) for i in np.unique(model.attribute[is_blending])
        )
        if _has_blended_rows(model, is_blending):
            raise OptionError(
                f"This tree divides a row with a missing value (of {names}) among several rules, which a rule file "
                "cannot express. Train it with fill='branch', or with rule_set."
            )
        yield (
            f"The tree divided a row with a missing value among its branches, which no training row needed. In this "
            f"file, a row gets the default if it lacks a value that its path tests: {names}."
        )


def _has_blended_rows(tree: Tree, is_blending: np.ndarray) -> bool:
    """Return whether a split in the mask `is_blending` may have divided a training row among its branches.

    The tree does not record that. But missing values count as one more branch in a split's information, which
    otherwise is the entropy of the branches' weights, unless pruning or a refit has changed those.
    """
    has_whole_counts = np.allclose(tree.class_counts, tree.class_counts.round(), rtol=0, atol=EPSILON)
    for node in np.flatnonzero(is_blending & ~tree.is_empty).tolist():
        weights = tree.weight[tree.get_children(node)]
        if not has_whole_counts and not _is_split_info_consistent(tree, node, weights, np.zeros(1)):
            return True
        if has_whole_counts and tree.gain[node] > 0:
            # Divided rows leave whole counts only if they are a multiple of 1 / divisor of each branch.
            divisor = np.gcd.reduce(weights.round().astype(np.int64))
            if _is_split_info_consistent(
                tree, node, weights, np.arange(1, min(divisor, _MAX_TESTED_FRACTIONS)) / divisor
            ):
                return True
    return False


def _is_split_info_consistent(tree: Tree, node: int, weights: np.ndarray, missing_fractions: np.ndarray) -> bool:
    """Return whether the gain ratio of `node` follows from its branches' `weights` and one of `missing_fractions`."""
    fractions = np.column_stack([np.outer(1 - missing_fractions, weights / weights.sum()), missing_fractions])
    gains = tree.gain_ratio[node] * compute_weighted_entropies(fractions)
    return bool(np.isclose(gains, tree.gain[node], rtol=_SPLIT_INFO_TOLERANCE, atol=0).any())


def _build_settings(model: Classifier, stored_options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the top-level keys of the file. A tree's default, which only an edit can expose, is its root's class."""
    classes, positive_index = list(map(to_json, model.schema.classes)), get_positive_index(model)
    weight = stored_options.get("weight")
    # Only the algorithm auto infers the type of the weights, as refit does.
    weight_type = stored_options.get("weight_type") or (
        None if stored_options.get("algorithm") == "auto" else "frequency"
    )
    return omit_nulls(
        {
            "label": model.schema.label.name,
            "classes": classes,
            "positive": None if positive_index is None else classes[positive_index],
            "weight": weight,
            "weight_type": weight and weight_type,
            "default": classes[model.class_indices[-1 if model.has_ordered_rules else 0]],
        }
    )


def _format_rules(model: Classifier, rules: list[Rule], prepared_names: set[str]) -> Iterator[str]:
    """Yield a `[[rules]]` table for each of `rules`, below a comment with its id and counts."""
    positive_index = get_positive_index(model)
    class_texts = list(map(format_value, model.schema.classes))

    @cache
    def format_prepared(condition: Condition) -> str:
        encoded = encode_condition(condition, to_json, to_json)
        return _format_entries({encoded.pop("attribute"): omit_nulls(encoded)})

    for number, (rule, when) in enumerate(zip(rules, ConditionWriter().format_predicates(rules), strict=True), 1):
        class_index = model.class_indices[rule.node_index] if positive_index is None else positive_index
        counts = f"{format_weight(rule.support)} rows"
        if rule.support:
            counts += f", {format_percentage(rule.class_counts[class_index] / rule.support)} {class_texts[class_index]}"
        entries = _format_entries({"when": when, "then": to_json(rule.prediction)})
        prepared = [
            format_prepared(condition) for condition in rule.conditions if condition.column.name in prepared_names
        ]
        yield f"# Rule {number}, id {rule.id}: {counts}\n[[rules]]\n{entries}" + (
            f"\nprepared = {{{', '.join(prepared)}}}" if prepared else ""
        )


def _select_row_steps(model: Classifier, stored_options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the steps of the option `prepare` that determine which rows are counted, and their classes."""
    selected = {}
    for name, steps in stored_options.get("prepare", {}).items():
        if name.casefold() == model.schema.label.name.casefold():
            selected[name] = steps
        elif steps.keys() & set(ROW_FILTER_OPTIONS):
            selected[name] = {step: steps[step] for step in (*ROW_FILTER_OPTIONS, "source") if step in steps}
    return omit_nulls(selected)


def _format_entries(entries: Mapping[str, Any]) -> str:
    """Return one line of TOML for each of `entries`."""
    return "\n".join(f"{tomlkit.key(key).as_string()} = {_format_value(value)}" for key, value in entries.items())


def _format_value(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{{', '.join(_format_entries({key: item}) for key, item in value.items())}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_format_value, value))}]"
    if isinstance(value, str) and '"' in value and value.isprintable() and "'''" not in value:
        return f"'''{value}'''"  # a literal string, in which SQL's quoted names need no escapes
    return tomlkit.item(value).as_string()


def _format_comment(text: str) -> str:
    return textwrap.fill(text, _COMMENT_WIDTH, initial_indent="# ", subsequent_indent="# ", break_on_hyphens=False)

"""Builds the rule table of rules.parquet, and formats it as CSV and JSON. Runs on the driver and on executors."""

import json
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from sparktree.export.csv_writer import escape_delimiters, format_csv
from sparktree.export.report.rule_data import RuleCandidates, select_rule_candidates
from sparktree.export.rule_text import format_rule_lines, format_rule_texts
from sparktree.export.sql_predicates import PredicateWriter
from sparktree.model.classifier import Classifier, get_positive_index
from sparktree.model.conditions import Condition, encode_condition, to_raw_condition
from sparktree.model.flag_rates import RULE_RATE_KEYS, compute_flag_rates
from sparktree.model.rules import Rule, TreeChunk, extract_chunk_rules
from sparktree.model.types import Value, to_arrow_type, to_json, to_text

FORMAT = "sparktree-rules"
VERSION = 3
"""Version 2 ends at `matches_missing`. Version 1 ends at `position`, and has no operators for missing values.

A lake mixes versions, so a new version only appends top-level columns. The struct in `conditions` must not change:
Spark cannot add a nested field to an existing Parquet catalog table.
"""

_SQL_NAME_OR_STRING = re.compile(r"(`[^`]*`)|'(?:[^'\\]|\\.)*'")

_CONDITION_TYPE = pa.struct(
    [
        ("attribute", pa.string()),
        ("operator", pa.string()),
        ("lower", pa.float64()),
        ("upper", pa.float64()),
        ("values", pa.list_(pa.string())),
    ]
)


def build_rule_table(rules: list[Rule], texts: list[str], model: Classifier) -> pa.Table:
    """Return the table of rules.parquet for `rules` of `model`. `texts` has the text of each rule."""
    # Rules share most of their conditions, so each is converted once.
    condition_indices: dict[Condition, int] = {}
    indices_by_rule = [
        [condition_indices.setdefault(condition, len(condition_indices)) for condition in rule.conditions]
        for rule in rules
    ]
    indices = pa.array(indices_by_rule, pa.list_(pa.int32()))
    structs = pa.array([_to_condition_struct(condition) for condition in condition_indices], _CONDITION_TYPE)
    matches_missing = pa.array(
        [to_raw_condition(condition).includes_missing for condition in condition_indices], pa.bool_()
    )

    # The predicates of the textbook algorithms, which do not cover missing values, keep their released text.
    covers_missing = model.fitted_probability is not None or any(c.includes_missing for c in condition_indices)
    predicate_writer = PredicateWriter(tests_integers_for_nan=covers_missing)

    def build_float_columns(*names: str) -> dict[str, pa.Array]:
        return {name: pa.array([getattr(rule, name) for rule in rules], pa.float64()) for name in names}

    columns = {
        "rule_id": pa.array([rule.id for rule in rules], pa.string()),
        "rule": pa.array(texts, pa.string()),
        "predicate": pa.array(predicate_writer.format_predicates(rules), pa.string()),
        "conditions": pa.ListArray.from_arrays(indices.offsets, structs.take(indices.values)),
        "prediction": pa.array([rule.prediction for rule in rules], to_arrow_type(model.schema.label.type)),
        **build_float_columns("support", "errors", "confidence", "lift"),
        "counts": pa.array([rule.class_counts for rule in rules], pa.list_(pa.float64())),
        "position": _make_positions(0, len(rules)),
        **build_float_columns("positive_rate", "positive_lift"),
        "matches_missing": pa.ListArray.from_arrays(indices.offsets, matches_missing.take(indices.values)),
        **_build_flag_rate_columns(rules, model),
    }
    header = _build_header(model, to_text)
    return pa.table(columns, metadata={"sparktree": json.dumps(header)})


def _build_flag_rate_columns(rules: list[Rule], model: Classifier) -> dict[str, pa.Array]:
    """Return the columns RULE_RATE_KEYS, which are null for each of `rules` that is not a flag rule."""
    if not (flag_rates := compute_flag_rates(model)):
        return dict.fromkeys(RULE_RATE_KEYS, pa.nulls(len(rules), pa.float64()))
    rows = [*(rates.fractions for rates in flag_rates), (None,) * len(RULE_RATE_KEYS)]
    return {
        key: pa.array([rows[rule.node_index][index] for rule in rules], pa.float64())
        for index, key in enumerate(RULE_RATE_KEYS)
    }


def _build_header(model: Classifier, encode_class: Callable[[Value], Any]) -> dict[str, Any]:
    classes, positive_index = list(map(encode_class, model.schema.classes)), get_positive_index(model)
    return {
        "version": VERSION,
        "label": model.schema.label.name,
        "classes": classes,
        "positive": None if positive_index is None else classes[positive_index],
    }


def shift_positions(table: pa.Table, offset: int) -> pa.Table:
    """Return `table` with its "position" column renumbered to follow `offset` earlier rules."""
    return table.set_column(table.schema.get_field_index("position"), "position", _make_positions(offset, len(table)))


def _make_positions(offset: int, rule_count: int) -> pa.Array:
    return pa.array(np.arange(offset + 1, offset + rule_count + 1, dtype=np.int32))


def _to_condition_struct(condition: Condition) -> dict[str, Any]:
    encoded = encode_condition(condition, lambda bound: float(condition.column.decode_threshold(bound)), to_text)
    return encoded | {"operator": condition.operator}


def format_rules_json(table: pa.Table, model: Classifier) -> str:
    """Return the rule `table` as JSON, with one rule on each line so that two exports can be diffed."""
    header_json = _dump_json({"format": FORMAT, **_build_header(model, to_json)}).removesuffix("}")
    return f'{header_json}, "rules": [\n' + ",\n".join(map(_dump_json, _to_json_rows(table))) + "\n]}\n"


def format_rules_csv(table: pa.Table) -> str:
    """Return the rule `table` as CSV. It starts with a byte-order mark, which Excel needs to detect UTF-8."""
    rows = _to_json_rows(table)
    for row in rows:
        row["predicate"] = _SQL_NAME_OR_STRING.sub(
            lambda match: match[1] or escape_delimiters(match[0]), row["predicate"]
        )
        if isinstance(row["prediction"], bool | float):
            row["prediction"] = to_text(row["prediction"])
    return "\ufeff" + format_csv(table.column_names, (row.values() for row in rows), "\r\n")


def _to_json_rows(table: pa.Table) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = table.to_pylist()
    for row in rows:
        row["prediction"] = to_json(row["prediction"])
        row["conditions"] = [
            {key: to_json(value) if isinstance(value, float) else value for key, value in condition.items()}
            for condition in row["conditions"]
        ]
    return rows


def _dump_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, allow_nan=False)


class SerializedRules(NamedTuple):
    """The contribution of one chunk of a model to rules.txt, rules.parquet and the report."""

    text: bytes
    table: pa.Table
    candidates: RuleCandidates


def serialize_chunk_rules(min_support: float, chunk: TreeChunk) -> SerializedRules:
    """Serialize the rules of `chunk`. Those with at least `min_support` are also candidates for the report."""
    rules = extract_chunk_rules(chunk)
    texts = format_rule_texts(chunk.model, rules)
    return SerializedRules(
        format_rule_lines(chunk.model, rules, texts).encode(),
        build_rule_table(rules, texts, chunk.model),
        select_rule_candidates(rules, min_support),
    )

"""Exports a model as a Python module with no dependencies. Runs on the driver.

The module is the source of python_runtime.py, followed by the model as a JSON literal.
"""

import json
from collections.abc import Iterator
from functools import singledispatch
from importlib import resources
from typing import Any

from sparktree.model.classifier import Classifier, get_tested_columns
from sparktree.model.conditions import Condition, encode_condition
from sparktree.model.rule_set import RuleSet
from sparktree.model.rules import Rule
from sparktree.model.schema import Column
from sparktree.model.serialization import encode_cleaning
from sparktree.model.tree import EPSILON, LEAF, MIN_PROBABILITY, NO_BRANCH, Tree
from sparktree.model.types import Value, to_json
from sparktree.text_parsing.token_types import NULL_TOKENS

_UNSEEN_CODE = -1

# JSON escapes every quote inside a string, so nothing in it can end the raw string.
_FOOTER_TEMPLATE = '''

MODEL = ExportedModel(r"""{}""")


def predict(row: Mapping[str, Any]) -> dict[str, Any]:
    """Return the prediction, probability (ordered as MODEL.classes) and rule_id of `row`, raw values by column name."""
    return MODEL.predict(row)
'''


def generate_python_module(model: Classifier, rules: list[Rule]) -> str:
    """Return the source of a module whose `predict(row)` applies `model` and reports the ids of `rules`."""
    columns, label, policy = get_tested_columns(model), model.schema.label, model.decision_policy
    nodes = list(_encode_nodes(model, {column.name: index for index, column in enumerate(columns)}))
    probability, class_indices = model.probability.tolist(), model.class_indices.tolist()
    for rule in rules:
        nodes[rule.node_index] |= {
            "rule_id": rule.id,
            "probability": probability[rule.node_index],
            "class": class_indices[rule.node_index],
        }
    header = {
        "fingerprint": model.fingerprint,
        "label": label.name,
        "label_type": label.type,
        "classes": list(map(to_json, model.schema.classes)),
        "losses": None if policy.is_cost_insensitive else policy.compute_loss_matrix(label.value_count).T.tolist(),
        "tolerance": EPSILON,
        "least_probability": MIN_PROBABILITY,
        "markers": NULL_TOKENS,
    }
    encode = json.JSONEncoder(ensure_ascii=False).encode
    entries = [f'"{key}": {encode(value)}' for key, value in header.items()]
    for key, items in (("attributes", map(_encode_transform, columns)), ("nodes", nodes)):
        entries.append(f'"{key}": [\n' + ",\n".join(map(encode, items)) + "\n]")
    runtime_source = resources.files("sparktree.export").joinpath("python_runtime.py").read_text("utf-8")
    return runtime_source + _FOOTER_TEMPLATE.format("{\n" + ",\n".join(entries) + "\n}")


def _get_value_codes(column: Column) -> dict[Value, int]:
    return {value: code for code, value in enumerate(column.values or ())}


def _encode_transform(column: Column) -> dict[str, Any]:
    """Return the JSON from which the runtime's `_AttributeReader` converts raw values of `column`."""
    transform, codes = column.transform, _get_value_codes(column)
    encoded: dict[str, Any] = {
        "source": transform.source,
        "type": transform.read_type,
        "value_type": transform.value_type,
    }
    if column.accepts_text and transform.read_type != "string":
        encoded["parses"] = True
    if transform.cleaning:
        encoded["cleaning"] = encode_cleaning(transform.cleaning)
    if transform.date_part:
        encoded |= {"part": transform.date_part, "zone": transform.time_zone}
    if transform.bins:
        encoded |= {
            "tops": transform.bins.upper_edges,
            "bands": [codes.get(label, _UNSEEN_CODE) for label in transform.bins.labels],
        }
    elif column.is_nominal:
        raw_codes, default_code = codes, _UNSEEN_CODE
        if value_map := transform.value_map:
            if value_map.default_target is not None:
                raw_codes, default_code = {}, codes.get(value_map.default_target, _UNSEEN_CODE)
            elif transform.value_type != "string":
                raw_codes = {}
            target_codes = (codes.get(target, _UNSEEN_CODE) for target in value_map.targets)
            raw_codes = raw_codes | dict(zip(value_map.values, target_codes, strict=True))
        encoded |= {"codes": [[to_json(value), code] for value, code in raw_codes.items()], "other": default_code}
    elif transform.integer_origin is not None:
        encoded["exact"] = True
    if isinstance(transform.fill_value, float) and not column.is_nominal:
        encoded["fill"] = column.decode_threshold(transform.fill_value)
    elif transform.fill_value is not None:
        encoded["fill"] = codes.get(transform.fill_value, _UNSEEN_CODE)
    return encoded


@singledispatch
def _encode_nodes(model: Classifier, attribute_indices: dict[str, int]) -> Iterator[dict[str, Any]]:
    """Yield the nodes of `model` as python_runtime.py reads them. `attribute_indices` numbers the tested attributes."""
    raise NotImplementedError


@_encode_nodes.register
def _encode_tree_nodes(tree: Tree, attribute_indices: dict[str, int]) -> Iterator[dict[str, Any]]:
    branch_fractions, branches = tree.branch_fraction.tolist(), tree.branch.tolist()
    is_missingness_split = tree.is_missingness_split
    for node_index, (attribute_index, tie_break_factor) in enumerate(
        zip(tree.attribute.tolist(), tree.tie_break_factor.tolist(), strict=True)
    ):
        if attribute_index == LEAF:
            yield {"handicap": tie_break_factor}
            continue
        column, children = tree.schema.attributes[attribute_index], tree.get_children(node_index)
        split: dict[str, Any] = {"attribute": attribute_indices[column.name], "first_child": children.start}
        child_branches, default_branch = branches[children.start : children.stop], tree.default_branch[node_index]
        if is_missingness_split[node_index]:
            split["codes"], default_branch = [], 0  # no value has a branch of its own
        elif column.is_nominal:
            split |= {"codes": [tree.get_branch_codes(child) for child in children], "handicap": tie_break_factor}
        else:
            split["threshold"] = column.decode_threshold(float(tree.threshold[node_index]))
        if default_branch != NO_BRANCH:
            split["default_child"] = child_branches.index(default_branch)
        if tree.missing_branch[node_index] == NO_BRANCH:
            yield split | {"fractions": branch_fractions[children.start : children.stop]}
        else:
            yield split | {"missing_child": child_branches.index(tree.missing_branch[node_index])}


@_encode_nodes.register
def _encode_rule_set_nodes(rule_set: RuleSet, attribute_indices: dict[str, int]) -> Iterator[dict[str, Any]]:
    codes = {column.name: _get_value_codes(column) for column in get_tested_columns(rule_set)}

    def encode_with_codes(condition: Condition) -> dict[str, Any]:
        column = condition.column

        def encode_value(value: Value) -> float:
            is_coded = column.is_nominal
            return codes[column.name][value] if is_coded else column.decode_threshold(column.encode_threshold(value))

        encoded = encode_condition(condition, column.decode_threshold, encode_value, "codes")
        return encoded | {"attribute": attribute_indices[column.name]}

    return ({"conditions": list(map(encode_with_codes, conditions))} for conditions in rule_set.conditions)

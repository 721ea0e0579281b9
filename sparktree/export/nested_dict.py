"""Converts a tree or flag rules to nested dictionaries. Runs on the driver."""

from functools import singledispatch
from itertools import compress
from typing import Any

from sparktree.errors import OptionError
from sparktree.export.rule_text import format_rule_texts
from sparktree.model.classifier import Classifier, get_positive_index
from sparktree.model.flag_rates import RATE_KEYS, RULE_RATE_KEYS, compute_flag_rates, compute_total_flag_rates
from sparktree.model.rule_set import is_flag_model
from sparktree.model.rules import extract_rules
from sparktree.model.tree import NO_BRANCH, Tree


@singledispatch
def to_nested_dict(model: Classifier) -> dict[str, Any]:
    """Return a tree's root with its descendants nested inside it, or flag rules with their rates. Raise otherwise."""
    if not is_flag_model(model):
        raise OptionError(f"A {model.kind_name} has no nodes. Use rules(), or export it as json.")
    rules, positive_index = extract_rules(model), get_positive_index(model)
    assert model.matched_counts is not None
    assert positive_index is not None
    counts_by_rule = [*model.matched_counts[:-1].tolist(), model.class_counts[-1].tolist()]
    *flag_rules, default_rule = (
        {"rule_id": rule.id, "rule": text, "class": rule.prediction, "weight": sum(counts), "counts": counts}
        for rule, text, counts in zip(rules, format_rule_texts(model, rules), counts_by_rule, strict=True)
    )
    return {
        "positive": model.schema.classes[positive_index],
        **dict(zip(RATE_KEYS, compute_total_flag_rates(model).fractions, strict=True)),
        "rules": [
            rule | dict(zip(RULE_RATE_KEYS, rates.fractions, strict=True))
            for rule, rates in zip(flag_rules, compute_flag_rates(model), strict=True)
        ],
        "default": default_rule,
    }


@to_nested_dict.register
def _convert_tree(tree: Tree) -> dict[str, Any]:
    classes = tree.schema.classes
    node_statistics = zip(
        tree.class_indices.tolist(), tree.weight.tolist(), tree.errors.tolist(), tree.class_counts.tolist(), strict=True
    )
    nodes: list[dict[str, Any]] = [
        {"class": classes[class_index], "weight": weight, "errors": errors, "counts": class_counts}
        for class_index, weight, errors, class_counts in node_statistics
    ]
    if tree.fitted_probability is not None:
        for node, probability in zip(nodes, tree.probability.tolist(), strict=True):
            node["probability"] = probability
    is_missingness_split = tree.is_missingness_split
    for node_index, node in compress(enumerate(nodes), ~tree.is_leaf):
        column = tree.schema.attributes[tree.attribute[node_index]]
        children_by_branch = {int(tree.branch[child]): nodes[child] for child in tree.get_children(node_index)}
        node.update(
            attribute=column.name, gain=float(tree.gain[node_index]), gain_ratio=float(tree.gain_ratio[node_index])
        )
        for key, branches in (("missing_child", tree.missing_branch), ("default_child", tree.default_branch)):
            if branches[node_index] != NO_BRANCH:
                node[key] = list(children_by_branch).index(branches[node_index])
        if is_missingness_split[node_index]:
            node.update(is_missingness_split=True, children=[children_by_branch[0], children_by_branch[1]])
        elif column.values is None:
            node.update(
                threshold=column.decode_threshold(float(tree.threshold[node_index])),
                children=[children_by_branch[0], children_by_branch[1]],
            )
        elif node_index in tree.category_subsets:
            node.update(
                groups=[list(map(column.get_value, group)) for group in tree.category_subsets[node_index]],
                children=[children_by_branch[0], children_by_branch[1]],
            )
        elif "default_child" in node:
            node.update(values=list(map(column.get_value, children_by_branch)), children=[*children_by_branch.values()])
        else:
            # The tree stores no child for a value that no training row had.
            children = [
                children_by_branch.get(code)
                or {"class": node["class"], "weight": 0.0, "errors": 0.0, "counts": [0.0] * len(classes)}
                for code in range(column.value_count)
            ]
            node.update(values=list(column.values), children=children)
    return nodes[0]

"""Builds the output column `rule`: the text of each row's rule. Runs on the driver and on executors."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparktree.arrays import Array
from sparktree.model.classifier import Classifier
from sparktree.model.conditions import SetCondition
from sparktree.model.rules import extract_rules
from sparktree.model.schema import Column
from sparktree.results.formatting import format_value


class RuleExplainer:
    """Adds a note to a rule's text for each value of a row that satisfies a condition without the text saying so.

    Those are an unseen category, and a missing value of an attribute that had none in training. Only a tree has them.
    """

    def __init__(self, model: Classifier, texts: Sequence[str], input_columns: Sequence[Column]) -> None:
        self._texts, self._input_columns = pa.array(texts, pa.string()), input_columns
        column_indices = {column.name: index for index, column in enumerate(input_columns)}
        admitting_rules: dict[tuple[int, str], list[int]] = defaultdict(list)
        for rule_index, rule in enumerate([] if model.has_ordered_rules else extract_rules(model)):
            for condition in rule.conditions:
                column_index = column_indices[condition.column.name]
                if condition.includes_missing and not condition.column.has_missing_values:
                    admitting_rules[column_index, "missing"].append(rule_index)
                if isinstance(condition, SetCondition) and condition.is_default_branch:
                    admitting_rules[column_index, "unseen"].append(rule_index)
        # The indices of the rules that need a note, by input column index and kind of value.
        self._admitting_rules = {key: np.array(indices) for key, indices in sorted(admitting_rules.items())}

    def explain_rows(self, rule_indices: Array, values: Array) -> pa.StringArray:
        """Return the text for each of `rule_indices`. `values` are decoded, of shape (column_count, row_count)."""
        texts = self._texts.take(rule_indices)
        for (column_index, kind), admitting_rules in self._admitting_rules.items():
            column, column_values = self._input_columns[column_index], values[column_index]
            needs_note = np.isnan(column_values) if kind == "missing" else column_values == column.value_count
            needs_note[needs_note] = np.isin(rule_indices[needs_note], admitting_rules)
            if needs_note.any():
                note = f"  [{format_value(column.name)}: the {kind} value takes the larger branch]"
                texts = pc.binary_join_element_wise(texts, pc.if_else(needs_note, note, ""), "")
        return texts

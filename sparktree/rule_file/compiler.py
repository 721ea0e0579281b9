"""Converts a rule file's rules to a `RuleSet`, given the columns that they compare. Runs on the driver.

A model's rule is an AND with one condition per attribute, so a `when` is expanded to its disjunctive normal form, and
gives one rule for each disjunct.
"""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import islice, product
from typing import NamedTuple

import numpy as np

from sparktree.errors import OptionError
from sparktree.model.classifier import Classifier, DecisionPolicy
from sparktree.model.conditions import Condition
from sparktree.model.rule_set import RuleSet
from sparktree.model.schema import Column, Schema
from sparktree.model.types import get_type_family, is_ordered
from sparktree.options import MAX_RULES
from sparktree.rule_file.literals import cast_literal
from sparktree.rule_file.reader import RuleFile, WrittenRule, locate_errors
from sparktree.rule_file.sql_parser import Comparison, Expression, Junction, Operand, iterate_comparisons
from sparktree.rule_file.value_sets import EMPTY_SET, FULL_SET, Boundary, ValueSet, combine_sets, to_conditions

log = logging.getLogger(__name__)

MAX_EXPANDED_RULES = 256
"""The most rules that the ORs of one `when` may expand to."""

_MAX_LISTED_RULES = 10

_Disjunct = dict[str, ValueSet]
"""An AND of sets that are neither empty nor full, by attribute name."""


class ClassIndices(NamedTuple):
    """The classes that a rule file names, as indices of the label's values."""

    rules: list[int]  # of each rule's `then`
    default: int
    positive: int | None


class CompiledRules(NamedTuple):
    rule_set: RuleSet  # its counts are placeholders
    rule_file: RuleFile
    rule_numbers: list[int]  # for each rule of `rule_set` but the default, the number of the rule that it comes from

    def warn_of_unused_rules(self, model: Classifier) -> None:
        """Warn of the file's rules that decide no row in `model`, which is `rule_set` after counting."""
        used_numbers = {number for number, weight in zip(self.rule_numbers, model.weight, strict=False) if weight}
        if unused_numbers := sorted(set(self.rule_numbers) - used_numbers):
            message = "%s: no row is decided by %s: the table has no such row, or an earlier rule takes them all."
            log.warning(message, self.rule_file.display_name, _format_rule_numbers(unused_numbers))


def compile_rules(
    rule_file: RuleFile, schema: Schema, columns: Mapping[Operand, Column], class_indices: ClassIndices
) -> CompiledRules:
    """Return the rules of `rule_file` as a rule set with `schema`. `columns` has the attribute of each operand."""
    expander, name, default_index = _RuleExpander(columns), rule_file.display_name, class_indices.default
    sources: dict[frozenset[Condition], tuple[tuple[Condition, ...], int]] = {}  # each distinct rule, and its number
    repeated_numbers = []
    for rule in rule_file.rules:
        with locate_errors(name, rule.number):
            expanded_rules = expander.expand_rule(rule)
            if len(sources) + len(expanded_rules) > MAX_RULES:
                raise OptionError(f"The ORs so far expand to over {MAX_RULES:,} rules. Remove some.")
        if () in expanded_rules:
            log.warning(
                "%s, rule %d: every row satisfies it, so it replaces the default and any later rule.", name, rule.number
            )
            default_index = class_indices.rules[rule.number - 1]
            break
        if not expanded_rules:
            log.warning("%s, rule %d: %s, so it is left out.", name, rule.number, _describe_contradiction(rule))
        elif all(frozenset(conditions) in sources for conditions in expanded_rules):
            repeated_numbers.append(rule.number)
        for conditions in expanded_rules:
            sources.setdefault(frozenset(conditions), (conditions, rule.number))
    if repeated_numbers:
        log.warning(
            "%s: an earlier rule has the conditions of %s, left out.", name, _format_rule_numbers(repeated_numbers)
        )

    rule_numbers = [number for _, number in sources.values()]
    rule_classes = [class_indices.rules[number - 1] for number in rule_numbers]
    positive_index = class_indices.positive
    is_flag_model = (
        len(set(rule_classes)) == 1 and rule_classes[0] != default_index and positive_index in (None, rule_classes[0])
    )
    counts = np.ones((len(sources) + 1, len(schema.classes)))
    rule_set = RuleSet(
        schema,
        (*(conditions for conditions, _ in sources.values()), ()),
        counts,
        DecisionPolicy(positive_index=rule_classes[0] if is_flag_model else positive_index),
        fixed_class_indices=np.array([*rule_classes, default_index], np.int64),
        matched_counts=counts if is_flag_model else None,
        is_from_rule_file=True,
    )
    return CompiledRules(rule_set, rule_file, rule_numbers)


def _format_rule_numbers(numbers: Sequence[int]) -> str:
    suffix = f" and {len(numbers) - _MAX_LISTED_RULES:,} more" * (len(numbers) > _MAX_LISTED_RULES)
    return f"rule{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers[:_MAX_LISTED_RULES]))}{suffix}"


def _list_column_names(expression: Expression) -> str:
    return ", ".join(dict.fromkeys(repr(term.operand.source) for term in iterate_comparisons(expression)))


def _describe_contradiction(rule: WrittenRule) -> str:
    names = _list_column_names(Junction(True, tuple(rule.terms)))
    return f"no values of {names} can satisfy it" if names else "no row can satisfy it (to test for NULL, use IS NULL)"


class _RuleExpander:
    """Expands rules. Equal conditions are one object, so that each is hashed and formatted once."""

    def __init__(self, columns: Mapping[Operand, Column]) -> None:
        self._columns = columns
        columns_by_name = {column.name: column for column in columns.values()}
        self._get_disjuncts = cache(self._expand_expression)
        self._get_conditions = cache(lambda name, value_set: to_conditions(value_set, columns_by_name[name]))

    def expand_rule(self, rule: WrittenRule) -> list[tuple[Condition, ...]]:
        """Return the conditions of each rule that `rule` expands to."""
        conjunction, expanded_rules = Junction(True, tuple(rule.terms)), list[tuple[Condition, ...]]()
        for disjunct in self._expand_expression(conjunction):
            combinations = product(*(self._get_conditions(*item) for item in disjunct.items()))
            expanded_rules += (
                (*rule.prepared_conditions, *conditions) for conditions in islice(combinations, MAX_EXPANDED_RULES + 1)
            )
            _check_expansion(expanded_rules, conjunction)
        return expanded_rules

    def _expand_expression(self, expression: Expression) -> list[_Disjunct]:
        if isinstance(expression, Comparison):
            column = self._columns[expression.operand]
            return _to_disjuncts(column.name, _to_value_set(expression, column))
        term_disjuncts = list(map(self._get_disjuncts, expression.terms))
        if not expression.is_conjunction:
            disjuncts = _merge_disjuncts([disjunct for disjuncts in term_disjuncts for disjunct in disjuncts])
            _check_expansion(disjuncts, expression)
            return disjuncts
        disjuncts = _intersect_disjuncts([term[0] for term in term_disjuncts if len(term) == 1])
        for term in (term for term in term_disjuncts if len(term) != 1):
            disjuncts = [merged for pair in product(disjuncts, term) for merged in _intersect_disjuncts(pair)]
            _check_expansion(disjuncts, expression)
        return disjuncts


def _check_expansion(rules: Sequence[object], expression: Expression) -> None:
    if len(rules) > MAX_EXPANDED_RULES:
        raise OptionError(
            f"The ORs on {_list_column_names(expression)} expand to over {MAX_EXPANDED_RULES} rules. "
            "Divide the rule, or add a part of the condition to the table as a column."
        )


def _to_value_set(comparison: Comparison, column: Column) -> ValueSet:
    _, operator, literals, negated, includes_missing = comparison
    if operator == "is" and get_type_family(column.type) == "number":  # a number is true unless it is 0
        literals, negated = (literals[0]._replace(text="false"),), literals[0].text == "true"
    values = [cast_literal(literal, column, operator) for literal in literals]
    if operator in ("in", "is"):
        return ValueSet.from_values(values, negated, includes_missing)
    if not is_ordered(column.type):
        raise OptionError(
            f"The column {column.name!r} has no order, so {operator} is not supported. List its values with IN."
        )
    boundary = Boundary(values[0], is_above=operator in ("<=", ">"))
    return ValueSet(operator.startswith("<") != negated, (boundary,), includes_missing)


def _to_disjuncts(name: str, value_set: ValueSet) -> list[_Disjunct]:
    return [] if value_set == EMPTY_SET else [{}] if value_set == FULL_SET else [{name: value_set}]


def _group_sets(disjuncts: Sequence[_Disjunct]) -> dict[str, list[ValueSet]]:
    sets_by_name = defaultdict(list)
    for disjunct in disjuncts:
        for name, value_set in disjunct.items():
            sets_by_name[name].append(value_set)
    return sets_by_name


def _intersect_disjuncts(disjuncts: Sequence[_Disjunct]) -> list[_Disjunct]:
    """Return a list of the AND of `disjuncts`, or an empty list if no row can satisfy it."""
    merged = {
        name: value_sets[0] if len(value_sets) == 1 else combine_sets(value_sets, is_intersection=True)
        for name, value_sets in _group_sets(disjuncts).items()
    }
    return [] if EMPTY_SET in merged.values() else [merged]


def _merge_disjuncts(disjuncts: Sequence[_Disjunct]) -> list[_Disjunct]:
    """Return the OR of `disjuncts`, in which those that test only one attribute are merged at the first of them."""
    pending_sets, united = _group_sets([disjunct for disjunct in disjuncts if len(disjunct) == 1]), []
    for disjunct in disjuncts:
        if len(disjunct) != 1:
            united.append(disjunct)
        elif value_sets := pending_sets.pop(name := next(iter(disjunct)), None):
            united += _to_disjuncts(name, combine_sets(value_sets, is_intersection=False))
    return [{}] if {} in united else united

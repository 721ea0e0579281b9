"""Reads and validates a rule file, without a table. Runs on the driver."""

import codecs
import re
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from sparktree.column_names import resolve_column_name
from sparktree.errors import OptionError, get_first_line, suggest_name
from sparktree.model.conditions import Condition
from sparktree.model.schema import Column
from sparktree.model.serialization import decode_condition
from sparktree.options import MAX_RULES, omit_none_values, override_options, parse_training_options
from sparktree.rule_file.attributes import decode_attribute, is_prepared
from sparktree.rule_file.sql_parser import Comparison, ConditionParser, Expression, Junction, iterate_comparisons
from sparktree.rule_file.sql_writer import ConditionWriter
from sparktree.storage.filesystem import PathOrUri, StoragePath

_OPTION_KEYS = ("label", "positive", "weight", "weight_type", "prepare")
_FILE_KEYS = (*_OPTION_KEYS, "default", "classes", "rules", "attributes")
_RULE_KEYS = ("when", "then", "prepared")
_DECODING_ERRORS = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError)


class WrittenRule(NamedTuple):
    """One `[[rules]]` table. A row satisfies it if it satisfies all of `terms` and `prepared_conditions`."""

    number: int  # counting from 1
    terms: list[Expression]
    prepared_conditions: list[Condition]
    raw_class: Any


@dataclass(frozen=True)
class RuleFile:
    display_name: str  # in messages
    raw_options: dict[str, Any]  # the keys that are training options
    raw_classes: list[Any]
    raw_default: Any
    rules: list[WrittenRule]
    attributes: dict[str, Column]  # as declared, by name; the label may be among them
    parse_hints: dict[str, dict[str, Any]]

    @property
    def label(self) -> str:
        return self.raw_options["label"]

    @cached_property
    def comparisons(self) -> dict[Comparison, int]:
        """Each distinct comparison of `rules`, with the number of the first rule that has it."""
        comparisons: dict[Comparison, int] = {}
        for rule in self.rules:
            for comparison in iterate_comparisons(Junction(True, tuple(rule.terms))):
                comparisons.setdefault(comparison, rule.number)
        return comparisons

    @cached_property
    def prepared_columns(self) -> list[Column]:
        """The prepared attributes that `rules` use."""
        names = {condition.column.name for rule in self.rules for condition in rule.prepared_conditions}
        return [column for name, column in self.attributes.items() if name in names]

    def merge_options(self, raw_options: Mapping[str, Any]) -> dict[str, Any]:
        """Return the file's training options, overridden by `raw_options`. Both must name the same label."""
        raw_options = omit_none_values(raw_options)
        if not resolve_column_name(str(label := raw_options.get("label", self.label)), [self.label]):
            raise OptionError(
                f"{self.display_name} predicts {self.label!r}, but option 'label' is {label!r}. Change one."
            )
        return override_options(self.raw_options, raw_options)


@contextmanager
def locate_errors(display_name: str, rule_number: int | None = None) -> Iterator[None]:
    """Prefix the message of an OptionError with the file `display_name`, and with any `rule_number`."""
    try:
        yield
    except OptionError as error:
        raise OptionError(f"{display_name}{f', rule {rule_number}' if rule_number else ''}: {error}") from None


def read_rule_file(location: PathOrUri) -> RuleFile:
    """Return the rule file at `location`. Raise StoreError if it cannot be read, and OptionError if it is invalid."""
    path = StoragePath(location)
    directory, name = path.split_path()
    content, display_name = directory.read_file(name), path.display_path
    with locate_errors(display_name):
        document = _parse_toml(content)
        _check_keys(document, _FILE_KEYS, ("label", "default"))
        raw_options = {key: document[key] for key in _OPTION_KEYS if key in document}
        raw_rules, raw_classes = document.get("rules", []), document.get("classes", [])
        if not (isinstance(raw_rules, list) and all(isinstance(raw_rule, dict) for raw_rule in raw_rules)):
            raise OptionError("Each rule must start with the line [[rules]], in double brackets.")
        if len(raw_rules) > MAX_RULES:
            raise OptionError(f"There are {len(raw_rules):,} rules, over the limit of {MAX_RULES:,}. Remove some.")
        for key, value_type in (("classes", list), ("attributes", dict), ("prepare", dict)):
            if not isinstance(document.get(key, value_type()), value_type):
                raise OptionError(f"Key {key!r} must be a {'list' if value_type is list else 'table'}. Correct it.")
        parse_training_options(raw_options)
        attributes, parse_hints = _decode_attributes(document.get("attributes", {}))
    rule_parser, rules = _RuleParser(attributes), []
    for number, raw_rule in enumerate(raw_rules, 1):
        with locate_errors(display_name, number):
            rules.append(rule_parser.parse_rule(number, raw_rule))
    return RuleFile(display_name, raw_options, raw_classes, document["default"], rules, attributes, parse_hints)


def _parse_toml(content: bytes) -> dict[str, Any]:
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))  # as Windows PowerShell redirects
    try:
        text = content.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeError:
        raise OptionError("The file is not UTF-8 text. Save it as UTF-8.") from None
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        line_match = re.search(r"at line (\d+)", str(error))
        preceding_lines = text.split("\n")[: int(line_match[1])] if line_match else []
        headers = [line.strip() for line in preceding_lines if line.lstrip().startswith("[")]
        is_in_rule = headers and headers[-1].startswith("[[rules]]")
        subject = (
            f"The file, in rule {sum(line.startswith('[[rules]]') for line in headers)}," if is_in_rule else "The file"
        )
        raise OptionError(
            f"{subject} is not valid TOML: {get_first_line(error)}. Put each value in double quotes, or in three "
            "single quotes if it contains double quotes."
        ) from None


def _check_keys(table: Mapping[str, Any], known_keys: tuple[str, ...], required_keys: tuple[str, ...]) -> None:
    for key in table:
        if key not in known_keys:
            advice = "Move it above the first [[rules]]." if key in _FILE_KEYS else suggest_name(key, known_keys)
            raise OptionError(f"Unknown key {key!r}. {advice}")
    for key in required_keys:
        if key not in table:
            position = " above the first [[rules]]" if key in _FILE_KEYS else ""
            raise OptionError(f"Key {key!r} is required. Add it{position}.")


def _decode_attributes(entries: Mapping[str, Any]) -> tuple[dict[str, Column], dict[str, dict[str, Any]]]:
    """Return the columns that `entries` declare, by name, and the parse hints of their sources."""
    attributes, parse_hints = {}, {}
    for name, entry in entries.items():
        try:
            attributes[name], column_hints = decode_attribute(name, entry)
        except _DECODING_ERRORS as error:
            raise OptionError(
                f"The entry {name!r} under [attributes] is invalid ({get_first_line(error)}). Restore or remove it."
            ) from None
        if column_hints:
            parse_hints[attributes[name].transform.source] = column_hints
    return attributes, parse_hints


class _RuleParser:
    """Parses the rules of a file that declares `attributes`."""

    def __init__(self, attributes: Mapping[str, Column]) -> None:
        self._parser, self._writer = ConditionParser(), ConditionWriter()
        self._prepared_columns = {
            name: (column, frozenset(column.values or ()))
            for name, column in attributes.items()
            if is_prepared(column, attributes)
        }
        self._prepared_cache: dict[tuple[str, str], tuple[Condition, list[Expression]]] = {}

    def parse_rule(self, number: int, raw_rule: Mapping[str, Any]) -> WrittenRule:
        """Return the rule `raw_rule`. `when` alone determines its rows.

        An entry of `prepared` replaces the terms of `when` that are its SQL. If they were edited, it is ignored.
        """
        _check_keys(raw_rule, _RULE_KEYS, ("when", "then"))
        if not isinstance(raw_rule["when"], str):
            raise OptionError(f"Key 'when' cannot be {raw_rule['when']!r}. Give SQL in quotes, such as \"dti > 0.45\".")
        terms, conditions = self._parser.parse_terms(raw_rule["when"]), []
        try:
            prepared = [
                self._decode_prepared(*item)
                for item in raw_rule.get("prepared", {}).items()
                if item[0] in self._prepared_columns
            ]
        except _DECODING_ERRORS as error:
            raise OptionError(f"Key 'prepared' is invalid ({get_first_line(error)}). Restore or remove it.") from None
        for condition, condition_terms in prepared:
            if all(term in terms for term in condition_terms):
                conditions.append(condition)
                for term in condition_terms:
                    terms.remove(term)
        return WrittenRule(number, terms, conditions, raw_rule["then"])

    def _decode_prepared(self, name: str, stored: Mapping[str, Any]) -> tuple[Condition, list[Expression]]:
        """Return the `stored` condition on the attribute `name`, and the terms of its SQL."""
        if (key := (name, repr(stored))) not in self._prepared_cache:
            condition = decode_condition(stored, *self._prepared_columns[name])
            self._prepared_cache[key] = condition, self._parser.parse_terms(self._writer.format_condition(condition))
        return self._prepared_cache[key]

"""Formats a condition as the SQL of a rule's `when`, which DuckDB can run too. Runs on the driver."""

from sparktree.export.sql_predicates import PredicateWriter
from sparktree.model.column_transform import ColumnTransform
from sparktree.model.schema import Column
from sparktree.model.types import Value
from sparktree.rule_file.literals import format_literal
from sparktree.rule_file.sql_parser import DATE_PART_FUNCTIONS, RuleDialect

_KEYWORDS = {
    *RuleDialect.Tokenizer.KEYWORDS,
    *RuleDialect.parser_class.NO_PAREN_FUNCTION_PARSERS,
    *map(str.upper, RuleDialect.generator_class.RESERVED_KEYWORDS),
}


class ConditionWriter(PredicateWriter):
    """Writes no cleaning, parsing or NaN test: a rule file's conditions apply to the values that the model reads."""

    def format_operand(self, column: Column) -> str:
        transform = column.transform
        source = self.quote_column(transform.source)
        if not transform.date_part:
            return source
        if transform.read_type == "timestamp":
            source += f" AT TIME ZONE {format_literal(transform.time_zone, 'string', 'in')}"
        return f"{DATE_PART_FUNCTIONS[transform.date_part]}({source})"

    def format_bound(self, operator: str, value: Value, transform: ColumnTransform) -> str:
        return f"{operator} {format_literal(value, transform.value_type, operator)}"

    def format_literal(self, value: Value, transform: ColumnTransform) -> str:
        return format_literal(value, transform.value_type, "in")

    def format_nan_test(self, operand: str, column: Column) -> None:
        return None

    def quote_column(self, name: str) -> str:
        is_plain = name.isascii() and name.isidentifier() and name.upper() not in _KEYWORDS
        return name if is_plain else '"' + name.replace('"', '""') + '"'

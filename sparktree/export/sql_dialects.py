"""The base SQL writer and those of Spark, DuckDB and PostgreSQL. Runs on the driver.

A writer formats names, literals, casts and function calls with sqlglot. The CASE expressions between them are assembled
as text, because they are the same in every dialect and sqlglot recurses on their depth.
"""

import datetime as dt
import math
import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Literal

from sqlglot import Dialect, ErrorLevel, exp
from sqlglot.errors import UnsupportedError

from sparktree.errors import OptionError, get_first_line
from sparktree.export.sql_layout import format_case
from sparktree.export.sql_predicates import PredicateWriter
from sparktree.model.column_transform import CleaningSteps, ColumnTransform
from sparktree.model.conditions import Condition, RangeBound, RawCondition
from sparktree.model.schema import Column
from sparktree.model.types import EPOCH, MAX_EXACT_INTEGER, TEMPORAL_TYPES
from sparktree.text_parsing.token_types import NULL_TOKENS

_SQL_TYPE_NAMES = {
    "int8": "tinyint",
    "int16": "smallint",
    "int32": "int",
    "int64": "bigint",
    "uint8": "smallint",
    "uint16": "int",
    "uint32": "bigint",
    "uint64": "decimal(20,0)",
    "float32": "float",
    "float64": "double",
    "string": "text",
    "timestamp": "timestamptz",
    "timestamp_ntz": "timestamp",
}
_MAX_COMPILED_BRANCHES = 40
_GLOBAL_REGEXP_REPLACE = "REGEXP_REPLACE({}, {}, {}, 'g')"
_TABLE_NAME_PART = re.compile(r'"(?:[^"]|"")+"|`(?:[^`]|``)+`|[^."`][^.]*')
_MICROSECOND = dt.timedelta(microseconds=1)

HelperScope = Literal["exclude", "lateral", "lateral_chain", "scalar_subquery"]
"""How a query keeps its helper columns out of the result; see `_QueryBuilder.build_sql` in sql_query.py."""


class SqlWriter(PredicateWriter):
    """The base class of all dialects. Its defaults come from the sqlglot dialect named `dialect`."""

    helper_scope: HelperScope = "exclude"
    least_function, greatest_function = "LEAST", "GREATEST"
    rounds_decimals_correctly = True  # whether a decimal is converted to the nearest double
    has_exact_text_casts = False  # whether a double survives a cast to text and back
    cast_ignores_spaces = False  # whether a cast ignores spaces around a number, a time or a boolean
    trim_function = "TRIM"
    subquery_template = "({})"
    nan_test_template = ""  # if empty, sqlglot writes the test
    type_names: Mapping[str, str] = {}  # the entries that differ from _SQL_TYPE_NAMES
    type_name_dialect: str | None = None  # the sqlglot dialect that parses type names; None is its base dialect
    regexp_replace_template, group_prefix = "REGEXP_REPLACE({}, {}, {})", "\\"

    def __init__(self, dialect: str) -> None:
        super().__init__()
        self.dialect = dialect
        # By attribute name, the helper column that holds its `format_input`. Set before any condition is formatted.
        self.input_columns: dict[str, str] = {}
        self._sqlglot_dialect = Dialect.get_or_raise(dialect)
        self._generator = self._sqlglot_dialect.generator(unsupported_level=ErrorLevel.RAISE)

    def check_column(self, column: Column) -> None:
        """Raise an OptionError if the dialect cannot read `column`, a tested attribute or the label, exactly."""

    @property
    def ignores_case(self) -> bool:
        """Whether the engine treats names that differ only in case as equal, even when they are quoted."""
        return self._sqlglot_dialect.NORMALIZATION_STRATEGY.name.startswith("CASE_INSENSITIVE")

    def generate_sql(self, expression: exp.Expr) -> str:
        """Return `expression` as SQL. Raise an OptionError if the dialect does not support it."""
        try:
            return self._generator.generate(expression, copy=False)
        except UnsupportedError as error:
            raise OptionError(
                f"This model cannot be written for {self.dialect} ({get_first_line(error)}). Choose another dialect."
            ) from None

    def get_raw_condition(self, condition: Condition) -> RawCondition:
        raw_condition = super().get_raw_condition(condition)
        ranges = raw_condition.ranges and [
            list(map(_adjust_bound_for_rounding, bounds)) for bounds in raw_condition.ranges
        ]
        return raw_condition._replace(ranges=ranges)

    def format_operand(self, column: Column) -> str:
        return self.input_columns.get(column.name) or super().format_operand(column)

    def get_parsed_type(self, transform: ColumnTransform) -> str | None:
        return super().get_parsed_type(transform) if self.has_exact_text_casts else transform.parsed_type

    def read_typed(self, source: str, column: Column) -> str:
        source_type = column.transform.source_type
        if source_type in TEMPORAL_TYPES:
            return self.cast_value(source, source_type)
        if source_type.startswith("decimal") and column.has_numeric_source and not self.rounds_decimals_correctly:
            return self.cast_value(self.cast_value(source, "string"), "float64")
        return source

    def trim_text(self, source: str, padding: str) -> str:
        """Return `source` without `padding`. Even a space is explicit, or some engines strip all whitespace."""
        return f"{self.trim_function}({self.cast_value(source, 'string')}, {self.format_string(padding)})"

    def parse_text(self, source: str, type_name: str, cleaning: CleaningSteps) -> str:
        """Return `source` as `type_name`. As in predict, text that is neither a value nor a null token is an error."""
        text = self.trim_text(source, cleaning.padding) if cleaning.padding else self.cast_value(source, "string")
        null_tokens = ", ".join(map(self.format_string, dict.fromkeys([*NULL_TOKENS, *cleaning.missing_texts])))
        # Where possible the source is cast directly, because a float32 that passes through text changes its value.
        is_cast_directly = self.cast_ignores_spaces and not (cleaning.rewrites or cleaning.padding.strip(" "))
        cast_input = source if is_cast_directly else self.rewrite_text(text, cleaning.rewrites)
        return self.parse_if(f"{text} NOT IN ({null_tokens})", cast_input, type_name)

    def format_input(self, column: Column) -> str:
        """Return the operand of `column`, with NaN converted to null."""
        operand = self.format_operand(column)
        nan_test = self.format_nan_test(operand, column)
        return f"CASE WHEN NOT {nan_test} THEN {operand} END" if nan_test else operand

    def parse_if(self, condition: str, text: str, type_name: str) -> str:
        """Return `text` parsed as `type_name` where `condition` holds, and null elsewhere."""
        return f"CASE WHEN {condition} THEN {self.parse_value(text, type_name)} END"

    def parse_value(self, text: str, type_name: str) -> str:
        return self.cast_value(text, type_name)

    def format_nan_test(self, operand: str, column: Column) -> str | None:
        if not self.can_be_nan(column) or column.name in self.input_columns:
            return None
        return self.nan_test_template.format(operand) or self.generate_sql(
            exp.IsNan(this=_to_verbatim_expression(operand))
        )

    def quote_column(self, name: str) -> str:
        return self.quote_qualified_name([name])

    def quote_identifier(self, name: str) -> str:
        return self.generate_sql(exp.to_identifier(name, quoted=True))

    def quote_table(self, table: str) -> str:
        """Return the dotted name `table` with every part quoted. Unquoted parts are folded to the engine's case."""
        parts = _TABLE_NAME_PART.findall(table)
        if ".".join(parts) != table:
            raise OptionError(f"Option 'table' cannot be {table!r}. Give a name such as risk.cases or \"my.cases\".")
        names = []
        for part in parts:
            if part[0] in '"`':
                names.append(part[1:-1].replace(part[0] * 2, part[0]))
            elif part.isidentifier() and not self.ignores_case:
                names.append(self._sqlglot_dialect.normalize_identifier(exp.to_identifier(part, quoted=False)).name)
            else:
                names.append(part)
        return self.quote_qualified_name(names)

    def quote_qualified_name(self, names: Sequence[str]) -> str:
        for name in names:
            if not name or "\0" in name:
                raise OptionError(f"The name {name!r} is empty or contains NUL, which SQL does not allow. Rename it.")
        return ".".join(map(self.quote_identifier, names))

    def cast_value(self, value: str, type_name: str) -> str:
        data_type = exp.DataType.build(self.get_type_name(type_name), dialect=self.type_name_dialect)
        return self.generate_sql(exp.Cast(this=_to_verbatim_expression(value), to=data_type))

    def get_type_name(self, type_name: str) -> str:
        return self.type_names.get(type_name) or _SQL_TYPE_NAMES.get(type_name, type_name)

    def format_conditional(self, condition: str, then: str, otherwise: str) -> str:
        """Return an expression that is `then` where `condition` holds, and `otherwise` elsewhere."""
        return format_case([(condition, then)], otherwise)

    def format_modulo(self, number: str, divisor: int) -> str:
        return self.generate_sql(exp.Mod(this=_to_verbatim_expression(number), expression=exp.Literal.number(divisor)))

    def exclude_columns(self, names: Sequence[str]) -> str:
        """Return a star that selects every column except `names`."""
        return self.generate_sql(exp.Star(except_=list(map(_to_verbatim_expression, names))))

    def wrap_column_expression(self, expression: str, prefix: str) -> str:
        """Return `expression` as it should appear in a select list. No input column's name starts with `prefix`."""
        return expression


class TranspiledSqlWriter(SqlWriter):
    """The base of every dialect except Spark's: sqlglot also writes its literals and date parts."""

    escaped_characters = r"[\x00-\x1f]"  # characters that are written as CHR(n)
    decimal_template = "{:f}"
    zone_names: Mapping[str, str] = {}  # replacements for the time zones that the engine would misread

    def extract_date_part(self, time: str, transform: ColumnTransform) -> str:
        local_time: exp.Expr = _to_verbatim_expression(time)
        if transform.read_type == "timestamp":
            zone = self.zone_names.get(transform.time_zone, transform.time_zone)
            local_time = exp.AtTimeZone(this=local_time, zone=exp.Literal.string(zone))
        if transform.date_part == "weekday":
            return self.generate_sql(exp.DayOfWeekIso(this=local_time))
        return self.generate_sql(
            exp.Extract(this=_to_verbatim_expression(str(transform.date_part).upper()), expression=local_time)
        )

    def format_string(self, text: str) -> str:
        expressions = [
            exp.Chr(expressions=[exp.Literal.number(ord(segment))]) if index % 2 else exp.Literal.string(segment)
            for index, segment in enumerate(re.split(f"({self.escaped_characters})", text))
            if segment or not text
        ]
        texts = list(map(self.generate_sql, expressions))
        return texts[0] if len(texts) == 1 else f"({self.concatenate_strings(texts)})"

    def concatenate_strings(self, texts: list[str]) -> str:
        operands = list(map(_to_verbatim_expression, texts))
        return self.generate_sql(exp.Concat(expressions=operands, coalesce=self._sqlglot_dialect.CONCAT_COALESCE))

    def format_double(self, number: float) -> str:
        if math.isfinite(number):
            return repr(number) if "e" in repr(number) else f"{number!r}e0"  # without an exponent it is a decimal
        return self.cast_value(f"'{Decimal(number)}'", "float64")

    def format_time(self, time: dt.date | dt.time, transform: ColumnTransform) -> str:
        return self.cast_value(f"'{time}'", transform.value_type)


class SparkSqlWriter(SqlWriter):
    """The Spark dialect. It has the literals and date parts of the rule table, but rejects invalid text."""

    has_exact_text_casts = cast_ignores_spaces = True
    trim_function, group_prefix = "BTRIM", "$"
    type_names: Mapping[str, str] = {"timestamp_ntz": "timestampntz"}

    def format_set_operand(self, operand: str, column: Column) -> str:
        # Spark turns a long IN list into a hash set, in which -0.0 differs from 0.0. Adding 0 normalizes it.
        return f"({operand} + 0D)" if self.is_float(column) else operand

    def parse_value(self, text: str, type_name: str) -> str:
        return (
            self.cast_value(f"'1970-01-01 ' || {text}", "timestamp_ntz")
            if type_name == "time"
            else self.cast_value(text, type_name)
        )

    def quote_qualified_name(self, names: Sequence[str]) -> str:
        quoted = super().quote_qualified_name(names)
        # Spark replaces ${...} even between backticks, where nothing can be escaped.
        return f"IDENTIFIER({self.format_string(quoted)})" if "${" in quoted else quoted

    def cast_value(self, value: str, type_name: str) -> str:
        # sqlglot would write TIME as TIMESTAMP.
        return f"CAST({value} AS TIME)" if type_name == "time" else super().cast_value(value, type_name)

    def format_conditional(self, condition: str, then: str, otherwise: str) -> str:
        """Use IF, because Spark's parser looks ahead through a whole CASE and needs gigabytes if it nests calls."""
        return f"IF({condition}, {then}, {otherwise})"

    def wrap_column_expression(self, expression: str, prefix: str) -> str:
        """Wrap a large `expression` in zip_with, which Spark interprets. Compiling it would exhaust memory."""
        if expression.count("WHEN ") + expression.count("IF(") <= _MAX_COMPILED_BRANCHES:
            return expression
        return f"zip_with(array(0), array(0), ({prefix}a, {prefix}b) -> {expression})[0]"


class DuckDBWriter(TranspiledSqlWriter):
    has_exact_text_casts = cast_ignores_spaces = True
    regexp_replace_template = _GLOBAL_REGEXP_REPLACE
    rounds_decimals_correctly = False
    type_names: Mapping[str, str] = {"uint8": "utinyint", "uint16": "usmallint", "uint32": "uint", "uint64": "ubigint"}
    type_name_dialect = "duckdb"  # the base dialect cannot parse the unsigned types


class PostgresWriter(TranspiledSqlWriter):
    escaped_characters = r"[\x00-\x1f\\]"  # the meaning of a backslash depends on standard_conforming_strings
    helper_scope: HelperScope = "lateral"
    has_exact_text_casts = cast_ignores_spaces = True
    trim_function, regexp_replace_template = "BTRIM", _GLOBAL_REGEXP_REPLACE
    subquery_template = "({} OFFSET 0)"  # prevents inlining, which would recompute a helper column at each use
    nan_test_template = "({} = CAST('NaN' AS DOUBLE PRECISION))"
    # PostgreSQL reads these names as abbreviations, which have no daylight saving time.
    zone_names: Mapping[str, str] = {
        "CET": "Europe/Brussels",
        "MET": "Europe/Brussels",
        "EET": "Europe/Athens",
        "WET": "Europe/Lisbon",
    }

    def get_raw_condition(self, condition: Condition) -> RawCondition:
        raw_condition = super().get_raw_condition(condition)
        # PostgreSQL text cannot contain NUL, so no row has such a value.
        return raw_condition._replace(values=tuple(value for value in raw_condition.values if "\0" not in str(value)))

    def format_string(self, text: str) -> str:
        if "\0" in text:
            raise OptionError(
                f"Dialect {self.dialect!r} cannot hold the class {text!r}. Rename it with the label's step 'map'."
            )
        return super().format_string(text)

    def format_double(self, number: float) -> str:
        return f"'{number!r}'::float8" if math.isfinite(number) else super().format_double(number)


def _to_verbatim_expression(sql: str) -> exp.Var:
    """Return a sqlglot node that generates `sql` unchanged."""
    return exp.Var(this=sql)


def _adjust_bound_for_rounding(bound: RangeBound) -> RangeBound:
    """Return `bound` moved to the last timestamp that rounds to the same double, so that SQL agrees with the model.

    The model compares microseconds since 1970 as doubles, which are inexact after the year 2255.
    """
    if not isinstance(timestamp := bound.value, dt.datetime):
        return bound
    microseconds = start = (timestamp.replace(tzinfo=None) - EPOCH) // _MICROSECOND
    step, extreme = (1, dt.datetime.max) if bound.operator in (">", "<=") else (-1, dt.datetime.min)
    limit = (extreme - EPOCH) // _MICROSECOND
    while (
        abs(microseconds) >= MAX_EXACT_INTEGER and microseconds != limit and float(microseconds + step) == float(start)
    ):
        microseconds += step
    return bound._replace(value=timestamp + (microseconds - start) * _MICROSECOND)

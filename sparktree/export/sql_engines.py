"""The SQL writers of ClickHouse, SQLite and the cloud warehouses. Runs on the driver.

ClickHouse's type names are written here, because sqlglot's choices lose microseconds and dates before 1970. SQLite has
only 64-bit integers, doubles and text, so its dates are ISO text. The tests cannot execute BigQuery, Redshift,
Snowflake or Trino, so those writers follow their engines' manuals.
"""

import datetime as dt
import math
import re
from collections.abc import Mapping
from decimal import Decimal

from sparktree.errors import OptionError
from sparktree.export.sql_dialects import PostgresWriter, SqlWriter, TranspiledSqlWriter
from sparktree.export.sql_predicates import PredicateWriter
from sparktree.model.column_transform import ColumnTransform
from sparktree.model.conditions import Condition, RawCondition
from sparktree.model.schema import Column
from sparktree.model.types import DATE_TYPES, Value, to_arrow_type

_CLICKHOUSE_TIMESTAMP_TYPE = "DateTime64(6, 'UTC')"
_CLICKHOUSE_TYPE_NAMES = {
    **{f"int{bits}": f"Int{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"UInt{bits}" for bits in (8, 16, 32, 64)},
    "float32": "Float32",
    "float64": "Float64",
    "string": "String",
    "date": "Date32",
    "time": "Time64(6)",
    "timestamp": _CLICKHOUSE_TIMESTAMP_TYPE,
    "timestamp_ntz": _CLICKHOUSE_TIMESTAMP_TYPE,
}
_CLICKHOUSE_DATE_PART_FUNCTIONS = {"hour": "toHour", "weekday": "toDayOfWeek", "month": "toMonth"}

_SQLITE_UNSUPPORTED_TYPES = ("uint64", "time", "timestamp", "timestamp_ntz")
_DOUBLE_DIGITS = 15  # decimal digits that survive a round trip through a double
_SNOWFLAKE_UNQUOTED_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_$]*")
_REDSHIFT_TEXT_TERMINATOR = "|"


class ClickHouseWriter(TranspiledSqlWriter):
    """ClickHouse has no naive timestamps, so a naive value is read as its column displays it and compared as UTC."""

    rounds_decimals_correctly = False
    has_exact_text_casts = True
    regexp_replace_template = "replaceRegexpAll({}, {}, {})"
    nan_test_template = "({0} != {0})"  # isNaN rejects decimals

    def trim_text(self, source: str, padding: str) -> str:
        if padding == " ":
            return f"trimBoth(toString({source}))"
        # With a custom character set, trimBoth strips single bytes, which corrupts multibyte characters.
        return self.rewrite_text(f"toString({source})", [(f"^[{padding}]+|[{padding}]+$", "")])

    def cast_value(self, value: str, type_name: str) -> str:
        if type_name == "timestamp_ntz":
            value = f"toString({value})"
        return f"CAST({value} AS Nullable({self.get_type_name(type_name)}))"

    def get_type_name(self, type_name: str) -> str:
        return _CLICKHOUSE_TYPE_NAMES.get(type_name) or type_name.capitalize()

    def parse_if(self, condition: str, text: str, type_name: str) -> str:
        """Parse a valid placeholder where `condition` is false, because ClickHouse may evaluate every CASE branch.

        The parsed text is not nullable, because a failed cast to a nullable type gives null instead of an error.
        """
        placeholder = "00:00" if type_name == "time" else "1970-01-01" if type_name in DATE_TYPES else "0"
        safe_text = self.format_conditional(condition, text, self.format_string(placeholder))
        return super().parse_if(condition, f"assumeNotNull({safe_text})", type_name)

    def parse_value(self, text: str, type_name: str) -> str:
        if type_name == "time":  # a direct cast reads 9:31 as minutes and seconds
            return self.cast_value(self.parse_value(f"'1970-01-01 ' || {text}", "timestamp"), "time")
        if type_name.startswith("timestamp"):
            return f"parseDateTime64BestEffort({text}, 6, 'UTC')"
        return f"CAST({text} AS {self.get_type_name(type_name)})"

    def extract_date_part(self, time: str, transform: ColumnTransform) -> str:
        if transform.read_type == "timestamp":
            time = f"toTimeZone({time}, {self.format_string(transform.time_zone)})"
        return f"{_CLICKHOUSE_DATE_PART_FUNCTIONS[str(transform.date_part)]}({time})"

    def format_time(self, time: dt.date | dt.time, transform: ColumnTransform) -> str:
        if isinstance(time, dt.datetime):
            return f"toDateTime64('{time.replace(tzinfo=None)}', 6, 'UTC')"
        return f"CAST('{time}' AS {self.get_type_name(transform.value_type)})"

    def format_decimal(self, number: Decimal) -> str:
        digits = f"{number:f}"  # as a bare literal, this would be a Float64
        return f"toDecimal256('{digits}', {len(digits.partition('.')[2])})"


class SQLiteWriter(TranspiledSqlWriter):
    helper_scope = "scalar_subquery"
    least_function, greatest_function = "MIN", "MAX"
    subquery_template = "({} LIMIT -1 OFFSET 0)"  # prevents flattening, which would repeat a helper at each use

    def check_column(self, column: Column) -> None:
        transform, type_name = column.transform, column.transform.source_type
        if transform.parsed_type:
            problem = "cannot reject text that is not a number or a time"
        elif type_name in _SQLITE_UNSUPPORTED_TYPES or (
            type_name.startswith("decimal") and to_arrow_type(type_name).precision > _DOUBLE_DIGITS
        ):
            problem = f"has no type {type_name}"
        elif transform.date_part:
            problem = f"is not supported for the step part={transform.date_part!r}"
        else:
            return
        raise OptionError(
            f"Dialect 'sqlite' {problem}, which column {transform.source!r} needs. "
            "Train on it as float64 or int64, choose dialect 'duckdb', or export the model as python."
        )

    def quote_identifier(self, name: str) -> str:
        """Quote `name` in backticks. In double quotes, a missing column would be read as a string literal."""
        return PredicateWriter.quote_column(self, name)

    def concatenate_strings(self, texts: list[str]) -> str:
        return " || ".join(texts)

    def format_double(self, number: float) -> str:
        return super().format_double(number) if math.isfinite(number) else "9e999" if number > 0 else "-9e999"

    def format_decimal(self, number: Decimal) -> str:
        return self.format_double(float(number))

    def format_nan_test(self, operand: str, column: Column) -> str | None:
        return None  # SQLite stores NaN as NULL


class _Int64LiteralWriter(TranspiledSqlWriter):
    """A dialect in which an integer literal beyond int64 is an error."""

    def format_literal(self, value: Value, transform: ColumnTransform) -> str:
        return super().format_literal(Decimal(value) if isinstance(value, int) and value >= 2**63 else value, transform)


class BigQueryWriter(_Int64LiteralWriter):
    decimal_template = "BIGNUMERIC '{:f}'"  # a bare literal would be a FLOAT64


class TrinoWriter(_Int64LiteralWriter):
    """The dialect of Trino and Athena."""

    helper_scope = "lateral_chain"  # Trino cannot decorrelate subqueries that are nested in a lateral join
    group_prefix = "$"
    decimal_template = "DECIMAL '{:f}'"
    # The default precision is milliseconds.
    type_names: Mapping[str, str] = {"time": "time(6)", "timestamp": "timestamptz(6)", "timestamp_ntz": "timestamp(6)"}

    def parse_value(self, text: str, type_name: str) -> str:
        # The cast accepts only a space between the date and the time.
        return self.cast_value(f"replace({text}, 'T', ' ')" if type_name.startswith("timestamp") else text, type_name)


class SnowflakeWriter(TranspiledSqlWriter):
    type_names: Mapping[str, str] = {"timestamp_ntz": "timestampntz"}  # a plain TIMESTAMP depends on a setting
    nan_test_template = "({} = 'NaN'::DOUBLE)"

    def quote_column(self, name: str) -> str:
        """Quote `name`, in upper case if it is a plain identifier, because Snowflake stores unquoted names so."""
        return super().quote_column(name.upper() if _SNOWFLAKE_UNQUOTED_NAME.fullmatch(name) else name)

    def format_double(self, number: float) -> str:
        return f"'{number!r}'::DOUBLE"  # a bare literal may be a fixed-point NUMBER, whose products are rounded


class RedshiftWriter(PostgresWriter):
    """Redshift ignores trailing spaces when it compares text, so both sides get a terminator."""

    helper_scope = "exclude"
    has_exact_text_casts = cast_ignores_spaces = False
    regexp_replace_template = SqlWriter.regexp_replace_template
    subquery_template = SqlWriter.subquery_template

    def format_operand(self, column: Column) -> str:
        operand = super().format_operand(column)
        is_text = column.transform.value_type == "string" and column.name not in self.input_columns
        return f"({operand} || '{_REDSHIFT_TEXT_TERMINATOR}')" if is_text else operand

    def get_raw_condition(self, condition: Condition) -> RawCondition:
        raw_condition = super().get_raw_condition(condition)
        values = tuple(
            value + _REDSHIFT_TEXT_TERMINATOR if isinstance(value, str) else value for value in raw_condition.values
        )
        return raw_condition._replace(values=values)

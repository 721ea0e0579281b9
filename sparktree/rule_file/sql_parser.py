"""Parses a rule's `when` into ANDs and ORs of comparisons, without knowing the columns' types. Runs on the driver.

NOT is pushed down to the comparisons. Each then states whether a missing value satisfies it, which removes the third
value of SQL's logic.
"""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from sqlglot import exp
from sqlglot.dialects.duckdb import DuckDB
from sqlglot.errors import ParseError, SqlglotError

from sparktree.errors import OptionError


class Operand(NamedTuple):
    """A column, or a part of its dates."""

    source: str
    date_part: str | None = None
    time_zone: str | None = None  # None without AT TIME ZONE


class Literal(NamedTuple):
    kind: str  # number, double (a number with an exponent), string, boolean, date, timestamp, timestamp_ntz or time
    text: str


class Comparison(NamedTuple):
    """`operand operator literals`, or its negation. A missing value satisfies it only if `includes_missing`."""

    operand: Operand
    operator: str  # <, <=, >, >=, "in", or "is" for the truth value of a boolean or a number
    literals: tuple[Literal, ...]  # "in" has any number, and the other operators have one
    negated: bool
    includes_missing: bool


class Junction(NamedTuple):
    """The AND or the OR of `terms`. An empty AND is true, and an empty OR is false."""

    is_conjunction: bool
    terms: tuple["Expression", ...]


Expression = Comparison | Junction

DATE_PART_FUNCTIONS = {"hour": "hour", "weekday": "isodow", "month": "month"}

_DATE_PARTS_BY_NODE = {exp.Hour: "hour", exp.DayOfWeekIso: "weekday", exp.Month: "month"}
_DATE_PARTS_BY_FIELD = {function: date_part for date_part, function in DATE_PART_FUNCTIONS.items()}
_OPERATORS = {exp.LT: "<", exp.LTE: "<=", exp.GT: ">", exp.GTE: ">=", exp.EQ: "in", exp.NEQ: "in"}
_REVERSED_OPERATORS = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "in": "in"}
_KINDS_BY_CAST = {
    "DATE": "date",
    "TIME": "time",
    "TIMESTAMPNTZ": "timestamp_ntz",
    "TIMESTAMPTZ": "timestamp",
    "DOUBLE": "double",
}
_TOKEN = re.compile(r"""(?i)'[^']*'|"[^"]*"|`[^`]*`|[()$;]|--|/\*|\b(?:and|or|between)\b""")
_MAX_QUOTED_LENGTH = 80


class RuleDialect(DuckDB):
    """DuckDB's SQL, in which backticks also quote a name."""

    class Tokenizer(DuckDB.Tokenizer):
        IDENTIFIERS = ['"', "`"]  # noqa: RUF012


class ConditionParser:
    """Parses conditions. The rules of a tree share most of their terms, so each distinct term is parsed once."""

    def __init__(self) -> None:
        self._dialect = RuleDialect()
        self._terms_by_sql: dict[str, tuple[Expression, ...]] = {}

    def parse_terms(self, sql: str) -> list[Expression]:
        """Return the expressions whose AND is the condition `sql`. Raise OptionError if it is not supported."""
        return [term for part in _split_conjunction(sql) for term in self._parse_part(part.strip())]

    def _parse_part(self, sql: str) -> tuple[Expression, ...]:
        if sql not in self._terms_by_sql:
            try:
                statements = self._dialect.parse(sql)
                if len(statements) != 1 or statements[0] is None:
                    raise OptionError("'when' must be one complete SQL condition, such as \"dti > 0.45\".")
                expression = _convert_predicate(statements[0], True, False)
            except SqlglotError as error:
                near = error.errors[0].get("highlight") if isinstance(error, ParseError) and error.errors else None
                raise OptionError(
                    f"{_shorten_sql(sql)} is not valid SQL{f' at {near!r}' if near else ''}. Check its parentheses, "
                    "and put text in 'single quotes' and a name with spaces in \"double quotes\"."
                ) from None
            except RecursionError:
                raise OptionError("'when' is nested too deeply. Remove some parentheses, or divide the rule.") from None
            self._terms_by_sql[sql] = _join_terms(True, [expression]).terms
        return self._terms_by_sql[sql]


def iterate_comparisons(expression: Expression) -> Iterator[Comparison]:
    if isinstance(expression, Comparison):
        yield expression
    else:
        for term in expression.terms:
            yield from iterate_comparisons(term)


def _split_conjunction(sql: str) -> list[str]:
    """Return the operands of the top-level ANDs of `sql`, or `[sql]` if only a full parse can tell them."""
    parts, start, depth, is_in_between = [], 0, 0, False
    for match in _TOKEN.finditer(sql):
        token = match[0].lower()
        depth += (token == "(") - (token == ")")
        if token in ("$", ";", "--", "/*") or (token == "or" and not depth):
            return [sql]
        if token == "and" and not depth and not is_in_between:
            parts.append(sql[start : match.start()])
            start = match.end()
        elif token in ("and", "between") and not depth:
            is_in_between = token == "between"
    return [*parts, sql[start:]]


def _join_terms(is_conjunction: bool, terms: list[Expression]) -> Junction:
    """Return the AND or the OR of `terms`, with any nested junction of the same kind flattened."""
    flattened: list[Expression] = []
    for term in terms:
        flattened += term.terms if isinstance(term, Junction) and term.is_conjunction == is_conjunction else [term]
    return Junction(is_conjunction, tuple(flattened))


def _convert_predicate(node: Any, expected: bool, accepts_null: bool) -> Expression:
    """Return the expression that holds where `node` evaluates to `expected` or, if `accepts_null`, to NULL."""
    node = _remove_parentheses(node)
    if node.args.get("negate"):
        expected = not expected
    if isinstance(node, exp.Not):
        return _convert_predicate(node.this, not expected, accepts_null)
    if isinstance(node, exp.And | exp.Or):
        terms = [_convert_predicate(term, expected, accepts_null) for term in node.flatten(unnest=False)]
        return _join_terms(isinstance(node, exp.And) == expected, terms)
    if isinstance(node, exp.Boolean | exp.Null):
        return Junction(accepts_null if isinstance(node, exp.Null) else node.this == expected, ())
    if isinstance(node, exp.Column):
        literal = Literal("boolean", str(expected).lower())
        return Comparison(_convert_operand(node, node), "is", (literal,), False, accepts_null)
    if isinstance(node, exp.Is) and isinstance(node.expression, exp.Boolean):  # never NULL
        return _convert_predicate(node.this, node.expression.this == expected, not expected)
    if isinstance(node, exp.Is) and isinstance(node.expression, exp.Null):
        return Comparison(_convert_operand(node.this, node), "in", (), not expected, expected)
    if isinstance(node, exp.Between) and not node.args.get("symmetric"):
        operand, bounds = (
            _convert_operand(node.this, node),
            _convert_literals([node.args["low"], node.args["high"]], node),
        )
        terms = [
            _create_comparison(operand, operator, [bound], expected, accepts_null)
            for operator, bound in zip((">=", "<="), bounds, strict=True)
        ]
        return _join_terms(expected, terms)
    if isinstance(node, exp.In) and node.expressions:
        operand = _convert_operand(node.this, node)
        return _create_comparison(operand, "in", _convert_literals(node.expressions, node), expected, accepts_null)
    if type(node) in _OPERATORS or isinstance(node, exp.NullSafeEQ | exp.NullSafeNEQ):
        return _convert_binary_comparison(node, expected, accepts_null)
    raise _create_unsupported_error(node)


def _convert_binary_comparison(node: Any, expected: bool, accepts_null: bool) -> Expression:
    operator, left, right = _OPERATORS.get(type(node), "in"), node.this, node.expression
    if not left.find(exp.Column):
        operator, left, right = _REVERSED_OPERATORS[operator], right, left
    operand, literals = _convert_operand(left, node), _convert_literals([right], node)
    expected = expected != isinstance(node, exp.NEQ | exp.NullSafeNEQ)
    if type(node) in _OPERATORS:
        return _create_comparison(operand, operator, literals, expected, accepts_null)
    if literals[0] is None:  # IS [NOT] DISTINCT FROM is never NULL
        return Comparison(operand, "in", (), not expected, expected)
    return _create_comparison(operand, operator, literals, expected, not expected)


def _create_comparison(
    operand: Operand, operator: str, literals: list[Literal | None], expected: bool, accepts_null: bool
) -> Expression:
    """Return `_convert_predicate` of one comparison. None in `literals` is NULL, which makes its own test NULL."""
    known_literals = tuple(filter(None, literals))
    comparison = Comparison(operand, operator, known_literals, not expected, accepts_null)
    if None not in literals:
        return comparison
    return _join_terms(not expected, [Junction(accepts_null, ()), *[comparison] * bool(known_literals)])


def _convert_operand(node: Any, predicate: Any) -> Operand:
    """Return the column or date part `node`. An error quotes `predicate`, the comparison that contains it."""
    node, time_zone = _remove_parentheses(node), None
    if date_part := _DATE_PARTS_BY_NODE.get(type(node)):
        node = node.this
    elif isinstance(node, exp.Extract) and (date_part := _DATE_PARTS_BY_FIELD.get(node.name.lower())):
        node = node.expression
    if date_part and isinstance(node, exp.AtTimeZone) and node.args["zone"].is_string:
        node, time_zone = node.this, node.args["zone"].name
    if not (isinstance(node, exp.Column) and isinstance(node.this, exp.Identifier)):
        raise _create_unsupported_error(predicate)
    if node.table:
        name = ".".join(part.name for part in node.parts)
        raise OptionError(f'{name} is a qualified name. Write {node.name} alone, or "{name}" if that is one column.')
    return Operand(node.name, date_part, time_zone)


def _convert_literals(nodes: list[Any], predicate: Any) -> list[Literal | None]:
    """Return the constants `nodes` of `predicate`, with None for NULL. As in SQL, one double makes all doubles."""
    literals = [_convert_literal(node, predicate) for node in nodes]
    if not any(literal and literal.kind == "double" for literal in literals):
        return literals
    return [
        literal._replace(kind="double") if literal and literal.kind == "number" else literal for literal in literals
    ]


def _convert_literal(node: Any, predicate: Any) -> Literal | None:
    node = _remove_parentheses(node)
    if isinstance(node, exp.Null):
        return None
    if isinstance(node, exp.Boolean):
        return Literal("boolean", str(node.this).lower())
    if isinstance(node, exp.Literal):
        return Literal("string" if node.is_string else "double" if "e" in node.name.lower() else "number", node.name)
    if isinstance(node, exp.Neg) and (literal := _convert_literal(node.this, predicate)):
        if literal.kind in ("number", "double"):
            return literal._replace(text=literal.text[1:] if literal.text.startswith("-") else f"-{literal.text}")
    elif type(node) is exp.Cast and node.this.is_string and not node.to.expressions:
        if kind := _KINDS_BY_CAST.get(node.to.this.name):
            return Literal(kind, node.this.name)
    elif isinstance(node, exp.Column):
        raise _create_unsupported_error(
            predicate, "It compares two columns. Put text in 'single quotes', or add the result as a column"
        )
    raise _create_unsupported_error(predicate)


def _remove_parentheses(node: Any) -> Any:
    while isinstance(node, exp.Paren):
        node = node.this
    return node


def _create_unsupported_error(
    predicate: Any,
    advice: str = "A rule compares a column with constants, by =, <>, <, <=, >, >=, IN, BETWEEN or IS NULL. For "
    "anything else, add the result to the table as a column",
) -> OptionError:
    column = predicate.find(exp.Column, bfs=False)
    subject = f", on the column {column.name!r}," if column else ""
    return OptionError(f"{_shorten_sql(predicate.sql('duckdb'))}{subject} is not supported. {advice}.")


def _shorten_sql(sql: str) -> str:
    sql = " ".join(sql.split())
    return f"`{sql[:_MAX_QUOTED_LENGTH]}{'...' * (len(sql) > _MAX_QUOTED_LENGTH)}`"

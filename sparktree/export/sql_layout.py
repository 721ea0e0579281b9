"""Formats and indents the SQL constructs that all dialects share. Runs on the driver."""

from collections.abc import Sequence

NEWLINE = "\0"
"""A placeholder for line breaks until the query is complete, so that indenting does not alter a newline in a name."""

_MAX_LINE_WIDTH = 100
_MAX_INDENTED_LENGTH = 5_000  # characters; indenting a large tree at every level would multiply its size
_FAN_OUT = 16
_MAX_ARGUMENTS = 100  # Trino and older versions of SQLite allow 127 in a call


def format_indented(text: str) -> str:
    """Return `text` on a new line, indented by one more level."""
    return f"{NEWLINE}  " + (text.replace(NEWLINE, f"{NEWLINE}  ") if len(text) < _MAX_INDENTED_LENGTH else text)


def format_extremum(function: str, arguments: Sequence[str]) -> str:
    """Return `function`, such as LEAST, of `arguments`, in nested calls if one call cannot take them all."""
    while len(arguments) > 1:
        groups = [arguments[start : start + _MAX_ARGUMENTS] for start in range(0, len(arguments), _MAX_ARGUMENTS)]
        arguments = [f"{function}({', '.join(group)})" if len(group) > 1 else group[0] for group in groups]
    return arguments[0]


def format_case(when_clauses: Sequence[tuple[str, str]], otherwise: str) -> str:
    """Return a CASE of `when_clauses`, which are (condition, value) pairs, on one line if it fits."""
    if not when_clauses:
        return otherwise
    lines = [*(f"WHEN {condition} THEN {value}" for condition, value in when_clauses), f"ELSE {otherwise}"]
    if sum(map(len, lines)) < _MAX_LINE_WIDTH and not any(NEWLINE in line for line in lines):
        return f"CASE {' '.join(lines)} END"
    return f"CASE{''.join(map(format_indented, lines))}{NEWLINE}END"


def format_first_match(conditions: Sequence[str], values: Sequence[str]) -> str:
    """Return a CASE that selects the value of the first true condition. The last of `values` is the default."""
    return format_case(list(zip(conditions, values[:-1], strict=True)), values[-1])


def format_sum(terms: Sequence[str]) -> str:
    """Return the sum of `terms`, grouped in parentheses if there are more than _FAN_OUT.

    Engines recurse on the length of a + b + c, but Spark parses parentheses slowly, so short sums have none.
    """
    while len(terms) > _FAN_OUT:
        terms = [f"({' + '.join(terms[start : start + _FAN_OUT])})" for start in range(0, len(terms), _FAN_OUT)]
    return " + ".join(terms)


def compute_sum_depth(term_count: int) -> int:
    """Return the maximum nesting depth of a term in a `format_sum` of `term_count` terms."""
    return term_count - 1 if term_count <= _FAN_OUT else _FAN_OUT - 1 + compute_sum_depth(-(-term_count // _FAN_OUT))


def format_lookup(key_sql: str, entries: Sequence[tuple[int, str]]) -> str:
    """Return a search tree of CASEs that selects the value for `key_sql` from `entries`, sorted (key, value) pairs."""
    while len(entries) > 1:
        groups = [entries[start : start + _FAN_OUT] for start in range(0, len(entries), _FAN_OUT)]
        entries = [
            (last_key, format_case([(f"{key_sql} <= {key}", value) for key, value in others], last_value))
            for *others, (last_key, last_value) in groups
        ]
    return entries[0][1]

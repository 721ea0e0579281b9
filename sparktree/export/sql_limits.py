"""Size limits of the exported SQL. Runs on the driver.

Each limit is somewhat below the size at which the engine fails or becomes too slow.
"""

import math
import re
from typing import NamedTuple

from sparktree.errors import OptionError
from sparktree.export.sql_layout import NEWLINE
from sparktree.model.classifier import Classifier

_MINOR_OPERATION_COST = 0.25  # the cost of a product or a list item, relative to a comparison
_TOKEN = re.compile(
    r"""(?P<skipped>/\*.*?\*/|\b(?:WHEN|THEN|ELSE|END|AS|FROM)\b)"""
    r"""|(?P<operator>\b(?:CASE|AND|OR|NOT|IN|IS|SELECT)\b|\w+\(|[<>!]?=|[<>+*/%]|-(?= )|\|\|)"""
    r"""|'(?:[^'\\]|\\.|'')*'|"(?:[^"\\]|\\.|"")*"|[\w.]+(?:(?<=\de)[-+]\d+)?""",
    re.DOTALL,
)


class SqlLimits(NamedTuple):
    """The largest query that is exported for one engine."""

    comparison_count: int  # planning takes time and memory in proportion
    depth: int  # engines recurse on it
    query_bytes: float = math.inf  # in UTF-8
    syntax_node_count: float = math.inf
    column_count: float = math.inf  # in one subquery


_SPARK_LIMITS = SqlLimits(140_000, 80)  # also the default for engines that document no such limits
LIMITS_BY_DIALECT = {
    "spark": _SPARK_LIMITS,
    "duckdb": SqlLimits(160_000, 300),
    "postgres": SqlLimits(400_000, 600, column_count=1664),
    # The defaults of max_query_size and max_ast_elements. The depth is within max_parser_depth and max_ast_depth.
    "clickhouse": SqlLimits(140_000, 120, query_bytes=262_144, syntax_node_count=50_000),
    "sqlite": SqlLimits(140_000, 150, column_count=2000),
    "athena": _SPARK_LIMITS._replace(query_bytes=262_144),
    "bigquery": _SPARK_LIMITS._replace(query_bytes=1_000_000),
    "databricks": _SPARK_LIMITS,
    "redshift": _SPARK_LIMITS._replace(query_bytes=16_000_000),
    "snowflake": _SPARK_LIMITS._replace(query_bytes=1_000_000),
    "trino": _SPARK_LIMITS._replace(query_bytes=1_000_000),
}


class SqlSizeChecker:
    """Measures SQL while it is generated, and raises an OptionError as soon as it exceeds a limit of the dialect."""

    def __init__(self, model: Classifier, dialect: str) -> None:
        self._dialect, self._limits, self._comparison_count = dialect, LIMITS_BY_DIALECT[dialect], 0.0
        self._kind_name, self._size_option = model.kind_name, model.size_option

    def check_rule_count(self, rule_count: int) -> None:
        """Raise an OptionError if the minimum of two comparisons for each of `rule_count` rules exceeds the limit."""
        self._check_size(2 * rule_count)

    def track_expression(self, sql: str) -> str:
        """Add the comparisons in `sql` to the running total, check the total, and return `sql`."""
        self._comparison_count += (
            sum(map(sql.count, ("WHEN ", "IF(", " AND ")))
            + (sql.count(", ") + sql.count(" * ")) * _MINOR_OPERATION_COST
        )
        self._check_size(self._comparison_count)
        return sql

    def check_depth(self, depth: float) -> None:
        if depth > self._limits.depth:
            self._raise_limit_error(f"too deep for {self._dialect}: its SQL nests over {self._limits.depth} splits")

    def check_columns(self, column_count: int) -> None:
        if column_count > self._limits.column_count:
            self._raise_limit_error(
                f"too wide for {self._dialect}: its SQL has over {self._limits.column_count:,} columns"
            )

    def finish_query(self, query: str) -> str:
        """Return `query` with real line breaks, and without its indentation if only that exceeds the size limit."""
        limits, message_prefix = self._limits, f"too large for {self._dialect}: its SQL has"
        if len(query.encode()) > limits.query_bytes:
            query = re.sub(f"{NEWLINE} +", NEWLINE, query)
        if (byte_count := len(query.encode())) > limits.query_bytes:
            self._raise_limit_error(f"{message_prefix} {byte_count:,} bytes, over the limit of {limits.query_bytes:,}")
        node_limit = limits.syntax_node_count
        if math.isfinite(node_limit) and (node_count := _count_syntax_nodes(query)) > node_limit:
            self._raise_limit_error(
                f"{message_prefix} about {node_count:,} syntax nodes, over the limit of {node_limit:,}"
            )
        return query.replace(NEWLINE, "\n")

    def _check_size(self, comparison_count: float) -> None:
        if comparison_count > self._limits.comparison_count:
            self._raise_limit_error(
                f"too large for {self._dialect}: its SQL has over {self._limits.comparison_count:,} comparisons"
            )

    def _raise_limit_error(self, reason: str) -> None:
        raise OptionError(
            f"The {self._kind_name} is {reason}. Train with a lower {self._size_option!r}, or export it as python."
        )


def _count_syntax_nodes(query: str) -> int:
    """Return an upper bound on the nodes of ClickHouse's syntax tree for `query`.

    An operand is one node, and an operator or call is two: itself and its argument list. A subquery has about ten.
    """
    node_counts = {"skipped": 0, "operator": 2, None: 1}
    return sum(node_counts[token.lastgroup] for token in _TOKEN.finditer(query)) + 10 * query.count("SELECT")

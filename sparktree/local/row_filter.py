"""Evaluates the option `where`, a Spark SQL predicate, with Arrow in this process.

Only the subset of SQL that is certain to select the same rows as Spark is supported.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlglot
from sqlglot import exp

from sparktree.column_names import ColumnResolver
from sparktree.dataset.encoded_columns import to_float_array
from sparktree.errors import OptionError, SparkRequiredError, suggest_name
from sparktree.model.types import get_type_family, get_type_name, to_arrow_type

_COMPARISONS = {
    exp.EQ: pc.equal,
    exp.NEQ: pc.not_equal,
    exp.LT: pc.less,
    exp.LTE: pc.less_equal,
    exp.GT: pc.greater,
    exp.GTE: pc.greater_equal,
}
_LOGICAL_OPERATORS = {exp.And: pc.and_kleene, exp.Or: pc.or_kleene}
_TEMPORAL_SQL_TYPES = ("date", "timestamp", "timestamptz", "timestampntz")


def compute_row_mask(where: str, column_names: Sequence[str], get_column: Callable[[int], Any]) -> np.ndarray:
    """Return a boolean mask of the rows that satisfy `where`. `get_column` returns the column at an index.

    Raise SparkRequiredError if `where` is outside the supported subset.
    """
    try:
        mask = _WhereEvaluator(column_names, get_column).evaluate_predicate(sqlglot.parse_one(where, "spark"))
    except OptionError:
        raise
    except (sqlglot.errors.SqlglotError, pa.ArrowException, ValueError, OverflowError):
        raise SparkRequiredError(
            f"Without Spark, option 'where' can only compare columns with constants of their type, unlike {where!r}. "
            "Filter the table first."
        ) from None
    return mask.fill_null(False).to_numpy(zero_copy_only=False)


class _WhereEvaluator:
    """Evaluates a sqlglot expression tree. Raises ValueError at any unsupported node."""

    def __init__(self, column_names: Sequence[str], get_column: Callable[[int], Any]) -> None:
        self._column_names, self._get_column = column_names, get_column

    def evaluate_predicate(self, node: Any) -> Any:
        """Return the boolean array of the predicate `node`, with nulls as in SQL's three-valued logic."""
        node = node.unnest()
        if type(node) in _LOGICAL_OPERATORS:
            return _LOGICAL_OPERATORS[type(node)](
                self.evaluate_predicate(node.this), self.evaluate_predicate(node.expression)
            )
        if type(node) in _COMPARISONS:
            return self._evaluate_comparison(_COMPARISONS[type(node)], node.this, node.expression)
        if isinstance(node, exp.Not):
            return pc.invert(self.evaluate_predicate(node.this))
        if isinstance(node, exp.Between):
            return pc.and_(
                self._evaluate_comparison(pc.greater_equal, node.this, node.args["low"]),
                self._evaluate_comparison(pc.less_equal, node.this, node.args["high"]),
            )
        if isinstance(node, exp.In) and node.expressions:
            return reduce(pc.or_, (self._evaluate_comparison(pc.equal, node.this, value) for value in node.expressions))
        if isinstance(node, exp.Is) and isinstance(node.expression, exp.Null):
            return (pc.is_valid if node.args.get("negate") else pc.is_null)(self._resolve_column(node.this))
        return self._evaluate_comparison(pc.equal, node, exp.true())

    def _resolve_column(self, node: Any) -> Any:
        if not isinstance(node, exp.Column) or node.table:
            raise ValueError(node)
        matches = ColumnResolver(self._column_names).find_matches(node.name)
        indices = [index for index, name in enumerate(self._column_names) if name in matches]
        if len(indices) > 1:
            raise ValueError(node)
        if not indices:
            suggestion = suggest_name(node.name, self._column_names)
            raise OptionError(f"Option 'where' names {node.name!r}, which is not a column. {suggestion}")
        return self._get_column(indices[0])

    def _evaluate_comparison(self, compare: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
        """Return `compare` of the column `left` and the literal `right`, whose types must match."""
        column = self._resolve_column(left)
        type_name = get_type_name(column.type) or ""
        if get_type_family(type_name) == "number" and right.is_number:
            if pa.types.is_integer(column.type) and right.is_int:
                return compare(column, right.to_py())
            # Spark orders NaN above every other number.
            floats = np.where(np.isnan(floats := to_float_array(column)), np.inf, floats)
            return compare(pa.array(floats, mask=column.is_null().to_numpy(zero_copy_only=False)), float(right.to_py()))
        if type_name == "boolean" and isinstance(right, exp.Boolean):
            return compare(column.cast(pa.bool_()), right.this)
        is_temporal = type_name == "date" or type_name.startswith("timestamp")
        if is_temporal and isinstance(right, exp.Cast) and right.is_type(*_TEMPORAL_SQL_TYPES):
            text = right.this.name
            right = right.this if not right.is_type("date") or len(text) == len("2024-01-31") else right
        if not (right.is_string and (is_temporal or type_name == "string")):
            raise ValueError(right)
        constant = pa.scalar(right.name)
        if type_name == "timestamp":
            constant = constant.cast(pa.timestamp("us"))  # in UTC, as on the embedded Spark
        return compare(column.cast(to_arrow_type(type_name), safe=False), constant.cast(to_arrow_type(type_name)))

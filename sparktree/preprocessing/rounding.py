"""Rounding numeric attributes for the option `threshold_digits`. Runs on the driver and on executors.

For a threshold t of k significant digits, `x <= t` holds exactly if x, rounded up to k digits, is at most t. So the
splits of the rounded values are the splits at such thresholds, and a learner finds the best without further changes.
"""

import math
from collections.abc import Sequence
from decimal import ROUND_CEILING, Context, Decimal
from functools import partial

import numpy as np

from sparktree.arrays import Array
from sparktree.dataset.blocks import Block
from sparktree.dataset.dataset import Dataset, MappedDataset
from sparktree.dataset.encoded_columns import downcast_array, to_numeric_column
from sparktree.kernels.jit import jit_kernel
from sparktree.model.schema import Column
from sparktree.model.types import TEMPORAL_TYPES, decode_large_integer, encode_large_integers

_MAX_EXACT_EXPONENT = 22  # 10^22 is the greatest power of ten that a float64 holds exactly
_EXACT_POWERS = np.array([float(10**exponent) for exponent in range(_MAX_EXACT_EXPONENT + 1)])

# By the exponent field of a float64: the least decimal exponent of those floats, and the next power of ten.
_DECIMAL_EXPONENTS = np.floor((np.arange(2048) - 1023) * math.log10(2)).astype(np.int64)
_NEXT_POWERS = np.array([float(f"1e{exponent + 1}") for exponent in _DECIMAL_EXPONENTS])


def has_rounded_thresholds(column: Column) -> bool:
    """Return whether `threshold_digits` applies to the attribute `column`: it holds numbers, and not dates or times."""
    return not column.is_nominal and column.type not in TEMPORAL_TYPES


def round_up_to_digits(values: Array, digit_count: int) -> Array:
    """Return for each of `values` the least float64 at or above it that prints with `digit_count` significant digits.

    NaN and infinities are unchanged. `digit_count` is at most 15.
    """
    values = np.array(values, np.float64)
    rounded = np.empty(len(values))
    _round_up_values(values, values.view(np.int64), digit_count, rounded)
    if (is_extreme := np.isnan(rounded) & ~np.isnan(values)).any():
        context = Context(digit_count, ROUND_CEILING)
        rounded[is_extreme] = [float(context.plus(Decimal(repr(value)))) for value in values[is_extreme].tolist()]
    return rounded


@jit_kernel
def _round_up_values(values: Array, value_bits: Array, digit_count: int, rounded: Array) -> None:
    """Fill `rounded` for `round_up_to_digits`, with NaN where a value needs a power of ten that is not exact."""
    for i in range(len(values)):
        value, field = values[i], value_bits[i] >> 52 & 2047
        last_digit_exponent = _DECIMAL_EXPONENTS[field] + (abs(value) >= _NEXT_POWERS[field]) - (digit_count - 1)
        if abs(last_digit_exponent) > _MAX_EXACT_EXPONENT:
            rounded[i] = value if value == 0 else np.nan
            continue
        # A product or a quotient of exact operands is the float nearest to the decimal.
        multiplier, divisor = _EXACT_POWERS[max(last_digit_exponent, 0)], _EXACT_POWERS[max(-last_digit_exponent, 0)]
        significand = np.rint(value * divisor / multiplier)
        significand += significand * multiplier / divisor < value
        rounded[i] = significand * multiplier / divisor


def round_attribute_values(column: Column, values: Array, digit_count: int, rounds_up: bool = True) -> Array:
    """Return `values`, which are encoded as the thresholds of `column` are, rounded up or down to `digit_count`."""
    sign = 1 if rounds_up else -1
    if (origin := column.transform.integer_origin) is None:
        return sign * round_up_to_digits(sign * values.astype(np.float64), digit_count) + 0.0  # -0.0 becomes 0.0
    context, is_finite, rounded = Context(digit_count, ROUND_CEILING), np.isfinite(values), values.astype(np.float64)
    distinct_values, inverse = np.unique(rounded[is_finite], return_inverse=True)
    integers = [sign * int(context.plus(sign * decode_large_integer(value, origin))) for value in distinct_values]
    rounded[is_finite] = encode_large_integers(np.array(integers, object), origin)[inverse]
    return rounded


def round_attributes(dataset: Dataset, attributes: Sequence[Column], digit_count: int, column_count: int) -> Dataset:
    """Return a view of `dataset`, of `column_count` columns, with its leading numeric `attributes` rounded up."""
    columns = {index: column for index, column in enumerate(attributes) if has_rounded_thresholds(column)}
    return MappedDataset(dataset, list, partial(_round_block, columns, digit_count), range(column_count))


def _round_block(
    columns: dict[int, Column], digit_count: int, column_indices: Sequence[int] | None, block: Block
) -> Block:
    rounded_columns = {
        index: downcast_array(
            round_attribute_values(columns[index], to_numeric_column(block.columns[index]), digit_count)
        )
        for index in column_indices or ()
        if index in columns
    }
    return block._replace(columns=block.columns | rounded_columns)

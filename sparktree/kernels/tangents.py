"""Approximates x log2 x from a table of its tangents. Runs on the driver and on executors."""

import numpy as np

from sparktree.arrays import Array
from sparktree.kernels.criteria import LN2
from sparktree.kernels.jit import jit_internal

# Tangents to x * log2(x), for x from 1 to 2^64, looked up by the leading bits of x as a float.
_MANTISSA_BITS = 8
_TANGENT_COUNT = 64 << _MANTISSA_BITS

TANGENT_ERROR = 6e-6
"""An estimate's error per unit of weight: a tangent at x is up to 2.8e-6 * x too low, and the terms sum to 2 * x."""


def _build_tangent_table() -> Array:
    """Return the interleaved intercepts and slopes of the tangents, of shape (2 * _TANGENT_COUNT,)."""
    leading_bits = np.arange(_TANGENT_COUNT) + (1023 << _MANTISSA_BITS)
    midpoints = ((2 * leading_bits + 1) << (51 - _MANTISSA_BITS)).view(np.float64)
    table = np.empty((_TANGENT_COUNT, 2))
    table[leading_bits % _TANGENT_COUNT] = np.column_stack([-midpoints / LN2, np.log2(midpoints) + 1 / LN2])
    return table.ravel()


TANGENTS = _build_tangent_table()


@jit_internal
def get_tangent(scaled_weight: float, tangents: Array) -> tuple[float, float]:
    """Return the intercept and slope of the tangent nearest to `scaled_weight`, which must be at least 1."""
    index = np.uint64(np.float64(scaled_weight).view(np.int64) >> (51 - _MANTISSA_BITS) & (2 * _TANGENT_COUNT - 2))
    return tangents[index], tangents[index + np.uint64(1)]


@jit_internal
def estimate_xlog2x(scaled_weight: float, tangents: Array) -> float:
    """Return a close lower bound on `scaled_weight * log2(scaled_weight)`."""
    intercept, slope = get_tangent(scaled_weight, tangents)
    return intercept + slope * scaled_weight

"""Exact weighted isotonic regression under a partial order. Runs on the driver.

The fit is constant on blocks of elements. Starting from one block, each is divided into the elements that belong above
its mean and the rest. The former are the upper set with the greatest weighted residual, which a minimum cut finds.
"""

import numpy as np

from sparktree.arrays import Array
from sparktree.kernels.jit import jit_internal, jit_kernel

_MIN_MEAN_RESIDUAL = 1e-12  # a block is not divided for less, which could be rounding error
_UNREACHED = -1


def fit_isotonic(values: Array, weights: Array, pairs: Array) -> Array:
    """Return the nearest array to `values`, in squared error by positive `weights`, that is ordered by `pairs`.

    `pairs` has shape (2, pair_count). For each of its columns (i, j), `result[i] <= result[j]` holds exactly.
    """
    fitted = values.copy()
    elements, pairs = np.unique(pairs.ravel(), return_inverse=True)  # the elements whose block may still be divided
    pairs, blocks = pairs.reshape(2, -1), np.zeros(len(elements), np.int64)
    lower_bounds, upper_bounds = np.full(len(values), -np.inf), np.full(len(values), np.inf)
    while len(elements):
        _, first_indices, blocks = np.unique(blocks, return_index=True, return_inverse=True)
        block_values, block_weights = values[elements], weights[elements]
        total_weights = np.bincount(blocks, block_weights)
        # Averaging the offsets from one member keeps the value of a block of equal values exactly.
        origins = block_values[first_indices][blocks]
        means = origins + (np.bincount(blocks, block_weights * (block_values - origins)) / total_weights)[blocks]
        fitted[elements] = means = means.clip(lower_bounds[elements], upper_bounds[elements])

        residuals = block_weights * (block_values - means)
        is_upper = _find_upper_set(residuals, pairs)
        upper_residuals, lower_residuals = (np.bincount(blocks, residuals * mask) for mask in (is_upper, ~is_upper))
        is_divided = (np.minimum(upper_residuals, -lower_residuals) > _MIN_MEAN_RESIDUAL * total_weights)[blocks]
        lower_bounds[elements[is_upper]], upper_bounds[elements[~is_upper]] = means[is_upper], means[~is_upper]

        pairs = pairs[:, is_divided[pairs[0]] & (is_upper[pairs[0]] == is_upper[pairs[1]])]
        pairs = (np.cumsum(is_divided) - 1)[pairs]
        elements, blocks = elements[is_divided], (2 * blocks + is_upper)[is_divided]
    return fitted


def _find_upper_set(residuals: Array, pairs: Array) -> Array:
    """Return the mask with the greatest sum of `residuals` that has `pairs[1, k]` whenever it has `pairs[0, k]`."""
    element_count, pair_count = len(residuals), pairs.shape[1]
    # Each pair is an arc without a limit, and its reverse arc, whose capacity is the flow on the former.
    tails, heads = pairs.ravel(), pairs[::-1].ravel()
    order = np.argsort(tails, kind="stable")
    positions = np.empty_like(order)
    positions[order] = np.arange(len(order))
    distances = np.empty(element_count, np.int64)
    _maximize_flow(
        residuals.copy(),
        np.searchsorted(tails[order], np.arange(element_count + 1)),
        heads[order],
        np.roll(positions, pair_count)[order],
        np.where(order < pair_count, np.inf, 0.0),
        distances,
        np.empty((2, element_count), np.int64),
    )
    return np.equal(distances, _UNREACHED)


@jit_kernel
def _maximize_flow(
    excesses: Array,
    first_arcs: Array,
    heads: Array,
    reverse_arcs: Array,
    capacities: Array,
    distances: Array,
    scratch: Array,
) -> None:
    """Move as much as possible of the positive `excesses` to the negative ones, by Dinic's algorithm.

    The arcs from vertex v are `first_arcs[v]` to `first_arcs[v + 1]`. Afterwards, `distances` is `_UNREACHED` for the
    vertices that have no path to a negative excess. `scratch` has shape (2, vertex_count).
    """
    path, next_arcs = scratch[0], scratch[1]
    while _label_distances(excesses, first_arcs, heads, reverse_arcs, capacities, distances, path):
        for vertex in range(len(excesses)):
            next_arcs[vertex] = first_arcs[vertex]
        for source in range(len(excesses)):
            vertex, length = source, 0
            while excesses[source] > 0 and distances[source] != _UNREACHED:
                arc = next_arcs[vertex]
                if excesses[vertex] < 0:
                    flow = min(excesses[source], -excesses[vertex])
                    for i in range(length):
                        flow = min(flow, capacities[path[i]])
                    for i in range(length):
                        capacities[path[i]] -= flow
                        capacities[reverse_arcs[path[i]]] += flow
                    excesses[source] -= flow
                    excesses[vertex] += flow
                    vertex, length = source, 0
                elif distances[vertex] == 0 or arc == first_arcs[vertex + 1]:  # no shortest path is left from here
                    distances[vertex] = _UNREACHED
                    length = max(length - 1, 0)
                    vertex = heads[path[length - 1]] if length else source
                elif capacities[arc] > 0 and distances[heads[arc]] == distances[vertex] - 1:
                    path[length] = arc
                    vertex, length = heads[arc], length + 1
                else:
                    next_arcs[vertex] += 1


@jit_internal
def _label_distances(
    excesses: Array,
    first_arcs: Array,
    heads: Array,
    reverse_arcs: Array,
    capacities: Array,
    distances: Array,
    queue: Array,
) -> bool:
    """Fill `distances` with each vertex's distance to a negative excess. Return whether a positive one has a path."""
    queue_length = 0
    for vertex in range(len(excesses)):
        distances[vertex] = _UNREACHED
        if excesses[vertex] < 0:
            distances[vertex], queue[queue_length] = 0, vertex
            queue_length += 1
    has_path = False
    i = 0
    while i < queue_length:
        vertex = queue[i]
        has_path |= excesses[vertex] > 0
        for arc in range(first_arcs[vertex], first_arcs[vertex + 1]):
            if distances[heads[arc]] == _UNREACHED and capacities[reverse_arcs[arc]] > 0:
                distances[heads[arc]], queue[queue_length] = distances[vertex] + 1, heads[arc]
                queue_length += 1
        i += 1
    return has_path

"""The parameters that tasks receive, and the routing of a block's rows to nodes. Runs on the driver and executors."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from sparktree.arrays import Array
from sparktree.dataset.blocks import Block, compute_row_weights
from sparktree.dataset.encoded_columns import ColumnDecoder
from sparktree.kernels.criteria import TreeParams
from sparktree.kernels.routing import route_instances
from sparktree.kernels.tree_arrays import TreeArrays, renumber_split_attributes
from sparktree.model.schema import Schema
from sparktree.model.tree import LEAF


@dataclass(frozen=True)
class TrainingContext:
    """The schema and parameters of one configuration, which are sent to every task."""

    schema: Schema
    attribute_params: Array  # ATTRIBUTE_PARAMS, (attribute_count,)
    params: TreeParams
    row_count: int  # of the rows that have a label
    instance_count: float  # the rows that those represent: k for a frequency weight of k
    varying_attribute_count: int  # of the attributes that are not constant, and so can be split on
    weight_scale: float | None  # None if the rows have no weights, or if growth ignores them
    pruning: Literal["mdl", "ranking", "pessimistic"]  # the method that `params.should_prune` applies
    class_weights: Array | None = None  # (class_count,), the factors by which row weights are multiplied

    @property
    def class_count(self) -> int:
        return len(self.schema.classes)

    @property
    def label_index(self) -> int:
        """The index of the label's column in a block, which has a column for each attribute before it."""
        return len(self.attribute_params)

    @property
    def weight_index(self) -> int:
        """The index of the weight's column in a block. It is read only if `weight_scale` is not None."""
        return len(self.attribute_params) + 1

    def remove_class_weights(self, weighted_counts: Array) -> Array:
        """Return `weighted_counts`, of shape (..., class_count), divided by `class_weights`."""
        return weighted_counts if self.class_weights is None else weighted_counts / self.class_weights


@dataclass(frozen=True)
class RoutedBlock:
    """The instances of one block that reach the active nodes. An instance is a row, or a fraction of one."""

    instances: Array
    node_slots: Array  # for each instance, its node's index among the active nodes
    block: Block
    _decoder: ColumnDecoder

    def decode_column(self, attribute_index: int) -> Array:
        """Return the values of `attribute_index` for all rows of the block, including those without an instance."""
        return self._decoder.decode_column(attribute_index, self.block.columns[attribute_index])


def iter_group_indices(group_by_slot: Array, node_slots: Array) -> Iterator[tuple[int, Array]]:
    """Yield each non-empty group with the indices of its `node_slots`. `group_by_slot` maps a slot to its group."""
    keys = group_by_slot.astype(np.min_scalar_type(len(group_by_slot)))[node_slots]
    order = np.argsort(keys, kind="stable")
    sizes = np.bincount(keys)
    ends = np.cumsum(sizes)
    for group in np.flatnonzero(sizes):
        yield int(group), order[ends[group] - sizes[group] : ends[group]]


class BlockRouter:
    """Routes blocks through `partial_tree`, and finds the instances that reach `active_nodes`.

    If `active_nodes` is None, an instance's slot is the index of its terminal node. No state is kept between blocks, so
    a task can be retried.
    """

    def __init__(self, context: TrainingContext, partial_tree: TreeArrays, active_nodes: list[int] | None) -> None:
        self._context, self._category_branches = context, partial_tree.category_branches
        nodes = self._nodes = partial_tree.nodes.copy()
        self._slot_by_node = np.arange(len(nodes), dtype=np.int32)
        if active_nodes is not None:
            self._slot_by_node[:] = -1
            self._slot_by_node[active_nodes], nodes["attribute"][active_nodes] = np.arange(len(active_nodes)), LEAF
        self._split_attributes = renumber_split_attributes(nodes)
        self._decoder = ColumnDecoder([*context.schema.attributes, context.schema.label])

    def route_block(self, block: Block) -> RoutedBlock:
        values = np.empty((len(self._split_attributes), block.row_count))
        for attribute_values, attribute_index in zip(values, self._split_attributes, strict=True):
            attribute_values[:] = self._decoder.decode_column(attribute_index, block.columns[attribute_index])
        labels, weights = decode_labels_and_weights(self._context, self._decoder, block)
        instances, node_slots = route_instances(
            self._nodes,
            self._category_branches,
            self._slot_by_node,
            values,
            labels,
            weights,
            self._context.params.min_row_fraction,
            self._context.params.weight_resolution,
        )
        return RoutedBlock(instances, node_slots, block, self._decoder)


def route_blocks(
    context: TrainingContext, partial_tree: TreeArrays, active_nodes: list[int] | None, blocks: Iterable[Block]
) -> Iterator[RoutedBlock]:
    """Yield the result of a `BlockRouter` for each of `blocks` that has an instance at `active_nodes`."""
    routed_blocks = map(BlockRouter(context, partial_tree, active_nodes).route_block, blocks)
    return (routed for routed in routed_blocks if len(routed.instances))


def decode_labels_and_weights(context: TrainingContext, decoder: ColumnDecoder, block: Block) -> tuple[Array, Array]:
    """Return each row's class index (NaN if it has none) and its weight, which includes its class weight."""
    label_index, resolution = context.label_index, context.params.weight_resolution
    labels = decoder.decode_column(label_index, block.columns[label_index]).astype(np.float64)
    weights = compute_row_weights(block, context.weight_index, context.weight_scale, resolution)
    labels[labels == context.class_count] = np.nan  # validation rows can have a class that training lacks
    if context.class_weights is not None:
        weights *= context.class_weights[np.nan_to_num(labels).astype(np.intp)]
        weights = np.rint(weights / resolution) * resolution
    return labels, weights


def get_routing_columns(context: TrainingContext, nodes: Array) -> list[int]:
    """Return the indices of the block columns that `route_blocks` reads to route rows through `nodes`."""
    return [*renumber_split_attributes(nodes.copy()), *get_label_columns(context)]


def get_label_columns(context: TrainingContext) -> list[int]:
    """Return the indices of the block columns that `decode_labels_and_weights` reads."""
    return [context.label_index, *([] if context.weight_scale is None else [context.weight_index])]

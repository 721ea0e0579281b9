"""Merging the rows with equal labels and predictions, and computing a model's metrics from them. Runs in tasks."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from sparktree.arrays import Array
from sparktree.errors import DataError
from sparktree.evaluation.metrics import (
    PredictionCounts,
    ProbabilityTable,
    compute_curves,
    compute_cutoff_table,
    compute_metrics,
    deduplicate_vectors,
)
from sparktree.evaluation.rates import RateSums
from sparktree.evaluation.rule_metrics import NodeSums
from sparktree.model.types import Value
from sparktree.results.metrics import Metrics

MAX_GROUPS = 10_000
MAX_GROUP_CLASSES = 2_000_000
"""Every group has metrics for every class, which take about 400 bytes each."""

_MAX_DENSE_CONFUSION = 10_000_000  # entries of all groups' confusion matrices
_MERGE_BYTES = 64_000_000


@dataclass
class PredictionAccumulator:
    """Collects one candidate's prediction counts. `classes` and `groups` map each value to its index in those."""

    classes: dict[Value, int]
    groups: dict[Value | None, int] = field(default_factory=dict)
    counts: list[PredictionCounts] = field(default_factory=list)
    vectors: list[pa.Array] = field(default_factory=list)  # for each of `counts`, the probabilities that it indexes
    merged_bytes: int = 0

    def add_counts(
        self, counts: PredictionCounts, vectors: pa.Array, classes: Iterable[Any], groups: Iterable[Any]
    ) -> None:
        """Add `counts`, whose codes are indices into `vectors`, `classes` and `groups`."""
        class_indices, group_indices = (
            np.array([indices.setdefault(value, len(indices)) for value in values], np.int64)
            for indices, values in ((self.classes, classes), (self.groups, groups))
        )
        if len(self.groups) > MAX_GROUPS + 1 or len(self.classes) > MAX_GROUPS:
            subject = "option 'by' names a column with" if len(self.groups) > MAX_GROUPS else "label has"
            raise DataError(
                f"The {subject} over {MAX_GROUPS:,} values. Choose a coarser one, such as a month or a region."
            )
        if len(self.groups) * len(self.classes) > MAX_GROUP_CLASSES:
            raise DataError(
                f"Option 'by' names a column with over {MAX_GROUP_CLASSES // len(self.classes):,} values, the limit "
                f"for {len(self.classes):,} classes. Choose a coarser one, such as a month or a region."
            )
        self.vectors.append(vectors)
        self.counts.append(
            counts._replace(
                actual_class=class_indices[counts.actual_class], group_index=group_indices[counts.group_index]
            )
        )
        if self._count_bytes() > _MERGE_BYTES + 2 * self.merged_bytes:
            self.merge_counts()

    def _count_bytes(self) -> int:
        return sum(array.nbytes for arrays in (*self.counts, self.vectors) for array in arrays)

    def merge_counts(self) -> PredictionCounts:
        """Merge the counts that have equal keys, in an order that depends only on their content, and return them."""
        offsets = np.cumsum([0, *map(len, self.vectors[:-1])])
        vectors, vector_indices = deduplicate_vectors(pa.concat_arrays(self.vectors))
        counts = PredictionCounts(*map(np.concatenate, zip(*self.counts, strict=True)))
        vector_offsets = np.repeat(offsets, [len(batch.actual_class) for batch in self.counts])
        counts = counts._replace(vector_index=vector_indices[counts.vector_index + vector_offsets])
        order = np.lexsort(
            (counts.predicted_class, counts.vector_index, counts.node_index, counts.actual_class, counts.group_index)
        )
        counts = PredictionCounts(*(column[order] for column in counts))
        keys = np.column_stack(
            [counts.group_index, counts.actual_class, counts.predicted_class, counts.node_index, counts.vector_index]
        )
        starts = np.flatnonzero(np.append(True, (keys[1:] != keys[:-1]).any(axis=1)))
        merged_counts = PredictionCounts(*(column[starts] for column in counts))._replace(
            weight=np.add.reduceat(counts.weight, starts),
            squared_weight=np.add.reduceat(counts.squared_weight, starts),
            row_count=np.add.reduceat(counts.row_count, starts),
        )
        self.counts, self.vectors = [merged_counts], [vectors]
        self.merged_bytes = self._count_bytes()
        return merged_counts


def summarize_predictions(
    accumulators: list[PredictionAccumulator],
    classes: list[Value],
    positive_class: Value | None,
    costs: Array,
    has_importance_weights: bool,
) -> tuple[Metrics, NodeSums]:
    """Return the metrics and the node sums of one model, from the merged `accumulators` of all tasks."""
    unseen_classes = sorted({value for part in accumulators for value in part.classes} - set(classes))
    groups = sorted({value for part in accumulators for value in part.groups}, key=lambda value: (value is None, value))
    all_classes = [*classes, *unseen_classes]
    positive_index = None if positive_class is None else classes.index(positive_class)
    accumulator = PredictionAccumulator(
        {value: i for i, value in enumerate(all_classes)}, {value: i for i, value in enumerate(groups)}
    )
    for part in accumulators:
        accumulator.add_counts(part.counts[0], part.vectors[0], part.classes, part.groups)
    counts = accumulator.merge_counts()
    table = ProbabilityTable(accumulator.vectors[0])
    get_metrics = partial(
        compute_metrics,
        probability_table=table,
        classes=all_classes,
        positive_index=positive_index,
        costs=costs,
        has_importance_weights=has_importance_weights,
    )
    is_sparse = len(groups) > 1 and len(groups) * len(all_classes) ** 2 > _MAX_DENSE_CONFUSION
    ends = np.searchsorted(counts.group_index, np.arange(len(groups) + 1))
    group_metrics = {
        value: get_metrics(PredictionCounts(*(array[ends[i] : ends[i + 1]] for array in counts)), is_sparse=is_sparse)
        for i, value in enumerate(groups)
    }
    overall = get_metrics(counts) if len(group_metrics) > 1 else next(iter(group_metrics.values()))
    overall = replace(
        overall,
        by=group_metrics,
        curves=compute_curves(counts, table, overall.classes, len(classes), positive_index),
        cutoffs=compute_cutoff_table(counts, table, positive_index),
    )
    return overall, _sum_by_node(counts, table, positive_index)


def _sum_by_node(counts: PredictionCounts, table: ProbabilityTable, positive_index: int | None) -> NodeSums:
    target_classes = counts.predicted_class if positive_index is None else positive_index
    rate_sums = RateSums.from_rows(
        counts.row_count,
        counts.weight,
        counts.squared_weight,
        counts.actual_class == target_classes,
        table.get_probabilities(counts.vector_index, target_classes),
    )
    nodes, indices = np.unique(counts.node_index, return_inverse=True)
    correct_weights = np.bincount(indices, counts.weight * (counts.actual_class == counts.predicted_class))
    return NodeSums(nodes, rate_sums.sum_by_index(indices, len(nodes)), correct_weights)

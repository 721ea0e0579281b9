"""Deciding which configurations share which steps of training. Runs on the driver.

Each grouping subdivides the one before:

    `group_by_input_columns`   one projection of a pyspark.ml DataFrame
    `group_by_encoding`        one read of the table
    `group_by_preprocessing`   one fit of the preprocessing, and one call of `learner.grow_trees`
    `plan_growth`              one level-wise growth and subtree shuffle, or one task that has all rows
    `ConfigGroup.batches`      one depth-first growth within a task
"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from itertools import chain
from typing import NamedTuple

from sparktree.kernels.criteria import ATTRIBUTE_PARAMS, TreeParams
from sparktree.options import TUNABLE_OPTIONS, TrainingOptions
from sparktree.tree_learner.context import TrainingContext
from sparktree.tree_learner.depth_first import MAX_CONFIGS
from sparktree.tree_learner.subtree_shuffle import compute_max_task_rows
from sparktree.tree_learner.subtrees import ConfigGroup

# The options that do not affect a step. Candidates that differ in any other option do not share it.
_UNUSED_BY_PREPROCESSING = {*TUNABLE_OPTIONS, "algorithm", "prune", "raising_rows", "rule_set", "threshold_by", "seed"}
_UNUSED_BY_ENCODING = {
    *_UNUSED_BY_PREPROCESSING,
    *(
        "objective",
        "class_weight",
        "costs",
        "threshold_at",
        "fill",
        "compat",
        "subtree_rows",
        "positive",
        "weight_type",
    ),
}


class GrowthPlan(NamedTuple):
    groups: list[ConfigGroup]
    config_indices: list[int]  # the index among all configurations of each context of `groups`, in order
    is_replicated: bool  # each group is grown by one task from all rows, rather than level-wise


def group_by_input_columns(candidates: Sequence[TrainingOptions], feature_columns: Sequence[object]) -> list[list[int]]:
    """Group the indices of `candidates` that name the same columns, and have equal elements of `feature_columns`."""
    return _group_indices(
        range(len(candidates)),
        lambda index: repr((feature_columns[index], candidates[index].column_names_by_option | {"w": None})),
    )


def group_by_encoding(candidates: Sequence[TrainingOptions], indices: Iterable[int]) -> list[list[int]]:
    """Group the `indices` of those `candidates` for which a table is encoded into the same blocks."""
    return _group_indices(
        indices,
        lambda index: (
            _get_options_key(candidates[index], _UNUSED_BY_ENCODING),
            tuple(candidates[index].column_names_by_option["w"]),  # the reader checks these names
        ),
    )


def group_by_preprocessing(candidates: Sequence[TrainingOptions], indices: Iterable[int]) -> list[list[int]]:
    """Group the `indices` of those `candidates` that have the same preprocessing and objective."""

    def get_key(index: int) -> Hashable:
        options = candidates[index]
        is_auto = options.algorithm == "auto"  # with the pruning method, this resolves the objective and `weight_type`
        pruning_key = options.prune == ("pessimistic" if is_auto else "mdl")
        return _get_options_key(options, _UNUSED_BY_PREPROCESSING), is_auto, pruning_key

    return _group_indices(indices, get_key)


def plan_growth(contexts: Sequence[TrainingContext], core_count: int, subtree_rows: int | None) -> GrowthPlan:
    """Group the `contexts` that grow the same unpruned tree.

    If there are several groups and the dataset is within `subtree_rows` (by default, what fits one task), they are
    merged into at most `core_count` groups, each for one task.
    """
    index_groups = _group_indices(range(len(contexts)), lambda index: _get_growth_key(contexts[index]))
    max_task_rows = compute_max_task_rows(contexts[0]) if subtree_rows is None else subtree_rows
    is_replicated = len(index_groups) > 1 and contexts[0].row_count <= max_task_rows
    if is_replicated:
        # Adjacent groups are merged, because adjacent values of W choose the most splits in common.
        step = math.ceil(len(index_groups) / core_count)
        index_groups = [[*chain(*index_groups[start : start + step])] for start in range(0, len(index_groups), step)]
    return GrowthPlan(
        groups=[_build_config_group([contexts[index] for index in indices]) for indices in index_groups],
        config_indices=[*chain(*index_groups)],
        is_replicated=is_replicated,
    )


def _build_config_group(contexts: list[TrainingContext]) -> ConfigGroup:
    """Divide `contexts` into batches that have the same attribute scores at every node."""
    batches = []
    for indices in _group_indices(range(len(contexts)), lambda index: _get_scoring_key(contexts[index])):
        same_tree_groups = _group_indices(indices, lambda index: _get_growth_key(contexts[index]))
        starts = range(0, len(same_tree_groups), MAX_CONFIGS)
        batches += [same_tree_groups[start : start + MAX_CONFIGS] for start in starts]
    return ConfigGroup(contexts, batches)


def _group_indices(indices: Iterable[int], get_key: Callable[[int], Hashable]) -> list[list[int]]:
    """Group `indices` by `get_key`, in order of first occurrence."""
    groups = defaultdict(list)
    for index in indices:
        groups[get_key(index)].append(index)
    return list(groups.values())


def _get_options_key(options: TrainingOptions, ignored_names: Collection[str]) -> str:
    return repr([value for name, value in options if name not in ignored_names])


def _get_growth_key(context: TrainingContext) -> tuple[TreeParams, bytes]:
    """Return a key that is equal for contexts that grow the same tree and differ only in pruning."""
    params = context.params._replace(
        should_collapse=False, should_prune=False, confidence=0.0, z_score=0.0, max_raising_rows=0
    )
    return params, b"".join(context.attribute_params[name].tobytes() for name in ATTRIBUTE_PARAMS.names or ())


def _get_scoring_key(context: TrainingContext) -> tuple[TreeParams, bytes]:
    """Return `_get_growth_key` without W, which only selects among scores unless thresholds are chosen by ratio."""
    (params, attribute_key), attribute_params = _get_growth_key(context), context.attribute_params
    if params.selects_threshold_by_ratio:
        return params, attribute_key
    names = ("allows_subset_split", "allows_multiway_split", "learns_missing_branch", "needs_bias_correction")
    return params, b"".join(attribute_params[name].tobytes() for name in names)

"""The decision tree learner: from a preprocessed dataset to pruned trees. Runs on the driver.

    Step               Executors (threads, in-process)               Driver
    1. Level-wise      sum class counts per (node, attribute, bin)   selects each large node's split
                       by groupBy; scan the candidate thresholds
    2. Subtrees        grow and prune each small node's subtree,     grafts the subtrees onto the partial tree
                       from its rows, shuffled to one task
    3. Pruning         raise subtrees, which needs their rows        prunes the rest from class counts
    4. Thresholds      find the greatest value below each midpoint   snaps the thresholds to those, or shortens them
    5. Size selection  count the validation rows at each node        prunes by MDL or those counts, and to `max_leaves`
    6. Estimation      sum any importance weights at each node       shrinks the probabilities, and builds a `Tree`

A node is small if it has at most `subtree_rows` rows, so a small dataset skips step 1. No row reaches the driver, and
the tree does not depend on the partitioning. Several configurations are learned in one call, and `shared_growth`
decides which of them share steps 1 and 2.

Of the constraints, `threshold_digits` rounds the values before step 1, `first_splits` prescribes the top of step 1, and
`monotone` adjusts the leaves and their probabilities in step 6.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from sparktree.arrays import Array
from sparktree.dataset.dataset import Dataset
from sparktree.errors import DataError, OptionError
from sparktree.kernels.tree_arrays import TreeArrays, extract_subtree, prune_to_leaves
from sparktree.model.tree import EPSILON, LEAF, NO_BRANCH, Tree
from sparktree.options import TrainingOptions
from sparktree.preprocessing.fit import PreprocessedDataset
from sparktree.tree_learner.constraints import find_attribute_index, round_dataset
from sparktree.tree_learner.context import TrainingContext
from sparktree.tree_learner.context_builder import (
    build_histogram_layout,
    build_reweighting_context,
    build_training_context,
)
from sparktree.tree_learner.cost_pruning import (
    compute_mixed_losses,
    compute_training_losses,
    prune_by_cost_complexity,
    prune_by_reduced_error,
    prune_to_max_leaves,
)
from sparktree.tree_learner.default_branches import assign_default_branches
from sparktree.tree_learner.estimation import estimate_tree, sum_importance_weights
from sparktree.tree_learner.first_splits import grow_first_splits
from sparktree.tree_learner.histogram import count_terminal_weights
from sparktree.tree_learner.level_wise import grow_levels
from sparktree.tree_learner.mdl_pruning import estimate_cost_scale, prune_by_mdl
from sparktree.tree_learner.monotone import check_monotone_tree
from sparktree.tree_learner.monotone_splits import add_separating_splits, remove_weak_splits
from sparktree.tree_learner.objective import Objective, build_objective
from sparktree.tree_learner.pessimistic_pruning import collapse_tree, estimate_errors
from sparktree.tree_learner.shared_growth import plan_growth
from sparktree.tree_learner.subtrees import grow_replicated, grow_subtrees_in_tasks, prune_tree, raise_subtrees
from sparktree.tree_learner.thresholds import round_thresholds, shorten_thresholds, snap_thresholds

_LOSS_THRESHOLD_FACTOR = 16
"""Under `max_leaves`, a node is split only if its loss is at least the root's / (this factor * `max_leaves`)."""

_LOSS_THRESHOLD_DECAY = 16  # divides a threshold that stopped growth too early
_MAX_FULL_GROWTH_ROWS = 10_000  # up to this row count, stopping early saves no time


def grow_trees(
    preprocessed: PreprocessedDataset, candidates: Sequence[TrainingOptions], validation_dataset: Dataset | None = None
) -> list[Tree]:
    """Return a pruned tree for each of `candidates`, which must be one of `shared_growth`'s preprocessing groups.

    `validation_dataset` has the columns of `preprocessed`. Reduced-error and cost-complexity pruning require it.
    """
    shared_options = candidates[0]
    check_monotone_tree(preprocessed.schema, shared_options)
    preprocessed = round_dataset(preprocessed, shared_options.threshold_digits)
    objective = build_objective(preprocessed, shared_options)
    contexts = [build_training_context(preprocessed, options, objective) for options in candidates]

    trees = {}
    min_losses = dict(enumerate(_compute_min_node_losses(preprocessed, candidates, contexts[0], objective)))
    while min_losses:  # a second iteration is rare: see `_is_stopped_too_early`
        indices = list(min_losses)

        # Steps 1 to 3: grow and prune.
        grown_trees = _grow_and_prune(
            preprocessed, [contexts[index] for index in indices], list(min_losses.values()), shared_options
        )

        # Step 4: set the thresholds, and the branches of the values that a split never saw.
        if shared_options.threshold_at == "value":
            snap_thresholds(preprocessed.dataset, [tree_arrays.nodes for tree_arrays in grown_trees])

        for index, tree_arrays in zip(indices, grown_trees, strict=True):
            context, options, min_loss = contexts[index], candidates[index], min_losses.pop(index)
            if options.threshold_at == "shortest":
                shorten_thresholds(tree_arrays.nodes, context.schema.attributes)
            if options.threshold_digits:
                round_thresholds(tree_arrays.nodes, context.schema.attributes, options.threshold_digits)
            class_counts = context.remove_class_weights(tree_arrays.class_weights)
            assign_default_branches(tree_arrays, class_counts, context.attribute_params["learns_missing_branch"])

            # Step 5: select the size of the tree. The cost scale of description length depends on the whole tree.
            is_shrunk = options.algorithm == "auto" or options.prune == "mdl"
            cost_scale = estimate_cost_scale(tree_arrays, context) if is_shrunk else None
            if cost_scale and options.prune == "mdl":
                tree_arrays = prune_by_mdl(tree_arrays, context, cost_scale)
            if options.is_pruned_on_validation:
                assert validation_dataset
                tree_arrays = _prune_on_validation(tree_arrays, context, options, validation_dataset)
            if options.max_leaves:
                tree_arrays = _limit_leaf_count(tree_arrays, context, options.max_leaves)
                if _is_stopped_too_early(tree_arrays, context, min_loss, options.max_leaves):
                    min_losses[index] = min_loss / _LOSS_THRESHOLD_DECAY

            # Step 6: estimate each node's counts and probabilities. A rule set is reweighted after its selection.
            reweighting_context = (
                None if options.rule_set else build_reweighting_context(preprocessed, options, context)
            )
            build_tree = partial(estimate_tree, context, objective.decision_policy, cost_scale)
            if options.monotone:
                tree_arrays = add_separating_splits(tree_arrays, build_tree, preprocessed.dataset, context, options)
            counted_tree = sum_importance_weights(tree_arrays, preprocessed.dataset, reweighting_context)
            trees[index] = (
                remove_weak_splits(*counted_tree, build_tree, options)
                if options.monotone
                else build_tree(*counted_tree)
            )
    return [trees[index] for index in range(len(candidates))]


def _grow_and_prune(
    preprocessed: PreprocessedDataset,
    contexts: list[TrainingContext],
    min_losses: list[float],
    shared_options: TrainingOptions,
) -> list[TreeArrays]:
    """Run steps 1 to 3 for each of `contexts`. A node whose loss is below its element of `min_losses` is a leaf."""
    # Configurations with `max_leaves` share one growth to the lowest `min_loss`, so their pruning is deferred.
    lowest_min_loss = min(filter(None, min_losses), default=0.0)
    growth_contexts = [
        replace(
            context,
            params=context.params._replace(min_node_loss=lowest_min_loss, should_collapse=False, should_prune=False),
        )
        if min_loss
        else context
        for context, min_loss in zip(contexts, min_losses, strict=True)
    ]
    dataset, subtree_rows = preprocessed.dataset, shared_options.subtree_rows
    forced_indices = [
        find_attribute_index(preprocessed.schema, "first_splits", name) for name in shared_options.first_splits
    ]
    # Only level-wise growth forces splits, so no task may receive all rows.
    plan = plan_growth(growth_contexts, dataset.core_count, 0 if forced_indices else subtree_rows)

    if plan.is_replicated:
        # Steps 2 and 3 only: each task receives all rows, and grows and prunes the trees of one group.
        trees = dict(zip(plan.config_indices, grow_replicated(dataset, plan.groups), strict=True))
    else:
        group_trees: list[TreeArrays] = []
        for group in plan.groups:
            context = group.contexts[0]
            layout = build_histogram_layout(preprocessed, context)

            # Step 1: split the large nodes level by level, from class counts that groupBy sums.
            partial_tree, open_nodes = grow_first_splits(dataset, context, layout, forced_indices)
            partial_tree, local_nodes = grow_levels(dataset, context, layout, partial_tree, open_nodes, subtree_rows)

            # Step 2: shuffle each remaining node's rows to one task, which grows and prunes its subtree.
            grafted_trees, raisable_nodes = grow_subtrees_in_tasks(dataset, group, partial_tree, local_nodes)

            # Step 3: prune the nodes of step 1, in tasks where subtree raising applies and then on the driver.
            raise_subtrees(dataset, group.contexts, partial_tree, grafted_trees, raisable_nodes)
            # Popping frees each tree once its pruned copy exists: copies of trees are most of the driver's memory.
            group_trees += [prune_tree(grafted_trees.pop(0), context) for context in group.contexts]
        trees = {index: group_trees.pop(0) for index in plan.config_indices}

    # Step 3 for the configurations whose pruning was deferred.
    for index, min_loss in enumerate(min_losses):
        if min_loss:
            trees[index] = _prune_from_min_loss(trees[index], contexts[index], min_loss)

    # Drop the nominal branches that no row takes. Class weights are removed for this check, because with them a branch
    # can weigh nearly nothing and still have rows, whose probabilities it must keep.
    return [
        extract_subtree(trees[index], unweighted_class_counts=context.remove_class_weights(trees[index].class_weights))
        for index, context in enumerate(contexts)
    ]


def _prune_from_min_loss(tree_arrays: TreeArrays, context: TrainingContext, min_loss: float) -> TreeArrays:
    """Make a leaf of each node of `tree_arrays` whose loss is below `min_loss`, and run the deferred pruning."""
    params = context.params
    is_below = compute_training_losses(tree_arrays.class_weights, params.is_ranking) < min_loss
    tree_arrays = prune_to_leaves(tree_arrays, is_below & ~tree_arrays.nodes["is_forced"])
    tree_arrays.nodes["errors"] = compute_training_losses(tree_arrays.class_weights, is_ranking=False)
    if params.should_collapse:
        collapse_tree(tree_arrays.nodes, tree_arrays.class_weights)
    return prune_tree(extract_subtree(tree_arrays), context)


def _prune_on_validation(
    tree_arrays: TreeArrays, context: TrainingContext, options: TrainingOptions, validation_dataset: Dataset
) -> TreeArrays:
    """Prune `tree_arrays` to the least loss on `validation_dataset`, by the method `options.prune`."""
    terminal_weights = count_terminal_weights(validation_dataset, context, tree_arrays)
    if not terminal_weights.any():
        raise DataError("No validation row has a label, so there is nothing to prune by. Hold out more rows.")
    if options.prune == "reduced_error":
        return prune_by_reduced_error(tree_arrays, terminal_weights, context.params.is_ranking)
    return prune_by_cost_complexity(
        tree_arrays, terminal_weights, context.params.is_ranking, _count_branches(tree_arrays, context)
    )


def _limit_leaf_count(tree_arrays: TreeArrays, context: TrainingContext, max_leaves: int) -> TreeArrays:
    """Return the pruning of `tree_arrays` with the least training loss, or estimated errors, within `max_leaves`."""
    params, branch_counts = context.params, _count_branches(tree_arrays, context)
    if (min_leaf_count := 1 + (branch_counts[tree_arrays.nodes["is_forced"]] - 1).sum()) > max_leaves:
        raise OptionError(
            f"Option 'max_leaves' is {max_leaves}, but 'first_splits' gives {min_leaf_count} leaves. "
            "Raise it, or list fewer attributes."
        )
    losses = compute_training_losses(tree_arrays.class_weights, params.is_ranking)
    if context.pruning == "mdl":
        losses = compute_mixed_losses(tree_arrays.class_weights)
    elif params.should_prune and context.pruning == "pessimistic":
        errors = compute_training_losses(tree_arrays.class_weights, is_ranking=False)
        losses = estimate_errors(tree_arrays.class_weights.sum(axis=1), errors, params)
    return prune_to_max_leaves(tree_arrays, losses, branch_counts, max_leaves)


def _compute_min_node_losses(
    preprocessed: PreprocessedDataset,
    candidates: Sequence[TrainingOptions],
    context: TrainingContext,
    objective: Objective,
) -> list[float]:
    """Return for each of `candidates` the loss below which a node is not split, or 0 if it is grown in full."""
    is_large = context.instance_count > _MAX_FULL_GROWTH_ROWS
    root_weights = objective.root_class_weights
    if objective.decision_policy.has_importance_weights:  # growth counts rows, not their weights
        root_weights = root_weights * context.row_count / root_weights.sum()
    root_loss = float(compute_training_losses(np.array([root_weights]), objective.is_ranking)[0])
    return [
        root_loss / (_LOSS_THRESHOLD_FACTOR * options.max_leaves) if is_large and options.max_leaves else 0.0
        for options in candidates
    ]


def _is_stopped_too_early(tree_arrays: TreeArrays, context: TrainingContext, min_loss: float, max_leaves: int) -> bool:
    """Return whether the leaves' loss is so low that a node below `min_loss` could be split within `max_leaves`."""
    leaf_class_weights = tree_arrays.class_weights[tree_arrays.nodes["attribute"] == LEAF]
    remaining_loss = compute_training_losses(leaf_class_weights, context.params.is_ranking).sum()
    return bool(min_loss > 1 and EPSILON < remaining_loss < min_loss * max_leaves)


def _count_branches(tree_arrays: TreeArrays, context: TrainingContext) -> Array:
    """Return the branch count of each split in `tree_arrays`. Without a default branch, empty branches count too."""
    nodes = tree_arrays.nodes
    declared_counts = np.where(nodes["category_count"], 2, context.attribute_params["branch_count"][nodes["attribute"]])
    return np.where(nodes["missing_branch"] == NO_BRANCH, declared_counts, nodes["n_children"])

"""The flag-rule learner: from a preprocessed dataset to rules within a flag rate. Runs on the driver.

    Step            Executors (threads, in-process)                            Driver
    1. Bins         sample the rows by hash, for quantiles                     shortens those to bin edges
    2. Search       bin the rows, and shuffle them to one task that searches   receives conditions on bins
    3. Thresholds   scan the distinct values beside each threshold             shortens the thresholds
    4. Limits       count each rule's rows                                     orders the rules, and enforces the limits

No row reaches the driver, and the rules do not depend on the partitioning.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from sparktree.errors import DataError, OptionError
from sparktree.flag_learner.binned_rows import RowSampler, run_on_all_rows
from sparktree.flag_learner.binning import FlagContext, bin_blocks, choose_bins
from sparktree.flag_learner.condition_scan import AttributeSpace
from sparktree.flag_learner.limits import enforce_flag_limits
from sparktree.flag_learner.pricing import FlagLimits
from sparktree.flag_learner.search import search_rules
from sparktree.flag_learner.thresholds import fit_thresholds
from sparktree.model.classifier import get_positive_index
from sparktree.model.rule_set import RuleSet
from sparktree.model.types import to_text
from sparktree.options import DEFAULT_FLAG_CONDITIONS, TrainingOptions
from sparktree.preprocessing.fit import PreprocessedDataset
from sparktree.rule_learner.coverage import Predicates
from sparktree.rule_learner.predicates import to_conditions
from sparktree.tree_learner.constraints import get_monotone_directions, round_dataset
from sparktree.tree_learner.context_builder import build_reweighting_context, build_training_context
from sparktree.tree_learner.objective import build_objective


def learn_flag_rules(preprocessed: PreprocessedDataset, options: TrainingOptions) -> RuleSet:
    """Return the flag rules for `preprocessed` that catch the most positive weight within the limits of `options`."""
    objective = build_objective(preprocessed, options)
    context = build_training_context(preprocessed, options, objective)
    reweighting_context = build_reweighting_context(preprocessed, options, context)
    schema, class_totals = context.schema, objective.root_class_weights
    default_only = RuleSet(schema, ((),), class_totals[None], objective.decision_policy)
    positive_index = _require_positive_index(default_only)

    flag_context = FlagContext(reweighting_context or context, positive_index)
    row_weight = float(class_totals.sum()) / context.row_count if reweighting_context else 1.0
    positive_share = float(class_totals[positive_index] / class_totals.sum())
    rules = _find_rules(preprocessed, options, flag_context, row_weight, positive_share)

    # Step 4. The rows that no rule flags get the most frequent of the other classes.
    default_index = np.where(np.arange(len(class_totals)) == positive_index, -1, class_totals).argmax()
    rule_set = replace(
        default_only,
        conditions=(*(to_conditions(rule, schema.attributes) for rule in rules), ()),
        decision_policy=replace(objective.decision_policy, positive_index=positive_index),
        fixed_class_indices=np.append(np.full(len(rules), positive_index), default_index),
    )
    return enforce_flag_limits(
        rule_set, preprocessed.dataset, context, reweighting_context, options, adds_headroom=False
    )


def _require_positive_index(model: RuleSet) -> int:
    """Return the index of the class that `model` flags. Raise an error if there is none, or no rows to compare."""
    label, positive_index = model.schema.label, get_positive_index(model)
    if np.count_nonzero(model.class_totals) < 2:
        raise DataError(
            f"Every training row has the same {label.name!r}, so there is nothing to flag. Check the label."
        )
    if positive_index is None:
        raise OptionError(
            f"The label {label.name!r} has {label.value_count} classes. Name the one to flag in option 'positive'."
        )
    if not model.class_totals[positive_index]:
        class_name = to_text(label.get_value(positive_index))
        raise DataError(f"No training row has the class {class_name!r}, so there is nothing to flag. Check 'positive'.")
    return positive_index


def _find_rules(
    preprocessed: PreprocessedDataset,
    options: TrainingOptions,
    context: FlagContext,
    row_weight: float,
    positive_share: float,
) -> list[Predicates]:
    """Run steps 1 to 3. `row_weight` is the weight that is as much evidence as one row."""
    attributes, directions = preprocessed.schema.attributes, get_monotone_directions(preprocessed.schema, options)
    if not attributes:
        return []
    rounded_dataset = round_dataset(preprocessed, options.threshold_digits).dataset
    binning = choose_bins(rounded_dataset, context)
    space = AttributeSpace(binning.bin_counts, np.array([column.is_nominal for column in attributes]), directions)
    sampler = RowSampler(1 / positive_share, context.training.params.weight_resolution)
    limits = FlagLimits(
        max_flag_rate=options.max_flag_rate or 1.0,
        min_precision=options.min_precision or 0.0,
        max_rules=options.max_rules or 0,
        max_conditions=DEFAULT_FLAG_CONDITIONS if options.max_depth is None else options.max_depth,
        min_weight=options.min_cases * row_weight,
        row_weight=row_weight,
    )
    result = run_on_all_rows(
        rounded_dataset,
        partial(bin_blocks, context, binning),
        (len(attributes), context.training.row_count),
        sampler,
        partial(search_rules, space, limits, sampler),
    )
    return fit_thresholds(preprocessed.dataset, context, binning, result, row_weight, options.threshold_digits)

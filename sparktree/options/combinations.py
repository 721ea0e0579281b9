"""The checks of training options that contradict each other. Runs on the driver.

Each `options` is a `TrainingOptions`, which is not imported because its validator calls this module.
"""

from typing import Any

from sparktree.errors import OptionError
from sparktree.options.flag_rules import check_flag_rule_options
from sparktree.options.implied_defaults import prevents_raising


def check_option_combinations(options: Any) -> None:
    """Raise OptionError if `options` have a W that is out of range, or contradict each other."""
    _check_algorithm_options(options)
    _check_validation_options(options)
    if options.has_flag_rules:
        check_flag_rule_options(dict(options))
    else:
        _check_tree_constraints(options)


def _check_algorithm_options(options: Any) -> None:
    if options.w is not None and options.algorithm not in ("auto", "c45w"):
        raise OptionError(
            f"Option 'w' has no meaning for {options.algorithm}. Remove it, or use algorithm c45w or auto."
        )
    if options.weight_type and not options.weight:
        raise OptionError("Option 'weight_type' describes a column of weights. Name that column in 'weight'.")
    for w in options.w.values() if isinstance(options.w, dict) else [options.w or 0.0]:
        if not -1 <= w <= 0:
            raise OptionError(f"Option 'w' must be between -1 and 0, but is {w}.")
    if options.raising_rows and prevents_raising(dict(options)):
        raise OptionError(
            "Subtrees are not raised with 'group_values', 'max_leaves', 'monotone', fill='branch' or "
            "threshold_at='shortest', or for a rule set. Remove 'raising_rows'."
        )
    if options.max_rules and not options.rule_set:
        raise OptionError("Option 'max_rules' limits a rule set. Turn 'rule_set' on, or use 'max_leaves'.")


def _check_validation_options(options: Any) -> None:
    if len(methods := options.validation_option_names) > 1:
        raise OptionError(f"Options {methods[0]!r} and {methods[1]!r} are two ways to validate. Remove one.")
    if options.row_key and methods and methods[0] in ("split_by", "validation"):
        raise OptionError(f"Options 'row_key' and {methods[0]!r} are two ways to choose validation rows. Remove one.")
    if (options.split_by is None) != (options.split_at is None):
        raise OptionError("Options 'split_by' and 'split_at' go together. Give both.")
    if options.is_pruned_on_validation and options.folds:
        raise OptionError(f"Pruning by {options.prune} needs one set of validation rows. Use 'holdout', not 'folds'.")


def _check_tree_constraints(options: Any) -> None:
    if options.rule_set and options.first_splits:
        raise OptionError(
            "Option 'first_splits' sets the levels of a tree, and a rule set has none. "
            "Remove it, or use 'max_leaves' in place of 'rule_set' and 'max_rules'."
        )
    if options.rule_set and options.monotone:
        raise OptionError(
            "Option 'monotone' cannot hold in a rule set that is derived from a tree. Use 'max_leaves' in place of "
            "'rule_set' and 'max_rules', or train flag rules with 'max_flag_rate'."
        )
    if options.max_depth is not None and options.max_depth < len(options.first_splits):
        raise OptionError(
            f"Option 'max_depth' is {options.max_depth}, but 'first_splits' needs {len(options.first_splits)}. "
            "Raise it, or list fewer attributes."
        )
    if options.monotone and "fractional" in (options.fill, *(steps.fill for steps in options.prepare.values())):
        raise OptionError(
            "Option 'monotone' cannot hold for a row that is divided among branches, so 'fill' cannot be fractional. "
            "Remove it, to learn a branch for missing values."
        )

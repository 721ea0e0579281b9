"""The limits of flag rules, and the training options that have no meaning for them. Runs on the driver."""

from collections.abc import Mapping
from typing import Any

from sparktree.errors import OptionError

DEFAULT_FLAG_RULES = 15
DEFAULT_FLAG_CONDITIONS = 6
MAX_FLAG_RULES = 200

# The options of tree growth, pruning and class selection, each with the values that leave it unused.
_UNUSED_VALUES: dict[str, tuple[Any, ...]] = {
    "w": (None,),
    "compat": (None,),
    "algorithm": ("auto",),
    "rule_set": (True,),
    "max_leaves": (None,),
    "first_splits": ([],),
    "group_values": (None, True),
    "min_gain": (0,),
    "class_weight": (None,),
    "costs": (None,),
    "raising_rows": (0,),
    "objective": ("auto", "ranking"),
    "confidence": (0.25,),
    "prune": ("mdl",),
    "threshold_by": ("gain",),
    "threshold_at": ("shortest",),
}


def check_flag_rule_options(options: Mapping[str, Any]) -> None:
    """Raise OptionError if the parsed `options`, which ask for flag rules, set one that flag rules cannot apply."""
    flag_option = "max_flag_rate" if options["max_flag_rate"] else "min_precision"
    for name, unused_values in _UNUSED_VALUES.items():
        if options[name] not in unused_values:
            raise OptionError(
                f"Option {name!r} is {options[name]!r}, which has no meaning for the flag rules that {flag_option!r} "
                "trains. Remove one of the two."
            )
    if "fractional" in (options["fill"], *(steps.fill for steps in options["prepare"].values())):
        raise OptionError("A flag rule never divides a row, so 'fill' cannot be fractional. Remove it.")
    if options["max_rules"] > MAX_FLAG_RULES:
        raise OptionError(
            f"Option 'max_rules' is {options['max_rules']}, over the limit of {MAX_FLAG_RULES} flag rules."
        )

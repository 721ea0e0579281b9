"""The training options that `refit` accepts. Runs on the driver."""

from collections.abc import Mapping
from typing import Any

from pydantic import create_model

from sparktree.options.declaration import FrozenOptions, HelpGroup, declare_option, get_help_group
from sparktree.options.training import TrainingOptions

# The last five change no condition. They define the label and the valid rows, and which rows a holdout selects.
_COLUMN_OPTIONS = ("positive", "weight", "weight_type", "prepare", "categories", "drop", "keep", "attributes")


class _RefitLabelOptions(FrozenOptions):
    label: str | None = declare_option(
        HelpGroup.COLUMNS,
        "Column to predict, which must be the label of the rule file or the model.",
        default=None,
        default_text="the label of the rule file or the model",
    )


RefitOptions = create_model(  # type: ignore[call-overload]
    "RefitOptions",
    __base__=_RefitLabelOptions,
    __doc__="The options of `refit`: those of `TrainingOptions` that select, weight and hold out rows.",
    **{
        name: (field.annotation, field)
        for name, field in TrainingOptions.model_fields.items()
        if name in _COLUMN_OPTIONS or get_help_group(field) == HelpGroup.VALIDATION
    },
)


def override_options(base_options: Mapping[str, Any], raw_options: Mapping[str, Any]) -> dict[str, Any]:
    """Return `base_options`, those of a rule file or a model, overridden by `raw_options`, in `prepare` by column."""
    merged = {**base_options, **raw_options}
    if merged.get("weight") != base_options.get("weight") and "weight_type" not in raw_options:
        merged.pop("weight_type", None)  # it describes the other column
    if isinstance(prepare := raw_options.get("prepare"), Mapping):
        merged["prepare"] = {**base_options.get("prepare", {}), **prepare}
    return merged

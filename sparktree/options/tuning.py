"""The options of `tune`, and the candidates that they define. Runs on the driver."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

from pydantic import field_validator

from sparktree.errors import OptionError, suggest_name
from sparktree.options.declaration import FrozenOptions, HelpGroup, declare_option
from sparktree.options.training import TrainingOptions, parse_training_options

DEFAULT_W_VALUES = [-step / 10 + 0.0 for step in range(11)]
TUNABLE_OPTIONS = ("w", "confidence", "min_cases", "max_leaves", "max_rules", "max_depth", "min_gain", "group_values")
MAX_CANDIDATES = 1000


class TuningOptions(FrozenOptions):
    """The hyperparameter grid of `tune`, and its early stopping."""

    grid: dict[str, list[Any]] = declare_option(
        HelpGroup.TUNING,
        f"Values to try for any of {', '.join(TUNABLE_OPTIONS)} or w.COLUMN. Every combination is evaluated, up to "
        f"{MAX_CANDIDATES}.",
        default={},
        default_text="w from 0 to -1 in steps of 0.1, which is also tried with any grid that lists no w",
    )
    error_limit: float | None = declare_option(
        HelpGroup.TUNING,
        "Target validation error rate, between 0 and 1. The search stops at the first W with a lower error rate.",
        default=None,
        default_text="every W is tried",
        gt=0,
        lt=1,
    )

    @field_validator("grid", mode="before")
    @classmethod
    def _check_grid(cls, grid: Any) -> Any:
        if not isinstance(grid, Mapping):
            return grid
        flat_grid = {name: values for name, values in grid.items() if not (name == "w" and isinstance(values, Mapping))}
        if "w" in grid and "w" not in flat_grid:  # TOML reads w.age as a table
            flat_grid |= {f"w.{column}": values for column, values in grid["w"].items()}
        for name, values in flat_grid.items():
            if name not in TUNABLE_OPTIONS and not str(name).startswith("w."):
                raise OptionError(f"Option 'grid' cannot vary {name!r}. {suggest_name(str(name), TUNABLE_OPTIONS)}")
            if hasattr(values, "__len__") and not len(values):
                raise OptionError(f"Option 'grid' lists no values of {name!r}. Add some.")
        return {name: values.tolist() if hasattr(values, "tolist") else values for name, values in flat_grid.items()}

    def list_w_values(self) -> list[Any]:
        """Return the values of W in the order in which they are tried. The first is the baseline, 0."""
        column_grid = {name[2:]: values for name, values in self.grid.items() if name.startswith("w.")}
        raw_values = [*self.grid.get("w", [] if column_grid else DEFAULT_W_VALUES)]
        if column_grid:
            raw_values += [
                dict(zip(column_grid, combination, strict=True)) for combination in product(*column_grid.values())
            ]
        w_values = [parse_training_options({"label": "", "w": w}).w for w in raw_values]
        return [0.0, *(w for w in w_values if (any(w.values()) if isinstance(w, dict) else w))]

    def list_combinations(self) -> list[dict[str, Any]]:
        """Return every combination of the grid's values for the options other than W."""
        other_grid = {name: values for name, values in self.grid.items() if name in TUNABLE_OPTIONS and name != "w"}
        combinations = product(
            *(
                [None if isinstance(value, str) and value in ("none", "None") else value for value in values]
                for values in other_grid.values()
            )
        )
        return [dict(zip(other_grid, values, strict=True)) for values in combinations]


def build_candidate_options(
    raw_options: Mapping[str, Any], w_values: Sequence[Any], combinations: Sequence[Mapping[str, Any]]
) -> list[TrainingOptions]:
    """Return `raw_options` with each of `combinations` applied, for each of `w_values`.

    The algorithm is auto if `raw_options` select it. Otherwise it is C4.5-W, or plain C4.5 for a W of 0.
    """
    if len(w_values) * len(combinations) > MAX_CANDIDATES:
        raise OptionError(f"Option 'grid' makes over {MAX_CANDIDATES:,} candidates. List fewer values.")
    is_auto = _get_algorithm(raw_options) == "auto"
    return [
        parse_training_options(
            {**raw_options, **overrides, "algorithm": "auto" if is_auto else "c45w" if w else "c45", "w": w or None}
        )
        for w in w_values
        for overrides in combinations
    ]


def _get_algorithm(raw_options: Mapping[str, Any]) -> str:
    """Return the algorithm that `raw_options` name or imply. A `w` cannot contradict it, since the grid replaces W."""
    names = ["algorithm"] if raw_options.get("algorithm") else ["w", "compat"]
    return parse_training_options({"label": ""} | {name: raw_options.get(name) for name in names}).algorithm

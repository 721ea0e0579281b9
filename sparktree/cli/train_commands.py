"""The commands that train on a table, count rules on it or profile it. Runs on the driver.

Each imports its implementation when it runs, so that --help and option errors load neither pyarrow nor numba.
"""

import os
import time
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from sparktree.cli.app import CommandOutput, RawOptions, check_output_paths, create_command_source, register_command
from sparktree.cli.config import SHARED_OPTION_CLASSES, ProfileCommandOptions, RefitCommandOptions, WriteCommandOptions
from sparktree.errors import StoreError
from sparktree.options import (
    ReadOptions,
    RefitOptions,
    TrainingOptions,
    TuningOptions,
    extract_options,
    select_raw_options,
)
from sparktree.paths import is_spark_submit

if TYPE_CHECKING:
    from sparktree.api import Model
    from sparktree.readers.source import DataSource

_MAX_READABLE_RULES = 100


@register_command(
    "data",
    *(WriteCommandOptions, TrainingOptions, ReadOptions),
    examples=["cases.csv --label fraud --max-leaves 32 --holdout 0.2 --out models/fraud", "--config conf/sales.toml"],
    shared_option_classes=SHARED_OPTION_CLASSES,
    is_summary_output=True,
)
def run_train(raw_options: RawOptions) -> CommandOutput:
    """Train a tree or a rule set.

    Writes model.json, rules.parquet, rules.txt and report.html to the output directory.
    """
    options = extract_options(TrainingOptions, raw_options)
    from sparktree.api.functions import train_from_source

    return _train_and_save(
        raw_options, lambda source: train_from_source(source, options), options, options.is_tree_only
    )


@register_command(
    "data",
    *(TuningOptions, WriteCommandOptions, TrainingOptions, ReadOptions),
    examples=["cases.csv --label fraud --grid max_leaves=16,64 --out models/tuned"],
    shared_option_classes=SHARED_OPTION_CLASSES,
    is_summary_output=True,
)
def run_tune(raw_options: RawOptions) -> CommandOutput:
    """Tune W and other hyperparameters on validation rows.

    Trains the best candidate on all rows, and writes the model with tuning.csv and tuning.svg.
    """
    options = extract_options(TrainingOptions, raw_options)  # rejects invalid options before the slow imports
    tuning_options = extract_options(TuningOptions, raw_options)
    from sparktree.api.functions import tune_from_source

    return _train_and_save(
        raw_options,
        lambda source: tune_from_source(source, select_raw_options(TrainingOptions, raw_options), tuning_options),
        options,
    )


@register_command(
    "rules data",
    *(RefitCommandOptions, RefitOptions, ReadOptions),
    examples=["policy.toml cases.csv --out models/policy", "models/fraud cases.csv --holdout 0.2 --out models/new"],
    shared_option_classes=SHARED_OPTION_CLASSES,
    is_summary_output=True,
)
def run_refit(raw_options: RawOptions) -> CommandOutput:
    """Count a rule file or a model on a table.

    Keeps the rules' conditions, and writes a model with the table's counts and probabilities. To get a rule file, run
    `sparktree export DIR --out policy.toml`. The options of training change only which rows are counted or held out.
    """
    rules = extract_options(RefitCommandOptions, raw_options).rules
    from sparktree.api.functions import refit_from_source

    return _train_and_save(
        raw_options, lambda source: refit_from_source(rules, source, select_raw_options(RefitOptions, raw_options))
    )


def _train_and_save(
    raw_options: RawOptions,
    build_model: Callable[["DataSource"], "Model"],
    training_options: TrainingOptions | None = None,
    is_tree_only: bool = False,
) -> CommandOutput:
    """Check the output directory in `raw_options`, call `build_model` on the input table, and save the model.

    With `training_options`, the summary suggests other options. If `is_tree_only`, training scores no rows, so the
    prediction kernels need no warm-up.
    """
    start_time = time.monotonic()
    output_options, source = extract_options(WriteCommandOptions, raw_options), create_command_source(raw_options)
    from sparktree.spark.jit_warmup import warm_up_kernels
    from sparktree.storage.model_directory import check_model_directory

    output_directory = check_model_directory(output_options.out, output_options.overwrite)
    input_path = Path(source.location or "").expanduser().resolve()
    if input_path.is_file() and input_path.parent == Path(output_directory.path).resolve():
        raise StoreError(
            f"{output_directory.display_path} holds this run's input, {source.display_name}. "
            "Give another directory for the model."
        )
    with warm_up_kernels(is_tree_only) if is_spark_submit() else nullcontext():  # check_output_paths starts Spark
        check_output_paths(output_options.out)
        model = build_model(source)
    model.save(output_options.out, output_options.overwrite)
    elapsed_seconds = time.monotonic() - start_time
    summary = f"Wrote the model and its rules to {output_directory.display_path} in {elapsed_seconds:.1f} s."
    advice = training_options and _format_advice(model, training_options.is_pruned_on_validation)
    return CommandOutput(
        lambda: "\n\n".join(map(str, filter(None, (model, model.metrics, model.tuning, advice, summary)))),
        lambda: {
            "status": "written",
            "out": output_directory.display_path,
            "seconds": round(elapsed_seconds, 2),
            **{name: getattr(model, name) for name in ("fingerprint", "n_leaves", "depth", "left_out", "removed_rows")},
            "metrics": model.metrics and model.metrics.to_dict(),
            "tuning": model.tuning and model.tuning.rows(),
        },
    )


def _format_advice(model: "Model", is_pruned_on_validation: bool) -> str:
    """Return a line on getting a smaller model if `model` is large, and one on validation if it has no metrics.

    If `is_pruned_on_validation`, pruning uses any held-out rows, so they give no metrics.
    """
    lines = []
    size_option = "max_rules" if model.is_rule_set else "max_leaves"
    if model.n_leaves > _MAX_READABLE_RULES and not model.options.get(size_option):
        lines.append(f"For a smaller model, add --{size_option.replace('_', '-')} 32.")
    if model.metrics is None:
        flags = "" if is_pruned_on_validation else "add --holdout 0.2 or --folds 5, or "
        lines.append(f"For held-out metrics, {flags}run `sparktree evaluate` on new rows.")
    return "\n".join(lines)


@register_command(
    "data",
    *(ProfileCommandOptions, TrainingOptions, ReadOptions),
    examples=["cases.csv --label fraud --write-config fraud.toml"],
    shared_option_classes=SHARED_OPTION_CLASSES,
)
def run_profile(raw_options: RawOptions) -> CommandOutput:
    """Describe each column of a table.

    Lists each column's type, missing values, distinct values and information gain, and how training would use it.
    """
    source, options = create_command_source(raw_options), extract_options(TrainingOptions, raw_options)
    from sparktree.cli.profile_output import format_profiles, to_json_rows, write_starter_config
    from sparktree.workflows.profile import profile_table

    job_file = extract_options(ProfileCommandOptions, raw_options).write_config
    if job_file and os.path.lexists(Path(job_file)):
        raise StoreError(f"{Path(job_file)} already exists. Give a new name for the job file.")
    profiles = profile_table(source, options)
    if job_file:
        write_starter_config(
            Path(job_file), {name: value for name, value in raw_options.items() if name != "write_config"}, profiles
        )
    return CommandOutput(
        lambda: format_profiles(profiles) + (f"\n\nWrote a starter job file to {job_file}." if job_file else ""),
        lambda: to_json_rows(profiles),
    )

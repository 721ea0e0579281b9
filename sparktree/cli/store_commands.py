"""The commands that retrain into a store and maintain it. Runs on the driver.

Each imports its implementation when it runs, so that --help and option errors load neither pyarrow nor numba.
"""

from dataclasses import replace

from sparktree.cli.app import CommandOutput, RawOptions, check_output_paths, create_command_source, register_command
from sparktree.cli.config import (
    SHARED_OPTION_CLASSES,
    DiffCommandOptions,
    RetrainCommandOptions,
    SessionOptions,
    StoreCommandOptions,
)
from sparktree.cli.result_file import write_failure, write_result
from sparktree.options import (
    CleanupOptions,
    LakeOptions,
    ReadOptions,
    RetrainingOptions,
    RollbackOptions,
    TrainingOptions,
    extract_options,
    select_raw_options,
)

REFUSED_EXIT_CODE = 3


@register_command(
    "data",
    *(RetrainCommandOptions, RetrainingOptions, LakeOptions, TrainingOptions, ReadOptions),
    examples=[
        "cases.csv --label fraud --store stores/fraud --run-id 2024-w05",
        "cases.csv --label fraud --store stores/dated --date-column day --as-of 2024-02-01 --window '12 months'",
    ],
    shared_option_classes=SHARED_OPTION_CLASSES,
    is_summary_output=True,
)
def run_retrain(raw_options: RawOptions) -> CommandOutput:
    """Refit the current rules or grow new ones, and publish them if they pass the gate.

    The refit keeps its rule ids. It is the candidate unless newly grown rules are better beyond noise, the training
    options have changed, or --regrow is set. With --rules, the candidate is a rule file.

    The exit code is 0 if the candidate is published, 3 if the gate rejects it, and 1 or 2 if the run fails.
    """
    options = extract_options(RetrainCommandOptions, raw_options)
    if options.result:
        # A run that is killed must not leave the previous result. `main` records any other failure.
        write_failure(options.result, raw_options.get("run_id"), "The run has not finished.")
    if not raw_options.get("rules"):  # a rule file supplies the label
        extract_options(TrainingOptions, raw_options)  # rejects invalid options before the slow imports
    source, retraining = create_command_source(raw_options), extract_options(RetrainingOptions, raw_options)
    lake = _parse_lake_options(raw_options)
    from sparktree.storage.version_store import VersionStore
    from sparktree.workflows.retrain import retrain

    check_output_paths(options.store)
    outcome, model_diff = retrain(
        source, select_raw_options(TrainingOptions, raw_options), retraining, VersionStore(options.store), lake
    )
    if options.result:
        write_result(options.result, outcome.to_dict())
    return CommandOutput(
        # The outcome has the metrics and the origin.
        lambda: (
            f"{replace(model_diff, origin=None).to_text(3, 3, include_metrics=False)}\n\n{outcome}"
            if model_diff
            else outcome
        ),
        outcome.to_dict,
        REFUSED_EXIT_CODE * (outcome.status == "refused"),
    )


@register_command("store", StoreCommandOptions, examples=["stores/fraud"], shared_option_classes=SHARED_OPTION_CLASSES)
def run_history(raw_options: RawOptions) -> CommandOutput:
    """List a store's versions."""
    options = extract_options(StoreCommandOptions, raw_options)
    from sparktree.export.text import format_history
    from sparktree.storage.version_store import VersionStore, read_history

    rows = read_history(VersionStore(options.store))
    return CommandOutput(lambda: format_history(rows), lambda: rows)


@register_command(
    "before after",
    DiffCommandOptions,
    ReadOptions,
    examples=["stores/fraud", "stores/fraud@1 models/fraud --data cases.csv"],
)
def run_diff(raw_options: RawOptions) -> CommandOutput:
    """Show what changed between two models.

    Compares the rules, metrics and attribute importance, and reports the drift between the training data. With --data,
    also reports the fraction of rows whose predictions differ, and the swap set: the rows that only the old or only the
    new rules flag.
    """
    options = extract_options(DiffCommandOptions, raw_options)
    source = (
        create_command_source(raw_options)
        if options.data is not None or select_raw_options(ReadOptions, raw_options)
        else None
    )
    from sparktree.workflows.compare import compare_models

    model_diff = compare_models(options.before, options.after, source)
    return CommandOutput(lambda: model_diff.to_text() if options.all else model_diff, model_diff.to_dict)


@register_command(
    "store to",
    *(StoreCommandOptions, RollbackOptions, LakeOptions, SessionOptions),
    examples=["stores/fraud", "stores/fraud 2 --lake lake/rules"],
    shared_option_classes=SHARED_OPTION_CLASSES,
    is_summary_output=True,
)
def run_rollback(raw_options: RawOptions) -> CommandOutput:
    """Make an earlier version current again.

    The restored model gets a new version number. VERSION may be a refused version, or 0 to leave no version current.
    """
    options, lake = extract_options(StoreCommandOptions, raw_options), _parse_lake_options(raw_options)
    from sparktree.storage.version_store import VersionStore
    from sparktree.workflows.publish import rollback_store

    check_output_paths(options.store)
    spark_config = extract_options(SessionOptions, raw_options).spark_config
    entry = rollback_store(
        VersionStore(options.store), extract_options(RollbackOptions, raw_options).to, lake, spark_config
    )
    restore_note = f", and restores version {entry.restored_version}" if entry.restored_version else ""
    return CommandOutput(
        lambda: (
            f"Version {entry.number} is current{restore_note}." if entry.current_version else "No version is current."
        ),
        lambda: {
            "status": "restored" if entry.current_version else entry.action,
            "current": entry.current_version,
            "restores": entry.restored_version,
        },
    )


@register_command(
    "store",
    StoreCommandOptions,
    LakeOptions,
    SessionOptions,
    examples=["stores/fraud --lake lake/rules"],
    shared_option_classes=SHARED_OPTION_CLASSES,
    is_summary_output=True,
)
def run_sync(raw_options: RawOptions) -> CommandOutput:
    """Publish a store's current rules to a lake that lacks them."""
    options, lake = extract_options(StoreCommandOptions, raw_options), _parse_lake_options(raw_options)
    from sparktree.storage.version_store import VersionStore
    from sparktree.workflows.publish import sync_lake

    version = sync_lake(
        VersionStore(options.store), lake, extract_options(SessionOptions, raw_options).spark_config
    ).number
    return CommandOutput(lambda: f"The lake has version {version}.", lambda: {"status": "written", "current": version})


@register_command(
    "store",
    StoreCommandOptions,
    CleanupOptions,
    examples=["stores/fraud --keep-versions 20"],
    shared_option_classes=SHARED_OPTION_CLASSES,
    is_summary_output=True,
)
def run_clean(raw_options: RawOptions) -> CommandOutput:
    """Remove a store's old versions, but never the current one."""
    options = extract_options(StoreCommandOptions, raw_options)
    from sparktree.storage.version_store import VersionStore, delete_old_versions

    removed_versions = delete_old_versions(
        VersionStore(options.store), extract_options(CleanupOptions, raw_options).keep_versions
    )
    return CommandOutput(
        lambda: (
            f"Removed versions {', '.join(map(str, removed_versions))}."
            if removed_versions
            else "There is nothing to remove."
        ),
        lambda: {"status": "cleaned", "removed": removed_versions},
    )


def _parse_lake_options(raw_options: RawOptions) -> LakeOptions:
    """Return the lake options in `raw_options`. Raise an error if the lake would not persist after this process."""
    lake = extract_options(LakeOptions, raw_options)
    check_output_paths(lake.path)
    if lake.lake_table:
        from sparktree.spark import session, writers

        writers.check_persistent_catalog(
            session.get_session(extract_options(SessionOptions, raw_options).spark_config), lake.lake_table
        )
    return lake

"""Builds a candidate, commits it to the store as published or refused, and updates the lake. Runs on the driver."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from sparktree.errors import DataError, StoreError
from sparktree.export.diff import ModelDiff
from sparktree.export.report.page import ReportedVersion
from sparktree.options import LakeOptions, RetrainingOptions, check_training_options
from sparktree.readers.source import DataSource
from sparktree.results.gate import RetrainingOutcome
from sparktree.results.table_checks import check_as_of
from sparktree.rule_file.reader import RuleFile, read_rule_file
from sparktree.storage.metadata import LogEntry, encode_manifest
from sparktree.storage.model_directory import MANIFEST_FILE_NAME, FileCreator
from sparktree.storage.version_store import VersionStore
from sparktree.workflows.model_artifact import load_current_version
from sparktree.workflows.publish import check_lake, publish_current_rules
from sparktree.workflows.retrain_candidate import build_candidate

log = logging.getLogger(__name__)

MAX_ATTEMPTS = 5


def retrain(
    source: DataSource,
    raw_options: Mapping[str, Any],
    retraining: RetrainingOptions,
    store: VersionStore,
    lake: LakeOptions,
) -> tuple[RetrainingOutcome, ModelDiff | None]:
    """Run one retraining on `source`, and return its outcome and any diff from the current version of `store`."""
    if rule_file := read_rule_file(retraining.rules) if retraining.rules else None:
        raw_options = rule_file.merge_options(raw_options)
    check_training_options(raw_options, retraining)
    store.check_writable()
    check_lake(store, lake, source.spark_config)
    for _ in range(MAX_ATTEMPTS):
        new_entry, diff = None, None
        if not (entry := _find_run_entry(store, retraining.run_id)):
            try:
                new_entry, diff = _try_retraining(source, raw_options, retraining, rule_file, store, lake)
            except DataError:
                # If `as_of` is in the future, it is the reason for the missing rows, and the run is rejected for it.
                if reasons := list(check_as_of(retraining)):
                    return _reject_run(reasons, store.read_current_entry(), retraining.run_id), None
                raise
            entry = new_entry or _find_run_entry(store, retraining.run_id)
        if entry:
            store.delete_orphans()
            current = publish_current_rules(store, lake, source.spark_config)
            return RetrainingOutcome(
                status="refused" if entry.rejection_reasons else "published",
                version=entry.number,
                current=current.number if current else None,
                run_id=entry.run_id,
                rerun=not new_entry,
                reasons=entry.rejection_reasons,
                fingerprint=entry.fingerprint,
                figures=entry.gate_metrics,
                origin=entry.origin,
                origin_reason=entry.origin_reason,
            ), diff
        log.warning("Another job has changed the current version, so the candidate is trained and evaluated again.")
    raise StoreError(
        f"Other jobs changed {store.display_path} during each of {MAX_ATTEMPTS} attempts. Run fewer jobs concurrently."
    )


def _find_run_entry(store: VersionStore, run_id: str | None) -> LogEntry | None:
    return next((entry for entry in store.read_entries() if entry.run_id == run_id), None) if run_id else None


def _try_retraining(
    source: DataSource,
    raw_options: Mapping[str, Any],
    retraining: RetrainingOptions,
    rule_file: RuleFile | None,
    store: VersionStore,
    lake: LakeOptions,
) -> tuple[LogEntry | None, ModelDiff | None]:
    """Build and commit a candidate, and return its log entry and diff.

    Both are None if a concurrent job changed the current version, or finished a run with the same id.
    """
    current = load_current_version(store)
    baseline_version = current.log_entry.number if current and current.log_entry else None
    candidate = build_candidate(source, raw_options, retraining, current, rule_file)
    manifest = candidate.manifest

    def write_files(number: int, create_file: FileCreator) -> None:
        artifact = replace(candidate.artifact, version=ReportedVersion(number, manifest.as_of, manifest.origin))
        artifact.write_files(create_file, candidate.diff, candidate.rejection_reasons, artifact.find_spark_session())
        with create_file(MANIFEST_FILE_NAME) as stream:
            stream.write(encode_manifest(manifest, candidate.spark_version))

    while True:
        entries = store.read_entries()
        is_duplicate_run = retraining.run_id and any(entry.run_id == retraining.run_id for entry in entries)
        if is_duplicate_run or (entries[-1].current_version if entries else None) != baseline_version:
            return None, None
        entry = LogEntry(
            number=len(entries) + 1,
            action="refused" if candidate.rejection_reasons else "published",
            current_version=baseline_version if candidate.rejection_reasons else len(entries) + 1,
            previous_version=baseline_version,
            run_id=retraining.run_id,
            fingerprint=candidate.artifact.classifier.fingerprint,
            as_of=str(retraining.as_of),
            gate_metrics=candidate.gate_metrics.to_dict(),
            rejection_reasons=candidate.rejection_reasons,
            has_lake=bool(lake.path or lake.lake_table),
            origin=manifest.origin,
            origin_reason=manifest.origin_reason,
        )
        if committed_entry := store.commit_entry(entry, partial(write_files, entry.number)):
            return committed_entry, candidate.diff


def _reject_run(reasons: list[str], current: LogEntry | None, run_id: str | None) -> RetrainingOutcome:
    """Return the outcome of a run that was rejected for `reasons` before it had a candidate."""
    return RetrainingOutcome("refused", None, current.number if current else None, run_id, False, reasons, None, {})

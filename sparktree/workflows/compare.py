"""Compares two models. Runs on the driver."""

from dataclasses import replace

from sparktree.errors import OptionError
from sparktree.export.diff import ComparedModel, ModelDiff
from sparktree.readers.source import DataSource
from sparktree.results.metrics import get_summary_metrics
from sparktree.results.model_diff import compute_drift
from sparktree.storage.filesystem import PathOrUri
from sparktree.storage.metadata import LogEntry
from sparktree.workflows.model_artifact import LoadedModel, load_model, load_version


def compare_models(
    first: PathOrUri | LoadedModel, second: PathOrUri | LoadedModel | None, source: DataSource | None
) -> ModelDiff:
    """Return the diff from `first` to `second`, with their disagreement rate and swap set on any `source`.

    If `second` is None, `first` is a store's version, and is compared with the version that was current before it.
    """
    before = _ensure_loaded(first)
    before, after = (_load_previous_version(before), before) if second is None else (before, _ensure_loaded(second))
    profiles = [manifest.profile if manifest else {} for manifest in (before.read_manifest(), after.read_manifest())]
    model_diff = ModelDiff(_to_compared_model(before), _to_compared_model(after), False, compute_drift(*profiles), None)
    if entry := _find_gate_entry(before, after):
        model_diff = replace(
            model_diff,
            before=model_diff.before._replace(metrics=entry.gate_metrics["current"]),
            after=model_diff.after._replace(metrics=entry.gate_metrics["candidate"]),
            has_same_holdout=True,
            flipped=entry.gate_metrics["flipped"],
            origin=entry.origin_reason,
        )
    if source:
        # This imports numba, which a comparison without data does not need.
        from sparktree.workflows.compare_predictions import compare_on_source

        disagreement_rate, swap_set = compare_on_source(before.artifact, after.artifact, source)
        model_diff = replace(model_diff, flipped=disagreement_rate, swap_set=swap_set)
    return model_diff


def _ensure_loaded(model: PathOrUri | LoadedModel) -> LoadedModel:
    return model if isinstance(model, LoadedModel) else load_model(model)


def _load_previous_version(model: LoadedModel) -> LoadedModel:
    if not (model.store and model.log_entry and model.log_entry.previous_version):
        raise OptionError(f"No version was current before {model.display_name}. Specify two models to compare.")
    return load_version(model.store, model.store.resolve_version(model.log_entry.previous_version))


def _find_gate_entry(before: LoadedModel, after: LoadedModel) -> LogEntry | None:
    """Return the log entry of `after` if its gate measured it and `before` on one holdout, and otherwise None."""
    store, entry = after.store, after.log_entry
    is_compared = (
        store
        and entry
        and not entry.restored_version
        and entry.gate_metrics["current"]
        and entry.previous_version
        and before.directory
        and store.get_version_directory(store.read_entry(entry.previous_version)).path == before.directory.path
    )
    return entry if is_compared else None


def _to_compared_model(loaded: LoadedModel) -> ComparedModel:
    artifact = loaded.artifact
    metrics = get_summary_metrics(artifact.metrics) if artifact.metrics else {}
    return ComparedModel(loaded.display_name, artifact.classifier, artifact.rules, metrics)

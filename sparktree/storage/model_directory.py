"""Reads and writes a model directory, which is complete if and only if it has model.json. Runs on the driver."""

from collections.abc import Callable
from functools import partial

import pyarrow as pa

from sparktree.errors import StoreError
from sparktree.storage.atomic import check_directory, replace_directory
from sparktree.storage.filesystem import PathOrUri, StoragePath
from sparktree.storage.signatures import has_signature
from sparktree.storage.staging import is_staging_entry, list_output_entries

MODEL_FILE_NAME = "model.json"
RULE_TABLE_FILE_NAME = "rules.parquet"
RULE_TEXT_FILE_NAME = "rules.txt"
REPORT_FILE_NAME = "report.html"
METRICS_FILE_NAME = "metrics.json"
MANIFEST_FILE_NAME = "manifest.json"
TUNING_TABLE_FILE_NAME = "tuning.csv"
TUNING_PLOT_FILE_NAME = "tuning.svg"

_FILE_KINDS = {
    MODEL_FILE_NAME: "model",
    RULE_TABLE_FILE_NAME: "rule table",
    RULE_TEXT_FILE_NAME: "text",
    REPORT_FILE_NAME: "html",
    METRICS_FILE_NAME: "metrics",
    TUNING_TABLE_FILE_NAME: "tuning table",
    TUNING_PLOT_FILE_NAME: "tuning plot",
}

FileCreator = Callable[[str], pa.NativeFile]
DirectoryWriter = Callable[[FileCreator], None]
"""Writes a directory's files, given a function that creates each by its name."""


def check_model_directory(location: PathOrUri, overwrite: bool) -> StoragePath:
    """Return `location` as a path. Raise StoreError if `write_model_directory` would reject it."""
    directory = StoragePath(location)
    check_directory(directory, partial(_list_replaceable_files, directory, overwrite))
    return directory


def write_model_directory(location: PathOrUri, write: DirectoryWriter, overwrite: bool) -> None:
    """Make `location` a model directory with the files that `write` creates."""

    def write_files(staging_directory: StoragePath) -> None:
        staging_directory.make_directory()
        write(staging_directory.create_file)

    directory = StoragePath(location)
    replace_directory(directory, write_files, partial(_list_replaceable_files, directory, overwrite), MODEL_FILE_NAME)


def _list_replaceable_files(directory: StoragePath, overwrite: bool) -> list[str]:
    """Return the names of the model files in `directory`. Raise StoreError if any entry must not be replaced."""
    directory.reject_file("Give a directory for the model.")
    entries = list_output_entries(directory)
    for name, entry in entries.items():
        if not (name in _FILE_KINDS and entry.is_file and has_signature(directory.join_path(name), _FILE_KINDS[name])):
            raise StoreError(
                f"{directory.display_path} holds other files than a sparktree model's, such as {name!r}. "
                "Give a new or empty directory."
            )
    if entries and not overwrite:
        contents = "a model" if MODEL_FILE_NAME in entries else f"{min(entries)}, but no finished model"
        raise StoreError(
            f"{directory.display_path} already holds {contents}. Pass --overwrite (overwrite=True) to replace it."
        )
    return list(entries)


def read_model_file(location: StoragePath) -> tuple[bytes, str]:
    """Return the content and the display path of model.json. `location` is that file or its directory."""
    directory, name = location.split_path() if location.is_file() else (location, MODEL_FILE_NAME)
    if name == MODEL_FILE_NAME and MODEL_FILE_NAME not in (names := directory.list_names()):
        is_unfinished = any(name in _FILE_KINDS or is_staging_entry(name) for name in names)
        advice = (
            "Its writing was interrupted; train again" if is_unfinished else "Give the directory that training wrote"
        )
        raise StoreError(f"There is no {MODEL_FILE_NAME} in {directory.display_path}. {advice}.")
    content, display_path = directory.read_file(name), directory.join_path(name).display_path
    if name != MODEL_FILE_NAME and not content.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{"):
        raise StoreError(
            f"{display_path} is not a sparktree model. Give the model's directory, or its {MODEL_FILE_NAME}."
        )
    return content, display_path

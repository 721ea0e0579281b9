"""The JSON documents that describe a store's versions: log entries and manifests. Runs on the driver."""

import datetime as dt
import json
import platform
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Annotated, Any, Literal

from pydantic import Field, SkipValidation

from sparktree.model.documents import add_checksum, open_document, verify_checksum
from sparktree.results.manifest import MANIFEST_VERSION, Manifest, Origin
from sparktree.results.stored_fields import StoredFields
from sparktree.storage.filesystem import StoragePath
from sparktree.storage.model_directory import MANIFEST_FILE_NAME
from sparktree.version import __version__

MANIFEST_FORMAT = "sparktree-manifest"
LOG_ENTRY_FORMAT = "sparktree-record"
LOG_ENTRY_VERSION = 2
"""Version 1 has no `origin` or `origin_reason`. Its `figures` have the smoothed log losses under `log_loss`."""


def _get_utc_timestamp() -> str:
    return dt.datetime.now(dt.UTC).isoformat(timespec="seconds")


@dataclass(frozen=True)
class LogEntry(StoredFields):
    """One change to a store. The newest entry says which version is current. The aliases are the stored keys."""

    number: Annotated[int, Field(alias="number")]  # also the number of the version that the entry adds
    # Not validated, so that a later release can add an action without a new format version.
    action: Annotated[
        Literal["published", "refused", "restored", "withdrawn", "cleaned", "synced"],
        SkipValidation,
        Field(alias="action"),
    ]
    current_version: Annotated[int | None, Field(alias="current")]  # the current version after this entry
    previous_version: Annotated[int | None, Field(alias="previous")]  # the current version before this entry
    timestamp: Annotated[str, Field(alias="time")] = field(default_factory=_get_utc_timestamp)
    run_id: Annotated[str | None, Field(alias="run_id")] = None
    directory_name: Annotated[str | None, Field(alias="folder")] = None  # under versions/
    fingerprint: Annotated[str | None, Field(alias="fingerprint")] = None
    as_of: Annotated[str | None, Field(alias="as_of")] = None
    gate_metrics: Annotated[dict[str, Any], Field(alias="figures")] = field(default_factory=dict)
    rejection_reasons: Annotated[list[str], Field(alias="reasons")] = field(default_factory=list)
    restored_version: Annotated[int | None, Field(alias="restores")] = None  # the version that wrote the directory
    removed_directories: Annotated[list[str], Field(alias="removed")] = field(default_factory=list)  # directory names
    has_lake: Annotated[bool, Field(alias="in_lake")] = False  # whether the store feeds a lake, as of this entry
    origin: Annotated[Origin, Field(alias="origin")] = "grown"  # of the model in `directory_name`, if there is one
    origin_reason: Annotated[str | None, Field(alias="origin_reason")] = None

    def to_json(self) -> bytes:
        return json.dumps(
            add_checksum({"format": LOG_ENTRY_FORMAT, "version": LOG_ENTRY_VERSION, **self.to_dict()}), indent=1
        ).encode()

    @staticmethod
    def from_json(content: bytes, source: str) -> "LogEntry":
        """Parse `content` and verify its checksum. `source` is the file's display path, for error messages."""
        with open_document(
            content, source, LOG_ENTRY_FORMAT, LOG_ENTRY_VERSION, "Restore it from a backup"
        ) as document:
            return LogEntry.from_dict(verify_checksum(document))


def encode_manifest(manifest: Manifest, spark_version: str | None) -> bytes:
    """Return the content of manifest.json: `manifest`, the library versions and a checksum."""
    libraries = {
        "sparktree": __version__,
        "python": platform.python_version(),
        "spark": spark_version,
        **{name: version(name) for name in ("numba", "numpy", "pandas", "pyarrow")},
    }
    document = add_checksum(
        {"format": MANIFEST_FORMAT, "version": MANIFEST_VERSION, "libraries": libraries} | manifest.to_dict()
    )
    return json.dumps(document, ensure_ascii=False, indent=1).encode()


def read_manifest(directory: StoragePath) -> Manifest:
    """Read the manifest in a version's `directory`, and verify its checksum."""
    source = directory.join_path(MANIFEST_FILE_NAME).display_path
    with open_document(
        directory.read_file(MANIFEST_FILE_NAME), source, MANIFEST_FORMAT, MANIFEST_VERSION, "Restore it, or roll back"
    ) as document:
        return Manifest.from_dict(verify_checksum(document))

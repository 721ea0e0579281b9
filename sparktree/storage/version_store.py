"""A version store: immutable model directories, and a log of small entries that name them. Runs on the driver.

Entry n is created only if it does not exist, by a writer that has read entry n - 1. So each writer acts on the latest
state, and a directory written for entry n is an orphan as soon as that entry names a different directory. Rollback and
cleanup commit an entry too, so they cannot interleave with a run that publishes.
"""

import re
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from typing import Any

from sparktree.errors import StoreError
from sparktree.options import NO_VERSION
from sparktree.storage.exclusive_create import create_exclusively
from sparktree.storage.filesystem import PathOrUri, StoragePath, flush_to_disk
from sparktree.storage.metadata import LogEntry
from sparktree.storage.model_directory import MODEL_FILE_NAME, DirectoryWriter
from sparktree.storage.signatures import has_signature
from sparktree.storage.staging import list_output_entries

LOG_DIRECTORY = "log"
VERSIONS_DIRECTORY = "versions"

_ENTRY_FILE_PATTERN = re.compile(r"(\d{6,})\.json")
_UNIQUE_NAME_PATTERN = re.compile(r"\.?(\d{6,})-[0-9a-f]{12}")  # a version's directory, or a staged log entry
_READER_THREAD_COUNT = 16


class VersionStore:
    """The store at the directory or URI `location`. Entries are numbered from 1, and never change."""

    def __init__(self, location: PathOrUri) -> None:
        self.root = StoragePath(location)
        self.display_path = self.root.display_path
        self._log_directory = self.root.join_path(LOG_DIRECTORY)
        self._versions_directory = self.root.join_path(VERSIONS_DIRECTORY)
        self._entry_cache: dict[int, LogEntry] = {}

    def is_initialized(self) -> bool:
        """Return whether a run has started in this store, even if it has not finished."""
        return (
            not self.root.is_file()
            and LOG_DIRECTORY in (names := self.root.list_names())
            and MODEL_FILE_NAME not in names
        )

    def count_entries(self) -> int:
        """Return the number of the newest log entry, or 0 if there is none."""
        if self.root.is_file() or self._log_directory.is_file():
            return 0
        matches = map(_ENTRY_FILE_PATTERN.fullmatch, self._log_directory.list_names())
        return max((int(match[1]) for match in matches if match), default=0)

    def read_entry(self, number: int) -> LogEntry:
        if number not in self._entry_cache:
            name = _get_entry_file_name(number)
            self._entry_cache[number] = LogEntry.from_json(
                self._log_directory.read_file(name), f"{self._log_directory.display_path}/{name}"
            )
        return self._entry_cache[number]

    def read_entries(self) -> list[LogEntry]:
        """Return all log entries, oldest first."""
        with ThreadPoolExecutor(_READER_THREAD_COUNT) as pool:
            return list(pool.map(self.read_entry, range(1, self.count_entries() + 1)))

    def require_entries(self) -> list[LogEntry]:
        """Return all log entries, oldest first. Raise StoreError if there are none."""
        if not (entries := self.read_entries()):
            raise StoreError(
                f"{self.display_path} is not a store, or no run has finished there. Give the one that retrain wrote."
            )
        return entries

    def read_current_entry(self) -> LogEntry | None:
        """Return the entry of the current version, or None. At most two entries are read."""
        number = (entry_count := self.count_entries()) and self.read_entry(entry_count).current_version
        return self.read_entry(number) if number else None

    def has_lake(self) -> bool:
        """Return whether the store publishes its rules to a lake."""
        return bool(entry_count := self.count_entries()) and self.read_entry(entry_count).has_lake

    def resolve_version(self, number: int | None) -> LogEntry:
        """Return the entry of version `number`, or of the current version if `number` is None.

        Raise StoreError if that version does not exist or has been deleted.
        """
        if number is None:
            if not (current_entry := self.read_current_entry()):
                raise StoreError(f"{self.display_path} has no published version. See why with `sparktree history`.")
            return current_entry
        entries = self.require_entries()
        if not (1 <= number <= len(entries) and entries[number - 1].directory_name):
            raise StoreError(f"{self.display_path} has no version {number}. List them with `sparktree history`.")
        if entries[number - 1].directory_name in get_removed_directories(entries):
            raise StoreError(f"Version {number} of {self.display_path} has been cleaned up. Choose a later one.")
        return entries[number - 1]

    def get_version_directory(self, entry: LogEntry) -> StoragePath:
        """Return the model directory that `entry` names."""
        if not _UNIQUE_NAME_PATTERN.fullmatch(entry.directory_name or ""):
            raise StoreError(f"Log entry {entry.number} of {self.display_path} names no version directory. Restore it.")
        return self._versions_directory.join_path(entry.directory_name or "")

    def check_writable(self) -> None:
        """Raise StoreError, before any long work, if the store cannot be written safely.

        A probe file is created twice, because some S3-compatible servers accept a conditional write but ignore its
        condition.
        """
        self.root.reject_file("Give a directory for the store.")
        entry_count = self.count_entries()
        for name, file_info in ({} if entry_count else list_output_entries(self.root)).items():
            if name not in (LOG_DIRECTORY, VERSIONS_DIRECTORY) and not (
                file_info.is_file and has_signature(self.root.join_path(name), "result")
            ):
                raise StoreError(
                    f"{self.display_path} is not a store, and holds {name!r}. Give a new or empty directory."
                )
        probe_name, staging_name = (f".{_generate_unique_name(entry_count + 1)}" for _ in range(2))
        try:
            outcomes = [
                create_exclusively(self._log_directory, probe_name, content, staging_name) for content in (b"1", b"2")
            ]
        except StoreError:
            if self.count_entries() == entry_count:
                raise
            return
        finally:
            self._log_directory.discard_entry(probe_name)
        if outcomes != [True, False] and self.count_entries() == entry_count:
            raise StoreError(
                f"{self.display_path} ignores conditional writes, so two runs could overwrite each other. "
                "Upgrade its server, or put the store elsewhere."
            )

    def commit_entry(self, entry: LogEntry, write: DirectoryWriter | None = None) -> LogEntry | None:
        """Append `entry` to the log, after calling `write`, if given, to fill a new version directory.

        Return the committed entry, or None if another writer has committed that number.
        """
        entry = replace(entry, directory_name=_generate_unique_name(entry.number)) if write else entry
        is_committing = False
        try:
            if write:
                self._write_version(self.get_version_directory(entry), write)
            is_committing = True
            create_exclusively(
                self._log_directory,
                _get_entry_file_name(entry.number),
                entry.to_json(),
                f".{_generate_unique_name(entry.number)}",
            )
        except BaseException as error:
            # A log write that seemed to fail may still complete, so only `delete_orphans` may delete its directory.
            if write and not is_committing:
                self._versions_directory.discard_entry(entry.directory_name or "", is_directory=True)
            if not isinstance(error, StoreError) or self.count_entries() < entry.number:
                raise
        is_committed = self.read_entry(entry.number) == entry
        self.delete_orphans()
        return entry if is_committed else None

    def delete_orphans(self) -> None:
        """Delete the files of runs that were killed or lost a race, and of versions that a cleanup removed.

        Errors are ignored, because the next run tries again.
        """
        with suppress(StoreError):
            entries = self.read_entries()
            live_directories = {entry.directory_name for entry in entries} - get_removed_directories(entries)
            for directory in (self._log_directory, self._versions_directory):
                for name in directory.list_names():
                    if (
                        (match := _UNIQUE_NAME_PATTERN.fullmatch(name))
                        and int(match[1]) <= len(entries)
                        and name not in live_directories
                    ):
                        directory.discard_entry(name, is_directory=directory is self._versions_directory)

    def _write_version(self, directory: StoragePath, write: DirectoryWriter) -> None:
        with directory.translate_io_errors("write"):
            directory.make_directory()
            write(directory.create_file)
            if directory.is_local:
                for path in (
                    *map(directory.join_raw_path, directory.list_names()),
                    directory.path,
                    self._versions_directory.path,
                    self.root.path,
                ):
                    flush_to_disk(path)


def get_removed_directories(entries: list[LogEntry]) -> set[str]:
    """Return the names of the version directories that the cleanups in `entries` removed."""
    return {name for entry in entries for name in entry.removed_directories}


def _get_entry_file_name(number: int) -> str:
    return f"{number:06}.json"


def _generate_unique_name(number: int) -> str:
    return f"{number:06}-{uuid.uuid4().hex[:12]}"


def _get_previous_version(store: VersionStore, entry: LogEntry) -> int | None:
    """Return the version that the model of `entry` originally replaced, so that each rollback goes further back."""
    return store.read_entry(entry.restored_version or entry.number).previous_version


def restore_version(store: VersionStore, number: int | None, has_lake: bool) -> LogEntry:
    """Make version `number` current, by default the one that the current model replaced, and return the log entry.

    The new version reuses the earlier version's directory, so that the highest published number is always the current
    version. `has_lake` is whether the store publishes to a lake.
    """
    entries = store.require_entries()
    current_entry = store.read_entry(entries[-1].current_version) if entries[-1].current_version else None
    if number is None and not (number := _get_previous_version(store, current_entry) if current_entry else None):
        raise StoreError(
            f"{store.display_path} has no earlier version to go back to. Name one that `sparktree history` lists, or "
            f"{NO_VERSION} to leave none current."
        )
    if number == NO_VERSION:
        return _withdraw_current_version(store, entries[-1], has_lake)
    target_entry = store.resolve_version(number)
    if current_entry and target_entry.directory_name == current_entry.directory_name:
        return current_entry
    entry = LogEntry(
        number=len(entries) + 1,
        action="restored",
        current_version=len(entries) + 1,
        previous_version=entries[-1].current_version,
        directory_name=target_entry.directory_name,
        fingerprint=target_entry.fingerprint,
        as_of=target_entry.as_of,
        gate_metrics=target_entry.gate_metrics,
        restored_version=target_entry.restored_version or target_entry.number,
        has_lake=has_lake,
        origin=target_entry.origin,
        origin_reason=target_entry.origin_reason,
    )
    return _commit_or_raise(store, entry)


def _withdraw_current_version(store: VersionStore, last_entry: LogEntry, has_lake: bool) -> LogEntry:
    """Leave no version current after `last_entry`, so that the gate treats the next candidate as the first."""
    if has_lake:
        raise StoreError(
            f"The rules of {store.display_path} are in a lake, whose readers would go on using them. Retrain, "
            "and name that version in `sparktree rollback`; or give lake=none."
        )
    return _commit_or_raise(store, LogEntry(last_entry.number + 1, "withdrawn", None, last_entry.current_version))


def delete_old_versions(store: VersionStore, keep_count: int) -> list[int]:
    """Delete old versions from `store`, and return their numbers.

    The current version is kept, with the `keep_count` newest published and the `keep_count` newest refused versions.
    """
    entries = store.require_entries()
    removed_directories = get_removed_directories(entries)
    current_version = entries[-1].current_version
    kept_directories = {entries[current_version - 1].directory_name} if current_version else set()
    for is_refused in (False, True):
        directory_names = (
            entry.directory_name
            for entry in reversed(entries)
            if entry.directory_name and (entry.action == "refused") == is_refused
        )
        kept_directories.update(list(dict.fromkeys(directory_names))[:keep_count])
    removed_entries = [
        entry
        for entry in entries
        if entry.directory_name and entry.directory_name not in kept_directories | removed_directories
    ]
    if removed_entries:
        cleanup_entry = LogEntry(
            number=len(entries) + 1,
            action="cleaned",
            current_version=current_version,
            previous_version=current_version,
            removed_directories=sorted({entry.directory_name or "" for entry in removed_entries}),
            has_lake=entries[-1].has_lake,
        )
        _commit_or_raise(store, cleanup_entry)
    else:
        store.delete_orphans()
    return [entry.number for entry in removed_entries]


def register_lake(store: VersionStore) -> None:
    """Record that `store` publishes to a lake, retrying if another writer commits first."""
    while not (last_entry := store.require_entries()[-1]).has_lake:
        store.commit_entry(
            LogEntry(
                last_entry.number + 1, "synced", last_entry.current_version, last_entry.current_version, has_lake=True
            )
        )


def _commit_or_raise(store: VersionStore, entry: LogEntry) -> LogEntry:
    if not store.commit_entry(entry):
        raise StoreError(
            f"Another job changed {store.display_path} just now, so nothing was done. Check its history first."
        )
    return entry


def read_history(store: VersionStore) -> list[dict[str, Any]]:
    """Return one row per version of `store`, oldest first."""
    entries = store.require_entries()
    removed_directories = get_removed_directories(entries)
    return [
        {
            "version": entry.number,
            "status": entry.action,
            "current": entry.number == entries[-1].current_version,
            "time": entry.timestamp,
            "as_of": entry.as_of,
            "run_id": entry.run_id,
            "fingerprint": entry.fingerprint,
            "n_rows": entry.gate_metrics["n_rows"],
            "n_leaves": entry.gate_metrics["n_leaves"],
            **entry.gate_metrics["candidate"],
            "reasons": entry.rejection_reasons,
            "restores": entry.restored_version,
            "kept": entry.directory_name not in removed_directories,
            "folder": f"{VERSIONS_DIRECTORY}/{entry.directory_name}",
            "origin": entry.origin,
            "origin_reason": entry.origin_reason,
        }
        for entry in entries
        if entry.directory_name
    ]

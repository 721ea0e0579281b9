"""Replaces a directory's files with those of a staging area, under the directory's lock. Runs on the driver.

On a disk, each name first becomes a symlink through the area's `current` link, which one rename switches from the old
files to the new. So any reader sees one complete set, whenever the writer is killed. Other file systems cannot switch
several files at once: there a journal is the commit point, and `finish_commit` replays it.
"""

import json
import os
import shutil
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from sparktree.storage.filesystem import StoragePath, flush_to_disk

NEW_FILES_DIRECTORY = "new"
"""The subdirectory of a staging area that holds the files to commit."""

_OLD_FILES_DIRECTORY = "old"
_CURRENT_LINK = "current"
_JOURNAL_FILE_NAME = "journal.json"
_TEMPORARY_FILE_NAME = "temporary"
_TRANSFER_THREAD_COUNT = 16


def commit_files(area: StoragePath, old_names: Collection[str], completion_marker: str) -> None:
    """Replace the files `old_names`, in the directory that holds `area`, with the area's new files.

    Names that start with `completion_marker` exist only while the set of files is complete.
    """
    directory, new_files = area.split_path()[0], area.join_path(NEW_FILES_DIRECTORY)
    new_names = new_files.list_files().keys()
    for name in new_names:
        prepare_local_file(new_files.join_raw_path(name), directory.join_path(name))
    try:
        if directory.is_local and _link_old_files(area, old_names):
            for name in sorted({*old_names, *new_names}):
                path = directory.join_raw_path(name)
                os.makedirs(os.path.dirname(path), exist_ok=True)
                _replace_with_symlink(area, path, _get_link_target(area, name))
            _replace_with_symlink(area, area.join_raw_path(_CURRENT_LINK), NEW_FILES_DIRECTORY)
        else:
            journal = {"obsolete": sorted({*old_names} - new_names), "completion_marker": completion_marker}
            area.write_file(_TEMPORARY_FILE_NAME, json.dumps(journal).encode())
            area.transfer_file(area.join_raw_path(_TEMPORARY_FILE_NAME), _JOURNAL_FILE_NAME)
    finally:
        finish_commit(area)


def prepare_local_file(staged_path: str, target: StoragePath) -> None:
    """If `target` is local, flush `staged_path` and give it the mode of the file that it will replace."""
    if target.is_local:
        flush_to_disk(staged_path)
        with suppress(OSError):  # there is no such file, or the mount has no modes
            shutil.copymode(target.path, staged_path)


def has_pending_commit(area: StoragePath) -> bool:
    """Return whether `area` has a commit that `finish_commit` must complete or undo."""
    return _has_links(area) or has_journal(area)


def has_journal(area: StoragePath) -> bool:
    """Return whether `area` has a journal, which means that its commit has passed the commit point."""
    if area.is_local:
        # This is False for another user's area, which cannot be listed.
        return os.path.isfile(area.join_raw_path(_JOURNAL_FILE_NAME))
    return not area.is_file() and _JOURNAL_FILE_NAME in area.list_names()


def finish_commit(area: StoragePath) -> None:
    """Complete the commit of `area` if it passed its commit point, and otherwise undo it. This is idempotent."""
    if _has_links(area):
        _resolve_links(area)
    elif has_journal(area):
        _replay_journal(area)


def _has_links(area: StoragePath) -> bool:
    return area.is_local and os.path.islink(area.join_raw_path(_CURRENT_LINK))


def _link_old_files(area: StoragePath, old_names: Collection[str]) -> bool:
    """Hard-link the files `old_names` into `area`. Return False if the file system has no links."""
    directory, old_files = area.split_path()[0], area.join_path(_OLD_FILES_DIRECTORY)
    try:
        for name in old_names:
            os.makedirs(os.path.dirname(old_files.join_raw_path(name)), exist_ok=True)
            os.link(os.path.realpath(directory.join_raw_path(name)), old_files.join_raw_path(name))
        os.symlink(_OLD_FILES_DIRECTORY, area.join_raw_path(_CURRENT_LINK))
    except OSError:  # FUSE and SMB mounts differ in the error number
        return False
    return True


def _get_link_target(area: StoragePath, name: str) -> str:
    """Return the relative target for the symlink `name`, which goes through the `current` link of `area`."""
    return "../" * name.count("/") + f"{area.split_path()[1]}/{_CURRENT_LINK}/{name}"


def _replace_with_symlink(area: StoragePath, path: str, target: str) -> None:
    os.symlink(target, area.join_raw_path(_TEMPORARY_FILE_NAME))
    os.replace(area.join_raw_path(_TEMPORARY_FILE_NAME), path)


def _resolve_links(area: StoragePath) -> None:
    """Replace each symlink into `area` with the file that it points to, or remove it if it dangles."""
    directory = area.split_path()[0]
    for name in sorted(
        {*area.join_path(_OLD_FILES_DIRECTORY).list_files(), *area.join_path(NEW_FILES_DIRECTORY).list_files()}
    ):
        path = directory.join_raw_path(name)
        if os.path.islink(path) and os.readlink(path) == _get_link_target(area, name):
            if os.path.exists(path):
                os.replace(area.join_raw_path(f"{_CURRENT_LINK}/{name}"), path)
            else:
                os.unlink(path)
    flush_to_disk(directory.path)
    os.unlink(area.join_raw_path(_CURRENT_LINK))


def _replay_journal(area: StoragePath) -> None:
    """Apply the journal of `area`. Completion markers are deleted first and written last."""
    directory, new_files = area.split_path()[0], area.join_path(NEW_FILES_DIRECTORY)
    journal, new_names = json.loads(area.read_file(_JOURNAL_FILE_NAME)), new_files.list_files().keys()

    def is_marker(name: str) -> bool:
        return name.startswith(journal["completion_marker"])

    def delete_file(name: str) -> None:
        with suppress(FileNotFoundError):
            directory.filesystem.delete_file(directory.join_raw_path(name))

    def transfer_file(name: str) -> None:
        directory.transfer_file(new_files.join_raw_path(name), name)

    steps = [
        (delete_file, [name for name in (*journal["obsolete"], *new_names) if is_marker(name)]),
        (delete_file, [name for name in journal["obsolete"] if not is_marker(name)]),
        (transfer_file, [name for name in new_names if not is_marker(name)]),
        (transfer_file, [name for name in new_names if is_marker(name)]),
    ]
    with ThreadPoolExecutor(_TRANSFER_THREAD_COUNT) as pool:
        for operation, names in steps:
            list(pool.map(operation, names))
    area.filesystem.delete_file(area.join_raw_path(_JOURNAL_FILE_NAME))

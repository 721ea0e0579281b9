"""The only routines that replace output: `write_atomically` for a file, `replace_directory` for a directory's files.

Both stage inside the target directory, so it keeps its mode, owner and mount. Both ask the caller which files may be
replaced: before the work, and again under the directory's lock. Runs on the driver.
"""

import os
from collections.abc import Callable, Collection
from typing import TypeVar

from sparktree.errors import StoreError
from sparktree.storage.commit import NEW_FILES_DIRECTORY, commit_files, has_journal, prepare_local_file
from sparktree.storage.filesystem import StoragePath
from sparktree.storage.staging import is_staging_entry, list_staging_areas, lock_directory, open_staging_area

Result = TypeVar("Result")

SENTINEL_FILE_NAME = "sentinel"
"""A file beside the staged files. If it disappears, another run has removed the staging area."""

_MAX_READ_ATTEMPTS = 10


def write_atomically(
    target: StoragePath, write: Callable[[StoragePath, str], None], check_replaceable: Callable[[], None]
) -> None:
    """Create or replace the file `target`.

    `write(directory, name)` writes the content to a staging file. `check_replaceable` raises StoreError if what is
    at `target` must stay.
    """
    directory, name = target.follow_symlink().split_path()
    check_directory(directory, check_replaceable)
    with open_staging_area(directory) as staging_area:
        write(staging_area, name)
        with lock_directory(staging_area):
            check_replaceable()
            prepare_local_file(staging_area.join_raw_path(name), target)
            directory.transfer_file(staging_area.join_raw_path(name), name)


def replace_directory(
    directory: StoragePath,
    write: Callable[[StoragePath], None],
    list_replaceable: Callable[[], Collection[str]],
    completion_marker: str,
) -> None:
    """Replace the files of `directory` with those that `write` puts in the directory that it is given.

    That directory does not exist yet. `list_replaceable` returns the paths, relative to `directory`, of the earlier
    output, and raises StoreError if `directory` holds anything that must stay. Files whose paths start with
    `completion_marker` exist only while the output is complete.
    """
    check_directory(directory, list_replaceable)
    with open_staging_area(directory) as staging_area:
        staging_area.write_file(SENTINEL_FILE_NAME, b"\n")
        write(staging_area.join_path(NEW_FILES_DIRECTORY, directory.display_path))
        with lock_directory(staging_area):
            if SENTINEL_FILE_NAME not in staging_area.list_names():
                raise StoreError(
                    f"Another process removed this run's staged files in {directory.display_path}. Run it again."
                )
            commit_files(staging_area, list_replaceable(), completion_marker)


def check_directory(directory: StoragePath, check_contents: Callable[[], object]) -> None:
    """Raise StoreError if `check_contents` does, or if `directory` is local and not writable."""
    snapshot = _get_directory_snapshot(directory)
    try:
        check_contents()
    except StoreError:
        if not any(map(is_staging_entry, snapshot)) and _get_directory_snapshot(directory) == snapshot:
            raise
        # The check may have seen a commit that is running, or was interrupted.
        with open_staging_area(directory) as staging_area, lock_directory(staging_area):
            check_contents()
    if directory.is_local:
        ancestor = directory.path
        while not os.path.lexists(ancestor):
            ancestor = os.path.dirname(ancestor)
        if not (os.path.isdir(ancestor) and os.access(ancestor, os.W_OK)):
            raise StoreError(
                f"Cannot write {directory.display_path}: {ancestor} is not a writable directory. Give another path."
            )


def read_directory(directory: StoragePath, read: Callable[[StoragePath], Result], completion_marker: str) -> Result:
    """Return `read` of one complete output of `directory`, even if a commit is running or was interrupted."""
    for _ in range(_MAX_READ_ATTEMPTS):
        snapshot = _get_directory_snapshot(directory)
        try:
            result = read(_find_committed_files(directory, snapshot.keys(), completion_marker))
        except StoreError:
            if _get_directory_snapshot(directory) == snapshot:
                raise
        else:
            if _get_directory_snapshot(directory).get(completion_marker) == snapshot.get(completion_marker):
                return result
    raise StoreError(f"{directory.display_path} was replaced during each of {_MAX_READ_ATTEMPTS} attempts to read it.")


def _find_committed_files(directory: StoragePath, names: Collection[str], completion_marker: str) -> StoragePath:
    """Return the directory with the committed files: a staging area's, if its journal is pending, or `directory`."""
    if completion_marker not in names and any(map(is_staging_entry, names)):
        for staging_area in map(directory.join_path, list_staging_areas(directory)):
            if has_journal(staging_area):
                return staging_area.join_path(NEW_FILES_DIRECTORY)
    return directory


def _get_directory_snapshot(directory: StoragePath) -> dict[str, tuple[int | None, int | None]]:
    """Return the size and modification time of each entry of `directory`."""
    if directory.is_file() or (directory.is_local and not os.path.isdir(directory.path)):
        return {}
    return {entry.base_name: (entry.size, entry.mtime_ns) for entry in directory.list_entries()}

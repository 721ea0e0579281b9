"""Staging areas: where a run writes its output before it commits it, and the lock that serializes commits.

An area is a hidden subdirectory of the target directory. Beside it are its heartbeat file and, during a commit, its
lock file. Only create, list and delete are needed, so the protocol is the same on disks, HDFS and object stores.
Runs on the driver.
"""

import os
import random
import re
import time
import uuid
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

from pyarrow import fs

from sparktree.errors import StoreError
from sparktree.storage.commit import finish_commit, has_pending_commit
from sparktree.storage.filesystem import StoragePath
from sparktree.storage.liveness import OWNER_ID_PATTERN, get_owner_id, is_owner_running, send_heartbeats

STAGING_PREFIX = ".sparktree-partial-"

_AREA_NAME = re.compile(f"{re.escape(STAGING_PREFIX)}{OWNER_ID_PATTERN}-[0-9a-f]+")
_HEARTBEAT_SUFFIX = ".heartbeat"
_LOCK_SUFFIX = ".lock"
_HEARTBEAT_INTERVAL_SECONDS = 30.0
_HEARTBEAT_TIMEOUT_SECONDS = 600.0
_MAX_BACKOFF_SECONDS = 1.0

_open_area_names: set[str] = set()


def is_staging_entry(name: str) -> bool:
    return name.startswith(STAGING_PREFIX)


def list_output_entries(directory: StoragePath) -> dict[str, fs.FileInfo]:
    """Return the entries of `directory` by name, without those of staging areas."""
    return {entry.base_name: entry for entry in directory.list_entries() if not is_staging_entry(entry.base_name)}


def list_staging_areas(directory: StoragePath) -> dict[str, list[fs.FileInfo]]:
    """Return the entries of each staging area in `directory`, by the area's name."""
    areas = defaultdict(list)
    for entry in directory.list_entries():
        if is_staging_entry(entry.base_name):
            areas["." + entry.base_name[1:].partition(".")[0]].append(entry)
    return dict(areas)


@contextmanager
def open_staging_area(directory: StoragePath) -> Iterator[StoragePath]:
    """Yield a new staging area in `directory`, and remove it on exit unless it holds an unfinished commit."""
    name = f"{STAGING_PREFIX}{get_owner_id()}-{uuid.uuid4().hex[:16]}"
    area = directory.join_path(name, directory.display_path)  # errors name the user's path
    with directory.translate_io_errors("write"), ExitStack() as cleanup:
        if directory.is_local and not os.path.lexists(directory.path):
            cleanup.callback(_remove_if_empty, directory.path)
        directory.make_directory()
        _open_area_names.add(name)
        cleanup.callback(_open_area_names.discard, name)
        cleanup.callback(_remove_staging_area, directory, name)
        _write_heartbeat(directory, name)
        cleanup.enter_context(send_heartbeats(partial(_write_heartbeat, directory, name), _HEARTBEAT_INTERVAL_SECONDS))
        area.make_directory()
        if len(list_staging_areas(directory)) > 1:
            with lock_directory(area):  # frees the space of abandoned areas before this run needs it
                pass
        yield area


@contextmanager
def lock_directory(area: StoragePath) -> Iterator[None]:
    """Lock the directory that holds `area`. Then finish interrupted commits, and remove abandoned areas.

    A run creates its lock file and then lists the directory. Of two runs, at least one sees the other's file, and
    backs off.
    """
    directory, name = area.split_path()
    lock_name, backoff_seconds = name + _LOCK_SUFFIX, 0.02
    try:
        while True:
            directory.write_file(lock_name, b"\n")
            areas = list_staging_areas(directory)
            now = _get_last_modified(areas.pop(name, []))  # the file system's clock, which may differ from ours
            abandoned_names = {
                other_name for other_name, entries in areas.items() if _is_abandoned(other_name, entries, now)
            }
            live_entries = (entry for other_name in areas.keys() - abandoned_names for entry in areas[other_name])
            if not any(entry.base_name.endswith(_LOCK_SUFFIX) for entry in live_entries):
                break
            directory.discard_entry(lock_name)
            time.sleep(random.SystemRandom().uniform(0, backoff_seconds))
            backoff_seconds = min(2 * backoff_seconds, _MAX_BACKOFF_SECONDS)
        for other_name in areas:
            finish_commit(directory.join_path(other_name))
        for other_name in abandoned_names:
            _remove_staging_area(directory, other_name)
        yield
    finally:
        directory.discard_entry(lock_name)


def _is_abandoned(name: str, entries: list[fs.FileInfo], now: float) -> bool:
    """Return whether the owner of the area `name` has exited, or its `entries` have timed out as of `now`."""
    if match := _AREA_NAME.fullmatch(name):
        if match["owner_id"] == get_owner_id():
            return name not in _open_area_names
        if is_owner_running(match["owner_id"]) is False:
            return True
    # A running PID times out too: it may have been reused, and the area's lock would then block every other run.
    return now - _get_last_modified(entries) > _HEARTBEAT_TIMEOUT_SECONDS


def _get_last_modified(entries: list[fs.FileInfo]) -> float:
    return max(((entry.mtime_ns or 0) / 1e9 for entry in entries), default=0.0)


def _write_heartbeat(directory: StoragePath, area_name: str) -> None:
    with directory.translate_io_errors("write"):
        directory.write_file(area_name + _HEARTBEAT_SUFFIX, b"\n")


def _remove_staging_area(directory: StoragePath, name: str) -> None:
    """Remove the area `name`, if possible. Otherwise the next run in `directory` tries again."""
    with suppress(StoreError):
        if not has_pending_commit(directory.join_path(name)):
            # The heartbeat goes last: without it, the rest would look abandoned.
            entries = list_staging_areas(directory).get(name, [])
            for entry in sorted(entries, key=lambda entry: entry.base_name.endswith(_HEARTBEAT_SUFFIX)):
                directory.discard_entry(entry.base_name, is_directory=not entry.is_file)


def _remove_if_empty(path: str) -> None:
    with suppress(OSError):
        os.rmdir(path)

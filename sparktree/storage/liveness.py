"""Detects whether the process that owns a staging area or a scratch directory is alive. Runs on the driver.

The directory's name contains an owner id. On the owner's machine, a PID probe detects a killed process at once. Other
machines can only wait for the owner's heartbeats to time out.
"""

import hashlib
import os
import socket
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from sparktree.errors import StoreError

OWNER_ID_PATTERN = r"(?P<owner_id>[0-9a-f]{16}-\d{1,9})"


def get_owner_id() -> str:
    """Return the owner id of this process: its machine id and PID."""
    return f"{get_machine_id()}-{os.getpid()}"


@cache
def get_machine_id() -> str:
    """Return an id that is equal for processes that are certain to see each other's PIDs."""
    try:
        boot_id, pid_namespace = Path("/proc/sys/kernel/random/boot_id").read_text(), os.readlink("/proc/self/ns/pid")
    except OSError:
        return uuid.uuid4().hex[:16]
    return hashlib.sha256(repr((socket.gethostname(), boot_id, pid_namespace)).encode()).hexdigest()[:16]


def is_owner_running(owner_id: str) -> bool | None:
    """Return whether a process has the PID in `owner_id`, or None if `owner_id` is from another machine."""
    machine_id, pid = owner_id.split("-")
    if machine_id != get_machine_id():
        return None
    try:
        os.kill(int(pid), 0)
    except OSError as error:
        return not isinstance(error, ProcessLookupError)
    return True


@contextmanager
def send_heartbeats(write_heartbeat: Callable[[], None], interval_seconds: float) -> Iterator[None]:
    """Call `write_heartbeat` every `interval_seconds` on a background thread, ignoring its StoreErrors."""

    def send_until_stopped() -> None:
        while not stopped.wait(interval_seconds):
            with suppress(StoreError):
                write_heartbeat()

    stopped, thread = threading.Event(), threading.Thread(target=send_until_stopped, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()

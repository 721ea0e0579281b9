"""Progress bars on a terminal, and the logger for notes about the input. Runs on the driver.

Without a terminal, only the lines of the `sparktree` logger report progress.
"""

import logging
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

_DELAY_SECONDS = 1.0
_REFRESH_SECONDS = 0.2
_BAR_LOCK = threading.Lock()  # only one bar is drawn at a time

notes_logger = logging.getLogger("sparktree.notes")
"""Logs what was inferred about a table. Unlike progress lines, the CLI also prints these on a terminal."""


class ProgressStatus(NamedTuple):
    name: str
    completed_task_count: int = 0
    task_count: int = 0  # 0 if unknown


def pluralize_count(count: int, noun: str) -> str:
    """Return `count` followed by `noun` in the singular or plural: "1 row", "1,200 classes"."""
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"


@contextmanager
def suppress_notes(quiet: bool) -> Iterator[None]:
    """Discard this thread's notes if `quiet`, for work that a later, final run will report on."""
    thread_id = threading.get_ident()

    def should_log(record: logging.LogRecord) -> bool:
        return not (quiet and record.thread == thread_id)

    notes_logger.addFilter(should_log)
    try:
        yield
    finally:
        notes_logger.removeFilter(should_log)


@contextmanager
def suppress_progress_bars(should_suppress: bool) -> Iterator[None]:
    """Prevent new progress bars inside the context if `should_suppress`."""
    with _BAR_LOCK if should_suppress else nullcontext():
        yield


def is_stderr_terminal() -> bool:
    return sys.stderr is not None and sys.stderr.isatty()


@contextmanager
def show_progress_bar(get_status: Callable[[], ProgressStatus]) -> Iterator[None]:
    """Draw a bar that polls `get_status`, unless stderr is not a terminal or another bar is active."""
    if not (is_stderr_terminal() and _BAR_LOCK.acquire(blocking=False)):
        yield
        return
    finished = threading.Event()
    drawing_thread = threading.Thread(target=_draw_progress_bar, args=(get_status, finished), daemon=True)
    drawing_thread.start()
    try:
        yield
    finally:
        finished.set()
        drawing_thread.join()
        _BAR_LOCK.release()


def _draw_progress_bar(get_status: Callable[[], ProgressStatus], finished: threading.Event) -> None:
    if finished.wait(_DELAY_SECONDS):
        return
    from rich.console import Console  # slow to import, and short jobs draw no bar
    from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = (SpinnerColumn(), TextColumn("{task.description:<32}"), BarColumn(), TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task_id = bar.add_task("")
        while True:
            name, completed_task_count, task_count = get_status()
            # The total is one too high, because rich stops the elapsed time when a bar is complete.
            bar.update(task_id, description=name, completed=completed_task_count, total=task_count + 1)
            if finished.wait(_REFRESH_SECONDS):
                return

"""What the benchmarks share: arguments, Markdown tables, timing, and the peak memory of a subprocess."""

import argparse
import multiprocessing
import os
import platform
import re
import time
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil
import pyspark
from pyspark.sql import SparkSession

from sparktree.spark.session import get_session

C45_OPTIONS = {"algorithm": "c45"}
"""The algorithm of every figure in docs/performance.md. Commits whose default was C4.5 accept this option too."""

# The embedded Spark is tuned for sparktree. These restore Spark's defaults, so that no trainer is favoured.
STOCK_SPARK_SETTINGS = {"spark.driver.defaultJavaOptions": "", "spark.shuffle.compress": "true"}
MEMORY_SAMPLE_SECONDS = 0.2


class PeakMemory(NamedTuple):
    """Peak resident sizes. The total is sampled; the peak of a single process is Linux's high-water mark."""

    total_bytes: int
    driver_bytes: int
    worker_bytes: int  # of the largest of Spark's Python processes


def create_parser(description: str, default_rows: int, default_seed: int = 1) -> argparse.ArgumentParser:
    """Return a parser with `description` as its help, and the options --rows and --seed."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=default_rows, help="rows to generate (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=default_seed, help="random seed (default: %(default)s)")
    return parser


def add_selection_option(parser: argparse.ArgumentParser, flag: str, names: list[str]) -> None:
    """Add to `parser` the option `flag`, which selects some of `names`, and by default all."""
    help_text = f"any of {', '.join(map(repr, names))} (default: all)".replace("%", "%%")
    parser.add_argument(flag, nargs="*", choices=names, default=names, metavar="NAME", help=help_text)


def create_stock_session(extra_settings: dict[str, str] | None = None) -> SparkSession:
    """Return an embedded session with Spark's default tuning, and any `extra_settings`."""
    return get_session(STOCK_SPARK_SETTINGS | (extra_settings or {}))


def describe_machine() -> str:
    memory_gib = psutil.virtual_memory().total / 2**30
    versions = f"Python {platform.python_version()}, Spark {pyspark.__version__}"
    return f"{os.cpu_count()} cores, {memory_gib:.0f} GiB, {versions}"


def format_gib(byte_count: float) -> str:
    return f"{byte_count / 2**30:.1f} GiB"


def print_header(*titles: str) -> None:
    """Start a Markdown table with the columns `titles`. All but the first are right-aligned."""
    print(f"\n| {' | '.join(titles)} |\n|---|{'--:|' * (len(titles) - 1)}")


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def time_call(function: Callable, *arguments, **options) -> tuple[Any, float]:
    """Return the result of `function(*arguments, **options)`, and its wall-clock time in seconds."""
    start_time = time.perf_counter()
    result = function(*arguments, **options)
    return result, time.perf_counter() - start_time


def run_in_subprocess(function: Callable, *arguments) -> tuple[Any, PeakMemory]:
    """Return the result of `function(*arguments)`, and its peak memory in a new process with its own JVM."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        driver_pid = pool.submit(os.getpid).result()
        future = pool.submit(function, *arguments)
        peak_memory = track_peak_memory(driver_pid, future)
        return future.result(), peak_memory


def track_peak_memory(driver_pid: int, future: Future) -> PeakMemory:
    """Return the peak memory of the process `driver_pid` and its descendants, sampled until `future` is done."""
    peak_memory, is_done = PeakMemory(0, 0, 0), False
    while not is_done:
        is_done = bool(wait([future], timeout=MEMORY_SAMPLE_SECONDS).done)  # a short call is still sampled once
        with suppress(psutil.Error, OSError):  # a process can exit while it is being read
            driver = psutil.Process(driver_pid)
            descendants = driver.children(recursive=True)
            workers = [process for process in descendants if process.name().startswith("python")]
            sample = PeakMemory(
                total_bytes=sum(process.memory_info().rss for process in (driver, *descendants)),
                driver_bytes=_read_peak_rss(driver),
                worker_bytes=max(map(_read_peak_rss, workers), default=0),
            )
            peak_memory = PeakMemory(*map(max, peak_memory, sample))
    return peak_memory


def _read_peak_rss(process: psutil.Process) -> int:
    match = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
    return int(match[1]) * 1024 if match else 0

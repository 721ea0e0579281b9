"""Measure how the full tree's time and memory grow with rows and attributes, and break them down by step.

python -m benchmarks.scale             # 8 to 15 minutes on 2 cores, and 30 GB of disk
"""

import json
import re
import tempfile
import time
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import psutil

import sparktree
from benchmarks import generate
from benchmarks.measuring import (
    C45_OPTIONS,
    add_selection_option,
    create_parser,
    create_stock_session,
    describe_machine,
    format_gib,
    print_header,
    print_row,
    run_in_subprocess,
    time_call,
)
from benchmarks.training import write_splits
from benchmarks.training_job import warm_up

ATTRIBUTE_COUNT = 30
TABLE_SIZES = {"small": (0.1, 1), "wide": (0.1, 10), "medium": (1, 1), "large": (10, 1)}
"""The rows of each table as a multiple of --rows, and its attributes as a multiple of `ATTRIBUTE_COUNT`."""


@dataclass
class StepStatistics:
    """Totals from Spark's event log for the jobs of one training step, over all levels."""

    execution_ids: set[str] = field(default_factory=set)  # one per pass over the data
    job_count: int = 0
    seconds: float = 0.0
    java_task_cpu_seconds: float = 0.0
    shuffle_bytes: int = 0
    result_bytes: int = 0  # sent to the driver
    reducer_seconds: list[float] = field(default_factory=list)  # of each task that read a shuffle


class TrainingProfile(NamedTuple):
    seconds: float
    leaf_count: int
    task_cpu_fraction: float  # of the CPU time of all processes
    save_seconds: float
    save_cpu_seconds: float  # of the driver's Python
    steps: dict[str, StepStatistics]


def read_cpu_seconds() -> tuple[float, float, float]:
    """Return the CPU seconds of the driver's Python, of Java, and of the Python workers, including exited ones."""
    descendants = psutil.Process().children(recursive=True)
    usage = [(process.name(), sum(process.cpu_times()[:4])) for process in descendants]
    java_seconds = sum(seconds for name, seconds in usage if name == "java")
    return time.process_time(), java_seconds, sum(seconds for _, seconds in usage) - java_seconds


def parse_event_log(log_path: Path, start_time: float, end_time: float) -> dict[str, StepStatistics]:
    """Return the statistics, by step name, of the jobs in `log_path` submitted from `start_time` to `end_time`."""
    steps, jobs, stage_steps = defaultdict(StepStatistics), {}, {}
    for event in map(json.loads, log_path.read_text().splitlines()):
        if event["Event"] == "SparkListenerJobStart" and start_time <= event["Submission Time"] / 1000 <= end_time:
            description = event["Properties"].get("spark.job.description", "Opening the table")
            step = steps[re.sub(r"^(sparktree: )?(Level \d+: )?", "", description).capitalize()]
            step.execution_ids.add(event["Properties"].get("spark.sql.execution.id"))
            step.job_count += 1
            jobs[event["Job ID"]] = step, event["Submission Time"]
            stage_steps |= dict.fromkeys(event["Stage IDs"], step)
        elif event["Event"] == "SparkListenerJobEnd" and event["Job ID"] in jobs:
            step, submission_time = jobs[event["Job ID"]]
            step.seconds += (event["Completion Time"] - submission_time) / 1000
        elif event["Event"] == "SparkListenerTaskEnd" and event["Stage ID"] in stage_steps:
            step, metrics = stage_steps[event["Stage ID"]], event["Task Metrics"]
            cpu_nanoseconds = metrics["Executor CPU Time"] + metrics["Executor Deserialize CPU Time"]
            step.java_task_cpu_seconds += cpu_nanoseconds / 1e9
            step.shuffle_bytes += metrics["Shuffle Write Metrics"]["Shuffle Bytes Written"]
            step.result_bytes += metrics["Result Size"]
            if metrics["Shuffle Read Metrics"]["Total Records Read"]:
                step.reducer_seconds.append(metrics["Executor Run Time"] / 1000)
    return dict(steps)


def profile_training(directory: Path) -> TrainingProfile:
    """Train the full tree on `directory`/train after a warm-up on /test, save it, and return what that cost."""
    with tempfile.TemporaryDirectory() as log_directory:
        log_settings = {"enabled": "true", "dir": log_directory, "compress": "false", "rolling.enabled": "false"}
        session = create_stock_session({f"spark.eventLog.{name}": value for name, value in log_settings.items()})
        warm_up(session.read.parquet(str(directory / "test")), generate.LABEL, **C45_OPTIONS)

        start_time, cpu_before = time.time(), read_cpu_seconds()
        model = sparktree.train(session.read.parquet(str(directory / "train")), generate.LABEL, **C45_OPTIONS)
        end_time, cpu_after = time.time(), read_cpu_seconds()

        save_cpu_start = time.process_time()
        _, save_seconds = time_call(model.save, directory / "model")
        save_cpu_seconds = time.process_time() - save_cpu_start
        session.stop()
        steps = parse_event_log(next(Path(log_directory).glob("local-*")), start_time, end_time)
    driver_cpu, java_cpu, worker_cpu = (after - before for before, after in zip(cpu_before, cpu_after, strict=True))
    task_cpu = worker_cpu + sum(step.java_task_cpu_seconds for step in steps.values())
    task_cpu_fraction = task_cpu / (driver_cpu + java_cpu + worker_cpu)
    return TrainingProfile(
        end_time - start_time, model.n_leaves, task_cpu_fraction, save_seconds, save_cpu_seconds, steps
    )


def format_subtree_imbalance(profile: TrainingProfile) -> str:
    """Return the time of the longest subtree task in `profile` over the mean, or a blank if none read a shuffle."""
    (step,) = (step for name, step in profile.steps.items() if name.endswith("subtrees"))
    return f"{max(step.reducer_seconds) / fmean(step.reducer_seconds):.2f}" if step.reducer_seconds else ""


def print_steps(profiles: list[tuple[int, TrainingProfile]]) -> None:
    """Print a row for each step, with a group of columns for each row count and profile in `profiles`."""
    titles, driver_cells = [], []
    for row_count, profile in profiles:
        titles += [f"Jobs, {row_count:,} rows", "Seconds", "MB shuffled", "MB to the driver"]
        driver_cells += ["", f"{profile.seconds - sum(step.seconds for step in profile.steps.values()):.1f}", "", ""]
    print_header("Step", *titles)
    for name in dict.fromkeys(name for _, profile in profiles for name in profile.steps):
        cells = []
        for _, profile in profiles:
            step = profile.steps.get(name, StepStatistics())
            megabytes = (f"{byte_count / 1e6:,.1f}" for byte_count in (step.shuffle_bytes, step.result_bytes))
            cells += [step.job_count, f"{step.seconds:.1f}", *megabytes]
        print_row(name, *cells)
    print_row("On the driver, between jobs", *driver_cells)
    for row_count, profile in profiles:
        pass_counts = (f"{name} {len(step.execution_ids)}" for name, step in profile.steps.items())
        print(f"\nPasses, {row_count:,} rows: {', '.join(pass_counts)}")


def main() -> None:
    parser = create_parser(__doc__, 5_000_000)
    add_selection_option(parser, "--sizes", list(TABLE_SIZES))
    arguments = parser.parse_args()
    print(describe_machine())
    titles = "Seconds", "To save (driver's CPU)", "Leaves", "CPU in tasks", "Longest subtree task / mean"
    print_header("Rows by attributes", *titles, "Driver", "Worker", "All")
    profiles = []
    for size_name in arguments.sizes:
        row_factor, attribute_factor = TABLE_SIZES[size_name]
        row_count = round(arguments.rows * row_factor)
        shape = generate.TableShape().replicate_attributes(attribute_factor)
        with tempfile.TemporaryDirectory() as directory:
            write_splits(Path(directory), row_count, arguments.seed, **shape._asdict())
            profile, peak_memory = run_in_subprocess(profile_training, Path(directory))
        profiles.append((row_count, profile))
        print_row(
            f"{row_count:,} by {ATTRIBUTE_COUNT * attribute_factor}",
            f"{profile.seconds:.1f}",
            f"{profile.save_seconds:.1f} ({profile.save_cpu_seconds:.1f})",
            f"{profile.leaf_count:,}",
            f"{profile.task_cpu_fraction:.0%}",
            format_subtree_imbalance(profile),
            f"{peak_memory.driver_bytes / 1e6:,.0f} MB",
            f"{peak_memory.worker_bytes / 1e6:,.0f} MB",
            format_gib(peak_memory.total_bytes),
        )
    print_steps(profiles[-2:])


if __name__ == "__main__":
    main()

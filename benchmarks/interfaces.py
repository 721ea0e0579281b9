"""Time whole processes, from their start to the saved model, and compare each interface with the Python call.

python -m benchmarks.interfaces        # 5 to 8 minutes on 2 cores
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import fmean, median

import sparktree
from benchmarks.generate import LABEL
from benchmarks.measuring import (
    C45_OPTIONS,
    create_parser,
    create_stock_session,
    describe_machine,
    print_header,
    print_row,
    run_in_subprocess,
    time_call,
)
from benchmarks.training import write_splits
from benchmarks.training_job import warm_up

ROOT = Path(__file__).parents[1]
BIN_DIRECTORY = Path(sys.executable).parent
CLI_PATH = BIN_DIRECTORY / "sparktree"
SUBMIT_COMMAND = ["conf/spark/submit", "conf/spark/local.conf"]
TRAINING_SCRIPT = f"import sys, sparktree; sparktree.train(*sys.argv[1:3], **{C45_OPTIONS}).save(sys.argv[3])"
TRAINING_FLAGS = ["--label", LABEL, "--algorithm", C45_OPTIONS["algorithm"]]


def time_command(command: list, cache_directory: Path | None) -> float:
    """Return the seconds that `command` takes with its kernel cache in `cache_directory`, or the default if None."""
    environment = os.environ | {
        "PATH": f"{BIN_DIRECTORY}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": str(ROOT),
        "SPARK_LOCAL_IP": "127.0.0.1",
    }
    if cache_directory:
        environment["NUMBA_CACHE_DIR"] = str(cache_directory)
    return time_call(subprocess.run, command, cwd=ROOT, env=environment, capture_output=True, check=True)[1]


def time_short_commands(directory: Path, cache_directory: Path | None, repeat_count: int) -> None:
    """Print the median of `repeat_count` runs of some CLI commands, after one that fills any new `cache_directory`."""
    model_directory = directory / "sales-model"
    train_command = [CLI_PATH, "train", "--config", "conf/sales.toml", "--out", model_directory, "--overwrite"]
    name = "Training on the sales table by the CLI"
    if cache_directory:
        print_row(f"{name}, with no kernel cache", f"{time_command(train_command, cache_directory):.1f}")
    commands = {
        "The same, with the cache" if cache_directory else name: train_command,
        "Showing its model": [CLI_PATH, "show", model_directory],
        "Printing the help": [CLI_PATH, "--help"],
    }
    for name, command in commands.items():
        print_row(name, f"{median(time_command(command, cache_directory) for _ in range(repeat_count)):.2f}")


def time_submitted_jobs(directory: Path, cache_directory: Path | None, row_count: int, seed: int) -> None:
    """Print the times of spark-submit jobs on `row_count` rows. The first fills any new `cache_directory`."""
    data_path = write_splits(directory / "submitted", row_count, seed) / "train"
    train_command = [*SUBMIT_COMMAND, "jobs/train.py", data_path, *TRAINING_FLAGS, "--out"]
    name = f"spark-submit, {row_count:,} rows: the full tree"
    names = [f"{name}, with no kernel cache", "The same, with the cache"] if cache_directory else [name]
    commands = dict.fromkeys(names, train_command)
    commands["MLlib's depth-10 script"] = [*SUBMIT_COMMAND, "benchmarks/mllib_job.py", data_path, LABEL]
    for index, (name, command) in enumerate(commands.items()):
        print_row(name, f"{time_command([*command, directory / f'submitted-model-{index}'], cache_directory):.1f}")


def time_function_and_estimator(data_path: Path) -> tuple[float, float]:
    """Return the mean seconds of `sparktree.train` and of `C45Classifier.fit` on `data_path`, in one warm session."""
    from sparktree.ml import C45Classifier

    session = create_stock_session()
    frame = session.read.parquet(str(data_path))
    warm_up(frame, LABEL, **C45_OPTIONS)
    calls = {
        "function": lambda: sparktree.train(frame, LABEL, **C45_OPTIONS),
        "estimator": lambda: C45Classifier(labelCol=LABEL, **C45_OPTIONS).fit(frame),
    }
    seconds = {name: [] for name in calls}
    for name in ("function", "estimator", "estimator", "function"):  # this order cancels linear drift
        seconds[name].append(time_call(calls[name])[1])
    session.stop()
    return fmean(seconds["function"]), fmean(seconds["estimator"])


def compare_interfaces(directory: Path, cache_directory: Path | None, row_count: int, seed: int) -> None:
    """Print the times of the CLI and the pyspark.ml estimator on `row_count` rows, relative to the Python call."""
    data_path = write_splits(directory / "interfaces", row_count, seed) / "train"

    def print_comparison(name: str, seconds: float, baseline_seconds: float) -> None:
        print_row(name, f"{seconds:.1f}", f"{baseline_seconds:.1f}", f"{seconds / baseline_seconds:.2f}")

    print_header(f"{row_count:,} rows", "Seconds", "The Python call", "Ratio")
    script_command = [sys.executable, "-c", TRAINING_SCRIPT, data_path, LABEL, directory / "script-model"]
    cli_command = [CLI_PATH, "train", data_path, *TRAINING_FLAGS, "--out", directory / "cli-model"]
    script_seconds = time_command(script_command, cache_directory)
    cli_seconds = time_command(cli_command, cache_directory)
    print_comparison("The CLI, from its start to the saved model", cli_seconds, script_seconds)
    (function_seconds, estimator_seconds), _ = run_in_subprocess(time_function_and_estimator, data_path)
    print_comparison("`C45Classifier.fit` on raw columns, warm", estimator_seconds, function_seconds)


def main() -> None:
    parser = create_parser(__doc__, 5_000_000)
    parser.add_argument("--repeats", type=int, default=5, help="runs of each short command (default: %(default)s)")
    parser.add_argument("--cached-only", action="store_true", help="omit the runs with an empty kernel cache")
    arguments = parser.parse_args()
    print(describe_machine())
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        cli_cache = None if arguments.cached_only else directory / "cli-cache"
        submit_cache = None if arguments.cached_only else directory / "submit-cache"
        print_header("Process", "Seconds")
        time_short_commands(directory, cli_cache, arguments.repeats)
        time_submitted_jobs(directory, submit_cache, arguments.rows // 5, arguments.seed)
        compare_interfaces(directory, submit_cache, arguments.rows, arguments.seed)


if __name__ == "__main__":
    main()

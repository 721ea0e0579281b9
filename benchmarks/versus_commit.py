"""Compare the training time of this checkout with that of another commit, on the same generated rows on Spark.

python -m benchmarks.versus_commit COMMIT [--rows N] [--seed N] [--repeats N]
"""

import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

from benchmarks import generate
from benchmarks.measuring import (
    C45_OPTIONS,
    add_selection_option,
    create_parser,
    describe_machine,
    print_header,
    print_row,
    track_peak_memory,
)
from benchmarks.training import TrainingResult, write_splits

ROOT = Path(__file__).parents[1]
JOB_PATH = Path(__file__).with_name("training_job.py")
TREE_OPTIONS = {"full tree": C45_OPTIONS, "depth 10": C45_OPTIONS | {"max_depth": 10}}


def export_commit(commit: str, directory: Path) -> Path:
    """Write the files of `commit` to the new `directory`, and return it."""
    directory.mkdir()
    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout
    subprocess.run(["tar", "-x"], input=archive, cwd=directory, check=True)
    return directory


def measure_checkout(checkout: Path, data_directory: Path, options: dict) -> TrainingResult:
    """Train with the sparktree in `checkout`, and with `options`, on the splits in `data_directory`."""
    command = [sys.executable, "-P", JOB_PATH, data_directory, generate.LABEL, json.dumps(options)]
    # Spark's workers inherit PYTHONPATH, so they import the same sparktree as the driver.
    variables = {"PYTHONPATH": str(checkout), "PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with (
        subprocess.Popen(command, cwd=checkout, env=os.environ | variables, text=True, **pipes) as process,
        ThreadPoolExecutor(1) as pool,
    ):
        future = pool.submit(process.communicate)
        peak_memory = track_peak_memory(process.pid, future)
    stdout, stderr = future.result()
    if process.returncode:
        sys.exit(f"Training with the sparktree in {checkout} failed with exit code {process.returncode}:\n{stderr}")
    return TrainingResult(*json.loads(stdout.splitlines()[-1]), peak_memory.total_bytes)


def main() -> None:
    parser = create_parser(__doc__, 5_000_000)
    parser.add_argument("commit")
    parser.add_argument("--repeats", type=int, default=5, help="runs of each tree (default: %(default)s)")
    add_selection_option(parser, "--trees", list(TREE_OPTIONS))
    arguments = parser.parse_args()
    print(f"{arguments.rows:,} rows; {describe_machine()}")
    with tempfile.TemporaryDirectory() as directory:
        data_directory = write_splits(Path(directory, "rows"), arguments.rows, arguments.seed)
        checkouts = {arguments.commit: export_commit(arguments.commit, Path(directory, "commit")), "checkout": ROOT}
        print_header("Trainer", "Seconds of each run", "Median", "Test accuracy", "Leaves", "Peak memory", "Time ratio")
        for tree_name in arguments.trees:
            results = {name: [] for name in checkouts}
            for repeat in range(arguments.repeats):  # the order alternates, so that drift affects both equally
                for name in reversed(checkouts) if repeat % 2 else checkouts:
                    results[name].append(measure_checkout(checkouts[name], data_directory, TREE_OPTIONS[tree_name]))
            median_seconds = {name: median(run.seconds for run in runs) for name, runs in results.items()}
            for name, runs in results.items():
                peak_bytes = median(run.peak_bytes for run in runs)
                print_row(
                    f"{tree_name}, {name}",
                    ", ".join(f"{run.seconds:.1f}" for run in runs),
                    *runs[0]._replace(seconds=median_seconds[name], peak_bytes=peak_bytes).format_cells(),
                    f"{median_seconds[name] / median_seconds[arguments.commit]:.2f}",
                )


if __name__ == "__main__":
    main()

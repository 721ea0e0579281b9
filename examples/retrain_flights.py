"""A year of monthly retraining on New York's flights of 2013, with the failures that a scheduled job encounters.

    python -m examples.retrain_flights [DIRECTORY]      # out/flights by default; it needs the `test` extra

It prints each command that it runs, followed by that command's output and exit code.
"""

import shlex
import sys
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import flights
from sparktree.cli.main import main

ROOT = Path(__file__).parents[1]
CORRUPTED_MONTH = pd.Period("2013-07")


def shuffle_labels(table: pd.DataFrame, last_time: pd.Timestamp) -> pd.DataFrame:
    """Return a copy of `table` whose labels up to `last_time` are permuted, as by a faulty upstream join."""
    corrupted_table = table.copy()
    is_affected = pd.to_datetime(table["date"]) <= last_time
    labels = table[flights.LABEL][is_affected]
    corrupted_table.loc[is_affected, flights.LABEL] = np.random.default_rng(0).permutation(labels)
    return corrupted_table


def run_year(directory: Path) -> dict[str, int]:
    """Run every step with its table, store and lake under `directory`, and return the exit codes by step name."""
    table_directory, store, lake = directory / "table", directory / "store", directory / "lake"
    exit_codes = {}

    def run_command(step_name: str, *arguments: object) -> None:
        print(f"\n# {step_name}\n$ sparktree {shlex.join(map(str, arguments))}", flush=True)
        exit_codes[step_name] = main(list(map(str, arguments)))
        print(f"[exit code {exit_codes[step_name]}]")

    def retrain_month(step_name: str, month: pd.Period, run_id: str | None = None) -> None:
        job_options = ["--config", ROOT / "conf" / "retrain.toml", "--store", store, "--lake", lake]
        run_options = ["--as-of", (month + 1).start_time.date(), "--run-id", run_id or month]
        run_command(step_name, "retrain", table_directory, *job_options, *run_options)

    all_flights = flights.load_flights(include_date=True)
    months = pd.to_datetime(all_flights["date"]).dt.to_period("M")
    table_directory.mkdir(parents=True)
    for month in sorted(months.unique()):
        table = all_flights[months <= month]
        if month == CORRUPTED_MONTH:
            table = shuffle_labels(table, month.end_time - pd.Timedelta(weeks=2))
        table.to_parquet(table_directory / "flights.parquet", index=False)
        retrain_month(str(month), month)

    retrain_month("A rerun of December", month)
    retrain_month("January 2014, which has no rows yet", month + 1)
    retrain_month("A late backfill of March", pd.Period("2013-03"), "2013-03-backfill")
    run_command("The changes in the last published version", "diff", store, "--data", table_directory)
    run_command("A rollback to the previous version", "rollback", store, "--lake", lake)
    run_command("The version history", "history", store)
    return exit_codes


if __name__ == "__main__":
    output_directory = Path(sys.argv[1]) if sys.argv[1:] else ROOT / "out" / "flights"
    if output_directory.exists():
        sys.exit(f"{output_directory} already exists. Remove it, or pass another directory.")
    run_year(output_directory)

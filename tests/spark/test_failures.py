"""Recovery from a lost executor and from a killed process."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import sparktree
from benchmarks import generate
from tests.support.cli import is_cli_error
from tests.support.environment import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.spark]

BIN_DIRECTORY = Path(sys.executable).parent


@pytest.fixture
def table_directory(tmp_path):
    (tmp_path / "rows").mkdir()
    for part_index in range(2):
        pq.write_table(
            generate.generate_table(40_000, seed=1, part=part_index), tmp_path / "rows" / f"{part_index}.parquet"
        )
    return tmp_path / "rows"


def test_model_is_unchanged_by_executor_loss_in_histogram_and_subtree_tasks(table_directory, tmp_path):
    command = [sys.executable, "-m", "tests.support.lost_executors", tmp_path]
    stdout = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True).stdout
    assert [(tmp_path / name).exists() for name in ("histogram", "subtree")] == [True, True]
    expected = sparktree.retrain(pq.read_table(table_directory), "label", tmp_path / "local")
    assert stdout.split() == [expected.fingerprint, "0"]


def test_next_run_removes_the_local_directory_of_a_killed_run(table_directory, tmp_path):
    temporary_directory = tmp_path / "tmp"
    temporary_directory.mkdir()
    environment = os.environ | {"TMPDIR": str(temporary_directory), "SPARK_LOCAL_IP": "127.0.0.1"}
    environment["PATH"] = f"{BIN_DIRECTORY}{os.pathsep}{os.environ['PATH']}"
    arguments = [
        table_directory,
        "--label",
        "label",
        "--store",
        tmp_path / "store",
        "--run-id",
        "one",
        "--max-leaves",
        "8",
    ]
    arguments += ["--subtree-rows", "20000"]
    embedded_command = [BIN_DIRECTORY / "sparktree", "retrain", *arguments, "--master", "local[2]"]
    with subprocess.Popen(
        embedded_command, env=environment, stderr=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        next(line for line in process.stderr if "Level 0" in line)
        os.killpg(process.pid, signal.SIGKILL)
    assert list(temporary_directory.glob("sparktree-spark-*/blockmgr-*/*/shuffle_*"))
    submit_command = [BIN_DIRECTORY / "spark-submit", "--master", "local[2]", "--conf", "spark.ui.enabled=false"]
    subprocess.run(
        [*submit_command, ROOT / "jobs" / "retrain.py", *arguments], env=environment, capture_output=True, check=True
    )
    assert (list(temporary_directory.iterdir()), sparktree.load(tmp_path / "store").version) == ([], 1)


def test_lake_table_in_an_in_memory_catalog_is_rejected(spark, run_cli, table_directory):
    result = run_cli("retrain", table_directory, "--label", "label", "--store", "store", "--lake-table", "rules")
    assert is_cli_error(result, "in memory")

"""A failed command writes one line to standard error, and records the failure in its result file."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.cli import is_cli_error
from tests.support.stores import generate_fraud_cases

JOB_FILE = 'data = "../cases.csv"\nlabel = "fraud"\nstore = "store"\nresult = "result.json"\n'


@pytest.fixture
def read_result(run_cli):
    """Publish a version with jobs/job.toml, and return a function that reads its result file."""
    generate_fraud_cases(600).to_csv("cases.csv", index=False)
    os.mkdir("jobs")
    Path("jobs/job.toml").write_text(JOB_FILE)
    Path("jobs/broken.toml").write_text(f"{JOB_FILE}max_depth = three\n")
    Path("jobs/typo.toml").write_text(f"{JOB_FILE}max_dept = 3\n")
    assert run_cli("retrain", "--config", "jobs/job.toml", "--run-id", "first")[0] == 0
    return lambda: json.loads(Path("jobs/result.json").read_text())


@pytest.mark.parametrize(
    "arguments",
    [
        ["retrain", "--config", "jobs/job.toml", "--max-dept", "3"],
        ["retrain", "--config", "jobs/job.toml", "--quiet", "--verbose"],
        ["retrain", "--config=jobs/broken.toml"],
        ["retrain", "--config", "jobs/typo.toml"],
        ["retrain", "--config", "absent.toml", "--result", "jobs/result.json"],
        ["retrain", "cases.csv", "--result=jobs/result.json"],
        ["retrian", "--config", "jobs/job.toml"],
    ],
    ids=" ".join,
)
def test_invalid_command_line_replaces_previous_result(run_cli, read_result, arguments):
    exit_code, _, stderr = run_cli(*arguments, "--run-id", "second")
    assert exit_code == 2
    assert read_result() == {"status": "failed", "run_id": "second", "error": stderr.partition("error: ")[2].strip()}


def test_other_command_with_same_job_file_keeps_result(run_cli, read_result):
    assert run_cli("train", "--config", "jobs/job.toml", "--max-dept", "3")[0] == 2
    assert read_result()["status"] == "published"


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="no /dev/full")
@pytest.mark.parametrize(
    "arguments", [["export", "--format", "html"], ["show", "--json"], ["show", "--help"]], ids=" ".join
)
def test_full_stdout_is_reported_in_one_line(model, tmp_path, arguments):
    model.save(tmp_path)
    with open("/dev/full", "w") as full_device:
        command = [sys.executable, "-m", "sparktree", *arguments, tmp_path]
        process = subprocess.run(command, stdout=full_device, stderr=subprocess.PIPE, text=True)
    assert is_cli_error((process.returncode, "", process.stderr), "Cannot write to standard output: No space left")


@pytest.mark.parametrize("name", ["rules.parquet", "rules.txt", "report.html"])
def test_other_model_file_is_not_reported_as_damaged(model, run_cli, name):
    model.save("model")
    assert is_cli_error(
        run_cli("show", f"model/{name}"), f"model/{name} is not a sparktree model. Give the model's directory"
    )


def test_jdbc_url_as_data_suggests_jdbc_options(run_cli):
    result = run_cli("train", "jdbc:postgresql://127.0.0.1:1/db", "--label", "y", "--out", "model")
    assert is_cli_error(result, "is a JDBC URL, not a path. Remove it, and give format=jdbc")

"""The commands in the README, the docs and --help run, given the table, model and store that they name."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from datetime import date, timedelta
from pathlib import Path

import pytest

import sparktree
from sparktree.cli.app import OPTION_CLASSES_BY_COMMAND
from tests.support.docs import PAGES
from tests.support.environment import ROOT
from tests.support.stores import generate_fraud_cases

PLACEHOLDER_VALUES = {
    "DATA": "cases.csv",
    "COL": "fraud",
    "DIR": "models/fraud",
    "STORE": "stores/fraud",
    "N": "1",
    "FILE": "exported.sql",
    "PATH": "written",
    "NEW": "models/refitted",
    "[VERSION]": "1",
}
SKIPPED_COMMANDS = ("sparktree pack",)  # tests/integration/test_installation.py runs it


def extract_commands(text):
    """Return the sparktree commands in `text` that are on a separate line or start a table row."""
    text = re.sub(r"\\\n\s*", "", text)
    fenced_lines = (line for block in re.findall(r"```sh\n(.*?)```", text, re.DOTALL) for line in block.splitlines())
    lines = [
        *fenced_lines,
        *re.findall(r"^ {2,}(sparktree .*)", text, re.MULTILINE),
        *re.findall(r"^\| `(sparktree [^`]*)`", text, re.MULTILINE),
    ]
    return [
        command for command in lines if command.startswith("sparktree ") and not command.startswith(SKIPPED_COMMANDS)
    ]


@pytest.fixture(scope="module")
def workspace_template(tmp_path_factory):
    directory = tmp_path_factory.mktemp("manual")
    rows = generate_fraud_cases().assign(
        region=lambda rows: rows.index % 3, day=lambda rows: rows["day"] - timedelta(days=45)
    )
    rows.to_csv(directory / "cases.csv", index=False)
    rows.drop(columns="fraud").to_parquet(directory / "new-cases.parquet")
    sparktree.train(directory / "cases.csv", "fraud").save(directory / "models" / "fraud")
    (directory / "policy.toml").write_text(sparktree.load(directory / "models" / "fraud").export("toml"))
    for max_leaves in (2, 3, 32):
        sparktree.retrain(directory / "cases.csv", "fraud", directory / "stores" / "fraud", max_leaves=max_leaves)
    for name in ("conf", "examples"):
        shutil.copytree(ROOT / name, directory / name)
    return directory


@pytest.fixture
def run_command_line(workspace_template, run_cli, tmp_path):
    shutil.copytree(workspace_template, tmp_path, dirs_exist_ok=True)

    def run_command_line(line, *extra_arguments):
        arguments = [
            re.sub(r"^[A-Z]+\b|^\[\w+\]", lambda match: PLACEHOLDER_VALUES[match[0]], argument)
            for argument in shlex.split(line, comments=True)
        ]
        if arguments[1] in ("train", "tune") and "--out" in arguments:
            shutil.rmtree(arguments[arguments.index("--out") + 1], ignore_errors=True)
        exit_code, stdout, stderr = run_cli(*arguments[1:], *extra_arguments)
        assert (exit_code, bool(stdout.strip())) == (0, True), f"{line}\n{stdout}{stderr}"
        return stdout

    return run_command_line


@pytest.mark.parametrize(
    "page", [page for page in PAGES if extract_commands(page.read_text())], ids=lambda page: page.name
)
def test_documented_commands_run(page, run_command_line):
    for line in extract_commands(page.read_text()):
        run_command_line(line)


@pytest.mark.parametrize("command", [name for name in OPTION_CLASSES_BY_COMMAND if name != "pack"])
def test_help_examples_run_and_print_json(command, run_cli, run_command_line):
    examples = extract_commands(run_cli(command, "--help")[1].partition("Examples:")[2].partition("\n\n")[0])
    assert examples
    for line in examples:
        assert json.loads(run_command_line(line, "--json"), parse_constant=pytest.fail)


@pytest.mark.slow
def test_the_cron_lines_run(tmp_path):
    rows = generate_fraud_cases()
    rows.assign(day=rows["day"] + (date.today() - rows["day"].max())).to_csv(tmp_path / "cases.csv", index=False)
    (tmp_path / "fraud.toml").write_text('data = "cases.csv"\nlabel = "fraud"\nstore = "store"\ndate_column = "day"')
    lines = re.findall(r"^ +(?:[\d*]+ ){5} (.*)", (ROOT / "docs" / "production.md").read_text(), re.MULTILINE)
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for line in lines:
        command = line.replace("/etc/sparktree", str(tmp_path)).replace("\\%", "%")
        result = subprocess.run(command, shell=True, env=environment, capture_output=True, text=True)
        assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
    assert (len(lines), sparktree.load(tmp_path / "store").version) == (2, 1)


def test_version_quiet_and_verbose_flags_control_the_output(run_cli):
    assert run_cli("--version") == (0, f"sparktree {sparktree.__version__}\n", "")
    arguments = ["train", ROOT / "examples" / "sales.csv", "--label", "达成交易", "--out", "model"]
    assert run_cli(*arguments, "--quiet") == (0, "", "")
    exit_code, stdout, stderr = run_cli(*arguments, "--verbose", "--json")
    assert (exit_code, json.loads(stdout)["status"], "Traceback" in stderr) == (1, "failed", True)
    assert stderr.splitlines()[-1].startswith("sparktree: error: model already holds a model")

"""Runs the commands in this process, so that they share the tests' Spark session."""

import io
import json
import os
import subprocess
import sys
from contextlib import redirect_stdout

import pandas as pd
import pytest

import sparktree
from sparktree.cli.config import WriteCommandOptions
from sparktree.cli.main import main
from sparktree.options import ReadOptions, TrainingOptions, TransformOptions
from tests.support.cli import is_cli_error
from tests.support.environment import ROOT
from tests.support.risk_table import make_risk_table
from tests.support.sales import DEAL, SALES, SALES_TREE


@pytest.mark.parametrize("locate_source", ["in-process", "on Spark"], indirect=True)
def test_train_show_and_predict(locate_source, run_cli, sales, tmp_path):
    exit_code, stdout, stderr = run_cli("train", SALES, "--label", DEAL, "--algorithm", "id3", "--out", "model")
    assert (exit_code, stdout.startswith(SALES_TREE), "Read 14 rows" in stderr) == (0, True, True)
    assert run_cli("show", "model") == (0, SALES_TREE + "\n", "")
    assert run_cli("show", "model", "--rules")[1] == (tmp_path / "model" / "rules.txt").read_text()

    assert run_cli("predict", "model", SALES, "--out", "scores")[0] == 0
    predictions = pd.read_parquet(tmp_path / "scores")
    assert predictions["prediction"].tolist() == sales[DEAL].tolist()
    assert is_cli_error(run_cli("predict", "model", SALES, "--out", "scores"), "--overwrite")
    (tmp_path / "ragged.csv").write_text(SALES.read_text() + "a,b\n")
    assert is_cli_error(run_cli("predict", "model", "ragged.csv", "--out", "scores", "--overwrite"), "ragged.csv")
    assert pd.read_parquet(tmp_path / "scores")["rule_id"].equals(predictions["rule_id"])
    sales[:3].to_parquet(tmp_path / "three.parquet")
    (tmp_path / "score.toml").write_text('model = "model"\ndata = "three.parquet"\nout = "scores"\noverwrite = true')
    assert run_cli("predict", "--config", "score.toml")[0] == 0
    assert len(pd.read_parquet(tmp_path / "scores")) == 3
    assert sorted(os.listdir(tmp_path)) == ["model", "ragged.csv", "score.toml", "scores", "three.parquet"]


@pytest.mark.parametrize(
    ("flags", "expected_lines"),
    [
        (
            [],
            [
                "For a smaller model, add --max-leaves 32.",
                "For held-out metrics, add --holdout 0.2 or --folds 5, or run",
            ],
        ),
        (["--holdout", "0.1"], ["For a smaller model"]),
        (["--holdout", "0.1", "--max-depth", "2"], []),
        (["--holdout", "0.1", "--max-depth", "2", "--prune", "reduced_error"], ["For held-out metrics, run"]),
    ],
)
def test_train_advises_on_size_and_validation_only_where_needed(run_cli, tmp_path, flags, expected_lines):
    pd.DataFrame({"x": range(150), "y": [0, 1] * 75}).to_parquet(tmp_path / "rows.parquet")
    stdout = run_cli("train", "rows.parquet", "--label", "y", "--algorithm", "id3", "--out", "model", *flags)[1]
    lines = [line for line in stdout.splitlines() if line.startswith("For ")]
    assert [line[: len(expected)] for line, expected in zip(lines, expected_lines, strict=True)] == expected_lines


def test_train_and_show_print_the_rates_of_the_positive_class(run_cli, tmp_path):
    make_risk_table().to_parquet(tmp_path / "rows.parquet")
    stdout = run_cli("train", "rows.parquet", "--label", "status", "--positive", "good", "--out", "model")[1]
    assert "[good: rate " in stdout
    assert stdout.startswith(run_cli("show", "model")[1])
    assert json.loads(run_cli("show", "model", "--json")[1])["positive"] == "good"


def test_predictions_never_overwrite_other_files(run_cli, sales, tmp_path):
    sparktree.train(sales, DEAL).save(tmp_path / "model")
    (tmp_path / "data").mkdir()
    sales.to_parquet(tmp_path / "data" / "part-0.parquet")
    for output_path in ("data", "model", "."):
        assert is_cli_error(
            run_cli("predict", "model", "data", "--out", output_path, "--overwrite"), "holds other files"
        )
    assert is_cli_error(run_cli("predict", "model", "data", "--out", "data/part-0.parquet", "--overwrite"), "is a file")


def test_path_without_scheme_is_rejected_when_spark_defaults_to_hdfs(spark, run_cli, monkeypatch):
    monkeypatch.setenv("PYSPARK_GATEWAY_PORT", "0")  # as under spark-submit; the running session is used
    hadoop = spark.sparkContext._jsc.hadoopConfiguration()
    hadoop.set("fs.defaultFS", "hdfs://127.0.0.1:1")
    try:
        assert is_cli_error(run_cli("train", SALES, "--label", DEAL, "--out", "models/sales"), "Give a URI")
    finally:
        hadoop.set("fs.defaultFS", "file:///")


@pytest.mark.parametrize(
    "arguments", [["show", "--rules", "--json"], ["export", "--format", "json"]], ids=["show", "export"]
)
def test_text_only_stdout_gets_same_json_as_binary_stdout(model, tmp_path, arguments):
    model.save(tmp_path)
    text_stream, binary_stream = io.StringIO(), io.TextIOWrapper(io.BytesIO(), encoding="ascii")
    for stream in (text_stream, binary_stream):
        with redirect_stdout(stream):
            assert main([*arguments, str(tmp_path)]) == 0
    assert json.loads(text_stream.getvalue())["rules"]
    assert DEAL in text_stream.getvalue()
    assert binary_stream.buffer.getvalue() == text_stream.getvalue().encode()


def test_flags_override_the_job_file(run_cli, tmp_path):
    (tmp_path / "jobs").mkdir()
    (tmp_path / "rows.csv").write_text("zone,a,b,x,y\n" + "1,0,0,1,0\n2,0,0,1,1\n" * 10)
    (tmp_path / "jobs" / "job.toml").write_text(
        'data = "../rows.csv"\nout = "model"\nlabel = "y"\nclasses = [1, 0]\nmin_cases = 9\nconfidence = 0.1\n'
    )
    flags = ["--min_cases", "3", "--w", "x=-0.5,zone=-1", "--drop", "a,b", "--categories", "zone=2,1,3"]
    assert run_cli("train", "--config", "jobs/job.toml", *flags)[0] == 0
    model = sparktree.load(tmp_path / "jobs" / "model")
    expected = {
        "min_cases": 3,
        "confidence": 0.1,
        "algorithm": "c45w",
        "w": {"x": -0.5, "zone": -1},
        "drop": ["a", "b"],
    }
    assert model.options.items() >= expected.items()
    assert (model.classes, model.to_dict()["values"]) == ([1, 0], [2, 1, 3])


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        (["train", SALES, "--label", DEAL, "--out", "m", "--max-dept", "3"], "--max-depth"),
        (["train", SALES, "--label", DEAL, "--out", "m", "--algorithm", "c45w", "--w", "0.5"], "between -1 and 0"),
        (["train", SALES, "--label", DEAL, "--out", "m", "--w", "-2"], "between -1 and 0"),
        (["train", SALES, "--label", DEAL, "--out", "m", "--min-cases", "many"], "'min_cases' cannot be 'many'"),
        (["train", SALES, "--label", DEAL], "'out' is required"),
        (["train", SALES, "--out", "m"], "'label' is required"),
        (["train", "absent.csv", "--label", DEAL, "--out", "m"], "no file or directory absent.csv"),
        (["train", SALES, "--label", DEAL, "--out", ".", "--overwrite"], "holds other files"),
        (["train", SALES, "--label", DEAL, "--out", "nonsense://x/y"], "Cannot open nonsense://x/y"),
        (["train", "--config", "absent.toml"], "Cannot read the job file absent.toml"),
        (["train", "--config", "typo.toml"], "Did you mean 'label'?"),
        (["train", "--config", "broken.toml"], "line 1"),
        (["trian"], "train"),
        (["show", "m"], "no model.json in m"),
    ],
)
def test_invalid_input_prints_one_line_and_writes_nothing(run_cli, tmp_path, arguments, expected_text):
    (tmp_path / "typo.toml").write_text('lable = "y"')
    (tmp_path / "broken.toml").write_text("label = y")
    assert is_cli_error(run_cli(*arguments), expected_text)
    assert sorted(os.listdir(tmp_path)) == ["broken.toml", "typo.toml"]


def test_unknown_label_suggests_closest_column(run_cli):
    assert is_cli_error(run_cli("train", SALES, "--label", "达成交", "--out", "m"), f"Did you mean '{DEAL}'?")


def test_every_option_is_a_flag_and_is_documented(run_cli):
    help_text = run_cli("train", "--help")[1]
    docs_text = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    for name in [*TrainingOptions.model_fields, *ReadOptions.model_fields, *WriteCommandOptions.model_fields]:
        assert name == "data" or f"--{name.replace('_', '-')} " in help_text
        assert f"| `{name}` |" in docs_text
    assert [name for name in TransformOptions.model_fields if f"| `{name}` |" not in docs_text] == []


@pytest.mark.parametrize("java_home", [None, "/no/java/here"])
def test_missing_java_is_reported_in_one_line(tmp_path, java_home):
    environment = {name: value for name, value in os.environ.items() if name != "JAVA_HOME"} | {"PATH": str(tmp_path)}
    environment |= {"JAVA_HOME": java_home} if java_home else {}
    command = [sys.executable, "-m", "sparktree", "train", SALES, "--label", DEAL, "--out", tmp_path / "m"]
    process = subprocess.run([*command, "--master", "local[2]"], env=environment, capture_output=True, text=True)
    assert is_cli_error((process.returncode, process.stdout, process.stderr), "Install Java 17")


def test_small_file_is_trained_on_and_scored_without_java(tmp_path):
    script = "import sys; from sparktree.cli.main import main; sys.exit(main() or 'pyspark' in sys.modules)"
    for arguments in (
        ["train", "--config", ROOT / "conf" / "paper.toml", "--out", "model"],
        ["predict", "model", ROOT / "examples" / "synthetic-cases.csv", "--out", "scores"],
    ):
        subprocess.run([sys.executable, "-c", script, *arguments], cwd=tmp_path, check=True, capture_output=True)
    assert len(pd.read_parquet(tmp_path / "scores")) == 2000


def test_prepare_flags_are_merged_with_job_file(run_cli):
    flags = ["--prepare", "amount.codes=2", "--prepare", "age.edges=< 30,45", "--prepare", "age.fill=own"]
    assert run_cli("train", "--config", ROOT / "conf" / "paper.toml", "--out", "model", *flags)[0] == 0
    recipe = run_cli("show", "model", "--recipe")[1]
    assert "amount: bands 01 <= 500, 02 <= 2000," in recipe
    assert "age: bands (-inf,30) < 30, [30,45] <= 45, (45,inf) above; missing becomes (missing)" in recipe


@pytest.mark.parametrize("locate_source", ["in-process", "on Spark"], indirect=True)
def test_scoring_counts_unseen_values_and_passes_any_column_through(locate_source, run_cli, model, tmp_path):
    model.save("model")
    (tmp_path / "new.csv").write_text(
        "信用等级,来访次数,购买性质,a,A,x.`y\n优,少,x,007,1,1/2/2024\n优,,个人购买,1,2,3/4/2024\n"
    )
    exit_code, _, stderr = run_cli("predict", "model", "new.csv", "--out", "scores")
    assert exit_code == 0
    assert "'信用等级' has a value that training never saw in 2 rows" in stderr
    assert model.unseen("new.csv") == {"信用等级": 2, "购买性质": 1, "来访次数": 0}
    predictions = pd.read_parquet(tmp_path / "scores")
    assert predictions[["a", "A", "x.`y"]].to_numpy().tolist() == [["007", 1, "1/2/2024"], ["1", 2, "3/4/2024"]]

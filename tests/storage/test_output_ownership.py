"""Only files that sparktree wrote are replaced, and the directory that holds them stays as it is."""

import io
import json
import os
import shutil
import stat
import tarfile
from pathlib import Path

import pandas as pd
import pytest

import sparktree
from sparktree.paths import SCORES_MARKER
from sparktree.workflows import pack_environment
from tests.support.cli import is_cli_error
from tests.support.environment import ROOT
from tests.support.sales import DEAL, SALES
from tests.support.stores import MODEL_FILES, generate_fraud_cases

RELEASED_VERSION = ROOT / "tests" / "stored" / "store-1" / "versions" / "000001-19f728c46a8b"


def read_files(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


@pytest.fixture
def predict(model, run_cli):
    model.save("model")
    return lambda *arguments: run_cli("predict", "model", *arguments)


def test_predict_keeps_a_table_that_looks_like_scores(predict, model, sales):
    os.mkdir("table")
    model.predict(sales).to_parquet("table/part-00000.parquet")
    Path("table/_SUCCESS").touch()
    files = read_files("table")
    assert is_cli_error(predict(SALES, "--out", "table", "--overwrite"), "'part-00000.parquet'")
    assert read_files("table") == files


def test_predict_keeps_an_input_that_was_added_to_earlier_scores(predict, sales):
    predict(SALES, "--out", "scores")
    sales.to_parquet("scores/part-input.parquet")
    files = read_files("scores")
    assert is_cli_error(predict("scores/part-input.parquet", "--out", "scores", "--overwrite"), "'part-input.parquet'")
    assert read_files("scores") == files


def test_predict_keeps_scores_that_the_user_rewrote(predict):
    predict(SALES, "--out", "scores")
    (part,) = Path("scores").glob("part-*")
    pd.read_parquet(part).assign(reviewed=True).to_parquet(part)
    assert is_cli_error(predict(SALES, "--out", "scores", "--overwrite"), part.name)


@pytest.mark.portable
def test_predict_keeps_the_scores_that_its_query_reads(spark, predict, tmp_path):
    predict(SALES, "--out", "scores")
    files = read_files("scores")
    query = f"SELECT `信用等级`, `来访次数`, `购买性质` FROM parquet.`{tmp_path}/scores`"
    assert is_cli_error(predict("--query", query, "--out", "scores", "--overwrite"), "this run's input")
    assert read_files("scores") == files


@pytest.mark.parametrize("locate_source", ["in-process", "by URI"], indirect=True)
def test_scores_are_written_inside_their_directory_and_listed_in_the_marker(locate_source, predict, tmp_path):
    directory = tmp_path / "parent" / "scores"
    directory.mkdir(mode=0o700, parents=True)
    inode, parent_modified = directory.stat().st_ino, directory.parent.stat().st_mtime_ns
    assert predict(SALES, "--out", locate_source(directory))[0] == 0
    assert predict(SALES, "--out", locate_source(directory), "--overwrite")[0] == 0
    assert (stat.S_IMODE(directory.stat().st_mode), directory.stat().st_ino) == (0o700, inode)
    assert directory.parent.stat().st_mtime_ns == parent_modified  # so the parent may be read-only
    listed_names = json.loads((directory / SCORES_MARKER).read_text())["files"]
    assert sorted([*listed_names, SCORES_MARKER]) == sorted(os.listdir(directory))
    assert len(pd.read_parquet(directory)) == 14


@pytest.mark.slow
def test_scores_are_replaced_on_a_file_system_that_only_spark_knows(spark, predict, tmp_path):
    spark.sparkContext._jsc.hadoopConfiguration().set("fs.viewfs.mounttable.scores.link./tmp", tmp_path.as_uri())
    uri = "viewfs://scores/tmp/scores"
    assert predict(SALES, "--out", uri)[0] == 0
    assert is_cli_error(predict(SALES, "--out", uri), "already holds scores")
    assert predict(SALES, "--out", uri, "--overwrite", "--where", f"`{DEAL}` = 'N'")[0] == 0
    assert spark.read.parquet(uri).count() == 5
    assert [name for name in os.listdir("scores") if "sparktree" in name and not name.endswith(".crc")] == [
        SCORES_MARKER
    ]
    Path("scores/notes.txt").write_text("mine")
    assert is_cli_error(predict(SALES, "--out", uri, "--overwrite"), "'notes.txt'")


@pytest.mark.parametrize("beside_a_model", [False, True])
@pytest.mark.parametrize("name", [*MODEL_FILES, "metrics.json", "tuning.csv", "tuning.svg"])
def test_saving_keeps_another_tools_file(model, tmp_path, name, beside_a_model):
    if beside_a_model:
        model.save(tmp_path)
    (tmp_path / name).write_text('{"learner": "another tool", "note": "better than a sparktree-model"}\n')
    files = read_files(tmp_path)
    with pytest.raises(sparktree.StoreError, match=name):
        model.save(tmp_path, overwrite=True)
    assert read_files(tmp_path) == files


def test_a_released_model_directory_is_replaced(model, tmp_path):
    shutil.copytree(RELEASED_VERSION, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("manifest.json"))
    model.save(tmp_path, overwrite=True)
    assert sorted(os.listdir(tmp_path)) == MODEL_FILES


@pytest.mark.parametrize("options", [{"rule_set": True}, {"max_depth": 0}])
def test_a_tuned_model_directory_is_replaced(model, tmp_path, options):
    sparktree.tune(generate_fraud_cases(300), "fraud", grid={"w": [0, -0.5]}, holdout=0.3, **options).save(tmp_path)
    assert {"metrics.json", "tuning.csv", "tuning.svg"} < set(os.listdir(tmp_path))
    model.save(tmp_path, overwrite=True)
    assert sorted(os.listdir(tmp_path)) == MODEL_FILES


def test_training_keeps_its_input(model, run_cli):
    model.save("model")
    outcome = run_cli("train", "model/rules.parquet", "--label", "prediction", "--out", "model", "--overwrite")
    assert is_cli_error(outcome, "this run's input")


def test_a_replaced_file_keeps_its_mode(model, run_cli):
    model.save("model")
    run_cli("export", "model", "--out", "rules.sql")
    for path in ("model/rules.txt", "rules.sql"):
        os.chmod(path, 0o600)
    model.save("model", overwrite=True)
    assert run_cli("export", "model", "--out", "rules.sql", "--overwrite")[0] == 0
    assert [stat.S_IMODE(os.stat(path).st_mode) for path in ("model/rules.txt", "rules.sql")] == [0o600, 0o600]


EXPORT_FLAGS = [
    *(["--format", name] for name in ("python", "text", "csv", "json", "dot", "html")),
    *(["--format", "sql", "--dialect", name] for name in ("spark", "postgres", "duckdb", "clickhouse")),
    ["--format", "text", "--language", "zh"],
    pytest.param(["--format", "svg"], marks=pytest.mark.skipif(not shutil.which("dot"), reason="no Graphviz")),
]


@pytest.mark.parametrize("flags", EXPORT_FLAGS, ids=" ".join)
@pytest.mark.parametrize("options", [{}, {"rule_set": True}, {"max_depth": 0}], ids=str)
def test_every_export_is_recognized_and_replaced(run_cli, options, flags):
    sparktree.train(generate_fraud_cases(300), "fraud", **options).save("model")
    assert run_cli("export", "model", "--out", "exported", *flags)[0] == 0
    assert run_cli("export", "model", "--out", "exported", *flags, "--overwrite")[0] == 0


@pytest.mark.parametrize(
    ("arguments", "content"),
    [
        (["export", "model", "--overwrite", "--out", "mine.csv"], "rule_id,owner\n1,bob\n"),
        (
            ["export", "model", "--overwrite", "--out", "mine.txt"],
            "Notes\nIF a THEN b  [support 1, id 0123456789abcdef]\n",
        ),
        (["evaluate", "model", SALES, "--overwrite", "--out", "mine.json"], '{"tool": "not sparktree-metrics"}'),
        (["retrain", SALES, "--label", DEAL, "--store", "store", "--result", "mine.json"], '{"status": "ok"}'),
        (["pack", "--overwrite", "--out", "mine.tar.gz"], "a backup"),
    ],
)
def test_a_single_file_of_another_tool_is_kept(model, run_cli, arguments, content):
    model.save("model")
    Path(arguments[-1]).write_text(content)
    assert is_cli_error(run_cli(*arguments), "something other than")
    assert Path(arguments[-1]).read_text() == content


def test_an_earlier_archive_is_replaced(run_cli, monkeypatch):
    monkeypatch.setattr(pack_environment, "_find_required_distributions", dict)
    monkeypatch.setattr(pack_environment, "_build_compiled_package", lambda scratch: ROOT / "jobs")
    assert run_cli("pack", "--out", "env.tar.gz")[0] == 0
    assert run_cli("pack", "--out", "env.tar.gz", "--overwrite")[0] == 0
    assert os.listdir() == ["env.tar.gz"]
    with tarfile.open(fileobj=io.BytesIO(Path("env.tar.gz").read_bytes())) as archive:
        assert "bin/python" in archive.getnames()


@pytest.mark.portable
@pytest.mark.parametrize("name", ["part-00000-table.parquet", "data/part-00000-table.parquet", ".hidden/notes"])
def test_saving_an_mllib_stage_keeps_other_files(spark, tmp_path, name):
    from sparktree.ml import C45Classifier

    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    with pytest.raises(sparktree.StoreError, match="holds other files"):
        C45Classifier().write().overwrite().save(str(tmp_path))
    assert read_files(tmp_path) == {tmp_path / name: b"mine"}


def test_a_directory_may_end_in_a_slash_but_a_file_may_not(model, run_cli):
    model.save("model/")
    assert run_cli("evaluate", "model/", SALES, "--out", "metrics/")[0] == 0
    sparktree.retrain(generate_fraud_cases(), "fraud", "store/", lake="lake/")
    assert sorted(os.listdir("metrics")) == ["metrics.json", "report.html"]
    assert os.listdir("lake/version=1") == ["rules.parquet"]
    assert is_cli_error(run_cli("export", "model", "--format", "csv", "--out", "new/"), "Give the name of a file")

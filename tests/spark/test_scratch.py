"""With `scratch`, for platforms that forbid caching, blocks are stored in files that are removed after the run."""

import os
import subprocess
import sys
import time

import pytest
from pyspark.errors import AnalysisException

import sparktree
from sparktree.spark import persistence
from sparktree.spark.filesystem import ArrowDirectory
from sparktree.storage.liveness import get_machine_id
from tests.support.cli import is_cli_error
from tests.support.docs import get_code_blocks
from tests.support.environment import ROOT
from tests.support.sales import DEAL, SALES

portable = pytest.mark.portable


@pytest.fixture
def frame(spark):
    return spark.range(100).selectExpr("id % 10 AS amount", "id % 10 > 6 AS fraud")


@pytest.fixture
def serverless(spark, frame, monkeypatch):
    """Rejects caching and reading settings, with the error messages of Databricks serverless compute."""

    def reject_persist(*_):
        raise AnalysisException("[NOT_SUPPORTED_WITH_SERVERLESS] PERSIST TABLE is not supported on serverless compute.")

    original_get = type(spark.conf).get

    def get_setting(conf, name, *default):
        if (
            sys._getframe(1).f_globals["__name__"].startswith("pyspark.")
        ):  # PySpark itself reads only permitted settings
            return original_get(conf, name, *default)
        raise AnalysisException(f"[CONFIG_NOT_AVAILABLE] Configuration {name} is not available.")

    monkeypatch.setattr(type(frame), "persist", reject_persist)
    monkeypatch.setattr(type(spark.conf), "get", get_setting)


@portable
def test_unsupported_caching_error_suggests_scratch(frame, serverless):
    with pytest.raises(sparktree.SparkError, match=r"^This Spark does not allow caching\. Set the option 'scratch'"):
        sparktree.train(frame, "fraud")


@portable
def test_docs_example_removes_its_files_and_trains_the_same_model(spark, frame, serverless, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame.write.parquet(str(tmp_path / "rows"))
    spark.read.parquet(str(tmp_path / "rows")).createOrReplaceTempView("cases")
    exec(get_code_blocks(ROOT / "docs" / "platforms.md", "python")[0], variables := {"spark": spark})
    spark.catalog.dropTempView("cases")
    model, expected = variables["model"], sparktree.train("rows", "fraud", holdout=0.2)
    assert (model.to_dict(), model.metrics, model.options) == (expected.to_dict(), expected.metrics, expected.options)
    assert os.listdir("shared/tmp") == []


@portable
def test_a_failed_run_removes_its_files(frame, tmp_path):
    with pytest.raises(sparktree.DataError, match="negative"):
        sparktree.train(frame.selectExpr("*", "-1 AS n"), "fraud", weight="n", scratch=tmp_path / "a [b] 100%")
    assert os.listdir(tmp_path / "a [b] 100%") == []


def make_run_name(machine_id, pid):
    return f"_sparktree-scratch-{machine_id}-{pid}-{'0' * 32}"


@pytest.fixture
def surviving_names(tmp_path):
    """The names of the directories that must survive cleanup, among several that are created in `tmp_path`."""
    with subprocess.Popen([sys.executable, "-c", ""]) as ended_process:
        pass
    local_machine, other_machine, day_seconds = get_machine_id(), "f" * 16, 24 * 3600
    surviving_ages = {
        make_run_name(local_machine, os.getpid()): 9 * day_seconds,
        make_run_name(other_machine, ended_process.pid): day_seconds - 600,
        "theirs": 9 * day_seconds,
    }
    surviving_ages[f"{make_run_name(local_machine, ended_process.pid)}.copy"] = 9 * day_seconds
    abandoned_ages = {
        make_run_name(local_machine, ended_process.pid): 0,
        make_run_name(other_machine, 1): day_seconds + 600,
    }
    for name, age in (surviving_ages | abandoned_ages).items():
        (tmp_path / name / "0").mkdir(parents=True)
        (tmp_path / name / "0" / "part-0").touch()
        os.utime(tmp_path / name / "0" / "part-0", (time.time() - age,) * 2)
    return sorted(surviving_ages)


def test_only_abandoned_run_directories_are_removed(surviving_names, tmp_path):
    persistence._remove_abandoned_runs(ArrowDirectory(str(tmp_path)))
    assert sorted(os.listdir(tmp_path)) == surviving_names


def test_symlink_named_like_a_run_directory_is_not_followed(tmp_path):
    (tmp_path / "theirs").mkdir()
    (tmp_path / "theirs" / "file").touch()
    os.utime(tmp_path / "theirs" / "file", (0, 0))
    (tmp_path / make_run_name("f" * 16, 1)).symlink_to(tmp_path / "theirs")
    persistence._remove_abandoned_runs(ArrowDirectory(str(tmp_path)))
    assert os.listdir(tmp_path / "theirs") == ["file"]


@pytest.mark.slow
def test_scratch_supports_a_hadoop_only_file_system(spark, frame, surviving_names, tmp_path):
    spark.sparkContext._jsc.hadoopConfiguration().set("fs.viewfs.mounttable.lake.link./tmp", tmp_path.as_uri())
    assert sparktree.train(frame, "fraud", scratch="viewfs://lake/tmp").n_leaves == 2
    assert sorted(os.listdir(tmp_path)) == surviving_names


@pytest.mark.slow
def test_running_job_sends_heartbeats(frame, tmp_path, monkeypatch):
    touched_names, touch_file = [], ArrowDirectory.touch_file
    monkeypatch.setattr(persistence, "_HEARTBEAT_INTERVAL_SECONDS", 0.05)
    monkeypatch.setattr(
        ArrowDirectory, "touch_file", lambda directory, name: (touched_names.append(name), touch_file(directory, name))
    )
    sparktree.train(frame, "fraud", scratch=tmp_path)
    assert (len(touched_names) > 2, len(set(touched_names)), os.listdir(tmp_path)) == (True, 1, [])


def test_unshared_directory_is_rejected_before_rows_are_written(frame, tmp_path, monkeypatch):
    class UnsharedDirectory(ArrowDirectory):
        def __init__(self, location):
            super().__init__(location)
            self.spark_path_candidates = [f"file:{tmp_path}/its-own-disk"]

    monkeypatch.setattr(persistence, "ArrowDirectory", UnsharedDirectory)
    with pytest.raises(sparktree.StoreError, match=r"does not see the same files in \S+ as this process\. Give a URI"):
        sparktree.train(frame, "fraud", scratch=tmp_path)
    assert os.listdir(tmp_path) == []


def test_unwritable_scratch_is_a_one_line_error(spark, run_cli):
    flags = ["--label", DEAL, "--out", "model", "--master", "local[2]", "--scratch"]
    assert is_cli_error(run_cli("train", SALES, *flags, SALES), "Option 'scratch': Cannot write to")
    assert is_cli_error(run_cli("train", SALES, *flags, ""), "Option 'scratch' cannot be ''")

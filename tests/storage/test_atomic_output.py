"""A race, a kill or a full disk leaves one complete output, and the next run removes what was staged."""

import errno
import os
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import pandas as pd
import pytest
from pyarrow import fs

import sparktree
from sparktree.storage import liveness, staging
from sparktree.storage.filesystem import StoragePath
from tests.support.sales import DEAL, SALES
from tests.support.stores import MODEL_FILES

# Stops `predict` after it has staged its rows.
PAUSED_PREDICT = """
import sys, pyarrow.parquet as pq
from sparktree.cli.main import main

def write_and_pause(*arguments, write_table=pq.write_table):
    write_table(*arguments)
    print("staged", flush=True)
    sys.stdin.read()

pq.write_table = write_and_pause
sys.exit(main())
"""


@contextmanager
def intercept_changes(callback):
    """Call `callback` before each change to the local file system, by `os` or by Arrow."""
    lock, state = threading.RLock(), threading.local()

    def wrap_operation(operation):
        def call_operation(*arguments, **options):
            with lock:
                if not getattr(state, "in_callback", False):
                    state.in_callback = True
                    try:
                        callback()
                    finally:
                        state.in_callback = False
                return operation(*arguments, **options)

        return call_operation

    arrow_methods = ("open_output_stream", "create_dir", "delete_file", "delete_dir", "move")
    overrides = {name: wrap_operation(getattr(fs.LocalFileSystem, name)) for name in arrow_methods}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fs, "LocalFileSystem", type("InterceptedFileSystem", (fs.LocalFileSystem,), overrides))
        for name in ("link", "symlink", "rename", "replace", "unlink"):
            patch.setattr(os, name, wrap_operation(getattr(os, name)))
        yield


@contextmanager
def record_states(directory, copies_directory):
    """Yield a list that receives a copy of `directory` before each change: what a kill at that point leaves."""
    copies = []

    def copy_directory():
        copies.append(copies_directory / str(len(copies)))
        copies[-1].parent.mkdir(exist_ok=True)
        subprocess.run(["cp", "-a", directory, copies[-1]], stderr=subprocess.DEVNULL)

    with intercept_changes(copy_directory):
        yield copies


def read_visible_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.is_file() and path.name[0] != "."}


def reject_link(*arguments):
    raise OSError(errno.EOPNOTSUPP, "no links")


@pytest.fixture
def stump(sales):
    """A model with a file that `model` lacks: metrics.json."""
    return sparktree.train(sales, DEAL, max_depth=0, folds=2)


def test_a_kill_at_any_point_leaves_all_old_or_all_new_model_files(model, stump, tmp_path):
    directory = tmp_path / "model"
    stump.save(directory)
    old_files = read_visible_files(directory)
    with record_states(directory, tmp_path / "states") as states:
        model.save(directory, overwrite=True)
    new_files = read_visible_files(directory)
    assert {[old_files, new_files].index(read_visible_files(state)) for state in states} == {0, 1}
    for state in states:
        model.save(state, overwrite=True)
        assert sorted(os.listdir(state)) == MODEL_FILES


def test_without_links_a_kill_at_any_point_leaves_a_model_that_loads(model, stump, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "symlink", reject_link)
    directory = tmp_path / "model"
    stump.save(directory)
    with record_states(directory, tmp_path / "states") as states:
        model.save(directory, overwrite=True)
    assert {sparktree.load(state).n_leaves for state in states} == {1, 5}
    for state in states:
        loaded = sparktree.load(state)
        assert loaded.metrics == (stump.metrics if loaded.n_leaves == 1 else None)
        if (state / "model.json").exists():
            assert (state / "rules.txt").read_text() == loaded.rules_text()
        model.save(state, overwrite=True)
        assert sorted(os.listdir(state)) == MODEL_FILES


@pytest.mark.parametrize("has_links", [True, False])
def test_a_disk_that_fills_at_any_point_leaves_the_old_or_the_new_model(model, stump, tmp_path, monkeypatch, has_links):
    if not has_links:
        monkeypatch.setattr(os, "symlink", reject_link)
    leaf_counts = set()
    for change_limit in count():
        stump.save(tmp_path, overwrite=True)
        assert sorted(os.listdir(tmp_path)) == ["metrics.json", *MODEL_FILES]
        remaining_changes = iter(range(change_limit))

        def fail_after_limit(remaining_changes=remaining_changes):
            if next(remaining_changes, None) is None:
                raise OSError(errno.ENOSPC, "full")

        try:
            with intercept_changes(fail_after_limit):
                model.save(tmp_path, overwrite=True)
        except sparktree.StoreError as error:
            message = str(error)
        else:
            break
        assert "No space left" in message
        leaf_counts.add(sparktree.load(tmp_path).n_leaves)
    assert (leaf_counts, sparktree.load(tmp_path).n_leaves) == ({1, 5}, 5)


@pytest.mark.parametrize(
    "locate_source", ["in-process", pytest.param("on Spark", marks=pytest.mark.slow)], indirect=True
)
def test_a_kill_at_any_point_leaves_all_old_or_all_new_scores(locate_source, model, run_cli, tmp_path, request):
    model.save("model")
    run_cli("predict", "model", SALES, "--out", "scores", "--where", f"`{DEAL}` = 'N'")
    with record_states(tmp_path / "scores", tmp_path / "states") as states:
        assert run_cli("predict", "model", SALES, "--out", "scores", "--overwrite")[0] == 0
    assert {len(pd.read_parquet(state)) for state in states} == {5, 14}
    if request.node.callspec.params["locate_source"] == "on Spark":
        spark = request.getfixturevalue("spark")
        assert {spark.read.parquet(str(state)).count() for state in states} == {5, 14}
        return
    for state in states:
        assert run_cli("predict", "model", SALES, "--out", state, "--overwrite")[0] == 0
        assert (len(pd.read_parquet(state)), len(os.listdir(state))) == (14, 3)


def test_concurrent_saves_all_succeed_and_a_reader_sees_whole_models(model, stump, tmp_path):
    model.save(tmp_path)
    with ThreadPoolExecutor(3) as pool:
        for _ in range(10):
            saves = [pool.submit(saved.save, tmp_path, overwrite=True) for saved in (model, stump, model)]
            while not all(save.done() for save in saves):
                loaded = sparktree.load(tmp_path)
                assert loaded.metrics == (stump.metrics if loaded.n_leaves == 1 else None)
            assert [save.exception() for save in saves] == [None] * 3
            assert (tmp_path / "rules.txt").read_text() == sparktree.load(tmp_path).rules_text()
            assert [name for name in os.listdir(tmp_path) if name.startswith(".")] == []


def test_of_concurrent_saves_without_overwrite_one_succeeds(model, stump, tmp_path):
    with ThreadPoolExecutor(2) as pool:
        for attempt in range(10):
            saves = {pool.submit(saved.save, tmp_path / str(attempt)): saved for saved in (model, stump)}
            (winner,) = [saved for save, saved in saves.items() if not save.exception()]
            assert sparktree.load(tmp_path / str(attempt)).fingerprint == winner.fingerprint


@pytest.mark.slow
def test_staged_files_are_removed_after_their_run_is_killed_and_not_before(model, run_cli):
    def list_hidden():
        return list(Path().rglob("*partial*"))

    model.save("model")
    arguments = ["predict", "model", SALES, "--out", "scores", "--overwrite"]
    command = [sys.executable, "-c", PAUSED_PREDICT, *arguments]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "staged\n"
        staged_paths = list_hidden()
        assert run_cli(*arguments)[0] == 0
        assert sorted(list_hidden()) == sorted(staged_paths) != []
        process.kill()
    assert run_cli(*arguments)[0] == 0
    assert list_hidden() == []


def test_another_machines_staged_files_are_removed_once_its_heartbeat_stops(model, tmp_path):
    live, abandoned = (f".sparktree-partial-{'f' * 16}-1-{suffix}" for suffix in "ab")
    for name in (live, abandoned):
        (tmp_path / name).mkdir()
        (tmp_path / f"{name}.heartbeat").touch()
    for name in (f"{abandoned}.lock", f".sparktree-partial-{'0' * 32}"):
        (tmp_path / name).touch()
    for path in tmp_path.iterdir():
        if path.name != f"{live}.heartbeat":
            os.utime(path, (time.time() - 3600,) * 2)
    model.save(tmp_path)
    assert sorted(os.listdir(tmp_path)) == [live, f"{live}.heartbeat", *MODEL_FILES]


def test_heartbeats_protect_a_slow_runs_staged_files_from_another_machine(model, tmp_path, monkeypatch):
    monkeypatch.setattr(staging, "_HEARTBEAT_INTERVAL_SECONDS", 0.01)
    with staging.open_staging_area(StoragePath(tmp_path)) as area:
        for path in tmp_path.iterdir():
            os.utime(path, (0, 0))
        deadline = time.monotonic() + 30
        while not os.path.getmtime(f"{area.path}.heartbeat") and time.monotonic() < deadline:
            time.sleep(0.01)
        monkeypatch.setattr(liveness, "get_machine_id", lambda: "f" * 16)
        model.save(tmp_path)
        assert os.path.isdir(area.path)


def test_a_run_whose_staged_files_were_removed_commits_nothing(model, stump, tmp_path):
    model.save(tmp_path)
    old_files = read_visible_files(tmp_path)

    def remove_staged_files():
        for rule_text in tmp_path.glob(".*/new/rules.txt"):
            if (rule_text.parent / "model.json").exists():
                shutil.rmtree(rule_text.parent.parent)
                rule_text.parent.mkdir(parents=True)  # as an object store would, on the next write

    with intercept_changes(remove_staged_files), pytest.raises(sparktree.StoreError, match="removed this run's"):
        stump.save(tmp_path, overwrite=True)
    assert read_visible_files(tmp_path) == old_files

"""Ctrl-C and SIGKILL, sent to real processes."""

import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import sparktree
from sparktree.spark import persistence
from sparktree.spark.filesystem import ArrowDirectory
from tests.support.environment import ON_CONNECT

pytestmark = [pytest.mark.slow, pytest.mark.spark]

ENDLESS_QUERY = "SELECT id AS x, id % 2 AS y FROM range(0, 1000000000000000, 1, 1) WHERE xxhash64(id) = 1"


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.fixture
def writing_process(request, tmp_path):
    """A `train` process, in a separate process group as under a shell, whose endless job is writing to scratch."""
    command = [sys.executable, "-m", "sparktree", "train", "--query", ENDLESS_QUERY, "--label", "y", "--out", "model"]
    remote_environment = {"SPARK_REMOTE": request.getfixturevalue("connect_address")} if ON_CONNECT else {}
    with psutil.Popen(
        [*command, "--scratch", "scratch", "--master", "local[1]"],
        cwd=tmp_path,
        env=os.environ | remote_environment,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job would ignore it
    ) as process:
        try:
            wait_until(lambda: list(tmp_path.glob("scratch/*/0/**/part-*")))
            yield process
        finally:
            if process.poll() is None:
                process.kill()


@pytest.mark.portable
def test_ctrl_c_stops_the_job_removes_the_files_and_exits_130(writing_process, tmp_path):
    os.killpg(writing_process.pid, signal.SIGINT)
    stderr = writing_process.communicate(timeout=60)[1]
    assert (writing_process.returncode, stderr) == (130, "sparktree: error: Interrupted.\n")
    assert [path.name for path in tmp_path.rglob("*")] == ["scratch"]


@pytest.mark.skipif(ON_CONNECT, reason="the endless job would stay on the server")
def test_scratch_files_are_removed_only_after_their_run_is_killed(writing_process, tmp_path):
    directory = ArrowDirectory(str(tmp_path / "scratch"))
    persistence._remove_abandoned_runs(directory)
    assert len(directory.list_names()) == 1
    java_processes = [child for child in writing_process.children(recursive=True) if child.name() == "java"]
    os.killpg(writing_process.pid, signal.SIGKILL)
    writing_process.wait()
    wait_until(
        lambda: not any(process.is_running() and process.status() != psutil.STATUS_ZOMBIE for process in java_processes)
    )
    assert len(directory.list_names()) == 1
    persistence._remove_abandoned_runs(directory)
    assert directory.list_names() == []


@pytest.mark.portable
def test_ctrl_c_cancels_only_sparktree_jobs_and_releases_the_cache(spark, tmp_path, monkeypatch):
    def create_blocking_frame(name):
        """Return a one-row DataFrame whose task creates the file `name`, and then blocks until "release" exists."""
        started_path, release_path = str(tmp_path / name), str(tmp_path / "release")

        def wait_for_release(batches):
            open(started_path, "w").close()
            while not os.path.exists(release_path):
                time.sleep(0.05)
            yield from batches

        return spark.range(1, numPartitions=1).mapInArrow(wait_for_release, "id long")

    def send_interrupt():
        wait_until(lambda: (tmp_path / "training").exists())
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    frame, cached_frames = create_blocking_frame("training").selectExpr("id AS x", "id AS y"), []
    sparktree.profile(spark.range(2).selectExpr("id AS x", "id AS y"), "y")  # while both cores are free
    persist = type(frame).persist
    monkeypatch.setattr(
        type(frame), "persist", lambda blocks, level: (cached_frames.append(blocks), persist(blocks, level))[1]
    )
    if ON_CONNECT:
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job would ignore it
    previous_handler = signal.getsignal(signal.SIGINT)
    with ThreadPoolExecutor() as pool:
        try:
            user_job = pool.submit(create_blocking_frame("user").collect)
            wait_until(lambda: (tmp_path / "user").exists())
            pool.submit(send_interrupt)
            with pytest.raises(KeyboardInterrupt):
                sparktree.train(frame, "y")
            # The user's job occupies one of the two cores, so this runs only if training has released the other.
            assert pool.submit(spark.range(3, numPartitions=1).count).result(60) == 3
            assert not user_job.done()
        finally:
            (tmp_path / "release").touch()
        assert len(user_job.result()) == 1
    assert [blocks.storageLevel.useMemory for blocks in cached_frames] == [False]
    assert signal.getsignal(signal.SIGINT) == previous_handler

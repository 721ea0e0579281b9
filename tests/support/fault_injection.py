"""Injects a fault at each write of a retraining in turn, each time in a new process and a new store.

Usage: python -m tests.support.fault_injection kill|fail LOCATION
LOCATION has {} in place of a directory name. The output is the number of fault points.
"""

import io
import os
import signal
import sys
import tempfile
from contextlib import contextmanager
from functools import cache
from itertools import count
from unittest import mock

import sparktree
from sparktree.storage import exclusive_create, version_store
from sparktree.storage.filesystem import StoragePath
from sparktree.workflows import retrain as workflow
from tests.support.stores import generate_fraud_cases

NO_FAULT_EXIT_CODE = 7


@cache
def generate_rows(run_id):
    return generate_fraud_cases(seed=1, threshold=50) if run_id == "old" else generate_fraud_cases(seed=2, threshold=70)


def run_retraining(location, store_index, run_id):
    """Retrain into the store and lake `store_index` under `location`. `run_id`, "old" or "new", selects the rows."""
    store, lake = location.format(f"store-{store_index}"), location.format(f"lake-{store_index}")
    return sparktree.retrain(generate_rows(run_id), "fraud", store, run_id=run_id, drop="day", lake=lake)


def inject_fault(fault_index, trigger_fault):
    """Call `trigger_fault` at every fault point from `fault_index` on.

    Return a function that returns whether the run ended before that point.
    """
    point_indices = count()

    def visit_fault_point():
        if next(point_indices) >= fault_index:
            trigger_fault()

    def wrap_with_fault_points(module, function_name):
        original = getattr(module, function_name)

        def call_original(*arguments, **options):
            visit_fault_point()
            result = original(*arguments, **options)
            visit_fault_point()
            return result

        setattr(module, function_name, call_original)

    @contextmanager
    def create_file(directory, name):
        visit_fault_point()
        with directory.filesystem.open_output_stream(directory.join_raw_path(name), compression=None) as stream:
            yield (buffer := io.BytesIO())
            content = buffer.getvalue()
            stream.write(content[: len(content) // 2])
            visit_fault_point()
            stream.write(content[len(content) // 2 :])
        visit_fault_point()

    StoragePath.create_file = create_file
    wrap_with_fault_points(os, "link")
    wrap_with_fault_points(exclusive_create, "_open_object_store")
    create_exclusively = version_store.create_exclusively

    def create_then_lose_response(directory, *arguments):
        is_created = create_exclusively(directory, *arguments)
        with directory.translate_io_errors("write"):
            visit_fault_point()
        return is_created

    version_store.create_exclusively = create_then_lose_response
    return lambda: next(point_indices) <= fault_index


def raise_disk_full():
    raise OSError(28, "full")


def kill_process():
    os.kill(os.getpid(), signal.SIGKILL)


def build_candidates():
    """Return the candidates of the runs "old" and "new". Training writes nothing, so every store can reuse them."""
    candidates, build_candidate = [], workflow.build_candidate

    def record_candidate(*arguments, **options):
        candidates.append(build_candidate(*arguments, **options))
        return candidates[-1]

    with tempfile.TemporaryDirectory() as directory, mock.patch.object(workflow, "build_candidate", record_candidate):
        for run_id in ("old", "new"):
            run_retraining(f"{directory}/{{}}", 0, run_id)
    return candidates


def main(fault_kind, location):
    workflow.build_candidate = mock.Mock(side_effect=build_candidates())  # each child takes both from its own copy
    for fault_index in count():
        if not (child_pid := os.fork()):
            run_retraining(location, fault_index, "old")
            is_fault_unreached = inject_fault(fault_index, raise_disk_full if fault_kind == "fail" else kill_process)
            try:
                run_retraining(location, fault_index, "new")
            except sparktree.StoreError:
                os._exit(0)
            os._exit(NO_FAULT_EXIT_CODE * is_fault_unreached())
        exit_code = os.waitstatus_to_exitcode(os.waitpid(child_pid, 0)[1])
        if exit_code == NO_FAULT_EXIT_CODE:
            return print(fault_index)
        assert exit_code == (0 if fault_kind == "fail" else -signal.SIGKILL), exit_code


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Filling the kernel cache by training on a small table. Runs as a subprocess: `python -m MODULE [tree|all]`."""

import gc
import os
import sys
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from sparktree.options import ReadOptions, parse_training_options
from sparktree.readers.source import DataSource
from sparktree.spark.jit_warmup import get_marker_path
from sparktree.workflows.train import train_model


def compile_kernels(is_tree_only: bool, on_level_wise_compiled: Callable[[], object]) -> None:
    """Compile the kernels of level-wise growth, call `on_level_wise_compiled`, and compile the others.

    If `is_tree_only`, the kernels of prediction, rule sets, flag rules and constraints are omitted.
    """
    x = np.random.default_rng(0).random(4000)
    source = DataSource(pa.table({"x": x, "kind": x > 0.99, "y": np.sin(20 * x) > 0}), ReadOptions.model_validate({}))

    def train(**options: object) -> None:
        train_model(source, parse_training_options({"label": "y", "subtree_rows": 3000, **options}))

    train(subtree_rows=1, max_depth=1, prune="none")
    on_level_wise_compiled()
    train()
    train(algorithm="c45")
    get_marker_path("tree").touch()
    if not is_tree_only:
        train(holdout=0.1)
        train(rule_set=True, holdout=0.1)
        train(max_flag_rate=0.1, max_rules=1)
        train(monotone={"x": "increasing"}, threshold_digits=2)
        get_marker_path("all").touch()


def _close_stdout() -> None:
    with open(os.devnull, "w") as null_device:
        os.dup2(null_device.fileno(), sys.stdout.fileno())


if __name__ == "__main__":
    gc.disable()  # nearly all of numba's objects stay reachable
    if sys.argv[1:] == ["tree"]:
        compile_kernels(True, _close_stdout)
    else:
        # A shallow tree is scored right after level-wise growth, so this job's tasks must wait for every kernel.
        compile_kernels(False, lambda: None)

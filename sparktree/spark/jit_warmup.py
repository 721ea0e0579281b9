"""Compiling the kernels in a subprocess while Spark starts and reads, so that tasks load them from the cache.

Runs on the driver, and does not import pyspark. The subprocess is `workflows/compile_kernels.py`.
"""

import hashlib
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Literal

import numba

from sparktree.kernels.jit import CACHE_DIRECTORY

COMPILER_MODULE = "sparktree.workflows.compile_kernels"

KernelSet = Literal["level_wise", "tree", "all"]
"""The kernels of level-wise growth, of growing and pruning a tree, or also of prediction and rule sets."""

_compiler: ContextVar["subprocess.Popen[bytes] | None"] = ContextVar("compiler", default=None)


def get_marker_path(kernel_set: KernelSet) -> Path:
    """Return the file that exists once `kernel_set` is cached. Its name has the inputs of numba's own cache key."""
    sources = [(str(path), path.stat().st_mtime) for path in sorted(Path(__file__).parents[1].glob("*/*.py"))]
    key = repr((sources, sys.version, numba.__version__))
    return Path(CACHE_DIRECTORY, f"compiled-{kernel_set}-{hashlib.sha256(key.encode()).hexdigest()[:16]}")


@contextmanager
def warm_up_kernels(is_tree_only: bool) -> Iterator[None]:
    """Start the compiler, unless it is running or the kernels are cached, and stop it on exit.

    If `is_tree_only`, it omits the kernels of prediction and rule sets. An omitted kernel compiles at its first call.
    """
    kernel_set: KernelSet = "tree" if is_tree_only else "all"
    if _compiler.get() or get_marker_path(kernel_set).exists() or not os.access(CACHE_DIRECTORY, os.W_OK):
        yield
        return
    with subprocess.Popen(
        [sys.executable, "-m", COMPILER_MODULE, kernel_set],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    ) as compiler:
        token = _compiler.set(compiler)
        try:
            yield
        finally:
            _compiler.reset(token)
            compiler.kill()


def wait_for_kernels(kernel_set: KernelSet) -> None:
    """Block until the running compiler, if there is one, has cached `kernel_set`."""
    if compiler := _compiler.get():
        if kernel_set == "level_wise" and compiler.stdout:
            compiler.stdout.read()  # the compiler closes its stdout when level-wise growth may start
        else:
            compiler.wait()

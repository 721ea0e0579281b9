"""Checks, once per session, that the executors' Python can run sparktree's tasks. Called on the driver."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from weakref import WeakSet

import pyarrow as pa
from pyspark.sql import SparkSession

from sparktree.errors import SparkError, get_first_line
from sparktree.spark.jobs import SparkJobRunner, make_missing_module_error
from sparktree.spark.session import SPARK_ERRORS
from sparktree.version import __version__

_MAX_PROBE_TASKS = 64
_verified_sessions: WeakSet[SparkSession] = WeakSet()


def get_verified_session() -> SparkSession | None:
    """Return the active session if it has passed `check_executors`, or else None."""
    with suppress(*SPARK_ERRORS):
        if _verified_sessions and (session := SparkSession.active()) in _verified_sessions:
            return session
    return None


def check_executors(session: SparkSession) -> None:
    """Raise SparkError unless the executors of `session` can import numba and this version of sparktree.

    The check runs one task per core, so that later jobs reuse the Python workers that it starts, and their imports.
    """
    if session in _verified_sessions:
        return

    # A nested function is pickled by value, so it runs where sparktree is missing. It must not refer to sparktree.
    def probe_imports(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        import importlib

        list(batches)  # Spark reuses only a worker that has read its input
        version = missing_module = import_error = ""
        try:
            for module_name in ("sparktree", "numba"):
                module = importlib.import_module(module_name)
                version = version or getattr(module, "__version__", "unknown")
        except ModuleNotFoundError as error:
            missing_module = error.name or module_name
        except Exception as error:
            import_error = f"{module_name}: {error}"
        arrays = [pa.array([text]) for text in (version, missing_module, import_error)]
        yield pa.record_batch(arrays, names=["version", "missing_module", "import_error"])

    job_runner = SparkJobRunner(session)
    with job_runner.run_named_job("Checking the executors"):
        task_count = min(job_runner.core_count, _MAX_PROBE_TASKS)
        schema = "version string, missing_module string, import_error string"
        probe_rows = session.range(task_count, numPartitions=task_count).mapInArrow(probe_imports, schema).collect()
    for version, missing_module, import_error in probe_rows:
        if missing_module:
            raise make_missing_module_error(missing_module)
        if import_error:
            raise SparkError(
                f"The executors' Python cannot import {get_first_line(import_error).rstrip('.')}. Reinstall it there."
            )
        if version != __version__:
            raise SparkError(
                f"The executors have sparktree {version}, but this process has {__version__}. Install the "
                "same version on both."
            )
    _verified_sessions.add(session)

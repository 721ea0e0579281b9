"""Runs sparktree's Spark jobs: names them, reports their progress and translates their errors. Runs on the driver.

On a classic session, Ctrl-C cancels only sparktree's jobs, whereas PySpark's own handler would cancel every job of the
context. A Spark Connect client already cancels only its own.
"""

import re
import signal
import sys
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cached_property
from typing import Any
from urllib.parse import unquote

from py4j.protocol import Py4JNetworkError
from pyspark import SparkConf
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from sparktree.errors import DataError, SparkError, SparktreeError, get_first_line
from sparktree.masking import mask_trace
from sparktree.progress import ProgressStatus
from sparktree.spark.session import JAVA_ERRORS, SPARK_ERRORS, is_connect_session, suppress_pandas_warning

_CANCEL_INTERVAL_SECONDS = 0.2
_OUT_OF_MEMORY_PATTERN = (
    r"MemoryError|exited unexpectedly|SparkContext was shut down|An error occurred while calling \S+$"
)
_MIN_REMOTE_CORES = 8  # a serverless platform adds cores only for pending tasks
_MAX_PLANNED_EXECUTORS = 1000  # a higher maxExecutors is a platform's way to say that there is no limit
_UNBOUNDED_CORE_COUNT = 64
# The default batches of 64 MB would each allocate new memory, in the JVM and in Python. Tasks read this setting from
# their job's properties, so the session's configuration is unchanged.
_ARROW_BATCH_PROPERTIES = {"spark.sql.execution.arrow.maxBytesPerBatch": str(2 << 20)}


class SparkJobRunner:
    """The context in which sparktree's jobs run on `session`, which may be classic or Spark Connect."""

    def __init__(self, session: SparkSession) -> None:
        self._context = None if is_connect_session(session) else session.sparkContext
        self._session, self.job_name = session, "Starting"  # `get_activity` reports the name

    @property
    def core_count(self) -> int:
        """The number of concurrent tasks to plan for."""
        if not self._context:
            return self._remote_core_count
        return max(self._context.defaultParallelism, self._dynamic_core_count)

    @cached_property
    def _dynamic_core_count(self) -> int:
        return get_dynamic_core_count(self._session.sparkContext.getConf())

    @cached_property
    def _remote_core_count(self) -> int:
        """The core count on Spark Connect, which does not report it. A range has one partition per core."""
        partition_ids = self._session.range(100_000).select(F.spark_partition_id().alias("id"))
        return max(partition_ids.agg(F.max("id")).collect()[0][0] + 1, _MIN_REMOTE_CORES)

    @contextmanager
    def run_named_job(self, job_name: str) -> Iterator[None]:
        """Label the jobs that start in this block with `job_name`, and raise their failures as SparktreeError."""
        self.job_name = job_name
        try:
            with (
                suppress_pandas_warning(),
                _set_job_properties(self._context, job_name) if self._context else nullcontext(),
            ):
                yield
        except SPARK_ERRORS as error:
            trace = _format_trace(error)
            if "cancellation of all jobs" in trace:
                raise KeyboardInterrupt from None  # PySpark handled Ctrl-C, because this is not the main thread
            # Spark's own exception quotes URLs and SQL literals, so the cause is its masked trace.
            raise _translate_spark_error(job_name, trace) from RuntimeError(trace or "Java has stopped")

    def get_activity(self) -> ProgressStatus:
        """Return the current job's name and, on a classic session, the task counts of the active stages."""
        if not self._context:
            return ProgressStatus(self.job_name)
        tracker = self._context.statusTracker()
        stages = [stage for stage in map(tracker.getStageInfo, tracker.getActiveStageIds()) if stage]
        completed_count = sum(stage.numCompletedTasks for stage in stages)
        return ProgressStatus(self.job_name, completed_count, sum(stage.numTasks for stage in stages))


@contextmanager
def _set_job_properties(context: Any, job_name: str) -> Iterator[None]:
    """Set the properties of the jobs that the SparkContext `context` starts in this block. Ctrl-C cancels them."""
    with cancel_jobs_on_interrupt(context):
        properties = {"spark.job.description": f"sparktree: {job_name}", **_ARROW_BATCH_PROPERTIES}
        previous_properties = {key: context.getLocalProperty(key) for key in properties}
        try:
            for key, value in properties.items():
                context.setLocalProperty(key, value)
            yield
        finally:
            with suppress(*JAVA_ERRORS):
                for key, previous_value in previous_properties.items():
                    context.setLocalProperty(key, previous_value)


@contextmanager
def use_sigint_handler(handler: Callable[[int, Any], Any] = signal.default_int_handler) -> Iterator[None]:
    """Install `handler` temporarily, unless the application has its own or this is not the main thread.

    By default, Python's handler replaces PySpark's, so that Ctrl-C between sparktree's jobs cancels no other job.
    """
    previous_handler = signal.getsignal(signal.SIGINT)
    is_pyspark_handler = getattr(previous_handler, "__module__", "").startswith("pyspark.")
    is_default = previous_handler is signal.default_int_handler or is_pyspark_handler
    if not is_default or threading.current_thread() is not threading.main_thread():
        yield
        return
    signal.signal(signal.SIGINT, handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous_handler)


@contextmanager
def cancel_jobs_on_interrupt(spark_context: Any) -> Iterator[None]:
    """Make Ctrl-C cancel the jobs that start in this block, and raise KeyboardInterrupt once they have ended.

    A second Ctrl-C raises immediately.
    """
    tag = f"sparktree-{uuid.uuid4().hex}"
    interrupted, finished = threading.Event(), threading.Event()

    def cancel_jobs() -> None:
        with suppress(*JAVA_ERRORS):
            spark_context.cancelJobsWithTag(tag)
            while not finished.wait(_CANCEL_INTERVAL_SECONDS):  # a query may be planning, or between two jobs
                spark_context.cancelJobsWithTag(tag)

    def handle_interrupt(signal_number: int, frame: Any) -> None:
        if interrupted.is_set():
            raise KeyboardInterrupt
        interrupted.set()
        threading.Thread(target=cancel_jobs, daemon=True).start()  # this thread's py4j connection is busy

    try:
        with use_sigint_handler(handle_interrupt):
            spark_context.addJobTag(tag)
            try:
                yield
            finally:
                with suppress(*JAVA_ERRORS):
                    spark_context.removeJobTag(tag)
    finally:
        finished.set()
        if interrupted.is_set():
            raise KeyboardInterrupt from None


def get_dynamic_core_count(conf: SparkConf) -> int:
    """Return the number of concurrent tasks that dynamic allocation in `conf` can provide, or 0 if it is off.

    `defaultParallelism` counts only the executors that are running, and Spark adds more only for pending tasks.
    """
    is_local = re.fullmatch(r"local(\[.*\])?", conf.get("spark.master", "local"))
    is_enabled = conf.get("spark.dynamicAllocation.enabled", "false").strip().lower() == "true"
    if is_local or not is_enabled or conf.contains("spark.default.parallelism"):
        return 0
    max_executor_count = int(conf.get("spark.dynamicAllocation.maxExecutors", str(sys.maxsize)))
    if max_executor_count > _MAX_PLANNED_EXECUTORS:
        return _UNBOUNDED_CORE_COUNT
    tasks_per_executor = float(conf.get("spark.executor.cores", "1")) // float(conf.get("spark.task.cpus", "1"))
    return max_executor_count * max(1, int(tasks_per_executor))


def make_missing_module_error(module_name: str) -> SparkError:
    """Return the error for executors that cannot find `module_name`."""
    return SparkError(
        f"The executors' Python has no {module_name}. Install sparktree there with its dependencies, or point "
        "PYSPARK_PYTHON at a Python that has them."
    )


def _format_trace(error: Exception) -> str:
    """Return the masked text of `error` and its Java causes, or an empty string if the JVM has died."""
    if isinstance(error, Py4JNetworkError | ConnectionError):
        return ""
    lines = []
    with suppress(*JAVA_ERRORS):
        lines.append(str(error))
        origin = getattr(error, "_origin", None) or getattr(error, "java_exception", None)
        while origin is not None:
            lines.append(f"Caused by: {origin.toString()}")
            origin = origin.getCause()
    return mask_trace("\n".join(lines))


def _translate_spark_error(job_name: str, trace: str) -> SparktreeError:
    """Return a one-line error for the failure of `job_name`, whose `trace` may span the JVM and a Python worker."""
    # An executor's exception reaches the driver only as a traceback, which names its class.
    if executor_error := re.search(rf"{re.escape(SparktreeError.__module__)}\.\w+: (.*)", trace):
        return DataError(executor_error[1])
    if missing_module := re.search(r"No module named '(\w+)", trace):
        return make_missing_module_error(missing_module[1])
    if not trace or re.search(_OUT_OF_MEMORY_PATTERN, trace):
        return SparkError(
            f"{job_name} failed because Spark or a worker stopped, most likely for lack of memory. Increase Spark's "
            "memory, or lower 'subtree_rows'."
        )
    if "TIMESTAMP(NANOS" in trace:
        return DataError(f"{job_name} failed: Spark cannot read nanosecond timestamps. Write them as microseconds.")
    if unknown_format := re.search(r"Failed to find (?:the )?data source: (\S+?)\.\s", trace):
        return SparkError(
            f"{job_name} needs the format {unknown_format[1]}, which this Spark has no reader for. Add its "
            "package with spark.jars.packages, or correct the option 'format'."
        )
    if "No suitable driver" in trace or ("ClassNotFoundException" in trace and "DriverRegistry" in trace):
        return SparkError(
            f"{job_name} failed: Spark has no JDBC driver for the read option 'url'. Add the driver's jar with "
            "spark.jars or spark.jars.packages, and check the read options 'url' and 'driver'."
        )
    java_causes = re.findall(r"^Caused by: (?:[\w.$]+: )?(.+)", trace, re.MULTILINE)
    causes = re.findall(r"^\w+Error: .+", trace, re.MULTILINE) or java_causes
    cause = get_first_line(causes[-1] if causes else trace).partition(" SQLSTATE")[0][:300].rstrip(".")
    if file_match := re.search(r"(?:reading file|footer for file:?) (\S+?)\.?\s", trace):
        path = unquote(file_match[1]).removeprefix("file://")
        return DataError(f"Cannot read {path}: {cause}. Replace or remove the file.")
    return SparkError(f"{job_name} failed in Spark: {cause}.")

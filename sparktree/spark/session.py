"""Finds the Spark session to use, or starts an embedded one. Runs on the driver."""

import atexit
import fcntl
import os
import shutil
import sys
import sysconfig
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO

from py4j.protocol import Py4JError
from pyspark import SparkConf, SparkContext
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from sparktree.errors import PANDAS_WARNING, SparkError, get_first_line
from sparktree.paths import is_spark_submit

JAVA_ERRORS = (Py4JError, ConnectionError)
"""The exceptions of a call to a dead JVM. Cleanup code suppresses them, so that they do not hide the original error."""

SPARK_ERRORS = (PySparkException, *JAVA_ERRORS)
"""The exceptions that a failed call to Spark raises, on a classic session or on Spark Connect."""

_CONNECT_TIMEOUT_SECONDS = 20.0
_INSTALL_JAVA_HINT = "Install Java 17 or 21 (on Debian or Ubuntu: apt install openjdk-17-jre-headless)"
_HEAP_MEMORY_FRACTION = 0.4  # the rest is for the Python workers, which grow the subtrees
_LOOPBACK_ADDRESS = "127.0.0.1"
_DIRECTORY_PREFIX = "sparktree-spark-"


def get_session(settings: Mapping[str, str] | None = None) -> SparkSession:
    """Return the active session, or the one that spark-submit or SPARK_REMOTE configures, or else a new one.

    `settings` apply only to a new session.
    """
    with suppress(Exception):
        return SparkSession.active()
    if "SPARK_REMOTE" in os.environ:
        with suppress_pandas_warning():
            return _connect_remote_session(os.environ["SPARK_REMOTE"])
    if is_spark_submit():
        return _get_submitted_session()
    java_home = os.environ.get("JAVA_HOME")
    if not shutil.which("java", path=os.path.join(java_home, "bin") if java_home else None):
        search_location = f"in JAVA_HOME ({java_home})" if java_home else "on the PATH"
        raise SparkError(f"Spark needs Java, and there is none {search_location}. {_INSTALL_JAVA_HINT}.")

    conf = {"spark.app.name": "sparktree", "spark.master": "local[*]", "spark.ui.showConsoleProgress": "false"}
    conf |= settings or {}
    environment = {}
    if conf["spark.master"].startswith("local"):
        conf = _get_embedded_settings() | {"spark.local.dir": get_local_directory()} | conf
        environment = {"SPARK_LOCAL_IP": _LOOPBACK_ADDRESS, "PYSPARK_PYTHON": sys.executable}
    with tempfile.TemporaryFile() as stderr_file:
        try:
            with _set_environment_defaults(environment), _redirect_stderr(stderr_file):
                return SparkSession.builder.config(map=dict(conf)).getOrCreate()
        except Exception as error:
            stderr_file.seek(0)
            java_output = stderr_file.read().decode(errors="replace")
            raise SparkError(_describe_startup_failure(error, java_output, conf["spark.master"])) from None


def is_connect_session(session: SparkSession) -> bool:
    """Return whether `session` uses Spark Connect, and so has no SparkContext and no access to the JVM."""
    return "connect" in type(session).__module__


def get_spark_setting(session: SparkSession, name: str) -> str | None:
    """Return the setting `name`, or None if the platform hides it, as serverless platforms do for most settings."""
    try:
        return session.conf.get(name)
    except (PySparkException, Py4JError):
        return None


def _get_submitted_session() -> SparkSession:
    """Return the session that spark-submit configures."""
    builder = SparkSession.builder
    SparkContext._ensure_initialized()  # without it, spark-submit's settings cannot be read
    conf = SparkConf()
    if conf.get("spark.master", "local").startswith("local") and not conf.contains("spark.local.dir"):
        builder = builder.config("spark.local.dir", get_local_directory())
    session = builder.getOrCreate()
    # Workers run `python3` from the PATH by default. In local mode, this interpreter is known to have sparktree.
    if "PYSPARK_PYTHON" not in os.environ and str(session.sparkContext.master).startswith("local"):
        session.sparkContext.pythonExec = sys.executable
    return session


def _connect_remote_session(address: str) -> SparkSession:
    try:
        import grpc
        from pyspark.sql.connect.client import DefaultChannelBuilder

        if address.startswith("sc:"):
            # The client would silently retry an unreachable server for ten minutes.
            with DefaultChannelBuilder(address).toChannel() as channel:
                grpc.channel_ready_future(channel).result(_CONNECT_TIMEOUT_SECONDS)
        return SparkSession.builder.getOrCreate()
    except ImportError:
        raise SparkError(
            "SPARK_REMOTE is set, and Spark Connect needs Spark 4 and more packages. Install sparktree[connect]."
        ) from None
    except Exception as error:
        # The text after a semicolon can contain a token, so it is omitted.
        is_timeout = isinstance(error, grpc.FutureTimeoutError)
        cause = "no server answers" if is_timeout else get_first_line(error).split(";")[0].rstrip(".")
        raise SparkError(f"Cannot connect to {address.split(';')[0]}: {cause}. Check SPARK_REMOTE.") from None


def _get_embedded_settings() -> dict[str, str]:
    """Return the default settings of a local-mode Spark that sparktree starts."""
    settings = {
        "spark.driver.host": _LOOPBACK_ADDRESS,
        "spark.driver.bindAddress": _LOOPBACK_ADDRESS,
        "spark.driver.memory": f"{max(1024, int(_get_memory_limit_bytes() * _HEAP_MEMORY_FRACTION) >> 20)}m",
        "spark.driver.maxResultSize": "0",
        "spark.driver.defaultJavaOptions": "-XX:+UseParallelGC",  # batch jobs need throughput, not short pauses
        "spark.driver.extraJavaOptions": "-Duser.timezone=UTC",  # the machine's zone must not affect a model
        "spark.shuffle.compress": "false",  # nothing crosses a network
        "spark.ui.enabled": "false",
        "spark.log.level": "OFF",
    }
    import_root = Path(__file__).parents[2]
    if import_root != Path(sysconfig.get_path("purelib")):
        settings["spark.executorEnv.PYTHONPATH"] = str(import_root)  # a checkout that may not be installed
    return settings


@cache
def get_local_directory() -> str:
    """Return this process's `spark.local.dir`. The first call creates it, and removes those of killed processes.

    Its spill and shuffle files contain training rows. Spark removes them when it stops, but not when it is killed. So
    each process holds a lock on its own directory, and removes the directories that no process has locked.
    """
    for directory in Path(tempfile.gettempdir()).glob(f"{_DIRECTORY_PREFIX}*"):
        with suppress(OSError):
            _remove_if_unlocked(directory)
    # The directory gets its final name only once it is locked, so that no other process removes it as abandoned.
    hidden_directory = Path(tempfile.mkdtemp(prefix=f".{_DIRECTORY_PREFIX}"))
    with suppress(OSError):  # if locks are unsupported, no other process can acquire one either
        fcntl.flock(os.open(hidden_directory, os.O_RDONLY), fcntl.LOCK_EX)  # held until this process ends
    local_directory = hidden_directory.rename(hidden_directory.with_name(hidden_directory.name[1:]))
    atexit.register(shutil.rmtree, local_directory, ignore_errors=True)
    return str(local_directory)


def _remove_if_unlocked(directory: Path) -> None:
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        if os.fstat(descriptor).st_uid == os.getuid():
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(directory)
    finally:
        os.close(descriptor)


def _get_memory_limit_bytes() -> int:
    """Return the size of physical memory, or the container's memory limit if that is lower."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for limit_path in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            limits.append(int(Path(limit_path).read_text()))
    return min(limits)


def _describe_startup_failure(error: Exception, java_output: str, master: str) -> str:
    if "UnsupportedClassVersionError" in java_output:
        return f"This Java is too old for Spark. {_INSTALL_JAVA_HINT}."
    error_lines = [line for line in java_output.splitlines() if line.strip() and not line.startswith("WARNING")]
    cause = str(getattr(error, "java_exception", None) or (error_lines[0] if error_lines else error))
    cause = get_first_line(cause).rpartition("Exception: ")[2].rstrip(".")
    return f"Spark did not start on {master}: {cause}. Check the options 'master' and 'spark', and that Java works."


@contextmanager
def _set_environment_defaults(defaults: dict[str, str]) -> Iterator[None]:
    """Temporarily set each environment variable in `defaults` that is not already set."""
    unset_defaults = {name: value for name, value in defaults.items() if name not in os.environ}
    os.environ.update(unset_defaults)
    try:
        yield
    finally:
        for name in unset_defaults:
            del os.environ[name]


@contextmanager
def _redirect_stderr(file: IO[bytes]) -> Iterator[None]:
    """Redirect file descriptor 2 to `file`.

    The JVM inherits the redirection, which keeps its startup messages and its workers' warnings off the terminal.
    """
    sys.stderr.flush()
    original_descriptor = os.dup(2)
    os.dup2(file.fileno(), 2)
    try:
        yield
    finally:
        sys.stderr.flush()
        os.dup2(original_descriptor, 2)
        os.close(original_descriptor)


@contextmanager
def suppress_pandas_warning() -> Iterator[None]:
    """Suppress the warning about pandas 3 that PySpark issues on every Arrow call, even one that uses no pandas."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", PANDAS_WARNING)
        yield

"""Persists blocks between passes: in Spark's cache, or as Parquet files under `scratch`. Runs on the driver."""

import logging
import re
import time
import uuid
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache, partial
from itertools import count

from pyspark import StorageLevel
from pyspark.sql import DataFrame, Observation, SparkSession
from pyspark.sql import functions as F

from sparktree.errors import SparkError, StoreError
from sparktree.paths import escape_glob, is_uri
from sparktree.spark.filesystem import (
    ArrowDirectory,
    HadoopDirectory,
    SharedDirectory,
    make_not_shared_error,
    resolve_spark_path,
)
from sparktree.spark.jobs import SparkJobRunner
from sparktree.spark.session import SPARK_ERRORS, is_connect_session
from sparktree.storage.liveness import OWNER_ID_PATTERN, get_owner_id, is_owner_running, send_heartbeats

log = logging.getLogger(__name__)

Persister = Callable[[DataFrame], DataFrame]

# The leading underscore hides a run's directory from readers that treat its parent as a table.
_RUN_DIRECTORY_NAME = re.compile(f"_sparktree-scratch-{OWNER_ID_PATTERN}-[0-9a-f]{{32}}")
_HEARTBEAT_FILE_NAME = "alive"
_HEARTBEAT_INTERVAL_SECONDS = 600.0
_HEARTBEAT_TIMEOUT_SECONDS = 24 * 3600
_CACHING_UNSUPPORTED_PATTERN = re.compile(
    r"(?=.*(persist|cach))(?=.*(not.(supported|allowed|whitelisted)|unsupported))", re.IGNORECASE
)

# Each row is a block of several megabytes. By default, Parquet buffers 100 rows before it checks their size.
_PARQUET_WRITE_OPTIONS = {
    "parquet.page.size.row.check.min": "1",
    "parquet.page.size.row.check.max": "1",
    "parquet.block.size": str(32 << 20),
    "parquet.enable.dictionary": "false",
}


def create_persister(
    job_runner: SparkJobRunner, session: SparkSession, scratch: str | None, exit_stack: ExitStack
) -> Persister:
    """Return a function that persists a DataFrame of blocks until `exit_stack` closes.

    It uses Spark's cache if `scratch` is None, or else writes under that path or URI.
    """
    if scratch is None:
        return partial(_cache_blocks, job_runner, exit_stack)
    # The directory is created on first use, because a single pass persists nothing.
    get_persister = cache(partial(_ScratchPersister, job_runner, session, scratch, exit_stack))
    return lambda blocks: get_persister().persist_blocks(blocks)


def _cache_blocks(job_runner: SparkJobRunner, exit_stack: ExitStack, blocks: DataFrame) -> DataFrame:
    exit_stack.callback(_unpersist_blocks, blocks)
    with job_runner.run_named_job("Caching"):
        try:
            return blocks.persist(StorageLevel.MEMORY_AND_DISK_DESER)
        except SPARK_ERRORS as error:
            if not any(map(_CACHING_UNSUPPORTED_PATTERN.match, str(error).splitlines()[:2])):
                raise
            raise SparkError(
                "This Spark does not allow caching. Set the option 'scratch' to a directory or URI for temporary files."
            ) from None


def _unpersist_blocks(blocks: DataFrame) -> None:
    with suppress(*SPARK_ERRORS):
        blocks.unpersist()


class _ScratchPersister:
    """Writes blocks to one run's directory, whose name identifies the owning process.

    A heartbeat file in the directory is rewritten while that process is running.
    """

    def __init__(self, job_runner: SparkJobRunner, session: SparkSession, location: str, exit_stack: ExitStack) -> None:
        self._job_runner, self._session, self._dataset_counter = job_runner, session, count()
        self._run_name = f"_sparktree-scratch-{get_owner_id()}-{uuid.uuid4().hex}"
        self._heartbeat_path = f"{self._run_name}/{_HEARTBEAT_FILE_NAME}"
        self._directory = self._create_run_directory(location)
        exit_stack.callback(_remove_run_directory, self._directory, self._run_name)
        exit_stack.enter_context(
            send_heartbeats(partial(self._directory.touch_file, self._heartbeat_path), _HEARTBEAT_INTERVAL_SECONDS)
        )
        with job_runner.run_named_job("Checking scratch"):
            self._run_uri = f"{resolve_spark_path(session, self._directory, self._heartbeat_path)}/{self._run_name}"
        _remove_abandoned_runs(self._directory)

    def _create_run_directory(self, location: str) -> SharedDirectory:
        """Create this run's directory in `location`, and return `location` as a shared directory.

        Arrow is tried before Hadoop, because it can still remove the files after the JVM has died.
        """
        directory: SharedDirectory
        try:
            (directory := ArrowDirectory(location)).touch_file(self._heartbeat_path)
        except StoreError as error:
            if is_connect_session(self._session) or not is_uri(location):
                raise StoreError(f"Option 'scratch': {error}") from None
            (directory := HadoopDirectory(self._session, location)).touch_file(self._heartbeat_path)
        return directory

    def persist_blocks(self, blocks: DataFrame) -> DataFrame:
        """Write `blocks` to a new subdirectory, and return a DataFrame that reads them back."""
        uri, observation = f"{self._run_uri}/{next(self._dataset_counter)}", Observation()
        with self._job_runner.run_named_job("Writing blocks to scratch"):
            observed_blocks = blocks.observe(observation, F.count(F.lit(1)).alias("block_count"))
            observed_blocks.write.options(**_PARQUET_WRITE_OPTIONS).parquet(uri)
            persisted_blocks = self._session.read.schema(blocks.schema).parquet(escape_glob(uri))
            # Files that an executor writes to its own local disk are lost without an error.
            if persisted_blocks.count() != observation.get["block_count"]:
                raise make_not_shared_error(self._directory)
        return persisted_blocks


def _remove_run_directory(scratch_directory: SharedDirectory, run_name: str) -> None:
    for remaining_attempts in reversed(range(3)):
        try:
            return scratch_directory.remove_directory(run_name)
        except StoreError as error:
            if remaining_attempts:
                time.sleep(0.5)  # cancelled tasks may still be writing
            else:
                log.warning("%s The directory contains training rows.", error)


def _remove_abandoned_runs(scratch_directory: SharedDirectory) -> None:
    """Remove the run directories in `scratch_directory` whose owners have ended."""
    with suppress(StoreError):
        for match in filter(None, map(_RUN_DIRECTORY_NAME.fullmatch, scratch_directory.list_names())):
            with suppress(StoreError):  # it belongs to another user, or another run is removing it too
                if _is_abandoned(scratch_directory, match[0], match["owner_id"]):
                    scratch_directory.remove_directory(match[0])


def _is_abandoned(scratch_directory: SharedDirectory, run_name: str, owner_id: str) -> bool:
    if (is_running := is_owner_running(owner_id)) is not None:
        return not is_running
    now = time.time()
    return now - (scratch_directory.get_last_modified(run_name) or now) > _HEARTBEAT_TIMEOUT_SECONDS

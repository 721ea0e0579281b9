"""Runs functions in Spark tasks and collects their results. Called on the driver."""

import logging
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any, TypeVar

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from sparktree.errors import SparktreeError, get_first_line
from sparktree.spark import tasks
from sparktree.spark.compat import to_arrow
from sparktree.spark.jobs import SparkJobRunner
from sparktree.spark.session import is_connect_session

log = logging.getLogger(__name__)

_MAX_BATCH_ITEMS = 32  # the driver holds this many results, compressed

Item = TypeVar("Item")
Result = TypeVar("Result")


def map_on_executors(
    session: SparkSession, job_name: str, function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """Yield `function(item)` for each of `items`, in order, computed by jobs called `job_name` in `session`.

    If a job fails or the SparkContext is stopped, the driver computes the remaining results: the caller is saving a
    trained model, which must not be lost with the cluster.
    """
    remaining_items = iter(items)
    while _is_running(session) and (batch := list(islice(remaining_items, _MAX_BATCH_ITEMS))):
        try:
            payloads = _map_in_tasks(session, job_name, function, batch)
        except SparktreeError as error:  # a translated Spark error; one from `function` is raised again below
            log.info("%s on the driver, because Spark failed: %s", job_name, get_first_line(error))
            yield from map(function, batch)
            break
        yield from (pickle.loads(pa.decompress(*payloads.pop(index), "zstd")) for index in range(len(batch)))
    yield from map(function, remaining_items)


def collect_keyed_results(
    frame: DataFrame, task: Callable[[Iterable[pa.RecordBatch]], Iterator[pa.RecordBatch]]
) -> dict[int, Any]:
    """Run `task` on each partition of `frame`, and return the values of the keyed payloads that it yields, by key."""
    table = to_arrow(frame.mapInArrow(task, tasks.KEYED_PAYLOAD_SCHEMA))
    return dict(zip(table.column("key").to_pylist(), tasks.deserialize_results(table), strict=True))


def _is_running(session: SparkSession) -> bool:
    """Return False after `SparkContext.stop()`, which leaves `session` active and has no public indicator."""
    return is_connect_session(session) or session.sparkContext._jsc is not None


def _map_in_tasks(
    session: SparkSession, job_name: str, function: Callable[[Item], Any], items: list[Item]
) -> dict[int, tuple[pa.Buffer, int]]:
    """Return the compressed pickle of `function(item)` and its uncompressed size, by the item's index in `items`."""
    job_runner = SparkJobRunner(session)
    with job_runner.run_named_job(job_name):
        indices = session.range(len(items), numPartitions=min(len(items), job_runner.core_count))
        task = partial(tasks.map_indices, partial(_compute_compressed_result, function, items))
        return collect_keyed_results(indices, task)


def _compute_compressed_result(
    function: Callable[[Item], Any], items: Sequence[Item], index: int
) -> tuple[pa.Buffer, int]:
    pickled = pickle.dumps(function(items[index]), protocol=5)
    return pa.compress(pickled, "zstd"), len(pickled)

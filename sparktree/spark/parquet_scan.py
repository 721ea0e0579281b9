"""Reading a DataFrame's Parquet files directly in tasks, several times faster than Spark's conversion to Arrow.

The driver finds the columns that come unchanged from files on a mounted disk. It uses only the files that Spark's own
scan lists, and only if each has the size that Spark recorded and the table's types. This is the only module that uses
Catalyst's internals.

If the DataFrame is filtered or has computed columns, Spark sends those columns with each row's locator (its file and
row index), and executors fetch the other values from the file.
"""

import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from py4j.protocol import Py4JError
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparktree.arrays import Array
from sparktree.column_names import ColumnResolver
from sparktree.dataset.column_plan import TableField
from sparktree.model.types import to_arrow_type
from sparktree.paths import get_mounted_path, normalize_uri
from sparktree.readers.columnar import open_parquet
from sparktree.readers.file_listing import translate_read_errors
from sparktree.spark.session import get_spark_setting, is_connect_session
from sparktree.spark.table import SparkTable, get_positional_names
from sparktree.spark.task_readers import (
    RecordBatches,
    RowGroup,
    can_read_with_arrow,
    cast_batch,
    get_row_group_sizes,
    make_changed_file_error,
    read_row_group,
)

_PARQUET_FORMAT_CLASS = "org.apache.spark.sql.execution.datasources.parquet.ParquetFileFormat"  # Delta's is a subclass
_SUPPORTED_READ_OPTIONS = {"path", "paths", "mergeschema"}
_MAX_FILTERED_FILES = 1000  # the driver reads every footer, even if the filter lets Spark skip its file
_SUPPORTED_SETTINGS = {
    "spark.sql.files.ignoreCorruptFiles": ["false"],
    "spark.sql.files.ignoreMissingFiles": ["false"],
    "spark.sql.parquet.fieldId.read.enabled": ["false"],
    "spark.sql.parquet.int96TimestampConversion": ["false"],
    "spark.sql.parquet.datetimeRebaseModeInRead": ["corrected", "exception"],
    "spark.sql.parquet.int96RebaseModeInRead": ["corrected", "exception"],
}

_ROW_LOCATOR_COLUMNS = ("file_id", "file_uri", "file_row")
_FILE_KEY_MODULUS = 1 << 32  # a file_id has the file's key in its low 32 bits, and its size in the high ones


class ParquetScan(NamedTuple):
    """The Parquet files behind a DataFrame, and the requested columns that they store."""

    fields: dict[int, TableField]  # by column index; each field has its name in the files
    file_uris: list[str]
    row_groups: list[RowGroup]
    is_full_scan: bool  # the files store every requested column, and the DataFrame does not filter their rows
    has_metadata_column: bool  # Spark's `_metadata` can be selected; a view hides it


def find_parquet_scan(table: SparkTable, column_indices: Sequence[int]) -> ParquetScan | None:
    """Return the scan of the files behind `table`, or None if Spark must read them.

    The files must store at least half of the columns at `column_indices`.
    """
    frame: Any = table.frame
    session = frame.sparkSession
    if table.task_source or is_connect_session(session) or frame.isStreaming or not _has_supported_settings(session):
        return None
    try:
        # A DataFrame memoizes its plan, and would then ignore a later cache. So the plan of a copy is inspected.
        execution = frame.select("*")._jdf.queryExecution()
        plan, stored_names = _unwrap_projection(execution.optimizedPlan(), column_indices)
        if is_filtered := plan.nodeName() == "Filter":
            plan = plan.child()
        if not _is_parquet_relation(plan):
            return None
        partition_names = ColumnResolver(plan.relation().partitionSchema().fieldNames())
        fields = {
            index: table.fields[index]._replace(name=name)
            for index, name in zip(column_indices, stored_names, strict=True)
            if name and "." not in name and not partition_names.find_matches(name)  # Arrow parses a dot as nesting
        }
        if 2 * len(fields) < len(column_indices):
            return None
        files = _list_mounted_files(session, plan.relation(), _MAX_FILTERED_FILES if is_filtered else None)
        metadata_names = execution.analyzed().metadataOutput().mkString("\n").splitlines()
    except (Py4JError, PySparkException):
        return None  # plans are Spark's internals, which a platform may have changed or hidden
    if not files:
        return None

    row_groups: list[RowGroup] = []
    for uri, size in files:
        path = get_mounted_path(uri) or uri
        try:
            with pa.OSFile(path) as source:
                file = open_parquet(source)
                if source.size() != size or not can_read_with_arrow(file, source, [*fields.values()]):
                    return None
        except (OSError, pa.ArrowException):
            return None
        row_groups += (
            RowGroup(path, group_index, row_count, size)
            for group_index, row_count in enumerate(get_row_group_sizes(file))
            if row_count
        )
    is_full_scan = not is_filtered and fields.keys() >= set(column_indices)
    is_shadowed = bool(ColumnResolver(frame.columns).find_matches("_metadata"))
    has_metadata_column = not is_shadowed and any(name.startswith("_metadata#") for name in metadata_names)
    return ParquetScan(fields, [uri for uri, _ in files], row_groups, is_full_scan, has_metadata_column)


def _has_supported_settings(session: Any) -> bool:
    return all(
        (get_spark_setting(session, name) or "").lower() in supported_values
        for name, supported_values in _SUPPORTED_SETTINGS.items()
    )


def _list_mounted_files(session: Any, relation: Any, max_file_count: int | None) -> list[tuple[str, int]]:
    """Return the URI and size of each file that a scan of `relation` reads, as often as it reads it.

    The result is empty if one is not on a mounted disk, or if there are over `max_file_count`. `listFiles` is the call
    that Spark's scan makes. `inputFiles` also returns summary files and files outside the partitions.
    """
    no_filters = session._jvm.PythonUtils.toSeq([])
    partitions = relation.location().listFiles(no_filters, no_filters).toIndexedSeq()
    files: list[tuple[str, int]] = []
    for partition in map(partitions.apply, range(partitions.size())):
        statuses = partition.files().toIndexedSeq()
        file_count = statuses.size()
        if max_file_count is not None and len(files) + file_count > max_file_count:
            return []
        for status in map(statuses.apply, range(file_count)):
            uri = status.getPath().toUri().toString()
            if not get_mounted_path(uri):
                return []
            files.append((uri, status.getLen()))
    return sorted(files)


def _unwrap_projection(plan: Any, column_indices: Sequence[int]) -> tuple[Any, list[str]]:
    """Return the plan under any projection, and the names there of the columns at `column_indices`.

    A column that the projection computes has the name "".
    """
    is_projection = plan.nodeName() == "Project"
    expressions, names = plan.projectList() if is_projection else plan.output(), []
    for column in map(expressions.apply, column_indices):
        source = column.child() if column.nodeName() == "Alias" else column
        names.append(source.name() if source.nodeName() == "AttributeReference" else "")
    return plan.child() if is_projection else plan, names


def _is_parquet_relation(plan: Any) -> bool:
    """Return whether `plan` reads plain Parquet files, with no read option that would change their rows."""
    return (
        plan.nodeName() == "LogicalRelation"
        and plan.relation().getClass().getSimpleName() == "HadoopFsRelation"
        and plan.relation().fileFormat().getClass().getName() == _PARQUET_FORMAT_CLASS
        and set(plan.relation().options().keys().mkString(" ").lower().split()) <= _SUPPORTED_READ_OPTIONS
    )


def add_row_locators(
    table: SparkTable, column_indices: Sequence[int], scan: ParquetScan | None
) -> tuple[DataFrame, "ParquetRowFetcher"] | None:
    """Return `table` with positional names and locator columns, and a fetcher for the columns at `column_indices`.

    Return None if `scan` has no stored column, or does not expose Spark's `_metadata` column.
    """
    if not (scan and scan.fields and scan.has_metadata_column):
        return None
    # A CRC-32 key replaces a file's URI. The full URI is sent if keys collide, or if the file is added after planning.
    keys_by_uri = {uri: zlib.crc32(normalize_uri(uri).encode()) for uri in scan.file_uris}
    key_counts = Counter(keys_by_uri.values())
    uris_by_key = {key: uri for uri, key in keys_by_uri.items() if key_counts[key] == 1}
    column_names = get_positional_names(range(len(table.fields)))
    metadata_columns = [F.expr(f"_metadata.{part}") for part in ("file_path", "file_size", "row_index")]
    frame = table.frame.select("*", *metadata_columns).toDF(*column_names, "path", "size", "file_row")
    # Spark evaluates an expression that is used twice before the UDF. Otherwise it would buffer each row's path.
    for name, expression in (
        ("key", "crc32(path)"),
        ("file_uri", f"IF(key IN ({', '.join(map(str, [-1, *uris_by_key]))}), NULL, path)"),
        ("file_id", "shiftleft(size, 32) | IF(file_uri IS NULL, key, crc32(file_uri))"),
    ):
        frame = frame.selectExpr("*", f"{expression} AS {name}")
    return frame, ParquetRowFetcher(column_indices, scan.fields, uris_by_key)


class ParquetRowFetcher:
    """Builds the columns at `column_indices` from the columns in `input_column_names`. Each task has its own copy."""

    def __init__(
        self, column_indices: Sequence[int], stored_fields: dict[int, TableField], uris_by_key: dict[int, str]
    ) -> None:
        self._column_indices, self._stored_fields, self._uris_by_key = column_indices, stored_fields, uris_by_key
        self._decoded_schema = pa.schema(
            (field.name, to_arrow_type(field.type or "")) for field in stored_fields.values()
        )
        self._cursor: _ParquetCursor | None = None
        self._computed_indices = [index for index in dict.fromkeys(column_indices) if index not in stored_fields]
        self.input_column_names = [*_ROW_LOCATOR_COLUMNS, *get_positional_names(self._computed_indices)]

    def __call__(self, *inputs: pa.Array) -> list[pa.Array | pa.ChunkedArray]:
        """Return the requested columns of one batch, whose `inputs` correspond to `input_column_names`."""
        locator_count = len(_ROW_LOCATOR_COLUMNS)
        columns = [*self._fetch_stored_columns(*inputs[:locator_count]), *inputs[locator_count:]]
        columns_by_index = dict(zip([*self._stored_fields, *self._computed_indices], columns, strict=True))
        return [columns_by_index[index] for index in self._column_indices]

    def read_batches(self, batches: RecordBatches) -> Iterator[pa.RecordBatch]:
        """Yield the requested columns for each of `batches`, whose columns are `input_column_names`."""
        column_names = get_positional_names(range(len(self._column_indices)))
        for batch in filter(len, batches):
            yield from pa.table(self(*batch.columns), names=column_names).to_batches()

    def _fetch_stored_columns(self, file_ids: pa.Array, uris: pa.Array, file_rows: pa.Array) -> list[pa.ChunkedArray]:
        """Read the located rows, in runs of increasing row indices within one file."""
        ids, row_indices = file_ids.to_numpy(), file_rows.to_numpy()
        run_starts = 1 + np.flatnonzero((ids[1:] != ids[:-1]) | (row_indices[1:] <= row_indices[:-1]))
        batches: list[pa.RecordBatch] = []
        for start, end in pairwise([0, *run_starts, len(ids)]):
            file_size, key = divmod(int(ids[start]), _FILE_KEY_MODULUS)
            uri = uris[start].as_py() or self._uris_by_key[key]
            path = get_mounted_path(uri) or uri
            with translate_read_errors(path):
                if not self._cursor or self._cursor.path != path:
                    self._cursor = _ParquetCursor(path, file_size, [*self._stored_fields.values()])
                batches += self._cursor.read_rows(row_indices[start:end])
        if len({batch.schema for batch in batches}) > 1:  # only some row groups are dictionary-encoded
            batches = [cast_batch(batch.columns, self._decoded_schema) for batch in batches]
        return pa.Table.from_batches(batches).columns


class _ParquetCursor:
    """Reads rows of one Parquet file by index, decoding one batch at a time. Moving back restarts the row group."""

    def __init__(self, path: str, file_size: int, fields: list[TableField]) -> None:
        self.path, self._fields, self._source = path, fields, pa.OSFile(path)
        self._file = open_parquet(self._source)
        is_resized = (self._source.size() - file_size) % _FILE_KEY_MODULUS != 0
        if is_resized or not can_read_with_arrow(self._file, self._source, fields):
            raise make_changed_file_error(path)
        self._row_group_starts = np.cumsum([0, *get_row_group_sizes(self._file)])
        self._row_group_index, self._batch_start, self._batch_end = -1, 0, 0  # of the current batch

    def read_rows(self, row_indices: Array) -> Iterator[pa.RecordBatch]:
        """Yield the rows at `row_indices`, which must be strictly increasing."""
        while len(row_indices):
            row_group_index = int(np.searchsorted(self._row_group_starts, row_indices[0], side="right")) - 1
            if row_group_index != self._row_group_index or row_indices[0] < self._batch_start:
                self._batches = iter(read_row_group(self._source, self._file.metadata, row_group_index, self._fields))
                self._row_group_index = row_group_index
                self._batch_start = self._batch_end = self._row_group_starts[row_group_index]
            while row_indices[0] >= self._batch_end:
                self._batch = next(self._batches)
                self._batch_start, self._batch_end = self._batch_end, self._batch_end + len(self._batch)
            offsets, row_indices = np.split(row_indices, [np.searchsorted(row_indices, self._batch_end)])
            offsets = offsets - self._batch_start
            is_contiguous = offsets[-1] - offsets[0] < len(offsets)
            yield self._batch[offsets[0] : offsets[-1] + 1] if is_contiguous else self._batch.take(offsets)

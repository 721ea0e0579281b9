"""Listing a table's files with Spark's file systems and credentials. Runs on the driver, on Spark Connect too."""

import re
from collections.abc import Sequence
from typing import Any

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession

from sparktree.masking import redact_secrets
from sparktree.paths import decode_uri, escape_glob, has_wildcard, is_uri, normalize_uri, to_file_uri, unescape_glob
from sparktree.readers import file_listing
from sparktree.readers.directory_layout import STREAM_LOG_DIRECTORY, FileSystemProbe, check_no_table_log
from sparktree.readers.file_listing import FileListing
from sparktree.spark.session import SPARK_ERRORS, is_connect_session

_FILE_SCHEME = re.compile(r"file:(?=/(?!/))")
_URI_ROOT = re.compile(r"[^:]+:(//[^/]*)?")


class SparkFileSystemProbe(FileSystemProbe):
    """Lists the directories under a URI through Spark's readers."""

    max_probe_count = 100  # each directory and pattern costs an object store a request

    def __init__(self, session: SparkSession) -> None:
        self._session = session

    def find_directories(self, directories: Sequence[str], pattern: str) -> list[str]:
        """Return those of `directories` that contain a match of `pattern`.

        One glob covers all `directories`. They are bisected if it matches or fails.
        """
        if len(directories) <= 1:
            return [directory for directory in directories if self._has_match(f"{escape_glob(directory)}/{pattern}")]
        # Hadoop loses escapes inside braces.
        if all(escape_glob(directory) == directory and "," not in directory for directory in directories):
            root = _URI_ROOT.match(directories[0])[0]  # type: ignore[index]
            alternatives = ",".join(f"{directory}/{pattern}"[len(root) + 1 :] for directory in directories)
            if self._has_match(f"{root}/{{{alternatives}}}") is False:
                return []
        middle = len(directories) // 2
        return [
            *self.find_directories(directories[:middle], pattern),
            *self.find_directories(directories[middle:], pattern),
        ]

    def _has_match(self, pattern: str) -> bool | None:
        """Return None if the glob `pattern` fails, as it does above the prefix that credentials are scoped to."""
        try:
            return _load_binary_files(self._session, pattern) is not None
        except SPARK_ERRORS:
            return None

    def read_column_names(self, paths: Sequence[str]) -> set[str] | None:
        try:
            return set(self._session.read.parquet(*map(escape_glob, paths), mergeSchema=True).columns)
        except SPARK_ERRORS:
            return None


def has_subdirectory(session: SparkSession, location: str, name: str) -> bool:
    """Return whether the path or URI `location` contains the directory `name`."""
    if not is_uri(location):
        return file_listing.has_subdirectory(location, name)
    return _load_binary_files(session, f"{location.rstrip('/')}/{name}") is not None


def list_files(session: SparkSession, location: str) -> FileListing:
    """List the table at `location`, a path, URI or glob. The files have URIs unless tasks can read them directly."""
    uri = normalize_uri(location) if is_uri(location) else escape_glob(to_file_uri(location))
    # Only Spark reads a stream sink's log of committed files.
    is_stream_sink = not has_wildcard(uri) and has_subdirectory(session, location, STREAM_LOG_DIRECTORY)
    if not is_stream_sink and not is_uri(location):
        return file_listing.list_local_files(location)
    if not is_stream_sink and _FILE_SCHEME.match(uri) and not is_connect_session(session):
        return _list_file_uri(session, uri, location)
    return _list_with_spark(session, uri, redact_secrets(location), is_stream_sink)


def _list_file_uri(session: Any, uri: str, display_path: str) -> FileListing:
    """List the `file:` URI `uri` in Python, because Hadoop follows symbolic links into duplicates and cycles."""
    pattern = session._jvm.org.apache.hadoop.fs.Path(uri)
    matches = pattern.getFileSystem(session._jsc.hadoopConfiguration()).globStatus(pattern)
    if not matches:
        raise file_listing.make_missing_path_error(display_path)
    roots = sorted(match.getPath().toUri().getPath() for match in matches)
    listing = file_listing.list_local_files(unescape_glob(uri).removeprefix("file:"), roots)
    return listing._replace(
        roots=[f"file:{escape_glob(root)}" for root in listing.roots],
        base_directory=f"file:{listing.base_directory}",
        files=[file._replace(path=f"file:{file.path}") for file in listing.files],
    )


def _list_with_spark(session: SparkSession, uri: str, display_path: str, is_stream_sink: bool) -> FileListing:
    """List the files under the glob `uri` with Spark's binary file source."""
    frame = _load_binary_files(session, uri)
    if frame is None:
        raise file_listing.make_missing_path_error(display_path)
    # The scan omits summary files, from which Spark's Parquet reader would take a schema that may be outdated.
    file_sizes = dict.fromkeys(map(decode_uri, frame.inputFiles()), 0)
    file_sizes |= {decode_uri(path): size for path, size in frame.select("_metadata.file_path", "length").collect()}
    base = pattern = unescape_glob(uri.rstrip("/"))
    if not all(path.startswith(f"{base}/") for path in file_sizes):
        base = base.rpartition("/")[0] if base in file_sizes else file_listing.get_glob_base_directory(base)
    probe = SparkFileSystemProbe(session)
    if not is_stream_sink:
        check_no_table_log(display_path, file_sizes, probe)
    return file_listing.make_listing(display_path, pattern, [uri], base, file_sizes, probe, redact_secrets)


def _load_binary_files(session: SparkSession, pattern: str) -> DataFrame | None:
    """Return a row for each visible file under the glob `pattern`, or None if it matches nothing."""
    try:
        frame = session.read.format("binaryFile").option("recursiveFileLookup", True).load(pattern)
        _ = frame.schema  # Spark Connect resolves the path only now
    except AnalysisException as error:
        if "[PATH_NOT_FOUND]" in str(error):
            return None
        raise
    return frame

"""Saves and loads a stage as JSON, in MLlib's directory layout. Runs on the driver.

Spark does the I/O, so that a path resolves as it does for other stages.
"""

import json
import logging
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from itertools import groupby
from typing import Any, Generic, TypeVar

from pydantic_core import to_jsonable_python
from pyspark.errors import AnalysisException
from pyspark.ml.util import MLReader, MLWriter
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from sparktree.errors import StoreError
from sparktree.masking import redact_secrets
from sparktree.ml.params import C45Params
from sparktree.spark.filesystem import open_spark_directory
from sparktree.spark.jobs import SparkJobRunner
from sparktree.spark.session import get_session
from sparktree.spark.writers import get_staging_uri
from sparktree.storage.atomic import replace_directory
from sparktree.storage.filesystem import StoragePath
from sparktree.storage.staging import list_output_entries

log = logging.getLogger(__name__)

StageT = TypeVar("StageT", bound=C45Params)

_STAGE_FILE_PATTERN = re.compile(r"(data|metadata)/\.?(part-0{5}-[^/]+|_SUCCESS|_(started|committed)_\w+)(\.crc)?")
_CHUNK_LENGTH = 1 << 20  # a large tree would overflow one cell of Spark Connect's messages


def _get_class_path(stage_class: type) -> str:
    """Return the dotted name that MLlib imports to load `stage_class` in a pipeline."""
    module_name = "sparktree.ml" if stage_class.__module__.startswith("sparktree.") else stage_class.__module__
    return f"{module_name}.{stage_class.__name__}"


@contextmanager
def _translate_path_errors(session: SparkSession, verb: str, display_path: str) -> Iterator[None]:
    """Run the block as a named Spark job, and convert Spark's errors about `display_path` to StoreError."""
    with SparkJobRunner(session).run_named_job(f"{verb} {display_path}"):
        try:
            yield
        except AnalysisException as error:
            if "PATH_ALREADY_EXISTS" in str(error):
                raise StoreError(
                    f"{display_path} already exists. Use write().overwrite().save() to replace it."
                ) from None
            if "PATH_NOT_FOUND" in str(error):
                raise StoreError(
                    f"{display_path} holds no saved stage. Give the directory that save() wrote."
                ) from None
            raise


class StageWriter(MLWriter):
    """Saves the Params of `stage`, and its `documents`, which are JSON texts by name."""

    def __init__(self, stage: C45Params, documents: Mapping[str, str]) -> None:
        super().__init__()
        self._stage, self._documents = stage, documents

    def save(self, path: str) -> None:
        """Save the stage at `path`. MLWriter's own overwrite would delete any directory, and needs a JVM."""
        session = self._sparkSession or get_session()
        metadata = self._serialize_metadata(session)
        with _translate_path_errors(session, "Saving", redact_secrets(str(path))):
            if not self.shouldOverwrite:
                return self._write_files(session, metadata, str(path))
            directory = open_spark_directory(session, str(path))
            replace_directory(
                directory,
                lambda staging: self._write_files(session, metadata, get_staging_uri(session, directory, staging)),
                lambda: self._list_replaceable_files(directory),
                "metadata/",
            )

    def _write_files(self, session: SparkSession, metadata: str, path: str) -> None:
        chunks = [
            (name, start, text[start : start + _CHUNK_LENGTH])
            for name, text in self._documents.items()
            for start in range(0, len(text), _CHUNK_LENGTH)
        ]
        if chunks:
            chunk_frame = session.createDataFrame(chunks, "document string, start long, text string")
            chunk_frame.coalesce(1).write.parquet(f"{path}/data")
        # The metadata is written last, because it marks the directory as complete.
        session.range(1, numPartitions=1).select(F.lit(metadata)).write.text(f"{path}/metadata")

    def _list_replaceable_files(self, directory: StoragePath) -> list[str]:
        """Return the files of the sparktree stage in `directory`. Raise StoreError if it holds any other."""
        if directory.is_file():
            raise StoreError(f"{directory.display_path} is a file. Give a directory for the stage.")
        names = [
            path
            for name, entry in list_output_entries(directory).items()
            for path in (
                [name] if entry.is_file else [f"{name}/{file}" for file in directory.join_path(name).list_files()]
            )
        ]
        class_prefixes = (b'{"class": "sparktree.ml.', f'{{"class": "{_get_class_path(type(self._stage))}"'.encode())
        is_sparktree_stage = any(
            name.startswith("metadata/part-") and directory.read_file(name).startswith(class_prefixes) for name in names
        )
        if other_names := [name for name in names if not (is_sparktree_stage and _STAGE_FILE_PATTERN.fullmatch(name))]:
            raise StoreError(
                f"{directory.display_path} holds other files than a sparktree stage's, such as {other_names[0]!r}. "
                "Give a new or empty directory."
            )
        return names

    def _serialize_metadata(self, session: SparkSession) -> str:
        """Return MLlib's metadata JSON for the stage, without any Param that contains credentials."""
        stage, params = self._stage, {}
        for name, value in stage._get_explicit_params().items():
            if isinstance(value, str) and redact_secrets(value) != value:
                log.warning("Param %r can hold credentials, so it is not saved. Set it again after loading.", name)
                continue
            try:
                params[name] = to_jsonable_python(value)
            except ValueError:
                raise StoreError(f"Param {name!r} cannot be saved as JSON. Clear it, or give a path.") from None
        return json.dumps(
            {
                "class": _get_class_path(type(stage)),
                "timestamp": round(time.time() * 1000),
                "sparkVersion": session.version,
                "uid": stage.uid,
                "paramMap": params,
                "defaultParamMap": {},
            }
        )


class StageReader(MLReader[Any], Generic[StageT]):
    """Loads a `stage_class`. For a model, `decode_documents(documents, display_path)` creates the stage."""

    def __init__(
        self, stage_class: type[StageT], decode_documents: Callable[[dict[str, str], str], StageT] | None
    ) -> None:
        super().__init__()
        self._stage_class, self._decode_documents = stage_class, decode_documents

    def load(self, path: str) -> StageT:
        session, display_path = self._sparkSession or get_session(), redact_secrets(str(path))
        try:
            with _translate_path_errors(session, "Loading", display_path):
                metadata = json.loads(session.read.text(f"{path}/metadata").collect()[0][0])
                if metadata["class"] != _get_class_path(self._stage_class):
                    raise StoreError(f"{display_path} holds a {metadata['class']}. Load it with that class.")
                rows = session.read.parquet(f"{path}/data").collect() if self._decode_documents else []
            documents = {
                name: "".join(text for _, _, text in chunks)
                for name, chunks in groupby(sorted(rows), lambda row: row[0])
            }
            stage = self._decode_documents(documents, display_path) if self._decode_documents else self._stage_class()
            stage._resetUid(metadata["uid"])
            return stage.setParams(**metadata["paramMap"])
        except (json.JSONDecodeError, LookupError, TypeError):
            raise StoreError(f"{display_path} is damaged. Restore it, or save the stage again.") from None

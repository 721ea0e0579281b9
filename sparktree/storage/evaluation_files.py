"""Writes the metrics and the report of an evaluation, without replacing a model's own report. Runs on the driver."""

import logging
import os
from collections.abc import Callable
from typing import NamedTuple

from sparktree.storage.atomic import replace_directory
from sparktree.storage.filesystem import PathOrUri, StoragePath
from sparktree.storage.model_directory import METRICS_FILE_NAME, MODEL_FILE_NAME, REPORT_FILE_NAME
from sparktree.storage.output_files import OutputFile, open_export_file, open_metrics_file
from sparktree.storage.version_store import VersionStore

log = logging.getLogger(__name__)


class EvaluationFiles(NamedTuple):
    """The files to write. If there are both, they have their usual names, in one directory."""

    metrics_file: OutputFile | None
    report_file: OutputFile | None

    def write_contents(self, encode_metrics: Callable[[], str], render_report: Callable[[], str]) -> list[str]:
        """Write the files in one commit, and return their display paths."""
        texts = [
            (file, create_text())
            for file, create_text in zip(self, (encode_metrics, render_report), strict=True)
            if file
        ]
        if len(texts) == 1:
            texts[0][0].write_text(texts[0][1])
        else:
            _replace_files(texts)
        return [file.path.display_path for file, _ in texts]


def open_evaluation_files(location: PathOrUri, overwrite: bool) -> EvaluationFiles:
    """Return the files that `location` stands for. Raise StoreError if they cannot be written.

    It is a .json file for the metrics, an .html file for the report, or a directory for both. A directory that holds a
    model or a store gets no report.
    """
    path, location = StoragePath(location), os.fspath(location)
    suffix = os.path.splitext(path.path)[1].lower()
    if suffix == ".html":
        return EvaluationFiles(None, open_export_file(location, overwrite))
    metrics_file = open_metrics_file(location, overwrite)
    if suffix == ".json":
        return EvaluationFiles(metrics_file, None)
    if MODEL_FILE_NAME in path.list_names() or VersionStore(location).count_entries():
        log.warning(
            "%s holds a model or a store, so only %s is written there. For %s too, give another directory.",
            *(path.display_path, METRICS_FILE_NAME, REPORT_FILE_NAME),
        )
        return EvaluationFiles(metrics_file, None)
    return EvaluationFiles(metrics_file, OutputFile(path.join_path(REPORT_FILE_NAME), "a report", ("html",), overwrite))


def _replace_files(texts: list[tuple[OutputFile, str]]) -> None:
    """Write each text to its file, and leave the other files of their directory."""
    directory = texts[0][0].path.split_path()[0]
    contents = {file.path.split_path()[1]: text.encode(errors="backslashreplace") for file, text in texts}

    def write_files(staging_directory: StoragePath) -> None:
        staging_directory.make_directory()
        for name, content in contents.items():
            staging_directory.write_file(name, content)

    def list_replaceable() -> list[str]:
        for file, _ in texts:
            file.check_replaceable()
        return [name for name in directory.list_names() if name in contents]

    replace_directory(directory, write_files, list_replaceable, METRICS_FILE_NAME)

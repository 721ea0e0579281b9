"""Writes the file that `retrain --result` names. Runs on the driver.

Every failure replaces the previous run's result, even if the command line cannot be parsed.
"""

import difflib
import json
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from sparktree.cli.config import read_valid_keys
from sparktree.errors import SparktreeError


def write_result(location: str, result: Mapping[str, Any]) -> None:
    """Replace the file at `location` with `result`, as one line of JSON."""
    from sparktree.storage.output_files import open_result_file  # imports pyarrow, which --help does not need

    open_result_file(location).write_text(f"{json.dumps(result, ensure_ascii=False)}\n")


def write_failure(location: str, run_id: object, message: str) -> None:
    """Replace the file at `location` with a failed status for `run_id`, with the error `message`."""
    write_result(location, {"status": "failed", "run_id": None if run_id is None else str(run_id), "error": message})


def record_failure(arguments: Sequence[str], command_names: Collection[str], message: str) -> None:
    """If `arguments` are those of `retrain`, even mistyped, write `message` to the result file that they name."""
    command = next((argument for argument in arguments if not argument.startswith("-")), "")
    if difflib.get_close_matches(command, command_names, n=1) != ["retrain"]:
        return
    config = _find_flag_value(arguments, "--config")
    raw_options = read_valid_keys(Path(config)) if config else {}
    location = _find_flag_value(arguments, "--result") or raw_options.get("result")
    if isinstance(location, str):
        with suppress(SparktreeError):
            write_failure(location, _find_flag_value(arguments, "--run-id") or raw_options.get("run_id"), message)


def _find_flag_value(arguments: Sequence[str], flag: str) -> str | None:
    """Return the last value of `flag` in `arguments`, which the parser may have rejected."""
    value = None
    for argument, next_argument in zip(arguments, [*arguments[1:], "-"], strict=True):
        name, separator, attached_value = argument.partition("=")
        if name.replace("_", "-") == flag and (separator or not next_argument.startswith("-")):
            value = attached_value if separator else next_argument
    return value

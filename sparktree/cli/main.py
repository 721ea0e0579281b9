"""The entry point: runs a command, and reports a failure as one masked line and an exit code. Runs on the driver."""

import contextvars
import json
import os
import re
import sys
import traceback
import warnings
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from importlib import import_module

import typer

from sparktree.cli.app import OPTION_CLASSES_BY_COMMAND, OutputStreamError, app, translate_output_errors
from sparktree.cli.result_file import record_failure
from sparktree.errors import PANDAS_WARNING, OptionError, SparktreeError, get_first_line
from sparktree.masking import mask_message, mask_trace, register_secrets

INTERRUPTED_EXIT_CODE = 130

for _module_name in ("train_commands", "model_commands", "store_commands", "pack_command"):  # in the order of --help
    import_module(f"sparktree.cli.{_module_name}")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command in `arguments`, which default to `sys.argv[1:]`, and return the exit code."""
    for stream in (sys.stdout, sys.stderr):
        if reconfigure := getattr(stream, "reconfigure", None):
            reconfigure(errors="backslashreplace")  # a scheduler's locale may not encode the table's characters
    warnings.filterwarnings("ignore", PANDAS_WARNING)  # PySpark also imports in its own threads, and at exit
    # The context is copied so that the secrets which the command registers are discarded afterwards.
    return contextvars.copy_context().run(
        _run_command, list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    )


def _run_command(arguments: list[str]) -> int:
    # A mistyped `--read-options password VALUE` makes VALUE a positional argument, which must be masked too.
    stray_values = {
        name: value
        for flag, name, value in zip(arguments, arguments[1:], arguments[2:], strict=False)
        if flag in ("--read-options", "--read_options", "--spark") and not (name.partition("=")[2] or value[:2] == "--")
    }
    register_secrets("arguments", {"read_options": stray_values})
    try:
        is_printed_by_typer = {"-h", "--help", "--version"} & set(arguments)
        with translate_output_errors() if is_printed_by_typer else nullcontext():
            exit_code = app(arguments, prog_name="sparktree", standalone_mode=False) or 0
        with translate_output_errors():
            sys.stdout.flush()
        if exit_code != INTERRUPTED_EXIT_CODE:
            return exit_code
        message = "Interrupted."
    except typer.TyperException as error:
        # Extra arguments are mostly parts of an unquoted password or condition.
        advice = ". Quote each value that has spaces, and write KEY=VALUE as one argument."
        if arguments[0] == "export":
            advice = ". Give the format with --format, as in --format sql, or give a file with --out."
        message, exit_code = re.sub(r"(?s)(?<=unexpected extra argument).*", f"s{advice}", error.format_message()), 2
    except OutputStreamError as error:
        _discard_output()
        print(f"sparktree: error: {error}", file=sys.stderr)
        return 1
    except SparktreeError as error:
        message, exit_code = str(error), 2 if isinstance(error, OptionError) else 1
    except (KeyboardInterrupt, typer.Abort):
        message, exit_code = "Interrupted.", INTERRUPTED_EXIT_CODE
    except BrokenPipeError:
        _discard_output()  # the reader, such as head, has closed the pipe
        return 0
    except Exception as error:
        print(mask_trace(traceback.format_exc()), end="", file=sys.stderr)
        message, exit_code = mask_trace(f"Unexpected {type(error).__name__}: {get_first_line(error)}"), 1
    _report_failure(arguments, mask_message(message))
    return exit_code


def _report_failure(arguments: list[str], message: str) -> None:
    """Write `message` to standard error, to any result file and, with --json, to standard output."""
    if "\\udc" in message:
        message += " This locale cannot decode the arguments; set PYTHONUTF8=1."
    record_failure(arguments, OPTION_CLASSES_BY_COMMAND, message)
    print(f"sparktree: error: {' '.join(message.splitlines())}", file=sys.stderr)
    if "--json" in arguments:
        try:
            print(json.dumps({"status": "failed", "error": message}), flush=True)
        except OSError:
            _discard_output()


def _discard_output() -> None:
    """Redirect standard output to the null device, or Python would fail again when it flushes at exit."""
    with suppress(OSError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())

"""Registers the commands, with their flags, job file, grouped help, logging and output. Runs on the driver.

The commands import the rest of sparktree inside their functions, so that --help does not load pyarrow, numba or
pyspark.
"""

import inspect
import json
import logging
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer
from pydantic import BaseModel
from typer.core import TyperCommand

from sparktree.cli.config import TableCommandOptions, read_raw_options
from sparktree.cli.flags import create_argument, create_flag
from sparktree.errors import OptionError, SparktreeError
from sparktree.masking import mask_message, mask_trace, register_secrets
from sparktree.options import HelpGroup, ReadOptions, extract_options
from sparktree.paths import is_spark_submit
from sparktree.progress import is_stderr_terminal, notes_logger, suppress_progress_bars
from sparktree.version import __version__

if TYPE_CHECKING:
    from sparktree.readers.source import DataSource

RawOptions = Mapping[str, Any]

app = typer.Typer(
    help="Exact decision trees on Spark, published as rules.",
    epilog="\b\nTo begin:\n  sparktree train cases.csv --label fraud --max-leaves 32 --holdout 0.2 --out models/fraud",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={
        "help_option_names": ["-h", "--help"],
        "max_content_width": 120,
        "token_normalize_func": lambda token: token.replace("_", "-"),
    },
)

OPTION_CLASSES_BY_COMMAND: dict[str, tuple[type[BaseModel], ...]] = {}
"""The option classes of each command, by command name."""


class CommandOutput(NamedTuple):
    """A command's result. Only one of `get_text` and `get_json` is called, because either output can be large."""

    get_text: Callable[[], object]
    get_json: Callable[[], object]
    exit_code: int = 0


class OutputFlags(NamedTuple):
    """The flags that control every command's output and logging."""

    json: Annotated[bool, typer.Option("--json", help="Print the result, or the error, as JSON. Default: false.")]
    quiet: Annotated[
        bool,
        typer.Option(
            "--quiet", "-q", help="Suppress progress, notes and the summary of written files. Default: false."
        ),
    ]
    verbose: Annotated[
        bool, typer.Option("--verbose", "-v", help="Log every step, and the traceback of an error. Default: false.")
    ]


_ConfigFlag = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="TOML job file of options. Flags override the file's values. Default: none."),
]


class _GroupedHelpCommand(TyperCommand):
    """Lists flags under their `HelpGroup`. Typer does so only with Rich's boxes, which are slow to import."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[Any]] = {heading: [] for heading in ("Arguments", *HelpGroup)}
        for parameter in self.get_params(ctx):
            group = getattr(parameter, "rich_help_panel", None) or HelpGroup.GENERAL
            heading = "Arguments" if parameter.param_type_name == "argument" else group
            sections[heading].append(parameter.get_help_record(ctx))
        for heading, records in sections.items():
            if records:
                with formatter.section(heading):
                    formatter.write_dl(records)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"sparktree {__version__}")
        raise typer.Exit


@app.callback()
def _define_global_flags(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Declare the flags that precede the command's name."""


def register_command(
    positional_names: str,
    *option_classes: type[BaseModel],
    examples: list[str],
    shared_option_classes: tuple[type[BaseModel], ...] = (),
    is_summary_output: bool = False,
) -> Callable[[Callable[[RawOptions], CommandOutput]], None]:
    """Return a decorator that registers the function `run_NAME` as the command NAME, with its docstring as help.

    The fields of `option_classes` become flags, except those in the space-separated `positional_names`, which become
    arguments. The job file may also contain the fields of `shared_option_classes`. `examples` are command lines for the
    help. If `is_summary_output`, the command's text only summarizes written files, and --quiet suppresses it.
    """

    def register_function(function: Callable[[RawOptions], CommandOutput]) -> None:
        command_name = function.__name__.removeprefix("run_")
        fields = {name: field for option_class in option_classes for name, field in option_class.model_fields.items()}

        def run_command(config: Path | None, **flag_values: Any) -> int:
            output_flags = OutputFlags(*(flag_values.pop(name) for name in OutputFlags._fields))
            if output_flags.quiet and output_flags.verbose:
                raise OptionError("Options --quiet and --verbose are opposites. Remove one.")
            shared_names = [name for option_class in shared_option_classes for name in option_class.model_fields]
            raw_options = read_raw_options(config, flag_values, [*fields, *shared_names])
            register_secrets("settings", raw_options)
            with _configure_logging(output_flags):
                output = function({name: value for name, value in raw_options.items() if name in fields})
            if output_flags.json:
                _print_output(f"{json.dumps(output.get_json(), ensure_ascii=False, default=str)}\n".encode())
            elif not (output_flags.quiet and is_summary_output):
                _print_output(output.get_text())
            return output.exit_code

        argument_names = positional_names.split()
        parameters = [
            *(create_argument(name, fields[name]) for name in argument_names),
            *(create_flag(name, field) for name, field in fields.items() if name not in argument_names),
            inspect.Parameter("config", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=_ConfigFlag),
            *(
                inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=False, annotation=annotation)
                for name, annotation in OutputFlags.__annotations__.items()
            ),
        ]
        run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        example_lines = "\n".join(f"  sparktree {command_name} {example}" for example in examples)
        help_text = f"{inspect.getdoc(function)}\n\n\b\nExamples:\n{example_lines}"
        app.command(command_name, cls=_GroupedHelpCommand, help=help_text)(run_command)
        OPTION_CLASSES_BY_COMMAND[command_name] = option_classes

    return register_function


class OutputStreamError(SparktreeError):
    """Standard output cannot be written."""


@contextmanager
def translate_output_errors() -> Iterator[None]:
    """Convert an OSError, other than a broken pipe, to OutputStreamError."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise OutputStreamError(
            f"Cannot write to standard output: {error.strerror}. Check where it is redirected."
        ) from None


def _print_output(content: object) -> None:
    """Print `content`. UTF-8 bytes are for programs to read, so they bypass the locale's encoding."""
    with translate_output_errors():
        if not isinstance(content, bytes):
            print(content)
        elif not hasattr(sys.stdout, "buffer"):  # a text-only stream, as under redirect_stdout or in a notebook
            sys.stdout.write(content.decode())
        else:
            sys.stdout.flush()
            remaining = memoryview(content)
            while remaining:  # an unbuffered stream writes only what fits
                remaining = remaining[sys.stdout.buffer.write(remaining) :]


class _MaskingFormatter(logging.Formatter):
    """Masks the registered secrets in log messages and tracebacks."""

    def format(self, record: logging.LogRecord) -> str:
        return (mask_trace if record.exc_info else mask_message)(super().format(record))


@contextmanager
def _configure_logging(output_flags: OutputFlags) -> Iterator[None]:
    """Log to standard error, at the level that `output_flags` select, for the duration of a command."""
    log = logging.getLogger("sparktree")
    handler, previous_level = logging.StreamHandler(), log.level
    handler.setFormatter(_MaskingFormatter("%(asctime)s sparktree: %(message)s", "%H:%M:%S"))
    log.addHandler(handler)
    default_level = logging.WARNING if output_flags.quiet or is_stderr_terminal() else logging.INFO
    log.setLevel(logging.DEBUG if output_flags.verbose else default_level)
    notes_logger.setLevel(logging.WARNING if output_flags.quiet else logging.INFO)
    for name in ("DataFrameQueryContextLogger", "SQLQueryContextLogger", "sqlglot"):
        logging.getLogger(name).disabled = True  # they would print each error again, with the SQL's literals
    try:
        with suppress_progress_bars(output_flags.quiet or output_flags.verbose):
            yield
    except Exception:
        log.debug("The error's trace:", exc_info=True)
        raise
    finally:
        log.removeHandler(handler)
        log.setLevel(previous_level)
        notes_logger.setLevel(logging.NOTSET)


def create_command_source(raw_options: RawOptions) -> "DataSource":
    """Return the input table that `raw_options` specify, with its read options and Spark configuration."""
    from sparktree.readers.source import DataSource

    command_options = extract_options(TableCommandOptions, raw_options)
    return DataSource(command_options.data, extract_options(ReadOptions, raw_options), command_options.spark_config)


def check_output_paths(*locations: str | None) -> None:
    """Under spark-submit, raise an error if one of `locations` would not persist after the job."""
    if is_spark_submit():
        from sparktree.spark import session, writers

        for location in filter(None, locations):
            writers.check_persistent_path(session.get_session(), location)

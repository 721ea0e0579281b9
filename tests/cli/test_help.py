"""Each option's help stands alone and states its default, and --help lists the options under headings."""

import re
import subprocess
import sys

import pytest

from scripts import options_page
from sparktree.cli.app import OPTION_CLASSES_BY_COMMAND
from sparktree.options import TransformOptions
from sparktree.options.declaration import HelpGroup, describe_default, format_option_help, get_help_group

FIELDS = {
    f"{options_class.__name__}.{name}": field
    for options_class in (
        TransformOptions,
        *(options_class for classes in OPTION_CLASSES_BY_COMMAND.values() for options_class in classes),
    )
    for name, field in options_class.model_fields.items()
}
# Words that refer to a neighbouring option, and everyday words for which the docs have a technical term.
BACK_REFERENCE = re.compile(r"\b(it|them|those|likewise|another|the rest)\b|\bthat( file)?[.,;]|^(its|that|of)\b", re.I)
NONSTANDARD_TERM = re.compile(r"\b(folders?|figures?|gaps?|guessed|budget)\b", re.I)


def parse_help(help_text):
    """Return, for each heading in `help_text`, each long flag's entry on one line."""
    sections = {}
    for heading, body in re.findall(r"^(\S.*):\n((?:  .*\n)+)", help_text, re.MULTILINE):
        entries = [" ".join(entry.split()) for entry in re.split(r"^  (?=-)", body, flags=re.MULTILINE)[1:]]
        sections[heading] = {re.search(r"--[\w-]+", entry)[0]: entry for entry in entries}
    return sections


@pytest.mark.parametrize("pattern", [BACK_REFERENCE, NONSTANDARD_TERM], ids=["back reference", "nonstandard term"])
def test_option_help_stands_alone(pattern):
    assert [name for name, field in FIELDS.items() if pattern.search(format_option_help(field))] == []


def test_default_that_is_not_a_plain_value_is_described_in_words():
    placeholders = ("None", "auto", "PydanticUndefined")
    assert [name for name, field in FIELDS.items() if describe_default(field) in placeholders] == []


@pytest.mark.parametrize(
    ("flag", "expected_ending"),
    [
        ("--label", "Required."),
        ("--confidence", "Default: 0.25."),
        ("--seed", "Default: 0."),
        ("--overwrite", "Default: false."),
        ("--drop", "Default: none."),
        ("--max-depth", "Default: no limit, or 6 conditions in a flag rule."),
        ("--min-cases", "Default: 2, or 1 for id3."),
    ],
)
def test_help_states_declared_default(run_cli, flag, expected_ending):
    sections = parse_help(run_cli("train", "--help")[1])
    assert next(entries[flag] for entries in sections.values() if flag in entries).endswith(expected_ending)


@pytest.mark.parametrize("command", OPTION_CLASSES_BY_COMMAND)
def test_every_flag_states_its_default(run_cli, command):
    entries = {
        flag: entry for group in parse_help(run_cli(command, "--help")[1]).values() for flag, entry in group.items()
    }
    assert [flag for flag, entry in entries.items() if not re.search(r"Default: \S|Required\.$", entry)] == ["--help"]


@pytest.mark.parametrize("command", OPTION_CLASSES_BY_COMMAND)
def test_flags_are_listed_under_their_declared_headings(run_cli, command):
    sections = parse_help(run_cli(command, "--help")[1])
    for options_class in OPTION_CLASSES_BY_COMMAND[command]:
        for name, field in options_class.model_fields.items():
            is_positional = name in ("data", "model", "store", "before", "after", "to")
            is_positional |= (command, name) == ("refit", "rules")
            assert is_positional or f"--{name.replace('_', '-')}" in sections[get_help_group(field)]
    assert set(sections) <= {"Arguments", *HelpGroup}
    assert max(map(len, sections.values())) <= 12


def test_train_help_starts_with_label_and_output(run_cli):
    sections = parse_help(run_cli("train", "--help")[1])
    assert list(sections)[:4] == ["Arguments", "Label and attributes", "Output", "Model size"]


@pytest.mark.parametrize("column_count", [80, 120])
def test_help_fills_terminal_width(run_cli, monkeypatch, column_count):
    monkeypatch.setenv("COLUMNS", str(column_count))
    option_lines = run_cli("retrain", "--help")[1].partition("Arguments:")[2].splitlines()
    assert column_count - 10 < max(map(len, option_lines)) <= column_count


def test_options_page_states_every_default():
    page = options_page.page().replace("`", "")
    expected_cells = {f"| {describe_default(field) or 'required'} | {field.description} |" for field in FIELDS.values()}
    assert [cells for cells in expected_cells if cells not in page] == []


def test_help_imports_no_heavy_library():
    script = (
        "import sys; from sparktree.cli.main import main; main(['train', '--help']); "
        "sys.exit(' '.join({'numba', 'pandas', 'pyarrow', 'pyspark'} & set(sys.modules)) or None)"
    )
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (0, "")

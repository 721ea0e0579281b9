"""Formats a table's profile for the terminal, as JSON, and as a starter job file. Runs on the driver."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from sparktree.errors import StoreError
from sparktree.masking import redact_secrets
from sparktree.paths import is_uri
from sparktree.results.formatting import format_number, format_table, format_value
from sparktree.workflows.label_leakage import format_leakage_warning
from sparktree.workflows.profile import ColumnProfile

_HEADINGS = ("column", "type", "kind", "missing", "distinct", "gain", "split info", "gain ratio", "training")
_MIN_HINT_CARDINALITY = 50
_SECRET_OPTIONS = ("read_options", "spark")  # they can hold passwords


def format_profiles(profiles: Sequence[ColumnProfile]) -> str:
    """Return `profiles` as a text table, followed by a warning for each column that may leak the label."""
    warnings = [format_leakage_warning(profile.column) for profile in profiles if profile.gives_label_away]
    return "\n\n".join([format_table([_HEADINGS, *map(_format_table_row, profiles)], (0, 1, 2, 8)), *warnings])


def to_json_rows(profiles: Sequence[ColumnProfile]) -> list[dict[str, Any]]:
    """Return `profiles` as dicts, with None in place of NaN, which JSON cannot represent."""
    return [
        {name: value if value == value else None for name, value in profile._asdict().items()} for profile in profiles
    ]


def _format_table_row(profile: ColumnProfile) -> tuple[str, ...]:
    scores = (format_number(score, ".4f") for score in (profile.gain, profile.split_information, profile.gain_ratio))
    counts = format_number(profile.missing, ".1%"), format_number(profile.distinct, ",")
    return format_value(profile.column), profile.type or "", profile.kind, *counts, *scores, profile.training


def write_starter_config(job_file: Path, raw_options: Mapping[str, Any], profiles: Sequence[ColumnProfile]) -> None:
    """Create `job_file` with `raw_options`, the excluded columns of `profiles`, and suggested steps as comments."""
    raw_options = {name: value for name, value in raw_options.items() if name not in _SECRET_OPTIONS}
    if (data := raw_options.get("data")) and not is_uri(data) and (os.path.exists(data) or "/" in data or "*" in data):
        raw_options["data"] = os.path.relpath(os.path.expanduser(data), job_file.parent)
    raw_options.setdefault("out", f"{job_file.stem}-model")
    source_columns = {steps.get("source") for steps in raw_options.get("prepare", {}).values()}
    raw_options["drop"] = [profile.column for profile in profiles if profile.kind == "left out"]
    lines = [
        "# Train with: sparktree train --config THIS_FILE. Paths are relative to this file.",
        "",
        *(_format_option(name, value) for name, value in raw_options.items() if name != "prepare"),
        *(
            f"# {_format_toml_value(profile.column)} almost determines the label; consider dropping it."
            for profile in profiles
            if profile.gives_label_away
        ),
        "",
        '# fill = "most_common"',
    ]
    for name, steps in raw_options.get("prepare", {}).items():
        lines += [
            "",
            f"[prepare.{_format_toml_key(name)}]",
            *(f"{key} = {_format_toml_value(value)}" for key, value in steps.items()),
        ]
    for profile in profiles:
        if profile.column not in (*raw_options.get("prepare", {}), *source_columns):
            lines += ["", *(f"# {line}" for line in hint)] if (hint := _suggest_transform(profile)) else []
    try:
        job_file.parent.mkdir(parents=True, exist_ok=True)
        with job_file.open("x", encoding="utf-8") as stream:
            stream.write("\n".join(lines) + "\n")
    except OSError as error:
        raise StoreError(f"Cannot write {job_file}: {error.strerror}. Check the path and its permissions.") from None


def _format_option(name: str, value: Any) -> str:
    """Return the TOML line that sets `name` to `value`, without any credential in `value`."""
    if not isinstance(value, str) or (masked_value := redact_secrets(value)) == value:
        return f"{name} = {_format_toml_value(value)}"
    # A URI without its query string could name another server, so it is commented out. A masked `where` stays active,
    # and training rejects it, because the job would otherwise train on different rows.
    line = (
        f"{name} = {_format_toml_value(masked_value)}  "
        f"# Credentials were removed. Pass --{name.replace('_', '-')} instead."
    )
    return line if name == "where" else f"# {line}"


def _suggest_transform(profile: ColumnProfile) -> list[str]:
    """Return the TOML lines of a preprocessing step that may suit the column of `profile`, if there is one."""
    if profile.kind == "numeric" and (profile.type == "date" or (profile.type or "").startswith("timestamp")):
        return [
            f"[prepare.{_format_toml_key(profile.column + '_weekday')}]",
            f"source = {_format_toml_value(profile.column)}",
            'part = "weekday"',
        ]
    step = {"nominal": "rare = 0.01", "numeric": "bands = 5"}.get(profile.kind)
    has_many_values = (profile.distinct or 0) > _MIN_HINT_CARDINALITY
    return [f"[prepare.{_format_toml_key(profile.column)}]", step] if step and has_many_values else []


def _format_toml_key(name: str) -> str:
    return name if re.fullmatch(r"[\w-]+", name, re.ASCII) else _format_toml_value(name)


def _format_toml_value(value: Any) -> str:
    if isinstance(value, dict):
        pairs = (f"{_format_toml_key(str(key))} = {_format_toml_value(item)}" for key, item in value.items())
        return f"{{ {', '.join(pairs)} }}"
    if isinstance(value, list):
        return f"[{', '.join(map(_format_toml_value, value))}]"
    if isinstance(value, str | bool):
        return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
    return str(value)

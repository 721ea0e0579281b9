"""Describes fitted column transforms (the recipe) as text. Runs on the driver."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from sparktree.export.rule_text import format_values
from sparktree.model.column_transform import Bins
from sparktree.model.rules import Rule
from sparktree.model.schema import Column, Schema
from sparktree.model.types import Value, to_text, to_typed_value
from sparktree.progress import pluralize_count
from sparktree.results.formatting import format_value


class _TransformTemplates(NamedTuple):
    """The format strings that describe a transform in one language."""

    parsed: str = "text read as {}"
    date_part: str = "the {part} of {source}"
    time_zone: str = " in {}"
    source: str = "from {}"
    bins: str = "bands {}"
    last_bin: str = "{} above"
    mapped: str = "{values} mapped to {target_count:,}"
    default_target: str = ", and any other to {}"
    fill_value: str = "missing becomes {}"
    value_map_entry: str = "{} stands for {}"
    heading: str = "The raw columns are prepared first:"
    null_tokens: str = "{} counts as missing"
    redacted: str = "its fitted steps are not stored, because no rule tests it"
    date_part_names: Mapping[str, str] = {}


_TEMPLATES_BY_LANGUAGE = {
    "en": _TransformTemplates(),
    "zh": _TransformTemplates(
        *("文本按 {} 读取", "{source} 的{part}", " ({})", "取自 {}", "分段 {}", "其余为 {}"),
        *("{value_count:,} 个取值归为 {target_count:,} 类", ", 其他取值归为 {}", "缺失值记为 {}", "{} 代表 {}"),
        heading="原始列先作如下处理:",
        null_tokens="{} 视为缺失值",
        date_part_names={"hour": "小时", "weekday": "星期", "month": "月份"},
    ),
}


def format_transform(column: Column, language: str = "en") -> str:
    """Return the preprocessing steps of `column` on one line, or "" if it has none."""
    transform, templates, steps = column.transform, _TEMPLATES_BY_LANGUAGE[language], []
    if missing_texts := transform.cleaning and [text for text in transform.cleaning.missing_texts if text]:
        steps.append(templates.null_tokens.format(" / ".join(map(format_value, missing_texts))))
    if transform.parsed_type:
        steps.append(templates.parsed.format(transform.parsed_type))
    if transform.date_part:
        zone = templates.time_zone.format(transform.time_zone) if transform.read_type == "timestamp" else ""
        part_name = templates.date_part_names.get(transform.date_part, transform.date_part)
        steps.append(templates.date_part.format(part=part_name, source=format_value(transform.source)) + zone)
    elif transform.source != column.name:
        steps.append(templates.source.format(format_value(transform.source)))
    if transform.bins:
        steps.append(_format_bins(transform.bins, transform.value_type, templates))
    if value_map := transform.value_map:
        value_count, target_count = len(value_map.values), len(set(value_map.targets))
        text = templates.mapped.format(
            values=pluralize_count(value_count, "value"), value_count=value_count, target_count=target_count
        )
        if value_map.default_target is not None:
            text += templates.default_target.format(format_value(value_map.default_target))
        steps.append(text)
    if (fill_value := transform.fill_value) is not None:
        displayed_fill = fill_value if column.is_nominal else column.to_threshold_value(float(str(fill_value)))
        steps.append(templates.fill_value.format(format_value(displayed_fill)))
    if column.redacted_steps:
        steps.append(templates.redacted)
    return "; ".join(steps)


def format_value_map_lines(column: Column, max_values: int | None = None, language: str = "en") -> list[str]:
    """Return one line for each target in the value map of `column`, listing the raw values that map to it.

    `max_values` limits both the number of lines and the values on each line.
    """
    values_by_target: dict[str, list[Value]] = {}
    if value_map := column.transform.value_map:
        for value, target in zip(value_map.values, value_map.targets, strict=True):
            values_by_target.setdefault(target, []).append(value)
    format_entry = _TEMPLATES_BY_LANGUAGE[language].value_map_entry.format
    lines = [
        format_entry(format_value(target), format_values(values, max_values))
        for target, values in list(values_by_target.items())[:max_values]
    ]
    return lines + [f"and {len(values_by_target) - len(lines):,} more"] * (len(lines) < len(values_by_target))


def iterate_transform_lines(columns: Iterable[Column], indent: str, language: str = "en") -> Iterator[str]:
    """Yield a line for each of `columns` that has a transform, followed by its value map prefixed with `indent`."""
    for column in columns:
        if text := format_transform(column, language):
            yield f"{format_value(column.name)}: {text}"
            yield from (indent + line for line in format_value_map_lines(column, None, language))


def format_transform_legend(schema: Schema, rules: list[Rule], language: str) -> str:
    """Return the transforms that a reader needs to apply `rules` to raw rows by hand, or "" if there are none."""
    used_names = {condition.column.name for rule in rules for condition in rule.conditions} | {schema.label.name}
    columns = [column for column in (*schema.attributes, schema.label) if column.name in used_names]
    lines = list(iterate_transform_lines(columns, "  ", language))
    return "".join(f"{line}\n" for line in ["", _TEMPLATES_BY_LANGUAGE[language].heading, *lines]) if lines else ""


def format_preprocessing(schema: Schema) -> str:
    """Return one line for each transformed column, excluded column and row filter of `schema`."""
    lines = [
        *(
            f"{format_value(column.name)}: {text}"
            for column in (*schema.attributes, schema.label)
            if (text := format_transform(column))
        ),
        *(f"{format_value(name)}: left out; {reason}" for name, reason in schema.excluded_columns.items()),
        *(
            f"{format_value(name)}: {pluralize_count(row_count, 'training row')} removed as noise"
            for name, row_count in schema.removed_row_counts.items()
        ),
    ]
    return "\n".join(lines) or "Every column is used as it is."


def _format_bins(bins: Bins, type_name: str, templates: _TransformTemplates) -> str:
    texts = [
        f"{format_value(label)} {'<' if is_strict else '<='} {to_text(to_typed_value(edge, type_name))}"
        for label, is_strict, edge in zip(bins.labels, bins.is_strict, bins.edges, strict=False)
    ]
    return templates.bins.format(", ".join([*texts, templates.last_bin.format(format_value(bins.labels[-1]))]))

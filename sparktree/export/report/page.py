"""Renders the report as one HTML file, from the templates in sections/. Runs on the driver."""

import base64
import hashlib
import json
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from sparktree.export.charts import GUIDE_COLOR, format_rounded_weight, format_row_count, render_tuning_svg
from sparktree.export.diff import ModelDiff
from sparktree.export.recipe_text import format_transform, format_value_map_lines
from sparktree.export.report.metrics_section import MetricsSection
from sparktree.export.report.periods_section import PeriodsSection
from sparktree.export.report.rule_data import ReportData, TopRules, select_rule_candidates
from sparktree.export.report.rule_rates import has_rule_periods
from sparktree.export.report.search_index import MAX_LISTED_VALUES
from sparktree.export.rule_text import MAX_PRINTED_VALUES, format_condition
from sparktree.model.classifier import Classifier
from sparktree.model.flag_rates import compute_flag_rates
from sparktree.model.importance import compute_importance
from sparktree.model.redaction import redact_schema
from sparktree.model.rule_set import RuleSet, is_flag_model
from sparktree.model.rules import Rule
from sparktree.model.types import to_text
from sparktree.progress import pluralize_count
from sparktree.results.formatting import format_metric_name, format_number, format_percentage, format_value
from sparktree.results.metrics import Metrics
from sparktree.results.tuning import TuningResult

if TYPE_CHECKING:
    from jinja2 import Environment

# The heading of each template, in page order. A section that renders as empty text is omitted.
SECTIONS = {
    "summary": "Summary",
    "changes": "What changed",
    "tree": "Tree",
    "rules": "Rules",
    "cutoffs": "Cut-offs",
    "periods": "Over time",
    "groups": "Groups",
    "importance": "Importance",
    "confusion": "Confusion matrix",
    "curves": "ROC and lift",
    "tuning": "Tuning",
    "preparation": "Preparation",
}

_SCRIPT_NAMES = ("elements", "search_values", "search", "navigation", "tree", "rule_columns", "rules", "main")
_ALGORITHM_NAMES = {"id3": "ID3", "c45": "C4.5", "c45w": "C4.5-W"}
# Only these options, and those in sections/constraints.html, are shown. Others, such as `where`, can be confidential.
_SHOWN_OPTIONS = ("w", "min_cases", "prune")


class ReportedVersion(NamedTuple):
    """The store's version that a report describes."""

    number: int
    as_of: str  # an ISO date
    origin: Literal["grown", "refit", "rule file"] = "grown"


class _Monitoring(NamedTuple):
    """The table of a monitoring report, and the metrics from training to compare it with."""

    data_name: str | None
    is_filtered: bool
    validation: MetricsSection | None


def render_report(
    model: Classifier,
    top_rules: TopRules,
    options: Mapping[str, Any],
    metrics: Metrics | None,
    tuning: TuningResult | None,
    diff: ModelDiff | None = None,
    reasons: Sequence[str] = (),
    version: ReportedVersion | None = None,
) -> str:
    """Return report.html for `model`, which was trained with `options`.

    `metrics` are from held-out rows; without them, the report uses training counts. `diff` compares `model` with its
    predecessor, and `reasons` are those for which the gate rejected it.
    """
    details = {"tuning": tuning, "diff": diff, "reasons": reasons, "version": version, "monitoring": None}
    return _render_page(model, top_rules, options, metrics, details)


def render_monitoring_report(
    model: Classifier,
    rules: list[Rule],
    options: Mapping[str, Any],
    metrics: Metrics,
    validation_metrics: Metrics | None,
    version: ReportedVersion | None,
    data_name: str | None,
    is_filtered: bool = False,
) -> str:
    """Return the report of `evaluate`: the `metrics` of `model` on the table `data_name`, beside `validation_metrics`.

    `data_name` is None if the table has no name that may be disclosed. `is_filtered` says that `where` chose its rows.
    """
    top_rules = TopRules(model, metrics).add_candidates(select_rule_candidates(rules, 0.0))
    monitoring = _Monitoring(
        data_name, is_filtered, MetricsSection(model, validation_metrics) if validation_metrics else None
    )
    details = {"tuning": None, "diff": None, "reasons": (), "version": version, "monitoring": monitoring}
    return _render_page(model, top_rules, options, metrics, details)


def _render_page(
    model: Classifier, top_rules: TopRules, options: Mapping[str, Any], metrics: Metrics | None, details: dict[str, Any]
) -> str:
    """Return the page. `details` has the template variables that depend on the kind of report."""
    report_data, evaluation = ReportData(top_rules), MetricsSection(model, metrics)
    schema, positive_index = redact_schema(model, options), evaluation.positive_index
    periods = PeriodsSection(metrics.periods) if metrics and metrics.periods and metrics.periods.starts else None
    positive_name = None if positive_index is None else evaluation.class_names[positive_index]
    rows_name = "monitored" if details["monitoring"] else "held-out" if metrics else "training"
    variables = details | {
        "model": model,
        "is_tree": report_data.tree_columns is not None,
        "flag_rates": compute_flag_rates(model),
        "is_from_rule_file": isinstance(model, RuleSet) and model.is_from_rule_file,
        "is_flag_model": is_flag_model(model),
        "positive_name": positive_name,
        # "The true rows" or "the 1 rows" would mislead.
        "positive_adjective": positive_name if schema.label.type == "string" else positive_name and "positive",
        "label": format_value(schema.label.name),
        "algorithm": _ALGORITHM_NAMES.get(options.get("algorithm", "")),
        "options": options,
        "shown_options": {name: options[name] for name in _SHOWN_OPTIONS if options.get(name) is not None},
        "metrics": metrics,
        "rows_name": rows_name,
        "report_data": report_data,
        "training_rule_count": top_rules.training_rule_count,
        "evaluation": evaluation,
        "periods": periods,
        "guide_color": GUIDE_COLOR,
        "has_rule_periods": has_rule_periods(metrics),
        "importance": compute_importance(model),
        "main_rule": _select_main_rule(report_data.rules, positive_index, model),
        "transforms": [
            (column.name, text, format_value_map_lines(column, MAX_LISTED_VALUES))
            for column in (*schema.attributes, schema.label)
            if (text := format_transform(column))
        ],
    }
    environment = _load_templates()
    bodies = {name: environment.get_template(f"sections/{name}.html").render(variables).strip() for name in SECTIONS}
    data = {
        "fingerprint": model.fingerprint,
        "label": schema.label.name,
        "classes": evaluation.class_names,
        "classValues": list(map(to_text, evaluation.classes)),
        "colours": evaluation.colors,
        "positive": positive_index,
        "measuredName": rows_name.capitalize(),
        "periods": {"names": periods.names, "unit": periods.unit} if periods and has_rule_periods(metrics) else None,
        **report_data.to_dict(),
    }
    style = _read_resources("styles/page.css", "styles/media.css")
    script = _read_resources(*(f"scripts/{name}.js" for name in _SCRIPT_NAMES))
    return environment.get_template("page.html").render(
        variables,
        sections=[(name, SECTIONS[name], body) for name, body in bodies.items() if body],
        content_security_policy=f"default-src 'none'; style-src {_compute_csp_hash(style)}; "
        f"script-src {_compute_csp_hash(script)}; img-src data:; base-uri 'none'; form-action 'none'",
        style=style,
        script=script,
        # Only a "<" can end a script element or start a comment in it.
        data=json.dumps(data, ensure_ascii=False, separators=(",", ":")).replace("<", "\\u003c"),
    )


@cache
def _read_resources(*paths: str) -> str:
    """Return the concatenated text of this package's files at `paths`."""
    return "".join(files(__package__).joinpath(*path.split("/")).read_text("utf-8") for path in paths)


def _select_main_rule(rules: list[Rule], positive_index: int | None, model: Classifier) -> Rule | None:
    """Return the rule to highlight: that with the most weight of the positive class in excess of the base rate.

    If `positive_index` is None, it is the rule with the most support.
    """
    candidates = [rule for rule in rules if rule.conditions and rule.support]
    if positive_index is None:
        return max(candidates, key=lambda rule: rule.support, default=None)
    base_rate = model.class_totals[positive_index] / model.class_totals.sum()
    return max(candidates, key=lambda rule: rule.class_counts[positive_index] - base_rate * rule.support, default=None)


def _compute_csp_hash(source: str) -> str:
    """Return the Content-Security-Policy hash that allows the inline script or style `source`."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def _capitalize_initial(text: str) -> str:
    return text[:1].upper() + text[1:]


@cache
def _load_templates() -> "Environment":
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        extensions=["jinja2.ext.do"],
    )
    environment.filters |= {
        "format_value": format_value,
        "format_weight": format_rounded_weight,
        "format_row_count": format_row_count,
        "format_percentage": format_percentage,
        "format_number": format_number,
        "format_limit": lambda fraction: f"{100 * fraction:g}%",
        "format_metric_name": lambda key: _capitalize_initial(format_metric_name(key)),
        "capitalize_initial": _capitalize_initial,
        "pluralize_count": pluralize_count,
        "format_condition": lambda condition, is_exact: format_condition(
            condition, MAX_PRINTED_VALUES, is_exact=is_exact
        ),
        "render_tuning_svg": render_tuning_svg,
    }
    return environment

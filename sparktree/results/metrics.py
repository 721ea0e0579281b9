"""Evaluation metrics, with their JSON and text forms. A metric that is undefined is None."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from sparktree.model.documents import open_document
from sparktree.model.types import Value, from_json, to_json
from sparktree.results.curves import Curve, Cutoff
from sparktree.results.formatting import format_number, format_percentage, format_table, format_value, format_weight
from sparktree.results.periods import Periods, decode_periods, encode_periods
from sparktree.results.sparse_matrix import SparseMatrix

FORMAT = "sparktree-metrics"
FORMAT_VERSION = 4
"""Version 3 has no `capture`, `cutoffs` or flag rates, and neither the intervals nor the expected rates of rules.

Version 2 also has no `positive`, `ks`, `gini`, `effective_rows` or rules' `positive_rate`, and version 1 no
`confusion_entries`.
"""

EVALUATED_ROWS_DESCRIPTION = "the given rows"

_MAX_PRINTED_MATRIX_CLASSES = 12
_MAX_PRINTED_ROWS = 60
_MAX_RARE_RATE = 0.2  # under this positive rate, a useful model need not be more accurate than the majority class

# The keys in metrics.json of the fields of `Curve` and `Cutoff`, in field order.
_CURVE_KEYS = ("flagged", "recall", "false_alarms")
_CUTOFF_KEYS = ("probability", "flag_rate", "precision", "recall")


@dataclass(frozen=True)
class Metrics:
    n_rows: int
    weight: float
    classes: list[Value]  # the model's, then any that only these rows have
    confusion: Sequence[list[float]]  # weight, [actual][predicted]
    accuracy: float
    accuracy_interval: tuple[float, float]  # Wilson's, at 95%
    baseline: float  # the accuracy of always predicting these rows' majority class
    kappa: float | None
    roc_auc: float | None
    pr_auc: float | None
    log_loss: float
    cost: float  # per row
    # support, precision, recall, f1, roc_auc, pr_auc; with importance weights, also effective_rows
    per_class: dict[Value, dict[str, float | None]]
    rules: dict[str, dict[str, Any]] = field(default_factory=dict)  # by id; evaluation/rule_metrics.py has the keys
    by_column: str | None = None
    by: dict[Value | None, "Metrics"] = field(default_factory=dict)
    measured_on: str = EVALUATED_ROWS_DESCRIPTION
    curves: dict[Value, Curve] = field(default_factory=dict)
    periods: Periods | None = None
    ks: float | None = None  # the Kolmogorov-Smirnov statistic: the greatest gap between true and false positive rate
    positive: Value | None = None  # the class of `roc_auc`, `pr_auc`, `ks` and `gini`; None if they are macro averages
    capture: dict[float, float] = field(default_factory=dict)  # the recall of the riskiest fractions of the weight
    cutoffs: list[Cutoff] = field(default_factory=list)

    @property
    def positive_rate(self) -> float | None:
        """The fraction of the weight whose actual class is `positive`."""
        return None if self.positive is None else (self.per_class[self.positive]["support"] or 0.0) / self.weight

    @property
    def flag_rate(self) -> float | None:
        """The fraction of the weight whose predicted class is `positive`."""
        if self.positive is None:
            return None
        index, matrix = self.classes.index(self.positive), self.confusion
        flagged = matrix.sum_column(index) if isinstance(matrix, SparseMatrix) else sum(row[index] for row in matrix)
        return min(flagged / self.weight, 1.0)

    @property
    def precision(self) -> float | None:
        """The precision of the class `positive`."""
        return None if self.positive is None else self.per_class[self.positive]["precision"]

    @property
    def recall(self) -> float | None:
        """The recall of the class `positive`."""
        return None if self.positive is None else self.per_class[self.positive]["recall"]

    @property
    def gini(self) -> float | None:
        """The Gini coefficient, or accuracy ratio."""
        return None if self.roc_auc is None else 2 * self.roc_auc - 1

    def to_dict(self) -> dict[str, Any]:
        """Return the content of metrics.json."""
        return {
            "format": FORMAT,
            "version": FORMAT_VERSION,
            "measured_on": self.measured_on,
            "positive": None if self.positive is None else to_json(self.positive),
            **_encode_group(self),
            "rules": [{"rule_id": rule_id, **rule_metrics} for rule_id, rule_metrics in self.rules.items()],
            "curves": [
                {"class": to_json(value), **dict(zip(_CURVE_KEYS, curve, strict=True))}
                for value, curve in self.curves.items()
            ],
            "cutoffs": [dict(zip(_CUTOFF_KEYS, cutoff, strict=True)) for cutoff in self.cutoffs],
            "periods": self.periods and encode_periods(self.periods),
            "by_column": self.by_column,
            "by": [
                {"value": None if value is None else to_json(value), **_encode_group(group)}
                for value, group in self.by.items()
            ],
        }

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), ensure_ascii=False, allow_nan=False)

    @staticmethod
    def from_json(content: bytes, source: str, label_type: str) -> "Metrics":
        """Return the metrics in `content`, without `by`, which a validation lacks. `source` names the file."""
        with open_document(content, source, FORMAT, FORMAT_VERSION, "Restore it") as stored:
            return Metrics(
                n_rows=stored["n_rows"],
                weight=stored["weight"],
                classes=[from_json(value, label_type) for value in stored["classes"]],
                confusion=stored["confusion"],
                accuracy=stored["accuracy"],
                accuracy_interval=tuple(stored["accuracy_interval"]),
                baseline=stored["baseline"],
                kappa=stored["kappa"],
                roc_auc=stored["roc_auc"],
                pr_auc=stored["pr_auc"],
                log_loss=stored["log_loss"],
                cost=stored["cost"],
                per_class={from_json(entry.pop("class"), label_type): entry for entry in stored["per_class"]},
                rules={entry.pop("rule_id"): entry for entry in stored["rules"]},
                by_column=stored["by_column"],
                measured_on=stored["measured_on"],
                curves={
                    from_json(curve["class"], label_type): Curve(*(curve[key] for key in _CURVE_KEYS))
                    for curve in stored["curves"]
                },
                periods=stored["periods"] and decode_periods(stored["periods"]),
                ks=stored.get("ks"),
                positive=None if stored.get("positive") is None else from_json(stored["positive"], label_type),
                capture={entry["flag_rate"]: entry["recall"] for entry in stored.get("capture", ())},
                cutoffs=[Cutoff(*(entry[key] for key in _CUTOFF_KEYS)) for entry in stored.get("cutoffs", ())],
            )

    def __str__(self) -> str:
        sections = _format_summary(self), _format_cutoffs(self), _format_classes(self), _format_groups(self)
        return "\n\n".join(filter(None, sections))


def compute_effective_row_count(metrics: Metrics, classes: Iterable[Value]) -> float | None:
    """Return the number of unweighted rows that are as precise as the rows of `classes`, by Kish's formula.

    The result is None unless `metrics` have importance weights, and rows of `classes`.
    """
    weight = squared_weight = 0.0
    for value in classes:
        support, effective_rows = (metrics.per_class[value].get(key) for key in ("support", "effective_rows"))
        if support and effective_rows:
            weight += support
            squared_weight += support**2 / effective_rows
    return weight**2 / squared_weight if weight else None


def compute_class_sample_sizes(metrics: Metrics, value: Value, sample_size: float) -> tuple[float, float]:
    """Return the sample sizes of the class `value` and of all other classes.

    With importance weights they are effective row counts. Otherwise they divide `sample_size` in proportion to weight.
    """
    class_metrics = metrics.per_class[value]
    if effective_rows := class_metrics.get("effective_rows"):
        other_classes = (other for other in metrics.classes if other != value)
        return effective_rows, compute_effective_row_count(metrics, other_classes) or 0.0
    class_size = sample_size * (class_metrics["support"] or 0.0) / metrics.weight
    return class_size, max(sample_size - class_size, 0.0)


def get_summary_metrics(metrics: Metrics) -> dict[str, float | None]:
    """Return the `metrics` that the gate and a diff compare, by the names that the gate's options use."""
    return {
        "log_loss": metrics.log_loss,
        "accuracy": metrics.accuracy,
        "kappa": metrics.kappa,
        "roc_auc": metrics.roc_auc,
        "pr_auc": metrics.pr_auc,
        "ks": metrics.ks,
        "gini": metrics.gini,
    }


def _encode_group(metrics: Metrics) -> dict[str, Any]:
    """Return the entries that metrics.json has both for all rows and for each group of `by`."""
    stored = {
        "n_rows": metrics.n_rows,
        "weight": metrics.weight,
        "classes": list(map(to_json, metrics.classes)),
        "confusion": metrics.confusion,
        "accuracy": metrics.accuracy,
        "accuracy_interval": metrics.accuracy_interval,
        "baseline": metrics.baseline,
        "kappa": metrics.kappa,
        "roc_auc": metrics.roc_auc,
        "pr_auc": metrics.pr_auc,
        "ks": metrics.ks,
        "gini": metrics.gini,
        "log_loss": metrics.log_loss,
        "cost": metrics.cost,
        "positive_rate": metrics.positive_rate,
        "flag_rate": metrics.flag_rate,
        "precision": metrics.precision,
        "recall": metrics.recall,
        "capture": [{"flag_rate": fraction, "recall": recall} for fraction, recall in metrics.capture.items()],
        "per_class": [{"class": to_json(value), **entry} for value, entry in metrics.per_class.items()],
    }
    if isinstance(metrics.confusion, SparseMatrix):
        # As dense lists, the groups' matrices could take gigabytes.
        stored |= {"confusion": None, "confusion_entries": metrics.confusion.list_entries()}
    return stored


def _format_summary(metrics: Metrics) -> str:
    """Return the first lines of the printed `metrics`. With a positive class, accuracy comes last."""
    effective_row_count = compute_effective_row_count(metrics, metrics.classes)
    size = f"{metrics.n_rows:,}" + (
        f"; effective sample size {effective_row_count:,.0f}" if effective_row_count else ""
    )
    accuracy = "accuracy {:.2%} (95% interval {:.2%} to {:.2%})".format(metrics.accuracy, *metrics.accuracy_interval)
    if metrics.positive_rate is None or metrics.positive_rate >= _MAX_RARE_RATE:
        accuracy += f"; the majority class scores {metrics.baseline:.2%}"
    scores = {
        "ROC AUC": metrics.roc_auc,
        "KS": metrics.ks,
        "Gini": metrics.gini,
        "PR AUC": metrics.pr_auc,
        "log loss": metrics.log_loss,
    }
    ranking = _format_named_numbers(scores)
    decisions = _format_named_numbers({"kappa": metrics.kappa, "cost per row": metrics.cost})
    if metrics.positive is None:
        return f"On {metrics.measured_on} ({size}): {accuracy}.\n{ranking}, {decisions}"
    name = format_value(metrics.positive)
    lines = [
        f"On {metrics.measured_on} ({size}): the positive class is {name}, "
        f"with a rate of {format_percentage(metrics.positive_rate)}.",
        ranking,
    ]
    if metrics.capture:
        recalls = (f"{fraction:.0%}: {format_percentage(recall)}" for fraction, recall in metrics.capture.items())
        lines.append(f"Positives captured in the riskiest {', '.join(recalls)}")
    if metrics.flag_rate:
        rates = {"Flag rate": metrics.flag_rate, "precision": metrics.precision, "recall": metrics.recall}
        lines.append(_format_named_numbers(rates, format_percentage))
    else:
        lines.append(f"No row is predicted as {name}." + " To flag rows, use a cut-off below." * bool(metrics.cutoffs))
    return "\n".join([*lines, f"Over all classes: {decisions}, {accuracy}."])


def _format_named_numbers(numbers: dict[str, float | None], format_one: Callable[[float], str] = format_number) -> str:
    return ", ".join(f"{name} {format_one(number)}" for name, number in numbers.items() if number is not None)


def _format_cutoffs(metrics: Metrics) -> str:
    rows = [[f">= {probability}", *map(format_percentage, rates)] for probability, *rates in metrics.cutoffs]
    return format_table([["probability", "flag rate", "precision", "recall"], *rows]) if rows else ""


def _format_classes(metrics: Metrics) -> str:
    names = list(map(format_value, metrics.classes))
    rows = [["class", "support", "precision", "recall", "F1"]] + [
        [
            name,
            format_weight(entry["support"] or 0),
            *(format_number(entry[key]) for key in ("precision", "recall", "f1")),
        ]
        for name, entry in zip(names, metrics.per_class.values(), strict=True)
    ]
    if len(names) <= _MAX_PRINTED_MATRIX_CLASSES:
        matrix = [[f"as {name}" for name in names], *([*map(format_weight, row)] for row in metrics.confusion)]
        rows = [[*row, *predicted] for row, predicted in zip(rows, matrix, strict=True)]
    return _format_truncated_table(rows)


def _format_groups(metrics: Metrics) -> str:
    if metrics.by_column is None:
        return ""
    if metrics.positive is None:
        names = ["accuracy", "95% interval", "majority"]
    else:
        names = ["positive rate", "flag rate", "precision", "recall"]
    rows = [[format_value(metrics.by_column), "rows", *names, "ROC AUC", "KS", "Gini", "log loss"]]
    for value, group in metrics.by.items():
        cells = {
            "rows": f"{group.n_rows:,}",
            "accuracy": f"{group.accuracy:.2%}",
            "95% interval": "{:.1%} to {:.1%}".format(*group.accuracy_interval),
            "majority": f"{group.baseline:.2%}",
            "positive rate": format_percentage(group.positive_rate),
            "flag rate": format_percentage(group.flag_rate),
            "precision": format_percentage(group.precision),
            "recall": format_percentage(group.recall),
            "ROC AUC": format_number(group.roc_auc),
            "KS": format_number(group.ks),
            "Gini": format_number(group.gini),
            "log loss": format_number(group.log_loss),
        }
        rows.append(["(missing)" if value is None else format_value(value), *(cells[name] for name in rows[0][1:])])
    return _format_truncated_table(rows)


def _format_truncated_table(rows: list[list[str]]) -> str:
    hidden_count = len(rows) - 1 - _MAX_PRINTED_ROWS
    return format_table(rows[: _MAX_PRINTED_ROWS + 1]) + (
        f"\n({hidden_count:,} more in metrics.json)" if hidden_count > 0 else ""
    )

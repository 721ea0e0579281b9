"""The result of `explain`: each attribute's split scores at one node. Runs on the driver."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from sparktree.model.types import Value
from sparktree.results.formatting import format_number, format_table, format_value, format_weight

_MAX_PRINTED_BRANCHES = 30


class AttributeScore(NamedTuple):
    """The best split on one attribute. The scores are None if the attribute has no valid split."""

    attribute: str
    split_description: str = ""
    entropy: float | None = None  # the node's entropy minus the gain
    gain: float | None = None
    split_info: float | None = None
    gain_ratio: float | None = None
    weighted_gain: float | None = None  # this and the next are C4.5-W's scores
    weighted_gain_ratio: float | None = None
    outcome: str = "no test"  # or "chosen", "under the average gain" or ""


@dataclass(frozen=True)
class NodeExplanation:
    node: int
    path: list[str]  # the conditions that lead to it
    class_weights: dict[Value, float]  # the weight per class of the rows that reach it, as growth weighs them
    training_weight: float  # of the rows that reached it in training
    entropy: float
    average_gain: float | None  # None under ID3, which does not use it
    attribute_scores: list[AttributeScore]  # in the order of the columns
    branches: dict[int, str]  # each child's number, and its condition
    split_info_offset: float = 0.0  # which the selection adds to each split information
    has_importance_weights: bool = False  # then `training_weight` includes them, and `class_weights` does not
    constraint_note: str = ""  # a sentence on a constraint that can overrule the scores

    def rows(self) -> list[dict[str, Any]]:
        """Return the scores of each attribute, as rows for a DataFrame."""
        return [
            {
                "attribute": score.attribute,
                "test": score.split_description,
                "entropy": score.entropy,
                "gain": score.gain,
                "split_information": score.split_info,
                "gain_ratio": score.gain_ratio,
                "weighted_gain": score.weighted_gain,
                "weighted_ratio": score.weighted_gain_ratio,
                "outcome": score.outcome,
            }
            for score in self.attribute_scores
        ]

    def to_dict(self) -> dict[str, Any]:
        """Return what `sparktree explain --json` prints."""
        return {
            "node": self.node,
            "path": self.path,
            "counts": [{"class": value, "weight": weight} for value, weight in self.class_weights.items()],
            "training_weight": self.training_weight,
            "entropy": self.entropy,
            "average_gain": self.average_gain,
            "competitors": self.rows(),
            "branches": self.branches,
        }

    def __str__(self) -> str:
        weight = sum(self.class_weights.values())
        classes = ", ".join(
            f"{format_value(value)} {format_weight(class_weight)}"
            for value, class_weight in self.class_weights.items()
            if class_weight
        )
        average = "" if self.average_gain is None else f", average gain {self.average_gain:.4f}"
        lines = [
            f"Node {self.node}: {' AND '.join(self.path) or 'the root'}",
            f"Weight {format_weight(weight)} ({classes}), entropy {self.entropy:.4f}{average}",
        ]
        if self.has_importance_weights:
            lines.append("Each row counts once here, because importance weights do not affect the splits.")
        elif abs(weight - self.training_weight) > 1e-3 * self.training_weight:
            lines.append(
                f"In training it weighed {format_weight(self.training_weight)}, "
                "so its split was chosen on different scores."
            )
        metric_count = 6 if any(score.weighted_gain is not None for score in self.attribute_scores) else 4
        headings = ["entropy", "gain", "split info", "gain ratio", "gain W", "ratio W"][:metric_count]
        rows = [
            [
                format_value(score.attribute),
                score.split_description,
                *map(format_number, score[2:8][:metric_count]),
                score.outcome,
            ]
            for score in self.attribute_scores
        ]
        table = format_table([["attribute", "test", *headings, ""], *rows], (0, 1, metric_count + 2))
        if self.split_info_offset:
            gain_name = "gain W" if "gain W" in headings else "gain"
            table += f"\nThe split is selected by {gain_name} / (split info + {self.split_info_offset:g})."
        if self.constraint_note:
            table += f"\n{self.constraint_note}"
        branches = [f"Node {child}: {text}" for child, text in self.branches.items()]
        if (hidden_count := len(branches) - _MAX_PRINTED_BRANCHES) > 0:
            branches[_MAX_PRINTED_BRANCHES:] = [f"({hidden_count:,} more, up to node {max(self.branches)})"]
        return "\n".join([*lines, "", table, "", *(branches or ["It is a leaf."])])

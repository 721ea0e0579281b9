"""The result of `tune`: the metrics of each candidate, and which is best. Runs on the driver."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from sparktree.results.formatting import format_number, format_table

_MAX_PRINTED_CANDIDATES = 40


class TuningCandidate(NamedTuple):
    algorithm: str
    w: float | dict[str, float] | None
    grid_options: dict[str, Any]  # its values of the grid's other options
    mean_leaf_count: float  # the mean over the folds
    error_rate: float
    log_loss: float
    roc_auc: float | None
    loss: float  # the selection criterion
    standard_error: float  # of the difference between its loss and that of the best searched candidate with W = 0

    @property
    def w_text(self) -> str:
        if isinstance(self.w, dict):
            return " ".join(f"{name}={w:g}" for name, w in self.w.items())
        return "" if self.w is None else f"{self.w:g}"


@dataclass(frozen=True)
class TuningResult:
    """`candidates` has the searched candidates, and then the reference algorithms, which are never chosen."""

    candidates: list[TuningCandidate]
    searched_count: int
    loss_name: str
    measured_on: str
    best_zero_w_index: int  # the best searched candidates, as indices into `candidates`
    best_nonzero_w_index: int | None
    best_index: int
    is_w_significant: bool  # whether the best nonzero W beats W = 0 by more than sampling noise
    verdict: str

    @property
    def is_auto(self) -> bool:
        """Whether the search was under the algorithm auto, rather than among C4.5 and C4.5-W."""
        return self.candidates[0].algorithm == "auto"

    @property
    def searched_candidates(self) -> list[TuningCandidate]:
        return self.candidates[: self.searched_count]

    @property
    def best_c45_index(self) -> int | None:
        return self._find_algorithm_index("c45") if self.is_auto else self.best_zero_w_index

    @property
    def best_c45w_index(self) -> int | None:
        return self._find_algorithm_index("c45w") if self.is_auto else self.best_nonzero_w_index

    @property
    def id3_index(self) -> int | None:
        return self._find_algorithm_index("id3")

    def _find_algorithm_index(self, algorithm: str) -> int | None:
        return next((i for i, candidate in enumerate(self.candidates) if candidate.algorithm == algorithm), None)

    def rows(self) -> list[dict[str, Any]]:
        """Return the options and metrics of each candidate, as rows for a DataFrame."""
        option_names = dict.fromkeys(name for candidate in self.candidates for name in candidate.grid_options)
        return [
            {
                "algorithm": candidate.algorithm,
                "w": candidate.w,
                **{name: candidate.grid_options.get(name) for name in option_names},
                "n_leaves": candidate.mean_leaf_count,
                "error": candidate.error_rate,
                "log_loss": candidate.log_loss,
                "roc_auc": candidate.roc_auc,
                "loss": candidate.loss,
                "standard_error": candidate.standard_error,
                "chosen": index == self.best_index,
            }
            for index, candidate in enumerate(self.candidates)
        ]

    def __str__(self) -> str:
        descriptions = {
            self.best_zero_w_index: "best with W = 0" if self.is_auto else "best C4.5",
            self.best_nonzero_w_index: "best with W < 0" if self.is_auto else "best C4.5-W",
        }
        key_indices = {*descriptions, self.best_index, *range(self.searched_count, len(self.candidates))}
        option_names = list(self.candidates[0].grid_options)
        rows = [["algorithm", "w", *option_names, "leaves", "error", "log loss", "ROC AUC", "cost", ""]]
        for index, candidate in enumerate(self.candidates):
            if len(self.candidates) <= _MAX_PRINTED_CANDIDATES or index in key_indices:
                notes = [descriptions[index]] if index in descriptions else []
                rows.append(
                    [
                        candidate.algorithm,
                        candidate.w_text,
                        *(
                            "" if value is None else str(value)
                            for value in map(candidate.grid_options.get, option_names)
                        ),
                        f"{candidate.mean_leaf_count:,.0f}",
                        f"{candidate.error_rate:.2%}",
                        *map(format_number, (candidate.log_loss, candidate.roc_auc, candidate.loss)),
                        ", ".join([*notes, "chosen"] if index == self.best_index else notes),
                    ]
                )
        if self.loss_name != "cost":
            rows = [[*row[:-2], row[-1]] for row in rows]
        return f"On {self.measured_on}:\n{format_table(rows, (0, len(rows[0]) - 1))}\n\n{self.verdict}"

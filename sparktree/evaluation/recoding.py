"""Detects an attribute that was rescaled or recoded. Runs on the driver.

A change of population shifts an attribute's distribution but keeps its meaning, so undoing the shift does not help the
model. After a change of unit or of codes, it restores the model's log loss.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import combinations

import numpy as np

from sparktree.evaluation.comparison import AttributeRemapping, ModelInput, PairedLosses
from sparktree.model.schema import Column
from sparktree.model.types import to_text
from sparktree.options import RetrainingOptions
from sparktree.results.column_checks import ColumnChange
from sparktree.results.gate import INPUT_CHECK_Z_SCORE, format_rejection
from sparktree.results.model_diff import compute_cumulative_fraction, get_quantiles

_MAX_SWAPPED_VALUES = 6
_MIN_RESTORED_FRACTION = 0.85  # of the rise in log loss


def check_recoding(
    changes: Sequence[ColumnChange],
    baseline_model: ModelInput,
    recorded_loss: float,
    compute_losses: Callable[[list[ModelInput]], PairedLosses | None],
    options: RetrainingOptions,
) -> Iterator[str]:
    """Yield a rejection reason if remapping a column in `changes` restores `baseline_model` to `recorded_loss`."""
    columns = {column.name: column for column in baseline_model.predictor.input_columns}
    repairs = [repair for change in changes for repair in _propose_repairs(columns[change.name], change, options)]
    if not repairs or options.max_shift >= 1:
        return
    losses = compute_losses(
        [*(baseline_model._replace(remapping=remapping) for remapping, _ in repairs), baseline_model]
    )
    assert losses
    best_index, loss = int(np.argmin(losses.means[:-1])), losses.means[-1]
    gain, standard_error = loss - losses.means[best_index], losses.standard_errors[best_index]
    # The test requires one more standard deviation, because the best of many repairs is chosen.
    is_significant = gain > (INPUT_CHECK_Z_SCORE + 1) * standard_error
    if is_significant and gain + 2 * standard_error > _MIN_RESTORED_FRACTION * (loss - recorded_loss):
        remapping, description = repairs[best_index]
        cause = (
            f"Column {remapping.name!r} looks rescaled or recoded: the current model's log loss has risen from "
            f"{recorded_loss:.4f} to {loss:.4f}, and is {losses.means[best_index]:.4f} once {description}"
        )
        yield format_rejection(cause, "max_shift", options)


def _propose_repairs(
    column: Column, change: ColumnChange, options: RetrainingOptions
) -> Iterator[tuple[AttributeRemapping, str]]:
    """Yield remappings of `column` that would undo a change of unit or of codes, each with a description."""
    if change.is_seasonal:  # in a season that the model never saw, any other values may suit it better
        return
    if column.is_nominal:
        codes = np.arange(column.value_count + 1.0)  # the last code is for unseen values
        fractions = [
            change.old_distribution.get("values", {}).get(to_text(value), 0.0) for value in column.values or ()
        ]
        for pair in combinations(np.argsort(fractions, kind="stable")[-_MAX_SWAPPED_VALUES:].tolist(), 2):
            swapped_codes = codes.copy()
            swapped_codes[list(pair)] = pair[::-1]
            yield AttributeRemapping(column.name, codes, swapped_codes), "two of its values are swapped"
    elif change.is_numeric and column.transform.integer_origin is None:
        edges = np.array(change.new_distribution["edges"])
        rank_sums = compute_cumulative_fraction(change.new_distribution, edges) + change.new_distribution["below"]
        mid_ranks = rank_sums / 2 / (1 - change.new_distribution["missing"])
        reversed_edges = get_quantiles(change.old_distribution, 1 - mid_ranks)
        yield AttributeRemapping(column.name, edges, reversed_edges), "its order is reversed"
        if change.ks_distance > options.max_shift / 2:  # the restored loss is the other half of the evidence
            restored_edges = get_quantiles(change.old_distribution, mid_ranks)
            yield AttributeRemapping(column.name, edges, restored_edges), "it is mapped back to its former quantiles"

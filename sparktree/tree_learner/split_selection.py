"""Selection of a large node's split from its attributes' split candidates. Runs on the driver.

An inexact attribute is evaluated exactly, by another pass, unless its bounds prove that it cannot change the selection.
"""

import numpy as np

from sparktree.arrays import Array
from sparktree.kernels.best_split import create_split
from sparktree.kernels.criteria import INVALID_GAIN, choose_attribute, sum_weights
from sparktree.kernels.numeric_split import propose_best_threshold
from sparktree.tree_learner.context import TrainingContext
from sparktree.tree_learner.exact_splits import BalancedThreshold, ScanResult
from sparktree.tree_learner.split_bounds import SplitCandidate, score_missingness

# Attributes whose upper bound reaches this fraction of the likely best gain are evaluated too, to save another pass.
_NEAR_BEST_FACTOR = 0.98


class SplitSelector:
    """The scores of all attributes at one node. The score arrays have shape (attribute_count,)."""

    def __init__(self, context: TrainingContext, class_weights: Array, candidates: list[SplitCandidate]) -> None:
        self._context = context
        self.class_weights, self.total_weight = class_weights, float(class_weights.sum())
        self.histograms = [candidate.histogram for candidate in candidates]
        self.splits = [candidate.split for candidate in candidates]  # SPLIT records
        self.gains = np.array([split["gain"] for split in self.splits])
        self.split_infos = np.array([split["split_info"] for split in self.splits])
        self._gain_lower_bounds = np.array([candidate.gain_lower_bound for candidate in candidates])
        self._lower_bound_split_infos = np.array([candidate.lower_bound_split_info for candidate in candidates])
        self._is_inexact = np.array([candidate.is_inexact for candidate in candidates])
        self.category_branches = [candidate.category_branches for candidate in candidates]

    def set_exact_split(self, attribute_index: int, scan_results: list[list[ScanResult]]) -> None:
        """Replace the bounds of `attribute_index` by its exact score, given its ranges' `scan_results` in order."""
        histogram, attribute = self.histograms[attribute_index], self._context.attribute_params[attribute_index]
        split = self.splits[attribute_index] = score_missingness(self._context, attribute_index, histogram)
        known_class_weights, placements = histogram.list_missing_placements(attribute["learns_missing_branch"])
        for placement, range_results in zip(placements, zip(*scan_results, strict=True), strict=True):
            candidates = np.ascontiguousarray(np.hstack([range_candidates for _, range_candidates in range_results]))
            propose_best_threshold(
                split,
                candidates,
                candidates.shape[1],
                sum(threshold_count for threshold_count, _ in range_results),
                placement.missing_branch,
                int(histogram.row_counts.sum()),
                known_class_weights,
                self.total_weight,
                attribute["gain_exponent"],
                self._context.params,
            )
        self.gains[attribute_index], self.split_infos[attribute_index] = split["gain"], split["split_info"]
        self._gain_lower_bounds[attribute_index], self._is_inexact[attribute_index] = self.gains[attribute_index], False

    def set_balanced_split(self, attribute_index: int, threshold: BalancedThreshold) -> None:
        """Give `attribute_index` a split without gain at `threshold`. A nominal attribute is divided by its codes."""
        histogram, attribute = self.histograms[attribute_index], self._context.attribute_params[attribute_index]
        split = self.splits[attribute_index] = create_split()
        _, placements = histogram.list_missing_placements(attribute["learns_missing_branch"])
        split["gain"], split["missing_branch"] = 0.0, placements[-1].missing_branch
        if attribute["is_nominal"]:
            codes = histogram.min_values.astype(np.int32)
            self.category_branches[attribute_index] = 2 * codes + (codes > threshold.lower_value)
            split["category_count"] = len(codes)
        else:
            _, split["lower_value"], split["upper_value"], split["left_weight"] = threshold

    def get_inexact_attributes(self) -> list[int]:
        return np.flatnonzero(self._is_inexact).tolist()

    def select_attributes_to_evaluate(self) -> list[int]:
        """Return the attributes to evaluate exactly next. Once there are none, `select_best_attribute` is exact."""
        inexact_attributes = self.get_inexact_attributes()
        if not inexact_attributes or self._context.params.uses_running_best:
            return inexact_attributes  # the bounds apply to the true maximum, which J48's running best may not select
        min_average, max_average = self._bound_average_gain()
        if min_average <= 0 and self._context.params.uses_gain_ratio:
            return inexact_attributes

        # Lower the best attribute's score to about its lower bound, until the best is exact or already lowered.
        gains, split_infos, selected_attributes = self.gains.copy(), self.split_infos.copy(), []
        while (
            (best_attribute := self._select_attribute(gains, split_infos, min_average, min_average)) >= 0
            and self._is_inexact[best_attribute]
            and best_attribute not in selected_attributes
        ):
            selected_attributes.append(best_attribute)
            lower_bound = self._gain_lower_bounds[best_attribute]
            gains[best_attribute] = lower_bound * _NEAR_BEST_FACTOR if lower_bound != INVALID_GAIN else INVALID_GAIN
            split_infos[best_attribute] = self._lower_bound_split_infos[best_attribute]
        if all(
            self._select_attribute(gains, split_infos, required_gain, max_average) == best_attribute
            for required_gain in (max_average, min_average)
        ):
            return selected_attributes
        return inexact_attributes  # the selection depends on the average gain, which depends on every attribute

    def select_best_attribute(self) -> int:
        """Return the index of the attribute to split on, or -1 if the node is a leaf."""
        min_average, _ = self._bound_average_gain()
        return self._select_attribute(self.gains, self.split_infos, min_average, min_average)

    def _select_attribute(self, gains: Array, split_infos: Array, required_gain: float, average_gain: float) -> int:
        return choose_attribute(
            gains,
            split_infos,
            self._context.attribute_params,
            required_gain,
            average_gain,
            self.total_weight,
            self._context.params,
            np.empty(len(gains)),  # scratch buffer
        )

    def _bound_average_gain(self) -> tuple[float, float]:
        """Return lower and upper bounds on the average gain, or `INVALID_GAIN` twice if no gain is certainly valid."""
        is_averaged = self._context.attribute_params["is_in_average_gain"]
        is_valid = is_averaged & (self._gain_lower_bounds != INVALID_GAIN)
        uncertain_gains = np.sort(self.gains[is_averaged & ~is_valid & (self.gains != INVALID_GAIN)])[::-1]
        if not is_valid.any():
            return INVALID_GAIN, INVALID_GAIN
        # Summed in the same order as in `compute_average_gain`, so that exact scores give an identical average.
        min_average = sum_weights(self._gain_lower_bounds[is_valid]) / (is_valid.sum() + len(uncertain_gains))
        gain_sums = sum_weights(self.gains[is_valid]) + np.concatenate([[0.0], np.cumsum(uncertain_gains)])
        return float(min_average), float((gain_sums / (is_valid.sum() + np.arange(len(gain_sums)))).max())

"""Derives the training context and the histogram layout from the options. Runs on the driver."""

from dataclasses import replace
from statistics import NormalDist

import numpy as np

from sparktree.dataset.option_resolution import resolve_option_names
from sparktree.dataset.summaries import ColumnSummary, NumericSummary
from sparktree.kernels.criteria import ATTRIBUTE_PARAMS, TreeParams
from sparktree.model.schema import Column
from sparktree.model.tree import EPSILON
from sparktree.options import UNLIMITED, TrainingOptions
from sparktree.preprocessing.fit import PreprocessedDataset
from sparktree.preprocessing.statistics import WeightScale
from sparktree.tree_learner.context import TrainingContext
from sparktree.tree_learner.histogram import HistogramLayout, build_layout_from_sketches
from sparktree.tree_learner.objective import Objective
from sparktree.tree_learner.weight_types import count_instances, has_importance_weights

MIN_ROW_FRACTION = 0.01
"""The smallest fraction of a row with a missing value that is sent down a branch other than the heaviest."""

BIAS_CORRECTION_VALUE_COUNT = 50
"""The gain of an attribute with more values than this is corrected for its bias."""

AUTO_SPLIT_INFO_OFFSET = 0.5
"""The plain gain ratio prefers splits that separate a few rows of a large node, whose effect is mostly noise."""

_C45_AVERAGE_GAIN_TOLERANCE = 1e-3  # auto has none: for a rare class, this exceeds most gains
_MIN_BRANCH_FRACTION = 0.1
_MIN_BRANCH_WEIGHT_CAP = 25.0
_J48_MIN_VALUE_GAP = 1e-5
_HIGH_CARDINALITY_FRACTION = 0.3  # an attribute with this many values per row is excluded from the average gain


def build_training_context(
    preprocessed: PreprocessedDataset, options: TrainingOptions, objective: Objective
) -> TrainingContext:
    """Return the context for growing a tree on `preprocessed` with `options` and `objective`."""
    schema, weight_scale = preprocessed.schema, preprocessed.weight_scale
    if has_importance_weights(preprocessed, options):  # they add no evidence, so each row counts once
        weight_scale = WeightScale.from_total(weight_scale.label_index, None, preprocessed.totals.labelled_row_count)
    attribute_params = _build_attribute_params(schema.attributes, count_instances(preprocessed, options), options)
    attributes = tuple(
        replace(column, has_missing_values=bool(is_learned and summary.known_count < preprocessed.totals.row_count))
        if column.transform.fill_value is None
        else column
        for column, summary, is_learned in zip(
            schema.attributes, preprocessed.summaries, attribute_params["learns_missing_branch"], strict=True
        )
    )
    return TrainingContext(
        schema=replace(schema, attributes=attributes),
        attribute_params=attribute_params,
        params=_build_tree_params(options, weight_scale, objective.is_ranking),
        row_count=preprocessed.totals.labelled_row_count,
        instance_count=count_instances(preprocessed, options, labelled_only=True),
        varying_attribute_count=sum(
            _is_varying(summary, preprocessed.totals.row_count) for summary in preprocessed.summaries
        ),
        weight_scale=weight_scale.factor,
        pruning="mdl"
        if options.prune == "mdl"
        else "ranking"
        if objective.is_ranking and options.algorithm != "auto"
        else "pessimistic",
        class_weights=objective.class_weights,
    )


def _is_varying(summary: ColumnSummary, row_count: int) -> bool:
    """Return whether the column of `summary` has two distinct values in `row_count` rows, counting missing as one."""
    has_two_values = (
        summary.min_value < summary.max_value if isinstance(summary, NumericSummary) else len(summary.values) > 1
    )
    return has_two_values or 0 < summary.known_count < row_count


def build_reweighting_context(
    preprocessed: PreprocessedDataset, options: TrainingOptions, context: TrainingContext
) -> TrainingContext | None:
    """Return `context` with the importance weights that growth ignores, or None if `preprocessed` has none."""
    if not has_importance_weights(preprocessed, options):
        return None
    weight_scale = preprocessed.weight_scale
    params = context.params._replace(weight_resolution=weight_scale.resolution)
    return replace(context, params=params, weight_scale=weight_scale.factor, class_weights=None)


def build_histogram_layout(preprocessed: PreprocessedDataset, context: TrainingContext) -> HistogramLayout:
    """Return a layout with a bin per nominal value, and quantile bins for each numeric attribute of `preprocessed`."""
    sketches = {
        attribute_index: summary.quantile_sketch
        for attribute_index, summary in enumerate(preprocessed.summaries)
        if isinstance(summary, NumericSummary) and not preprocessed.schema.attributes[attribute_index].is_nominal
    }
    return build_layout_from_sketches(context, sketches)


def _build_attribute_params(columns: tuple[Column, ...], row_count: float, options: TrainingOptions) -> np.ndarray:
    """Return an `ATTRIBUTE_PARAMS` record for each of `columns`."""
    options = resolve_option_names(options, (column.name for column in columns))
    params = np.zeros(len(columns), ATTRIBUTE_PARAMS)
    params["is_nominal"] = [column.is_nominal for column in columns]
    params["branch_count"] = [column.value_count if column.is_nominal else 2 for column in columns]
    params["gain_exponent"] = [1 - options.get_attribute_w(column.name) for column in columns]
    params["learns_missing_branch"] = [options.learns_missing_branch(column.name) for column in columns]
    params["allows_subset_split"] = (options.group_values is not False) & (params["branch_count"] > 2)
    is_multiway = params["is_nominal"] & ~params["allows_subset_split"]
    fits_max_leaves = params["branch_count"] <= max(options.max_leaves or UNLIMITED, 2)
    params["allows_multiway_split"] = (
        is_multiway | params["is_nominal"] & (not options.group_values)
    ) & fits_max_leaves
    is_high_cardinality = is_multiway & (_HIGH_CARDINALITY_FRACTION * row_count - params["branch_count"] < EPSILON)
    params["is_in_average_gain"] = ~is_high_cardinality | is_high_cardinality.all()
    corrects_bias = options.algorithm != "id3" and not options.compat
    params["needs_bias_correction"] = corrects_bias & (params["branch_count"] > BIAS_CORRECTION_VALUE_COUNT)
    return params


def _build_tree_params(options: TrainingOptions, weight_scale: WeightScale, is_ranking: bool) -> TreeParams:
    """Return the kernels' parameters for `options`."""
    is_c45, is_auto, is_j48 = options.algorithm != "id3", options.algorithm == "auto", options.compat == "j48"
    confidence = np.float32(options.confidence)
    return TreeParams(
        uses_gain_ratio=is_c45,
        uses_mdl_penalty=is_c45,
        average_gain_tolerance=0.0 if is_auto else _C45_AVERAGE_GAIN_TOLERANCE,
        split_info_offset=AUTO_SPLIT_INFO_OFFSET if is_auto else 0.0,
        selects_threshold_by_ratio=options.threshold_by == "ratio",
        min_cases=float(options.min_cases),
        max_depth=UNLIMITED if options.max_depth is None else options.max_depth,
        min_branch_fraction=_MIN_BRANCH_FRACTION if is_c45 else 0.0,
        min_branch_weight_cap=_MIN_BRANCH_WEIGHT_CAP
        if is_j48
        else max(_MIN_BRANCH_WEIGHT_CAP, float(options.min_cases)),
        requires_min_row_count=is_j48,
        min_value_gap=_J48_MIN_VALUE_GAP if is_j48 else 0.0,
        uses_running_best=is_j48,
        min_row_fraction=0.0 if is_j48 else MIN_ROW_FRACTION,
        weight_resolution=weight_scale.resolution,
        min_gain=options.min_gain,
        min_node_loss=0.0,
        is_ranking=is_ranking,
        should_collapse=(is_c45 or options.prune != "none") and not is_ranking and options.prune != "mdl",
        should_prune=options.prune in ("pessimistic", "mdl"),
        confidence=float(confidence),
        z_score=NormalDist().inv_cdf(float(np.float32(1) - confidence)),
        max_raising_rows=0 if is_ranking or options.prune == "mdl" else options.raising_rows,
        counts_raising_rows_by_weight=weight_scale.factor == 1 and not is_j48,
    )

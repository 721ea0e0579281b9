"""Tests that each optimization of the tree learner agrees with a naive implementation."""

from itertools import pairwise

import numba
import numpy as np
import pyarrow as pa
import pytest

import sparktree
from benchmarks.generate import generate_table
from sparktree.dataset.blocks import BlockEncoding, encode_blocks, get_block_row_limit
from sparktree.dataset.sketches import QuantileSketch
from sparktree.kernels import tangents
from sparktree.kernels.binning import build_bin_lookup_table, find_bins
from sparktree.kernels.sorted_columns import MISSING_RANK, POSITION_MASK, RANK_SHIFT, build_sorted_column
from sparktree.local.dataset import LocalDataset
from sparktree.tree_learner import split_selection, subtree_shuffle
from sparktree.tree_learner.subtree_shuffle import OpenNode

RNG = np.random.default_rng(0)
EXTREMES = [-np.inf, np.inf, 0.0, 5e-324, -5e-324, 1.7e308, -1.7e308, np.nan]
COLUMNS = {
    "normal": RNG.standard_normal(5000),
    "repeated": RNG.integers(-3, 4, 5000) / 10,
    "extremes": RNG.choice(EXTREMES, 5000),
    "a few close together": np.append(np.repeat(RNG.random(1500), 3) + RNG.random(4500) * 1e-15, EXTREMES),
    "all close together": np.append(1 + RNG.integers(2000, size=5000) * 2.0**-52, EXTREMES),
    "codes": RNG.choice([0, 1, 7, 1023, np.nan], 5000),
    "codes and one too large": np.append(RNG.integers(5, size=500), 1024.0),
    "codes and one negative": np.append(RNG.integers(5, size=500), -1.0),
    "codes and one fraction": np.append(RNG.integers(5, size=500), 2.5),
    "amounts": RNG.lognormal(sigma=4, size=5000),
    "times and zeros": RNG.integers(1.7e15, 1.8e15, 5000) * (RNG.random(5000) > 0.2) * 1.0,
    "missing": np.full(9, np.nan),
    "one": np.ones(1),
}


@pytest.mark.parametrize("name", COLUMNS)
def test_sorted_column_is_ordered_and_ranked_by_value(name):
    values = COLUMNS[name]
    build_sorted_column(values, np.zeros(len(values)), sorted_column := np.empty(len(values), np.int64))
    row_indices = sorted_column & POSITION_MASK
    assert sorted(row_indices) == list(range(len(values)))
    np.testing.assert_array_equal(values[row_indices], np.sort(values))
    expected_ranks = np.where(np.isnan(values), MISSING_RANK, np.searchsorted(np.unique(values), values))
    np.testing.assert_array_equal(sorted_column >> RANK_SHIFT, expected_ranks[row_indices])


@pytest.mark.parametrize("edge_count", [0, 1, 3, 250])
@pytest.mark.parametrize("name", COLUMNS)
def test_bin_lookup_matches_binary_search(name, edge_count):
    edges = np.unique(COLUMNS[name][:edge_count])
    edges = edges[~np.isnan(edges)]
    values = np.concatenate([*COLUMNS.values(), np.nextafter(edges, -np.inf), np.nextafter(edges, np.inf)])
    find_bins(values, build_bin_lookup_table(edges), actual := np.empty(len(values), np.uint32))
    np.testing.assert_array_equal(actual, np.where(np.isnan(values), len(edges) + 1, np.searchsorted(edges, values)))


def test_blocks_are_full_and_keep_every_row_for_uneven_batches():
    size = get_block_row_limit(1)
    table = pa.table({"x": np.arange(3 * size + 5)})
    batches = [table[start:end].to_batches()[0] for start, end in pairwise([0, 9, size, 3 * size + 1, len(table)])]
    blocks = list(encode_blocks(batches, BlockEncoding([0], [False], [])))
    assert [block.row_count for block in blocks] == [size, size, size, 5]
    np.testing.assert_array_equal(np.concatenate([block.columns[0] for block in blocks]), table["x"])


@pytest.mark.parametrize("seed", range(60))
def test_candidate_range_contains_the_best_threshold(seed):
    """The class distribution varies slightly and only in a few ranges, so many distant thresholds nearly tie."""
    rng = np.random.default_rng(seed)
    row_count, class_count = rng.choice([3000, 20_000]), rng.choice([2, 3, 4, 6])
    x = np.sort(rng.integers(rng.choice([7, 300, 10**9]), size=row_count)) * 1.0
    y = rng.integers(class_count, size=row_count)
    for start in rng.integers(row_count, size=seed % 4):
        y[start : start + rng.choice([10, 60, 400])][::3] = 0
    weights = np.ceil(8 * rng.lognormal(sigma=1, size=row_count)) / 8 if seed % 3 else np.ones(row_count)

    def compute_weighted_entropy(counts):
        return -(counts * np.log2(np.maximum(counts, 1e-300) / counts.sum(axis=1, keepdims=True))).sum(axis=1)

    left_weights = np.cumsum(np.eye(class_count)[y] * weights[:, None], axis=0)
    candidates = np.flatnonzero(x[1:] > x[:-1])
    candidates = candidates[
        np.minimum(left_weights[candidates].sum(axis=1), (left_weights[-1] - left_weights[candidates]).sum(axis=1)) >= 1
    ]
    best_index = candidates[
        np.argmin(
            compute_weighted_entropy(left_weights[candidates])
            + compute_weighted_entropy(left_weights[-1] - left_weights[candidates])
        )
    ]
    table = pa.table({"x": x, "w": weights, "y": y})
    model = sparktree.train(table, "y", weight="w", keep=["x"], algorithm="id3", max_depth=1, subtree_rows=row_count)
    assert model.to_dict()["threshold"] == x[best_index]


def test_merged_sketch_ranks_are_accurate_in_the_tails():
    values = np.random.default_rng(1).lognormal(sigma=3, size=600_000)
    merged = QuantileSketch.merge_sketches(
        [QuantileSketch.from_sorted_values(np.sort(part)) for part in np.array_split(values, 9)]
    )
    expected = np.array([1, 20, 500, 300_000, 599_500, 599_980, 600_000])
    actual = np.searchsorted(np.sort(values), merged.get_values_at_ranks(expected), side="right")
    assert (abs(actual - expected) <= np.minimum(0.5 * np.minimum(expected, 600_000 - expected), 1000)).all()


@pytest.mark.parametrize("options", [{}, {"algorithm": "c45w"}, {"threshold_by": "ratio"}, {"algorithm": "id3"}])
@pytest.mark.parametrize(
    "shape", [{"missing": 0.1}, {"classes": ("yes", "no"), "positives": 0.02}, {"classes": tuple("abcdefg")}]
)
def test_gain_bounds_hold_and_exclude_most_attributes(monkeypatch, shape, options):
    """Evaluate every attribute exactly, and compare its score with its earlier bounds."""
    select_attributes = split_selection.SplitSelector.select_attributes_to_evaluate
    set_exact_split = split_selection.SplitSelector.set_exact_split
    evaluated_fractions = []

    def select_all_attributes(selector):
        if inexact_attributes := selector.get_inexact_attributes():
            evaluated_fractions.append(len(select_attributes(selector)) / len(inexact_attributes))
        return inexact_attributes

    def set_split_and_check_bounds(selector, index, scan_results):
        lower_bound, upper_bound = selector._gain_lower_bounds[index], selector.gains[index]
        bound_split_info = selector.split_infos[index]
        set_exact_split(selector, index, scan_results)
        gain, split_info = selector.gains[index], selector.split_infos[index]
        assert lower_bound <= gain <= upper_bound
        if gain > 0:
            exponent = selector._context.attribute_params[index]["gain_exponent"]
            assert gain**exponent / split_info <= upper_bound**exponent / bound_split_info

    table = generate_table(20_000, seed=4, **shape)
    expected = sparktree.train(table, "label", max_depth=2, subtree_rows=0, prune="none", **options)
    monkeypatch.setattr(split_selection.SplitSelector, "select_attributes_to_evaluate", select_all_attributes)
    monkeypatch.setattr(split_selection.SplitSelector, "set_exact_split", set_split_and_check_bounds)
    actual = sparktree.train(table, "label", max_depth=2, subtree_rows=0, prune="none", **options)
    assert actual.to_dict() == expected.to_dict()
    assert "threshold_by" in options or min(evaluated_fractions) < 0.5


@pytest.mark.parametrize("scale", [1e-3, 1e12])
def test_best_threshold_is_found_at_any_weight_scale(scale):
    rng = np.random.default_rng(2)
    x, weights = np.arange(3000.0), scale * rng.lognormal(sigma=2, size=3000)
    y = rng.random(3000) < 0.3 + x / 10_000

    def compute_weighted_entropy(*counts):
        return -sum(count * np.log2(np.maximum(count, 1e-300) / sum(counts)) for count in counts)

    positives, negatives = np.cumsum(weights * y), np.cumsum(weights * ~y)
    best_index = np.argmin(
        compute_weighted_entropy(positives[:-1], negatives[:-1])
        + compute_weighted_entropy(positives[-1] - positives[:-1], negatives[-1] - negatives[:-1])
    )
    model = sparktree.train(pa.table({"x": x, "w": weights, "y": y}), "y", weight="w", algorithm="id3", max_depth=1)
    assert model.to_dict()["threshold"] == best_index


def test_small_table_skips_level_wise_growth_when_level_cost_is_high(monkeypatch, caplog):
    table = generate_table(60_000, seed=3)
    for level_cost, is_level_wise in ((0, True), (4_000_000, False)):
        monkeypatch.setattr(LocalDataset, "level_cost", level_cost)
        caplog.clear()
        with caplog.at_level("INFO", "sparktree"):
            sparktree.train(table, "label", max_depth=3)
        assert ("Level 0" in caplog.text) == is_level_wise


@pytest.mark.parametrize("core_count", [2, 16])
def test_node_partitions_are_balanced_and_within_the_row_limit(core_count):
    node_row_counts = np.random.default_rng(3).integers(1000, 900_000, 120)
    partition_indices = subtree_shuffle._partition_nodes(
        [OpenNode(i, 5, row_count) for i, row_count in enumerate(node_row_counts)], core_count, 1_300_000
    )
    partition_row_counts = np.bincount(partition_indices, node_row_counts)
    assert len(partition_row_counts) % core_count == 0
    assert partition_row_counts.max() <= min(1_300_000, 1.15 * partition_row_counts.mean())


def test_tree_is_independent_of_block_size_and_threshold_batch_size(monkeypatch):
    table = generate_table(30_000, seed=6, missing=0.01)
    expected = sparktree.train(table, "label", subtree_rows=10**6, prune="none").to_dict()
    monkeypatch.setattr("sparktree.local.dataset.get_block_row_limit", lambda column_count: 70)
    monkeypatch.setattr("sparktree.tree_learner.thresholds.THRESHOLDS_PER_KEY", 7)
    assert sparktree.train(table, "label", subtree_rows=15_000, prune="none").to_dict() == expected


def test_tangent_error_bounds_the_xlog2x_estimate():
    estimate = numba.njit(lambda x, table: tangents.estimate_xlog2x(x, table))
    weights = np.append(2.0 ** np.arange(54), 2 ** np.random.default_rng(4).uniform(0, 53, 2000))
    errors = np.log2(weights) - [estimate(x, tangents.TANGENTS) / x for x in weights]
    assert -1e-12 < errors.min() <= 2 * errors.max() < tangents.TANGENT_ERROR


def test_table_that_grows_before_the_subtree_shuffle_is_rejected(monkeypatch):
    stream_by_key = LocalDataset.stream_by_key

    def stream_duplicated_rows(dataset, *arguments):
        dataset._partitions = 2 * dataset._partitions
        return stream_by_key(dataset, *arguments)

    monkeypatch.setattr(LocalDataset, "stream_by_key", stream_duplicated_rows)
    with pytest.raises(sparktree.DataError, match="rows changed during training"):
        sparktree.train(generate_table(500, seed=1), "label")

"""Stores of each manifest format open, compare, roll back and take new runs. The fixtures omit the reports."""

import shutil

import pandas as pd
import pytest

import sparktree
from tests.support.environment import ROOT
from tests.support.gate_inputs import FAULTS, SECOND_RUN, break_newest_period, make_loans, make_run

DATED_JOB = {"max_leaves": 6, "where": "amount > 1", **SECOND_RUN}


@pytest.fixture
def copy_store(tmp_path):
    return lambda name: shutil.copytree(ROOT / "tests" / "stored" / name, tmp_path / name)


@pytest.mark.parametrize("name", ["store-1-dated", "store-2-dated", "store-3-dated"])
def test_a_dated_store_compares_takes_a_run_and_rolls_back(copy_store, name):
    store, (loans, _) = copy_store(name), make_run(1, is_dated=True)
    assert {drift.attribute for drift in sparktree.diff(store).drift} == {"amount", "age", "city", "bad"}
    assert sparktree.retrain(loans, "bad", store, **DATED_JOB).reasons == []
    assert len(sparktree.diff(store).drift) == 4
    sparktree.rollback(store)
    assert sparktree.load(store).fingerprint == sparktree.load(f"{store}@2").fingerprint


@pytest.mark.parametrize("name", ["store-1-dated", "store-2-dated"])
def test_an_unchanged_job_moves_a_c45_store_to_auto_unless_it_names_c45(copy_store, name):
    store, (loans, _) = copy_store(name), make_run(1, is_dated=True)
    for options, origin in (({"algorithm": "c45"}, "refit"), ({}, "grown")):
        outcome = sparktree.retrain(loans, "bad", store, **DATED_JOB, **options, error_limit=0.5)
        assert (outcome.status, outcome.origin) == ("published", origin)
        assert sparktree.load(store).options["algorithm"] == options.get("algorithm", "auto")


@pytest.mark.parametrize("fault", ["half null", "constant text", "inverted labels", "lost rows", "new leak", "cents"])
def test_a_store_of_format_1_refuses_a_broken_newest_period(copy_store, fault):
    break_table, cause, _ = FAULTS[fault]
    loans = break_newest_period(make_run(1, is_dated=True)[0], break_table)
    assert cause in sparktree.retrain(loans, "bad", copy_store("store-1-dated"), **DATED_JOB).reasons[0]


def test_a_store_of_format_1_notices_a_changed_literal_in_where(copy_store):
    loans, options = make_run(1, is_dated=True)[0], DATED_JOB | {"where": "amount > 400"}
    assert "'where' has changed" in sparktree.retrain(loans, "bad", copy_store("store-1-dated"), **options).reasons[0]


@pytest.mark.parametrize("is_dated", [False, True])
def test_a_first_version_as_of_2072_blocks_no_run(copy_store, is_dated):
    loans, options = make_run(1, is_dated)
    assert sparktree.retrain(loans, "bad", copy_store("store-1-future"), **options).reasons == []


@pytest.mark.parametrize("copy_count", [4, 2])
def test_a_model_that_memorized_copies_of_held_out_rows_blocks_no_better_candidate(copy_store, copy_count):
    """The stored tree is unpruned, and was trained on four copies of these rows."""
    loans = pd.concat([make_loans(row_count=400, noise=0.2)] * copy_count)
    assert sparktree.retrain(loans, "bad", copy_store("store-1-copies"), max_leaves=4).reasons == []


def test_a_store_of_format_1_still_refuses_a_worse_candidate(copy_store):
    outcome = sparktree.retrain(make_loans(1), "bad", copy_store("store-1-future"), max_leaves=2)
    assert "worse than the current model's" in outcome.reasons[0]


def test_a_table_loaded_twice_gives_no_advantage_to_a_tree_that_memorizes(tmp_path):
    loans = make_loans(row_count=2000, noise=0.2)
    sparktree.retrain(loans, "bad", tmp_path, max_leaves=6)
    memorizing = sparktree.retrain(pd.concat([loans] * 2), "bad", tmp_path, prune="none", min_cases=1)
    assert memorizing.status == "refused"
    assert memorizing.figures["candidate"]["accuracy"] < 0.8  # a fifth of the labels are noise
    assert sparktree.retrain(loans, "bad", tmp_path, max_leaves=6).reasons == []

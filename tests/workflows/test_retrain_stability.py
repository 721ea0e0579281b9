"""`retrain` keeps the current rules until there is a reason for new ones, and says which it did."""

import json
import shutil
from itertools import pairwise

import numpy as np
import pytest

import sparktree
from tests.support.gate_inputs import make_loans
from tests.support.weekly_loans import (
    WINDOW_WEEKS,
    generate_weekly_loans,
    read_rule_ids,
    retrain_for_week,
)

JOBS = {"tree": {}, "rule set": {"max_rules": 15}, "flag rules": {"max_flag_rate": 0.05}}


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


@pytest.fixture(scope="module")
def first_store(tmp_path_factory):
    store = tmp_path_factory.mktemp("first") / "store"
    sparktree.retrain(make_loans(), "bad", store)
    return store


@pytest.fixture
def used_store(first_store, store):
    return shutil.copytree(first_store, store)


@pytest.mark.parametrize(
    ("job", "is_dated"),
    [("tree", True), ("rule set", False), pytest.param("flag rules", False, marks=pytest.mark.slow)],
)
def test_rule_ids_survive_twelve_weekly_runs(store, job, is_dated):
    loans, rule_ids = generate_weekly_loans(WINDOW_WEEKS + 11, rows_per_week=160), []
    for run_index in range(12):
        assert retrain_for_week(loans, store, run_index, is_dated, **JOBS[job]).reasons == []
        rule_ids.append(read_rule_ids(store))
        if job == "flag rules":
            assert sparktree.load(store).to_dict()["flag_rate"] <= 0.05
    assert len(rule_ids[0]) > 1
    assert np.mean([len(old & new) / len(old) for old, new in pairwise(rule_ids)]) >= 0.9


@pytest.mark.parametrize(("job", "is_dated"), [("tree", False), ("rule set", True), ("flag rules", False)])
def test_new_concept_is_published_as_new_rules(store, job, is_dated):
    for run_index, change_week in enumerate([None, 0]):
        loans = generate_weekly_loans(WINDOW_WEEKS + 1, change_week=change_week)
        outcome = retrain_for_week(loans, store, run_index, is_dated, **JOBS[job])
    assert (outcome.reasons, outcome.origin) == ([], "grown")
    assert "better than a refit of version 1 beyond noise" in outcome.origin_reason
    assert sparktree.load(store).importance()["attribute"][0] in ("utilization", "age")


def test_new_concept_in_the_newest_rows_is_published_once_it_is_trained_on(store):
    loans = generate_weekly_loans(WINDOW_WEEKS + 2, rows_per_week=1500, change_week=WINDOW_WEEKS)
    window = {"window": "2 weeks", "test_window": "1 week"}
    outcomes = [retrain_for_week(loans, store, run_index, True, **window) for run_index in range(3)]
    assert [(outcome.status, outcome.origin) for outcome in outcomes[1:]] == [
        ("refused", "refit"),
        ("published", "grown"),
    ]


def test_new_concept_of_one_attribute_is_no_leak(store):
    for seed, name in enumerate(["dti", "age"]):
        loans = generate_weekly_loans(10, seed=seed).drop(columns="day")
        outcome = sparktree.retrain(loans.assign(status=(loans[name] > 0.6) ^ (loans.index % 25 == 0)), "status", store)
    assert (outcome.reasons, outcome.origin) == ([], "grown")


@pytest.mark.slow
def test_significant_but_small_gain_keeps_the_rules(store):
    for cutoff in (600, 600.5):
        loans = make_loans(row_count=200_000)
        is_bad = (loans["amount"] > cutoff) ^ (loans.index % 5 == 0)
        outcome = sparktree.retrain(loans.assign(id=loans.index, bad=is_bad), "bad", store, row_key="id", max_depth=1)
    assert outcome.origin == "refit"
    assert "lower than the refit's" in outcome.origin_reason


@pytest.mark.parametrize(
    ("options", "origin", "reason"),
    [
        ({}, "refit", "Refitted the rules of version 1, because newly grown rules are not better beyond noise"),
        ({"algorithm": "auto", "min_cases": 2, "positive": "yes", "holdout": 0.2}, "refit", "Refitted"),
        ({"regrow": True}, "grown", "'regrow' is set"),
        ({"max_depth": 9}, "grown", "the training options have changed since version 1: max_depth."),
        ({"categories": "city"}, "grown", "have changed since version 1: categories."),
        ({"positive": "no"}, "grown", "have changed since version 1: positive."),
    ],
)
def test_options_decide_between_refit_and_regrowth(used_store, options, origin, reason):
    outcome = sparktree.retrain(make_loans(1), "bad", used_store, **options)
    assert (outcome.status, outcome.origin) == ("published", origin)
    assert reason in outcome.origin_reason


def test_refit_counts_the_training_rows_only(store):
    loans = generate_weekly_loans(WINDOW_WEEKS + 1)
    for run_index in (0, 1):
        retrain_for_week(loans, store, run_index, True)
    model, training_rows = sparktree.load(store), loans[240 : 22 * 240]
    expected = model.predict(training_rows)["rule_id"].value_counts().to_dict()
    assert model.fingerprint == sparktree.load(f"{store}@1").fingerprint
    assert model.rules().set_index("rule_id")["support"].to_dict() == expected


def test_rules_that_cannot_be_refitted_give_way_to_a_grown_candidate(used_store):
    outcome = sparktree.retrain(make_loans(1).drop(columns="age"), "bad", used_store)
    assert (outcome.status, outcome.origin) == ("refused", "grown")
    assert "those of version 1 cannot be refitted" in outcome.origin_reason


def test_refitted_flag_rules_are_tightened_to_the_flag_rate(store):
    loans = generate_weekly_loans(20).drop(columns="day")
    sparktree.retrain(loans, "status", store, max_flag_rate=0.1)
    outcome = sparktree.retrain(
        loans[(loans["dti"] > 0.3) | (loans.index % 2 == 0)], "status", store, max_flag_rate=0.1
    )
    assert (outcome.reasons, outcome.origin) == ([], "refit")
    assert "tightened or dropped to meet the limits" in outcome.origin_reason
    assert 0.08 < sparktree.load(store).to_dict()["flag_rate"] <= 0.1


def test_pure_leaf_of_a_monotone_c45_tree_does_not_dominate_the_loss(store):
    loans = generate_weekly_loans(10).drop(columns="day")
    options = {"algorithm": "c45", "prune": "none", "monotone": {"dti": "increasing"}}
    assert sparktree.retrain(loans, "status", store, **options).figures["smoothed_log_loss"]["candidate"] < 0.6


def test_origin_is_in_every_output(used_store, run_cli):
    make_loans(1).to_parquet("loans.parquet")
    _, stdout, _ = run_cli("retrain", "loans.parquet", "--label", "bad", "--store", used_store, "--result", "run.json")
    with open("run.json") as stream:
        reason = json.load(stream)["origin_reason"]
    (directory,) = used_store.glob("versions/000002-*")
    assert stdout.count(reason) == 1
    assert json.loads((directory / "manifest.json").read_text())["origin_reason"] == reason
    assert reason in (directory / "report.html").read_text().replace("&#39;", "'")
    assert reason in run_cli("diff", used_store)[1]
    sparktree.rollback(used_store)
    assert sparktree.history(used_store)["origin"].tolist() == ["grown", "refit", "grown"]
    assert " refit " in run_cli("history", used_store)[1]


@pytest.mark.slow
def test_spark_refits_as_in_process(spark, tmp_path):
    loans, outcomes = generate_weekly_loans(10, seed=1).drop(columns="day").fillna(0.5), []
    for name, data in (("local", loans), ("spark", spark.createDataFrame(loans).repartition(3))):
        sparktree.retrain(generate_weekly_loans(10).drop(columns="day"), "status", tmp_path / name, max_flag_rate=0.1)
        outcomes.append(sparktree.retrain(data, "status", tmp_path / name, max_flag_rate=0.1))
    assert (outcomes[1].origin, outcomes[1].origin_reason) == ("refit", outcomes[0].origin_reason)
    assert sparktree.load(tmp_path / "spark").to_dict() == sparktree.load(tmp_path / "local").to_dict()

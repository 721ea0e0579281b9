"""`retrain` with a rule file, and the gate's checks of flag rules."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sparktree
from tests.support.cli import is_cli_error
from tests.support.stores import read_files
from tests.support.weekly_loans import generate_weekly_loans, read_rule_ids

LOANS = generate_weekly_loans(30)
DATED = {"date_column": "day", "as_of": "2024-07-29", "test_window": "10 weeks"}
IS_HELD_OUT = LOANS["day"] >= "2024-05-20"
RISKY = "dti > 0.8 AND income < 0.4"


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


@pytest.fixture
def write_rules(tmp_path):
    def write_rules(*conditions, header=""):
        rules = "".join(f'\n[[rules]]\nwhen = "{condition}"\nthen = "bad"\n' for condition in conditions)
        (tmp_path / "policy.toml").write_text(f'label = "status"\ndefault = "good"\n{header}\n{rules}')
        return tmp_path / "policy.toml"

    return write_rules


def test_rule_file_is_counted_and_published_to_the_lake(store, write_rules, tmp_path):
    outcome = sparktree.retrain(LOANS, store=store, rules=write_rules(RISKY), lake=tmp_path / "lake", **DATED)
    is_flagged, is_bad = (LOANS["dti"] > 0.8) & (LOANS["income"] < 0.4), LOANS["status"] == "bad"
    assert (outcome.status, outcome.origin) == ("published", "rule file")
    assert pd.read_parquet(tmp_path / "lake")["support"][0] == (is_flagged & ~IS_HELD_OUT).sum()
    assert outcome.figures["candidate"]["recall"] == pytest.approx(is_flagged[IS_HELD_OUT & is_bad].mean())


def test_later_runs_refit_a_rule_file_until_regrow(store, write_rules):
    loans = LOANS.assign(exposure=0.5 + LOANS["age"])
    sparktree.retrain(loans, store=store, rules=write_rules(RISKY, header='weight = "exposure"'), **DATED)
    rule_ids = read_rule_ids(store)
    for options in ({}, {"max_leaves": 20}, {"max_flag_rate": 0.01}):
        outcome = sparktree.retrain(loans, "status", store, **DATED, **options)
        assert (outcome.reasons, outcome.origin, read_rule_ids(store)) == ([], "refit", rule_ids)
    assert sparktree.load(store).rules()["support"].sum() == pytest.approx(loans["exposure"][~IS_HELD_OUT].sum())
    outcome = sparktree.retrain(loans, "status", store, **DATED, regrow=True)
    assert (outcome.reasons, outcome.origin) == ([], "grown")


@pytest.mark.parametrize(
    ("condition", "options", "reason"),
    [
        ("dti > 0.81 AND income < 0.4", {}, None),
        ("dti > 0.93 AND income < 0.4", {}, None),
        ("dti > 0.93 AND income < 0.4", {"max_drop": {"recall": 0.05}}, "max_drop allows 0.05"),
        ("income < 0.08", {}, "Its recall at a flag rate of"),
        ("dti < 0.1", {}, "no better than flagging at random"),
        (RISKY, {"floor": {"precision": 0.9}}, "under the floor of 0.9"),
        (RISKY, {"max_flag_rate": 0.05}, "and max_flag_rate is 0.05"),
        (RISKY, {"min_precision": 0.9}, "and min_precision is 0.9"),
    ],
)
def test_gate_judges_flag_rules_by_what_they_catch(store, write_rules, condition, options, reason):
    sparktree.retrain(LOANS, store=store, rules=write_rules(RISKY), **DATED)
    outcome = sparktree.retrain(LOANS, store=store, rules=write_rules(condition), **DATED, **options)
    assert reason in outcome.reasons[0] if reason else outcome.reasons == []


def test_recall_is_compared_at_the_flag_rate_of_the_candidate(store, write_rules):
    for condition in ("dti > 0.6", "income < 0.2"):
        outcome = sparktree.retrain(LOANS, store=store, rules=write_rules(condition), **DATED)
    training, holdout = LOANS[~IS_HELD_OUT], LOANS[IS_HELD_OUT]
    flag_rate, is_bad = (training["income"] < 0.2).mean(), holdout["status"] == "bad"
    precision = (training["status"][training["income"] < 0.2] == "bad").mean()
    flags = [holdout["income"] < 0.2, (holdout["dti"] > 0.6) * flag_rate / (training["dti"] > 0.6).mean()]
    recalls = [((flag * is_bad).mean() + precision * (flag_rate - flag.mean())) / is_bad.mean() for flag in flags]
    standard_error = np.std((flags[0] - flags[1]) * (is_bad - precision)) / len(holdout) ** 0.5 / is_bad.mean()
    assert outcome.figures["recall_at_flag_rate"] == pytest.approx(
        {"flag_rate": flag_rate, "candidate": recalls[0], "current": recalls[1], "standard_error": standard_error},
        rel=2e-3,
    )


def test_job_file_names_a_rule_file_relative_to_itself(run_cli, write_rules, tmp_path):
    write_rules(RISKY)
    LOANS.to_csv(tmp_path / "loans.csv", index=False)
    (tmp_path / "jobs").mkdir()
    job = tmp_path / "jobs" / "job.toml"
    job.write_text('data = "../loans.csv"\nstore = "../store"\nrules = "../policy.toml"\ndrop = ["day"]')
    exit_code, stdout, _ = run_cli("retrain", "--config", job)
    assert (exit_code, "Counted the rules of policy.toml" in stdout, "accuracy" in stdout) == (0, True, False)
    assert "recall" in run_cli("history", "--config", job)[1]


@pytest.mark.parametrize(
    ("condition", "flags", "message"),
    [
        ("dit > 0.8", [], "rule 1"),
        (RISKY, ["--regrow"], "'rules' and 'regrow'"),
        (RISKY, ["--label", "region"], "but option 'label' is 'region'"),
    ],
)
def test_invalid_rule_file_run_stores_nothing(run_cli, write_rules, condition, flags, message):
    LOANS.to_parquet("loans.parquet")
    result = run_cli("retrain", "loans.parquet", "--store", "store", "--rules", write_rules(condition), *flags)
    assert is_cli_error(result, message)
    assert not Path("store").exists() or read_files("store") == {}

"""Profiling a table before training on it."""

import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sparktree
from tests.support.cli import is_cli_error
from tests.support.environment import ROOT
from tests.support.sales import DEAL, SALES


def test_sales_table_profile_matches_textbook(locate_source):
    profile = sparktree.profile(locate_source(SALES), DEAL).set_index("column")
    assert profile["gain"][:4].tolist() == pytest.approx([0.2467, 0.0903, 0.0292, 0.0481], abs=1e-4)
    assert profile.loc["交易额", ["split_information", "gain_ratio"]].tolist() == pytest.approx(
        [1.557, 0.019], abs=1e-3
    )
    assert (profile["distinct"].tolist(), profile["kind"].tolist()) == ([3, 2, 3, 2, 2], ["nominal"] * 4 + ["label"])


@pytest.fixture
def cases():
    rng = np.random.default_rng(0)
    loss = rng.random(20_000)
    grade = np.digitize(loss, [0.3, 0.6])
    columns = {
        "case_id": np.arange(20_000),
        "noise": np.where(np.arange(20_000) < 5000, np.nan, rng.random(20_000)),
        "useful": loss + rng.normal(size=20_000) / 4,
        "branch": [f"b{code}" for code in rng.integers(3000, size=20_000)],
        "loss": loss,
        "letter": np.array(list("abc"))[grade],
        "tags": [[1]] * 20_000,
        "grade": grade,
    }
    return pd.DataFrame(columns)


def test_profile_describes_every_column(cases):
    profile = sparktree.profile(cases, "grade", drop="useful", prepare={"loss": {"edges": [0.5]}}).set_index("column")
    assert profile["kind"].tolist() == [
        "left out",
        "numeric",
        "left out",
        "nominal",
        "nominal",
        "nominal",
        "left out",
        "label",
    ]
    assert profile.loc["noise", ["missing", "distinct"]].tolist() == [0.25, 15_000]
    assert "identifier" in profile.loc["case_id", "training"]
    assert profile.loc["loss", "training"] == "bands (-inf,0.5] <= 0.5, (0.5,inf) above"


def test_numeric_gain_matches_root_split(cases):
    cases = cases[["useful", "noise", "grade"]]
    root, row = sparktree.train(cases, "grade", max_depth=1).to_dict(), sparktree.profile(cases, "grade").iloc[0]
    assert (row["gain"], row["gain_ratio"]) == (root["gain"], root["gain_ratio"])


def test_label_leakage_is_flagged(cases):
    assert sparktree.profile(cases, "grade").query("gives_label_away")["column"].tolist() == ["loss", "letter"]
    rare = cases[["noise", "useful"]].assign(
        y=cases["loss"] > 0.998, payout=cases["noise"].fillna(1)[cases["loss"] > 0.998]
    )
    rare["amount"] = cases["loss"] * 100
    assert sparktree.profile(rare, "y").query("gives_label_away")["column"].tolist() == ["payout", "amount"]


def test_column_that_training_rejects_is_listed():
    table = pd.DataFrame({"shop": [f"s{i % 100_001}" for i in range(300_000)], "y": 1})
    assert "training refuses it" in sparktree.profile(table, "y")["training"][0]


def test_starter_config_trains_profiled_model_and_overwrites_no_file(run_cli, tmp_path):
    data_path = ROOT / "examples" / "sales-raw.csv"
    arguments = [
        "profile",
        data_path,
        "--label",
        DEAL,
        "--prepare",
        "来访次数.edges=3",
        "--write-config",
        "jobs/job.toml",
    ]
    exit_code, stdout, _ = run_cli(*arguments)
    assert (exit_code, stdout.count("looks like an identifier"), "0.2467" in stdout) == (0, 3, True)
    assert is_cli_error(run_cli(*arguments), "already exists")
    assert run_cli("train", "--config", "jobs/job.toml")[0] == 0
    expected = sparktree.train(data_path, DEAL, prepare={"来访次数": {"edges": [3]}})
    assert sparktree.load(tmp_path / "jobs" / "job-model").to_dict() == expected.to_dict()


def test_starter_config_pins_no_default(run_cli):
    run_cli("profile", SALES, "--label", DEAL, "--write-config", "job.toml")
    assert set(tomllib.loads(Path("job.toml").read_text("utf-8"))) == {"data", "label", "out", "drop"}

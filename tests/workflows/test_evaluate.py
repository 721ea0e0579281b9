"""Monitoring a model on later rows: rates over time, the rules that moved, and the files that `evaluate` writes."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

import sparktree
from sparktree.evaluation import evaluator
from tests.support.cli import is_cli_error
from tests.support.environment import ROOT
from tests.support.flag_model import build_flag_model, generate_loans

BAD_RATES = {"a": 0.01, "b": 0.05, "c": 0.15, "d": 0.4}


def generate_cases(seed, row_count=8000, start="2024-01-01", day_count=366):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame(
        {
            "segment": rng.choice(list(BAD_RATES), row_count),
            "day": pd.Timestamp(start) + pd.to_timedelta(np.arange(row_count) % day_count, "D"),
            "n": rng.integers(1, 4, row_count),
        }
    )
    return rows.assign(is_bad=rng.random(row_count) < rows["segment"].map(BAD_RATES))


@pytest.fixture(scope="module", name="model")
def train_model():
    return sparktree.train(generate_cases(0), "is_bad", drop=["day", "n"], period="day", holdout=0.2)


def get_rule_id(model, segment):
    return model.predict(pd.DataFrame({"segment": [segment]}))["rule_id"][0]


def list_marks(metrics):
    """Return the ids of the rules that moved overall, the rule ids and starts that moved, and the starts that moved."""
    periods = metrics.periods
    return (
        [rule_id for rule_id, entry in metrics.rules.items() if entry["moved"]],
        [(key, periods.starts[index]) for key, rule in periods.rules.items() for index in np.flatnonzero(rule.moved)],
        [periods.starts[index] for index in np.flatnonzero(periods.moved)],
    )


@pytest.mark.parametrize("weight", [None, "n"])
def test_rates_by_period_match_pandas(weight):
    model = sparktree.train(generate_cases(0), "is_bad", attributes=["segment"], weight=weight)
    rows = generate_cases(1, 3000)
    rows = rows.assign(
        day=rows["day"].mask(rows.index % 7 == 0), is_bad=rows["is_bad"].astype("boolean").mask(rows.index % 11 == 0)
    )
    periods, scored = model.evaluate(rows, period="DAY").periods, model.predict(rows).dropna(subset=["day", "is_bad"])
    weights = scored[weight] if weight else 1
    sums = pd.DataFrame(
        {
            "expected": scored["probability"].str[1] * weights,
            "bad": scored["is_bad"].astype(int) * weights,
            "weight": weights,
        }
    )
    months = scored["day"].dt.month
    assert periods.expected == pytest.approx(sums.groupby(months)["expected"].sum().tolist(), rel=1e-12)
    assert list(periods.rules) == model.rules()["rule_id"].tolist()
    for rule_id, rule_sums in sums.groupby([scored["rule_id"], months]).sum().groupby("rule_id"):
        assert periods.rules[rule_id].support == rule_sums["weight"].tolist()
        assert periods.rules[rule_id].rate == pytest.approx((rule_sums["bad"] / rule_sums["weight"]).tolist())


def test_stable_rows_get_no_marks(model):
    assert [list_marks(model.evaluate(generate_cases(seed))) for seed in range(1, 21)] == [([], [], [])] * 20


def test_a_change_in_one_rule_and_month_is_marked_there_only(model):
    rows = generate_cases(1)
    rows.loc[(rows["segment"] == "b") & (rows["day"].dt.month == 5) & (rows.index % 5 == 0), "is_bad"] = True
    metrics = model.evaluate(rows)
    assert list_marks(metrics)[:2] == ([], [(get_rule_id(model, "b"), "2024-05-01")])
    assert "Moved in the periods from 2024-05-01\n" in str(metrics)


def test_a_month_with_far_more_positives_is_marked(model):
    rows = generate_cases(1)
    rows.loc[(rows["day"].dt.month == 5) & (rows.index % 8 == 0), "is_bad"] = True
    assert list_marks(model.evaluate(rows))[2] == ["2024-05-01"]


@pytest.mark.parametrize(
    ("days", "unit", "partial_indices"),
    [
        (pd.date_range("2024-01-01", "2024-12-31"), "month", []),
        (pd.date_range("2024-01-02", "2024-12-30"), "month", [0, 11]),
        (pd.date_range("1969-11-03", "1970-02-04"), "week", [13]),
        (pd.bdate_range("2024-01-01", "2024-03-29"), "week", []),
        (pd.bdate_range("2024-01-01", "2024-03-27"), "week", [12]),
        (pd.date_range("2024-01-01", periods=3, freq="MS"), "month", []),
        (pd.date_range("2024-01-01", periods=10, freq=pd.offsets.MonthEnd()), "month", []),
        (pd.date_range("2010-01-01", "2020-06-01", freq="MS"), "year", [10]),
        (pd.date_range("2024-01-01", periods=1), "day", []),
    ],
)
def test_a_period_is_partial_if_it_lacks_dates_at_the_usual_spacing(model, days, unit, partial_indices):
    periods = model.evaluate(pd.DataFrame({"segment": "a", "day": days, "is_bad": False})).periods
    assert (periods.unit, np.flatnonzero(periods.partial).tolist()) == (unit, partial_indices)
    assert (periods.first_date, periods.last_date) == (str(days[0].date()), str(days[-1].date()))


def test_spark_gives_the_same_metrics_over_time(spark, model):
    """The partitions are ranges of dates that span days, months and years."""
    rows = generate_cases(1, 4000, day_count=3000).assign(day=lambda rows: rows["day"].dt.date).sort_values("day")
    first, second, third = (spark.createDataFrame(part).coalesce(1) for part in (rows[:50], rows[50:500], rows[500:]))
    assert model.evaluate(third.union(first).union(second)).to_dict() == model.evaluate(rows).to_dict()


def test_a_large_tree_follows_and_prints_its_main_rules_and_those_that_moved(monkeypatch):
    monkeypatch.setattr(evaluator, "MAX_TRACKED_RULES", 5)
    rows = pd.DataFrame({"shop": [f"s{index % 60}" for index in range(6000)], "day": pd.Timestamp("2024-01-01")})
    rows["is_bad"] = rows.index // 60 < np.select([rows.index % 60 < 5, rows.index % 60 < 25], [60, 0], 10)
    model = sparktree.train(rows, "is_bad", algorithm="id3", drop="day")
    metrics = model.evaluate(rows.assign(is_bad=rows["is_bad"] | (rows["shop"] == "s59")), period="day")
    assert set(metrics.periods.rules) == set(model.predict(rows[:5])["rule_id"])
    assert [rule.split()[3] for rule in metrics.rule_table().query("moved")["rule"]] == ["s59"]
    assert (str(metrics).count("  IF shop"), "IF shop = s59 " in str(metrics)) == (21, True)


def test_without_a_positive_class_rules_are_followed_by_their_confidence():
    rows = pd.DataFrame({"x": list("abc") * 100, "y": list("ABC") * 100, "day": pd.Timestamp("2024-01-01")})
    model = sparktree.train(rows, "y", drop="day")
    metrics = model.evaluate(rows.replace({"y": {"C": "B"}}), period="day")
    assert sorted((entry["confidence"], entry["moved"]) for entry in metrics.rules.values() if entry["n_rows"]) == [
        (0, True),
        (1, False),
        (1, False),
    ]
    assert sorted(rule.rate for rule in metrics.periods.rules.values()) == [[0], [1], [1]]
    assert (metrics.flag_rate, metrics.cutoffs, metrics.periods.expected) == (None, [], [])
    assert "confidence" in str(metrics)


def test_the_rule_for_unseen_values_is_printed_once_it_has_rows():
    rows = generate_cases(0, 500)
    model = sparktree.train(rows, "is_bad", algorithm="id3", attributes=["segment"])
    assert "segment not in" not in str(model.evaluate(rows))
    assert "segment not in" in str(model.evaluate(rows.replace({"segment": {"a": "new"}})))


def test_a_tested_date_attribute_can_be_both_the_period_and_the_groups(tmp_path):
    rows = generate_cases(0, 400, day_count=4).assign(is_bad=lambda rows: rows["day"] > "2024-01-03")
    rows.assign(day=rows["day"].dt.strftime("%d %b %Y")).to_csv(tmp_path / "cases.csv", index=False)
    model = sparktree.train(tmp_path / "cases.csv", "is_bad")
    for period in (None, "DAY"):
        metrics = model.evaluate(tmp_path / "cases.csv", by="day", period=period)
        assert (len(metrics.by), metrics.periods.actual) == (4, [[100, 0]] * 3 + [[0, 100]])


def test_the_default_period_is_optional(model, caplog):
    rows = generate_cases(1, 100)
    assert model.evaluate(rows.drop(columns="day")).periods is None
    assert model.evaluate(rows.assign(day=1)).periods is None
    assert not caplog.text
    assert model.evaluate(rows.assign(day="Monday")).periods is None
    assert "not followed over time" in caplog.text


@pytest.mark.parametrize(
    ("period", "message"), [("dai", "Did you mean 'day'"), ("n", "needs dates"), ("segment", "cannot be parsed")]
)
def test_an_explicit_period_must_hold_dates(model, period, message):
    with pytest.raises(sparktree.SparktreeError, match=message):
        model.evaluate(generate_cases(1, 100), period=period)


@pytest.mark.parametrize("status", ["good", "bad", "unseen"])
def test_a_table_of_one_class_is_printed_and_reported(status, tmp_path):
    rows = generate_loans().assign(status=status, day=pd.Timestamp("2024-01-01"))
    metrics = build_flag_model().evaluate(rows, by="product", period="day")
    metrics.save(tmp_path)
    assert json.loads((tmp_path / "metrics.json").read_text())["precision"] == (status == "bad")
    assert (metrics.roc_auc, "nan" in str(metrics).lower()) == (None, False)
    assert (tmp_path / "report.html").read_text() == metrics.report()


def test_the_rule_table_has_each_rules_text_and_metrics():
    model = build_flag_model()
    metrics = model.evaluate(generate_loans())
    table = metrics.rule_table()
    assert table[["rule_id", "rule", "support"]].equals(model.rules()[["rule_id", "rule", "support"]])
    assert table.loc[0, ["interval_low", "interval_high"]].tolist() == metrics.rules[table["rule_id"][0]]["interval"]
    assert table["positive_rate"].equals(table["training_rate"])


@pytest.fixture
def run_evaluate(model, run_cli):
    model.save("model")
    generate_cases(1, 500).to_csv("later.csv", index=False)
    return lambda *flags: run_cli("evaluate", "model", "later.csv", *flags)


def read_files(directory):
    return {
        str(path.relative_to(directory)): path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()
    }


def test_the_command_prints_each_rule_and_writes_both_files(model, run_evaluate):
    Path("out").mkdir()
    Path("out/notes.txt").write_text("mine")
    exit_code, stdout, _ = run_evaluate("--out", "out")
    assert (exit_code, "in training" in stdout, "month of day" in stdout) == (0, True, True)
    assert all(rule_id in stdout for rule_id in model.rules()["rule_id"])
    assert is_cli_error(run_evaluate("--out", "out"), "--overwrite")
    assert run_evaluate("--out", "out", "--overwrite", "--by", "n")[0] == 0
    files = read_files("out")
    assert (sorted(files), files["notes.txt"]) == (["metrics.json", "notes.txt", "report.html"], b"mine")
    assert json.loads(files["metrics.json"])["by_column"] == "n"


@pytest.mark.parametrize("name", ["march.json", "march.html"])
def test_a_file_name_selects_one_file(run_evaluate, name):
    assert run_evaluate("--out", f"out/{name}")[0] == 0
    assert list(read_files("out")) == [name]


def test_a_foreign_report_stops_the_command_before_it_writes(run_evaluate):
    Path("out").mkdir()
    Path("out/report.html").write_text("mine")
    assert is_cli_error(run_evaluate("--out", "out", "--overwrite"), "other than a report")
    assert read_files("out") == {"report.html": b"mine"}


def test_a_model_directory_keeps_its_report(run_evaluate):
    before = read_files("model")
    assert is_cli_error(run_evaluate("--out", "model/report.html", "--overwrite"), "a model's own files")
    exit_code, _, stderr = run_evaluate("--out", "model", "--overwrite")
    assert (exit_code, "only metrics.json is written" in stderr) == (0, True)
    assert [name for name, content in read_files("model").items() if content != before.get(name)] == ["metrics.json"]


def test_a_store_gets_no_report_and_its_version_is_named_in_one(run_cli):
    generate_cases(0, 2000).to_csv("cases.csv", index=False)
    sparktree.retrain("cases.csv", "is_bad", "store", date_column="day", as_of="2025-01-01", test_window="3 months")
    before, (version_directory,) = read_files("store"), Path("store/versions").iterdir()
    for location in (version_directory, version_directory / "new.html"):
        assert run_cli("evaluate", "store", "cases.csv", "--out", location, "--overwrite")[0] != 0
    assert run_cli("evaluate", "store", "cases.csv", "--out", "store")[0] == 0
    assert (read_files("store").keys() - before.keys(), before.items() <= read_files("store").items()) == (
        {"metrics.json"},
        True,
    )
    metrics = sparktree.load("store").evaluate("cases.csv")
    assert metrics.periods.column == "day"
    assert "version 1" in metrics.report().lower()
    assert "2025-01-01" in metrics.report()


def test_the_gate_the_metrics_and_evaluate_give_one_log_loss_for_the_held_out_rows(tmp_path):
    """The gate decides on smoothed probabilities, which under c45 are not those that the model predicts."""
    rows = generate_cases(0, 2000)
    options = {
        "date_column": "day",
        "as_of": "2025-01-01",
        "test_window": "3 months",
        "drop": "n",
        "algorithm": "c45",
        "prune": "none",
    }
    rows["is_bad"] = rows["segment"].isin(["c", "d"]) ^ (rows.index % 20 == 0)
    result = sparktree.retrain(rows, "is_bad", tmp_path / "store", **options)
    model, holdout = sparktree.load(tmp_path / "store"), rows[rows["day"] >= "2024-10-01"]
    expected = log_loss(holdout["is_bad"], model.predict(holdout)["probability"].tolist())
    losses = [result.figures["candidate"]["log_loss"], model.metrics.log_loss, model.evaluate(holdout).log_loss]
    assert losses == pytest.approx([expected] * 3, rel=1e-12)


@pytest.mark.parametrize("name", ["tree", "rule-set", "recipe"])
def test_a_released_model_can_be_monitored(run_cli, name):
    shutil.copytree(ROOT / "tests" / "stored" / "release-0.1.0", "release")
    exit_code, stdout, _ = run_cli("evaluate", f"release/{name}", "release/loans.csv", "--out", "out")
    assert (exit_code, "Rules that moved beyond noise: 0 of" in stdout) == (0, True)
    assert sorted(read_files("out")) == ["metrics.json", "report.html"]

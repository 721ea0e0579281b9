"""Tests of `retrain`: its training and holdout rows, the gate's decisions, and the command's output."""

import datetime as dt
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.metrics import accuracy_score, average_precision_score, log_loss

import sparktree
from examples import retrain_flights
from sparktree.spark.compat import to_arrow
from tests.support.cli import is_cli_error
from tests.support.environment import ON_CONNECT, ROOT
from tests.support.stores import generate_fraud_cases, read_files

DATED = {"date_column": "day", "as_of": "2024-04-01"}


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


def read_manifest(store, version):
    return json.loads(next(store.glob(f"versions/{version:06}-*/manifest.json")).read_text())


def select_date_range(rows, start, end):
    return rows[(rows["day"] >= dt.date.fromisoformat(start)) & (rows["day"] < dt.date.fromisoformat(end))]


@pytest.mark.parametrize("as_type", ["date32[pyarrow]", "datetime64[us]", "str"])
def test_window_is_split_into_training_rows_and_newest_holdout(store, as_type):
    rows = generate_fraud_cases(4000, month_count=8)
    typed_rows = rows.assign(day=pd.to_datetime(rows["day"]).astype(as_type).mask(rows.index < 50))
    outcome = sparktree.retrain(
        typed_rows, "fraud", store, date_column="day", as_of="2024-05-31T09:00", window="3 months"
    )
    train, test = (
        select_date_range(rows[50:], "2024-02-29", "2024-04-30"),
        select_date_range(rows[50:], "2024-04-30", "2024-05-31"),
    )
    expected, model = sparktree.train(train, "fraud", drop="day"), sparktree.load(store)
    assert (model.to_dict(), model.metrics.confusion) == (expected.to_dict(), expected.evaluate(test).confusion)
    assert (outcome.figures["n_rows"], outcome.figures["n_test_rows"]) == (len(train), len(test))
    manifest = read_manifest(store, 1)
    assert (manifest["period"], manifest["hold_out"]) == (
        {"from": "2024-02-29", "until": "2024-05-31"},
        {"from": "2024-04-30"},
    )
    assert (manifest["n_rows"], manifest["libraries"]["pyarrow"], len(manifest["seconds"])) == (
        len(train),
        pa.__version__,
        3,
    )


def test_both_models_are_evaluated_on_the_holdout_with_their_transforms(store):
    rows, options = (
        generate_fraud_cases(4000, month_count=4).assign(size=lambda rows: rows["amount"] // 7),
        {"objective": "ranking"},
    )
    sparktree.retrain(rows, "fraud", store, **DATED, **options, drop="size", prepare={"amount": {"bands": 3}})
    baseline_model = sparktree.load(store)
    # The longer test window would reach into the current model's training rows.
    later_options = {"date_column": "day", "as_of": "2024-05-01", "test_window": "3 months"}
    gate_metrics = sparktree.retrain(rows, "fraud", store, **later_options, **options, drop="amount").figures
    test, train = (
        select_date_range(rows, "2024-03-01", "2024-05-01"),
        select_date_range(rows, "2024-01-01", "2024-03-01"),
    )
    model_predictions = [model.predict(test) for model in (sparktree.load(f"{store}@2"), baseline_model)]
    for predictions, metrics in zip(
        model_predictions, (gate_metrics["candidate"], gate_metrics["current"]), strict=True
    ):
        assert metrics["accuracy"] == pytest.approx(accuracy_score(test["fraud"], predictions["prediction"]))
        assert metrics["log_loss"] == pytest.approx(log_loss(test["fraud"], predictions["probability"].tolist()))
    losses = [
        -np.log(np.array(predictions["probability"].tolist())[np.arange(len(test)), test["fraud"] * 1])
        for predictions in model_predictions
    ]
    assert gate_metrics["standard_error"] == pytest.approx(np.std(losses[0] - losses[1]) / len(test) ** 0.5)
    assert gate_metrics["prior_log_loss"] == pytest.approx(log_loss(test["fraud"], [train["fraud"].mean()] * len(test)))
    assert gate_metrics["flipped"] == pytest.approx(
        (model_predictions[0]["prediction"] != model_predictions[1]["prediction"]).mean()
    )


def test_hash_holdout_is_stable_when_rows_and_columns_change(store):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"key": np.arange(3000) * 0.5, "x": rng.random(3000), "y": rng.random(3000) < 0.5})
    overfit_options = {"algorithm": "id3", "threshold_at": "midpoint"}
    assert sparktree.retrain(rows[:2000], "y", store, **overfit_options).current is None
    sparktree.rollback(store, 1)
    changed = rows[500:].sample(frac=1, random_state=1).assign(new=rng.random(2500)).iloc[:, ::-1]
    gate_metrics = sparktree.retrain(changed, "y", store, **overfit_options, drop="x", holdout=0.5, seed=3).figures
    # The labels are noise that both models memorize, so a leaked training row would raise accuracy above 0.5.
    assert gate_metrics["n_test_rows"] == pytest.approx(625, abs=70)
    assert [gate_metrics[model_key]["accuracy"] for model_key in ("candidate", "current")] == pytest.approx(
        [0.5, 0.5], abs=0.06
    )


def test_duplicate_rows_are_split_between_training_and_holdout(store):
    rows = pd.DataFrame({"x": ["a", "b"] * 2000, "y": [0, 1] * 2000})
    assert sparktree.retrain(rows, "y", store).status == "published"
    assert np.diag(sparktree.load(store).metrics.confusion) == pytest.approx([500, 500], abs=60)


def scramble_labels(rows, fraction):
    indices = rows.index[(rows["day"] < dt.date(2024, 3, 1)) & (np.arange(len(rows)) % 100 < 100 * fraction)]
    return rows.assign(fraud=rows["fraud"].mask(rows.index.isin(indices), np.roll(rows["fraud"], 1)))


@pytest.mark.parametrize(
    ("rows", "options", "expected_text"),
    [
        (generate_fraud_cases(seed=1), {}, None),
        (scramble_labels(generate_fraud_cases(seed=1), 1), {}, "no better than that of the class prior"),
        (scramble_labels(generate_fraud_cases(seed=1), 0.4), {}, "worse than the current model's"),
        (scramble_labels(generate_fraud_cases(seed=1), 0.4), {"max_drop": {"log_loss": 0.5}}, None),
        (
            generate_fraud_cases(seed=1),
            {"max_depth": 1, "max_drop": {"log_loss": 1, "accuracy": 0.01}},
            "max_drop allows 0.01",
        ),
        (generate_fraud_cases(seed=1), {"floor": {"roc_auc": 0.99}}, "under the floor of 0.99"),
        (generate_fraud_cases(seed=1), {"floor": {"ks": 0.98, "gini": 0.5}}, "under the floor of 0.98"),
        (generate_fraud_cases(seed=1), {"min_test_rows": 1000}, "min_test_rows is 1,000"),
        (generate_fraud_cases(seed=1), {"as_of": "2024-03-15"}, "It is a backfill"),
        (
            generate_fraud_cases(seed=1).rename(columns={"amount": "sum"}),
            {},
            "cannot be compared with version 1. The model needs",
        ),
        (
            generate_fraud_cases(seed=1),
            {"prepare": {"amount": {"max": 55}}},
            "checks for invalid rows in 'prepare' have changed",
        ),
        (
            generate_fraud_cases(seed=1),
            {"prepare": {"fraud": {"map": {True: "yes", False: "no"}}}},
            "label's steps in 'prepare' have changed",
        ),
        (generate_fraud_cases(seed=1), {"date_column": None, "drop": "day"}, "It was trained on rows chosen by date"),
    ],
)
def test_gate_publishes_or_rejects_with_the_expected_reason(store, rows, options, expected_text):
    sparktree.retrain(generate_fraud_cases(), "fraud", store, **DATED)
    outcome = sparktree.retrain(rows, "fraud", store, **DATED | options)
    assert (outcome.status, sparktree.load(store).version) == (("refused", 1) if expected_text else ("published", 2))
    report = next(store.glob("versions/000002-*/report.html")).read_text().replace("&#39;", "'")
    assert ("Since version 1" in report, "This model was refused" in report) == (True, bool(expected_text))
    assert not expected_text or (expected_text in outcome.reasons[0] and expected_text in report)


@pytest.mark.parametrize(("max_depth", "status"), [(None, "published"), (1, "refused")])
def test_a_new_class_neither_hides_a_worse_model_nor_stops_a_good_one(store, max_depth, status):
    rows = generate_fraud_cases(3000).astype({"fraud": str})
    sparktree.retrain(rows, "fraud", store, **DATED)
    rows["fraud"] = rows["fraud"].mask((rows["amount"] < 10) & (rows["channel"] == "web"), "disputed")
    assert sparktree.retrain(rows, "fraud", store, **DATED, max_depth=max_depth).status == status


def test_row_key_keeps_the_holdout_stable_when_values_change(store):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"id": np.arange(3000), "age": 1, "x": rng.random(3000), "y": rng.random(3000) < 0.5})
    options = {"algorithm": "id3", "drop": "id", "row_key": "id"}
    sparktree.retrain(rows.assign(unused=1), "y", store, **options)
    sparktree.rollback(store, 1)
    gate_metrics = sparktree.retrain(rows.assign(age=2), "y", store, **options).figures
    assert gate_metrics["current"]["accuracy"] == pytest.approx(0.5, abs=0.06)


def test_the_date_column_is_found_in_any_case_but_its_order_is_never_guessed(store):
    assert sparktree.retrain(generate_fraud_cases(), "fraud", store, **DATED, drop="DAY").status == "published"
    with pytest.raises(sparktree.DataError, match="Write the year first"):
        sparktree.retrain(generate_fraud_cases().assign(day="03/01/2024"), "fraud", store, **DATED)


def test_w_is_retuned_at_the_error_limit_and_then_persists(store):
    # Positives per 20 rows. A stump on sex has a 30% error rate, and one on age, which W favors, has 22.5%.
    cells = {"m": [20, 19, 10, 9], "f": [13, 12, 1, 0]}
    rows = [
        (sex, f"age {age_index}", site, index < positive_count)
        for sex in cells
        for age_index, positive_count in enumerate(cells[sex])
        for index in range(20)
        for site in "xy"
    ]
    rows = pd.DataFrame(rows * 40, columns=["sex", "age", "place", "y"])
    for error_limit, expected_attribute, is_tuned in [(0.35, "sex", False), (0.25, "age", True), (0.25, "age", False)]:
        version = sparktree.retrain(rows, "y", store, algorithm="c45", max_depth=1, error_limit=error_limit).version
        model = sparktree.load(store)
        assert (model.version, model.to_dict()["attribute"], bool(model.options["w"])) == (
            version,
            expected_attribute,
            expected_attribute == "age",
        )
        assert bool(list(store.glob(f"versions/{version:06}-*/tuning.csv"))) == is_tuned
    assert model.options["algorithm"] == "c45w"


def test_a_default_job_stays_auto_when_w_is_tuned(store):
    for version in (1, 2):
        sparktree.retrain(generate_fraud_cases(), "fraud", store, **DATED, error_limit=0.001, regrow=True)
        model = sparktree.load(store)
        assert (model.version, model.options["algorithm"]) == (version, "auto")
        assert list(store.glob(f"versions/{version:06}-*/tuning.csv"))


def test_equal_models_of_three_classes_have_equal_metrics(store):
    rows = generate_fraud_cases().assign(fraud=lambda rows: rows["fraud"] + (rows["amount"] > 70) * 1)
    gate_metrics = [sparktree.retrain(rows, "fraud", store, **DATED).figures for _ in range(2)][1]
    assert gate_metrics["current"] == pytest.approx(gate_metrics["candidate"])


def test_both_models_are_measured_on_the_positive_class(store):
    rows = generate_fraud_cases()
    sparktree.retrain(rows, "fraud", store, **DATED)
    gate_metrics = sparktree.retrain(rows, "fraud", store, **DATED, positive=False).figures
    test = select_date_range(rows, "2024-03-01", "2024-04-01")
    scores = np.array(sparktree.load(store).predict(test)["probability"].tolist())[:, 0]
    assert [gate_metrics[model_key]["pr_auc"] for model_key in ("candidate", "current")] == pytest.approx(
        [average_precision_score(~test["fraud"], scores)] * 2, abs=1e-3
    )


@pytest.mark.parametrize(
    "options",
    [
        pytest.param(DATED | {"window": "10 weeks"}, marks=pytest.mark.portable),
        pytest.param({"drop": "day"}, marks=pytest.mark.slow),
    ],
)
def test_spark_gives_the_same_versions_and_releases_its_caches(spark, tmp_path, monkeypatch, options):
    if "drop" in options:
        monkeypatch.setattr(
            "sparktree.spark.dataset._MAX_DRIVER_SUMMARY_COUNT", 0
        )  # sums are then shuffled, as on a cluster
    rows = generate_fraud_cases(3000, month_count=4).assign(
        day=lambda rows: pd.to_datetime(rows["day"], utc=True) + pd.Timedelta(hours=20)
    )
    frame, outcomes = spark.createDataFrame(rows).repartition(3), []
    for name, data in (("local", rows), ("spark", frame)):
        sparktree.retrain(rows, "fraud", tmp_path / name, **options, max_depth=1)
        outcomes.append(sparktree.retrain(data, "fraud", tmp_path / name, **options))
    assert outcomes[0].fingerprint == outcomes[1].fingerprint
    assert outcomes[1].figures["current"] == pytest.approx(outcomes[0].figures["current"])
    with pytest.raises(sparktree.DataError, match="no rows" if "drop" in options else "labelled row"):
        sparktree.retrain(frame, "fraud", tmp_path / "spark", **options, where="amount < 0")
    assert ON_CONNECT or spark._jsparkSession.sharedState().cacheManager().isEmpty()


def test_exit_codes_and_json_distinguish_each_status(run_cli):
    generate_fraud_cases().to_csv("cases.csv", index=False)
    Path("job.toml").write_text('data = "cases.csv"\nlabel = "fraud"\nstore = "store"\ndate_column = "day"')

    def run_retrain(*flags):
        exit_code, stdout, stderr = run_cli(
            "retrain", "--config", "job.toml", "--json", "-q", "--result", "store/result.json", *flags
        )
        assert json.loads(stdout).items() <= json.loads(Path("store/result.json").read_text()).items()
        return exit_code, json.loads(stdout)["status"], len(stderr.splitlines())

    assert run_retrain("--as-of", "2024-04-01", "--run-id", "a") == (0, "published", 0)
    assert run_retrain("--as-of", "2024-04-01", "--floor", "accuracy=0.999") == (3, "refused", 0)
    before = read_files("store")
    assert run_retrain("--as-of", "2024-06-01") == (1, "failed", 1)
    assert run_retrain("--as-of", "soon") == (2, "failed", 1)
    assert is_cli_error(run_cli("export", "store", "--out", "store/log/000003.json"), "among a store's own files")
    assert read_files("store") | {"result.json": b""} == before | {"result.json": b""}
    assert [row["status"] for row in json.loads(run_cli("history", "--config", "job.toml", "--json")[1])] == [
        "published",
        "refused",
    ]
    assert (
        run_cli("predict", "store", "cases.csv", "--out", "scores")[1]
        == "Wrote the scored rows to scores, by version 1.\n"
    )
    assert set(pd.read_parquet("scores")["model_version"]) == {1}


@pytest.mark.parametrize(
    ("flags", "expected_text"),
    [
        (["--date-column", "day", "--as-of", "2024-01-20"], "the period to train on"),
        (["--date-column", "day", "--as-of", "2024-09-01"], "from 2024-08-01 up to 2024-09-01, the period to test on"),
        (["--date-column", "dya"], "Option 'date_column' names 'dya'"),
        (["--date-column", "amount"], "'date_column' needs dates"),
        (["--date-column", "day", "--window", "1 month"], "leaves nothing to train on"),
        (["--date-column", "day", "--window", "long"], "as in '6 months'"),
        (["--date-column", "day", "--holdout", "0.2"], "Remove 'holdout'"),
        (["--date-column", "day", "--as-of", "0001-01-01"], "'as_of' cannot be"),
        (["--prepare", "fraud.rare=0.1"], "would give each version other classes"),
        (["--row-key", "amont"], "Did you mean 'amount'"),
        (["--window", "1 year"], "Give 'date_column' too"),
        (["--folds", "3"], "Remove 'folds'"),
        (["--prune", "reduced_error"], "the gate's holdout rows"),
        (["--floor", "auc=0.7"], "Did you mean 'pr_auc'"),
        (["--label", "channel"], "Give each label its own store"),
        (["--result", "cases.csv"], "something other than a result"),
        (["--lake", "store"], "is the store"),
        (["--lake-table", "a b; DROP"], "Give a name such as"),
    ],
)
def test_invalid_run_prints_one_error_line_and_changes_no_file(run_cli, flags, expected_text):
    generate_fraud_cases().to_csv("cases.csv", index=False)
    arguments = ["retrain", "cases.csv", "--label", "fraud", "--store", "store", "-q"]
    assert run_cli(*arguments, "--date-column", "day", "--as-of", "2024-03-01")[0] == 0
    before = read_files(".")
    assert is_cli_error(run_cli(*arguments, *flags), expected_text)
    assert read_files(".") == before


def test_a_store_holds_no_rows_and_is_read_without_java(store):
    rows = generate_fraud_cases().assign(name=[f"Person {index} Surname" for index in range(1500)])
    for _ in range(2):
        sparktree.retrain(rows, "fraud", store, drop="day")
    assert not [name for name, content in read_files(store).items() if b"Surname" in content]
    read_statements = (
        "sparktree.load(s); sparktree.history(s); str(sparktree.diff(s)); sparktree.rollback(s); sparktree.clean(s)"
    )
    script = f"import sys, sparktree; s = sys.argv[1]; {read_statements}; print(*sys.modules)"
    imported = subprocess.run([sys.executable, "-c", script, store], capture_output=True, text=True, check=True).stdout
    assert not {"pyspark", "numba"} & set(imported.split())


@pytest.mark.slow
@pytest.mark.portable
def test_the_lake_gives_the_current_rules_in_sql(spark, store, tmp_path):
    spark.sql(f"CREATE DATABASE lake LOCATION '{tmp_path / 'warehouse'}'")
    lakes = {"lake": tmp_path / "lake", "lake_table": "lake.rules"}
    query = re.search(r"```sql\n(.*?)```", (ROOT / "docs" / "retraining.md").read_text(), re.DOTALL)[1]
    try:
        for run_id, threshold in (("a", 30), ("b", 60), ("b", 60)):
            sparktree.retrain(
                generate_fraud_cases(threshold=threshold), "fraud", store, run_id=run_id, drop="day", **lakes
            )
        sparktree.rollback(store, **lakes)
        expected = sparktree.load(f"{store}@1").rules()
        for name in (lakes["lake_table"], f"parquet.`{lakes['lake']}`"):
            current = to_arrow(spark.sql(query.replace("risk.fraud_rules", name))).to_pandas()
            pd.testing.assert_frame_equal(current[list(expected)], expected)
            assert (set(current["version"]), set(current["as_of"])) == ({3}, {dt.datetime.now(dt.UTC).date()})
            assert (
                spark.sql(f"SELECT DISTINCT version, rule_id FROM {name}").count()
                == spark.table(lakes["lake_table"]).count()
            )
    finally:
        spark.sql("DROP DATABASE lake CASCADE")


@pytest.mark.slow
def test_monthly_flight_retraining_gives_expected_exit_codes(tmp_path, capsys):
    exit_codes, captured = retrain_flights.run_year(tmp_path / "year"), capsys.readouterr()
    months = [exit_codes.pop(f"2013-{month:02}") for month in range(1, 13)]
    assert months == [0, 0, 0, 0, 0, 0, 3, 3, 3, 0, 0, 0]
    assert list(exit_codes.values()) == [months[-1], 1, 3, 0, 0, 0]
    assert "No labelled row has a 'date' from 2014-01-18 up to 2014-02-01" in captured.err
    history = sparktree.history(tmp_path / "year" / "store")
    assert history["run_id"].dropna().tolist() == [*(f"2013-{month:02}" for month in range(1, 13)), "2013-03-backfill"]
    assert (
        sparktree.load(tmp_path / "year" / "store").fingerprint
        == history.query("status == 'published'")["fingerprint"].iloc[-2]
    )

"""`refit`, as a command and a function: its inputs, its options, and the model that it gives."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import sparktree
from tests.support.cli import is_cli_error
from tests.support.environment import ROOT
from tests.support.rule_files import get_predictions, refit_text, write_rule_file
from tests.support.stores import generate_fraud_cases

CASES = generate_fraud_cases(400).assign(weight=lambda rows: 1 + rows.index % 3)
HEADER = 'label = "fraud"\ndefault = false\n'
WHEN = "amount >= 60 AND channel <> 'shop'"
IS_FLAGGED = (CASES["amount"] >= 60) & (CASES["channel"] != "shop")


@pytest.fixture
def policy(tmp_path):
    CASES.to_csv(tmp_path / "cases.csv", index=False)
    return write_rule_file(tmp_path, WHEN, header=HEADER, then=True)


def get_counts(model):
    return np.stack(model.rules()["counts"]).tolist()


def count_classes(rows, weight=None):
    """Return the class weights of the flagged `rows`, and of the others."""
    weights = rows[weight] if weight else pd.Series(1, rows.index)
    return weights.groupby([~IS_FLAGGED[rows.index], rows["fraud"]]).sum().unstack().to_numpy().tolist()


def test_command_writes_a_model_that_other_commands_accept(policy, run_cli, tmp_path):
    exit_code, stdout, _ = run_cli("refit", policy, "cases.csv", "--out", "model", "--json")
    assert (exit_code, json.loads(stdout)["n_leaves"]) == (0, 2)
    assert get_counts(sparktree.load("model")) == count_classes(CASES)
    assert run_cli("evaluate", "model", "cases.csv", "--out", "monitoring")[0] == 0
    assert run_cli("export", "model", "--out", "copy.toml")[0] == 0
    assert run_cli("export", "model", "--out", "copy.toml", "--overwrite")[0] == 0
    assert "amount >= 60 AND channel NOT IN ('shop')" in (tmp_path / "copy.toml").read_text()


def test_export_never_replaces_a_handwritten_rule_file(policy, run_cli):
    sparktree.refit(policy, CASES).save("model")
    assert is_cli_error(run_cli("export", "model", "--out", policy, "--overwrite"), "something other than an export")


def test_export_with_a_positional_format_suggests_the_flag(run_cli):
    assert is_cli_error(run_cli("export", "model", "sql"), "--format sql")


def test_invalid_rule_gives_one_line_and_no_output(policy, run_cli, tmp_path):
    write_rule_file(tmp_path, "amount * 2 > 5", header=HEADER, then=True)
    assert is_cli_error(run_cli("refit", policy, "cases.csv", "--out", "model"), "policy.toml, rule 1: ")
    assert is_cli_error(run_cli("refit", "absent.toml", "cases.csv", "--out", "model"), "absent.toml")
    assert not (tmp_path / "model").exists()


def test_training_job_file_serves_refit(policy, run_cli, tmp_path):
    (tmp_path / "jobs").mkdir()
    job = 'rules = "../policy.toml"\ndata = "../cases.csv"\nout = "model"\nlabel = "FRAUD"\nmax_leaves = 4\n'
    (tmp_path / "jobs" / "job.toml").write_text(
        job + 'weight = "weight"\nwhere = "amount > 10"\n[prepare.amount]\nmax = 90'
    )
    assert run_cli("refit", "--config", "jobs/job.toml")[0] == 0
    assert get_counts(sparktree.load("jobs/model")) == count_classes(CASES.query("10 < amount <= 90"), "weight")


def test_label_steps_of_the_options_apply_to_a_handwritten_file(tmp_path):
    rows = CASES.assign(y=np.where(CASES["fraud"], "charged off", np.where(CASES.index % 2, "paid", "current")))
    prepare = {"y": {"map": {"charged off": "bad"}, "other": "good"}}
    model = sparktree.refit(write_rule_file(tmp_path, WHEN), rows, prepare=prepare)
    assert [counts[::-1] for counts in get_counts(model)] == count_classes(CASES)


def test_conflicting_options_are_refused(policy):
    model = sparktree.refit(policy, CASES)
    for rules, options, expected_pattern in [
        (policy, {"label": "channel"}, "predicts 'fraud', but option 'label' is 'channel'"),
        (model, {"label": "channel"}, "predicts 'fraud', but option 'label' is 'channel'"),
        (model, {"positive": False}, "flag rules predict True"),
        (policy, {"max_leaves": 3}, "Unknown option 'max_leaves'"),
        (policy, {"period": "day"}, "Add 'holdout'"),
        (CASES, {}, "'rules' cannot be a DataFrame"),
    ]:
        with pytest.raises(sparktree.OptionError, match=expected_pattern):
            sparktree.refit(rules, CASES, **options)


def test_absent_weight_column_is_an_error(policy):
    with pytest.raises(sparktree.DataError, match="no weight column 'wieght'"):
        sparktree.refit(policy, CASES, weight="wieght")


def test_rules_of_one_class_are_flag_rules_unless_another_class_is_positive(policy, tmp_path):
    flag_model = sparktree.refit(policy, CASES)
    assert flag_model.positive is True
    assert flag_model.rules()["flag_rate"][0] == pytest.approx(IS_FLAGGED.mean())
    assert sparktree.refit(policy, CASES, positive=False).rules()["flag_rate"].isna().all()


def test_written_classes_are_kept_against_the_counts_in_later_refits(tmp_path):
    path = write_rule_file(tmp_path, WHEN, "amount < 5", header=HEADER, then=[False, True])
    sparktree.refit(path, CASES).save(tmp_path / "model")
    assert list(sparktree.refit(tmp_path / "model", CASES).rules()["prediction"]) == [False, True, False]


def test_only_the_needed_columns_are_read(policy, tmp_path):
    CASES.assign(broken=[*map(str, np.arange(399) / 7), "word"]).to_csv(tmp_path / "cases.csv", index=False)
    with pytest.raises(sparktree.DataError, match="broken"):
        sparktree.train(tmp_path / "cases.csv", "fraud")
    assert get_counts(sparktree.refit(policy, tmp_path / "cases.csv")) == count_classes(CASES)


@pytest.mark.parametrize(
    "options",
    [{"holdout": 0.3, "seed": 4}, {"split_by": "day", "split_at": "2024-03-01"}, {"validation": CASES[:99]}],
    ids=["holdout", "split_by", "validation"],
)
def test_refit_validates_on_the_rows_that_training_does(options, tmp_path):
    model = sparktree.train(CASES, "fraud", weight="weight", **options)
    for refitted in (
        refit_text(model.export("toml"), CASES, tmp_path, **options),
        sparktree.refit(model, CASES, **options),
    ):
        assert get_counts(refitted)[: model.n_leaves] == get_counts(model)
        assert np.array_equal(refitted.metrics.confusion, model.metrics.confusion)
        assert refitted.metrics.measured_on == model.metrics.measured_on


def test_folds_measure_and_count_every_row(policy):
    model = sparktree.refit(policy, CASES, folds=3)
    assert get_counts(model) == count_classes(CASES)
    assert model.metrics.accuracy == pytest.approx((CASES["fraud"] == IS_FLAGGED).mean())


def test_version_of_a_store_is_counted_on_all_rows(tmp_path):
    sparktree.retrain(CASES, "fraud", tmp_path / "store", max_leaves=3)
    model, refitted = sparktree.load(tmp_path / "store"), sparktree.refit(f"{tmp_path / 'store'}@1", CASES)
    assert (refitted.fingerprint, refitted.rules()["support"].sum(), refitted.metrics) == (model.fingerprint, 400, None)
    assert sparktree.diff(model, refitted, CASES).flipped == 0


def test_file_without_rules_predicts_its_default(policy, tmp_path):
    model = sparktree.refit(write_rule_file(tmp_path, header=HEADER), CASES, holdout=0.5)
    model.save(tmp_path / "model")
    assert set(get_predictions(model, CASES)) == {False}
    assert sparktree.diff(model, model, CASES).flipped == 0


@pytest.mark.parametrize(
    "options", [{"weight": "weight"}, pytest.param({"holdout": 0.3}, marks=pytest.mark.slow)], ids=str
)
def test_spark_gives_the_same_model(options, spark, tmp_path):
    rows = CASES.assign(day=CASES["day"].astype(str))
    conditions = WHEN, "amount IN (1, 2, 3) OR day >= '2024-03-25' OR channel = 'post'"
    path = write_rule_file(tmp_path, *conditions, header=HEADER, then=True)
    expected = sparktree.refit(path, rows, **options)
    actual = sparktree.refit(path, spark.createDataFrame(rows[::-1]).repartition(3), **options)
    assert actual.export("json") == expected.export("json")


@pytest.mark.parametrize("resaved", [False, True], ids=["as stored", "saved again"])
def test_model_of_format_5_opens_and_scores(resaved, tmp_path):
    """Its flag rules: 0.4 <= dti < 0.9 AND (city = 'Rome' OR city IS NULL); term IN (12, 60)."""
    model = sparktree.load(ROOT / "tests" / "stored" / "format-5.json")
    if resaved:
        model.save(tmp_path)
        model = sparktree.load(tmp_path)
    rows = pa.table({"dti": [0.4, 0.9, 0.5, 0.1], "city": ["Rome", "Rome", None, "new"], "term": [60, None, 36, 12]})
    assert get_predictions(model, rows) == ["bad", "good", "bad", "bad"]
    assert get_predictions(model, rows, "rule_id") == [
        "c341dbc4072fe902",
        "770e607624d68926",
        "c341dbc4072fe902",
        "ac543e94bf5b6d8e",
    ]
    assert list(model.rules()["flag_rate"])[:2] == [3 / 8, 4 / 8]

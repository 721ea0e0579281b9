"""Tests the flag-rule learner against planted segments, and against DuckDB's counts of the rules' predicates."""

import logging

import duckdb
import numpy as np
import pandas as pd
import pytest
import sqlglot

import sparktree
from sparktree.flag_learner import binned_rows, search
from sparktree.flag_learner.binned_rows import BinnedRows, RowSampler
from tests.support.cli import is_cli_error
from tests.support.exports import DuckDB, Python
from tests.support.random_cases import generate_random_case


def generate_cases(row_count=20_000, seed=0):
    """Return attributes without a label. `income` is missing in 2% of the rows."""
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "dti": rng.random(row_count),
            "income": np.where(rng.random(row_count) < 0.02, np.nan, rng.lognormal(10, 1, row_count).round()),
            "product": rng.choice(list("abcdefgh"), row_count),
            "age": rng.integers(18, 80, row_count),
        }
    )


def add_label(cases, rates, seed=1):
    return cases.assign(status=np.where(np.random.default_rng(seed).random(len(cases)) < rates, "bad", "good"))


def find_flagged(model, rows):
    return (model.predict(rows)["prediction"] == model.positive).to_numpy()


def match_predicates(model, rows):
    """Return whether each of `rows` satisfies each rule but the default in DuckDB, (rule_count, row_count)."""
    predicates = [sqlglot.transpile(sql, "spark", "duckdb")[0] for sql in model.rules()["predicate"][:-1]]
    connection = duckdb.connect()
    connection.register("cases", rows)
    masks = [connection.sql(f"SELECT coalesce({sql}, false) FROM cases").fetchall() for sql in predicates]
    return np.array(masks, bool).reshape(len(masks), len(rows))


@pytest.fixture(scope="module")
def cases():
    return generate_cases()


@pytest.fixture(scope="module")
def graded_cases(cases):
    """Risk rises smoothly with `dti`, at a slope that depends on `product` and `age`, so any budget binds."""
    return add_label(cases, cases["dti"] ** 3 * np.where(cases["product"] < "d", 0.8, 0.3) * (1.2 - cases["age"] / 100))


@pytest.mark.parametrize("seed", range(1, 7))
def test_planted_segments_are_the_rules_riskiest_first(cases, seed):
    segments = [cases.eval("dti > 0.9 and product == 'a'"), cases["income"].isna() & (cases["age"] <= 50)]
    rows = add_label(cases, np.select(segments, [0.9, 0.5], 0.01), seed)
    model = sparktree.train(rows, "status", max_flag_rate=0.05)
    # A segment has over 200 rows. Its last two ages have 9, and with seed 1 only one of those is bad.
    assert (match_predicates(model, cases) != segments).sum(axis=1).max() <= 9
    assert "income is missing" in model.rules()["rule"][1]
    assert list(model.rules()["prediction"]) == ["bad", "bad", "good"]


def test_budget_goes_to_the_riskiest_rows_even_if_most_of_them_are_good(cases):
    rates = 0.3 * cases["dti"] ** 4
    is_flagged = find_flagged(sparktree.train(add_label(cases, rates), "status", max_flag_rate=0.2), cases)
    assert 0.19 < is_flagged.mean() <= 0.2
    assert rates[is_flagged].sum() > 0.95 * rates.nlargest(len(cases) // 5).sum()


def test_every_distinct_value_is_a_candidate_threshold(cases):
    is_bad = (cases["dti"] > 0.973719).to_numpy()
    model = sparktree.train(add_label(cases, is_bad), "status", max_flag_rate=0.05)
    assert model.n_leaves == 2
    assert (find_flagged(model, cases) == is_bad).all()


@pytest.mark.parametrize("max_flag_rate", [0.2, 0.999])
def test_spare_budget_is_not_spent_on_rows_without_risk(cases, max_flag_rate):
    rows = cases[:3000]
    is_bad = rows.eval("dti > 0.85 and age > 50").to_numpy()
    model = sparktree.train(add_label(rows, is_bad), "status", max_flag_rate=max_flag_rate)
    assert (find_flagged(model, rows) == is_bad).all()


@pytest.mark.parametrize("risky_value", [-np.inf, np.inf, np.nan])
def test_infinite_or_missing_value_gets_a_rule(risky_value):
    values = np.resize([-np.inf, 0, 1, np.inf, np.nan], 500)
    is_bad = np.isclose(values, risky_value, equal_nan=True)
    rows = add_label(pd.DataFrame({"ratio": values}), is_bad)
    assert (find_flagged(sparktree.train(rows, "status", max_flag_rate=0.5), rows) == is_bad).all()


def test_rare_value_of_a_numeric_attribute_gets_a_rule():
    cases = generate_cases(60_000).assign(is_listed=lambda rows: (rows.index % 4000 == 0).astype(int))
    model = sparktree.train(add_label(cases, np.where(cases["is_listed"], 1, 0.002)), "status", min_precision=0.5)
    assert model.rules()["rule"][0].startswith("IF is_listed > 0 THEN")


def test_noise_gets_no_rule_and_a_warning(cases, caplog):
    with caplog.at_level(logging.WARNING):
        model = sparktree.train(add_label(cases, 0.05), "status", max_flag_rate=0.05)
    assert not find_flagged(model, cases).any()
    assert "No row is flagged" in caplog.text


def test_min_precision_alone_takes_the_segments_above_it(cases):
    rates = np.select([cases["product"] == "a", cases["age"] > 70], [0.7, 0.15], 0.01)
    model = sparktree.train(add_label(cases, rates), "status", min_precision=0.5)
    assert (find_flagged(model, cases) == (cases["product"] == "a")).all()


def test_one_of_several_classes_is_flagged_and_the_rest_get_the_most_frequent_other(cases):
    rows = cases.assign(injury=np.select([cases["age"] > 77, cases["dti"] > 0.3], ["serious", "minor"], "none"))
    model = sparktree.train(rows, "injury", positive="serious", max_flag_rate=0.05)
    assert list(model.predict(rows)["prediction"]) == list(np.where(cases["age"] > 77, "serious", "minor"))


@pytest.mark.parametrize("seed", range(40))
def test_limits_hold_on_random_tables(seed):
    case, rng = generate_random_case(seed, row_count=1500), np.random.default_rng(seed)
    limits = {
        "max_flag_rate": rng.choice([0.02, 0.1, 0.4, None]),
        "max_rules": int(rng.choice([1, 3, 15])),
        "min_cases": int(rng.choice([1, 2, 40])),
        "max_depth": rng.choice([1, 2, None]),
    }
    limits["min_precision"] = rng.choice([0.6, 0.85, *[None, None] * bool(limits["max_flag_rate"])])
    options = {name: case.options.get(name) for name in ("label", "classes", "categories", "weight")}
    model = sparktree.train(case.table, positive="c1", **options, **limits)

    rows = case.table
    labels = rows["y"].to_numpy(zero_copy_only=False)
    weights = (rows["weight"].to_numpy() if options["weight"] else np.ones(len(rows))) * pd.notna(labels)
    evidence = weights if (weights % 1 == 0).all() and weights.sum() >= (weights > 0).sum() else weights > 0
    matches = match_predicates(model, rows)
    is_first_match = matches & (np.cumsum(matches, axis=0) == 1)
    precisions = matches @ (weights * (labels == "c1")) / (matches @ weights)
    assert (matches.any(axis=0) == (model.predict(rows)["prediction"].to_numpy() == "c1")).all()
    assert weights[matches.any(axis=0)].sum() / weights.sum() <= (limits["max_flag_rate"] or 1) + 1e-12
    assert len(matches) <= limits["max_rules"]
    assert model.depth <= (limits["max_depth"] or 6)
    assert (is_first_match @ evidence.astype(float) >= limits["min_cases"]).all()
    assert (precisions >= (limits["min_precision"] or 0) - 1e-12).all()
    assert (np.diff(precisions) <= 1e-12).all()
    assert (np.diff(model.rules()["positive_rate"][:-1]) <= 0).all()
    np.testing.assert_allclose(model.rules()["precision"][:-1], precisions)


def test_exports_and_the_saved_model_flag_the_same_rows(graded_cases, tmp_path):
    model = sparktree.train(graded_cases, "status", max_flag_rate=0.1)
    model.save(tmp_path / "model")
    loaded, later = sparktree.load(tmp_path / "model"), generate_cases(1000, seed=5)
    later.loc[::7, "product"], later.loc[::11, ["product", "dti"]] = "new", np.nan
    assert loaded.export("json") == model.export("json")
    for engine in (DuckDB(), Python()):
        engine.assert_agrees(loaded, duckdb.sql("FROM later").to_arrow_table())


def test_monotone_flag_never_falls_as_the_attribute_rises(cases):
    rates = (
        np.where(cases["dti"].between(0.5, 0.6), 0.6, 0.02) + 0.4 * (cases["dti"] > 0.95) + 0.3 * (cases["age"] < 22)
    )
    rows, probes = add_label(cases, rates), cases[:200]

    def sweep_flags(**options):
        model = sparktree.train(rows, "status", max_flag_rate=0.2, **options)
        return np.array([find_flagged(model, probes.assign(dti=dti)) for dti in np.linspace(0, 1, 41)], int)

    assert np.diff(sweep_flags(), axis=0).min() == -1
    assert set(np.diff(sweep_flags(monotone={"dti": "increasing"}), axis=0).flat) == {0, 1}
    assert np.diff(sweep_flags(monotone={"dti": "decreasing"}), axis=0).max() == 0


def test_threshold_digits_gives_the_best_short_threshold(cases):
    model = sparktree.train(add_label(cases, cases["dti"] > 0.9412), "status", max_flag_rate=0.1, threshold_digits=2)
    assert model.rules()["rule"][0].startswith("IF dti > 0.94 THEN")


def test_frequency_weights_give_the_rules_of_the_repeated_rows(graded_cases):
    rows = graded_cases.drop(columns="income").assign(dti=lambda rows: rows["dti"].round(1))
    aggregated = rows.value_counts().reset_index()
    model = sparktree.train(aggregated, "status", weight="count", max_flag_rate=0.1)
    assert model.n_leaves > 2
    assert model.rules_text() == sparktree.train(rows, "status", max_flag_rate=0.1).rules_text()


@pytest.mark.portable
@pytest.mark.parametrize("is_sampled", [False, True])
def test_rules_are_independent_of_backend_partitioning_and_row_order(spark, graded_cases, monkeypatch, is_sampled):
    if is_sampled:
        monkeypatch.setattr(binned_rows, "MAX_SEARCH_BYTES", 240_000)
        monkeypatch.setattr(binned_rows, "_BUCKET_BYTES", 200_000)
    rows = graded_cases.assign(amount=np.random.default_rng(2).exponential(3, len(graded_cases)))
    options = {"label": "status", "weight": "amount", "max_flag_rate": 0.1, "max_rules": 4}
    model = sparktree.train(rows, **options)
    frame = spark.createDataFrame(rows.sample(frac=1, random_state=3)).repartition(3)
    assert 0.09 < np.average(find_flagged(model, rows), weights=rows["amount"]) <= 0.1
    assert sparktree.train(frame, **options).export("json") == model.export("json")


def test_search_on_a_sample_still_fills_the_budget_on_all_rows(graded_cases, monkeypatch):
    monkeypatch.setattr(search, "MAX_IMPROVEMENT_ROWS", 6000)
    monkeypatch.setattr(search, "_MAX_GROWTH_ROWS", 3000)
    is_flagged = find_flagged(sparktree.train(graded_cases, "status", max_flag_rate=0.1), graded_cases)
    is_riskiest = graded_cases.eval("dti > 0.7333 and product < 'd'")  # a tenth of the rows
    is_bad = graded_cases["status"] == "bad"
    assert 0.098 < is_flagged.mean() <= 0.1
    assert is_bad[is_flagged].sum() > 0.95 * is_bad[is_riskiest].sum()


def test_sample_keeps_frequent_rows_and_rare_positives_and_the_total_weight():
    rng = np.random.default_rng(0)
    bins = np.hstack([rng.integers(1, 200, (4, 50_000)), np.zeros((4, 50_000))]).astype(np.uint16)
    weights = np.column_stack([np.arange(100_000) < 100, np.ones(100_000)])
    sample = RowSampler(1000, 2**-20).sample_rows(BinnedRows(bins, weights), 5000)
    assert len(sample.weights) == 5000
    assert sample.weights[sample.bins[0] == 0].tolist() == [[0, 50_000]]
    assert sample.weights[:, 0].sum() == 100
    assert sample.weights[:, 1].sum() == pytest.approx(100_000, rel=0.02)


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        (["--max-flag-rate", "5"], "max_flag_rate"),
        (["--max-flag-rate", "0.05", "--max-leaves", "8"], "'max_leaves' is 8, which has no meaning"),
        (["--min-precision", "0.5", "--algorithm", "c45"], "'algorithm' is 'c45', which has no meaning"),
        (["--max-flag-rate", "0.05", "--fill", "fractional"], "never divides a row"),
        (["--max-flag-rate", "0.05", "--max-rules", "500"], "limit of 200 flag rules"),
        (["--max-flag-rate", "0.05", "--label", "product"], "Name the one to flag in option 'positive'"),
        (["--max-flag-rate", "0.05", "--where", "status = 'good'"], "nothing to flag"),
    ],
)
def test_bad_request_gets_one_message(graded_cases, run_cli, tmp_path, arguments, expected_text):
    graded_cases[:300].to_csv(tmp_path / "cases.csv", index=False)
    result = run_cli("train", "cases.csv", "--label", "status", "--out", "model", "--quiet", *arguments)
    assert is_cli_error(result, expected_text)
    assert not (tmp_path / "model").exists()

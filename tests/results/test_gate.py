"""The default gate rejects broken inputs with their cause, passes ordinary change, and can be overruled."""

import datetime as dt
import json
import shutil

import numpy as np
import pandas as pd
import pytest

import sparktree
from tests.support.gate_inputs import CITIES, FAULTS, FIRST_RUN, SECOND_RUN, break_newest_period, make_loans, make_run

SCOPES = ["undated", "whole table", "newest period"]


@pytest.fixture(scope="module")
def first_stores(tmp_path_factory):
    """Return a store with one valid version for each value of `is_dated`."""
    stores = {is_dated: tmp_path_factory.mktemp("first") / "store" for is_dated in (False, True)}
    for is_dated, store in stores.items():
        loans, options = make_run(0, is_dated)
        sparktree.retrain(loans, "bad", store, **options)
    return stores


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


@pytest.fixture
def prepare_second_run(first_stores, store):
    def prepare_second_run(scope, change_table=lambda loans: loans):
        shutil.copytree(first_stores[scope != "undated"], store)
        loans, options = make_run(1, scope != "undated")
        return break_newest_period(loans, change_table) if scope == "newest period" else change_table(loans), options

    return prepare_second_run


def assert_rejected(outcome, cause, option):
    assert (outcome.status, outcome.current) == ("refused", 1)
    reasons = [reason for reason in outcome.reasons if cause in reason]
    assert reasons, outcome.reasons
    assert option in reasons[0]
    assert "sparktree rollback" in reasons[0]


@pytest.mark.parametrize("scope", SCOPES)
@pytest.mark.parametrize("defect", FAULTS)
def test_a_broken_input_is_rejected_with_its_cause(prepare_second_run, store, defect, scope):
    break_table, cause, option = FAULTS[defect]
    loans, options = prepare_second_run(scope, break_table)
    assert_rejected(sparktree.retrain(loans, "bad", store, **options), cause, option)


@pytest.mark.slow
@pytest.mark.parametrize("scope", SCOPES)
@pytest.mark.parametrize(
    "defect", ["null number", "constant number", "inverted labels", "lost rows", "new leak", "cents"]
)
def test_spark_rejects_a_broken_input_with_its_cause(spark, prepare_second_run, store, defect, scope):
    break_table, cause, option = FAULTS[defect]
    loans, options = prepare_second_run(scope, break_table)
    if scope != "undated":
        loans = loans.assign(day=loans["day"].dt.date)
    assert_rejected(sparktree.retrain(spark.createDataFrame(loans), "bad", store, **options), cause, option)


@pytest.mark.parametrize("scope", SCOPES)
@pytest.mark.parametrize("defect", ["null number", "inverted labels", "lost rows", "new leak", "cents"])
def test_overruling_a_rejection_lets_later_runs_pass(prepare_second_run, store, defect, scope):
    loans, options = prepare_second_run(scope, FAULTS[defect][0])
    refused = sparktree.retrain(loans, "bad", store, **options)
    sparktree.rollback(store, refused.version)
    assert (refused.status, sparktree.retrain(loans, "bad", store, **options).reasons) == ("refused", [])


@pytest.mark.parametrize("defect", ["half null", "birth year", "upper case"])
def test_a_persistent_change_is_rejected_until_it_is_overruled_once(store, defect):
    loans = break_newest_period(make_loans(row_count=12_000, day_count=366), FAULTS[defect][0])
    options = {"date_column": "day", "window": "4 months", "max_leaves": 6, "max_drop": {"log_loss": 1}}

    def retrain_for_month(month):
        return sparktree.retrain(loans, "bad", store, as_of=dt.date(2024, month, 1), **options)

    assert [retrain_for_month(month).status for month in (5, 6, 7)] == ["published", "refused", "refused"]
    sparktree.rollback(store, 2)
    assert [retrain_for_month(month).reasons for month in range(7, 13)] == [[]] * 6


@pytest.mark.parametrize(
    ("defect", "relaxed_options"),
    [
        ("null number", {"max_missing_rise": 1}),
        ("constant text", {"max_mode_rise": 1}),
        ("inverted labels", {"max_skill_drop": 1}),
        ("lost rows", {"max_row_drop": 1, "max_drop": {"log_loss": 1}}),
        ("new leak", {"max_label_information": 1, "allow_new_columns": True}),
        ("cents", {"max_scale_factor": 200, "max_shift": 1}),
    ],
)
def test_an_option_relaxes_its_check(prepare_second_run, store, defect, relaxed_options):
    loans, _ = prepare_second_run("undated", FAULTS[defect][0])
    assert sparktree.retrain(loans, "bad", store, **relaxed_options).reasons == []


def test_two_swapped_classes_of_five_are_rejected(store):
    grades = [make_loans(seed).assign(bad=lambda loans: loans["amount"] // 200) for seed in (0, 1)]
    sparktree.retrain(grades[0], "bad", store)
    outcome = sparktree.retrain(grades[1].replace({"bad": {1: 2, 2: 1}}), "bad", store)
    assert_rejected(outcome, "permuted", "max_skill_drop")


def test_inverted_labels_of_a_rare_class_are_rejected(store):
    loans = make_loans(row_count=20_000)
    is_bad = np.random.default_rng(1).random(len(loans)) < np.where(loans["amount"] > 800, 0.08, 0.01)
    sparktree.retrain(loans.assign(bad=is_bad), "bad", store)
    assert_rejected(sparktree.retrain(loans.assign(bad=~is_bad), "bad", store), "inverted", "max_skill_drop")


def test_a_rare_event_model_that_never_predicts_the_event_is_published(store):
    for seed in (0, 1):
        loans = make_loans(seed, row_count=20_000)
        is_bad = np.random.default_rng(seed + 2).random(len(loans)) < np.where(loans["amount"] > 800, 0.15, 0.02)
        outcome = sparktree.retrain(loans.assign(bad=is_bad), "bad", store)
        assert (outcome.reasons, outcome.figures["candidate"]["kappa"]) == ([], pytest.approx(0, abs=0.01))


@pytest.mark.parametrize("seed", range(4))
def test_a_single_leaf_never_beats_the_class_prior(store, seed):
    outcome = sparktree.retrain(make_loans(seed, row_count=200), "bad", store, max_depth=0)
    assert "no better than that of the class prior" in outcome.reasons[0]


@pytest.mark.parametrize(
    ("break_table", "cause", "option"),
    [
        FAULTS["null number"],
        (lambda loans: loans.assign(note=np.nan), "'note' is missing", "max_missing_rise"),
        (
            lambda loans: loans.assign(note=loans["age"].where(loans["bad"] == "yes")),
            "'note' gives the label away",
            "max_label_information",
        ),
    ],
    ids=["learned branch", "missingness split", "leak by missingness"],
)
def test_a_model_that_learned_missing_values_rejects_a_broken_column(store, break_table, cause, option):
    loans = make_loans()
    has_note = np.random.default_rng(3).random(len(loans)) < np.where(loans["bad"] == "yes", 0.7, 0.3)
    loans = loans.assign(amount=loans["amount"].mask(loans.index % 10 == 0), note=loans["age"].where(has_note))
    assert [sparktree.retrain(loans, "bad", store).reasons for _ in range(2)] == [[], []]
    outcome = sparktree.retrain(break_table(loans), "bad", store)
    assert [option in reason for reason in outcome.reasons if cause in reason] == [True]


def add_applicant_sex(loans):
    sex = np.random.default_rng(2).choice(["f", "m"], len(loans))
    return loans.assign(applicant_sex=sex, bad=loans["bad"].mask((sex == "m") & (loans["amount"] < 200), "yes"))


@pytest.mark.parametrize("scope", ["undated", "whole table"])
def test_a_new_column_is_rejected_in_rules_unless_it_is_kept(prepare_second_run, store, scope):
    loans, options = prepare_second_run(scope, add_applicant_sex)
    outcome = sparktree.retrain(loans, "bad", store, **options)
    assert_rejected(outcome, "new column 'applicant_sex'", "allow_new_columns")
    assert sparktree.retrain(loans, "bad", store, **options, keep="applicant_sex").reasons == []


def test_a_new_column_stays_new_until_rules_test_it(prepare_second_run, store):
    loans, _ = prepare_second_run("undated")
    assert sparktree.retrain(loans.assign(applicant_sex="f"), "bad", store).reasons == []
    assert "new column 'applicant_sex'" in sparktree.retrain(add_applicant_sex(loans), "bad", store).reasons[0]


@pytest.mark.parametrize("scope", ["undated", "whole table"])
@pytest.mark.parametrize("where", ["age < 70", "amount > 400"])
def test_a_changed_where_that_narrows_the_rows_is_rejected(store, scope, where):
    loans, options = make_run(0, scope != "undated", row_count=12_000)
    sparktree.retrain(loans, "bad", store, **options, where="amount > 1")
    outcome = sparktree.retrain(loans, "bad", store, **options, where=where)
    assert_rejected(outcome, "'where' has changed", "max_where_row_drop")


def test_a_where_with_a_rolling_date_passes(store):
    loans = make_loans(row_count=12_000, day_count=366).assign(day=lambda loans: loans["day"].dt.strftime("%F"))
    conditions = [f"day >= '2024-0{start}-01' AND day < '2024-0{end}-01'" for start, end in ((1, 5), (3, 6), (4, 9))]
    options = {"drop": "day", "max_leaves": 6}
    assert [sparktree.retrain(loans, "bad", store, where=where, **options).reasons for where in conditions] == [[]] * 3


def get_input_reasons(outcome):
    """Return the reasons other than a log loss that is worse beyond noise."""
    return [reason for reason in outcome.reasons if not reason.startswith("Its log loss")]


@pytest.mark.slow
@pytest.mark.parametrize("dates", [{}, SECOND_RUN], ids=["undated", "dated"])
@pytest.mark.parametrize(("row_count", "noise"), [(4000, 0.1), (200, 0.25)])
def test_twenty_draws_from_one_distribution_pass(store, row_count, noise, dates):
    tables = (make_loans(seed, row_count, noise, 152 if dates else None) for seed in range(20))
    outcomes = [sparktree.retrain(loans, "bad", store, **dates) for loans in tables]
    assert [reason for outcome in outcomes for reason in get_input_reasons(outcome)] == []


@pytest.mark.parametrize("scope", SCOPES)
@pytest.mark.parametrize(
    "change_table",
    [
        lambda loans: pd.concat([loans, *(loans.assign(amount=loans["amount"] + step / 1000) for step in range(1, 5))]),
        lambda loans: loans.assign(city=loans["city"].mask((loans["city"] != "Lyon") & (loans.index % 2 == 0), "Graz")),
        lambda loans: loans.assign(amount=loans["amount"] * 1.05),
        lambda loans: loans.assign(age=loans["age"].mask(loans.index % 10 == 0)),
        lambda loans: loans.assign(unused=1),
        lambda loans: loans[(loans["amount"] > 500) | (loans.index % 4 == 0)],
    ],
    ids=["growth", "new value", "inflation", "some nulls", "unused column", "larger loans"],
)
def test_ordinary_change_passes(prepare_second_run, store, change_table, scope):
    loans, options = prepare_second_run(scope, change_table)
    assert get_input_reasons(sparktree.retrain(loans, "bad", store, **options)) == []


@pytest.mark.parametrize("window", [None, "4 months"])
def test_seasonal_change_passes(store, window):
    loans, rng = make_loans(row_count=20_000, day_count=547), np.random.default_rng(1)
    temperature = 10 - 15 * np.cos(loans["day"].dt.day_of_year / 58) + rng.normal(0, 3, len(loans))
    loans = loans.assign(
        temperature=temperature.round(1),
        snow_depth=(-temperature).clip(0).round(),
        season=np.array(["winter", "spring", "summer", "autumn"])[loans["day"].dt.month % 12 // 3],
        bad=loans["bad"].mask((temperature < -3) | (temperature > 26), "yes"),
    )
    dates = pd.date_range("2024-04-01", "2025-07-01", freq="MS")
    outcomes = [sparktree.retrain(loans, "bad", store, date_column="day", as_of=day, window=window) for day in dates]
    assert [reason for outcome in outcomes for reason in get_input_reasons(outcome)] == []


@pytest.mark.parametrize(
    ("table_options", "options"),
    [({}, {"max_depth": 1}), ({}, {"drop": "amount"}), ({"noise": 0.35}, {"max_leaves": 4})],
)
def test_a_better_candidate_replaces_a_poor_model(store, table_options, options):
    first = sparktree.retrain(make_loans(**{"noise": 0.02} | table_options), "bad", store, **options)
    second = sparktree.retrain(make_loans(1, noise=0.02), "bad", store)
    assert (first.reasons, second.reasons) == ([], [])


def test_an_attribute_that_always_determined_the_label_is_no_leak(store):
    tables = (make_loans(seed, row_count) for seed, row_count in enumerate([100, 300, 3000, 3000, 20_000]))
    outcomes = [sparktree.retrain(loans.assign(bad=loans["amount"] > 600), "bad", store) for loans in tables]
    assert [reason for outcome in outcomes for reason in get_input_reasons(outcome)] == []


def test_a_change_of_letter_case_in_names_hides_no_defect(prepare_second_run, store):
    loans, _ = prepare_second_run("undated", FAULTS["cents"][0])
    outcome = sparktree.retrain(loans.rename(columns=str.upper), "BAD", store)
    assert_rejected(outcome, "'amount' looks rescaled", "max_scale_factor")
    assert len(outcome.reasons) == 1


@pytest.mark.parametrize("flags", [["--drop", "day"], ["--date-column", "day"]], ids=["undated", "dated"])
def test_a_future_as_of_is_rejected_and_blocks_nothing(run_cli, flags):
    make_loans(day_count=152).to_parquet("loans.parquet")
    arguments = ["retrain", "loans.parquet", "--label", "bad", "--store", "store", *flags, "--as-of"]
    exit_code, stdout, _ = run_cli(*arguments, "2072-06-01", "--json")
    assert (exit_code, json.loads(stdout)["status"]) == (3, "refused")
    assert "2072-06-01, is in the future" in run_cli(*arguments, "2072-06-01")[1]
    assert run_cli(*arguments, "2024-06-01")[0] == 0


@pytest.mark.parametrize(("day_count", "status"), [(1, "published"), (3, "refused")])
def test_as_of_may_be_one_day_ahead(store, day_count, status):
    as_of = dt.datetime.now(dt.UTC).date() + dt.timedelta(days=day_count)
    assert sparktree.retrain(make_loans(), "bad", store, as_of=as_of).status == status


def test_a_backfill_names_the_remedy(prepare_second_run, store):
    loans, _ = prepare_second_run("whole table")
    assert_rejected(sparktree.retrain(loans, "bad", store, **FIRST_RUN | {"as_of": "2024-04-01"}), "backfill", "as_of")


def test_a_mistaken_first_version_can_be_withdrawn(store):
    sparktree.retrain(FAULTS["inverted labels"][0](make_loans()), "bad", store)
    sparktree.rollback(store, 0)
    with pytest.raises(sparktree.StoreError, match="no published version"):
        sparktree.load(store)
    assert sparktree.retrain(make_loans(), "bad", store).reasons == []


def test_the_command_says_that_no_version_is_current(store, run_cli):
    sparktree.retrain(make_loans(row_count=500), "bad", store)
    assert run_cli("rollback", store, 0) == (0, "No version is current.\n", "")


def test_rules_in_a_lake_are_not_withdrawn_unnoticed(store, tmp_path):
    sparktree.retrain(make_loans(), "bad", store, lake=tmp_path / "lake")
    with pytest.raises(sparktree.StoreError, match="in a lake"):
        sparktree.rollback(store, 0, lake=tmp_path / "lake")


@pytest.mark.parametrize("error_limit", [0.5, 0.01])
def test_a_w_of_zero_with_an_error_limit_runs_twice(store, error_limit):
    loans = make_loans(row_count=1000)
    outcomes = [sparktree.retrain(loans, "bad", store, w=0, error_limit=error_limit) for _ in range(2)]
    assert [outcome.status for outcome in outcomes] == ["published", "published"]


@pytest.mark.parametrize("is_dated", [False, True])
def test_a_store_holds_no_value_of_an_untested_column_or_of_where(store, is_dated):
    loans, options = make_run(0, is_dated, noise=0)
    loans = loans.assign(branch=[f"MARKER-{index % 7}" for index in loans.index], income=7_654_321 + loans.index % 50)
    options |= {"where": "branch != 'MARKER-X' AND income > 76543", "max_leaves": 4}
    outcomes = [sparktree.retrain(table, "bad", store, **options) for table in (loans, loans, loans.assign(age=1.0))]
    contents = {path: path.read_bytes() for path in store.rglob("*") if path.is_file()}
    contents["outcomes"] = json.dumps([outcome.to_dict() for outcome in outcomes]).encode()
    markers = (b"MARKER", b"765432", b"7,654,3", b"> 76543")
    assert [name for name, content in contents.items() if any(marker in content for marker in markers)] == []
    assert set(
        json.loads(next(store.glob("versions/000001-*/manifest.json")).read_bytes())["profile"]["city"]["values"]
    ) == set(CITIES)

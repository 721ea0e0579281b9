"""What training detects without options: identifiers, times and amounts stored as text, and very large integers."""

import uuid

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import sparktree
from tests.support.predicates import assert_predicates_select_their_rows

ROW_COUNT = 6000
RNG = np.random.default_rng(0)
COUNTER = np.arange(ROW_COUNT)
TIMES = pd.Timestamp("2024-01-01") + pd.to_timedelta(COUNTER * 13, "s")


def sample_distinct_integers(low, high):
    return low + RNG.choice(high - low, ROW_COUNT, replace=False)


def train_with_column(name, values, **options):
    return sparktree.train(pd.DataFrame({name: values, "other": COUNTER % 3, "y": COUNTER >= 2000}), "y", **options)


IDENTIFIERS = {
    "txn": 100_000 + COUNTER,
    "transactionID": sample_distinct_integers(0, 10**7),
    "交易号": sample_distinct_integers(0, 10**7),
    "Unnamed: 0": COUNTER,
    "contact": sample_distinct_integers(13 * 10**9, 19 * 10**9),
    "phone": sample_distinct_integers(10**6, 10**7) * 1.0,
    "token": [str(uuid.UUID(int=index * 7919)) for index in range(ROW_COUNT)],
    "name": [f"customer {index % 4000}" for index in range(ROW_COUNT)],
    "digits": sample_distinct_integers(10**8, 10**9).astype(str),
    "snowflake": 2**62 + COUNTER,
}
MEASURES = {
    "amount": COUNTER,
    "amount_paid": sample_distinct_integers(10**8, 10**9),
    "交易额": sample_distinct_integers(10**8, 10**9),
    "number_of_visits": sample_distinct_integers(0, 10**6),
    "exposure": sample_distinct_integers(0, 10**8),
    "x1": COUNTER,
    "spend_per_card": sample_distinct_integers(0, 10**6),
    "cases_covid": sample_distinct_integers(0, 10**6),
    "assets": sample_distinct_integers(10**9, 10**10),
    "created": 1_700_000_000 + COUNTER,
    "logged": sample_distinct_integers(16 * 10**11, 17 * 10**11),
    "ratio": COUNTER / 7,
    "when": TIMES,
    "when, as text": TIMES.astype(str),
    "clock": TIMES.strftime("%H:%M:%S"),
    "money, as text": (COUNTER / 4).astype(str),
    "branch_id": COUNTER % 40,
}


@pytest.mark.parametrize("name", IDENTIFIERS)
def test_identifier_is_excluded_and_reported_unless_declared(name, caplog):
    assert list(train_with_column(name, IDENTIFIERS[name]).left_out) == [name]
    assert f"{name!r} is left out: it looks like an identifier" in caplog.text
    for options in ({"keep": [name]}, {"categories": {name: []}}, {"compat": "j48"}):
        assert train_with_column(name, IDENTIFIERS[name], max_depth=1, **options).left_out == {}


@pytest.mark.parametrize("name", MEASURES)
def test_amounts_measurements_and_times_are_split_at_a_threshold(name):
    table = pd.DataFrame({name: MEASURES[name], "other": COUNTER % 3})
    order = table[name].astype(float) if "money" in name else table[name]
    model = sparktree.train(table.assign(y=order > order.sort_values().iloc[2000]), "y")
    assert (model.left_out, model.n_leaves, model.to_dict()["attribute"]) == ({}, 2, name)


@pytest.mark.parametrize(
    "options",
    [
        {"w": {"t": -0.5}},
        {"keep": "t"},
        {"prepare": {"t": {"fill": "median"}}},
        {"prepare": {"t": {"min": "2024-01-01 00:01"}}},
    ],
)
def test_naming_a_column_of_text_times_does_not_make_it_nominal(options):
    model = train_with_column("t", TIMES.astype(str), threshold_at="value", **options)
    assert f"t <= {TIMES[1999]}" in model.rules_text()
    assert sum(model.removed_rows.values()) == 5 * ("min" in str(options))


def test_model_trained_on_dates_accepts_pandas_timestamps():
    days = pd.date_range("2024-01-01", periods=4)
    model = sparktree.train(pa.table({"day": days.date, "y": [0, 0, 1, 1]}), "y")
    assert model.predict(pd.DataFrame({"day": days}))["prediction"].tolist() == [0, 0, 1, 1]


def test_amounts_with_a_currency_are_numbers():
    model = train_with_column("fee", [f"${amount:,}" for amount in COUNTER])
    assert (model.to_dict()["attribute"], model.to_dict()["threshold"]) == ("fee", 1999)


def test_times_in_a_notation_that_spark_cannot_cast_are_rejected():
    with pytest.raises(sparktree.DataError, match=r"amounts or times as text, such as '01 Jan 2024 00:00:00'. Cast it"):
        train_with_column("opened", TIMES.strftime("%d %b %Y %H:%M:%S"))


def test_identifier_detection_is_independent_of_partitioning(spark):
    table = pa.table({**IDENTIFIERS, **MEASURES, "y": COUNTER % 2})
    assert list(sparktree.train(spark.createDataFrame(table).repartition(9), "y", max_depth=0).left_out) == list(
        IDENTIFIERS
    )


@pytest.mark.parametrize("name", ["when, as text", "clock", "money, as text"])
def test_predicates_parse_text_as_the_model_does(spark, name):
    table = pa.table({name: MEASURES[name], "y": COUNTER // 1500})
    assert_predicates_select_their_rows(sparktree.train(table, "y"), spark.createDataFrame(table))


def test_times_score_the_same_as_text_or_typed():
    typed, text = (pd.DataFrame({"t": times, "y": TIMES.hour > 9}) for times in (TIMES, TIMES.astype(str)))
    for training_table in (typed, text):
        model = sparktree.train(training_table, "y", prepare={"t": {"part": "hour"}})
        assert all(model.predict(table)["prediction"].equals(table["y"]) for table in (typed, text))
        with pytest.raises(sparktree.DataError, match=r"'t' cannot be parsed as .*'soon'"):
            model.predict(pd.DataFrame({"t": ["soon"]}))


@pytest.mark.parametrize(("first", "type_name"), [(2**53, "int64"), (-(2**63), "int64"), (2**64 - 10, "uint64")])
def test_adjacent_large_integers_are_split_and_formatted_exactly(first, type_name, tmp_path):
    table = pa.table({"x": pa.array([*range(first, first + 10), None], type_name), "y": [0] * 6 + [1] * 5})
    sparktree.train(table, "y", prepare={"x": {"fill_value": first + 9}}).save(tmp_path)
    model = sparktree.load(tmp_path)
    assert model.to_dict()["threshold"] == first + 5
    assert f"IF x <= {first + 5} THEN y = 0" in model.rules_text()
    assert model.predict(table)["prediction"].to_pylist() == [0] * 6 + [1] * 5
    assert model.prepare(table)["x"].to_pylist() == [*range(first, first + 10), first + 9]
    for extreme_values in ([-1e30, 1e30], [-np.inf, np.inf]):
        assert model.predict(pa.table({"x": extreme_values}))["prediction"].to_pylist() == [0, 1]


def test_similar_values_cause_a_warning(caplog):
    sparktree.train(pd.DataFrame({"city": ["Oslo", "OSLO ", "Rome"], "y": 1}), "y")
    assert "'city' holds two spellings of one text" in caplog.text
    sparktree.train(pd.DataFrame({"city": ["Oslo", "OSLO ", "Rome"], "y": [1, 1, 2]}), "y", algorithm="id3")
    assert "'OSLO ' and 'Oslo'" in caplog.text


@pytest.mark.parametrize("options", [{"holdout": 0.5}, {"folds": 2}], ids=str)
def test_a_row_counter_is_left_out_of_a_sample_of_the_rows(options):
    """The table is sorted by its label, so the counter would give a perfect validation score."""
    table = pd.DataFrame({"rownames": range(400), "x": [0, 1] * 200, "y": [0] * 200 + [1] * 200})
    model = sparktree.train(table, "y", **options)
    assert list(model.left_out) == ["rownames"]
    assert model.metrics.accuracy < 0.7

"""Prediction warns of a tested column whose values are all missing or all equal."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sparktree
from tests.support.loans import generate_loans

ROW_COUNT = 1200


@pytest.fixture(scope="module")
def loans():
    loans = generate_loans(ROW_COUNT)
    return loans.assign(status=np.where((loans["amount"] > 600) | (loans["city"] == "Oslo"), "bad", "good"))


@pytest.fixture(scope="module")
def loan_model(loans):
    return sparktree.train(loans, "status")


def extract_warnings(text):
    return [line.partition("Column ")[2].partition(" in all")[0] for line in text.splitlines() if "Column " in line]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"age": 0}, []),
        ({"amount": np.arange(ROW_COUNT) // (ROW_COUNT - 1)}, []),
        ({"amount": np.nan}, ["'amount', which the model tests, is missing"]),
        ({"city": "Oslo"}, ["'city', which the model tests, is constant"]),
    ],
)
def test_predict_warns_only_of_a_tested_column_without_variation(loans, loan_model, changes, expected, caplog):
    loan_model.predict(loans.assign(**changes))
    assert extract_warnings(caplog.text) == expected


def test_predict_does_not_warn_for_few_rows(loans, loan_model, caplog):
    loan_model.predict(loans[:3].assign(city="Oslo"))
    assert extract_warnings(caplog.text) == []


@pytest.mark.portable
def test_predict_command_and_unseen_warn_on_spark(spark, loans, loan_model, run_cli, tmp_path, caplog):
    amounts = pa.array([0.0, np.nan, None] * (ROW_COUNT // 3))
    table = pa.table({"amount": amounts, "city": pa.nulls(ROW_COUNT, pa.string()), "age": loans["age"]})
    pq.write_table(table, tmp_path / "loans.parquet")
    loan_model.save(tmp_path / "model")
    expected = ["'amount', which the model tests, is constant", "'city', which the model tests, is missing"]
    exit_code, _, stderr = run_cli("predict", "model", f"file://{tmp_path}/loans.parquet", "--out", "scores")
    assert (exit_code, extract_warnings(stderr)) == (0, expected)
    caplog.clear()
    loan_model.unseen(f"file://{tmp_path}/loans.parquet")
    assert extract_warnings(caplog.text) == expected

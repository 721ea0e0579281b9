"""Tests in-process prediction."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import sparktree
from tests.support.missing_branches import ALL_COMBINATIONS, LEAF_COUNTS, build_tree_model
from tests.support.sales import DEAL
from tests.support.typed_table import COLUMNS, generate_typed_table


def test_pandas_keeps_its_rows_index_and_columns(model, sales):
    sales = sales.assign(anything=[object()] * 14).set_axis([7] * 14)
    predictions = model.predict(sales)
    pd.testing.assert_frame_equal(predictions[sales.columns], sales)
    assert list(predictions.columns[-3:]) == ["prediction", "probability", "rule_id"]
    assert predictions["prediction"].tolist() == sales[DEAL].tolist()
    assert predictions["probability"].tolist() == [[0, 1] if deal == "Y" else [1, 0] for deal in sales[DEAL]]


@pytest.mark.parametrize("table_type", [pa.Table, pa.RecordBatch])
@pytest.mark.parametrize("row_count", [0, 14])
def test_arrow_input_gives_the_same_arrow_type(model, sales, table_type, row_count):
    predictions = model.predict(table_type.from_pandas(sales)[:row_count])
    assert isinstance(predictions, table_type)
    assert predictions["prediction"].to_pylist() == sales[DEAL].tolist()[:row_count]


def test_empty_input_gives_empty_output(model, sales):
    assert model.predict(sales[:0]).shape == (0, 8)


@pytest.mark.parametrize("missing_value", [None, np.nan, pd.NA])
def test_missing_value_averages_the_leaf_probabilities(model, missing_value):
    table = pd.DataFrame({"信用等级": [missing_value] * 2, "来访次数": ["多", "少"], "购买性质": ["非个人购买"] * 2})
    predictions = model.predict(table).merge(model.rules()[["rule_id", "rule"]])
    # The branches 一般, 好 and 差 hold 4, 5 and 5 of the 14 rows.
    np.testing.assert_allclose(predictions["probability"].tolist(), [[10 / 14, 4 / 14], [5 / 14, 9 / 14]])
    assert predictions["rule"].tolist() == [
        "IF 信用等级 = 好 AND 来访次数 = 多 THEN 达成交易 = N",
        "IF 信用等级 = 好 AND 来访次数 = 少 THEN 达成交易 = Y",
    ]


def test_rule_is_the_leaf_that_contributes_most_to_the_predicted_class():
    table = pd.DataFrame({"x": list("aaaaabbbbccc"), "y": [0] * 5 + [1] * 7})
    model = sparktree.train(table, "y", algorithm="id3")
    predictions = model.predict(pd.DataFrame({"x": [None]})).merge(model.rules()[["rule_id", "rule"]])
    assert predictions["rule"].tolist() == ["IF x = b THEN y = 1"]  # although the leaf of x = a has more weight


@pytest.mark.parametrize(
    ("row", "expected_node"),
    [
        ({"id": 1, "x": None, "city": "Oslo"}, 7),
        ({"id": 1, "x": np.nan, "city": "new"}, 7),
        ({"id": 1, "x": 1.5, "city": None}, 9),
        ({"id": 1, "x": 2, "job": "new"}, 11),
        ({"id": 1, "x": 2, "job": None}, 10),
        ({"id": None, "job": "new"}, 5),
        ({"id": None, "job": None}, 6),
    ],
)
def test_missing_and_new_values_take_one_branch(row, expected_node):
    model = build_tree_model()
    (prediction,) = model.predict(pa.Table.from_pylist([row], ALL_COMBINATIONS.schema)).to_pylist()
    assert prediction["probability"] == pytest.approx(
        np.divide(LEAF_COUNTS[expected_node], sum(LEAF_COUNTS[expected_node]))
    )


@pytest.mark.parametrize("name", COLUMNS)
def test_prediction_has_the_labels_type_after_saving(name, tmp_path):
    labels = COLUMNS[name]
    table = pa.table({"x": np.arange(len(labels)), "y": labels})
    sparktree.train(table, "y", algorithm="id3").save(tmp_path)
    assert sparktree.load(tmp_path).predict(table)["prediction"].combine_chunks().equals(labels)


@pytest.mark.parametrize("convert", [lambda table: table, pa.Table.to_pandas], ids=["arrow", "pandas"])
def test_every_column_type_can_be_split_between_any_two_values(convert, tmp_path):
    table = generate_typed_table()
    sparktree.train(convert(table), "y", algorithm="id3").save(tmp_path)
    assert np.array_equal(sparktree.load(tmp_path).predict(convert(table))["prediction"], table["y"])


def test_integer_categories_match_in_any_dtype():
    rows = pd.DataFrame({"zone": [3, 1, 2] * 3, "y": list("abc") * 3})
    model = sparktree.train(rows, "y", algorithm="c45", categories={"zone": []})
    for dtype in ("float64", "Int8", "category"):
        predictions = model.predict(pd.DataFrame({"zone": [1, 2, 3, None]}, dtype=dtype))
        assert predictions["prediction"].tolist() == list("bcaa")


def test_pandas_intervals_are_categories():
    table = pd.DataFrame({"age": pd.cut([20, 25, 50, 55], [0, 30, 60]), "y": [0, 0, 1, 1]})
    model = sparktree.train(table, "y", algorithm="c45")
    assert model.to_dict()["values"] == ["(0, 30]", "(30, 60]"]
    assert model.predict(table)["prediction"].tolist() == [0, 0, 1, 1]


def test_row_order_is_preserved_across_blocks():
    x = np.random.default_rng(0).random(400_000)
    model = sparktree.train(pd.DataFrame({"x": [0.25, 0.25, 0.75, 0.75], "y": [False, False, True, True]}), "y")
    assert np.array_equal(model.predict(pa.table({"x": x}))["prediction"], x > 0.5)


@pytest.mark.parametrize(
    ("modify_table", "message"),
    [
        (lambda table: table.rename(columns={"信用等级": "信用级"}), "needs '信用等级'.*Did you mean '信用级'"),
        (lambda table: table.assign(信用等级=1), "'信用等级' holds int64 values.*trained on string"),
        (lambda table: table.assign(Prediction=1), "already has a column 'Prediction'"),
    ],
)
def test_incompatible_table_is_rejected(model, sales, modify_table, message):
    with pytest.raises(sparktree.DataError, match=message):
        model.predict(modify_table(sales))

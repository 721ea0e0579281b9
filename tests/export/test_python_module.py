"""The Python export has no dependencies, and accepts rows from plain Python, pandas and NumPy."""

import datetime as dt
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import sparktree
from tests.support.exports import Python, load_python_export, train_chain_tree
from tests.support.typed_table import generate_typed_table


def test_module_needs_only_the_standard_library(model, sales, tmp_path):
    (tmp_path / "deals.py").write_text(model.export("python"), encoding="utf-8")
    script = "import deals, json, sys; print(json.dumps([deals.predict(row) for row in json.load(sys.stdin)]))"
    rows = sales.to_json(orient="records")
    stdout = subprocess.check_output([sys.executable, "-S", "-E", "-c", script], input=rows, cwd=tmp_path, text=True)
    expected = model.predict(pa.table(sales)).select(["prediction", "probability", "rule_id"])
    assert json.loads(stdout) == expected.to_pylist()


@pytest.mark.parametrize("missing", [None, np.nan, np.float32("nan"), pd.NA, pd.NaT, np.datetime64("NaT", "ns")])
def test_a_missing_value_blends_the_leaves(model, missing):
    result = load_python_export(model)({"信用等级": missing, "来访次数": "多", "购买性质": "非个人购买"})
    assert (result["prediction"], result["probability"]) == ("N", pytest.approx([10 / 14, 4 / 14]))


def test_pandas_and_numpy_scalars_are_accepted():
    rows = generate_typed_table().to_pandas()
    predict = load_python_export(sparktree.train(rows, "y", algorithm="id3"))
    rows = rows[:300]
    arrays = {name: rows[name].to_numpy() for name in rows}
    assert [predict(row)["prediction"] for _, row in rows.iterrows()] == rows["y"].tolist()
    assert [predict({name: array[i] for name, array in arrays.items()})["prediction"] for i in range(300)] == rows[
        "y"
    ].tolist()


def test_depth_has_no_limit():
    model, rows = train_chain_tree(3000)
    Python().assert_agrees(model, rows.take([0, 1, 1500, 3001]))


def test_column_names_are_case_insensitive():
    predict = load_python_export(sparktree.train(pa.table({"Age": [1, 1, 2, 2], "y": list("aabb")}), "y"))
    assert predict({"AGE": 2})["prediction"] == "b"


@pytest.mark.parametrize(
    ("values", "row", "error", "message"),
    [
        ([1, 2], {"z": 1}, KeyError, "has no 'x'. Add it, as None"),
        ([1, 2], {"x": "1"}, TypeError, "trained on int64"),
        (["1", "2"], {"x": 1}, TypeError, "trained on string"),
        ([dt.date(2024, 1, day) for day in (1, 2)], {"x": "soon"}, ValueError, "cannot be parsed as date"),
        (pa.array([1, 2], pa.timestamp("us", "UTC")), {"x": dt.datetime(2024, 1, 1)}, TypeError, "time zone"),
    ],
)
def test_invalid_row_is_rejected(values, row, error, message):
    predict = load_python_export(sparktree.train(pa.table({"x": values, "y": [0, 1]}), "y", algorithm="id3"))
    with pytest.raises(error, match=message):
        predict(row)

"""Tests threshold_at="shortest", the default of the algorithm auto."""

import datetime as dt

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sparktree
from sparktree.model.schema import Column
from sparktree.tree_learner.thresholds import find_shortest_threshold


@pytest.mark.parametrize(
    ("lower", "upper", "data_type", "expected_text"),
    [
        (41 / 90, 0.4615, pa.float64(), "0.46"),
        (0.45, 0.46, pa.float64(), "0.45"),
        (0.45, 0.46, pa.float32(), "0.45"),
        (0.46, 0.47, pa.float32(), "0.465"),  # as float32, 0.46 is above the decimal 0.46
        (-3.2, 0.7, pa.float64(), "0"),
        (-0.0731, -0.0618, pa.float64(), "-0.07"),
        (29, 30, pa.int64(), "29"),
        (9_412, 10_388, pa.int64(), "10000"),
        (2**60 + 1, 2**60 + 9, pa.int64(), str(2**60 + 1)),
        (1.5, np.inf, pa.float64(), "1.5"),
        (dt.date(2024, 3, 1), dt.date(2024, 3, 5), pa.date32(), "2024-03-03"),
        (dt.datetime(2024, 3, 1, 22, 7), dt.datetime(2024, 3, 2, 5), pa.timestamp("us"), "2024-03-02 00:00:00"),
        (dt.time(8, 41), dt.time(9, 12), pa.time64("us"), "09:00:00"),
    ],
)
def test_threshold_is_the_shortest_in_the_gap(lower, upper, data_type, expected_text):
    table = pa.table({"x": pa.array([lower] * 20 + [upper] * 20, data_type), "y": [0] * 20 + [1] * 20})
    model = sparktree.train(table, "y")
    assert model.rules()["rule"][0] == f"IF x <= {expected_text} THEN y = 0"
    assert model.predict(table)["prediction"] == table["y"]


def test_gap_is_that_of_the_nodes_rows_and_not_of_the_table():
    rows = [("a", 0.123, 0)] * 20 + [("a", 0.871, 1)] * 20 + [("b", x / 100, 2) for x in range(100)]
    table = pa.table(dict(zip(("kind", "x", "y"), zip(*rows, strict=True), strict=True)))
    assert sparktree.train(table, "y").rules()["rule"][0] == "IF kind = a AND x <= 0.5 THEN y = 0"


@given(st.lists(st.floats(allow_nan=False), min_size=2, max_size=2, unique=True), st.booleans())
def test_threshold_divides_any_two_numbers(numbers, is_adjacent):
    lower, upper = sorted(numbers)
    upper = float(np.nextafter(lower, upper)) if is_adjacent else upper
    assert lower <= find_shortest_threshold(Column("x", "float64"), lower, upper) < upper

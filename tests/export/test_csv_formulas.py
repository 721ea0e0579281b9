"""Exported CSV has no formula, whichever delimiter a spreadsheet splits on."""

import csv
import io
import json

import pyarrow as pa
import pytest
import sqlglot
from sqlglot import exp

import sparktree

FORMULA_TEXTS = [
    *(f"a{delimiter}{sign}1+1{delimiter}" for delimiter in ",;\t\n\r" for sign in "=+-@"),
    *('a;"=1+1', "a; =1+1", "a;\t=1+1", "a\r\n=1+1", "a;-1,5+A1", "=1+1;=1+1", "a;'=1+1"),
]
COLUMN_NAME = "x;=1+1\n=1+1\t=1+1"


def find_formulas(text, delimiter):
    """Return the cells of `text`, split on `delimiter`, that start with a formula's sign and are not numbers."""
    cells = [cell.strip() for row in csv.reader(io.StringIO(text, newline=""), delimiter=delimiter) for cell in row]
    return [cell for cell in cells if cell.startswith(tuple("=+-@")) and cell.strip("-.e0123456789")]


def train_on_formulas(column_name):
    return sparktree.train(
        pa.table({column_name: FORMULA_TEXTS * 4, "y;=1": FORMULA_TEXTS * 4}), "y;=1", algorithm="id3"
    )


@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
def test_rule_csv_has_no_formula(delimiter):
    assert find_formulas(train_on_formulas(COLUMN_NAME).export("csv"), delimiter) == []


def test_rule_csv_keeps_the_values_in_conditions_and_predicates():
    rows = list(csv.DictReader(io.StringIO(train_on_formulas("x").export("csv"), newline="")))[:-1]
    assert [json.loads(row["conditions"])[0]["values"][0] for row in rows] == sorted(FORMULA_TEXTS)
    literals = [sqlglot.parse_one(row["predicate"], "spark").find(exp.Literal).name for row in rows]
    assert literals == sorted(FORMULA_TEXTS)


def test_tuning_csv_has_no_formula(tmp_path):
    rows = pa.table({COLUMN_NAME: list("aabb") * 20, "z": list("abab") * 20, "y": list("aabb") * 20})
    sparktree.tune(rows, "y", grid={f"w.{COLUMN_NAME}": [-0.5]}).save(tmp_path / "model")
    text = (tmp_path / "model" / "tuning.csv").read_bytes().decode()
    assert "=1+1" in text
    assert [find_formulas(text, delimiter) for delimiter in ",;\t"] == [[], [], []]

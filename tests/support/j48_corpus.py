"""The J48 reference corpus, which lies beside the checkout, and how trees in its format are compared."""

import json
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pytest

CORPUS_DIRECTORY = Path(__file__).parents[3] / "shared" / "j48-corpus"
NAMES = sorted(path.parent.name for path in CORPUS_DIRECTORY.glob("*/schema.json"))
VARIANTS = {"unpruned": {"prune": "none"}, "noraise": {"raising_rows": 0}, "default": {}}

requires_corpus = pytest.mark.skipif(not NAMES, reason="the J48 corpus is not beside the checkout")


def load_reference(name, file_stem):
    return json.loads((CORPUS_DIRECTORY / name / f"{file_stem}.json").read_text())


def read_dataset(name):
    """Return the data set `name`, and the options that declare its label, weight and value orders."""
    schema = load_reference(name, "schema")
    types = {c["name"]: pa.string() if c["kind"] == "nominal" else pa.float64() for c in schema["columns"]}
    types[schema["label"]] = pa.string()
    convert = pa.csv.ConvertOptions(column_types=types, null_values=[""], strings_can_be_null=True)
    options = {
        "label": schema["label"],
        "weight": schema["weight"],
        "classes": schema["classes"],
        "categories": {c["name"]: c["values"] for c in schema["columns"] if c["kind"] == "nominal"},
    }
    return pa.csv.read_csv(CORPUS_DIRECTORY / name / "data.csv", convert_options=convert), options


def assert_same_tree(actual, expected):
    """Assert that `actual` has the structure, classes and thresholds of `expected`, and its other numbers to 1e-7."""
    pending = [(actual, expected, "root")]
    while pending:
        actual_node, expected_node, path = pending.pop()
        for key in ("attribute", "threshold", "values", "class"):
            assert actual_node.get(key) == expected_node.get(key), f"{key} at {path}"
        for key in expected_node.keys() & {"weight", "errors", "counts", "gain", "gain_ratio"}:
            assert actual_node[key] == pytest.approx(expected_node[key], abs=1e-7, rel=0), f"{key} at {path}"
        children = zip(actual_node.get("children", []), expected_node.get("children", []), strict=True)
        pending += [(a, b, f"{path} / {expected_node['attribute']}[{i}]") for i, (a, b) in enumerate(children)]

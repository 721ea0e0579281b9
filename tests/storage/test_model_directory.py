"""Saving and loading model directories."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import sparktree
from benchmarks.generate import generate_table
from sparktree.masking import redact_secrets
from tests.support.environment import ROOT
from tests.support.sales import DEAL
from tests.support.stores import MODEL_FILES


@pytest.fixture
def stump(sales):
    return sparktree.train(sales, DEAL, max_depth=0)


def read_directory(directory):
    return {file.name: file.read_bytes() for file in directory.iterdir()}


def test_a_loaded_model_equals_the_saved_model(tmp_path):
    rows = generate_table(5000, seed=1, missing=0.1)
    saved = sparktree.train(rows, "label", w={"x1": -0.5})
    directory = tmp_path / "new folder" / "模型 [1] 100%"
    saved.save(directory)
    assert sorted(read_directory(directory)) == MODEL_FILES
    for location in (directory, directory.as_uri(), str(directory / "model.json")):
        loaded = sparktree.load(location)
        assert (loaded.to_dict(), loaded.options) == (saved.to_dict(), saved.options)
    assert loaded.predict(rows).equals(saved.predict(rows))
    pd.testing.assert_frame_equal(pd.read_parquet(directory / "rules.parquet"), saved.rules())


def test_a_loaded_model_has_its_validations_metrics_but_not_those_of_evaluate(run_cli):
    cases = ROOT / "examples" / "synthetic-cases.csv"
    saved = sparktree.train(cases, "case_type", holdout=0.3)
    saved.save("model")
    assert sparktree.load("model").metrics == saved.metrics
    assert run_cli("evaluate", "model", cases, "--out", "model", "--overwrite")[0] == 0
    assert sparktree.load("model").metrics is None


def test_format_1_opens(sales):
    model = sparktree.load(ROOT / "tests" / "stored" / "format-1.json")
    scored = model.predict(sales)
    assert scored["prediction"].tolist() == sales[DEAL].tolist()
    assert scored["rule_id"][1] == "69c4f4c34eb7b592"  # ids are joined on across releases


def test_a_model_is_replaced_only_on_request(model, stump, tmp_path):
    model.save(tmp_path)
    before = read_directory(tmp_path)
    with pytest.raises(sparktree.StoreError, match="--overwrite"):
        stump.save(tmp_path)
    assert read_directory(tmp_path) == before
    stump.save(tmp_path, overwrite=True)
    assert (sparktree.load(tmp_path).n_leaves, sorted(read_directory(tmp_path))) == (1, MODEL_FILES)


def test_other_files_are_never_touched(model, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for location, message in [("", "other files"), ("notes.txt", "is a file"), ("notes.txt/model", "notes.txt")]:
        with pytest.raises(sparktree.StoreError, match=message):
            model.save(tmp_path / location, overwrite=True)
    assert read_directory(tmp_path) == {"notes.txt": b"mine"}


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda document: document.update(version=99), "Upgrade sparktree"),
        (lambda document: document.update(format="other"), "not a sparktree model"),
        (lambda document: document.pop("nodes"), "damaged"),
        (lambda document: document["nodes"]["n_children"].reverse(), "damaged"),
        (lambda document: document["nodes"]["counts"].pop(), "damaged"),
        (lambda document: document["nodes"].update(attribute=[99] * 8), "damaged"),
        (lambda document: document["nodes"]["counts"][0].__setitem__(0, 6.0), "has been edited"),
        (lambda document: document["label"]["values"].reverse(), "does not match its fingerprint"),
    ],
)
def test_a_corrupt_model_is_rejected(model, tmp_path, damage, message):
    model.save(tmp_path)
    document = json.loads((tmp_path / "model.json").read_bytes())
    damage(document)
    (tmp_path / "model.json").write_text(json.dumps(document))
    with pytest.raises(sparktree.StoreError, match=message):
        sparktree.load(tmp_path)


def test_a_tree_2000_levels_deep_saves_loads_prints_and_scores(tmp_path):
    rows = pd.DataFrame({"x": np.arange(2001), "y": np.arange(2001) % 2})
    sparktree.train(rows, "y", algorithm="id3").save(tmp_path)
    model = sparktree.load(tmp_path)
    assert (model.depth, len(model.rules()), len(model.text().splitlines())) == (2000, 2001, 4001)
    assert len(str(model).splitlines()) < 70
    assert model.to_dict()["weight"] == 2001
    assert model.predict(rows)["prediction"].equals(rows["y"])
    assert model.predict(pd.DataFrame({"x": [np.nan]}))["probability"][0] == pytest.approx([1001 / 2001, 1000 / 2001])


@pytest.mark.parametrize(
    ("code", "forbidden_modules"),
    [
        ("m = sparktree.load(sys.argv[1]); str(m); m.rules(); m.save(sys.argv[1], True)", {"pyspark", "numba"}),
        ("import sparktree.cli.main; str(sparktree.load(sys.argv[1]))", {"jinja2", "graphviz"}),
        ("import pandas; d = pandas.DataFrame({'x': [1], 'y': 1}); sparktree.train(d, 'y').predict(d)", {"pyspark"}),
        (
            "import sparktree.tree_learner.subtrees, sparktree.spark.tasks, sparktree.inference.predictor",
            {"pydantic", "typer"},
        ),
    ],
    ids=["reading a model", "showing it", "in-process", "executors"],
)
def test_only_what_is_needed_is_imported(model, tmp_path, code, forbidden_modules):
    model.save(tmp_path)
    script = f"import sys, sparktree; {code}; print(*sys.modules)"
    imported = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True, check=True)
    assert not forbidden_modules & set(imported.stdout.split())


def test_uri_credentials_are_redacted():
    assert redact_secrets("at s3://id:se/cret@bucket/m?token=abc now") == "at s3://bucket/m now"
    assert redact_secrets("abfss://container@account.example/m") == "abfss://container@account.example/m"

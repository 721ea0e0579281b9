"""The option `attributes`, the names in every constraint, and the constraints in each front end and workflow."""

import re

import pytest

import sparktree
from sparktree.errors import SparktreeError
from tests.support.cli import is_cli_error
from tests.support.constraints import CONSTRAINTS, MONOTONE, count_violations, generate_applications
from tests.support.docs import get_code_blocks
from tests.support.environment import ROOT

APPLICATIONS = generate_applications(800)


@pytest.fixture(scope="module")
def constrained_model():
    return sparktree.train(APPLICATIONS, "status", **CONSTRAINTS)


def list_attribute_names(model):
    return [column.name for column in model._classifier.schema.attributes]


def test_attributes_give_the_tree_of_those_columns():
    expected = sparktree.train(APPLICATIONS[["dti", "product", "status"]], "status")
    assert str(sparktree.train(APPLICATIONS, "status", attributes=["product", "dti"])) == str(expected)


def test_other_columns_keep_their_roles():
    rows = APPLICATIONS.assign(count=2, customer=APPLICATIONS.index // 2)
    options = {"weight": "count", "row_key": "customer", "holdout": 0.5, "prepare": {"age": {"min": 30}}}
    model = sparktree.train(rows, "status", attributes="dti", **options)
    assert list_attribute_names(model) == ["dti"]
    assert model._classifier.schema.removed_row_counts["age"] > 0


def test_column_that_is_not_listed_is_not_parsed(tmp_path):
    (tmp_path / "rows.csv").write_bytes(b"x,note,y\n" + b"1,1/2/2020,a\n2,3/4/2020,b\n" * 5)
    assert list_attribute_names(sparktree.train(tmp_path / "rows.csv", "y", attributes="X")) == ["X"]


@pytest.mark.parametrize(
    "options",
    [{"attributes": ["dti", "loan_id"]}, {"first_splits": "loan_id"}, {"monotone": {"LOAN_ID": "increasing"}}],
)
def test_named_column_is_not_taken_for_an_identifier(options):
    model = sparktree.train(APPLICATIONS.assign(loan_id=APPLICATIONS.index), "status", **options)
    assert "loan_id" in map(str.lower, list_attribute_names(model))


def test_derived_attribute_can_replace_its_source():
    prepare = {"age_band": {"source": "age", "bands": 3}}
    model = sparktree.train(APPLICATIONS, "status", prepare=prepare, attributes="age_band", first_splits="Age_Band")
    assert list_attribute_names(model) == ["age_band"]


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"attributes": ["incom"]}, "'attributes' names 'incom', which is not a column.*'income'"),
        ({"first_splits": ["regon"]}, "'first_splits' names 'regon', which is not a column.*'region'"),
        ({"monotone": {"dty": "increasing"}}, "'monotone' names 'dty', which is not a column"),
        ({"monotone": {"dti": "increasing", "DTI": "decreasing"}}, "in two letter cases"),
        ({"attributes": ["dti", "status"]}, "'status' is the label"),
        ({"attributes": ["dti", "age"], "drop": ["AGE"]}, "'attributes' and 'drop' both name"),
        ({"attributes": ["age"], "monotone": MONOTONE}, "'monotone' names 'dti', which 'attributes' omits"),
        ({"attributes": ["age"], "keep": ["dti"]}, "'keep' names 'dti', which 'attributes' omits"),
        ({"first_splits": ["tags"]}, "'tags', which is left out: it holds no numbers"),
    ],
)
def test_invalid_name_is_refused(options, expected_message):
    with pytest.raises(SparktreeError, match=expected_message):
        sparktree.train(APPLICATIONS.assign(tags=[[1]] * len(APPLICATIONS)), "status", **options)


def test_flags_and_job_file_give_the_same_model(constrained_model, run_cli, tmp_path):
    APPLICATIONS.to_parquet("rows.parquet")
    flags = "--attributes dti,income --attributes product,region --first-splits region --threshold-digits 2"
    flags += " --monotone dti=increasing --monotone income=decreasing"
    run_cli("train", "rows.parquet", "--label", "status", "--out", "by-flags", *flags.split())
    run_cli("profile", "rows.parquet", "--label", "status", "--write-config", "job.toml", *flags.split())
    run_cli("train", "--config", "job.toml")
    assert str(sparktree.load("by-flags")) == str(sparktree.load("job-model")) == str(constrained_model)


def test_flag_without_direction_is_refused(run_cli):
    APPLICATIONS.to_parquet("rows.parquet")
    assert is_cli_error(run_cli("train", "rows.parquet", "--label", "status", "--monotone", "dti"), "increasing")


def test_profile_says_which_columns_are_not_listed():
    profile = sparktree.profile(APPLICATIONS, "status", **CONSTRAINTS).set_index("column")
    assert list(profile.index[profile["training"] == "it is not in 'attributes'"]) == ["age", "noise"]


def test_explain_names_the_constraint_and_has_short_thresholds(constrained_model):
    text = str(constrained_model.explain(APPLICATIONS))
    assert "'first_splits' prescribes this attribute" in text
    assert re.search(r"dti +<= 0\.\d\d? ", text)


def test_tuned_model_follows_the_constraints():
    model = sparktree.tune(APPLICATIONS, "status", grid={"w": [0, -0.5]}, holdout=0.3, **CONSTRAINTS)
    assert str(model).splitlines()[1].startswith("region")
    assert count_violations(model, APPLICATIONS, MONOTONE) == 0


def test_documented_example_runs(monkeypatch):
    monkeypatch.chdir(ROOT)
    exec(get_code_blocks(ROOT / "docs" / "constraints.md", "python")[0], variables := {})
    assert str(variables["model"]).splitlines()[1].startswith("sex")

"""Counting an existing model on new rows."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import sparktree
from sparktree.api.model import create_source
from sparktree.errors import DataError
from sparktree.workflows.refit import parse_stored_options, refit_on_source
from tests.support.exports import DuckDB, Python

GRADE_RISKS = {"A": -1.0, "B": 0.0, "C": 0.5, "D": 1.5}


def generate_applications(row_count=3000, seed=0, missing_fraction=0.2):
    rng = np.random.default_rng(seed)
    dti, income = rng.random(row_count).round(2), rng.integers(20, 120, row_count).astype(float)
    grade = rng.choice(list(GRADE_RISKS), row_count)
    logits = 4 * (dti - 0.7) - (income - 70) / 40 + np.vectorize(GRADE_RISKS.get)(grade)
    rows = pd.DataFrame({"dti": dti, "income": income, "grade": grade})
    return rows.mask(rng.random(rows.shape) < missing_fraction).assign(
        status=np.where(rng.random(row_count) < 1 / (1 + np.exp(-logits)), "bad", "good")
    )


def refit(model, rows):
    options = parse_stored_options(model.options)
    return sparktree.Model(refit_on_source(model._classifier, create_source(rows, {}), options), model.options)


def create_segments(**class_counts_by_segment):
    """Return rows with the given counts of bad and good rows in each segment."""
    rows = [
        (segment, status)
        for segment, counts in class_counts_by_segment.items()
        for status, count in zip(("bad", "good"), counts, strict=True)
        for _ in range(count)
    ]
    return pd.DataFrame(rows, columns=["segment", "status"])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"max_rules": 8},
        {"max_flag_rate": 0.2},
        {"max_flag_rate": 0.2, "weight": "exposure"},
        {"weight": "exposure"},
        {"weight": "exposure", "max_rules": 8},
        {"weight": "copies"},
        {"fill": "fractional"},
        {"algorithm": "c45", "raising_rows": 0, "min_cases": 20},
        {"algorithm": "c45", "raising_rows": 0, "min_cases": 20, "class_weight": "balanced"},
        {"algorithm": "c45", "objective": "ranking", "rule_set": True},
        {"prepare": {"dti": {"bands": 5}, "income": {"fill": "median"}}},
    ],
    ids=str,
)
def test_refit_on_the_training_rows_reproduces_the_model(options, tmp_path):
    rows, rng = generate_applications(), np.random.default_rng(1)
    weights = {"exposure": rng.lognormal(size=len(rows)), "copies": rng.integers(4, size=len(rows))}
    rows = rows.assign(**{name: values for name, values in weights.items() if name == options.get("weight")})
    model = sparktree.train(rows, "status", **options)
    model.save(tmp_path / "model")
    refitted = refit(sparktree.load(tmp_path / "model"), rows)
    assert model.n_leaves > 2
    assert refitted.fingerprint == model.fingerprint
    pd.testing.assert_frame_equal(refitted.rules(), model.rules(), rtol=1e-6)


@pytest.mark.parametrize("options", [{}, {"max_rules": 8}], ids=str)
def test_counts_are_those_of_the_rows_that_each_rule_decides(options):
    model, rows = sparktree.train(generate_applications(), "status", **options), generate_applications(seed=1)
    rows.loc[:99, "grade"] = "new"
    rules = refit(model, rows).rules().set_index("rule_id")
    scored = model.predict(rows)
    assert rules["support"].to_dict() == scored["rule_id"].value_counts().to_dict()
    assert (
        rules["errors"].to_dict()
        == (scored["status"] != scored["prediction"]).groupby(scored["rule_id"]).sum().to_dict()
    )


def test_blended_rows_are_divided_by_the_new_branch_fractions():
    model = sparktree.train(create_segments(a=(50, 0), b=(0, 50)), "status", algorithm="c45")
    rows = pd.concat([create_segments(a=(90, 0), b=(0, 10)), pd.DataFrame({"segment": None, "status": ["bad"] * 20})])
    assert refit(model, rows).rules()["support"].tolist() == pytest.approx([108, 12, 0], abs=0.01)


@pytest.mark.parametrize(("new_counts", "expected_class"), [((46, 54), "bad"), ((35, 65), "good"), ((0, 0), "bad")])
def test_rule_keeps_its_class_unless_contradicted_beyond_noise(new_counts, expected_class):
    model = sparktree.train(create_segments(a=(90, 10), b=(10, 90)), "status")
    refitted = refit(model, create_segments(a=new_counts, b=(10, 90)))
    assert refitted.predict(pd.DataFrame({"segment": ["a", "b"]}))["prediction"].tolist() == [expected_class, "good"]


def test_importance_weights_are_no_evidence_against_a_class():
    model = sparktree.train(create_segments(a=(90, 10), b=(10, 90)).assign(w=1.5), "status", weight="w")
    assert refit(model, create_segments(a=(46, 54), b=(10, 90)).assign(w=1000.5)).fingerprint == model.fingerprint


@pytest.mark.parametrize("options", [{}, {"algorithm": "c45", "min_cases": 10}], ids=str)
def test_splits_that_no_row_reaches_are_kept_and_exported(options, tmp_path):
    rows = generate_applications(1500)
    model = sparktree.train(rows, "status", **options)
    refit(model, generate_applications(4, seed=1, missing_fraction=0)).save(tmp_path / "model")
    refitted = sparktree.load(tmp_path / "model")
    assert (refitted._classifier.is_empty & ~refitted._classifier.is_leaf).any()
    assert refitted.rules()["rule_id"].tolist() == model.rules()["rule_id"].tolist()
    np.testing.assert_allclose(np.stack(refitted.predict(rows)["probability"]).sum(axis=1), 1)
    for engine in (DuckDB(), Python()):
        engine.assert_agrees(refitted, pa.Table.from_pandas(rows))


def test_new_class_is_added_and_absent_class_is_kept():
    model = sparktree.train(create_segments(a=(90, 10), b=(10, 90)), "status", positive="good")
    rows = create_segments(a=(0, 3), b=(40, 60)).replace({"bad": "cured"})
    refitted = refit(model, rows)
    assert (refitted.classes, refitted.positive) == (["bad", "cured", "good"], "good")
    assert refitted._classifier.class_totals.tolist() == [0, 40, 63]
    assert refitted.fingerprint == model.fingerprint


def test_flag_rules_keep_their_conditions_and_class_whatever_the_rows():
    rows = generate_applications()
    model = sparktree.train(rows, "status", max_flag_rate=0.1)
    refitted = refit(model, rows[rows["dti"] > 0.5].assign(status="good"))
    assert refitted.fingerprint == model.fingerprint
    assert refitted.to_dict()["flag_rate"] > 0.1


def test_model_without_conditions_is_refitted():
    model = sparktree.train(create_segments(a=(10, 90)), "status")
    assert refit(model, create_segments(a=(20, 60))).rules()["support"].tolist() == [80]


def test_table_without_labels_is_rejected():
    rows = create_segments(a=(90, 10), b=(10, 90))
    with pytest.raises(DataError, match="no row with a label 'status'"):
        refit(sparktree.train(rows, "status"), rows.assign(status=pd.Series(dtype="string")))


@pytest.mark.parametrize("options", [{"weight": "exposure"}, {"algorithm": "c45", "min_cases": 20}], ids=str)
def test_refit_on_spark_equals_the_refit_in_process(spark, options):
    rows = generate_applications(seed=1).assign(exposure=lambda rows: 0.1 + rows.index % 7)
    model = sparktree.train(generate_applications().assign(exposure=0.5), "status", **options)
    refitted = refit(model, spark.createDataFrame(rows).repartition(3))
    assert refitted.export("json") == refit(model, rows).export("json")


@pytest.mark.parametrize("row_count", [30, 3000])
def test_monotone_tree_stays_monotone(row_count):
    model = sparktree.train(generate_applications(), "status", monotone={"dti": "increasing"})
    rows = generate_applications(row_count, seed=1)
    refitted = refit(model, rows.assign(dti=(rows["dti"] + 0.3) % 1))
    probes = (
        generate_applications(200, seed=2)
        .drop(columns="dti")
        .merge(pd.Series(np.arange(101) / 100, name="dti"), "cross")
    )
    scored = refitted.predict(probes)
    assert (np.diff(np.stack(scored["probability"])[:, 0].reshape(200, -1)) >= 0).all()
    assert (np.diff((scored["prediction"] == "bad").to_numpy(int).reshape(200, -1)) >= 0).all()

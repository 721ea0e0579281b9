"""Constraints and flag rules give the same model through pyspark.ml, on Spark, as in this process."""

import pytest

import sparktree
from sparktree.ml import C45Classifier
from sparktree.ml.params import PARAM_NAME_BY_OPTION
from tests.support.constraints import CONSTRAINTS, MONOTONE, generate_applications

pytestmark = pytest.mark.slow

APPLICATIONS = generate_applications(500)


def fit_on_spark(spark, options):
    """Return the fitted stage, and the frame that it was fitted to."""
    frame = spark.createDataFrame(APPLICATIONS.astype(object).where(APPLICATIONS.notna(), None)).repartition(2)
    params = {PARAM_NAME_BY_OPTION[name]: value for name, value in options.items()}
    return C45Classifier(labelCol="status", featuresCol=list(APPLICATIONS.columns[:-1]), **params).fit(frame), frame


def test_constrained_tree_is_the_same_on_spark(spark):
    stage, _ = fit_on_spark(spark, CONSTRAINTS)
    assert str(stage.tree) == str(sparktree.train(APPLICATIONS, "status", **CONSTRAINTS))


def test_stage_flags_the_same_rows(spark):
    options = {"max_flag_rate": 0.2, "monotone": MONOTONE}
    stage, frame = fit_on_spark(spark, options)
    expected = sparktree.train(APPLICATIONS, "status", **options).predict(APPLICATIONS)
    scored = stage.transform(frame).select("prediction", "rule_id").collect()
    assert sorted((stage.labels[int(index)], rule_id) for index, rule_id in scored) == sorted(
        zip(expected["prediction"], expected["rule_id"], strict=True)
    )
    assert stage.featureImportances.toArray().sum() == pytest.approx(1)

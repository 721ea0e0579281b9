"""Saving and loading the pyspark.ml stages, including those that a release saved."""

import datetime as dt
import json

import numpy as np
import pandas as pd
import pytest
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.evaluation import BinaryClassificationEvaluator
from pyspark.ml.feature import (
    StringIndexer,
)
from pyspark.ml.tuning import CrossValidator, CrossValidatorModel, ParamGridBuilder
from sklearn.metrics import roc_auc_score

from sparktree import StoreError
from sparktree.ml import C45ClassificationModel, C45Classifier, persistence
from sparktree.options import parse_training_options
from tests.support.environment import ROOT
from tests.support.stages import collect_column, train_on_raw_columns


def write_released_stage(directory, class_name, params, documents):
    """Write a stage in the files and keys of release 0.1.0."""
    metadata = {"class": f"sparktree.ml.{class_name}", "timestamp": 0, "sparkVersion": "4.0.0", "uid": "released"}
    (directory / "metadata").mkdir(parents=True)
    (directory / "metadata" / "part-00000").write_text(
        json.dumps(metadata | {"paramMap": params, "defaultParamMap": {}})
    )
    if documents:
        chunks = [{"document": name, "start": 0, "text": text} for name, text in documents.items()]
        (directory / "data").mkdir()
        pd.DataFrame(chunks).to_parquet(directory / "data" / "part-00000.parquet")
    return str(directory)


def test_released_model_keeps_its_algorithm_and_predictions(spark, tmp_path):
    release_directory = ROOT / "tests" / "stored" / "release-0.1.0"
    documents = {
        "model": (release_directory / "tree" / "model.json").read_text("utf-8"),
        "inputs": '{"vector": null, "slots": [], "labels": null}',
    }
    path = write_released_stage(tmp_path, "C45ClassificationModel", {"labelCol": "status"}, documents)
    model = C45ClassificationModel.load(path)
    loans = spark.read.csv(str(release_directory / "loans.csv"), header=True, inferSchema=True, nullValue="-999")
    predictions, expected = model.transform(loans).collect(), pd.read_csv(release_directory / "tree-scores.csv")
    assert (model.getAlgorithm(), model.getFill(), model.getGroupValues()) == tuple(
        json.loads(documents["model"])["options"][name] for name in ("algorithm", "fill", "group_values")
    )
    assert [row.rule_id for row in predictions] == list(expected["rule_id"])
    assert [row.probability[0] for row in predictions] == pytest.approx(list(expected["probability"]))


@pytest.mark.parametrize(("params", "expected_algorithm"), [({"maxDepth": 3}, "auto"), ({"w": -0.5}, "c45w")])
def test_released_estimator_has_the_algorithm_that_its_params_imply(spark, tmp_path, params, expected_algorithm):
    estimator = C45Classifier.load(write_released_stage(tmp_path, "C45Classifier", params, {}))
    assert parse_training_options(estimator._get_raw_options()).algorithm == expected_algorithm


@pytest.mark.portable
def test_model_is_saved_as_json_and_loaded(encoded_frame, fitted_model, tmp_path, monkeypatch):
    monkeypatch.setattr(persistence, "_CHUNK_LENGTH", 100)
    path = str(tmp_path / "model")
    C45Classifier(splitBy="day", splitAt=dt.date(2024, 1, 31), maxBins=8).save(path)
    assert (C45Classifier.load(path).getSplitAt(), C45Classifier.load(path).getMaxBins()) == ("2024-01-31", 8)
    with pytest.raises(StoreError, match="already exists"):
        C45Classifier().save(path)
    with pytest.raises(StoreError, match=r"holds a sparktree\.ml\.C45Classifier"):
        C45ClassificationModel.load(path)
    with pytest.raises(StoreError, match="holds no saved stage"):
        C45ClassificationModel.load(str(tmp_path / "nothing"))

    fitted_model.copy().setPredictionCol("guess").write().overwrite().save(path)
    loaded = C45ClassificationModel.load(path)
    assert (loaded.uid, loaded.toDebugString) == (fitted_model.uid, fitted_model.toDebugString)
    assert collect_column(loaded.transform(encoded_frame), "guess") == collect_column(
        fitted_model.transform(encoded_frame), "prediction"
    )
    chunks = pd.read_parquet(tmp_path / "model" / "data").sort_values("start").query("document == 'model'")
    assert json.loads("".join(chunks["text"]))["fingerprint"] == fitted_model.tree.fingerprint


@pytest.mark.slow
@pytest.mark.portable
def test_cross_validator_in_pipeline_is_saved_and_loaded(arrow_table, raw_frame, encoders, tmp_path):
    binary_frame = raw_frame.where("outcome != 'open'")
    estimator, evaluator = C45Classifier(), BinaryClassificationEvaluator()
    grid = ParamGridBuilder().addGrid(estimator.maxDepth, np.array([1, 5])).build()
    search = CrossValidator(
        estimator=estimator, estimatorParamMaps=grid, evaluator=evaluator, numFolds=2, parallelism=2
    )
    Pipeline(stages=[StringIndexer(inputCol="outcome", outputCol="label"), *encoders.stages[1:], search]).fit(
        binary_frame
    ).save(str(tmp_path / "pipeline"))
    loaded = PipelineModel.load(str(tmp_path / "pipeline"))

    table = arrow_table.filter(np.array(arrow_table["outcome"]) != "open")
    expected = train_on_raw_columns(table, max_depth=5)
    assert isinstance(loaded.stages[-1], CrossValidatorModel)
    assert loaded.stages[-1].bestModel.tree.fingerprint == expected.fingerprint
    stuck_probabilities = [probabilities[0] for probabilities in expected.predict(table)["probability"].to_pylist()]
    expected_auc = roc_auc_score(np.array(table["outcome"]) == "stuck", stuck_probabilities)
    assert evaluator.evaluate(loaded.transform(binary_frame)) == pytest.approx(expected_auc)

"""The stages' Params, and fitting several Param maps at once."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest
from pyspark.ml.classification import DecisionTreeClassifier
from pyspark.ml.param import Param

import sparktree
from sparktree import OptionError
from sparktree.ml import C45Classifier
from sparktree.ml.params import PARAM_NAME_BY_OPTION
from sparktree.options import TrainingOptions
from sparktree.options.declaration import format_option_help
from sparktree.workflows import train as train_workflow
from tests.support.stages import train_on_raw_columns


def test_thresholds_follow_mllib_semantics(encoded_frame, fitted_model):
    actual = fitted_model.transform(encoded_frame, {fitted_model.thresholds: [1, 0.5, 0.04]}).collect()
    assert [row.prediction for row in actual] == [
        np.argmax(row.probability.toArray() / [1, 0.5, 0.04]) for row in actual
    ]
    assert any(row.prediction != np.argmax(row.probability.toArray()) for row in actual)


def test_fit_multiple_reads_once_and_fits_each_param_map(arrow_table, encoded_frame, monkeypatch):
    calls = []
    for name in ("load_training_dataset", "build_models"):
        original = getattr(train_workflow, name)
        monkeypatch.setattr(
            train_workflow,
            name,
            lambda *arguments, name=name, original=original: calls.append(name) or original(*arguments),
        )
    estimator = C45Classifier()
    grid = [
        {estimator.maxDepth: np.int64(1)},
        {estimator.minInstancesPerNode: 30},
        {estimator.classWeight: {"open": 30}},
        {estimator.maxLeaves: 4},
        {estimator.algorithm: "id3"},
        {estimator.confidence: 0.9},
    ]
    options = [{"max_depth": 1}, {"min_cases": 30}, {"class_weight": {"open": 30}}, {"max_leaves": 4}]
    options += [{"algorithm": "id3"}, {"confidence": 0.9}]
    expected = [train_on_raw_columns(arrow_table, **overrides).fingerprint for overrides in options]
    calls.clear()
    models = estimator.fitMultiple(encoded_frame, grid)
    with ThreadPoolExecutor(3) as executor:
        actual = dict(executor.map(lambda _: next(models), grid))
    assert [actual[i].tree.fingerprint for i in range(6)] == expected
    assert (len(set(expected)), next(models, None)) == (6, None)
    assert calls == [
        "load_training_dataset",
        *["build_models"] * 4,
    ]  # the default-pruned trees without weights share one
    assert (actual[0].getMaxDepth(), actual[1].getMinCases(), actual[4].getPrune()) == (1, 30, "none")


def test_positive_is_a_class_or_a_label_index(encoded_frame, fitted_model):
    estimator = C45Classifier(maxDepth=1)
    grid = [{estimator.positive: positive} for positive in ("stuck", 1, 0.0)]
    models = [model for _, model in estimator.fitMultiple(encoded_frame, grid)]
    assert (fitted_model.getAlgorithm(), fitted_model.labels) == ("auto", ["won", "open", "stuck"])
    assert [model.tree.options["positive"] for model in models] == ["stuck", "open", "won"]
    with pytest.raises(OptionError, match="'positive' names 3, which is not a class"):
        estimator.setPositive(3).fit(encoded_frame)


def test_weight_type_reaches_each_model(arrow_table, raw_frame):
    estimator = C45Classifier(labelCol="outcome", weightCol="id", categories=["zone"])
    weight_types = ["frequency", "importance"]
    models = estimator.fitMultiple(raw_frame, [{estimator.weightType: name} for name in weight_types])
    expected = [
        sparktree.train(arrow_table, "outcome", weight="id", categories=["zone"], weight_type=name).fingerprint
        for name in weight_types
    ]
    assert [model.tree.fingerprint for _, model in models] == expected
    assert expected[0] != expected[1]


def test_fit_multiple_raises_error_for_every_model(encoded_frame):
    estimator = C45Classifier()
    models = estimator.fitMultiple(encoded_frame, [{}, {estimator.maxDepth: -1}])
    for _ in range(2):
        with pytest.raises(OptionError, match="max_depth"):
            next(models)


def test_every_option_is_a_param_with_its_help():
    estimator = C45Classifier(maxLeaves=8).setMinCases(5).setWeightCol("w")
    assert (estimator.getMaxLeaves(), estimator.getMinCases(), estimator.getWeightCol(), estimator.getConfidence()) == (
        8,
        5,
        "w",
        0.25,
    )
    for name, field in TrainingOptions.model_fields.items():
        # A Param's doc spells the names of other options in camelCase.
        expected_doc = format_option_help(field).replace("Required.", "Default: label.")
        assert (
            estimator.getParam(PARAM_NAME_BY_OPTION[name]).doc.replace("_", "").lower()
            == expected_doc.replace("_", "").lower()
        )
    mllib_param_names = [
        name for name in dir(DecisionTreeClassifier) if isinstance(getattr(DecisionTreeClassifier, name), Param)
    ]
    assert len(mllib_param_names) > 15
    assert [name for name in mllib_param_names if not estimator.hasParam(name)] == []
    with pytest.raises(OptionError, match="Did you mean 'maxDepth'"):
        C45Classifier(max_depth=3)


def test_incompatible_mllib_params_warn_or_raise(caplog):
    compatible = C45Classifier(
        impurity="entropy", minInfoGain=0.0, cacheNodeIds=True, leafCol="", weightCol="", seed=-1
    )
    assert (compatible._get_raw_options(), caplog.messages) == (
        {"label": "label", "min_gain": 0, "seed": 2**63 - 1},
        [],
    )
    incompatible = C45Classifier(impurity="gini", maxBins=64, minInstancesPerNode=9, minInfoGain=0.1)
    assert (
        incompatible._get_raw_options()
        == incompatible.copy()._get_raw_options()
        == {"label": "label", "min_cases": 9, "min_gain": 0.1}
    )
    warned_names = [message.split("'")[1] for message in caplog.messages]
    assert warned_names == ["minInstancesPerNode", "minInfoGain", "impurity", "maxBins"]
    for params in ({"leafCol": "leaf"}, {"minWeightFractionPerNode": 0.1}, {"minInstancesPerNode": 3, "minCases": 4}):
        with pytest.raises(OptionError, match=next(iter(params))):
            C45Classifier(**params)._get_raw_options()


@pytest.mark.slow
def test_weight_and_validation_params_work_with_vector(arrow_table, encoded_frame):
    weighted = encoded_frame.selectExpr("*", "1 + id % 7 AS n")
    table = arrow_table.append_column("n", pa.array(1 + np.arange(len(arrow_table)) % 7))
    options = {"label": "outcome", "weight": "n", "categories": ["zone"], "drop": ["id"]}
    expected = sparktree.train(table, split_by="id", split_at=400, **options)
    by_id = C45Classifier(weightCol="n", splitBy="id", splitAt=400).fit(weighted).tree
    by_table = C45Classifier(weightCol="n", validation=weighted.where("id >= 400")).fit(weighted.where("id < 400")).tree
    assert by_id.fingerprint == by_table.fingerprint == expected.fingerprint
    assert by_id.metrics.accuracy == by_table.metrics.accuracy == expected.metrics.accuracy

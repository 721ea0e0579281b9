"""The pyspark.ml stages give the same tree and predictions as `sparktree.train` does on the raw columns."""

import json
import logging

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyspark.ml.evaluation import MulticlassClassificationEvaluator
from pyspark.ml.feature import (
    Binarizer,
    IndexToString,
    StandardScaler,
    StringIndexer,
    VectorAssembler,
    VectorIndexer,
)
from pyspark.ml.linalg import SparseVector, Vectors
from sklearn.metrics import log_loss

import sparktree
from sparktree import DataError
from sparktree.ml import C45Classifier, feature_decoder
from tests.support.stages import RAW_COLUMNS, collect_column, train_on_raw_columns


@pytest.mark.portable
def test_assembled_vector_gives_same_tree_as_raw_columns(arrow_table, encoded_frame, fitted_model):
    expected = train_on_raw_columns(arrow_table)
    assert isinstance(encoded_frame.head().features, SparseVector)
    assert set(expected.importance().query("n_tests > 0")["attribute"]) == set(RAW_COLUMNS[:-1])
    assert fitted_model.tree.fingerprint == expected.fingerprint
    assert list(fitted_model.rules()["rule"]) == list(expected.rules()["rule"])
    assert "colour = red" in fitted_model.toDebugString
    assert (fitted_model.numNodes, fitted_model.depth, fitted_model.numClasses) == (expected.n_nodes, expected.depth, 3)

    importances = expected.importance().set_index("attribute")["importance"]
    assert fitted_model.featureNames == [*["shape"] * 6, "member", "zone", "size", "colour"]
    assert list(fitted_model.featureImportances.toArray()) == pytest.approx(
        [*[importances["shape"] / 6] * 6, *importances[["member", "zone", "size", "colour"]]]
    )


def test_predictions_use_label_indices_and_work_with_mllib_stages(arrow_table, raw_frame, encoders, fitted_model):
    unseen = arrow_table.set_column(
        1, "colour", pa.array(["pink" if color == "grey" else color for color in arrow_table["colour"].to_pylist()])
    )
    expected, new_frame = (
        train_on_raw_columns(arrow_table).predict(unseen),
        encoders.transform(raw_frame.replace("grey", "pink")),
    )
    predictions = IndexToString(inputCol="prediction", outputCol="named").transform(fitted_model.transform(new_frame))
    assert predictions.columns == [*new_frame.columns, "rawPrediction", "probability", "prediction", "rule_id", "named"]
    assert predictions.schema["features"].metadata == new_frame.schema["features"].metadata
    actual = sorted(predictions.collect())
    assert [row.named for row in actual] == expected["prediction"].to_pylist()
    assert [row.rule_id for row in actual] == expected["rule_id"].to_pylist()
    assert fitted_model.labels == encoders.stages[0].labels == ["won", "open", "stuck"]
    expected_probabilities = np.array(expected["probability"].to_pylist())[:, [2, 0, 1]]
    assert np.array_equal([row.probability.toArray() for row in actual], expected_probabilities)
    loss = MulticlassClassificationEvaluator(metricName="logLoss").evaluate(predictions.where("colour = 'red'"))
    is_red = np.array([row.colour == "red" for row in actual])
    assert loss == pytest.approx(
        log_loss(np.array([row.label for row in actual])[is_red], expected_probabilities[is_red])
    )


def test_raw_columns_beside_encoded_ones_do_not_leak_the_label(arrow_table, encoded_frame):
    expected = train_on_raw_columns(arrow_table).fingerprint
    estimator = C45Classifier(drop=["id"], categories=["zone"])
    model = estimator.fit(encoded_frame.drop("features").withColumn("again", encoded_frame.outcome))
    assert (model.tree.fingerprint, model.featureNames) == (expected, RAW_COLUMNS[:-1])
    assert estimator.setLabelCol("outcome").fit(encoded_frame.drop("features")).tree.fingerprint == expected


def test_absent_class_keeps_its_label_index(encoded_frame):
    model = C45Classifier(featuresCol=["a", "size"], ruleIdCol="", probabilityCol="p").fit(
        encoded_frame.where("label != 1")
    )
    predictions = model.transform(encoded_frame)
    assert (model.tree.classes, model.featureNames) == (["stuck", "won"], ["colour", "size"])
    assert predictions.columns[-3:] == ["rawPrediction", "p", "prediction"]
    assert {(len(probabilities), probabilities[1]) for probabilities in collect_column(predictions, "p")} == {(3, 0.0)}


def test_invalid_frames_are_rejected(raw_frame, encoded_frame, fitted_model):
    leaky_frame = VectorAssembler(inputCols=["id", "label"], outputCol="leaky").transform(encoded_frame)
    binarized_frame = Binarizer(threshold=5.0, inputCol="size", outputCol="label").transform(raw_frame)
    metadata = json.loads(json.dumps(encoded_frame.schema["features"].metadata).replace("red", "pink"))
    for operation, expected_pattern in [
        (lambda: C45Classifier(featuresCol="leaky").fit(leaky_frame), "which is the label"),
        (lambda: C45Classifier(featuresCol=["size", "outcome"]).fit(encoded_frame), "'outcome', which is the label"),
        (lambda: C45Classifier().fit(binarized_frame), "would leak it"),
        (lambda: C45Classifier(drop=["a"]).fit(encoded_frame), "'drop' names 'a'"),
        (lambda: C45Classifier(featuresCol="feature").fit(encoded_frame), "Did you mean 'features'"),
        (lambda: C45Classifier(featuresCol="size").fit(encoded_frame), "holds no vectors"),
        (lambda: C45Classifier().fit(raw_frame), "no column 'label'"),
        (lambda: C45Classifier().fit(pd.DataFrame()), "takes a Spark DataFrame"),
        (lambda: fitted_model.transform(raw_frame), "no column 'features'"),
        (lambda: fitted_model.transform(leaky_frame, {fitted_model.featuresCol: "leaky"}), "must all have 10 values"),
        (lambda: fitted_model.transform(encoded_frame.withMetadata("features", metadata)), "indexed differently"),
        (
            lambda: fitted_model.transform(encoded_frame, {fitted_model.predictionCol: "SIZE"}),
            "already has a column 'SIZE'",
        ),
        (lambda: fitted_model.transform(encoded_frame, {fitted_model.thresholds: [1, 1]}), "Give 3 positive numbers"),
    ]:
        with pytest.raises(sparktree.SparktreeError, match=expected_pattern):
            operation()


@pytest.mark.portable
def test_stream_is_scored_but_not_trained_on(spark, arrow_table, raw_frame, encoders, fitted_model, tmp_path):
    raw_frame.write.parquet(str(tmp_path / "in"))
    stream = spark.readStream.schema(raw_frame.schema).parquet(str(tmp_path / "in"))
    by_stage = fitted_model.transform(encoders.transform(stream)).selectExpr("id", *RAW_COLUMNS, "prediction AS index")
    writer = fitted_model.tree.predict(by_stage).writeStream.option("checkpointLocation", str(tmp_path / "checkpoint"))
    writer.trigger(availableNow=True).start(str(tmp_path / "out")).awaitTermination()
    actual, expected = (
        pd.read_parquet(tmp_path / "out").sort_values("id"),
        train_on_raw_columns(arrow_table).predict(arrow_table)["prediction"],
    )
    assert list(actual["prediction"]) == [fitted_model.labels[int(i)] for i in actual["index"]] == expected.to_pylist()
    for operation in (
        C45Classifier().fit,
        fitted_model.tree.evaluate,
        fitted_model.tree.unseen,
        lambda frame: sparktree.train(frame, "id"),
    ):
        with pytest.raises(DataError, match="A stream can be scored, but not"):
            operation(stream)


@pytest.mark.slow
@pytest.mark.parametrize(("negative_label", "positive_label", "class_count"), [(0, 1, 2), (-1, 1, 2), (1, 3, 4)])
def test_numeric_label_is_predicted_by_value(spark, negative_label, positive_label, class_count):
    table = [
        (i, Vectors.dense(i % 2, i % 10), float(positive_label if i % 10 > 6 else negative_label)) for i in range(100)
    ]
    frame = spark.createDataFrame(table, ["id", "features", "label"])
    model = C45Classifier().fit(frame)
    assert (model.numClasses, model.rules()["rule"][0]) == (
        class_count,
        f"IF features_1 <= 6 THEN label = {negative_label}",
    )
    assert collect_column(model.transform(frame), "prediction") == [label for _, _, label in table]
    with pytest.raises(Exception, match="must all have 2 values"):
        model.transform(spark.createDataFrame([(Vectors.dense(1, 2, 3),)], ["features"])).collect()


@pytest.mark.slow
def test_vector_is_decoded_when_indexed_scaled_or_without_source_columns(arrow_table, encoded_frame, caplog):
    complete_frame = encoded_frame.dropna().coalesce(1)
    expected = train_on_raw_columns(arrow_table.drop_null())
    indexed = (
        VectorIndexer(inputCol="features", outputCol="indexed", maxCategories=4)
        .fit(complete_frame)
        .transform(complete_frame)
    )
    assert C45Classifier(featuresCol="indexed").fit(indexed).tree.fingerprint == expected.fingerprint

    vector_only_model = C45Classifier().fit(complete_frame.select("features", "label"))
    assert (vector_only_model.featureNames[-4:], vector_only_model.tree.label) == (
        ["member", "b", "size", "a"],
        "label",
    )
    assert {"hot_round", "hot_wide"} < set(vector_only_model.featureNames)
    assert "a = red" in vector_only_model.toDebugString

    scaled = StandardScaler(inputCol="features", outputCol="scaled").fit(complete_frame).transform(complete_frame)
    with caplog.at_level(logging.WARNING):
        assert C45Classifier(featuresCol="scaled").fit(scaled).featureNames == [f"scaled_{i}" for i in range(10)]
    assert "does not name its values" in caplog.text


@pytest.mark.slow
def test_columns_that_match_on_sample_are_distinguished(spark, monkeypatch):
    monkeypatch.setattr(feature_decoder, "SAMPLE_ROWS", 10)
    flags = spark.range(100, numPartitions=1).selectExpr(
        "IF(id > 79, 'Y', 'N') AS x", "IF(id > 49, 'Y', 'N') AS late", "IF(id > 49, 1, 0) AS label"
    )
    indexed = StringIndexer(inputCol="late", outputCol="x_idx").fit(flags).transform(flags)
    assert C45Classifier(featuresCol=["x_idx"]).fit(indexed).rules()["rule"][0] == "IF late = N THEN label = 0"

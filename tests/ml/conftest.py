"""The table, encoders and fitted stage that the tests of pyspark.ml share."""

import numpy as np
import pyarrow as pa
import pytest
from pyspark.ml import Pipeline
from pyspark.ml.feature import (
    OneHotEncoder,
    StringIndexer,
    VectorAssembler,
)

from sparktree.ml import C45Classifier
from tests.support.stages import RAW_COLUMNS, SCHEMA


@pytest.fixture(scope="package")
def arrow_table():
    rng, row_count = np.random.default_rng(3), 600
    color = rng.choice(["red", "green", "blue", "grey"], row_count, p=[0.4, 0.3, 0.2, 0.1])
    size, zone, member = (
        rng.integers(0, 99, row_count) / 4,
        rng.choice([30, 10, 20], row_count),
        rng.random(row_count) < 0.5,
    )
    shape = rng.choice(["round", "flat", "long", "tall", "thin", "wide"], row_count)
    outcome = np.select(
        [(color == "red") & (size > 12), (color == "green") & (zone == 20), (color == "blue") & member],
        ["stuck", "open", "open"],
        np.where((color == "grey") & (shape < "s"), "stuck", "won"),
    )
    outcome = np.where(rng.random(row_count) < 0.05, "open", outcome)
    missing_masks = rng.random((2, row_count)) < 0.04
    columns = (
        np.arange(row_count),
        pa.array(color, mask=missing_masks[0]),
        pa.array(size, mask=missing_masks[1]),
        zone,
        member,
        shape,
        outcome,
    )
    return pa.table(dict(zip(["id", *RAW_COLUMNS], columns, strict=True)))


@pytest.fixture(scope="package")
def raw_frame(spark, arrow_table):
    frame = spark.createDataFrame([tuple(row.values()) for row in arrow_table.to_pylist()], SCHEMA).coalesce(1).cache()
    yield frame
    frame.unpersist()


@pytest.fixture(scope="package")
def encoders(raw_frame):
    """Return fitted encoders whose label indices are not in sorted order, and whose vector is not in column order."""
    stages = [
        StringIndexer(inputCol="outcome", outputCol="label"),
        StringIndexer(inputCols=["colour", "zone", "shape"], outputCols=["a", "b", "c"], handleInvalid="keep"),
        OneHotEncoder(inputCol="c", outputCol="hot"),
        VectorAssembler(inputCols=["hot", "member", "b", "size", "a"], outputCol="features", handleInvalid="keep"),
    ]
    return Pipeline(stages=stages).fit(raw_frame)


@pytest.fixture(scope="package")
def encoded_frame(raw_frame, encoders):
    frame = encoders.transform(raw_frame).cache()
    yield frame
    frame.unpersist()


@pytest.fixture(scope="package")
def fitted_model(encoded_frame):
    return C45Classifier().fit(encoded_frame)

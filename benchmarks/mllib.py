"""MLlib's decision tree, and XGBoost, as their users run them on a raw table: index, assemble, fit."""

from pyspark.ml import Estimator, Pipeline, PipelineModel
from pyspark.ml.classification import DecisionTreeClassifier
from pyspark.ml.feature import Imputer, IndexToString, StringIndexer, VectorAssembler
from pyspark.sql import DataFrame

DEFAULT_BIN_COUNT = 32
MAX_DEPTH = 30  # MLlib's limit


def fit_tree(
    frame: DataFrame, label: str, depth: int, has_missing_values: bool = False, weight: str | None = None
) -> PipelineModel:
    """Fit a tree of at most `depth` levels to `frame`, in a pipeline whose `prediction` is a value of `label`.

    MLlib rejects missing values. If `frame` is declared to have some, missing numbers are replaced by the median
    and missing text gets an extra index. `weight` names a column of row weights.
    """
    stages, categories = _build_feature_stages(frame, label, has_missing_values, weight)
    tree = DecisionTreeClassifier(
        labelCol="target",
        predictionCol="predicted_index",
        impurity="entropy",
        maxDepth=depth,
        minInstancesPerNode=2,
        maxBins=max(DEFAULT_BIN_COUNT, *(len(values) + has_missing_values for values in categories)),
        cacheNodeIds=depth > 10,
        seed=0,
        **({"weightCol": weight} if weight else {}),
    )
    return _fit_stages(frame, stages, tree, categories[-1])


def fit_xgboost(frame: DataFrame, label: str, depth: int) -> PipelineModel:
    """Fit one round of xgboost.spark to `frame`, with a worker per core: a tree of `depth` levels for each class."""
    from xgboost.spark import SparkXGBClassifier

    stages, categories = _build_feature_stages(frame, label, has_missing_values=False, weight=None)
    booster = SparkXGBClassifier(
        label_col="target",
        prediction_col="predicted_index",
        n_estimators=1,
        max_depth=depth,
        num_workers=frame.sparkSession.sparkContext.defaultParallelism,
    )
    return _fit_stages(frame, stages, booster, categories[-1])


def count_leaves(pipeline: PipelineModel) -> int:
    """Return the number of leaves of the MLlib tree in `pipeline`."""
    return (pipeline.stages[-2].numNodes + 1) // 2


def count_xgboost_leaves(pipeline: PipelineModel) -> int:
    """Return the total number of leaves of the XGBoost trees in `pipeline`."""
    return "".join(pipeline.stages[-2].get_booster().get_dump()).count("leaf=")


def _build_feature_stages(
    frame: DataFrame, label: str, has_missing_values: bool, weight: str | None
) -> tuple[list, list[list[str]]]:
    """Return the stages that add `features` and `target`, and the values of each text attribute and then of `label`."""
    text_columns = [name for name, dtype in frame.dtypes if dtype == "string" and name != label]
    numeric_columns = [name for name, dtype in frame.dtypes if dtype != "string" and name not in (label, weight)]
    indexed_columns = [f"{name}_index" for name in text_columns]
    # One indexer for the label and the attributes, so that indexing is a single pass.
    indexer = StringIndexer(
        inputCols=[*text_columns, label],
        outputCols=[*indexed_columns, "target"],
        handleInvalid="keep" if has_missing_values else "error",
    ).fit(frame)
    stages = [indexer]
    if has_missing_values and numeric_columns:
        imputed_columns = [f"{name}_filled" for name in numeric_columns]
        stages.append(Imputer(inputCols=numeric_columns, outputCols=imputed_columns, strategy="median"))
        numeric_columns = imputed_columns
    stages.append(VectorAssembler(inputCols=numeric_columns + indexed_columns, outputCol="features"))
    return stages, indexer.labelsArray


def _fit_stages(frame: DataFrame, feature_stages: list, estimator: Estimator, classes: list[str]) -> PipelineModel:
    label_decoder = IndexToString(inputCol="predicted_index", outputCol="prediction", labels=classes)
    return Pipeline(stages=[*feature_stages, estimator, label_decoder]).fit(frame)

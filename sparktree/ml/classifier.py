"""The pyspark.ml estimator. Runs on the driver."""

import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from typing import Any, Self

from pyspark.ml import Estimator
from pyspark.ml.param import Param
from pyspark.ml.util import MLReadable, MLWritable
from pyspark.sql import DataFrame

from sparktree.api import Model
from sparktree.errors import DataError
from sparktree.ml.features import FeatureLayout
from sparktree.ml.model import C45ClassificationModel
from sparktree.ml.params import C45Params, translate_params
from sparktree.ml.persistence import StageReader, StageWriter
from sparktree.options import parse_training_options
from sparktree.readers.source import DataSource
from sparktree.spark.jobs import SparkJobRunner
from sparktree.tree_learner.shared_growth import group_by_input_columns
from sparktree.workflows.load_dataset import reject_stream
from sparktree.workflows.train import train_models

log = logging.getLogger(__name__)


class C45Classifier(Estimator[C45ClassificationModel], C45Params, MLWritable, MLReadable["C45Classifier"]):
    """An exact decision tree as a pyspark.ml estimator. It trains on an assembled vector, or on the raw columns.

    The default algorithm is auto, and `algorithm="c45"` gives textbook C4.5.

    Its Params are the options of `sparktree.train` in camelCase, and the Params of DecisionTreeClassifier.
    `explainParams()` lists them.
    """

    def __init__(self, **params: Any) -> None:
        super().__init__()
        self._logged_warnings: set[str] = set()  # shared with copies, so that a grid search warns once
        self.setParams(**params)

    def _fit(self, dataset: DataFrame) -> C45ClassificationModel:
        return _fit_estimators(dataset, [self])[0]

    def fitMultiple(
        self, dataset: DataFrame, paramMaps: Sequence[dict[Param[Any], Any]]
    ) -> Iterator[tuple[int, C45ClassificationModel]]:
        """Return a thread-safe iterator of (index, model), with a model for each of `paramMaps`.

        `dataset` is read once per group of Param maps with the same input columns, and their trees share growth where
        possible.
        """
        estimators = [self.copy(params) for params in paramMaps]
        return _FittedModelIterator(lambda: _fit_estimators(dataset, estimators), len(estimators))

    def write(self) -> StageWriter:
        return StageWriter(self, {})

    @classmethod
    def read(cls) -> StageReader[Self]:
        return StageReader(cls, None)

    def _get_raw_options(self) -> dict[str, Any]:
        """Return the training options that the Params specify, and log each compatibility warning once."""
        raw_options, warnings = translate_params(self._get_explicit_params())
        for warning in warnings:
            if warning not in self._logged_warnings:
                self._logged_warnings.add(warning)
                log.warning("%s", warning)
        return raw_options


class _FittedModelIterator(Iterator[tuple[int, C45ClassificationModel]]):
    """Yields the fitted models to several threads. The first thread fits them all.

    An error is raised in every thread, because a grid search would treat StopIteration as success.
    """

    def __init__(self, fit: Callable[[], list[C45ClassificationModel]], model_count: int) -> None:
        self._fit, self._indices, self._lock = fit, iter(range(model_count)), threading.Lock()
        self._models: Future[list[C45ClassificationModel]] = Future()

    def __next__(self) -> tuple[int, C45ClassificationModel]:
        with self._lock:
            index = next(self._indices)
        if index == 0:
            try:
                self._models.set_result(self._fit())
            except BaseException as error:
                self._models.set_exception(error)
        return index, self._models.result()[index]


def _fit_estimators(dataset: DataFrame, estimators: Sequence[C45Classifier]) -> list[C45ClassificationModel]:
    """Return a model for each of `estimators`, reading `dataset` once per group with the same input columns."""
    if not hasattr(type(dataset), "sparkSession"):
        raise DataError(f"fit takes a Spark DataFrame, not {type(dataset).__name__}. For others, use sparktree.train.")
    reject_stream(dataset)
    raw_options = [estimator._get_raw_options() for estimator in estimators]
    options = list(map(parse_training_options, raw_options))
    features_params = [
        estimator._get_column_params().featuresCol if "featuresCol" in estimator._get_explicit_params() else None
        for estimator in estimators
    ]

    models = {}
    for group in group_by_input_columns(options, features_params):
        with SparkJobRunner(dataset.sparkSession).run_named_job("Finding the original columns"):
            layout = FeatureLayout(dataset, features_params[group[0]], options[group[0]])
            source = DataSource(layout.decode_frame(dataset), estimators[group[0]]._get_read_options())
            for index in group:
                if isinstance(options[index].validation, type(dataset)):
                    raw_options[index]["validation"] = layout.decode_frame(options[index].validation)
        candidates = [layout.build_options(raw_options[index]) for index in group]
        results = train_models(source, candidates)
        for index, candidate, (classifier, metrics) in zip(group, candidates, results, strict=True):
            model = C45ClassificationModel(Model(classifier, candidate.stored_values, metrics), layout.input_encoding)
            # With the estimator's uid, the model also accepts the estimator's Param objects.
            model._resetUid(estimators[index].uid)
            params = estimators[index]._get_explicit_params()
            models[index] = model.setParams(**{name: value for name, value in params.items() if name != "validation"})
    return [models[index] for index in range(len(estimators))]

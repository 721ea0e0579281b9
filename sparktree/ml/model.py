"""The fitted pyspark.ml model, whose output columns are those that MLlib's evaluators and IndexToString read.

Runs on the driver, and only builds Spark expressions.
"""

import json
import math
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

from pyspark import ml
from pyspark.ml.functions import array_to_vector
from pyspark.ml.linalg import SparseVector
from pyspark.ml.util import MLReadable, MLWritable
from pyspark.sql import Column as Expression
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparktree.api import Model
from sparktree.column_names import ColumnResolver
from sparktree.dataset.option_resolution import cast_option_value
from sparktree.errors import DataError, OptionError
from sparktree.ml.feature_decoder import UNKNOWN_VALUE, EncodedFeature, FeatureDecoder
from sparktree.ml.features import InputEncoding
from sparktree.ml.params import PARAM_NAME_BY_OPTION, C45Params
from sparktree.ml.persistence import StageReader, StageWriter
from sparktree.model import serialization
from sparktree.model.classifier import get_tested_columns
from sparktree.model.importance import compute_importance
from sparktree.model.schema import Column
from sparktree.model.types import get_type_family, to_text
from sparktree.options import ReadOptions
from sparktree.preprocessing.nominal_values import MAX_CLASSES
from sparktree.readers.source import DataSource
from sparktree.spark.table import with_positional_names
from sparktree.workflows.predict import predict_source

if TYPE_CHECKING:
    import pandas as pd


class C45ClassificationModel(ml.Model, C45Params, MLWritable, MLReadable["C45ClassificationModel"]):
    """The result of `C45Classifier.fit`. `tree` is the `sparktree.Model`, which reads the original columns."""

    def __init__(self, tree: Model, input_encoding: InputEncoding) -> None:
        super().__init__()
        self.tree, self._input_encoding = tree, input_encoding
        self._label_encoding = LabelEncoding(tree._classifier.schema.label, input_encoding.labels)
        # Getters return the options that training used, including defaults that depend on other options.
        self._setDefault(
            **{
                PARAM_NAME_BY_OPTION[name]: value
                for name, value in tree.options.items()
                if name in PARAM_NAME_BY_OPTION and name != "label"
            }
        )

    @property
    def numNodes(self) -> int:
        return self.tree.n_nodes

    @property
    def depth(self) -> int:
        return self.tree.depth

    @property
    def labels(self) -> list[str]:
        """The classes in the order of the probability vector."""
        return list(self._label_encoding.names)

    @property
    def numClasses(self) -> int:
        return len(self._label_encoding.names)

    @property
    def featureNames(self) -> list[str]:
        """The original column of each vector element or, without a vector, the columns that were trained on."""
        if not self._input_encoding.vector:
            return list(dict.fromkeys(column.transform.source for column in self.tree._classifier.schema.attributes))
        return [feature.name for feature in self._input_encoding.features for _ in range(feature.one_hot_width or 1)]

    @property
    def numFeatures(self) -> int:
        return len(self.featureNames)

    @property
    def featureImportances(self) -> SparseVector:
        """The importance of each of `featureNames`. A one-hot attribute's is divided equally among its elements."""
        classifier, names = self.tree._classifier, self.featureNames
        source_by_attribute = {column.name: column.transform.source for column in classifier.schema.attributes}
        importances, widths = dict.fromkeys(names, 0.0), Counter(names)
        for row in compute_importance(classifier):
            importances[source_by_attribute[row.attribute]] += row.importance
        return SparseVector(
            len(names),
            {index: importances[name] / widths[name] for index, name in enumerate(names) if importances[name]},
        )

    @property
    def toDebugString(self) -> str:
        """The model's summary, followed by the whole tree or rule set."""
        return f"{self!r}\n{self.tree.text()}\n"

    def rules(self) -> "pd.DataFrame":
        """Return a pandas DataFrame with one row per rule, and the columns of rules.parquet."""
        return self.tree.rules()

    def __repr__(self) -> str:
        return (
            f"C45ClassificationModel: uid={self.uid}, depth={self.depth}, numNodes={self.numNodes}, "
            f"numClasses={self.numClasses}, numFeatures={self.numFeatures}"
        )

    def _transform(self, dataset: DataFrame) -> DataFrame:
        column_params, input_encoding = self._get_column_params(), self._input_encoding
        predictor = self.tree._predictor.with_class_index_output()
        decoder = FeatureDecoder(dataset, str(column_params.featuresCol), input_encoding.vector)
        output_names = [
            column_params.rawPredictionCol,
            column_params.probabilityCol,
            column_params.predictionCol,
            column_params.ruleIdCol,
        ]
        names = list(decoder.names)
        for name in filter(None, output_names):
            if ColumnResolver(names).find_matches(name):
                raise DataError(f"The table already has a column {name!r}, which scoring adds. Rename one of them.")
            names.append(name)

        tested_names = {column.transform.source for column in predictor.input_columns}
        features = [(feature.name, feature) for feature in input_encoding.features if feature.name in tested_names]
        raw_columns = [
            (name, decoder.get_column_index(name)) for name in sorted(tested_names - {name for name, _ in features})
        ]
        # The input columns pass through under unique names, so that they cannot collide with the decoded ones.
        passthrough_columns: list[tuple[str, EncodedFeature | int]] = [
            (f"{self.uid}_{index}", index) for index in range(len(decoder.names))
        ]
        source = DataSource(
            decoder.select_columns([*passthrough_columns, *features, *raw_columns]), ReadOptions.model_validate({})
        )
        predictions = with_positional_names(predict_source(predictor, source))
        class_index, class_probabilities, rule_id = map(F.col, predictions.columns[-3:])

        label_encoding = self._label_encoding
        probabilities = label_encoding.align_probabilities(class_probabilities)
        if column_params.thresholds is None:
            label_index = label_encoding.get_label_index(class_index)
        elif self.tree._classifier.decision_policy.is_cost_insensitive:
            label_index = label_encoding.apply_thresholds(probabilities, column_params.thresholds)
        else:
            raise OptionError("Param 'thresholds' would overrule 'costs' and 'classWeight'. Use one or the other.")
        outputs = [
            label_encoding.create_vector_column(probabilities, column_params.rawPredictionCol),
            label_encoding.create_vector_column(probabilities, column_params.probabilityCol),
            label_encoding.create_prediction_column(label_index, column_params.predictionCol),
            rule_id.alias(column_params.ruleIdCol),
        ]
        input_columns = [decoder.get_column(index).alias(name) for index, name in enumerate(decoder.names)]
        return predictions.select(
            *input_columns, *(output for output, name in zip(outputs, output_names, strict=True) if name)
        )

    def write(self) -> StageWriter:
        model_json = b"".join(serialization.encode_model(self.tree._classifier, self.tree.options)).decode()
        tested_names = {column.transform.source for column in get_tested_columns(self.tree._classifier)}
        # As in model.json, an attribute that no rule tests is stored without its values.
        features = [
            feature if feature.name in tested_names or feature.values is None else feature._replace(values=())
            for feature in self._input_encoding.features
        ]
        return StageWriter(
            self,
            {"model": model_json, "inputs": json.dumps(self._input_encoding._replace(features=features).to_dict())},
        )

    @classmethod
    def read(cls) -> StageReader[Self]:
        def decode_documents(documents: dict[str, str], display_path: str) -> Any:
            tree = Model(*serialization.decode_model(documents["model"].encode(), display_path))
            return cls(tree, InputEncoding.from_dict(json.loads(documents["inputs"])))

        return StageReader(cls, decode_documents)


class LabelEncoding:
    """Maps a model's class indices to MLlib's label indices, and to the doubles in the prediction column.

    `indexed_values` are the label's values by index, if a StringIndexer produced the label.
    """

    def __init__(self, label: Column, indexed_values: Sequence[str] | None) -> None:
        classes = list(label.values or ())
        is_numeric = get_type_family(label.type) == "number" or label.type == "boolean"
        numbers = [float(value) for value in classes] if is_numeric else []  # type: ignore[arg-type]
        self.names, self._label_indices = [to_text(value) for value in classes], list(range(len(classes)))
        self._numeric_labels: list[float] | None = None  # by label index, if the labels are not indices
        if indexed_values:
            self.names, self._label_indices = list(indexed_values), _find_label_indices(label, indexed_values)
        elif numbers and all(number.is_integer() and 0 <= number < MAX_CLASSES for number in numbers):
            # As in MLlib, such a label is its own index. The binary evaluator needs at least two indices.
            self._label_indices = [int(number) for number in numbers]
            name_by_index = dict(zip(self._label_indices, self.names, strict=True))
            self.names = [
                name_by_index.get(label_index, str(label_index))
                for label_index in range(max(1, *self._label_indices) + 1)
            ]
        elif numbers:
            self._numeric_labels = numbers  # evaluators compare the prediction with the label itself

    def align_probabilities(self, class_probabilities: Expression) -> Expression:
        """Return `class_probabilities` as an array by label index, with 0 for a label that was absent in training."""
        if self._label_indices == list(range(len(self.names))):
            return class_probabilities
        class_index_by_label = {label_index: index for index, label_index in enumerate(self._label_indices)}
        return F.array(
            *(
                class_probabilities[class_index_by_label[label_index]]
                if label_index in class_index_by_label
                else F.lit(0.0)
                for label_index in range(len(self.names))
            )
        )

    def get_label_index(self, class_index: Expression) -> Expression:
        """Return the label index of `class_index`, an index into the model's classes."""
        return F.lit(self._label_indices)[class_index]

    def apply_thresholds(self, probabilities: Expression, thresholds: Sequence[float]) -> Expression:
        """Return the label index with the highest ratio of `probabilities` to `thresholds`."""
        if (
            len(thresholds) != len(self.names)
            or not all(threshold >= 0 for threshold in thresholds)
            or thresholds.count(0) > 1
        ):
            raise OptionError(
                f"Param 'thresholds' cannot be {thresholds}. Give {len(self.names)} positive numbers; one may be 0."
            )
        class_scores = F.array(
            *(
                probabilities[label_index] / threshold
                if threshold
                else F.when(probabilities[label_index] > 0, math.inf)
                for label_index, threshold in enumerate(thresholds)
            )
        )
        # In Spark 3.5, F.array_position looks only for constants.
        return F.call_function("array_position", class_scores, F.array_max(class_scores)).cast("int") - 1

    def create_prediction_column(self, label_index: Expression, name: str) -> Expression:
        """Return the column `name` with the double for `label_index`, and the metadata that IndexToString reads."""
        if self._numeric_labels:
            return F.lit(self._numeric_labels)[label_index].alias(name)
        metadata = {"type": "nominal", "name": name, "vals": self.names}
        return label_index.cast("double").alias(name, metadata={"ml_attr": metadata})

    def create_vector_column(self, probabilities: Expression, name: str) -> Expression:
        """Return the array `probabilities` as the vector column `name`."""
        return array_to_vector(probabilities).alias(name, metadata={"ml_attr": {"num_attrs": len(self.names)}})


def _find_label_indices(label: Column, indexed_values: Sequence[str]) -> list[int]:
    """Return the index in `indexed_values` of each class of `label`."""
    index_by_value: dict[Any, int] = {
        cast_option_value(text, label.type, "labelCol"): label_index
        for label_index, text in enumerate(indexed_values)
        if text != UNKNOWN_VALUE
    }
    for value in label.values or ():
        if value not in index_by_value:
            raise OptionError(
                f"The class {to_text(value)!r} has no index in the label. Index the label as it is to be predicted."
            )
    return [index_by_value[value] for value in label.values or ()]

"""Inverts MLlib's indexers, encoders and assembler, so that training sees the original values.

Runs on the driver. Only `find_source_columns` starts Spark jobs; the rest builds Spark expressions.
"""

import hashlib
import json
from collections.abc import Mapping, Sequence
from difflib import SequenceMatcher
from typing import Any, NamedTuple

from pyspark.ml.functions import vector_to_array
from pyspark.sql import Column as Expression
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import BooleanType, NumericType, StringType, StructField

from sparktree.column_names import ColumnResolver
from sparktree.errors import DataError, suggest_name
from sparktree.spark.table import get_positional_names, with_positional_names

UNKNOWN_VALUE = "__unknown"  # the category that handleInvalid="keep" gives to nulls and unseen values

SAMPLE_ROWS = 1000
_ARRAY_COLUMN = "numbers"


class EncodedFeature(NamedTuple):
    """An attribute, or the label, that is encoded as numbers in the feature vector or in an indexed column."""

    name: str
    location: int | str  # its first index in the vector, or the name of its column
    values: Sequence[str] | None = None  # the category of each code, if it is nominal
    one_hot_width: int = 0  # the number of vector elements, if it is one-hot encoded
    spark_type: str = "double"  # Spark's name for the type of its original values
    has_source_column: bool = False  # whether the column `name`, if present, has the values encoded as unknown


class VectorSpec(NamedTuple):
    """The size and the encoding that a model requires of its feature vector."""

    size: int
    digest: str | None  # see `compute_vector_digest`


def is_vector(field: StructField) -> bool:
    return field.dataType.simpleString() == "vector"


def get_ml_metadata(field: StructField) -> Mapping[str, Any]:
    """Return the metadata that MLlib's stages attached to the column `field`."""
    return field.metadata.get("ml_attr", {})


def get_vector_attributes(field: StructField) -> dict[int, dict[str, Any]]:
    """Return MLlib's metadata for each element of the vector column `field`, by index."""
    return {
        attribute["idx"]: attribute | {"type": attribute_type}
        for attribute_type, attributes in get_ml_metadata(field).get("attrs", {}).items()
        for attribute in attributes
    }


def compute_vector_digest(field: StructField) -> str | None:
    """Return a hash of the categories that the vector column `field` encodes, or None if it has no metadata."""
    attributes = sorted(get_vector_attributes(field).items())
    categories = [
        attribute.get("vals") or (attribute["type"] == "binary" and attribute.get("name"))
        for _, attribute in attributes
    ]
    return hashlib.sha256(json.dumps(categories).encode()).hexdigest()[:16] if attributes else None


class FeatureDecoder:
    """Builds the expressions that decode the features of a DataFrame.

    `frame` has positional column names, which need no quoting. `names` and `fields` are the original ones.
    """

    def __init__(self, frame: DataFrame, vector_column: str | None = None, vector: VectorSpec | None = None) -> None:
        self.fields: list[StructField] = frame.schema.fields
        self.names = [field.name for field in self.fields]
        self._resolver = ColumnResolver(self.names)
        self.frame = with_positional_names(frame)
        if vector and vector_column:
            self.frame = self.frame.withColumn(_ARRAY_COLUMN, self._convert_vector(vector_column, vector))

    def find_column_index(self, name: str) -> int | None:
        """Return the index of the column that `name` resolves to, or None if there is none."""
        column_name = self._resolver.resolve_name(name)
        return None if column_name is None else self.names.index(column_name)

    def get_column_index(self, name: str) -> int:
        """Return the index of the column that `name` resolves to. Raise DataError if there is none."""
        if (column_index := self.find_column_index(name)) is None:
            raise DataError(f"The table has no column {name!r}. {suggest_name(name, self.names)}")
        return column_index

    def get_column(self, column_index: int) -> Expression:
        return F.col(get_positional_names([column_index])[0])

    def get_encoded_value(self, feature: EncodedFeature) -> Expression:
        """Return the numeric value of `feature`, or its category code if it is nominal."""
        if isinstance(feature.location, str):
            return self.get_column(self.get_column_index(feature.location))
        if not feature.one_hot_width:
            return F.col(_ARRAY_COLUMN)[feature.location]
        # array_position is 1-based, and 0 if no element is 1. That means the last category, which the encoder dropped.
        hot_position = F.array_position(F.slice(_ARRAY_COLUMN, feature.location + 1, feature.one_hot_width), 1.0)
        return (hot_position + feature.one_hot_width) % (feature.one_hot_width + 1)

    def decode_text(self, feature: EncodedFeature) -> Expression:
        """Return the category of the nominal `feature` as a string, which is null for NaN and for unknown values."""
        code = self.get_encoded_value(feature)
        values = [None if value == UNKNOWN_VALUE else value for value in feature.values or ()]
        # One JSON literal is used because an array of literals would take a call to Spark for each value.
        categories = F.from_json(F.lit(json.dumps(values)), "array<string>")
        return F.when(code.between(0, len(values) - 1), categories[code.cast("int")])

    def decode_value(self, feature: EncodedFeature) -> Expression:
        """Return the original value of `feature`, in its original type."""
        if feature.values is None:
            number = self.get_encoded_value(feature)
            return (
                number if feature.spark_type == "double" else F.when(~F.isnan(number), number).cast(feature.spark_type)
            )
        value = self.decode_text(feature).cast(feature.spark_type)
        source_index = self.find_column_index(feature.name) if feature.has_source_column else None
        if source_index is None or self.fields[source_index].dataType.simpleString() != feature.spark_type:
            return value
        return F.coalesce(value, self.get_column(source_index))

    def select_columns(self, columns: Sequence[tuple[str, EncodedFeature | int]]) -> DataFrame:
        """Return a DataFrame of `columns`: pairs of an output name and either a feature to decode or a column index."""
        expressions = [
            self.decode_value(column) if isinstance(column, EncodedFeature) else self.get_column(column)
            for _, column in columns
        ]
        return self.frame.select(*expressions).toDF(*(name for name, _ in columns))

    def _convert_vector(self, name: str, vector: VectorSpec) -> Expression:
        """Return the vector column `name` as an array. Raise DataError if its metadata contradicts `vector`.

        Without a size in the metadata, each row's size is checked when the query runs.
        """
        column_index = self.get_column_index(name)
        field = self.fields[column_index]
        if not is_vector(field):
            raise DataError(f"Column {name!r} must hold vectors, as it did in training. Assemble it.")
        size_error = f"The vectors in {name!r} must all have {vector.size:,} values. Assemble them as for training."
        if get_ml_metadata(field).get("num_attrs", vector.size) != vector.size:
            raise DataError(size_error)
        if vector.digest and compute_vector_digest(field) not in (None, vector.digest):
            raise DataError(f"Column {name!r} is indexed differently than in training. Use the same fitted indexers.")
        elements = vector_to_array(self.get_column(column_index))
        if "num_attrs" in get_ml_metadata(field):
            return elements
        return F.when(F.size(elements) == vector.size, elements).otherwise(F.raise_error(size_error))


def compute_name_similarity(first: str, second: str) -> float:
    """Return the case-insensitive similarity of the names `first` and `second`, from 0 to 1."""
    return SequenceMatcher(None, first.casefold(), second.casefold()).ratio()


def find_source_columns(decoder: FeatureDecoder, features: Sequence[EncodedFeature]) -> list[list[int]]:
    """Return, for each of the nominal `features`, the indices of the columns that have its values.

    An indexed column's metadata has the categories but not the source column's name, so row values are compared. Each
    list is sorted by the similarity of the column's name to the feature's, highest first.
    """
    text_columns = {
        column_index: _cast_to_text(decoder, column_index)
        for column_index, field in enumerate(decoder.fields)
        if isinstance(field.dataType, StringType | NumericType | BooleanType) and "vals" not in get_ml_metadata(field)
    }
    if not (features and text_columns):
        return [[] for _ in features]
    sample = (
        decoder.frame.select(*map(decoder.get_encoded_value, features), *text_columns.values())
        .limit(SAMPLE_ROWS)
        .collect()
    )
    sample_values = {
        column_index: [row[field_index] for row in sample]
        for field_index, column_index in enumerate(text_columns, len(features))
    }

    source_indices, unconfirmed_pairs = [], []
    for feature_index, feature in enumerate(features):
        values = {float(code): value for code, value in enumerate(feature.values or ()) if value != UNKNOWN_VALUE}
        decoded_values = [
            (row_index, values[row[feature_index]])
            for row_index, row in enumerate(sample)
            if row[feature_index] in values
        ]
        matching_indices = [
            column_index
            for column_index, column_values in sample_values.items()
            if all(_is_same_value(column_values[row_index], value) for row_index, value in decoded_values)
        ]
        source_indices.append(
            sorted(
                matching_indices,
                key=lambda column_index: -compute_name_similarity(feature.name, decoder.names[column_index]),
            )
        )
        # Nearly constant columns match each other on a sample, so an ambiguous match is checked on all rows.
        if len(sample) == SAMPLE_ROWS and (
            len(matching_indices) > 1 or len({value for _, value in decoded_values}) < 2
        ):
            unconfirmed_pairs += [(feature_index, column_index) for column_index in matching_indices]
        elif not decoded_values:
            source_indices[feature_index] = []
    if unconfirmed_pairs:
        mismatches = (
            _has_mismatch(decoder.decode_text(features[feature_index]), text_columns[column_index])
            for feature_index, column_index in unconfirmed_pairs
        )
        for (feature_index, column_index), has_mismatch in zip(
            unconfirmed_pairs, decoder.frame.agg(*mismatches).collect()[0], strict=True
        ):
            if has_mismatch is not False:
                source_indices[feature_index].remove(column_index)
    return source_indices


def bind_source_column(decoder: FeatureDecoder, feature: EncodedFeature, column_index: int) -> EncodedFeature:
    """Return `feature` with the name and the type of its source column, which is at `column_index`."""
    field = decoder.fields[column_index]
    if isinstance(field.dataType, StringType):
        return feature._replace(name=field.name, has_source_column=True)
    values = [value.removesuffix(".0") for value in feature.values or ()]
    return feature._replace(
        name=field.name, values=values, spark_type=field.dataType.simpleString(), has_source_column=True
    )


def _cast_to_text(decoder: FeatureDecoder, column_index: int) -> Expression:
    column, spark_type = decoder.get_column(column_index), decoder.fields[column_index].dataType
    return (column.cast("int") if isinstance(spark_type, BooleanType) else column).cast("string")


def _is_same_value(text: str | None, value: str) -> bool:
    """Return whether `text` matches the category `value`. VectorIndexer formats integers as doubles."""
    return text is not None and value in (text, f"{text}.0")


def _has_mismatch(value: Expression, text: Expression) -> Expression:
    """Return an aggregate that is true if `value` differs from `text` in any row, and null if it is always null."""
    is_equal = value.eqNullSafe(text) | value.eqNullSafe(F.concat(text, F.lit(".0")))
    return F.max(F.when(value.isNotNull(), ~is_equal))

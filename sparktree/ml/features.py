"""Determines the features and the label of an MLlib DataFrame, and how to decode them. Runs on the driver."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql.types import BooleanType

from sparktree.dataset.column_plan import MAX_ATTRIBUTES
from sparktree.errors import DataError, OptionError
from sparktree.ml.feature_decoder import (
    UNKNOWN_VALUE,
    EncodedFeature,
    FeatureDecoder,
    VectorSpec,
    bind_source_column,
    compute_name_similarity,
    compute_vector_digest,
    find_source_columns,
    get_ml_metadata,
    get_vector_attributes,
    is_vector,
)
from sparktree.options import TrainingOptions, parse_training_options
from sparktree.progress import notes_logger

# The keys in a saved stage, in the order of the fields of `EncodedFeature` and `VectorSpec`. Never change them.
_FEATURE_KEYS = ("name", "place", "values", "n_hot", "type", "from_source")
_VECTOR_KEYS = ("size", "digest")


class InputEncoding(NamedTuple):
    """The encoding of the training DataFrame, which a model stores in order to decode later DataFrames."""

    vector: VectorSpec | None
    features: Sequence[EncodedFeature]
    labels: Sequence[str] | None  # the label's values by index, if it was indexed

    @staticmethod
    def from_dict(document: Mapping[str, Any]) -> "InputEncoding":
        """Return the encoding that `to_dict` stored in `document`."""
        vector = document["vector"] and VectorSpec(*_get_field_values(document["vector"], _VECTOR_KEYS))
        features = [EncodedFeature(*_get_field_values(feature, _FEATURE_KEYS)) for feature in document["slots"]]
        return InputEncoding(vector, features, document["labels"])

    def to_dict(self) -> dict[str, Any]:
        return {
            "vector": self.vector and dict(zip(_VECTOR_KEYS, self.vector, strict=True)),
            "slots": [dict(zip(_FEATURE_KEYS, feature, strict=True)) for feature in self.features],
            "labels": self.labels,
        }


def _get_field_values(document: Mapping[str, Any], keys: Sequence[str]) -> list[Any]:
    """Return the values of `keys` in `document`. Raise KeyError if a key is missing or unknown."""
    if unknown_keys := set(document) - set(keys):
        raise KeyError(unknown_keys)
    return [document[key] for key in keys]


class FeatureLayout:
    """The mapping from an encoded DataFrame back to the raw table that MLlib's stages were applied to."""

    def __init__(self, frame: DataFrame, features_param: str | list[str] | None, options: TrainingOptions) -> None:
        """Analyze `frame`. `features_param` is the value of featuresCol, or None if it is not set."""
        self._options, decoder = options, FeatureDecoder(frame)
        self._vector_column = _find_vector_column(decoder, features_param)
        self._vector = _infer_vector_spec(decoder, self._vector_column) if self._vector_column else None
        self._decoder = decoder = FeatureDecoder(frame, self._vector_column, self._vector)
        # Without a vector or a list of columns, every column is a feature.
        self._has_explicit_features = self._vector is not None or isinstance(features_param, list)
        # A label that `prepare` derives is not a column of `frame`, but its source is.
        self._label_source = options.get_transform_options(options.label).source or options.label
        self._label_index = decoder.get_column_index(self._label_source)

        plain_indices = []
        if self._vector_column and self._vector:
            candidate_decodings = list(_iterate_vector_decodings(decoder, self._vector_column, self._vector.size))
        else:
            column_indices = (
                map(decoder.get_column_index, features_param)
                if isinstance(features_param, list)
                else self._list_non_label_indices()
            )
            indexed_features = {
                column_index: _get_indexed_feature(decoder, column_index) for column_index in column_indices
            }
            candidate_decodings = [[[feature]] for feature in indexed_features.values() if feature]
            plain_indices = [column_index for column_index, feature in indexed_features.items() if not feature]
        self._resolve_features(candidate_decodings, plain_indices)
        self.input_encoding = InputEncoding(self._vector, self._features, self._label_values)

    def decode_frame(self, frame: DataFrame) -> DataFrame:
        """Return the raw table of `frame`.

        If nothing is encoded, `frame` itself is returned, because Spark may then not have to read it.
        """
        if not (self._has_explicit_features or self._features or self._label or self._redundant_names):
            return frame
        decoder = FeatureDecoder(frame, self._vector_column, self._vector)
        # The attributes keep the order of the raw columns, because that order breaks ties between splits.
        column_order = {name: column_index for column_index, name in enumerate(self._decoder.names)}
        columns: list[tuple[str, EncodedFeature | int]] = [(feature.name, feature) for feature in self._features]
        columns += [(name, decoder.get_column_index(name)) for name in (*self._plain_names, *self._auxiliary_names)]
        columns.sort(key=lambda column: column_order.get(column[0], len(column_order)))
        label = self._label or decoder.get_column_index(self._label_source)
        return decoder.select_columns([*columns, (self._label.name if self._label else self._label_source, label)])

    def build_options(self, raw_options: Mapping[str, Any]) -> TrainingOptions:
        """Return `raw_options` for the raw table. Indexed features are nominal, and explicit features are in `keep`."""
        options, features = parse_training_options(raw_options), self._features
        weight_names = options.column_names_by_option["weight"]
        selects_features = self._has_explicit_features and not options.attributes  # that option selects among them
        selected_names = [*(feature.name for feature in features), *self._plain_names] if selects_features else []
        nominal_names = [
            feature.name for feature in features if feature.values is not None and feature.name not in weight_names
        ]
        implied_options: dict[str, Any] = {
            "categories": {name: [] for name in nominal_names} | options.categories,
            "keep": [
                *options.keep,
                *(name for name in selected_names if name not in (*options.drop, *options.keep, *weight_names)),
            ],
            "drop": [
                *(name for name in options.drop if not self._is_unread(name)),
                *(name for name in self._auxiliary_names if name not in weight_names),
            ],
        }
        if self._label and options.label == self._label_source:
            implied_options["label"] = self._label.name
            implied_options["positive"] = _decode_label_index(options.positive, self._label.values or ())
        return parse_training_options({**raw_options, **implied_options})

    def _is_unread(self, name: str) -> bool:
        """Return whether the column `name` is absent from the raw table, so that `drop` must not list it.

        An encoded column may be in the vector under another name, so it stays in `drop`, which then reports it.
        """
        column_index = self._decoder.find_column_index(name)
        if column_index is None or self._decoder.names[column_index] in self._attribute_names:
            return False
        return not (self._has_explicit_features and get_ml_metadata(self._decoder.fields[column_index]))

    def _list_non_label_indices(self) -> list[int]:
        """Return the indices of all columns but the label. Raise OptionError if one may be a binned label's source."""
        decoder, label_metadata = self._decoder, get_ml_metadata(self._decoder.fields[self._label_index])
        if (label_metadata.get("type") == "binary" or label_metadata.get("ord")) and not self._options.drop:
            raise OptionError(
                f"The label {self._label_source!r} was binned from a column that would leak it. Name that column in "
                "'drop', or list the attributes in 'featuresCol'."
            )
        return [column_index for column_index in range(len(decoder.fields)) if column_index != self._label_index]

    def _resolve_features(
        self, candidate_decodings: list[list[list[EncodedFeature]]], plain_indices: list[int]
    ) -> None:
        """Choose the features and the label, and name each after its source column if it has one.

        Each item of `candidate_decodings` lists the alternative decodings of a column or of a range of the vector, most
        likely first. `plain_indices` are the columns that need no decoding.
        """
        decoder, label = self._decoder, _get_indexed_feature(self._decoder, self._label_index)
        nominal_features = [
            feature
            for decodings in candidate_decodings
            for decoding in decodings
            for feature in decoding
            if feature.values is not None
        ]
        nominal_features += [label] if label else []
        sources = dict(zip(map(id, nominal_features), find_source_columns(decoder, nominal_features), strict=True))

        selected_features = [
            feature for decodings in candidate_decodings for feature in _choose_decoding(decodings, sources)
        ]
        used_names = {feature.name for feature in selected_features if feature.values is None} | {
            decoder.names[column_index] for column_index in plain_indices
        }
        self._features: list[EncodedFeature] = []
        self._redundant_names = {decoder.names[column_index] for column_index in sources[id(label)]} if label else set()
        for feature in selected_features:
            source_indices = sources.get(id(feature), [])
            if source_indices and not self._has_explicit_features:
                self._redundant_names.add(feature.name)  # the source column is trained on instead
                continue
            if source_indices and (
                decoder.names[source_indices[0]] not in used_names or decoder.names[source_indices[0]] == feature.name
            ):
                feature = bind_source_column(decoder, feature, source_indices[0])
            used_names.add(feature.name)
            self._features.append(feature)
        self._plain_names = [
            decoder.names[column_index]
            for column_index in plain_indices
            if self._has_explicit_features or decoder.names[column_index] not in self._redundant_names
        ]
        self._attribute_names = {*self._plain_names, *(feature.name for feature in self._features)}

        self._label, self._label_values = label, label.values if label else None
        if label and (source_indices := sources[id(label)]):
            source_index = next(
                (
                    column_index
                    for column_index in source_indices
                    if decoder.names[column_index] not in self._attribute_names
                ),
                source_indices[0],
            )
            self._label = bind_source_column(decoder, label, source_index)._replace(has_source_column=False)
            if not self._has_explicit_features:
                for column_index in source_indices:
                    notes_logger.info("Column %r is left out: it holds the label.", decoder.names[column_index])
        for name in (decoder.names[self._label_index], *([self._label.name] if self._label else [])):
            if name in self._attribute_names:
                raise DataError(f"The features include {name!r}, which is the label. Take it out of them.")
        if self._has_explicit_features and self._options.weight in self._attribute_names:
            notes_logger.warning("Feature %r is left out: it is the weight.", self._options.weight)
        required_names = [
            name for option in ("weight", "split_by", "period") for name in self._options.column_names_by_option[option]
        ]
        self._auxiliary_names = [
            name
            for name in dict.fromkeys([*required_names, *self._options.row_key])
            if decoder.names[decoder.get_column_index(name)] not in self._attribute_names
        ]


def _decode_label_index(raw_class: Any, label_values: Sequence[str]) -> Any:
    """Return the one of `label_values` that the number `raw_class` equals, or else the one at that index.

    Any other `raw_class` is returned unchanged, and training reports it unless it is a class.
    """
    if isinstance(raw_class, bool) or not isinstance(raw_class, int | float) or not float(raw_class).is_integer():
        return raw_class
    number = int(raw_class)
    equal_values = [value for value in label_values if value in (f"{number}", f"{number}.0")]
    indexed_values = [value for index, value in enumerate(label_values) if index == number and value != UNKNOWN_VALUE]
    return [*equal_values, *indexed_values, raw_class][0]


def _choose_decoding(decodings: list[list[EncodedFeature]], sources: Mapping[int, list[int]]) -> list[EncodedFeature]:
    """Return the first of `decodings` with a source column in `sources`, which is keyed by a feature's `id`.

    Failing that, return the nominal decoding if there is only one, or else the last, which decodes each element
    separately.
    """
    return next(
        (decoding for decoding in decodings if sources.get(id(decoding[0]))),
        decodings[0] if len(decodings) == 2 else decodings[-1],
    )


def _get_indexed_feature(decoder: FeatureDecoder, column_index: int) -> EncodedFeature | None:
    """Return the nominal feature in the column at `column_index`, or None if no indexer produced it."""
    field = decoder.fields[column_index]
    values = get_ml_metadata(field).get("vals")
    return EncodedFeature(field.name, field.name, values, spark_type="string") if values else None


def _find_vector_column(decoder: FeatureDecoder, features_param: str | list[str] | None) -> str | None:
    """Return the name of the feature vector column, or None if the features are raw columns."""
    if features_param is None:
        column_index = decoder.find_column_index("features")
        return "features" if column_index is not None and is_vector(decoder.fields[column_index]) else None
    if isinstance(features_param, list):
        return None
    if not is_vector(decoder.fields[decoder.get_column_index(features_param)]):
        raise DataError(
            f"Column {features_param!r} holds no vectors. Assemble it, or give 'featuresCol' a list of columns."
        )
    return features_param


def _infer_vector_spec(decoder: FeatureDecoder, name: str) -> VectorSpec:
    """Return the spec of the vector column `name`. Without metadata, its size is that of the first row's vector."""
    column_index = decoder.get_column_index(name)
    field = decoder.fields[column_index]
    if (size := get_ml_metadata(field).get("num_attrs")) is None:
        first_row = decoder.frame.select(decoder.get_column(column_index)).dropna().head()
        if first_row is None:
            raise DataError(f"The table has no rows with a vector in {name!r}. Check the stages before this one.")
        size = len(first_row[0])
    if size > MAX_ATTRIBUTES:
        raise DataError(
            f"The vector {name!r} has {size:,} values, and the limit is {MAX_ATTRIBUTES:,}. Assemble fewer."
        )
    if not get_vector_attributes(field):
        notes_logger.warning(
            "The vector %r does not name its values, so the rules call them %s_0 and so on.", name, name
        )
    return VectorSpec(size, compute_vector_digest(field))


def _iterate_vector_decodings(decoder: FeatureDecoder, name: str, size: int) -> Iterator[list[list[EncodedFeature]]]:
    """Yield the alternative decodings of each one-hot group, or other element, of the vector column `name`."""
    attributes = get_vector_attributes(decoder.fields[decoder.get_column_index(name)])
    names = [attributes.get(index, {}).get("name", f"{name}_{index}") for index in range(size)]
    element_features = [
        _create_vector_feature(decoder, names[index], index, attributes.get(index, {})) for index in range(size)
    ]
    one_hot_groups, start = _find_one_hot_groups(decoder, name, names), 0
    while start < size:
        one_hot_features = one_hot_groups.get(start, [])
        end = start + (one_hot_features[0].one_hot_width if one_hot_features else 1)
        yield [*([feature] for feature in one_hot_features), element_features[start:end]]
        start = end


def _create_vector_feature(
    decoder: FeatureDecoder, name: str, vector_index: int, attribute: Mapping[str, Any]
) -> EncodedFeature:
    """Return the feature `name` for the element at `vector_index`, whose MLlib metadata is `attribute`."""
    field = decoder.fields[decoder.names.index(name)] if name in decoder.names else None
    if not (values := attribute.get("vals") or [str(code) for code in range(attribute.get("num_vals", 0))]):
        return EncodedFeature(
            name, vector_index, spark_type="boolean" if field and isinstance(field.dataType, BooleanType) else "double"
        )
    if field and (indexed_values := get_ml_metadata(field).get("vals")) and values != indexed_values:
        # VectorIndexer has re-indexed a StringIndexer's codes, so they are mapped back to the categories.
        value_by_code = {f"{code}.0": value for code, value in enumerate(indexed_values)} | {
            UNKNOWN_VALUE: UNKNOWN_VALUE
        }
        values = [value_by_code[value] for value in values] if value_by_code.keys() >= set(values) else values
    return EncodedFeature(name, vector_index, values, spark_type="string")


def _find_one_hot_groups(
    decoder: FeatureDecoder, vector_column: str, names: list[str]
) -> dict[int, list[EncodedFeature]]:
    """Return the nominal features that each OneHotEncoder output may encode, by its first index in the vector.

    `names` are the names of the vector's elements. Only the indexed column's metadata has the category that the encoder
    dropped.
    """
    indexed_features = [
        feature
        for column_index in range(len(decoder.fields))
        if (feature := _get_indexed_feature(decoder, column_index))
    ]
    groups: dict[int, list[EncodedFeature]] = {}
    for field in decoder.fields:
        attributes = [attribute for _, attribute in sorted(get_vector_attributes(field).items())]
        if not attributes or any(attribute["type"] != "binary" for attribute in attributes):
            continue
        category_names = [attribute.get("name") for attribute in attributes]
        assembled_names = (
            category_names if field.name == vector_column else [f"{field.name}_{value}" for value in category_names]
        )
        start = names.index(assembled_names[0]) if assembled_names[0] in names else 0
        if names[start : start + len(category_names)] != assembled_names:
            continue
        ranked_features = sorted(
            indexed_features, key=lambda feature: -compute_name_similarity(feature.name, field.name)
        )
        distinct_values = map(list, dict.fromkeys(tuple(feature.values or ()) for feature in ranked_features))
        groups[start] = [
            EncodedFeature(field.name, start, values, len(category_names), "string")
            for values in distinct_values
            if category_names in (values[:-1], values, [*values, "invalidValues"])
        ]
    return groups

"""Applying fitted transforms to encoded columns, for training and prediction. Runs on the driver and executors."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparktree.arrays import Array
from sparktree.dataset.blocks import Block
from sparktree.dataset.column_plan import is_read_as_nominal
from sparktree.dataset.dataset import Dataset, MappedDataset
from sparktree.dataset.encoded_columns import (
    DictionaryColumn,
    EncodedColumn,
    cast_to_read_type,
    encode_dictionary,
    encode_exact_numbers,
    find_dictionary_codes,
    parse_text_column,
    to_dictionary_column,
    to_float_array,
    to_numeric_column,
)
from sparktree.model.column_transform import Bins, ColumnTransform, ValueMap
from sparktree.model.schema import Column
from sparktree.model.types import (
    TEMPORAL_TYPES,
    encode_large_integers,
    get_type_family,
    get_type_name,
    to_arrow_type,
    to_text,
)
from sparktree.text_parsing.conversion import clean_texts, mask_missing_values

_MAX_LINEAR_SEARCH_EDGES = 24  # up to this many edges, a linear search is faster than a binary search
_MICROSECONDS_PER_HOUR = 3_600_000_000
FIRST_MONDAY_EPOCH_DAY = 4  # days after 1 January 1970


def transform_arrow_column(column: Column, raw: pa.Array | pa.ChunkedArray) -> EncodedColumn:
    """Return the Arrow column `raw`, of a table that is scored, encoded and transformed as `column` describes.

    The result is not cached, so it is not downcast.
    """
    raw = cast_to_read_type(raw, column.transform.read_type)
    if not is_read_as_nominal(column, get_type_name(raw.type)):
        return transform_column(column, encode_exact_numbers(raw))
    # Dictionary entries that no row uses must not be parsed, because they could raise.
    is_parsed = column.transform.read_type != "string" or column.has_numeric_source
    return transform_column(column, encode_dictionary(raw, compact=is_parsed))


def transform_arrow_columns(
    columns: Sequence[Column], raw_columns: Sequence[pa.Array | pa.ChunkedArray]
) -> list[pa.Array]:
    """Return `raw_columns` as the model sees them, as Arrow arrays of the types that `get_transformed_type` gives."""
    arrays = []
    for column, transformed in zip(columns, map(transform_arrow_column, columns, raw_columns), strict=True):
        if isinstance(transformed, DictionaryColumn):
            values = transformed.dictionary.take(
                pa.array(transformed.codes, mask=transformed.codes == len(transformed.dictionary))
            )
        elif column.transform.integer_origin is not None:
            values = pa.array(
                [None if math.isnan(number) else column.decode_threshold(number) for number in transformed.tolist()],
                get_transformed_type(column),
            )
        else:
            values = pa.array(transformed.astype(np.float64), from_pandas=True)
            if column.type in TEMPORAL_TYPES:
                values = values.cast(pa.int32() if column.type == "date" else pa.int64())
        arrays.append(values.cast(get_transformed_type(column)))
    return arrays


def get_transformed_type(column: Column) -> pa.DataType:
    """Return the Arrow type of `column`. Numbers are float64, which a median needs, unless that would round them."""
    is_float = (
        get_type_family(column.type) == "number" and not column.is_nominal and column.transform.integer_origin is None
    )
    return pa.float64() if is_float else to_arrow_type(column.type)


def transform_column(column: Column, raw: EncodedColumn) -> EncodedColumn:
    """Apply the transform of `column` to `raw`. The result is dictionary-encoded if nominal, and otherwise numbers."""
    transform = column.transform
    values = _clean_and_parse(raw, transform)
    if transform.date_part:
        values = _extract_date_part(to_numeric_column(values), transform)
    if transform.bins:
        values = _discretize_values(to_numeric_column(values), transform.bins)
    elif column.is_nominal:
        values = to_dictionary_column(values, to_arrow_type(transform.value_type))
        if transform.value_map:
            values = _apply_value_map(values, transform.value_map)
    elif transform.integer_origin is not None:
        values = _encode_large_integer_column(values, transform.integer_origin)
    else:
        values = to_numeric_column(values)
    return values if transform.fill_value is None else _fill_missing_values(values, transform.fill_value)


def _clean_and_parse(raw: EncodedColumn, transform: ColumnTransform) -> EncodedColumn:
    """Return `raw` as values of `transform.read_type`. Those that `transform.cleaning` lists become missing."""
    missing_values = transform.cleaning.missing_values if transform.cleaning else ()
    if not isinstance(raw, DictionaryColumn):
        if not missing_values:
            return raw
        missing_numbers = np.concatenate([to_float_array(pa.array([value])) for value in missing_values])
        return np.where(np.isin(raw, missing_numbers), np.nan, raw)
    dictionary = raw.dictionary
    if dictionary.type == pa.string() and transform.cleaning:
        dictionary = clean_texts(dictionary, transform.cleaning)
    if dictionary.type == pa.string() and transform.read_type != "string":
        dictionary = parse_text_column(dictionary, transform.read_type, transform.source)
    dictionary = mask_missing_values(dictionary, missing_values)
    if dictionary is raw.dictionary or dictionary.equals(raw.dictionary):
        return raw
    # Entries may now be null or equal to one another.
    codes, distinct_values = encode_dictionary(dictionary)
    return DictionaryColumn(np.append(codes, codes.dtype.type(len(distinct_values))).take(raw.codes), distinct_values)


def _extract_date_part(times: Array, transform: ColumnTransform) -> Array:
    """Return the hour (0 to 23), weekday (1 for Monday) or month (1 to 12) of each of `times`, or NaN."""
    is_missing = np.isnan(times)
    ticks = np.where(is_missing, 0, times).astype(np.int64)
    if transform.read_type == "timestamp" and transform.time_zone != "UTC":
        ticks = pc.local_timestamp(pa.array(ticks, pa.timestamp("us", transform.time_zone))).view(pa.int64()).to_numpy()
    if transform.date_part == "hour":
        parts = ticks // _MICROSECONDS_PER_HOUR % 24
    elif transform.date_part == "weekday":
        parts = 1 + (to_epoch_days(ticks, transform.read_type) - FIRST_MONDAY_EPOCH_DAY) % 7
    else:
        parts = 1 + to_epoch_days(ticks, transform.read_type).view("M8[D]").astype("M8[M]").view(np.int64) % 12
    return np.where(is_missing, np.float32("nan"), parts.astype(np.int8)) if is_missing.any() else parts.astype(np.int8)


def to_epoch_days(times: Array, type_name: str) -> Array:
    """Return `times`, which are days if `type_name` is "date" and otherwise microseconds, as days since 1970."""
    return times if type_name == "date" else times // (24 * _MICROSECONDS_PER_HOUR)


def _discretize_values(values: Array, bins: Bins) -> DictionaryColumn:
    values = values.astype(np.float64, copy=False)
    labels = pa.array(bins.labels, pa.string())
    if len(bins.edges) > _MAX_LINEAR_SEARCH_EDGES:
        codes = np.searchsorted(bins.upper_edges, values).astype(np.uint16)
    else:
        codes = np.zeros(len(values), np.uint8)
        for upper_edge in bins.upper_edges:
            codes += values > upper_edge
    codes[np.isnan(values)] = len(labels)
    return DictionaryColumn(codes, labels)


def _apply_value_map(values: DictionaryColumn, value_map: ValueMap) -> DictionaryColumn:
    indices = find_dictionary_codes(value_map.values, values.dictionary)
    targets = pa.array([*value_map.targets, value_map.default_target], pa.string()).take(indices)
    if targets.null_count and values.dictionary.type == pa.string():
        targets = pc.coalesce(targets, values.dictionary)
    elif targets.null_count:
        # The map lists every number that training saw. An unseen one must not match a target that has the same text.
        targets = pc.coalesce(targets, pa.array(f"unseen {to_text(value)}" for value in values.dictionary.to_pylist()))
    return DictionaryColumn(values.codes, targets)


def _encode_large_integer_column(values: EncodedColumn, origin: int) -> Array:
    """Return floats that are ordered as the integers in `values` are, and are exact near `origin`."""
    if isinstance(values, DictionaryColumn):
        integers = (
            values.dictionary.to_numpy()
            if pa.types.is_integer(values.dictionary.type)
            else np.array([math.ceil(value) for value in values.dictionary.to_pylist()], object)
        )
        return np.append(encode_large_integers(integers, origin), np.nan)[values.codes]
    # A number is at most an integer exactly if its ceiling is.
    ceilings = np.ceil(np.nan_to_num(values.astype(np.float64)).clip(-(2.0**65), 2.0**65))
    fits_int64 = abs(ceilings).max(initial=0) < 2.0**63
    integers = ceilings.astype(np.int64) if fits_int64 else np.array([int(ceiling) for ceiling in ceilings], object)
    return np.where(np.isnan(values), np.nan, encode_large_integers(integers, origin))


def _fill_missing_values(values: EncodedColumn, fill_value: Any) -> EncodedColumn:
    if not isinstance(values, DictionaryColumn):
        is_missing = np.isnan(values)
        return np.where(is_missing, np.float64(fill_value), values) if is_missing.any() else values
    dictionary = values.dictionary
    if values.codes.max(initial=0) < len(dictionary):
        return values
    # The code of a missing value is `len(dictionary)`, so appending the fill value leaves the codes valid.
    fill_entry = pa.array([fill_value])
    try:
        return DictionaryColumn(values.codes, pa.concat_arrays([dictionary, fill_entry.cast(dictionary.type)]))
    except pa.ArrowException:  # a scored table can hold its numbers in a type that the fill does not fit
        return DictionaryColumn(
            values.codes, pa.array(np.append(to_float_array(dictionary), to_float_array(fill_entry)))
        )


ColumnSources = Sequence[tuple[int, Column | None]]
"""For each transformed column, the index of its raw column and its schema column, which is None for the weight."""


def transform_dataset(raw_dataset: Dataset, sources: ColumnSources) -> Dataset:
    """Return a view of `raw_dataset` that has one transformed column for each of `sources`."""
    return MappedDataset(
        raw_dataset, partial(_get_source_indices, sources), partial(_transform_block, sources), range(len(sources))
    )


def _get_source_indices(sources: ColumnSources, column_indices: Sequence[int]) -> list[int]:
    return [sources[index][0] for index in column_indices]


def _transform_block(sources: ColumnSources, column_indices: Sequence[int] | None, block: Block) -> Block:
    columns = {}
    for index in column_indices or ():
        raw, column = block.columns[sources[index][0]], sources[index][1]
        columns[index] = transform_column(column, raw) if column else to_numeric_column(raw)
    return block._replace(columns=columns)

"""Encoding one Arrow column as NumPy arrays. Runs on the driver and on executors.

A numeric column becomes an array of the narrowest exact type, with NaN for missing values. A nominal column is
dictionary-encoded. It is encoded before the rest of the table has been read, so it carries its own dictionary, which a
`ColumnDecoder` maps to the schema's codes.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sparktree.arrays import Array
from sparktree.errors import DataError, get_first_line
from sparktree.model.schema import Column
from sparktree.model.types import DATE_TYPES, MAX_EXACT_INTEGER, TEMPORAL_TYPES, Value, get_type_name, to_arrow_type
from sparktree.text_parsing.conversion import ColumnFormat, convert_texts

_MAX_SORTED_VALUES = 4096  # a sorted dictionary that has all of a column's values needs no decoding
_AMBIGUOUS_DATE_PATTERN = r"^\s*\d\d?[-/. ]\d\d?[-/. ]"
STRING_DICTIONARY_TYPE = pa.dictionary(pa.int32(), pa.string())


class DictionaryColumn(NamedTuple):
    """A dictionary-encoded column. `codes` has shape (row_count,)."""

    codes: Array  # indices into `dictionary`; `len(dictionary)` marks a missing value
    dictionary: pa.Array


EncodedColumn = Array | DictionaryColumn


def encode_column(column: pa.Array | pa.ChunkedArray, is_nominal: bool) -> EncodedColumn:
    """Encode `column` for a block: with a dictionary if `is_nominal`, and otherwise as the narrowest exact numbers."""
    encoded = encode_dictionary(column) if is_nominal else encode_exact_numbers(column)
    return encoded if isinstance(encoded, DictionaryColumn) else downcast_array(encoded)


def encode_exact_numbers(column: pa.Array | pa.ChunkedArray) -> EncodedColumn:
    """Return `column` as float64, or dictionary-encoded if float64 would round its integers."""
    floats = to_float_array(column)
    is_64_bit = "int64" in (get_type_name(column.type) or "")
    if is_64_bit and max(np.fmax.reduce(floats, initial=0), -np.fmin.reduce(floats, initial=0)) >= MAX_EXACT_INTEGER:
        return encode_dictionary(column)
    return floats


def to_float_array(column: pa.Array | pa.ChunkedArray) -> NDArray[np.float64]:
    """Return `column` as float64, with NaN for missing values. Dates and times become their days or microseconds."""
    if column.null_count == len(column):
        return np.full(len(column), np.nan)
    column = to_canonical_array(column)
    if pa.types.is_decimal(column.type):
        column = column.cast(pa.string())  # the direct cast is not correctly rounded, and Spark's is
    elif get_type_name(column.type) in TEMPORAL_TYPES:
        column = column.view(pa.int32() if pa.types.is_date(column.type) else pa.int64())
    floats: NDArray[np.float64] = _cast_unchecked(column, pa.float64()).to_numpy(zero_copy_only=False)
    return floats + 0.0  # -0.0 becomes 0.0


def to_numeric_column(encoded: EncodedColumn) -> Array:
    """Return `encoded` as numbers, with NaN for missing values. Large integers are rounded to float64."""
    return (
        np.append(to_float_array(encoded.dictionary), np.nan)[encoded.codes]
        if isinstance(encoded, DictionaryColumn)
        else encoded
    )


def downcast_array(floats: Array) -> Array:
    """Return `floats` in the narrowest type that holds them exactly."""
    with np.errstate(all="ignore"):
        for dtype in (np.int8, np.int16, np.float32, np.int32):
            # Most types fail on the first few values.
            if all(_is_lossless_cast(values, dtype) for values in (floats[:64], floats)):
                return floats.astype(dtype)
    return floats


def _is_lossless_cast(floats: NDArray[np.float64], dtype: type[np.number]) -> bool:
    is_equal = floats.astype(dtype) == floats
    return bool((is_equal | np.isnan(floats) if dtype is np.float32 else is_equal).all())


def encode_dictionary(column: pa.Array | pa.ChunkedArray, compact: bool = True) -> DictionaryColumn:
    """Return `column` dictionary-encoded.

    If `compact`, the codes have the narrowest type, and the dictionary has exactly the distinct values of the rows.
    """
    chunks = column.chunks if isinstance(column, pa.ChunkedArray) else [column]
    if column.type == STRING_DICTIONARY_TYPE and not any(chunk.dictionary.null_count for chunk in chunks):
        existing = _from_dictionary_array(to_single_chunk(column))  # its dictionary may have unused or equal values
        # A dictionary with more entries than rows costs more to look up than to compact.
        return _compact_dictionary(existing) if compact or len(existing.dictionary) > len(column) else existing
    column = to_canonical_array(column)
    if pa.types.is_floating(column.type):
        column = pa.array(to_float_array(column), from_pandas=True).cast(column.type)  # NaN is missing
    codes, dictionary = _from_dictionary_array(column.dictionary_encode())
    if not compact:
        return DictionaryColumn(codes, dictionary)
    sorted_codes = np.arange(len(dictionary) + 1)
    if len(dictionary) <= _MAX_SORTED_VALUES:
        order = pc.array_sort_indices(dictionary)
        dictionary, sorted_codes[order.to_numpy()] = dictionary.take(order), np.arange(len(dictionary))
    return DictionaryColumn(sorted_codes.astype(np.min_scalar_type(len(dictionary))).take(codes), dictionary)


def _from_dictionary_array(column: pa.DictionaryArray) -> DictionaryColumn:
    indices = column.indices.fill_null(len(column.dictionary)) if column.null_count else column.indices
    return DictionaryColumn(np.asarray(indices.to_numpy(), np.intp), column.dictionary)


def _compact_dictionary(column: DictionaryColumn) -> DictionaryColumn:
    """Remove the unused and duplicate entries from the dictionary of `column`, without hashing each row's text."""
    indices, entry_count = column.codes, len(column.dictionary)
    used_indices = np.flatnonzero(np.bincount(indices, minlength=entry_count)[:entry_count])
    codes, dictionary = encode_dictionary(column.dictionary.take(used_indices))
    new_codes = np.full(entry_count + 1, len(dictionary), codes.dtype)
    new_codes[used_indices] = codes
    return DictionaryColumn(new_codes.take(indices), dictionary)


def to_dictionary_column(encoded: EncodedColumn, value_type: pa.DataType) -> DictionaryColumn:
    """Return `encoded` dictionary-encoded. If it holds numbers, they are cast to `value_type` first."""
    return (
        encoded
        if isinstance(encoded, DictionaryColumn)
        else encode_dictionary(pa.array(encoded, from_pandas=True).cast(value_type))
    )


def parse_text_column(texts: pa.Array, type_name: str, name: str) -> pa.Array:
    """Parse `texts` as values of `type_name`. Raise a DataError that names the column `name` if that fails."""
    # Only a whole file's dates can determine whether the day or the month comes first.
    if type_name in DATE_TYPES and len(
        ambiguous := texts.filter(pc.match_substring_regex(texts, _AMBIGUOUS_DATE_PATTERN))
    ):
        raise DataError(
            f"Column {name!r} has dates such as {ambiguous[0].as_py()!r}. Write the year first, or cast it."
        )
    if "int" in type_name:  # a scored table may have fractions where training had none
        with suppress(pa.ArrowInvalid):
            return convert_texts(texts, ColumnFormat(type_name))
        type_name = "float64"
    try:
        return convert_texts(texts, ColumnFormat(type_name))
    except pa.ArrowInvalid as error:
        raise DataError(
            f"Column {name!r} cannot be parsed as {type_name} ({get_first_line(error)}). Correct it."
        ) from None


def cast_to_read_type(column: pa.Array | pa.ChunkedArray, type_name: str) -> pa.Array | pa.ChunkedArray:
    """Cast the timestamps of `column` to the `type_name` that a model reads. Other columns are returned unchanged.

    A scored table may have instants for wall-clock times or, as pandas does, wall-clock times for dates.
    """
    if type_name == "timestamp_ntz" and getattr(column.type, "tz", None):
        return pc.local_timestamp(column)
    return column.cast(pa.date32()) if type_name == "date" and pa.types.is_timestamp(column.type) else column


def to_canonical_array(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Return `column` as one array of the canonical Arrow type for its type name."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    return to_single_chunk(_cast_unchecked(column, to_arrow_type(get_type_name(column.type) or "")))


def _cast_unchecked(column: pa.Array | pa.ChunkedArray, arrow_type: pa.DataType) -> pa.Array | pa.ChunkedArray:
    return column if column.type == arrow_type else column.cast(arrow_type, safe=False)


def to_single_chunk(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Return `column` as one array, which is copied only if it has several chunks."""
    if not isinstance(column, pa.ChunkedArray):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def sort_numbers(values: Array) -> Array:
    """Return `values` sorted, with NaN last. For the narrowest types, NumPy's stable sort is a radix sort."""
    return np.sort(values, kind="stable" if values.itemsize < 4 else None)


def get_known_mask(column: EncodedColumn) -> NDArray[np.bool_]:
    """Return a mask of the rows of `column` whose value is not missing."""
    return column.codes < len(column.dictionary) if isinstance(column, DictionaryColumn) else ~np.isnan(column)


def concatenate_columns(parts: list[EncodedColumn]) -> EncodedColumn:
    """Return the rows of `parts`, which are one column of several blocks, as one column."""
    value_type = next((part.dictionary.type for part in parts if isinstance(part, DictionaryColumn)), None)
    if value_type is None:
        return np.concatenate(list(map(to_numeric_column, parts)))
    # Integers are dictionary-encoded only in the blocks where a float would round them.
    encoded_parts = [to_dictionary_column(part, value_type) for part in parts]
    merged_codes, dictionary = encode_dictionary(pa.concat_arrays([part.dictionary for part in encoded_parts]))
    code_maps = np.split(merged_codes, np.cumsum([len(part.dictionary) for part in encoded_parts]))
    missing_code = np.array([len(dictionary)], merged_codes.dtype)
    return DictionaryColumn(
        np.concatenate(
            [
                np.append(code_map, missing_code)[part.codes]
                for code_map, part in zip(code_maps, encoded_parts, strict=False)
            ]
        ),
        dictionary,
    )


def find_value_indices(values: Iterable[Value | None], known_values: Sequence[Value]) -> NDArray[np.int64]:
    """Return the index in `known_values` of each of `values`, or `len(known_values)` for one that is absent."""
    indices: dict[Value | None, int] = {value: index for index, value in enumerate(known_values)}
    return np.array([indices.get(value, len(known_values)) for value in values], np.int64)


def find_dictionary_codes(values: Sequence[Value] | pa.Array, dictionary: pa.Array) -> NDArray[np.int64]:
    """Return the index in `values` of each entry of `dictionary`, or `len(values)` for one that is absent."""
    if dictionary.type == pa.string() and (
        isinstance(values, pa.Array) or all(isinstance(value, str) for value in values[:1])
    ):
        texts = values if isinstance(values, pa.Array) else pa.array(values, pa.string())
        if dictionary.equals(texts):
            return np.arange(len(texts))
        return pc.index_in(dictionary, texts).fill_null(len(values)).to_numpy()
    # Python's equality holds across number types, so a model trained on 1 recognizes 1.0.
    return find_value_indices(dictionary.to_pylist(), values)


class ColumnDecoder:
    """Converts transformed columns to the numbers that the kernels read, given the schema's `columns`."""

    def __init__(self, columns: Sequence[Column]) -> None:
        self._nominal_values = [
            pa.array(column.values, pa.string()) if column.type == "string" else column.values or ()
            for column in columns
        ]

    def decode_column(self, index: int, encoded: EncodedColumn) -> Array:
        """Return `encoded`, the values of `columns[index]`, as numbers with NaN for missing values.

        A nominal value becomes its index in the column's values, and an unseen one becomes the number of those values.
        """
        if not isinstance(encoded, DictionaryColumn):
            return encoded
        codes = find_dictionary_codes(self._nominal_values[index], encoded.dictionary)
        has_missing = encoded.codes.max(initial=0) == len(codes)
        if not has_missing and np.array_equal(codes, np.arange(len(codes))):
            return encoded.codes
        return downcast_array(np.append(codes, np.nan if has_missing else 0.0)).take(encoded.codes)

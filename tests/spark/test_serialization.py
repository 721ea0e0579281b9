"""Objects survive a round trip through the binary payloads that Spark transfers."""

import numpy as np
import pyarrow as pa
import pytest

from sparktree.spark.serialization import build_payload_column, deserialize_payloads, serialize_payload

ITEMS = [
    [np.arange(3, dtype=np.int8), np.arange(5.0), np.empty(0), np.arange(12).reshape(3, 4).T, np.arange(9)[::2]],
    [np.zeros(2, [("a", np.int32), ("b", np.float64)]), np.empty((0, 3))],
    [],
    [pa.array(["a", None, "好"])],
]


@pytest.mark.parametrize("zero_copy", [False, True])
@pytest.mark.parametrize("binary_type", [pa.binary(), pa.large_binary()])
def test_payloads_keep_arrays_aligned_across_slices_and_chunks(zero_copy, binary_type):
    column = build_payload_column([serialize_payload(item) for item in ITEMS]).cast(binary_type)
    actual_items = list(deserialize_payloads(pa.chunked_array([column[:1], column[:0], column[1:]]), zero_copy))
    for item, expected in zip(actual_items, ITEMS, strict=True):
        for array, expected_array in zip(item, expected, strict=True):
            np.testing.assert_array_equal(array, expected_array, strict=True)
    floats = actual_items[0][1]
    assert floats.flags.aligned
    assert floats.flags.writeable != zero_copy

"""Serializes Python objects as payloads, the values of a binary column. Runs on the driver and on executors.

A payload contains its part count, the parts' lengths, a pickle, and the buffers of the object's arrays. Each part
starts at a multiple of 8 bytes. Only the run that wrote a payload ever unpickles it.
"""

import pickle
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pyarrow as pa

_ALIGNMENT_BYTES = 8

Payload = list[bytes | memoryview]
"""The segments of one serialized object. Array buffers share the object's memory."""


def serialize_payload(value: Any) -> Payload:
    """Return the payload of `value`, without copying its arrays."""
    buffers: list[pickle.PickleBuffer] = []
    parts: Payload = [
        pickle.dumps(value, protocol=5, buffer_callback=buffers.append),
        *(buffer.raw() for buffer in buffers),
    ]
    header = np.array([len(parts), *map(len, parts)], np.int64).tobytes()
    return [header, *(segment for part in parts for segment in (part, bytes(-len(part) % _ALIGNMENT_BYTES)))]


def get_payload_size(payload: Payload) -> int:
    """Return the size of `payload` in bytes."""
    return sum(map(len, payload))


def build_payload_column(payloads: Sequence[Payload]) -> pa.Array:
    """Return a binary array with one element for each of `payloads`."""
    offsets = np.cumsum([0, *map(get_payload_size, payloads)], dtype=np.int32)
    data = b"".join(segment for payload in payloads for segment in payload)
    return pa.Array.from_buffers(pa.binary(), len(payloads), [None, pa.py_buffer(offsets), pa.py_buffer(data)])


def deserialize_payloads(column: pa.Array | pa.ChunkedArray, zero_copy: bool = False) -> Iterator[Any]:
    """Yield the object in each element of `column`.

    If `zero_copy`, the objects' arrays are read-only views, which keep the whole column in memory.
    """
    for chunk in filter(len, column.chunks if isinstance(column, pa.ChunkedArray) else [column]):
        _, offset_buffer, data = chunk.buffers()
        offsets = np.frombuffer(offset_buffer, np.int64 if pa.types.is_large_binary(chunk.type) else np.int32)
        for start, end in pairwise(offsets[chunk.offset :][: len(chunk) + 1].tolist()):
            pickled, *buffers = _split_payload(memoryview(data)[start:end].toreadonly())
            yield pickle.loads(pickled, buffers=buffers if zero_copy else map(bytearray, buffers))


def _split_payload(payload: memoryview) -> list[memoryview]:
    header = np.frombuffer(payload, np.int64)
    lengths = header[1 : 1 + header[0]].tolist()
    padded_lengths = (length + -length % _ALIGNMENT_BYTES for length in lengths)
    starts = accumulate(padded_lengths, initial=_ALIGNMENT_BYTES * (1 + len(lengths)))
    return [payload[start : start + length] for start, length in zip(starts, lengths, strict=False)]

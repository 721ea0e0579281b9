"""Batching, so that a large tree is never converted to Python objects at once. Runs on the driver and executors."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, TypeVar

from numpy.typing import NDArray

BATCH_SIZE = 8192

T = TypeVar("T")


def iterate_batches(items: Iterable[T]) -> Iterator[list[T]]:
    iterator = iter(items)
    while batch := list(islice(iterator, BATCH_SIZE)):
        yield batch


def iterate_list_batches(array: NDArray[Any]) -> Iterator[list[Any]]:
    return (array[start : start + BATCH_SIZE].tolist() for start in range(0, len(array), BATCH_SIZE))

"""A confusion matrix that stores only its nonzero entries. Used on the driver and in tasks."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray


class SparseMatrix(Sequence[list[float]]):
    """A square matrix that reads as a list of rows, and stores only `values` at the sorted `flat_indices`."""

    def __init__(self, size: int, flat_indices: NDArray[np.int64], values: NDArray[np.float64]) -> None:
        self._size, self._flat_indices, self._values = size, flat_indices, values

    def list_entries(self) -> list[tuple[int, int, float]]:
        """Return the row index, column index and value of each stored entry."""
        row_indices, column_indices = np.divmod(self._flat_indices, self._size)
        return list(zip(row_indices.tolist(), column_indices.tolist(), self._values.tolist(), strict=True))

    def sum_column(self, column_index: int) -> float:
        return sum(value for _, index, value in self.list_entries() if index == column_index)

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[row_index] for row_index in range(self._size)[index]]
        offset, row = range(self._size)[index] * self._size, np.zeros(self._size)
        entries = slice(*np.searchsorted(self._flat_indices, [offset, offset + self._size]))
        row[self._flat_indices[entries] - offset] = self._values[entries]
        return row.tolist()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

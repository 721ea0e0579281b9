"""The datasets on which accuracy is compared. Each is split once into folds that every trainer uses."""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedKFold

from benchmarks import flights, generate

CORPUS_DIRECTORY = Path(__file__).parents[2] / "shared" / "j48-corpus"
LABEL = "y"
FOLD_COUNT = 3
MAX_CROSS_VALIDATION_ROWS = 10_000  # a larger dataset is evaluated on one fold of five


class BenchmarkDataset(NamedTuple):
    """A table whose attributes a0, a1... are floats or text, and whose last column is the text label `LABEL`."""

    name: str
    table: pd.DataFrame
    folds: list[tuple[np.ndarray, np.ndarray]]  # the indices of each fold's training rows and test rows

    @property
    def nominal_columns(self) -> list[str]:
        return [name for name in self.table.columns[:-1] if self.table[name].dtype != float]


def create_dataset(
    name: str, table: pd.DataFrame, label: str, seed: int, max_rows: int | None = None
) -> BenchmarkDataset:
    """Return the rows of `table` that have a `label`, in stratified folds that `seed` determines.

    If there are more than `max_rows`, a random sample of that size is used, with the same number of folds.
    """
    table = table.dropna(subset=label)
    is_large = len(table) > MAX_CROSS_VALIDATION_ROWS
    if max_rows and len(table) > max_rows:
        table = table.sample(max_rows, random_state=seed)
    table = table.reset_index(drop=True)
    columns = {
        f"a{index}": column.astype(float) if pd.api.types.is_numeric_dtype(column) else _encode_categories(column)
        for index, (_, column) in enumerate(table.drop(columns=label).items())
    }
    columns[LABEL] = _encode_categories(table[label])
    splitter = StratifiedKFold(5 if is_large else FOLD_COUNT, shuffle=True, random_state=seed)
    folds = list(splitter.split(table, table[label]))
    return BenchmarkDataset(name, pd.DataFrame(columns), folds[:1] if is_large else folds)


def create_generated_dataset(training_rows: int, seed: int) -> BenchmarkDataset:
    """Return a generated dataset that has `training_rows` rows after a fifth is held out."""
    table = generate.generate_table(training_rows * 5 // 4, seed).to_pandas()
    return create_dataset("generated", table, generate.LABEL, seed)


def add_dataset_options(parser: argparse.ArgumentParser) -> None:
    """Add to `parser` the options --datasets and --max-rows, which `load_public_datasets` takes."""
    parser.add_argument("--datasets", nargs="*", metavar="NAME", help="the datasets to use (default: all)")
    parser.add_argument("--max-rows", type=int, help="sample each real dataset down to this size (default: no limit)")


def load_corpus_datasets(seed: int, names: list[str] | None, max_rows: int | None) -> Iterator[BenchmarkDataset]:
    """Yield those of the J48 corpus's public datasets that are in `names`, or all if it is None."""
    for schema_path in sorted(CORPUS_DIRECTORY.glob("*/schema.json")):
        name = schema_path.parent.name
        if name.startswith("edge-") or (names is not None and name not in names):
            continue
        schema = json.loads(schema_path.read_text())
        dtypes = {column["name"]: "str" if column["kind"] == "nominal" else float for column in schema["columns"]}
        dtypes[schema["label"]] = "str"
        table = pd.read_csv(schema_path.with_name("data.csv"), dtype=dtypes, keep_default_na=False, na_values=[""])
        yield create_dataset(name, table, schema["label"], seed, max_rows)


def load_public_datasets(seed: int, names: list[str] | None, max_rows: int | None) -> Iterator[BenchmarkDataset]:
    """Yield those of the J48 corpus's public datasets and the flights that are in `names`, or all if it is None."""
    yield from load_corpus_datasets(seed, names, max_rows)
    if names is None or "flights" in names:
        yield create_dataset("flights", flights.load_flights(), flights.LABEL, seed, max_rows)


def _encode_categories(column: pd.Series) -> pd.Series:
    """Replace the values of `column` by v000, v001..., because each peer rejects different special characters."""
    codes = {value: f"v{code:03}" for code, value in enumerate(sorted(column.dropna().unique()))}
    return column.astype(object).map(codes).astype("str")

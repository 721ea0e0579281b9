"""Seeded synthetic case records: 15 continuous, 5 integer and 10 text attributes, and 3 classes.

The label is the class with the highest score. Each score is a sum of six products of a threshold indicator on one
attribute and the value of another. Then 5% of the labels are redrawn at random.

    python -m benchmarks.generate DIR --rows 5000000 --seed 1
"""

import argparse
import math
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

LABEL = "label"
WEIGHT = "weight"
PRODUCTS_PER_SCORE = 6
LABEL_NOISE_FRACTION = 0.05
ROWS_PER_FILE = 625_000


class TableShape(NamedTuple):
    """The columns and the class distribution of a generated table."""

    continuous_count: int = 15
    integer_cardinalities: tuple[int, ...] = (5, 12, 50, 100, 1000)
    text_cardinalities: tuple[int, ...] = (2, 3, 4, 5, 7, 10, 14, 18, 24, 30)
    classes: tuple[str, ...] = ("high", "low", "medium")
    positives: float | None = None  # with two classes, the fraction of rows in the first
    missing: float = 0.0  # the fraction of attribute values that are missing
    has_weights: bool = False

    def replicate_attributes(self, factor: int) -> "TableShape":
        """Return this shape with `factor` times as many attributes of each type."""
        return self._replace(
            continuous_count=factor * self.continuous_count,
            integer_cardinalities=factor * self.integer_cardinalities,
            text_cardinalities=factor * self.text_cardinalities,
        )


def generate_table(row_count: int, seed: int, part: int = 0, **shape_fields) -> pa.Table:
    """Return a table of `row_count` rows, of the `TableShape` that `shape_fields` specify.

    `seed` determines how the label depends on the attributes. Each `part` is an independent sample of rows.
    """
    shape = TableShape(**shape_fields)
    concept_rng = np.random.default_rng(seed)
    row_rng = np.random.default_rng([seed, part + 1])
    columns = {}
    signals = []  # each attribute as a number with mean about 0 and variance about 1
    for index in range(shape.continuous_count):
        columns[f"x{index}"] = row_rng.standard_normal(row_count)
        signals.append(columns[f"x{index}"])
    for index, cardinality in enumerate(shape.integer_cardinalities):
        columns[f"n{index}"] = row_rng.integers(cardinality, size=row_count)
        signals.append((columns[f"n{index}"] - (cardinality - 1) / 2) / (cardinality / 12**0.5))
    for index, cardinality in enumerate(shape.text_cardinalities):
        codes = row_rng.integers(cardinality, size=row_count)
        columns[f"t{index}"] = pa.array([f"v{code:02}" for code in range(cardinality)]).take(codes)
        signals.append(concept_rng.standard_normal(cardinality)[codes])

    class_scores = np.zeros((len(shape.classes), row_count))
    for score in class_scores:
        for _ in range(PRODUCTS_PER_SCORE):
            indicator_index, factor_index = concept_rng.choice(len(signals), size=2, replace=False)
            coefficient, threshold = concept_rng.normal(), concept_rng.uniform(-1, 1)
            score += coefficient * (signals[indicator_index] > threshold) * signals[factor_index]
    if shape.positives:
        class_scores[1] += np.quantile(class_scores[0] - class_scores[1], 1 - shape.positives)
    class_indices = class_scores.argmax(axis=0)
    is_noisy = row_rng.random(row_count) < LABEL_NOISE_FRACTION
    if shape.positives:
        class_indices[is_noisy] = row_rng.random(is_noisy.sum()) >= shape.positives
    else:
        class_indices[is_noisy] = row_rng.integers(len(shape.classes), size=is_noisy.sum())

    if shape.missing:
        for name, column in columns.items():
            columns[name] = pa.array(np.asarray(column), mask=row_rng.random(row_count) < shape.missing)
    if shape.has_weights:
        columns[WEIGHT] = row_rng.lognormal(sigma=0.5, size=row_count)
    return pa.table({**columns, LABEL: pa.array(shape.classes).take(class_indices)})


def write_parquet(directory: Path, row_count: int, seed: int, first_part: int = 0, **shape_fields) -> None:
    """Write `row_count` generated rows to the new `directory`, one file per part from `first_part` on.

    There are at least two files, so that two cores can read in parallel.
    """
    directory.mkdir(parents=True)
    rows_per_file = min(ROWS_PER_FILE, math.ceil(row_count / 2))

    def write_part(part: int, start: int) -> None:
        table = generate_table(min(rows_per_file, row_count - start), seed, part, **shape_fields)
        pq.write_table(table, directory / f"part-{part:05}.parquet")

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(write_part, count(first_part), range(0, row_count, rows_per_file)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    write_parquet(arguments.directory, arguments.rows, arguments.seed)

"""Compare with MLlib at depth 10 on tables of other shapes, and time the full tree's more expensive cases.

python -m benchmarks.shapes            # 14 to 28 minutes on 2 cores
"""

import shutil
import string
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from benchmarks import flights, generate
from benchmarks.measuring import (
    add_selection_option,
    create_parser,
    describe_machine,
    format_gib,
    print_header,
    print_row,
)
from benchmarks.training import measure_training, write_splits

MAX_DEPTH = 10
LARGEST_FILE_FRACTION = 0.7
NOMINAL_CARDINALITIES = tuple(np.geomspace(2, 1000, 30).round().astype(int).tolist())
NOMINAL_SHAPE = {"continuous_count": 0, "integer_cardinalities": (), "text_cardinalities": NOMINAL_CARDINALITIES}


def write_wide_splits(directory: Path, row_count: int, seed: int) -> None:
    """Write a quarter of `row_count` rows to `directory`, with ten times the default attributes."""
    write_splits(directory, row_count // 4, seed, **generate.TableShape().replicate_attributes(10)._asdict())


def write_skewed_splits(directory: Path, row_count: int, seed: int) -> None:
    """Write `row_count` rows to `directory`, sorted by the label and x0, with most in one unsplittable row group."""
    train_directory = write_splits(directory, row_count, seed) / "train"
    table = pq.read_table(train_directory).sort_by([(generate.LABEL, "ascending"), ("x0", "ascending")])
    shutil.rmtree(train_directory)
    train_directory.mkdir()
    offsets = [0, *np.linspace(LARGEST_FILE_FRACTION * row_count, row_count, 8).astype(int)]
    for part in range(len(offsets) - 1):
        path = train_directory / f"part-{part}.parquet"
        pq.write_table(table[offsets[part] : offsets[part + 1]], path, row_group_size=row_count)


SHAPES = {
    "300 attributes, a quarter of the rows": (write_wide_splits, {}),
    "all nominal, up to 1,000 values": (partial(write_splits, **NOMINAL_SHAPE), {}),
    "26 classes": (partial(write_splits, classes=tuple(string.ascii_lowercase)), {}),
    "0.5% positives": (partial(write_splits, classes=("yes", "no"), positives=0.005), {}),
    "weighted rows": (partial(write_splits, has_weights=True), {"weight": generate.WEIGHT}),
    "skewed and sorted": (write_skewed_splits, {}),
    "the flights": (lambda directory, row_count, seed: flights.write_splits(directory, seed), {"label": flights.LABEL}),
}
"""For each table, the function that writes its splits, and its training options."""

FULL_TREE_CASES = {
    "plain": (0.0, {}),
    "C4.5-W": (0.0, {"algorithm": "c45w"}),
    "the paper's threshold rule": (0.0, {"threshold_by": "ratio", "threshold_at": "midpoint"}),
    "10% of values missing": (0.1, {}),
    "30% of values missing": (0.3, {}),
}
"""For each case, the fraction of missing values, and its training options. The first is the baseline."""


def compare_shapes(shape_names: list[str], row_count: int, seed: int) -> None:
    """Print sparktree's and MLlib's results on each of the tables `shape_names`, generated with `row_count` rows."""
    print_header("Table", "Seconds", "MLlib's", "Times as fast", "Accuracy", "MLlib's", "Peak memory", "MLlib's")
    for name in shape_names:
        write_table, options = SHAPES[name]
        with tempfile.TemporaryDirectory() as directory:
            write_table(Path(directory), row_count, seed)
            results = sparktree_result, mllib_result = [
                measure_training(library, Path(directory), max_depth=MAX_DEPTH, **options)
                for library in ("sparktree", "MLlib")
            ]
        print_row(
            name,
            *(f"{result.seconds:.1f}" for result in results),
            f"{mllib_result.seconds / sparktree_result.seconds:.1f}",
            *(f"{result.accuracy:.2%}" for result in results),
            *(format_gib(result.peak_bytes) for result in results),
        )


def compare_full_trees(case_names: list[str], row_count: int, seed: int) -> None:
    """Print the results of the plain case and then of each of `case_names`, on `row_count` rows."""
    print_header("Full tree", "Seconds", "Test accuracy", "Leaves", "Peak memory", "Time relative to plain")
    baseline = None
    for name in dict.fromkeys(["plain", *case_names]):
        missing_fraction, options = FULL_TREE_CASES[name]
        with tempfile.TemporaryDirectory() as directory:
            write_splits(Path(directory), row_count, seed, missing=missing_fraction)
            result = measure_training("sparktree", Path(directory), **options)
        baseline = baseline or result
        print_row(name, *result.format_cells(), f"{result.seconds / baseline.seconds:.2f}")


def main() -> None:
    parser = create_parser(__doc__, 2_000_000)
    add_selection_option(parser, "--shapes", list(SHAPES))
    add_selection_option(parser, "--cases", list(FULL_TREE_CASES))
    arguments = parser.parse_args()
    print(describe_machine())
    compare_shapes(arguments.shapes, arguments.rows, arguments.seed)
    compare_full_trees(arguments.cases, arguments.rows, arguments.seed)


if __name__ == "__main__":
    main()

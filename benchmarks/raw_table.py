"""Time reading a large CSV file, and measure what a full recipe adds to the training time.

    python -m benchmarks.raw_table                    # 5,000,000 rows; about 10 minutes on 2 cores

The generated table also has an identifier, a timestamp, missing values and out-of-range values. The recipe uses
every kind of step, on all but ten attributes. The baseline is the same table preprocessed beforehand, which gives
the same tree, so the difference in time is the cost of the recipe.
"""

import os
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
from pyspark.sql import SparkSession

import sparktree
from benchmarks.generate import LABEL, ROWS_PER_FILE, generate_table
from benchmarks.measuring import C45_OPTIONS, create_parser, print_header, print_row, time_call
from sparktree.spark.session import get_session

MAX_WARM_UP_ROWS = 500_000
MISSING_FRACTION = 0.03
START_OF_2024 = 1_704_067_200  # in seconds since the epoch
RECIPE = {
    "x0": {"min": -4, "max": 4, "fill": "median"},
    "x1": {"fill": "median"},
    "x2": {"fill": "most_common"},
    "x3": {"fill_value": 0},
    "x4": {"edges": ["<= -0.5", "< 0.5"], "labels": ["low", "middle", "high"], "fill": "own"},
    "x5": {"bands": 10, "codes": 3, "fill": "median"},
    "x6": {"bands": 5, "by": "width", "codes": 1},
    "x7": {"bands": 4, "labels": ["q1", "q2", "q3", "q4"]},
    "n0": {"allowed": [0, 1, 2, 3, 4], "fill": "most_common"},
    "n1": {"fill": "most_common"},
    "n3": {"edges": [25, 50, 75], "codes": 3},
    "t0": {"fill": "most_common"},
    "t1": {"fill": "own"},
    "t2": {"fill_value": "v00"},
    "t3": {"fill": "most_common"},
    "t5": {"map": {f"v{code:02}": f"pair{code // 2}" for code in range(10)}},
    "t7": {
        "hierarchy": {
            f"a{group}": {
                f"b{group}{subgroup}": [f"v{group * 6 + subgroup * 2 + offset:02}" for offset in range(2)]
                for subgroup in range(3)
            }
            for group in range(3)
        },
        "level": 2,
    },
    "t8": {"rare": 0.0415},
    "t9": {"rare": 0.0333, "fill": "most_common"},
    "hour": {"source": "time", "part": "hour"},
    "weekday": {"source": "time", "part": "weekday"},
    "month": {"source": "time", "part": "month"},
}
RECIPE_OPTIONS = {"prepare": RECIPE, "drop": ["time"]}


def generate_raw_parts(row_count: int, seed: int) -> Iterator[pa.Table]:
    """Yield tables of `row_count` rows in total, with missing values in the columns that `RECIPE` fills."""
    for part, start in enumerate(range(0, row_count, ROWS_PER_FILE)):
        table = generate_table(min(ROWS_PER_FILE, row_count - start), seed, part)
        rng = np.random.default_rng([seed, part])
        for index, name in enumerate(table.column_names):
            column = pc.round(table[name], 6) if name.startswith("x") else table[name]
            if RECIPE.get(name, {}).keys() & {"fill", "fill_value"}:
                column = pc.if_else(rng.random(len(table)) < MISSING_FRACTION, None, column)
            table = table.set_column(index, name, column)
        times = pa.array(START_OF_2024 + rng.integers(366 * 86_400, size=len(table)), pa.timestamp("s"))
        yield table.add_column(0, "case_id", pa.array(start + np.arange(len(table)))).add_column(1, "time", times)


def write_parts(stem: Path, parts: Iterable[pa.Table]) -> None:
    """Write `parts` as the file `stem`.csv, and as the directory `stem`.parquet with a file per part."""
    stem.with_suffix(".parquet").mkdir()
    with stem.with_suffix(".csv").open("wb") as csv_file:
        for index, part in enumerate(parts):
            pa.csv.write_csv(part, csv_file, pa.csv.WriteOptions(include_header=index == 0, quoting_style="none"))
            pq.write_table(part, stem.with_suffix(".parquet") / f"part-{index:05}.parquet")


def time_training(path: Path, **options) -> tuple[sparktree.Model, float]:
    """Return the model trained on `path` with `options`, and the seconds that took."""
    return time_call(sparktree.train, path, LABEL, **C45_OPTIONS, **options)


def read_with_spark(session: SparkSession, csv_path: Path) -> None:
    """Infer the schema of `csv_path` with Spark's CSV reader, and read every row."""
    session.read.csv(str(csv_path), header=True, inferSchema=True).write.format("noop").mode("overwrite").save()


def compare_readers(csv_path: Path, warm_up_path: Path) -> None:
    """Print the times to read `csv_path`, each after reading `warm_up_path`. Leaves a session on all cores running."""
    print_header("Reading the CSV file", "Cores", "Seconds")
    for core_count in (1, os.cpu_count()):
        session = get_session({"spark.master": f"local[{core_count}]"})
        time_training(warm_up_path, max_depth=0)
        _, seconds = time_training(csv_path, max_depth=0)
        print_row("sparktree: type, encode and cache it", core_count, f"{seconds:.1f}")
        if core_count != os.cpu_count():
            session.stop()
    read_with_spark(session, warm_up_path)
    _, seconds = time_call(read_with_spark, session, csv_path)
    print_row("Spark: infer its schema and read it", core_count, f"{seconds:.1f}")


def compare_preprocessing(raw_stem: Path, raw_parts: Iterable[pa.Table]) -> None:
    """Print the training times with and without `RECIPE` on the files at `raw_stem`, which contain `raw_parts`."""
    model, _ = time_training(raw_stem.with_suffix(".parquet"), max_depth=0, **RECIPE_OPTIONS)
    valid_parts = (part.filter(pc.less_equal(pc.abs(part["x0"]), 4).fill_null(True)) for part in raw_parts)
    prepared_stem = raw_stem.with_name("prepared")
    write_parts(prepared_stem, map(model.prepare, valid_parts))
    attributes = model._classifier.schema.attributes
    bin_labels = {column.name: list(column.values) for column in attributes if column.transform.bins}

    print_header("Source", "No recipe", "Prepared beforehand", "With the recipe", "The recipe adds")
    for suffix in (".csv", ".parquet"):
        _, plain_seconds = time_training(raw_stem.with_suffix(suffix))
        prepared_model, prepared_seconds = time_training(prepared_stem.with_suffix(suffix), categories=bin_labels)
        recipe_model, recipe_seconds = time_training(raw_stem.with_suffix(suffix), **RECIPE_OPTIONS)
        assert prepared_model.fingerprint == recipe_model.fingerprint
        time_cells = (f"{seconds:.1f} s" for seconds in (plain_seconds, prepared_seconds, recipe_seconds))
        print_row(suffix[1:], *time_cells, f"{recipe_seconds / prepared_seconds - 1:.0%}")


def main() -> None:
    arguments = create_parser(__doc__, 5_000_000).parse_args()
    with tempfile.TemporaryDirectory() as directory:
        warm_up_stem, raw_stem = Path(directory, "warm-up"), Path(directory, "raw")
        write_parts(warm_up_stem, generate_raw_parts(min(MAX_WARM_UP_ROWS, arguments.rows), arguments.seed + 1))
        write_parts(raw_stem, generate_raw_parts(arguments.rows, arguments.seed))
        print(f"{arguments.rows:,} rows, {raw_stem.with_suffix('.csv').stat().st_size / 1e9:.2f} GB of CSV")
        compare_readers(raw_stem.with_suffix(".csv"), warm_up_stem.with_suffix(".csv"))
        time_training(warm_up_stem.with_suffix(".csv"), **RECIPE_OPTIONS)
        compare_preprocessing(raw_stem, generate_raw_parts(arguments.rows, arguments.seed))


if __name__ == "__main__":
    main()

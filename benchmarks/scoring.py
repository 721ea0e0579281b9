"""Time scoring on Spark, compared with MLlib's PipelineModel.transform, and in-process on one core.

python -m benchmarks.scoring
"""

import os
import tempfile
import timeit
from pathlib import Path
from statistics import median

import pyarrow.parquet as pq
from pyspark.sql import DataFrame

import sparktree
from benchmarks import generate, mllib
from benchmarks.measuring import (
    C45_OPTIONS,
    add_selection_option,
    create_parser,
    create_stock_session,
    describe_machine,
    format_gib,
    print_header,
    print_row,
    run_in_subprocess,
    time_call,
)
from benchmarks.training import CONVERTED, FILTERED, PLAIN, QUERY_PLANS, write_splits

MAX_LEAVES = 256
OUTPUT_COLUMNS = {"the prediction": ["prediction"], "every raw column, prediction and probability": None}
MODELS = {
    f"{MAX_LEAVES} leaves": ({"max_leaves": MAX_LEAVES}, PLAIN),
    f"{MAX_LEAVES} leaves, {FILTERED}": ({"max_leaves": MAX_LEAVES}, FILTERED),
    f"{MAX_LEAVES} leaves, {CONVERTED}": ({"max_leaves": MAX_LEAVES}, CONVERTED),
    "depth 10": ({"max_depth": 10}, PLAIN),
}
"""For each model, its training options, and the query plan of the rows that it scores."""


def time_spark_scoring(library: str, directory: Path, options: dict, plan: str) -> list[float]:
    """Return the seconds that `library` takes to score `directory`/train through `plan`, for each output.

    The model is trained with `options` on the smaller `directory`/test. The second pass over the rows is timed.
    """
    session = create_stock_session()
    small_frame, large_frame = (session.read.parquet(str(directory / name)) for name in ("test", "train"))
    large_frame = QUERY_PLANS[plan](large_frame, generate.LABEL)
    if library == "MLlib":
        predict = mllib.fit_tree(small_frame, generate.LABEL, options["max_depth"]).transform
    else:
        predict = sparktree.train(small_frame, generate.LABEL, **C45_OPTIONS, **options).predict

    def score_frame(frame: DataFrame, output_columns: list[str] | None) -> None:
        frame = frame.drop(generate.LABEL)
        predictions = predict(frame).select(output_columns or [*frame.columns, "prediction", "probability"])
        predictions.write.format("noop").mode("overwrite").save()

    for frame in (small_frame, large_frame, large_frame):
        seconds = [time_call(score_frame, frame, columns)[1] for columns in OUTPUT_COLUMNS.values()]
    session.stop()
    return seconds


def measure_single_core_throughput(directory: Path) -> float:
    """Return the rows per second at which `directory`/train is scored from Arrow, as the median of five calls."""
    small_table, large_table = (pq.read_table(directory / name) for name in ("test", "train"))
    model = sparktree.train(small_table, generate.LABEL, max_leaves=MAX_LEAVES, **C45_OPTIONS)
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    return len(large_table) / median(timeit.repeat(lambda: model.predict(large_table), number=1, repeat=5))


def main() -> None:
    parser = create_parser(__doc__, 5_000_000)
    add_selection_option(parser, "--models", list(MODELS))
    arguments = parser.parse_args()
    print(describe_machine())
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = write_splits(Path(temporary_directory), arguments.rows, arguments.seed)
        print_header("Model", *(f"Output: {name}" for name in OUTPUT_COLUMNS), "Peak memory")
        mllib_times, peak_memory = run_in_subprocess(time_spark_scoring, "MLlib", directory, {"max_depth": 10}, PLAIN)
        cells = (f"{seconds:.1f} s" for seconds in mllib_times)
        print_row("MLlib, depth 10", *cells, format_gib(peak_memory.total_bytes))
        for name in arguments.models:
            times, peak_memory = run_in_subprocess(time_spark_scoring, "sparktree", directory, *MODELS[name])
            cells = (
                f"{seconds:.1f} s ({mllib_seconds / seconds:.1f})"
                for seconds, mllib_seconds in zip(times, mllib_times, strict=True)
            )
            print_row(f"sparktree, {name}", *cells, format_gib(peak_memory.total_bytes))
        rows_per_second, _ = run_in_subprocess(measure_single_core_throughput, directory)
        print(f"\nIn-process, {MAX_LEAVES} leaves: {rows_per_second / 1e6:.1f} million rows a second on one core")


if __name__ == "__main__":
    main()

"""Time a leaf limit, a grid of pruning settings and a sweep of W on a warm Spark, from Parquet.

python -m benchmarks.tuning                       # 1,000,000 rows; about 4 minutes on 2 cores
"""

import tempfile
from collections.abc import Callable
from pathlib import Path

from benchmarks import generate
from benchmarks.measuring import C45_OPTIONS, create_parser, print_header, print_row, time_call
from sparktree import train, tune
from sparktree.options.tuning import DEFAULT_W_VALUES
from sparktree.spark.session import get_session

MAX_WARM_UP_ROWS = 200_000
CONFIDENCES = [0.25, 0.1, 0.05, 0.01, 0.001]


def time_fit(fit: Callable, path: Path, **options) -> float:
    """Return the seconds that `fit` takes with `options`, including opening the Parquet files in `path`."""
    session = get_session()
    return time_call(lambda: fit(session.read.parquet(str(path)), generate.LABEL, **C45_OPTIONS | options))[1]


def print_comparison(name: str, seconds: float, baseline_name: str, baseline_seconds: float) -> None:
    print_row(name, f"{seconds:.1f}", baseline_name, f"{baseline_seconds:.1f}", f"{seconds / baseline_seconds:.2f}")


def main() -> None:
    arguments = create_parser(__doc__, 1_000_000).parse_args()
    with tempfile.TemporaryDirectory() as directory:
        data_path, warm_up_path = Path(directory, "rows"), Path(directory, "warm-up")
        generate.write_parquet(data_path, arguments.rows, arguments.seed)
        generate.write_parquet(warm_up_path, min(MAX_WARM_UP_ROWS, arguments.rows), arguments.seed + 1)
        time_fit(tune, warm_up_path, grid={"w": [-1]})
        time_fit(train, warm_up_path, max_leaves=64)

        print_header("Job", "Seconds", "Compared with", "Seconds", "Ratio")
        limited_seconds = time_fit(train, data_path, max_leaves=64)
        print_comparison("`max_leaves=64`", limited_seconds, "the full tree", time_fit(train, data_path))

        grid_seconds = time_fit(tune, data_path, grid={"w": [0], "confidence": CONFIDENCES})
        single_seconds = time_fit(tune, data_path, grid={"w": [0], "confidence": CONFIDENCES[:1]})
        print_comparison(
            f"`tune`, {len(CONFIDENCES)} confidences", grid_seconds, "`tune`, 1 confidence", single_seconds
        )

        sweep_seconds = time_fit(tune, data_path)
        separate_seconds = sum(time_fit(train, data_path, algorithm="c45w", w=w) for w in DEFAULT_W_VALUES)
        print_comparison(
            f"`tune`, {len(DEFAULT_W_VALUES)} values of W",
            sweep_seconds,
            f"{len(DEFAULT_W_VALUES)} trainings",
            separate_seconds,
        )


if __name__ == "__main__":
    main()

"""Compare training times with MLlib's pipeline and xgboost.spark, from the same Parquet files on the same Spark.

python -m benchmarks.versus_mllib      # 12 to 27 minutes on 2 cores
"""

import tempfile
from pathlib import Path

from benchmarks import mllib
from benchmarks.measuring import add_selection_option, create_parser, describe_machine, print_header, print_row
from benchmarks.training import PLAIN, QUERY_PLANS, measure_training, write_splits

MAX_DEPTHS = {"depth 10": 10, "full tree": None}


def main() -> None:
    parser = create_parser(__doc__, 5_000_000)
    add_selection_option(parser, "--trees", list(MAX_DEPTHS))
    add_selection_option(parser, "--plans", list(QUERY_PLANS))
    parser.add_argument("--no-xgboost", action="store_true", help="omit XGBoost, which needs the benchmarks extra")
    arguments = parser.parse_args()
    print(describe_machine())
    print_header("Trainer", "Seconds", "Test accuracy", "Leaves", "Peak memory", "Times as fast as MLlib")
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = write_splits(Path(temporary_directory), arguments.rows, arguments.seed)
        for tree_name in arguments.trees:
            max_depth = MAX_DEPTHS[tree_name]
            baseline = measure_training("MLlib", directory, max_depth=max_depth)
            print_row(f"MLlib, depth {max_depth or mllib.MAX_DEPTH}", *baseline.format_cells(), "")
            trainers = [("XGBoost", PLAIN)] if max_depth and not arguments.no_xgboost else []
            trainers += [("sparktree", plan) for plan in arguments.plans]
            for library, plan in trainers:
                result = measure_training(library, directory, plan=plan, max_depth=max_depth)
                name = f"{library}, {tree_name}" + ("" if plan == PLAIN else f", {plan}")
                print_row(name, *result.format_cells(), f"{baseline.seconds / result.seconds:.1f}")


if __name__ == "__main__":
    main()

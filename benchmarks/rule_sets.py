"""Compare C4.5's rule sets with its pruned tree and with C5.0's rule sets, in time, held-out accuracy and size.

    python -m benchmarks.rule_sets --rscript PROGRAM      # about 15 minutes on 2 cores

PROGRAM is an Rscript that has C50, such as conda-forge's r-c50. Without it or --accuracy, only times are measured.
"""

import logging
import subprocess
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import fmean

import pyarrow.parquet as pq

import sparktree
from benchmarks import generate, peers
from benchmarks.datasets import BenchmarkDataset, add_dataset_options, create_generated_dataset, load_public_datasets
from benchmarks.measuring import C45_OPTIONS, create_parser, print_header, print_row, time_call
from benchmarks.peers import FoldResult
from benchmarks.predictions import evaluate_sparktree
from sparktree.spark.session import get_session

MAX_WARM_UP_ROWS = 100_000
WARM_UP_PART = 100  # beyond the parts that the timed rows use
SOURCE_TREE_LEAVES = 2048  # the size of the tree from which a rule set is derived by default
C50_TIMEOUT_SECONDS = 600

Trainer = Callable[[BenchmarkDataset], list[FoldResult]]


def compare_times(row_count: int, seed: int) -> None:
    """Print the times to train a tree and a rule set on `row_count` generated rows, in-process and on Spark."""
    print_header("Where", "The full tree", "A rule set, with its tree", "Ratio")
    readers = {"In-process": pq.read_table, "Spark": lambda path: get_session().read.parquet(str(path))}
    train = partial(sparktree.train, label=generate.LABEL, **C45_OPTIONS)
    with tempfile.TemporaryDirectory() as directory:
        warm_up_path, data_path = Path(directory, "warm-up"), Path(directory, "rows")
        generate.write_parquet(warm_up_path, min(MAX_WARM_UP_ROWS, row_count), seed, WARM_UP_PART)
        generate.write_parquet(data_path, row_count, seed)
        for backend, read_table in readers.items():
            train(read_table(warm_up_path), rule_set=True)
            _, tree_seconds = time_call(train, read_table(data_path))
            _, rule_seconds = time_call(train, read_table(data_path), rule_set=True)
            print_row(backend, f"{tree_seconds:.1f} s", f"{rule_seconds:.1f} s", f"{rule_seconds / tree_seconds:.1f}")


def compare_accuracy(datasets: list[BenchmarkDataset], rscript: str | None) -> None:
    """Print the accuracy and size of trees and rule sets on `datasets`, and of C5.0's if there is an `rscript`."""
    trainers = {
        "Tree": _evaluate_c45,
        "Rule set": partial(_evaluate_c45, rule_set=True),
        "Its source tree": partial(_evaluate_c45, max_leaves=SOURCE_TREE_LEAVES),
    }
    if rscript:
        trainers["C5.0's rule set"] = partial(
            peers.evaluate_c50, rscript=rscript, rule_set=True, timeout=C50_TIMEOUT_SECONDS
        )
    print_header("Set", *trainers)
    timeout_cell = f"not done in {C50_TIMEOUT_SECONDS} s"
    results = {}
    for dataset in datasets:
        results[dataset.name] = [_try_trainer(trainer, dataset) for trainer in trainers.values()]
        print_row(dataset.name, *(result.format_cell() if result else timeout_cell for result in results[dataset.name]))
    corpus_rows = [row for name, row in results.items() if name not in ("flights", "generated")]
    for name, rows in (("the corpus", corpus_rows), ("all", results.values())):
        if columns := list(zip(*rows, strict=True)):
            print_row(f"Mean, {name}", *(_format_mean(column, columns[0]) for column in columns))


def _evaluate_c45(dataset: BenchmarkDataset, **options) -> list[FoldResult]:
    return evaluate_sparktree(dataset, categories=dataset.nominal_columns, **C45_OPTIONS, **options)


def _try_trainer(trainer: Trainer, dataset: BenchmarkDataset) -> FoldResult | None:
    """Return the mean result of `trainer` on `dataset`, or None if it times out."""
    try:
        return peers.compute_mean(trainer(dataset))
    except subprocess.TimeoutExpired:
        return None


def _format_mean(results: tuple[FoldResult | None, ...], tree_results: tuple[FoldResult, ...]) -> str:
    """Return the mean accuracy of `results`, and their mean size relative to `tree_results`; blank after a timeout."""
    if None in results:
        return ""
    size_ratios = (result.model_size / tree.model_size for result, tree in zip(results, tree_results, strict=True))
    return f"{peers.compute_mean(results).accuracy:.1%} ({fmean(size_ratios):.2f})"


def main() -> None:
    parser = create_parser(__doc__, 1_000_000)
    parser.add_argument("--rscript", help="an Rscript that has the package C50; implies --accuracy")
    parser.add_argument("--accuracy", action="store_true", help="also measure accuracy and size")
    add_dataset_options(parser)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    compare_times(arguments.rows, arguments.seed)
    if arguments.accuracy or arguments.rscript:
        datasets = load_public_datasets(arguments.seed, arguments.datasets, arguments.max_rows)
        compare_accuracy([*datasets, create_generated_dataset(arguments.rows, arguments.seed)], arguments.rscript)


if __name__ == "__main__":
    logging.disable(logging.WARNING)  # not in `main`, because it would outlast a call from another program
    main()

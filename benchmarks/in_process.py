"""Time the full tree in-process, without Spark, and compare it with single-machine trainers.

python -m benchmarks.in_process --weka DIR --rscript PROGRAM
"""

import os
import subprocess
from collections.abc import Callable
from functools import partial
from pathlib import Path

import sparktree
from benchmarks import peers
from benchmarks.datasets import LABEL, BenchmarkDataset, create_generated_dataset
from benchmarks.measuring import (
    C45_OPTIONS,
    create_parser,
    describe_machine,
    format_gib,
    print_header,
    print_row,
    run_in_subprocess,
    time_call,
)
from benchmarks.peers import FoldResult

J48_TIMEOUT_SECONDS = 200


def evaluate_sparktree(dataset: BenchmarkDataset, core_count: int) -> list[FoldResult]:
    """Evaluate sparktree on the first fold of `dataset` with `core_count` cores, after a warm-up on its test rows."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:core_count])
    train_table, test_table = (dataset.table.iloc[indices] for indices in dataset.folds[0])
    sparktree.train(test_table, LABEL, **C45_OPTIONS)
    model, seconds = time_call(sparktree.train, train_table, LABEL, **C45_OPTIONS)
    return [FoldResult(model.evaluate(test_table).accuracy, model.n_leaves, seconds)]


def run_trainer(
    trainer: Callable[[BenchmarkDataset], list[FoldResult]], row_count: int, seed: int
) -> FoldResult | None:
    """Return the result of `trainer` on `row_count` generated training rows, or None if it times out."""
    try:
        return trainer(create_generated_dataset(row_count, seed))[0]
    except subprocess.TimeoutExpired:
        return None


def main() -> None:
    parser = create_parser(__doc__, 1_000_000)
    parser.add_argument("--weka", type=Path, help="a directory with weka.jar (default: omit J48)")
    parser.add_argument("--rscript", help="an Rscript that has the package C50 (default: omit C5.0)")
    arguments = parser.parse_args()
    trainers = {
        "sparktree": partial(evaluate_sparktree, core_count=os.cpu_count()),
        "sparktree, on one core": partial(evaluate_sparktree, core_count=1),
    }
    if arguments.rscript:
        trainers["C5.0"] = partial(peers.evaluate_c50, rscript=arguments.rscript)
    trainers["scikit-learn"] = peers.evaluate_scikit_learn
    if arguments.weka:
        trainers["J48"] = partial(peers.evaluate_j48, weka_directory=arguments.weka, timeout=J48_TIMEOUT_SECONDS)
    print(describe_machine())
    print_header("Trainer", "Seconds", "Test accuracy", "Leaves", "Peak memory", "Time relative to sparktree")
    baseline = None
    for name, trainer in trainers.items():
        result, peak_memory = run_in_subprocess(run_trainer, trainer, arguments.rows, arguments.seed)
        baseline = baseline or result
        memory_cell = format_gib(peak_memory.total_bytes)
        if result:
            cells = f"{result.seconds:.1f}", f"{result.accuracy:.2%}", f"{result.model_size:,.0f}"
            print_row(name, *cells, memory_cell, f"{result.seconds / baseline.seconds:.1f}")
        else:
            print_row(name, "timed out", "", "", memory_cell, "")


if __name__ == "__main__":
    main()

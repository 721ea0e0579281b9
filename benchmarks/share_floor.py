"""Measure how the minimum row fraction affects time, accuracy and tree size, on tables with missing values.

python -m benchmarks.share_floor
"""

from unittest import mock

import numpy as np

import sparktree
from benchmarks import flights, generate
from benchmarks.measuring import C45_OPTIONS, create_parser, print_header, print_row, time_call
from sparktree.tree_learner import context_builder

MIN_ROW_FRACTIONS = (0.0, 0.001, 0.01, 0.05)
MISSING_FRACTIONS = (0.1, 0.3)


def main() -> None:
    arguments = create_parser(__doc__, 300_000, default_seed=2).parse_args()
    # The default of --rows is larger than either split of the flights.
    tables = {"flights": (*(table[: arguments.rows] for table in flights.split_flights()), flights.LABEL)}
    for missing_fraction in MISSING_FRACTIONS:
        splits = (
            generate.generate_table(arguments.rows, arguments.seed, part, missing=missing_fraction) for part in (0, 1)
        )
        name = f"generated, {missing_fraction:.0%} missing"
        tables[name] = (*(table.to_pandas() for table in splits), generate.LABEL)

    print_header("Table", "Minimum", "Time, relative to no minimum", "Test accuracy", "Leaves")
    for name, (train_table, test_table, label) in tables.items():
        test_table = test_table[test_table[label].notna()]
        sparktree.train(test_table, label, max_depth=6, **C45_OPTIONS)  # warm-up
        baseline_seconds = None
        for min_row_fraction in MIN_ROW_FRACTIONS:
            with mock.patch.object(context_builder, "MIN_ROW_FRACTION", min_row_fraction):  # no option sets it
                model, seconds = time_call(sparktree.train, train_table, label, **C45_OPTIONS)
            baseline_seconds = baseline_seconds or seconds
            accuracy = np.mean(model.predict(test_table)["prediction"] == test_table[label])
            time_ratio = seconds / baseline_seconds
            print_row(name, f"{min_row_fraction:g}", f"{time_ratio:.2f}", f"{accuracy:.2%}", f"{model.n_leaves:,}")


if __name__ == "__main__":
    main()

"""Other trainers, each evaluated on the folds of a `BenchmarkDataset`."""

import os
import re
import subprocess
import tempfile
from collections.abc import Iterable
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.tree import DecisionTreeClassifier

from benchmarks.datasets import FOLD_COUNT, LABEL, BenchmarkDataset
from benchmarks.measuring import time_call

LIGHTGBM_PARAMETERS = {"num_leaves": 63, "num_threads": 1, "verbosity": -1}
LIGHTGBM_MAX_ROUNDS = 1000
LIGHTGBM_STOPPING_ROUNDS = 10
C50_SCRIPT = """
library(C50)
for (directory in commandArgs(TRUE)) {
    rows <- read.csv(file.path(directory, "rows.csv"), na.strings = "", stringsAsFactors = TRUE)
    rows <- rows[, colSums(!is.na(rows)) > 0]
    train <- rows[rows$is_test == 0, names(rows) != "is_test"]
    test <- rows[rows$is_test == 1, ]
    train <- train[, sapply(train, function(column) length(unique(na.omit(column))) > 1)]
    tree <- C5.0(train[, names(train) != "y"], train$y, rules = Sys.getenv("RULES") == "True")
    cat(mean(predict(tree, test) == test$y), tree$size, sub(".*Time: ([0-9.]+) secs.*", "\\\\1", tree$output), "\\n")
}
"""


class FoldResult(NamedTuple):
    """A trainer's result on one fold, or its mean over the folds."""

    accuracy: float
    model_size: float  # leaves or rules
    seconds: float = 0.0  # of training alone, where it is timed; J48 and C5.0 report it themselves

    def format_cell(self, decimals: int = 1) -> str:
        """Return the accuracy as a percentage with `decimals` digits after the point, and the size in brackets."""
        return f"{self.accuracy:.{decimals}%} ({self.model_size:,.0f})"


def compute_mean(results: Iterable[FoldResult]) -> FoldResult:
    return FoldResult(*map(fmean, zip(*results, strict=True)))


def evaluate_scikit_learn(dataset: BenchmarkDataset, max_leaves: int | None = None) -> list[FoldResult]:
    """Evaluate scikit-learn's tree on the one-hot encoded `dataset`, at its defaults except for `max_leaves`."""
    features = pd.get_dummies(dataset.table.drop(columns=LABEL), dtype="float32").to_numpy("float32")
    labels = dataset.table[LABEL].to_numpy(str)
    results = []
    for train_indices, test_indices in dataset.folds:
        tree = DecisionTreeClassifier(max_leaf_nodes=max_leaves, random_state=0)
        _, seconds = time_call(tree.fit, features[train_indices], labels[train_indices])
        accuracy = tree.score(features[test_indices], labels[test_indices])
        results.append(FoldResult(accuracy, tree.get_n_leaves(), seconds))
    return results


def evaluate_j48(dataset: BenchmarkDataset, weka_directory: Path, timeout: float | None = None) -> list[FoldResult]:
    """Evaluate J48 on `dataset` at its defaults. `weka_directory` has weka.jar; `timeout` is in seconds per fold."""
    table = dataset.table
    nominal_types = {
        name: "{" + ",".join(sorted(table[name].dropna().unique()) or ["v"]) + "}"
        for name in [*dataset.nominal_columns, LABEL]
    }
    header = "".join(f"@attribute {name} {nominal_types.get(name, 'numeric')}\n" for name in table)
    results = []
    with tempfile.TemporaryDirectory() as directory:
        command = [
            *("java", "-Xmx8g", "--add-opens=java.base/java.lang=ALL-UNNAMED", f"-DWEKA_HOME={directory}"),
            *("-cp", f"{weka_directory.resolve()}/*", "weka.classifiers.trees.J48"),
            *("-t", "train.arff", "-T", "test.arff"),
        ]
        for train_indices, test_indices in dataset.folds:
            for file_name, indices in (("train.arff", train_indices), ("test.arff", test_indices)):
                data = table.iloc[indices].to_csv(index=False, header=False, na_rep="?")
                Path(directory, file_name).write_text(f"@relation r\n{header}@data\n{data}")
            process = subprocess.run(
                command, cwd=directory, capture_output=True, text=True, check=True, timeout=timeout
            )
            correct_count, leaf_count, seconds = (
                float(re.findall(rf"{title}\s*:?\s*([\d.]+)", process.stdout)[-1])
                for title in ("Correctly Classified Instances", "Number of Leaves", "Time taken to build model")
            )
            results.append(FoldResult(correct_count / len(test_indices), leaf_count, seconds))
    return results


def evaluate_c50(
    dataset: BenchmarkDataset, rscript: str, rule_set: bool = False, timeout: float | None = None
) -> list[FoldResult]:
    """Evaluate C5.0's tree, or its `rule_set`, on `dataset`, with the program `rscript`.

    It runs at the defaults of R's C50 package, which group nominal values. `timeout` is in seconds, for all folds.
    """
    with tempfile.TemporaryDirectory() as directory:
        fold_directories = [Path(directory, str(index)) for index in range(len(dataset.folds))]
        for fold_directory, (_, test_indices) in zip(fold_directories, dataset.folds, strict=True):
            fold_directory.mkdir()
            is_test = dataset.table.index.isin(test_indices).astype(int)
            dataset.table.assign(is_test=is_test).to_csv(fold_directory / "rows.csv", index=False)
        script_path = Path(directory, "c50.R")
        script_path.write_text(C50_SCRIPT)
        process = subprocess.run(
            [rscript, script_path, *fold_directories],
            env=os.environ | {"RULES": str(rule_set)},
            capture_output=True,
            text=True,
            check=True,
            timeout=timeout,
        )
    return [FoldResult(*map(float, line.split())) for line in process.stdout.splitlines()]


def predict_lightgbm(dataset: BenchmarkDataset, round_count: int | None) -> pd.DataFrame:
    """Return LightGBM's probabilities for the test rows of the first fold of `dataset`, with a column per class.

    If `round_count` is None, early stopping chooses it, by cross-validation on the training rows.
    """
    import lightgbm

    train_indices, test_indices = dataset.folds[0]
    features = dataset.table.drop(columns=LABEL).astype(dict.fromkeys(dataset.nominal_columns, "category"))
    class_indices, classes = pd.factorize(dataset.table[LABEL], sort=True)
    is_binary = len(classes) == 2
    objective = {"objective": "binary"} if is_binary else {"objective": "multiclass", "num_class": len(classes)}
    parameters = LIGHTGBM_PARAMETERS | objective
    train_set = lightgbm.Dataset(features.iloc[train_indices], class_indices[train_indices], free_raw_data=False)
    if round_count is None:
        early_stopping = lightgbm.early_stopping(LIGHTGBM_STOPPING_ROUNDS, verbose=False)
        losses = lightgbm.cv(parameters, train_set, LIGHTGBM_MAX_ROUNDS, nfold=FOLD_COUNT, callbacks=[early_stopping])
        round_count = len(next(iter(losses.values())))  # the history ends at the best round
    booster = lightgbm.train(parameters, train_set, round_count)
    probabilities = booster.predict(features.iloc[test_indices], num_threads=1)
    return pd.DataFrame(np.c_[1 - probabilities, probabilities] if is_binary else probabilities, columns=classes)

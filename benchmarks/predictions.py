"""Predictions for held-out rows, and their metrics, which are computed without sparktree's evaluation code."""

from collections.abc import Iterator
from statistics import fmean
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, roc_auc_score

import sparktree
from benchmarks.datasets import LABEL, BenchmarkDataset
from benchmarks.peers import FoldResult

CALIBRATION_BIN_COUNT = 10


class Predictions(NamedTuple):
    """A model's output for some labelled rows."""

    labels: np.ndarray
    probabilities: pd.DataFrame  # a column per class, in sorted order
    result: FoldResult | None = None

    def compute_log_loss(self) -> float:
        return log_loss(self.labels, self.probabilities, labels=list(self.probabilities))

    def compute_roc_auc(self) -> float:
        """Return the mean one-versus-rest ROC AUC of the classes that are in both the labels and the model."""
        classes = self.probabilities.columns.intersection(pd.unique(self.labels))
        return fmean(roc_auc_score(self.labels == name, self.probabilities[name]) for name in classes)

    def compute_calibration_error(self) -> float:
        """Return the expected calibration error for two classes, over equal-frequency bins of the score.

        Rows with equal scores share their mean outcome, so the result does not depend on the order of the rows.
        """
        scores, outcomes = self._rank_rows()
        bins = np.array_split(outcomes - scores, CALIBRATION_BIN_COUNT)
        return sum(abs(residuals.sum()) for residuals in bins) / len(scores)

    def compute_top_precision(self, fraction: float) -> float:
        """Return the rarer class's rate in the `fraction` of rows that score highest. Tied rows count pro rata."""
        _, outcomes = self._rank_rows()
        return outcomes[: max(round(fraction * len(outcomes)), 1)].mean()

    def _rank_rows(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the rarer class's scores in descending order, and that class's rate among the rows of each score."""
        positive_class = pd.Series(self.labels).value_counts().idxmin()
        scores = self.probabilities[positive_class].to_numpy()
        outcomes = pd.Series(self.labels == positive_class).groupby(scores).transform("mean").to_numpy()
        order = np.argsort(-scores)
        return scores[order], outcomes[order]


def predict_rows(model: sparktree.Model, table: pd.DataFrame, label: str) -> Predictions:
    """Return the predictions of `model` for `table`, whose column `label` has the actual classes."""
    labels, output = table[label].to_numpy(), model.predict(table)
    probabilities = pd.DataFrame(np.stack(output["probability"]), columns=list(model.classes)).sort_index(axis=1)
    accuracy = np.mean(output["prediction"].to_numpy() == labels)
    return Predictions(labels, probabilities, FoldResult(accuracy, model.n_leaves))


def predict_folds(dataset: BenchmarkDataset, **options) -> Iterator[Predictions]:
    """Yield, for each fold of `dataset`, the test predictions of the model that is trained with `options`."""
    for train_indices, test_indices in dataset.folds:
        model = sparktree.train(dataset.table.iloc[train_indices], LABEL, **options)
        yield predict_rows(model, dataset.table.iloc[test_indices], LABEL)


def evaluate_sparktree(dataset: BenchmarkDataset, **options) -> list[FoldResult]:
    return [predictions.result for predictions in predict_folds(dataset, **options)]


def predict_prior(dataset: BenchmarkDataset) -> Predictions:
    """Return the class frequencies of the training rows as the prediction for every test row of the first fold."""
    train_labels, test_labels = (dataset.table[LABEL].iloc[indices] for indices in dataset.folds[0])
    prior = train_labels.value_counts(normalize=True).sort_index()
    return Predictions(test_labels.to_numpy(), pd.DataFrame(prior.to_dict(), index=range(len(test_labels))))

"""Three jobs that rank a rare event: flight cancellations, bad loans, and deaths in a weighted survey."""

from statistics import fmean

import sparktree
from benchmarks.datasets import BenchmarkDataset
from benchmarks.measuring import print_row
from benchmarks.predictions import predict_folds, predict_rows
from benchmarks.quality_datasets import RTable, split_rows

MAX_LEAVES = 32
TOP_FRACTION = 0.01
SEED_COUNT = 5
LENDING = RTable("modeldata", "lending_club", "Class")
LENDING_HOLDOUT = 0.2
SURVEY = RTable("DAAG", "nassCDS", "dead", ("injSeverity",))
SURVEY_WEIGHT = "weight"


def print_cancellation_precision(dataset: BenchmarkDataset) -> None:
    """Print the precision of a small tree among the held-out flights of `dataset` that it ranks highest."""
    (predictions,) = predict_folds(dataset, max_leaves=MAX_LEAVES)
    precision = predictions.compute_top_precision(TOP_FRACTION)
    print_row(
        f"cancellations, `max_leaves={MAX_LEAVES}`", f"precision in the top {TOP_FRACTION:.0%}", f"{precision:.1%}", ""
    )


def print_lending_auc(first_seed: int) -> None:
    """Print the ROC AUC that `train` reports on its own holdout of the loans, for seeds from `first_seed` on."""
    table = LENDING.load_rows()
    models = (
        sparktree.train(table, LENDING.label, max_leaves=MAX_LEAVES, holdout=LENDING_HOLDOUT, seed=seed)
        for seed in range(first_seed, first_seed + SEED_COUNT)
    )
    name = f"lending, `--max-leaves {MAX_LEAVES} --holdout {LENDING_HOLDOUT}`"
    _print_auc_row(name, [model.metrics.roc_auc for model in models])


def print_survey_auc(first_seed: int) -> None:
    """Print the unweighted held-out ROC AUC without and with survey weights, for seeds from `first_seed` on."""
    table = SURVEY.load_rows()
    splits = [split_rows(table[SURVEY.label], seed) for seed in range(first_seed, first_seed + SEED_COUNT)]
    for name, options in {"without": {"drop": SURVEY_WEIGHT}, "with": {"weight": SURVEY_WEIGHT}}.items():
        roc_aucs = []
        for train_indices, test_indices in splits:
            model = sparktree.train(table.iloc[train_indices], SURVEY.label, **options)
            roc_aucs.append(predict_rows(model, table.iloc[test_indices], SURVEY.label).compute_roc_auc())
        _print_auc_row(f"{SURVEY.item}, {name} its weights", roc_aucs)


def _print_auc_row(name: str, roc_aucs: list[float]) -> None:
    print_row(name, "ROC AUC", f"{fmean(roc_aucs):.3f}", f"{min(roc_aucs):.3f}")

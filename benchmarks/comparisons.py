"""The quality benchmark's comparisons with other trainers. Each function prints one Markdown table."""

from statistics import fmean

from benchmarks import peers
from benchmarks.datasets import BenchmarkDataset
from benchmarks.measuring import print_header, print_row
from benchmarks.peers import FoldResult, compute_mean
from benchmarks.predictions import Predictions, evaluate_sparktree, predict_folds, predict_prior

LEAF_LIMITS = (16, 64, 256)
SMALL_SET_OPTIONS = {"auto": {}, "c45": {"algorithm": "c45"}, "c45w": {"algorithm": "c45w"}}


def compare_leaf_limits(datasets: list[BenchmarkDataset]) -> None:
    """Print the mean accuracy at each leaf limit, over the `datasets` on which scikit-learn's tree reaches it."""
    print_header("Leaves", "Sets that reach the limit", "auto", "scikit-learn", "Sets won / lost")
    for max_leaves in LEAF_LIMITS:
        accuracy_pairs = []
        for dataset in datasets:
            baseline = compute_mean(peers.evaluate_scikit_learn(dataset, max_leaves))
            if baseline.model_size == max_leaves:
                result = compute_mean(evaluate_sparktree(dataset, max_leaves=max_leaves))
                accuracy_pairs.append((result.accuracy, baseline.accuracy))
        win_count = sum(accuracy > baseline_accuracy for accuracy, baseline_accuracy in accuracy_pairs)
        loss_count = sum(accuracy < baseline_accuracy for accuracy, baseline_accuracy in accuracy_pairs)
        mean_cells = [f"{fmean(accuracies):.2%}" for accuracies in zip(*accuracy_pairs, strict=True)] or ["", ""]
        print_row(max_leaves, len(accuracy_pairs), *mean_cells, f"{win_count} / {loss_count}")


def compare_small_sets(datasets: list[BenchmarkDataset], rscript: str | None) -> None:
    """Print the cross-validated accuracy, leaves and ROC AUC on `datasets`. C5.0 needs an `rscript`."""
    trainer_names = [*SMALL_SET_OPTIONS, *(["C5.0"] if rscript else [])]
    print_header("Small set", *trainer_names, *(f"AUC, {name}" for name in SMALL_SET_OPTIONS))
    result_rows, auc_rows = [], []
    for dataset in datasets:
        trainer_folds = [list(predict_folds(dataset, **options)) for options in SMALL_SET_OPTIONS.values()]
        results = [compute_mean(fold.result for fold in folds) for folds in trainer_folds]
        if rscript:
            results.append(compute_mean(peers.evaluate_c50(dataset, rscript)))
        roc_aucs = [fmean(fold.compute_roc_auc() for fold in folds) for folds in trainer_folds]
        print_row(dataset.name, *(result.format_cell() for result in results), *(f"{auc:.3f}" for auc in roc_aucs))
        result_rows.append(results)
        auc_rows.append(roc_aucs)
    if datasets:
        print_row(
            "Mean",
            *(compute_mean(column).format_cell(decimals=2) for column in zip(*result_rows, strict=True)),
            *(f"{fmean(column):.3f}" for column in zip(*auc_rows, strict=True)),
        )


def compare_large_tables(
    title: str, datasets: list[BenchmarkDataset], rscript: str | None, lightgbm_rounds: dict[str, int | None]
) -> None:
    """Print the held-out accuracy, leaves, log loss and calibration error on `datasets`, which have one fold each.

    C5.0 needs an `rscript`. LightGBM runs on the datasets in `lightgbm_rounds`; None selects early stopping.
    """
    trainer_names = ["auto", "c45", *(["C5.0"] if rscript else [])]
    loss_titles = ["Log loss: prior", "auto", "LightGBM", "Share", "ECE"]
    print_header(title, "Rows", *trainer_names, *loss_titles)
    result_rows = []
    for dataset in datasets:
        (predictions,) = predict_folds(dataset)
        results = [predictions.result, *evaluate_sparktree(dataset, algorithm="c45")]
        if rscript:
            results += peers.evaluate_c50(dataset, rscript)
        result_cells = (result.format_cell(decimals=2) for result in results)
        loss_cells = _compute_loss_cells(dataset, predictions, lightgbm_rounds)
        print_row(dataset.name, f"{len(dataset.table):,}", *result_cells, *loss_cells)
        result_rows.append(results)
    if datasets:
        summaries = (
            FoldResult(compute_mean(column).accuracy, sum(result.model_size for result in column))
            for column in zip(*result_rows, strict=True)
        )
        summary_cells = (summary.format_cell(decimals=2) for summary in summaries)
        print_row("Mean (total leaves)", "", *summary_cells, *[""] * len(loss_titles))


def _compute_loss_cells(
    dataset: BenchmarkDataset, predictions: Predictions, lightgbm_rounds: dict[str, int | None]
) -> list[str]:
    """Return the three log losses, the share of LightGBM's reduction that `predictions` achieve, and their ECE."""
    prior_loss, loss = predict_prior(dataset).compute_log_loss(), predictions.compute_log_loss()
    lightgbm_cells = ["", ""]
    if dataset.name in lightgbm_rounds:
        probabilities = peers.predict_lightgbm(dataset, lightgbm_rounds[dataset.name])
        lightgbm_loss = Predictions(predictions.labels, probabilities).compute_log_loss()
        lightgbm_cells = [f"{lightgbm_loss:.4f}", f"{(prior_loss - loss) / (prior_loss - lightgbm_loss):.1%}"]
    is_binary = len(predictions.probabilities.columns) == 2
    calibration_cell = f"{predictions.compute_calibration_error():.4f}" if is_binary else ""
    return [f"{prior_loss:.4f}", f"{loss:.4f}", *lightgbm_cells, calibration_cell]

"""Importance weights add no evidence: their scale changes no judgement of noise, and their skew widens it."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest

import sparktree
from sparktree.evaluation.paired_losses import estimate_mean_losses, sum_loss_moments
from sparktree.options import RetrainingOptions
from sparktree.results.metrics import Metrics
from sparktree.results.table_checks import check_skill

SCALES = (1, 1000)


def make_survey(row_count, seed, scale=1, effect=0.4):
    """Return rows with skewed, fractional weights, in which the rate of `y` differs by `effect` between the groups."""
    rng = np.random.default_rng(seed)
    is_risky = rng.random(row_count) < 0.5
    return pd.DataFrame(
        {
            "group": np.where(is_risky, "a", "b"),
            "x": rng.integers(8, size=row_count),
            "y": (rng.random(row_count) < 0.2 + effect * is_risky).astype(int),
            "weight": rng.lognormal(1, 1, row_count) * scale,
        }
    )


def compute_row_losses(model, rows):
    probabilities = np.array(model.predict(rows)["probability"].tolist())
    return -np.log(probabilities[np.arange(len(rows)), rows["y"]])


def test_standard_error_is_the_spread_of_the_weighted_mean_over_samples():
    rng = np.random.default_rng(0)
    differences, variances = [], []
    for _ in range(1000):
        weights = 460 * rng.choice([0.1, 3.0], 400, p=[0.7, 0.3])
        losses = rng.exponential(size=(3, 400)) * (1 + (weights > 460))
        means, standard_errors = estimate_mean_losses(sum_loss_moments(losses, weights, True), 3, True)
        differences.append(means[0] - means[1])
        variances.append(standard_errors[0, 1] ** 2)
    assert np.sqrt(np.mean(variances)) == pytest.approx(np.std(differences), rel=0.06)


@pytest.mark.parametrize("scale", [0.0011, 1.1, 1100.1])
@pytest.mark.parametrize("options", [{}, {"algorithm": "c45", "weight_type": "importance"}], ids=["auto", "c45"])
def test_accuracy_interval_has_the_effective_sample_size(options, scale):
    """Kish's size for 180 weights of 1 and 60 of 3 is 360^2 / 720 = 180. A third of the weight is misclassified."""
    rows = pd.DataFrame(
        [("a", 1, 1)] * 61 + [("a", 0, 1)] * 30 + [("b", 0, 1)] * 59 + [("b", 1, 1)] * 30
        + [("a", 1, 3)] * 21 + [("a", 0, 3)] * 10 + [("b", 0, 3)] * 19 + [("b", 1, 3)] * 10,
        columns=["group", "y", "weight"],
    )  # fmt: skip
    rows["weight"] *= scale
    model = sparktree.train(rows, "y", weight="weight", validation=rows, **options)
    expected = tuple(binomtest(120, 180).proportion_ci(method="wilson"))
    assert model.metrics.accuracy_interval == pytest.approx(expected)
    assert model.evaluate(rows).accuracy_interval == pytest.approx(expected)
    assert "(240; effective sample size 180)" in str(Metrics.from_json(model.metrics.to_json().encode(), "", "int64"))


def test_tune_is_independent_of_the_scale():
    small, large = (
        sparktree.tune(make_survey(600, 0, scale), "y", weight="weight", holdout=0.4).tuning for scale in SCALES
    )
    assert large.verdict == small.verdict
    for name in ("mean_leaf_count", "loss", "standard_error"):
        expected = [getattr(candidate, name) for candidate in small.candidates]
        assert [getattr(candidate, name) for candidate in large.candidates] == pytest.approx(expected, abs=1e-6)


def test_tune_has_the_sandwich_standard_error():
    rows, validation = make_survey(600, 0, 460), make_survey(300, 1, 460)
    model = sparktree.tune(rows, "y", weight="weight", validation=validation, grid={"w": [0], "max_depth": [0, 1]})
    stump, leaf = (sparktree.train(rows, "y", weight="weight", max_depth=depth) for depth in (1, 0))
    differences = compute_row_losses(leaf, validation) - compute_row_losses(stump, validation)
    fractions = validation["weight"] / validation["weight"].sum()
    expected = np.linalg.norm(fractions * (differences - fractions @ differences))
    assert model.tuning.candidates[0].standard_error == pytest.approx(expected)


@pytest.mark.parametrize("options", [{}, {"algorithm": "c45", "weight_type": "importance"}], ids=["auto", "c45"])
def test_gate_is_independent_of_the_scale(tmp_path, options):
    outcomes = []
    for scale in SCALES:
        rows, store = make_survey(1000, 0, scale, effect=0.5), tmp_path / str(scale)
        sparktree.retrain(rows, "y", store=store, weight="weight", **options)
        outcomes.append(sparktree.retrain(rows, "y", store=store, weight="weight", max_depth=0, **options))
    small, large = outcomes
    assert any("noise could explain" in reason for reason in small.reasons)
    assert large.reasons == small.reasons
    assert large.figures["standard_error"] == pytest.approx(small.figures["standard_error"])


@pytest.mark.parametrize(("heavy_weight", "is_significant"), [(1.5, True), (1000.5, False)])
def test_a_few_heavy_rows_are_no_evidence_of_skill_or_of_its_loss(caplog, heavy_weight, is_significant):
    rows = pd.DataFrame({"x": list("ab") * 200, "y": [0, 1] * 200, "weight": [heavy_weight] * 2 + [1.0] * 398})
    model = sparktree.train(rows, "y", weight="weight", validation=rows, weight_type="importance")
    assert ("no better than chance" not in caplog.text) == is_significant
    inverted_metrics = model.evaluate(rows.assign(y=1 - rows["y"]))
    reasons = list(check_skill(model.metrics, inverted_metrics, "y", RetrainingOptions.model_validate({})))
    assert bool(reasons) == is_significant


def test_tune_warns_of_random_labels_however_large_the_weights(caplog):
    sparktree.tune(make_survey(400, 0, 1000, effect=0), "y", weight="weight", holdout=0.4, grid={"w": [0]})
    assert "no better than chance" in caplog.text


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize(("row_count", "is_warning_expected"), [(60, False), (300, True)])
def test_leakage_warning_counts_rows(caplog, row_count, is_warning_expected, scale):
    rows = make_survey(row_count, 0, scale)
    sparktree.train(rows.assign(outcome=rows["y"]), "y", weight="weight")
    assert ("almost determines the label" in caplog.text) == is_warning_expected

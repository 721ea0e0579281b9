"""Capture, cut-offs, flag rates and the rates of rules, against scikit-learn, SciPy and pandas."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest, chi2_contingency
from sklearn import metrics as sk

import sparktree
from sparktree.evaluation.chance import warn_of_chance_performance
from sparktree.evaluation.rates import compute_difference_z_scores
from sparktree.results.curves import compute_capture, compute_cutoffs
from sparktree.results.metrics import Metrics
from tests.support.environment import ROOT
from tests.support.flag_model import FIVE_CLASSES, RULES, TWO_CLASSES, build_flag_model, generate_loans
from tests.support.risk_table import make_risk_table


def compute_flag_rates(rows, is_flagged, weights):
    """Return the flag rate, precision and recall of `is_flagged` for the status `bad`."""
    scores = (sk.precision_score, sk.recall_score)
    return np.average(is_flagged, weights=weights), *(
        score(rows["status"] == "bad", is_flagged, sample_weight=weights) for score in scores
    )


@pytest.mark.parametrize("classes", [TWO_CLASSES, FIVE_CLASSES], ids=len)
@pytest.mark.parametrize("weight", [None, "amount"])
def test_flag_rules_have_the_rates_of_their_rows(classes, weight):
    model, rows = build_flag_model(classes=classes, weight=weight), generate_loans(classes, 1500)
    metrics, weights = model.evaluate(rows, by="product"), rows[weight] if weight else pd.Series(1, rows.index)
    is_flagged = pd.Series(False, rows.index)
    for name, entry in zip(("high dti", "young", "shadowed"), metrics.rules.values(), strict=False):
        is_decided = RULES[name][1](rows) & ~is_flagged
        is_flagged |= is_decided
        cumulative = [entry[f"cumulative_{key}"] for key in ("flag_rate", "precision", "recall")]
        assert cumulative == pytest.approx(compute_flag_rates(rows, is_flagged, weights))
        assert entry["n_rows"] == (is_decided & (weights > 0)).sum()
        if is_decided.any():
            rule_rates = [entry[key] for key in ("flag_rate", "positive_rate", "recall")]
            assert rule_rates == pytest.approx(compute_flag_rates(rows, is_decided, weights))
    assert (entry["positive_rate"], entry["interval"], entry["moved"]) == (None, None, False)
    assert "cumulative_recall" not in list(metrics.rules.values())[-1]
    for group, mask in [(metrics, weights >= 0), *((metrics.by[key], rows["product"] == key) for key in metrics.by)]:
        expected = compute_flag_rates(rows[mask], is_flagged[mask], weights[mask])
        assert (group.flag_rate, group.precision, group.recall) == pytest.approx(expected)


def test_every_cutoff_flags_the_rows_that_it_states():
    rows = generate_loans(FIVE_CLASSES, 4000).assign(n=lambda rows: rows.index % 3 + 1)
    model = sparktree.train(rows[:2000], "status", positive="bad", weight="n", algorithm="id3", max_depth=7)
    rows = rows[2000:]
    scores = np.array(model.predict(rows)["probability"].tolist())[:, model.classes.index("bad")]
    cutoffs = model.evaluate(rows).cutoffs
    assert 5 < len(cutoffs) <= 12 < len(set(scores))
    for probability, *rates in cutoffs:
        assert rates == pytest.approx(compute_flag_rates(rows, scores >= probability, rows["n"]))


def test_cutoffs_are_short_decimals_that_separate_close_scores():
    scores = np.array([0.56789, 0.30000000000000004, 0.3, 0.2999, 0.0])
    cutoffs = compute_cutoffs(scores, np.ones(5), np.ones(5))
    assert [cutoff.probability for cutoff in cutoffs] == [0.56, 0.30000000000000004, 0.3, 0.29]


def test_capture_of_distinct_scores_is_the_share_of_positives_in_the_top_rows():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"score": rng.random(1000)}).assign(is_bad=lambda rows: rng.random(1000) < rows["score"] ** 5)
    expected = {
        count / 1000: rows.nlargest(count, "score")["is_bad"].sum() / rows["is_bad"].sum()
        for count in (10, 50, 100, 200)
    }
    assert compute_capture(
        rows["score"].values, rows["is_bad"].values * 1.0, ~rows["is_bad"].values * 1.0
    ) == pytest.approx(expected)


@pytest.fixture(scope="module")
def risk_metrics():
    rows = make_risk_table()
    return sparktree.train(rows, "status", validation=rows).metrics


def test_capture_counts_tied_rows_in_proportion(risk_metrics):
    """The riskiest 200 of 2,000 rows have 80 of the 188 positives, and the next 400 have another 80."""
    assert risk_metrics.capture == pytest.approx({0.01: 8 / 188, 0.05: 40 / 188, 0.1: 80 / 188, 0.2: 120 / 188})


def test_rule_intervals_are_wilsons(risk_metrics):
    entries = sorted(risk_metrics.rules.values(), key=lambda entry: entry["n_rows"])
    for entry, counts in zip(entries, [(80, 200), (80, 400), (28, 1400)], strict=True):
        assert entry["interval"] == pytest.approx(list(binomtest(*counts).proportion_ci(method="wilson")))
        assert entry["training_rate"] == pytest.approx(counts[0] / counts[1])


def test_rule_intervals_have_the_effective_sample_size_of_importances_with_whole_totals(tmp_path):
    """Kish's size for 90 weights of 0.5 and 30 of 1.5 is 90^2 / 90 = 90. A third of the weight is positive."""
    rows = pd.DataFrame({"x": 0, "y": [1, 0, 0] * 40, "w": [0.5] * 90 + [1.5] * 30})
    sparktree.train(rows, "y", weight="w").save(tmp_path / "model")
    (entry,) = sparktree.load(tmp_path / "model").evaluate(rows).rules.values()
    assert entry["interval"] == pytest.approx(list(binomtest(30, 90).proportion_ci(method="wilson")))


@pytest.mark.parametrize(
    "table", [[[1, 0], [3, 2997]], [[40, 60], [100, 900]], [[0, 50], [30, 70]], [[5, 95], [51, 949]]]
)
def test_significance_is_scipys_g_test(table):
    counts = np.array(table, float)
    rates = counts[:, 0] / counts.sum(axis=1)
    expected = np.sign(rates[0] - rates[1]) * chi2_contingency(table, lambda_="log-likelihood").statistic ** 0.5
    assert compute_difference_z_scores(rates, counts.sum(axis=1)) == pytest.approx(expected, abs=1e-6)


def test_printed_metrics_of_a_rare_event_lead_with_ranking(risk_metrics):
    lines = str(risk_metrics).splitlines()
    assert lines[0].endswith("the positive class is bad, with a rate of 9.4%.")
    assert lines[1].startswith("ROC AUC 0.8276, KS 0.6082")
    assert lines[2].endswith("riskiest 1%: 4.3%, 5%: 21.3%, 10%: 42.6%, 20%: 63.8%")
    assert "majority" not in str(risk_metrics)


@pytest.mark.parametrize(("bad_count", "is_warning_expected"), [(18, False), (6, True)])
def test_flag_rules_are_judged_by_their_precision(caplog, bad_count, is_warning_expected):
    """A tenth of the other rows are bad. ROC AUC stays near 0.5, and log loss is worse than the prior's."""
    rows = pd.DataFrame({"dti": [0.9] * 50 + [0.1] * 2950, "age": 30.0, "product": "auto"})
    rows["status"] = np.where((rows.index < bad_count) | (rows.index >= 2705), "bad", "good")
    metrics = build_flag_model(["high dti"]).evaluate(rows)
    assert (metrics.accuracy < metrics.baseline, metrics.roc_auc < 0.53) == (True, True)
    warn_of_chance_performance(metrics, None)
    assert (
        "no better than chance on the given rows, allowing for noise: precision" in caplog.text
    ) == is_warning_expected


def test_metrics_of_format_4_load():
    content = (ROOT / "tests" / "stored" / "metrics-4.json").read_bytes()
    metrics = Metrics.from_json(content, "metrics-4.json", "string")
    assert (metrics.capture[0.1], metrics.cutoffs[0].recall) == pytest.approx((80 / 188, 80 / 188))
    assert (metrics.periods.partial, len(metrics.periods.rules)) == ([False, False, True], 3)
    assert json.loads(metrics.to_json()) == json.loads(content)

"""KS and Gini, the positive class in metrics, and the warning of a model that is no better than chance."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.stats import ks_2samp
from sklearn.metrics import average_precision_score, roc_auc_score

import sparktree
from benchmarks.generate import generate_table
from sparktree.evaluation.chance import warn_of_chance_performance
from sparktree.results.metrics import Metrics
from tests.support.environment import ROOT
from tests.support.risk_table import make_risk_table

WARNING_TEXT = "no better than chance"


def test_ranking_metrics_of_many_classes_are_those_of_the_positive_class():
    rows = generate_table(3000, seed=2).to_pandas()
    model = sparktree.train(rows[:2000], "label", positive="low", max_leaves=20, validation=rows[2000:])
    is_positive = (rows["label"][2000:] == "low").to_numpy()
    scores = np.array(model.predict(rows[2000:])["probability"].tolist())[:, model.classes.index("low")]
    expected = {
        "roc_auc": roc_auc_score(is_positive, scores),
        "gini": 2 * roc_auc_score(is_positive, scores) - 1,
        "pr_auc": average_precision_score(is_positive, scores),
        "ks": ks_2samp(scores[is_positive], scores[~is_positive]).statistic,
    }
    for metrics in (model.metrics, model.evaluate(rows[2000:])):
        assert {name: metrics.to_dict()[name] for name in expected} == pytest.approx(expected)
        assert (metrics.positive, list(metrics.curves)) == ("low", ["low"])
        assert f"KS {expected['ks']:.4f}, Gini {expected['gini']:.4f}" in str(metrics)


@pytest.mark.parametrize("seed", range(4))
def test_folds_share_the_positive_class_of_the_final_model(seed):
    """Without the fold that has the heavy row, `b` is the rarer class."""
    rows = pd.DataFrame({"x": range(21), "y": ["a"] * 12 + ["b"] * 9, "n": [1] * 20 + [5]})
    model = sparktree.train(rows, "y", weight="n", folds=2, seed=seed)
    assert model.metrics.positive == model.positive == "a"


def test_metrics_of_format_3_load():
    content = (ROOT / "tests" / "stored" / "metrics-3.json").read_bytes()
    metrics = Metrics.from_json(content, "metrics-3.json", "string")
    assert (metrics.positive, metrics.ks) == ("bad", pytest.approx(160 / 188 - 440 / 1812))
    stored, encoded = json.loads(content), json.loads(metrics.to_json())
    assert {key: encoded[key] for key in stored} == stored | {"version": 4}
    assert (metrics.flag_rate, metrics.capture, metrics.cutoffs) == (0, {}, [])


def test_metrics_of_format_1_have_gini_but_no_ks():
    metrics = sparktree.load(ROOT / "tests" / "stored" / "release-0.1.0" / "tree").metrics
    assert (metrics.ks, metrics.gini) == (None, 2 * metrics.roc_auc - 1)
    assert "KS" not in str(metrics)


@pytest.mark.parametrize("options", [{}, {"algorithm": "id3"}], ids=["auto", "id3"])
@pytest.mark.parametrize("class_count", [2, 5])
def test_a_model_of_random_labels_gets_a_warning(caplog, class_count, options):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": rng.random(1000), "y": rng.integers(class_count, size=1000)})
    sparktree.train(rows, "y", **options)
    assert WARNING_TEXT not in caplog.text
    sparktree.train(rows, "y", holdout=0.3, **options)
    assert WARNING_TEXT in caplog.text


def test_a_rare_event_model_with_the_majority_accuracy_gets_no_warning(caplog):
    metrics = sparktree.train(make_risk_table(), "status", holdout=0.3).metrics
    assert metrics.accuracy == metrics.baseline
    assert WARNING_TEXT not in caplog.text


def test_a_small_risky_segment_is_skill_although_the_auc_is_near_chance(caplog):
    rows = pd.DataFrame({"x": ["a"] * 2000 + ["b"] * 8, "y": [0] * 1800 + [1] * 208})
    assert sparktree.train(rows, "y", algorithm="id3", validation=rows).metrics.roc_auc < 0.52
    assert WARNING_TEXT not in caplog.text


@pytest.mark.parametrize(("weight_type", "is_warning_expected"), [("frequency", False), ("importance", True)])
def test_only_frequency_weights_add_evidence_of_skill(caplog, weight_type, is_warning_expected):
    rows = pd.DataFrame({"x": list("aabb"), "y": [0, 1, 0, 1], "n": [600, 400, 400, 600]})
    metrics = sparktree.train(rows, "y", weight="n", algorithm="id3", weight_type=weight_type).evaluate(rows)
    warn_of_chance_performance(metrics, weight_type)
    assert (WARNING_TEXT in caplog.text) == is_warning_expected

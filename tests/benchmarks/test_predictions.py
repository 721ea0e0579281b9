"""The quality benchmark's own metrics, on examples that are small enough to compute without code."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.predictions import Predictions


def create_predictions(scores, outcomes):
    labels = np.where(outcomes, "bad", "good")
    return Predictions(labels, pd.DataFrame({"bad": scores, "good": 1 - np.array(scores)}))


def test_top_precision_counts_tied_rows_pro_rata():
    predictions = create_predictions([0.9] + [0.5] * 4 + [0.1] * 5, [1, 1, 0, 0, 0] + [0] * 5)
    assert predictions.compute_top_precision(0.2) == pytest.approx((1 + 1 / 4) / 2)


def test_calibration_errors_of_opposite_signs_do_not_cancel():
    predictions = create_predictions([0.4] * 10 + [0.2] * 10, [1] * 6 + [0] * 14)
    assert predictions.compute_calibration_error() == pytest.approx(0.2)


def test_calibration_error_is_zero_when_tied_rows_span_several_bins():
    predictions = create_predictions([0.25] * 20, [1] * 5 + [0] * 15)
    assert predictions.compute_calibration_error() == pytest.approx(0)

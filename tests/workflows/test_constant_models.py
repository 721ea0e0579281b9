"""The warning of a model without a test gives the true cause, and advice that works."""

import numpy as np
import pandas as pd
import pytest

import sparktree

INDICES = np.arange(2000)
# The positive rate is 30% in one region and 10% in the other, so no split lowers the errors.
RISK_TABLE = pd.DataFrame({"region": INDICES % 2 == 0, "y": np.where(INDICES % 2, 1, 3) > INDICES // 2 % 10})
# The rates differ by 3 rows in 1,000.
NOISE_TABLE = RISK_TABLE.assign(y=np.where(INDICES % 2, 300, 303) > INDICES // 2)


@pytest.mark.parametrize(
    ("table", "options", "expected_text"),
    [
        (RISK_TABLE.assign(y=True), {}, "because all rows have one class."),
        (RISK_TABLE, {"max_depth": 0}, "because max_depth allows no test."),
        (RISK_TABLE, {"min_cases": 1001}, "because the rows weigh 2000, under twice min_cases."),
        (RISK_TABLE, {"min_gain": 0.5}, "within min_cases (2) and min_gain."),
        (NOISE_TABLE, {}, "because no test separates the classes by more than chance would."),
        (NOISE_TABLE, {"rule_set": True}, "because no rule saves more bits than it costs."),
    ],
)
def test_the_warning_names_the_cause(caplog, table, options, expected_text):
    sparktree.train(table, "y", **options)
    assert caplog.messages[-1].endswith(expected_text)


@pytest.mark.parametrize(
    ("options", "name", "value"),
    [
        ({"confidence": 0.25}, "prune", "mdl"),
        ({"confidence": 0.25, "objective": "ranking"}, "prune", "mdl"),
        ({"confidence": 0.25, "rule_set": True}, "prune", "mdl"),
        ({"objective": "accuracy"}, "objective", "ranking"),
        ({"algorithm": "c45"}, "objective", "ranking"),
    ],
)
def test_the_advised_option_keeps_the_split(caplog, options, name, value):
    sparktree.train(RISK_TABLE, "y", **options)
    assert f"{name}={value!r}" in caplog.messages[-1]
    model = sparktree.train(RISK_TABLE, "y", **options | {name: value})
    assert model.importance().query("n_tests > 0")["attribute"].tolist() == ["region"]

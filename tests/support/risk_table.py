"""A table of loans in three segments, in each of which the class `bad` is a minority."""

import pandas as pd

BAD_RATES = {"low": 0.02, "high": 0.2, "no income": 0.4}
BASE_RATE = (28 + 80 + 80) / 2000


def make_risk_table():
    """Return the rows. `segment` names what `income` and `dti` determine, so a model should use one or the others."""
    segments = [("low", 50.0, 0.2, 1400), ("high", 50.0, 0.8, 400), ("no income", None, 0.2, 200)]
    rows = [
        (segment, income, dti, "bad" if index < round(BAD_RATES[segment] * row_count) else "good")
        for segment, income, dti, row_count in segments
        for index in range(row_count)
    ]
    return pd.DataFrame(rows, columns=["segment", "income", "dti", "status"])

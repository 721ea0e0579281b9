"""A dated table with a rare class, whose attribute names and values are substrings of one another."""

import numpy as np
import pandas as pd

PLACES = ("shop", "shopping mall", "home", "online", "bank", "street")
CARRIERS = ("US", "UA", "AA", "B6")
HOLDOUT_START = "2024-03-01"


def generate_trips(seed=0, row_count=12_000, has_shift=False):
    """Return rows from 2024-01-01 to 2024-06-15, of which about 10% are late.

    With `has_shift`, most of the rows of May that have a high `dti` are late.
    """
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame(
        {
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 167, row_count), "D"),
            "place": rng.choice(PLACES, row_count),
            "carrier": rng.choice(CARRIERS, row_count),
            "wind_gust": rng.integers(0, 40, row_count),
            "dti": rng.integers(0, 100, row_count) / 100,
        }
    )
    is_risky_place, is_risky_carrier = rows["place"].isin(["shop", "online"]), rows["carrier"].isin(["US", "UA"])
    rate = np.select(
        [rows["dti"] > 0.9, is_risky_place & is_risky_carrier & (rows["wind_gust"] > 20), is_risky_place],
        [0.3, 0.45, 0.08],
        0.01,
    )
    rate = np.where(has_shift & (rows["day"].dt.month == 5) & (rows["dti"] > 0.9), 0.95, rate)
    return rows.assign(status=np.where(rng.random(row_count) < rate, "late", "punctual"))

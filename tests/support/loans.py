"""A small table of loans, whose label follows `amount > 600` but for 10% of noise."""

import numpy as np
import pandas as pd

CITIES = ["Lima", "Oslo", "Pune", "Rome"]


def generate_loans(row_count=4000, seed=0):
    rng = np.random.default_rng(seed)
    amounts = rng.uniform(0, 1000, row_count).round(2)
    is_bad = (amounts > 600) ^ (rng.random(row_count) < 0.1)
    return pd.DataFrame(
        {
            "amount": amounts,
            "age": rng.integers(18, 80, row_count),
            "city": rng.choice(CITIES, row_count),
            "status": np.where(is_bad, "bad", "good"),
        }
    )

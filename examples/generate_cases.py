"""Write synthetic case records with the columns that the C4.5-W paper describes. No row is about a real person.

    python examples/generate_cases.py examples/synthetic-cases.csv

The case type follows from age, sex, amount, hour, place and prior record, with noise. As in real records, some
values are missing and a few are invalid.
"""

import argparse

import numpy as np
import pandas as pd

LOCATIONS = ["online", "residence", "shop", "station", "street"]
CASE_TYPES = np.array(["assault", "burglary", "fraud", "theft"])


def generate_cases(row_count: int, seed: int) -> pd.DataFrame:
    """Return `row_count` case records, which `seed` determines."""
    rng = np.random.default_rng(seed)
    age = rng.gamma(4, 5, row_count).astype(int) + 15
    is_male = rng.random(row_count) < 0.72
    amount = rng.lognormal(7.2, 1.5, row_count).round(2)
    time = pd.Timestamp("2014-01-01") + pd.to_timedelta(np.sort(rng.integers(90 * 24 * 60, size=row_count)), "min")
    location = rng.choice(LOCATIONS, row_count, p=[0.2, 0.25, 0.2, 0.1, 0.25])
    has_prior_record = rng.random(row_count) < 0.3
    is_night = (time.hour < 6) | (time.hour >= 22)
    class_scores = [
        2.0 * (amount <= 500) + 1.0 * (age <= 25) + 0.8 * is_male + 1.0 * is_night - 4 * (location == "online") - 0.8,
        2.5 * (location == "residence") + 1.2 * is_night + 1.0 * has_prior_record - 4 * (location == "online") - 0.8,
        3.0 * (location == "online") + 2.5 * (amount > 10_000) + 1.2 * (age > 35) - 0.4,
        1.0 + 1.2 * np.isin(location, ["shop", "station"]) + 0.5 * (amount <= 2000),
    ]
    cases = pd.DataFrame(
        {
            "name": [f"synthetic-{number:05}" for number in range(1, row_count + 1)],
            "sex": np.where(is_male, "male", "female"),
            "age": pd.array(age, "Int64"),
            "amount": amount,
            "time": time,
            "place": location,
            "prior_record": np.where(has_prior_record, "yes", "no"),
            "case_type": CASE_TYPES[(np.array(class_scores) + 0.45 * rng.gumbel(size=(4, row_count))).argmax(axis=0)],
        }
    )
    for column, invalid_value in (("age", 999), ("amount", -1.0), ("sex", "unknown")):
        cases.loc[rng.random(row_count) < 0.004, column] = invalid_value
    for column in ("sex", "age", "amount", "place", "prior_record"):
        cases[column] = cases[column].mask(rng.random(row_count) < 0.02)
    return cases


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("output_path")
    parser.add_argument("--rows", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    generate_cases(arguments.rows, arguments.seed).to_csv(arguments.output_path, index=False)

"""A raw table, and a recipe that has every kind of step."""

import numpy as np
import pandas as pd

CITY_HIERARCHY = {"asia": {"china": ["北京", "上海"], "japan": ["東京"]}, "europe": ["Oslo", "Rome"]}
RECIPE = {
    "age": {"min": 0, "max": 120, "fill": "median"},
    "amount": {"edges": ["<= 20", "< 50"], "labels": ["small", "medium", "large"], "fill": "most_common"},
    "income": {"bands": 4, "codes": 3, "fill": "own"},
    "score": {"bands": 3, "by": "width", "codes": 1},
    "hour": {"source": "time", "part": "hour", "zone": "America/New_York"},
    "weekday": {"source": "time", "part": "weekday", "map": {6: "weekend", 7: "weekend"}, "other": "weekday"},
    "month": {"source": "day", "part": "month", "fill_value": 0},
    "city": {"hierarchy": CITY_HIERARCHY, "level": 2, "fill": "own"},
    "job": {"rare": 40, "fill": "most_common"},
    "zone": {"map": {1: "north", 2: "north"}, "allowed": [1, 2, 3, 4]},
}
OPTIONS = {"label": "y", "prepare": RECIPE, "drop": ["time", "day"]}


def generate_raw_rows(seed, row_count=1500):
    rng = np.random.default_rng(seed)
    time = pd.Timestamp("2024-03-01", tz="UTC") + pd.to_timedelta(rng.integers(30 * 86400, size=row_count), "s")
    rows = pd.DataFrame(
        {
            "age": rng.integers(-2, 125, row_count).astype(float),
            "amount": rng.integers(0, 15, row_count) * 5.0,
            "income": rng.lognormal(8, 1, row_count),
            "score": rng.normal(size=row_count),
            "time": time,
            "day": pd.Timestamp("1969-06-01") + pd.to_timedelta(rng.integers(400, size=row_count), "D"),
            "city": rng.choice(["北京", "上海", "東京", "Oslo", "Rome", "Lima"], row_count),
            "job": [f"j{min(k, 30)}" for k in rng.geometric(0.25, row_count)],
            "zone": rng.choice([1.0, 2, 3, 4, 9], row_count, p=[0.3, 0.2, 0.2, 0.28, 0.02]),
        }
    )
    for name in rows:
        rows[name] = rows[name].mask(rng.random(row_count) < 0.05)
    signals = [
        rows["age"] > 60,
        rows["amount"] >= 50,
        rows["income"].isna() | (rows["income"] > 3000),
        rows["score"] > 1,
        rows["time"].dt.hour > 12,
        rows["time"].dt.day_of_week > 4,
        ~(rows["day"].dt.month > 6),
        rows["city"].isin(["Oslo", "Lima", "東京"]),
        rows["job"].isin(["j1", "j2"]),
        rows["zone"] < 3,
    ]
    return rows.assign(y=(sum(signal.to_numpy(int) for signal in signals) + rng.integers(2, size=row_count)) // 2)

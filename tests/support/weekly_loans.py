"""Loans that arrive week by week, and weekly retraining runs on the newest 25 weeks, which share 96% of their rows."""

import numpy as np
import pandas as pd

import sparktree

WINDOW_WEEKS = 25
FIRST_DAY = pd.Timestamp("2024-01-01")


def generate_weekly_loans(week_count, rows_per_week=240, seed=0, change_week=None):
    """Return loans of which about 15% are bad. From `change_week` on, the risk depends on other attributes."""
    rng, row_count = np.random.default_rng(seed), week_count * rows_per_week
    days = np.arange(row_count) * 7 // rows_per_week
    dti, income, age, utilization = rng.random((4, row_count)).round(3)
    product, region = rng.choice(["auto", "card", "home"], row_count), rng.choice(list("NESW"), row_count)
    logits = 4 * dti - 3 * income + 2 * (product == "card") * dti - 3.2
    if change_week is not None:
        logits = np.where(days >= 7 * change_week, 4 * utilization - 3 * age + 2 * (region == "N") - 3.2, logits)
    return pd.DataFrame(
        {
            "day": FIRST_DAY + pd.to_timedelta(days, "D"),
            "dti": dti,
            "income": np.where(rng.random(row_count) < 0.05, np.nan, income),
            "age": age,
            "utilization": utilization,
            "product": product,
            "region": region,
            "status": np.where(rng.random(row_count) < 1 / (1 + np.exp(-logits)), "bad", "good"),
        }
    )


def retrain_for_week(loans, store, run_index, is_dated=False, **options):
    """Run the retraining `run_index`, on the `WINDOW_WEEKS` weeks that start with that week."""
    start, end = (FIRST_DAY + pd.Timedelta(weeks=run_index + weeks) for weeks in (0, WINDOW_WEEKS))
    if is_dated:
        options = {"date_column": "day", "window": f"{WINDOW_WEEKS} weeks", "test_window": "4 weeks"} | options
    else:
        loans = loans[loans["day"].between(start, end, "left")].drop(columns="day")
    return sparktree.retrain(loans, "status", store, as_of=end, **options)


def read_rule_ids(location):
    return set(sparktree.load(location).rules()["rule_id"])

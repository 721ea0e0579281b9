"""A loan table with a known rule, and the upstream faults that can break it."""

import numpy as np
import pandas as pd

CITIES = ["Bergen", "Lyon", "Porto", "Turin"]
FIRST_RUN = {"date_column": "day", "as_of": "2024-05-01"}
SECOND_RUN = {"date_column": "day", "as_of": "2024-06-01"}
NEWEST_PERIOD_START = pd.Timestamp("2024-05-01")


def make_loans(seed=0, row_count=4000, noise=0.1, day_count=None):
    """`bad` is `amount > 600`, or a young applicant in Lyon, with `noise`. Any dates start on 1 January 2024."""
    rng = np.random.default_rng(seed)
    loans = pd.DataFrame(
        {
            "amount": rng.uniform(0, 1000, row_count).round(2),
            "age": rng.integers(18, 80, row_count).astype(float),
            "city": rng.choice(CITIES, row_count),
        }
    )
    is_risky = (loans["amount"] > 600) | ((loans["age"] < 40) & (loans["city"] == "Lyon"))
    loans["bad"] = np.where(is_risky ^ (rng.random(row_count) < noise), "yes", "no")
    if day_count:
        loans["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(day_count, size=row_count), "D")
    return loans


def make_run(run_index, is_dated, **table_options):
    """Return the table and the options of a store's first (0) or second (1) run."""
    if not is_dated:
        return make_loans(run_index, **table_options), {}
    return make_loans(0, day_count=152, **table_options), [FIRST_RUN, SECOND_RUN][run_index]


def break_newest_period(loans, break_table):
    is_new = loans["day"] >= NEWEST_PERIOD_START
    return pd.concat([loans[~is_new], break_table(loans[is_new])], ignore_index=True)


def _replace(column, make_values):
    return lambda loans: loans.assign(**{column: make_values(loans)})


def _with_errors(labels, error_rate):
    return (labels == "yes") ^ (np.random.default_rng(1).random(len(labels)) < error_rate)


FAULTS = {
    "null number": (_replace("amount", lambda _: np.nan), "'amount' is missing", "max_missing_rise"),
    "null text": (_replace("city", lambda t: t["city"].mask(t["age"] > 0)), "'city' is missing", "max_missing_rise"),
    "half null": (_replace("age", lambda t: t["age"].mask(t.index % 2 == 0)), "'age' is missing", "max_missing_rise"),
    "constant number": (_replace("amount", lambda _: 0.0), "'amount' is constant", "max_mode_rise"),
    "constant text": (_replace("city", lambda _: "Lyon"), "'city' is constant", "max_mode_rise"),
    "inverted labels": (
        _replace("bad", lambda t: t["bad"].map({"yes": "no", "no": "yes"})),
        "inverted",
        "max_skill_drop",
    ),
    "shuffled labels": (_replace("bad", lambda t: np.roll(t["bad"], 1)), "permuted", "max_skill_drop"),
    "renamed class": (_replace("bad", lambda t: t["bad"].replace("yes", "Y")), "'bad' looks recoded", "max_shift"),
    "lost rows": (lambda loans: loans.sample(frac=0.03, random_state=0), "% fewer", "max_row_drop"),
    "new leak": (_replace("outcome", lambda t: t["bad"]), "'outcome' gives the label away", "max_label_information"),
    "noisy leak": (
        _replace("age", lambda t: t["age"] % 30 + 18 + 30 * _with_errors(t["bad"], 0.02)),
        "'age' gives the label away",
        "max_label_information",
    ),
    "cents": (_replace("amount", lambda t: t["amount"] * 100), "'amount' looks rescaled", "max_scale_factor"),
    "thousands": (_replace("amount", lambda t: t["amount"] / 1000), "'amount' looks rescaled", "max_scale_factor"),
    "other currency": (_replace("amount", lambda t: t["amount"] * 1.6), "'amount' looks rescaled", "max_shift"),
    "birth year": (_replace("age", lambda t: 2024 - t["age"]), "'age' looks rescaled", "max_shift"),
    "negated": (_replace("amount", lambda t: -t["amount"]), "'amount' looks rescaled", "max_shift"),
    "reversed": (_replace("amount", lambda t: 1000 - t["amount"]), "'amount' looks rescaled", "max_shift"),
    "upper case": (_replace("city", lambda t: t["city"].str.upper()), "'city' looks recoded", "max_shift"),
    "swapped codes": (
        _replace("city", lambda t: t["city"].replace({"Lyon": "Porto", "Porto": "Lyon"})),
        "'city' looks rescaled or recoded",
        "max_shift",
    ),
}
"""By name: a function that breaks a table, and the cause and the option that the refusal must name."""

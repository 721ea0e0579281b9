"""Tables for the tests of constraints, and a sweep that checks monotonicity from predictions alone."""

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa

from sparktree.model.classifier import get_positive_index

MONOTONE = {"dti": "increasing", "income": "decreasing"}
CONSTRAINTS = {
    "attributes": ["dti", "income", "product", "region"],
    "first_splits": ["region"],
    "monotone": MONOTONE,
    "threshold_digits": 2,
}


def generate_applications(row_count=1500, seed=0, missing_fraction=0.05):
    """Return a table whose risk rises with `dti` and falls with `income`, and on which `noise` has no effect."""
    rng = np.random.default_rng(seed)
    dti, income, age, noise = rng.normal(size=(4, row_count))
    product = rng.integers(5, size=row_count)
    logits = dti - income + age + (product - 2) / 2 - 1
    table = pd.DataFrame(
        {
            "dti": (0.4 + dti / 7).round(3),
            "income": (50_000 + 12_000 * income).round(),
            "age": (45 + 10 * age).round(),
            "product": np.array(["auto", "card", "home", "payday", "student"])[product],
            "noise": noise,
            "region": rng.choice(["east", "north", "south", "west"], row_count),
        }
    )
    table = table.mask(rng.random(table.shape) < missing_fraction)
    return table.assign(status=np.where(rng.random(row_count) < 1 / (1 + np.exp(-logits)), "bad", "good"))


def score_by_predict(model, rows):
    """Return the positive class's probability, and the prediction, of each of the Arrow `rows`."""
    scored = model.predict(rows)
    probabilities = scored["probability"].combine_chunks().flatten().to_numpy().reshape(len(rows), -1)
    return probabilities[:, get_positive_index(model._classifier)], scored["prediction"].to_numpy()


def score_by_duckdb(model, rows):
    """Return the same as `score_by_predict`, from the exported SQL."""
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
        connection.register("cases", rows.append_column("row", pa.array(np.arange(len(rows)))))
        scored = connection.sql(model.export("sql", dialect="duckdb")).order("row").to_arrow_table()
    return scored["positive_probability"].to_numpy(), scored["prediction"].to_numpy()


def count_violations(model, rows, monotone, score=score_by_predict):
    """Return how often the probability or the prediction moves against `monotone`, as its attributes sweep `rows`.

    Each attribute takes a value in every interval between the model's thresholds.
    """
    tree, violation_count = model._classifier, 0
    positive_class = tree.schema.classes[get_positive_index(tree)]
    rows = pa.Table.from_pandas(rows, preserve_index=False)
    for name, direction in monotone.items():
        attribute_index = [column.name for column in tree.schema.attributes].index(name)
        thresholds = tree.threshold[(tree.attribute == attribute_index) & np.isfinite(tree.threshold)]
        values = np.append(np.unique(thresholds), 1e300)[:: 1 if direction == "increasing" else -1]
        swept = rows.take(np.repeat(np.arange(len(rows)), len(values)))
        swept = swept.set_column(rows.column_names.index(name), name, pa.array(np.tile(values, len(rows))))
        probabilities, predictions = score(model, swept)
        for outcome in (probabilities, (predictions == positive_class).astype(int)):
            violation_count += int((np.diff(outcome.reshape(len(rows), -1)) < 0).sum())
    return violation_count

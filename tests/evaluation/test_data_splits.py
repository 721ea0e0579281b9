"""Which rows a holdout or fold keeps together, and which columns it excludes from training."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import sparktree
from sparktree.evaluation import record_numbers

MEMORIZING = {"algorithm": "id3", "threshold_at": "midpoint"}
CHANCE_ACCURACY = pytest.approx(0.5, abs=0.08)


def make_noise_table(row_count=1500, seed=0):
    """Return rows whose labels are independent of their attributes, so that the true accuracy is 0.5."""
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "amount": rng.integers(1000, size=row_count),
            "age": rng.integers(18, 80, row_count),
            "city": rng.choice(list("abcde"), row_count),
            "y": rng.choice(["bad", "good"], row_count),
        }
    )


def repeat_rows(table, copy_counts):
    repeated = table.loc[table.index.repeat(copy_counts)]
    return repeated.sample(frac=1, random_state=0).reset_index(drop=True)


def make_lookup_table(columns, row_count, noise, seed=0):
    """Return independent draws from the rows of `columns`, each of which has an arbitrary class."""
    rng = np.random.default_rng(seed)
    patterns = pd.DataFrame(columns)
    patterns["y"] = rng.random(len(patterns)) < 0.5
    table = patterns.sample(row_count, replace=True, random_state=seed).reset_index(drop=True)
    return table.assign(y=table["y"] ^ (rng.random(row_count) < noise))


def make_grid(*value_counts):
    indices = np.indices(value_counts).reshape(len(value_counts), -1)
    return {f"x{number}": np.char.add("v", column.astype(str)) for number, column in enumerate(indices)}


def make_duplicated_tables():
    rng, table = np.random.default_rng(1), make_noise_table()
    unevenly_repeated = repeat_rows(table, rng.integers(1, 7, len(table)))
    return {
        "three times": repeat_rows(table, 3),
        "forty times": repeat_rows(table[:600], 40),
        "one to six times": unevenly_repeated,
        "half of them twice": repeat_rows(table, [1, 2] * 750),
        "twice, and some new rows": pd.concat([table, table, make_noise_table(100, seed=2)]),
        "with new numeric identifiers": unevenly_repeated.assign(row_id=np.arange(len(unevenly_repeated))),
        "with new text identifiers": unevenly_repeated.assign(
            reference=[f"r{number}" for number in range(len(unevenly_repeated))]
        ),
        "one continuous attribute": repeat_rows(table[["y"]].assign(x=rng.random(1500)), rng.integers(1, 7, 1500)),
        "few values, most twice": repeat_rows(table.assign(amount=table["amount"] % 10), [1] + [2] * 1499),
        "few values, three times": repeat_rows(table.assign(amount=table["amount"] % 10), 3),
    }


DUPLICATED_TABLES = make_duplicated_tables()


@pytest.mark.parametrize("name", DUPLICATED_TABLES)
def test_copies_of_random_labels_score_as_chance_in_folds(name):
    assert sparktree.train(DUPLICATED_TABLES[name], "y", folds=3, **MEMORIZING).metrics.accuracy == CHANCE_ACCURACY


@pytest.mark.parametrize("name", ["three times", "one to six times"])
def test_copies_of_random_labels_score_as_chance_in_a_holdout(name):
    metrics = sparktree.train(DUPLICATED_TABLES[name], "y", holdout=0.2, **MEMORIZING).metrics
    assert metrics.accuracy == CHANCE_ACCURACY
    assert metrics.n_rows == pytest.approx(0.2 * len(DUPLICATED_TABLES[name]), rel=0.1)


def test_tune_does_not_reward_memorizing_copies():
    model = sparktree.tune(DUPLICATED_TABLES["three times"], "y", grid={"w": [0, -0.5]})
    assert [1 - candidate.error_rate for candidate in model.tuning.candidates] == [CHANCE_ACCURACY] * 5


def test_pruning_on_validation_rows_removes_memorized_copies():
    table = DUPLICATED_TABLES["three times"]
    pruned = sparktree.train(table, "y", prune="reduced_error", **MEMORIZING)
    assert pruned.evaluate(table).accuracy < 0.85


@pytest.mark.parametrize("name", ["three times", "one to six times", "with new text identifiers"])
def test_retrain_holds_out_copies_together(name, tmp_path):
    metrics = sparktree.retrain(DUPLICATED_TABLES[name], "y", tmp_path / "store", **MEMORIZING).figures
    assert metrics["candidate"]["accuracy"] == CHANCE_ACCURACY


@pytest.mark.parametrize("has_identifier", [False, True])
def test_retrain_holds_out_the_same_rows_of_a_table_that_is_loaded_twice(has_identifier, tmp_path):
    table, store = pd.concat([make_noise_table()] * 2), tmp_path / "store"
    if has_identifier:
        table["row_id"] = np.arange(len(table))
    first = sparktree.retrain(table[:1500], "y", store, **MEMORIZING).figures
    sparktree.rollback(store, 1)
    second = sparktree.retrain(table, "y", store, **MEMORIZING).figures
    assert second["n_test_rows"] == 2 * first["n_test_rows"]
    assert second["current"]["accuracy"] == pytest.approx(first["candidate"]["accuracy"])


def make_correlated_grid():
    grid = make_grid(8, 8, 8)
    return grid | {f"{name}_{copy}": values for name, values in grid.items() for copy in "ab"}


@pytest.mark.parametrize(
    ("columns", "row_count", "noise"),
    [
        ({name: np.random.default_rng(seed).random(20) for seed, name in enumerate("abcdef")}, 100_000, 0.1),
        ({name: np.random.default_rng(seed).random(20) for seed, name in enumerate("abcdef")}, 600, 0.0),
        (make_grid(8, 8, 8), 8000, 0.0),
        (make_grid(8, 8, 8), 8000, 0.1),
        (make_grid(500), 8000, 0.0),
        (make_correlated_grid(), 8000, 0.1),
        (make_correlated_grid(), 10_000, 0.0),
    ],
    ids=["20 rows", "20 rows, small", "grid", "noisy grid", "one code", "correlated columns", "correlated, no noise"],
)
def test_rows_that_coincide_by_chance_are_split_independently(columns, row_count, noise):
    table = make_lookup_table(columns, row_count, noise)
    metrics = sparktree.train(table, "y", holdout=0.25, **MEMORIZING).metrics
    assert metrics.accuracy == pytest.approx(1 - noise, abs=0.03)
    assert metrics.n_rows == pytest.approx(row_count / 4, rel=0.01)


def test_copies_are_distinguished_from_frequent_rows_in_one_table():
    frequent = make_noise_table(20, seed=3).sample(5000, replace=True, random_state=0)
    copies = DUPLICATED_TABLES["one to six times"]
    expected = (len(frequent) + 0.5 * len(copies)) / (len(frequent) + len(copies))
    metrics = sparktree.train(pd.concat([frequent, copies]), "y", folds=3, **MEMORIZING).metrics
    assert metrics.accuracy == pytest.approx(expected, abs=0.03)


def make_customer_table():
    """Return five rows per customer, which differ but reveal the customer, whose label is random."""
    table = repeat_rows(make_noise_table(800).rename_axis("customer").reset_index(), 5)
    return table.assign(amount=table["amount"] + np.random.default_rng(0).random(len(table)) / 10)


@pytest.mark.parametrize(
    "convert_key",
    [lambda key: key, lambda key: key + 2**62, lambda key: "c" + key.astype(str)],
    ids=["number", "large number", "text"],
)
def test_row_key_keeps_a_customer_on_one_side(convert_key):
    table = make_customer_table()
    table["customer"] = convert_key(table["customer"])
    metrics = sparktree.train(table, "y", holdout=0.25, row_key="Customer", **MEMORIZING).metrics
    assert metrics.accuracy == CHANCE_ACCURACY
    assert metrics.n_rows == 1000


@pytest.mark.parametrize("is_file", [False, True])
def test_row_key_may_be_dropped(is_file, tmp_path):
    table, path = make_customer_table(), tmp_path / "customers.csv"
    table.to_csv(path, index=False)
    options = {"holdout": 0.25, "row_key": "customer", "drop": "customer", **MEMORIZING}
    assert sparktree.train(path if is_file else table, "y", **options).metrics.accuracy == CHANCE_ACCURACY


def test_row_key_applies_to_tune():
    model = sparktree.tune(make_customer_table(), "y", row_key="customer", grid={"w": [0]})
    assert model.metrics.accuracy == CHANCE_ACCURACY


def test_row_key_applies_to_retrain(tmp_path):
    outcome = sparktree.retrain(make_customer_table(), "y", tmp_path / "store", row_key="customer", **MEMORIZING)
    assert outcome.figures["candidate"]["accuracy"] == CHANCE_ACCURACY


def test_rows_with_no_row_key_are_not_one_customer():
    table = make_noise_table(1000).assign(customer=[None] * 900 + ["a", "b", "c", "d"] * 25)
    assert sparktree.train(table, "y", holdout=0.5, row_key="customer").metrics.n_rows == pytest.approx(500, abs=55)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"row_key": "cty", "holdout": 0.2}, "Did you mean 'city'"),
        ({"row_key": "city", "split_by": "age", "split_at": 60}, "two ways to choose validation rows"),
    ],
)
def test_invalid_row_key_is_rejected(options, message):
    with pytest.raises(sparktree.OptionError, match=message):
        sparktree.train(make_noise_table(), "y", **options)


@pytest.mark.parametrize(
    ("table", "options"),
    [(DUPLICATED_TABLES["with new text identifiers"], {}), (make_customer_table(), {"row_key": "customer"})],
    ids=["copies", "row_key"],
)
def test_records_are_independent_of_row_order_and_partitioning(spark, table, options, monkeypatch):
    monkeypatch.setattr(record_numbers, "_BUCKET_ROWS", 1500)
    options = {"holdout": 0.3, **MEMORIZING, **options}
    expected = sparktree.train(table, "y", **options)
    model = sparktree.train(spark.createDataFrame(table[::-1]).repartition(5), "y", **options)
    assert expected.metrics.accuracy == CHANCE_ACCURACY
    assert (model.fingerprint, model.metrics.confusion) == (expected.fingerprint, expected.metrics.confusion)


@pytest.mark.parametrize(
    ("bucket_rows", "fingerprint"),
    [(250_000, "8997cd227d4ad3086d567e8f02c330c5"), (1500, "7b08df77b5ae9e09f6228481940e650c")],
)
def test_a_table_without_copies_keeps_its_released_holdout(bucket_rows, fingerprint, monkeypatch):
    """Some rows coincide by chance. The fingerprints were computed by the first release."""
    monkeypatch.setattr(record_numbers, "_BUCKET_ROWS", bucket_rows)
    table = make_noise_table(4000).assign(row_id=np.arange(4000))
    assert sparktree.train(table, "y", holdout=0.25, **MEMORIZING).fingerprint == fingerprint


def make_dated_table():
    """Return rows whose class depends on `amount`, and in the training period on the date too."""
    table = make_noise_table(2000).assign(day=pd.date_range("2024-01-01", periods=100).repeat(20))
    return table.assign(y=(table["amount"] > 500) ^ table["day"].between("2024-03-01", "2024-03-20"))


def test_split_by_column_is_excluded():
    model = sparktree.train(make_dated_table(), "y", split_by="day", split_at="2024-03-21")
    assert list(model.left_out) == ["day"]
    assert model.metrics.accuracy > 0.9


@pytest.mark.parametrize("options", [{"keep": "day"}, {"prepare": {"day": {"part": "month"}}}], ids=str)
def test_split_by_column_is_an_attribute_if_it_is_named(options):
    model = sparktree.train(make_dated_table(), "y", split_by="day", split_at="2024-03-21", **options)
    assert "day" in str(model)


def test_attribute_derived_from_the_split_by_column_is_kept():
    prepare = {"month": {"source": "day", "part": "month"}}
    model = sparktree.tune(
        pa.table(make_dated_table()), "y", split_by="day", split_at="2024-03-21", prepare=prepare, grid={"w": [0]}
    )
    assert list(model.left_out) == ["day"]
    assert "month" in str(model)

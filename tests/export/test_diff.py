"""The comparison of two models by `diff`."""

import json
import os

import numpy as np
import pandas as pd
import pytest

import sparktree
from benchmarks.generate import generate_table
from sparktree.export.diff import _describe_condition_change
from sparktree.model.conditions import SetCondition
from sparktree.model.schema import Column
from tests.support.cli import is_cli_error
from tests.support.stores import generate_fraud_cases


@pytest.fixture
def save_model(tmp_path):
    def train_and_save(name, rows, **options):
        sparktree.train(rows, rows.columns[-1], **options).save(tmp_path / name)
        return tmp_path / name

    return train_and_save


def build_age_table(is_positive):
    rows = pd.DataFrame([(age, kind) for age in range(20, 60) for kind in "abcd"] * 3, columns=["age", "kind"])
    return rows.assign(y=is_positive(rows["age"], rows["kind"]).map({True: "yes", False: "no"}))


def test_moved_threshold_is_printed_as_a_changed_rule(save_model, run_cli):
    rows = build_age_table(lambda age, kind: (age > 30) & (kind == "a"))
    save_model("old", rows, algorithm="c45")
    save_model(
        "new",
        build_age_table(lambda age, kind: (age > 35) & (kind == "a") | (kind == "b") & (age > 50)),
        algorithm="c45",
    )
    rows.drop(columns="y").to_csv("rows.csv", index=False)
    paragraphs = run_cli("diff", "old", "new", "--data", "rows.csv")[1].split("\n\n")
    assert paragraphs[:5] == [
        # 5 ages of kind a and 9 of kind b, of 160 pairs
        "From old to new: 2 rules added, 1 removed, 2 changed and 2 unchanged. The prediction differs on 8.75% of the "
        "rows compared.",
        "flagged as yes by  rows  share\n"
        "old rules only       15   3.1%\n"
        "new rules only       27   5.6%\n"
        "both                 72  15.0%\n"
        "neither             366  76.2%",
        "Changed:\n"
        "~ IF kind = a AND age > 35 THEN y = yes  [support 72, confidence 100.0%, positive rate 100.0%]\n"
        "      age > 30 -> age > 35\n"
        "~ IF kind = a AND age <= 35 THEN y = no  [support 48, confidence 100.0%, positive rate 0.0%]\n"
        "      age <= 30 -> age <= 35",
        "Added:\n"
        "+ IF kind = b AND age <= 50 THEN y = no  [support 93, confidence 100.0%, positive rate 0.0%]\n"
        "+ IF kind = b AND age > 50 THEN y = yes  [support 27, confidence 100.0%, positive rate 100.0%]",
        "Removed:\n- IF kind = b THEN y = no  [support 120, confidence 100.0%, positive rate 0.0%]",
    ]
    document = json.loads(run_cli("diff", "old", "new", "--json")[1])
    assert [len(document["rules"][kind]) for kind in ("changed", "added", "removed")] == [2, 2, 1]
    assert document["flipped"] is None
    assert is_cli_error(run_cli("diff", "old"), "Specify two models")


@pytest.mark.parametrize(
    ("old", "new", "options", "expected"),
    [
        (lambda age, kind: age > 30, lambda age, kind: age <= 30, [{}, {}], ["no -> yes", "yes -> no"]),
        (
            lambda age, kind: kind == "a",
            lambda age, kind: kind.isin(["a", "b"]),
            [{"algorithm": "c45", "group_values": True}] * 2,
            ["kind drops b", "kind takes b"],
        ),
        (
            lambda age, kind: age > 30,
            lambda age, kind: age > 30,
            [{"prepare": {"age": {"edges": [edge], "labels": ["young", "old"]}}} for edge in (30, 32)],
            ["its bands, groups or fills cover other raw values"] * 2,
        ),
    ],
)
def test_changed_class_subset_or_bin_is_a_changed_rule(save_model, old, new, options, expected):
    old_directory = save_model("old", build_age_table(old), **options[0])
    new_directory = save_model("new", build_age_table(new), **options[1])
    rules = sparktree.diff(old_directory, new_directory).to_dict()["rules"]
    assert (sorted(description for rule in rules["changed"] for description in rule["what"]), rules["added"]) == (
        expected,
        [],
    )


def describe_changes(old_directory, new_directory):
    """Return what changed in each changed rule, by its new text. No rule may be added or removed."""
    rules = sparktree.diff(old_directory, new_directory).to_dict()["rules"]
    assert rules["added"] + rules["removed"] == []
    return {rule["after"]["rule"]: rule["what"] for rule in rules["changed"]}


def test_changed_missing_branch_is_a_changed_rule(save_model):
    rows = build_age_table(lambda age, kind: age >= 40).drop(columns="kind")
    directories = [save_model(y, pd.concat([rows, rows[:60].assign(age=np.nan, y=y)])) for y in ("no", "yes")]
    assert describe_changes(*directories) == {
        "IF age <= 39 THEN y = no": ["age drops missing values"],
        "IF (age > 39 or missing) THEN y = yes": ["age takes missing values"],
    }


def test_changed_heavier_branch_is_a_changed_rule(save_model):
    rows = build_age_table(lambda age, kind: kind.isin(["a", "b"])).drop(columns="age")
    old_rows = pd.concat([rows, rows[rows["kind"] == "a"]])
    new_rows = pd.concat([rows, rows[rows["kind"] == "d"]]).assign(
        y=lambda rows: rows["y"].mask(rows["kind"] == "b", "no")
    )
    directories = [save_model(name, table, group_values=True) for name, table in (("old", old_rows), ("new", new_rows))]
    assert describe_changes(*directories) == {
        "IF kind = a THEN y = yes": ["kind drops b", "kind drops missing and unseen values"],
        "IF kind not in (a) THEN y = no": ["kind takes b", "kind takes missing and unseen values"],
    }


def test_changed_class_of_a_missingness_split_is_a_changed_rule(save_model):
    rows = pd.DataFrame({"note": [1.0, np.nan] * 100})
    directories = [save_model(y[0], rows.assign(y=y * 100)) for y in (["no", "yes"], ["yes", "no"])]
    assert describe_changes(*directories) == {
        "IF note is missing THEN y = no": ["yes -> no"],
        "IF note is not missing THEN y = yes": ["no -> yes"],
    }


@pytest.mark.parametrize("options", [{}, {"rule_set": True}])
def test_each_rule_is_listed_once_and_disagreement_matches_predict(save_model, spark, options):
    rows = generate_table(6000, seed=1, missing=0.05).to_pandas()
    directories = [
        save_model(name, training_rows, **options)
        for name, training_rows in (("old", rows[:5000]), ("new", rows[300:]))
    ]
    old, new = map(sparktree.load, directories)
    changes = sparktree.diff(*directories, data=spark.createDataFrame(rows) if options else rows).to_dict()
    rules, ids = changes["rules"], [set(model.rules().query("support > 0")["rule_id"]) for model in (old, new)]
    for side_ids, other_ids, kind, side in ((*ids, "removed", "before"), (*ids[::-1], "added", "after")):
        entries = [*rules[kind], *(rule[side] for rule in rules["changed"])]
        assert sorted(rule["rule_id"] for rule in entries) == sorted(side_ids - other_ids)
    assert (rules["n_unchanged"], bool(rules["changed"])) == (len(ids[0] & ids[1]), True)
    assert changes["flipped"] == pytest.approx(
        (old.predict(rows)["prediction"] != new.predict(rows)["prediction"]).mean()
    )
    before = {row["attribute"]: row["before"] for row in changes["importance"] if row["before"]}
    assert before == old.importance().query("importance > 0").set_index("attribute")["importance"].to_dict()


def compute_psi(before, after):
    before, after = (series.value_counts(normalize=True, dropna=False) for series in (before, after))
    before, after = (series.fillna(0).clip(1e-4) for series in before.align(after))
    return float(((after - before) * np.log(after / before)).sum())


def test_drift_is_the_population_stability_index_of_the_raw_training_rows(tmp_path):
    rng = np.random.default_rng(0)
    old = generate_fraud_cases(20_000).assign(
        same=rng.normal(size=20_000), moved=rng.normal(size=20_000), gaps=1.0, constant=5
    )
    # A profile has values only of the attributes that rules test.
    old["fraud"] ^= (old["moved"] > 1) ^ (old["same"] > 1)
    new = old.assign(
        moved=old["moved"] + 0.5,
        channel=old["channel"].mask(old.index % 4 == 0, "app"),
        gaps=old["gaps"].mask(old.index % 5 == 0),
        constant=4,
    )
    options = {"date_column": "day", "as_of": "2024-04-01", "fill": "most_common", "prepare": {"moved": {"bands": 4}}}
    for rows in (old, new):
        sparktree.retrain(rows, "fraud", tmp_path, **options)
    old, new = (rows[pd.to_datetime(rows["day"]) < "2024-03-01"] for rows in (old, new))
    changes = sparktree.diff(f"{tmp_path}@2")
    drift, deciles = (
        {entry.attribute: entry for entry in changes.drift},
        np.quantile(old["moved"], np.arange(1, 10) / 10),
    )
    for name in ("channel", "gaps", "fraud"):
        assert drift[name].psi == pytest.approx(compute_psi(old[name].astype(str), new[name].astype(str)), abs=1e-9)
    binned = (pd.Series(np.searchsorted(deciles, rows["moved"])) for rows in (old, new))
    assert (drift["moved"].psi, drift["same"].psi) == pytest.approx((compute_psi(*binned), 0), abs=0.01)
    assert drift["constant"] == ("constant", 0, "missing: 0.0% -> 0.0%")
    assert drift["gaps"].change == f"missing: 0.0% -> {new['gaps'].isna().mean():.1%}"
    assert drift["channel"].change == f"app: 0.0% -> {(new['channel'] == 'app').mean():.1%}"
    first_words = {line.split("  ")[0] for line in changes.to_text().splitlines()}
    assert first_words & {"gaps", "constant", "log loss", "ROC AUC"} == {"gaps", "log loss", "ROC AUC"}
    assert changes.to_text().split("\n\n")[1] == sparktree.history(tmp_path)["origin_reason"][1]
    assert changes.has_same_holdout is True
    first_version = tmp_path / "versions" / min(os.listdir(tmp_path / "versions"))
    assert sparktree.diff(f"{tmp_path}@2", first_version).has_same_holdout is False


def test_large_category_subset_is_compared_in_linear_time():
    class CountingText(str):
        hash_count = 0

        def __hash__(self):
            CountingText.hash_count += 1
            return super().__hash__()

    values = tuple(CountingText(f"v{index}") for index in range(1001))
    column = Column("shop", "string", values)
    assert (
        _describe_condition_change(SetCondition(column, values[:-1]), SetCondition(column, values[1:]))
        == "shop takes v1000 and drops v0"
    )
    assert CountingText.hash_count < 10 * len(values)

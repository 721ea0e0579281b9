"""Tests how rule sets are learned, and that they support the same operations as trees."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.metrics import roc_auc_score

import sparktree
from benchmarks.generate import generate_table
from sparktree.local import dataset as local_dataset
from tests.support import j48_corpus
from tests.support.cli import is_cli_error
from tests.support.environment import ROOT
from tests.support.random_cases import generate_random_case
from tests.support.sales import DEAL, SALES
from tests.support.typed_table import generate_typed_table, to_spark


def generate_rule_set_case(seed):
    case = generate_random_case(seed, row_count=400)
    return case.table, case.options | {"rule_set": True, "raising_rows": 0}


def match_condition(condition, column):
    if condition["operator"] == "range":
        lower, upper = (condition[key] for key in ("lower", "upper"))
        return (column > (-np.inf if pd.isna(lower) else lower)) & (column <= (np.inf if pd.isna(upper) else upper))
    return column.notna() & (column.isin(condition["values"]) == (condition["operator"] == "in"))


def find_first_matches(rules, frame):
    """Return the index in `rules` of each row's first matching rule, evaluated naively with pandas."""
    rule_indices = pd.Series(-1, frame.index)
    for rule_index, conditions in enumerate(rules["conditions"]):
        matched = rule_indices < 0
        for condition in conditions:
            matched &= match_condition(condition, frame[condition["attribute"]])
        rule_indices[matched] = rule_index
    return rule_indices


def test_redundant_path_condition_is_dropped():
    frame = pd.DataFrame(np.indices((2,) * 5).reshape(5, -1).T.repeat(10, axis=0) == 1, columns=list("abcde"))
    frame["y"] = frame["a"] & frame["b"] | frame["c"] & frame["d"]
    assert sparktree.train(frame, "y", algorithm="c45").n_leaves == 7
    assert sorted(sparktree.train(frame, "y", algorithm="c45", rule_set=True).rules()["rule"]) == [
        "IF a = true AND b = true THEN y = true",
        "IF c = true AND d = true THEN y = true",
        "OTHERWISE y = false",
    ]


@pytest.mark.parametrize("seed", range(40))
def test_predictions_and_class_counts_follow_the_first_matching_rule(seed):
    table, options = generate_rule_set_case(seed)
    model, frame = sparktree.train(table, **options), table.to_pandas()
    rules = model.rules()
    rule_indices = find_first_matches(rules, frame)
    predictions = model.predict(frame)
    assert predictions["rule_id"].tolist() == rules["rule_id"][rule_indices].tolist()
    assert predictions["prediction"].tolist() == rules["prediction"][rule_indices].tolist()
    weights = frame["weight"] if "weight" in options else pd.Series(1.0, frame.index)
    if not options["compat"]:
        weights = weights / min(weights[frame["y"].notna() & (weights > 0)].mean(), 1)
    expected_counts = [
        [weights[(rule_indices == i) & (frame["y"] == class_value)].sum() for class_value in model.classes]
        for i in range(len(rules))
    ]
    assert np.array(rules["counts"].tolist()) == pytest.approx(np.array(expected_counts))
    assert (rules["support"][:-1] > 0).all()
    assert rules["position"].tolist() == list(range(1, len(rules) + 1))
    assert len(rules["conditions"].iloc[-1]) == 0


def test_weighted_rows_equal_repeated_rows():
    frame = generate_table(3000, seed=3, missing=0.05).to_pandas().filter(regex="^t|label")
    repeat_counts = np.arange(3000) % 3 + 1
    weighted = sparktree.train(frame.assign(n=repeat_counts), "label", weight="n", rule_set=True)
    repeated = sparktree.train(frame.loc[frame.index.repeat(repeat_counts)], "label", rule_set=True)
    assert weighted.n_leaves > 5
    pd.testing.assert_frame_equal(weighted.rules(), repeated.rules())


@pytest.mark.parametrize("options", [{}, {"objective": "ranking", "weight": "w"}, {"class_weight": "balanced"}])
def test_rule_set_is_independent_of_row_order_block_size_and_backend(spark, tmp_path, monkeypatch, options):
    table = generate_table(6000, seed=4, missing=0.1).select([0, 3, 8, 16, 24, 29, 30])
    table = table.append_column("w", pa.array(np.random.default_rng(0).exponential(2, 6000)))

    def train_and_serialize(data):
        sparktree.train(data, "label", rule_set=True, **options).save(tmp_path, overwrite=True)
        return (tmp_path / "model.json").read_bytes()

    expected = train_and_serialize(table)
    assert len(json.loads(expected)["rules"]) > 3
    monkeypatch.setattr(local_dataset, "get_block_row_limit", lambda column_count: 777)
    assert train_and_serialize(table.take(np.random.default_rng(0).permutation(6000))) == expected
    if options.get("weight"):
        assert train_and_serialize(spark.createDataFrame(table).repartition(3)) == expected


@pytest.mark.parametrize("max_rules", [3, 10, 30])
def test_max_rules_gives_at_least_the_accuracy_of_a_tree_of_equal_size(max_rules):
    training_table, test_table = generate_table(20_000, seed=5), generate_table(20_000, seed=5, part=1)
    model = sparktree.train(training_table, "label", max_rules=max_rules)
    tree = sparktree.train(training_table, "label", max_leaves=max_rules + 1)
    assert (model.is_rule_set, len(model.rules())) == (True, max_rules + 1)
    assert model.evaluate(test_table).accuracy >= tree.evaluate(test_table).accuracy


@j48_corpus.requires_corpus
def test_corpus_c45_rule_sets_match_tree_accuracy_at_half_the_size():
    size_ratios, accuracy_differences = [], []
    for name in j48_corpus.NAMES:
        table, options = j48_corpus.read_dataset(name)
        if len(table) >= 200 and not name.startswith("edge-"):
            tree, rule_set = (
                sparktree.train(table, **options, algorithm="c45", folds=3, rule_set=is_rule_set)
                for is_rule_set in (False, True)
            )
            size_ratios.append(rule_set.n_leaves / tree.n_leaves)
            accuracy_differences.append(rule_set.metrics.accuracy - tree.metrics.accuracy)
    assert np.mean(size_ratios) <= 0.5
    assert np.mean(accuracy_differences) >= -2 * np.std(accuracy_differences) / len(accuracy_differences) ** 0.5


@j48_corpus.requires_corpus
def test_auto_rule_sets_are_as_accurate_as_c45_rule_sets_and_rank_better():
    differences = []
    for table, options in map(j48_corpus.read_dataset, ["credit-a", "segment", "soybean", "anneal-orig"]):
        auto, c45 = (
            sparktree.train(table, **options, max_rules=15, algorithm=algorithm, folds=3).metrics
            for algorithm in ("auto", "c45")
        )
        differences.append((auto.accuracy - c45.accuracy, auto.roc_auc - c45.roc_auc))
    accuracy_difference, auc_difference = np.mean(differences, axis=0)
    assert accuracy_difference > -0.005
    assert auc_difference > 0


def test_rules_rank_a_rare_class_that_no_rule_predicts():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.random(60_000), "z": rng.random(60_000), "noise": rng.random(60_000)})
    risk = 0.004 + 0.15 * (frame["x"] > 0.9) + 0.04 * (frame["z"] < 0.2)
    frame["y"] = rng.random(60_000) < risk
    model = sparktree.train(frame[:30_000], "y", rule_set=True)
    assert model.n_leaves <= 6
    assert set(model.rules()["prediction"]) == {False}
    assert model.evaluate(frame[30_000:]).roc_auc > roc_auc_score(frame["y"][30_000:], risk[30_000:]) - 0.02
    cost_sensitive_model = sparktree.train(frame[:30_000], "y", rule_set=True, costs={True: {False: 10}})
    assert (cost_sensitive_model.predict(frame)["prediction"] == (frame["x"] > 0.9)).mean() > 0.99


@pytest.mark.portable
def test_every_type_is_saved_loaded_and_scored_on_spark(spark, tmp_path):
    table = generate_typed_table()
    model = sparktree.train(table, "y", rule_set=True)
    model.save(tmp_path)
    loaded = sparktree.load(tmp_path)
    assert (loaded.fingerprint, loaded.rules_text(), str(loaded)) == (model.fingerprint, model.rules_text(), str(model))
    assert loaded.evaluate(table).accuracy == 1
    predictions = (
        loaded.predict(to_spark(spark, table), explain=True).select("y", "prediction", "rule_id", "rule").toPandas()
    )
    assert predictions["prediction"].equals(predictions["y"])
    assert predictions["rule"].tolist() == model.rules().set_index("rule_id")["rule"][predictions["rule_id"]].tolist()


def test_format_2_rule_set_loads():
    model = sparktree.load(ROOT / "tests" / "stored" / "format-2-rules.json")
    frame = pd.DataFrame({"age": [35, 35, 50, None], "kind": ["a", "new", "a", "a"]})
    assert model.predict(frame)["prediction"].tolist() == ["yes", "yes", "no", "no"]


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda rules: rules.pop(),
        lambda rules: rules.clear(),
        lambda rules: rules[0]["counts"].pop(),
        lambda rules: rules[0]["conditions"][0].update(attribute="height"),
        lambda rules: rules[0]["conditions"][0].update(upper=41.0),
        lambda rules: rules[0]["conditions"][1].update(values=["z"]),
    ],
)
def test_corrupt_rule_set_is_rejected(tmp_path, corrupt):
    document = json.loads((ROOT / "tests" / "stored" / "format-2-rules.json").read_bytes())
    corrupt(document["rules"])
    (tmp_path / "model.json").write_text(json.dumps(document))
    with pytest.raises(sparktree.StoreError, match=r"damaged \((?!it has been edited)"):
        sparktree.load(tmp_path)


def test_random_labels_give_only_the_default_rule_and_a_warning(caplog):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.choice(list("abc"), 500), "y": rng.random(500) < 0.3})
    model = sparktree.train(frame, "y", rule_set=True)
    assert model.rules()["rule"].tolist() == ["IF TRUE THEN y = false"]
    assert "only its default" in caplog.text
    assert not model.predict(frame)["prediction"].any()


def test_tune_selects_max_rules():
    model = sparktree.tune(generate_table(4000, seed=5), "label", grid={"w": [0], "max_rules": [1, 12]}, holdout=0.3)
    assert [candidate.mean_leaf_count for candidate in model.tuning.candidates] == [2, 13]
    assert (model.is_rule_set, model.options["max_rules"]) == (True, 12)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--max-rules", "0"], "'max_rules' cannot be '0'"),
        (["--max-rules", "many"], "'max_rules' cannot be 'many'"),
        (["--max-rules", "3", "--no-rule-set"], "Turn 'rule_set' on"),
        (["--rule-set", "--raising-rows", "5"], "Remove 'raising_rows'"),
    ],
)
def test_invalid_options_give_a_one_line_error(run_cli, flags, message):
    assert is_cli_error(run_cli("train", SALES, "--label", DEAL, "--out", "model", *flags), message)

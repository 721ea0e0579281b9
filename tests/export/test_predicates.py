"""On Spark, each row satisfies exactly one predicate in a default tree's rules.parquet: that of its `rule_id`."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import sparktree
from tests.support.agreement_cases import add_missing_values, build_probe_rows, generate_auto_rows
from tests.support.missing_branches import ALL_COMBINATIONS, build_tree_model
from tests.support.recipe_table import OPTIONS, RECIPE, generate_raw_rows
from tests.support.typed_table import to_spark

CASE_COUNT = 15


def generate_cases():
    """Yield default trees, each with rows that have nulls, NaN, unseen values and numbers next to its thresholds."""
    yield build_tree_model(), ALL_COMBINATIONS
    for seed in range(CASE_COUNT):
        rows, options = generate_auto_rows(seed, can_blend=False)
        model = sparktree.train(rows, **options, max_depth=5)
        yield model, build_probe_rows(model, rows, seed)
    # Spark looks up a long IN list in a hash set, in which -0.0 can differ from 0.0.
    rows = pa.table({"code": np.arange(300.0) % 30, "y": np.arange(300) % 30 < 12})
    model = sparktree.train(rows, "y", categories="code", group_values=True)
    yield model, pa.table({"code": [0.0, -0.0, 20.0, 0.5, np.nan, None]})
    rows = pa.table(generate_raw_rows(1, 300).replace({"job": {"j3": "new"}, "city": {"Rome": "china"}}))
    unfilled_recipe = {
        name: {step: value for step, value in steps.items() if not step.startswith("fill")}
        for name, steps in RECIPE.items()
    }
    for recipe in (RECIPE, unfilled_recipe):
        model = sparktree.train(generate_raw_rows(0), **OPTIONS | {"prepare": recipe}, prune="none", min_cases=40)
        yield model, add_missing_values(rows)


def select_matching_rule_ids(frame, rules):
    """Return a DataFrame with the `case` and `row` of `frame`, and the ids of all `rules` whose predicate holds."""
    matches = ", ".join(f"IF({rule['predicate']}, '{rule['rule_id']}', NULL)" for rule in rules)
    # A lambda is interpreted, which saves compiling an expression that only a few hundred rows evaluate.
    return frame.selectExpr("case", "row", f"transform(array(0), unused -> array_compact(array({matches})))[0] AS ids")


def test_each_row_satisfies_only_the_predicate_of_its_rule(spark, tmp_path):
    selected, expected, operators = None, {}, set()
    for case_index, (model, rows) in enumerate(generate_cases()):
        model.save(tmp_path / str(case_index))
        rules = pq.read_table(tmp_path / str(case_index) / "rules.parquet").to_pylist()
        operators |= {condition["operator"] for rule in rules for condition in rule["conditions"]}
        rule_ids = model.predict(rows)["rule_id"].to_pylist()
        expected |= {(case_index, row_index): [rule_id] for row_index, rule_id in enumerate(rule_ids)}
        rows = rows.append_column("case", pa.repeat(case_index, len(rows))).append_column("row", [np.arange(len(rows))])
        matches = select_matching_rule_ids(to_spark(spark, rows), rules)
        selected = selected.union(matches) if selected else matches
    assert operators == {"range", "in", "not in", "is missing", "is not missing"}
    assert {(row["case"], row["row"]): row["ids"] for row in selected.collect()} == expected

"""A rule selects the rows that DuckDB selects for its `when`."""

import datetime as dt
import random
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import sparktree
from tests.support.exports import SLOW_ENGINES, open_engine
from tests.support.rule_files import (
    evaluate_in_duckdb,
    get_flags,
    get_predictions,
    refit_text,
    select_in_duckdb,
    write_rule_file,
)

MOMENTS = [dt.datetime(2024, 3, 9, 23, 30), dt.datetime(2024, 3, 10), dt.datetime(2024, 3, 10, 0, 0, 0, 1)]
MOMENT_LITERALS = ["TIMESTAMP '2024-03-10 00:00:00'", "'2024-03-09 23:30:00'", "DATE '2024-03-10'"]
LARGE = 2**62

# By column: its type, its values, of which the counted rows lack the last, and the literals that it is compared with.
COLUMNS = {
    "n": (pa.int32(), [-3, 0, 1, 2, 5, 6, 4], ["-3", "0", "1", "2", "2.5", "4", "5", "5.0", "1e0"]),
    "x": (
        pa.float64(),
        [-0.0, 0.1, 5, np.nextafter(5, 0), 1e30, np.nextafter(5, 6)],
        ["0", "0.1", "5", "-1.5", "1e30"],
    ),
    "single": (pa.float32(), [0.1, 0.7, 0.3, 2, 0.70000005], ["0.1", "0.7", "0.3", "2", "0.1e0", "0.7e0"]),
    "long": (pa.int64(), [7, LARGE - 1, LARGE, LARGE + 2, LARGE + 1], ["7", str(LARGE), str(LARGE + 1), str(-LARGE)]),
    "money": (
        pa.decimal128(10, 2),
        list(map(Decimal, ["0.35", "0.36", "2.00", "0.57"])),
        ["0.35", "0.355", "2", "0.57"],
    ),
    "day": (
        pa.date32(),
        [dt.date(1969, 12, 31), dt.date(2024, 2, 29), dt.date(2024, 3, 1)],
        ["DATE '2024-02-29'", "'2024-03-01'", "'1969-12-31'::date"],
    ),
    "clock": (pa.timestamp("us"), MOMENTS, MOMENT_LITERALS),
    "moment": (pa.timestamp("us", "UTC"), MOMENTS, [*MOMENT_LITERALS, "TIMESTAMPTZ '2024-03-10 08:00:00+08:00'"]),
    "loan type": (
        pa.string(),
        ["card", "it's", "", "北京", "a\\b", "x AND y", "new"],
        ["'card'", "'it''s'", "''", "'北京'", "'a\\b'", "'x AND y'", "'new'", "'none'"],
    ),
    "flag": (pa.bool_(), [True, False, True], ["TRUE", "false"]),
}
DATE_PARTS = [
    "month(day)",
    "isodow(day)",
    "hour(clock)",
    "EXTRACT(HOUR FROM moment)",
    "isodow(moment AT TIME ZONE 'Asia/Tokyo')",
]


def generate_rows(seed, has_later_values, row_count=300):
    rng = random.Random(seed)
    columns = {
        name: pa.array(rng.choices([None, *(values if has_later_values else values[:-1])], k=row_count), arrow_type)
        for name, (arrow_type, values, _) in COLUMNS.items()
    }
    return pa.table(columns | {"y": rng.choices(["good", "bad", "late"], k=row_count)})


COUNTED_ROWS, LATER_ROWS = generate_rows(0, False), generate_rows(1, True)


def generate_comparison(rng, names):
    name = rng.choice(names)
    operand, literals = f'"{name}"' if " " in name else rng.choice([name, name.upper()]), COLUMNS[name][2]
    if rng.random() < 0.08:
        operand, literals = rng.choice(DATE_PARTS), ["0", "2", "3", "4", "7"]
    first, second, negation = rng.choice(literals), rng.choice([*literals, "NULL"]), rng.choice(["", "NOT "])
    operator = rng.choice(["=", "<>", "!="] + ([] if name in ("loan type", "flag") else ["<", "<=", ">", ">="] * 2))
    forms = [
        *[f"{operand} {operator} {first}"] * 3,
        f"{second} {operator} {operand}",
        f"{operand} {negation}IN ({first}, {second})",
        f"{operand} IS {negation}NULL",
        f"({operand} IS {negation}DISTINCT FROM {second})",
    ]
    if name not in ("loan type", "flag"):
        forms.append(f"{operand} {negation}BETWEEN {first} AND {second}")
    if operand.lower() in ("flag", "n"):
        forms += [operand, f"{operand} IS {negation}{rng.choice(['TRUE', 'FALSE'])}"]
    return rng.choice(forms)


def generate_condition(rng, names, depth):
    if not depth or rng.random() < 0.2:
        return generate_comparison(rng, names)
    first, second, third = (generate_condition(rng, names, depth - 1) for _ in range(3))
    return rng.choice(
        [
            f"{first} AND {second}",
            f"({first} OR {second}) and {third}",
            f"{first} or {second}",
            f"NOT ({first})",
            f"NOT ({first} AND {second})",
            f"(({first}) IS NOT TRUE)",
        ]
    )


def refit_random_rules(seed, directory):
    """Return the model of four random rules with alternating classes, and the SQL expression of their prediction."""
    rng = random.Random(seed)
    conditions = [generate_condition(rng, rng.sample(list(COLUMNS), rng.choice([1, 3])), 2) for _ in range(4)]
    classes = ["bad", "late"] * 2
    clauses = " ".join(f"WHEN {when} THEN '{then}'" for when, then in zip(conditions, classes, strict=True))
    return sparktree.refit(
        write_rule_file(directory, *conditions, then=classes), COUNTED_ROWS
    ), f"CASE {clauses} ELSE 'good' END"


@pytest.mark.parametrize("seed", [*range(30), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(30, 60))])
def test_random_rules_predict_as_duckdb_does_on_later_rows(seed, tmp_path):
    model, sql = refit_random_rules(seed, tmp_path)
    assert get_predictions(model, LATER_ROWS) == evaluate_in_duckdb(sql, LATER_ROWS), sql
    supports = model.rules().groupby("prediction")["support"].sum()
    assert supports[supports > 0].to_dict() == pd.Series(evaluate_in_duckdb(sql, COUNTED_ROWS)).value_counts().to_dict()


@pytest.mark.parametrize("seed", range(60, 68))
def test_random_rules_keep_their_ids_when_saved_or_exported(seed, tmp_path):
    model, _ = refit_random_rules(seed, tmp_path)
    model.save(tmp_path / "model")
    loaded = sparktree.load(tmp_path / "model")
    for copy in (loaded, refit_text(loaded.export("toml"), COUNTED_ROWS, tmp_path)):
        assert list(copy.rules()["rule"]) == list(model.rules()["rule"])
        assert get_predictions(copy, LATER_ROWS, "rule_id") == get_predictions(model, LATER_ROWS, "rule_id")


@pytest.mark.parametrize(
    "engine_name", ["python", "duckdb", pytest.param("spark", marks=pytest.mark.slow), *SLOW_ENGINES[:2]]
)
def test_exports_of_random_rules_agree_with_predict(engine_name, request, tmp_path):
    with open_engine(engine_name, request) as engine:
        for seed in range(100, 103 if engine_name == "spark" else 108):
            engine.assert_agrees(refit_random_rules(seed, tmp_path)[0], LATER_ROWS)


@pytest.mark.parametrize(
    ("when", "expected_texts"),
    [
        ("x >= 5", ["x >= 5"]),
        ("5 > x", ["x < 5"]),
        ("NOT x <= -1.5", ["x > -1.5"]),
        ("x BETWEEN 0.1 AND 5 AND x < 9", ["0.1 <= x <= 5"]),
        ("x > 0 AND x < 5", ["0 < x < 5"]),
        ("single <= 0.1 AND single >= -0.1", ["-0.1 <= single <= 0.1"]),
        (f"long >= {LARGE + 1}", [f"long >= {LARGE + 1}"]),
        ("day < '2024-03-01'", ["day < 2024-03-01"]),
        ("n = 2 OR n = 1", ["n in (1, 2)"]),
        ("n <> 3", ["n not in (3)"]),
        ("NOT flag", ["flag = false"]),
        ("n > 1 AND (`LOAN TYPE` = 'card' OR `loan type` IS NULL)", ["n > 1 AND (loan type = card or missing)"]),
        ("n NOT BETWEEN 1 AND 2", ["n < 1", "n > 2"]),
        ("n > 1 OR x > 1 -- AND flag", ["n > 1", "x > 1"]),
    ],
)
def test_rules_print_as_written(when, expected_texts, tmp_path):
    model = sparktree.refit(write_rule_file(tmp_path, when), COUNTED_ROWS)
    assert list(model.rules()["rule"])[:-1] == [f"IF {text} THEN y = bad" for text in expected_texts]


def test_inclusive_bound_is_written_unchanged_in_the_rule_table_and_the_sql(tmp_path):
    model = sparktree.refit(write_rule_file(tmp_path, "x >= 5 AND x < 7.5"), COUNTED_ROWS)
    rule = model.rules().iloc[0]
    assert rule["predicate"] == "`x` >= 5.0D AND `x` < 7.5D"
    assert [rule["conditions"][0][key] for key in ("operator", "lower", "upper")] == ["range [)", 5, 7.5]
    assert '"x" >= 5.0e0 AND "x" < 7.5e0' in model.export("sql", dialect="duckdb")


def test_strict_and_inclusive_bounds_have_different_ids(tmp_path):
    model = sparktree.refit(write_rule_file(tmp_path, "x > 5", "x >= 5", "x < 5", "x <= 5"), COUNTED_ROWS)
    assert model.rules()["rule_id"].nunique() == 5


def test_nan_is_missing(tmp_path):
    rows = pa.table({"x": [1.0, np.nan, 9.0], "y": ["good", "bad", "good"]})
    assert get_flags(sparktree.refit(write_rule_file(tmp_path, "x > 5"), rows), rows) == [False, False, True]
    assert get_flags(sparktree.refit(write_rule_file(tmp_path, "x IS NULL"), rows), rows) == [False, True, False]


@pytest.mark.parametrize(
    ("when", "expected_flags"),
    [
        ("opened >= '2024-02-01'", [False, True, False]),
        ("month(opened) = 1", [True, False, False]),
        ("amount > 100", [True, False, False]),
        ("zip IN ('02134', 'K1A')", [True, False, False]),
        ("code = '1' OR code = 'A'", [True, False, False]),
        ("empty > 5 OR empty IS NULL", [True, True, True]),
    ],
)
@pytest.mark.parametrize("is_file", [False, True], ids=["DataFrame of text", "CSV"])
def test_text_columns_get_the_type_that_their_comparisons_need(when, expected_flags, is_file, tmp_path):
    rows = pd.DataFrame(
        {
            "opened": ["2024-01-31", "2024-02-01", None],
            "amount": ["$1,200.50", "$90.00", None],
            "zip": ["02134", "2134", None],
            "code": ["1", "2", "3"],
            "empty": [None] * 3,
            "y": ["bad", "good", "good"],
        }
    )
    rows.to_csv(tmp_path / "rows.csv", index=False)
    model = sparktree.refit(write_rule_file(tmp_path, when), tmp_path / "rows.csv" if is_file else rows)
    assert get_flags(model, rows) == expected_flags


def test_long_list_of_ors_is_one_rule(tmp_path):
    when = " OR ".join(f"n = {value}" for value in range(2, 1500))
    model = sparktree.refit(write_rule_file(tmp_path, when), COUNTED_ROWS)
    assert model.n_leaves == 2
    assert get_flags(model, LATER_ROWS) == select_in_duckdb("n >= 2", LATER_ROWS)

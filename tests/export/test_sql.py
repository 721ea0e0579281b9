"""The SQL export's table names, dialects and limits."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
import sqlglot
from sqlglot import exp

import sparktree
from benchmarks.generate import generate_table
from sparktree.export import sql_limits
from sparktree.export.sql_limits import LIMITS_BY_DIALECT, SqlLimits
from sparktree.model.schema import Column
from tests.support.agreement_cases import SPECIAL_COLUMNS, add_missing_values
from tests.support.docs import get_code_blocks
from tests.support.environment import ROOT
from tests.support.exports import SLOW_ENGINES, DuckDB, open_engine, train_chain_tree
from tests.support.missing_branches import build_tree_model
from tests.support.recipe_table import OPTIONS, generate_raw_rows

PARSE_ONLY_DIALECTS = ["athena", "bigquery", "databricks", "redshift", "snowflake", "trino"]


@pytest.fixture(params=["duckdb", "spark", *SLOW_ENGINES])
def engine(request):
    with open_engine(request.param, request) as engine:
        yield engine


@pytest.fixture(scope="module")
def transformed_models():
    return [
        sparktree.train(generate_raw_rows(0), **OPTIONS, **options)
        for options in ({"max_leaves": 24}, {"max_rules": 12}, {"max_leaves": 24, "algorithm": "c45"})
    ]


@pytest.mark.parametrize(
    ("table", "name"),
    [
        ("Order", "order"),
        ('"a.b ""c"""', 'a.b "c"'),
        ("`A``b`", "A`b"),
        ("t; DROP TABLE t --", "t; DROP TABLE t --"),
        ("${x}", "${x}"),
    ],
)
def test_table_name_is_quoted(engine, table, name):
    name = table if (engine.dialect, table) == ("clickhouse", "Order") else name  # ClickHouse never folds case
    rows = pa.table({"x": [1, 1, 2, 2], "y": list("aabb")})
    sql = sparktree.train(rows, "y").export("sql", dialect=engine.dialect, table=table)
    assert list(engine.run_query(sql, rows, name)["prediction"]) == list("aabb")


def test_a_dotted_table_is_in_its_schema(model, sales):
    connection = DuckDB().connection
    connection.execute("CREATE SCHEMA risk; CREATE TABLE risk.cases AS FROM sales")
    scored = connection.sql(model.export("sql", dialect="duckdb", table="risk.cases")).df()
    assert scored["prediction"].tolist() == sales[model.label].tolist()


@pytest.mark.parametrize("dialect", ["spark", "duckdb", "postgresql", "clickhouse", *PARSE_ONLY_DIALECTS])
def test_each_dialect_parses_as_one_select(dialect, transformed_models):
    rows = pa.table({"".join(SPECIAL_COLUMNS): SPECIAL_COLUMNS * 2, "y": SPECIAL_COLUMNS * 2})
    special_character_model = sparktree.train(rows, "y", algorithm="id3", class_weight="balanced")
    for model in [*transformed_models, special_character_model, build_tree_model()]:
        sql = model.export("sql", dialect=dialect, table="risk.cases")
        (select,) = sqlglot.parse(sql, "postgres" if dialect == "postgresql" else dialect)
        assert isinstance(select, exp.Select)
        output_names = ["prediction", "rule_id", *["positive_probability"] * (len(model.classes) == 2)]
        assert select.named_selects[-len(output_names) :] == output_names
        assert [(table.db.lower(), table.name.lower()) for table in select.find_all(exp.Table)] == [("risk", "cases")]


@pytest.mark.parametrize("rule_set", [False, True])
def test_default_tree_and_rule_set_are_a_plain_case_per_output(rule_set):
    rows = pa.table({"age": [20, 30, 40, 50, None] * 20, "y": list("aabbb") * 20})
    select = sqlglot.parse_one(sparktree.train(rows, "y", rule_set=rule_set).export("sql"), "spark")
    assert [type(column.unalias()) for column in select.selects] == [exp.Star, exp.Case, exp.Case, exp.Case]
    assert not select.find(exp.Subquery)


def test_else_takes_nulls_and_continues_the_same_case():
    select = sqlglot.parse_one(train_chain_tree(3, missing_branch=1)[0].export("sql", dialect="duckdb"), "duckdb")
    assert [clause.this.sql() for clause in select.selects[2].this.args["ifs"]] == [
        f'"x" <= {threshold}.0e0' for threshold in range(3)
    ]


@pytest.mark.parametrize("classes", [("a", "b"), ("a", "b", "c")], ids=["2 classes", "3 classes"])
def test_default_tree_sql_is_at_most_a_fifth_of_a_blended_tree_sql(classes):
    rows = generate_table(2000, seed=1, classes=classes, missing=0.1)
    plain, blended = (
        sparktree.train(rows, "label", algorithm=algorithm, max_leaves=32, prune="none")
        for algorithm in ("auto", "c45")
    )
    assert plain.n_leaves == blended.n_leaves == 32
    for dialect in ("spark", "duckdb", "postgres"):
        assert 5 * len(plain.export("sql", dialect=dialect)) <= len(blended.export("sql", dialect=dialect))


@pytest.mark.parametrize(
    ("labels", "options", "expected"),
    [
        ("aaaa" + "abbb", {}, [0, 3 / 4, 3 / 8]),
        ("aaaa" + "abbb", {"positive": "a"}, [1, 1 / 4, 5 / 8]),
        ("aaac" + "bbcc", {"positive": "c"}, [1 / 4, 2 / 4, 3 / 8]),
        ("aaac" + "bbcc", {}, None),
    ],
    ids=["rarer class", "named class", "named among three", "three classes"],
)
def test_positive_probability_is_the_rate_of_the_positive_class(labels, options, expected):
    model = sparktree.train(pa.table({"x": [1] * 4 + [2] * 4, "y": list(labels)}), "y", algorithm="id3", **options)
    assert model.n_leaves == 2
    assert DuckDB().score(model, pa.table({"x": [1, 2, None]})).get("positive_probability") == expected


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        (["x"], {"dialect": "duckbd"}, "Did you mean 'duckdb'?"),
        (["x"], {"table": "risk..cases"}, "Give a name such as risk.cases"),
        (["x"], {"table": '"cases'}, "Give a name such as risk.cases"),
        (["a\0"], {}, "Rename it"),
        (["Prediction"], {}, "adds a column prediction"),
        (["positive_probability"], {}, "adds a column positive_probability"),
        (["x", "X"], {"dialect": "duckdb"}, "'x' and 'X' have the same name"),
        (["x"], {"dialect": "postgres"}, "cannot hold the class"),
    ],
)
def test_unsupported_export_gives_a_one_line_error(columns, options, message):
    model = sparktree.train(pa.table({name: [1, 1, 2, 2] for name in columns} | {"y": list("aa\0\0")}), "y")
    with pytest.raises(sparktree.OptionError) as raised:
        model.export("sql", **options)
    assert message in str(raised.value)
    assert "\n" not in str(raised.value)


def train_nested_case_tree(depth):
    """Return `train_chain_tree` with an attribute per level, so that each split sends its missing values to a leaf."""
    model, rows = train_chain_tree(depth, missing_branch=0)
    tree, names = model._classifier, [f"x{level}" for level in range(depth)]
    schema = replace(tree.schema, attributes=tuple(Column(name, "float64") for name in names))
    attribute = np.where(tree.is_leaf, tree.attribute, np.arange(len(tree.attribute)) // 2).astype(np.int32)
    return sparktree.Model(replace(tree, schema=schema, attribute=attribute), {}), pa.table(
        dict.fromkeys(names, rows["x"][::7])
    )


def test_the_size_is_linear_in_the_depth():
    shallow_count, deep_count = (
        train_chain_tree(depth)[0].export("sql", dialect="duckdb").count("WHEN") for depth in (50, 100)
    )
    assert deep_count < 2.1 * shallow_count


def test_tree_at_the_depth_limit_runs_and_a_deeper_one_is_rejected(engine):
    depth = LIMITS_BY_DIALECT[engine.dialect].depth
    engine.assert_agrees(*train_chain_tree(depth))
    for excess_depth in (depth + 1, 3000):
        with pytest.raises(sparktree.OptionError, match=r"too deep.*'max_leaves'"):
            train_chain_tree(excess_depth)[0].export("sql", dialect=engine.dialect)


def test_depth_of_a_plain_case_counts_only_nested_cases(engine):
    # ELSE takes the missing branch. Branch 1 is the rest of the chain, so the whole chain is one CASE.
    engine.assert_agrees(*train_chain_tree(LIMITS_BY_DIALECT[engine.dialect].depth + 1, missing_branch=1))


@pytest.mark.slow
def test_plain_case_at_the_depth_limit_runs_and_a_deeper_one_is_rejected(engine):
    depth = LIMITS_BY_DIALECT[engine.dialect].depth
    engine.assert_agrees(*train_nested_case_tree(depth))
    with pytest.raises(sparktree.OptionError, match=r"too deep.*'max_leaves'"):
        train_nested_case_tree(depth + 1)[0].export("sql", dialect=engine.dialect)


def test_split_with_thousands_of_branches_runs():
    values = np.arange(8000) // 4
    rows = pa.table({"v": values.astype(str), "x": np.arange(8000) % 2, "y": (values + np.arange(8000)) % 2})
    rows = rows.set_column(2, "y", pa.array(np.where(values % 2, rows["y"], values % 3 == 0)))
    model = sparktree.train(rows, "y", algorithm="id3", categories={"v": []})
    assert (model.to_dict()["attribute"], model.n_leaves) == ("v", 3000)
    DuckDB().assert_agrees(model, pa.table({"v": [None, None, "1", "1998", "new"], "x": [None, 1, None, 0, 0]}))


def test_oversized_model_error_names_its_size_option(transformed_models, monkeypatch):
    for model, option in zip(transformed_models, ["max_leaves", "max_rules", "max_leaves"], strict=True):
        for comparison_limit in (1, 2 * len(model.rules())):
            monkeypatch.setitem(sql_limits.LIMITS_BY_DIALECT, "spark", SqlLimits(comparison_limit, 100))
            with pytest.raises(sparktree.OptionError, match=f"too large for spark.*'{option}'"):
                model.export("sql")


def test_class_limit_applies_only_to_a_blended_tree():
    rows = pa.table({"x": np.arange(903) // 3, "y": np.arange(903) // 3})
    with pytest.raises(sparktree.OptionError, match=r"300 classes, not 301.*fill='branch'"):
        sparktree.train(rows, "y", algorithm="c45").export("sql")
    model = sparktree.train(rows, "y", algorithm="c45", fill="branch")
    assert model.n_leaves > 1
    DuckDB().assert_agrees(model, add_missing_values(rows))


@pytest.mark.slow
def test_default_tree_of_thousands_of_leaves_runs(engine):
    model = sparktree.train(generate_table(20_000, seed=1), "label", prune="none", max_leaves=2000)
    assert model.n_leaves == 2000
    engine.assert_agrees(model, generate_table(300, seed=1, part=1, missing=0.05))


@pytest.mark.slow
def test_blended_tree_of_thousands_of_leaves_runs(engine):
    model = sparktree.train(generate_table(10_000, seed=1), "label", algorithm="c45", prune="none")
    assert model.n_leaves > 4000
    if engine.dialect == "clickhouse":
        with pytest.raises(sparktree.OptionError, match=r"too large for clickhouse.*'max_leaves'"):
            model.export("sql", dialect="clickhouse")
        return
    engine.assert_agrees(model, generate_table(300, seed=1, part=1, missing=0.05))


def test_saving_and_loading_need_no_sqlglot(model, tmp_path):
    model.save(tmp_path / "a")
    script = "import sys, sparktree; sparktree.load(sys.argv[1]).save(sys.argv[2]); sys.exit('sqlglot' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script, tmp_path / "a", tmp_path / "b"], cwd=ROOT).returncode == 0


def test_docs_example_runs_and_its_dialects_are_tested(monkeypatch):
    monkeypatch.chdir(ROOT)
    page = ROOT / "docs" / "sql.md"
    exec(get_code_blocks(page, "python")[0], variables := {})
    expected = variables["model"].predict(variables["sales"])["rule_id"].tolist()
    assert (variables["scored"]["rule_id"].tolist(), variables["answer"]["rule_id"]) == (expected, expected[0])
    assert ", ".join(f"`{dialect}`" for dialect in PARSE_ONLY_DIALECTS) in page.read_text()

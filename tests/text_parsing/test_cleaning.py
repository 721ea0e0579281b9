"""Text is typed and cleaned identically in a CSV file, in a table of strings, in predict and in every export."""

import datetime as dt
import unicodedata

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sparktree
from tests.support.exports import SLOW_ENGINES, open_engine
from tests.support.loans import generate_loans
from tests.support.typed_table import to_spark

# By column, texts in ascending order of value. The label alternates along that order.
NOTATIONS = {
    "integers": ["-3", "9", "10", "100"],
    "padded": [" 2", "10 ", "  11.5", "100"],
    "grouped": ["950", "1,200.5", "10,000", "1,234,567"],
    "decimal comma": ["0,5", "2,25", "10,75", "100"],
    "currency": ["($20)", "-$5", "$9.50", "$1,100"],
    "percent": ["2%", "9.5%", "10%", "100%"],
    "term": [" 6 months", " 36 months", " 60 Months", " 120 months"],
    "iso date": ["1969-12-31", "2024-01-09", "2024-01-10", "2024-10-01"],
    "day first": ["31/12/2023", "1/2/2024", "02/02/2024", "15/10/2024"],
    "month first": ["12/31/2023 9:30", "1/2/2024 10:15", "1/2/2024 10:16", "10/15/2024 0:00"],
    "year first": ["2023/12/31", "2024/1/9", "2024/1/10", "2024/10/01"],
    "boolean": ["False", "TRUE"],
}


@pytest.fixture(params=["python", "duckdb", "spark", *SLOW_ENGINES])
def engine(request):
    with open_engine(request.param, request) as engine:
        yield engine


def generate_notation_table():
    """Return a table whose column `which` names the column that determines the label. The others are missing."""
    pairs = [(name, index) for name, texts in NOTATIONS.items() for index in range(len(texts))]
    null_tokens = ["NA", "", None, " ? "]
    columns = {
        name: [texts[index] if label_column == name else null_tokens[index] for label_column, index in pairs]
        for name, texts in NOTATIONS.items()
    }
    return pa.table({**columns, "which": [name for name, _ in pairs], "y": [index % 2 for _, index in pairs]})


def get_tested_names(model):
    return {condition["attribute"] for conditions in model.rules()["conditions"] for condition in conditions}


def score_file(run_cli, model, path, tmp_path):
    model.save(tmp_path / "model", overwrite=True)
    assert run_cli("predict", tmp_path / "model", path, "--out", tmp_path / "scores", "--overwrite")[0] == 0
    return pq.read_table(tmp_path / "scores").select(["prediction", "rule_id"])


def score_table(model, table):
    return model.predict(table).select(["prediction", "rule_id"])


def generate_loans_with_repeated_numbers():
    loans = generate_loans()
    loans["status"] = np.where((loans["age"] > 50) & (loans["status"] == "bad"), "bad", "good")
    return loans.assign(amount=loans["amount"].round(-1))


def test_pandas_strings_train_the_same_model_as_typed_columns():
    loans = generate_loans_with_repeated_numbers()
    expected = sparktree.train(loans, "status")
    assert get_tested_names(expected) >= {"age", "amount"}
    assert sparktree.train(loans.astype(str), "status").fingerprint == expected.fingerprint


@pytest.mark.portable
def test_spark_string_columns_train_the_same_model_as_the_csv_file(spark, tmp_path):
    generate_loans_with_repeated_numbers().to_csv(tmp_path / "loans.csv", index=False)
    strings = spark.read.csv(str(tmp_path / "loans.csv"), header=True).repartition(3)
    expected = sparktree.train(tmp_path / "loans.csv", "status")
    assert sparktree.train(strings, "status").fingerprint == expected.fingerprint


@pytest.mark.parametrize("name", NOTATIONS)
def test_strings_in_each_notation_are_typed_as_in_a_csv_file(name, tmp_path):
    texts = NOTATIONS[name]
    rows = pd.DataFrame({"x": [*texts, "NA"] * 5, "y": [*(i >= len(texts) // 2 for i in range(len(texts))), None] * 5})
    rows.to_csv(tmp_path / "rows.csv", index=False)
    model = sparktree.train(rows, "y")
    assert model.n_leaves == 2
    assert model.fingerprint == sparktree.train(tmp_path / "rows.csv", "y").fingerprint
    assert list(model.predict(rows)["prediction"][: len(texts)]) == list(rows["y"][: len(texts)])


def test_codes_counts_and_declared_categories_stay_nominal():
    rows = pd.DataFrame({"zip": ["02134", "10001"] * 4, "children": ["0", "1", "2", "3+"] * 2, "grade": ["1", "2"] * 4})
    model = sparktree.train(rows.assign(y=["a", "b"] * 4), "y", categories="grade")
    assert model.prepare(rows).equals(rows)


def test_few_distinct_integer_strings_are_nominal_only_in_a_typed_table():
    rows = pd.DataFrame({"grade": ["1", "2", "3", "4"] * 4, "y": [0, 0, 1, 1] * 4})
    assert "grade = 2" in sparktree.train(rows, "y", algorithm="c45").rules_text()
    assert "grade <= 2" in sparktree.train(rows.astype(str), "y").rules_text()


def test_numeric_strings_with_one_word_are_rejected_as_in_a_csv_file():
    loans = generate_loans(500).astype(str)
    loans.loc[7, "age"] = "unknown"
    with pytest.raises(sparktree.DataError, match=r"'age'.*'unknown'.*'categories'"):
        sparktree.train(loans, "status")


def test_quoted_numbers_in_json_lines_are_numbers_unless_declared_as_text(tmp_path):
    loans = generate_loans(500)[["age"]].assign(y=lambda rows: rows["age"] > 40)
    loans.astype({"age": str}).to_json(tmp_path / "rows.jsonl", orient="records", lines=True)
    assert "age <= 40" in sparktree.train(tmp_path / "rows.jsonl", "y").rules_text()
    assert "age in (18, 19, " in sparktree.train(tmp_path / "rows.jsonl", "y", types={"age": "text"}).rules_text()


@pytest.mark.parametrize("trained_on", ["strings", "csv"])
def test_exports_read_every_notation(engine, trained_on, tmp_path):
    rows = generate_notation_table()
    rows.to_pandas().to_csv(tmp_path / "rows.csv", index=False)
    fill_options = {name: {"fill": "most_common"} for name in NOTATIONS}
    data = rows if trained_on == "strings" else tmp_path / "rows.csv"
    model = sparktree.train(data, "y", algorithm="id3", keep="which", prepare=fill_options)
    assert get_tested_names(model) >= set(NOTATIONS)
    assert model.predict(rows)["prediction"].equals(rows["y"])
    if engine.dialect != "sqlite":
        engine.assert_agrees(model, rows)
    elif trained_on == "strings":
        with pytest.raises(sparktree.OptionError, match="cannot reject text"):
            model.export("sql", dialect="sqlite")


@pytest.fixture
def raw_file(tmp_path):
    """A model, its CSV training file with missing-value sentinels and padding, and the file's uncleaned table."""
    rng, loans = np.random.default_rng(1), generate_loans(1500)
    loans["city"] = loans["city"].replace({"Lima": unicodedata.normalize("NFD", "León")})
    loans["day"] = [dt.date(2024, 1, 1) + dt.timedelta(int(days)) for days in rng.integers(300, size=len(loans))]
    score = 2 * (loans["amount"] > 600) + (loans["age"] > 50) + loans["city"].isin(["Oslo", "Rome"])
    loans["status"] = np.where(score + (loans["day"] > dt.date(2024, 6, 1)) > 2, " bad", "good ")
    sentinels = {"amount": -999.0, "age": -999, "city": "-999", "day": dt.date(1900, 1, 1)}
    for name, sentinel in sentinels.items():
        loans.loc[rng.random(len(loans)) < 0.1, name] = sentinel
    loans["city"] = [rng.choice(["{}", " {}", "{}  ", "\t{}\xa0", " "]).format(city) for city in loans["city"]]
    loans.to_csv(tmp_path / "loans.csv", index=False)
    model = sparktree.train(tmp_path / "loans.csv", "status", missing=["-999", "1900-01-01"], min_cases=15)
    assert get_tested_names(model) == set(sentinels)
    return model, tmp_path / "loans.csv", pa.Table.from_pandas(loans).cast(pa.table(loans).schema.remove_metadata())


def test_numeric_missing_value_matches_in_any_notation(tmp_path):
    (tmp_path / "rows.csv").write_text("x,y\n" + "1.5,a\n2.5,b\n-999.0,b\n-999,b\n-9.99e2,b\n" * 4)
    profile = sparktree.profile(tmp_path / "rows.csv", "y", missing="-999")
    assert profile["missing"][0] == pytest.approx(0.6)


def test_raw_values_score_identically_from_csv_parquet_and_pandas(raw_file, run_cli, tmp_path):
    model, path, raw_rows = raw_file
    expected = score_file(run_cli, model, path, tmp_path)
    pq.write_table(raw_rows, tmp_path / "loans.parquet")
    assert score_file(run_cli, model, tmp_path / "loans.parquet", tmp_path) == expected
    loaded = sparktree.load(tmp_path / "model")
    assert score_table(loaded, raw_rows) == expected
    for dtype in (None, str):
        scored = loaded.predict(pd.read_csv(path, dtype=dtype, keep_default_na=False))
        assert list(scored["rule_id"]) == expected["rule_id"].to_pylist()
    assert loaded.evaluate(raw_rows).confusion == model.evaluate(path).confusion


def test_exports_score_raw_values_as_predict_scores_the_csv_file(raw_file, engine, run_cli, tmp_path):
    model, path, raw_rows = raw_file
    engine.assert_agrees(model, raw_rows)
    assert score_table(model, raw_rows) == score_file(run_cli, model, path, tmp_path)


def test_predicates_select_the_raw_rows_of_their_rules(raw_file, spark):
    _, path, raw_rows = raw_file
    model = sparktree.train(path, "status", missing=["-999", "1900-01-01"], fill="most_common", max_leaves=10)
    rules = model.rules()
    matches = to_spark(spark, raw_rows).selectExpr(*(f"count_if({predicate})" for predicate in rules["predicate"]))
    assert list(matches.first()) == list(rules["support"])


def test_model_trained_on_padded_strings_scores_their_csv_file(run_cli, tmp_path):
    (tmp_path / "rows.csv").write_text("age,job,y\n" + "30, Private, a\n30, State, b\n" * 5)
    model = sparktree.train(pd.read_csv(tmp_path / "rows.csv"), "y")
    assert score_file(run_cli, model, tmp_path / "rows.csv", tmp_path)["prediction"].to_pylist() == [" a", " b"] * 5
    assert model.evaluate(tmp_path / "rows.csv").accuracy == 1

"""Stored files hold no value of a column that no rule tests, and no literal of `where`."""

import json
import logging

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import sparktree
from sparktree.model.redaction import redact_where
from tests.support.loans import generate_loans

TEXT_MARKER, NUMBER_MARKER, WHERE_MARKER = "zqmarker", "7319", "zqwhere"
WHERE = f"city != '{WHERE_MARKER}' AND age != 91{NUMBER_MARKER}"
FITTED_STEPS = {"segment": {"rare": 0.2}, "balance": {"bands": 3}, "ticket": {"fill": "median"}}


def generate_marked_loans(row_count=1200):
    """Only `amount` decides the label. Every value of the added columns holds a marker."""
    loans, rng = generate_loans(row_count), np.random.default_rng(2)
    loans["status"] = np.where(loans["amount"] > 600, "bad", "good")
    customers = rng.integers(row_count // 3, size=row_count)
    return loans.assign(
        email=[f"{TEXT_MARKER}{customer}@corp.example" for customer in customers],
        segment=rng.choice([f"{TEXT_MARKER}-{name}" for name in "aabcA"], row_count),
        balance=int(f"{NUMBER_MARKER}0000") + rng.integers(100, size=row_count),
        ticket=int(f"{NUMBER_MARKER}{'0' * 14}") + rng.integers(5, size=row_count),
    )


def read_all_text(directory):
    """Return the content of every file under `directory`, with Parquet files decoded."""
    texts = {}
    for path in filter(lambda path: path.is_file(), directory.rglob("*")):
        table = pq.read_table(path) if path.suffix == ".parquet" else None
        content = path.read_bytes().decode(errors="replace") if table is None else f"{table.schema}{table.to_pydict()}"
        texts[str(path.relative_to(directory))] = content
    return texts


def find_markers(texts):
    markers = (TEXT_MARKER, WHERE_MARKER, f"91{NUMBER_MARKER}", f"{NUMBER_MARKER}0000")
    return [(name, marker) for name, text in texts.items() for marker in markers if marker in text]


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ("email != 'bob@corp.com' AND id<>12345L", "email != ? AND id<>?"),
        ('x IN (1.5e3, -7BD, 0x1F, "quoted") -- ask Bob', "x IN (?, -?, ?, ?)"),
        ("`day 1` >= DATE '2024-01-01' /* Bob */ AND y IS NOT NULL", "`day 1` >= DATE ? AND y IS NOT NULL"),
        ("name = 'unclosed", "?"),
        (None, None),
    ],
)
def test_literals_and_comments_of_where_are_masked(where, expected):
    assert redact_where(where) == expected
    assert redact_where(expected) == expected


@pytest.mark.parametrize("command", ["train", "tune", "retrain"])
def test_no_file_or_log_holds_a_marker(command, run_cli, tmp_path):
    generate_marked_loans().to_csv(tmp_path / "loans.csv", index=False)
    output_directory = tmp_path / "output"
    steps = [
        f"--prepare={name}.{step}={value}" for name, entries in FITTED_STEPS.items() for step, value in entries.items()
    ]
    arguments = [command, "loans.csv", "--label=status", "--where", WHERE, "--fill=most_common", "--verbose", "--json"]
    destination = {
        "train": ["--out", output_directory / "model", "--holdout=0.25", "--overwrite"],
        "tune": ["--out", output_directory / "model", "--grid=w=-0.5", "--overwrite"],
        "retrain": ["--store", output_directory / "model", "--result", output_directory / "result.json"],
    }[command]
    outcomes = [run_cli(*arguments, *destination, *extra) for extra in ([], steps)]
    texts = read_all_text(output_directory)
    for export_format in ("sql", "python", "text", "csv", "json", "dot", "html"):
        outcomes.append(run_cli("export", output_directory / "model", "--format", export_format))
    outcomes.append(run_cli("show", output_directory / "model", "--recipe", "--json"))
    assert {exit_code for exit_code, _, _ in outcomes} == {0}
    assert any(name.endswith("model.json") for name in texts)
    assert find_markers(texts | {index: stdout + stderr for index, (_, stdout, stderr) in enumerate(outcomes)}) == []


def test_the_error_for_a_ragged_row_does_not_quote_the_row(run_cli, tmp_path):
    (tmp_path / "loans.csv").write_text(generate_marked_loans(30).to_csv(index=False) + f"{TEXT_MARKER},1\n")
    exit_code, _, stderr = run_cli("train", "loans.csv", "--label=status", "--out=model")
    assert (exit_code, "Line 32" in stderr, TEXT_MARKER in stderr) == (1, True, False)


def test_a_saved_pipeline_stage_holds_no_marker(spark, tmp_path):
    from pyspark.ml.feature import StringIndexer, VectorAssembler

    from sparktree.ml import C45ClassificationModel, C45Classifier

    loans = spark.createDataFrame(generate_marked_loans(200)[["amount", "segment", "status"]])
    indexed = StringIndexer(inputCol="segment", outputCol="segment_index").fit(loans).transform(loans)
    assembled = VectorAssembler(inputCols=["amount", "segment_index"], outputCol="features").transform(indexed)
    C45Classifier(labelCol="status").fit(assembled).save(str(tmp_path / "stage"))
    assert find_markers(read_all_text(tmp_path / "stage")) == []
    assert C45ClassificationModel.load(str(tmp_path / "stage")).transform(assembled).count() == 200


@pytest.fixture
def trained_and_loaded(tmp_path):
    loans = generate_marked_loans().drop(columns="email")
    loans.loc[::9, "age"] = None
    prepare = FITTED_STEPS | {"age": {"edges": [30, 50], "fill": "median"}}
    model = sparktree.train(loans, "status", prepare=prepare)
    model.save(tmp_path / "model")
    return loans, model, sparktree.load(tmp_path / "model")


def test_explain_refits_steps_that_were_not_stored(trained_and_loaded):
    loans, model, loaded = trained_and_loaded
    assert json.dumps(loaded.explain(loans).rows()) == json.dumps(model.explain(loans).rows())


def test_prepare_omits_the_attributes_whose_fitted_steps_were_not_stored(trained_and_loaded, caplog):
    loans, model, loaded = trained_and_loaded
    with caplog.at_level(logging.WARNING):
        assert loaded.prepare(loans).equals(model.prepare(loans)[["amount", "city", "status"]])
    assert "'balance' is omitted" in caplog.text


def test_evaluate_groups_by_explicit_bins_and_rejects_redacted_bins(trained_and_loaded):
    loans, _, loaded = trained_and_loaded
    assert list(loaded.evaluate(loans, by="age").by) == ["(-inf,30]", "(30,50]", "(50,inf)", None]
    with pytest.raises(sparktree.OptionError, match="'balance', whose fitted steps are not stored"):
        loaded.evaluate(loans, by="balance")


IDENTIFIER_FORMATS = {
    "email": "user{}@corp.example",
    "contact": "someone.{}@mail.example",
    "name": "Person {}",
    "LastName": "Smith{}",
    "客户姓名": "张{}",
    "phone": "555{:07}",
    "home_phone": "(555) 010-{:04}",
    "reach_at": "+47 22 00 {:04}",
    "national_id": "AB{:06}C",
    "govt": "078-05-{:04}",
    "customer_id": "C{}",
}


@pytest.mark.parametrize("rows_per_customer", [3, 100])
@pytest.mark.parametrize("source", ["strings", "categories", "csv"])
def test_direct_identifiers_are_excluded_at_any_repetition_count(source, rows_per_customer, tmp_path):
    loans = generate_loans(1200)
    customers, dtype = np.arange(len(loans)) // rows_per_customer, "category" if source == "categories" else str
    for name, value_format in IDENTIFIER_FORMATS.items():
        loans[name] = pd.Series(map(value_format.format, customers), dtype=dtype)
    loans["ssn"], loans["mobile"] = 78_051_000 + customers, 13_800_138_000.0 + customers
    loans.to_csv(tmp_path / "loans.csv", index=False)
    data = tmp_path / "loans.csv" if source == "csv" else loans
    assert set(sparktree.train(data, "status").left_out) == {*IDENTIFIER_FORMATS, "ssn", "mobile"}
    assert "email" not in sparktree.train(data, "status", keep="email").left_out


def test_columns_that_are_only_named_like_identifiers_are_trained_on():
    loans, rng = generate_loans(1200), np.random.default_rng(0)
    choices = {
        "phone": ["yes", "no"],
        "mobile": range(8),
        "email_domain": [f"mail{index}.example" for index in range(8)],
        "product_name": [f"product {index}" for index in range(8)],
        "store_id": range(10_000, 10_030),
        "card_num": range(9),
        "app_version": [f"4.2.0.{index}" for index in range(8)],
        "has_email": [True, False],
    }
    loans = loans.assign(**{name: rng.choice(values, len(loans)) for name, values in choices.items()})
    assert sparktree.train(loans, "status").left_out == {}

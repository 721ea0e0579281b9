"""No error, log or file holds a credential, and no error holds a literal of `where` or `query`."""

import contextvars
import traceback
from pathlib import Path

import pytest

import sparktree
from sparktree.masking import redact_secrets
from tests.support.sales import DEAL, SALES

SECRET = "Zq7planted"
SECRET_NUMBER = "8675309421"
RETRAIN_ARGUMENTS = ["retrain", "--label", DEAL, "--store", "store", "--result", "result.json", "--json", "--verbose"]


def read_all_output(outcome):
    """Return the stdout and stderr in `outcome`, and the content of every file under the working directory."""
    file_contents = [path.read_bytes().decode(errors="replace") for path in Path().rglob("*") if path.is_file()]
    return "\n".join([*outcome[1:], *file_contents])


def format_error(function, *arguments, **options):
    """Return the traceback of the SparktreeError that `function` must raise."""
    with pytest.raises(sparktree.SparktreeError) as raised:
        contextvars.copy_context().run(function, *arguments, **options)
    return "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("s3://id:se@cr/et@bucket/m", "s3://***@bucket/m"),
        ("s3://id:se@cret@bucket/m", "s3://bucket/m"),
        ("s3a://id:1234/abc@bucket/store@2", "s3a://bucket/store@2"),
        ("Cannot parse 's3://id:a?b#c@bucket/m?region=x'.", "Cannot parse 's3://bucket/m'."),
        ("postgresql://bob@corp.com:hush@db:5432/x", "postgresql://db:5432/x"),
        ("s3://id:aSecret12==@bucket/m", "s3://bucket/m"),
        ("s3://id:two words@bucket/m", "s3://bucket/m"),
        ("s3://id:hush@bucket/m?token=a@b", "s3://bucket/m"),
        ("jdbc:mysql://db:port/x?password=p@ss", "jdbc:mysql://db:port/x"),
        ("jdbc:sqlserver://db;password=p:a@ss", "jdbc:sqlserver://db;password=***"),
        ("https://hush@host/cases.csv", "https://host/cases.csv"),
        ("abfss://box@acct.example/m?sv=1&sig=a%2Bb", "abfss://box@acct.example/m"),
        ("jobs/jdbc:mysql:/bob:hush@db/x", "jobs/jdbc:mysql:/db/x"),
        ("jdbc:postgresql://db:5432/x?user=bob&password=p@ss", "jdbc:postgresql://db:5432/x"),
        (
            "jdbc:sqlserver://db:1433;password={a; b};user=bob@corp",
            "jdbc:sqlserver://db:1433;password=***;user=bob@corp",
        ),
        ("jdbc:oracle:thin:scott/ti@ger@db:1521/x", "jdbc:oracle:thin:scott/***@db:1521/x"),
        ("sc://host:443/;token=hush;x=1", "sc://host:443/;token=***;x=1"),
        ("{'fs.s3a.secret.key': 'a b'}", "{'fs.s3a.secret.key': ***}"),
        ("OPTIONS (user 'bob', password 'hush')", "OPTIONS (user 'bob', password ***)"),
    ],
)
def test_credentials_are_removed(text, expected):
    assert redact_secrets(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "hdfs://nn:8020/user/bob@corp.com/cases",
        "hdfs://[::1]:8020/user/bob@corp.com/cases",
        "s3://bucket/user/bob@corp.com/time=12:30/x@y",
        "hdfs://nn:8020: permission denied for bob@CORP.COM",
        "s3://bucket/part-?.csv",
        "file:///home/bob@corp.com/cases",
        "row_key=id, passenger_count=3, design=4",
    ],
)
def test_location_without_credentials_is_unchanged(text):
    assert redact_secrets(text) == text


@pytest.mark.parametrize(
    "arguments",
    [
        [f"jdbc:postgresql://127.0.0.1:1/db?user=bob&password={SECRET}"],
        [f"jdbc:mysql://bob:{SECRET}@127.0.0.1:1/db"],
        [f"jdbc:oracle:thin:bob/{SECRET}@127.0.0.1:1/db"],
        [f"jdbc:sqlserver://127.0.0.1:1;user=bob;password={{a {SECRET}}}"],
        [SALES, "--lake", f"s3://id:a@{SECRET}@bucket/lake?endpoint_override=127.0.0.1:1&region=us-east-1"],
        [SALES, "--read-options", "password", SECRET],
        ["--read-options", "password", f"{SECRET}/x"],  # as DATA, it is a path and starts no Spark
        [SALES, f"password={SECRET}"],
        [SALES, "--where", "name", "=", SECRET],
        [SALES, f"--pasword={SECRET}"],
        [SALES, "--max-depth", f"fs.s3a.secret.key={SECRET}"],
    ],
    ids=lambda arguments: " ".join(map(str, arguments)).replace(str(SALES), "DATA"),
)
def test_failed_command_output_contains_no_credential(run_cli, monkeypatch, arguments):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    outcome = run_cli(*RETRAIN_ARGUMENTS, *arguments)
    assert outcome[0] != 0
    assert SECRET not in read_all_output(outcome)


def test_unexpected_error_traceback_contains_no_credential(run_cli, monkeypatch):
    def raise_error(*arguments):
        raise RuntimeError(f"rejected {SECRET}")

    monkeypatch.setattr("sparktree.workflows.retrain.retrain", raise_error)
    outcome = run_cli(*RETRAIN_ARGUMENTS, SALES, "--spark", f"spark.hadoop.fs.s3a.secret.key={SECRET}")
    assert "RuntimeError: rejected ***" in outcome[2]
    assert SECRET not in read_all_output(outcome)


SPARK_FAILURES = [
    {"query": f"SELECT * FROM range(3) WHERE id = '{SECRET}' '"},
    {"query": f"SELECT id, id AS `{DEAL}` FROM range(3) WHERE CAST(concat(id, '{SECRET}') AS INT) > 0"},
    {"query": "SELECT * FROM range(3)", "where": f"absent = '{SECRET}' AND id = {SECRET_NUMBER}"},
    {"query": "SELECT * FROM range(3)", "where": f"id = 1 {SECRET_NUMBER}"},
    {"query": "SELECT * FROM range(3)", "where": f"array(id) = '{SECRET}'"},
    {"format": "jdbc", "read_options": {"url": f"jdbc:none://bob:{SECRET}@127.0.0.1:1/db", "dbtable": "t"}},
]


@pytest.mark.parametrize("options", SPARK_FAILURES, ids=str)
def test_spark_error_output_contains_no_secret(spark, run_cli, options):
    flags = [f"--{name}={value}" for name, value in options.items() if name != "read_options"]
    flags += [f"--read-options={name}={value}" for name, value in options.get("read_options", {}).items()]
    outcome = run_cli(*RETRAIN_ARGUMENTS, *flags)
    assert outcome[0] != 0
    assert [secret for secret in (SECRET, SECRET_NUMBER) if secret in read_all_output(outcome)] == []


@pytest.mark.parametrize("options", SPARK_FAILURES, ids=str)
def test_spark_error_traceback_contains_no_secret(spark, options):
    trace = format_error(sparktree.train, label=DEAL, **options)
    assert [secret for secret in (SECRET, SECRET_NUMBER) if secret in trace] == []


@pytest.mark.parametrize("where", [f"upper(x) = '{SECRET}'", f"x = 'a\\'{SECRET}", f"x + {SECRET_NUMBER} >"])
def test_in_process_filter_error_contains_no_literal(sales, where):
    trace = format_error(sparktree.train, sales.assign(x="a"), DEAL, where=where)
    assert [secret for secret in (SECRET, SECRET_NUMBER) if secret in trace] == []


def test_generated_job_file_contains_no_credential(run_cli):
    scratch = f"s3://id:{SECRET}@bucket/tmp?endpoint_override=127.0.0.1:1"
    flags = ["--scratch", scratch, "--spark", f"spark.ssl.keyPassword={SECRET}", "--write-config", "job.toml"]
    outcome = run_cli("profile", SALES, "--label", DEAL, *flags)
    assert '# scratch = "s3://bucket/tmp"' in Path("job.toml").read_text()
    assert SECRET not in read_all_output(outcome)
    assert run_cli("train", "--config", "job.toml")[0] == 0


def test_saved_mllib_stage_contains_no_credential(spark, tmp_path):
    from sparktree.ml import C45Classifier

    C45Classifier(scratch=f"s3://id:{SECRET}@bucket/tmp", maxDepth=3).save(str(tmp_path / "stage"))
    (metadata,) = (tmp_path / "stage" / "metadata").glob("part-*")
    assert '"paramMap": {"maxDepth": 3}' in metadata.read_text()

"""Compare the files that sparktree writes with the expected files in tests/golden/, byte for byte.

A failure means that a stored format has changed. When a format gets a new version, regenerate the expected files and
review their diff:

    SPARKTREE_UPDATE_GOLDEN=1 pytest tests/test_golden_files.py

Only values that vary by run, and free prose, are masked. Keys and their order never are. The tests use only public
interfaces, so that they do not depend on the package layout.
"""

import ast
import datetime as dt
import hashlib
import json
import os
import re
from pathlib import Path
from xml.etree import ElementTree

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import sparktree
from sparktree.cli.main import main

GOLDEN_DIRECTORY = next(path for path in Path(__file__).parents if path.name == "tests") / "golden"
SHOULD_UPDATE = os.environ.get("SPARKTREE_UPDATE_GOLDEN") == "1"

SQL_DIALECTS = ["spark", "duckdb", "postgres", "clickhouse", "sqlite"]
SQL_DIALECTS += ["athena", "bigquery", "databricks", "redshift", "snowflake", "trino"]
JSON_STRING = r'"(?:[^"\\]|\\.)*"'
JSON_SCALAR = rf"(?:{JSON_STRING}|[-+.\deE]+|null)"
MASKED_SCALAR_KEYS = "time|timestamp|uid|sparkVersion|salt|scrypt|measured_on|verdict|change|what|error"
MASKED_OBJECT_KEYS = "libraries|seconds|left_out"

MODEL_OPTIONS = {
    "auto": {"drop": ["day", "created", "serial"], "weight": "weight", "positive": "high", "min_cases": 8},
    "tree": {
        "algorithm": "c45",
        "keep": ["serial"],
        "drop": ["day", "created"],
        "weight": "weight",
        "costs": {"high": {"low": 2}},
        "class_weight": {"medium": 1.5},
        "group_values": True,
        "min_cases": 8,
        "where": "weight > 0",
        "prepare": {
            "age": {"min": 19, "edges": ["<= 30", "< 50"], "labels": ["young", "middle", "old"], "fill": "median"},
            "city": {"map": {"Oslo": "north", "Bergen": "north", "Rome": "south"}, "other": "elsewhere"},
            "hour": {"source": "created", "part": "hour", "zone": "Asia/Shanghai"},
            "noise": {"bands": 2},
        },
    },
    "rule-set": {"algorithm": "c45", "drop": ["day", "created", "weight", "serial"], "max_rules": 6},
    "ranking": {"drop": ["created", "weight", "serial"], "objective": "ranking", "max_leaves": 4, "w": -0.5},
}


def assert_golden(name, text):
    """Assert that `text` equals the expected file `name`, or write that file if SHOULD_UPDATE is set."""
    path = GOLDEN_DIRECTORY / name
    if SHOULD_UPDATE:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())
    # Most files are one line of JSON, for which pytest's diff is readable only after splitting.
    assert text.split(",") == path.read_bytes().decode().split(","), name


def mask_json(text):
    """Return the JSON `text` with run-dependent values and prose masked, and all other bytes unchanged."""
    masked = re.sub(rf'("(?:{MASKED_SCALAR_KEYS})": ?)(?:{JSON_STRING}|\d{{13}})', r'\1"*"', text)
    masked = re.sub(
        rf'("(?:{MASKED_OBJECT_KEYS})": ?\{{)((?:{JSON_STRING}|[^"}}])*)',
        lambda match: match[1] + re.sub(rf"({JSON_STRING}: ?){JSON_SCALAR}", r'\1"*"', match[2]),
        masked,
    )
    masked = re.sub(
        rf'("reasons": ?\[)((?:{JSON_STRING}|[^"\]])*)',
        lambda match: match[1] + re.sub(JSON_STRING, '"*"', match[2]),
        masked,
    )
    masked = re.sub(r"(\d{6})-[0-9a-f]{12}\b", r"\1-*", masked)
    document = json.loads(text)
    if "checksum" in document:
        checksum = document.pop("checksum")
        assert checksum == compute_digest(json.dumps(document, ensure_ascii=False, separators=(",", ":")))
        if masked != text:
            masked = masked.replace(checksum, "*")
    return masked


def compute_digest(text):
    return hashlib.sha256(text.encode()).hexdigest()


def read_text(path):
    """Return the text of `path` without newline translation."""
    return Path(path).read_bytes().decode()


def format_json(document):
    return json.dumps(document, ensure_ascii=False, indent=1, default=str) + "\n"


def format_parquet(path, row_limit=None):
    """Return the schema, metadata and rows of the file `path`, whose own bytes depend on the pyarrow version."""
    table = pq.ParquetFile(path).read()
    lines = [f"{field.name}: {field.type}{'' if field.nullable else ' not null'}" for field in table.schema]
    lines += [f"{key.decode()} = {value.decode()}" for key, value in (table.schema.metadata or {}).items()]
    for row in table.to_pylist()[:row_limit]:
        values = ["*" if name == "published_at" else value for name, value in row.items()]
        lines.append(json.dumps(values, ensure_ascii=False, default=str))
    return "\n".join(lines) + "\n"


def list_files(directory):
    names = (path.relative_to(directory).as_posix() for path in Path(directory).rglob("*") if path.is_file())
    return sorted(re.sub(r"(\d{6})-[0-9a-f]{12}\b", r"\1-*", name) for name in names)


def run_command(*arguments, exit_code=0):
    assert main([*map(str, arguments), "--quiet"]) == exit_code


def generate_rows(row_count=600):
    """Return loan rows made from hashes, which unlike a random generator do not depend on a library version."""
    rows = []
    for index in range(row_count):
        random = hashlib.sha256(str(index).encode()).digest()
        age, amount, hour = 18 + random[0] % 50, 500 + 13 * random[1], random[2] % 24
        city, serial = ["Oslo", "Bergen", "Rome", "北京"][random[3] % 4], 2**60 + random[4] % 40
        score = 2 * (amount > 2200) + (age <= 30) + (city == "Rome") + (hour < 16) + (serial > 2**60 + 25)
        day = dt.date(2024, 1, 1) + dt.timedelta(days=index // 5)
        rows.append(
            {
                "email": f"user{index}@example.com",
                "day": day,
                "created": dt.datetime.combine(day, dt.time(hour), dt.UTC),
                "age": None if random[5] < 15 else age,
                "amount": None if random[6] < 10 else float(amount),
                "city": city,
                "serial": serial,
                "noise": random[7] % 5,
                "weight": 1 + random[8] % 2 / 2,
                "risk": ["low", "low", "medium", "medium", "high", "high", "high"][score if random[9] > 8 else 0],
            }
        )
    return rows


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    """Run in `tmp_path`, so that paths are relative."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module", name="loans")
def create_loans():
    return pa.Table.from_pylist(generate_rows()).select(["day", "age", "amount", "city", "noise", "risk"])


@pytest.fixture(scope="module", name="models")
def train_models(tmp_path_factory):
    """Return a model per entry of MODEL_OPTIONS, trained on a CSV file whose text needs cleaning."""
    rows = generate_rows()
    for index, row in enumerate(rows):
        row["amount"] = "unknown" if row["amount"] is None else f"${row['amount']:,.2f}"
        row["age"] = -999 if row["age"] is None else row["age"]
        row["city"] += " " * (index % 7 == 0)
        row["day"] = f"{row['day']:%d/%m/%Y}"
    path = tmp_path_factory.mktemp("golden") / "loans.csv"
    pa.csv.write_csv(pa.Table.from_pylist(rows), path)
    missing = ["-999", "unknown"]
    return {name: sparktree.train(path, "risk", missing=missing, **options) for name, options in MODEL_OPTIONS.items()}


@pytest.mark.parametrize("name", MODEL_OPTIONS)
def test_model_directory(models, name):
    models[name].save("model")
    assert list_files("model") == ["model.json", "report.html", "rules.parquet", "rules.txt"]
    assert_golden(f"{name}/model.json", mask_json(read_text("model/model.json")))
    assert_golden(f"{name}/rules.txt", read_text("model/rules.txt"))
    assert_golden(f"{name}/rules.parquet.txt", format_parquet("model/rules.parquet"))
    assert_golden(f"{name}/text.txt", models[name].text())


@pytest.mark.parametrize("name", ["auto", "ranking", "rule-set"])
@pytest.mark.parametrize("export_format", ["csv", "json"])
def test_export(models, name, export_format):
    assert_golden(f"{name}/export.{export_format}", models[name].export(export_format))


@pytest.mark.parametrize("name", ["ranking", "rule-set"])
def test_dot_export(models, name):
    """The graph's own label is a caption in prose, so it is masked."""
    source = re.sub(rf"(?m)^(\tfontname=.*? label=){JSON_STRING}", r'\1"*"', models[name].export("dot"))
    assert_golden(f"{name}/export.dot", source)


@pytest.mark.parametrize("language", ["en", "zh"])
def test_text_export(models, language):
    rules, _, recipe_prose = models["rule-set"].export("text", language=language).partition("\n\n")
    assert recipe_prose
    assert_golden(f"rule-set/export.{language}.txt", rules)


@pytest.mark.parametrize(
    ("name", "dialect"), [("auto", "spark"), ("tree", "spark"), *(("rule-set", name) for name in SQL_DIALECTS)]
)
def test_sql_export(models, name, dialect):
    sql = models[name].export("sql", dialect=dialect, table="risk.loans")
    assert_golden(f"{name}/export.{dialect}.sql", re.sub(r"(?m)^ *--.*\n", "", sql))


@pytest.mark.parametrize("name", ["tree", "rule-set"])
def test_python_export(models, name):
    """The module embeds source code, whose private names may change, so its interface and results are pinned."""
    source, namespace = models[name].export("python"), {}
    exec(source, namespace)
    function = next(node for node in ast.parse(source).body if getattr(node, "name", "") == "predict")
    results = [namespace["predict"](row) for row in generate_rows(10)]
    interface = {"parameters": [argument.arg for argument in function.args.args], "classes": namespace["MODEL"].classes}
    assert_golden(f"{name}/export.python.json", format_json(interface | {"results": results}))


def test_svg_export(models):
    """Coordinates depend on the Graphviz version, so only the node and edge labels are pinned."""
    labels = ElementTree.fromstring(models["ranking"].export("svg")).iterfind("{*}g/{*}g//{*}text")
    assert_golden("ranking/export.svg.json", format_json(sorted("".join(label.itertext()) for label in labels)))


def test_html_export(models):
    """The report is mostly prose, so only its element ids, which links can name, are pinned."""
    element_ids = re.findall(r'<(?:section|h2)[^>]* id="([^"]+)"', models["tree"].export("html"))
    assert_golden("tree/export.html.json", format_json(element_ids))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("holdout", {"holdout": 0.3}),
        ("folds", {"folds": 3}),
        ("periods", {"split_by": "day", "split_at": "2024-04-01"}),
    ],
)
def test_validation_metrics(loans, name, options):
    sparktree.train(loans, "risk", algorithm="c45", max_leaves=3, **options).save("model")
    assert_golden(f"metrics/{name}.json", mask_json(read_text("model/metrics.json")))


def test_group_metrics_and_scores(loans):
    pq.write_table(loans, "loans.parquet")
    sparktree.train(loans, "risk", algorithm="c45", max_leaves=3).save("model")
    run_command("evaluate", "model", "loans.parquet", "--by", "city", "--out", "metrics")
    assert_golden("metrics/groups.json", mask_json(read_text("metrics/metrics.json")))
    run_command("predict", "model", "loans.parquet", "--explain", "--out", "scores")
    assert_golden("scores/part.parquet.txt", format_parquet(next(Path("scores").glob("*.parquet")), row_limit=10))
    assert_golden("scores/marker-keys.json", format_json(list(json.loads(read_text("scores/_sparktree-scores.json")))))


def test_sparse_confusion_matrix():
    """11 groups times 1,000 classes squared exceed the dense limit. The file is too large to store whole."""
    rows = pa.table({"group": [i % 11 for i in range(2000)], "label": [i % 1000 for i in range(2000)]})
    pq.write_table(rows, "rows.parquet")
    sparktree.train(rows, "label", algorithm="c45", classes=list(range(1000)), max_depth=1).save("model")
    run_command("evaluate", "model", "rows.parquet", "--by", "group", "--out", "metrics")
    text = mask_json(read_text("metrics/metrics.json"))
    document = json.loads(text)
    group = {key: value[:2] if isinstance(value, list) else value for key, value in document["by"][0].items()}
    summary = {"version": document["version"], "keys": list(document), "group": group, "sha256": compute_digest(text)}
    assert_golden("metrics/sparse-summary.json", format_json(summary))


def test_tuning_output(loans):
    model = sparktree.tune(loans, "risk", algorithm="c45", grid={"w": [0, -0.5], "max_leaves": [2, 4]}, holdout=0.3)
    model.save("model")
    assert_golden("tuning/files.json", format_json(list_files("model")))
    assert_golden("tuning/tuning.csv", read_text("model/tuning.csv"))
    assert_golden("tuning/model.json", mask_json(read_text("model/model.json")))
    assert_golden("tuning/rows.json", format_json(model.tuning.rows()))


def test_store_files(loans, capsys):
    pq.write_table(loans, "loans.parquet")
    job = ["retrain", "loans.parquet", "--label", "risk", "--store", "store", "--lake", "lake", "--date-column", "day"]
    job += ["--algorithm", "c45", "--where", "noise < 9", "--window", "3 months"]
    runs = {
        "first": (["--as-of", "2024-04-01", "--max-leaves", 3], 0),
        "second": (["--as-of", "2024-04-30", "--max-leaves", 5], 0),
        "refused": (["--as-of", "2024-04-30", "--max-leaves", 5, "--min-rows", 10_000], 3),
        "failed": (["--drop", "absent"], 2),
    }
    for name, (arguments, exit_code) in runs.items():
        run_command(*job, *arguments, "--run-id", name, "--result", f"{name}.json", exit_code=exit_code)
        assert_golden(f"store/result-{name}.json", mask_json(read_text(f"{name}.json")))
    for path in sorted(Path("store/versions").glob("*/manifest.json")):
        assert_golden(f"store/manifest-{path.parent.name[:6]}.json", mask_json(read_text(path)))

    capsys.readouterr()
    run_command("diff", "store@1", "store@2", "--data", "loans.parquet", "--json")
    assert_golden("store/diff.json", mask_json(capsys.readouterr().out))

    run_command("rollback", "store", "--lake", "lake")
    run_command("clean", "store", "--keep-versions", 1)
    for path in sorted(Path("store/log").iterdir()):
        assert_golden(f"store/log-{path.name}", mask_json(read_text(path)))
    assert_golden("store/files.json", format_json([list_files("store"), list_files("lake")]))
    assert_golden("store/lake.parquet.txt", format_parquet("lake/version=1/rules.parquet"))
    assert_golden("store/history-columns.json", format_json(list(sparktree.history("store").columns)))


def test_diff_of_changed_rules(loans):
    for threshold_at in ("value", "midpoint"):
        sparktree.train(loans, "risk", algorithm="c45", max_leaves=4, threshold_at=threshold_at).save(threshold_at)
    document = sparktree.diff("value", "midpoint").to_dict()
    assert document["rules"]["changed"]
    assert_golden("python/diff-changed-rules.json", mask_json(format_json(document)))


def test_undated_store_files(loans):
    outcome = sparktree.retrain(loans, "risk", "store", algorithm="c45", max_leaves=3, as_of="2024-05-01", drop=["day"])
    assert_golden("undated-store/outcome.json", mask_json(format_json(outcome.to_dict())))
    manifest_path = next(Path("store/versions").glob("*/manifest.json"))
    assert_golden("undated-store/manifest.json", mask_json(read_text(manifest_path)))
    sparktree.rollback("store", to=0)
    assert_golden("undated-store/log-withdrawn.json", mask_json(read_text("store/log/000002.json")))


def test_result_columns_and_keys(loans, models):
    model = sparktree.train(loans, "risk", algorithm="c45", max_leaves=4, holdout=0.3)
    names = {
        "profile": sparktree.profile(loans, "risk").columns,
        "importance": model.importance().columns,
        "explain": model.explain(loans).rows()[0],
        "rules": model.rules().columns,
        "predict": model.predict(loans, explain=True).column_names,
        "prepare": model.prepare(loans).column_names,
        "options": model.options,
        "metrics.to_dict": model.metrics.to_dict(),
        "metrics.per_class": model.metrics.per_class["low"],
        "metrics.rules": next(iter(model.metrics.rules.values())),
    }
    assert_golden("python/keys.json", format_json({name: list(keys) for name, keys in names.items()}))
    assert_golden("python/to_dict-groups.json", format_json(models["ranking"].to_dict()))
    assert_golden(
        "python/to_dict-values.json",
        format_json(sparktree.train(loans.select([3, 5]), "risk", algorithm="c45").to_dict()),
    )


def test_command_json_keys(loans, capsys):
    def list_key_paths(value, prefix=""):
        if isinstance(value, list):
            return [path for item in value for path in list_key_paths(item, f"{prefix}[]")]
        items = value.items() if isinstance(value, dict) else ()
        return [path for key, item in items for path in (f"{prefix}.{key}", *list_key_paths(item, f"{prefix}.{key}"))]

    pq.write_table(loans, "loans.parquet")
    training = "loans.parquet --label risk --algorithm c45 --max-leaves 2"
    commands = [
        f"train {training} --out model",
        f"tune {training} --grid w=0 --holdout 0.3 --out tuned",
        f"profile {training}",
        "show model --rules",
        "explain model loans.parquet",
        "predict model loans.parquet --out scores",
        "export model --out rules.sql",
        f"retrain {training} --store store",
        "history store",
        "sync store --lake lake",
        "clean store",
    ]
    key_paths = {}
    for command in commands:
        run_command(*command.split(), "--json")
        key_paths[command] = " ".join(dict.fromkeys(list_key_paths(json.loads(capsys.readouterr().out))))
    assert_golden("command-json-keys.json", format_json(key_paths))


def test_saved_ml_stages(spark, loans):
    from pyspark.ml import Pipeline
    from pyspark.ml.feature import OneHotEncoder, StringIndexer, VectorAssembler

    from sparktree.ml import C45Classifier

    rows = [(row["amount"], row["city"], str(row["noise"]), row["risk"]) for row in loans.to_pylist()]
    frame = spark.createDataFrame(rows, "amount double, city string, noise string, risk string")
    classifier = C45Classifier(algorithm="c45", maxLeaves=6, classWeight={"high": 2}, ruleIdCol="rule")
    stages = [
        StringIndexer(inputCols=["city", "noise", "risk"], outputCols=["city_index", "noise_index", "label"]),
        OneHotEncoder(inputCol="city_index", outputCol="city_vector"),
        VectorAssembler(inputCols=["amount", "city_vector", "noise_index"], outputCol="features", handleInvalid="keep"),
        classifier,
    ]
    model = Pipeline(stages=stages).fit(frame).stages[-1]
    assert model.tree.label == "risk"
    for name, stage in {"classifier": classifier, "model": model}.items():
        stage.save(str(Path(name).resolve()))
        assert_golden(f"ml/{name}-metadata.json", mask_json(read_text(next(Path(name).glob("metadata/part-*")))))
    data = pq.read_table(next(Path("model/data").glob("part-*")))
    assert [f"{field.name}: {field.type}" for field in data.schema] == [
        "document: string",
        "start: int64",
        "text: string",
    ]
    assert data["document"].to_pylist() == ["model", "inputs"]
    for row in data.to_pylist():
        assert_golden(f"ml/data-{row['document']}.json", mask_json(row["text"]))

"""The export command, and the rules as text, CSV and JSON."""

import csv
import io
import json
from pathlib import Path

import pandas as pd
import pytest

import sparktree
from tests.support.cli import is_cli_error
from tests.support.environment import ROOT
from tests.support.typed_table import TEXTS, generate_typed_table

SPECIAL_TEXTS = [
    *TEXTS,
    "</script>",
    "=1+1",
    "+cmd",
    "-2+3",
    "@SUM(A1)",
    "\t=1",
    " =1",
    "'quoted",
    "a 且 b 则 c",
    "-1.5",
]


@pytest.fixture(scope="module")
def special_text_model():
    return sparktree.train(pd.DataFrame({'=x"\n': SPECIAL_TEXTS * 2, "=y": SPECIAL_TEXTS * 2}), "=y", algorithm="id3")


def test_text_is_english_or_chinese(model):
    assert model.export("text") == model.rules_text()
    assert model.export("text", language="zh").splitlines()[1] == (
        "如果 信用等级 = 好 且 来访次数 = 多 则 达成交易 = N  [支持度 2, 置信度 100.0%, "
        "N: 比率 100.0%, 提升度 2.80, "
        f"编号 {model.rules()['rule_id'][1]}]"
    )


def test_text_describes_the_column_transforms(run_cli):
    assert run_cli("train", "--config", ROOT / "conf" / "sales.toml", "--out", "model")[0] == 0
    english, chinese = (
        sparktree.load("model").export("text", language=language).split("\n\n")[1] for language in ("en", "zh")
    )
    assert english.splitlines() == [
        "The raw columns are prepared first:",
        "购买性质: 5 values mapped to 2",
        "  个人购买 stands for 个人, 家庭",
        "  非个人购买 stands for 企业, 学校, 政府",
        "来访次数: bands 少 <= 3, 多 above",
    ]
    assert chinese.splitlines()[1::3] == ["购买性质: 5 个取值归为 2 类", "来访次数: 分段 少 <= 3, 其余为 多"]


@pytest.mark.parametrize(("language", "then"), [("en", " THEN "), ("zh", " 则 ")])
def test_any_value_keeps_its_rule_on_one_line(special_text_model, language, then):
    lines = special_text_model.export("text", language=language).splitlines()
    outcomes = [line.rpartition(f"{then}=y = ")[2].rpartition("  [")[0] for line in lines]
    assert sorted(json.loads(text) if text.startswith('"') else text for text in outcomes) == sorted(SPECIAL_TEXTS)


def test_csv_has_no_formula_cell(special_text_model):
    rows = list(csv.DictReader(io.StringIO(special_text_model.export("csv").removeprefix("\ufeff"), newline="")))
    formula_cells = [cell for row in rows for cell in row.values() if cell.lstrip().startswith(("=", "+", "-", "@"))]
    assert formula_cells == ["-1.5"]
    assert [row["prediction"].removeprefix("'").replace("\t'", "\t") for row in rows[:-1]] == sorted(SPECIAL_TEXTS)
    assert [json.loads(row["conditions"])[0]["values"] for row in rows[:-1]] == [
        [text] for text in sorted(SPECIAL_TEXTS)
    ]


@pytest.mark.parametrize("rule_set", [False, True])
def test_csv_and_json_contain_the_rule_table(rule_set):
    model = sparktree.train(generate_typed_table(), "y", rule_set=rule_set)
    document = json.loads(model.export("json"), parse_constant=pytest.fail)
    assert (document["version"], document["label"], document["classes"]) == (3, "y", model.classes)
    from_csv = pd.read_csv(io.StringIO(model.export("csv")), dtype={"rule_id": str})
    scalar_columns = model.rules().drop(columns=["conditions", "counts", "matches_missing"])
    for table in (pd.DataFrame(document["rules"]), from_csv):
        assert list(table) == list(model.rules())
        pd.testing.assert_frame_equal(table[list(scalar_columns)], scalar_columns, check_dtype=False, check_exact=True)


def test_command_prints_or_infers_the_format_from_the_file_name(model, run_cli):
    model.save("model")
    assert run_cli("export", "model", "--format", "text", "--language", "zh")[1] == model.export("text", language="zh")
    assert run_cli("export", "model", "--out", "new/rules.JSON")[0] == 0
    assert is_cli_error(run_cli("export", "model", "--out", "new/rules.JSON", "--format", "csv"), "--overwrite")
    assert [file.read_text() for file in Path("new").iterdir()] == [model.export("json")]
    Path("job.toml").write_text('model = "model"\nformat = "csv"\nout = "new/rules.JSON"\noverwrite = true')
    assert run_cli("export", "--config", "job.toml")[0] == 0
    assert Path("new/rules.JSON").read_bytes() == model.export("csv").encode()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "'format' is required"),
        (["--format", "sqll"], "Did you mean 'sql'"),
        (["--format", "csv", "--dialect", "duckdb"], "is for the format sql"),
        (["--format", "text", "--language", "fr"], "'language' cannot be 'fr'"),
        (["--format", "csv", "--out", "model"], "is a directory"),
        (["--out", "model/model.json", "--overwrite"], "among a model's own files"),
        (["--out", "model/rules.txt", "--overwrite"], "among a model's own files"),
    ],
)
def test_invalid_export_gives_a_one_line_error(model, run_cli, flags, message):
    model.save("model")
    assert is_cli_error(run_cli("export", "model", *flags), message)
    assert sparktree.load("model").rules_text() == Path("model/rules.txt").read_text()

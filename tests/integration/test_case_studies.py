"""The two job configurations in conf/ train the expected models from raw columns."""

import numpy as np
import pandas as pd
import pyarrow as pa

import sparktree
from examples.generate_cases import generate_cases
from tests.support import j48_corpus
from tests.support.environment import ROOT
from tests.support.random_cases import Case, fit_reference


def test_raw_sales_generalize_to_14_rows_and_five_rules(run_cli, sales):
    assert run_cli("train", "--config", ROOT / "conf" / "sales.toml", "--out", "model")[0] == 0
    model = sparktree.load("model")
    assert list(model.left_out) == ["交易号", "客户姓名", "电话"]
    pd.testing.assert_frame_equal(model.prepare(pd.read_csv(ROOT / "examples" / "sales-raw.csv")), sales)
    assert [line.split("  [")[0] for line in model.rules_text().splitlines()] == [
        "IF 信用等级 = 一般 THEN 达成交易 = Y",
        "IF 信用等级 = 好 AND 来访次数 = 少 THEN 达成交易 = Y",
        "IF 信用等级 = 好 AND 来访次数 = 多 THEN 达成交易 = N",
        "IF 信用等级 = 差 AND 购买性质 = 个人购买 THEN 达成交易 = Y",
        "IF 信用等级 = 差 AND 购买性质 = 非个人购买 THEN 达成交易 = N",
    ]
    assert f"```text\n{model.rules_text()}```" in (ROOT / "examples" / "README.md").read_text()


def test_example_cases_match_their_generator():
    assert generate_cases(2000, seed=0).to_csv(index=False) == (ROOT / "examples" / "synthetic-cases.csv").read_text()


def test_paper_job_matches_reference_c45w_on_manually_cleaned_rows(run_cli):
    rows = generate_cases(2000, seed=0).astype({"age": float}).query("time < '2014-03-01'")
    rows = rows[~((rows["sex"] == "unknown") | (rows["age"] > 100) | (rows["amount"] < 0))]
    rows = rows.assign(time=rows["time"].dt.hour).rename(columns={"time": "hour"}).drop(columns="name")
    rows = rows.fillna(rows.mode().iloc[0])
    codes = ["001", "002", "003", "004", "005"]
    rows["amount"] = pd.cut(rows["amount"], [0, 500, 2000, 10_000, 50_000, np.inf], labels=codes).astype(str)
    options = {"algorithm": "c45w", "w": -0.7, "threshold_by": "ratio", "threshold_at": "midpoint"}
    categories = {name: sorted(set(rows[name])) for name in ("sex", "amount", "place", "prior_record")}
    options |= {"label": "case_type", "classes": sorted(set(rows["case_type"])), "categories": categories}
    expected = fit_reference(Case(pa.table(rows.reset_index(drop=True)), options)).to_dict()

    assert run_cli("train", "--config", ROOT / "conf" / "paper.toml", "--out", "model")[0] == 0
    j48_corpus.assert_same_tree(sparktree.load("model").to_dict(), expected)

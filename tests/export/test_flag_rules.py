"""Flag rules in text, tables and drawings. The expected rates are counted with pandas."""

import csv
import io
import json
import re
from dataclasses import replace
from html import unescape

import pandas as pd
import pyarrow.parquet as pq
import pytest

import sparktree
from sparktree.export.rule_text import format_condition
from sparktree.model.column_transform import MISSING_CATEGORY, ColumnTransform
from sparktree.model.conditions import RangeCondition, SetCondition
from sparktree.model.schema import Column
from tests.support.flag_model import FIVE_CLASSES, RULES, TWO_CLASSES, build_flag_model, generate_loans
from tests.support.missing_branches import build_rule_set_model, build_tree_model

RULE_NAMES = ("high dti", "young", "shadowed")
RATE_COLUMNS = ["flag_rate", "precision", "recall", "cumulative_flag_rate", "cumulative_precision", "cumulative_recall"]
RULE_TEXTS = [
    "IF (dti > 0.8 or missing) THEN status = bad",
    "IF age <= 25 AND product not in (auto, home, <b>) THEN status = bad",
    "IF dti > 0.9 THEN status = bad",
    "OTHERWISE status = good",
]


def count_rates(classes=TWO_CLASSES):
    """Return the values of RATE_COLUMNS for each of RULE_NAMES."""
    rows = generate_loans(classes)
    is_bad, is_flagged, rates = rows["status"] == "bad", False, []
    for name in RULE_NAMES:
        is_matched = RULES[name][1](rows)
        is_flagged = is_flagged | is_matched
        rates.append(
            [
                rate
                for mask in (is_matched, is_flagged)
                for rate in (mask.mean(), is_bad[mask].mean(), mask[is_bad].mean())
            ]
        )
    return rates


def format_rates(rates):
    return [f"{rate:.1%}" for rate in rates]


def find_percentages(text):
    return re.findall(r"[\d.]+%", text)


@pytest.fixture(scope="module")
def flag_model():
    return build_flag_model(RULE_NAMES)


def read_saved_table(model, directory):
    model.save(directory)
    return pq.read_table(directory / "rules.parquet").to_pandas()


TABLE_READERS = {
    "rules()": lambda model, directory: model.rules(),
    "rules.parquet": read_saved_table,
    "csv": lambda model, directory: pd.read_csv(io.StringIO(model.export("csv"))),
    "json": lambda model, directory: pd.DataFrame(json.loads(model.export("json"))["rules"]),
    "to_dict": lambda model, directory: pd.DataFrame([*model.to_dict()["rules"], model.to_dict()["default"]]),
}


@pytest.mark.parametrize("classes", [TWO_CLASSES, FIVE_CLASSES], ids=len)
@pytest.mark.parametrize("reader_name", TABLE_READERS)
def test_tables_have_own_and_cumulative_rates(reader_name, classes, tmp_path):
    table = TABLE_READERS[reader_name](build_flag_model(RULE_NAMES, classes), tmp_path)
    assert table[RATE_COLUMNS][:-1].to_numpy().tolist() == list(map(pytest.approx, count_rates(classes)))
    assert table[RATE_COLUMNS].iloc[-1].isna().all()
    assert table["rule"].tolist() == RULE_TEXTS


@pytest.mark.parametrize("build_model", [build_tree_model, build_rule_set_model])
def test_other_models_have_null_rates(build_model):
    rows = list(csv.DictReader(io.StringIO(build_model().export("csv"))))
    assert {row[name] for row in rows for name in RATE_COLUMNS} == {""}


def test_to_dict_has_the_total_rates(flag_model):
    document = json.loads(json.dumps(flag_model.to_dict(), allow_nan=False))
    assert [document[name] for name in RATE_COLUMNS[:3]] == pytest.approx(count_rates()[-1][3:])


def test_printed_model_has_the_totals_the_rules_and_their_rates(flag_model):
    rule_lines, table_lines = (paragraph.splitlines() for paragraph in str(flag_model).split("\n\n"))
    flag_rate, precision, recall = format_rates(count_rates()[-1][3:])
    assert rule_lines == [
        f"status: 3 flag rules; training flag rate {flag_rate}, precision {precision}, recall {recall}; "
        f"the overall rate of bad is {(generate_loans()['status'] == 'bad').mean():.1%}",
        "A row is flagged if it meets any rule.",
        *(f"{number}. {text}" for number, text in enumerate(RULE_TEXTS, 1)),
    ]
    assert list(map(find_percentages, table_lines[1:])) == list(map(format_rates, count_rates()))


def test_max_lines_keeps_the_first_rules_and_the_default(flag_model):
    rule_lines, table_lines = (paragraph.splitlines() for paragraph in flag_model.text(1).split("\n\n"))
    assert rule_lines[2:] == [f"1. {RULE_TEXTS[0]}", "(2 more rules are hidden)", f"4. {RULE_TEXTS[-1]}"]
    assert len(table_lines) == 2


@pytest.mark.parametrize(
    ("language", "notice", "missing_text"),
    [("en", "A row is flagged if it meets any rule.", "or missing"), ("zh", "符合任一规则的行即被标记。", "或缺失")],
)
def test_text_export_has_every_rule_with_its_rates(flag_model, language, notice, missing_text):
    header, *rule_lines, _, totals = flag_model.export("text", language=language).splitlines()
    assert header.startswith(notice)
    assert f"(dti > 0.8 {missing_text})" in rule_lines[0]
    assert list(map(find_percentages, rule_lines)) == list(map(format_rates, count_rates()))
    assert find_percentages(totals) == format_rates(count_rates()[-1][3:])


@pytest.mark.parametrize("rule_names", [RULE_NAMES, ()], ids=["three rules", "no rule"])
def test_saved_rule_text_is_the_export_and_can_be_overwritten(rule_names, tmp_path):
    model = build_flag_model(rule_names)
    for _ in range(2):
        model.save(tmp_path, overwrite=True)
    assert (tmp_path / "rules.txt").read_text() == model.export("text")


def test_chinese_text_export_can_be_overwritten(flag_model, run_cli):
    flag_model.save("model")
    arguments = ("export", "model", "--out", "rules.txt", "--language", "zh", "--overwrite")
    assert [run_cli(*arguments)[0] for _ in range(2)] == [0, 0]


def test_notebook_has_a_row_of_rates_for_each_rule(flag_model):
    rows = [re.findall("<td.*?>(.*?)</td>", row) for row in flag_model._repr_html_().split("<tr>")[2:]]
    assert [unescape(row[0][3:]) for row in rows] == RULE_TEXTS
    assert [row[2:] for row in rows[:-1]] == list(map(format_rates, count_rates()))
    assert "<b>" not in flag_model._repr_html_()


def test_drawing_leads_every_rule_to_one_outcome(flag_model):
    source = flag_model.export("dot")
    assert re.findall(r"(\w+) -> (\w+)", source) == [
        ("default", "unflagged"),
        *((f"rule{number}", "flagged") for number in (1, 2, 3)),
    ]
    labels = re.findall(r"rule\d \[label=(.*)", source)
    assert list(map(find_percentages, labels)) == list(map(format_rates, count_rates()))
    assert "(dti > 0.8 or missing)" in labels[0]


@pytest.mark.parametrize("rule_names", [RULE_NAMES, ()], ids=["three rules", "no rule"])
def test_no_view_mentions_order_or_confidence(rule_names):
    model = build_flag_model(rule_names)
    for text in (str(model), model.rules_text(), model._repr_html_(), model.export("dot")):
        assert "meets any rule" in text
        assert not re.search("first rule|confidence|error|nan|None", text)


def test_a_rule_that_matches_no_row_has_no_precision(flag_model):
    rule_set = flag_model._classifier
    model = sparktree.Model(replace(rule_set, matched_counts=rule_set.matched_counts * [[1], [1], [0], [1]]), {})
    rule = json.loads(model.export("json"))["rules"][2]
    assert [rule[name] for name in RATE_COLUMNS[:3]] == [0, None, 0]
    assert "[rows 0, flag rate 0.0%, recall 0.0%;" in model.rules_text()


FILLED_AGE = Column("age", "float64", None, ColumnTransform("age", "float64", fill_value=40.0))
FILLED_JOB = Column(
    "job", "string", ("cook", MISSING_CATEGORY), ColumnTransform("job", "string", fill_value=MISSING_CATEGORY)
)


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        (RangeCondition(FILLED_AGE, 30.0, None), "(age > 30 or missing)"),
        (RangeCondition(FILLED_AGE, None, 30.0), "age <= 30"),
        (SetCondition(FILLED_JOB, (MISSING_CATEGORY,)), "job = (missing)"),
        (SetCondition(FILLED_JOB, ("cook",), negated=True), "(job not in (cook) or missing)"),
    ],
)
def test_exact_text_says_whether_a_filled_missing_value_matches(condition, expected):
    assert format_condition(condition, is_exact=True) == expected

"""The errors and warnings for a rule file, which name the file, the rule and the column."""

import pandas as pd
import pyarrow as pa
import pytest

import sparktree
from tests.support.rule_files import get_flags, write_rule_file

ROWS = pd.DataFrame(
    {
        "dti": [0.1, 0.5, 0.9, None],
        "age": [20, 30, 40, 50],
        "product": ["card", "auto", "home", "card"],
        "day": pd.date_range("2024-01-01", periods=4).date,
        "y": ["good", "bad", "bad", "good"],
    }
)
HEADER = 'label = "y"\ndefault = "good"\n'
RULE = '[[rules]]\nwhen = "dti > 0.3"\nthen = "bad"\n'


@pytest.mark.parametrize(
    ("when", "expected_pattern"),
    [
        ("dti * 2 > 1", "'dti'.*not supported"),
        ("dti > 1 - 0.5", "'dti'.*not supported"),
        ("abs(dti) > 1", "'dti'.*not supported"),
        ("year(day) = 2024", "'day'.*not supported"),
        ("dti > age", "'dti'.*two columns"),
        ('product = "card"', "'product'.*single quotes"),
        ("product LIKE 'c%'", "'product'.*not supported"),
        ("age IN (SELECT 1)", "'age'.*not supported"),
        ("age BETWEEN SYMMETRIC 30 AND 20", "'age'.*not supported"),
        ("day > current_date", "'day'.*not supported"),
        ("CAST(dti AS INT) = 1", "'dti'.*not supported"),
        ("(dti > 1) IS NULL", "'dti'.*not supported"),
        ("loans.dti > 1", "qualified name. Write dti"),
        ("product > 'b'", "'product' has no order"),
        ("product = 5", "'product' holds text"),
        ("product", "'product' holds text"),
        ("age = 'old'", "'age' holds numbers.*'old'"),
        ("age >= 20.00000000000000000001", "'age' holds numbers, and cannot be compared exactly"),
        ("day > '2024-02-30'", "'day' holds dates"),
        ("day > TIMESTAMP '2024-01-02 12:00:00'", "'day' holds dates"),
        ("hour(day) > 3", "'day' holds date values, which have no hour"),
        ("month(day AT TIME ZONE 'UTC') = 1", "'day' has no time zone"),
        ("dtii > 1", "'dtii' is not in the table. Did you mean 'dti'"),
        ("y = 'bad'", "'y' is the label"),
        ("dti > ", "`dti >` is not valid SQL"),
        ("product = 'card", "product.*not valid SQL"),
        ("dti > 1; DROP TABLE loans", "one complete SQL condition"),
        ("dti > 1 AND", "one complete SQL condition"),
        ("", "one complete SQL condition"),
        pytest.param("(" * 2000 + "dti > 1" + ")" * 2000, "parentheses", id="parentheses"),
        pytest.param(
            " AND ".join(f"(dti <> {index} OR age <> {index})" for index in range(60)),
            "'dti', 'age' expand to over 256 rules",
            id="expansion",
        ),
    ],
)
def test_unsupported_condition_is_refused(when, expected_pattern, tmp_path):
    with pytest.raises(sparktree.OptionError, match=rf"policy\.toml, rule 2: .*{expected_pattern}"):
        sparktree.refit(write_rule_file(tmp_path, "dti > 0.3", when), ROWS)


@pytest.mark.parametrize(
    ("text", "expected_pattern"),
    [
        ('default = "good"\n' + RULE, ": Key 'label' is required"),
        ('label = "y"\n' + RULE, ": Key 'default' is required"),
        ('label = "y"\n' + RULE + 'default = "good"', ": Key 'default' is required. Add it above the first"),
        (HEADER + "defualt = 1\n", ": Unknown key 'defualt'. Did you mean 'default'"),
        (HEADER + RULE + 'weight = "age"', ", rule 1: Unknown key 'weight'. Move it above"),
        (HEADER + RULE.replace("then", "than"), ", rule 1: Unknown key 'than'. Did you mean 'then'"),
        (HEADER + RULE.replace('"dti > 0.3"', "5"), ", rule 1: Key 'when' cannot be 5"),
        (HEADER + RULE + RULE.replace('"bad"', '"Bad"'), ", rule 2: 'then' is 'Bad', .* of 'y'. Did you mean 'bad'"),
        (HEADER + RULE.replace('"bad"', '["bad"]'), ", rule 1: 'then' is"),
        (HEADER + RULE + RULE.replace('"bad"', "bad"), ": The file, in rule 2, is not valid TOML.*line 8"),
        (HEADER + RULE.replace("[[rules]]", "[rules]"), r": Each rule must start with the line \[\[rules\]\]"),
        (HEADER.replace("good", "fine"), ": 'default' is 'fine', which is not a class"),
        (HEADER.replace('"y"', '"status"') + RULE, ": The label 'status' is not in the table"),
        (HEADER + 'classes = "good"', ": Key 'classes' must be a list"),
        (HEADER + 'weight_type = "survey"', ": Option 'weight_type' cannot be 'survey'"),
        (HEADER + RULE + '[attributes]\ndti = {type = "real"}', ": The entry 'dti' under .* is invalid"),
        (HEADER + RULE + "prepared = 5", ", rule 1: Key 'prepared' is invalid"),
    ],
)
def test_invalid_file_is_refused(text, expected_pattern, tmp_path):
    (tmp_path / "policy.toml").write_text(text)
    with pytest.raises(sparktree.OptionError, match=rf"policy\.toml{expected_pattern}"):
        sparktree.refit(tmp_path / "policy.toml", ROWS)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_file_saved_on_windows_is_read(encoding, tmp_path):
    text = HEADER + '[[rules]]\nwhen = """\ndti > 0.3 -- high\nAND age < 35"""\nthen = "bad"\n'
    (tmp_path / "policy.txt").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert get_flags(sparktree.refit(tmp_path / "policy.txt", ROWS), ROWS) == [False, True, False, False]


@pytest.mark.parametrize(
    ("when", "expected_warning", "expected_rule_count"),
    [
        (
            "product = 'crad'",
            "rule 2: no row has the value 'crad' in 'product', so it can match only later rows. Did you mean 'card'?",
            3,
        ),
        ("age > 30 AND age < 20", "rule 2: no values of 'age' can satisfy it", 2),
        ("dti = NULL", "rule 2: no row can satisfy it (to test for NULL, use IS NULL)", 2),
        ("age > 90", "no row is decided by rule 2", 3),
        ("dti > 0.6", "no row is decided by rule 2", 3),
        ("0.3 < dti", "an earlier rule has the conditions of rule 2", 2),
        ("age IS NULL OR age IS NOT NULL", "rule 2: every row satisfies it", 2),
    ],
)
def test_suspicious_rule_gets_a_warning(when, expected_warning, expected_rule_count, tmp_path, caplog):
    model = sparktree.refit(write_rule_file(tmp_path, "dti > 0.3", when), ROWS)
    assert expected_warning in caplog.text
    assert model.n_leaves == expected_rule_count


def test_identifier_column_stores_only_the_listed_values(tmp_path):
    rows = pa.table({"email": [f"user{index}@example.com" for index in range(200)], "y": ["good", "bad"] * 100})
    model = sparktree.refit(write_rule_file(tmp_path, "email IN ('user7@example.com', 'new@example.com')"), rows)
    model.save(tmp_path / "model")
    assert model.rules()["support"][0] == 1
    assert "user8@" not in (tmp_path / "model" / "model.json").read_text()

"""Tests of reading JSON Lines files."""

import datetime as dt

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sparktree
from tests.support.reading import read_rows

FLAT_JSONL = (
    '{"n": 9007199254740993, "zip": "10115", "at": "2024-01-01T08:00:00+08:00", "ok": true, "x": 1}\n'
    '{"x": 2.5, "zip": " NA", "late": "new"}\n'
)
EXPECTED_COLUMNS = {
    "n": [2**53 + 1, None],
    "zip": ["10115", " NA"],
    "at": [dt.datetime(2024, 1, 1, tzinfo=dt.UTC), None],
    "ok": [True, None],
    "x": [1, 2.5],
    "late": [None, "new"],
}


@pytest.mark.parametrize("text", [FLAT_JSONL, FLAT_JSONL.replace("\n", "\r\n\n")], ids=["by Arrow", "by Python"])
def test_keys_become_typed_columns(locate_source, tmp_path, text):
    (tmp_path / "rows.jsonl").write_text(text)
    assert list(read_rows(locate_source(tmp_path / "rows.jsonl")).items()) == list(EXPECTED_COLUMNS.items())


def test_nested_columns_are_excluded_and_null_tokens_are_missing(tmp_path):
    lines = [f'{{"x": {x}, "tags": [{x}], "y": {x // 2}}}' for x in range(4)] + [
        '{"x": "NA", "tags": {"a": 1}, "y": 1}'
    ]
    (tmp_path / "rows.json").write_text("\n".join(lines))
    model = sparktree.train(tmp_path / "rows.json", "y")
    assert (list(model.left_out), model.to_dict()["threshold"]) == (["tags"], 1)
    assert read_rows(tmp_path / "rows.json")["tags"][-2:] == ["[3]", '{"a": 1}']


@pytest.mark.parametrize("invalid_line", ['{"x": 2, "y"', "[1, 2]", '{"x": "\\ud800"}'])
def test_invalid_line_is_reported_with_its_number(tmp_path, invalid_line):
    (tmp_path / "rows.jsonl").write_text(f'{{"x": 1, "y": 1}}\n{invalid_line}\n')
    with pytest.raises(sparktree.DataError, match=r"Line 2 of \S*rows\.jsonl"):
        sparktree.train(tmp_path / "rows.jsonl", "y")


@pytest.mark.parametrize("literal", ["12345678901234567890", "0.1234567890123456789", "-123456789012345.6789", "1e400"])
def test_a_number_that_a_float_would_round_keeps_its_text(tmp_path, literal):
    (tmp_path / "rows.jsonl").write_text(f'{{"x": {literal}}}\n{{"x": 0.5}}\n')
    assert read_rows(tmp_path / "rows.jsonl", types={"x": "text"}) == {"x": [literal, "0.5"]}


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("rows.jsonl", '{"x": 1, "other": 123456789012345.6789}', "123456789012345.6789"),
        ("rows.csv", "x,other\n1,0.1234567890123456789", "0.1234567890123456789"),
        ("rows.csv", "x,other\n1,2024-01-01 00:00:00.123456789", "2024-01-01 00:00:00.123456789"),
        ("rows.csv", "x,other\n1,0.00012345678901234567", 0.00012345678901234567),
    ],
)
def test_a_value_that_its_type_would_round_passes_through_as_text(run_cli, tmp_path, name, content, expected):
    sparktree.train(pa.table({"x": [0, 1] * 5, "y": [0, 1] * 5}), "y").save("model")
    (tmp_path / name).write_text(f"{content}\n")
    assert run_cli("predict", "model", name, "--out", "scores")[0] == 0
    assert pq.read_table("scores")["other"].to_pylist() == [expected]

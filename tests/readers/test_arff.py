"""Tests of reading ARFF files. The examples of Debian's weka package are in WEKA_EXAMPLES, which .ci/run sets."""

import datetime as dt
import os
import re
from pathlib import Path

import pytest

import sparktree
from tests.support import j48_corpus
from tests.support.reading import read_rows

EXAMPLES_DIRECTORY = Path(os.environ.get("WEKA_EXAMPLES", "/usr/share/doc/weka/examples"))
requires_examples = pytest.mark.skipif(not EXAMPLES_DIRECTORY.is_dir(), reason="Debian's weka package is not installed")

CORPUS_NAMES_BY_EXAMPLE = {
    **{name: name for name in ("breast-cancer", "contact-lenses", "credit-g", "diabetes", "glass", "iris", "labor")},
    **{name: name for name in ("soybean", "vote")},
    **{f"weather.{variant}": f"weather-{variant}" for variant in ("nominal", "numeric")},
}
OTHER_EXAMPLES = ["ionosphere", "iris.2D", "segment-challenge", "segment-test", "supermarket", "unbalanced"]

ARFF = r"""% A comment
@RELATION cases

@attribute 'credit rating' {poor, 'so, so', "it\'s 100%", '?', unused}
@ATTRIBUTE amount	REAL % in yuan
@attribute day date "dd/MM/yyyy"
@attribute note string
@attribute class{yes,no}

@data
poor, 1.234, 01/02/2024, 'two\nlines', yes
'so, so',?,?,007,no % trailing
{0 "it\'s 100%", 2 03/04/2024, 3 x}
'?' 5 ? ? no
"""


def test_dense_and_sparse_rows_are_read_as_declared(locate_source, tmp_path):
    (tmp_path / "cases.arff").write_text(ARFF)
    assert read_rows(locate_source(tmp_path / "cases.arff")) == {
        "credit rating": ["poor", "so, so", "it's 100%", "?"],
        "amount": [1.234, None, 0, 5],
        "day": [dt.date(2024, 2, 1), None, dt.date(2024, 4, 3), None],
        "note": ["two\nlines", "007", "x", None],
        "class": ["yes", "no", "yes", "no"],
    }
    model = sparktree.train(locate_source(tmp_path / "cases.arff"), "class", algorithm="id3")
    assert (model.classes, model.to_dict()["values"]) == (["yes", "no"], ["poor", "so, so", "it's 100%", "?", "unused"])


@pytest.mark.parametrize(
    ("old_text", "new_text", "error_pattern"),
    [
        ("poor, 1.234", "rich, 1.234", "Line 11 .* 'rich', which 'credit rating' does not declare"),
        ("1.234,", "", "Line 11 .* has 4 values"),
        ("1.234", "much", "'amount' must hold numbers, but line 11"),
        ("', yes", "', yes, {2}", "Line 11 .* instance weight"),
        ("3 x}", "9 x}", "Line 13 .* sparse row"),
        ("note string", "note relational", "Line 7 .* 'relational'"),
        ("@data", "", "Line 11 .* not an ARFF declaration"),
    ],
)
def test_invalid_line_is_reported_with_its_number(tmp_path, old_text, new_text, error_pattern):
    (tmp_path / "cases.arff").write_text(ARFF.replace(old_text, new_text))
    with pytest.raises(sparktree.DataError, match=error_pattern):
        sparktree.train(tmp_path / "cases.arff", "class")


def get_last_attribute_name(path):
    return re.findall(r"(?im)^@attribute\s+'?([\w-]+)", path.read_text())[-1]


@requires_examples
@pytest.mark.parametrize("name", [*CORPUS_NAMES_BY_EXAMPLE, *OTHER_EXAMPLES])
def test_weka_example_trains_on_all_rows(name):
    path = EXAMPLES_DIRECTORY / f"{name}.arff"
    rows = re.split("(?im)^@data", path.read_text())[1].splitlines()
    model = sparktree.train(path, get_last_attribute_name(path))
    assert model.to_dict()["weight"] == pytest.approx(sum(bool(row.strip()) and row[0] != "%" for row in rows))
    assert model.left_out == {}


@requires_examples
@j48_corpus.requires_corpus
@pytest.mark.parametrize("variant", j48_corpus.VARIANTS)
@pytest.mark.parametrize("name", CORPUS_NAMES_BY_EXAMPLE)
def test_weka_example_matches_j48_tree(name, variant):
    path = EXAMPLES_DIRECTORY / f"{name}.arff"
    model = sparktree.train(path, get_last_attribute_name(path), compat="j48", **j48_corpus.VARIANTS[variant])
    j48_corpus.assert_same_tree(
        model.to_dict(), j48_corpus.load_reference(CORPUS_NAMES_BY_EXAMPLE[name], f"j48-{variant}")["tree"]
    )

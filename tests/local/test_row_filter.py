"""A row filter selects the same rows in this process as on Spark."""

import datetime as dt
from decimal import Decimal

import pyarrow as pa
import pytest

import sparktree
from tests.support.reading import read_rows
from tests.support.typed_table import to_spark

DAYS = [dt.date(2013, 12, 31), dt.date(2014, 1, 1), dt.date(2014, 3, 1), None]
TABLE = pa.table(
    {
        "row": [0, 1, 2, 3],
        "day": DAYS,
        "the time": [day and dt.datetime.combine(day, dt.time(12)) for day in DAYS],
        "x": [0.1, float("nan"), -2.0, None],
        "single": pa.array([0.1, 0.5, 0.7, None], pa.float32()),
        "long": [2**53, 2**53 + 1, 0, None],
        "money": [Decimal("0.35"), Decimal("0.36"), None, Decimal("1.00")],
        "地区": ["东", "it's", "a", None],
        "flag": [True, False, None, True],
    }
)


@pytest.mark.parametrize(
    "where",
    [
        "day >= '2014-01-01' AND DAY < DATE '2014-03-01'",
        "day BETWEEN '2014-01-01' AND '2014-03-01'",
        "`the time` < '2014-01-01'  OR `the time` > TIMESTAMP_NTZ '2014-03-01 11:00:00'",
        "x > 0",
        "NOT (x <= -2) or x is null",
        "single <= 0.1 OR single = 0.5",
        "long > 9007199254740992",
        "long < 0.5",
        "money = 0.35",
        "`地区` IN ('东', 'it\\'s')",
        '`地区` NOT IN ("a")',
        "`地区` > 'b'",
        "flag",
        "flag != true OR money IS NOT NULL AND x < 0",
    ],
)
def test_filter_selects_the_same_rows_as_spark(spark, where):
    expected = [row.row for row in to_spark(spark, TABLE).where(where).collect()]
    assert 0 < len(expected) < 4
    assert read_rows(TABLE, where=where)["row"] == expected


def test_unsupported_filter_needs_spark(spark, tmp_path):
    with pytest.raises(sparktree.OptionError, match="Filter the table first"):
        read_rows(TABLE, where="year(day) = 2014")
    (tmp_path / "rows.csv").write_text("day,y\n31/12/2013,a\n01/01/2014,b\n")
    assert read_rows(tmp_path / "rows.csv", where="year(day) = 2014")["y"] == ["b"]


def test_type_of_a_dropped_column_is_inferred_for_the_filter(tmp_path):
    (tmp_path / "rows.csv").write_text("day,x,y\n01/02/2014,1,a\n02/01/2014,1,b\n")
    with pytest.raises(sparktree.DataError, match="date_order"):
        sparktree.train(tmp_path / "rows.csv", "y", drop="day", where="day < '2014-02-01'")

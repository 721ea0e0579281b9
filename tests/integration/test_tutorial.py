"""The tutorial runs from top to bottom on the real loans, and prints what it shows."""

import json
import re
import shlex
from pathlib import Path

import duckdb
import pytest
import sqlglot

from tests.support.environment import ROOT


def assert_output_shown(shown_output, output):
    """Assert that `output` has the lines of `shown_output` in order. A line of three dots omits lines."""
    position = 0
    for excerpt in re.split(r"^\.\.\.\n", shown_output, flags=re.MULTILINE):
        assert excerpt in output[position:]
        position = output.index(excerpt, position) + len(excerpt)


@pytest.mark.slow
def test_tutorial_runs_and_the_lake_flags_the_monitored_rows(run_cli):
    page = (ROOT / "docs" / "tutorial.md").read_text()
    for language, block in re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL):
        if language == "python":
            exec(block, {})
        elif language == "toml":
            Path(block.split()[1]).write_text(block)
        else:
            for command, shown_output in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block, re.MULTILINE):
                exit_code, stdout, stderr = run_cli(*shlex.split(command)[1:])
                assert exit_code == 0, stderr
                assert_output_shown(shown_output, stdout)

    predicates = duckdb.sql("SELECT predicate FROM 'lake/*/rules.parquet' WHERE prediction = 'bad'").fetchall()
    is_flagged = " OR ".join(sqlglot.transpile(predicate, "spark", "duckdb")[0] for (predicate,) in predicates)
    flag_rate, precision = duckdb.sql(
        f"SELECT avg(({is_flagged})::int), avg((Class = 'bad')::int) FILTER ({is_flagged}) FROM 'next-month.csv'"
    ).fetchall()[0]
    metrics = json.loads(Path("monitoring/metrics.json").read_text())
    assert (metrics["flag_rate"], metrics["precision"]) == pytest.approx((flag_rate, precision))
    assert "version 1" in Path("monitoring/report.html").read_text().lower()

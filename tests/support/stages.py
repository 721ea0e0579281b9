"""The columns of the table in the tests of pyspark.ml, and helpers that read it."""

import sparktree

RAW_COLUMNS = ["colour", "size", "zone", "member", "shape", "outcome"]
SCHEMA = "id long, colour string, size double, zone int, member boolean, shape string, outcome string"


def train_on_raw_columns(arrow_table, **options):
    return sparktree.train(arrow_table.select(RAW_COLUMNS), "outcome", categories=["zone"], **options)


def collect_column(frame, name):
    return [row[0] for row in frame.select(name, "id").orderBy("id").collect()]

"""Running a model's predicates on Spark."""

from chispa import assert_df_equality
from pyspark.sql import functions as F


def assert_predicates_select_their_rows(model, rows):
    rows = rows.withColumn("row", F.monotonically_increasing_id()).localCheckpoint()
    rules = model.rules()
    matches = [
        F.when(F.expr(sql), F.lit(rule_id)) for rule_id, sql in zip(rules["rule_id"], rules["predicate"], strict=True)
    ]
    selected = rows.select("row", F.explode(F.array(*matches)).alias("rule_id")).dropna()
    assert_df_equality(
        selected, model.predict(rows).select("row", "rule_id"), ignore_row_order=True, ignore_nullable=True
    )
